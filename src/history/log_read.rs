//! Reads the logs that lie on this machine.

use std::collections::HashSet;
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::event::{EventKind, LogFile};
use crate::files::{common_folder, reason};
use crate::launch::{LogReader, TICKS_AFTER_OUTPUT};
use crate::remote::{LogForm, LogPiece, LogQuery, LogSource};
use crate::store::{EventReader, LogFinder, Run, Store, Summary};
use crate::text::shown;

const POLL: Duration = Duration::from_millis(100);
/// How long a new supervisor is given to record an attempt that the asker has heard of.
const RECORD_TIMEOUT: Duration = Duration::from_secs(5);

/// Takes a piece of a log, or `None` now and then while nothing is written. It breaks to end the
/// reading.
type Sink<'a> = dyn FnMut(Option<LogPiece>) -> ControlFlow<()> + 'a;

#[derive(Debug, thiserror::Error)]
pub(crate) enum NoLogs {
    #[error(
        "the server no longer has a record of that run; look in the job's --log-dir on the server"
    )]
    NoRecord,
    #[error(
        "an older ranktable launched this job, and recorded only the logs of attempt {last}; look \
         in the job's --log-dir for the other attempts"
    )]
    OnlyLast { last: u32 },
}

struct Log {
    source: LogSource,
    /// The path under which the log was written.
    path: PathBuf,
    /// Where the log is now.
    found: Option<PathBuf>,
}

/// The start of one process in one attempt.
struct Start {
    attempt: u32,
    process: usize,
    /// The first release did not store which file a log is.
    file: Option<LogFile>,
}

/// How far the wanted attempt has come on this server, by the events that have been read.
struct AttemptWatch {
    summary: Summary,
    events: EventReader,
    has_started: bool,
    has_ended: bool,
}

impl AttemptWatch {
    fn new(run: &Run) -> Self {
        let summary = run.summary();
        Self { events: run.events_after(&summary), summary, has_started: false, has_ended: false }
    }

    /// Reads the events that were written since the last call.
    fn update(&mut self, run: &mut Run, query: &LogQuery) {
        if run.wait(Duration::ZERO) {
            // A job that still runs has made its files again.
            run.refresh();
            *self = Self::new(run);
            self.has_ended = !run.is_running();
        }
        self.summary.catch_up(&mut self.events);
        let recap = &self.summary.recap;
        let wanted = query.attempt.unwrap_or(recap.attempt);
        if recap.attempt >= wanted {
            self.has_started = recap.has_started_on(query.server);
            self.has_ended |= recap.attempt > wanted || !recap.ends.is_empty();
        }
    }
}

pub(crate) fn read_logs(
    store: &Store,
    query: &LogQuery,
    sink: &mut Sink<'_>,
) -> Result<(), NoLogs> {
    let mut runs = store.runs_of(&query.run, query.server);
    let began = Instant::now();
    while awaits_record(&runs, query) && began.elapsed() < RECORD_TIMEOUT {
        if sink(None).is_break() {
            return Ok(());
        }
        std::thread::sleep(POLL);
        runs = store.runs_of(&query.run, query.server);
    }
    let mut logs = Vec::new();
    for run in &runs {
        logs.extend(logs_of(run, query)?);
    }
    let last = runs.pop().ok_or(NoLogs::NoRecord)?;
    let _ = match query.form {
        LogForm::Lines { tail, should_follow: true } => follow(last, query, logs, tail, sink),
        LogForm::Lines { .. } | LogForm::Files => {
            logs.iter().try_for_each(|log| send_whole(log, query.form, sink))
        }
    };
    Ok(())
}

/// Whether the attempt to follow belongs to a supervisor that has no record yet.
fn awaits_record(runs: &[Run], query: &LogQuery) -> bool {
    matches!(query.form, LogForm::Lines { should_follow: true, .. })
        && !runs.iter().any(|run| run.is_running() || Some(run.record.restarts) >= query.attempt)
}

/// The starts in the wanted attempt, or in all attempts.
fn starts_of(run: &Run, wanted: Option<u32>) -> Result<Vec<Start>, NoLogs> {
    let summary = run.summary();
    let recap = &summary.recap;
    let mut starts = Vec::new();
    if !recap.has_started {
        let last = run.record.restarts;
        match wanted {
            Some(attempt) if attempt < last => return Err(NoLogs::OnlyLast { last }),
            Some(attempt) if attempt > last => {}
            _ => {
                let processes = 0..run.record.processes.len();
                starts.extend(processes.map(|process| Start {
                    attempt: last,
                    process,
                    file: None,
                }));
            }
        }
    }
    if wanted == Some(recap.attempt) {
        for ((_, process), state) in &recap.processes {
            let file = state.log.clone();
            starts.push(Start { attempt: recap.attempt, process: *process, file });
        }
    }
    if wanted >= Some(recap.attempt) {
        return Ok(starts);
    }
    // An instance that is restarted alone keeps its log.
    let mut seen = HashSet::new();
    for event in run.events_from(wanted.map_or(0, |attempt| summary.offset_of(attempt))) {
        if event.kind == EventKind::Starting && wanted.is_some_and(|wanted| event.attempt > wanted)
        {
            break;
        }
        if let EventKind::Started { process, log, .. } | EventKind::Awaiting { process, log, .. } =
            event.kind
            && wanted.is_none_or(|wanted| wanted == event.attempt)
            && seen.insert((event.attempt, process))
        {
            starts.push(Start { attempt: event.attempt, process, file: Some(log) });
        }
    }
    Ok(starts)
}

fn logs_of(run: &Run, query: &LogQuery) -> Result<Vec<Log>, NoLogs> {
    let paths: Vec<&Path> =
        run.record.processes.iter().map(|process| Path::new(&process.log)).collect();
    let folder = common_folder(&paths);
    let mut finder = LogFinder::default();
    let mut logs = Vec::new();
    for Start { attempt, process: position, file } in starts_of(run, query.attempt)? {
        let Some(process) = run.record.processes.get(position) else { continue };
        let is_of_rank = query
            .ranks
            .as_ref()
            .is_none_or(|ranks| process.rank.is_some_and(|rank| ranks.contains(&rank)));
        if !is_of_rank || !process.is_of(query.role.as_deref()) {
            continue;
        }
        let path = paths[position];
        let source = LogSource {
            server: query.server,
            attempt,
            name: process.name.clone(),
            rank: process.rank,
            instance: process.instance.clone(),
            file: path.strip_prefix(folder).unwrap_or(path).to_string_lossy().into_owned(),
        };
        let found = file.map_or(Some(path.to_owned()), |file| finder.find(&file));
        logs.push(Log { source, path: path.to_owned(), found });
    }
    Ok(logs)
}

impl Log {
    /// Opens the log, or tells the sink why it cannot be read.
    fn open(
        &self,
        open: impl FnOnce(&Path) -> io::Result<LogReader>,
        sink: &mut Sink<'_>,
    ) -> ControlFlow<(), Option<LogReader>> {
        let gone = || io::Error::other("the file was removed or moved");
        match self.found.as_deref().ok_or_else(gone).and_then(open) {
            Ok(reader) => ControlFlow::Continue(Some(reader)),
            Err(error) => {
                let source = self.source.clone();
                sink(Some(LogPiece::Unreadable {
                    source,
                    path: shown(&self.path),
                    reason: reason(&error),
                }))?;
                ControlFlow::Continue(None)
            }
        }
    }

    fn send(
        &self,
        bytes: Vec<u8>,
        next_offset: Option<u64>,
        sink: &mut Sink<'_>,
    ) -> ControlFlow<()> {
        sink(Some(LogPiece::Text { source: self.source.clone(), bytes, next_offset }))
    }
}

/// Opens a log at the offset that an earlier connection has reached, or else at its tail.
fn open_at(path: &Path, offset: Option<u64>, tail: Option<usize>) -> io::Result<LogReader> {
    let mut reader = LogReader::open(path)?;
    if let Some(offset) = offset {
        reader.offset = offset;
    } else if let Some(count) = tail {
        reader.skip_to_tail(count)?;
    }
    Ok(reader)
}

/// Sends a log up to its present end, since a rank may write faster than the log can be sent.
fn send_whole(log: &Log, form: LogForm, sink: &mut Sink<'_>) -> ControlFlow<()> {
    let tail = if let LogForm::Lines { tail, .. } = form { tail } else { None };
    let Some(mut reader) = log.open(|path| open_at(path, None, tail), sink)? else {
        return ControlFlow::Continue(());
    };
    reader.end_here();
    while let Some(bytes) = reader.read() {
        log.send(bytes, None, sink)?;
    }
    match form {
        // An empty log is copied too.
        LogForm::Files => log.send(Vec::new(), None, sink),
        LogForm::Lines { .. } if tail != Some(0) && reader.is_in_line() => {
            log.send(b"\n".into(), None, sink)
        }
        LogForm::Lines { .. } => ControlFlow::Continue(()),
    }
}

fn follow(
    mut run: Run,
    query: &LogQuery,
    mut logs: Vec<Log>,
    tail: Option<usize>,
    sink: &mut Sink<'_>,
) -> ControlFlow<()> {
    let mut watch = AttemptWatch::new(&run);
    watch.update(&mut run, query);
    // The asker may have heard of the attempt before it has started on this server.
    while !watch.has_started && !watch.has_ended && run.grace().is_some() {
        sink(None)?;
        std::thread::sleep(POLL);
        watch.update(&mut run, query);
    }
    run.refresh();
    if let Ok(started) = logs_of(&run, query)
        && started.len() > logs.len()
    {
        logs = started;
    }
    let mut readers = Vec::new();
    for log in &logs {
        let offset = query.offsets.get(&log.source.name).copied();
        if let Some(reader) = log.open(|path| open_at(path, offset, tail), sink)? {
            log.send(Vec::new(), Some(reader.offset), sink)?;
            readers.push((log, reader));
        }
    }
    let mut last_read = Instant::now();
    loop {
        let mut has_read = false;
        for (log, reader) in &mut readers {
            if let Some(bytes) = reader.read() {
                has_read = true;
                log.send(bytes, Some(reader.offset), sink)?;
            }
        }
        if has_read {
            last_read = Instant::now();
            continue;
        }
        let mut unfinished = readers.iter().filter(|(_, reader)| reader.is_in_line());
        if watch.has_ended {
            return unfinished
                .try_for_each(|(log, reader)| log.send(b"\n".into(), Some(reader.offset), sink));
        }
        // An empty piece wakes the asker, which shows an unfinished line only after a moment.
        if last_read.elapsed() < TICKS_AFTER_OUTPUT
            && let Some((log, reader)) = unfinished.next()
        {
            log.send(Vec::new(), Some(reader.offset), sink)?;
        }
        sink(None)?;
        run.wait(POLL);
        watch.update(&mut run, query);
    }
}
