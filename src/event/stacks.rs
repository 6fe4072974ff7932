//! The stacks of a job's processes.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::diagnosis::{Frame, Participant};
use crate::table::{RankId, RoleInstance};
use crate::text::numbered;

/// The ranks of a job, grouped by where they are.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Stacks {
    /// The ranks that the others wait for, if the job hangs. A healthy job may have suspects too.
    #[schemars(with = "Vec<u32>")]
    pub suspects: Vec<RankId>,
    /// In a job with roles, the suspects as `ROLE.INSTANCE.RANK`.
    pub processes: Vec<String>,
    /// Why these ranks are suspects, or why no rank is.
    pub reason: String,
    /// The groups of ranks. The suspects' groups come first.
    pub groups: Vec<StackGroup>,
}

/// Ranks that are in the same place.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct StackGroup {
    /// The ranks, in ascending order.
    #[schemars(with = "Vec<u32>")]
    pub ranks: Vec<RankId>,
    /// The role and instance of the ranks, in a job that has roles.
    #[serde(flatten)]
    pub instance: Option<RoleInstance>,
    /// The main thread's frames, the innermost first. The line numbers are the first rank's.
    pub frames: Vec<Frame>,
    /// Whether the ranks are suspects.
    pub is_suspect: bool,
    /// Whether the ranks are at a place where a rank waits for other ranks.
    pub is_waiting: bool,
    /// The state of the first rank, as the kernel reports it, such as `stopped`.
    pub state: String,
    /// Why there are no frames.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unread: Option<String>,
    /// Where the suspects run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<Participant>,
}

/// The state and the stack of one process, as its supervisor reads them.
#[doc(hidden)]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// The process. The pid is that of the process which was read, perhaps below a wrapper.
    pub(crate) who: Participant,
    pub(crate) frames: Vec<Frame>,
    pub(crate) unread: Option<String>,
    pub(crate) state: String,
    /// Whether the process is stopped by a signal, or in uninterruptible sleep.
    pub(crate) is_frozen: bool,
    /// The text of the innermost line.
    pub(crate) source: String,
    /// Whether the process has recently used CPU or disk.
    pub(crate) is_busy: bool,
    /// What the native frames of the main thread show, in a process that uses an NPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) blocked_in: Option<BlockedIn>,
    /// From torch_npu's status file: the last operation in each communicator.
    #[serde(rename = "collectives")]
    pub(crate) operations: Vec<LastOperation>,
}

/// The code that has made a thread wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum BlockedIn {
    /// A library of torch_npu, CANN or the driver.
    Device,
    /// Python itself, as in a sleep or a read.
    Interpreter,
}

/// The last operation that a rank's device has begun in one communicator. Earlier event files have
/// the first two fields as a list, so their order must stay.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LastOperation {
    pub communicator: String,
    /// How many operations torch_npu has counted in the communicator.
    pub number: u64,
    /// Whether the operation is a send or a receive, in which not all ranks take part.
    #[serde(default)]
    pub is_point_to_point: bool,
    #[serde(default)]
    pub is_unfinished: bool,
}

impl StackGroup {
    pub(crate) fn name(&self) -> String {
        let ranks = numbered("rank", self.ranks.iter().copied());
        self.instance.as_ref().map_or(ranks.clone(), |instance| format!("{instance} {ranks}"))
    }

    /// Whether the ranks are suspects that have exited with 0.
    pub(crate) fn left_early(&self) -> bool {
        self.members.first().is_some_and(|member| member.left_early)
    }

    /// The innermost frame of the user's own code, or else the innermost of all frames.
    pub fn own_frame(&self) -> Option<&Frame> {
        self.frames.iter().find(|frame| !frame.is_library()).or(self.frames.first())
    }
}

/// Writes, for example, `rank 2 in load (data.py:7)`.
impl fmt::Display for StackGroup {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name())?;
        match self.own_frame() {
            Some(frame) => write!(formatter, " in {frame}"),
            None if self.left_early() => formatter.write_str(", which left early"),
            None => write!(formatter, ", {}", self.state),
        }
    }
}

impl Stacks {
    pub(crate) fn suspect_groups(&self) -> impl Iterator<Item = &StackGroup> {
        self.groups.iter().filter(|group| group.is_suspect)
    }
}

#[cfg(test)]
mod tests {
    use super::LastOperation;

    #[test]
    fn an_operation_is_read_from_the_list_of_earlier_event_files() {
        let operation: LastOperation = serde_json::from_str(r#"["world", 7]"#).unwrap();
        assert_eq!((operation.communicator.as_str(), operation.number), ("world", 7));
    }
}
