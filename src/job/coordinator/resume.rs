//! Handing a detached job from a coordinator that is gone to a new one.
//!
//! The old coordinator has saved only what no server knows. Each server tells the rest: it sends its
//! events of the current attempt again, and these are called its backlog.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use libc::SIGTERM;
use serde::{Deserialize, Serialize};

use super::server::Work;
use super::{Action, Coordinator, Phase, Policy, TimedCause};
use crate::event::{EventKind, JobCause, JobEvent, Roster, ServerReport, between};
use crate::launch::InstanceControl;
use crate::table::RoleInstance;

/// What a new coordinator starts from. It is saved before any order that depends on it goes out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    attempt: u32,
    max_restarts: u32,
    first_start: Option<SystemTime>,
    /// Why the attempt ended, if it has and a restart is to follow.
    pausing: Option<JobCause>,
    spares: Vec<String>,
    /// The replaced machines that may still run ranks, each with the position that it had.
    evictions: Vec<(usize, String)>,
    instances: Vec<(RoleInstance, InstanceControl)>,
    has_replanned: bool,
}

/// What the job's event file says.
#[derive(Default)]
pub(crate) struct History {
    rosters: BTreeMap<usize, Roster>,
    /// Each server's events of the last attempt.
    published: BTreeMap<usize, Vec<EventKind>>,
    /// The servers that were last reported as unreachable, each with the reason.
    silences: BTreeMap<usize, String>,
}

impl History {
    pub fn of(events: impl Iterator<Item = JobEvent>) -> Self {
        let mut history = Self::default();
        for JobEvent { kind, server, .. } in events {
            if kind == EventKind::Starting {
                history.published.clear();
            }
            let Some(server) = server else { continue };
            match kind {
                EventKind::Prepared(roster) => _ = history.rosters.insert(server, roster),
                EventKind::Disconnected { detail } | EventKind::Lost { detail } => {
                    history.silences.insert(server, detail);
                }
                EventKind::Reconnected | EventKind::Replaced(_) => {
                    history.silences.remove(&server);
                }
                EventKind::InstanceChanged(_) => {}
                kind => history.published.entry(server).or_default().push(kind),
            }
        }
        history
    }
}

impl Coordinator {
    /// A coordinator that takes over. `hosts` are the servers as they were at the checkpoint.
    pub fn resume(
        now: SystemTime,
        policy: Policy,
        hosts: &BTreeMap<usize, String>,
        checkpoint: Checkpoint,
        mut history: History,
    ) -> Self {
        let policy = Policy { max_restarts: checkpoint.max_restarts, ..policy };
        let mut coordinator = Self::new(now, policy, hosts, &checkpoint.spares);
        coordinator.attempt = checkpoint.attempt;
        coordinator.first_start = checkpoint.first_start;
        let is_pausing = checkpoint.pausing.is_some();
        coordinator.phase =
            checkpoint.pausing.map_or(Phase::Running, |cause| Phase::Pausing { until: now, cause });
        for (index, server) in &mut coordinator.servers {
            server.work = if is_pausing { Work::Lost } else { Work::Busy };
            server.has_old_table = is_pausing && (policy.has_spares || checkpoint.has_replanned);
            server.unreachable_reason = history.silences.remove(index);
            server.published = history.published.remove(index).unwrap_or_default();
            server.backlog = Some(Vec::new());
        }
        for (index, roster) in history.rosters {
            let prepared = JobEvent::of_server(now, 0, index, EventKind::Prepared(roster));
            coordinator.evidence.events.push(prepared);
        }
        coordinator.instances = coordinator.fresh_instances();
        coordinator.instances.controls.extend(checkpoint.instances);
        coordinator.has_replanned = checkpoint.has_replanned;
        for (index, host) in checkpoint.evictions {
            // The old coordinator may have renewed the machine's lease just now. If the next attempt
            // has started, it has waited for that lease already.
            let may_run = is_pausing || checkpoint.has_replanned;
            let gone_at = if may_run { coordinator.ranks_gone_at(now) } else { now };
            coordinator.evict(index, host, gone_at);
        }
        coordinator
    }

    pub(super) fn save_if_changed(&mut self) {
        if !std::mem::take(&mut self.must_save) || !self.policy.reach.is_detached() {
            return;
        }
        let pausing = match &self.phase {
            Phase::Pausing { cause, .. } => Some(cause.clone()),
            Phase::Running | Phase::Stopping { .. } => None,
            Phase::Preparing | Phase::Closing { .. } | Phase::Over => return,
        };
        let checkpoint = Checkpoint {
            attempt: self.attempt,
            max_restarts: self.policy.max_restarts,
            first_start: self.first_start,
            pausing,
            spares: self.spare_pool.unused_spares(),
            evictions: self.spare_pool.unconfirmed_evictions(),
            instances: self.instances.controls.clone().into_iter().collect(),
            has_replanned: self.has_replanned,
        };
        let first_order = self.actions.iter().position(|action| matches!(action, Action::Send(..)));
        self.actions.insert(first_order.unwrap_or(self.actions.len()), Action::Save(checkpoint));
    }

    /// Whether a server may yet tell what has happened since the old coordinator went. The job may
    /// have ended long ago, within its time limit.
    pub(super) fn awaits_backlogs(&self) -> bool {
        let lost_after = self.policy.reach.lost_after().unwrap_or_default();
        between(self.since, self.now) < lost_after
            && self.servers.values().any(|server| server.backlog.is_some())
    }

    /// Acts on a server's backlog, now that all of it has come.
    pub(super) fn read_backlog(&mut self, index: usize) {
        let Some(mut backlog) = self.server(index).backlog.take() else { return };
        backlog.retain(|event| {
            let is_preparation =
                matches!(event.kind, EventKind::Prepared(_) | EventKind::Refused(_));
            event.attempt == self.attempt && !is_preparation
        });
        for event in without_outdated(backlog) {
            if let EventKind::Report(ServerReport::StopOrdered { stop_ordered: cause }) = event.kind
            {
                let reason = self.reason_for(&cause);
                self.stop_for(reason, TimedCause { cause, at: event.at }, SIGTERM);
            } else {
                self.take_event(event);
            }
        }
        self.server(index).published = Vec::new();
    }

    /// Whether the old coordinator has published this event of a backlog.
    pub(super) fn was_published(&self, event: &JobEvent) -> bool {
        let server = event.server.and_then(|index| self.servers.get(&index));
        server.is_some_and(|server| server.published.contains(&event.kind))
    }
}

/// Drops the events of a server's earlier supervisors, and each state of an instance but the last.
fn without_outdated(backlog: Vec<JobEvent>) -> Vec<JobEvent> {
    let mut instances = BTreeSet::new();
    let mut kept = Vec::new();
    for event in backlog.into_iter().rev() {
        if event.kind == EventKind::Starting {
            break;
        }
        let is_state = matches!(event.kind, EventKind::InstanceChanged(_));
        if !is_state || instances.insert(event.instance.clone()) {
            kept.push(event);
        }
    }
    kept.reverse();
    kept
}
