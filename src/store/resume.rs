//! What a new coordinator needs to take over a job, and the lock that allows only one coordinator.
//!
//! The resume file holds the job's variables, which may be secrets. So it lies apart from the record,
//! only its user can read it, and it is deleted when the job ends.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::run::{EVENTS, Run};
use crate::files;

pub(super) const RESUME: &str = "resume";

/// The sole right to write a run's files. A launcher has it for as long as it lives.
pub(crate) struct RunLock {
    /// The event file, which is what is locked.
    pub(super) events: File,
}

impl RunLock {
    /// Fails with `WouldBlock` while another process has the lock.
    pub(super) fn take(record: &Path) -> io::Result<Self> {
        let events = File::options().read(true).append(true).open(record.with_extension(EVENTS))?;
        events.try_lock()?;
        Ok(Self { events })
    }
}

impl Run {
    /// Takes the run's lock, and reads the record again, since it may have changed until then.
    pub fn lock(&mut self) -> io::Result<RunLock> {
        let lock = RunLock::take(&self.path)?;
        self.refresh();
        Ok(lock)
    }

    pub(super) fn has_resume_data(&self) -> bool {
        self.path.with_extension(RESUME).exists()
    }

    pub fn resume_data(&self) -> io::Result<Vec<u8>> {
        fs::read(self.path.with_extension(RESUME))
    }
}

/// If the file cannot be saved, the old one goes. A coordinator that began from old facts could start
/// a rank that still runs elsewhere.
pub(super) fn save(record: &Path, content: &[u8]) -> io::Result<()> {
    let saved = files::save(&record.with_extension(RESUME), content, Some(0o600));
    if saved.is_err() {
        remove(record);
    }
    saved
}

pub(super) fn remove(record: &Path) {
    let _ = fs::remove_file(record.with_extension(RESUME));
}
