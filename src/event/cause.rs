//! Why an attempt or a job ended.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::process::{Exit, Member, Stray, signal_name};
use super::time;
use crate::table::PhysicalDeviceId;
use crate::text::{list, span};

const TIMED_OUT: u8 = 124;
const REFUSED: u8 = 125;

/// How a job ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct JobOutcome {
    /// The exit code of `launch`.
    pub exit_status: u8,
    /// The first thing that went wrong in the last attempt, if anything did.
    pub cause: JobCause,
    /// The seconds from the first start to the end.
    #[serde(with = "time::seconds")]
    #[schemars(with = "f64")]
    pub elapsed: Duration,
    /// The servers that did not confirm that their processes have ended.
    pub unreached: Vec<usize>,
}

/// What ended an attempt or a job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "reason", rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobCause {
    /// Every rank exited with 0.
    Succeeded,
    /// This process failed first.
    Failed(Box<RankFailure>),
    /// A server refused the job, or could not start a process.
    NotStarted(Refusal),
    /// A server stopped answering, lost its connection or lost its launcher.
    #[non_exhaustive]
    ServerLost {
        /// The server's position in the table.
        server: usize,
        /// The name by which ssh reaches the server.
        host: String,
        /// How the server was lost.
        detail: String,
    },
    /// A server gets no answer from the launching machine.
    CoordinatorLost,
    /// The job reached its time limit.
    #[non_exhaustive]
    TimedOut {
        /// The time limit, in seconds.
        #[serde(with = "time::seconds")]
        #[schemars(with = "f64")]
        limit: Duration,
    },
    /// The job made no progress for as long as `--hang-timeout` allows.
    #[non_exhaustive]
    Hung {
        /// How long the job made no progress, in seconds.
        #[serde(with = "time::seconds")]
        #[schemars(with = "f64")]
        silent_for: Duration,
        /// The suspect ranks and where they are in the code, as text. The `stalled` event has them as data.
        suspects: Vec<String>,
    },
    /// An instance's health check has not succeeded for its role's `health-timeout`.
    #[non_exhaustive]
    Unhealthy {
        /// The instance, as `ROLE.N`.
        instance: String,
        /// The time since the last success, in seconds.
        #[serde(with = "time::seconds")]
        #[schemars(with = "f64")]
        silent_for: Duration,
    },
    /// The ranks had succeeded, but their leftover processes were still busy after a time limit.
    #[non_exhaustive]
    LeftoverStopped {
        /// The server's position in the table.
        server: usize,
        /// The processes that were stopped.
        strays: Vec<Stray>,
        /// The time limit, in seconds.
        #[serde(with = "time::seconds")]
        #[schemars(with = "f64")]
        limit: Duration,
    },
    /// The launcher got a signal.
    #[non_exhaustive]
    Signal {
        /// The signal's number.
        signal: i32,
    },
    /// `ranktable stop` or the library asked the job to stop.
    Stopped,
    /// One of the launcher's two processes died, so the other killed the job.
    #[non_exhaustive]
    LauncherDied {
        /// The exit code of the process that died, or 128 + N for signal N.
        exit_status: u8,
        /// The signal that killed the process, if any.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        signal: Option<i32>,
    },
}

/// The first process to fail.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RankFailure {
    /// The position of the process's server in the table.
    pub server: usize,
    /// The id of that server.
    pub server_id: String,
    /// The position of the process among that server's processes.
    pub process: usize,
    /// The name, rank, devices and log of the process.
    #[serde(flatten)]
    pub member: Member,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The pid of the process, or of the child that it left running.
    pub pid: u32,
    /// The exit code, or 128 + N for signal N.
    pub exit_status: u8,
    /// The signal that killed the process, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<i32>,
    /// The seconds from the attempt's start to the failure.
    #[serde(with = "time::seconds")]
    #[schemars(with = "f64")]
    pub after: Duration,
}

/// A spare that has replaced a server, and runs the same ranks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Replacement {
    /// The name by which ssh reached the server.
    pub host: String,
    /// The name by which ssh reaches the spare.
    pub spare: String,
    /// What was wrong with the server.
    pub reason: String,
    /// The path of the new table on the launching machine, if the table could be written.
    pub table: Option<String>,
    /// Whether the server may still run its ranks. If so, `evicted` follows when they have ended.
    pub may_run: bool,
}

/// Why a job, or a server's part of it, did not start.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Refusal {
    /// What is wrong, and what to do.
    pub message: String,
    /// Only what to do. The message ends with the same text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cure: Option<String>,
    /// The exit code: 125, or 126 or 127 as in a shell.
    pub exit_status: u8,
    /// The check or rule that failed, by the name that `--allow` takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// The faulty devices.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<u32>")]
    pub physical_device_ids: Vec<PhysicalDeviceId>,
}

impl Refusal {
    pub(crate) fn new(message: impl ToString) -> Self {
        Self {
            message: message.to_string(),
            cure: None,
            exit_status: REFUSED,
            check: None,
            physical_device_ids: Vec::new(),
        }
    }

    /// Adds what the user should do, to the message and as data.
    pub(crate) fn with_cure(self, cure: impl ToString) -> Self {
        let cure = cure.to_string();
        Self { message: format!("{}; {cure}", self.message), cure: Some(cure), ..self }
    }
}

impl JobOutcome {
    pub(crate) fn of(cause: JobCause, elapsed: Duration) -> Self {
        Self { exit_status: cause.exit_status(), cause, elapsed, unreached: Vec::new() }
    }
}

impl RankFailure {
    pub(crate) fn exit(&self) -> Exit {
        Exit::of(self.exit_status, self.signal)
    }
}

impl JobCause {
    pub(crate) fn launcher_died(exit: Exit) -> Self {
        Self::LauncherDied { exit_status: exit.status(), signal: exit.signal() }
    }

    /// Whether some process is the culprit, so that a diagnosis is useful.
    pub(crate) fn has_culprit(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::Hung { .. })
    }

    pub(crate) fn exit_status(&self) -> u8 {
        match self {
            Self::Succeeded => 0,
            // For a service, exit code 0 is a failure too.
            Self::Failed(failure) => failure.exit_status.max(1),
            Self::NotStarted(refusal) => refusal.exit_status,
            Self::TimedOut { .. } | Self::Hung { .. } | Self::Unhealthy { .. } => TIMED_OUT,
            Self::Signal { signal } | Self::LauncherDied { signal: Some(signal), .. } => {
                Exit::Signal(*signal).status()
            }
            Self::Stopped => Exit::Signal(libc::SIGTERM).status(),
            Self::ServerLost { .. }
            | Self::CoordinatorLost
            | Self::LauncherDied { .. }
            | Self::LeftoverStopped { .. } => REFUSED,
        }
    }
}

/// Writes the cause in the few words that a job record keeps.
impl fmt::Display for JobCause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Succeeded => formatter.write_str("every rank succeeded"),
            Self::Failed(failure) => {
                write!(formatter, "{} {}", failure.member.name, failure.exit())
            }
            Self::NotStarted(refusal) => refusal.fmt(formatter),
            Self::ServerLost { server, host, detail } => {
                write!(formatter, "server {server} ({host}) was lost: {detail}")
            }
            Self::CoordinatorLost => {
                formatter.write_str("the connection to the launching machine was lost")
            }
            Self::TimedOut { limit } => {
                write!(formatter, "the job reached its --timeout of {}", span(*limit))
            }
            Self::Hung { silent_for, suspects } => {
                write!(formatter, "the job hung, with no progress for {}", span(*silent_for))?;
                if !suspects.is_empty() {
                    write!(formatter, ": {}", list(suspects, 3))?;
                }
                Ok(())
            }
            Self::Unhealthy { instance, silent_for } => {
                write!(
                    formatter,
                    "{instance} has not passed its health check for {}",
                    span(*silent_for)
                )
            }
            Self::LeftoverStopped { strays, limit, .. } => {
                let strays = list(strays, 8);
                write!(
                    formatter,
                    "the ranks left {strays} running, and still busy after {}",
                    span(*limit)
                )
            }
            Self::Signal { signal } => {
                write!(formatter, "the launcher got {}", signal_name(*signal))
            }
            Self::Stopped => formatter.write_str("`ranktable stop` ended the job"),
            Self::LauncherDied { exit_status, signal } => {
                write!(formatter, "a process of the launcher {}", Exit::of(*exit_status, *signal))
            }
        }
    }
}
