//! `stop` and `wait`.

use std::ops::ControlFlow;
use std::slice;
use std::time::Duration;

use super::on_server::{ask_to_stop, wait_for_end};
use super::parts::{Machines, Parts, RunPart};
use super::{Entry, Fault, Jobs, Listener, entries_of, latest_run};
use crate::remote::AwaitRun;
use crate::store::{JobState, Listing, LogFinder, Record, Run};

/// Most jobs end within this time after a stop, so the user needs no note until then.
const QUIET_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Stop,
    Wait,
}

impl Action {
    fn question(self, part: &RunPart) -> AwaitRun {
        if self == Self::Stop {
            log::debug!("asking {} to stop run {}", part.host, part.run);
        }
        AwaitRun { run: part.run.to_owned(), should_stop: self == Self::Stop }
    }
}

impl Jobs {
    /// Ends these runs of one job, waits until nothing of them is left, and lists them anew.
    pub(crate) fn stop_runs(&self, runs: &[Entry], listener: &mut dyn Listener) -> Vec<Entry> {
        if self.is_local() {
            return self.stop_here(runs, listener);
        }
        let mut ended =
            entries_of(self.await_servers(runs, Machines::Current, Action::Stop, listener));
        ended.retain(|end| {
            runs.iter().any(|run| run.host == end.host && run.is_of(&end.listing.record))
        });
        // The named servers may be only some of the job's. A coordinator here knows the others.
        let here = Self::in_store(self.store.clone());
        let mut launched = here.entries(listener);
        launched.retain(|own| runs.iter().any(|run| run.listing.run == own.listing.run));
        here.stop_here(&launched, listener);
        ended
    }

    /// Waits until a run is over, and lists it anew.
    pub(crate) fn wait_for(&self, run: &[Entry], listener: &mut dyn Listener) -> Vec<Entry> {
        let Some(first) = run.first() else { return Vec::new() };
        if !self.is_local() {
            let answers =
                self.await_servers(run, Machines::Current, Action::Wait, &mut FaultsOnly(listener));
            // A server that was lost and came back has a record for each of its supervisors.
            return latest_run(entries_of(answers), &first.listing.record.job_id);
        }
        let mut runs = self.open(run);
        for run in &mut runs {
            let _ = wait_for_end(run, None, &mut || ControlFlow::Continue(()));
            // A job that has ended has its status, whatever may still run on a lost server.
            if run.record.state == JobState::Lost {
                self.await_orphans(run, Action::Wait, listener);
            }
        }
        runs.iter().map(entry_of).collect()
    }

    fn stop_here(&self, entries: &[Entry], listener: &mut dyn Listener) -> Vec<Entry> {
        let mut runs = self.open(entries);
        let asked = ask_to_stop(&runs);
        if !runs.iter().all(|run| run.wait(QUIET_WAIT.saturating_sub(asked.elapsed()))) {
            listener.stopping_is_slow();
        }
        for run in &mut runs {
            // The coordinator may be suspended, so its servers are asked too. A coordinator that
            // runs reports the servers that do not answer.
            if !run.wait(Duration::ZERO) {
                self.await_servers(
                    &[entry_of(run)],
                    Machines::Current,
                    Action::Stop,
                    &mut IgnoreFaults,
                );
            }
            match wait_for_end(run, Some(asked), &mut || ControlFlow::Continue(())) {
                Ok(()) => self.await_orphans(run, Action::Stop, listener),
                Err(stuck) => listener.fault(stuck.into()),
            }
        }
        runs.iter().map(entry_of).collect()
    }

    /// Waits for the servers whose end the coordinator did not see, and completes the run's record.
    fn await_orphans(&self, run: &mut Run, action: Action, listener: &mut dyn Listener) {
        let entry = entry_of(run);
        let orphans = entry.listing.orphaned_servers().count();
        if orphans == 0 {
            return;
        }
        let answers = self.await_servers(
            slice::from_ref(&entry),
            Machines::Orphaned,
            action,
            &mut FaultsOnly(listener),
        );
        if answers.len() == orphans {
            let ends = latest_run(entries_of(answers), &run.record.job_id);
            let ends: Vec<Record> = ends.into_iter().map(|end| end.listing.record).collect();
            // If this fails, a later command asks the servers again.
            let _ = run.complete(&entry.listing, &ends);
        }
    }

    /// Returns each server's records once the run is over there. A local run has no server to ask.
    fn await_servers<'a>(
        &self,
        run: &'a [Entry],
        machines: Machines,
        action: Action,
        listener: &mut dyn Listener,
    ) -> Vec<(&'a str, Vec<Listing>)> {
        match self.parts(run, machines) {
            Parts::Local { .. } => Vec::new(),
            Parts::Remote(remote) => remote.ask(|part| action.question(part), listener),
        }
    }
}

fn entry_of(run: &Run) -> Entry {
    Entry { host: None, listing: run.listing(&mut LogFinder::default()) }
}

/// Hides the progress meter, for an answer that takes as long as the job.
struct FaultsOnly<'a>(&'a mut dyn Listener);

impl Listener for FaultsOnly<'_> {
    fn fault(&mut self, fault: Fault) {
        self.0.fault(fault);
    }
}

struct IgnoreFaults;

impl Listener for IgnoreFaults {
    fn fault(&mut self, _: Fault) {}
}
