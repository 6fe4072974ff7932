//! `stop` and `wait`.

use std::ops::ControlFlow;
use std::time::Duration;

use super::on_server::{ask_to_stop, wait_out};
use super::{Answers, Entry, Fault, Listener, Place, ask_for_jobs};
use crate::remote::{AwaitRun, Ssh};
use crate::store::{JobState, Listing, LogFinder, Part, Record, Run, Store};

/// Most jobs are gone by then, and need no word.
const QUIET_WAIT: Duration = Duration::from_secs(2);

impl Place {
    /// Ends these runs of one job, waits until nothing of them is left, and lists them anew.
    pub fn stop(&self, entries: &[Entry], listener: &mut dyn Listener) -> Vec<Entry> {
        match self {
            Self::Here(store) => stop_here(store, entries, listener),
            Self::Servers { ssh, .. } => {
                let hosts: Vec<String> =
                    entries.iter().filter_map(|entry| entry.host.clone()).collect();
                let request = |position: usize| Wish::Stop.request(&entries[position].listing.run);
                let mut ended = ask_for_jobs(ssh, &hosts, request, listener).entries;
                ended.retain(|end| entries.iter().any(|entry| is_same(entry, end)));
                ended
            }
        }
    }

    /// Waits until the entries of one run are over, and lists them anew.
    pub fn wait(&self, entries: &[Entry], listener: &mut dyn Listener) -> Vec<Entry> {
        match self {
            Self::Here(store) => {
                let mut ended = Vec::new();
                for mut run in open(store, entries) {
                    let _ = wait_out(&mut run, None, &mut || ControlFlow::Continue(()));
                    // A job that has ended has its status, whatever may still run on a lost server.
                    if run.record.state == JobState::Lost {
                        settle(&mut run, Wish::Wait, listener);
                    }
                    ended.push(entry_of(&run));
                }
                ended
            }
            Self::Servers { ssh, .. } => {
                let hosts: Vec<String> =
                    entries.iter().filter_map(|entry| entry.host.clone()).collect();
                let request = |position: usize| Wish::Wait.request(&entries[position].listing.run);
                let mut ended =
                    ask_for_jobs(ssh, &hosts, request, &mut FaultsOnly(listener)).entries;
                // A server that was lost and came back has a record for each of its supervisors.
                if let Some(first) = entries.first() {
                    ended = super::latest_run(ended, &first.listing.record.job_id);
                }
                ended
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Wish {
    Stop,
    Wait,
}

impl Wish {
    fn request(self, run: &str) -> AwaitRun {
        AwaitRun { run: run.to_owned(), should_stop: self == Self::Stop }
    }
}

fn stop_here(store: &Store, entries: &[Entry], listener: &mut dyn Listener) -> Vec<Entry> {
    let mut runs = open(store, entries);
    let asked = ask_to_stop(&runs);
    if !runs.iter().all(|run| run.wait(QUIET_WAIT.saturating_sub(asked.elapsed()))) {
        listener.stopping_is_slow();
    }
    for run in &mut runs {
        // Its coordinator may be suspended. If it is not, it reports the servers that fail us here.
        if let (Part::Whole(cluster), false) =
            (&entry_of(run).listing.part, run.wait(Duration::ZERO))
        {
            let hosts: Vec<String> = cluster.hosts.values().cloned().collect();
            ask_for_jobs(&Ssh::of(cluster), &hosts, |_| Wish::Stop.request(&run.id()), &mut Deaf);
        }
        match wait_out(run, Some(asked), &mut || ControlFlow::Continue(())) {
            Ok(()) => settle(run, Wish::Stop, listener),
            Err(stuck) => listener.fault(stuck.into()),
        }
    }
    runs.iter().map(entry_of).collect()
}

/// Turns to the servers that a cluster job's coordinator did not see to the end.
fn settle(run: &mut Run, wish: Wish, listener: &mut dyn Listener) {
    let listing: Listing = entry_of(run).listing;
    let Part::Whole(cluster) = &listing.part else { return };
    let servers: Vec<_> =
        listing.loose_servers().map(|(index, host)| (index, host.clone())).collect();
    let hosts: Vec<String> = servers.iter().map(|(_, host)| host.clone()).collect();
    if servers.is_empty() {
        return;
    }
    let request = |_| wish.request(&listing.run);
    let Answers { entries, answered } =
        ask_for_jobs(&Ssh::of(cluster), &hosts, request, &mut FaultsOnly(listener));
    let ends = super::latest_run(entries, &listing.record.job_id);
    let ends: Vec<Record> = ends.into_iter().map(|entry| entry.listing.record).collect();
    if answered.len() == servers.len() {
        // The servers have their own records, so a later command can ask them again.
        let _ = run.settle(&servers, &ends);
    }
}

fn open(store: &Store, entries: &[Entry]) -> Vec<Run> {
    let mut runs = store.runs();
    runs.retain(|run| entries.iter().any(|entry| entry.listing.record.name() == run.record.name()));
    runs
}

fn entry_of(run: &Run) -> Entry {
    Entry { host: None, listing: run.listing(&mut LogFinder::default()) }
}

fn is_same(one: &Entry, other: &Entry) -> bool {
    one.host == other.host && one.listing.record.name() == other.listing.record.name()
}

/// An answer that takes as long as the job is no matter for a progress meter.
struct FaultsOnly<'a>(&'a mut dyn Listener);

impl Listener for FaultsOnly<'_> {
    fn fault(&mut self, fault: Fault) {
        self.0.fault(fault);
    }
}

struct Deaf;

impl Listener for Deaf {
    fn fault(&mut self, _: Fault) {}
}
