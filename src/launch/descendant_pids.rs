//! The pids below each process, by which CANN's logs of a program behind a wrapper are found.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// When to scan, counted from the attempt's start. Scans are few, since each wakes the supervisor.
const SCAN_TIMES: [Duration; 4] = [
    Duration::from_secs(1),
    Duration::from_secs(15),
    Duration::from_secs(90),
    Duration::from_secs(600),
];
const MOST_PIDS: usize = 64;

#[derive(Default)]
pub(super) struct DescendantPids {
    scans: usize,
    /// The pids found so far, by the process's position in the plan.
    pids: Vec<BTreeSet<u32>>,
}

impl DescendantPids {
    /// Scans, if a scan is due. Returns the time until the next scan.
    pub fn advance(
        &mut self,
        began: Instant,
        processes: impl Iterator<Item = Option<u32>>,
    ) -> Duration {
        let due =
            |scans: usize| SCAN_TIMES.get(scans).map(|time| time.saturating_sub(began.elapsed()));
        if due(self.scans) == Some(Duration::ZERO) {
            self.scans += 1;
            for (position, pid) in processes.enumerate() {
                self.pids.resize_with(self.pids.len().max(position + 1), BTreeSet::new);
                self.pids[position].extend(pid.into_iter().flat_map(pids_below));
            }
        }
        due(self.scans).unwrap_or(Duration::MAX)
    }

    pub fn take(&mut self) -> Vec<Vec<u32>> {
        std::mem::take(&mut self.pids).into_iter().map(Vec::from_iter).collect()
    }
}

/// The descendants of `root`, the nearest first. This is cheaper than a walk of all of `/proc`, but
/// may miss some.
fn pids_below(root: u32) -> Vec<u32> {
    let mut tree = vec![root];
    let mut next = 0;
    while tree.len() < MOST_PIDS
        && let Some(pid) = tree.get(next)
    {
        let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
        tree.extend(
            children.unwrap_or_default().split(' ').filter_map(|pid| pid.parse::<u32>().ok()),
        );
        next += 1;
    }
    tree.split_off(1)
}
