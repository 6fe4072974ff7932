//! Who is to blame for a failure, and for what.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::table::{PhysicalDeviceId, RankId, RoleInstance};

/// What a job's logs and events say of its failure.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Diagnosis {
    /// A cause, or `none` or `undecided`.
    pub kind: FaultKind,
    /// The culprits' ranks in the whole job, as far as they are known.
    #[schemars(with = "Vec<u32>")]
    pub ranks: Vec<RankId>,
    /// In a job with roles, the culprits as `ROLE.INSTANCE.RANK`. Their ranks count within that.
    pub processes: Vec<String>,
    /// The ids or host names of the culprits' servers, as far as they are known.
    pub servers: Vec<String>,
    /// What to do.
    pub help: String,
    /// Why these are the culprits, or what was seen.
    pub reason: String,
    /// None if every rank has the same fault.
    pub culprits: Vec<Participant>,
    /// How many other processes failed, or were stopped.
    pub victims: usize,
    /// Each waited for the next, and the last is a culprit.
    pub waits: Vec<Participant>,
    /// What limits the verdict, or may bear on it.
    pub notes: Vec<String>,
    /// The evidence for the cause, and then a line for each victim. An event has only the first
    /// few.
    pub findings: Vec<LogFinding>,
    /// For a picture.
    #[serde(skip)]
    pub(crate) everyone: Vec<(Participant, Option<Guilt>)>,
}

/// One process of a job, as far as the logs tell.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Participant {
    /// Its rank in the whole job.
    #[schemars(with = "Option<u32>")]
    pub rank: Option<RankId>,
    /// Its role and instance, in a job that has roles.
    #[serde(flatten)]
    pub instance: Option<RoleInstance>,
    /// Its server's id or host name.
    pub server: Option<String>,
    /// Its device.
    #[schemars(with = "Option<u32>")]
    pub device: Option<PhysicalDeviceId>,
    /// Its pid on that server.
    pub pid: Option<u32>,
}

/// One line of evidence.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct LogFinding {
    /// What the line shows.
    pub kind: FaultKind,
    /// Whether that is the failure's cause.
    pub blame: Guilt,
    /// The rank that the line is about.
    #[schemars(with = "Option<u32>")]
    pub rank: Option<RankId>,
    /// Its role and instance, in a job that has roles.
    #[serde(flatten)]
    pub instance: Option<RoleInstance>,
    /// The log, after `HOST:` if it is on another machine.
    pub path: String,
    /// Counted from 1. There is none for an event, or where only the end of a long log was read.
    pub line: Option<u64>,
    /// The line without its prefixes, cut to length.
    pub text: String,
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
    /// Its file.
    pub file: String,
    /// Counted from 1.
    pub line: u32,
}

/// The part that something has in a failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Guilt {
    /// It is at fault.
    Cause,
    /// It failed because something else did.
    Victim,
}

/// The kinds of fault. `ranktable explain` tells of each.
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
    Killed,
    Hang,
    NeverStarted,
    ConnectTimeout,
    WaitTimeout,
    PeerLost,
    None,
    #[serde(other)]
    Undecided,
}

impl FaultKind {
    /// Whether it only shows that another process has failed.
    pub(crate) fn is_victim(self) -> bool {
        self.is_time_out() || self == Self::PeerLost
    }

    pub(crate) fn is_time_out(self) -> bool {
        matches!(self, Self::ConnectTimeout | Self::WaitTimeout)
    }
}

/// As in JSON.
impl fmt::Display for FaultKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl Participant {
    /// `ROLE.INSTANCE.RANK`
    pub(crate) fn process(&self) -> Option<String> {
        Some(format!("{}.{}", self.instance.as_ref()?, self.rank?))
    }
}

/// `rank 3`, or what else is known.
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
        self.server.iter().try_for_each(|server| write!(formatter, " of {server}"))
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
