//! The simulated time and network around the coordinator, and what must hold throughout.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fastrand::Rng;

use super::faults::Fault;
use super::machine::Machine;
use super::roles::Service;
use super::{BEAT, NEVER, SECOND, Time, clock, time_of};
use crate::event::{EventKind, InstanceNews, JobCause, JobEvent, JobOutcome};
use crate::job::coordinator::{Action, Checkpoint, Coordinator, History, Input, Policy, SpareTask};
use crate::launch::{ControlInput, Order};
use crate::table::RoleInstance;

/// The `usize` is a machine's id, which is its position in [`World::machines`] and its host name.
/// Only a fault names a server.
pub(super) enum Occurrence {
    Fault(usize, Fault),
    /// An input from a machine, on its connection with this number.
    Up(usize, u32, Input),
    Down(usize, u32, Order),
    Dialled(usize, u32),
    ServerTick(usize),
    /// The ranks of this attempt are gone.
    RanksEnd(usize, u32),
    /// A task of the coordinator that has had so many predecessors.
    Done(u32, SpareTask),
    /// News of the run of an instance that has had so many restarts.
    News(usize, RoleInstance, u32, InstanceNews),
    Resume,
}

pub(super) struct World {
    pub rng: Rng,
    pub now: Time,
    pub policy: Policy,
    /// `None` from its death until it is resumed.
    coordinator: Option<Coordinator>,
    pub takeovers: u32,
    checkpoint: Option<Checkpoint>,
    published: Vec<JobEvent>,
    /// When the coordinator wants its next tick.
    tick_at: Time,
    pub suspended_until: Time,
    /// The servers, and then the spares.
    pub machines: Vec<Machine>,
    /// The machine that each server is now.
    pub current: Vec<usize>,
    queue: BTreeMap<(Time, usize), Occurrence>,
    /// Each machine's next beat. Beats keep their order, so they need no place in the slower `queue`.
    beats: VecDeque<(Time, usize)>,
    scheduled: usize,
    /// By attempt: on how many machines ranks run, and on how many they have succeeded.
    pub running: BTreeMap<u32, usize>,
    pub successes: BTreeMap<u32, usize>,
    /// By attempt: the servers on which a rank crashed, in order.
    pub crashes: BTreeMap<u32, Vec<usize>>,
    /// The attempts that have hung.
    pub hung: BTreeSet<u32>,
    /// The servers that were out of reach in this attempt.
    unheard: Vec<usize>,
    is_asked: bool,
    /// The servers that are known to hold a process that cannot be killed.
    unkillable: Vec<usize>,
    pub swaps: usize,
    pub attempt: u32,
    pub is_between_attempts: bool,
    /// The restarts that followed a lease's end, and no failure.
    pub free_restarts: u32,
    pub service: Service,
    outcome: Option<JobOutcome>,
}

impl World {
    pub fn new(seed: u64, policy: Policy, servers: usize, spares: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut machines = Vec::new();
        let mut beats = Vec::new();
        for id in 0..servers + spares {
            machines.push(Machine {
                server: id,
                latency: if rng.u8(..10) == 0 { rng.u64(..1500) } else { rng.u64(..20) },
                clock_offset: rng.u64(..3600 * SECOND),
                clock_rate: rng.u64(995..=1005),
                ..Machine::default()
            });
            beats.push((rng.u64(..BEAT), id));
        }
        beats.sort_unstable();
        let policy = Policy { has_spares: spares > 0, ..policy };
        let current: Vec<usize> = (0..servers).collect();
        let spares: Vec<String> = (servers..servers + spares).map(|id| id.to_string()).collect();
        Self {
            rng,
            now: 0,
            policy,
            coordinator: Some(Coordinator::new(clock(0), policy, &hosts(&current), &spares)),
            takeovers: 0,
            checkpoint: None,
            published: Vec::new(),
            tick_at: 0,
            suspended_until: 0,
            machines,
            current,
            queue: BTreeMap::new(),
            beats: beats.into(),
            scheduled: 0,
            running: BTreeMap::new(),
            successes: BTreeMap::new(),
            crashes: BTreeMap::new(),
            hung: BTreeSet::new(),
            unheard: Vec::new(),
            is_asked: false,
            unkillable: Vec::new(),
            swaps: 0,
            attempt: 0,
            is_between_attempts: false,
            free_restarts: 0,
            service: Service::default(),
            outcome: None,
        }
    }

    pub fn plan(&mut self, at: Time, occurrence: Occurrence) {
        self.scheduled += 1;
        self.queue.insert((at, self.scheduled), occurrence);
    }

    pub fn run(&mut self) -> JobOutcome {
        while self.outcome.is_none() {
            assert!(self.now < NEVER, "the job does not end");
            let tick = self.tick_at.max(self.suspended_until);
            let (beat, id) = self.beats[0];
            if let Some(next) = self.queue.first_entry()
                && next.key().0 <= tick.min(beat)
            {
                self.now = next.key().0;
                let occurrence = next.remove();
                self.happen(occurrence);
            } else if beat <= tick {
                self.now = beat;
                self.beats.pop_front();
                self.beats.push_back((beat + BEAT, id));
                self.beat(id);
            } else {
                self.now = self.now.max(tick);
                self.step(Input::Tick);
                assert!(self.tick_at > self.now, "the coordinator would tick without end");
            }
        }
        self.outcome.clone().unwrap()
    }

    pub fn step(&mut self, input: Input) {
        let Some(coordinator) = &mut self.coordinator else { return };
        match &input {
            Input::Interruption(_) => self.is_asked = true,
            // A coordinator that has taken over acts on a server's events once it has them all.
            Input::Event(event) if self.takeovers == 0 => match &event.kind {
                EventKind::Stopping { cause: JobCause::Stopped } => self.is_asked = true,
                EventKind::Ended(end) if !end.unkillable.is_empty() => {
                    self.unkillable.extend(event.server);
                }
                _ => {}
            },
            _ => {}
        }
        // Heartbeats are most of the inputs, and decide nothing before the next tick.
        let is_heartbeat = matches!(input, Input::Heartbeat(..));
        let actions = coordinator.step(clock(self.now), input);
        if !is_heartbeat {
            self.tick_at = coordinator.deadline().map_or(NEVER, time_of);
        }
        for action in actions {
            assert!(self.outcome.is_none(), "{action:?} comes after the end");
            self.act(action);
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Connect(server) => {
                let id = self.current[server];
                self.disconnect(id);
                let Machine { latency, connection, .. } = self.machines[id];
                self.plan(self.now + latency, Occurrence::Dialled(id, connection));
            }
            Action::Disconnect(server) => self.disconnect(self.current[server]),
            Action::Send(server, order) => {
                let is_start = matches!(order, Order::Start { .. });
                assert!(!(is_start && self.is_asked), "a start comes after a stop");
                let id = self.current[server];
                let Machine { latency, connection, frozen_until, .. } = self.machines[id];
                let arrival = self.now.max(frozen_until) + latency;
                self.plan(arrival, Occurrence::Down(id, connection, order));
            }
            Action::Run(task) => {
                let at = self.now + self.rng.u64(..5 * SECOND);
                self.plan(at, Occurrence::Done(self.takeovers, task));
            }
            Action::Replace { server, spare } => {
                let id = spare.parse().unwrap();
                assert!(!self.current.contains(&id), "a spare is used twice");
                self.current[server] = id;
                self.machines[id].server = server;
                self.unkillable.retain(|unkillable| *unkillable != server);
                self.swaps += 1;
            }
            Action::Save(checkpoint) => self.checkpoint = Some(checkpoint),
            Action::Emit(event) => {
                self.service.note_event(event.instance.as_ref(), &event.kind);
                self.check(&event);
                self.published.push(event);
            }
            Action::Finish(outcome) => self.outcome = Some(outcome),
        }
    }

    fn check(&mut self, event: &JobEvent) {
        match &event.kind {
            EventKind::Starting => {
                assert!(self.unkillable.is_empty(), "an attempt starts beside a stuck process");
                assert!(self.running.is_empty(), "an attempt starts beside {:?}", self.running);
                self.attempt = event.attempt;
                self.is_between_attempts = false;
                self.unheard.clear();
            }
            EventKind::Lost { .. } | EventKind::Disconnected { .. } => {
                self.unheard.extend(event.server);
            }
            EventKind::Restarting { cause, .. } => {
                self.is_between_attempts = true;
                self.free_restarts += u32::from(*cause == JobCause::CoordinatorLost);
                self.check_cause(cause);
            }
            EventKind::Finished(outcome) => self.check_cause(&outcome.cause),
            _ => {}
        }
    }

    /// The first crash is blamed, unless its server was out of reach and may never have told of it.
    fn check_cause(&self, cause: &JobCause) {
        let crashes = self.crashes.get(&self.attempt).map_or(&[][..], Vec::as_slice);
        match cause {
            JobCause::Succeeded => {
                let successes = self.successes.get(&self.attempt);
                assert_eq!(successes, Some(&self.current.len()), "a false success");
            }
            JobCause::Hung { .. } => {
                assert!(self.hung.contains(&self.attempt), "a job that works is called hung");
            }
            JobCause::Failed(failure) => {
                let position = crashes.iter().position(|server| *server == failure.server);
                let earlier = &crashes[..position.expect("the blamed rank has crashed")];
                let are_unheard = earlier.iter().all(|server| self.unheard.contains(server));
                assert!(are_unheard, "{cause:?} of {crashes:?}");
            }
            _ => {}
        }
    }

    fn happen(&mut self, occurrence: Occurrence) {
        let needs_coordinator = matches!(
            occurrence,
            Occurrence::Up(..) | Occurrence::Done(..) | Occurrence::Fault(_, Fault::Interrupt(_))
        );
        if needs_coordinator && self.now < self.suspended_until {
            return self.plan(self.suspended_until, occurrence);
        }
        match occurrence {
            Occurrence::Up(id, connection, input) if connection == self.machines[id].connection => {
                self.machines[id].delivered += usize::from(matches!(input, Input::Event(_)));
                self.step(input);
            }
            Occurrence::Down(id, connection, order)
                if Some(connection) == self.machines[id].joined =>
            {
                self.obey(id, order);
            }
            Occurrence::Dialled(id, connection) if connection == self.machines[id].connection => {
                self.accept(id, connection);
            }
            Occurrence::Done(takeovers, task) if takeovers == self.takeovers => {
                let outcome =
                    if self.does_work(&task) { Ok(None) } else { Err("fault".to_owned()) };
                self.step(Input::Done(task, outcome));
            }
            Occurrence::Up(..)
            | Occurrence::Down(..)
            | Occurrence::Dialled(..)
            | Occurrence::Done(..) => {}
            Occurrence::ServerTick(id) => self.control(id, ControlInput::Tick),
            Occurrence::RanksEnd(id, attempt) => self.end_ranks(id, attempt),
            Occurrence::Fault(server, fault) => self.inject(server, fault),
            Occurrence::News(id, name, restarts, news) => self.tell(id, name, restarts, news),
            Occurrence::Resume => self.resume(),
        }
    }

    fn does_work(&mut self, task: &SpareTask) -> bool {
        match task {
            SpareTask::Examine(_) => self.rng.u8(..8) > 0,
            SpareTask::CheckSpare { spare, .. } => {
                self.reach(spare).is_some() && self.rng.u8(..8) > 0
            }
            SpareTask::Probe { spare } => self.reach(spare).is_some(),
            SpareTask::Evict { host, .. } => {
                let Some(id) = self.reach(host) else { return false };
                self.control(id, ControlInput::Order(Order::Finish(JobCause::CoordinatorLost)));
                self.machines[id].supervisor.is_none()
            }
        }
    }

    /// The machine with this name, if it answers.
    fn reach(&self, host: &str) -> Option<usize> {
        let id: usize = host.parse().unwrap();
        let Machine { frozen_until, muted_until, off_until, .. } = self.machines[id];
        (self.now >= frozen_until.max(muted_until).max(off_until)).then_some(id)
    }

    pub fn kill_coordinator(&mut self, length: Time) {
        if self.checkpoint.is_none() || self.coordinator.take().is_none() {
            return;
        }
        self.takeovers += 1;
        self.tick_at = NEVER;
        // A stop that the old coordinator had not passed on is lost with it.
        self.is_asked = false;
        self.unkillable.clear();
        // Events are written after the orders that they tell of.
        self.published.truncate(self.published.len().saturating_sub(self.rng.usize(..3)));
        for id in self.current.clone() {
            self.disconnect(id);
            self.machines[id].delivered = 0;
        }
        self.plan(self.now + length, Occurrence::Resume);
    }

    fn resume(&mut self) {
        let history = History::of(self.published.iter().cloned());
        let checkpoint = self.checkpoint.clone().unwrap();
        let hosts = hosts(&self.current);
        self.coordinator =
            Some(Coordinator::resume(clock(self.now), self.policy, &hosts, checkpoint, history));
        self.tick_at = self.now;
    }
}

fn hosts(current: &[usize]) -> BTreeMap<usize, String> {
    current.iter().map(ToString::to_string).enumerate().collect()
}
