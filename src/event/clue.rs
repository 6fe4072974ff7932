//! What one log holds that bears on a failure. It is all of a log that leaves its server.

use serde::{Deserialize, Serialize};

use super::diagnosis::{FaultKind, Frame};
use super::process::Exit;
use crate::table::{PhysicalDeviceId, RankId, RoleInstance};

/// Microseconds by the local time of the machine that wrote it, whose zone is not known.
pub(crate) type Stamp = i64;

/// What a [`LogScanner`](crate::LogScanner) has found in one log. Its size has a bound, whatever
/// the log's is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LogScan {
    pub(crate) path: String,
    /// If the log lies on another machine.
    pub(crate) host: Option<String>,
    /// In a job of ours: the positions of the server, and of its process that wrote the log.
    pub(crate) owner: Option<(usize, usize)>,
    pub(crate) clues: Vec<Clue>,
    /// The time of the last line, in a log of CANN's.
    pub(crate) last_stamp: Option<Stamp>,
    /// Whether work went on after a sign, or had before the first.
    pub(crate) shows_work: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Clue {
    pub line: Option<u64>,
    pub subject: Subject,
    pub at: Option<Stamp>,
    pub fact: Fact,
    /// Empty for a fact that is never evidence.
    pub text: String,
}

/// The process that wrote a line, or that a launcher's line is about.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Subject {
    pub rank: Option<RankId>,
    pub pid: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Fact {
    /// The process exists.
    Present,
    Server(String),
    HostName(String),
    Instance(RoleInstance),
    Device(PhysicalDeviceId),
    /// As the process numbers it.
    UserDevice(u32),
    DeviceAddress(String),
    Member {
        group: String,
        rank: u32,
        size: u32,
    },
    /// Set-up has ended, which it does at about one instant on all members.
    SetUp,
    Tls(bool),

    Sign(Sign),
    /// The first error in CANN's log, whatever it says.
    FirstError,
    Accuses {
        peer: Peer,
        charge: PeerFault,
    },
    /// The communicator in which the process failed.
    FailedIn(String),
    /// The tag of the operation that failed, which has the operator and the communicator.
    Tag(String),
    /// The collective that timed out.
    Collective {
        began: Option<Stamp>,
        arguments: String,
    },
    /// Its own side of a disagreement.
    OwnValue(String),

    /// By itself, and before any other that its launcher watches.
    FailedFirst(Exit),
    /// By its launcher, because another had failed.
    Stopped,
    /// By its stack, a suspect in a silence that did not end.
    HeldUp {
        reason: String,
        frame: Option<Frame>,
    },
    /// The seconds from its last output to the end of the attempt.
    Quiet(f64),
}

/// A line that matches a signature.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sign {
    pub kind: FaultKind,
    pub voice: Specificity,
    /// The signature's.
    pub name: String,
    /// Whether work went on after it.
    pub is_outlived: bool,
    pub frame: Option<Frame>,
}

/// How much a sign says. An earlier variant says more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Specificity {
    /// It names the fault.
    Precise,
    /// It heads a report, which may go on to name another fault.
    Headline,
    /// The fault may be that the other end has died.
    OfLink,
    /// Healthy jobs print it too.
    Aftermath,
}

/// How a line names another process.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Peer {
    /// Its rank within the communicator of the failure.
    InGroup(u32),
    Rank(RankId),
    Place {
        server: String,
        device: PhysicalDeviceId,
    },
    /// Its device's.
    Address(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum PeerFault {
    /// A wait for it timed out.
    Awaited,
    /// No link to it could be made.
    Unreachable,
    /// It never joined the communicator.
    Absent,
    /// A transfer to it ended in an error.
    TransferFailed,
    /// Its heartbeat has stopped.
    Lost,
    /// It lives, and begins no collective.
    Stuck,
    /// Its TLS switch is the minority's.
    OddTls,
}

impl Clue {
    pub fn bare(subject: Subject, fact: Fact) -> Self {
        Self { line: None, subject, at: None, fact, text: String::new() }
    }

    pub fn sign(&self) -> Option<&Sign> {
        if let Fact::Sign(sign) = &self.fact { Some(sign) } else { None }
    }
}

impl LogScan {
    pub(crate) fn label(&self) -> String {
        self.host.as_ref().map_or(self.path.clone(), |host| format!("{host}:{}", self.path))
    }
}
