//! What changed between two tables: servers, devices, ranks, addresses and settings.

mod checksum;
mod topology;

use serde::Serialize;

use crate::format::Document;
use crate::table::{PhysicalDeviceId, RankId, RankTable};

/// The differences between two tables.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// Whether servers, devices, ranks, addresses and ports are the same.
    pub same_topology: bool,
    /// Whether ranks that read the two files would agree to connect.
    pub same_checksum: bool,
    /// The changes of topology. If there are none, the differences that affect only the checksum.
    pub changes: Vec<Change>,
}

/// One difference. Servers are matched by `server_id`, and their devices by `device_id`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are named as in a table")]
pub enum Change {
    /// Only the second table has this server.
    #[non_exhaustive]
    ServerAdded { server_id: String, device_ids: Vec<PhysicalDeviceId>, ranks: Vec<RankId> },
    /// Only the first table has this server.
    #[non_exhaustive]
    ServerRemoved { server_id: String, device_ids: Vec<PhysicalDeviceId>, ranks: Vec<RankId> },
    /// A server that is in both tables has gained a device.
    #[non_exhaustive]
    DeviceAdded { server_id: String, device_id: PhysicalDeviceId, rank: RankId },
    /// A server that is in both tables has lost a device.
    #[non_exhaustive]
    DeviceRemoved { server_id: String, device_id: PhysicalDeviceId, rank: RankId },
    /// `count` consecutive ranks started at `from`, and now start at `to`. `server_id` and
    /// `device_id` identify the first of their devices. `servers` is the number of servers that are
    /// affected.
    #[non_exhaustive]
    RanksMoved {
        from: RankId,
        to: RankId,
        count: u32,
        server_id: String,
        device_id: PhysicalDeviceId,
        servers: usize,
    },
    /// A `device_ip`, `host_ip` or `container_ip` changed.
    AddressChanged(FieldChange),
    /// Another value that HCCL acts on changed, such as a port or a super pod.
    SettingChanged(FieldChange),
    /// A difference that does not change the topology, but still makes ranks refuse to connect.
    #[non_exhaustive]
    ChecksumOnly { pointer: String, detail: String },
}

/// A field's old and new values, and the server or device that has the field.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FieldChange {
    /// `None` for a field of the table itself.
    pub server_id: Option<String>,
    /// `None` for a field of a server or of the table.
    pub device_id: Option<PhysicalDeviceId>,
    /// The field's key.
    pub field: String,
    /// The value in the first table.
    pub before: Option<String>,
    /// The value in the second table.
    pub after: Option<String>,
}

/// Compares two tables, each passed together with the document that it was read from.
///
/// ```
/// use ranktable::{Change, ClusterSpec, Document, diff, generate};
///
/// let small = generate(&ClusterSpec::example(2, 8))?;
/// let large = generate(&ClusterSpec::example(3, 8))?;
/// let (small_file, large_file) = (Document::parse(small.to_json()), Document::parse(large.to_json()));
/// let changes = diff((&small_file, &small), (&large_file, &large)).changes;
/// assert!(matches!(changes[..], [Change::ServerAdded { .. }]));
/// # Ok::<(), ranktable::GenerateError>(())
/// ```
pub fn diff(before: (&Document, &RankTable), after: (&Document, &RankTable)) -> Diff {
    let mut changes = topology::compare(before.1, after.1);
    let same_topology = changes.is_empty();
    let same_checksum = same_topology && before.0.has_checksum_of(after.0);
    if same_topology && !same_checksum {
        changes = checksum::explain(before.0, after.0);
    }
    Diff { same_topology, same_checksum, changes }
}
