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

/// A table that `validate` takes, and what its user should know about it.
#[derive(Debug)]
#[non_exhaustive]
pub struct NewTable {
    /// The table.
    pub table: RankTable,
    /// The table's file. The [`text`](Document::text) is what to save.
    pub document: Document,
    /// What `validate` says of the table. There are only warnings.
    pub report: Report,
    /// How the table was made.
    pub notes: Vec<String>,
    /// What the source has that the table lacks, or has in another way.
    pub warnings: Vec<String>,
    /// The file's mode, if the table's reader demands one.
    pub(crate) mode: Option<u32>,
}

impl NewTable {
    /// Writes the table as `gen` does: in one step, and so that a file which exists stays the same file.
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
    /// A list of hosts, a hostfile, an inventory or a subnet is not well written.
    #[error("{0}")]
    Input(String),
    /// The table would be past the limit on ranks.
    #[error("that makes {0} ranks, and the limit is {MAX_RANKS}; use fewer servers or devices")]
    TooManyRanks(u128),
    /// A subnet has fewer addresses than devices.
    #[error(
        "subnet {subnet} is too small: it has {available} usable addresses, and {needed} are needed; pass a wider --device-subnet"
    )]
    SubnetTooSmall {
        /// The subnet, as given.
        subnet: String,
        /// The addresses that it has from its start.
        available: usize,
        /// The devices that were dealt to it.
        needed: usize,
    },
    /// HCCL, or the reader asked for, would refuse the table.
    #[error("the table would be refused: {} [{}]. {}", .0.message, .0.rule, advice(.0))]
    Refused(Box<Diagnostic>),
}

/// A diagnostic's own help is about editing a file, and there is none yet.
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
             /etc/hccl_rootinfo.json; run `ranktable gen --ssh --hosts A,B`, or see an example with \
             `gen --servers 2 --chip 950`"
        ))
    }
}
