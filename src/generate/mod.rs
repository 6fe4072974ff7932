//! New tables. Each source of facts has a file; all end in [`Target::finish`], which holds the result to `check`.

mod hosts;
mod planned;
mod subnet;
mod target;

pub(crate) use hosts::parse_ids;
pub use hosts::{HostEntry, expand_hosts, parse_hostfile};
pub(crate) use planned::lay_out;
pub use planned::{ClusterSpec, generate};
pub use subnet::Subnet;
pub use target::Target;

use crate::check::Diagnostic;
use crate::table::MAX_RANKS;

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
    #[error("the table would be refused: {} [{}]; {}", .0.message, .0.rule, .0.help)]
    Refused(Box<Diagnostic>),
}
