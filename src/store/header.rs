//! The first line of an event file: the facts of a run that a record of format 1 has no room for.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The version rises with any change that an older reader would misread. New kinds and keys do not
/// raise it.
pub(super) const EVENTS_VERSION: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Header {
    pub events_version: u32,
    /// The run's id, which is the same on all servers. It tells apart launches with one job id.
    pub run: String,
    pub grace: Duration,
    pub part: Part,
    /// In a server's part of a cluster job, how many servers the job has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_count: Option<usize>,
}

/// How much of a job a record stands for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Part {
    /// All that one `launch` runs on this machine.
    Alone,
    /// A cluster job, on the machine that launched it.
    Whole(Logins),
    /// One server of a cluster job.
    Server,
}

/// How a job's servers were reached, so that later commands need no flags.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Logins {
    /// The hosts, by the server's position in the table.
    pub hosts: BTreeMap<usize, String>,
    pub ssh_command: Vec<String>,
    pub remote_command: String,
    /// Earlier releases stored `ranktable` whether it was named or not. That is read as not named,
    /// so a server that has only the earlier release is sent this build.
    #[serde(default)]
    pub named_commands: NamedCommands,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    /// The folder from which paths in the ssh command are resolved.
    pub cwd: OsString,
    pub is_detached: bool,
}

/// Which commands the user has named. A named command is run as it is, even if it is the default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NamedCommands {
    pub ssh: bool,
    pub remote: bool,
}
