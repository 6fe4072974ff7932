//! What a server decides: which orders to carry out, and what to do without its coordinator.
//!
//! There is no clock, I/O or process here. Time is an argument, and effects go out as values.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use libc::{SIGKILL, SIGTERM};
use serde::{Deserialize, Serialize};

use super::front::Interruption;
use super::instance_control::{InstanceInput, InstanceOrder};
use super::server_instances::{ServerInstances, ServerRoles};
use crate::event::{
    AttemptEnd, EventKind, Exit, InstanceNews, InstanceStatus, JobCause, ServerReport,
};
use crate::table::RoleInstance;

/// How long the devices are held, with nothing running, for a coordinator that may come back.
const HOLD_DEVICES: Duration = Duration::from_secs(5);

/// What the coordinator tells a supervisor. An order that comes twice is carried out once, so an
/// order that may have been lost can be sent again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Order {
    /// Plan, check and lock, and answer `prepared` or `refused`. A server that has a supervisor
    /// keeps its locks, and only plans again.
    Prepare,
    /// Start an attempt. A server that loses its coordinator goes by `is_last` and `time_left`.
    Start {
        attempt: u32,
        is_last: bool,
        time_left: Option<Duration>,
        /// Whether the server comes back to an attempt that has gone on without it.
        is_late: bool,
        instances: Vec<(RoleInstance, InstanceStatus)>,
    },
    /// Stop an attempt, and answer `ended`. If the attempt has not started, it never will.
    Stop { attempt: u32, signal: i32, cause: JobCause },
    /// Renew the lease, from this time of the server's own clock. The server has sent that time
    /// itself, so an order that is delayed on its way cannot make the lease longer.
    Renew(SystemTime),
    /// A signal for the ranks that ends nothing.
    PassOn(i32),
    /// Start or end this server's processes of an instance that is on several servers.
    Instance { attempt: u32, instance: RoleInstance, order: InstanceOrder },
    /// Restart an instance that lies wholly on this server. This order is never sent twice.
    Restart { attempt: u32, instance: RoleInstance },
    /// Read the stacks, save them, and report `Stacks`.
    Dump,
    /// Let go of the devices, once nothing runs.
    Finish(JobCause),
}

/// When a server stops its own ranks. By default it never does.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct StopRules {
    /// Whether the ranks stop as soon as the connection to the coordinator ends.
    pub needs_connection: bool,
    /// In a job with spares: how long the ranks may run after the coordinator last heard the server.
    pub lease: Option<Duration>,
    /// The job's `--timeout`.
    pub time_limit: Option<Duration>,
}

#[derive(Debug)]
pub(crate) enum ControlInput {
    Order(Order),
    Interruption(Interruption),
    Connected,
    Disconnected,
    /// No process of the attempt is left.
    AttemptEnded(JobCause),
    Instance(RoleInstance, InstanceNews),
    Tick,
}

#[derive(Debug, PartialEq)]
pub(crate) enum ControlAction {
    Report(EventKind),
    ReportInstance(RoleInstance, EventKind),
    /// Start the processes of [`ServerControl::attempt`]. Of the instances, only these start, each
    /// with its count of restarts.
    Start(BTreeMap<RoleInstance, u32>),
    StartInstance {
        instance: RoleInstance,
        restarts: u32,
    },
    /// End an instance's processes. The news `Stopped` follows.
    HaltInstance {
        instance: RoleInstance,
        should_save_stacks: bool,
    },
    Stop {
        cause: JobCause,
        signal: i32,
    },
    /// Carry out an order that changes nothing here, such as `Dump`.
    Forward(Order),
    /// Let go of the devices, and end. No action follows.
    Finish(JobCause),
}

#[derive(Debug, PartialEq)]
enum State {
    Idle,
    Running,
    Stopping,
    Finished,
}

pub(crate) struct ServerControl {
    rules: StopRules,
    roles: ServerRoles,
    instances: ServerInstances,
    is_late: bool,
    state: State,
    /// The last attempt that was started or called off.
    attempt: Option<u32>,
    /// Why the last attempt ended, while no other runs.
    last_cause: Option<JobCause>,
    may_restart: bool,
    time_limit: Option<SystemTime>,
    lease_end: Option<SystemTime>,
    alone_since: Option<SystemTime>,
    /// Why the server's part ends, once that is known.
    final_cause: Option<JobCause>,
    actions: Vec<ControlAction>,
}

impl ServerControl {
    /// The control of a server that is connected, and has run nothing yet.
    pub fn new(now: SystemTime, mut rules: StopRules, roles: ServerRoles) -> Self {
        // A second copy of a service, on a server that is cut off, does no harm.
        if roles.has_only_services() {
            rules.lease = None;
        }
        Self {
            rules,
            roles,
            instances: ServerInstances::default(),
            is_late: false,
            state: State::Idle,
            last_cause: None,
            attempt: None,
            may_restart: false,
            time_limit: None,
            lease_end: rules.lease.map(|lease| now + lease),
            alone_since: None,
            final_cause: None,
            actions: Vec::new(),
        }
    }

    pub fn step(&mut self, now: SystemTime, input: ControlInput) -> Vec<ControlAction> {
        if self.state == State::Finished {
            return Vec::new();
        }
        match input {
            ControlInput::Order(order) => self.obey(now, order),
            ControlInput::Interruption(interruption) => self.interrupt(interruption),
            ControlInput::Connected => self.alone_since = None,
            ControlInput::Disconnected => self.alone_since = Some(now),
            ControlInput::AttemptEnded(cause) => self.become_idle(cause),
            ControlInput::Instance(instance, news) if self.state == State::Running => {
                self.instances.take_news(now, &instance, news);
            }
            ControlInput::Instance(..) | ControlInput::Tick => {}
        }
        if self.state == State::Running {
            self.instances.start_due(now);
        }
        self.actions.append(&mut self.instances.actions);
        self.review(now);
        std::mem::take(&mut self.actions)
    }

    /// When a `Tick` is due.
    pub fn deadline(&self) -> Option<SystemTime> {
        match self.state {
            State::Running => {
                let own =
                    [self.lease_end, self.own_time_limit(), self.idle_end().map(|(at, _)| at)];
                own.into_iter().flatten().chain(self.instances.deadline()).min()
            }
            State::Idle => self.alone_since.map(|since| since + HOLD_DEVICES),
            State::Stopping | State::Finished => None,
        }
    }

    /// The number that this server's events carry.
    pub fn attempt(&self) -> u32 {
        self.attempt.unwrap_or(0)
    }

    /// Why the last attempt ended, if it has.
    pub fn last_cause(&self) -> Option<&JobCause> {
        self.last_cause.as_ref()
    }

    fn obey(&mut self, now: SystemTime, order: Order) {
        match order {
            Order::Start { attempt, is_last, time_left, is_late, instances } => {
                if self.is_new(attempt) {
                    self.attempt = Some(attempt);
                    self.may_restart = !is_last;
                    self.time_limit = time_left.map(|time_left| now + time_left);
                    self.is_late = is_late;
                    self.start(now, &instances);
                }
            }
            Order::Stop { attempt, signal, cause } => {
                if self.is_new(attempt) {
                    self.attempt = Some(attempt);
                    self.report(stop_ordered(&cause));
                    self.call_off(cause);
                } else {
                    self.stop_on_order(cause, signal);
                }
            }
            Order::Renew(heard_at) => {
                let end = self.rules.lease.map(|lease| heard_at.min(now) + lease);
                self.lease_end = self.lease_end.max(end);
            }
            Order::Finish(cause) => {
                self.stop_on_order(cause.clone(), SIGTERM);
                self.final_cause.get_or_insert(cause);
            }
            Order::Instance { attempt, instance, order } => {
                if self.is_running(attempt) {
                    self.instances.obey(&instance, order);
                }
            }
            Order::Restart { attempt, instance } => {
                if self.is_running(attempt) {
                    self.instances.step(now, &instance, InstanceInput::RestartAsked);
                }
            }
            order => self.actions.push(ControlAction::Forward(order)),
        }
    }

    fn is_running(&self, attempt: u32) -> bool {
        self.state == State::Running && self.attempt == Some(attempt)
    }

    fn is_new(&self, attempt: u32) -> bool {
        self.state == State::Idle && self.attempt < Some(attempt)
    }

    /// An order that was delayed past the lease starts nothing, since a spare may have the ranks.
    fn start(&mut self, now: SystemTime, known: &[(RoleInstance, InstanceStatus)]) {
        self.report(EventKind::Starting);
        if self.has_lease_run_out(now) {
            self.report(EventKind::Stopping { cause: JobCause::CoordinatorLost });
            self.call_off(JobCause::CoordinatorLost);
            return;
        }
        self.state = State::Running;
        self.last_cause = None;
        self.instances = ServerInstances::new(now, &self.roles, known);
        self.actions.append(&mut self.instances.actions);
        self.actions.push(ControlAction::Start(self.instances.running()));
    }

    /// Ends an attempt that has started no process.
    fn call_off(&mut self, cause: JobCause) {
        self.report(EventKind::Ended(AttemptEnd::default()));
        self.become_idle(cause);
    }

    fn become_idle(&mut self, cause: JobCause) {
        // The attempt may go on without this server. A supervisor starts an attempt only once, so
        // it makes way for a new supervisor.
        if self.roles.has_restarts() && ends_supervisor(&cause, self.is_late) {
            self.final_cause.get_or_insert(cause.clone());
        }
        self.state = State::Idle;
        self.last_cause = Some(cause);
    }

    fn interrupt(&mut self, interruption: Interruption) {
        match interruption {
            Interruption::PassOn(signal) => {
                self.actions.push(ControlAction::Forward(Order::PassOn(signal)));
            }
            Interruption::End(signal) => self.end(JobCause::Signal { signal }, SIGTERM),
            Interruption::StopAsked => self.end(JobCause::Stopped, SIGTERM),
            Interruption::FrontDied => {
                self.end(JobCause::launcher_died(Exit::Signal(SIGKILL)), SIGKILL);
            }
        }
    }

    /// Ends this server's part for good, and tells the coordinator why.
    fn end(&mut self, cause: JobCause, signal: i32) {
        self.report(EventKind::Stopping { cause: cause.clone() });
        self.stop(cause.clone(), signal);
        self.final_cause.get_or_insert(cause);
    }

    fn stop_on_order(&mut self, cause: JobCause, signal: i32) {
        if self.state == State::Running {
            self.report(stop_ordered(&cause));
        }
        self.stop(cause, signal);
    }

    fn stop(&mut self, cause: JobCause, signal: i32) {
        if matches!(self.state, State::Running | State::Stopping) {
            self.state = State::Stopping;
            self.actions.push(ControlAction::Stop { cause, signal });
        }
    }

    fn review(&mut self, now: SystemTime) {
        if self.state == State::Running {
            self.review_running(now);
        }
        if self.state != State::Idle {
            return;
        }
        let is_given_up =
            self.alone_since.is_some_and(|since| !self.may_restart || now >= since + HOLD_DEVICES);
        if self.final_cause.is_some() || is_given_up {
            let cause = self.final_cause.take().or(self.last_cause.clone());
            self.actions.push(ControlAction::Finish(cause.unwrap_or(JobCause::CoordinatorLost)));
            self.state = State::Finished;
        }
    }

    /// Without spares, a detached job's ranks keep running when their coordinator is gone.
    fn review_running(&mut self, now: SystemTime) {
        let is_cut_off = self.rules.needs_connection && self.alone_since.is_some();
        if is_cut_off || self.has_lease_run_out(now) {
            self.report(EventKind::Stopping { cause: JobCause::CoordinatorLost });
            self.stop(JobCause::CoordinatorLost, SIGTERM);
        } else if let Some(limit) = self.rules.time_limit
            && self.own_time_limit().is_some_and(|at| at <= now)
        {
            self.end(JobCause::TimedOut { limit }, SIGTERM);
        } else if self.alone_since.is_some() {
            self.review_instances_alone(now);
        }
    }

    fn review_instances_alone(&mut self, now: SystemTime) {
        match self.instances.verdict() {
            Some(JobCause::Succeeded) => self.stop_on_order(JobCause::Succeeded, SIGTERM),
            Some(cause) => {
                self.report(EventKind::Stopping { cause: cause.clone() });
                self.stop(cause, SIGTERM);
            }
            // This is no failure of the job, so no `Stopping` is reported.
            None => {
                if let Some((at, cause)) = self.idle_end()
                    && at <= now
                {
                    self.stop(cause.clone(), SIGTERM);
                    self.final_cause.get_or_insert(cause);
                }
            }
        }
    }

    /// When and why this server ends, if it has no coordinator and nothing left to run.
    fn idle_end(&self) -> Option<(SystemTime, JobCause)> {
        Some((self.alone_since? + HOLD_DEVICES, self.instances.idle_cause()?))
    }

    fn has_lease_run_out(&self, now: SystemTime) -> bool {
        self.lease_end.is_some_and(|end| end <= now)
    }

    /// The job's time limit, while no coordinator keeps it.
    fn own_time_limit(&self) -> Option<SystemTime> {
        self.alone_since.and(self.rules.time_limit).and(self.time_limit)
    }

    fn report(&mut self, kind: EventKind) {
        self.actions.push(ControlAction::Report(kind));
    }
}

/// Whether a supervisor whose instances restart alone exits, when its attempt ends for this cause.
pub(crate) fn ends_supervisor(cause: &JobCause, is_late: bool) -> bool {
    *cause == JobCause::CoordinatorLost || (is_late && matches!(cause, JobCause::NotStarted(_)))
}

fn stop_ordered(cause: &JobCause) -> EventKind {
    EventKind::Report(ServerReport::StopOrdered { stop_ordered: cause.clone() })
}
