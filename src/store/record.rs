//! What is kept on disk about one launch. Every later release must be able to read it.

use std::path::Path;
use std::time::SystemTime;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::event::{JobCause, JobOutcome};
use crate::files;
use crate::table::{PhysicalDeviceId, RankId, RoleInstance};

const FORMAT_VERSION: u32 = 1;

/// Whether a job still runs, or how it ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum JobState {
    /// It has not ended.
    Running,
    /// It ended with status 0.
    Succeeded,
    /// A process or a server failed, or a limit was reached.
    Failed,
    /// It was told to end.
    Stopped,
    /// It was running, and its launcher is gone without a word: killed, or the machine restarted.
    Lost,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub format_version: u32,
    pub job_id: String,
    /// The folder may be on a disk that several machines share.
    pub host: String,
    /// For a whole cluster job, that of rank 0.
    pub server_index: usize,
    pub server_id: String,
    /// The front's or the coordinator's. It is only ever shown: `stop` writes to the FIFO, since a
    /// stored pid may be anyone's by now.
    pub pid: u32,
    pub command: Vec<String>,
    pub state: JobState,
    pub started_at: String,
    pub ended_at: Option<String>,
    pub exit_status: Option<u8>,
    pub cause: Option<String>,
    pub restarts: u32,
    pub processes: Vec<ProcessRecord>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ProcessRecord {
    pub name: String,
    pub rank: Option<RankId>,
    pub physical_device_ids: Vec<PhysicalDeviceId>,
    pub pid: Option<u32>,
    pub exit_status: Option<u8>,
    pub log: String,
    /// The keys from here on are only in jobs with roles, and older releases pass over them.
    #[serde(flatten)]
    pub instance: Option<RoleInstance>,
    /// The command, while the process waits for it to succeed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<Vec<String>>,
    /// How often its instance has been restarted alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restarts: Option<u32>,
}

impl ProcessRecord {
    /// `role` is `NAME` or `NAME.N`. With none, every process is.
    pub fn is_of(&self, role: Option<&str>) -> bool {
        role.is_none_or(|role| {
            self.instance.as_ref().is_some_and(|instance| instance.is_named(role))
        })
    }
}

pub(super) fn stamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}

impl Record {
    /// Of a job that this process launches now.
    pub fn starting(job_id: &str, host: &str) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            job_id: job_id.to_owned(),
            host: host.to_owned(),
            server_index: 0,
            server_id: String::new(),
            pid: std::process::id(),
            command: Vec::new(),
            state: JobState::Running,
            started_at: stamp(SystemTime::now()),
            ended_at: None,
            exit_status: None,
            cause: None,
            restarts: 0,
            processes: Vec::new(),
        }
    }

    /// What its files are called, but for their extensions. Names sort by their start.
    pub fn name(&self) -> String {
        let started = self.started_at.replace(['-', ':', '.'], "");
        format!("{}{started}-{}", prefix_of(&self.host), self.pid)
    }

    pub(super) fn close(&mut self, at: SystemTime, outcome: &JobOutcome) {
        self.state = match outcome.cause {
            JobCause::Succeeded => JobState::Succeeded,
            JobCause::Signal { .. } | JobCause::Stopped | JobCause::LauncherDied { .. } => {
                JobState::Stopped
            }
            JobCause::Failed(_)
            | JobCause::NotStarted(_)
            | JobCause::ServerLost { .. }
            | JobCause::CoordinatorLost
            | JobCause::Hung { .. }
            | JobCause::TimedOut { .. } => JobState::Failed,
        };
        self.ended_at = Some(stamp(at));
        self.exit_status = Some(outcome.exit_status);
        self.cause = Some(outcome.cause.to_string());
    }

    pub(super) fn read(path: &Path) -> io::Result<Self> {
        let json: serde_json::Value = serde_json::from_slice(&fs::read(path)?)?;
        match json["format_version"].as_u64() {
            Some(version) if version > FORMAT_VERSION.into() => {
                Err(io::Error::other(format!("its format {version} is from a newer ranktable")))
            }
            _ => Ok(serde_json::from_value(json)?),
        }
    }

    pub(super) fn write(&self, path: &Path) -> io::Result<()> {
        files::replace(path, &serde_json::to_vec_pretty(self)?, None)
    }

    /// Of the records of a job's servers, the one that says how the job ended: the first that went
    /// wrong, else the last to succeed.
    pub fn deciding<'r>(parts: impl Iterator<Item = &'r Self> + Clone) -> Option<&'r Self> {
        let gone_wrong = parts.clone().filter(|part| part.state != JobState::Succeeded);
        let first = gone_wrong.min_by_key(|part| &part.ended_at);
        first.or_else(|| parts.max_by_key(|part| &part.ended_at))
    }
}

/// Machines that share the folder tell their own records by this start of the name.
pub(super) fn prefix_of(host: &str) -> String {
    format!("{:08x}-", crc32fast::hash(host.as_bytes()))
}
