//! What happens to a job, as data. The same events cross the wire, fill the event file and the job
//! record, and become sentences in `cli`.

mod cause;
mod clue;
mod diagnosis;
mod process;
mod recap;
mod remark;
mod report;
#[cfg(feature = "cli")]
mod schema;
mod stacks;
mod time;

use std::time::{Duration, SystemTime};

pub use cause::{JobCause, JobOutcome, RankFailure, Refusal, Replacement};
pub use clue::LogScan;
pub(crate) use clue::{Clue, Fact, Peer, PeerFault, Sign, Specificity, Stamp, Subject};
pub use diagnosis::{Diagnosis, FaultKind, Frame, Guilt, LogFinding, Participant};
pub(crate) use process::signal_name;
pub use process::{AttemptEnd, Exit, LogFile, Member, Roster, Stray};
pub(crate) use recap::Recap;
pub(crate) use remark::Remark;
pub(crate) use report::ServerReport;
#[cfg(feature = "cli")]
pub(crate) use schema::schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub(crate) use stacks::Sample;
pub use stacks::{StackGroup, Stacks};
pub(crate) use time::between;

use crate::table::{RankId, RoleInstance};

/// One thing that happened to a job. A reader should ignore the kinds and keys that it does not
/// know.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct JobEvent {
    /// When, by the clock of the machine that launched the job.
    #[serde(with = "time::rfc3339")]
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub at: SystemTime,
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
    /// How many restarts came before.
    pub attempt: u32,
    /// The server's position in the table, unless the event is about the whole job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<usize>,
    /// The rank, if the event is about one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<u32>")]
    pub rank: Option<RankId>,
    /// Its role and instance, in a job that has roles.
    #[serde(flatten)]
    pub instance: Option<RoleInstance>,
}

/// What a [`JobEvent`] says.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// The job has been launched. Only notes and warnings come before it.
    #[non_exhaustive]
    Launched {
        /// Its id.
        job_id: String,
        /// Names this launch alone, wherever a job's id is taken.
        run: String,
        /// Whether it outlives the command that has launched it.
        is_detached: bool,
    },
    /// A server has passed its checks and holds its devices.
    Prepared(Roster),
    /// A server cannot run its part of the job.
    Refused(Refusal),
    /// An attempt begins, on all servers.
    Starting,
    /// A process has started.
    #[non_exhaustive]
    Started {
        /// Its position among the server's processes.
        process: usize,
        /// Its pid on that server.
        pid: u32,
        /// Where its output goes.
        #[serde(flatten)]
        log: LogFile,
    },
    /// A process waits to start, until its role's `wait-for` succeeds.
    #[non_exhaustive]
    Awaiting {
        /// Its position among the server's processes.
        process: usize,
        /// What it waits for.
        command: Vec<String>,
        /// Where its output will go.
        #[serde(flatten)]
        log: LogFile,
    },
    /// All processes of a server have started, or wait to.
    Running,
    /// A process has ended.
    #[non_exhaustive]
    Exited {
        /// Its position among the server's processes.
        process: usize,
        /// Its pid on that server.
        pid: u32,
        /// Its exit code, or 128 + N for signal N.
        exit_status: u8,
        /// The signal that killed it, if one did.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        signal: Option<i32>,
    },
    /// A server's ranks have succeeded, but other processes of the job still run there.
    #[non_exhaustive]
    Waiting {
        /// Those processes.
        strays: Vec<Stray>,
    },
    /// The job has made no progress for long, on any server.
    #[non_exhaustive]
    Stalled {
        /// In seconds.
        #[serde(with = "time::seconds")]
        #[schemars(with = "f64")]
        silent_for: Duration,
        /// Whether that ends the attempt.
        is_fatal: bool,
        /// Where its ranks are.
        stacks: Box<Stacks>,
    },
    /// An instance has failed, and is started again while the others run on.
    #[non_exhaustive]
    InstanceRestarting {
        /// Why it failed.
        cause: JobCause,
        /// Counted from 1, within this attempt.
        restart: u32,
        /// Its role's limit.
        max_restarts: u32,
        /// The least time before it starts, in seconds.
        #[serde(with = "time::seconds")]
        #[schemars(with = "f64")]
        pause: Duration,
    },
    /// A job that had stalled makes progress again.
    Resumed,
    /// The attempt is over, and its processes are being stopped.
    #[non_exhaustive]
    Stopping {
        /// The first cause to be heard of. An earlier one may still come to light.
        cause: JobCause,
    },
    /// Nothing of the attempt is left on a server.
    Ended(AttemptEnd),
    /// Who is to blame for the failure of an attempt. A restart or the job's end follows.
    #[non_exhaustive]
    Diagnosed {
        /// As `ranktable diagnose` gives it, from the ends of the logs.
        diagnosis: Box<Diagnosis>,
    },
    /// The connection to a server is down, and is being made again.
    #[non_exhaustive]
    Disconnected {
        /// Why it is down.
        detail: String,
    },
    /// A server that was disconnected or lost answers again.
    Reconnected,
    /// A server is given up for this attempt.
    #[non_exhaustive]
    Lost {
        /// Why.
        detail: String,
    },
    /// An attempt has failed. The event has the number of the next.
    #[non_exhaustive]
    Restarting {
        /// Why it failed.
        cause: JobCause,
        /// The least time before the next one, in seconds.
        #[serde(with = "time::seconds")]
        #[schemars(with = "f64")]
        pause: Duration,
    },
    /// A spare has taken a server's place.
    Replaced(Replacement),
    /// Nothing of the job is left on a machine that was replaced.
    #[non_exhaustive]
    Evicted {
        /// What ssh reaches it by.
        host: String,
    },
    /// The job is over. It is the last event.
    Finished(JobOutcome),
    /// Something that the user may want to know.
    #[non_exhaustive]
    Note {
        /// In words.
        message: String,
    },
    /// Something is likely wrong, and the job goes on.
    #[non_exhaustive]
    Warning {
        /// In words.
        message: String,
        /// The check of the machine that has found it, by the name that `--allow` takes.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        check: Option<String>,
    },
    /// The job's record cannot be written.
    #[non_exhaustive]
    Unrecorded {
        /// Where, and why not.
        message: String,
    },
    /// What a server tells its coordinator, and keeps in its own record. No user gets it.
    #[doc(hidden)]
    #[schemars(skip)]
    // Event files of version 1 may have it under any of these names.
    #[serde(alias = "watched", alias = "sampled", alias = "fallen", alias = "halted")]
    #[serde(alias = "scanned")]
    Report(ServerReport),
    /// A kind that a later release has added.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

impl EventKind {
    pub(crate) fn warning(message: impl ToString) -> Self {
        Self::Warning { message: message.to_string(), check: None }
    }
}

impl JobEvent {
    pub(crate) fn of_job(at: SystemTime, attempt: u32, kind: EventKind) -> Self {
        Self { at, kind, attempt, server: None, rank: None, instance: None }
    }

    pub(crate) fn of_server(at: SystemTime, attempt: u32, server: usize, kind: EventKind) -> Self {
        Self { at, kind, attempt, server: Some(server), rank: None, instance: None }
    }

    /// A line of an event file.
    pub(crate) fn to_line(&self) -> Vec<u8> {
        let mut line = serde_json::to_vec(self).unwrap_or_default();
        line.push(b'\n');
        line
    }
}
