//! The state of a role's instance.

use std::collections::HashMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{EventKind, JobCause, JobEvent};

/// How many events of each kind are kept in memory for each process of an instance.
const EVENTS_KEPT: usize = 8;

/// What an instance is doing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum InstanceState {
    /// A process has not started yet, or the role's `health` has not succeeded yet.
    #[default]
    Starting,
    /// All processes have started, and the role has no `health`.
    Running,
    /// The last health check has succeeded.
    Healthy,
    /// The instance has been healthy, and its last check has failed.
    Failing,
    /// The instance is being stopped, or waits to start again.
    Restarting,
    /// The instance has no restart left, and stays down. The other instances keep running.
    Down,
    /// The instance has no restart left, and the job cannot go on without it.
    Failed,
    /// All ranks of the instance have exited with 0, in a role that ends the job.
    Succeeded,
}

/// An instance's state, and what has led to it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct InstanceStatus {
    /// What the instance is doing.
    pub state: InstanceState,
    /// How many times the instance has been restarted alone, for any reason. This never goes down.
    pub restarts: u32,
    /// How many of its role's `max-restarts` the instance has used.
    pub restarts_used: u32,
    /// Why the instance is down. A restart that `ranktable restart` has asked for has no cause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<JobCause>,
}

impl InstanceState {
    /// Whether the instance's processes are meant to run.
    pub(crate) fn is_up(self) -> bool {
        matches!(self, Self::Starting | Self::Running | Self::Healthy | Self::Failing)
    }

    /// Whether the instance has been stopped before its work was done.
    pub(crate) fn is_down(self) -> bool {
        matches!(self, Self::Restarting | Self::Down | Self::Failed)
    }
}

impl fmt::Display for InstanceState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Healthy => "healthy",
            Self::Failing => "failing",
            Self::Restarting => "restarting",
            Self::Down => "down",
            Self::Failed => "failed",
            Self::Succeeded => "succeeded",
        })
    }
}

/// Adds an event to a list that lasts as long as an attempt. An instance may be restarted for
/// years, so its oldest events are dropped whenever the list would have to grow.
pub(crate) fn remember(events: &mut Vec<JobEvent>, event: JobEvent) {
    if may_repeat(&event) && events.len() == events.capacity() {
        let mut counts = HashMap::new();
        events.reverse();
        events.retain(|old| {
            if !may_repeat(old) {
                return true;
            }
            let key =
                (old.instance.clone(), old.server, old.rank, std::mem::discriminant(&old.kind));
            let count = counts.entry(key).or_insert(0);
            *count += 1;
            *count <= EVENTS_KEPT
        });
        events.reverse();
        events.reserve(events.len());
    }
    events.push(event);
}

/// A server is prepared again for each `ranktable restart`.
fn may_repeat(event: &JobEvent) -> bool {
    event.instance.is_some() || matches!(event.kind, EventKind::Prepared(_))
}
