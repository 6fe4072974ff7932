//! What happens to a job, as data. The same events are sent between servers, fill the event file
//! and the job record, and become sentences in `cli`.

mod cause;
mod clue;
mod diagnosis;
mod instance;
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
pub(crate) use clue::{Clue, Fact, Peer, PeerFault, Sign, Specificity, Stamp, Subject, gist};
pub use diagnosis::{Diagnosis, FaultKind, Frame, Guilt, LogFinding, Participant};
pub(crate) use instance::remember;
pub use instance::{InstanceState, InstanceStatus};
pub(crate) use process::signal_name;
pub use process::{AttemptEnd, Exit, LogFile, Member, NamedFile, Roster, Stray};
pub(crate) use recap::{Recap, ReplacedServer};
pub(crate) use remark::Remark;
pub(crate) use report::{InstanceNews, ServerReport};
#[cfg(feature = "cli")]
pub(crate) use schema::schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub(crate) use stacks::{BlockedIn, LastOperation, Sample};
pub use stacks::{StackGroup, Stacks};
pub(crate) use time::between;

use crate::table::{RankId, RoleInstance};

/// One thing that happened to a job. A reader should ignore the kinds and keys that it does not
/// know.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct JobEvent {
    /// When the event happened, by the clock of the launching machine.
    #[serde(with = "time::rfc3339")]
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub at: SystemTime,
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
    /// The number of the attempt, from 0. Each restart begins the next attempt.
    pub attempt: u32,
    /// The server's position in the table, unless the event is about the whole job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<usize>,
    /// The rank, if the event is about one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<u32>")]
    pub rank: Option<RankId>,
    /// The rank's role and instance, in a job that has roles.
    #[serde(flatten)]
    pub instance: Option<RoleInstance>,
}

/// What a [`JobEvent`] says.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// The job has been launched. Only notes and warnings come before this event.
    #[non_exhaustive]
    Launched {
        /// The job's id.
        job_id: String,
        /// The id of this run, which is one launch of the job. Commands accept it in place of a job's id.
        run: String,
        /// Whether the job keeps running after the command that launched it has returned.
        is_detached: bool,
    },
    /// A server has passed its checks and has locked its devices.
    Prepared(Roster),
    /// A server cannot run its part of the job.
    Refused(Refusal),
    /// An attempt begins, on all servers.
    Starting,
    /// A process has started.
    #[non_exhaustive]
    Started {
        /// The position of the process among the server's processes.
        process: usize,
        /// The pid of the process on that server.
        pid: u32,
        /// Where the output of the process goes.
        #[serde(flatten)]
        log: LogFile,
    },
    /// A process waits to start, until its role's `wait-for` succeeds.
    #[non_exhaustive]
    Awaiting {
        /// The position of the process among the server's processes.
        process: usize,
        /// The command that must succeed first.
        command: Vec<String>,
        /// Where the output of the process will go.
        #[serde(flatten)]
        log: LogFile,
    },
    /// All processes of a server have started, or are waiting to start.
    Running,
    /// A process has ended.
    #[non_exhaustive]
    Exited {
        /// The position of the process among the server's processes.
        process: usize,
        /// The pid of the process on that server.
        pid: u32,
        /// The exit code, or 128 + N for signal N.
        exit_status: u8,
        /// The signal that killed the process, if any.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        signal: Option<i32>,
    },
    /// A server's ranks have succeeded, but other processes of the job still run there.
    #[non_exhaustive]
    Waiting {
        /// The processes that still run.
        strays: Vec<Stray>,
    },
    /// No server of the job has made progress for a long time.
    #[non_exhaustive]
    Stalled {
        /// How long the job has made no progress, in seconds.
        #[serde(with = "time::seconds")]
        #[schemars(with = "f64")]
        silent_for: Duration,
        /// Whether the stall ends the attempt.
        is_fatal: bool,
        /// The stacks of the job's ranks.
        stacks: Box<Stacks>,
    },
    /// An instance has failed, and is started again. The other instances keep running.
    #[non_exhaustive]
    InstanceRestarting {
        /// Why the instance failed.
        cause: JobCause,
        /// How many of `max_restarts` the instance has used, with this restart.
        restart: u32,
        /// The largest number of restarts that the instance's role allows.
        max_restarts: u32,
        /// The minimum time before the instance starts again, in seconds.
        #[serde(with = "time::seconds")]
        #[schemars(with = "f64")]
        pause: Duration,
    },
    /// An instance has a new state.
    InstanceChanged(InstanceStatus),
    /// A job that had stalled makes progress again.
    Resumed,
    /// The attempt is over, and its processes are being stopped.
    #[non_exhaustive]
    Stopping {
        /// The first cause that was reported. An earlier cause may still be found.
        cause: JobCause,
    },
    /// The attempt has ended on a server.
    Ended(AttemptEnd),
    /// The diagnosis of an attempt that has failed. A restart or the job's end follows.
    #[non_exhaustive]
    Diagnosed {
        /// The result of `ranktable diagnose` on the ends of the logs.
        diagnosis: Box<Diagnosis>,
    },
    /// The connection to a server is down, and ranktable is connecting again.
    #[non_exhaustive]
    Disconnected {
        /// Why the connection is down.
        detail: String,
    },
    /// A server that was disconnected or lost answers again.
    Reconnected,
    /// A server is lost for this attempt.
    #[non_exhaustive]
    Lost {
        /// Why the server is lost.
        detail: String,
    },
    /// An attempt has failed. The event has the number of the next attempt.
    #[non_exhaustive]
    Restarting {
        /// Why the attempt failed.
        cause: JobCause,
        /// The minimum time before the next attempt, in seconds.
        #[serde(with = "time::seconds")]
        #[schemars(with = "f64")]
        pause: Duration,
    },
    /// `ranktable resume` has started a new coordinator for the job.
    #[non_exhaustive]
    TakenOver {
        /// The new coordinator's pid.
        pid: u32,
    },
    /// A spare has replaced a server.
    Replaced(Replacement),
    /// No process of the job is left on a server that was replaced.
    #[non_exhaustive]
    Evicted {
        /// The name by which ssh reaches the server.
        host: String,
    },
    /// The job is over. This is the last event.
    Finished(JobOutcome),
    /// Something that the user may want to know.
    #[non_exhaustive]
    Note {
        /// The text of the note.
        message: String,
    },
    /// Something is probably wrong, but the job continues.
    #[non_exhaustive]
    Warning {
        /// The text of the warning.
        message: String,
        /// The check that found the problem, by the name that `--allow` takes.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        check: Option<String>,
    },
    /// The job's record cannot be written.
    #[non_exhaustive]
    Unrecorded {
        /// The record's path, and why it cannot be written.
        message: String,
    },
    /// What a server tells its coordinator, and keeps in its own record. Users never see it.
    #[doc(hidden)]
    #[schemars(skip)]
    // Event files of version 1 may have a report under any of these names.
    #[serde(alias = "watched", alias = "sampled", alias = "fallen", alias = "halted")]
    #[serde(alias = "scanned")]
    Report(ServerReport),
    /// A kind that a later release has added.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

impl EventKind {
    /// Whether this is a restart after a lease ran out, which `--max-restarts` does not count.
    pub(crate) fn is_free_restart(&self) -> bool {
        matches!(self, Self::Restarting { cause: JobCause::CoordinatorLost, .. })
    }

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

    /// Makes this an event of an instance. A restart gets the server and the rank of its cause.
    pub(crate) fn name_instance(&mut self, instance: RoleInstance) {
        self.instance = Some(instance);
        let EventKind::InstanceRestarting { cause, .. } = &self.kind else { return };
        if let JobCause::Failed(failure) = cause {
            self.server = Some(failure.server);
            self.rank = failure.member.rank;
        } else if let JobCause::ServerLost { server, .. } = cause {
            self.server = Some(*server);
        }
    }

    /// The event as a line of an event file.
    pub(crate) fn to_line(&self) -> Vec<u8> {
        let mut line = serde_json::to_vec(self).unwrap_or_default();
        line.push(b'\n');
        line
    }
}
