//! What a server tells only its coordinator.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{JobCause, LogScan, RankFailure, Sample};

/// A report travels among the events, so that a coordinator that reconnects gets both in order.
///
/// In JSON the variants are told apart by their keys, so each needs a key of its own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ServerReport {
    /// How long the ranks have been quiet. `None` means that they make progress again.
    Progress { quiet_for: Option<Duration>, has_begun: bool },
    /// The stacks of the server's ranks.
    Stacks { samples: Vec<Sample> },
    /// A process has failed, in an instance that restarts alone.
    InstanceFailed { failure: Box<RankFailure> },
    /// No process of an instance that restarts alone is left on the server.
    InstanceStopped { restarts: u32 },
    /// The coordinator has ordered the attempt to stop. Without this, a coordinator that takes over
    /// would take the attempt's end for a success.
    StopOrdered { stop_ordered: JobCause },
    /// What was found in the logs of an attempt that failed.
    LogsScanned { logs: Vec<LogScan> },
}
