//! Version 2.0.

use schemars::JsonSchema;
use serde::Serialize;

use super::values::TableStatus;
use crate::table::{Fields, RankTable};

/// The ranks of one job on Ascend 950, and their addresses on each layer of the network.
#[derive(Serialize, JsonSchema)]
#[schemars(title = "HCCL rank table, version 2.0")]
pub(super) struct Table<'t> {
    #[schemars(extend("const" = "2.0"))]
    version: &'static str,
    /// HCCL does not read the status in this version.
    status: Option<TableStatus>,
    /// The length of rank_list.
    #[schemars(range(min = 1, max = 65536))]
    rank_count: usize,
    /// The ranks, sorted by rank_id.
    #[schemars(length(min = 1, max = 65536))]
    rank_list: Vec<Rank<'t>>,
    #[serde(flatten)]
    #[schemars(with = "TableSettings")]
    rest: &'t Fields,
}

#[derive(Serialize, JsonSchema)]
struct TableSettings {
    #[schemars(extend("enum" = ["true", "false", ""]))]
    detour: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Rank<'t> {
    /// The device's rank in the whole job. Each rank from 0 to N-1 is used once.
    rank_id: u32,
    /// The device's id on its server.
    #[schemars(range(max = 64))]
    device_id: u32,
    #[serde(flatten)]
    #[schemars(with = "RankSettings")]
    rest: &'t Fields,
}

#[derive(Serialize, JsonSchema)]
struct RankSettings {
    /// The device's position in its layer 0 instance. 64 marks the spare device.
    #[schemars(range(max = 64))]
    local_id: u32,
    /// The local_id that the spare device replaces.
    #[schemars(range(max = 63))]
    replaced_local_id: Option<u32>,
    /// The default is 16666.
    #[schemars(range(min = 1))]
    device_port: Option<u16>,
    /// The default is 16666.
    #[schemars(range(min = 1))]
    host_port: Option<u16>,
    control_plane: Option<ControlPlane>,
    /// The rank's levels, from layer 0 upwards.
    #[schemars(length(min = 1, max = 8))]
    level_list: Vec<Level>,
}

#[derive(Serialize, JsonSchema)]
struct ControlPlane {
    #[serde(flatten)]
    address: Address,
    #[schemars(range(min = 1, max = 65536))]
    listen_port: u32,
}

#[derive(Serialize, JsonSchema)]
struct Level {
    #[schemars(range(max = 7))]
    net_layer: u32,
    /// Ranks with the same layer and id share a network.
    #[schemars(length(min = 1, max = 1024))]
    net_instance_id: String,
    /// TOPO_FILE_DESC on layer 0, and CLOS on higher layers. The default is CLOS.
    #[schemars(extend("enum" = ["TOPO_FILE_DESC", "CLOS"]))]
    net_type: Option<String>,
    net_attr: Option<String>,
    #[schemars(length(max = 24))]
    rank_addr_list: Vec<PortGroup>,
}

#[derive(Serialize, JsonSchema)]
struct PortGroup {
    #[serde(flatten)]
    address: Address,
    /// The ports that use this address, named as in the machine's topology file.
    #[schemars(length(min = 1, max = 16), inner(length(min = 1, max = 32)))]
    ports: Vec<String>,
    #[schemars(length(max = 1024))]
    plane_id: Option<String>,
    #[schemars(length(max = 16))]
    backup_addr: Option<Vec<String>>,
}

#[derive(Serialize, JsonSchema)]
struct Address {
    #[schemars(extend("enum" = ["IPV4", "IPV6", "EID"]))]
    addr_type: String,
    /// An address of the type in addr_type. An EID is 32 hexadecimal digits.
    #[schemars(regex(pattern = "^[0-9A-Fa-f.:]+$"))]
    addr: String,
}

impl<'t> From<&'t RankTable> for Table<'t> {
    fn from(table: &'t RankTable) -> Self {
        let devices = table.servers.iter().flat_map(|server| &server.devices);
        let mut rank_list = Vec::from_iter(devices.map(|device| Rank {
            rank_id: device.rank.0,
            device_id: device.id.0,
            rest: &device.fields,
        }));
        rank_list.sort_by_key(|rank| rank.rank_id);
        Self {
            version: "2.0",
            status: Some(TableStatus::Completed),
            rank_count: rank_list.len(),
            rank_list,
            rest: &table.fields,
        }
    }
}
