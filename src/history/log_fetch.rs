//! Gets a run's logs from wherever they are stored.

use std::collections::{BTreeMap, VecDeque};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::collection::{CollectError, Collection, Overwrite};
use super::log_read::read_logs;
use super::parts::{Machines, Parts, RemoteParts, RunPart};
use super::{Entry, Fault, Jobs, Listener, last_attempt, latest_run};
use crate::remote::{Inquiry, LinkError, LogForm, LogPiece, LogQuery, LogSource, Response};
use crate::store::{JobState, Part, ProcessRecord, Run};
use crate::table::RankId;

const RESTART_POLL: Duration = Duration::from_millis(250);
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
/// How long a server is tried again, where no coordinator's record shows whether the attempt lasts.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(90);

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

/// One server whose logs are followed, over as many connections as that takes.
struct FollowedServer {
    /// The query for the next connection.
    query: LogQuery,
    broken_since: Option<Instant>,
    retry_at: Option<Instant>,
    is_last_try: bool,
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
            let parts = self.parts(&run, Machines::OfAttempt(attempt));
            self.fetch(&run, parts, &selection, listener, sink)?;
            if !follows_restarts {
                return ControlFlow::Continue(());
            }
            while last_attempt(&run) <= attempt {
                // A job that was lost may have a new coordinator by now.
                if !self.is_still_in(&run, attempt) {
                    let Some(first) = run.first() else { return ControlFlow::Continue(()) };
                    run = latest_run(self.list_again(&run, listener), &first.listing.record.job_id);
                }
                if last_attempt(&run) > attempt {
                    break;
                }
                if run.iter().all(|entry| entry.listing.record.state != JobState::Running) {
                    return ControlFlow::Continue(());
                }
                sink(None)?;
                std::thread::sleep(RESTART_POLL);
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
        overwrite: Overwrite,
        listener: &mut dyn Listener,
    ) -> Result<Vec<PathBuf>, CollectError> {
        // With named servers, the entry of a replaced server has given way to that of its spare.
        let mut replaced = Vec::new();
        if !self.is_local() && run.iter().any(|entry| entry.listing.part == Part::Server) {
            replaced = self.list_again(run, &mut Vec::new());
            replaced.retain(|old| !run.iter().any(|entry| entry.host == old.host));
        }
        // Each round has one machine for a position, since a collection tells copies apart by that.
        let machines = selection.attempt.map_or(Machines::Current, Machines::OfAttempt);
        let mut rounds = vec![self.parts(run, machines)];
        rounds.extend(replaced.chunks(1).map(|old| self.parts(old, machines)));
        if selection.attempt.is_none() {
            rounds.extend(self.former_parts(run));
        }
        let mut collection = Collection::new(folder, overwrite, last_attempt(run));
        for parts in rounds {
            let mut written = Ok(());
            let _ = self.fetch(run, parts, selection, listener, &mut |text| {
                if let Some((source, bytes)) = text {
                    written = collection.add(source, bytes);
                }
                if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
            written?;
            collection.close_copies()?;
        }
        Ok(collection.into_paths())
    }

    /// The part of each machine that a spare has replaced.
    fn former_parts<'a>(&self, run: &'a [Entry]) -> Vec<Parts<'a>> {
        let mut former = Vec::new();
        for old in run.iter().flat_map(|entry| &entry.listing.former_servers) {
            if let Parts::Remote(mut remote) =
                self.parts(run, Machines::OfAttempt(old.last_attempt))
            {
                remote.parts.retain(|part| part.server == old.server);
                former.push(Parts::Remote(remote));
            }
        }
        former
    }

    /// Whether this machine's record shows the run in that attempt. No event file is read.
    fn is_still_in(&self, run: &[Entry], attempt: u32) -> bool {
        let is_in_attempt = |own: &Run| own.is_running() && own.record.restarts <= attempt;
        self.is_local() && self.open(run).iter().any(is_in_attempt)
    }

    /// Whether a server that has been unreachable for this long may still write logs of the
    /// attempt.
    fn may_still_write(&self, run: &[Entry], attempt: Option<u32>, broken_for: Duration) -> bool {
        let mut has_ended = run.iter().all(|entry| entry.listing.record.has_ended());
        if self.is_local()
            && let Some(own) = self.open(run).pop()
        {
            if own.is_running() {
                return Some(own.record.restarts) <= attempt;
            }
            has_ended = own.record.has_ended();
        }
        !has_ended && broken_for < RECONNECT_TIMEOUT
    }

    /// Follows one attempt on all servers. After a broken connection, each log goes on where it was.
    fn follow_remote(
        &self,
        run: &[Entry],
        RemoteParts { ssh, parts }: RemoteParts,
        selection: &LogSelection,
        listener: &mut dyn Listener,
        sink: &mut TextSink<'_>,
    ) -> ControlFlow<()> {
        let mut servers: Vec<_> =
            parts.iter().map(|part| FollowedServer::new(part, selection)).collect();
        let queries = parts.iter().zip(&servers).map(|(part, own)| (part.host, own.query.clone()));
        let mut inquiry = Inquiry::new(&ssh, queries);
        while !inquiry.is_over() || servers.iter().any(|server| server.retry_at.is_some()) {
            for (index, server) in servers.iter_mut().enumerate() {
                if server.retry_at.take_if(|at| *at <= Instant::now()).is_some() {
                    inquiry.ask(index, parts[index].host, server.query.clone());
                }
            }
            let Some((index, response)) = inquiry.next() else {
                sink(None)?;
                continue;
            };
            let server = &mut servers[index];
            let host = parts[index].host;
            match response {
                Response::Piece(piece) => {
                    server.note(&piece);
                    deliver(Some(piece), listener, sink)?;
                    inquiry.ask_for_more(index);
                }
                Response::Answer(Ok(())) => {}
                Response::Answer(Err(error)) if server.is_last_try || !may_pass(&error) => {
                    listener.fault(Fault::Server { host: host.to_owned(), error });
                }
                Response::Answer(Err(error)) => {
                    if server.broken_since.is_none() {
                        listener.reconnecting(host, &error);
                    }
                    let broken_for = server.broken_since.get_or_insert_with(Instant::now).elapsed();
                    server.is_last_try = !self.may_still_write(run, selection.attempt, broken_for);
                    server.retry_at = Some(Instant::now() + RECONNECT_PAUSE);
                }
            }
        }
        ControlFlow::Continue(())
    }

    fn fetch(
        &self,
        run: &[Entry],
        parts: Parts,
        selection: &LogSelection,
        listener: &mut dyn Listener,
        sink: &mut TextSink<'_>,
    ) -> ControlFlow<()> {
        match parts {
            Parts::Remote(mut remote) => {
                remote.parts.retain(|part| selection.covers(part.processes));
                if matches!(selection.form, LogForm::Lines { should_follow: true, .. }) {
                    return self.follow_remote(run, remote, selection, listener, sink);
                }
                fetch_remote(remote, selection, listener, sink)
            }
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

impl FollowedServer {
    fn new(part: &RunPart, selection: &LogSelection) -> Self {
        let query = selection.query(part.run, part.server);
        Self { query, broken_since: None, retry_at: None, is_last_try: false }
    }

    fn note(&mut self, piece: &LogPiece) {
        if let LogPiece::Text { source, next_offset: Some(offset), .. } = piece {
            self.query.offsets.insert(source.name.clone(), *offset);
            self.broken_since = None;
        }
    }
}

/// Whether a new connection may do better.
fn may_pass(error: &LinkError) -> bool {
    matches!(
        error,
        LinkError::Broken { .. }
            | LinkError::Silent { .. }
            | LinkError::Login { .. }
            | LinkError::NoGreeting { .. }
    )
}

impl LogSelection {
    pub(super) fn all(form: LogForm) -> Self {
        Self { ranks: None, role: None, attempt: None, form }
    }

    fn query(&self, run: &str, server: usize) -> LogQuery {
        let Self { ranks, role, attempt, form } = self.clone();
        LogQuery {
            run: run.to_owned(),
            server,
            attempt,
            ranks,
            role,
            form,
            offsets: BTreeMap::new(),
        }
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
        Some(LogPiece::Text { bytes, next_offset: Some(_), .. }) if bytes.is_empty() => sink(None),
        Some(LogPiece::Text { source, bytes, .. }) => sink(Some((&source, &bytes))),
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
    RemoteParts { ssh, parts }: RemoteParts,
    selection: &LogSelection,
    listener: &mut dyn Listener,
    sink: &mut TextSink<'_>,
) -> ControlFlow<()> {
    let is_in_turn = matches!(selection.form, LogForm::Lines { should_follow: false, .. });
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
