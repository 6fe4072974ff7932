//! The options, events and results of [`launch`](crate::launch()). They know a process by its
//! position in the plan.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::event::{Exit, Stray};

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
        }
    }
}

/// Something that happened while a job ran.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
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
}

/// How a job ended. By then none of its processes is left, but for any in `unkillable`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The first thing that went wrong, if anything did.
    pub cause: Cause,
    /// From the start of the last attempt to its end.
    pub elapsed: Duration,
    /// The positions in the plan of the processes that ended when they were asked to.
    pub stopped: Vec<usize>,
    /// The positions of those that took SIGKILL.
    pub killed: Vec<usize>,
    /// What successful ranks left running, and which was then stopped.
    pub leftovers: Vec<Stray>,
    /// What SIGKILL could not end, as happens to a process that is stuck in a driver.
    pub unkillable: Vec<Stray>,
    /// Whether some output was never delivered, because the observer did not return. The logs have
    /// it.
    pub is_output_cut: bool,
}

/// What ended a job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Cause {
    /// Every rank exited with 0.
    Success,
    /// This process failed first.
    Failed(Failure),
    /// A process could not be started.
    #[non_exhaustive]
    NotStarted {
        /// Why not.
        message: String,
        /// 125, 126 or 127.
        status: u8,
    },
    /// The launcher got this signal.
    Signal(i32),
    /// `ranktable stop` asked for it.
    Stopped,
    /// One of the launcher's two processes died, so the other killed the job.
    LauncherDied(Exit),
}

/// The first process to fail.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// Its position in the plan.
    pub process: usize,
    /// Its pid, or that of the child that it left running.
    pub pid: u32,
    /// How it ended.
    pub exit: Exit,
    /// How long after the start.
    pub after: Duration,
    /// The end of its log.
    pub last_lines: Vec<String>,
    /// The CANN error codes near the end of its log, such as `EI0006`, in order.
    pub error_codes: Vec<String>,
}

impl Outcome {
    /// The exit status for the job: that of the first failure, or 128 + N for signal N.
    pub fn status(&self) -> u8 {
        match &self.cause {
            Cause::Success => 0,
            Cause::Failed(failure) => failure.exit.status(),
            Cause::NotStarted { status, .. } => *status,
            Cause::Signal(signal) | Cause::LauncherDied(Exit::Signal(signal)) => {
                Exit::Signal(*signal).status()
            }
            Cause::Stopped => Exit::Signal(libc::SIGTERM).status(),
            Cause::LauncherDied(Exit::Code(_)) => 125,
        }
    }
}
