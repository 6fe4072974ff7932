//! Versions 1.0 and 1.2.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::values::{ADDRESS, ADDRESSES, Decimal, TableStatus};
use crate::table::{self, Fields, RankTable};

/// The servers of one Ascend job, and the rank of each of their devices.
#[derive(Serialize, JsonSchema)]
#[schemars(title = "HCCL rank table, version 1.0")]
pub(super) struct PlainTable<'t> {
    #[schemars(extend("const" = "1.0"))]
    version: &'static str,
    #[serde(flatten)]
    body: Body<'t>,
}

/// The servers and super pods of one Ascend job, and the rank of each of their devices.
#[derive(Serialize, JsonSchema)]
#[schemars(title = "HCCL rank table, version 1.2")]
pub(super) struct SuperPodTable<'t> {
    #[schemars(extend("const" = "1.2"))]
    version: &'static str,
    #[serde(flatten)]
    body: Body<'t>,
    /// On A3, the super pods. Each server is in one super pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    super_pod_list: Option<Vec<SuperPod<'t>>>,
}

#[derive(Serialize, JsonSchema)]
struct Body<'t> {
    /// HCCL waits until this is "completed".
    status: TableStatus,
    /// The length of server_list.
    server_count: Option<Decimal>,
    #[schemars(length(min = 1))]
    server_list: Vec<Server<'t>>,
    #[serde(flatten)]
    #[schemars(skip)]
    rest: &'t Fields,
}

#[derive(Serialize, JsonSchema)]
struct Server<'t> {
    /// A unique name of at most 64 bytes, usually the server's address.
    #[schemars(length(min = 1, max = 64))]
    server_id: &'t str,
    /// The server's address.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = ADDRESS))]
    host_ip: Option<&'t str>,
    /// The container's address, for MindIE. HCCL does not read it.
    #[serde(skip_serializing_if = "Option::is_none")]
    container_ip: Option<&'t str>,
    #[schemars(length(min = 1))]
    device: Vec<Device<'t>>,
    #[serde(flatten)]
    #[schemars(skip)]
    rest: &'t Fields,
}

#[derive(Serialize, JsonSchema)]
struct Device<'t> {
    /// The N of /dev/davinciN.
    device_id: Decimal,
    /// The address of the device's own network port, from `hccn_tool -i N -ip -g`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = ADDRESSES))]
    device_ip: Option<&'t str>,
    /// In 1.2, the SDID from `npu-smi info -t spod-info`.
    #[serde(skip_serializing_if = "Option::is_none")]
    super_device_id: Option<Decimal>,
    /// The device's rank in the whole job. Each rank from 0 to N-1 is used once.
    rank_id: Decimal,
    #[serde(flatten)]
    #[schemars(with = "DeviceSettings")]
    rest: &'t Fields,
}

#[derive(Serialize, JsonSchema)]
struct DeviceSettings {
    /// The port on the device's network interface. The default is 16666.
    device_port: Option<Decimal>,
    /// The port inside a server or super pod. HCCL reads it only together with device_port.
    device_vnic_port: Option<Decimal>,
    /// The port on the server. Each device of a server needs a different port.
    host_port: Option<Decimal>,
    /// "host" sends the traffic through the server's own network interface.
    net_position: Option<String>,
    /// "rdma" or "tcp".
    net_protocol: Option<String>,
    /// On A3 with retry, the address of the other die of the same NPU.
    #[schemars(regex(pattern = ADDRESSES))]
    backup_device_ip: Option<String>,
    /// The port for the backup link. It must differ from the other die's device_port.
    backup_device_port: Option<Decimal>,
}

#[derive(Serialize, JsonSchema)]
struct SuperPod<'t> {
    /// A unique name of at most 127 bytes.
    #[schemars(length(min = 1, max = 127))]
    super_pod_id: &'t str,
    #[schemars(length(min = 1))]
    server_list: Vec<Member<'t>>,
}

#[derive(Serialize, JsonSchema)]
struct Member<'t> {
    /// A server of the top-level server_list.
    server_id: &'t str,
}

impl<'t> From<&'t RankTable> for PlainTable<'t> {
    fn from(table: &'t RankTable) -> Self {
        Self { version: "1.0", body: table.into() }
    }
}

impl<'t> From<&'t RankTable> for SuperPodTable<'t> {
    fn from(table: &'t RankTable) -> Self {
        let mut pods: Vec<SuperPod> = Vec::new();
        let mut positions = HashMap::new();
        for server in &table.servers {
            let Some(super_pod_id) = server.super_pod_id() else { continue };
            let position = *positions.entry(super_pod_id).or_insert_with(|| {
                pods.push(SuperPod { super_pod_id, server_list: Vec::new() });
                pods.len() - 1
            });
            pods[position].server_list.push(Member { server_id: &server.id });
        }
        Self {
            version: "1.2",
            body: table.into(),
            super_pod_list: Some(pods).filter(|pods| !pods.is_empty()),
        }
    }
}

impl<'t> From<&'t RankTable> for Body<'t> {
    fn from(table: &'t RankTable) -> Self {
        Self {
            status: TableStatus::Completed,
            server_count: Some(Decimal(table.servers.len() as u32)),
            server_list: table.servers.iter().map(Server::from).collect(),
            rest: &table.fields,
        }
    }
}

impl<'t> From<&'t table::Server> for Server<'t> {
    fn from(server: &'t table::Server) -> Self {
        Self {
            server_id: &server.id,
            host_ip: server.host_ip(),
            container_ip: server.container_ip(),
            device: server.devices.iter().map(Device::from).collect(),
            rest: &server.fields,
        }
    }
}

impl<'t> From<&'t table::Device> for Device<'t> {
    fn from(device: &'t table::Device) -> Self {
        Self {
            device_id: Decimal(device.id.0),
            device_ip: device.ip(),
            super_device_id: device.super_device_id.map(Decimal),
            rank_id: Decimal(device.rank.0),
            rest: &device.fields,
        }
    }
}
