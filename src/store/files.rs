//! The files that a launcher holds open while its job runs.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FallocateFlags, FileType, Mode, fallocate, mknodat};

use super::run::{CONTROL, EVENTS};

/// The room that is kept free after the last event, so that a full disk still takes the job's end.
const RESERVE: u64 = 64 << 10;

pub(super) struct OpenFiles {
    record: PathBuf,
    events: File,
    pub control: File,
    /// A FIFO that has been removed. Closing it wakes those who wait, so the record must be back by then.
    pub removed_control: Option<File>,
    /// The length of the event file.
    length: u64,
    /// The offset up to which the event file has room on the disk.
    reserved: u64,
}

impl OpenFiles {
    pub fn create(record: &Path) -> io::Result<Self> {
        make_folder(record)?;
        Self::with_events(record, create_events(&record.with_extension(EVENTS))?)
    }

    /// Takes an event file that is locked already, and makes the FIFO.
    pub fn with_events(record: &Path, events: File) -> io::Result<Self> {
        let length = events.metadata()?.len();
        let control = make_fifo(&record.with_extension(CONTROL))?;
        Ok(Self {
            record: record.to_owned(),
            events,
            control,
            removed_control: None,
            length,
            reserved: 0,
        })
    }

    /// Appends the bytes to the event file. What could not be written stays in `bytes`, so that a
    /// later call goes on within the same line.
    pub fn append(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.events.write(bytes) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => {
                    self.length += written as u64;
                    *bytes = bytes.split_off(written);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        if self.reserved < self.length + RESERVE / 2 {
            // Not every file system can reserve room.
            let _ = fallocate(&self.events, FallocateFlags::KEEP_SIZE, self.length, RESERVE);
            self.reserved = self.length + RESERVE;
        }
        Ok(())
    }

    /// Makes the event file and the FIFO again, if someone has removed them.
    pub fn restore(&mut self) -> io::Result<()> {
        let events = self.record.with_extension(EVENTS);
        if is_missing(&events) {
            make_folder(&self.record)?;
            match self.copy_events(&events) {
                Ok(copy) => self.events = copy,
                Err(error) => {
                    let _ = fs::remove_file(&events);
                    return Err(error);
                }
            }
            self.reserved = 0;
        }
        let control = self.record.with_extension(CONTROL);
        if is_missing(&control) {
            let removed = std::mem::replace(&mut self.control, make_fifo(&control)?);
            self.removed_control.get_or_insert(removed);
        }
        Ok(())
    }

    /// A removed file can still be read while it is open.
    fn copy_events(&mut self, path: &Path) -> io::Result<File> {
        let mut copy = create_events(path)?;
        self.events.rewind()?;
        io::copy(&mut self.events, &mut copy)?;
        Ok(copy)
    }
}

impl Drop for OpenFiles {
    fn drop(&mut self) {
        // This gives the reserved room back.
        if let Ok(metadata) = self.events.metadata() {
            let _ = self.events.set_len(metadata.len());
        }
        let _ = fs::remove_file(self.record.with_extension(CONTROL));
    }
}

pub(super) fn is_missing(path: &Path) -> bool {
    matches!(path.try_exists(), Ok(false))
}

/// Makes the folder of a record. The folder is the user's alone, since a command line can hold secrets.
pub(super) fn make_folder(record: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(record.parent().unwrap_or(record))
}

fn create_events(path: &Path) -> io::Result<File> {
    let events = File::options().read(true).append(true).create(true).open(path)?;
    // The lock is that of `RunLock`. On a disk that has no locks, the job still runs.
    let _ = events.try_lock();
    Ok(events)
}

fn make_fifo(path: &Path) -> io::Result<File> {
    let _ = fs::remove_file(path);
    mknodat(CWD, path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
    // The FIFO is opened for writing too, so that it never reads as closed.
    File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path)
}
