//! What a server tells only its coordinator.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{JobCause, LogScan, Sample};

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
    /// News of one run of an instance that is on several servers.
    Instance { restarts: u32, news: InstanceNews },
    /// The coordinator has ordered the attempt to stop. Without this, a coordinator that takes over
    /// would take the attempt's end for a success.
    StopOrdered { stop_ordered: JobCause },
    /// What was found in the logs of an attempt that failed.
    LogsScanned { logs: Vec<LogScan> },
    /// A report in the event file of another release. Nothing reads it, but it is kept whole.
    Other(serde_json::Map<String, serde_json::Value>),
}

/// What has happened to one server's processes of an instance.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InstanceNews {
    /// All have started, and no health check runs on this server.
    Started,
    /// All have started, and the health check succeeds.
    Healthy,
    Failing,
    /// All ranks have exited with 0, in a role that ends the job.
    Succeeded,
    /// The processes are being stopped for this cause. `Stopped` follows.
    Failed(JobCause),
    /// No process is left.
    Stopped,
    /// A process has survived SIGKILL.
    Unkillable,
}
