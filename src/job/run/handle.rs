//! [`Job`]: a job that the `ranktable` binary runs for a program with threads and signals of its
//! own.

use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::event::{EventKind, Exit, JobCause, JobEvent, JobOutcome, Refusal};
use crate::files::reason;
use crate::remote::{AGENT, Build, Reply, Request};
use crate::spec::JobSpec;
use crate::sys::{Lines, Signals, clock, encode};
use crate::text::{printable, shown};

const GREETING_TIMEOUT: Duration = Duration::from_secs(30);

/// A running job. Several threads may use it at the same time.
///
/// The job runs in a child process, so the caller is never forked and keeps its signals. The job is
/// stopped, with its grace period, when this value is dropped or the caller dies.
///
/// ```no_run
/// use ranktable::{EventKind, Job, JobSpec};
///
/// let mut spec = JobSpec::default();
/// spec.command = vec!["python3".into(), "main.py".into()];
/// spec.ssh = true;
/// spec.max_restarts = 3;
/// let job = Job::start(&spec)?;
/// for event in job.events() {
///     if let EventKind::Restarting { cause, .. } = &event.kind {
///         println!("restart {}: {cause}", event.attempt);
///     }
/// }
/// assert_eq!(job.wait().exit_status, 0);
/// # Ok::<(), ranktable::JobError>(())
/// ```
#[derive(Debug)]
pub struct Job {
    history: Arc<History>,
    /// The child's standard input. A byte in this pipe, or its end, stops the job.
    lifeline: Mutex<Option<ChildStdin>>,
}

/// Why a job did not start. No process of the job is running.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JobError {
    /// The binary is missing, or cannot be run.
    #[error(
        "cannot run {}: {}; install ranktable on the PATH, or set `JobSpec::binary` to its path",
        shown(.binary),
        reason(.source)
    )]
    #[non_exhaustive]
    NoBinary {
        /// The path of the binary.
        binary: PathBuf,
        /// Why the binary could not be run.
        source: io::Error,
    },
    /// The binary was not built from the same source as this library.
    #[error(
        "{} {}, which cannot work with this library; install the same release, or set \
         `JobSpec::binary` to its path",
        shown(.binary),
        .version.as_deref().map_or("is some other program".to_owned(), |version| format!("is another build of ranktable ({})", printable(version)))
    )]
    #[non_exhaustive]
    OtherProtocol {
        /// The path of the binary.
        binary: PathBuf,
        /// The version that the binary reported. It is `None` if the binary did not answer as
        /// ranktable does.
        version: Option<String>,
    },
    /// A check failed, here or on a server.
    #[error(transparent)]
    Refused(Refusal),
}

#[derive(Debug, Default)]
struct History {
    events: Mutex<Vec<JobEvent>>,
    grown: Condvar,
}

impl Job {
    /// Starts the job. It returns when every check has passed and the first attempt is starting.
    pub fn start(spec: &JobSpec) -> Result<Self, JobError> {
        let binary = spec.binary.clone().unwrap_or_else(|| "ranktable".into());
        let no_binary = |source| JobError::NoBinary { binary: binary.clone(), source };
        let (mut child, mut lifeline, mut replies) = spawn(&binary).map_err(no_binary)?;
        let build = match replies.wait(Some(GREETING_TIMEOUT)) {
            Some(Ok(Reply::Hello(build))) => Some(build),
            _ => None,
        };
        if build != Some(Build::own()) {
            let _ = child.kill();
            let _ = child.wait();
            log::debug!("killed and reaped pid {}, which is not of this build", child.id());
            let version = build.map(|build| build.version);
            return Err(JobError::OtherProtocol { binary, version });
        }
        // If the child is gone, `read_events` reports that.
        let _ = lifeline.write_all(&encode(&Request::Run(Box::new(spec.clone()))));

        let history = Arc::new(History::default());
        let shared = Arc::clone(&history);
        std::thread::Builder::new()
            .spawn(move || read_events(child, replies, &shared))
            .map_err(no_binary)?;
        let job = Self { history, lifeline: Mutex::new(Some(lifeline)) };
        if job.events().any(|event| event.kind == EventKind::Starting) {
            return Ok(job);
        }
        Err(JobError::Refused(match job.wait().cause {
            JobCause::NotStarted(refusal) => refusal,
            cause => Refusal::new(cause),
        }))
    }

    /// Starts a job that keeps running after this program ends. It returns the name of the run,
    /// which you can pass to [`Jobs`](crate::Jobs).
    pub fn detach(spec: &JobSpec) -> Result<String, JobError> {
        let job = Self::start(&JobSpec { detach: true, ..spec.clone() })?;
        // Our child ends once the ranks have started.
        let cause = job.wait().cause;
        let run = job.events().find_map(|event| match event.kind {
            EventKind::Launched { run, .. } => Some(run),
            _ => None,
        });
        match cause {
            JobCause::NotStarted(refusal) => Err(JobError::Refused(refusal)),
            cause => run.ok_or_else(|| JobError::Refused(Refusal::new(cause))),
        }
    }

    /// Returns all events of the job, starting with the first. The iterator waits for each new
    /// event, and ends after [`EventKind::Finished`].
    ///
    /// The events do not contain the ranks' output. [`EventKind::Started`] has the path of each
    /// rank's log.
    pub fn events(&self) -> impl Iterator<Item = JobEvent> + Send + use<> {
        let history = Arc::clone(&self.history);
        (0..).map_while(move |position| history.wait_for(position))
    }

    /// Stops the job. The ranks get SIGTERM now, and SIGKILL after the grace period. This call does
    /// not wait.
    pub fn stop(&self) {
        let lifeline = self.lifeline.lock().unwrap_or_else(PoisonError::into_inner).take();
        // Closing the pipe is not enough if the caller has forked since.
        if let Some(mut lifeline) = lifeline {
            let _ = lifeline.write(b"\n");
        }
    }

    /// Waits until the job has ended, and returns its outcome.
    pub fn wait(&self) -> JobOutcome {
        let mut events = self.history.lock();
        loop {
            if let Some(outcome) = outcome_in(&events) {
                return outcome.clone();
            }
            events = self.history.grown.wait(events).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.stop();
        self.wait();
    }
}

impl History {
    fn lock(&self) -> MutexGuard<'_, Vec<JobEvent>> {
        self.events.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn push(&self, event: JobEvent) {
        self.lock().push(event);
        self.grown.notify_all();
    }

    fn wait_for(&self, position: usize) -> Option<JobEvent> {
        let is_pending =
            |events: &mut Vec<JobEvent>| events.len() <= position && outcome_in(events).is_none();
        let events = self.grown.wait_while(self.lock(), is_pending);
        events.unwrap_or_else(PoisonError::into_inner).get(position).cloned()
    }
}

fn outcome_in(events: &[JobEvent]) -> Option<&JobOutcome> {
    match &events.last()?.kind {
        EventKind::Finished(outcome) => Some(outcome),
        _ => None,
    }
}

fn spawn(binary: &Path) -> io::Result<(Child, ChildStdin, Lines)> {
    let mut command = Command::new(binary);
    command.arg(AGENT).stdin(Stdio::piped()).stdout(Stdio::piped());
    // SAFETY: the function makes only async-signal-safe calls and allocates nothing.
    let mut child = unsafe { command.pre_exec(Signals::leave_terminal) }.spawn()?;
    log::debug!("spawned {binary:?} as pid {}", child.id());
    match (child.stdin.take(), child.stdout.take()) {
        (Some(stdin), Some(stdout)) => Ok((child, stdin, Lines::new(stdout))),
        _ => Err(io::ErrorKind::BrokenPipe.into()),
    }
}

/// The last event is held back until the child has been reaped, so that `wait` leaves nothing
/// behind.
fn read_events(mut child: Child, mut replies: Lines, history: &History) {
    let mut finished = None;
    let mut attempt = 0;
    while let Some(reply) = replies.wait(None) {
        match reply {
            Ok(Reply::Event(event)) if matches!(event.kind, EventKind::Finished(_)) => {
                finished = Some(event)
            }
            Ok(Reply::Event(event)) => {
                attempt = event.attempt;
                history.push(event);
            }
            Ok(Reply::Refused(refusal)) => {
                finished = Some(finished_event(attempt, JobCause::NotStarted(refusal)));
            }
            Ok(_) | Err(_) => {}
        }
    }
    let status = child.wait().ok();
    let signal = status.and_then(|status| status.signal());
    let code = status.and_then(|status| status.code()).unwrap_or(125);
    let exit = Exit::of(code as u8, signal);
    log::debug!("reaped pid {}, which {exit}", child.id());
    let died = JobCause::launcher_died(exit);
    history.push(finished.unwrap_or_else(|| finished_event(attempt, died)));
}

fn finished_event(attempt: u32, cause: JobCause) -> JobEvent {
    let outcome = JobOutcome::of(cause, Duration::ZERO);
    JobEvent::of_job(clock::now(), attempt, EventKind::Finished(outcome))
}
