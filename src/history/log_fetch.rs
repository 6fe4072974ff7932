//! Gets a run's logs from wherever they lie.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::collection::{CollectError, Collection};
use super::log_read::read_logs;
use super::parts::{Machines, Parts, RemoteParts};
use super::{Entry, Fault, Jobs, Listener, last_attempt, latest_run};
use crate::remote::{Inquiry, LogForm, LogPiece, LogQuery, LogSource, Response};
use crate::store::{JobState, ProcessRecord, Run};
use crate::table::RankId;

const RESTART_POLL: Duration = Duration::from_millis(250);

/// Takes a piece of a log, or `None` now and then while nothing is written. It breaks to end the
/// reading.
type TextSink<'a> = dyn FnMut(Option<(&LogSource, &[u8])>) -> ControlFlow<()> + 'a;

#[derive(Clone)]
pub(crate) struct LogSelection {
    pub ranks: Option<Vec<RankId>>,
    pub role: Option<String>,
    /// Without an attempt, lines come from the last attempt and files from all attempts.
    pub attempt: Option<u32>,
    pub form: LogForm,
}

impl Jobs {
    /// Reads one attempt's logs. Following goes on through restarts, unless an attempt is named.
    pub(crate) fn logs_of(
        &self,
        mut run: Vec<Entry>,
        mut selection: LogSelection,
        listener: &mut dyn Listener,
        sink: &mut TextSink<'_>,
    ) -> ControlFlow<()> {
        let mut attempt = selection.attempt.unwrap_or_else(|| last_attempt(&run));
        let follows_restarts = selection.attempt.is_none()
            && matches!(selection.form, LogForm::Lines { should_follow: true, .. });
        loop {
            selection.attempt = Some(attempt);
            self.fetch(&run, &selection, listener, sink)?;
            if !follows_restarts {
                return ControlFlow::Continue(());
            }
            while last_attempt(&run) <= attempt {
                if run.iter().all(|entry| entry.listing.record.state != JobState::Running) {
                    return ControlFlow::Continue(());
                }
                sink(None)?;
                std::thread::sleep(RESTART_POLL);
                if !self.is_still_in(&run, attempt) {
                    run = self.list_again(&run, listener);
                }
            }
            attempt += 1;
            selection.form = LogForm::Lines { tail: None, should_follow: true };
        }
    }

    /// Copies a run's logs into a folder for each server, and returns the paths of the copies.
    pub(crate) fn copy_logs(
        &self,
        run: &[Entry],
        selection: &LogSelection,
        folder: &Path,
        listener: &mut dyn Listener,
    ) -> Result<Vec<PathBuf>, CollectError> {
        let mut collection = Collection::new(folder, last_attempt(run));
        let mut written = Ok(());
        let _ = self.fetch(run, selection, listener, &mut |text| {
            if let Some((source, bytes)) = text {
                written = collection.add(source, bytes);
            }
            if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        written?;
        collection.finish()
    }

    /// Whether this machine's record shows the run in that attempt. No event file is read.
    fn is_still_in(&self, run: &[Entry], attempt: u32) -> bool {
        let is_in_attempt = |own: &Run| own.is_running() && own.record.restarts <= attempt;
        self.is_local() && self.open(run).iter().any(is_in_attempt)
    }

    fn list_again(&self, run: &[Entry], listener: &mut dyn Listener) -> Vec<Entry> {
        let mut now = self.entries(listener);
        now.retain(|new| run.iter().any(|old| old.listing.run == new.listing.run));
        run.first().map_or(Vec::new(), |first| latest_run(now, &first.listing.record.job_id))
    }

    fn fetch(
        &self,
        run: &[Entry],
        selection: &LogSelection,
        listener: &mut dyn Listener,
        sink: &mut TextSink<'_>,
    ) -> ControlFlow<()> {
        match self.parts(run, selection.attempt.map_or(Machines::Current, Machines::OfAttempt)) {
            Parts::Remote(remote) => fetch_remote(remote, selection, listener, sink),
            Parts::Local { run, server } => {
                let mut flow = ControlFlow::Continue(());
                let read = read_logs(&self.store, &selection.query(run, server), &mut |piece| {
                    flow = deliver(piece, listener, sink);
                    flow
                });
                if let Err(error) = read {
                    listener.fault(error.into());
                }
                flow
            }
        }
    }
}

impl LogSelection {
    pub(super) fn all(form: LogForm) -> Self {
        Self { ranks: None, role: None, attempt: None, form }
    }

    fn query(&self, run: &str, server: usize) -> LogQuery {
        let Self { ranks, role, attempt, form } = self.clone();
        LogQuery { run: run.to_owned(), server, attempt, ranks, role, form }
    }

    fn covers(&self, processes: &[ProcessRecord]) -> bool {
        let mut processes = processes.iter().filter(|process| process.is_of(self.role.as_deref()));
        let Some(ranks) = &self.ranks else {
            return self.role.is_none() || processes.next().is_some();
        };
        processes.filter_map(|process| process.rank).any(|rank| ranks.contains(&rank))
    }
}

fn deliver(
    piece: Option<LogPiece>,
    listener: &mut dyn Listener,
    sink: &mut TextSink<'_>,
) -> ControlFlow<()> {
    match piece {
        Some(LogPiece::Text { source, bytes }) => sink(Some((&source, &bytes))),
        Some(LogPiece::Unreadable { source, path, reason }) => {
            listener.fault(Fault::UnreadableLog {
                process: source.name,
                server: source.server,
                path,
                reason,
            });
            ControlFlow::Continue(())
        }
        None => sink(None),
    }
}

/// All servers are asked at once. Lines that are not followed still come out server by server.
fn fetch_remote(
    RemoteParts { ssh, mut parts }: RemoteParts,
    selection: &LogSelection,
    listener: &mut dyn Listener,
    sink: &mut TextSink<'_>,
) -> ControlFlow<()> {
    let is_in_turn = matches!(selection.form, LogForm::Lines { should_follow: false, .. });
    parts.retain(|part| selection.covers(part.processes));
    let queries = parts.iter().map(|part| (part.host, selection.query(part.run, part.server)));
    let mut inquiry = Inquiry::new(&ssh, queries);
    // Each server sends only a few pieces ahead. `None` marks a server's end.
    let mut held: Vec<VecDeque<Option<LogPiece>>> = parts.iter().map(|_| VecDeque::new()).collect();
    let mut turn = 0;
    while !inquiry.is_over() {
        let Some((index, reply)) = inquiry.next() else {
            sink(None)?;
            continue;
        };
        held[index].push_back(match reply {
            Response::Piece(piece) => Some(piece),
            Response::Answer(Ok(())) => None,
            Response::Answer(Err(error)) => {
                listener.fault(Fault::Server { host: parts[index].host.to_owned(), error });
                None
            }
        });
        if !is_in_turn {
            turn = index;
        }
        while let Some(piece) = held.get_mut(turn).and_then(VecDeque::pop_front) {
            match piece {
                Some(piece) => {
                    deliver(Some(piece), listener, sink)?;
                    inquiry.ask_for_more(turn);
                }
                None => turn += 1,
            }
        }
    }
    ControlFlow::Continue(())
}
