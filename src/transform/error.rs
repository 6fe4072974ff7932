//! Why tables cannot be joined, cut or converted.

use crate::generate::GenerateError;
use crate::table::PhysicalDeviceId;
use crate::text::{brief, list, numbered, quoted};

/// Why tables could not be joined, cut or converted. Each message says what to do.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TransformError {
    /// Two tables have a value that one table may have only once.
    #[error("{key} {} is in both table {} and table {}; give each server's table once, or correct one of them", quoted(.value), .tables[0], .tables[1])]
    #[non_exhaustive]
    Clash {
        /// The value's key.
        key: &'static str,
        /// The value.
        value: String,
        /// The positions of the two tables.
        tables: [usize; 2],
    },
    /// Only some of the tables are of version 2.0.
    #[error("table {} is version 2.0 and table {} is not, so no chip could read both; merge tables of one chip", .tables[0], .tables[1])]
    #[non_exhaustive]
    MixedVersions {
        /// The positions of a 2.0 table and of another table.
        tables: [usize; 2],
    },
    /// A selection names no server of the table.
    #[error("{} names no server; write HOST or HOST:4-7 with one of: {}", quoted(.name), list(.known.iter().map(|id| brief(id)), 8))]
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
    /// A file that describes several jobs has none of that name, or none was named.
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
    /// The result would not suit its target.
    #[error(transparent)]
    Refused(#[from] GenerateError),
}

fn no_part(name: Option<&str>, known: &[String]) -> String {
    if known.is_empty() {
        return "no part of it has devices".to_owned();
    }
    let lack = match name {
        Some(name) => format!("it has no part {}", quoted(name)),
        None => "it describes several jobs, and HCCL takes one".to_owned(),
    };
    format!("{lack}; pass --part with one of: {}", list(known.iter().map(|name| brief(name)), 16))
}
