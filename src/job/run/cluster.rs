//! A job on every server of a table. Its driver runs here, and reaches each server through ssh.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use libc::{SIGHUP, SIGTERM};

use super::driver::{EventSinks, JobSummary, Transport, drive};
use super::event_file::EventFile;
use super::file_check::FileCheck;
use super::links::Links;
use super::notify::Notifier;
use super::restart_socket::PlanCheck;
use super::resume_data::ResumeData;
use super::swaps::{ClusterLayout, Swaps};
use crate::doctor::checks::CONTAINER_NETWORK;
use crate::event::{EventKind, JobCause, JobEvent, JobOutcome, Recap, Refusal};
use crate::host::host_name;
use crate::job::coordinator::{Checkpoint, Coordinator, Input, Policy, SpareTask};
use crate::job::prepare::ClusterPlan;
use crate::launch::{Follower, Interruption, Order, StartError, Update};
use crate::machines::server_checker::ServerChecker;
use crate::plan::{JobId, Revision};
use crate::remote::{Connections, Ssh};
use crate::spec::JobFileOrigin;
use crate::store::{Journal, Logins, Part, Record, Store};
use crate::sys::{Signals, clock};

pub(crate) struct ClusterJob {
    pub layout: ClusterLayout,
    pub job_id: JobId,
    checker: ServerChecker,
    store: Store,
}

impl ClusterJob {
    pub fn new(planned: ClusterPlan, store: Store) -> Self {
        let ClusterPlan { job_id, spec, shared: table, hosts, sourced, .. } = planned;
        let checker = ServerChecker::new(&spec, &table, &hosts);
        let layout = ClusterLayout {
            spec,
            table,
            hosts,
            old_slots: HashMap::new(),
            baselines: HashMap::new(),
            sourced,
        };
        Self { layout, job_id, checker, store }
    }

    /// Runs the job, and takes this process's signals until it is over. The process must have one
    /// thread.
    pub(super) fn run(
        self,
        observer: impl FnMut(Update) + Send + 'static,
    ) -> Result<JobSummary, StartError> {
        let ClusterLayout { spec, hosts, .. } = &self.layout;
        let policy = Policy::from(spec);
        let record = Record::starting(self.job_id.as_str(), &host_name());
        let part = Part::Whole(logins(&self.layout));
        let store = spec.probe.is_none().then_some(self.store);
        let sinks = EventSinks {
            journal: Journal::new(store, record, policy.grace, part),
            event_files: EventFile::open_all(&spec.event_files())?,
            is_detached: spec.detach,
        };
        let spares: Vec<String> = spec.spares.iter().map(|spare| spare.name.clone()).collect();
        let coordinator = Coordinator::new(clock::now(), policy, hosts, &spares);
        coordinate(coordinator, self.layout, self.checker, sinks, observer)
    }
}

fn logins(ClusterLayout { spec, hosts, .. }: &ClusterLayout) -> Logins {
    Logins {
        hosts: hosts.clone(),
        ssh_command: spec.ssh_command.clone(),
        remote_command: spec.remote_command.clone(),
        named_commands: spec.named_commands,
        container: spec.container.clone(),
        cwd: spec.cwd.clone().into(),
        is_detached: spec.detach,
    }
}

fn ssh_of(ClusterLayout { spec, hosts, .. }: &ClusterLayout) -> Ssh {
    let needs_host_network = hosts.len() > 1 && !spec.is_waived(CONTAINER_NETWORK.name);
    Ssh { cwd: Some(spec.cwd.clone()), needs_host_network, ..Ssh::from(spec) }
}

/// Runs a coordinator in this process, for a new job or for one that is taken over.
pub(super) fn coordinate(
    coordinator: Coordinator,
    layout: ClusterLayout,
    checker: ServerChecker,
    mut sinks: EventSinks,
    observer: impl FnMut(Update) + Send + 'static,
) -> Result<JobSummary, StartError> {
    let signals = Signals::watch()?;
    // A suspended command sends no heartbeat, which the servers would take for a cut network.
    // SAFETY: ignoring a signal has no preconditions.
    unsafe { libc::signal(libc::SIGTSTP, libc::SIG_IGN) };
    let follower = Follower::start(|_, _| false, observer)?;
    let connections = Connections::new(ssh_of(&layout), layout.spec.silence_limit());
    let job_id = layout.spec.job_id.clone().expect("a cluster's plan has a job id");
    let mut notifier = Notifier::new(&layout.spec, &job_id);
    notifier.free_restarts = sinks.journal.recap().free_restarts;
    let (warning_sender, warnings) = mpsc::channel();
    notifier.on_warning(move |warning| drop(warning_sender.send(warning)));
    let patience = layout.spec.patience();
    let run = sinks.journal.run_id().to_owned();
    let mut links = Links::new(layout, run, connections, follower.mailbox.clone())?;
    let recap = sinks.journal.recap().clone();
    if recap.has_started {
        links.ask_for_backlogs();
    }
    let swaps = Swaps::new(Arc::new(checker));
    let mut transport = SshTransport {
        links,
        swaps,
        file_check: (!recap.has_started).then(FileCheck::default),
        signals: &signals,
        recap,
        notifier,
        warnings,
        must_leave: false,
    };
    let outcome = drive(coordinator, &mut transport, &mut sinks);

    let SshTransport { links, recap, notifier, .. } = transport;
    let Some(outcome) = outcome else {
        notifier.finish();
        let outcome = JobOutcome::of(JobCause::Signal { signal: SIGTERM }, Duration::ZERO);
        return Ok(JobSummary { outcome, recap, is_output_cut: false });
    };
    let drainer = std::thread::Builder::new().spawn(move || links.drain_output());
    if let Some(warning) = notifier.finish() {
        let event = JobEvent::of_job(clock::now(), recap.attempt, warning);
        follower.mailbox.send(Update::Event(event));
    }
    let is_output_cut = !follower.drain(&signals, &outcome.cause, patience) || drainer.is_err();
    Ok(JobSummary { outcome, recap, is_output_cut })
}

struct SshTransport<'s> {
    links: Links,
    swaps: Swaps,
    /// `None` once the check has been made.
    file_check: Option<FileCheck>,
    signals: &'s Signals,
    recap: Recap,
    notifier: Notifier,
    warnings: mpsc::Receiver<EventKind>,
    must_leave: bool,
}

impl Transport for SshTransport<'_> {
    fn connect(&mut self, server: usize) {
        self.links.connect(server);
    }

    fn disconnect(&mut self, server: usize) {
        self.links.disconnect(server);
    }

    fn send(&mut self, server: usize, order: Order) {
        self.links.send(server, order);
    }

    fn run_task(&mut self, task: SpareTask) {
        self.swaps.start(task, &self.links.job, &self.recap);
    }

    fn replace(&mut self, server: usize, spare: String) {
        self.links.forget(server);
        self.swaps.commit(self.links.slot(server), spare, &mut self.links.job);
    }

    fn job_file(&self) -> Option<&JobFileOrigin> {
        self.links.job.spec.job_file.as_ref()
    }

    fn check_plan(&mut self, number: u64, server: usize, revision: &Revision) {
        self.links.check_plan(number, server, revision);
    }

    fn take_plan_checks(&mut self) -> Vec<PlanCheck> {
        std::mem::take(&mut self.links.plan_checks)
    }

    fn revise(&mut self, revision: &Revision) -> Result<(), Refusal> {
        revision.apply_to(&mut self.links.job.spec.roles);
        Ok(())
    }

    fn resume_data(&self, checkpoint: Checkpoint) -> Vec<u8> {
        ResumeData::encode(&self.links.job, &self.swaps.checker, checkpoint)
    }

    fn must_leave(&self) -> bool {
        self.must_leave
    }

    fn poll(&mut self) -> Vec<Input> {
        let mut inputs = Vec::new();
        let is_left_alone = self.links.job.spec.detach && self.recap.has_started;
        while let Some(signal) = self.signals.next() {
            // These two come when this machine shuts down, which is no reason to stop the others.
            if is_left_alone && matches!(signal, SIGTERM | SIGHUP) {
                self.must_leave = true;
            } else if let Some(interruption) = Interruption::of_signal(signal) {
                inputs.push(Input::Interruption(interruption));
            }
        }
        // At a shutdown ssh is signalled too, and its end says nothing of the servers.
        if !self.must_leave {
            for input in self.links.poll() {
                if let Some(check) = &mut self.file_check
                    && let Some(findings) = check.note(&input, &self.links.job)
                {
                    inputs.push(findings);
                    self.file_check = None;
                }
                inputs.push(input);
            }
            inputs.extend(self.swaps.poll(&self.recap));
        }
        inputs
    }

    fn publish(&mut self, events: Vec<JobEvent>) {
        for event in events {
            self.recap.note(&event);
            self.notifier.note(&event);
            self.links.mailbox.send(Update::Event(event));
        }
        self.links.pass_on_output();
    }

    fn sources(&self) -> Vec<Option<BorrowedFd<'_>>> {
        let mut sources = self.links.sources();
        sources.push(Some(self.signals.as_fd()));
        sources
    }

    fn pause(&mut self) -> Option<Duration> {
        self.links.pause().into_iter().chain(self.swaps.pause()).min()
    }

    fn take_warning(&mut self) -> Option<EventKind> {
        self.warnings.try_recv().ok()
    }

    fn take_last_output(&mut self) -> Option<SystemTime> {
        self.links.take_last_output()
    }
}
