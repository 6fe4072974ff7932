//! Connections and silences: when to dial, and when a server is lost.

use std::time::{Duration, SystemTime};

use super::server::{Link, ServerState, Work};
use super::{Action, Blame, Coordinator, Phase, Reason};
use crate::event::{EventKind, JobCause, Refusal, between};
use crate::text::span;

/// Longer than ssh has to connect and the agent to greet. What is left is a supervisor that is
/// frozen.
const DIAL_TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_REDIAL: Duration = Duration::from_secs(10);
pub(super) const NO_ANSWER: &str = "it does not answer";

impl Coordinator {
    /// A tick comes at every beat, unless we do not run.
    pub(super) fn notice_own_suspension(&mut self) {
        let Some(beat) = self.policy.reach.beat() else { return };
        if between(self.last_review.max(self.attentive_since), self.now) > 2 * beat {
            self.attentive_since = self.now;
        }
    }

    pub(super) fn is_in_contact(&self, server: &ServerState) -> bool {
        let Some(beat) = self.policy.reach.beat() else { return true };
        server.is_connected() && between(server.heard, self.now) <= 3 * beat
    }

    /// The time since `moment` in which we could have heard a server.
    pub(super) fn attentive_for(&self, moment: SystemTime) -> Duration {
        between(moment.max(self.attentive_since), self.now)
    }

    pub(super) fn review_silences(&mut self) {
        let Some(lost_after) = self.policy.reach.lost_after() else { return };
        let is_under_way = self.first_start.is_some() && self.policy.reach.is_detached();
        if is_under_way && !self.servers.values().any(|server| self.is_in_contact(server)) {
            // It is far likelier that we are cut off than that all of them are.
            self.attentive_since = self.now;
        }
        for index in self.those(|server| self.attentive_for(server.heard) > lost_after) {
            let detail = format!("it has not answered for {}", span(lost_after));
            let server = &self.servers[&index];
            if matches!(self.phase, Phase::Preparing) && server.is_connected() {
                self.hang_up(index);
                self.refuse(
                    index,
                    Refusal::new(format!(
                        "{detail}; see that it is not stuck, as on a dead NFS mount"
                    )),
                );
            } else if server.work == Work::Busy {
                let why = server.absence.as_ref().filter(|why| *why != NO_ANSWER);
                self.lose(index, why.map_or(detail.clone(), |why| format!("{detail}: {why}")));
            }
        }
    }

    pub(super) fn review_links(&mut self) {
        for index in self.those(|server| self.should_dial(server)) {
            let failures = match self.server(index).link {
                Link::Down { failures, .. } | Link::Dialling { failures, .. } => failures,
                Link::Up { .. } => {
                    self.miss(index, NO_ANSWER);
                    0
                }
            };
            self.server(index).link = Link::Dialling { since: self.now, failures };
            self.actions.push(Action::Connect(index));
        }
    }

    fn should_dial(&self, server: &ServerState) -> bool {
        let is_needed = match self.phase {
            Phase::Preparing => {
                return matches!(server.link, Link::Down { .. }) && server.work == Work::Absent;
            }
            // In an attached job, closing a connection would stop that server's ranks.
            Phase::Running | Phase::Stopping { .. } => self.policy.reach.is_detached(),
            Phase::Pausing { .. } => true,
            Phase::Closing { .. } | Phase::Over => false,
        };
        let is_due = match (server.link, self.policy.reach.lost_after()) {
            (_, None) => false,
            (Link::Down { retry_at, .. }, _) => self.now >= retry_at,
            (Link::Dialling { since, .. }, _) => between(since, self.now) > DIAL_TIMEOUT,
            // TCP may take minutes to notice that a connection has died, or that the way is open
            // again.
            (Link::Up { since }, Some(lost_after)) => {
                let is_stale = between(since.max(server.heard), self.now) > lost_after / 6;
                is_stale && !self.is_in_contact(server)
            }
        };
        is_needed && is_due
    }

    pub(super) fn lose_link(&mut self, index: usize, detail: String) {
        let failures = match self.server(index).link {
            Link::Down { failures, .. } | Link::Dialling { failures, .. } => failures + 1,
            Link::Up { since } => u32::from(between(since, self.now) < Duration::from_secs(1)),
        };
        let longest = self.policy.reach.lost_after().unwrap_or_default() / 4;
        let pause = Duration::from_secs(failures.into()).min(longest).min(LONGEST_REDIAL);
        self.server(index).link = Link::Down { retry_at: self.now + pause, failures };

        let is_busy = self.server(index).work == Work::Busy;
        match self.phase {
            Phase::Preparing if self.servers[&index].refusal.is_some() => {}
            Phase::Preparing => self.refuse(index, Refusal::new(detail)),
            Phase::Closing { .. } | Phase::Over => {}
            _ if is_busy && !self.policy.reach.is_detached() => self.lose(index, detail),
            _ => self.miss(index, &detail),
        }
    }

    pub(super) fn rejoin(&mut self, index: usize) {
        self.meet(index);
        if self.server(index).work == Work::Lost {
            self.server(index).work = Work::Busy;
        }
        self.repeat_order(index);
    }

    pub(super) fn find_vacant(&mut self, index: usize) {
        let last_heard = self.server(index).heard;
        self.meet(index);
        let work = std::mem::replace(&mut self.server(index).work, Work::Absent);
        if work == Work::Busy {
            self.blame(
                index,
                "its launcher was killed, or the machine restarted".to_owned(),
                last_heard,
            );
        }
    }

    fn meet(&mut self, index: usize) {
        self.server(index).heard = self.now;
        if !self.servers[&index].is_connected() {
            self.server(index).link = Link::Up { since: self.now };
        }
        if self.server(index).absence.take().is_some() {
            self.emit(Some(index), EventKind::Reconnected);
        }
    }

    /// Tells that a server is out of reach, once.
    fn miss(&mut self, index: usize, detail: &str) {
        if self.server(index).absence.replace(detail.to_owned()).is_none() {
            self.emit(Some(index), EventKind::Disconnected { detail: detail.to_owned() });
        }
    }

    pub(super) fn hang_up(&mut self, index: usize) {
        if !matches!(self.server(index).link, Link::Down { .. }) {
            self.server(index).link = Link::Down { retry_at: self.now, failures: 0 };
            self.actions.push(Action::Disconnect(index));
        }
    }

    /// Gives a server up for this attempt.
    pub(super) fn lose(&mut self, index: usize, detail: String) {
        if self.server(index).is_connected() {
            self.hang_up(index);
        }
        let server = self.server(index);
        server.work = Work::Lost;
        server.absence = Some(detail.clone());
        // Its peers may have failed for want of it long before we could tell.
        let last_heard = server.heard;
        self.blame(index, detail, last_heard);
    }

    fn blame(&mut self, index: usize, detail: String, at: SystemTime) {
        self.emit(Some(index), EventKind::Lost { detail: detail.clone() });
        self.condemn_lost(index, &detail);
        let cause = self.loss_of(index, detail);
        self.stop_for(Reason::ServerLost, Blame { cause, at }, libc::SIGTERM);
    }

    pub(super) fn loss_of(&self, index: usize, detail: String) -> JobCause {
        JobCause::ServerLost { server: index, host: self.servers[&index].host.clone(), detail }
    }
}
