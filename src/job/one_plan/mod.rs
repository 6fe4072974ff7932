//! [`launch()`]: one plan on this machine, in the caller's own process.

mod types;

pub use types::{Cause, Event, Failure, LaunchError, LaunchOptions, Outcome};

use super::coordinator::{Policy, Reach};
use super::local::LocalJob;
use crate::event::{AttemptEnd, EventKind, Exit, JobCause, JobEvent, Recap};
use crate::host::host_name;
use crate::launch::{Manners, Output, StartError, Update, check_logs, check_programs};
use crate::plan::Plan;
use crate::store::{Locks, Store};

/// Starts a plan's processes and supervises them until none, and no descendant of one, is left.
///
/// The first failure stops the others. SIGINT, SIGTERM, SIGHUP and SIGQUIT are passed on and end
/// the job; SIGUSR1 and SIGUSR2 are only passed on. `observer` runs on a thread of its own, and may
/// block without stalling the job.
///
/// This forks a supervisor, and takes those signals on the calling thread. Call it from the main
/// thread, before the program starts any other.
///
/// [`Job::start`](crate::Job::start) has no such rule, and runs clusters too.
///
/// ```
/// use ranktable::{ClusterSpec, Host, LaunchOptions, PlanOptions, generate, launch, plan};
///
/// # let folder = tempfile::tempdir()?;
/// let table = generate(&ClusterSpec::example(1, 2))?;
/// let mut options = PlanOptions::default();
/// options.cwd = folder.path().into();
/// options.command = ["sh", "-c", "test $RANK_ID = 0 || exit 7"].map(Into::into).into();
/// let plan = plan(&table, 0, &Host::default(), &options)?;
/// let outcome = launch(&plan, &LaunchOptions::default(), |_event| {})?;
/// assert_eq!(outcome.status(), 7);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn launch(
    plan: &Plan,
    options: &LaunchOptions,
    mut observer: impl FnMut(Event) + Send + 'static,
) -> Result<Outcome, LaunchError> {
    // The ranks inherit this process's environment.
    check_programs(plan, std::env::var_os("PATH").as_deref()).map_err(refusal)?;
    check_logs(plan).map_err(refusal)?;
    let LaunchOptions { grace, max_restarts, wait_children, .. } = *options;
    let store = options.state_dir.as_ref().map(|folder| Store::new(folder, host_name()));
    let locks = match &options.lock_dir {
        Some(folder) => Locks::take(folder, &plan.locks, plan.job_id.as_str())
            .map_err(|in_use| refusal(in_use.seen_from(store.as_ref()).into()))?,
        None => Locks::default(),
    };
    let job = LocalJob {
        plan: plan.clone(),
        policy: Policy { max_restarts, grace, timeout: None, reach: Reach::Here, silence: None },
        manners: Manners { grace, wait_children, lookout: None },
        followed: options.follow.clone(),
        locks,
        store,
        event_files: Vec::new(),
        is_detached: false,
        checks: None,
    };
    let mut translator = Translator::default();
    let conclusion = job.run(move |update| {
        if let Some(event) = translator.translate(update) {
            observer(event);
        }
    });
    let conclusion = conclusion.map_err(refusal)?;
    let outcome = outcome(conclusion.outcome.cause, &conclusion.recap);
    Ok(Outcome { is_output_cut: conclusion.is_output_cut, ..outcome })
}

#[derive(Default)]
struct Translator {
    recap: Recap,
    /// Of this attempt, whether they still run or not.
    pids: Vec<u32>,
}

impl Translator {
    fn translate(&mut self, update: Update) -> Option<Event> {
        match update {
            Update::Output(Output { process, text, .. }) => Some(Event::Output { process, text }),
            Update::Event(event) => self.translate_event(event),
        }
    }

    fn translate_event(&mut self, event: JobEvent) -> Option<Event> {
        self.recap.note(&event);
        match event.kind {
            EventKind::Started { pid, .. } => {
                self.pids.push(pid);
                None
            }
            EventKind::Running => Some(Event::Started {
                attempt: event.attempt,
                pids: std::mem::take(&mut self.pids),
            }),
            EventKind::Stopping { cause } => {
                Some(Event::Stopping(translate_cause(cause, &AttemptEnd::default())))
            }
            EventKind::Waiting { strays } => Some(Event::Waiting(strays)),
            EventKind::Restarting { cause, .. } => {
                Some(Event::Restarting(outcome(cause, &self.recap)))
            }
            EventKind::Warning { message, .. } | EventKind::Unrecorded { message } => {
                Some(Event::Warning(message))
            }
            _ => None,
        }
    }
}

fn outcome(cause: JobCause, recap: &Recap) -> Outcome {
    let end = recap.ends.values().next().cloned().unwrap_or_default();
    let cause = translate_cause(cause, &end);
    let AttemptEnd { elapsed, stopped, killed, leftovers, unkillable, .. } = end;
    Outcome { cause, elapsed, stopped, killed, leftovers, unkillable, is_output_cut: false }
}

fn translate_cause(cause: JobCause, end: &AttemptEnd) -> Cause {
    match cause {
        JobCause::Succeeded => Cause::Success,
        JobCause::Failed(failure) => Cause::Failed(Failure {
            process: failure.process,
            pid: failure.pid,
            exit: failure.exit(),
            after: failure.after,
            last_lines: end.last_lines.clone(),
            error_codes: end.error_codes.clone(),
        }),
        JobCause::Signal { signal } => Cause::Signal(signal),
        JobCause::Stopped => Cause::Stopped,
        JobCause::LauncherDied { exit_status, signal } => {
            Cause::LauncherDied(Exit::of(exit_status, signal))
        }
        // Of these, a launch with no time limit and no other server meets only the first.
        JobCause::NotStarted(_)
        | JobCause::ServerLost { .. }
        | JobCause::CoordinatorLost
        | JobCause::Hung { .. }
        | JobCause::TimedOut { .. } => {
            Cause::NotStarted { message: cause.to_string(), status: cause.exit_status() }
        }
    }
}

fn refusal(error: StartError) -> LaunchError {
    let message = error.to_string();
    match error {
        StartError::NotFound { .. } => LaunchError::NotFound(message),
        StartError::NotExecutable { .. } => LaunchError::NotExecutable(message),
        StartError::DevicesInUse(_) => LaunchError::DeviceInUse(message),
        _ => LaunchError::System(message),
    }
}
