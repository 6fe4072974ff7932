//! `stop` and `wait`.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::deciders::end_services;
use super::on_server::{ask_to_stop, wait_for_end, write_locked};
use super::parts::{Machines, Parts};
use super::verdict::coordinators_verdict;
use super::{Entry, Fault, Jobs, Listener, entries_of, last_attempt, latest_run};
use crate::event::JobCause;
use crate::remote::{AwaitRun, Inquiry, Response, Ssh};
use crate::store::{JobState, Listing, LogFinder, Part, Run, ServerEnds};

/// Most jobs end within this time after a stop, so the user needs no note until then.
const QUIET_WAIT: Duration = Duration::from_secs(2);
/// How long a coordinator is given to start a job again, after the servers have stopped it because
/// they did not hear that coordinator. Only `--hosts` needs this, since it cannot see the
/// coordinator.
const COMEBACK_TIMEOUT: Duration = Duration::from_secs(20);
const RELIST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Stop,
    Wait,
}

impl Action {
    fn question(self, host: &str, run: &str) -> AwaitRun {
        if self == Self::Stop {
            log::debug!("asking {host} to stop run {run}");
        }
        AwaitRun { run: run.to_owned(), should_stop: self == Self::Stop }
    }
}

impl Jobs {
    /// Ends what may be left of these runs of one job, waits until nothing is, and lists those runs
    /// again.
    pub(crate) fn stop_runs(&self, all: &[Entry], listener: &mut dyn Listener) -> Vec<Entry> {
        let runs = &all.iter().filter(|run| run.listing.needs_stop()).cloned().collect_vec();
        if self.is_local() {
            return self.stop_here(runs, listener);
        }
        let mut ended = self.await_servers(runs, Action::Stop, listener);
        ended.retain(|end| {
            runs.iter().any(|run| run.host == end.host && run.listing.name == end.listing.name)
        });
        // The named servers may be only some of the job's. A coordinator here knows the others.
        let here = Self::in_store(self.store.clone());
        let launched = here.list_again(all, listener);
        here.stop_here(&launched, listener);
        if let Some(last) = all.iter().max_by_key(|run| &run.listing.record.started_at)
            && last.listing.part == Part::Server
            && !launched.iter().any(|own| matches!(own.listing.part, Part::Whole(_)))
        {
            let run = latest_run(all.to_vec(), &last.listing.run);
            if let Err(missing) = self.check_all_servers_known(&run) {
                listener.fault(missing.into());
            }
        }
        ended
    }

    /// Waits until a run is over, and lists it again.
    pub(crate) fn wait_for(&self, run: &[Entry], listener: &mut dyn Listener) -> Vec<Entry> {
        let ended = if self.is_local() {
            self.wait_here(run, listener)
        } else {
            self.wait_for_named_servers(run, listener)
        };
        let is_by_server =
            !self.is_local() || ended.iter().any(|own| own.listing.part == Part::Server);
        if is_by_server && let Err(missing) = self.verdict(&ended) {
            listener.fault(missing.into());
        }
        ended
    }

    fn wait_here(&self, run: &[Entry], listener: &mut dyn Listener) -> Vec<Entry> {
        let mut runs = self.open(run);
        for run in &mut runs {
            loop {
                let _ = wait_for_end(run, None, &mut || ControlFlow::Continue(()));
                // A job that has ended has its status, whatever may still run on a lost server.
                if run.record.has_ended() || await_orphans(run, Action::Wait, listener).is_break() {
                    break;
                }
            }
        }
        runs.iter().map(entry_of).collect()
    }

    /// Waits until no named server runs the job. A server has a new record for each new supervisor, so
    /// the end of the known records need not be the job's end.
    fn wait_for_named_servers(&self, run: &[Entry], listener: &mut dyn Listener) -> Vec<Entry> {
        let Some(first) = run.first() else { return Vec::new() };
        let mut now = run.to_vec();
        let mut last_seen_running = Instant::now();
        loop {
            now.retain(|entry| !entry.listing.record.has_ended());
            if !now.is_empty() {
                // The next listing shows whether a fault lasts.
                self.await_servers(&now, Action::Wait, &mut Vec::new());
                last_seen_running = Instant::now();
            }
            let mut faults = Vec::new();
            now = latest_run(self.list_again(run, &mut faults), &first.listing.record.job_id);
            let is_running = now.iter().any(|own| own.listing.record.state == JobState::Running);
            let may_come_back =
                awaits_coordinator(&now) && last_seen_running.elapsed() < COMEBACK_TIMEOUT;
            if !is_running && !may_come_back {
                report(faults, listener);
                return now;
            }
            std::thread::sleep(RELIST_PAUSE);
        }
    }

    fn stop_here(&self, entries: &[Entry], listener: &mut dyn Listener) -> Vec<Entry> {
        let mut runs = self.open(entries);
        let asked = ask_to_stop(&runs);
        if !runs.iter().all(|run| run.wait(QUIET_WAIT.saturating_sub(asked.elapsed()))) {
            listener.stopping_is_slow();
        }
        for run in &mut runs {
            self.await_stop(run, asked, listener);
        }
        // A lost run of the first release has no files by which anything could be done.
        runs.retain(|run| run.grace().is_some() || run.record.state != JobState::Lost);
        runs.iter().map(entry_of).collect()
    }

    fn await_stop(&self, run: &mut Run, mut asked: Instant, listener: &mut dyn Listener) {
        loop {
            // The coordinator may be suspended, so its servers are asked too. A coordinator that
            // runs reports the servers that do not answer.
            if !run.wait(Duration::ZERO) {
                self.await_servers(&[entry_of(run)], Action::Stop, &mut Vec::new());
            }
            if let Err(stuck) = wait_for_end(run, Some(asked), &mut || ControlFlow::Continue(())) {
                return listener.fault(stuck.into());
            }
            if await_orphans(run, Action::Stop, listener).is_break() {
                return;
            }
            asked = ask_to_stop(std::slice::from_ref(run));
        }
    }

    /// Returns each server's records once the run is over there. A local run has no server to ask.
    fn await_servers(
        &self,
        run: &[Entry],
        action: Action,
        listener: &mut dyn Listener,
    ) -> Vec<Entry> {
        let Parts::Remote(remote) = self.parts(run, Machines::Current) else { return Vec::new() };
        entries_of(remote.ask(|part| action.question(part.host, part.run), listener))
    }
}

/// Waits for the servers whose end the coordinator did not see, and completes the run's record. The
/// caller must continue if a new coordinator has taken the job over meanwhile.
fn await_orphans(run: &mut Run, action: Action, listener: &mut dyn Listener) -> ControlFlow<()> {
    let listing = entry_of(run).listing;
    let Part::Whole(cluster) = &listing.part else { return ControlFlow::Break(()) };
    let orphans = listing.orphaned_servers().collect_vec();
    if orphans.is_empty() {
        return ControlFlow::Break(());
    }
    if action == Action::Wait {
        end_services(run, &listing, listener)?;
        if is_taken_over(run, &listing) {
            return ControlFlow::Continue(());
        }
    }
    let questions = orphans.iter().map(|(_, host)| (*host, action.question(host, &listing.run)));
    let mut inquiry = Inquiry::new(&Ssh::of(cluster), questions);
    let mut ends = ServerEnds::new();
    let mut faults = Vec::new();
    while !inquiry.is_over() {
        let Some((index, Response::Answer(answer))) = inquiry.next() else {
            run.refresh();
            if is_taken_over(run, &listing) {
                return ControlFlow::Continue(());
            }
            continue;
        };
        let (server, host) = orphans[index];
        match answer {
            Ok(listings) => {
                let mut records = listings.into_iter().map(|own| own.record);
                let last = records.rfind(|record| record.server_index == server);
                if last.is_none() && action == Action::Stop && !listing.record.has_ended() {
                    faults.push(Fault::NoRecord { host: host.to_owned() });
                }
                ends.insert((server, host), last);
            }
            Err(error) => faults.push(Fault::Server { host: host.to_owned(), error }),
        }
    }
    // `wait` leaves the job lost while a server is unreachable, since the ranks may be healthy.
    let mut servers = listing.servers.iter();
    let have_all_answered = servers.all(|own| ends.contains_key(&(own.index, own.host.as_str())));
    if run.record.state == listing.record.state && (have_all_answered || action == Action::Stop) {
        write_locked(run, |run| run.complete(&listing, &ends));
    } else {
        run.refresh();
    }
    if is_taken_over(run, &listing) {
        return ControlFlow::Continue(());
    }
    report(faults, listener);
    ControlFlow::Break(())
}

fn is_taken_over(run: &Run, before: &Listing) -> bool {
    run.is_running() || run.record.pid != before.record.pid
}

/// Whether a server has stopped the latest attempt only because it did not hear the coordinator.
fn awaits_coordinator(run: &[Entry]) -> bool {
    let attempt = last_attempt(run);
    let cause = Some(JobCause::CoordinatorLost.to_string());
    let mut records = run.iter().map(|entry| &entry.listing.record);
    coordinators_verdict(run).is_none()
        && records.any(|record| record.restarts == attempt && record.cause == cause)
}

fn report(faults: Vec<Fault>, listener: &mut dyn Listener) {
    for fault in faults {
        listener.fault(fault);
    }
}

fn entry_of(run: &Run) -> Entry {
    Entry { host: None, listing: run.listing(&mut LogFinder::default()) }
}
