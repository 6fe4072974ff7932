//! Which processes caused a failure, and how.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::table::{PhysicalDeviceId, RankId, RoleInstance};

/// What a job's logs and events say about its failure.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The kind of the cause, or `none` or `undecided`.
    pub kind: FaultKind,
    /// The culprits' ranks in the whole job, as far as they are known.
    #[schemars(with = "Vec<u32>")]
    pub ranks: Vec<RankId>,
    /// In a job with roles, the culprits as `ROLE.INSTANCE.RANK`. Each instance has its own ranks.
    pub processes: Vec<String>,
    /// The ids or host names of the culprits' servers, as far as they are known.
    pub servers: Vec<String>,
    /// What to do. The text is empty if the evidence suggests no fix.
    pub help: String,
    /// Why these are the culprits, or what was seen.
    pub reason: String,
    /// The processes that caused the failure. The list is empty if every rank has the same fault.
    pub culprits: Vec<Participant>,
    /// How many other processes failed, or were stopped.
    pub victims: usize,
    /// A chain of processes. Each process waited for the next one, and the last one is a culprit.
    pub waits: Vec<Participant>,
    /// Facts that make the diagnosis less certain, or that may be related to the failure.
    pub notes: Vec<String>,
    /// The evidence for the cause, and then a line for each victim. An event has only the first
    /// few.
    pub findings: Vec<LogFinding>,
    /// Every known rank and its part in the failure, for the grid of devices.
    #[serde(skip)]
    pub(crate) everyone: Vec<(Participant, Option<Guilt>)>,
}

/// One process of a job, as far as the logs describe it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Participant {
    /// The rank of the process in the whole job.
    #[schemars(with = "Option<u32>")]
    pub rank: Option<RankId>,
    /// The role and instance of the process, in a job that has roles.
    #[serde(flatten)]
    pub instance: Option<RoleInstance>,
    /// The id or host name of the process's server.
    pub server: Option<String>,
    /// The device of the process.
    #[schemars(with = "Option<u32>")]
    pub device: Option<PhysicalDeviceId>,
    /// The pid of the process on its server.
    pub pid: Option<u32>,
    /// Whether the process exited with code 0 while other ranks still ran.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub left_early: bool,
}

/// One line of evidence.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct LogFinding {
    /// What the line shows.
    pub kind: FaultKind,
    /// Whether the line shows the failure's cause.
    pub blame: Guilt,
    /// The rank that the line is about.
    #[schemars(with = "Option<u32>")]
    pub rank: Option<RankId>,
    /// The rank's role and instance, in a job that has roles.
    #[serde(flatten)]
    pub instance: Option<RoleInstance>,
    /// The log, after `HOST:` if it is on another machine.
    pub path: String,
    /// The line's number, from 1. It is null for an event, or if only a log's end was read.
    pub line: Option<u64>,
    /// The line without its prefixes. A long line is shortened.
    pub text: String,
    /// If the line is a part of a longer report: the lines of that report that matter, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<String>,
    /// For an exception, the innermost line of the user's own code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frame: Option<Frame>,
}

/// A place in a Python program.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Frame {
    /// The function's name.
    pub function: String,
    /// The function's file.
    pub file: String,
    /// The line's number, counted from 1.
    pub line: u32,
}

/// Whether a process caused a failure or was a victim of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Guilt {
    /// The process caused the failure.
    Cause,
    /// The process failed because something else failed.
    Victim,
}

/// The kinds of fault. `ranktable explain` describes each kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum FaultKind {
    OutOfMemory,
    AicoreError,
    DeviceLost,
    DeviceUnavailable,
    DeviceBusy,
    PortInUse,
    RankTable,
    TableMismatch,
    ParameterMismatch,
    VersionMismatch,
    TlsMismatch,
    BadEnvironment,
    LinkError,
    PythonException,
    UnknownError,
    Killed,
    Crashed,
    Hang,
    NeverStarted,
    ConnectTimeout,
    WaitTimeout,
    PeerLost,
    Stopped,
    None,
    #[serde(other)]
    Undecided,
}

impl FaultKind {
    /// Whether this kind only shows that another process has failed.
    pub(crate) fn is_victim(self) -> bool {
        self.is_time_out() || self == Self::PeerLost
    }

    /// Whether only a signature gives this kind, and the fault began in the process itself.
    pub(crate) fn is_known_cause(self) -> bool {
        !self.is_victim()
            && !self.is_by_signal()
            && !matches!(self, Self::PythonException | Self::UnknownError)
    }

    pub(crate) fn is_by_signal(self) -> bool {
        matches!(self, Self::Killed | Self::Crashed)
    }

    /// A crash's signal comes from the process's own code. Any other comes from outside.
    pub(crate) fn of_signal(signal: i32) -> Self {
        let crashes = [libc::SIGSEGV, libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGILL];
        if crashes.contains(&signal) { Self::Crashed } else { Self::Killed }
    }

    pub(crate) fn is_time_out(self) -> bool {
        matches!(self, Self::ConnectTimeout | Self::WaitTimeout)
    }
}

/// Writes the name that the kind has in JSON.
impl fmt::Display for FaultKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl Participant {
    /// The name `ROLE.INSTANCE.RANK`, in a job that has roles.
    pub(crate) fn process(&self) -> Option<String> {
        Some(format!("{}.{}", self.instance.as_ref()?, self.rank?))
    }
}

/// Writes `rank 3`, or what else is known about the process.
impl fmt::Display for Participant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = self.process() {
            return formatter.write_str(&name);
        }
        match (self.rank, self.device, self.pid) {
            (Some(rank), ..) => return write!(formatter, "rank {rank}"),
            (None, Some(device), _) => write!(formatter, "the process on device {device}")?,
            (None, None, Some(pid)) => write!(formatter, "process {pid}")?,
            (None, None, None) => formatter.write_str("a process")?,
        }
        if let Some(server) = &self.server {
            write!(formatter, " of {server}")?;
        }
        Ok(())
    }
}

impl Frame {
    pub(crate) fn is_library(&self) -> bool {
        let marks = ["site-packages/", "dist-packages/", "/lib/python", "/lib64/python"];
        self.file.starts_with("<frozen") || marks.iter().any(|mark| self.file.contains(mark))
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({}:{})", self.function, self.file, self.line)
    }
}
