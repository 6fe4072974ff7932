//! Carries out what the coordinator decides.

mod cluster;
mod detach;
mod driver;
mod event_file;
mod file_check;
mod handle;
mod input_sender;
mod launch;
mod links;
mod local;
mod notify;
mod restart_socket;
mod resume;
mod resume_data;
mod swaps;

#[cfg(feature = "cli")]
pub(crate) use detach::Launched;
#[cfg(feature = "cli")]
pub(crate) use driver::JobSummary;
pub use handle::{Job, JobError};
pub(crate) use launch::Launch;
pub(crate) use local::LocalJob;
#[cfg(feature = "cli")]
pub(crate) use restart_socket::{RestartReply, RestartRequest, connect_for_restart};
#[cfg(feature = "cli")]
pub(crate) use resume::resume;
