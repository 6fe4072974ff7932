//! The one loop of a job: inputs to the coordinator, its actions to the servers, its events to the
//! disk.

use std::os::fd::BorrowedFd;
use std::time::{Duration, SystemTime};

use log::debug;

use super::event_file::EventFile;
use super::restart_socket::{PlanCheck, RestartSocket};
use crate::event::{EventKind, JobEvent, JobOutcome, Recap, Refusal, between};
use crate::job::coordinator::{Action, Checkpoint, Coordinator, Input, SpareTask};
use crate::launch::{Interruption, Order};
use crate::plan::Revision;
use crate::spec::JobFileOrigin;
use crate::store::Journal;
use crate::sys::{clock, wait_for};

/// How a driver reaches its servers and whoever watches the job. No call waits for either.
pub(super) trait Transport {
    fn connect(&mut self, server: usize);
    fn disconnect(&mut self, server: usize);
    fn send(&mut self, server: usize, order: Order);
    /// Only a job with spares runs tasks and replaces servers.
    fn run_task(&mut self, _: SpareTask) {}
    fn replace(&mut self, _server: usize, _spare: String) {}
    /// Set in a job that has roles.
    fn job_file(&self) -> Option<&JobFileOrigin>;
    /// Has a server try to plan with a revision. `take_plan_checks` gives the answer.
    fn check_plan(&mut self, number: u64, server: usize, revision: &Revision);
    fn take_plan_checks(&mut self) -> Vec<PlanCheck>;
    /// Makes a revision a part of the job, for each server that is prepared from now on.
    fn revise(&mut self, revision: &Revision) -> Result<(), Refusal>;
    /// What a later coordinator needs, with this checkpoint in it.
    fn resume_data(&self, _: Checkpoint) -> Vec<u8> {
        Vec::new()
    }
    /// Whether this process is to end, and leave the job running.
    fn must_leave(&self) -> bool {
        false
    }
    /// The inputs that have come. Interruptions are first, so that nothing starts after one.
    fn poll(&mut self) -> Vec<Input>;
    fn publish(&mut self, events: Vec<JobEvent>);
    /// What `poll` reads from.
    fn sources(&self) -> Vec<Option<BorrowedFd<'_>>>;
    /// How long until `poll` should be called in any case.
    fn pause(&mut self) -> Option<Duration>;
    /// A warning from outside the coordinator, for the job's events.
    fn take_warning(&mut self) -> Option<EventKind> {
        None
    }
    /// The time of output on another machine, when that has moved on.
    fn take_last_output(&mut self) -> Option<SystemTime> {
        None
    }
}

/// Where a job's events are kept.
pub(super) struct EventSinks {
    pub journal: Journal,
    pub event_files: Vec<EventFile>,
    pub is_detached: bool,
}

/// All that the report of a finished job needs.
#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the command line shows it"))]
pub(crate) struct JobSummary {
    pub outcome: JobOutcome,
    pub recap: Recap,
    /// Whether some output was never delivered, because the observer did not take it in time.
    pub is_output_cut: bool,
}

struct Driver<'a, T> {
    coordinator: Coordinator,
    transport: &'a mut T,
    sinks: &'a mut EventSinks,
    restart_socket: RestartSocket,
    /// Events that have been emitted, and not yet recorded or published.
    events: Vec<JobEvent>,
    outcome: Option<JobOutcome>,
}

/// Runs the job to its end. There is no outcome if this process has left the job running.
pub(super) fn drive(
    coordinator: Coordinator,
    transport: &mut impl Transport,
    sinks: &mut EventSinks,
) -> Option<JobOutcome> {
    let events = vec![sinks.first_event()];
    let restart_socket = RestartSocket::open(sinks.journal.record(), transport.job_file());
    let mut driver =
        Driver { coordinator, transport, sinks, restart_socket, events, outcome: None };
    driver.step(Input::Tick);
    loop {
        // Orders go out before any event is written, since a disk can be slow.
        while driver.outcome.is_none() && driver.take_inputs() {}
        driver.record_and_publish();
        if driver.outcome.is_some() || driver.transport.must_leave() {
            return driver.outcome;
        }
        driver.sleep();
    }
}

impl<T: Transport> Driver<'_, T> {
    /// Gives the coordinator the inputs that have come. Returns whether there were any.
    fn take_inputs(&mut self) -> bool {
        if self.sinks.journal.is_asked_to_stop() {
            self.step(Input::Interruption(Interruption::StopAsked));
        }
        let mut inputs = self.transport.poll();
        if self.coordinator.deadline().is_some_and(|deadline| deadline <= clock::now()) {
            inputs.push(Input::Tick);
        }
        let mut has_any = !inputs.is_empty();
        for input in inputs {
            self.step(input);
        }
        for instance in self.restart_socket.serve(&self.coordinator, self.transport) {
            has_any = true;
            self.step(Input::Restart(instance));
        }
        has_any
    }

    fn step(&mut self, input: Input) {
        if !matches!(input, Input::Heartbeat(..) | Input::Tick) {
            debug!("input: {input:?}");
        }
        for action in self.coordinator.step(clock::now(), input) {
            let is_routine = matches!(
                action,
                Action::Emit(JobEvent { server: Some(_), .. }) | Action::Send(_, Order::Renew(_))
            );
            if !is_routine {
                debug!("action: {action:?}");
            }
            match action {
                Action::Connect(server) => self.transport.connect(server),
                Action::Disconnect(server) => self.transport.disconnect(server),
                Action::Send(server, order) => self.transport.send(server, order),
                Action::Run(task) => self.transport.run_task(task),
                Action::Replace { server, spare } => self.transport.replace(server, spare),
                Action::Save(checkpoint) => self.save(checkpoint),
                Action::Emit(event) => {
                    self.restart_socket.note(&event);
                    self.events.push(event);
                }
                Action::Finish(outcome) => self.outcome = Some(outcome),
            }
        }
    }

    /// If this fails, the journal tries again. Until that works, the job cannot be resumed.
    fn save(&mut self, checkpoint: Checkpoint) {
        let resume_data = self.transport.resume_data(checkpoint);
        if let Err(error) = self.sinks.journal.save_resume_data(&resume_data) {
            debug!("cannot save the resume data: {error}");
        }
    }

    fn record_and_publish(&mut self) {
        let mut events = std::mem::take(&mut self.events);
        if let Some(warning) = self.transport.take_warning() {
            let attempt = self.sinks.journal.recap().attempt;
            events.insert(0, JobEvent::of_job(clock::now(), attempt, warning));
        }
        let faults = self.sinks.write(&events);
        if let Some(at) = self.transport.take_last_output() {
            self.sinks.journal.note_output(at);
        }
        if self.outcome.is_some() || self.transport.must_leave() {
            self.sinks.close();
        }
        // The faults go first, since a command that detached the job ends at the news of its start.
        let attempt = events.last().map_or(0, |event| event.attempt);
        let faults = faults.into_iter().map(|fault| JobEvent::of_job(clock::now(), attempt, fault));
        events.splice(..0, faults);
        self.transport.publish(events);
    }

    fn sleep(&mut self) {
        let due = self.coordinator.deadline().map(|deadline| between(clock::now(), deadline));
        let event_file = self.sinks.event_files.iter().find_map(EventFile::pause);
        let pauses = [
            due,
            self.transport.pause(),
            self.sinks.journal.pause(),
            event_file,
            self.restart_socket.pause(),
        ];
        let mut sources = self.transport.sources();
        sources.push(self.sinks.journal.stop_requests());
        sources.extend(self.restart_socket.sources());
        wait_for(&sources, pauses.into_iter().flatten().min());
    }
}

impl EventSinks {
    fn first_event(&self) -> JobEvent {
        let recap = self.journal.recap();
        let kind = if recap.has_started {
            EventKind::TakenOver { pid: std::process::id() }
        } else {
            EventKind::Launched {
                job_id: self.journal.record().job_id.clone(),
                run: self.journal.run_id().to_owned(),
                is_detached: self.is_detached,
            }
        };
        JobEvent::of_job(clock::now(), recap.attempt, kind)
    }

    /// Returns what went wrong. The user's file is first, so that it is whole when `wait` returns.
    fn write(&mut self, events: &[JobEvent]) -> Vec<EventKind> {
        let unwritten = self.event_files.iter_mut().filter_map(|file| file.write(events).err());
        let mut faults: Vec<EventKind> = unwritten.map(EventKind::warning).collect();
        if let Err(fault) = self.journal.write(events) {
            faults.push(EventKind::Unrecorded { message: fault.to_string() });
        }
        faults
    }

    fn close(&mut self) {
        self.journal.close();
        for file in &mut self.event_files {
            file.finish();
        }
    }

    /// Lets the front write the `finished` event, if the supervisor has died without writing it.
    pub fn finish_for_supervisor(&mut self, event: &JobEvent) {
        for file in &mut self.event_files {
            let _ = file.write(std::slice::from_ref(event));
        }
        self.journal.finish_for_supervisor(event);
    }
}
