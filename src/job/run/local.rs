//! A job on this machine alone. Its driver runs beside the ranks, in the supervisor's process, so
//! that a suspended front holds up no stop and no restart.

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::driver::{EventSinks, JobSummary, Transport, drive};
use super::event_file::EventFile;
use super::notify::Notifier;
use super::restart_socket::PlanCheck;
use crate::event::{EventKind, JobCause, JobEvent, JobOutcome, Recap, Refusal};
use crate::history::evidence::FailureLogScanner;
use crate::host::host_name;
use crate::job::coordinator::{Coordinator, Input, Policy};
use crate::job::prepare::{CheckedPlan, Reviser, ToolChecks};
use crate::launch::{
    Destinations, FileTask, Follower, Front, FrontLine, JobStreams, Order, Patience, Route,
    StackSocket, StartError, Supervisor, SupervisorConfig, Update, tables_of, write_files,
};
use crate::plan::{Plan, Revision};
use crate::spec::{JobFileOrigin, JobSpec};
use crate::store::{Journal, Locks, Part, Record, Store};
use crate::sys::{Mark, Signals, Stderr, clock};

/// A plan that has passed its checks, and how to run it.
pub(crate) struct LocalJob {
    pub plan: Plan,
    pub policy: Policy,
    pub supervisor_config: SupervisorConfig,
    /// The positions of the processes whose output the observer gets.
    pub followed: Vec<usize>,
    /// The supervisor inherits the locks, so that they last as long as either process does.
    pub locks: Locks,
    /// A probe has no store, since it keeps no record.
    store: Option<Store>,
    is_probe: bool,
    pub event_files: Vec<PathBuf>,
    pub is_detached: bool,
    pub checks: Option<ToolChecks>,
    notifier: Notifier,
    job_file: Option<JobFileOrigin>,
    reviser: Option<Reviser>,
    /// Set if the ranks use the launcher's standard streams.
    destinations: Option<Destinations>,
    routes: Vec<[Route; 2]>,
    patience: Patience,
}

impl LocalJob {
    pub fn new(checked: CheckedPlan, spec: &JobSpec, store: Store) -> Self {
        let CheckedPlan { plan, policy, locks, checks, reviser, .. } = checked;
        let shown = spec.shown();
        let followed = (0..plan.processes.len())
            .filter(|position| shown.includes(*position, plan.processes[*position].rank))
            .collect();
        Self {
            notifier: Notifier::new(spec, &plan.job_id),
            job_file: spec.job_file.clone(),
            reviser,
            destinations: spec.destinations,
            routes: spec.routes(&plan),
            patience: spec.patience(),
            supervisor_config: SupervisorConfig {
                tables: tables_of(&plan),
                ..spec.supervisor_config()
            },
            plan,
            policy,
            followed,
            locks,
            store: spec.probe.is_none().then_some(store),
            is_probe: spec.probe.is_some(),
            event_files: spec.event_files(),
            is_detached: spec.detach,
            checks,
        }
    }

    /// Puts this process's name and the run's mark in the locks, and makes the plan's folders and
    /// files.
    pub(crate) fn claim(&mut self, run: &str) -> Result<(), StartError> {
        let mark = Mark::of(run, self.plan.server_index);
        self.supervisor_config.mark = Some(mark);
        self.locks.name_holder(self.plan.job_id.as_str(), mark);
        if self.is_probe
            && let Some(folder) = self.plan.processes.first().and_then(|first| first.log.parent())
        {
            // This fails if the folder exists, so only a folder of this job's is ever removed.
            let created = DirBuilder::new().mode(0o700).create(folder);
            created.map_err(|error| FileTask::CreateFolder.failed(folder, error))?;
            self.supervisor_config.temporary_logs = Some(folder.to_owned());
        }
        let written = write_files(&self.plan);
        if written.is_err() {
            self.supervisor_config.remove_temporary_logs();
        }
        written
    }

    /// Makes the ranks' standard streams with `open`, if the ranks use those of the launcher.
    pub(crate) fn open_streams(
        &mut self,
        open: fn(&Plan, Destinations, Vec<[Route; 2]>) -> std::io::Result<JobStreams>,
    ) -> Result<(), StartError> {
        if let Some(destinations) = self.destinations {
            let streams = open(&self.plan, destinations, self.routes.clone())?;
            self.supervisor_config.streams = Some(Arc::new(streams));
        }
        Ok(())
    }

    pub(crate) fn supervisor(&self) -> Supervisor<'_> {
        Supervisor::new(&self.plan, &self.supervisor_config, &self.locks)
            .expecting_findings(self.checks.is_some())
    }

    pub(crate) fn journal(&self, part: Part) -> Journal {
        let record = Record::starting(self.plan.job_id.as_str(), &host_name());
        Journal::new(self.store.clone(), record, self.supervisor_config.grace, part)
    }

    /// Runs the job, and takes this process's signals until it is over. The process must have one
    /// thread.
    pub(crate) fn run(
        mut self,
        observer: impl FnMut(Update) + Send + 'static,
    ) -> Result<JobSummary, StartError> {
        let journal = self.journal(Part::Alone);
        self.claim(journal.run_id())?;
        self.open_streams(JobStreams::of_this_process)?;
        let event_files = EventFile::open_all(&self.event_files)?;
        let mut sinks = EventSinks { journal, event_files, is_detached: self.is_detached };
        let signals = Signals::watch()?;
        let began = Instant::now();
        let mut front =
            Front::fork(&signals, Stderr::Trace, |line| self.supervise(line, &mut sinks))?;

        let checks = self.checks.take().map(|checks| checks.start(&front));
        // If this fails, dropping the front has the supervisor kill the job.
        let followed = self.followed.clone();
        let follower = Follower::start(move |process, _| followed.contains(&process), observer)?;
        if let Some(streams) = &self.supervisor_config.streams {
            follower.mailbox.follow_spool(self.plan.server_index, streams.spool_reader()?);
        }
        let mut notifier = self.notifier;
        if let Ok(sender) = front.findings_sender() {
            notifier.on_warning(move |warning| sender.deliver(vec![warning]));
        }
        let mut recap = Recap::default();
        let mut outcome = None;
        let exit = front.relay(|event| {
            recap.note(&event);
            notifier.note(&event);
            if let EventKind::Finished(finished) = &event.kind {
                outcome = Some(finished.clone());
            }
            follower.mailbox.send(Update::Event(event));
        });
        let outcome = if let Some(outcome) = outcome {
            outcome
        } else {
            recap.ends.entry(self.plan.server_index).or_default().unkillable = front.clean_up();
            self.supervisor_config.remove_temporary_logs();
            let outcome = JobOutcome::of(JobCause::launcher_died(exit), began.elapsed());
            let event =
                JobEvent::of_job(clock::now(), recap.attempt, EventKind::Finished(outcome.clone()));
            sinks.finish_for_supervisor(&event);
            notifier.note(&event);
            follower.mailbox.send(Update::Event(event));
            outcome
        };
        if let Some(checks) = checks {
            checks.end(&front);
        }
        drop(front);
        drop(self.locks);
        if let Some(warning) = notifier.finish() {
            let event = JobEvent::of_job(clock::now(), recap.attempt, warning);
            follower.mailbox.send(Update::Event(event));
        }
        let is_output_cut = !follower.drain(&signals, &outcome.cause, self.patience);
        Ok(JobSummary { outcome, recap, is_output_cut })
    }

    fn supervise(&self, front: FrontLine<'_>, sinks: &mut EventSinks) {
        let index = self.plan.server_index;
        let hosts = BTreeMap::from([(index, self.plan.server_id.clone())]);
        let mut transport = InProcess {
            index,
            supervisor: self.supervisor(),
            log_scanner: FailureLogScanner::default(),
            stack_socket: StackSocket::open(sinks.journal.record()),
            front,
            job_file: self.job_file.as_ref(),
            reviser: self.reviser.clone(),
            plan_checks: Vec::new(),
            must_report_vacant: false,
            pause: Duration::MAX,
        };
        drive(Coordinator::new(clock::now(), self.policy, &hosts, &[]), &mut transport, sinks);
        // A suspended front still gets its report.
        transport.front.channel.deliver(Duration::MAX);
    }
}

struct InProcess<'a> {
    index: usize,
    supervisor: Supervisor<'a>,
    log_scanner: FailureLogScanner,
    stack_socket: StackSocket,
    front: FrontLine<'a>,
    job_file: Option<&'a JobFileOrigin>,
    reviser: Option<Reviser>,
    plan_checks: Vec<PlanCheck>,
    /// Whether the coordinator has connected, and still waits for `Input::Vacant`.
    must_report_vacant: bool,
    pause: Duration,
}

impl InProcess<'_> {
    /// The plan with a revision, and what it was made from. Nothing is changed yet.
    fn try_revision(&self, revision: &Revision) -> Result<(Plan, Reviser), Refusal> {
        let mut reviser =
            self.reviser.clone().ok_or_else(|| Refusal::new("the job has no roles"))?;
        let plan = reviser.revise(revision).map_err(|error| error.refusal())?;
        self.supervisor.check_plan(&plan).map_err(|error| Refusal::from(&error))?;
        Ok((plan, reviser))
    }
}

impl Transport for InProcess<'_> {
    fn connect(&mut self, _: usize) {
        self.must_report_vacant = true;
    }

    fn disconnect(&mut self, _: usize) {}

    fn send(&mut self, _: usize, order: Order) {
        self.supervisor.obey(order);
    }

    fn job_file(&self) -> Option<&JobFileOrigin> {
        self.job_file
    }

    fn check_plan(&mut self, number: u64, server: usize, revision: &Revision) {
        let refusal = self.try_revision(revision).err();
        self.plan_checks.push(PlanCheck { number, server, refusal });
    }

    fn take_plan_checks(&mut self) -> Vec<PlanCheck> {
        std::mem::take(&mut self.plan_checks)
    }

    fn revise(&mut self, revision: &Revision) -> Result<(), Refusal> {
        let (plan, reviser) = self.try_revision(revision)?;
        self.supervisor.replace_plan(plan).map_err(|error| Refusal::from(&error))?;
        self.reviser = Some(reviser);
        Ok(())
    }

    fn poll(&mut self) -> Vec<Input> {
        let interruptions = self.front.interruptions();
        if !interruptions.is_empty() {
            // Interruptions come before any reaping. A signal to all our processes may have killed
            // a rank, which is no failure.
            return interruptions.into_iter().map(Input::Interruption).collect();
        }
        if let Some(warnings) = self.front.take_findings() {
            self.supervisor.take_findings(warnings);
        }
        self.pause = self.supervisor.advance().min(self.stack_socket.serve(&self.supervisor));
        let events = self.log_scanner.take_events(&mut self.supervisor);
        let mut inputs: Vec<Input> = events.into_iter().map(Input::Event).collect();
        if std::mem::take(&mut self.must_report_vacant) || self.supervisor.is_finished() {
            inputs.push(Input::Vacant(self.index));
        }
        inputs
    }

    fn publish(&mut self, events: Vec<JobEvent>) {
        self.front.channel.send_all(events);
    }

    fn sources(&self) -> Vec<Option<BorrowedFd<'_>>> {
        [self.front.sources(), vec![self.stack_socket.source()]].concat()
    }

    fn pause(&mut self) -> Option<Duration> {
        self.front.channel.flush().into_iter().chain([self.pause]).min()
    }
}
