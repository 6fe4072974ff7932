//! Runs a [`Plan`] on this machine, and leaves no process behind.
//!
//! There are two processes, both subreapers. The *front* is the caller: it follows the logs and
//! passes signals down a socket. The *supervisor* is its child in a session of its own: it owns the
//! ranks and the job record, and never writes to the terminal. If either dies, even by SIGKILL, the
//! other kills every descendant.

mod attempt;
mod channel;
mod children;
mod detach;
mod follow;
mod front;
mod journal;
mod logs;
mod outcome;
mod prepare;
mod signals;
mod spawn;
mod supervisor;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use detach::launch_detached;
pub use front::launch;
pub(crate) use front::{STALL_PATIENCE, check_ready};
pub use outcome::{Cause, Exit, Failure, Outcome, Stray};
pub(crate) use prepare::{check_programs, write_files};
pub(crate) use signals::{Signals, signal_name};
pub(crate) use spawn::exec;
pub(crate) use supervisor::RESTART_PAUSE;

use crate::files::reason;
use crate::text::printable;

/// How to run a plan.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LaunchOptions {
    /// How long a process has between being asked to stop and SIGKILL. By default 30 seconds.
    pub grace: Duration,
    /// Wait for what successful ranks leave running, and fail if that fails.
    pub wait_children: bool,
    /// How often to start all processes again after a failure.
    pub max_restarts: u32,
    /// The positions in the plan of the processes whose output becomes [`Event::Output`].
    pub follow: Vec<usize>,
    /// The folder for device locks, usually `/run/lock`. With `None`, no lock is taken.
    pub lock_dir: Option<PathBuf>,
    /// The folder for job records. With `None`, `status` and `stop` do not see the job.
    pub state_dir: Option<PathBuf>,
    /// The number of the first attempt, for a job whose restarts are counted elsewhere.
    pub(crate) first_attempt: u32,
}

impl Default for LaunchOptions {
    fn default() -> Self {
        Self {
            grace: Duration::from_secs(30),
            wait_children: false,
            max_restarts: 0,
            follow: Vec::new(),
            lock_dir: None,
            state_dir: None,
            first_attempt: 0,
        }
    }
}

/// Something that happened while a job ran.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Event {
    /// Every process has started.
    #[non_exhaustive]
    Started {
        /// How many restarts came before.
        attempt: u32,
        /// In the plan's order.
        pids: Vec<u32>,
    },
    /// A process wrote to its log.
    #[non_exhaustive]
    Output {
        /// Its position in the plan.
        process: usize,
        /// Whole lines. One that is very long, or left open for a while, is cut.
        text: Vec<u8>,
    },
    /// The job is over, and its remaining processes have been asked to stop.
    Stopping(Cause),
    /// The ranks have succeeded, but these processes are still running.
    Waiting(Vec<Stray>),
    /// An attempt failed, and another follows.
    Restarting(Outcome),
    /// Something that the job can do without did not work.
    Warning(String),
}

/// Why a job did not start. No process of it is running.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LaunchError {
    /// The program does not exist.
    #[error("{0}")]
    NotFound(String),
    /// The program exists but cannot be run.
    #[error("{0}")]
    NotExecutable(String),
    /// Another job holds a device.
    #[error("{0}")]
    DeviceInUse(String),
    /// A folder, a file or a process could not be made.
    #[error("{0}")]
    System(String),
}

impl LaunchError {
    /// The status that a shell would give: 127, 126, or 125 for a refusal of the launcher's own.
    pub fn status(&self) -> u8 {
        match self {
            Self::NotFound(_) => 127,
            Self::NotExecutable(_) => 126,
            Self::DeviceInUse(_) | Self::System(_) => 125,
        }
    }

    fn at(action: &str, path: &Path, error: &io::Error, cure: &str) -> Self {
        Self::System(format!(
            "cannot {action} {}: {}; {cure}",
            printable(&path.to_string_lossy()),
            reason(error)
        ))
    }

    fn system(error: impl Into<io::Error>) -> Self {
        Self::System(format!(
            "cannot set up the supervisor: {}; check `ulimit -a`",
            reason(&error.into())
        ))
    }
}
