//! What one log says about a failure. Only these clues leave the log's server. Event files store
//! them, so their names in JSON must not change.

use serde::{Deserialize, Serialize};

use super::diagnosis::{FaultKind, Frame};
use super::process::Exit;
use crate::table::{PhysicalDeviceId, RankId, RoleInstance};

/// A time in a log, in microseconds. It is the writer's local time, whose zone is not known.
pub(crate) type Stamp = i64;

/// What a [`LogScanner`](crate::LogScanner) has found in one log. Its size is limited, however
/// large the log is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LogScan {
    pub(crate) path: String,
    /// The machine that has the log, unless that is this machine.
    pub(crate) host: Option<String>,
    /// If ranktable launched the job: the positions of the server, and of the writer on it.
    pub(crate) owner: Option<(usize, usize)>,
    pub(crate) clues: Vec<Clue>,
    /// The time of the last line, in a CANN log.
    pub(crate) last_stamp: Option<Stamp>,
    /// Whether the program got past its start.
    pub(crate) shows_work: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Clue {
    pub line: Option<u64>,
    pub subject: Subject,
    pub at: Option<Stamp>,
    pub fact: Fact,
    /// An excerpt of the line. It is empty for a fact that is never shown as evidence.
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
    /// The device, as the process itself numbers it.
    UserDevice(u32),
    /// The process's position among the workers of its launcher.
    LocalRank(u32),
    DeviceAddress(String),
    Member {
        group: String,
        rank: u32,
        size: u32,
    },
    /// A communicator's set-up has ended. That happens at about the same instant on all members.
    SetUp,
    Tls(bool),

    Sign(Sign),
    /// The first error in CANN's log. Only earlier releases have stored this.
    FirstError,
    #[serde(rename = "Accuses")]
    PeerReport {
        peer: Peer,
        #[serde(rename = "charge")]
        fault: PeerFault,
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
    /// The process's own value, where ranks disagree.
    OwnValue(String),

    /// The process failed by itself, before any other process that its launcher watches.
    FailedFirst(Exit),
    /// By the job's record, the process ended in this way before any order to stop.
    Exited(Exit),
    /// The launcher stopped the process, because another process had failed.
    Stopped,
    /// Somebody asked the job to end, with this signal if the line says so.
    StopAsked(Option<i32>),
    /// The job hung, and the stack of the process makes it a suspect.
    #[serde(rename = "HeldUp")]
    HangSuspect {
        reason: String,
        frame: Option<Frame>,
    },
    /// The seconds from the process's last output to the end of the attempt.
    Quiet(f64),
}

/// What one report of an error shows. Its clue has the line that matters most.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sign {
    pub kind: FaultKind,
    #[serde(rename = "voice")]
    pub specificity: Specificity,
    /// The signature's name. With no signature: CANN's code, the exception's class or the signal.
    pub name: String,
    /// Whether the program went on after the report.
    #[serde(rename = "is_outlived")]
    pub is_superseded: bool,
    pub frame: Option<Frame>,
    /// The report's lines that matter, if there are several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<String>,
    /// Orders the reports of one log, also where lines have no number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<u64>,
    /// Whether the report's shape shows that it has ended its process.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_fatal: bool,
    /// Whether the same message has come more than once, as from several ranks with no prefix.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_repeated: bool,
}

/// How much a sign says. An earlier variant says more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Specificity {
    /// The line names the fault.
    Precise,
    /// The line starts a report, which may go on to name another fault.
    Headline,
    /// A link failed, or the process at its other end has died.
    #[serde(rename = "OfLink")]
    LinkOrPeer,
    /// Lines at an error level with no code, or an exception that only passes on a failure.
    Vague,
    /// Healthy jobs also print the line as they end.
    #[serde(rename = "Aftermath")]
    ExitNoise,
}

/// How a line names another process.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Peer {
    /// The peer's rank within the communicator of the failure.
    InGroup(u32),
    Rank(RankId),
    Place {
        server: String,
        device: PhysicalDeviceId,
    },
    /// The address of the peer's device.
    Address(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum PeerFault {
    /// A wait for the peer timed out.
    Awaited,
    /// No link to the peer could be made.
    Unreachable,
    /// The peer never joined the communicator.
    Absent,
    /// A transfer to the peer ended in an error.
    TransferFailed,
    /// The peer's heartbeat has stopped.
    Lost,
    /// The peer is alive, but begins no collective.
    Stuck,
    /// The peer's TLS switch differs from the majority's.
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

/// A message without its numbers, which differ between ranks that have the same error.
pub(crate) fn gist(message: &str) -> String {
    message.chars().filter(char::is_ascii_alphabetic).take(120).collect()
}

impl LogScan {
    /// The path, after `HOST:` if the log is on another machine.
    pub(crate) fn label(&self) -> String {
        self.host.as_ref().map_or(self.path.clone(), |host| format!("{host}:{}", self.path))
    }
}

#[test]
fn stored_clues_keep_their_names() {
    let stored = serde_json::json!([
        {"Accuses": {"peer": {"InGroup": 1}, "charge": "Lost"}},
        {"HeldUp": {"reason": "", "frame": null}},
        {"Sign": {"kind": "hang", "voice": "OfLink", "name": "", "is_outlived": true, "frame": null}},
        {"Sign": {"kind": "hang", "voice": "Aftermath", "name": "", "is_outlived": true, "frame": null}},
    ]);
    let facts: Vec<Fact> = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(serde_json::json!(facts), stored);
}
