//! From a [`JobSpec`](crate::JobSpec) to a job that runs: here or on a cluster, attached or not.

use std::fs::File;

use super::cluster::ClusterJob;
use super::detach::{Launched, Observer, detach};
use super::driver::JobSummary;
use super::local::LocalJob;
use super::notify::Notifier;
use crate::job::prepare::{PrepareError, Preparer};
use crate::launch::{StartError, Update};
use crate::sys::Stderr;

/// A job that has passed the checks which this machine can make.
pub(crate) struct Launch {
    job: ReadyJob,
    /// For a detached job: where its trace goes.
    detached: Option<Stderr>,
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
                "a container ends with its first process, and the job with it",
                "leave out --detach",
            ));
        }
        Notifier::check(preparer)?;
        let store = preparer.process_env.store();
        let job = if spec.is_cluster() {
            ReadyJob::Cluster(Box::new(ClusterJob::new(preparer.plan_cluster()?, store)))
        } else {
            let planned = preparer.plan_launch()?;
            ReadyJob::Here(Box::new(LocalJob::new(preparer.check(planned)?, spec, store)))
        };
        if !spec.has_command() {
            preparer.note(
                "no command was given, so each rank runs the built-in check; put yours after `--`",
            );
        }
        Ok(Self { job, detached: spec.detach.then(|| trace_file(preparer)) })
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

    /// This process must have one thread. `observer` may block without stalling the job.
    pub fn run(
        self,
        observer: impl FnMut(Update) + Send + 'static,
    ) -> Result<Launched, StartError> {
        match self.detached {
            Some(stderr) => detach(stderr, |observer| self.job.run(observer), observer),
            None => self.job.run(Box::new(observer)).map(Box::new).map(Launched::Ended),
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
    preparer.note(format!("the detached launcher traces to {name}"));
    Stderr::File(file)
}
