//! The folder of job records.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::record::prefix_of;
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

    /// From the oldest on.
    pub fn read_all(&self) -> Vec<Result<Run, UnreadableRecord>> {
        let paths = self.names().into_iter().map(|name| self.path_of(&name));
        let opened = paths.filter_map(|path| match Run::open(&path) {
            // It is being made, or being pruned.
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            opened => Some(opened.map_err(|source| UnreadableRecord { path, source })),
        });
        opened.collect()
    }

    /// Those that can be read, from the oldest on.
    pub fn runs(&self) -> Vec<Run> {
        self.read_all().into_iter().flatten().collect()
    }

    /// Of all runs that have a file. An older release prunes only the record and the FIFO.
    fn names(&self) -> BTreeSet<String> {
        let prefix = prefix_of(&self.host);
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let files = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let own = files.filter(|file| file.starts_with(&prefix));
        own.filter_map(|file| Some(file.split_once('.')?.0.to_owned())).collect()
    }

    /// Removes the finished runs that ended first. `own` is not finished.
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
            for extension in [RECORD, EVENTS, CONTROL, LAST_OUTPUT] {
                let _ = fs::remove_file(path.with_extension(extension));
            }
        }
    }
}

/// The record of a cluster job whose ranks may have outlived its coordinator is the way to stop
/// them.
fn is_over(record: &Path) -> bool {
    let may_run_on = record.with_extension(LAST_OUTPUT).exists()
        && Run::open(record).is_ok_and(|run| run.has_loose_servers());
    open_control(record).is_none() && !may_run_on
}
