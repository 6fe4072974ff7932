//! The workers that a wrapper has started, found by the `RANK` and `LOCAL_RANK` that each was given.

use std::fs;

use itertools::Itertools;

use super::process_tree::{ProcessTree, is_tracker};
use crate::host::VISIBLE_DEVICES;
use crate::launch::spawn::variable;
use crate::plan::Process;
use crate::table::{PhysicalDeviceId, RankId};

pub(super) struct Worker {
    pub rank: RankId,
    pub device: Option<PhysicalDeviceId>,
    pub tree: ProcessTree,
}

/// What a process was started with. Later changes by the process itself cannot be seen.
#[derive(Clone, Default)]
struct StartVariables {
    rank: Option<u32>,
    local_rank: Option<u32>,
    world_size: Option<u32>,
    local_world_size: Option<u32>,
    visible_devices: Option<String>,
}

#[derive(Clone)]
struct Candidate {
    pid: u32,
    parent: u32,
    variables: StartVariables,
}

/// The workers of a planned process, if it is a wrapper. This call may block for as long as a
/// process in the tree does.
pub(super) fn find(process: &Process, tree: &ProcessTree) -> Vec<Worker> {
    let Some(root) = tree.pids().next() else { return Vec::new() };
    let mut found = ranks_below(root, tree);
    // A script may set RANK for the launcher, which then starts the workers.
    while let [only] = &found[..] {
        let deeper = ranks_below(only.pid, tree);
        if deeper.len() < 2 {
            break;
        }
        found = deeper;
    }
    if let [only] = &found[..]
        && !is_only_worker(only, process)
    {
        return Vec::new();
    }
    let offset = if is_job_of_its_own(&found) { process.first_worker_rank } else { 0 };
    let mut workers = Vec::new();
    for Candidate { pid, variables, .. } in found {
        let rank = match variables.rank {
            Some(rank) => rank.saturating_add(offset),
            None => process.first_worker_rank.saturating_add(variables.local_rank.unwrap_or(0)),
        };
        let device = variables.device(process);
        workers.push(Worker { rank: RankId(rank), device, tree: tree.subtree(pid) });
    }
    workers
}

/// The topmost processes below `root` that were given a rank. A data loader's process only
/// inherits its rank, and so is not among them.
fn ranks_below(root: u32, tree: &ProcessTree) -> Vec<Candidate> {
    let inherited = StartVariables::of(root).ranks();
    let mut launchers = vec![root];
    let mut found = Vec::new();
    let mut inheritors = Vec::new();
    for (pid, parent) in tree.pids_and_parents() {
        if !launchers.contains(&parent) {
            continue;
        }
        let candidate = Candidate { pid, parent, variables: StartVariables::of(pid) };
        if candidate.variables.ranks() == (None, None) {
            launchers.push(pid);
        } else if candidate.variables.ranks() == inherited {
            launchers.push(pid);
            inheritors.push(candidate);
        } else {
            found.push(candidate);
        }
    }
    // One worker may have the same ranks as its launcher. That worker is a sibling of the others.
    inheritors.retain(|own| found.iter().any(|other| other.parent == own.parent));
    found.extend(inheritors.into_iter().filter(|own| !is_tracker(own.pid)));
    found.into_iter().unique_by(|own| own.variables.ranks()).collect()
}

/// Whether the one process with another `RANK` is a worker, as on a server with one device. An
/// ordinary rank may run such a process as a helper.
fn is_only_worker(candidate: &Candidate, process: &Process) -> bool {
    let first = process.first_worker_rank;
    process.is_wrapper
        || (candidate.variables.rank == Some(first) && process.rank != Some(RankId(first)))
}

/// Whether the workers count from 0 and know of no other server. Their ranks would then repeat on
/// every server.
fn is_job_of_its_own(workers: &[Candidate]) -> bool {
    workers.iter().any(|Candidate { variables, .. }| {
        let local_size = variables.local_world_size.unwrap_or(workers.len() as u32);
        variables.rank == Some(0) && variables.world_size.is_none_or(|size| size <= local_size)
    })
}

impl StartVariables {
    fn of(pid: u32) -> Self {
        let bytes = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let mut variables = Self::default();
        for (name, value) in text.split('\0').filter_map(|entry| entry.split_once('=')) {
            match name {
                "RANK" => variables.rank = value.parse().ok(),
                "LOCAL_RANK" => variables.local_rank = value.parse().ok(),
                "WORLD_SIZE" => variables.world_size = value.parse().ok(),
                "LOCAL_WORLD_SIZE" => variables.local_world_size = value.parse().ok(),
                VISIBLE_DEVICES => variables.visible_devices = Some(value.to_owned()),
                _ => {}
            }
        }
        variables
    }

    fn ranks(&self) -> (Option<u32>, Option<u32>) {
        (self.rank, self.local_rank)
    }

    /// The worker's device, if it is known and is one of the wrapper's.
    fn device(&self, wrapper: &Process) -> Option<PhysicalDeviceId> {
        let planned = variable(wrapper, VISIBLE_DEVICES).and_then(|list| list.into_string().ok());
        let user_id = if self.visible_devices == planned {
            self.local_rank?
        } else {
            // The wrapper has chosen other visible devices for this worker.
            let own = self.visible_devices.as_ref()?.split(',').collect_vec();
            let position = if own.len() == 1 { 0 } else { self.local_rank? as usize };
            let logical_id = own.get(position)?.trim();
            planned?.split(',').position(|id| id == logical_id)? as u32
        };
        let position = wrapper.user_device_ids.iter().position(|id| id.0 == user_id)?;
        wrapper.physical_device_ids.get(position).copied()
    }
}
