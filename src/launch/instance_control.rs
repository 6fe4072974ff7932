//! Decides when one instance of a role is stopped and started again.
//!
//! A server has one of these for each instance that lies wholly on it, and the coordinator for each
//! other instance. There is no clock, I/O or process here.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::pauses::{QUICK_FAILURE, pause_after};
use crate::event::{
    EventKind, InstanceNews, InstanceState, InstanceStatus, JobCause, Member, Refusal, between,
};

/// A service that has been healthy for this long has its count of restarts reset.
const FORGIVEN_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct InstanceRules {
    pub is_service: bool,
    pub max_restarts: u32,
    /// Whether the instance is on several servers, so that the coordinator restarts it.
    pub spans_servers: bool,
}

/// What a server is to do with its processes of an instance. `restarts` names one run of the
/// instance, so that an order which comes twice is carried out once.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum InstanceOrder {
    Run {
        restarts: u32,
    },
    /// End the run, and report `Stopped`.
    Halt {
        restarts: u32,
        should_save_stacks: bool,
    },
}

#[derive(Debug)]
pub(crate) enum InstanceInput {
    News { server: usize, restarts: u32, news: InstanceNews },
    ServerLost { server: usize, cause: JobCause },
    RestartAsked,
    Tick,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct InstanceControl {
    pub rules: InstanceRules,
    pub servers: BTreeSet<usize>,
    status: InstanceStatus,
    /// While the instance starts, the servers that are not ready. While it is down, the servers
    /// that may still run it.
    awaited: BTreeSet<usize>,
    /// The servers on which the ranks of this run have succeeded.
    succeeded: BTreeSet<usize>,
    has_passed_check: bool,
    sound_since: Option<SystemTime>,
    failing_since: Option<SystemTime>,
    /// The earliest time for the next start.
    start_at: SystemTime,
}

impl From<&Member> for InstanceRules {
    fn from(member: &Member) -> Self {
        let Member { is_service, max_restarts, spans_servers, .. } = *member;
        Self { is_service, max_restarts, spans_servers }
    }
}

impl InstanceControl {
    /// The control of an instance that has no process yet.
    pub fn new(rules: InstanceRules, servers: BTreeSet<usize>, status: InstanceStatus) -> Self {
        Self {
            rules,
            awaited: if status.state.is_up() { servers.clone() } else { BTreeSet::new() },
            servers,
            status,
            succeeded: BTreeSet::new(),
            has_passed_check: false,
            sound_since: None,
            failing_since: None,
            start_at: SystemTime::UNIX_EPOCH,
        }
    }

    /// Returns the events to report. After any event, [`Self::order`] may have changed.
    pub fn step(&mut self, now: SystemTime, input: InstanceInput) -> Vec<EventKind> {
        let before = self.status.clone();
        let mut events = Vec::new();
        let is_asked = matches!(input, InstanceInput::RestartAsked);
        match input {
            InstanceInput::News { server, restarts, news } if restarts == self.status.restarts => {
                self.take_news(now, server, news);
            }
            InstanceInput::ServerLost { server, cause } => self.lose_server(now, server, cause),
            InstanceInput::RestartAsked => self.restart(now),
            InstanceInput::News { .. } | InstanceInput::Tick => {}
        }
        if before.state.is_up()
            && self.status.state == InstanceState::Restarting
            && let Some(cause) = self.status.cause.clone()
        {
            events.push(EventKind::InstanceRestarting {
                cause,
                restart: self.status.restarts_used,
                max_restarts: self.rules.max_restarts,
                pause: self.pause(),
            });
        }
        if self.status != before || is_asked {
            events.push(EventKind::InstanceChanged(self.status.clone()));
        }
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            let status = InstanceStatus {
                state: InstanceState::Starting,
                restarts: self.status.restarts + 1,
                restarts_used: self.status.restarts_used,
                cause: None,
            };
            *self = Self::new(self.rules, std::mem::take(&mut self.servers), status);
            events.push(EventKind::InstanceChanged(self.status.clone()));
        }
        events
    }

    /// When a `Tick` is due.
    pub fn deadline(&self) -> Option<SystemTime> {
        let may_start = self.status.state == InstanceState::Restarting && self.awaited.is_empty();
        may_start.then_some(self.start_at)
    }

    pub fn status(&self) -> &InstanceStatus {
        &self.status
    }

    pub fn state(&self) -> InstanceState {
        self.status.state
    }

    pub fn has_succeeded_on(&self, server: usize) -> bool {
        self.state() == InstanceState::Succeeded
            || (self.state().is_up() && self.succeeded.contains(&server))
    }

    /// The order that holds for each of the instance's servers.
    pub fn order(&self) -> InstanceOrder {
        let restarts = self.status.restarts;
        if !self.state().is_down() {
            return InstanceOrder::Run { restarts };
        }
        let should_save_stacks = matches!(self.status.cause, Some(JobCause::Unhealthy { .. }));
        InstanceOrder::Halt { restarts, should_save_stacks }
    }

    /// The least time from the last failure to the next start.
    pub fn pause(&self) -> Duration {
        pause_after(self.status.restarts_used)
    }

    /// Takes over what the instance's own server has decided.
    pub fn follow(&mut self, now: SystemTime, status: InstanceStatus) {
        if status.restarts != self.status.restarts {
            self.sound_since = None;
        }
        let state = status.state;
        self.status = status;
        self.enter(now, state);
    }

    fn take_news(&mut self, now: SystemTime, server: usize, news: InstanceNews) {
        let state = self.state();
        match news {
            InstanceNews::Started | InstanceNews::Healthy if state.is_up() => {
                self.has_passed_check |= news == InstanceNews::Healthy;
                self.awaited.remove(&server);
                if self.awaited.is_empty() && self.has_passed_check {
                    self.enter(now, InstanceState::Healthy);
                } else if self.awaited.is_empty() {
                    self.enter(now, InstanceState::Running);
                }
            }
            InstanceNews::Failing if state == InstanceState::Healthy => {
                self.enter(now, InstanceState::Failing);
            }
            InstanceNews::Succeeded if state.is_up() => {
                self.succeeded.insert(server);
                if self.succeeded == self.servers {
                    self.enter(now, InstanceState::Succeeded);
                }
            }
            InstanceNews::Failed(cause) if state.is_up() => self.fail(now, cause),
            InstanceNews::Stopped if state.is_down() => _ = self.awaited.remove(&server),
            InstanceNews::Unkillable if state == InstanceState::Restarting => {
                let problem = format!("SIGKILL did not end a process on server {server}");
                let refusal = Refusal::new(problem).with_cure("check `npu-smi info`");
                self.status.cause = Some(JobCause::NotStarted(refusal));
                self.status.state =
                    if self.rules.is_service { InstanceState::Down } else { InstanceState::Failed };
            }
            _ => {}
        }
    }

    fn enter(&mut self, now: SystemTime, state: InstanceState) {
        self.status.state = state;
        if state == InstanceState::Failing {
            self.failing_since.get_or_insert(now);
        } else if matches!(state, InstanceState::Running | InstanceState::Healthy) {
            self.sound_since.get_or_insert(now);
            self.failing_since = None;
        }
    }

    fn lose_server(&mut self, now: SystemTime, server: usize, cause: JobCause) {
        if self.state().is_down() {
            self.awaited.insert(server);
            if self.state() == InstanceState::Restarting {
                self.status.cause = Some(cause);
            }
        } else if !self.has_succeeded_on(server) {
            self.fail(now, cause);
        }
    }

    /// Ends the run, and returns how long it was healthy.
    fn halt(&mut self, now: SystemTime) -> Option<Duration> {
        let sound_until = self.failing_since.unwrap_or(now);
        let sound_for = self.sound_since.map(|since| between(since, sound_until));
        if self.rules.is_service && sound_for >= Some(FORGIVEN_AFTER) {
            self.status.restarts_used = 0;
        }
        self.awaited = self.servers.clone();
        sound_for
    }

    fn fail(&mut self, now: SystemTime, cause: JobCause) {
        let sound_for = self.halt(now);
        self.status.cause = Some(cause);
        // Without `max-restarts` a failure ends the job. A bad update must not do that.
        let is_bad_update = self.status.restarts > 0 && sound_for < Some(QUICK_FAILURE);
        if self.status.restarts_used < self.rules.max_restarts {
            self.status.restarts_used += 1;
            self.status.state = InstanceState::Restarting;
            self.start_at = now + self.pause();
        } else if self.rules.is_service && (self.rules.max_restarts > 0 || is_bad_update) {
            self.status.state = InstanceState::Down;
        } else {
            self.status.state = InstanceState::Failed;
        }
    }

    fn restart(&mut self, now: SystemTime) {
        if self.state() == InstanceState::Down {
            self.status.restarts_used = 0;
        } else if !self.state().is_down() {
            self.halt(now);
        }
        self.status.state = InstanceState::Restarting;
        self.status.cause = None;
        self.start_at = now;
    }
}

/// Why the job cannot go on, if that follows from this instance. `role` has all instances of the
/// same role.
pub(crate) fn fatal_cause<'i>(
    instance: &InstanceControl,
    mut role: impl Iterator<Item = &'i InstanceControl>,
) -> Option<JobCause> {
    let is_down = |own: &InstanceControl| own.state() == InstanceState::Down;
    let is_last = is_down(instance) && role.all(is_down);
    if is_last || instance.state() == InstanceState::Failed {
        return instance.status.cause.clone();
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The state after each run. A run is sound for the first number of seconds, and then fails
    /// its checks for the second.
    fn states_after(is_service: bool, runs: &[(u64, u64)]) -> Vec<InstanceState> {
        let rules = InstanceRules { is_service, max_restarts: 1, spans_servers: false };
        let mut control = InstanceControl::new(rules, [0].into(), InstanceStatus::default());
        let mut now = SystemTime::UNIX_EPOCH;
        let mut states = Vec::new();
        for (restarts, &(sound, failing)) in (0..).zip(runs) {
            let steps = [
                (3600, InstanceNews::Healthy),
                (sound, InstanceNews::Failing),
                (failing, InstanceNews::Failed(JobCause::Stopped)),
                (1, InstanceNews::Stopped),
            ];
            for (seconds, news) in steps {
                now += Duration::from_secs(seconds);
                control.step(now, InstanceInput::News { server: 0, restarts, news });
            }
            states.push(control.state());
        }
        states
    }

    #[test]
    fn only_ten_sound_minutes_of_a_service_forgive_its_failures() {
        use InstanceState::{Down, Failed, Starting};
        assert_eq!(states_after(true, &[(1, 0), (600, 0), (600, 0)]), [Starting; 3]);
        assert_eq!(states_after(true, &[(1, 0), (599, 900)]), [Starting, Down]);
        assert_eq!(states_after(false, &[(1, 0), (600, 0)]), [Starting, Failed]);
    }
}
