//! Gets a run's logs from wherever they lie.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::time::Duration;

use super::log_read::{Sink, read_logs};
use super::{Entry, Fault, Listener, Place, latest_run};
use crate::remote::{Inquiry, LogForm, LogPiece, LogQuery, Response, Ssh};
use crate::store::{JobState, Part, ProcessRecord};
use crate::table::RankId;

const RESTART_POLL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) struct LogSelection {
    pub ranks: Option<Vec<RankId>>,
    pub role: Option<String>,
    /// By default the last one's lines, or every one's files.
    pub attempt: Option<u32>,
    pub form: LogForm,
}

impl Place {
    /// `entries` are those of one run. Following with no attempt named goes on through restarts.
    pub fn logs(
        &self,
        mut entries: Vec<Entry>,
        wish: &LogSelection,
        listener: &mut dyn Listener,
        sink: &mut Sink<'_>,
    ) {
        let LogForm::Lines { should_follow, .. } = wish.form else {
            let _ = self.fetch(&entries, wish, listener, sink);
            return;
        };
        let mut attempt = wish.attempt.unwrap_or_else(|| last_attempt(&entries));
        let mut form = wish.form;
        loop {
            let now = LogSelection { attempt: Some(attempt), form, ..wish.clone() };
            if self.fetch(&entries, &now, listener, sink).is_break()
                || !should_follow
                || wish.attempt.is_some()
            {
                return;
            }
            while last_attempt(&entries) <= attempt {
                if entries.iter().all(|entry| entry.listing.record.state != JobState::Running)
                    || sink(None).is_break()
                {
                    return;
                }
                std::thread::sleep(RESTART_POLL);
                entries = self.list_again(&entries, listener);
            }
            attempt += 1;
            form = LogForm::Lines { tail: None, should_follow };
        }
    }

    fn list_again(&self, entries: &[Entry], listener: &mut dyn Listener) -> Vec<Entry> {
        let mut now = self.list(listener);
        now.retain(|new| entries.iter().any(|old| old.listing.run == new.listing.run));
        entries.first().map_or(Vec::new(), |first| latest_run(now, &first.listing.record.job_id))
    }

    fn fetch(
        &self,
        entries: &[Entry],
        wish: &LogSelection,
        listener: &mut dyn Listener,
        sink: &mut Sink<'_>,
    ) -> ControlFlow<()> {
        let query = |run: &str, server| LogQuery {
            run: run.to_owned(),
            server,
            attempt: wish.attempt,
            ranks: wish.ranks.clone(),
            role: wish.role.clone(),
            form: wish.form,
        };
        match (self, entries) {
            (Self::Servers { ssh, .. }, _) => {
                let wanted =
                    entries.iter().filter(|entry| wish.covers(&entry.listing.record.processes));
                let queries = wanted.filter_map(|Entry { host, listing }| {
                    Some((host.as_deref()?, query(&listing.run, listing.record.server_index)))
                });
                fetch_remote(ssh, queries.collect(), listener, sink)
            }
            (Self::Here(store), [Entry { listing, .. }]) => {
                if let Part::Whole(cluster) = &listing.part {
                    let wanted =
                        listing.by_server().filter(|(_, processes)| wish.covers(processes));
                    let queries = wanted.map(|(server, _)| {
                        let former = wish
                            .attempt
                            .and_then(|attempt| listing.former_host(server.index, attempt));
                        (former.unwrap_or(&server.host).as_str(), query(&listing.run, server.index))
                    });
                    return fetch_remote(&Ssh::of(cluster), queries.collect(), listener, sink);
                }
                let mut flow = ControlFlow::Continue(());
                let read = read_logs(
                    store,
                    &query(&listing.run, listing.record.server_index),
                    &mut |piece| {
                        flow = sink(piece);
                        flow
                    },
                );
                if let Err(error) = read {
                    listener.fault(error.into());
                }
                flow
            }
            (Self::Here(_), _) => ControlFlow::Break(()),
        }
    }
}

impl LogSelection {
    fn covers(&self, processes: &[ProcessRecord]) -> bool {
        let mut processes = processes.iter().filter(|process| process.is_of(self.role.as_deref()));
        let Some(ranks) = &self.ranks else {
            return self.role.is_none() || processes.next().is_some();
        };
        processes.filter_map(|process| process.rank).any(|rank| ranks.contains(&rank))
    }
}

pub(crate) fn last_attempt(entries: &[Entry]) -> u32 {
    entries.iter().map(|entry| entry.listing.record.restarts).max().unwrap_or(0)
}

/// All servers are asked at once. Lines that are not followed still come out server by server.
fn fetch_remote(
    ssh: &Ssh,
    queries: Vec<(&str, LogQuery)>,
    listener: &mut dyn Listener,
    sink: &mut Sink<'_>,
) -> ControlFlow<()> {
    let is_in_turn = queries
        .iter()
        .any(|(_, query)| matches!(query.form, LogForm::Lines { should_follow: false, .. }));
    let hosts: Vec<&str> = queries.iter().map(|(host, _)| *host).collect();
    let mut inquiry = Inquiry::new(ssh, queries);
    // Each server sends only a few pieces ahead. `None` marks its end.
    let mut held: Vec<VecDeque<Option<LogPiece>>> = hosts.iter().map(|_| VecDeque::new()).collect();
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
                listener.fault(Fault::Server { host: hosts[index].to_owned(), error });
                None
            }
        });
        if !is_in_turn {
            turn = index;
        }
        while let Some(piece) = held.get_mut(turn).and_then(VecDeque::pop_front) {
            match piece {
                Some(piece) => {
                    sink(Some(piece))?;
                    inquiry.ask_for_more(turn);
                }
                None => turn += 1,
            }
        }
    }
    ControlFlow::Continue(())
}
