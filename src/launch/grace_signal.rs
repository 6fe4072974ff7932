//! The signal that asks an attempt's processes to end. Each group gets it once, since a second
//! signal can cut a clean-up short.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use crate::sys::children;
use crate::sys::children::Descendant;

/// A shell's new child can miss a signal that comes during the fork, or while the child still has
/// the shell's trap. These bound how long before and after the signal such a child is born. A later
/// child is part of a clean-up.
const MISSED_BEFORE: Duration = Duration::from_secs(1);
const MISSED_AFTER: Duration = Duration::from_millis(50);

pub(super) struct GraceSignal {
    signal: Signal,
    since: Instant,
    /// Each group, and the signal that it has been sent.
    sent: HashSet<(Pid, i32)>,
}

impl GraceSignal {
    /// Signals every group that holds a descendant. `members` are the plan's own processes.
    pub fn send(signal: Signal, members: &[Pid]) -> Self {
        // The list is made first, so that a group which a clean-up starts is left to finish.
        let descendants = children::descendants();
        let mut grace_signal = Self { signal, since: Instant::now(), sent: HashSet::new() };
        for member in members {
            grace_signal.send_once(*member, signal);
        }
        for descendant in descendants {
            let Some(group) = children::group_of(descendant.pid) else { continue };
            if grace_signal.sent.iter().all(|(signalled, _)| *signalled != group) {
                grace_signal.send_once(descendant.pid, grace_signal.signal_for(&descendant));
            }
        }
        grace_signal
    }

    /// Signals the children that have been adopted since the first signal.
    pub fn repeat(&mut self, members: &[Pid]) {
        let mut adopted = children::list();
        adopted.retain(|child| !members.contains(&child.pid));
        for child in adopted {
            let signal = self.signal_for(&child);
            self.send_once(child.pid, signal);
            let elapsed = self.since.elapsed();
            let ages = elapsed.saturating_sub(MISSED_AFTER)..elapsed + MISSED_BEFORE;
            // A child with no handler would be dead by now if it had got its group's signal.
            if !child.catches(signal) && ages.contains(&child.age()) {
                children::signal_process(child.pid, signal);
            }
        }
    }

    /// A shell starts its background jobs with SIGINT ignored.
    fn signal_for(&self, descendant: &Descendant) -> Signal {
        if descendant.ignores(self.signal) { Signal::TERM } else { self.signal }
    }

    fn send_once(&mut self, descendant: Pid, signal: Signal) {
        let group = children::group_of(descendant).unwrap_or(descendant);
        if self.sent.insert((group, signal.as_raw())) {
            children::signal(descendant, signal);
            // A suspended process would never act on the signal.
            children::signal(descendant, Signal::CONT);
        }
    }
}
