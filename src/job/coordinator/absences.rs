//! Servers that are gone while their attempt goes on, since all their instances restart alone.

use std::time::{Duration, SystemTime};

use libc::SIGTERM;

use super::server::{ServerState, Work};
use super::{Coordinator, Phase, READY_TIMEOUT, StopReason, TimedCause};
use crate::event::{InstanceState, JobCause, between};
use crate::launch::{InstanceControl, LONGEST_PAUSE, Order};
use crate::text::span;

#[derive(Debug, Clone, Copy)]
pub(super) struct Absence {
    pub since: SystemTime,
    /// The earliest time at which the server starts its instances again.
    pub start_at: SystemTime,
}

impl Coordinator {
    pub(super) fn can_run_without(&self, index: usize) -> bool {
        matches!(self.phase, Phase::Running) && self.instances.can_run_without(index)
    }

    /// Takes down the instances that have a part on this server, and nothing else.
    pub(super) fn begin_absence(&mut self, index: usize, cause: &JobCause) {
        let is_absent = self.servers[&index].absence.is_some();
        let is_any_up = self.instances.on(index).any(|(_, control)| control.state().is_up());
        if is_absent && !is_any_up {
            return;
        }
        self.hang_state.forget(index);
        self.lose_instances(index, cause);
        let restarting =
            self.instances.on(index).filter(|(_, own)| own.state() == InstanceState::Restarting);
        let pause = restarting.map(|(_, control)| control.pause()).min().unwrap_or(LONGEST_PAUSE);
        let absence = Absence { since: self.now, start_at: self.now + pause };
        self.server(index).absence.get_or_insert(absence);
    }

    /// Notes that a server has ended its part of an attempt that is still running.
    pub(super) fn note_early_end(&mut self, index: usize) {
        self.instances.forget_reports(index);
        let cause = self.loss_of(index, "it had ended its part of the job".to_owned());
        if self.can_run_without(index) {
            self.server(index).is_exiting = true;
            self.begin_absence(index, &cause);
        } else if matches!(self.phase, Phase::Running) && self.instances.has_work_on(index) {
            self.server(index).is_exiting = true;
            self.stop_for(StopReason::ServerLost, TimedCause { cause, at: self.now }, SIGTERM);
        }
    }

    pub(super) fn review_absences(&mut self) {
        if self.instances.controls.is_empty() {
            return;
        }
        self.send_new_plans();
        let absent = self.servers_where(|server| server.absence.is_some());
        if absent.is_empty() {
            return;
        }
        self.prepare_absent_servers();
        for &index in &absent {
            let server = &self.servers[&index];
            let is_due = server.absence.is_some_and(|absence| absence.start_at <= self.now);
            if is_due && self.is_ready(server) && !self.may_run_twice(index) {
                let server = self.server(index);
                server.absence = None;
                server.is_late = true;
                self.start_on(index);
            }
        }
        self.find_spare_for(&absent);
        if let Some(index) = absent.into_iter().find(|index| self.is_missed_too_long(*index)) {
            let cause =
                self.loss_of(index, format!("it was not back after {}", span(READY_TIMEOUT)));
            self.stop_for(StopReason::ServerLost, TimedCause { cause, at: self.now }, SIGTERM);
        }
    }

    /// Has the servers that run plan again, for the next start of each instance.
    pub(super) fn send_new_plans(&mut self) {
        let needs_plan = |server: &ServerState| {
            server.has_old_table && server.work == Work::Busy && server.is_connected()
        };
        for index in self.servers_where(needs_plan) {
            self.server(index).has_old_table = false;
            self.send(index, Order::Prepare);
        }
    }

    fn prepare_absent_servers(&mut self) {
        let is_wanted = |server: &ServerState| {
            server.absence.is_some() && server.is_connected() && self.should_prepare(server)
        };
        for index in self.servers_where(is_wanted) {
            self.prepare_server(index);
        }
    }

    /// A second copy of a service does no harm. Any other rank waits for the old machine's lease.
    fn may_run_twice(&self, index: usize) -> bool {
        self.instances.on(index).any(|(_, control)| !control.rules.is_service)
            && self.spare_pool.old_ranks_gone_at() > Some(self.now)
    }

    /// Whether the job has waited long enough for a server without which a role cannot work.
    fn is_missed_too_long(&self, index: usize) -> bool {
        if self.absent_for(index) <= READY_TIMEOUT {
            return false;
        }
        let is_gone = |control: &InstanceControl| {
            control.state() == InstanceState::Down
                || control.servers.iter().any(|server| self.absent_for(*server) > READY_TIMEOUT)
        };
        self.instances.on(index).any(|(name, control)| {
            if !control.rules.is_service {
                return control.state() == InstanceState::Restarting;
            }
            let mut role = self.instances.controls.iter().filter(|(own, _)| own.role == name.role);
            role.all(|(_, own)| is_gone(own))
        })
    }

    pub(super) fn absent_for(&self, index: usize) -> Duration {
        let absence = self.servers[&index].absence;
        absence.map_or(Duration::ZERO, |absence| between(absence.since, self.now))
    }

    /// Ends the absences with their attempt. A detached job that has succeeded waits for a server
    /// that was lost a short time ago, since the services there would run for ever.
    pub(super) fn end_absences(&mut self) {
        for index in self.servers_where(|server| server.absence.is_some()) {
            let is_awaited = self.awaits_last_services() && self.absent_for(index) < READY_TIMEOUT;
            let server = self.server(index);
            server.absence = None;
            if is_awaited && server.work == Work::Lost {
                server.work = Work::Busy;
            }
        }
    }
}
