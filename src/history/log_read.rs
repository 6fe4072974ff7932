//! Reads the logs that lie on this machine.

use std::collections::HashSet;
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::event::{EventKind, LogFile};
use crate::files::{common_folder, reason};
use crate::launch::LogReader;
use crate::remote::{LogForm, LogPiece, LogQuery, LogSource};
use crate::store::{EventReader, LogFinder, Run, Store};
use crate::text::shown;

const POLL: Duration = Duration::from_millis(100);

/// Takes a piece of a log, or `None` now and then while nothing is written. It breaks to end the
/// reading.
type Sink<'a> = dyn FnMut(Option<LogPiece>) -> ControlFlow<()> + 'a;

#[derive(Debug, thiserror::Error)]
pub(crate) enum NoLogs {
    #[error("it has no record of that run any more; look in the job's --log-dir there")]
    NoRecord,
    #[error(
        "an older ranktable launched this job, and noted only the logs of attempt {last}; look in its \
         --log-dir for the others"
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
    events: EventReader,
    attempt: Option<u32>,
    has_started: bool,
    has_ended: bool,
}

impl AttemptWatch {
    /// Reads the events that were written since the last call.
    fn update(&mut self, run: &Run) {
        self.has_ended |= run.wait(Duration::ZERO);
        for event in &mut self.events {
            if Some(event.attempt) >= self.attempt {
                self.has_started |= event.kind == EventKind::Running;
                self.has_ended |= matches!(event.kind, EventKind::Ended(_));
            }
        }
    }
}

pub(crate) fn read_logs(
    store: &Store,
    query: &LogQuery,
    sink: &mut Sink<'_>,
) -> Result<(), NoLogs> {
    let mut runs = store.runs_of(&query.run, query.server);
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

/// The starts in the wanted attempt, or in all attempts.
fn starts_of(run: &Run, wanted: Option<u32>) -> Result<Vec<Start>, NoLogs> {
    let mut events = run.events().peekable();
    let mut starts = Vec::new();
    if events.peek().is_none() {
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
    // An instance that is restarted alone keeps its log.
    let mut seen = HashSet::new();
    for event in events {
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
    fn open(&self, tail: Option<usize>, sink: &mut Sink<'_>) -> ControlFlow<(), Option<LogReader>> {
        match self.try_open(tail) {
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

    fn try_open(&self, tail: Option<usize>) -> io::Result<LogReader> {
        let found = self
            .found
            .as_ref()
            .ok_or_else(|| io::Error::other("it has been removed or moved away"))?;
        let mut reader = LogReader::open(found)?;
        if let Some(count) = tail {
            reader.skip_to_tail(count)?;
        }
        Ok(reader)
    }

    fn send(&self, bytes: Option<Vec<u8>>, sink: &mut Sink<'_>) -> ControlFlow<()> {
        match bytes {
            Some(bytes) => sink(Some(LogPiece::Text { source: self.source.clone(), bytes })),
            None => ControlFlow::Continue(()),
        }
    }
}

/// Sends a log up to its present end, since a rank may write faster than the log can be sent.
fn send_whole(log: &Log, form: LogForm, sink: &mut Sink<'_>) -> ControlFlow<()> {
    let tail = if let LogForm::Lines { tail, .. } = form { tail } else { None };
    let Some(mut reader) = log.open(tail, sink)? else { return ControlFlow::Continue(()) };
    reader.end_here();
    loop {
        let has_read = reader.read();
        let piece = match form {
            LogForm::Files => Some(reader.take_bytes()),
            LogForm::Lines { .. } if has_read => reader.take_lines(),
            LogForm::Lines { .. } => reader.take_rest(),
        };
        log.send(piece, sink)?;
        if !has_read {
            return ControlFlow::Continue(());
        }
    }
}

fn follow(
    run: Run,
    query: &LogQuery,
    mut logs: Vec<Log>,
    tail: Option<usize>,
    sink: &mut Sink<'_>,
) -> ControlFlow<()> {
    let mut watch = AttemptWatch {
        events: run.events(),
        attempt: query.attempt,
        has_started: false,
        has_ended: false,
    };
    watch.update(&run);
    // The asker may have heard of the attempt before it has started on this server.
    while logs.is_empty() && !watch.has_started && !watch.has_ended {
        sink(None)?;
        std::thread::sleep(POLL);
        watch.update(&run);
    }
    if logs.is_empty() {
        logs = logs_of(&run, query).unwrap_or_default();
    }
    let mut readers = Vec::new();
    for log in &logs {
        if let Some(reader) = log.open(tail, sink)? {
            readers.push((log, reader));
        }
    }
    loop {
        let mut has_read = false;
        for (log, reader) in &mut readers {
            has_read |= reader.read();
            log.send(reader.take_lines(), sink)?;
        }
        if has_read {
            continue;
        }
        if watch.has_ended {
            for (log, reader) in &mut readers {
                log.send(reader.take_rest(), sink)?;
            }
            return ControlFlow::Continue(());
        }
        sink(None)?;
        run.wait(POLL);
        watch.update(&run);
    }
}
