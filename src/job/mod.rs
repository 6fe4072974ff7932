//! A job as a whole: from its [`JobSpec`] to its end, on this machine or through ssh.
//!
//! | Job | Processes |
//! |---|---|
//! | On one server | The front, and its supervisor, in which the driver runs |
//! | On a cluster | The driver, and on each server an agent, a front and a supervisor |
//! | Detached | The same, but the first of them is a fork in a session of its own |

mod agent;
pub(crate) mod checkup;
mod cluster;
mod coordinator;
mod detach;
mod discovery;
mod doctor_visit;
mod driver;
mod event_file;
mod examiner;
mod handle;
mod in_place;
pub(crate) mod inquest;
mod jobs;
mod launch;
pub(crate) mod link;
mod local;
mod lossless;
mod meeting_point;
mod one_plan;
pub(crate) mod prepare;
pub(crate) mod runs;
mod spec;
mod stack_desk;
pub(crate) mod surroundings;
mod swaps;
mod tool_checks;

pub use agent::serve_as_agent;
pub use checkup::{Checkup, ServerFinding};
#[cfg(feature = "cli")]
pub(crate) use detach::Launched;
pub use discovery::{DiscoverError, DiscoverOptions, discover};
pub use doctor_visit::{DoctorError, DoctorOptions, doctor};
#[cfg(feature = "cli")]
pub(crate) use driver::Conclusion;
pub use handle::{Job, JobError};
pub use in_place::{exec_rank, plan_job};
pub use jobs::{JobStatus, Jobs, JobsError};
#[cfg(feature = "cli")]
pub(crate) use launch::Launch;
pub use link::{HostError, NoHosts, Ssh};
pub use one_plan::{Cause, Event, Failure, LaunchError, LaunchOptions, Outcome, launch};
pub use spec::JobSpec;
#[cfg(feature = "cli")]
pub(crate) use spec::Shown;
