//! Turns a job's events into its record and its event file. What cannot be written is told, and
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
use super::record::{ProcessRecord, Record};
use super::run::{CONTROL, EVENTS, LAST_OUTPUT, Run};
use crate::event::{EventKind, JobEvent, Recap};
use crate::files::reason;
use crate::table::RankId;
use crate::text::shown;

/// Ranks tend to start and to end together, so their news is written in one go.
const SAVE_DELAY: Duration = Duration::from_millis(200);

/// It makes no file before the first attempt, so that a refused launch leaves no record.
pub(crate) struct Journal {
    /// With none, nothing is kept.
    store: Option<Store>,
    header: Header,
    record: Record,
    recap: Recap,
    files: Option<Files>,
    /// Lines that the event file does not have yet.
    unwritten: Vec<u8>,
    save_at: Option<Instant>,
    has_complained: bool,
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
    /// Of a job that begins with this record.
    pub fn new(store: Option<Store>, record: Record, grace: Duration, part: Part) -> Self {
        Self {
            store,
            header: Header { events_version: EVENTS_VERSION, run: record.name(), grace, part },
            record,
            recap: Recap::default(),
            files: None,
            unwritten: Vec::new(),
            save_at: None,
            has_complained: false,
        }
    }

    /// Makes it a part of a run that another machine has launched.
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
        (&files.control).read(&mut [0; 64]).is_ok_and(|length| length > 0)
    }

    /// How long until `write` should be called again.
    pub fn pause(&self) -> Option<Duration> {
        self.save_at.map(|at| at.saturating_duration_since(Instant::now()))
    }

    /// Takes note of the events, and saves the record if that is due. Only the first fault is told.
    pub fn write(&mut self, events: &[JobEvent]) -> Result<(), Unrecorded> {
        let Some(store) = self.store.clone() else { return Ok(()) };
        for event in events {
            self.note(event);
        }
        match self.flush(&store) {
            Err(source) if !self.has_complained => {
                self.has_complained = true;
                Err(Unrecorded { folder: store.folder, source })
            }
            _ => Ok(()),
        }
    }

    /// Tells whoever waits that the job is over.
    pub fn close(&mut self) {
        self.files = None;
    }

    pub fn note_output(&self, at: SystemTime) {
        let Some(files) = &self.files else { return };
        let mark = File::create(files.record.with_extension(LAST_OUTPUT));
        let _ = mark.and_then(|mark| mark.set_modified(at));
    }

    /// For the front, whose supervisor did not live to write the `finished` event.
    pub fn finish_for_supervisor(&self, event: &JobEvent) {
        let (Some(store), EventKind::Finished(outcome)) = (&self.store, &event.kind) else {
            return;
        };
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
            EventKind::Starting => {
                self.begin_attempt(event.attempt);
                Duration::ZERO
            }
            EventKind::Started { process, pid, .. } => {
                self.change(event.server, *process, |record| {
                    if record.pid.replace(*pid).is_some() {
                        *record.restarts.get_or_insert(0) += 1;
                    }
                    (record.exit_status, record.waits_for) = (None, None);
                });
                SAVE_DELAY
            }
            EventKind::Awaiting { process, command, .. } => {
                self.change(event.server, *process, |record| {
                    record.waits_for = Some(command.clone())
                });
                SAVE_DELAY
            }
            EventKind::Exited { process, exit_status, .. } => {
                self.change(event.server, *process, |record| {
                    record.exit_status = Some(*exit_status)
                });
                SAVE_DELAY
            }
            EventKind::Running if self.recap.has_started_everywhere() => Duration::ZERO,
            EventKind::Finished(outcome) if !self.record.processes.is_empty() => {
                self.record.close(event.at, outcome);
                Duration::ZERO
            }
            _ => return,
        };
        let due = Instant::now() + delay;
        self.save_at = Some(self.save_at.map_or(due, |earlier| earlier.min(due)));
    }

    fn begin_attempt(&mut self, attempt: u32) {
        self.record.restarts = attempt;
        let processes = self.recap.members().map(|member| ProcessRecord {
            name: member.name.clone(),
            rank: member.rank,
            physical_device_ids: member.physical_device_ids.clone(),
            pid: None,
            exit_status: None,
            log: member.log.clone(),
            instance: member.instance.clone(),
            waits_for: None,
            restarts: None,
        });
        self.record.processes = processes.collect();
        let leader = self.recap.rosters.iter().min_by_key(|(_, roster)| {
            roster
                .processes
                .iter()
                .filter_map(|member| member.rank)
                .min()
                .unwrap_or(RankId(u32::MAX))
        });
        if let Some((index, roster)) = leader {
            self.record.server_index = *index;
            self.record.server_id = roster.server_id.clone();
            self.record.command = roster.command.clone();
        }
    }

    fn change(
        &mut self,
        server: Option<usize>,
        process: usize,
        edit: impl FnOnce(&mut ProcessRecord),
    ) {
        let earlier_servers = self.recap.rosters.range(..server.unwrap_or(0));
        let first: usize = earlier_servers.map(|(_, roster)| roster.processes.len()).sum();
        if let Some(record) = self.record.processes.get_mut(first + process) {
            edit(record);
        }
    }

    fn flush(&mut self, store: &Store) -> io::Result<()> {
        let is_due = self.save_at.take_if(|at| *at <= Instant::now()).is_some();
        if self.files.is_none() && is_due {
            self.files = Some(self.create(store)?);
        }
        let Some(files) = &mut self.files else { return Ok(()) };
        let appended = files.events.write_all(&std::mem::take(&mut self.unwritten));
        if is_due {
            self.record.write(&files.record)?;
        }
        appended
    }

    fn create(&self, store: &Store) -> io::Result<Files> {
        // A command line can hold secrets.
        DirBuilder::new().recursive(true).mode(0o700).create(&store.folder)?;
        let name = self.record.name();
        let record = store.path_of(&name);
        let control = make_fifo(&record.with_extension(CONTROL))?;
        let events = File::create(record.with_extension(EVENTS))?;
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

fn make_fifo(path: &Path) -> io::Result<File> {
    let _ = fs::remove_file(path);
    mknodat(CWD, path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
    // Opened for writing too, so that it never reads as closed.
    File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path)
}

impl Drop for Files {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.record.with_extension(CONTROL));
    }
}
