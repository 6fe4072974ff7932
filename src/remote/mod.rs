//! How servers are reached: lines of JSON through the system's OpenSSH.
//!
//! Each server runs `ranktable agent`, which a fixed script finds or receives. Everything else is
//! sent over its standard streams, so no host name, path or argument of a job ever passes through a
//! shell.

mod binary;
mod bootstrap;
mod clock_offset;
mod connection;
mod connections;
mod dialler;
mod error;
mod inquiry;
mod logs;
mod questions;
mod session;
mod setup_error;
mod shared_table;
mod ssh;
mod this_machine;

pub(crate) use binary::note_program_is_agent;
pub(crate) use bootstrap::{CONTAINER_VARIABLE, copy_prefix};
pub(crate) use clock_offset::ClockOffset;
pub(crate) use connection::ConnectionEvent;
pub(crate) use connections::Connections;
pub use error::HostError;
pub(crate) use error::LinkError;
pub(crate) use inquiry::{Inquiry, Progress, Response, ask, ask_all};
pub(crate) use logs::{LogForm, LogPiece, LogQuery, LogSource, ScanTarget, ScannedLogs};
#[cfg(feature = "cli")]
pub(crate) use questions::ListJobs;
pub(crate) use questions::{
    AnyQuestion, AwaitDeciders, AwaitRun, CheckRequest, ChecksumFiles, ChooseDevices, DialPeers,
    Evict, FinishPart, ListDevices, ListRuns, Listen, Question, ReadStacks, ServerDevices,
    ServerJobs, SketchHost, SurveyHost,
};
pub(crate) use session::{
    AGENT, Build, Join, PULSE, Preparation, Reply, Request, ServerSlot, WINDOW,
};
pub(crate) use shared_table::{SharedTable, SharedTableUnread, load_shared};
pub(crate) use ssh::logins_of;
pub use ssh::{NoHosts, Ssh};
