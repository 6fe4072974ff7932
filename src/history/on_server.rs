//! The runs whose ranks are on this machine.

use std::io::ErrorKind;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use crate::event::Stray;
use crate::launch::{end_orphans, orphans};
use crate::remote::AwaitRun;
use crate::spec::ANSWER_TIMEOUT;
use crate::store::{CHECK_INTERVAL, JobState, Listing, LogFinder, Part, Run, Store};
use crate::text::{list, printable, span};

const TICK: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(50);
/// How long a front is given to record the end of a supervisor that has just died.
const FRONT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long another process may hold a run's lock, to complete the record or to take the job over.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Stuck {
    #[error(
        "job {} has not ended {} after the request to stop; check whether the job's launcher (pid \
         {pid}) or the launcher's child process is suspended",
        printable(.job_id),
        span(*.waited)
    )]
    Launcher { job_id: String, pid: u32, waited: Duration },
    #[error("SIGKILL did not end {}; check `npu-smi info`", list(.0, 8))]
    Orphans(Vec<Stray>),
}

pub(crate) fn list_as_server(store: &Store) -> Vec<Listing> {
    let mut finder = LogFinder::default();
    store.local_runs().iter().map(|run| run.listing(&mut finder)).collect()
}

/// Waits until the runs are over, and lists them. The wait ends early if `on_tick` breaks.
pub(crate) fn await_as_server(
    store: &Store,
    question: &AwaitRun,
    on_tick: &mut dyn FnMut() -> ControlFlow<()>,
) -> Result<Vec<Listing>, Stuck> {
    let began = Instant::now();
    let mut runs = records_of(store, &question.run);
    // A supervisor whose files have been removed soon makes them again.
    while runs.is_empty() && began.elapsed() < CHECK_INTERVAL + TICK && on_tick().is_continue() {
        std::thread::sleep(TICK);
        runs = records_of(store, &question.run);
    }
    let asked = question.should_stop.then(|| ask_to_stop(&runs));
    let mut finder = LogFinder::default();
    let mut listings = Vec::new();
    for run in &mut runs {
        wait_for_end(run, asked, on_tick)?;
        listings.push(run.listing(&mut finder));
    }
    Ok(listings)
}

fn records_of(store: &Store, id: &str) -> Vec<Run> {
    let mut runs = store.local_runs();
    runs.retain(|run| run.id() == id);
    runs
}

/// Asks the runs to stop, and returns the time of the request.
pub(super) fn ask_to_stop(runs: &[Run]) -> Instant {
    for run in runs {
        run.ask_to_stop();
    }
    Instant::now()
}

/// Waits until the run is over. If it was `asked` to stop and its grace period is known, the wait has
/// a deadline.
pub(super) fn wait_for_end(
    run: &mut Run,
    asked: Option<Instant>,
    on_tick: &mut dyn FnMut() -> ControlFlow<()>,
) -> Result<(), Stuck> {
    // After the grace period, the servers have one time-out to end and one to release their devices.
    let limit = run.grace().map(|grace| grace + 2 * ANSWER_TIMEOUT + TICK);
    while run.is_running() && on_tick().is_continue() {
        if run.wait(TICK) {
            read_end(run);
            // A job that still runs has a new FIFO.
            if asked.is_some() {
                run.ask_to_stop();
            }
        } else if let Some(limit) = limit
            && asked.is_some_and(|asked| asked.elapsed() > limit)
        {
            return Err(Stuck::Launcher {
                job_id: run.record.job_id.clone(),
                pid: run.record.pid,
                waited: limit,
            });
        }
    }
    if is_lost_here(run) {
        let server = run.record.server_index;
        if asked.is_some() {
            stop_orphans(&run.id(), server, run.grace().unwrap_or_default(), on_tick)?;
        }
        while !orphans(&run.id(), server).is_empty() {
            if on_tick().is_break() {
                return Ok(());
            }
            std::thread::sleep(TICK);
        }
        write_locked(run, Run::complete_without_launcher);
    }
    Ok(())
}

/// Ends the processes that have outlived their launcher, and calls `on_tick` meanwhile.
pub(crate) fn stop_orphans(
    run: &str,
    server: usize,
    grace: Duration,
    on_tick: &mut dyn FnMut() -> ControlFlow<()>,
) -> Result<(), Stuck> {
    let left = std::thread::scope(|scope| {
        let stopping = scope.spawn(|| end_orphans(run, server, grace));
        while !stopping.is_finished() {
            let _ = on_tick();
            std::thread::sleep(POLL);
        }
        stopping.join().unwrap_or_default()
    });
    if left.is_empty() { Ok(()) } else { Err(Stuck::Orphans(left)) }
}

/// Reads the record of a run whose FIFO has just closed.
fn read_end(run: &mut Run) {
    let began = Instant::now();
    run.refresh();
    while is_lost_here(run) && began.elapsed() < FRONT_TIMEOUT {
        std::thread::sleep(POLL);
        run.refresh();
    }
}

/// Whether the run is lost, and has no server that could tell how it ended.
fn is_lost_here(run: &Run) -> bool {
    run.record.state == JobState::Lost && !matches!(run.part(), Part::Whole(_))
}

/// Calls `write` with the run's lock held, unless the run has changed since it was read: another
/// command may have completed its record, or a new coordinator may have taken it over.
pub(super) fn write_locked(run: &mut Run, write: impl FnOnce(&mut Run)) {
    let state = run.record.state;
    let pid = run.record.pid;
    let began = Instant::now();
    loop {
        let lock = run.lock();
        if lock.is_err() {
            run.refresh();
        }
        if run.record.state != state || run.record.pid != pid {
            return;
        }
        match lock.as_ref().map_err(std::io::Error::kind) {
            Err(ErrorKind::WouldBlock) if began.elapsed() < LOCK_TIMEOUT => {
                std::thread::sleep(POLL)
            }
            // The first release stored no event file, and its records stay as they are.
            Err(ErrorKind::WouldBlock | ErrorKind::NotFound) => return,
            // A disk that has no locks allows no new coordinator either.
            Ok(_) | Err(_) => return write(run),
        }
    }
}
