//! Turns a job's events into its record and its event file. A failed write is reported, and
//! never stops the job.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{CWD, FileType, Mode, mknodat};

use super::folder::Store;
use super::header::{EVENTS_VERSION, Header, Part};
use super::record::{JobState, Record};
use super::resume::{self, RunLock};
use super::run::{CONTROL, EVENTS, LAST_OUTPUT, Run};
use crate::event::{EventKind, JobEvent, Recap};
use crate::files::reason;
use crate::text::shown;

/// Ranks tend to start and to end together, so the record is saved once for all of them.
const SAVE_DELAY: Duration = Duration::from_millis(200);

/// Writes one run's files. No file is made before the first attempt, so that a refused launch leaves
/// no record.
pub(crate) struct Journal {
    /// Without a store, nothing is kept.
    store: Option<Store>,
    header: Header,
    record: Record,
    recap: Recap,
    files: Option<Files>,
    /// Lines that the event file does not have yet.
    unwritten: Vec<u8>,
    save_at: Option<Instant>,
    has_reported_fault: bool,
}

struct Files {
    record: PathBuf,
    events: File,
    control: File,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot record the job in {}: {}; `status`, `stop`, `logs` and `wait` may not see it, so set \
     $XDG_STATE_HOME to a folder that you can write to",
    shown(.folder),
    reason(.source)
)]
pub(crate) struct Unrecorded {
    folder: PathBuf,
    source: io::Error,
}

impl Journal {
    /// The journal of a job that begins with this record.
    pub fn new(store: Option<Store>, record: Record, grace: Duration, part: Part) -> Self {
        Self {
            store,
            header: Header { events_version: EVENTS_VERSION, run: record.name(), grace, part },
            record,
            recap: Recap::default(),
            files: None,
            unwritten: Vec::new(),
            save_at: None,
            has_reported_fault: false,
        }
    }

    /// The journal of a run whose coordinator is gone, for this process to continue.
    pub fn reopen(store: Store, run: Run, lock: RunLock) -> io::Result<Self> {
        let header = run.header.clone().ok_or(io::ErrorKind::NotFound)?;
        let mut recap = Recap::default();
        for event in run.events() {
            recap.note(&event);
        }
        let control = make_fifo(&run.path.with_extension(CONTROL))?;
        Ok(Self {
            store: Some(store),
            header,
            record: Record { pid: std::process::id(), state: JobState::Running, ..run.record },
            recap,
            files: Some(Files { record: run.path, events: lock.events, control }),
            // The last line may have been cut short.
            unwritten: b"\n".to_vec(),
            save_at: Some(Instant::now()),
            has_reported_fault: false,
        })
    }

    /// What the events so far add up to.
    pub fn recap(&self) -> &Recap {
        &self.recap
    }

    /// Saves what [`Run::resume_data`] gives to a later coordinator, and waits until the disk has it.
    pub fn save_resume_data(&self, content: &[u8]) -> io::Result<()> {
        let Some(store) = &self.store else { return Ok(()) };
        make_folder(store)?;
        // A whole job's files have the run's name.
        resume::save(&store.path_of(&self.header.run), content)
    }

    /// Makes the job a part of a run that another machine has launched.
    pub fn within(mut self, run: &str) -> Self {
        self.header.run = run.to_owned();
        self
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn run_id(&self) -> &str {
        &self.header.run
    }

    pub fn stop_requests(&self) -> Option<BorrowedFd<'_>> {
        self.files.as_ref().map(|files| files.control.as_fd())
    }

    pub fn is_asked_to_stop(&self) -> bool {
        let Some(files) = &self.files else { return false };
        let is_asked = (&files.control).read(&mut [0; 64]).is_ok_and(|length| length > 0);
        if is_asked {
            log::debug!("run {} got a stop request through its FIFO", self.header.run);
        }
        is_asked
    }

    /// How long until `write` should be called again.
    pub fn pause(&self) -> Option<Duration> {
        self.save_at.map(|at| at.saturating_duration_since(Instant::now()))
    }

    /// Takes note of the events, and saves the record if that is due. Only the first fault is
    /// returned.
    pub fn write(&mut self, events: &[JobEvent]) -> Result<(), Unrecorded> {
        let Some(store) = self.store.clone() else { return Ok(()) };
        for event in events {
            self.note(event);
        }
        match self.flush(&store) {
            Err(source) if !self.has_reported_fault => {
                self.has_reported_fault = true;
                Err(Unrecorded { folder: store.folder, source })
            }
            _ => Ok(()),
        }
    }

    /// Tells whoever waits that this launcher is gone.
    pub fn close(&mut self) {
        if let Some(store) = &self.store
            && matches!(self.header.part, Part::Whole(_))
            && self.recap.finished.is_some()
        {
            resume::remove(&store.path_of(&self.header.run));
        }
        self.files = None;
    }

    pub fn note_output(&self, at: SystemTime) {
        let Some(files) = &self.files else { return };
        let mark = File::create(files.record.with_extension(LAST_OUTPUT));
        let _ = mark.and_then(|mark| mark.set_modified(at));
    }

    /// Completes the files of a supervisor that died before it wrote the `finished` event.
    pub fn finish_for_supervisor(&self, event: &JobEvent) {
        let Some(store) = &self.store else { return };
        let EventKind::Finished(outcome) = &event.kind else { return };
        let Ok(mut run) = Run::open(&store.path_of(&self.record.name())) else { return };
        run.record.close(event.at, outcome);
        let _ = run.append(event);
        let _ = run.record.write(&run.path);
        let _ = fs::remove_file(run.path.with_extension(CONTROL));
    }

    fn note(&mut self, event: &JobEvent) {
        self.recap.note(event);
        self.unwritten.extend(event.to_line());
        let delay = match &event.kind {
            EventKind::Started { .. } | EventKind::Awaiting { .. } | EventKind::Exited { .. } => {
                SAVE_DELAY
            }
            EventKind::Starting => Duration::ZERO,
            EventKind::Running if self.recap.has_started_everywhere() => Duration::ZERO,
            EventKind::Finished(_) if self.recap.has_started => Duration::ZERO,
            _ => return,
        };
        let due = Instant::now() + delay;
        self.save_at = Some(self.save_at.map_or(due, |earlier| earlier.min(due)));
    }

    fn flush(&mut self, store: &Store) -> io::Result<()> {
        let is_due = self.save_at.take_if(|at| *at <= Instant::now()).is_some();
        if self.files.is_none() && is_due {
            self.files = Some(self.create(store)?);
        }
        let Some(files) = &mut self.files else { return Ok(()) };
        let appended = files.events.write_all(&std::mem::take(&mut self.unwritten));
        if is_due {
            self.record.update(&self.recap);
            self.record.write(&files.record)?;
        }
        appended
    }

    fn create(&self, store: &Store) -> io::Result<Files> {
        make_folder(store)?;
        let name = self.record.name();
        let record = store.path_of(&name);
        let control = make_fifo(&record.with_extension(CONTROL))?;
        let events = File::create(record.with_extension(EVENTS))?;
        // The lock is that of `RunLock`. On a disk that has no locks, the job still runs.
        let _ = events.try_lock();
        let mut files = Files { record, events, control };
        let mut line = serde_json::to_vec(&self.header)?;
        line.push(b'\n');
        files.events.write_all(&line)?;
        if matches!(self.header.part, Part::Whole(_)) {
            File::create(files.record.with_extension(LAST_OUTPUT))?
                .set_modified(SystemTime::UNIX_EPOCH)?;
        }
        store.prune(&name);
        Ok(files)
    }
}

/// The folder is the user's alone, since a command line can hold secrets.
fn make_folder(store: &Store) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(&store.folder)
}

fn make_fifo(path: &Path) -> io::Result<File> {
    let _ = fs::remove_file(path);
    mknodat(CWD, path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
    // The FIFO is opened for writing too, so that it never reads as closed.
    File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path)
}

impl Drop for Files {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.record.with_extension(CONTROL));
    }
}
