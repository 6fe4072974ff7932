//! One launch's files, as another process finds them.
//!
//! Beside the record of a live job lies a FIFO that the job's launcher holds open. While the FIFO has
//! a reader, the job lives. A byte written to the FIFO asks the job to stop.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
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
    /// The record's path.
    pub(super) path: PathBuf,
    /// The first release stored no event file, and so no header.
    pub(super) header: Option<Header>,
    /// The FIFO, which is open if the job lives.
    control: Option<File>,
}

/// Reads a run's events one by one. After `None`, `next` gives the events that were written since.
pub(crate) struct EventReader {
    file: Option<BufReader<File>>,
    /// The start of a line whose end has not been written yet.
    line: Vec<u8>,
    /// How far the file has been read.
    position: u64,
}

impl EventReader {
    /// Where the next event begins.
    pub(super) fn offset(&self) -> u64 {
        self.position - self.line.len() as u64
    }
}

impl Iterator for EventReader {
    type Item = JobEvent;

    /// Skips the header, and any line that a full disk has cut short.
    fn next(&mut self) -> Option<JobEvent> {
        let file = self.file.as_mut()?;
        while let length @ 1.. = file.read_until(b'\n', &mut self.line).ok()? {
            self.position += length as u64;
            if let Ok(event) = serde_json::from_slice(&self.line) {
                self.line.clear();
                return Some(event);
            }
            if self.line.ends_with(b"\n") {
                self.line.clear();
            }
        }
        None
    }
}

/// Opens a record's FIFO, if a launcher on this machine is reading it.
pub(super) fn open_control(record: &Path) -> Option<File> {
    let mut options = File::options();
    options.write(true).custom_flags(libc::O_NONBLOCK);
    let control = options.open(record.with_extension(CONTROL)).ok()?;
    control.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo()).then_some(control)
}

/// Whether an event file ends within a line, as after a full disk or a crash.
pub(super) fn ends_within_line(events: &File) -> io::Result<bool> {
    let Some(last) = events.metadata()?.len().checked_sub(1) else { return Ok(false) };
    let mut byte = [0];
    events.read_exact_at(&mut byte, last)?;
    Ok(byte != *b"\n")
}

fn read_header(record: &Path) -> Option<Header> {
    let file = File::open(record.with_extension(EVENTS)).ok()?;
    let line = BufReader::new(file).lines().next()?.ok()?;
    let header: Header = serde_json::from_str(&line).ok()?;
    (header.events_version <= EVENTS_VERSION).then_some(header)
}

impl Run {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        // The FIFO comes first, because a launcher completes its record before it closes the FIFO.
        let control = open_control(path);
        let record = Record::read(path)?;
        let mut run = Self { record, path: path.to_owned(), header: read_header(path), control };
        if !run.is_running() {
            run.control = None;
        } else if run.control.is_none() {
            run.record.state = JobState::Lost;
            // The disk may have had room for the last events, but not for a new record.
            let summary = run.summary();
            run.record.catch_up(&summary.recap);
        }
        Ok(run)
    }

    /// The name of the run's files, which never changes.
    pub fn name(&self) -> String {
        self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Reads the record again. If the record has been removed, only the FIFO tells whether the job runs.
    pub fn refresh(&mut self) {
        match Self::open(&self.path) {
            Ok(now) => *self = now,
            Err(_) if self.is_running() && self.wait(Duration::ZERO) => {
                self.record.state = JobState::Lost;
            }
            Err(_) => {}
        }
    }

    /// The run's id, which is the same in all records of one launch, on every machine.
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

    /// The run's events, from the first on.
    pub fn events(&self) -> EventReader {
        self.events_from(0)
    }

    /// The run's events, from this offset in the event file on.
    pub fn events_from(&self, offset: u64) -> EventReader {
        let mut file = None;
        if self.header.is_some()
            && let Ok(mut events) = File::open(self.path.with_extension(EVENTS))
            && events.seek(SeekFrom::Start(offset)).is_ok()
        {
            file = Some(BufReader::new(events));
        }
        EventReader { file, line: Vec::new(), position: offset }
    }

    pub(super) fn append(&self, event: &JobEvent) -> io::Result<()> {
        let path = self.path.with_extension(EVENTS);
        let mut file = File::options().read(true).append(true).open(path)?;
        if ends_within_line(&file)? {
            file.write_all(b"\n")?;
        }
        file.write_all(&event.to_line())
    }

    /// Writes to the FIFO. The write fails only if the job has just ended.
    pub fn ask_to_stop(&self) {
        if let Some(mut control) = self.control.as_ref() {
            log::debug!("asking run {} to stop, through its FIFO", self.id());
            let _ = control.write(b"\n");
        }
    }

    /// Returns whether the job was over within `timeout`.
    pub fn wait(&self, timeout: Duration) -> bool {
        let Some(control) = &self.control else { return true };
        // With no events asked for, the wait ends only when the reader closes the FIFO.
        let mut sources = [PollFd::new(control, PollFlags::empty())];
        poll(&mut sources, Timespec::try_from(timeout).ok().as_ref()).is_ok_and(|ready| ready > 0)
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use serde_json::{Value, json};

    use super::*;
    use crate::event::{EventKind, Recap};

    #[test]
    fn stored_records_and_events_lose_nothing_when_they_are_read() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/records/roles-1");
        for name in ["coordinator.json", "server-0.json", "server-1.json"] {
            let run = Run::open(&folder.join(name)).unwrap();
            let record: Value = serde_json::from_slice(&std::fs::read(&run.path).unwrap()).unwrap();
            assert_eq!(json!(run.record), record);

            let lines = std::fs::read_to_string(run.path.with_extension(EVENTS)).unwrap();
            assert_eq!(run.events().count(), lines.lines().count() - 1);
            let mut recap = Recap::default();
            for (event, line) in run.events().zip(lines.lines().skip(1)) {
                let mut stored: Value = serde_json::from_str(line).unwrap();
                if let EventKind::Report(_) = event.kind {
                    stored["kind"] = json!("report");
                }
                assert_eq!(json!(event), stored);
                recap.note(&event);
            }
            let mut derived = Record::starting(&run.record.job_id, &run.record.host);
            derived.update(&recap);
            assert_eq!(derived.processes, run.record.processes);
            assert_eq!(derived.cause, run.record.cause);
        }
    }

    #[test]
    fn a_reader_goes_on_where_it_stopped_even_within_a_line() {
        let line =
            |attempt| JobEvent::of_job(SystemTime::now(), attempt, EventKind::Starting).to_line();
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let opened = BufReader::new(file.reopen().unwrap());
        let mut reader = EventReader { file: Some(opened), line: Vec::new(), position: 0 };
        let mut append = |parts: &[&[u8]]| {
            file.write_all(&parts.concat()).unwrap();
            reader.by_ref().map(|event| event.attempt).collect::<Vec<_>>()
        };
        let second = line(1);
        assert_eq!(append(&[b"{\"cut\n", &line(0), &second[..20]]), [0]);
        assert_eq!(append(&[]), [0; 0]);
        assert_eq!(append(&[&second[20..], &line(2)]), [1, 2]);
    }
}
