//! The way to the servers: lines of JSON through the system's OpenSSH.
//!
//! Each server runs `ranktable agent`, a fixed command line. All else travels on its standard
//! streams, so no host name, path or argument ever passes through a shell.

mod clock_offset;
mod connection;
mod error;
mod fleet;
mod inquiry;
pub(crate) mod protocol;
mod receipts;
mod ssh;

pub(super) use clock_offset::ClockOffset;
pub(super) use connection::News;
pub use error::HostError;
pub(crate) use error::LinkError;
pub(super) use fleet::Fleet;
pub(super) use inquiry::Inquiry;
pub(crate) use inquiry::{Progress, ask_all};
pub(super) use receipts::Receipts;
pub(crate) use ssh::logins_of;
pub use ssh::{NoHosts, Ssh};
