//! Decides every start, stop, restart and verdict of a job: on one server or many, attached or not.
//!
//! There is no clock, I/O or thread here. Time is an argument, and effects go out as values.

mod absences;
mod attempts;
mod contact;
mod hangs;
mod instances;
mod leases;
mod restarts;
mod resume;
#[cfg(test)]
mod scripts;
mod server;
#[cfg(test)]
mod simulation;
mod spares;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use self::hangs::HangState;
use self::instances::Instances;
pub(crate) use self::resume::{Checkpoint, History};
use self::server::{ServerState, Work};
use self::spares::SparePool;
pub(crate) use self::spares::SpareTask;
use crate::diagnose::Evidence;
use crate::event::{EventKind, JobCause, JobEvent, JobOutcome, Refusal, ServerReport, remember};
use crate::launch::{InstanceInput, Interruption, Order, StopRules, ends_supervisor};
use crate::spec::{JobSpec, Limits};
use crate::table::RoleInstance;

/// How long an attempt waits for its servers, which may have a slow set-up script or be rebooting.
const READY_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Policy {
    pub max_restarts: u32,
    pub grace: Duration,
    /// The job's time limit, counted from the first start.
    pub timeout: Option<Duration>,
    pub reach: Reach,
    /// With spares, each server holds a lease.
    pub has_spares: bool,
    /// The limits on silence. Without them, the job is not watched for hangs.
    pub hang_limits: Option<Limits>,
}

/// What lies between the coordinator and its servers.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Reach {
    /// Nothing: the one server is in this process, and always answers.
    Here,
    /// Connections without which the servers stop their ranks.
    Attached { lost_after: Duration },
    /// Connections that may come and go.
    Detached { lost_after: Duration },
}

#[derive(Debug, Clone)]
pub(crate) enum Input {
    /// An event from a server. Its time has been converted to our clock.
    Event(JobEvent),
    /// A sign of life, with the time at which it was sent, by the server's clock.
    Heartbeat(usize, SystemTime),
    /// A new connection has reached the server's supervisor, after the events that we had missed.
    /// The time is as in a heartbeat.
    Joined(usize, SystemTime),
    /// The server answers, and has no supervisor for this job, or none any more.
    Vacant(usize),
    /// A connection has ended, or could not be made.
    Closed {
        server: usize,
        error: Refusal,
    },
    /// What a comparison of the servers has found. This comes before the last server's roster.
    Compared {
        refusal: Option<Refusal>,
        warnings: Vec<String>,
    },
    /// A task has ended, with its fault, or for a fit spare with the new table's path.
    Done(SpareTask, Result<Option<String>, String>),
    Interruption(Interruption),
    /// `ranktable restart` has asked for this, and the instance's role has been revised.
    Restart(RoleInstance),
    Tick,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Action {
    /// Open a connection in place of any other. `Joined`, `Vacant` or `Closed` follows.
    Connect(usize),
    /// Close the connection. Nothing more comes from it, not even `Closed`.
    Disconnect(usize),
    Send(usize, Order),
    Run(SpareTask),
    /// Replace a server with the spare that has just been found fit, and use the new table.
    Replace {
        server: usize,
        spare: String,
    },
    /// Keep this for a later coordinator, before any action that follows.
    Save(Checkpoint),
    Emit(JobEvent),
    Finish(JobOutcome),
}

/// Why an attempt is being stopped. A later variant outranks an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum StopReason {
    /// A server's lease has run out, and nothing has failed.
    CoordinatorAway,
    RankFailed,
    Hung,
    ServerLost,
    /// A restart would not help.
    Unrecoverable,
    /// The roles that end the job have succeeded.
    Done,
    TimedOut,
    Asked,
}

/// A cause, and when it came about.
#[derive(Debug, Clone)]
struct TimedCause {
    cause: JobCause,
    at: SystemTime,
}

#[derive(Debug, Clone)]
enum Phase {
    Preparing,
    Running,
    /// Servers that have not ended after `timeout` are lost.
    Stopping {
        reason: StopReason,
        first_cause: TimedCause,
        signal: i32,
        timeout: Duration,
    },
    /// The time between two attempts. `cause` ended the last attempt.
    Pausing {
        until: SystemTime,
        cause: JobCause,
    },
    /// The servers are letting go of their devices.
    Closing {
        cause: JobCause,
    },
    Over,
}

pub(crate) struct Coordinator {
    policy: Policy,
    /// The servers, by their position in the table.
    servers: BTreeMap<usize, ServerState>,
    phase: Phase,
    /// When the phase began.
    since: SystemTime,
    /// The last attempt to have been started, or 0.
    attempt: u32,
    first_start: Option<SystemTime>,
    last_start: SystemTime,
    /// How many attempts in a row have failed soon after their start.
    quick_failures: u32,
    /// Silence before this is no server's fault: we were suspended, or cut off ourselves.
    listening_since: SystemTime,
    last_review: SystemTime,
    /// When the silences and connections of all servers were last reviewed.
    last_contact_review: SystemTime,
    /// A refusal that is no one server's.
    refusal: Option<Refusal>,
    /// The rosters, and the events of this attempt.
    evidence: Evidence,
    hang_state: HangState,
    spare_pool: SparePool,
    instances: Instances,
    /// Whether servers have been sent a new plan while their ranks ran.
    has_replanned: bool,
    /// When this process last woke from a suspension that may have outlasted the leases.
    woke_at: Option<SystemTime>,
    /// Whether this step has changed what a [`Checkpoint`] holds.
    must_save: bool,
    /// The time of the step that is being taken, and what it has decided so far.
    now: SystemTime,
    actions: Vec<Action>,
}

impl From<&JobSpec> for Policy {
    fn from(spec: &JobSpec) -> Self {
        let lost_after = spec.silence_limit();
        let reach = if !spec.is_cluster() {
            Reach::Here
        } else if spec.detach {
            Reach::Detached { lost_after }
        } else {
            Reach::Attached { lost_after }
        };
        Self {
            max_restarts: spec.max_restarts,
            grace: spec.supervisor_config().grace,
            timeout: spec.time_limit(),
            reach,
            has_spares: !spec.spares.is_empty(),
            hang_limits: spec.limits(),
        }
    }
}

impl Policy {
    /// What the servers of a cluster job do when they do not hear this coordinator.
    pub fn stop_rules(&self) -> StopRules {
        StopRules {
            needs_connection: !self.reach.is_detached(),
            lease: self.lease(),
            time_limit: self.timeout,
        }
    }

    fn lease(&self) -> Option<Duration> {
        if self.has_spares { self.reach.lost_after() } else { None }
    }
}

impl Reach {
    pub fn lost_after(self) -> Option<Duration> {
        match self {
            Self::Here => None,
            Self::Attached { lost_after } | Self::Detached { lost_after } => Some(lost_after),
        }
    }

    /// The time between two heartbeats.
    pub fn beat(self) -> Option<Duration> {
        self.lost_after().map(|lost_after| (lost_after / 4).min(Duration::from_secs(2)))
    }

    fn is_detached(self) -> bool {
        matches!(self, Self::Detached { .. })
    }
}

impl Coordinator {
    /// Nothing happens until the first `Tick`.
    pub fn new(
        now: SystemTime,
        policy: Policy,
        hosts: &BTreeMap<usize, String>,
        spares: &[String],
    ) -> Self {
        Self {
            policy,
            servers: hosts
                .iter()
                .map(|(index, host)| (*index, ServerState::new(host, now)))
                .collect(),
            phase: Phase::Preparing,
            since: now,
            attempt: 0,
            first_start: None,
            last_start: now,
            quick_failures: 0,
            listening_since: now,
            last_review: now,
            last_contact_review: now,
            refusal: None,
            evidence: Evidence::default(),
            hang_state: HangState::default(),
            spare_pool: SparePool::new(spares),
            instances: Instances::default(),
            has_replanned: false,
            woke_at: None,
            must_save: false,
            now,
            actions: Vec::new(),
        }
    }

    pub fn step(&mut self, now: SystemTime, input: Input) -> Vec<Action> {
        if matches!(self.phase, Phase::Over) {
            return Vec::new();
        }
        self.now = now;
        self.notice_own_suspension();
        let is_from_server =
            matches!(input, Input::Event(_) | Input::Joined(..) | Input::Vacant(_));
        match input {
            // Heartbeats are most of the inputs, and decide nothing before the next tick.
            Input::Heartbeat(server, sent_at) => {
                self.server(server).last_heard = now;
                self.renew_lease(server, sent_at);
                return std::mem::take(&mut self.actions);
            }
            Input::Event(event) => self.take_event(event),
            Input::Joined(server, sent_at) => self.rejoin(server, sent_at),
            Input::Vacant(server) => self.find_vacant(server),
            Input::Closed { server, error } => self.lose_link(server, error),
            Input::Interruption(interruption) => self.interrupt(interruption),
            Input::Restart(instance) => self.restart_instance(instance),
            Input::Done(task, outcome) => self.finish_task(task, outcome),
            Input::Compared { refusal, warnings } => {
                self.refusal = refusal;
                for warning in warnings {
                    self.emit(None, EventKind::warning(warning));
                }
            }
            Input::Tick => {}
        }
        self.last_review = now;
        // Going through all servers at each server's message would take quadratic time. A tick
        // comes at every beat, which is often enough for silences and connections.
        if !is_from_server {
            self.last_contact_review = now;
            self.probe_spare();
            self.review_lost_servers();
        }
        self.review_phases();
        let is_new_phase = self.since == now;
        if !is_from_server || is_new_phase {
            self.review_links();
        }
        self.review_evictions();
        self.save_if_changed();
        std::mem::take(&mut self.actions)
    }

    /// When a `Tick` is due.
    pub fn deadline(&self) -> Option<SystemTime> {
        let own = match self.phase {
            Phase::Running => {
                let time_limit = if self.awaits_backlogs() { None } else { self.time_limit() };
                [time_limit, self.hang_deadline(), self.instances.deadline()]
                    .into_iter()
                    .flatten()
                    .min()
            }
            Phase::Pausing { until, .. } => {
                let until = until.max(self.spare_pool.old_ranks_gone_at().unwrap_or(until));
                let pause_end = (until > self.last_review).then_some(until);
                pause_end.into_iter().chain(self.time_limit()).min()
            }
            Phase::Stopping { .. } if self.is_waiting_for_leftovers() => self.time_limit(),
            Phase::Preparing | Phase::Stopping { .. } | Phase::Closing { .. } => None,
            Phase::Over => return None,
        };
        // The waits for servers are checked at every beat, which is exact enough for them.
        let beat = self.policy.reach.beat().map(|beat| self.last_contact_review + beat);
        own.into_iter().chain(beat).min()
    }

    fn review_phases(&mut self) {
        // One phase may end in the step in which it began.
        loop {
            let before = std::mem::discriminant(&self.phase);
            self.review_phase();
            if std::mem::discriminant(&self.phase) == before {
                break;
            }
        }
    }

    fn take_event(&mut self, mut event: JobEvent) {
        let Some(index) = event.server.filter(|index| self.servers.contains_key(index)) else {
            return;
        };
        self.server(index).last_heard = self.now;
        if let Some(backlog) = &mut self.server(index).backlog {
            return backlog.push(event);
        }
        let is_current = event.attempt == self.attempt;
        match &event.kind {
            // The coordinator emits the job's own `Starting`, `Stopping` and `Finished`.
            EventKind::Starting | EventKind::Finished(_) => return,
            EventKind::Stopping { cause } => {
                let has_restarts =
                    self.instances.on(index).any(|(_, own)| own.rules.max_restarts > 0);
                if matches!(cause, JobCause::Signal { .. } | JobCause::LauncherDied { .. })
                    || (has_restarts && ends_supervisor(cause, self.servers[&index].is_late))
                {
                    self.server(index).is_exiting = true;
                }
                if is_current || *cause == JobCause::Stopped {
                    self.note_cause(index, TimedCause { cause: cause.clone(), at: event.at });
                }
                return;
            }
            EventKind::Ended(end) if is_current => {
                self.server(index).work = Work::Idle;
                if !end.unkillable.is_empty() {
                    self.mark_unkillable(index);
                }
                self.publish(event);
                return self.note_early_end(index);
            }
            EventKind::InstanceChanged(status) if is_current => {
                if let Some(name) = &event.instance {
                    self.follow_instance(name, status.clone(), event.at);
                }
                return;
            }
            // The server has planned again while its ranks run. Its roster is the same.
            EventKind::Prepared(_)
                if self.has_replanned && self.servers[&index].may_run_ranks() =>
            {
                return;
            }
            EventKind::Refused(refusal)
                if self.has_replanned && self.servers[&index].may_run_ranks() =>
            {
                let warning = format!("the server keeps its earlier plan: {refusal}");
                return self.emit(Some(index), EventKind::warning(warning));
            }
            EventKind::Prepared(_) => {
                self.server(index).work = Work::Idle;
                self.server(index).is_exiting = false;
                self.finish_if_closing(index);
                event.attempt = self.attempt;
            }
            EventKind::Report(report) => return self.note_report(index, report, &event),
            &EventKind::Exited { process, exit_status: 0, .. } if is_current => {
                let at = event.at;
                self.publish(event);
                return self.note_success(index, process, at);
            }
            EventKind::Waiting { .. } if is_current => self.server(index).has_leftovers = true,
            EventKind::Refused(refusal) => return self.refuse(index, refusal.clone()),
            EventKind::Note { .. } | EventKind::Warning { .. } => event.attempt = self.attempt,
            _ => {}
        }
        self.publish(event);
    }

    fn note_report(&mut self, index: usize, report: &ServerReport, event: &JobEvent) {
        if event.attempt != self.attempt {
            return;
        }
        match report {
            ServerReport::Progress { quiet_for, has_begun } => {
                let since = quiet_for.and_then(|length| event.at.checked_sub(length));
                self.note_progress(index, since, *has_begun);
            }
            ServerReport::Stacks { samples } => self.note_samples(index, samples.clone()),
            ServerReport::Instance { restarts, news } => {
                if let Some(name) = &event.instance {
                    let input = InstanceInput::News {
                        server: index,
                        restarts: *restarts,
                        news: news.clone(),
                    };
                    self.step_instance(name, input, event.at.min(self.now));
                }
            }
            // Only a coordinator that takes over needs this, and reads it in the backlog.
            ServerReport::StopOrdered { .. } | ServerReport::Other(_) => {}
            ServerReport::LogsScanned { .. } => self.evidence.events.push(event.clone()),
        }
    }

    fn server(&mut self, index: usize) -> &mut ServerState {
        self.servers.get_mut(&index).expect("the driver connects only to the job's servers")
    }

    fn servers_where(&self, matches: impl Fn(&ServerState) -> bool) -> Vec<usize> {
        let mut indices = Vec::new();
        for (index, server) in &self.servers {
            if matches(server) {
                indices.push(*index);
            }
        }
        indices
    }

    fn all_servers(&self) -> Vec<usize> {
        self.servers.keys().copied().collect()
    }

    fn busy_servers(&self) -> Vec<usize> {
        self.servers_where(|server| server.work == Work::Busy)
    }

    fn is_any_server_busy(&self) -> bool {
        self.servers.values().any(|server| server.work == Work::Busy)
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.since = self.now;
    }

    /// An order for a server that is unreachable is given when it is back.
    fn send(&mut self, index: usize, order: Order) {
        if self.server(index).is_connected() {
            self.actions.push(Action::Send(index, order));
        }
    }

    fn emit(&mut self, server: Option<usize>, kind: EventKind) {
        let event = JobEvent { server, ..JobEvent::of_job(self.now, self.attempt, kind) };
        self.publish(event);
    }

    fn publish(&mut self, event: JobEvent) {
        remember(&mut self.evidence.events, event.clone());
        if !self.was_published(&event) {
            self.actions.push(Action::Emit(event));
        }
    }
}
