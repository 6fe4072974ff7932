//! The pids below each process, by which CANN's logs of a program behind a wrapper are found.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// After the attempt's start. Each look wakes the supervisor, so there are few.
const LOOKS: [Duration; 4] = [
    Duration::from_secs(1),
    Duration::from_secs(15),
    Duration::from_secs(90),
    Duration::from_secs(600),
];
const MOST_PIDS: usize = 64;

#[derive(Default)]
pub(super) struct Lineage {
    looks: usize,
    /// By the process's position.
    pids: Vec<BTreeSet<u32>>,
}

impl Lineage {
    /// Looks, if that is due. Returns the time until the next look.
    pub fn advance(
        &mut self,
        began: Instant,
        processes: impl Iterator<Item = Option<u32>>,
    ) -> Duration {
        let due = |looks: usize| LOOKS.get(looks).map(|look| look.saturating_sub(began.elapsed()));
        if due(self.looks) == Some(Duration::ZERO) {
            self.looks += 1;
            for (position, pid) in processes.enumerate() {
                self.pids.resize_with(self.pids.len().max(position + 1), BTreeSet::new);
                self.pids[position].extend(pid.into_iter().flat_map(below));
            }
        }
        due(self.looks).unwrap_or(Duration::MAX)
    }

    pub fn take(&mut self) -> Vec<Vec<u32>> {
        std::mem::take(&mut self.pids).into_iter().map(Vec::from_iter).collect()
    }
}

/// The nearest first. Unlike a walk of all of `/proc` it is cheap, and may miss some.
fn below(root: u32) -> Vec<u32> {
    let mut family = vec![root];
    let mut next = 0;
    while let Some(pid) = family.get(next).filter(|_| family.len() < MOST_PIDS) {
        let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
        family.extend(
            children.unwrap_or_default().split(' ').filter_map(|pid| pid.parse::<u32>().ok()),
        );
        next += 1;
    }
    family.split_off(1)
}
