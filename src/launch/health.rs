//! A role's `health` command, for one run of one instance.

use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use crate::sys::children;

const INTERVAL: Duration = Duration::from_secs(1);
/// While a check takes longer than this, the instance is shown as failing.
const SLOW_CHECK: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Health {
    /// No check has succeeded yet. A model may take an hour to load, so there is no limit.
    Starting,
    Healthy,
    Failing,
}

pub(super) struct HealthWatch {
    timeout: Duration,
    /// The check that runs. It is our unreaped child, and leads its own process group.
    check: Option<Pid>,
    /// When the last check was started.
    checked_at: Option<Instant>,
    last_success: Option<Instant>,
    has_check_failed: bool,
}

impl HealthWatch {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, check: None, checked_at: None, last_success: None, has_check_failed: false }
    }

    pub fn health(&self) -> Health {
        match self.last_success {
            None => Health::Starting,
            Some(_) if self.has_check_failed => Health::Failing,
            Some(_) => Health::Healthy,
        }
    }

    /// The time since the last success, once that is too long. A check must have failed too, since
    /// this process may only have been suspended.
    pub fn overdue(&self) -> Option<Duration> {
        let silence = self.last_success?.elapsed();
        (self.has_check_failed && silence >= self.timeout).then_some(silence)
    }

    /// Starts or kills a check, if that is due. Returns how long until the next call.
    pub fn advance(&mut self, spawn: impl FnOnce() -> Option<Pid>) -> Duration {
        let age = self.checked_at.map_or(Duration::MAX, |at| at.elapsed());
        if self.check.is_some() {
            // Half of the time is left for further checks, so that one hung check costs no restart.
            let limit = (self.timeout / 2).max(INTERVAL);
            self.has_check_failed |= age >= limit.min(SLOW_CHECK);
            if age >= limit {
                self.kill_check();
            }
            return INTERVAL;
        }
        if age < INTERVAL {
            return INTERVAL - age;
        }
        self.check = spawn();
        self.checked_at = Some(Instant::now());
        self.has_check_failed |= self.check.is_none();
        INTERVAL
    }

    pub fn is_check(&self, pid: Pid) -> bool {
        self.check == Some(pid)
    }

    /// Kills the check, and what the check has left in its group.
    pub fn kill_check(&self) {
        if let Some(check) = self.check {
            children::signal_group(check, Signal::KILL);
        }
    }

    pub fn note_exit(&mut self, status: u8) {
        self.check = None;
        self.has_check_failed = status != 0;
        if status == 0 {
            self.last_success = Some(Instant::now());
        }
    }
}
