//! Version 1.1, which is read but never written.

use schemars::JsonSchema;
use serde::Serialize;

use super::values::{ADDRESS, ADDRESSES, Decimal, TableStatus};

/// The servers of one Ascend job, and their ranks.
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
    /// The server's address, which is also its id.
    #[schemars(regex(pattern = ADDRESS))]
    node_addr: String,
    #[schemars(length(min = 1))]
    ranks: Vec<Rank>,
}

#[derive(Serialize, JsonSchema)]
struct Rank {
    /// The device's rank in the whole job. Each rank from 0 to N-1 is used once.
    rank_id: Decimal,
    /// The N of /dev/davinciN.
    device_id: Decimal,
    /// The device's address. If it is missing or empty, HCCL uses node_addr.
    #[schemars(regex(pattern = ADDRESSES))]
    rank_ip: Option<String>,
    port: Option<Decimal>,
    /// The device's id within its super pod.
    sdid: Option<Decimal>,
}
