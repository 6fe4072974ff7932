//! What is kept on disk about one launch. Every later release must be able to read it.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::table::{PhysicalDeviceId, RankId};

pub(super) const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    Running,
    Succeeded,
    Failed,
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
    pub server_index: usize,
    pub server_id: String,
    /// The front's. It is only ever shown: `stop` talks to the supervisor, since a stored pid may
    /// be anyone's by now.
    pub pid: u32,
    pub command: Vec<String>,
    pub state: State,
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
}

fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

impl Record {
    pub fn starting_on(host: String) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            job_id: String::new(),
            host,
            server_index: 0,
            server_id: String::new(),
            pid: 0,
            command: Vec::new(),
            state: State::Running,
            started_at: now(),
            ended_at: None,
            exit_status: None,
            cause: None,
            restarts: 0,
            processes: Vec::new(),
        }
    }

    pub fn close(&mut self, state: State, exit_status: u8, cause: String) {
        (self.state, self.ended_at, self.exit_status, self.cause) =
            (state, Some(now()), Some(exit_status), Some(cause));
    }
}
