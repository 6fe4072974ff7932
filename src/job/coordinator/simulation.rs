//! The coordinator against seeded models of servers, networks and people.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, SystemTime};

use fastrand::Rng;

use super::scripts::{failure_on, prepared, stuck_end};
use super::{Action, Coordinator, Input, Limits, Policy, Reach, SpareTask};
use crate::event::{AttemptEnd, EventKind, JobCause, JobEvent, JobOutcome, Refusal, ServerReport};
use crate::launch::{Interruption, Order};

/// Milliseconds since the launch.
type Time = u64;

const SECOND: Time = 1000;
const GRACE: Time = 5 * SECOND;
const LOST_AFTER: Time = 20 * SECOND;
const BEAT: Time = 2 * SECOND;
const HOLD: Time = 5 * SECOND;
const CONNECT_TIMEOUT: Time = 10 * SECOND;
/// How long an attempt's ranks work if nothing stops them.
const WORK: Time = 60 * SECOND;
const HANG_TIMEOUT: Time = 30 * SECOND;
/// Later than any job here can end.
const NEVER: Time = 10_000 * SECOND;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    Crash,
    /// All ranks fall silent, and never end by themselves.
    Hang,
    /// A crash that leaves a process that cannot be killed.
    UnkillableCrash,
    /// The link carries nothing for so long, and then all that it held.
    Freeze(Time),
    Reset,
    PowerOff(Time),
    StopOnServer,
    Interrupt(Interruption),
    /// The coordinator does not run for so long.
    Suspend(Time),
}

enum Occurrence {
    Fault(usize, Fault),
    /// An input from a server, on its connection with this number.
    Up(usize, u32, Input),
    Down(usize, u32, Order),
    Dialled(usize, u32),
    /// The ranks of this attempt are gone.
    RanksEnd(usize, u32),
    Done(SpareTask),
}

#[derive(Default)]
struct SimulatedSupervisor {
    attempt: Option<u32>,
    is_busy: bool,
    is_stopping: bool,
    is_last: bool,
    is_dismissed: bool,
    is_hung: bool,
    /// How many servers had been replaced when it was prepared.
    table: usize,
}

#[derive(Default)]
struct SimulatedServer {
    latency: Time,
    supervisor: Option<SimulatedSupervisor>,
    events: Vec<JobEvent>,
    /// How many of the events the coordinator has had.
    delivered: usize,
    /// The number of the coordinator's current connection. `joined` is the connection that the
    /// server is on.
    connection: u32,
    joined: Option<u32>,
    last_heard: Time,
    alone_since: Time,
    frozen_until: Time,
    off_until: Time,
    has_unkillable: bool,
}

struct World {
    rng: Rng,
    now: Time,
    is_detached: bool,
    coordinator: Coordinator,
    /// When the coordinator wants its next tick.
    tick_at: Time,
    suspended_until: Time,
    machines: Vec<SimulatedServer>,
    queue: BTreeMap<(Time, usize), Occurrence>,
    /// Each server's next beat. Beats keep their order, so they need no place in the slower `queue`.
    beats: VecDeque<(Time, usize)>,
    scheduled: usize,
    /// For each attempt, the servers on which a rank crashed, in order.
    crashes: BTreeMap<u32, Vec<usize>>,
    /// The servers that were lost in this attempt.
    lost: Vec<usize>,
    is_asked: bool,
    /// The servers that are known to hold a process that cannot be killed.
    unkillable: Vec<usize>,
    swaps: usize,
    has_hung: bool,
    paused_at: Time,
    attempt: u32,
    outcome: Option<JobOutcome>,
}

fn clock(time: Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(time)
}

impl World {
    fn new(seed: u64, servers: usize, is_detached: bool, max_restarts: u32, spares: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let lost_after = Duration::from_millis(LOST_AFTER);
        let reach = if is_detached {
            Reach::Detached { lost_after }
        } else {
            Reach::Attached { lost_after }
        };
        let limits = Limits {
            warn_after: Duration::from_secs(600),
            fail_after: Some(Duration::from_millis(HANG_TIMEOUT)),
        };
        let spares: Vec<String> = (0..spares).map(|index| format!("spare{index}")).collect();
        let policy = Policy {
            max_restarts,
            grace: Duration::from_millis(GRACE),
            timeout: None,
            reach,
            hang_limits: Some(limits),
        };
        let hosts = (0..servers).map(|index| (index, format!("node{index}"))).collect();
        let machines = (0..servers).map(|_| {
            let latency = if rng.u8(..10) == 0 { rng.u64(..1500) } else { rng.u64(..20) };
            SimulatedServer { latency, ..SimulatedServer::default() }
        });
        let mut world = Self {
            machines: machines.collect(),
            rng,
            now: 0,
            is_detached,
            coordinator: Coordinator::new(clock(0), policy, &hosts, &spares),
            tick_at: 0,
            suspended_until: 0,
            queue: BTreeMap::new(),
            beats: VecDeque::new(),
            scheduled: 0,
            crashes: BTreeMap::new(),
            lost: Vec::new(),
            is_asked: false,
            unkillable: Vec::new(),
            swaps: 0,
            has_hung: false,
            paused_at: 0,
            attempt: 0,
            outcome: None,
        };
        for server in 0..servers {
            world.beats.push_back((world.rng.u64(..BEAT), server));
        }
        world.beats.make_contiguous().sort_unstable();
        world
    }

    fn plan(&mut self, at: Time, occurrence: Occurrence) {
        self.scheduled += 1;
        self.queue.insert((at, self.scheduled), occurrence);
    }

    fn plan_fault(&mut self, at: Time, fault: Fault) {
        let server = self.rng.usize(..self.machines.len());
        self.plan(at, Occurrence::Fault(server, fault));
    }

    /// Plans faults, often several within a moment, since that is where the races are.
    fn plan_faults(&mut self) {
        let mut at = self.rng.u64(..WORK);
        for _ in 0..self.rng.usize(..8) {
            let longest = [5 * SECOND, 60 * SECOND, 900 * SECOND][self.rng.usize(..3)];
            let length = self.rng.u64(..longest);
            let fault = match self.rng.u8(..20) {
                0..7 => Fault::Crash,
                7 => Fault::Hang,
                8 => Fault::UnkillableCrash,
                9..12 => Fault::Freeze(length),
                12..14 => Fault::Reset,
                14..16 => Fault::PowerOff(length),
                16 => Fault::StopOnServer,
                17 => Fault::Interrupt(Interruption::StopAsked),
                18 => Fault::Interrupt(Interruption::End(libc::SIGINT)),
                _ => Fault::Suspend(length),
            };
            self.plan_fault(at, fault);
            let longest_gap = [50, 5 * SECOND, WORK][self.rng.usize(..3)];
            at += 1 + self.rng.u64(..longest_gap);
        }
    }

    fn run(&mut self) -> JobOutcome {
        self.step(Input::Tick);
        while self.outcome.is_none() {
            assert!(self.now < NEVER, "the job does not end");
            let tick = self.tick_at.max(self.suspended_until);
            let (beat, server) = self.beats[0];
            if let Some(next) = self.queue.first_entry()
                && next.key().0 <= tick.min(beat)
            {
                self.now = next.key().0;
                let occurrence = next.remove();
                self.happen(occurrence);
            } else if beat <= tick {
                self.now = beat;
                self.beat(server);
            } else {
                self.now = self.now.max(tick);
                self.step(Input::Tick);
            }
        }
        self.outcome.clone().unwrap()
    }

    fn step(&mut self, input: Input) {
        match &input {
            Input::Interruption(_) => self.is_asked = true,
            Input::Event(event) => match &event.kind {
                EventKind::Stopping { cause: JobCause::Stopped } => self.is_asked = true,
                EventKind::Ended(end) if !end.unkillable.is_empty() => {
                    self.unkillable.extend(event.server)
                }
                _ => {}
            },
            _ => {}
        }
        let is_heartbeat = matches!(input, Input::Heartbeat(_));
        for action in self.coordinator.step(clock(self.now), input) {
            assert!(self.outcome.is_none(), "{action:?} comes after the end");
            self.act(action);
        }
        // Heartbeats are most of the inputs, and decide nothing before the next tick.
        if !is_heartbeat && self.outcome.is_none() {
            let deadline = self.coordinator.deadline().expect("a cluster job has a next beat");
            self.tick_at = deadline.duration_since(clock(0)).unwrap().as_millis() as Time;
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Connect(server) => {
                self.disconnect(server);
                let machine = &self.machines[server];
                self.plan(
                    self.now + machine.latency,
                    Occurrence::Dialled(server, machine.connection),
                );
            }
            Action::Disconnect(server) => self.disconnect(server),
            Action::Send(server, order) => {
                if matches!(order, Order::Start { .. }) {
                    assert!(!self.is_asked, "a start comes after a stop");
                }
                let connection = self.machines[server].connection;
                self.plan(self.arrival(server), Occurrence::Down(server, connection, order));
            }
            Action::Run(task) => {
                let at = self.now + self.rng.u64(..5 * SECOND);
                self.plan(at, Occurrence::Done(task));
            }
            Action::Replace { server, .. } => {
                let SimulatedServer { latency, connection, .. } = self.machines[server];
                self.machines[server] = SimulatedServer {
                    latency,
                    connection: connection + 1,
                    ..SimulatedServer::default()
                };
                self.unkillable.retain(|unkillable| *unkillable != server);
                self.swaps += 1;
            }
            Action::Emit(event) => self.check(&event),
            Action::Finish(outcome) => self.outcome = Some(outcome),
        }
    }

    fn check(&mut self, event: &JobEvent) {
        match &event.kind {
            EventKind::Starting => {
                assert!(self.unkillable.is_empty(), "an attempt starts beside a stuck process");
                let mut supervisors =
                    self.machines.iter().filter_map(|machine| machine.supervisor.as_ref());
                assert!(
                    supervisors.all(|supervisor| !supervisor.is_busy),
                    "two attempts run at once"
                );
                self.attempt = event.attempt;
                self.lost.clear();
                self.has_hung = false;
            }
            EventKind::Replaced(swap) if swap.may_run => {
                assert!(
                    self.now >= self.paused_at + GRACE,
                    "a spare does not wait for the old ranks"
                );
            }
            EventKind::Lost { .. } => self.lost.extend(event.server),
            EventKind::Restarting { cause, .. } | EventKind::Finished(JobOutcome { cause, .. }) => {
                self.paused_at = self.now;
                self.check_blame(cause)
            }
            _ => {}
        }
    }

    /// Checks that the first crash is blamed. The crash of a lost server may never have been
    /// reported.
    fn check_blame(&self, cause: &JobCause) {
        let crashes = self.crashes.get(&self.attempt).map_or(&[][..], Vec::as_slice);
        match cause {
            JobCause::Succeeded => assert_eq!(crashes, [0; 0]),
            JobCause::Hung { .. } => assert!(self.has_hung, "a job that works is called hung"),
            JobCause::Failed(failure) => {
                let position = crashes.iter().position(|server| *server == failure.server);
                let earlier = &crashes[..position.expect("the blamed rank has crashed")];
                assert!(
                    earlier.iter().all(|server| self.lost.contains(server)),
                    "{cause:?} of {crashes:?}"
                );
            }
            _ => {}
        }
    }

    /// Messages keep their order, since a link's latency is fixed.
    fn arrival(&self, server: usize) -> Time {
        let machine = &self.machines[server];
        self.now.max(machine.frozen_until) + machine.latency
    }

    fn send_up(&mut self, server: usize, input: Input) {
        if let Some(connection) = self.machines[server].joined {
            self.plan(self.arrival(server), Occurrence::Up(server, connection, input));
        }
    }

    fn report(&mut self, server: usize, kind: EventKind) {
        let machine = &mut self.machines[server];
        let attempt = machine.supervisor.as_ref().and_then(|supervisor| supervisor.attempt);
        let event = JobEvent::of_server(clock(self.now), attempt.unwrap_or(0), server, kind);
        machine.events.push(event.clone());
        self.send_up(server, Input::Event(event));
    }

    fn disconnect(&mut self, server: usize) {
        self.machines[server].connection += 1;
        if self.machines[server].frozen_until <= self.now {
            self.leave_alone(server);
        }
    }

    fn leave_alone(&mut self, server: usize) {
        if self.machines[server].joined.take().is_some() {
            self.machines[server].alone_since = self.now;
            if !self.is_detached {
                self.stop_for(server, JobCause::CoordinatorLost);
            }
        }
    }

    fn break_link(&mut self, server: usize) {
        self.send_up(server, Input::Closed { server, error: Refusal::new("reset") });
        self.leave_alone(server);
    }

    fn happen(&mut self, occurrence: Occurrence) {
        match occurrence {
            Occurrence::Up(..)
            | Occurrence::Done(_)
            | Occurrence::Fault(_, Fault::Interrupt(_))
                if self.now < self.suspended_until =>
            {
                self.plan(self.suspended_until, occurrence);
            }
            Occurrence::Up(server, connection, input)
                if connection == self.machines[server].connection =>
            {
                self.machines[server].delivered += usize::from(matches!(input, Input::Event(_)));
                self.step(input);
            }
            Occurrence::Down(server, connection, order)
                if Some(connection) == self.machines[server].joined =>
            {
                self.obey(server, order);
            }
            Occurrence::Dialled(server, connection)
                if connection == self.machines[server].connection =>
            {
                self.accept(server, connection);
            }
            Occurrence::Up(..) | Occurrence::Down(..) | Occurrence::Dialled(..) => {}
            Occurrence::Done(task) => {
                let outcome =
                    if self.rng.u8(..8) == 0 { Err("faulty".to_owned()) } else { Ok(None) };
                self.step(Input::Done(task, outcome));
            }
            Occurrence::RanksEnd(server, attempt) => self.end_ranks(server, attempt),
            Occurrence::Fault(server, fault) => self.inject(server, fault),
        }
    }

    fn accept(&mut self, server: usize, connection: u32) {
        let machine = &mut self.machines[server];
        if self.now < machine.frozen_until.max(machine.off_until) {
            let closed = Input::Closed { server, error: Refusal::new("no route") };
            return self
                .plan(self.now + CONNECT_TIMEOUT, Occurrence::Up(server, connection, closed));
        }
        machine.joined = Some(connection);
        machine.last_heard = self.now;
        let answer = if machine.supervisor.is_some() {
            Input::Joined(server)
        } else {
            Input::Vacant(server)
        };
        let missed = machine.events[machine.delivered..].to_vec();
        for input in missed.into_iter().map(Input::Event).chain([answer]) {
            self.send_up(server, input);
        }
    }

    fn beat(&mut self, server: usize) {
        self.beats.pop_front();
        self.beats.push_back((self.now + BEAT, server));
        let machine = &mut self.machines[server];
        let is_pinged = machine.joined == Some(machine.connection)
            && self.now >= machine.frozen_until.max(self.suspended_until);
        if is_pinged {
            machine.last_heard = self.now;
            self.send_up(server, Input::Heartbeat(server));
        } else if machine.joined.is_some() && self.now - machine.last_heard > LOST_AFTER {
            self.break_link(server);
        }
        let machine = &mut self.machines[server];
        if machine.joined.is_none() {
            let has_held = self.now - machine.alone_since > HOLD;
            machine
                .supervisor
                .take_if(|supervisor| !supervisor.is_busy && (supervisor.is_last || has_held));
        }
    }

    fn obey(&mut self, server: usize, order: Order) {
        let Some(supervisor) = &mut self.machines[server].supervisor else {
            if order == Order::Prepare {
                self.machines[server].supervisor = Some(SimulatedSupervisor {
                    table: self.swaps,
                    ..SimulatedSupervisor::default()
                });
                self.report(server, prepared());
            }
            return;
        };
        match order {
            Order::Prepare => panic!("server {server} is prepared twice"),
            Order::Start { attempt, is_last, .. } if supervisor.attempt < Some(attempt) => {
                assert!(!supervisor.is_busy, "two attempts run on server {server}");
                assert_eq!(
                    supervisor.table, self.swaps,
                    "server {server} starts with an old table"
                );
                *supervisor = SimulatedSupervisor {
                    table: self.swaps,
                    attempt: Some(attempt),
                    is_busy: true,
                    is_last,
                    ..SimulatedSupervisor::default()
                };
                self.plan(self.now + WORK, Occurrence::RanksEnd(server, attempt));
            }
            Order::Stop { attempt, .. } if supervisor.attempt < Some(attempt) => {
                supervisor.attempt = Some(attempt);
                self.report(server, EventKind::Ended(AttemptEnd::default()));
            }
            Order::Stop { .. } => self.stop_ranks(server),
            Order::Finish(_) => self.dismiss(server),
            Order::Dump if supervisor.is_busy => {
                self.report(server, EventKind::Report(ServerReport::Stacks { samples: Vec::new() }))
            }
            Order::Start { .. } | Order::PassOn(_) | Order::Dump => {}
            Order::Halt { .. } | Order::Resume { .. } => panic!("these jobs have no roles"),
        }
    }

    fn stop_for(&mut self, server: usize, cause: JobCause) {
        if self.machines[server].supervisor.as_ref().is_some_and(|supervisor| supervisor.is_busy) {
            self.report(server, EventKind::Stopping { cause });
            self.stop_ranks(server);
        }
    }

    fn stop_ranks(&mut self, server: usize) {
        if let Some(SimulatedSupervisor { attempt: Some(attempt), is_stopping, .. }) =
            &mut self.machines[server].supervisor
        {
            *is_stopping = true;
            let end = Occurrence::RanksEnd(server, *attempt);
            let at = self.now + self.rng.u64(..=GRACE);
            self.plan(at, end);
        }
    }

    fn end_ranks(&mut self, server: usize, attempt: u32) {
        let machine = &mut self.machines[server];
        let Some(supervisor) = &mut machine.supervisor else { return };
        let goes_on = supervisor.is_hung && !supervisor.is_stopping;
        if !supervisor.is_busy || supervisor.attempt != Some(attempt) || goes_on {
            return;
        }
        supervisor.is_busy = false;
        let is_dismissed = supervisor.is_dismissed;
        let end = if machine.has_unkillable { stuck_end() } else { AttemptEnd::default() };
        self.report(server, EventKind::Ended(end));
        if is_dismissed {
            self.dismiss(server);
        }
    }

    fn dismiss(&mut self, server: usize) {
        let Some(supervisor) = &mut self.machines[server].supervisor else { return };
        if supervisor.is_busy {
            supervisor.is_dismissed = true;
            return self.stop_ranks(server);
        }
        self.machines[server].supervisor = None;
        self.send_up(server, Input::Vacant(server));
    }

    fn inject(&mut self, server: usize, fault: Fault) {
        let machine = &mut self.machines[server];
        match fault {
            Fault::Crash | Fault::UnkillableCrash => {
                if let Some(SimulatedSupervisor {
                    attempt: Some(attempt),
                    is_busy: true,
                    is_stopping: false,
                    ..
                }) = machine.supervisor
                {
                    machine.has_unkillable = fault == Fault::UnkillableCrash;
                    self.crashes.entry(attempt).or_default().push(server);
                    self.stop_for(server, failure_on(server));
                }
            }
            Fault::Hang => {
                for server in 0..self.machines.len() {
                    if let Some(supervisor) = &mut self.machines[server].supervisor
                        && supervisor.is_busy
                    {
                        supervisor.is_hung = true;
                        self.has_hung = true;
                        let quiet_for = Some(Duration::ZERO);
                        let report = ServerReport::Progress { quiet_for, has_begun: true };
                        self.report(server, EventKind::Report(report));
                    }
                }
            }
            Fault::Freeze(length) => {
                machine.frozen_until = machine.frozen_until.max(self.now + length)
            }
            Fault::Reset => self.break_link(server),
            Fault::PowerOff(length) => {
                machine.supervisor = None;
                machine.has_unkillable = false;
                machine.off_until = self.now + length;
                // The reset comes only when the machine is back.
                machine.frozen_until = machine.frozen_until.max(machine.off_until);
                self.break_link(server);
            }
            Fault::StopOnServer if machine.supervisor.is_some() => {
                self.report(server, EventKind::Stopping { cause: JobCause::Stopped });
                self.dismiss(server);
            }
            Fault::StopOnServer => {}
            Fault::Interrupt(interruption) => self.step(Input::Interruption(interruption)),
            Fault::Suspend(length) => {
                self.suspended_until = self.suspended_until.max(self.now + length)
            }
        }
    }
}

/// Says which seed it was, if a check fails.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the seed was {}", self.0);
        }
    }
}

#[test]
fn whatever_happens_the_job_ends_starts_nothing_after_a_stop_and_blames_the_earliest_failure() {
    let mut endings = BTreeMap::<u8, usize>::new();
    for seed in 0..3000 {
        let _seed = Seed(seed);
        let servers = if seed % 750 == 749 { 1000 } else { [1, 2, 2, 3, 8, 20][seed as usize % 6] };
        let max_restarts = (seed / 12 % 4) as u32;
        let mut world =
            World::new(seed, servers, seed / 6 % 2 == 0, max_restarts, seed as usize / 48 % 3);
        world.plan_faults();
        let outcome = world.run();
        assert!(world.attempt <= max_restarts);
        for (server, machine) in world.machines.iter().enumerate() {
            let runs_on = machine.supervisor.as_ref().is_some_and(|supervisor| supervisor.is_busy);
            assert!(
                !runs_on || outcome.unreached.contains(&server),
                "server {server} runs on unnamed"
            );
        }
        *endings.entry(outcome.exit_status).or_default() += 1;
    }
    assert_eq!(endings.keys().copied().collect::<Vec<_>>(), [0, 7, 124, 125, 130, 143]);
    assert!(endings.values().all(|count| *count > 10), "{endings:?}");
}

#[test]
fn a_detached_job_with_no_restart_lives_through_resets_short_cuts_and_any_suspension() {
    for seed in 0..300 {
        let _seed = Seed(seed);
        let mut world = World::new(seed, 2 + seed as usize % 7, true, 0, 0);
        let length = world.rng.u64(..900 * SECOND);
        let faults = [Fault::Reset, Fault::Freeze(LOST_AFTER / 4), Fault::Suspend(length)];
        for (position, fault) in (1..).zip(faults) {
            let at = position * LOST_AFTER - world.rng.u64(..2 * SECOND);
            world.plan_fault(at, fault);
        }
        assert_eq!(world.run().cause, JobCause::Succeeded);
    }
}

#[test]
fn a_job_with_restarts_to_spare_outlasts_a_crash_and_a_reboot_among_a_thousand_servers() {
    for is_detached in [false, true] {
        let mut world = World::new(1, 1000, is_detached, 2, 0);
        world.plan_fault(20 * SECOND, Fault::Crash);
        world.plan_fault(50 * SECOND, Fault::PowerOff(300 * SECOND));
        assert_eq!(world.run().cause, JobCause::Succeeded);
        assert_eq!(world.attempt, 2);
    }
}

#[test]
fn a_job_outlasts_a_hang_and_a_server_that_never_comes_back() {
    for seed in 0..100 {
        let _seed = Seed(seed);
        let mut world = World::new(seed, 3, seed % 2 == 0, 2, 8);
        world.plan_fault(20 * SECOND, Fault::Hang);
        world.plan_fault(100 * SECOND, Fault::PowerOff(NEVER));
        assert_eq!(world.run().cause, JobCause::Succeeded);
        assert!(world.swaps > 0 && world.attempt == 2);
    }
}
