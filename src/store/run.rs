//! One launch's files, as another process finds them.
//!
//! Beside the record of a live job lies a FIFO that its launcher holds open: that it has a reader
//! says that the job lives, and a byte written to it asks the job to stop.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::header::{EVENTS_VERSION, Header, Part};
use super::record::{JobState, Record};
use crate::event::JobEvent;

pub(super) const RECORD: &str = "json";
pub(super) const EVENTS: &str = "jsonl";
pub(super) const CONTROL: &str = "stop";
/// An empty file with the time of a cluster job's last output, whose logs lie elsewhere.
pub(super) const LAST_OUTPUT: &str = "output";

pub(crate) struct Run {
    pub record: Record,
    /// The record's.
    pub(super) path: PathBuf,
    /// A release before event files wrote none.
    header: Option<Header>,
    /// Open if the job lives.
    control: Option<File>,
}

/// Fails unless a launcher on this machine has the FIFO open.
pub(super) fn open_control(record: &Path) -> Option<File> {
    let mut options = File::options();
    options.write(true).custom_flags(libc::O_NONBLOCK);
    let control = options.open(record.with_extension(CONTROL)).ok()?;
    control.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo()).then_some(control)
}

fn read_header(record: &Path) -> Option<Header> {
    let file = File::open(record.with_extension(EVENTS)).ok()?;
    let line = BufReader::new(file).lines().next()?.ok()?;
    let header: Header = serde_json::from_str(&line).ok()?;
    (header.events_version <= EVENTS_VERSION).then_some(header)
}

impl Run {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        // In this order, since a launcher writes its last word before it lets go of the FIFO.
        let mut control = open_control(path);
        let mut record = Record::read(path)?;
        if record.state != JobState::Running {
            control = None;
        } else if control.is_none() {
            record.state = JobState::Lost;
        }
        Ok(Self { record, path: path.to_owned(), header: read_header(path), control })
    }

    /// Reads the record again, unless it has been removed meanwhile.
    pub fn refresh(&mut self) {
        if let Ok(now) = Self::open(&self.path) {
            *self = now;
        }
    }

    /// The same for all records of one launch, on whatever machine.
    pub fn id(&self) -> String {
        self.header.as_ref().map_or_else(|| self.record.name(), |header| header.run.clone())
    }

    pub fn part(&self) -> &Part {
        self.header.as_ref().map_or(&Part::Alone, |header| &header.part)
    }

    pub fn grace(&self) -> Option<Duration> {
        self.header.as_ref().map(|header| header.grace)
    }

    pub fn is_running(&self) -> bool {
        self.record.state == JobState::Running
    }

    /// All so far. A line that a full disk has cut short is passed over.
    pub fn events(&self) -> Vec<JobEvent> {
        if self.header.is_none() {
            return Vec::new();
        }
        let bytes = fs::read(self.path.with_extension(EVENTS)).unwrap_or_default();
        let lines = bytes.split(|byte| *byte == b'\n').skip(1);
        lines.filter_map(|line| serde_json::from_slice(line).ok()).collect()
    }

    pub(super) fn append(&self, event: &JobEvent) -> io::Result<()> {
        let mut file = File::options().append(true).open(self.path.with_extension(EVENTS))?;
        file.write_all(&event.to_line())
    }

    /// A job that has just ended needs no asking.
    pub fn ask_to_stop(&self) {
        if let Some(mut control) = self.control.as_ref() {
            let _ = control.write(b"\n");
        }
    }

    /// Returns whether the job was over within `timeout`.
    pub fn wait(&self, timeout: Duration) -> bool {
        let Some(control) = &self.control else { return true };
        // With no events asked for, only the reader's going can end the wait.
        let mut sources = [PollFd::new(control, PollFlags::empty())];
        poll(&mut sources, Timespec::try_from(timeout).ok().as_ref()).is_ok_and(|ready| ready > 0)
    }
}
