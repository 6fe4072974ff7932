//! Which rank left a process running, so that `--wait-children` can blame it for the failure.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;

use rustix::process::Pid;

use crate::plan::{Plan, Process};
use crate::sys::children;
use crate::sys::children::Descendant;

/// The position in the plan of the process that each group stems from.
#[derive(Default)]
pub(super) struct GroupOwners(HashMap<Pid, usize>);

impl GroupOwners {
    pub fn note_member(&mut self, pid: Pid, process: usize) {
        // The groups of the process's earlier run are gone.
        self.0.retain(|_, owner| *owner != process);
        self.0.insert(pid, process);
    }

    /// Finds an owner for each new group, as the process `ended` leaves its children to us. This
    /// cannot wait until a child fails, since a process that has ended has no environment to go by.
    pub fn note_new_groups(&mut self, plan: &Plan, ended: usize) {
        for descendant in children::descendants() {
            if let Some(group) = children::group_of(descendant.pid) {
                self.0.entry(group).or_insert_with(|| likeliest_owner(plan, &descendant, ended));
            }
        }
    }

    pub fn owner_of(&self, group: Pid) -> Option<usize> {
        self.0.get(&group).copied()
    }
}

/// The process with whose planned variables the descendant's agree best, else `ended`.
fn likeliest_owner(plan: &Plan, descendant: &Descendant, ended: usize) -> usize {
    let environment = descendant.environment();
    let variables: HashSet<&[u8]> = environment.split(|byte| *byte == 0).collect();
    let positions = 0..plan.processes.len();
    let best = positions
        .max_by_key(|&index| (count_shared(&plan.processes[index], &variables), index == ended));
    best.unwrap_or(ended)
}

pub(super) fn has_variables_of(process: &Process, environment: &[u8]) -> bool {
    let variables: HashSet<&[u8]> = environment.split(|byte| *byte == 0).collect();
    let mut fixed = process.env.iter().filter(|(name, _)| !name.ends_with("_RESTART_COUNT"));
    fixed.all(|(name, value)| {
        variables.contains(&[name.as_bytes(), b"=", value.as_bytes()].concat()[..])
    })
}

fn count_shared(process: &Process, variables: &HashSet<&[u8]>) -> usize {
    let planned =
        process.env.iter().map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
    planned.filter(|variable| variables.contains(variable.as_slice())).count()
}
