//! The signal that asks an attempt's processes to end. Each group gets it once, since a second one
//! can cut a clean-up short.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::sys::children;
use crate::sys::children::Descendant;

/// A shell's new child can miss a signal: one that comes during the fork, or while the child still
/// has the shell's trap. These bound how long before and after the signal such a child is born. A
/// later one is part of a clean-up.
const MISSED_BEFORE: Duration = Duration::from_secs(1);
const MISSED_AFTER: Duration = Duration::from_millis(50);

pub(super) struct GraceSignal {
    signal: Signal,
    since: Instant,
    /// Each group, and the signal that it has been sent.
    sent: HashSet<(Pid, i32)>,
}

impl GraceSignal {
    /// To every group that holds a descendant. `members` are the plan's own processes.
    pub fn give(signal: Signal, members: &[Pid]) -> Self {
        // Looked for first, so that a group which a clean-up starts is left to finish.
        let descendants = children::descendants();
        let mut warning = Self { signal, since: Instant::now(), sent: HashSet::new() };
        for member in members {
            warning.send_once(*member, signal);
        }
        for descendant in descendants {
            let Some(group) = children::group_of(descendant.pid) else { continue };
            if warning.sent.iter().all(|(warned, _)| *warned != group) {
                warning.send_once(descendant.pid, warning.signal_for(&descendant));
            }
        }
        warning
    }

    /// To the children that have been adopted since.
    pub fn repeat(&mut self, members: &[Pid]) {
        let mut adopted = children::list();
        adopted.retain(|child| !members.contains(&child.pid));
        for child in adopted {
            let signal = self.signal_for(&child);
            self.send_once(child.pid, signal);
            let elapsed = self.since.elapsed();
            let ages = elapsed.saturating_sub(MISSED_AFTER)..elapsed + MISSED_BEFORE;
            // With no handler it would be dead, had it got its group's signal.
            if !child.catches(signal) && ages.contains(&child.age()) {
                let _ = kill_process(child.pid, signal);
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
            // A suspended process would never act on it.
            children::signal(descendant, Signal::CONT);
        }
    }
}
