//! Copies of a run's logs, in a folder for each server.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use tempfile::NamedTempFile;

use crate::files::reason;
use crate::remote::LogSource;
use crate::text::shown;

pub(super) struct Collection {
    folder: PathBuf,
    last_attempt: u32,
    /// The copy that each server is sending. A copy gets its name only when it is whole, since that
    /// may be the name of the log itself.
    open: BTreeMap<usize, (PathBuf, NamedTempFile)>,
    written: Vec<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write {}: {}; pass another --collect", shown(.path), reason(.source))]
pub(crate) struct CollectError {
    path: PathBuf,
    source: io::Error,
}

impl Collection {
    pub fn new(folder: &Path, last_attempt: u32) -> Self {
        Self { folder: folder.to_owned(), last_attempt, open: BTreeMap::new(), written: Vec::new() }
    }

    pub fn add(&mut self, source: &LogSource, bytes: &[u8]) -> Result<(), CollectError> {
        let path = self.path_of(source);
        let failed = |source| CollectError { path: path.clone(), source };
        let mut copy = match self.open.remove(&source.server) {
            Some((open, copy)) if open == path => copy,
            Some((open, copy)) => {
                self.keep(open, copy)?;
                stage(&path).map_err(failed)?
            }
            None => stage(&path).map_err(failed)?,
        };
        copy.write_all(bytes).map_err(failed)?;
        self.open.insert(source.server, (path, copy));
        Ok(())
    }

    /// Returns the copies' paths.
    pub fn finish(mut self) -> Result<Vec<PathBuf>, CollectError> {
        while let Some((_, (path, copy))) = self.open.pop_first() {
            self.keep(path, copy)?;
        }
        self.written.sort();
        Ok(self.written)
    }

    fn keep(&mut self, path: PathBuf, copy: NamedTempFile) -> Result<(), CollectError> {
        copy.persist(&path)
            .map_err(|error| CollectError { path: path.clone(), source: error.error })?;
        self.written.push(path);
        Ok(())
    }

    /// The path of a log's copy. It is in the server's folder, whatever name the server sends.
    fn path_of(&self, source: &LogSource) -> PathBuf {
        let mut path = self.folder.join(format!("server_{}", source.server));
        path.extend(
            Path::new(&source.file)
                .components()
                .filter(|part| matches!(part, Component::Normal(_))),
        );
        if source.attempt != self.last_attempt {
            path.as_mut_os_string().push(format!(".attempt-{}", source.attempt));
        }
        path
    }
}

fn stage(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    tempfile::Builder::new()
        .prefix(".ranktable-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)
}
