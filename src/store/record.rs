//! What is kept on disk about one launch. Every later release must be able to read it.

use std::io::Write;
use std::path::Path;
use std::time::SystemTime;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::event::{InstanceState, JobCause, JobOutcome, Recap, Roster};
use crate::files;
use crate::table::{PhysicalDeviceId, RankId, RoleInstance};

const FORMAT_VERSION: u32 = 1;

/// Whether a job still runs, or how it ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum JobState {
    /// The job has not ended.
    Running,
    /// The job ended with exit code 0.
    Succeeded,
    /// A process or a server failed, or a limit was reached.
    Failed,
    /// The job was stopped by `ranktable stop`, by a signal, or by the death of a launcher process.
    Stopped,
    /// The job's launcher is gone, and did not record how the job ended. The launcher was killed,
    /// or the machine restarted.
    Lost,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub format_version: u32,
    pub job_id: String,
    /// The machine that wrote the record, since several machines may share the folder.
    pub host: String,
    /// The server's position in the table. A whole cluster job has the server of rank 0.
    pub server_index: usize,
    pub server_id: String,
    /// The launcher's or the coordinator's pid. It is only shown: `stop` writes to the FIFO, since a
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
    /// This key and the following keys are only in jobs with roles.
    #[serde(flatten)]
    pub instance: Option<RoleInstance>,
    /// The command, while the process waits for it to succeed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<Vec<String>>,
    /// How often the process's instance has been restarted alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restarts: Option<u32>,
    /// What the process's instance is doing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance_state: Option<InstanceState>,
    /// Why the process's instance is down, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance_cause: Option<String>,
}

impl ProcessRecord {
    /// Whether the process belongs to `role`, which is `NAME` or `NAME.N`. `None` matches all.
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
    /// The record of a job that this process launches now.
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

    /// A name for the launch. The name of a whole job changes when a new coordinator takes over.
    pub fn name(&self) -> String {
        let started = self.started_at.replace(['-', ':', '.'], "");
        format!("{}{started}-{}", prefix_of(&self.host), self.pid)
    }

    /// Uses the events to update a record whose last changes could not be saved.
    pub(super) fn catch_up(&mut self, recap: &Recap) {
        if !self.has_ended() && recap.has_started && recap.attempt >= self.restarts {
            self.update(recap);
        }
    }

    pub fn has_ended(&self) -> bool {
        !matches!(self.state, JobState::Running | JobState::Lost)
    }

    /// Brings the record up to date with the job's events.
    pub(super) fn update(&mut self, recap: &Recap) {
        self.restarts = recap.attempt;
        self.processes.clear();
        for (&server, roster) in &recap.attempt_rosters {
            for (position, member) in roster.processes.iter().enumerate() {
                let state = recap.processes.get(&(server, position)).cloned().unwrap_or_default();
                let status = member.instance.as_ref().and_then(|name| recap.instances.get(name));
                let restarts = status.map_or(state.restarts, |status| status.restarts);
                let cause = status.and_then(|status| status.cause.as_ref());
                self.processes.push(ProcessRecord {
                    name: member.name.clone(),
                    rank: member.rank,
                    physical_device_ids: member.physical_device_ids.clone(),
                    pid: state.pid,
                    exit_status: state.exit_status,
                    log: member.log.clone(),
                    instance: member.instance.clone(),
                    waits_for: state.waits_for,
                    restarts: (restarts > 0).then_some(restarts),
                    instance_state: status.map(|status| status.state),
                    instance_cause: cause.map(ToString::to_string),
                });
            }
        }
        let leader = recap.attempt_rosters.iter().min_by_key(|(_, roster)| lowest_rank(roster));
        if let Some((&server, roster)) = leader {
            self.server_index = server;
            self.server_id = roster.server_id.clone();
            self.command = roster.command.clone();
        }
        if let Some((at, outcome)) = &recap.finished {
            self.close(*at, outcome);
        }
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
            | JobCause::LeftoverStopped { .. }
            | JobCause::Hung { .. }
            | JobCause::Unhealthy { .. }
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

    /// Writes over the old record, for a disk that has no room for a new file. Without its indentation,
    /// the new record nearly always fits.
    pub(super) fn overwrite(&self, path: &Path) -> io::Result<()> {
        let mut file = fs::File::options().write(true).open(path)?;
        let room = file.metadata()?.len() as usize;
        let mut json = serde_json::to_vec(self)?;
        if json.len() > room {
            return Err(io::ErrorKind::StorageFull.into());
        }
        json.resize(room, b' ');
        file.write_all(&json)
    }

    /// Picks the server's record that says how the job ended: the first that went wrong, else the
    /// last to succeed. There is none unless all of the records have ended, in the same attempt.
    pub fn deciding<'r>(parts: &[&'r Self]) -> Option<&'r Self> {
        let attempt = parts.first()?.restarts;
        if !parts.iter().all(|part| part.has_ended() && part.restarts == attempt) {
            return None;
        }
        let gone_wrong = parts.iter().filter(|part| part.state != JobState::Succeeded);
        let first = gone_wrong.min_by_key(|part| &part.ended_at);
        first.or_else(|| parts.iter().max_by_key(|part| &part.ended_at)).copied()
    }
}

fn lowest_rank(roster: &Roster) -> RankId {
    roster.processes.iter().filter_map(|member| member.rank).min().unwrap_or(RankId(u32::MAX))
}

/// The prefix by which a machine knows its own records, in a folder that several machines share.
pub(super) fn prefix_of(host: &str) -> String {
    format!("{:08x}-", crc32fast::hash(host.as_bytes()))
}
