//! Whether an attempt makes progress on this server. Only the coordinator knows if the job does.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use serde::Deserialize;

use super::spawn::variable;
use crate::plan::Process;

/// More than this is not all chatter.
const MOST_CHATTER: u64 = 16 << 10;
/// What a rank prints again and again while a peer is missing.
const CHATTER: [&str; 6] = [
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
    /// If there is one, output does not count.
    pub file: Option<PathBuf>,
}

/// Each communicator, and the number of its last collective.
pub(super) type Collectives = Vec<(String, u64)>;

pub(super) struct ProgressWatch {
    progress_config: ProgressConfig,
    began: SystemTime,
    next_look: Instant,
    last_sign: Instant,
    has_begun: bool,
    is_told: bool,
    /// Of each watched log.
    lengths: Vec<u64>,
    file_state: Option<(u64, u64, i64, i64)>,
    collectives: Vec<Collectives>,
}

/// What the coordinator is to be told.
pub(super) struct Activity {
    /// `None` when a silence has ended.
    pub quiet_for: Option<Duration>,
    pub has_begun: bool,
}

impl ProgressWatch {
    pub fn new(progress_config: ProgressConfig) -> Self {
        let now = Instant::now();
        Self {
            began: SystemTime::now(),
            next_look: now + progress_config.interval,
            last_sign: now,
            has_begun: false,
            is_told: false,
            lengths: Vec::new(),
            file_state: file_state(&progress_config),
            collectives: Vec::new(),
            progress_config,
        }
    }

    pub fn pause(&self) -> Duration {
        self.next_look.saturating_duration_since(Instant::now())
    }

    /// `watched` are the same at every call.
    pub fn look(&mut self, watched: &[(&Process, &File)]) -> Option<Activity> {
        let now = Instant::now();
        self.next_look = now + self.progress_config.interval;
        let has_moved = match self.progress_config.file {
            Some(_) => self.has_file_changed(),
            None => self.have_logs_grown(watched),
        };
        if has_moved || self.have_collectives_advanced(watched) {
            self.last_sign = now;
            self.has_begun = true;
        }
        let silence = now - self.last_sign;
        let is_quiet = silence >= self.progress_config.notice;
        let is_news = std::mem::replace(&mut self.is_told, is_quiet) != is_quiet;
        is_news.then_some(Activity {
            quiet_for: is_quiet.then_some(silence),
            has_begun: self.has_begun,
        })
    }

    fn has_file_changed(&mut self) -> bool {
        let state = file_state(&self.progress_config);
        std::mem::replace(&mut self.file_state, state) != state
    }

    fn have_logs_grown(&mut self, watched: &[(&Process, &File)]) -> bool {
        self.lengths.resize(watched.len(), 0);
        let mut has_grown = false;
        for ((_, log), known) in watched.iter().zip(&mut self.lengths) {
            let length = log.metadata().map_or(*known, |metadata| metadata.len());
            has_grown = has_grown || (length != *known && !is_chatter(log, *known, length));
            *known = length;
        }
        has_grown
    }

    fn have_collectives_advanced(&mut self, watched: &[(&Process, &File)]) -> bool {
        let now: Vec<_> = watched.iter().map(|(process, _)| self.collectives_of(process)).collect();
        // A file that is being rewritten reads as empty.
        self.collectives.resize(now.len(), Vec::new());
        let mut has_advanced = false;
        for (known, now) in self.collectives.iter_mut().zip(now).filter(|(_, now)| !now.is_empty())
        {
            has_advanced |= *known != now;
            *known = now;
        }
        has_advanced
    }

    /// From torch_npu's status file, which it rewrites every two seconds whatever happens.
    pub fn collectives_of(&self, process: &Process) -> Collectives {
        let is_on =
            variable(process, "TORCH_HCCL_STATUS_SAVE_ENABLE").is_some_and(|value| value == "1");
        let Some(rank) = process.rank.filter(|_| is_on) else { return Vec::new() };
        let folder = variable(process, "TORCH_HCCL_STATUS_SAVE_PATH").unwrap_or("/tmp".into());
        let start = format!("torch_hccl_status-{rank}_");
        let entries = fs::read_dir(process.cwd.join(folder)).into_iter().flatten().flatten();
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

fn file_state(progress_config: &ProgressConfig) -> Option<(u64, u64, i64, i64)> {
    let file = fs::metadata(progress_config.file.as_ref()?).ok()?;
    Some((file.ino(), file.len(), file.mtime(), file.mtime_nsec()))
}

fn is_chatter(log: &File, from: u64, to: u64) -> bool {
    let Some(length) = to.checked_sub(from).filter(|length| *length <= MOST_CHATTER) else {
        return false;
    };
    let mut bytes = vec![0; length as usize];
    let is_read = log.read_exact_at(&mut bytes, from).is_ok();
    let text = String::from_utf8_lossy(&bytes);
    is_read && text.lines().all(|line| CHATTER.iter().any(|words| line.contains(words)))
}
