//! The supervisor owns a server's ranks and locks through all attempts. It does what its
//! [`ServerControl`] decides, and reports events.

use std::time::{Duration, Instant, SystemTime};

use rustix::process::Signal;

use super::attempt::{Attempt, SupervisorConfig};
use super::control::{ControlAction, ControlInput, Order, ServerControl, StopRules};
use super::error::StartError;
use super::prepare::{check_programs, write_files};
use super::roster::{roles, roster};
use super::stacks::Sampler;
use crate::event::{EventKind, JobCause, JobEvent, JobOutcome, between};
use crate::plan::Plan;
use crate::store::Locks;
use crate::sys::clock;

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
    control: ServerControl,
    running: Option<Attempt<'a>>,
    /// Why the job ends, from when that is decided until the devices are free.
    final_cause: Option<JobCause>,
    is_finished: bool,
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
            control: ServerControl::new(clock::now(), StopRules::default(), roles(plan)),
            running: None,
            final_cause: None,
            is_finished: false,
            began: Instant::now(),
            checks: Checks::Done,
            events: Vec::new(),
        }
    }

    /// For a server whose coordinator is on another machine.
    pub fn with_stop_rules(self, rules: StopRules) -> Self {
        Self { control: ServerControl::new(clock::now(), rules, roles(self.plan)), ..self }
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

    /// Uses another plan for the same devices, from the next start of each process on.
    pub fn replace_plan(&mut self, plan: Plan) -> Result<(), StartError> {
        write_files(&plan)?;
        if plan != *self.plan {
            // Running processes borrow their plan. Only a spare or a changed job file makes a new one.
            self.plan = Box::leak(Box::new(plan));
        }
        if let Some(attempt) = &mut self.running {
            attempt.replace_plan(self.plan);
        }
        self.report_prepared();
        Ok(())
    }

    /// Refuses a plan if a process that it changes could not start.
    pub fn check_plan(&self, plan: &Plan) -> Result<(), StartError> {
        let mut changed = plan.clone();
        changed.processes.retain(|process| !self.plan.processes.contains(process));
        check_programs(&changed, std::env::var_os("PATH").as_deref())
    }

    pub fn obey(&mut self, order: Order) {
        self.step(ControlInput::Order(order));
    }

    pub fn step(&mut self, input: ControlInput) {
        if let ControlInput::Order(Order::Instance { .. } | Order::Restart { .. }) = input {
            // The control must know what has become of an instance before it gives an order.
            self.pass_on_news();
        }
        for action in self.control.step(clock::now(), input) {
            match action {
                ControlAction::Report(kind) => self.report(kind),
                ControlAction::ReportInstance(instance, kind) => {
                    self.report(kind);
                    if let Some(event) = self.events.last_mut() {
                        event.name_instance(instance);
                    }
                }
                ControlAction::StartInstance { instance, restarts } => {
                    if let Some(attempt) = &mut self.running {
                        attempt.start_instance(&instance, restarts);
                    }
                }
                ControlAction::HaltInstance { instance, should_save_stacks } => {
                    match &mut self.running {
                        Some(attempt) if should_save_stacks => {
                            attempt.save_stacks_and_halt(instance)
                        }
                        Some(attempt) => attempt.halt_instance(&instance),
                        None => {}
                    }
                }
                ControlAction::Start(to_run) => {
                    let number = self.control.attempt();
                    self.running = Some(Attempt::start(self.plan, self.config, number, &to_run));
                }
                ControlAction::Stop { cause, signal } => {
                    if let Some(attempt) = &mut self.running {
                        attempt.stop(cause, Signal::from_named_raw(signal).unwrap_or(Signal::TERM));
                    }
                }
                ControlAction::Forward(Order::Prepare) => self.report_prepared(),
                ControlAction::Forward(order) => self.forward(order),
                ControlAction::Finish(cause) => self.final_cause = Some(cause),
            }
        }
    }

    fn pass_on_news(&mut self) -> bool {
        let news = self.running.as_mut().map(Attempt::take_news).unwrap_or_default();
        let has_any = !news.is_empty();
        for (instance, news) in news {
            self.step(ControlInput::Instance(instance, news));
        }
        has_any
    }

    fn forward(&mut self, order: Order) {
        let Some(attempt) = &mut self.running else { return };
        match order {
            Order::PassOn(signal) => {
                if let Some(signal) = Signal::from_named_raw(signal) {
                    attempt.pass_on(signal);
                }
            }
            Order::Dump => attempt.dump(),
            _ => {}
        }
    }

    /// Acts on whatever has happened. Returns the longest that the caller may sleep.
    pub fn advance(&mut self) -> Duration {
        let mut pause = self.advance_attempt();
        if let Some(deadline) = self.control.deadline() {
            let rest = between(clock::now(), deadline);
            if rest.is_zero() {
                self.step(ControlInput::Tick);
            }
            pause = pause.min(rest);
        }
        if let Some(rest) = self.wait_for_findings() {
            return rest;
        }
        if let Some(cause) = self.final_cause.take() {
            // The front shares the locks, and may be suspended.
            self.locks.release();
            self.config.remove_temporary_logs();
            self.report(EventKind::Finished(JobOutcome::of(cause, self.began.elapsed())));
            self.is_finished = true;
        }
        pause
    }

    fn advance_attempt(&mut self) -> Duration {
        let Some(attempt) = &mut self.running else { return Duration::MAX };
        let pause = attempt.advance();
        // The news may start or halt an instance, which then needs another call.
        let has_news = self.pass_on_news();
        if let Some(pause) = pause {
            return if has_news { Duration::ZERO } else { pause };
        }
        let Some(attempt) = &mut self.running else { return Duration::MAX };
        let cause = attempt.finish();
        self.collect_events();
        self.running = None;
        self.step(ControlInput::AttemptEnded(cause));
        Duration::MAX
    }

    pub fn report(&mut self, kind: EventKind) {
        self.collect_events();
        let attempt = self.control.attempt();
        self.events.push(JobEvent::of_server(clock::now(), attempt, self.plan.server_index, kind));
    }

    pub fn take_events(&mut self) -> Vec<JobEvent> {
        self.collect_events();
        std::mem::take(&mut self.events)
    }

    pub fn sample(&self) -> Sampler {
        self.running.as_ref().map_or_else(|| Sampler::start(Vec::new()), Attempt::sample)
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// Why the last attempt ended, if it has.
    pub fn last_cause(&self) -> Option<&JobCause> {
        self.control.last_cause()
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
        if let Some(attempt) = &mut self.running {
            self.events.append(&mut attempt.events);
        }
    }

    fn report_prepared(&mut self) {
        if let Some(fault) = &self.locks.fault {
            self.report(EventKind::warning(fault));
        }
        self.report(EventKind::Prepared(roster(self.plan)));
    }
}
