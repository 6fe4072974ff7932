//! What a job's events add up to. The job's record, its listing and the words about it all come from
//! this one fold.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_with::{As, Same, Seq};

use super::{
    AttemptEnd, Diagnosis, EventKind, InstanceStatus, JobCause, JobEvent, JobOutcome, LogFile,
    Member, Refusal, Replacement, Roster, Stacks,
};
use crate::table::RoleInstance;

/// The job's servers, and how far its latest attempt has come on each. Earlier attempts are
/// forgotten, so that a long history takes no more memory.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Recap {
    pub has_started: bool,
    pub attempt: u32,
    /// How many of the restarts `--max-restarts` does not count.
    pub free_restarts: u32,
    /// The first cause that was heard of, once the attempt is being stopped.
    pub cause: Option<JobCause>,
    pub refused: BTreeMap<usize, Refusal>,
    pub rosters: BTreeMap<usize, Roster>,
    /// The rosters as the attempt began. A spare may since have been prepared for the next attempt.
    pub attempt_rosters: BTreeMap<usize, Roster>,
    /// The processes that have started or wait to start, by server and position.
    #[serde(with = "As::<Seq<(Same, Same)>>")]
    pub processes: BTreeMap<(usize, usize), ProcessState>,
    #[serde(with = "As::<Seq<(Same, Same)>>")]
    pub instances: BTreeMap<RoleInstance, InstanceStatus>,
    pub ends: BTreeMap<usize, AttemptEnd>,
    /// What the checks of each server's machine have found.
    pub findings: Vec<(usize, String)>,
    pub diagnosis: Option<Diagnosis>,
    /// While the job makes no progress: since when, and where the ranks were.
    pub stall: Option<(SystemTime, Stacks)>,
    pub replacements: Vec<ReplacedServer>,
    /// The servers that the coordinator does not hear, each with the reason.
    pub silences: BTreeMap<usize, String>,
    /// When and how the job ended. A server that answers later is taken out of `unreached`.
    pub finished: Option<(SystemTime, JobOutcome)>,
    /// The servers on which all processes have started.
    running: BTreeSet<usize>,
}

/// What one process has done in the latest attempt.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct ProcessState {
    pub pid: Option<u32>,
    pub exit_status: Option<u8>,
    pub log: Option<LogFile>,
    /// The command that must succeed before the process starts.
    pub waits_for: Option<Vec<String>>,
    /// How often the process's instance has been restarted alone.
    pub restarts: u32,
}

/// A server that a spare has replaced.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ReplacedServer {
    pub server: usize,
    /// The last attempt that the old machine ran.
    pub last_attempt: u32,
    /// Whether the spare went on with that attempt.
    pub is_within_attempt: bool,
    pub replacement: Replacement,
}

impl Recap {
    pub fn note(&mut self, event: &JobEvent) {
        self.free_restarts += u32::from(event.kind.is_free_restart());
        match &event.kind {
            EventKind::Starting => {
                self.has_started = true;
                self.attempt = event.attempt;
                self.attempt_rosters = self.rosters.clone();
                self.cause = None;
                self.diagnosis = None;
                self.stall = None;
                self.processes.clear();
                self.instances.clear();
                self.ends.clear();
                self.running.clear();
            }
            EventKind::Stopping { cause } => self.cause = Some(cause.clone()),
            EventKind::Diagnosed { diagnosis } => self.diagnosis = Some(*diagnosis.clone()),
            EventKind::Stalled { silent_for, stacks, .. } => {
                let since = event.at.checked_sub(*silent_for).unwrap_or(event.at);
                self.stall = Some((since, *stacks.clone()));
            }
            EventKind::Resumed | EventKind::TakenOver { .. } => self.stall = None,
            EventKind::Evicted { host } => {
                for ReplacedServer { replacement, .. } in &mut self.replacements {
                    if replacement.host == *host {
                        replacement.may_run = false;
                    }
                }
            }
            EventKind::Finished(outcome) => self.finished = Some((event.at, outcome.clone())),
            _ => {
                if let Some(server) = event.server {
                    self.note_on_server(server, event);
                }
            }
        }
    }

    fn note_on_server(&mut self, server: usize, event: &JobEvent) {
        match &event.kind {
            EventKind::Prepared(roster) => _ = self.rosters.insert(server, roster.clone()),
            EventKind::Refused(refusal) => _ = self.refused.insert(server, refusal.clone()),
            EventKind::Awaiting { process, command, log } => {
                let state = self.processes.entry((server, *process)).or_default();
                state.waits_for = Some(command.clone());
                state.log = Some(log.clone());
            }
            EventKind::Started { process, pid, log } => {
                let state = self.processes.entry((server, *process)).or_default();
                *state = ProcessState {
                    pid: Some(*pid),
                    log: Some(log.clone()),
                    restarts: state.restarts + u32::from(state.pid.is_some()),
                    ..ProcessState::default()
                };
            }
            EventKind::Exited { process, exit_status, .. } => {
                let state = self.processes.entry((server, *process)).or_default();
                state.exit_status = Some(*exit_status);
            }
            EventKind::InstanceChanged(status) => {
                if let Some(instance) = &event.instance {
                    self.instances.insert(instance.clone(), status.clone());
                }
            }
            EventKind::Running => {
                self.running.insert(server);
                // A server may come back to an attempt that it has left.
                self.ends.remove(&server);
            }
            EventKind::Ended(end) => _ = self.ends.insert(server, end.clone()),
            EventKind::Disconnected { detail } | EventKind::Lost { detail } => {
                self.silences.insert(server, detail.clone());
            }
            EventKind::Reconnected => {
                self.silences.remove(&server);
                if let Some((_, outcome)) = &mut self.finished {
                    outcome.unreached.retain(|unreached| *unreached != server);
                }
            }
            EventKind::Replaced(replacement) => {
                self.replacements.push(ReplacedServer {
                    server,
                    last_attempt: event.attempt,
                    is_within_attempt: self.cause.is_none(),
                    replacement: replacement.clone(),
                });
                self.findings.retain(|(own, _)| *own != server);
                self.silences.remove(&server);
            }
            EventKind::Warning { message, check: Some(_) } => {
                let finding = (server, message.clone());
                if !self.findings.contains(&finding) {
                    self.findings.push(finding);
                }
            }
            _ => {}
        }
    }

    /// Whether all processes of the latest attempt have started on the server.
    pub fn has_started_on(&self, server: usize) -> bool {
        self.running.contains(&server)
    }

    pub fn has_started_everywhere(&self) -> bool {
        !self.running.is_empty() && self.running.len() == self.rosters.len()
    }

    /// The first server on which the attempt has ended before all of its processes had started.
    pub fn not_started_on(&self) -> Option<usize> {
        self.ends.keys().copied().find(|server| !self.running.contains(server))
    }

    /// The processes that are up, each with its pid.
    #[cfg(feature = "cli")]
    pub fn live_members(&self) -> impl Iterator<Item = (u32, &Member)> {
        let live = self.processes.iter().filter(|(_, state)| state.exit_status.is_none());
        live.filter_map(|(&(server, process), state)| {
            Some((state.pid?, self.member(server, process)?))
        })
    }

    #[cfg(feature = "cli")]
    pub fn member(&self, server: usize, process: usize) -> Option<&Member> {
        self.rosters.get(&server)?.processes.get(process)
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.rosters.values().flat_map(|roster| &roster.processes)
    }
}
