//! New tables. Each source of facts has a file; all end in [`Target::finish`], which
//! validates the result.

mod cell;
mod hosts;
mod inventory;
mod planned;
mod root_infos;
mod sheet;
mod subnet;
mod surveyed;
mod target;

use std::io;
use std::path::Path;

pub(crate) use hosts::check_distinct;
pub use hosts::{HostEntry, expand_hosts, parse_hostfile};
pub use inventory::from_inventory;
#[cfg(feature = "cli")]
pub(crate) use planned::from_plan;
pub(crate) use planned::lay_out;
pub use planned::{ClusterSpec, generate};
pub use subnet::Subnet;
pub(crate) use surveyed::{as_found, from_surveys};
pub use target::Target;

use crate::check::{Diagnostic, Report, Rule};
use crate::files;
use crate::format::Document;
use crate::table::{MAX_RANKS, RankTable};

/// A new table that passes `validate`, with notes and warnings for the user.
#[derive(Debug)]
#[non_exhaustive]
pub struct NewTable {
    /// The table.
    pub table: RankTable,
    /// The table's file. Save its [`text`](Document::text).
    pub document: Document,
    /// The result of `validate`. It can have warnings, but no errors.
    pub report: Report,
    /// How the table was made.
    pub notes: Vec<String>,
    /// Data of the source that is missing or changed in the table.
    pub warnings: Vec<String>,
    /// The file's mode, if the table's reader demands one.
    pub(crate) mode: Option<u32>,
}

impl NewTable {
    /// Writes the table in one step, as `gen` does. An existing file keeps its owner and its links.
    /// It also keeps its mode, except that a table for MindIE gets mode 0640.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        files::save(path, self.document.text().as_bytes(), self.mode)
    }
}

/// Why a table could not be made. Each message says what to do.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GenerateError {
    /// The request asks for nothing, or contradicts itself.
    #[error("{0}")]
    Request(String),
    /// A list of hosts, a hostfile, an inventory or a subnet has a mistake.
    #[error("{0}")]
    Input(String),
    /// The table would exceed the limit on ranks.
    #[error(
        "the table would have {0} ranks, but the limit is {MAX_RANKS}; use fewer servers or devices"
    )]
    TooManyRanks(u128),
    /// A subnet has fewer addresses than devices.
    #[error(
        "subnet {subnet} is too small: it has {available} usable addresses, and {needed} are needed; pass a wider --device-subnet"
    )]
    SubnetTooSmall {
        /// The subnet, as given.
        subnet: String,
        /// The number of usable addresses, from the subnet's first address.
        available: usize,
        /// The number of devices that need an address in this subnet.
        needed: usize,
    },
    /// HCCL, or the program in [`Target::reader`], would reject the table.
    #[error("the table would be rejected: {} [{}]. {}", .0.message, .0.rule, advice(.0))]
    Refused(Box<Diagnostic>),
}

/// A diagnostic's own help is about editing a file, and there is no file yet.
fn advice(fault: &Diagnostic) -> String {
    let demand = Rule::named(fault.rule).map_or("", |rule| rule.demand);
    format!("{demand} See `ranktable explain {}`", fault.rule)
}

fn request(message: impl Into<String>) -> GenerateError {
    GenerateError::Request(message.into())
}

impl GenerateError {
    pub(crate) fn no_topology(refusal: &str) -> Self {
        Self::Request(format!(
            "{refusal}: the ports and layers of version 2.0 come from each server's \
             /etc/hccl_rootinfo.json; run `ranktable gen --ssh --hosts A,B`, or see an example \
             with `ranktable gen --servers 2 --chip 950 -o -`"
        ))
    }
}
