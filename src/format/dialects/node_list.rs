//! Version 1.1, which is read but never written.

use schemars::JsonSchema;
use serde::Serialize;

use super::values::{ADDRESS, ADDRESSES, Decimal, TableStatus};

/// The nodes of one Ascend job, and their ranks.
#[derive(Serialize, JsonSchema)]
#[schemars(title = "HCCL rank table, version 1.1")]
pub(super) struct Table {
    #[schemars(extend("const" = "1.1"))]
    version: String,
    /// HCCL waits until this is "completed".
    status: TableStatus,
    /// A name for the job, of at most 127 bytes.
    #[schemars(length(max = 127))]
    collective_id: String,
    #[schemars(extend("enum" = ["tcp", "rdma"]))]
    mode: Option<String>,
    /// Makes rank_ip, port and sdid required.
    #[schemars(extend("const" = "1.2"))]
    heterog_sub_version: Option<String>,
    #[schemars(length(min = 1))]
    node_list: Vec<Node>,
}

#[derive(Serialize, JsonSchema)]
struct Node {
    /// The host's address, which also names the server.
    #[schemars(regex(pattern = ADDRESS))]
    node_addr: String,
    #[schemars(length(min = 1))]
    ranks: Vec<Rank>,
}

#[derive(Serialize, JsonSchema)]
struct Rank {
    /// The device's place in the whole job: 0 to N-1, each once.
    rank_id: Decimal,
    /// The N of /dev/davinciN.
    device_id: Decimal,
    /// The device's address; node_addr if absent or empty.
    #[schemars(regex(pattern = ADDRESSES))]
    rank_ip: Option<String>,
    port: Option<Decimal>,
    /// The device's id within its super pod.
    sdid: Option<Decimal>,
}
