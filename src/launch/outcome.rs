//! How a job ended.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::signal_name;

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

/// How a process ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// It exited with this code.
    Code(u8),
    /// This signal killed it.
    Signal(i32),
}

/// A process that is not one of the plan's own.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stray {
    /// Its pid.
    pub pid: u32,
    /// The name of its program.
    pub name: String,
}

impl Outcome {
    pub(super) fn of(cause: Cause, elapsed: Duration) -> Self {
        let (stopped, killed, leftovers, unkillable) = Default::default();
        Self { cause, elapsed, stopped, killed, leftovers, unkillable, is_output_cut: false }
    }

    /// The exit status for the job: that of the first failure, or 128 + N for signal N.
    pub fn status(&self) -> u8 {
        self.cause.status()
    }
}

impl Cause {
    pub(crate) fn status(&self) -> u8 {
        match self {
            Self::Success => 0,
            Self::Failed(failure) => failure.exit.status(),
            Self::NotStarted { status, .. } => *status,
            Self::Signal(signal) | Self::LauncherDied(Exit::Signal(signal)) => {
                Exit::Signal(*signal).status()
            }
            Self::Stopped => Exit::Signal(libc::SIGTERM).status(),
            Self::LauncherDied(Exit::Code(_)) => 125,
        }
    }

    /// In a few words, given the name of each of the plan's processes.
    pub(crate) fn summary(&self, name_of: impl FnOnce(usize) -> String) -> String {
        match self {
            Self::Success => "every rank succeeded".to_owned(),
            Self::Failed(failure) => format!("{} {}", name_of(failure.process), failure.exit),
            Self::NotStarted { message, .. } => message.clone(),
            Self::Signal(signal) => format!("the launcher got {}", signal_name(*signal)),
            Self::Stopped => "`ranktable stop` ended the job".to_owned(),
            Self::LauncherDied(exit) => format!("a process of the launcher {exit}"),
        }
    }
}

impl Exit {
    pub(super) fn of(status: rustix::process::WaitStatus) -> Self {
        match status.terminating_signal() {
            Some(signal) => Self::Signal(signal),
            None => Self::Code(status.exit_status().unwrap_or(1) as u8),
        }
    }

    /// As a shell reports it.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal as u8,
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(formatter, "exited with code {code}"),
            Self::Signal(signal) => write!(formatter, "was killed by {}", signal_name(*signal)),
        }
    }
}

impl fmt::Display for Stray {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} (pid {})", crate::text::printable(&self.name), self.pid)
    }
}
