//! Whether an attempt makes progress on this server. Only the coordinator knows if the job does.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use itertools::Itertools;
use serde::Deserialize;

use super::spawn::variable;
use crate::plan::Process;
use crate::table::RankId;

/// New output that is longer than this counts as progress, and is not read.
const MOST_RETRY_BYTES: u64 = 16 << 10;
/// What a rank prints again and again while a peer is missing.
const RETRY_MESSAGES: [&str; 6] = [
    "Topology build timed out",
    "Failed to connect to the meta server",
    "Failed to register and try to reconnect",
    "Retry to register",
    "mindspore/ccsrc/cluster/rpc/",
    "[c10d]",
];

/// How progress is looked for.
#[derive(Debug, Clone)]
pub(crate) struct ProgressConfig {
    /// The silence after which the coordinator is told.
    pub notice: Duration,
    pub interval: Duration,
    /// The file whose changes are progress. If it is set, output does not count.
    pub file: Option<PathBuf>,
}

/// Each communicator, and the number of its last collective.
pub(super) type Collectives = Vec<(String, u64)>;

pub(super) struct ProgressWatch {
    config: ProgressConfig,
    began: SystemTime,
    next_check: Instant,
    last_progress: Instant,
    has_begun: bool,
    has_reported_silence: bool,
    log_lengths: Vec<u64>,
    file_state: Option<FileState>,
    /// The key is a process's position, and its rank or that of one of its workers.
    collectives: BTreeMap<(usize, RankId), Collectives>,
}

#[derive(Clone, Copy, PartialEq)]
struct FileState {
    inode: u64,
    length: u64,
    modified: Option<SystemTime>,
}

/// What the coordinator is to be told.
pub(super) struct Activity {
    /// `None` when a silence has ended.
    pub quiet_for: Option<Duration>,
    pub has_begun: bool,
}

impl ProgressWatch {
    pub fn new(config: ProgressConfig) -> Self {
        let now = Instant::now();
        Self {
            began: SystemTime::now(),
            next_check: now + config.interval,
            last_progress: now,
            has_begun: false,
            has_reported_silence: false,
            log_lengths: Vec::new(),
            file_state: file_state(&config),
            collectives: BTreeMap::new(),
            config,
        }
    }

    pub fn pause(&self) -> Duration {
        self.next_check.saturating_duration_since(Instant::now())
    }

    /// Checks for progress, and returns any change. `watched` must be the same at every call.
    pub fn check(&mut self, watched: &[(&Process, &File)]) -> Option<Activity> {
        let now = Instant::now();
        self.next_check = now + self.config.interval;
        let has_moved = if self.config.file.is_some() {
            self.has_file_changed()
        } else {
            self.have_logs_grown(watched)
        };
        if has_moved || self.have_collectives_advanced(watched) {
            self.last_progress = now;
            self.has_begun = true;
        }
        let silence = now - self.last_progress;
        let is_quiet = silence >= self.config.notice;
        let has_changed = std::mem::replace(&mut self.has_reported_silence, is_quiet) != is_quiet;
        has_changed.then_some(Activity {
            quiet_for: is_quiet.then_some(silence),
            has_begun: self.has_begun,
        })
    }

    fn has_file_changed(&mut self) -> bool {
        let state = file_state(&self.config);
        std::mem::replace(&mut self.file_state, state) != state
    }

    fn have_logs_grown(&mut self, watched: &[(&Process, &File)]) -> bool {
        self.log_lengths.resize(watched.len(), 0);
        let mut has_grown = false;
        for ((_, log), known) in watched.iter().zip(&mut self.log_lengths) {
            let length = log.metadata().map_or(*known, |metadata| metadata.len());
            has_grown = has_grown || (length != *known && !has_only_retries(log, *known, length));
            *known = length;
        }
        has_grown
    }

    fn have_collectives_advanced(&mut self, watched: &[(&Process, &File)]) -> bool {
        let mut has_advanced = false;
        for (position, (process, _)) in watched.iter().enumerate() {
            let Some(files) = self.status_files(process) else { continue };
            for rank in possible_ranks(process) {
                let latest = files.collectives_of(rank);
                let known = self.collectives.entry((position, rank)).or_default();
                // A file that is being rewritten reads as empty.
                if !latest.is_empty() && latest != *known {
                    *known = latest;
                    has_advanced = true;
                }
            }
        }
        has_advanced
    }

    /// torch_npu's status files for the process, if it writes any.
    pub fn status_files(&self, process: &Process) -> Option<StatusFiles> {
        if variable(process, "TORCH_HCCL_STATUS_SAVE_ENABLE")? != "1" {
            return None;
        }
        let folder = variable(process, "TORCH_HCCL_STATUS_SAVE_PATH").unwrap_or("/tmp".into());
        Some(StatusFiles { folder: process.cwd.join(folder), began: self.began })
    }
}

/// The process's own rank, and the ranks of the workers that it may have started.
fn possible_ranks(process: &Process) -> Vec<RankId> {
    let first = process.first_worker_rank;
    let workers = (first..).take(process.physical_device_ids.len()).map(RankId);
    process.rank.into_iter().chain(workers).unique().collect()
}

/// The folder of torch_npu's status files. A file from before `began` is another attempt's.
pub(super) struct StatusFiles {
    folder: PathBuf,
    began: SystemTime,
}

impl StatusFiles {
    /// Reads a rank's file. Only the content counts, since torch_npu rewrites the file every two
    /// seconds whatever happens.
    pub fn collectives_of(&self, rank: RankId) -> Collectives {
        let start = format!("torch_hccl_status-{rank}_");
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let own = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&start));
        let files = own.filter_map(|entry| {
            let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
            Some((metadata.modified().ok()?, entry.path()))
        });
        let newest =
            files.max().filter(|(written, _)| *written + Duration::from_secs(1) >= self.began);
        let status = newest
            .and_then(|(_, path)| serde_json::from_slice::<StatusFile>(&fs::read(path).ok()?).ok());
        let operations = status.into_iter().flat_map(|status| status.last_comm_op);
        let number =
            |value: &serde_json::Value| value.as_u64().or_else(|| value.as_str()?.parse().ok());
        operations.filter_map(|last| Some((last.pg_id.to_string(), number(&last.seq)?))).collect()
    }
}

#[derive(Deserialize)]
struct StatusFile {
    last_comm_op: Vec<Operation>,
}

#[derive(Deserialize)]
struct Operation {
    pg_id: serde_json::Value,
    seq: serde_json::Value,
}

fn file_state(config: &ProgressConfig) -> Option<FileState> {
    let file = fs::metadata(config.file.as_ref()?).ok()?;
    Some(FileState { inode: file.ino(), length: file.len(), modified: file.modified().ok() })
}

fn has_only_retries(log: &File, from: u64, to: u64) -> bool {
    let Some(length) = to.checked_sub(from).filter(|length| *length <= MOST_RETRY_BYTES) else {
        return false;
    };
    let mut bytes = vec![0; length as usize];
    let is_read = log.read_exact_at(&mut bytes, from).is_ok();
    let text = String::from_utf8_lossy(&bytes);
    is_read && text.lines().all(|line| RETRY_MESSAGES.iter().any(|words| line.contains(words)))
}
