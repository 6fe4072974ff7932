//! What a server tells only its coordinator.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{LogScan, RankFailure, Sample};

/// A report travels among the events, so that a coordinator that reconnects gets both in order.
///
/// In JSON the variants are told apart by their keys, so each needs a key of its own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ServerReport {
    /// The ranks have been quiet for so long. With `None`, they make progress again.
    Progress { quiet_for: Option<Duration>, has_begun: bool },
    /// Where the ranks are.
    Stacks { samples: Vec<Sample> },
    /// A process has failed, in an instance that restarts alone.
    InstanceFailed { failure: Box<RankFailure> },
    /// Nothing of such an instance is left on the server.
    InstanceStopped { restarts: u32 },
    /// What was found in the logs of an attempt that failed.
    LogsScanned { logs: Vec<LogScan> },
}
