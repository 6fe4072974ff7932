//! The phases of a job: from one attempt's start, through its stop, to the next or to the end.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use libc::{SIGHUP, SIGINT, SIGKILL, SIGTERM};

use super::contact::NO_ANSWER;
use super::hangs::HangState;
use super::instances::Instances;
use super::server::{ServerState, Work};
use super::{Action, Coordinator, Phase, READY_TIMEOUT, Reach, StopReason, TimedCause};
use crate::diagnose::diagnose;
use crate::event::{EventKind, Exit, JobCause, JobEvent, JobOutcome, Refusal, between};
use crate::launch::{Interruption, Order, QUICK_FAILURE, pause_after};
use crate::spec::ANSWER_TIMEOUT;
use crate::text::span;

/// `pkill` and `timeout` deliver one interrupt by two routes, which is not a second Ctrl-C.
const SAME_INTERRUPT: Duration = Duration::from_millis(50);
/// After a second Ctrl-C the user wants the prompt back.
const KILL_TIMEOUT: Duration = Duration::from_secs(3);
/// A server that has just come back may refuse until its driver and its disks are there.
const REFUSAL_PAUSE: Duration = Duration::from_secs(2);
const FINDINGS_KEPT: usize = 12;

impl Coordinator {
    pub(super) fn review_phase(&mut self) {
        match self.phase {
            Phase::Preparing => self.review_preparing(),
            Phase::Running => self.review_running(),
            Phase::Stopping { reason, timeout, .. } => self.review_stopping(reason, timeout),
            Phase::Pausing { until, .. } => self.review_pausing(until),
            Phase::Closing { .. } => self.review_closing(),
            Phase::Over => {}
        }
    }

    /// Waits for every server's answer, so that one run shows every refusal.
    fn review_preparing(&mut self) {
        self.prepare_servers();
        let is_pending =
            |server: &ServerState| server.work != Work::Idle && server.refusal.is_none();
        if self.listened_for(self.since) > READY_TIMEOUT {
            let refusal = Refusal::new(format!("it was not ready after {}", span(READY_TIMEOUT)))
                .with_cure(
                    "run the --source scripts by hand on that server, to see whether they finish",
                );
            for index in self.servers_where(is_pending) {
                self.refuse(index, refusal.clone());
            }
        }
        if self.servers.values().any(is_pending) {
            return;
        }
        let of_server = self.servers.values().find_map(|server| server.refusal.clone());
        match of_server.or(self.refusal.take()) {
            Some(refusal) => self.close(JobCause::NotStarted(refusal)),
            None => self.start(),
        }
    }

    fn review_running(&mut self) {
        if self.servers.values().all(|server| server.work != Work::Busy && server.absence.is_none())
        {
            self.close(JobCause::Succeeded);
        } else if let Some(cause) = self.time_out()
            && !self.awaits_backlogs()
        {
            self.stop_for(StopReason::TimedOut, TimedCause { cause, at: self.now }, SIGTERM);
        } else {
            self.review_hang();
            self.review_instances();
            if matches!(self.phase, Phase::Running) {
                self.review_absences();
            }
        }
    }

    fn review_stopping(&mut self, reason: StopReason, timeout: Duration) {
        if self.is_waiting_for_leftovers()
            && let Some(cause) = self.time_out()
        {
            return self.stop_for(
                StopReason::TimedOut,
                TimedCause { cause, at: self.now },
                SIGTERM,
            );
        }
        // A job that is to end does so even if we are cut off.
        let is_ending = reason >= StopReason::TimedOut || self.time_out().is_some();
        let waited =
            if is_ending { between(self.since, self.now) } else { self.listened_for(self.since) };
        let timeout = if self.awaits_last_services() { timeout + READY_TIMEOUT } else { timeout };
        if waited >= timeout && !matches!(self.policy.reach, Reach::Here) {
            for index in self.busy_servers() {
                if reason == StopReason::Done && self.servers[&index].has_leftovers {
                    continue;
                }
                self.lose(
                    index,
                    format!("it did not answer within {} of the order to stop", span(timeout)),
                );
            }
        }
        if self.is_any_server_busy() {
            return;
        }
        let Phase::Stopping { reason, first_cause, .. } = self.phase.clone() else { return };
        if first_cause.cause.has_culprit() {
            self.diagnose(&first_cause.cause);
        } else {
            self.spare_pool.forget_blame();
        }
        self.spare_pool.note_failed_starts();
        if first_cause.cause == JobCause::CoordinatorLost {
            // Nothing has failed, so this restart is not one of the user's.
            self.policy.max_restarts = self.policy.max_restarts.saturating_add(1);
        }
        if reason >= StopReason::Unrecoverable || self.attempt >= self.policy.max_restarts {
            if reason < StopReason::Unrecoverable {
                self.explain_giving_up();
            }
            self.close(first_cause.cause);
        } else if let Some(cause) = self.time_out() {
            self.close(cause);
        } else {
            self.pause(first_cause.cause);
        }
    }

    fn diagnose(&mut self, cause: &JobCause) {
        // The first cause to be heard of need not be the first to have come about.
        let outcome = JobOutcome::of(cause.clone(), Duration::ZERO);
        let settled = JobEvent::of_job(self.now, self.attempt, EventKind::Finished(outcome));
        self.evidence.events.push(settled);
        let mut diagnosis = Box::new(diagnose(&self.evidence));
        let blamed = self.evidence.events.iter().filter_map(|event| match &event.kind {
            EventKind::Prepared(roster) if diagnosis.servers.contains(&roster.server_id) => {
                event.server
            }
            _ => None,
        });
        self.spare_pool.note_blame(&diagnosis, blamed.collect());
        diagnosis.findings.truncate(FINDINGS_KEPT);
        diagnosis.everyone.clear();
        self.emit(None, EventKind::Diagnosed { diagnosis });
    }

    fn review_pausing(&mut self, until: SystemTime) {
        if let Some(cause) = self.time_out() {
            return self.close(cause);
        }
        if !self.review_spares() {
            return;
        }
        self.prepare_servers();
        let Some((&index, late)) = self.servers.iter().find(|(_, server)| !self.is_ready(server))
        else {
            let are_old_ranks_gone = self.spare_pool.old_ranks_gone_at() <= Some(self.now);
            if self.now >= until && are_old_ranks_gone {
                self.attempt += 1;
                self.start();
            }
            return;
        };
        if self.listened_for(self.since) > READY_TIMEOUT {
            let refusal = late.refusal.as_ref().map(ToString::to_string);
            let why = late.unreachable_reason.clone().or(refusal).unwrap_or(NO_ANSWER.to_owned());
            let detail = format!("it was not back after {}: {why}", span(READY_TIMEOUT));
            self.close(self.loss_of(index, detail));
        }
    }

    pub(super) fn is_ready(&self, server: &ServerState) -> bool {
        let can_start = server.work == Work::Idle && !server.has_old_table && !server.is_exiting;
        can_start && self.is_in_contact(server)
    }

    fn review_closing(&mut self) {
        let is_awaited =
            |server: &ServerState| server.has_supervisor() && self.is_in_contact(server);
        if !self.servers.values().any(is_awaited) || between(self.since, self.now) > ANSWER_TIMEOUT
        {
            self.finish();
        }
    }

    fn prepare_servers(&mut self) {
        for index in
            self.servers_where(|server| server.is_connected() && self.should_prepare(server))
        {
            self.prepare_server(index);
        }
    }

    pub(super) fn prepare_server(&mut self, index: usize) {
        let server = self.server(index);
        server.work = if server.work == Work::Idle { Work::Replanning } else { Work::Preparing };
        server.has_old_table = false;
        self.send(index, Order::Prepare);
    }

    pub(super) fn should_prepare(&self, server: &ServerState) -> bool {
        match server.work {
            Work::Absent => true,
            Work::Idle => server.has_old_table,
            Work::Refused { at } => self.first_start.is_some() && self.now >= at + REFUSAL_PAUSE,
            _ => false,
        }
    }

    pub(super) fn refuse(&mut self, index: usize, refusal: Refusal) {
        self.server(index).work = Work::Refused { at: self.now };
        let earlier = self.server(index).refusal.replace(refusal.clone());
        if earlier.as_ref() != Some(&refusal) {
            self.emit(Some(index), EventKind::Refused(refusal));
        }
    }

    fn start(&mut self) {
        self.first_start.get_or_insert(self.now);
        self.last_start = self.now;
        self.enter(Phase::Running);
        // A server that was prepared again has two rosters.
        let rosters = self
            .evidence
            .events
            .drain(..)
            .filter(|event| matches!(event.kind, EventKind::Prepared(_)));
        let latest: BTreeMap<_, _> = rosters.map(|event| (event.server, event)).collect();
        self.evidence.events = latest.into_values().collect();
        self.instances = self.fresh_instances();
        self.must_save = true;
        self.hang_state = HangState::default();
        self.spare_pool.begin_attempt();
        self.emit(None, EventKind::Starting);
        self.announce_instances();
        for index in self.all_servers() {
            self.server(index).is_late = false;
            self.start_on(index);
        }
    }

    pub(super) fn start_on(&mut self, index: usize) {
        self.server(index).work = Work::Busy;
        self.server(index).refusal = None;
        self.server(index).has_leftovers = false;
        self.repeat_order(index);
    }

    pub(super) fn fresh_instances(&self) -> Instances {
        let rosters = self.evidence.events.iter().filter_map(|event| match &event.kind {
            EventKind::Prepared(roster) => Some((event.server?, roster)),
            _ => None,
        });
        Instances::new(rosters, &self.instances)
    }

    /// Sends a server the order that the phase calls for, perhaps not for the first time.
    pub(super) fn repeat_order(&mut self, index: usize) {
        let attempt = self.attempt;
        let is_busy = self.servers[&index].work == Work::Busy;
        let order = match &self.phase {
            Phase::Closing { cause } => Order::Finish(cause.clone()),
            Phase::Running if is_busy => Order::Start {
                attempt,
                is_last: attempt >= self.policy.max_restarts,
                time_left: self.time_limit().map(|limit| between(self.now, limit)),
                is_late: self.servers[&index].is_late,
                instances: self.instances.statuses_on(index),
            },
            Phase::Stopping { first_cause, signal, .. } if is_busy => {
                Order::Stop { attempt, signal: *signal, cause: first_cause.cause.clone() }
            }
            Phase::Pausing { cause, .. } if is_busy => {
                Order::Stop { attempt, signal: SIGTERM, cause: cause.clone() }
            }
            _ => return,
        };
        self.send(index, order);
        if matches!(self.phase, Phase::Running) {
            self.repeat_instance_orders(index);
        }
    }

    fn order_busy_servers(&mut self) {
        for index in self.busy_servers() {
            self.repeat_order(index);
        }
    }

    /// Takes a server's own reason for stopping.
    pub(super) fn note_cause(&mut self, index: usize, TimedCause { cause, at }: TimedCause) {
        if self.servers[&index].is_exiting
            && self.can_run_without(index)
            && cause != JobCause::Stopped
        {
            self.instances.forget_reports(index);
            return self.begin_absence(index, &self.loss_of(index, cause.to_string()));
        }
        let cause = match cause {
            JobCause::Succeeded => return,
            JobCause::CoordinatorLost if self.policy.has_spares => cause,
            // These come at a shutdown. To the job, a server without its launcher is lost.
            JobCause::Signal { .. }
            | JobCause::LauncherDied { .. }
            | JobCause::CoordinatorLost
            | JobCause::ServerLost { .. } => {
                if self.server(index).work != Work::Busy {
                    return;
                }
                self.loss_of(index, cause.to_string())
            }
            cause => cause,
        };
        if let JobCause::NotStarted(refusal) = &cause {
            self.spare_pool.failed_starts.insert(index, refusal.message.clone());
        }
        self.stop_for(self.reason_for(&cause), TimedCause { cause, at }, SIGTERM);
    }

    pub(super) fn reason_for(&self, cause: &JobCause) -> StopReason {
        match cause {
            JobCause::CoordinatorLost => StopReason::CoordinatorAway,
            JobCause::Failed(_) | JobCause::Unhealthy { .. } => StopReason::RankFailed,
            // What has started once may start again, or on a spare.
            JobCause::NotStarted(_) if self.attempt > 0 || self.instances.has_restarted_any() => {
                StopReason::RankFailed
            }
            JobCause::NotStarted(_) | JobCause::LeftoverStopped { .. } => StopReason::Unrecoverable,
            JobCause::Hung { .. } => StopReason::Hung,
            JobCause::ServerLost { .. } => StopReason::ServerLost,
            JobCause::Succeeded => StopReason::Done,
            JobCause::TimedOut { .. } => StopReason::TimedOut,
            JobCause::Stopped | JobCause::Signal { .. } | JobCause::LauncherDied { .. } => {
                StopReason::Asked
            }
        }
    }

    pub(super) fn interrupt(&mut self, interruption: Interruption) {
        let (cause, signal) = match interruption {
            Interruption::PassOn(signal) => {
                for index in self.busy_servers() {
                    self.send(index, Order::PassOn(signal));
                }
                return;
            }
            // Programs save their work at SIGTERM, and die of SIGHUP.
            Interruption::End(SIGHUP) => (JobCause::Signal { signal: SIGHUP }, SIGTERM),
            Interruption::End(signal) => (JobCause::Signal { signal }, signal),
            Interruption::StopAsked => (JobCause::Stopped, SIGTERM),
            Interruption::FrontDied => (JobCause::launcher_died(Exit::Signal(SIGKILL)), SIGKILL),
        };
        let is_second_ctrl_c = signal == SIGINT && between(self.since, self.now) > SAME_INTERRUPT;
        match self.phase {
            Phase::Stopping { .. } if is_second_ctrl_c || signal == SIGKILL => self.kill(),
            Phase::Closing { .. } if is_second_ctrl_c => return self.finish(),
            _ => {}
        }
        self.stop_for(StopReason::Asked, TimedCause { cause, at: self.now }, signal);
    }

    pub(super) fn stop_for(&mut self, reason: StopReason, new: TimedCause, signal: i32) {
        if self.is_waiting_for_leftovers()
            && reason >= StopReason::Unrecoverable
            && reason != StopReason::Done
        {
            // The leftovers' work is cut short, so the job has not succeeded after all.
            self.phase = Phase::Running;
        }
        match &mut self.phase {
            Phase::Running => {
                self.emit(None, EventKind::Stopping { cause: new.cause.clone() });
                let timeout = self.policy.grace + ANSWER_TIMEOUT;
                self.enter(Phase::Stopping { reason, first_cause: new, signal, timeout });
                self.end_absences();
                self.order_busy_servers();
            }
            Phase::Stopping { reason: highest, first_cause: first, .. } => {
                // A loss has no exact time. It can explain a failure, but not a request to stop.
                let is_explained =
                    matches!(first.cause, JobCause::Failed(_) | JobCause::ServerLost { .. });
                if new.at < first.at
                    && first.cause != JobCause::Succeeded
                    && (reason != StopReason::ServerLost || is_explained)
                {
                    *first = new;
                }
                *highest = reason.max(*highest);
            }
            Phase::Preparing | Phase::Pausing { .. } if reason >= StopReason::TimedOut => {
                self.close(new.cause)
            }
            Phase::Preparing | Phase::Pausing { .. } | Phase::Closing { .. } | Phase::Over => {}
        }
    }

    /// Whether the roles that end the job have succeeded, and have left processes that still run.
    pub(super) fn is_waiting_for_leftovers(&self) -> bool {
        matches!(self.phase, Phase::Stopping { reason: StopReason::Done, .. })
            && self.servers.values().any(|server| server.work == Work::Busy && server.has_leftovers)
    }

    /// Whether a detached job has succeeded and is stopping its services. Those on a silent server
    /// would run for ever, so the job waits for that server as a restart does.
    pub(super) fn awaits_last_services(&self) -> bool {
        matches!(self.phase, Phase::Stopping { reason: StopReason::Done, .. })
            && self.policy.reach.is_detached()
            && self.time_out().is_none()
    }

    fn kill(&mut self) {
        if let Phase::Stopping { signal, timeout, .. } = &mut self.phase
            && *signal != SIGKILL
        {
            *signal = SIGKILL;
            *timeout = KILL_TIMEOUT;
            self.since = self.now;
            self.order_busy_servers();
        }
    }

    pub(super) fn give_up_restarts(&mut self) {
        self.policy.max_restarts = self.attempt;
        if let Phase::Pausing { cause, .. } = &self.phase {
            self.close(cause.clone());
        }
    }

    fn pause(&mut self, cause: JobCause) {
        // The phase that ends here began with the failure.
        let was_quick = between(self.last_start, self.since) < QUICK_FAILURE;
        self.quick_failures = if was_quick { self.quick_failures + 1 } else { 0 };
        let pause = pause_after(self.quick_failures);
        let restarting = EventKind::Restarting { cause: cause.clone(), pause };
        self.actions.push(Action::Emit(JobEvent::of_job(self.now, self.attempt + 1, restarting)));
        self.enter(Phase::Pausing { until: self.now + pause, cause });
        self.must_save = true;
        self.examine_servers();
    }

    fn close(&mut self, cause: JobCause) {
        self.enter(Phase::Closing { cause });
        for index in self.servers_where(ServerState::has_supervisor) {
            self.repeat_order(index);
        }
    }

    pub(super) fn finish_if_closing(&mut self, index: usize) {
        if matches!(self.phase, Phase::Closing { .. }) {
            self.repeat_order(index);
        }
    }

    fn finish(&mut self) {
        let Phase::Closing { cause } = std::mem::replace(&mut self.phase, Phase::Over) else {
            return;
        };
        // The remaining connections have only the rest of their output to send.
        for index in
            self.servers_where(|server| server.work != Work::Absent || !server.is_connected())
        {
            self.disconnect(index);
        }
        let elapsed = self.first_start.map_or(Duration::ZERO, |start| between(start, self.now));
        let unreached = self.servers_where(ServerState::may_run_ranks);
        let outcome = JobOutcome { unreached, ..JobOutcome::of(cause, elapsed) };
        self.emit(None, EventKind::Finished(outcome.clone()));
        self.actions.push(Action::Finish(outcome));
    }

    pub(super) fn time_limit(&self) -> Option<SystemTime> {
        self.first_start?.checked_add(self.policy.timeout?)
    }

    fn time_out(&self) -> Option<JobCause> {
        let limit = self.policy.timeout?;
        (self.now >= self.time_limit()?).then_some(JobCause::TimedOut { limit })
    }
}
