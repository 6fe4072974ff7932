//! Jobs that were launched earlier: listing them, stopping them, waiting for them, reading their
//! logs.
//!
//! The launching machine's record of a cluster job says how to reach its servers. From any other
//! machine, the user names them.

mod collection;
mod deciders;
mod ending;
pub(crate) mod evidence;
mod jobs;
mod log_fetch;
mod log_read;
mod on_server;
mod parts;
mod stacks;
mod verdict;
pub(crate) mod whole_lines;

use std::collections::BTreeMap;

pub(crate) use collection::Overwrite;
pub(crate) use deciders::await_deciders_as_server;
pub use jobs::{JobStatus, Jobs, JobsError};
pub(crate) use log_fetch::LogSelection;
pub(crate) use log_read::read_logs;
pub(crate) use on_server::{await_as_server, list_as_server, stop_orphans};
pub(crate) use stacks::samples_as_server;

use self::parts::ask_hosts;
#[cfg(feature = "cli")]
use crate::remote::ListJobs;
use crate::remote::{LinkError, ListRuns, Progress};
#[cfg(feature = "cli")]
use crate::spec::{OtherJob, ProcessEnv};
use crate::store::{Listing, LogFinder, Part, Run, Store, UnreadableRecord};
use crate::text::{brief, printable};

/// A run, or one server's part of it.
#[derive(Clone)]
pub(crate) struct Entry {
    /// The server that answered, or `None` for this machine.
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
    #[error(
        "{host} has no record of the job, so it is not known whether the ranks on that \
         server have ended"
    )]
    NoRecord { host: String },
    #[error(transparent)]
    NoEvidence(#[from] verdict::NoEvidence),
    #[error(transparent)]
    NoLogs(#[from] log_read::NoLogs),
    #[error(
        "cannot read {}'s log {} on server {}: {}",
        brief(.process),
        printable(.path),
        .server,
        printable(.reason)
    )]
    UnreadableLog { process: String, server: usize, path: String, reason: String },
    #[error(transparent)]
    NoStacks(#[from] crate::launch::NoStacks),
}

/// Hears how the work goes.
pub(crate) trait Listener {
    fn fault(&mut self, fault: Fault);
    fn progress(&mut self, _: Progress) {}
    /// The ranks have been asked to end, and take their time.
    fn stopping_is_slow(&mut self) {}
    /// The connection over which logs are followed has broken, and is being made again.
    fn reconnecting(&mut self, _host: &str, _: &LinkError) {}
}

/// Holds faults back, until it is known whether they matter.
impl Listener for Vec<Fault> {
    fn fault(&mut self, fault: Fault) {
        self.push(fault);
    }
}

impl Jobs {
    /// All runs from the oldest on, server by server. A cluster job that was launched from this
    /// machine is one entry, unless its servers are asked.
    pub(crate) fn entries(&self, listener: &mut dyn Listener) -> Vec<Entry> {
        let Some(servers) = &self.servers else { return list_here(&self.store, listener) };
        let questions = servers.hosts.iter().map(|host| (host.as_str(), ListRuns));
        let answers = ask_hosts(&servers.ssh, questions, listener);
        without_duplicates(entries_of(answers), &servers.hosts)
    }

    /// As [`Self::entries`], with the jobs of other users, each after the server that has it.
    #[cfg(feature = "cli")]
    pub(crate) fn entries_and_others(
        &self,
        process_env: &ProcessEnv,
        listener: &mut dyn Listener,
    ) -> (Vec<Entry>, Vec<(Option<&str>, OtherJob)>) {
        let Some(servers) = &self.servers else {
            let others = process_env.other_jobs().into_iter().map(|other| (None, other));
            return (self.entries(listener), others.collect());
        };
        let questions = servers.hosts.iter().map(|host| (host.as_str(), ListJobs));
        let mut runs = Vec::new();
        let mut others = Vec::new();
        for (host, answer) in ask_hosts(&servers.ssh, questions, listener) {
            runs.push((host, answer.runs));
            others.extend(answer.others.into_iter().map(|other| (Some(host), other)));
        }
        (without_duplicates(entries_of(runs), &servers.hosts), others)
    }

    /// The files of these entries of this machine.
    pub(crate) fn open(&self, entries: &[Entry]) -> Vec<Run> {
        let mut runs = self.store.runs();
        runs.retain(|run| entries.iter().any(|entry| entry.listing.name == run.name()));
        runs
    }

    /// The present entries of the launches that these entries belong to.
    fn list_again(&self, run: &[Entry], listener: &mut dyn Listener) -> Vec<Entry> {
        let mut now = self.entries(listener);
        now.retain(|new| run.iter().any(|old| old.listing.run == new.listing.run));
        now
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

/// Keeps one entry for each record. Two hosts may be one machine, which then lists its records twice.
fn without_duplicates(entries: Vec<Entry>, hosts: &[String]) -> Vec<Entry> {
    let mut by_record = BTreeMap::<String, (usize, Entry)>::new();
    for (position, entry) in entries.into_iter().enumerate() {
        let record = &entry.listing.record;
        let is_own = entry.host.as_ref() == hosts.get(record.server_index);
        if is_own || !by_record.contains_key(&entry.listing.name) {
            by_record.insert(entry.listing.name.clone(), (position, entry));
        }
    }
    let in_order: BTreeMap<usize, Entry> = by_record.into_values().collect();
    in_order.into_values().collect()
}

fn entries_of(answers: Vec<(&str, Vec<Listing>)>) -> Vec<Entry> {
    let mut entries = Vec::new();
    for (host, listings) in answers {
        for listing in listings {
            entries.push(Entry { host: Some(host.to_owned()), listing });
        }
    }
    entries
}

pub(crate) fn last_attempt(run: &[Entry]) -> u32 {
    run.iter().map(|entry| entry.listing.record.restarts).max().unwrap_or(0)
}

/// The entries of a job's latest run. Where each server has its own launcher, each has its own
/// latest run.
pub(crate) fn latest_run(mut entries: Vec<Entry>, job_id: &str) -> Vec<Entry> {
    entries.retain(|entry| entry.listing.is_named(job_id));
    let newest = entries.iter().max_by_key(|entry| &entry.listing.record.started_at);
    if let Some(Entry { listing, host: Some(_) }) = newest.cloned()
        && listing.part == Part::Server
    {
        entries.retain(|entry| entry.listing.run == listing.run);
        // A spare, or a server that came back, has a later record for the same position.
        entries.sort_by_key(|entry| entry.listing.record.restarts);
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
