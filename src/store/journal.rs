//! Turns a job's events into its record and its event file. A failed write is reported and tried
//! again, and never stops the job.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::files::{OpenFiles, is_missing, make_folder};
use super::folder::Store;
use super::header::{EVENTS_VERSION, Header, Part};
use super::record::{JobState, Record};
use super::resume::{self, RESUME, RunLock};
use super::run::{CONTROL, LAST_OUTPUT, Run, ends_within_line};
use super::summary::Summary;
use crate::event::{EventKind, JobEvent, Recap};
use crate::files::reason;
use crate::text::shown;

/// Ranks tend to start and to end together, so the record is saved once for all of them.
const SAVE_DELAY: Duration = Duration::from_millis(200);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How often a launcher looks whether its files have been removed.
pub(crate) const CHECK_INTERVAL: Duration = Duration::from_secs(3);

/// Writes one run's files. No file is made before the first attempt, so that a refused launch leaves
/// no record.
pub(crate) struct Journal {
    /// Without a store, nothing is kept.
    store: Option<Store>,
    /// The record's path.
    path: PathBuf,
    header: Header,
    record: Record,
    /// The summary's offset counts the unwritten bytes too.
    summary: Summary,
    files: Option<OpenFiles>,
    /// The bytes that the event file does not have yet.
    unwritten: Vec<u8>,
    /// The latest content of the resume file, from which a missing file is made again.
    resume_data: RefCell<Option<Vec<u8>>>,
    save_at: Option<Instant>,
    check_at: Instant,
    /// Whether the coordinator has told this server how the whole job ends.
    knows_end_of_job: bool,
    has_reported_fault: bool,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot record the job in {}: {}; `status`, `stop`, `logs` and `wait` may not find the job, \
     so set $XDG_STATE_HOME to a folder that you can write to",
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
        let run = record.name();
        Self {
            path: store.as_ref().map(|store| store.path_for(&record)).unwrap_or_default(),
            store,
            header: Header { events_version: EVENTS_VERSION, run, grace, part, server_count: None },
            record,
            summary: Summary::default(),
            files: None,
            unwritten: Vec::new(),
            resume_data: RefCell::new(None),
            save_at: None,
            check_at: Instant::now() + CHECK_INTERVAL,
            knows_end_of_job: false,
            has_reported_fault: false,
        }
    }

    /// The journal of a run whose coordinator is gone, for this process to continue.
    pub fn reopen(store: Store, run: Run, lock: RunLock) -> io::Result<Self> {
        let header = run.header.clone().ok_or(io::ErrorKind::NotFound)?;
        let mut summary = run.summary();
        summary.offset = lock.events.metadata()?.len();
        let resume_data = RefCell::new(run.resume_data().ok());
        let record = Record { pid: std::process::id(), state: JobState::Running, ..run.record };
        let mut journal = Self {
            path: run.path,
            summary,
            resume_data,
            save_at: Some(Instant::now()),
            header: header.clone(),
            ..Self::new(Some(store), record, header.grace, header.part)
        };
        if ends_within_line(&lock.events)? {
            journal.unwritten.push(b'\n');
            journal.summary.offset += 1;
        }
        journal.files = Some(OpenFiles::with_events(&journal.path, lock.events)?);
        Ok(journal)
    }

    /// What the events so far add up to.
    pub fn recap(&self) -> &Recap {
        &self.summary.recap
    }

    /// Saves what [`Run::resume_data`] gives to a later coordinator, and waits until the disk has it.
    pub fn save_resume_data(&self, content: &[u8]) -> io::Result<()> {
        if self.store.is_none() {
            return Ok(());
        }
        self.resume_data.replace(Some(content.to_vec()));
        make_folder(&self.path)?;
        resume::save(&self.path, content)
    }

    /// Makes the job a part of a run that another machine has launched.
    pub fn within(mut self, run: &str) -> Self {
        self.header.run = run.to_owned();
        self
    }

    /// Notes how many servers the job has, so that `--hosts` can tell whether it has asked them all.
    pub fn among(mut self, server_count: usize) -> Self {
        self.header.server_count = Some(server_count);
        self
    }

    /// Notes that this server ends because the coordinator has ended the whole job. The server's
    /// record is then evidence for all servers.
    pub fn note_end_of_job(&mut self) {
        self.knows_end_of_job = true;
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
        let check_at = self.files.as_ref().map(|_| self.check_at);
        let due = self.save_at.into_iter().chain(check_at).min()?;
        Some(due.saturating_duration_since(Instant::now()))
    }

    /// Takes note of the events, and saves the record if that is due. Only the first fault is
    /// returned.
    pub fn write(&mut self, events: &[JobEvent]) -> Result<(), Unrecorded> {
        let Some(store) = self.store.clone() else { return Ok(()) };
        for event in events {
            self.note(event);
        }
        let Err(source) = self.flush(&store) else { return Ok(()) };
        self.save_at = Some(Instant::now() + RETRY_DELAY);
        if std::mem::replace(&mut self.has_reported_fault, true) {
            return Ok(());
        }
        Err(Unrecorded { folder: store.folder, source })
    }

    /// Tells whoever waits that this launcher is gone.
    pub fn close(&mut self) {
        let Some(store) = self.store.take() else { return };
        if self.summary.recap.finished.is_some() {
            self.resume_data.take();
            resume::remove(&self.path);
        }
        if self.save_at.is_some() {
            self.save_at = Some(Instant::now());
            if self.flush(&store).is_err() {
                self.record.update(&self.summary.recap);
                let _ = self.record.overwrite(&self.path);
            }
        }
        self.save_at = None;
        self.files = None;
    }

    pub fn note_output(&self, at: SystemTime) {
        if self.files.is_some() {
            let _ = mark_output(&self.path, at);
        }
    }

    /// Completes the files of a supervisor that died before it wrote the `finished` event.
    pub fn finish_for_supervisor(&self, event: &JobEvent) {
        let EventKind::Finished(outcome) = &event.kind else { return };
        let Ok(mut run) = Run::open(&self.path) else { return };
        run.record.close(event.at, outcome);
        let _ = run.append(event);
        let _ = run.record.write(&run.path);
        let _ = fs::remove_file(run.path.with_extension(CONTROL));
    }

    fn note(&mut self, event: &JobEvent) {
        if self.summary.offset == 0 {
            self.unwritten = serde_json::to_vec(&self.header).unwrap_or_default();
            self.unwritten.push(b'\n');
            self.summary.offset = self.unwritten.len() as u64;
        }
        self.add_line(event);
        if self.knows_end_of_job && matches!(event.kind, EventKind::Finished(_)) {
            self.add_line(&JobEvent::of_job(event.at, event.attempt, event.kind.clone()));
        }
        let recap = &self.summary.recap;
        let delay = match &event.kind {
            EventKind::Started { .. }
            | EventKind::Awaiting { .. }
            | EventKind::Exited { .. }
            | EventKind::InstanceChanged(_) => SAVE_DELAY,
            EventKind::Starting => Duration::ZERO,
            EventKind::Running if recap.has_started_everywhere() => Duration::ZERO,
            EventKind::Finished(_) if recap.has_started => Duration::ZERO,
            _ => return,
        };
        let due = Instant::now() + delay;
        self.save_at = Some(self.save_at.map_or(due, |earlier| earlier.min(due)));
    }

    fn add_line(&mut self, event: &JobEvent) {
        let line = event.to_line();
        self.summary.note(event, self.summary.offset + line.len() as u64);
        self.unwritten.extend(line);
    }

    fn flush(&mut self, store: &Store) -> io::Result<()> {
        let now = Instant::now();
        let is_save_due = self.save_at.take_if(|at| *at <= now).is_some();
        let is_check_due = is_save_due || self.check_at <= now;
        if is_check_due {
            self.check_at = now + CHECK_INTERVAL;
        }
        if self.files.is_none() && is_save_due {
            self.files = Some(OpenFiles::create(&self.path)?);
            store.prune(&self.path);
        }
        let Some(files) = &mut self.files else { return Ok(()) };
        if is_check_due {
            files.restore()?;
        }
        files.append(&mut self.unwritten)?;
        self.summary.save_if_due(&self.path);
        if is_save_due || (is_check_due && is_missing(&self.path)) {
            self.record.update(&self.summary.recap);
            self.record.write(&self.path)?;
        }
        if is_check_due {
            files.removed_control = None;
        }
        if is_check_due && matches!(self.header.part, Part::Whole(_)) {
            self.restore_coordinator_files()?;
        }
        Ok(())
    }

    /// Makes the files that only a whole cluster job has, where they are missing.
    fn restore_coordinator_files(&self) -> io::Result<()> {
        if is_missing(&self.path.with_extension(LAST_OUTPUT)) {
            mark_output(&self.path, SystemTime::UNIX_EPOCH)?;
        }
        if let Some(content) = &*self.resume_data.borrow()
            && is_missing(&self.path.with_extension(RESUME))
        {
            resume::save(&self.path, content)?;
        }
        Ok(())
    }
}

fn mark_output(record: &Path, at: SystemTime) -> io::Result<()> {
    File::create(record.with_extension(LAST_OUTPUT))?.set_modified(at)
}
