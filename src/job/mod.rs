//! A job as a whole: from its [`JobSpec`] to its end, on this machine or through ssh.
//!
//! | Job | Processes |
//! |---|---|
//! | On one server | The front, and its supervisor, in which the driver runs |
//! | On a cluster | The driver, and on each server an agent, a front and a supervisor |
//! | Detached | The same, but the first of them is a fork in a session of its own |

pub(crate) mod agent;
pub(crate) mod checkup;
mod cluster;
mod coordinator;
mod detach;
mod driver;
mod event_file;
mod examiner;
mod handle;
pub(crate) mod inquest;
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
mod surroundings;
mod swaps;
mod tool_checks;

pub(crate) use detach::Launched;
pub(crate) use driver::Conclusion;
pub use handle::{Job, JobError};
pub(crate) use launch::Launch;
pub use one_plan::{Cause, Event, Failure, LaunchError, LaunchOptions, Outcome, launch};
pub use spec::JobSpec;
pub(crate) use spec::Shown;
pub(crate) use surroundings::Surroundings;
