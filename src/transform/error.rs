//! Why tables cannot be joined, cut or converted.

use crate::generate::GenerateError;
use crate::table::PhysicalDeviceId;
use crate::text::{brief, list, numbered, quoted, shell_word};

/// Why tables could not be joined, cut or converted. Each message says what to do.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TransformError {
    /// Two tables have the same value, and the value must be unique in the joined table.
    #[error("{key} {} is in both table {} and table {}; pass each server's table only once, or correct one of the tables", quoted(.value), .tables[0], .tables[1])]
    #[non_exhaustive]
    Clash {
        /// The value's key.
        key: &'static str,
        /// The value.
        value: String,
        /// The positions of the two tables.
        tables: [usize; 2],
    },
    /// Only some of the tables have version 2.0.
    #[error("table {} is version 2.0 and table {} is not, so no chip could read both; merge only tables for the same chip", .tables[0], .tables[1])]
    #[non_exhaustive]
    MixedVersions {
        /// The positions of a 2.0 table and of another table.
        tables: [usize; 2],
    },
    /// A selection matches no server of the table.
    #[error("{} matches no server; write HOST or HOST:4-7 with one of: {}", quoted(.name), list(.known.iter().map(|id| brief(id)), 8))]
    #[non_exhaustive]
    NoServer {
        /// The selection, as it was given.
        name: String,
        /// The ids of the table's servers.
        known: Vec<String>,
    },
    /// A selection names a device that its server lacks.
    #[error("server {} has no device {device_id}; it has {}", brief(.server), numbered("device", .known.iter().copied()))]
    #[non_exhaustive]
    NoDevice {
        /// The server, as it was given.
        server: String,
        /// The device.
        device_id: PhysicalDeviceId,
        /// The devices that the server has.
        known: Vec<PhysicalDeviceId>,
    },
    /// The result would be empty.
    #[error("no device would be left; keep at least one")]
    NothingLeft,
    /// The file describes several jobs, and the name is missing or matches no job.
    #[error("{}", no_part(.name.as_deref(), .known))]
    #[non_exhaustive]
    NoPart {
        /// The name, as it was given.
        name: Option<String>,
        /// The names of the file's parts.
        known: Vec<String>,
    },
    /// A server has neither an address nor a host name.
    #[error("{reason}")]
    #[non_exhaustive]
    NoHost {
        /// The server's id.
        server_id: String,
        /// What the server has, and what to do.
        reason: String,
    },
    /// The result would not be valid for its target.
    #[error(transparent)]
    Refused(#[from] GenerateError),
}

fn no_part(name: Option<&str>, known: &[String]) -> String {
    if known.is_empty() {
        return "no part of the table has devices".to_owned();
    }
    let lack = match name {
        Some(name) => format!("the table has no part {}", quoted(name)),
        None => "the table describes several jobs, but HCCL accepts only one".to_owned(),
    };
    format!(
        "{lack}; pass --part with one of: {}",
        list(known.iter().map(|name| shell_word(&*brief(name))), 16)
    )
}
