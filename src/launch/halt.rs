//! Ends the processes of one instance, and all that stems from them, while the others run on.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use super::offspring::has_variables_of;
use crate::plan::Process;
use crate::sys::children;
use crate::sys::children::{Descendant, KILL_TIMEOUT, number};

pub(super) struct Halt {
    /// Those that are known to be the instance's.
    groups: HashSet<Pid>,
    warned: HashSet<Pid>,
    kill_at: Instant,
}

pub(super) enum Headway {
    Pending,
    Done,
    /// SIGKILL has not ended all of them.
    Stuck,
}

impl Halt {
    /// `groups` are those in which its processes were started.
    pub fn new(groups: HashSet<Pid>, grace: Duration) -> Self {
        Self { groups, warned: HashSet::new(), kill_at: Instant::now() + grace }
    }

    pub fn advance(&mut self, own: &[(&Process, &File)], others: &[&Process]) -> Headway {
        let mut family = HashSet::new();
        for descendant in children::descendants() {
            let group = children::group_of(descendant.pid);
            let is_its = group.is_some_and(|group| self.groups.contains(&group))
                || family.contains(&descendant.parent())
                || (descendant.is_child && is_orphan_of(&descendant, own, others));
            if !is_its {
                continue;
            }
            family.insert(number(descendant.pid));
            self.groups.extend(group);
            if Instant::now() >= self.kill_at && descendant.is_child {
                children::signal(descendant.pid, Signal::KILL);
            } else if self.warned.insert(group.unwrap_or(descendant.pid)) {
                children::signal(descendant.pid, Signal::TERM);
                children::signal(descendant.pid, Signal::CONT);
            }
        }
        match family.is_empty() {
            true => Headway::Done,
            false if Instant::now() > self.kill_at + KILL_TIMEOUT => Headway::Stuck,
            false => Headway::Pending,
        }
    }
}

/// One that has left its group is known by the log that it writes, or else by its variables.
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
    let most = |processes: &mut dyn Iterator<Item = &Process>| {
        processes
            .filter(|process| has_variables_of(process, &environment))
            .map(|process| process.env.len())
            .max()
    };
    most(&mut own.iter().map(|(process, _)| *process)) > most(&mut others.iter().copied())
}
