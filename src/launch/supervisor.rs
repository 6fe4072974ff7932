//! Owns a server's ranks and locks through all attempts. It obeys orders and reports events.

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

/// An order that comes twice is carried out once, so that one in doubt can be sent again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Order {
    /// Plan, check and lock, and answer `prepared` or `refused`.
    Prepare,
    /// The last two serve a server that loses its coordinator.
    Start { attempt: u32, is_last: bool, time_left: Option<Duration> },
    /// It is answered by `ended`. If the attempt has not started, it never will.
    Stop { attempt: u32, signal: i32, cause: JobCause },
    /// A signal for the ranks that ends nothing.
    PassOn(i32),
    /// End one instance, which has been restarted so often, and answer `halted`.
    Halt { attempt: u32, instance: RoleInstance, restarts: u32 },
    /// Start it again.
    Resume { attempt: u32, instance: RoleInstance, restarts: u32 },
    /// Read the stacks, save them, and answer `sampled`.
    Dump,
    /// Let go of the devices, once nothing runs.
    Finish(JobCause),
}

enum SupervisorState<'a> {
    /// With the cause of the last attempt's end, if there was one.
    Idle(Option<JobCause>),
    Busy(Box<Attempt<'a>>),
    Finished,
}

/// Those that the front makes beside the job.
enum Checks {
    Pending,
    /// The job is over, and waits for them until then.
    Awaited(Instant),
    Done,
}

const CHECKS_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Supervisor<'a> {
    plan: &'a Plan,
    supervisor_config: &'a SupervisorConfig,
    locks: &'a Locks,
    state: SupervisorState<'a>,
    /// The last attempt that was started or called off.
    attempt: Option<u32>,
    /// How the job ended, once that has been said.
    verdict: Option<JobCause>,
    began: Instant,
    checks: Checks,
    events: Vec<JobEvent>,
}

impl<'a> Supervisor<'a> {
    pub fn new(plan: &'a Plan, supervisor_config: &'a SupervisorConfig, locks: &'a Locks) -> Self {
        Self {
            plan,
            supervisor_config,
            locks,
            state: SupervisorState::Idle(None),
            attempt: None,
            verdict: None,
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
            Order::Prepare => self.introduce(),
            Order::Start { attempt, .. } if self.is_new(attempt) => {
                self.attempt = Some(attempt);
                self.report(EventKind::Starting);
                self.state = SupervisorState::Busy(Box::new(Attempt::start(
                    self.plan,
                    self.supervisor_config,
                    attempt,
                )));
            }
            Order::Start { .. } => {}
            Order::Stop { attempt, cause, .. } if self.is_new(attempt) => {
                self.attempt = Some(attempt);
                self.report(EventKind::Ended(AttemptEnd::default()));
                self.state = SupervisorState::Idle(Some(cause));
            }
            Order::Stop { signal, cause, .. } => self.stop(cause, signal),
            Order::PassOn(signal) => {
                if let (SupervisorState::Busy(attempt), Some(signal)) =
                    (&self.state, Signal::from_named_raw(signal))
                {
                    attempt.pass_on(signal);
                }
            }
            Order::Halt { attempt, instance, restarts } => {
                self.busy_with(attempt).into_iter().for_each(|own| own.halt(&instance, restarts));
            }
            Order::Resume { attempt, instance, restarts } => {
                self.busy_with(attempt).into_iter().for_each(|own| own.resume(&instance, restarts));
            }
            Order::Dump => {
                if let SupervisorState::Busy(attempt) = &mut self.state {
                    attempt.dump();
                }
            }
            Order::Finish(cause) => {
                self.stop(cause.clone(), libc::SIGTERM);
                self.verdict.get_or_insert(cause);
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
        if let Some(cause) =
            self.verdict.take_if(|_| matches!(self.state, SupervisorState::Idle(_)))
        {
            // The front shares the locks, and may be suspended.
            self.locks.release();
            self.report(EventKind::Finished(JobOutcome::of(cause, self.began.elapsed())));
            self.state = SupervisorState::Finished;
        }
        Duration::MAX
    }

    pub fn report(&mut self, kind: EventKind) {
        self.collect();
        let attempt = self.attempt.unwrap_or(0);
        self.events.push(JobEvent::of_server(clock::now(), attempt, self.plan.server_index, kind));
    }

    pub fn take_events(&mut self) -> Vec<JobEvent> {
        self.collect();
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

    /// By this machine's clock.
    pub fn last_output(&self) -> Option<SystemTime> {
        let logs = self.plan.processes.iter().filter_map(|process| process.log.metadata().ok());
        logs.filter(|log| log.len() > 0).filter_map(|log| log.modified().ok()).max()
    }

    /// Whoever has asked for the end gets it at once.
    fn wait_for_findings(&mut self) -> Option<Duration> {
        if !matches!(self.verdict, Some(JobCause::Succeeded | JobCause::Failed(_))) {
            return None;
        }
        if matches!(self.checks, Checks::Pending) {
            self.checks = Checks::Awaited(Instant::now() + CHECKS_TIMEOUT);
        }
        let Checks::Awaited(deadline) = self.checks else { return None };
        deadline.checked_duration_since(Instant::now())
    }

    fn collect(&mut self) {
        if let SupervisorState::Busy(attempt) = &mut self.state {
            self.events.append(&mut attempt.events);
        }
    }

    fn busy_with(&mut self, attempt: u32) -> Option<&mut Attempt<'a>> {
        match &mut self.state {
            SupervisorState::Busy(own) if self.attempt == Some(attempt) => Some(own),
            _ => None,
        }
    }

    fn is_new(&self, attempt: u32) -> bool {
        let is_free = matches!(self.state, SupervisorState::Idle(_)) && self.verdict.is_none();
        is_free && self.attempt < Some(attempt)
    }

    fn introduce(&mut self) {
        if let Some(fault) = &self.locks.fault {
            self.report(EventKind::warning(fault));
        }
        self.report(EventKind::Prepared(roster(self.plan)));
    }
}
