//! A simulated server. Its decisions are those of the real [`ServerControl`].

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::roles::Copy;
use super::world::{Occurrence, World};
use super::{GRACE, LOST_AFTER, SECOND, Time, WORK, clock, time_of};
use crate::event::{AttemptEnd, EventKind, JobCause, JobEvent, Refusal, ServerReport};
use crate::job::coordinator::Input;
use crate::job::coordinator::scripts::stuck_end;
use crate::launch::{ControlAction, ControlInput, Order, ServerControl};
use crate::table::RoleInstance;

#[derive(Default)]
pub(super) struct Machine {
    /// The position in the table that the machine has, or has had.
    pub server: usize,
    pub latency: Time,
    /// The machine's clock is this far ahead, and runs at this many thousandths of the true rate.
    pub clock_offset: Time,
    pub clock_rate: Time,
    pub supervisor: Option<Supervisor>,
    /// The events in the machine's record.
    pub events: Vec<JobEvent>,
    /// How many of the events the coordinator has had.
    pub delivered: usize,
    /// The number of the coordinator's current connection.
    pub connection: u32,
    /// The connection that the machine is on.
    pub joined: Option<u32>,
    pub last_heard: Time,
    pub frozen_until: Time,
    pub muted_until: Time,
    pub off_until: Time,
    pub refuses_until: Time,
    pub has_unkillable: bool,
    pub copies: BTreeMap<RoleInstance, Copy>,
}

pub(super) struct Supervisor {
    control: ServerControl,
    /// How many servers had been replaced when the supervisor last made its plan.
    table: usize,
    pub ranks: Option<Ranks>,
    /// When a tick has been planned for.
    tick_at: Option<Time>,
}

pub(super) struct Ranks {
    pub attempt: u32,
    /// Why the ranks are ending, once they are.
    pub cause: Option<JobCause>,
    pub is_hung: bool,
}

impl Machine {
    pub fn clock(&self, now: Time) -> SystemTime {
        clock(self.clock_offset + now * self.clock_rate / SECOND)
    }

    /// The true time at which the machine's clock shows `reading`.
    fn when(&self, reading: SystemTime) -> Time {
        ((time_of(reading) - self.clock_offset) * SECOND).div_ceil(self.clock_rate)
    }

    pub fn ranks(&mut self) -> Option<&mut Ranks> {
        self.supervisor.as_mut()?.ranks.as_mut()
    }
}

impl World {
    pub(super) fn obey(&mut self, id: usize, order: Order) {
        let machine = &mut self.machines[id];
        machine.last_heard = self.now;
        if order != Order::Prepare {
            return self.control(id, ControlInput::Order(order));
        }
        if let Some(supervisor) = &mut machine.supervisor {
            let has_roles = !self.service.instances.is_empty();
            assert!(
                supervisor.ranks.is_none() || has_roles,
                "machine {id} plans while its ranks run"
            );
            supervisor.table = self.swaps;
        } else if self.now < machine.refuses_until {
            let refusal = EventKind::Refused(Refusal::new("no driver yet"));
            let event = JobEvent::of_server(clock(self.now), 0, machine.server, refusal);
            machine.events.push(event.clone());
            return self.send_up(id, Input::Event(event));
        } else {
            let roles = self.service.roles(machine.server);
            let control =
                ServerControl::new(machine.clock(self.now), self.policy.stop_rules(), roles);
            machine.supervisor =
                Some(Supervisor { control, table: self.swaps, ranks: None, tick_at: None });
        }
        self.report(id, self.service.prepared(self.machines[id].server));
    }

    pub(super) fn control(&mut self, id: usize, input: ControlInput) {
        let machine = &mut self.machines[id];
        let now = machine.clock(self.now);
        let Some(supervisor) = &mut machine.supervisor else { return };
        if matches!(input, ControlInput::Tick) {
            supervisor.tick_at.take_if(|at| *at <= self.now);
        }
        for action in supervisor.control.step(now, input) {
            self.carry_out(id, action);
        }
        self.plan_tick(id);
    }

    fn plan_tick(&mut self, id: usize) {
        let machine = &mut self.machines[id];
        let deadline = machine.supervisor.as_ref().and_then(|own| own.control.deadline());
        let Some(due) = deadline.map(|deadline| machine.when(deadline)) else { return };
        if let Some(supervisor) = &mut machine.supervisor
            && supervisor.tick_at.is_none_or(|planned| due < planned)
        {
            supervisor.tick_at = Some(due);
            self.plan(due.max(self.now), Occurrence::ServerTick(id));
        }
    }

    fn carry_out(&mut self, id: usize, action: ControlAction) {
        match action {
            ControlAction::Report(kind) => self.report(id, kind),
            ControlAction::ReportInstance(instance, kind) => {
                self.report_of(id, Some(instance), kind)
            }
            ControlAction::Start(to_run) => {
                self.start_ranks(id);
                for (instance, restarts) in to_run {
                    self.start_instance(id, instance, restarts);
                }
            }
            ControlAction::StartInstance { instance, restarts } => {
                self.start_instance(id, instance, restarts)
            }
            ControlAction::HaltInstance { instance, .. } => self.halt_instance(id, instance),
            ControlAction::Stop { cause, .. } => self.stop_ranks(id, cause),
            ControlAction::Forward(Order::Dump) => {
                self.report(id, EventKind::Report(ServerReport::Stacks { samples: Vec::new() }));
            }
            ControlAction::Forward(_) => {}
            ControlAction::Finish(_) => {
                assert!(self.machines[id].ranks().is_none(), "devices are freed under ranks");
                self.machines[id].supervisor = None;
                self.send_up(id, Input::Vacant(self.machines[id].server));
            }
        }
    }

    fn start_ranks(&mut self, id: usize) {
        let supervisor = self.machines[id].supervisor.as_mut().unwrap();
        let attempt = supervisor.control.attempt();
        assert!(supervisor.ranks.is_none(), "two attempts run on machine {id}");
        supervisor.ranks = Some(Ranks { attempt, cause: None, is_hung: false });
        *self.running.entry(attempt).or_default() += 1;
        // A service never ends by itself, and may start while a spare takes over elsewhere.
        if !self.service.instances.is_empty() {
            return;
        }
        // An order from before a swap may arrive late.
        if attempt == self.attempt && !self.is_between_attempts {
            assert_eq!(supervisor.table, self.swaps, "machine {id} starts with an old table");
        }
        assert_eq!(self.running.len(), 1, "a rank runs twice at once: {:?}", self.running);
        self.plan(self.now + WORK, Occurrence::RanksEnd(id, attempt));
    }

    pub(super) fn stop_ranks(&mut self, id: usize, cause: JobCause) {
        for instance in self.machines[id].copies.keys() {
            self.service.check_stop(instance);
        }
        let Some(ranks) = self.machines[id].ranks() else { return };
        ranks.cause.get_or_insert(cause);
        let end = Occurrence::RanksEnd(id, ranks.attempt);
        let at = self.now + self.rng.u64(..=GRACE);
        self.plan(at, end);
    }

    pub(super) fn end_ranks(&mut self, id: usize, attempt: u32) {
        let Some(ranks) = self.machines[id].ranks() else { return };
        if ranks.attempt != attempt || (ranks.is_hung && ranks.cause.is_none()) {
            return;
        }
        let cause = ranks.cause.take().unwrap_or(JobCause::Succeeded);
        if cause == JobCause::Succeeded {
            *self.successes.entry(attempt).or_default() += 1;
        }
        self.remove_ranks(id);
        let end =
            if self.machines[id].has_unkillable { stuck_end() } else { AttemptEnd::default() };
        self.report(id, EventKind::Ended(end));
        self.control(id, ControlInput::AttemptEnded(cause));
    }

    pub(super) fn remove_ranks(&mut self, id: usize) {
        self.machines[id].copies.clear();
        let Some(supervisor) = &mut self.machines[id].supervisor else { return };
        let Some(Ranks { attempt, .. }) = supervisor.ranks.take() else { return };
        *self.running.entry(attempt).or_default() -= 1;
        self.running.retain(|_, count| *count > 0);
    }

    pub(super) fn hang(&mut self, id: usize) {
        let Some(ranks) = self.machines[id].ranks() else { return };
        ranks.is_hung = true;
        self.hung.insert(ranks.attempt);
        let report = ServerReport::Progress { quiet_for: Some(Duration::ZERO), has_begun: true };
        self.report(id, EventKind::Report(report));
    }

    /// Events carry the true time, as they do once the link has corrected them.
    pub(super) fn report(&mut self, id: usize, kind: EventKind) {
        self.report_of(id, None, kind);
    }

    fn report_of(&mut self, id: usize, instance: Option<RoleInstance>, kind: EventKind) {
        let machine = &mut self.machines[id];
        let attempt = machine.supervisor.as_ref().map_or(0, |own| own.control.attempt());
        let event = JobEvent::of_server(clock(self.now), attempt, machine.server, kind);
        let event = JobEvent { instance, ..event };
        machine.events.push(event.clone());
        self.send_up(id, Input::Event(event));
    }

    /// Messages keep their order, since a link's latency is fixed.
    pub(super) fn send_up(&mut self, id: usize, input: Input) {
        let machine = &self.machines[id];
        if let Some(connection) = machine.joined {
            let sent = self.now.max(machine.frozen_until).max(machine.muted_until);
            self.plan(sent + machine.latency, Occurrence::Up(id, connection, input));
        }
    }

    pub(super) fn accept(&mut self, id: usize, connection: u32) {
        let machine = &mut self.machines[id];
        let server = machine.server;
        if self.now < machine.frozen_until.max(machine.muted_until).max(machine.off_until) {
            let closed = Input::Closed { server, error: Refusal::new("no route") };
            return self.plan(self.now + 10 * SECOND, Occurrence::Up(id, connection, closed));
        }
        machine.joined = Some(connection);
        machine.last_heard = self.now;
        let answer = match machine.supervisor {
            Some(_) => Input::Joined(server, machine.clock(self.now)),
            None => Input::Vacant(server),
        };
        let missed = machine.events[machine.delivered..].to_vec();
        for input in missed.into_iter().map(Input::Event).chain([answer]) {
            self.send_up(id, input);
        }
        self.control(id, ControlInput::Connected);
    }

    pub(super) fn beat(&mut self, id: usize) {
        let machine = &mut self.machines[id];
        let is_pinged = machine.joined == Some(machine.connection)
            && self.now >= machine.frozen_until.max(self.suspended_until);
        if is_pinged {
            machine.last_heard = self.now;
            let heartbeat = Input::Heartbeat(machine.server, machine.clock(self.now));
            self.send_up(id, heartbeat);
        } else if machine.joined.is_some() && self.now - machine.last_heard > LOST_AFTER {
            self.break_link(id);
        }
    }

    /// The coordinator closes its connection. Behind a frozen link, the machine does not notice.
    pub(super) fn disconnect(&mut self, id: usize) {
        self.machines[id].connection += 1;
        if self.machines[id].frozen_until <= self.now {
            self.leave_alone(id);
        }
    }

    pub(super) fn break_link(&mut self, id: usize) {
        let server = self.machines[id].server;
        self.send_up(id, Input::Closed { server, error: Refusal::new("reset") });
        self.leave_alone(id);
    }

    fn leave_alone(&mut self, id: usize) {
        if self.machines[id].joined.take().is_some() {
            self.control(id, ControlInput::Disconnected);
        }
    }
}
