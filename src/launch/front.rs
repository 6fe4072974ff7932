//! The caller's side of a launch. It never blocks on output, so that signals always get through.

use std::fs::File;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitOptions, getpid, wait, waitpid};

use super::channel::{Channel, Report};
use super::children::{self, number};
use super::follow::Follower;
use super::signals::wait_for;
use super::supervisor::Supervisor;
use super::{Cause, Event, Exit, LaunchError, LaunchOptions, Outcome, Signals, journal, prepare};
use crate::jobs::{LockError, Locks};
use crate::plan::Plan;

/// How long after the end of the job a reader that takes nothing is waited for.
pub(crate) const STALL_PATIENCE: Duration = Duration::from_secs(8);
/// After a signal the user wants the prompt back, more than the rest of the output.
const SIGNAL_PATIENCE: Duration = Duration::from_secs(1);

/// Starts a plan's processes and supervises them until none, and no descendant of one, is left.
///
/// The first failure stops the others. SIGINT, SIGTERM, SIGHUP and SIGQUIT are passed on and end
/// the job; SIGUSR1 and SIGUSR2 are only passed on. `observer` runs on a thread of its own, and may
/// block without stalling the job.
///
/// This forks a supervisor, and takes those signals on the calling thread. Call it from the main
/// thread, before the program starts any other.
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
    observer: impl FnMut(Event) + Send + 'static,
) -> Result<Outcome, LaunchError> {
    // The one look at the environment outside `cli`: it is the one that the ranks inherit.
    prepare::check_programs(plan, std::env::var_os("PATH").as_deref())?;
    // The supervisor inherits the locks, so that they last as long as either process does.
    let (locks, warning) = take_locks(plan, options)?;
    prepare::write_files(plan)?;
    let signals = Signals::watch().map_err(LaunchError::system)?;
    let (mut supervisor_end, front_end) = Channel::pair().map_err(LaunchError::system)?;
    let strangers: Vec<Pid> = children::list().iter().map(|child| child.pid).collect();
    children::adopt_orphans(true);
    let Some(supervisor) = fork_session()? else {
        drop(supervisor_end);
        children::adopt_orphans(true);
        run_forked(|| Supervisor::new(plan, options, &signals, front_end).run(&locks));
    };
    drop(front_end);

    let started = Instant::now();
    // If this fails, dropping the channel has the supervisor kill the job.
    let follower = Follower::start(plan, &options.follow, observer).map_err(LaunchError::system)?;
    warning.into_iter().for_each(|warning| follower.send(Event::Warning(warning)));
    let Ending { outcome, record, exit } =
        relay(supervisor, &mut supervisor_end, &signals, &follower);
    let mut outcome = outcome.unwrap_or_else(|| {
        // A shell that ran `exec ranktable` leaves us its own children, and they are not ours to
        // end.
        let unkillable = children::exterminate(|pid| {
            !strangers.contains(&pid) && !children::is_in_our_session(pid)
        });
        let cause = Cause::LauncherDied(exit);
        record.inspect(|name| journal::finish_for_supervisor(options, name, plan, &cause));
        Outcome { unkillable, ..Outcome::of(cause, started.elapsed()) }
    });
    children::adopt_orphans(false);
    drop(locks);
    outcome.is_output_cut = !drain(follower, &signals, matches!(outcome.cause, Cause::Signal(_)));
    Ok(outcome)
}

/// Whether the devices are free and the logs can be written, for a job that waits for other servers
/// before it starts.
pub(crate) fn check_ready(plan: &Plan, options: &LaunchOptions) -> Result<(), LaunchError> {
    take_locks(plan, options)?;
    prepare::check_folders(plan)
}

fn take_locks(
    plan: &Plan,
    options: &LaunchOptions,
) -> Result<(Locks, Option<String>), LaunchError> {
    let Some(folder) = &options.lock_dir else { return Ok(Default::default()) };
    Locks::take(folder, &plan.locks, plan.job_id.as_str())
        .map_err(|LockError(message)| LaunchError::DeviceInUse(message))
}

/// Forks a child in a session of its own, cut off from the terminal. The parent gets its pid.
pub(super) fn fork_session() -> Result<Option<Pid>, LaunchError> {
    let null =
        File::options().read(true).write(true).open("/dev/null").map_err(LaunchError::system)?;
    // SAFETY: `launch` asks for a process of one thread, in which the child may do all that the
    // parent could.
    match unsafe { libc::fork() } {
        ..0 => Err(LaunchError::system(std::io::Error::last_os_error())),
        0 => {
            let _ = rustix::process::setsid();
            let _ = (
                rustix::stdio::dup2_stdin(&null),
                rustix::stdio::dup2_stdout(&null),
                rustix::stdio::dup2_stderr(&null),
            );
            Ok(None)
        }
        pid => Ok(Pid::from_raw(pid)),
    }
}

/// Ends a forked child without returning into its parent's code, or running its exit handlers.
pub(super) fn run_forked(work: impl FnOnce()) -> ! {
    let status = if catch_unwind(AssertUnwindSafe(work)).is_ok() { 0 } else { 125 };
    // SAFETY: _exit has no preconditions.
    unsafe { libc::_exit(status) }
}

struct Ending {
    /// `None` if the supervisor died before it could tell.
    outcome: Option<Outcome>,
    record: Option<String>,
    exit: Exit,
}

/// Passes signals down and events up, until the supervisor is gone.
fn relay(supervisor: Pid, channel: &mut Channel, signals: &Signals, follower: &Follower) -> Ending {
    let (mut outcome, mut record) = (None, None);
    loop {
        // Looked at first, so that all that it sent is in the socket by the time that we read.
        let exit = reap(supervisor);
        while let Some(report) = channel.receive() {
            match report {
                Report::Event(event) => follower.send(event),
                Report::Recorded(name) => record = Some(name),
                Report::Finished(finished) => outcome = Some(finished),
            }
        }
        if let Some(exit) = exit {
            return Ending { outcome, record, exit };
        }
        // Once the socket has closed, the exit is a moment away, and another thread might take its
        // SIGCHLD.
        wait_for(
            &[Some(signals.as_fd()), channel.source()],
            channel.is_closed().then_some(Duration::from_millis(10)),
        );
        while let Some(signal) = signals.next() {
            if signal != libc::SIGCHLD {
                channel.send(&signal);
            }
        }
    }
}

fn reap(supervisor: Pid) -> Option<Exit> {
    if number(getpid()) == 1 {
        // As a container's first process we inherit everyone's orphans, and must not leave them as
        // zombies.
        let mut reaped = std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok().flatten());
        return reaped.find(|(pid, _)| *pid == supervisor).map(|(_, status)| Exit::of(status));
    }
    match waitpid(Some(supervisor), WaitOptions::NOHANG) {
        Ok(status) => status.map(|(_, status)| Exit::of(status)),
        Err(_) => Some(Exit::Code(0)),
    }
}

/// Waits for the rest of the output while it is being taken. Returns whether all of it was.
fn drain(mut follower: Follower, signals: &Signals, is_interrupted: bool) -> bool {
    follower.finish();
    let mut deadline =
        Instant::now() + if is_interrupted { SIGNAL_PATIENCE } else { STALL_PATIENCE };
    let mut delivered = follower.delivered();
    while let Some(rest) = deadline.checked_duration_since(Instant::now()) {
        wait_for(&[Some(signals.as_fd()), Some(follower.as_fd())], Some(rest.min(SIGNAL_PATIENCE)));
        if follower.is_done() {
            return true;
        } else if signals
            .next()
            .is_some_and(|signal| !matches!(signal, libc::SIGCHLD | libc::SIGUSR1 | libc::SIGUSR2))
        {
            break;
        } else if !is_interrupted
            && std::mem::replace(&mut delivered, follower.delivered()) != delivered
        {
            deadline = Instant::now() + STALL_PATIENCE;
        }
    }
    false
}
