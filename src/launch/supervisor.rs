//! The process that owns the ranks. It takes orders from the front, from signals and from `stop`.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::attempt::Attempt;
use super::channel::{Channel, Report};
use super::journal::Journal;
use super::signals::wait_for;
use super::{Cause, Event, Exit, LaunchOptions, Outcome, Signals};
use crate::jobs::Locks;
use crate::plan::Plan;

/// Keeps a command that fails at once from spinning, and lets the front catch up with the old logs.
pub(crate) const RESTART_PAUSE: Duration = Duration::from_secs(1);

enum Order {
    Stop(Cause, Signal),
    PassOn(Signal),
}

pub(super) struct Supervisor<'a> {
    plan: &'a Plan,
    options: &'a LaunchOptions,
    signals: &'a Signals,
    front: Channel,
    journal: Journal,
    /// Once anyone has asked for the end, there is no restart.
    is_dismissed: bool,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        plan: &'a Plan,
        options: &'a LaunchOptions,
        signals: &'a Signals,
        mut front: Channel,
    ) -> Self {
        let journal = Journal::open(plan, options).unwrap_or_else(|warning| {
            front.send(&Report::Event(Event::Warning(warning)));
            Journal::default()
        });
        if let Some(name) = journal.name() {
            front.send(&Report::Recorded(name.to_owned()));
        }
        Self { plan, options, signals, front, journal, is_dismissed: false }
    }

    pub fn run(mut self, locks: &Locks) {
        let mut count = self.options.first_attempt;
        let outcome = loop {
            let outcome = self.run_attempt(count);
            let may_restart = count < self.options.max_restarts
                && !self.is_dismissed
                && outcome.unkillable.is_empty();
            if !may_restart || !matches!(outcome.cause, Cause::Failed(_)) {
                break outcome;
            }
            self.front.send(&Report::Event(Event::Restarting(outcome)));
            if let Some(cause) = self.pause() {
                break Outcome::of(cause, Duration::ZERO);
            }
            count += 1;
        };
        // The front shares the locks, and may be suspended.
        locks.release();
        self.journal.finish(self.plan, &outcome.cause);
        self.front.send(&Report::Finished(outcome));
    }

    fn run_attempt(&mut self, count: u32) -> Outcome {
        let mut attempt = Attempt::start(self.plan, self.options, count);
        self.journal.note_start(count, &attempt.pids());
        loop {
            let pause = attempt.advance();
            for event in attempt.events.drain(..) {
                self.front.send(&Report::Event(event));
            }
            let Some(pause) = pause else { break };
            self.journal.note_exits(&attempt.exits());
            let pause = pause.min(self.journal.flush_when_due());
            for order in self.orders(pause) {
                match order {
                    Order::Stop(cause, signal) => attempt.stop(cause, signal),
                    Order::PassOn(signal) => attempt.pass_on(signal),
                }
            }
        }
        self.journal.note_exits(&attempt.exits());
        attempt.finish()
    }

    /// Waits between two attempts. Returns a cause if the job is to end instead.
    fn pause(&mut self) -> Option<Cause> {
        let deadline = Instant::now() + RESTART_PAUSE;
        while let Some(rest) = deadline.checked_duration_since(Instant::now()) {
            for order in self.orders(rest) {
                if let Order::Stop(cause, _) = order {
                    return Some(cause);
                }
            }
        }
        None
    }

    /// Sleeps until something happens, for at most `pause`.
    fn orders(&mut self, pause: Duration) -> Vec<Order> {
        wait_for(
            &[Some(self.signals.as_fd()), self.front.source(), self.journal.stop_requests()],
            Some(pause),
        );
        let signals = std::iter::from_fn(|| self.signals.next().or_else(|| self.front.receive()));
        let order = |number: i32| match Signal::from_named_raw(number)? {
            Signal::CHILD => None,
            signal @ (Signal::USR1 | Signal::USR2) => Some(Order::PassOn(signal)),
            signal => Some(Order::Stop(Cause::Signal(number), signal)),
        };
        let mut orders: Vec<Order> = signals.filter_map(order).collect();
        if self.journal.is_asked_to_stop() {
            orders.push(Order::Stop(Cause::Stopped, Signal::TERM));
        }
        if self.front.is_closed() {
            orders
                .push(Order::Stop(Cause::LauncherDied(Exit::Signal(libc::SIGKILL)), Signal::KILL));
        }
        self.is_dismissed |= orders.iter().any(|order| matches!(order, Order::Stop(..)));
        orders
    }
}
