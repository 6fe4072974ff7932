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

/// Jobs that have been launched, by this program or any other.
///
/// A job is named by its id, which means its latest run, or by the `run` of its
/// [`Launched`](crate::EventKind::Launched) event.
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

/// One run of a job. If the servers were asked, it is one server's part of the run.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobStatus {
    /// The job's id.
    pub job_id: String,
    /// The run's id, which tells this launch from others of the job.
    pub run: String,
    /// The server that answered, if it is not this machine.
    pub host: Option<String>,
    /// Whether the job still runs.
    pub state: JobState,
    /// When the job was launched.
    pub started_at: Option<SystemTime>,
    /// How often the job has been started again.
    pub restarts: u32,
    /// The job's exit status, once it has ended.
    pub exit_status: Option<u8>,
    /// Why the job ended, in words.
    pub cause: Option<String>,
}

/// Why [`Jobs`] could not do all that was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JobsError {
    /// No job has that name.
    #[error("there is no job {}; `ranktable status` lists them", quoted(.name))]
    #[non_exhaustive]
    Unknown {
        /// The name, as it was given.
        name: String,
    },
    /// A server did not answer, or a file could not be read or written. The rest has been done.
    #[error("{source}")]
    #[non_exhaustive]
    Incomplete {
        /// The first fault.
        source: Box<dyn Error + Send + Sync>,
        /// Any further faults.
        others: Vec<Box<dyn Error + Send + Sync>>,
    },
}

#[derive(Default)]
struct Faults(Vec<Box<dyn Error + Send + Sync>>);

impl Jobs {
    /// The jobs that this user has launched from this machine, wherever they run.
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

    /// Lists all runs, from the oldest on.
    pub fn list(&self) -> Result<Vec<JobStatus>, JobsError> {
        let mut faults = Faults::default();
        let entries = self.entries(&mut faults);
        faults.into_result(statuses(entries))
    }

    /// Ends the job, and returns when nothing of it is left. If the job was launched from this
    /// machine, that includes its coordinator and any servers that were not named.
    pub fn stop(&self, job: &str) -> Result<Vec<JobStatus>, JobsError> {
        self.with_entries(job, |entries, faults| statuses(self.stop_runs(&entries, faults)))
    }

    /// Returns when the job is over. If servers are asked, it fails unless their records prove how the
    /// whole job ended.
    pub fn wait(&self, job: &str) -> Result<Vec<JobStatus>, JobsError> {
        self.with_run(job, |run, faults| statuses(self.wait_for(&run, faults)))
    }

    /// Where the job's ranks are now.
    pub fn stacks(&self, job: &str) -> Result<Stacks, JobsError> {
        self.with_run(job, |run, faults| self.stacks_of(&run, faults))
    }

    /// Names the culprit of the job's last attempt.
    pub fn diagnose(&self, job: &str) -> Result<Diagnosis, JobsError> {
        self.with_run(job, |run, faults| {
            self.scan_run(&run, last_attempt(&run), faults).into_diagnosis(None)
        })
    }

    /// Names the culprit from any job's logs, or folders of them. What could not be read is among the
    /// notes.
    pub fn diagnose_logs(&self, paths: &[PathBuf]) -> Result<Diagnosis, JobsError> {
        let mut faults = Faults::default();
        let scanned_logs = self.scan_paths(paths, &mut faults, &mut drop);
        if scanned_logs.logs.is_empty() && scanned_logs.events.is_empty() {
            let why = scanned_logs.faults.first().map_or("no log could be read", String::as_str);
            faults.0.push(why.into());
        }
        faults.into_result(scanned_logs.into_diagnosis(None))
    }

    /// Hands over the last attempt's output in whole lines, each piece with its process's name. With
    /// `follow`, it goes on through restarts until the job ends or `take` breaks off.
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

    /// Copies the logs of all attempts into a folder for each server, and returns the copies' paths. It
    /// fails at a file that has other content.
    pub fn collect_logs(&self, job: &str, folder: &Path) -> Result<Vec<PathBuf>, JobsError> {
        self.collect(job, folder, Overwrite::Refuse)
    }

    /// As [`collect_logs`](Self::collect_logs), but replaces files that have other content.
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
