//! The pod-groups and lab forms, which are read but never written.

use schemars::JsonSchema;
use serde::Serialize;

use super::values::{ADDRESSES, Decimal, TableStatus};

/// The pods of one Ascend job, as ModelArts and older MindCluster releases list them. It has no
/// rank ids.
#[derive(Serialize, JsonSchema)]
#[schemars(title = "HCCL rank table, pod-groups form")]
pub(super) struct PodTable {
    #[serde(flatten)]
    groups: Groups<PodCounts, Pod>,
}

/// The ranks of one Ascend job, in the layout of 2020. Each rank is one instance.
#[derive(Serialize, JsonSchema)]
#[schemars(title = "HCCL rank table, lab form")]
pub(super) struct LabTable {
    /// A table with this key is in the lab form. The usual value is "lab".
    deploy_mode: String,
    #[schemars(extend("const" = "device"))]
    para_plane_nic_location: String,
    #[serde(flatten)]
    groups: Groups<LabCounts, Rank>,
}

#[derive(Serialize, JsonSchema)]
struct Groups<Counts, Instance> {
    /// It is best to leave this key out.
    #[schemars(extend("const" = "Standard"))]
    version: Option<String>,
    /// HCCL waits until this is "completed".
    status: TableStatus,
    /// The length of group_list.
    group_count: Decimal,
    #[schemars(length(min = 1))]
    group_list: Vec<Group<Counts, Instance>>,
}

#[derive(Serialize, JsonSchema)]
struct Group<Counts, Instance> {
    /// A unique name of at most 127 bytes, which may be empty.
    #[schemars(length(max = 127))]
    group_name: String,
    /// The length of instance_list.
    instance_count: Decimal,
    #[serde(flatten)]
    counts: Counts,
    #[schemars(length(min = 1))]
    instance_list: Vec<Instance>,
}

#[derive(Serialize, JsonSchema)]
struct PodCounts {
    /// The number of devices in the group.
    device_count: Decimal,
}

#[derive(Serialize, JsonSchema)]
struct LabCounts {
    /// The number of devices in the group.
    device_num: Decimal,
    /// The number of servers in the group.
    server_num: Decimal,
}

#[derive(Serialize, JsonSchema)]
struct Pod {
    /// A unique name of at most 127 bytes. The ranks are ordered by the number after the last "-".
    #[schemars(length(max = 127))]
    pod_name: String,
    #[schemars(length(min = 1, max = 64))]
    server_id: String,
    #[schemars(length(min = 1))]
    devices: Vec<Device>,
}

#[derive(Serialize, JsonSchema)]
struct Rank {
    /// The device's rank in the whole job. Each rank from 0 to N-1 is used once.
    rank_id: Decimal,
    #[schemars(length(min = 1, max = 64))]
    server_id: String,
    #[schemars(length(equal = 1))]
    devices: Vec<Device>,
}

#[derive(Serialize, JsonSchema)]
struct Device {
    /// The N of /dev/davinciN.
    device_id: Decimal,
    /// The address of the device's own network port.
    #[schemars(regex(pattern = ADDRESSES))]
    device_ip: Option<String>,
}
