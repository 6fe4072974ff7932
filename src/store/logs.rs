//! Finds a log again, although a later attempt or run has renamed it.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::event::LogFile;

/// Finds logs by their inodes. It lists each log's folder once, however many runs wrote a log of that name.
#[derive(Default)]
pub(crate) struct LogFinder(HashMap<PathBuf, Vec<(PathBuf, Metadata)>>);

impl LogFinder {
    /// Where the log is now, unless it has been removed or moved away.
    pub fn find(&mut self, log: &LogFile) -> Option<PathBuf> {
        let path = log.path();
        if fs::metadata(path).is_ok_and(|metadata| log.is(&metadata)) {
            return Some(path.to_owned());
        }
        let renamed = self.0.entry(path.to_owned()).or_insert_with(|| files_named_like(path));
        renamed.iter().find(|(_, metadata)| log.is(metadata)).map(|(path, _)| path.clone())
    }
}

fn files_named_like(log: &Path) -> Vec<(PathBuf, Metadata)> {
    let Some(folder) = log.parent() else { return Vec::new() };
    let Some(name) = log.file_name() else { return Vec::new() };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let alike = entries.filter(|entry| entry.file_name().as_bytes().starts_with(name.as_bytes()));
    alike.filter_map(|entry| Some((entry.path(), fs::metadata(entry.path()).ok()?))).collect()
}
