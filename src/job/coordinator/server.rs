//! What the coordinator knows of one server.

use std::time::SystemTime;

use crate::event::Refusal;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Link {
    /// After this many tries that failed.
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
    /// It has no supervisor for this job.
    Absent,
    Preparing,
    Refused {
        at: SystemTime,
    },
    /// Its supervisor waits, and nothing runs.
    Idle,
    /// The attempt has been ordered, and has not been heard to end.
    Busy,
    /// As `Busy`, but the attempt no longer waits for it.
    Lost,
    /// Its supervisor has been dismissed, for one with the new table.
    Leaving,
}

#[derive(Debug)]
pub(super) struct ServerState {
    pub host: String,
    pub link: Link,
    pub work: Work,
    pub heard: SystemTime,
    /// Why it is out of reach, if an event has said that it is.
    pub absence: Option<String>,
    /// Its last one.
    pub refusal: Option<Refusal>,
    /// Whether a server has been replaced since it was last told to prepare.
    pub has_old_table: bool,
}

impl ServerState {
    pub fn new(host: &str, now: SystemTime) -> Self {
        Self {
            host: host.to_owned(),
            link: Link::Down { retry_at: now, failures: 0 },
            work: Work::Absent,
            heard: now,
            absence: None,
            refusal: None,
            has_old_table: false,
        }
    }

    pub fn is_connected(&self) -> bool {
        matches!(self.link, Link::Up { .. })
    }

    pub fn may_run_ranks(&self) -> bool {
        matches!(self.work, Work::Busy | Work::Lost)
    }

    pub fn has_supervisor(&self) -> bool {
        self.may_run_ranks() || matches!(self.work, Work::Idle | Work::Leaving)
    }
}
