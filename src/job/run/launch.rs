//! From a [`JobSpec`](crate::JobSpec) to a job that runs: here or on a cluster, attached or not.

use std::fs::File;

use super::cluster::ClusterJob;
use super::detach::{Launched, Observer, detach};
use super::driver::JobSummary;
use super::local::LocalJob;
use super::notify::Notifier;
use crate::job::prepare::{PrepareError, Preparer, Rendezvous};
use crate::launch::{StartError, Update};
use crate::sys::Stderr;

/// A job that has passed the checks which this machine can make.
pub(crate) struct Launch {
    job: ReadyJob,
    /// For a detached job: where its trace goes.
    detached: Option<Stderr>,
    rendezvous: Option<Rendezvous>,
}

enum ReadyJob {
    Here(Box<LocalJob>),
    Cluster(Box<ClusterJob>),
}

impl Launch {
    pub fn prepare(preparer: &mut Preparer) -> Result<Self, PrepareError> {
        let spec = preparer.spec;
        if spec.detach && std::process::id() == 1 {
            return Err(PrepareError::new(
                "ranktable is the container's first process, so with --detach the container and \
                 the job would end at once",
                "leave out --detach",
            ));
        }
        Notifier::check(preparer)?;
        let store = preparer.process_env.store();
        let mut rendezvous = None;
        let job = if spec.is_cluster() {
            ReadyJob::Cluster(Box::new(ClusterJob::new(preparer.plan_cluster()?, store)))
        } else {
            let planned = preparer.plan_launch()?;
            let mut checked = preparer.check(planned)?;
            rendezvous = checked.rendezvous.take();
            ReadyJob::Here(Box::new(LocalJob::new(checked, spec, store)))
        };
        if !spec.has_command() {
            preparer.note(
                "no command was given, so each rank runs the built-in check; put your command \
                 after `--`",
            );
        }
        Ok(Self { job, rendezvous, detached: spec.detach.then(|| trace_file(preparer)) })
    }

    #[cfg(feature = "cli")]
    pub fn job_id(&self) -> &crate::plan::JobId {
        match &self.job {
            ReadyJob::Here(job) => &job.plan.job_id,
            ReadyJob::Cluster(job) => &job.job_id,
        }
    }

    /// Each server's login, by its position in the table. A job on this machine has none.
    #[cfg(feature = "cli")]
    pub fn hosts(&self) -> std::collections::BTreeMap<usize, String> {
        match &self.job {
            ReadyJob::Here(_) => Default::default(),
            ReadyJob::Cluster(job) => job.layout.hosts.clone(),
        }
    }

    /// For a caller that reports the job's end before it waits for the other launchers.
    #[cfg(feature = "cli")]
    pub fn take_rendezvous(&mut self) -> Option<Rendezvous> {
        if self.detached.is_some() { None } else { self.rendezvous.take() }
    }

    /// This process must have one thread. `observer` may block without stalling the job.
    pub fn run(
        self,
        observer: impl FnMut(Update) + Send + 'static,
    ) -> Result<Launched, StartError> {
        let Self { job, detached, rendezvous } = self;
        let run = |observer: Observer| {
            let summary = job.run(observer)?;
            if let Some(rendezvous) = rendezvous {
                rendezvous.finish(summary.outcome.exit_status, |_| {});
            }
            Ok(summary)
        };
        match detached {
            Some(stderr) => detach(stderr, run, observer),
            None => run(Box::new(observer)).map(Box::new).map(Launched::Ended),
        }
    }
}

impl ReadyJob {
    fn run(self, observer: Observer) -> Result<JobSummary, StartError> {
        match self {
            Self::Here(job) => job.run(observer),
            Self::Cluster(job) => job.run(observer),
        }
    }
}

/// A detached launcher has no terminal to trace to.
fn trace_file(preparer: &mut Preparer) -> Stderr {
    if !log::log_enabled!(log::Level::Debug) {
        return Stderr::Nowhere;
    }
    let name = format!("ranktable-trace-{}.log", std::process::id());
    let Ok(file) = File::create_new(&name) else { return Stderr::Nowhere };
    preparer.note(format!("the detached launcher writes its trace to {name}"));
    Stderr::File(file)
}
