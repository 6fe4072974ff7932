//! Connections and silences: when to dial, and when a server is lost.

use std::time::{Duration, SystemTime};

use super::server::{Link, ServerState, Work};
use super::{Action, Coordinator, Phase, StopReason, TimedCause};
use crate::event::{EventKind, JobCause, Refusal, between};
use crate::text::span;

/// How long a connection may take to reach a supervisor. ssh and the agent have shorter limits, so
/// this catches only a frozen supervisor.
const DIAL_TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_REDIAL: Duration = Duration::from_secs(10);
pub(super) const NO_ANSWER: &str = "it does not answer";

impl Coordinator {
    /// A tick comes at every beat, so a longer gap means that this process was suspended.
    pub(super) fn notice_own_suspension(&mut self) {
        let Some(beat) = self.policy.reach.beat() else { return };
        let gap = between(self.last_review.max(self.listening_since), self.now);
        if gap > 2 * beat {
            self.listening_since = self.now;
            self.note_suspension(gap + beat);
        }
    }

    pub(super) fn is_in_contact(&self, server: &ServerState) -> bool {
        let Some(beat) = self.policy.reach.beat() else { return true };
        server.is_connected() && between(server.last_heard, self.now) <= 3 * beat
    }

    pub(super) fn hears_any_server(&self) -> bool {
        self.servers.values().any(|server| self.is_in_contact(server))
    }

    /// If no server answers, and no spare either, the fault is probably at our end.
    pub(super) fn is_cut_off(&self) -> bool {
        !self.hears_any_server() && !self.spare_pool.is_reachable
    }

    /// The time since `moment` in which we could have heard a server.
    pub(super) fn listened_for(&self, moment: SystemTime) -> Duration {
        between(moment.max(self.listening_since), self.now)
    }

    pub(super) fn review_lost_servers(&mut self) {
        let Some(lost_after) = self.policy.reach.lost_after() else { return };
        if self.awaits_last_services() {
            return;
        }
        let is_under_way = self.first_start.is_some() && self.policy.reach.is_detached();
        if is_under_way && self.is_cut_off() {
            self.listening_since = self.now;
        }
        for index in self.servers_where(|server| self.listened_for(server.last_heard) > lost_after)
        {
            let detail = format!("the server has not answered for {}", span(lost_after));
            let server = &self.servers[&index];
            if matches!(self.phase, Phase::Preparing) && server.is_connected() {
                self.disconnect(index);
                let cure = "check that the server is not stuck, for example on a dead NFS mount";
                self.refuse(index, Refusal::new(detail).with_cure(cure));
            } else if server.work == Work::Busy {
                let why = server.unreachable_reason.as_ref().filter(|why| *why != NO_ANSWER);
                self.lose(index, why.map_or(detail.clone(), |why| format!("{detail}: {why}")));
            }
        }
    }

    pub(super) fn review_links(&mut self) {
        for index in self.servers_where(|server| self.should_dial(server)) {
            let failures = match self.server(index).link {
                Link::Down { failures, .. } | Link::Dialling { failures, .. } => failures,
                Link::Up { .. } => {
                    self.report_unreachable(index, NO_ANSWER);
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
            Phase::Running | Phase::Stopping { .. } => {
                self.policy.reach.is_detached()
                    || (server.absence.is_some() && server.work != Work::Busy)
            }
            Phase::Pausing { .. } => true,
            Phase::Closing { .. } | Phase::Over => false,
        };
        let Some(lost_after) = self.policy.reach.lost_after() else { return false };
        if !is_needed {
            return false;
        }
        match server.link {
            Link::Down { retry_at, .. } => self.now >= retry_at,
            Link::Dialling { since, .. } => between(since, self.now) > DIAL_TIMEOUT,
            // TCP may take minutes to notice that a connection has died, or that it works again.
            Link::Up { since } => {
                let is_stale = between(since.max(server.last_heard), self.now) > lost_after / 6;
                is_stale && !self.is_in_contact(server)
            }
        }
    }

    pub(super) fn lose_link(&mut self, index: usize, error: Refusal) {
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
            Phase::Preparing => self.refuse(index, error),
            Phase::Closing { .. } | Phase::Over => {}
            Phase::Running | Phase::Stopping { .. } | Phase::Pausing { .. } => {
                if is_busy && !self.policy.reach.is_detached() {
                    self.lose(index, error.message);
                } else {
                    self.report_unreachable(index, &error.message);
                }
            }
        }
    }

    pub(super) fn rejoin(&mut self, index: usize, sent_at: SystemTime) {
        self.read_backlog(index);
        self.note_connected(index);
        self.renew_lease(index, sent_at);
        let has_replanned = self.has_replanned;
        let server = self.server(index);
        // A new plan may have been lost with the old connection.
        server.has_old_table |= has_replanned && server.may_run_ranks();
        match server.work {
            Work::Lost => server.work = Work::Busy,
            // The new table may have been lost with the old connection.
            Work::Replanning => {
                server.work = Work::Idle;
                server.has_old_table = true;
            }
            _ => {}
        }
        if matches!(self.phase, Phase::Running)
            && self.servers[&index].work == Work::Busy
            && !self.servers[&index].is_exiting
        {
            self.server(index).absence = None;
            self.send_new_plans();
            self.restore_instances(index);
        }
        self.repeat_order(index);
    }

    pub(super) fn find_vacant(&mut self, index: usize) {
        self.read_backlog(index);
        let last_heard = self.server(index).last_heard;
        self.note_connected(index);
        let work = std::mem::replace(&mut self.server(index).work, Work::Absent);
        let detail = "the launcher was killed, or the machine restarted";
        self.instances.forget_reports(index);
        if self.servers[&index].absence.is_some() {
            self.begin_absence(index, &self.loss_of(index, detail.to_owned()));
        } else if work == Work::Busy {
            self.stop_for_loss(index, detail.to_owned(), last_heard);
            // The machine itself answers.
            self.emit(Some(index), EventKind::Reconnected);
        }
    }

    fn note_connected(&mut self, index: usize) {
        self.server(index).last_heard = self.now;
        if !self.servers[&index].is_connected() {
            self.server(index).link = Link::Up { since: self.now };
        }
        if self.server(index).unreachable_reason.take().is_some() {
            self.emit(Some(index), EventKind::Reconnected);
        }
    }

    /// Reports that a server is unreachable, unless that is known already.
    fn report_unreachable(&mut self, index: usize, detail: &str) {
        if self.server(index).unreachable_reason.replace(detail.to_owned()).is_none() {
            self.emit(Some(index), EventKind::Disconnected { detail: detail.to_owned() });
        }
    }

    pub(super) fn disconnect(&mut self, index: usize) {
        if !matches!(self.server(index).link, Link::Down { .. }) {
            self.server(index).link = Link::Down { retry_at: self.now, failures: 0 };
            self.actions.push(Action::Disconnect(index));
        }
    }

    /// Gives a server up for this attempt.
    pub(super) fn lose(&mut self, index: usize, detail: String) {
        let was_away = self.has_let_leases_run_out() && !self.can_run_without(index);
        if self.server(index).is_connected() {
            self.disconnect(index);
        }
        self.server(index).work = Work::Lost;
        if was_away {
            self.report_unreachable(index, &detail);
            let away = TimedCause { cause: JobCause::CoordinatorLost, at: self.now };
            return self.stop_for(StopReason::CoordinatorAway, away, libc::SIGTERM);
        }
        let server = self.server(index);
        server.unreachable_reason = Some(detail.clone());
        // The loss is dated by the last answer, since peers may have failed because of it long
        // before we could tell.
        let last_heard = server.last_heard;
        self.stop_for_loss(index, detail, last_heard);
    }

    fn stop_for_loss(&mut self, index: usize, detail: String, at: SystemTime) {
        self.emit(Some(index), EventKind::Lost { detail: detail.clone() });
        if self.can_run_without(index) {
            return self.begin_absence(index, &self.loss_of(index, detail));
        }
        self.mark_lost(index, &detail);
        let cause = self.loss_of(index, detail);
        self.stop_for(StopReason::ServerLost, TimedCause { cause, at }, libc::SIGTERM);
    }

    pub(super) fn loss_of(&self, index: usize, detail: String) -> JobCause {
        JobCause::ServerLost { server: index, host: self.servers[&index].host.clone(), detail }
    }
}
