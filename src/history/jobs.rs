//! [`Jobs`]: what `status`, `stop`, `wait`, `logs`, `stacks` and `diagnose` do.

use std::error::Error;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::whole_lines::WholeLines;
use super::{Entry, Fault, Listener, LogSelection, Overwrite, last_attempt, latest_run};
use crate::event::{Diagnosis, Stacks};
use crate::generate::HostEntry;
use crate::host::Machine;
use crate::remote::{LogForm, Ssh};
use crate::spec::ProcessEnv;
use crate::store::{JobState, Store};
use crate::text::quoted;

/// Lists, stops, waits for and diagnoses jobs that this program or another program has launched.
///
/// Each `job` argument is a job id or a run id. A job id means the latest run of that job. The run
/// id is the `run` field of the [`Launched`](crate::EventKind::Launched) event.
///
/// ```no_run
/// let jobs = ranktable::Jobs::here();
/// if jobs.wait("10087")?.iter().any(|part| part.exit_status != Some(0)) {
///     println!("{}", jobs.diagnose("10087")?.reason);
/// }
/// # Ok::<(), ranktable::JobsError>(())
/// ```
pub struct Jobs {
    /// This machine's records.
    pub(super) store: Store,
    /// The servers to ask instead, if the user has named any.
    pub(super) servers: Option<NamedServers>,
}

pub(super) struct NamedServers {
    pub ssh: Ssh,
    pub hosts: Vec<String>,
}

/// One run of a job. With [`Jobs::on`], each status describes one server's part of the run.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobStatus {
    /// The job's id.
    pub job_id: String,
    /// The run's id, which is different for each launch of the job.
    pub run: String,
    /// The server that answered, if it is not this machine.
    pub host: Option<String>,
    /// Whether the job still runs, or how it ended.
    pub state: JobState,
    /// When the job was launched.
    pub started_at: Option<SystemTime>,
    /// How many times the job has restarted.
    pub restarts: u32,
    /// The job's exit code, once the job has ended.
    pub exit_status: Option<u8>,
    /// Why the job ended, in words.
    pub cause: Option<String>,
}

/// Why [`Jobs`] could not do all that was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JobsError {
    /// No job or run has that id.
    #[error("there is no job {}; `ranktable status` lists the jobs", quoted(.name))]
    #[non_exhaustive]
    Unknown {
        /// The id, as it was given.
        name: String,
    },
    /// A server did not answer, or a file could not be read or written. The rest of the work was
    /// done.
    #[error("{source}")]
    #[non_exhaustive]
    Incomplete {
        /// The first error.
        source: Box<dyn Error + Send + Sync>,
        /// Any further errors.
        others: Vec<Box<dyn Error + Send + Sync>>,
    },
}

#[derive(Default)]
struct Faults(Vec<Box<dyn Error + Send + Sync>>);

impl Jobs {
    /// The jobs that this user has launched from this machine, on whichever servers they run.
    pub fn here() -> Self {
        Self::in_store(ProcessEnv::of_process(Machine::default()).store())
    }

    /// The jobs that run, or have run, on these servers.
    pub fn on(hosts: &[HostEntry], ssh: Ssh) -> Self {
        Self::here().asking(hosts.iter().map(|host| host.name.clone()).collect(), ssh)
    }

    pub(crate) fn in_store(store: Store) -> Self {
        Self { store, servers: None }
    }

    pub(crate) fn asking(self, hosts: Vec<String>, ssh: Ssh) -> Self {
        Self { servers: Some(NamedServers { ssh, hosts }), ..self }
    }

    /// Whether the jobs are found by this machine's records, and not by asking servers.
    pub(crate) fn is_local(&self) -> bool {
        self.servers.is_none()
    }

    /// Lists all runs, oldest first.
    pub fn list(&self) -> Result<Vec<JobStatus>, JobsError> {
        let mut faults = Faults::default();
        let entries = self.entries(&mut faults);
        faults.into_result(statuses(entries))
    }

    /// Stops the job, and returns when none of its processes is left. If the job was launched from
    /// this machine, this also stops the coordinator, and the servers that were not passed to
    /// [`Jobs::on`].
    pub fn stop(&self, job: &str) -> Result<Vec<JobStatus>, JobsError> {
        self.with_entries(job, |entries, faults| statuses(self.stop_runs(&entries, faults)))
    }

    /// Waits until the job has ended. With [`Jobs::on`], the call fails if the servers' records do
    /// not show how the whole job ended.
    pub fn wait(&self, job: &str) -> Result<Vec<JobStatus>, JobsError> {
        self.with_run(job, |run, faults| statuses(self.wait_for(&run, faults)))
    }

    /// Reads the stacks of the job's ranks, which show the line that each rank is at now.
    pub fn stacks(&self, job: &str) -> Result<Stacks, JobsError> {
        self.with_run(job, |run, faults| self.stacks_of(&run, faults))
    }

    /// Finds the culprit of the job's last attempt.
    pub fn diagnose(&self, job: &str) -> Result<Diagnosis, JobsError> {
        self.with_run(job, |run, faults| {
            self.scan_run(&run, last_attempt(&run), faults).into_diagnosis(None)
        })
    }

    /// Finds the culprit in the logs of any job. Each path is a log or a folder of logs. The notes
    /// of the diagnosis list the files that could not be read.
    pub fn diagnose_logs(&self, paths: &[PathBuf]) -> Result<Diagnosis, JobsError> {
        let mut faults = Faults::default();
        let scanned_logs = self.scan_paths(paths, &mut faults, &mut drop);
        if scanned_logs.logs.is_empty() && scanned_logs.events.is_empty() {
            let why = scanned_logs.faults.first().map_or("no log could be read", String::as_str);
            faults.0.push(why.into());
        }
        faults.into_result(scanned_logs.into_diagnosis(None))
    }

    /// Passes the output of the last attempt to `take`. Each call gets the name of a process and
    /// one or more whole lines. With `follow`, the calls continue through restarts, until the job
    /// ends or `take` returns `Break`.
    pub fn logs(
        &self,
        job: &str,
        follow: bool,
        mut take: impl FnMut(&str, &[u8]) -> ControlFlow<()>,
    ) -> Result<(), JobsError> {
        let selection = LogSelection::all(LogForm::Lines { tail: None, should_follow: follow });
        self.with_run(job, |run, faults| {
            let mut whole_lines = WholeLines::default();
            let _ = self.logs_of(run, selection, faults, &mut |text| {
                if let Some((source, bytes)) = text
                    && let Some(lines) = whole_lines.add(source, bytes)
                {
                    return take(&source.name, &lines);
                }
                ControlFlow::Continue(())
            });
        })
    }

    /// Copies the logs of all attempts into a folder for each server, and returns the copies'
    /// paths. The call fails if a file already exists there with different content.
    pub fn collect_logs(&self, job: &str, folder: &Path) -> Result<Vec<PathBuf>, JobsError> {
        self.collect(job, folder, Overwrite::Refuse)
    }

    /// Works like [`collect_logs`](Self::collect_logs), but replaces files that have different
    /// content.
    pub fn force_collect_logs(&self, job: &str, folder: &Path) -> Result<Vec<PathBuf>, JobsError> {
        self.collect(job, folder, Overwrite::Allow)
    }

    fn collect(
        &self,
        job: &str,
        folder: &Path,
        overwrite: Overwrite,
    ) -> Result<Vec<PathBuf>, JobsError> {
        self.with_run(job, |run, faults| {
            let selection = LogSelection::all(LogForm::Files);
            let copies = self.copy_logs(&run, &selection, folder, overwrite, faults);
            copies.unwrap_or_else(|error| {
                faults.0.push(error.into());
                Vec::new()
            })
        })
    }

    fn with_run<T>(
        &self,
        job: &str,
        work: impl FnOnce(Vec<Entry>, &mut Faults) -> T,
    ) -> Result<T, JobsError> {
        self.with_entries(job, |entries, faults| work(latest_run(entries, job), faults))
    }

    fn with_entries<T>(
        &self,
        job: &str,
        work: impl FnOnce(Vec<Entry>, &mut Faults) -> T,
    ) -> Result<T, JobsError> {
        let mut faults = Faults::default();
        let mut entries = self.entries(&mut faults);
        entries.retain(|entry| entry.listing.is_named(job));
        let result = (!entries.is_empty()).then(|| work(entries, &mut faults));
        faults.into_result(result)?.ok_or_else(|| JobsError::Unknown { name: job.to_owned() })
    }
}

fn statuses(entries: Vec<Entry>) -> Vec<JobStatus> {
    let statuses = entries.into_iter().map(|Entry { host, listing }| JobStatus {
        job_id: listing.record.job_id,
        run: listing.run,
        host,
        state: listing.record.state,
        started_at: humantime::parse_rfc3339(&listing.record.started_at).ok(),
        restarts: listing.record.restarts,
        exit_status: listing.record.exit_status,
        cause: listing.record.cause,
    });
    statuses.collect()
}

impl Faults {
    fn into_result<T>(self, result: T) -> Result<T, JobsError> {
        let mut faults = self.0.into_iter();
        match faults.next() {
            Some(source) => Err(JobsError::Incomplete { source, others: faults.collect() }),
            None => Ok(result),
        }
    }
}

impl Listener for Faults {
    fn fault(&mut self, fault: Fault) {
        // One damaged record must not stand in the way of all other jobs.
        if !matches!(fault, Fault::Unreadable(_)) {
            self.0.push(fault.into());
        }
    }
}
