//! The runs whose ranks are on this machine.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use crate::remote::AwaitRun;
use crate::spec::ANSWER_TIMEOUT;
use crate::store::{Listing, LogFinder, Run, Store};
use crate::text::{printable, span};

const TICK: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
#[error(
    "job {} has not ended {} after the order to stop; see whether its launcher (pid {pid}) or that one's \
     child is suspended",
    printable(.job_id),
    span(*.waited)
)]
pub(crate) struct Stuck {
    job_id: String,
    pid: u32,
    waited: Duration,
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
    let mut runs = store.local_runs();
    runs.retain(|run| run.id() == question.run);
    let asked = question.should_stop.then(|| ask_to_stop(&runs));
    let mut finder = LogFinder::default();
    let mut listings = Vec::new();
    for run in &mut runs {
        wait_for_end(run, asked, on_tick)?;
        listings.push(run.listing(&mut finder));
    }
    Ok(listings)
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
    while !run.wait(TICK) && on_tick().is_continue() {
        if let Some(limit) = limit
            && asked.is_some_and(|asked| asked.elapsed() > limit)
        {
            return Err(Stuck {
                job_id: run.record.job_id.clone(),
                pid: run.record.pid,
                waited: limit,
            });
        }
    }
    run.refresh();
    Ok(())
}
