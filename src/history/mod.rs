//! Jobs that were launched earlier: listing them, stopping them, waiting for them, reading their
//! logs.
//!
//! The launching machine's record of a cluster job says how to reach its servers. From any other
//! machine, the user names them.

mod collection;
mod ending;
pub(crate) mod evidence;
mod jobs;
mod log_fetch;
mod log_read;
mod on_server;
mod stacks;

use std::collections::BTreeMap;

pub(crate) use collection::Collection;
pub use jobs::{JobStatus, Jobs, JobsError};
pub(crate) use log_fetch::{LogSelection, last_attempt};
pub(crate) use log_read::read_logs;
pub(crate) use on_server::{await_as_server, list_as_server};
pub(crate) use stacks::samples_as_server;

use crate::remote::{LinkError, ListRuns, Progress, Question, Ssh, ask_all};
use crate::store::{Listing, LogFinder, Part, Store, UnreadableRecord};

/// Where to look for runs.
pub(crate) enum Place {
    Here(Store),
    Servers { ssh: Ssh, hosts: Vec<String> },
}

/// A run, or one server's part of it.
#[derive(Clone)]
pub(crate) struct Entry {
    /// `None` for this machine.
    pub host: Option<String>,
    pub listing: Listing,
}

/// What could not be found out or done. The rest of the work goes on.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error(transparent)]
    Unreadable(#[from] UnreadableRecord),
    #[error("{host}: {error}")]
    Server { host: String, error: LinkError },
    #[error(transparent)]
    Stuck(#[from] on_server::Stuck),
    #[error(transparent)]
    NoLogs(#[from] log_read::NoLogs),
    #[error(transparent)]
    NoStacks(#[from] crate::launch::NoStacks),
}

/// Whoever asks, and hears how it goes.
pub(crate) trait Listener {
    fn fault(&mut self, fault: Fault);
    fn progress(&mut self, _: Progress) {}
    /// The ranks have been asked to end, and take their time.
    fn stopping_is_slow(&mut self) {}
}

impl Place {
    /// From the oldest on, server by server. Here, a cluster job is one entry.
    pub fn list(&self, listener: &mut dyn Listener) -> Vec<Entry> {
        match self {
            Self::Here(store) => list_here(store, listener),
            Self::Servers { ssh, hosts } => {
                once_each(ask_for_jobs(ssh, hosts, |_| ListRuns, listener).entries, hosts)
            }
        }
    }
}

fn list_here(store: &Store, listener: &mut dyn Listener) -> Vec<Entry> {
    let mut runs = Vec::new();
    for run in store.read_all() {
        match run {
            Ok(run) => runs.push(run),
            Err(unreadable) => listener.fault(unreadable.into()),
        }
    }
    // The launching machine is often one of the servers too.
    let wholes = runs.iter().filter(|run| matches!(run.part(), Part::Whole(_)));
    let launched_here: Vec<String> = wholes.map(|run| run.id()).collect();
    runs.retain(|run| *run.part() != Part::Server || !launched_here.contains(&run.id()));
    let mut finder = LogFinder::default();
    runs.iter().map(|run| Entry { host: None, listing: run.listing(&mut finder) }).collect()
}

/// Two of the hosts may be one machine, which then lists both servers' records twice.
fn once_each(entries: Vec<Entry>, hosts: &[String]) -> Vec<Entry> {
    let mut by_record = BTreeMap::<String, (usize, Entry)>::new();
    for (position, entry) in entries.into_iter().enumerate() {
        let record = &entry.listing.record;
        let is_own = entry.host.as_ref() == hosts.get(record.server_index);
        if is_own || !by_record.contains_key(&record.name()) {
            by_record.insert(record.name(), (position, entry));
        }
    }
    let in_order: BTreeMap<usize, Entry> = by_record.into_values().collect();
    in_order.into_values().collect()
}

struct Answers {
    entries: Vec<Entry>,
    /// The positions of the hosts that gave them.
    answered: Vec<usize>,
}

fn ask_for_jobs<Q: Question<Answer = Vec<Listing>>>(
    ssh: &Ssh,
    hosts: &[String],
    request: impl Fn(usize) -> Q,
    listener: &mut dyn Listener,
) -> Answers {
    let questions = hosts.iter().map(String::as_str).zip((0..).map(request));
    let replies = ask_all(ssh, questions, &mut |progress| listener.progress(progress));
    let mut answers = Answers { entries: Vec::new(), answered: Vec::new() };
    for (position, (host, reply)) in hosts.iter().zip(replies).enumerate() {
        match reply {
            Ok(listings) => {
                answers.answered.push(position);
                answers.entries.extend(
                    listings.into_iter().map(|listing| Entry { host: Some(host.clone()), listing }),
                );
            }
            Err(error) => listener.fault(Fault::Server { host: host.clone(), error }),
        }
    }
    answers
}

/// The entries of a job's latest run. Servers with a launcher each have a latest run each.
pub(crate) fn latest_run(mut entries: Vec<Entry>, job_id: &str) -> Vec<Entry> {
    entries.retain(|entry| entry.listing.is_named(job_id));
    let newest = entries.iter().max_by_key(|entry| &entry.listing.record.started_at);
    if let Some(Entry { listing, host: Some(_) }) = newest.cloned()
        && listing.part == Part::Server
    {
        entries.retain(|entry| entry.listing.run == listing.run);
        return keep_last(entries, |entry| entry.listing.record.server_index);
    }
    keep_last(entries, |entry| entry.host.clone())
}

/// The last of the entries with each key, in the order of their servers.
fn keep_last<K: Ord>(entries: Vec<Entry>, key: impl Fn(&Entry) -> K) -> Vec<Entry> {
    let by_key: BTreeMap<K, Entry> =
        entries.into_iter().map(|entry| (key(&entry), entry)).collect();
    let mut kept: Vec<Entry> = by_key.into_values().collect();
    kept.sort_by_key(|entry| entry.listing.record.server_index);
    kept
}
