//! The files in which torch_npu notes each rank's last operation in each communicator.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::Deserialize;
use serde_json::Value;

use super::spawn::variable;
use crate::event::LastOperation;
use crate::plan::Process;
use crate::table::RankId;

/// torch_npu gives `batch_isend_irecv` the type `UNKNOWN`.
const POINT_TO_POINT: [&str; 5] = ["SEND", "RECV", "RECVANYSOURCE", "COALESCED", "UNKNOWN"];

/// The folder of the status files, which other jobs may use too.
#[derive(PartialEq, Eq, Hash, Clone)]
pub(super) struct StatusFiles {
    folder: PathBuf,
    /// A file from before this time is another process's, even if the pid is the same.
    began: SystemTime,
}

pub(super) struct StatusFile {
    pub path: PathBuf,
    pub rank: RankId,
}

#[derive(Deserialize)]
struct Content {
    last_comm_op: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    pg_id: Value,
    seq: Value,
    #[serde(default)]
    op_type: String,
    #[serde(default)]
    status: String,
}

impl StatusFiles {
    /// `None` unless the process is told to write status files.
    pub fn of(process: &Process, began: SystemTime) -> Option<Self> {
        if !is_on(&variable(process, "TORCH_HCCL_STATUS_SAVE_ENABLE")?.to_string_lossy()) {
            return None;
        }
        let folder = variable(process, "TORCH_HCCL_STATUS_SAVE_PATH").unwrap_or("/tmp".into());
        Some(Self { folder: process.cwd.join(folder), began })
    }

    /// The files that these processes write.
    pub fn written_by(&self, pids: impl Iterator<Item = u32>) -> Vec<StatusFile> {
        let writers: HashSet<u32> = pids.map(pid_in_own_namespace).collect();
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if let Some((rank, pid)) = rank_and_pid(&entry.file_name().to_string_lossy())
                && writers.contains(&pid)
                && let Ok(metadata) = entry.metadata()
                && metadata.is_file()
                && metadata.modified().is_ok_and(|at| at + Duration::from_secs(1) >= self.began)
            {
                files.push(StatusFile { path: entry.path(), rank });
            }
        }
        files
    }
}

impl StatusFile {
    /// Reads the file. A file that is being rewritten has no operations.
    pub fn operations(&self) -> Vec<LastOperation> {
        let bytes = fs::read(&self.path).unwrap_or_default();
        let Ok(content) = serde_json::from_slice::<Content>(&bytes) else { return Vec::new() };
        content.last_comm_op.iter().filter_map(Entry::operation).collect()
    }
}

impl Entry {
    fn operation(&self) -> Option<LastOperation> {
        Some(LastOperation {
            communicator: self.pg_id.to_string(),
            number: self.seq.as_u64().or_else(|| self.seq.as_str()?.parse().ok())?,
            is_point_to_point: POINT_TO_POINT.contains(&self.op_type.as_str()),
            is_unfinished: self.status == "start",
        })
    }
}

/// torch_npu reads a switch with `strtol`, and takes any number but 0 as on.
fn is_on(value: &str) -> bool {
    let digits = value.trim_start().trim_start_matches(['+', '-']);
    digits.chars().take_while(char::is_ascii_digit).any(|digit| digit != '0')
}

/// Parses `torch_hccl_status-RANK_MASTER_DEVICE_SIZE_PID_TIME.log`. `MASTER` may hold a `_`.
fn rank_and_pid(name: &str) -> Option<(RankId, u32)> {
    let fields = name.strip_prefix("torch_hccl_status-")?.strip_suffix(".log")?;
    let (rank, rest) = fields.split_once('_')?;
    let pid = rest.rsplit('_').nth(1)?;
    Some((RankId(rank.parse().ok()?), pid.parse().ok()?))
}

/// The pid that a process knows itself by. It differs if a wrapper has made a pid namespace.
fn pid_in_own_namespace(pid: u32) -> u32 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let pids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    pids.and_then(|pids| pids.split_whitespace().last()?.parse().ok()).unwrap_or(pid)
}
