//! Reads the logs that lie on this machine.

use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::event::{EventKind, JobEvent};
use crate::files::{common_folder, reason};
use crate::launch::LogReader;
use crate::remote::{LogForm, LogPiece, LogQuery, LogSource};
use crate::store::{LogFinder, Part, Run, Store};
use crate::text::shown;

const POLL: Duration = Duration::from_millis(100);

/// It gets `None` now and then while nothing is written. It breaks when it has had enough.
pub(crate) type Sink<'a> = dyn FnMut(Option<LogPiece>) -> ControlFlow<()> + 'a;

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
    /// Under which it was written.
    path: PathBuf,
    /// Where it is now.
    found: Option<PathBuf>,
}

pub(crate) fn read_logs(
    store: &Store,
    query: &LogQuery,
    sink: &mut Sink<'_>,
) -> Result<(), NoLogs> {
    let mut runs = store.runs();
    runs.retain(|run| run.id() == query.run && run.record.server_index == query.server);
    runs.retain(|run| !matches!(run.part(), Part::Whole(_)));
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

fn logs_of(run: &Run, query: &LogQuery) -> Result<Vec<Log>, NoLogs> {
    let paths: Vec<&Path> =
        run.record.processes.iter().map(|process| Path::new(&process.log)).collect();
    let folder = common_folder(&paths);
    let mut finder = LogFinder::default();
    let events = run.events();
    let mut starts = Vec::new();
    for event in &events {
        // An instance that is restarted alone keeps its log.
        if let EventKind::Started { process, log, .. } | EventKind::Awaiting { process, log, .. } =
            &event.kind
            && !starts.iter().any(|(attempt, own, _)| (*attempt, own) == (event.attempt, process))
        {
            starts.push((event.attempt, *process, Some(log)));
        }
    }
    if events.is_empty() {
        let last = run.record.restarts;
        if query.attempt.is_some_and(|attempt| attempt < last) {
            return Err(NoLogs::OnlyLast { last });
        }
        starts.extend((0..paths.len()).map(|process| (last, process, None)));
    }
    let mut logs = Vec::new();
    for (attempt, position, file) in starts {
        let Some(process) = run.record.processes.get(position) else { continue };
        let is_of_rank = query
            .ranks
            .as_ref()
            .is_none_or(|ranks| process.rank.is_some_and(|rank| ranks.contains(&rank)));
        if !is_of_rank
            || !process.is_of(query.role.as_deref())
            || query.attempt.is_some_and(|wanted| wanted != attempt)
        {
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
        let found = file.map_or(Some(path.to_owned()), |file| finder.find(file));
        logs.push(Log { source, path: path.to_owned(), found });
    }
    Ok(logs)
}

impl Log {
    /// Tells the sink if that fails.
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

/// As far as it reaches now, since a rank may write faster than it can be sent.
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
    // The news of an attempt may have come before its start here.
    while logs.is_empty() && !has_reached(&run, query, |kind| *kind == EventKind::Running) {
        sink(None)?;
        std::thread::sleep(POLL);
    }
    if logs.is_empty() {
        logs = logs_of(&run, query).unwrap_or_default();
    }
    let mut readers = Vec::new();
    for log in &logs {
        readers.extend(log.open(tail, sink)?.map(|reader| (log, reader)));
    }
    let mut is_over = false;
    loop {
        let mut has_read = false;
        for (log, reader) in &mut readers {
            has_read |= reader.read();
            log.send(reader.take_lines(), sink)?;
        }
        if has_read {
            continue;
        }
        if is_over {
            return readers
                .iter_mut()
                .try_for_each(|(log, reader)| log.send(reader.take_rest(), sink));
        }
        sink(None)?;
        is_over = run.wait(POLL) || has_reached(&run, query, |_| false);
    }
}

/// Whether the attempt has had such an event here, or has ended.
fn has_reached(run: &Run, query: &LogQuery, is_wanted: impl Fn(&EventKind) -> bool) -> bool {
    let is_sign =
        |event: &JobEvent| is_wanted(&event.kind) || matches!(event.kind, EventKind::Ended(_));
    let events = run.events();
    run.wait(Duration::ZERO)
        || events.iter().any(|event| Some(event.attempt) >= query.attempt && is_sign(event))
}
