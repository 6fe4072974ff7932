//! The folder of job records.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::header::Part;
use super::logs::LogFinder;
use super::record::prefix_of;
use super::resume::RESUME;
use super::run::{CONTROL, EVENTS, LAST_OUTPUT, RECORD, Run, open_control};
use crate::files::reason;
use crate::text::shown;

/// How many records of finished jobs each machine keeps.
const KEPT: usize = 100;

/// One user's records on one machine.
#[derive(Debug, Clone)]
pub(crate) struct Store {
    pub(super) folder: PathBuf,
    host: String,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read the job record {}: {}", shown(.path), reason(.source))]
pub(crate) struct UnreadableRecord {
    pub path: PathBuf,
    pub source: io::Error,
}

impl Store {
    pub fn new(folder: &Path, host: String) -> Self {
        Self { folder: folder.to_owned(), host }
    }

    pub(super) fn path_of(&self, name: &str) -> PathBuf {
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
    fn names(&self) -> BTreeSet<String> {
        let prefix = prefix_of(&self.host);
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let files = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let own = files.filter(|file| file.starts_with(&prefix));
        own.filter_map(|file| Some(file.split_once('.')?.0.to_owned())).collect()
    }

    /// Removes the finished runs that ended first. `own` names the caller's run, which stays.
    pub(super) fn prune(&self, own: &str) {
        let mut names = self.names();
        names.remove(own);
        if names.len() <= KEPT {
            return;
        }
        let mut paths: Vec<PathBuf> = names.iter().map(|name| self.path_of(name)).collect();
        // A record's last write is its job's end.
        paths.sort_by_cached_key(|path| {
            Reverse(path.metadata().and_then(|file| file.modified()).ok())
        });
        for path in paths.iter().skip(KEPT).filter(|path| is_over(path)) {
            for extension in [RECORD, EVENTS, CONTROL, LAST_OUTPUT, RESUME] {
                let _ = fs::remove_file(path.with_extension(extension));
            }
        }
    }
}

/// Whether a run's files may be removed. A cluster job's ranks may outlive their coordinator, and
/// `stop` needs the record to find them.
fn is_over(record: &Path) -> bool {
    let may_run_on = record.with_extension(LAST_OUTPUT).exists()
        && Run::open(record).is_ok_and(|run| run.listing(&mut LogFinder::default()).may_run());
    open_control(record).is_none() && !may_run_on
}
