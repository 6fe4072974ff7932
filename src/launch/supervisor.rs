//! The supervisor owns a server's ranks and locks through all attempts. It obeys orders and reports
//! events.

use std::time::{Duration, Instant, SystemTime};

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::attempt::{Attempt, SupervisorConfig};
use super::roster::roster;
use super::stacks::Sampler;
use crate::event::{AttemptEnd, EventKind, JobCause, JobEvent, JobOutcome};
use crate::plan::Plan;
use crate::store::Locks;
use crate::sys::clock;
use crate::table::RoleInstance;

/// What the coordinator tells a supervisor. An order that comes twice is carried out once, so an
/// order that may have been lost can be sent again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Order {
    /// Plan, check and lock, and answer `prepared` or `refused`.
    Prepare,
    /// Start an attempt. A server that loses its coordinator goes by `is_last` and `time_left`.
    Start { attempt: u32, is_last: bool, time_left: Option<Duration> },
    /// Stop an attempt, and answer `ended`. If the attempt has not started, it never will.
    Stop { attempt: u32, signal: i32, cause: JobCause },
    /// A signal for the ranks that ends nothing.
    PassOn(i32),
    /// End one instance, which has had `restarts` restarts, and report `InstanceStopped`.
    Halt { attempt: u32, instance: RoleInstance, restarts: u32 },
    /// Start a halted instance again.
    Resume { attempt: u32, instance: RoleInstance, restarts: u32 },
    /// Read the stacks, save them, and report `Stacks`.
    Dump,
    /// Let go of the devices, once nothing runs.
    Finish(JobCause),
}

enum SupervisorState<'a> {
    /// Nothing runs. This holds the cause of the last attempt's end, if there was an attempt.
    Idle(Option<JobCause>),
    Busy(Box<Attempt<'a>>),
    Finished,
}

/// The state of the checks that the front makes while the job runs.
enum Checks {
    Pending,
    /// The job is over, and waits for the checks until this time.
    Awaited(Instant),
    Done,
}

const CHECKS_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Supervisor<'a> {
    plan: &'a Plan,
    config: &'a SupervisorConfig,
    locks: &'a Locks,
    state: SupervisorState<'a>,
    /// The last attempt that was started or called off.
    attempt: Option<u32>,
    /// Why the job ends, once `Order::Finish` has come.
    final_cause: Option<JobCause>,
    began: Instant,
    checks: Checks,
    events: Vec<JobEvent>,
}

impl<'a> Supervisor<'a> {
    pub fn new(plan: &'a Plan, config: &'a SupervisorConfig, locks: &'a Locks) -> Self {
        Self {
            plan,
            config,
            locks,
            state: SupervisorState::Idle(None),
            attempt: None,
            final_cause: None,
            began: Instant::now(),
            checks: Checks::Done,
            events: Vec::new(),
        }
    }

    /// Has the job's end wait a moment for `take_findings`.
    pub fn expecting_findings(mut self, is_checked: bool) -> Self {
        self.checks = if is_checked { Checks::Pending } else { Checks::Done };
        self
    }

    pub fn take_findings(&mut self, warnings: Vec<EventKind>) {
        self.checks = Checks::Done;
        for warning in warnings {
            self.report(warning);
        }
    }

    pub fn obey(&mut self, order: Order) {
        match order {
            Order::Prepare => self.report_prepared(),
            Order::Start { attempt, .. } if self.is_new(attempt) => {
                self.attempt = Some(attempt);
                self.report(EventKind::Starting);
                let started = Attempt::start(self.plan, self.config, attempt);
                self.state = SupervisorState::Busy(Box::new(started));
            }
            Order::Start { .. } => {}
            Order::Stop { attempt, cause, .. } if self.is_new(attempt) => {
                self.attempt = Some(attempt);
                self.report(EventKind::Ended(AttemptEnd::default()));
                self.state = SupervisorState::Idle(Some(cause));
            }
            Order::Stop { signal, cause, .. } => self.stop(cause, signal),
            Order::PassOn(signal) => {
                if let SupervisorState::Busy(attempt) = &self.state
                    && let Some(signal) = Signal::from_named_raw(signal)
                {
                    attempt.pass_on(signal);
                }
            }
            Order::Halt { attempt, instance, restarts } => {
                if let Some(running) = self.running_attempt(attempt) {
                    running.halt(&instance, restarts);
                }
            }
            Order::Resume { attempt, instance, restarts } => {
                if let Some(running) = self.running_attempt(attempt) {
                    running.resume(&instance, restarts);
                }
            }
            Order::Dump => {
                if let SupervisorState::Busy(attempt) = &mut self.state {
                    attempt.dump();
                }
            }
            Order::Finish(cause) => {
                self.stop(cause.clone(), libc::SIGTERM);
                self.final_cause.get_or_insert(cause);
            }
        }
    }

    /// Ends whatever runs.
    pub fn stop(&mut self, cause: JobCause, signal: i32) {
        if let SupervisorState::Busy(attempt) = &mut self.state {
            attempt.stop(cause, Signal::from_named_raw(signal).unwrap_or(Signal::TERM));
        }
    }

    /// Acts on whatever has happened. Returns the longest that the caller may sleep.
    pub fn advance(&mut self) -> Duration {
        if let SupervisorState::Busy(attempt) = &mut self.state {
            if let Some(pause) = attempt.advance() {
                return pause;
            }
            let cause = attempt.finish();
            self.events.append(&mut attempt.events);
            self.state = SupervisorState::Idle(Some(cause));
        }
        if let Some(rest) = self.wait_for_findings() {
            return rest;
        }
        if matches!(self.state, SupervisorState::Idle(_))
            && let Some(cause) = self.final_cause.take()
        {
            // The front shares the locks, and may be suspended.
            self.locks.release();
            self.report(EventKind::Finished(JobOutcome::of(cause, self.began.elapsed())));
            self.state = SupervisorState::Finished;
        }
        Duration::MAX
    }

    pub fn report(&mut self, kind: EventKind) {
        self.collect_events();
        let attempt = self.attempt.unwrap_or(0);
        self.events.push(JobEvent::of_server(clock::now(), attempt, self.plan.server_index, kind));
    }

    pub fn take_events(&mut self) -> Vec<JobEvent> {
        self.collect_events();
        std::mem::take(&mut self.events)
    }

    pub fn sample(&self) -> Sampler {
        match &self.state {
            SupervisorState::Busy(attempt) => attempt.sample(),
            SupervisorState::Idle(_) | SupervisorState::Finished => Sampler::start(Vec::new()),
        }
    }

    pub fn is_busy(&self) -> bool {
        matches!(self.state, SupervisorState::Busy(_))
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.state, SupervisorState::Finished)
    }

    /// Why the last attempt ended, if it has.
    pub fn last_cause(&self) -> Option<&JobCause> {
        match &self.state {
            SupervisorState::Idle(cause) => cause.as_ref(),
            SupervisorState::Busy(_) | SupervisorState::Finished => None,
        }
    }

    /// When a process last wrote to its log, by this machine's clock.
    pub fn last_output(&self) -> Option<SystemTime> {
        let logs = self.plan.processes.iter().filter_map(|process| process.log.metadata().ok());
        logs.filter(|log| log.len() > 0).filter_map(|log| log.modified().ok()).max()
    }

    /// How much longer the job's end waits for the checks. A job that was told to end does not
    /// wait.
    fn wait_for_findings(&mut self) -> Option<Duration> {
        if !matches!(self.final_cause, Some(JobCause::Succeeded | JobCause::Failed(_))) {
            return None;
        }
        if matches!(self.checks, Checks::Pending) {
            self.checks = Checks::Awaited(Instant::now() + CHECKS_TIMEOUT);
        }
        let Checks::Awaited(deadline) = self.checks else { return None };
        deadline.checked_duration_since(Instant::now())
    }

    fn collect_events(&mut self) {
        if let SupervisorState::Busy(attempt) = &mut self.state {
            self.events.append(&mut attempt.events);
        }
    }

    fn running_attempt(&mut self, attempt: u32) -> Option<&mut Attempt<'a>> {
        match &mut self.state {
            SupervisorState::Busy(own) if self.attempt == Some(attempt) => Some(own),
            _ => None,
        }
    }

    fn is_new(&self, attempt: u32) -> bool {
        let is_free = matches!(self.state, SupervisorState::Idle(_)) && self.final_cause.is_none();
        is_free && self.attempt < Some(attempt)
    }

    fn report_prepared(&mut self) {
        if let Some(fault) = &self.locks.fault {
            self.report(EventKind::warning(fault));
        }
        self.report(EventKind::Prepared(roster(self.plan)));
    }
}
