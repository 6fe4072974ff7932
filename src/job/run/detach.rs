//! A launch that outlives its caller, by running in a fork with a session of its own.

use std::os::fd::AsFd;
use std::time::Duration;

use rustix::process::{Pid, Signal};

use super::driver::JobSummary;
use crate::event::{EventKind, JobCause, JobEvent, JobOutcome, Recap, Refusal};
use crate::launch::{Interruption, StartError, Update};
use crate::sys::{Channel, Signals, Stderr, children, clock, fork_session, wait_for};

/// How far a launch has come when it returns.
#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the command line shows it"))]
pub(crate) enum Launched {
    Ended(Box<JobSummary>),
    /// Every process has started. `pid` is the launcher's.
    Detached {
        pid: u32,
        is_recorded: bool,
    },
}

impl Launched {
    fn ended(outcome: JobOutcome, recap: Recap) -> Self {
        Self::Ended(Box::new(JobSummary { outcome, recap, is_output_cut: false }))
    }
}

pub(super) type Observer = Box<dyn FnMut(Update) + Send>;

/// Returns once every process has started, or the job has ended without that.
pub(super) fn detach(
    stderr: Stderr,
    run: impl FnOnce(Observer) -> Result<JobSummary, StartError>,
    mut observer: impl FnMut(Update),
) -> Result<Launched, StartError> {
    let (launcher, mut channel) = fork_session(stderr, |caller| run_detached(caller, run))?;
    let signals = Signals::watch()?;
    let mut recap = Recap::default();
    let mut is_recorded = true;
    // If the user interrupts the launch, we wait for the job's end.
    let mut is_interrupted = false;
    while !channel.lines.is_closed() {
        wait_for(&[channel.lines.source(), Some(signals.as_fd())], None);
        is_interrupted |= pass_on_signals(&signals, launcher);
        while let Some(Ok(event)) = channel.lines.receive::<JobEvent>() {
            recap.note(&event);
            match &event.kind {
                EventKind::Unrecorded { .. } if event.server.is_none() => is_recorded = false,
                EventKind::Finished(outcome) => {
                    let outcome = outcome.clone();
                    observer(Update::Event(event));
                    return Ok(Launched::ended(outcome, recap));
                }
                _ => {}
            }
            let is_taken_over = matches!(event.kind, EventKind::TakenOver { .. });
            observer(Update::Event(event));
            if (recap.has_started_everywhere() || is_taken_over) && !is_interrupted {
                return Ok(Launched::Detached { pid: launcher.as_raw_pid() as u32, is_recorded });
            }
        }
    }
    let refusal = Refusal::new("the launcher died before the ranks had started")
        .with_cure("launch without --detach to see why");
    let outcome = JobOutcome::of(JobCause::NotStarted(refusal), Duration::ZERO);
    Ok(Launched::ended(outcome, recap))
}

/// Passes on the signals that end a job, and returns whether there was one. The launcher is our
/// unreaped child, so its pid cannot have been reused.
fn pass_on_signals(signals: &Signals, launcher: Pid) -> bool {
    let mut has_signalled = false;
    while let Some(number) = signals.next() {
        if let Some(Interruption::End(_)) = Interruption::of_signal(number)
            && let Some(signal) = Signal::from_named_raw(number)
        {
            // A detached coordinator would leave its job running at these two. SIGIO asks for a stop.
            let is_shutdown = signal == Signal::TERM || signal == Signal::HUP;
            children::signal_process(launcher, if is_shutdown { Signal::IO } else { signal });
            has_signalled = true;
        }
    }
    has_signalled
}

fn run_detached(mut caller: Channel, run: impl FnOnce(Observer) -> Result<JobSummary, StartError>) {
    let Ok(mut event_channel) = caller.try_clone() else { return };
    let ran = run(Box::new(move |update| {
        if let Update::Event(event) = update {
            event_channel.send(&event);
            event_channel.deliver(Duration::MAX);
        }
    }));
    if let Err(error) = ran {
        let outcome = JobOutcome::of(JobCause::NotStarted((&error).into()), Duration::ZERO);
        caller.send(&JobEvent::of_job(clock::now(), 0, EventKind::Finished(outcome)));
    }
}
