//! The user's `--events` file. It may be a pipe, whose reader must not hold up the job.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::OFlags;

use crate::event::JobEvent;
use crate::files::reason;
use crate::launch::{FileTask, StartError, open_anew};
use crate::text::shown;

const RETRY: Duration = Duration::from_millis(100);
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct EventFile {
    path: PathBuf,
    /// `None` once a write has failed.
    file: Option<File>,
    unwritten: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot write the event file {}: {}; the file gets no more events",
    shown(.path),
    reason(.source)
)]
pub(super) struct Unwritable {
    path: PathBuf,
    source: io::Error,
}

impl EventFile {
    pub fn open_all(paths: &[PathBuf]) -> Result<Vec<Self>, StartError> {
        paths.iter().map(|path| Self::open(path)).collect()
    }

    /// Opens the files of a job that is taken over, to add to them.
    pub fn continue_all(paths: &[PathBuf]) -> Result<Vec<Self>, StartError> {
        let mut options = File::options();
        // With read access, opening a pipe does not wait for its reader.
        options.read(true).append(true).create(true).custom_flags(libc::O_NONBLOCK);
        let mut files = Vec::new();
        for path in paths {
            let file =
                options.open(path).map_err(|error| FileTask::OpenEvents.failed(path, error))?;
            files.push(Self { path: path.clone(), file: Some(file), unwritten: Vec::new() });
        }
        Ok(files)
    }

    /// An earlier file is renamed, as an earlier log is. An empty file stays, since a reader may be
    /// waiting on it.
    fn open(path: &Path) -> Result<Self, StartError> {
        let failed = |error: io::Error| FileTask::OpenEvents.failed(path, error);
        let file = if path.metadata().is_ok_and(|earlier| earlier.is_file() && earlier.len() == 0) {
            File::options().append(true).open(path).map_err(failed)?
        } else {
            open_anew(path, FileTask::OpenEvents)?
        };
        rustix::fs::fcntl_setfl(&file, OFlags::APPEND | OFlags::NONBLOCK)
            .map_err(|error| failed(error.into()))?;
        Ok(Self { path: path.to_owned(), file: Some(file), unwritten: Vec::new() })
    }

    pub fn write(&mut self, events: &[JobEvent]) -> Result<(), Unwritable> {
        let Some(file) = &mut self.file else { return Ok(()) };
        self.unwritten.extend(events.iter().flat_map(JobEvent::to_line));
        while !self.unwritten.is_empty() {
            match file.write(&self.unwritten) {
                Ok(length) => drop(self.unwritten.drain(..length)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(source) => {
                    self.file = None;
                    self.unwritten.clear();
                    return Err(Unwritable { path: self.path.clone(), source });
                }
            }
        }
        Ok(())
    }

    /// How long until `write` should be called again.
    pub fn pause(&self) -> Option<Duration> {
        (!self.unwritten.is_empty()).then_some(RETRY)
    }

    pub fn finish(&mut self) {
        let began = Instant::now();
        while let Some(pause) = self.pause()
            && began.elapsed() < FINISH_TIMEOUT
        {
            std::thread::sleep(pause);
            let _ = self.write(&[]);
        }
    }
}
