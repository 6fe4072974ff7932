//! Whether an attempt makes progress on this server. Only the coordinator knows if the job does.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use itertools::Itertools;

use super::status_files::StatusFiles;
use crate::event::LastOperation;
use crate::plan::Process;
use crate::sys::children;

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

pub(super) struct ProgressWatch {
    config: ProgressConfig,
    began: SystemTime,
    next_check: Instant,
    last_progress: Instant,
    has_begun: bool,
    has_reported_silence: bool,
    log_lengths: Vec<u64>,
    file_state: Option<FileState>,
    /// The content of each status file when it was last read.
    operations: BTreeMap<PathBuf, Vec<LastOperation>>,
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
            operations: BTreeMap::new(),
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

    /// Only the content of a status file counts, since torch_npu rewrites the file every two
    /// seconds whatever happens.
    fn have_collectives_advanced(&mut self, watched: &[(&Process, &File)]) -> bool {
        let folders = watched.iter().filter_map(|(process, _)| self.status_files(process));
        let mut has_advanced = false;
        for folder in folders.unique().collect_vec() {
            let descendants = children::descendants();
            for file in folder.written_by(descendants.iter().map(|own| children::number(own.pid))) {
                let latest = file.operations();
                let known = self.operations.entry(file.path).or_default();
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
        StatusFiles::of(process, self.began)
    }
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
