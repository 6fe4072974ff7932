//! Ends the processes of one instance, and all that stems from them, while the others run on.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use super::group_owners::has_variables_of;
use crate::plan::Process;
use crate::sys::children;
use crate::sys::children::{Descendant, KILL_TIMEOUT, number};

pub(super) struct Halt {
    /// The process groups that are known to be the instance's.
    groups: HashSet<Pid>,
    signalled: HashSet<Pid>,
    kill_at: Instant,
}

pub(super) enum HaltStatus {
    Pending,
    Done,
    /// A process has survived SIGKILL.
    Stuck,
}

impl Halt {
    /// `groups` are the process groups in which the instance's processes were started.
    pub fn new(groups: HashSet<Pid>, grace: Duration) -> Self {
        Self { groups, signalled: HashSet::new(), kill_at: Instant::now() + grace }
    }

    pub fn advance(&mut self, own: &[(&Process, &File)], others: &[&Process]) -> HaltStatus {
        let mut members = HashSet::new();
        for descendant in children::descendants() {
            let group = children::group_of(descendant.pid);
            let is_member = group.is_some_and(|group| self.groups.contains(&group))
                || members.contains(&descendant.parent())
                || (descendant.is_child && is_orphan_of(&descendant, own, others));
            if !is_member {
                continue;
            }
            members.insert(number(descendant.pid));
            self.groups.extend(group);
            if Instant::now() >= self.kill_at && descendant.is_child {
                children::signal(descendant.pid, Signal::KILL);
            } else if self.signalled.insert(group.unwrap_or(descendant.pid)) {
                children::signal(descendant.pid, Signal::TERM);
                children::signal(descendant.pid, Signal::CONT);
            }
        }
        if members.is_empty() {
            HaltStatus::Done
        } else if Instant::now() > self.kill_at + KILL_TIMEOUT {
            HaltStatus::Stuck
        } else {
            HaltStatus::Pending
        }
    }
}

/// Whether an orphan that has left its group stems from one of `own`. The log that it writes tells,
/// or else its variables do.
fn is_orphan_of(orphan: &Descendant, own: &[(&Process, &File)], others: &[&Process]) -> bool {
    let identity = |file: std::fs::Metadata| file.is_file().then(|| (file.dev(), file.ino()));
    let streams =
        [1, 2].map(|stream| std::fs::metadata(format!("/proc/{}/fd/{stream}", number(orphan.pid))));
    let streams: Vec<_> = streams.into_iter().flatten().filter_map(identity).collect();
    let mut logs = own.iter().filter_map(|(_, log)| identity(log.metadata().ok()?));
    if logs.any(|log| streams.contains(&log)) {
        return true;
    }
    let environment = orphan.environment();
    let own = own.iter().map(|(process, _)| *process);
    best_match(own, &environment) > best_match(others.iter().copied(), &environment)
}

/// The most variables that one of `processes` has, of the processes that `environment` matches.
fn best_match<'p>(
    processes: impl Iterator<Item = &'p Process>,
    environment: &[u8],
) -> Option<usize> {
    let matching = processes.filter(|process| has_variables_of(process, environment));
    matching.map(|process| process.env.len()).max()
}
