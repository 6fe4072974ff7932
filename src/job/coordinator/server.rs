//! What the coordinator knows of one server.

use std::time::SystemTime;

use super::absences::Absence;
use crate::event::{EventKind, JobEvent, Refusal};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Link {
    /// No connection, after `failures` failed tries in a row.
    Down {
        retry_at: SystemTime,
        failures: u32,
    },
    Dialling {
        since: SystemTime,
        failures: u32,
    },
    Up {
        since: SystemTime,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Work {
    /// The server has no supervisor for this job.
    Absent,
    Preparing,
    Refused {
        at: SystemTime,
    },
    /// The supervisor waits, and nothing runs.
    Idle,
    /// The attempt has been ordered, and has not been heard to end.
    Busy,
    /// Ranks may still run, but the attempt no longer waits for the server.
    Lost,
    /// The supervisor has been sent the table with a spare in it.
    Replanning,
}

#[derive(Debug)]
pub(super) struct ServerState {
    pub host: String,
    pub link: Link,
    pub work: Work,
    pub last_heard: SystemTime,
    /// Why the server is unreachable, if an event has said so.
    pub unreachable_reason: Option<String>,
    /// The server's latest refusal.
    pub refusal: Option<Refusal>,
    /// Whether the table or a role has changed since this server was last told to prepare.
    pub has_old_table: bool,
    /// Whether the server has said that it waits for what its ranks have left running.
    pub has_leftovers: bool,
    /// Whether the supervisor has said that it will exit, so that the next attempt needs a new one.
    pub is_exiting: bool,
    /// Set while the attempt goes on without the server.
    pub absence: Option<Absence>,
    /// Whether the server has come back to this attempt with a new supervisor.
    pub is_late: bool,
    /// After a takeover: the server's earlier events, until all of them have come.
    pub backlog: Option<Vec<JobEvent>>,
    /// After a takeover: the server's events of this attempt that have been published already.
    pub published: Vec<EventKind>,
}

impl ServerState {
    pub fn new(host: &str, now: SystemTime) -> Self {
        Self {
            host: host.to_owned(),
            link: Link::Down { retry_at: now, failures: 0 },
            work: Work::Absent,
            last_heard: now,
            unreachable_reason: None,
            refusal: None,
            has_old_table: false,
            has_leftovers: false,
            is_exiting: false,
            absence: None,
            is_late: false,
            backlog: None,
            published: Vec::new(),
        }
    }

    pub fn is_connected(&self) -> bool {
        matches!(self.link, Link::Up { .. })
    }

    pub fn may_run_ranks(&self) -> bool {
        matches!(self.work, Work::Busy | Work::Lost)
    }

    pub fn has_supervisor(&self) -> bool {
        self.may_run_ranks() || matches!(self.work, Work::Idle | Work::Replanning)
    }
}
