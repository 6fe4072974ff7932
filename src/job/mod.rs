//! A job as a whole: from its [`JobSpec`] to its end, on this machine or through ssh.
//!
//! | Job | Processes |
//! |---|---|
//! | On one server | The front, and its supervisor, in which the driver runs |
//! | On a cluster | The driver, and on each server an agent, a front and a supervisor |
//! | Detached | As above, but the first process is a fork in a session of its own |

mod coordinator;
pub(crate) mod prepare;
pub(crate) mod run;

pub use prepare::{exec_rank, plan_job};
pub use run::{Job, JobError};
