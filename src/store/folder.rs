//! The folder of job records.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::header::Part;
use super::logs::LogFinder;
use super::record::{Record, prefix_of};
use super::resume::RESUME;
use super::run::{CONTROL, EVENTS, LAST_OUTPUT, RECORD, Run, open_control};
use super::summary::SNAPSHOT;
use crate::files::reason;
use crate::text::shown;

/// How many records of finished jobs each machine keeps.
const KEPT: usize = 100;

/// One user's records on one machine.
#[derive(Debug, Clone)]
pub(crate) struct Store {
    pub(super) folder: PathBuf,
    host: String,
    /// The end of the names of the files that this machine has made since it booted.
    suffix: String,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read the job record {}: {}", shown(.path), reason(.source))]
pub(crate) struct UnreadableRecord {
    pub path: PathBuf,
    pub source: io::Error,
}

impl Store {
    pub fn new(folder: &Path, host: String) -> Self {
        Self { folder: folder.to_owned(), host, suffix: machine_suffix().unwrap_or_default() }
    }

    /// The path for the record of a new run.
    pub(super) fn path_for(&self, record: &Record) -> PathBuf {
        self.path_of(&(record.name() + &self.suffix))
    }

    fn path_of(&self, name: &str) -> PathBuf {
        self.folder.join(name).with_extension(RECORD)
    }

    /// All runs, from the oldest on.
    pub fn read_all(&self) -> Vec<Result<Run, UnreadableRecord>> {
        let paths = self.names().into_iter().map(|name| self.path_of(&name));
        let opened = paths.filter_map(|path| match Run::open(&path) {
            // The record is being made, or being pruned.
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            opened => Some(opened.map_err(|source| UnreadableRecord { path, source })),
        });
        opened.collect()
    }

    /// The runs that can be read, from the oldest on.
    pub fn runs(&self) -> Vec<Run> {
        self.read_all().into_iter().flatten().collect()
    }

    /// The runs whose ranks are, or were, on this machine. A cluster job that this machine has only
    /// launched is left out.
    pub fn local_runs(&self) -> Vec<Run> {
        let mut runs = self.runs();
        runs.retain(|run| !matches!(run.part(), Part::Whole(_)));
        runs
    }

    /// The records of one server's part of a run. A server that was lost and came back has several.
    pub fn runs_of(&self, id: &str, server: usize) -> Vec<Run> {
        let mut runs = self.local_runs();
        runs.retain(|run| run.id() == id && run.record.server_index == server);
        runs
    }

    /// The names of all runs that have any file, so that files without a record are pruned too.
    fn names(&self) -> Vec<String> {
        let prefix = prefix_of(&self.host);
        let mut names = BTreeSet::new();
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let file = entry.file_name();
            let Some((name, _)) = file.to_str().and_then(|file| file.split_once('.')) else {
                continue;
            };
            let is_of_this_boot = !self.suffix.is_empty() && name.ends_with(&self.suffix);
            if name.starts_with(&prefix) || is_of_this_boot {
                names.insert(name.to_owned());
            }
        }
        let mut names = Vec::from_iter(names);
        // The time of the launch follows the prefix.
        names.sort_by(|one, other| one.get(prefix.len()..).cmp(&other.get(prefix.len()..)));
        names
    }

    /// Removes the finished runs that ended first. `own` is the caller's record, which stays.
    pub(super) fn prune(&self, own: &Path) {
        let mut paths: Vec<PathBuf> = self.names().iter().map(|name| self.path_of(name)).collect();
        paths.retain(|path| path != own);
        if paths.len() <= KEPT {
            return;
        }
        // A record's last write is its job's end.
        paths.sort_by_cached_key(|path| {
            Reverse(path.metadata().and_then(|file| file.modified()).ok())
        });
        for path in paths.iter().skip(KEPT).filter(|path| is_over(path)) {
            for extension in [RECORD, EVENTS, CONTROL, LAST_OUTPUT, RESUME, SNAPSHOT] {
                let _ = fs::remove_file(path.with_extension(extension));
            }
        }
    }
}

/// Names this machine until it boots again, whatever its host name becomes. A container that has a host
/// name of its own counts as another machine. `/etc/machine-id` would not do, since clones share it.
fn machine_suffix() -> Option<String> {
    let mut identity = fs::read("/proc/sys/kernel/random/boot_id").ok()?;
    identity.extend(fs::metadata("/proc/self/ns/uts").ok()?.ino().to_le_bytes());
    Some(format!("-m{:08x}", crc32fast::hash(&identity)))
}

/// Whether a run's files may be removed. A cluster job's ranks may outlive their coordinator, and
/// `stop` needs the record to find them.
fn is_over(record: &Path) -> bool {
    if open_control(record).is_some() {
        return false;
    }
    let may_run_on = record.with_extension(LAST_OUTPUT).exists()
        && Run::open(record).is_ok_and(|run| run.listing(&mut LogFinder::default()).may_run());
    !may_run_on
}
