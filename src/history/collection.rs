//! Copies of a run's logs, in a folder for each server.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use tempfile::NamedTempFile;

use crate::files::reason;
use crate::remote::LogSource;
use crate::text::shown;

/// What to do with a file that has other content than the log.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Overwrite {
    Refuse,
    Allow,
}

pub(super) struct Collection {
    folder: PathBuf,
    overwrite: Overwrite,
    last_attempt: u32,
    /// The copy that each server is sending. A copy gets its name only when it is whole, since that
    /// may be the name of the log itself.
    open: BTreeMap<usize, (PathBuf, NamedTempFile)>,
    written: BTreeSet<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CollectError {
    #[error("cannot write {}: {}; pass another folder to --collect", shown(.path), reason(.source))]
    Unwritable { path: PathBuf, source: io::Error },
    #[error(
        "{} already exists with different content; pass --force to replace the file, or choose \
         another folder for --collect",
        shown(.path)
    )]
    Exists { path: PathBuf },
}

impl Collection {
    pub fn new(folder: &Path, overwrite: Overwrite, last_attempt: u32) -> Self {
        Self {
            folder: folder.to_owned(),
            overwrite,
            last_attempt,
            open: BTreeMap::new(),
            written: BTreeSet::new(),
        }
    }

    pub fn add(&mut self, source: &LogSource, bytes: &[u8]) -> Result<(), CollectError> {
        let path = self.path_of(source);
        let failed = |source| CollectError::Unwritable { path: path.clone(), source };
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

    /// Gives the open copies their names.
    pub fn close_copies(&mut self) -> Result<(), CollectError> {
        while let Some((_, (path, copy))) = self.open.pop_first() {
            self.keep(path, copy)?;
        }
        Ok(())
    }

    pub fn into_paths(self) -> Vec<PathBuf> {
        self.written.into_iter().collect()
    }

    fn keep(&mut self, path: PathBuf, copy: NamedTempFile) -> Result<(), CollectError> {
        // A spare and the server that it replaced may be one machine, which sends each log twice.
        if self.written.contains(&path) {
            return Ok(());
        }
        let failed = |source| CollectError::Unwritable { path: path.clone(), source };
        if self.overwrite == Overwrite::Refuse
            && path.exists()
            && !(path.is_file() && begins_with(copy.path(), &path).map_err(failed)?)
        {
            return Err(CollectError::Exists { path });
        }
        copy.persist(&path).map_err(|refused| failed(refused.error))?;
        self.written.insert(path);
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

/// Whether the new file begins with all of the old file, as the copy of a log that has grown does.
fn begins_with(new: &Path, old: &Path) -> io::Result<bool> {
    let mut new = File::open(new)?;
    let mut old = BufReader::new(File::open(old)?);
    let mut bytes = Vec::new();
    loop {
        let expected = old.fill_buf()?;
        let length = expected.len();
        bytes.clear();
        (&mut new).take(length as u64).read_to_end(&mut bytes)?;
        if length == 0 || bytes != expected {
            return Ok(length == 0);
        }
        old.consume(length);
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
