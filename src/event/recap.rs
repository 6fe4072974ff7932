//! What a job's events add up to.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use super::{
    AttemptEnd, Diagnosis, EventKind, JobCause, JobEvent, Member, Refusal, Replacement, Roster,
    Stacks,
};

/// The job's servers, and how far its latest attempt has come on each.
#[derive(Debug, Clone, Default)]
pub(crate) struct Recap {
    pub has_started: bool,
    pub attempt: u32,
    /// The first to be heard of, once the attempt is being stopped.
    pub cause: Option<JobCause>,
    pub refused: BTreeMap<usize, Refusal>,
    pub rosters: BTreeMap<usize, Roster>,
    /// The pids of the processes that are up, by server and position.
    pub pids: BTreeMap<(usize, usize), u32>,
    pub ends: BTreeMap<usize, AttemptEnd>,
    /// What the checks of each server's machine have found.
    pub findings: Vec<(usize, String)>,
    pub diagnosis: Option<Diagnosis>,
    /// Of a silence that lasts: its start, and where the ranks were.
    pub stall: Option<(SystemTime, Stacks)>,
    /// Each with its server's position, and the last attempt that the old machine ran.
    pub replacements: Vec<(usize, u32, Replacement)>,
    /// The servers on which all processes have started.
    running: BTreeSet<usize>,
}

impl Recap {
    pub fn note(&mut self, event: &JobEvent) {
        match (&event.kind, event.server) {
            (EventKind::Starting, _) => {
                self.has_started = true;
                self.attempt = event.attempt;
                self.cause = None;
                self.diagnosis = None;
                self.stall = None;
                self.pids.clear();
                self.ends.clear();
                self.running.clear();
            }
            (EventKind::Prepared(roster), Some(server)) => {
                self.rosters.insert(server, roster.clone());
            }
            (EventKind::Refused(refusal), Some(server)) => {
                self.refused.insert(server, refusal.clone());
            }
            (EventKind::Stopping { cause }, _) => self.cause = Some(cause.clone()),
            (EventKind::Started { process, pid, .. }, Some(server)) => {
                self.pids.insert((server, *process), *pid);
            }
            (EventKind::Exited { process, .. }, Some(server)) => {
                self.pids.remove(&(server, *process));
            }
            (EventKind::Diagnosed { diagnosis }, _) => self.diagnosis = Some(*diagnosis.clone()),
            (EventKind::Stalled { silent_for, stacks, .. }, _) => {
                let since = event.at.checked_sub(*silent_for).unwrap_or(event.at);
                self.stall = Some((since, *stacks.clone()));
            }
            (EventKind::Resumed, _) => self.stall = None,
            (EventKind::Replaced(replacement), Some(server)) => {
                self.replacements.push((server, event.attempt, replacement.clone()));
                self.findings.retain(|(own, _)| *own != server);
            }
            (EventKind::Evicted { host }, _) => {
                let replacements = self.replacements.iter_mut().map(|(.., swap)| swap);
                replacements
                    .filter(|swap| swap.host == *host)
                    .for_each(|swap| swap.may_run = false);
            }
            (EventKind::Running, Some(server)) => {
                self.running.insert(server);
            }
            (EventKind::Ended(end), Some(server)) => {
                self.ends.insert(server, end.clone());
            }
            (EventKind::Warning { message, check: Some(_) }, Some(server)) => {
                self.findings.push((server, message.clone()));
            }
            _ => {}
        }
    }

    pub fn has_started_everywhere(&self) -> bool {
        !self.running.is_empty() && self.running.len() == self.rosters.len()
    }

    /// The first server on which the attempt has ended before all of its processes had started.
    #[cfg(feature = "cli")]
    pub fn not_started_on(&self) -> Option<usize> {
        self.ends.keys().copied().find(|server| !self.running.contains(server))
    }

    #[cfg(feature = "cli")]
    pub fn member(&self, server: usize, process: usize) -> Option<&Member> {
        self.rosters.get(&server)?.processes.get(process)
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.rosters.values().flat_map(|roster| &roster.processes)
    }
}
