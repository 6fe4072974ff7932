//! Gathers the evidence for a diagnosis: from files, from a job's record, and from servers. Each
//! machine scans its own logs, and sends only the clues.

mod content;
mod files;
mod own_logs;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use self::files::Extent;
pub(crate) use self::own_logs::FailureLogScanner;
use super::parts::{Machines, Parts, ask_hosts};
use super::{Entry, Jobs, Listener};
use crate::diagnose::{Evidence, diagnose};
use crate::event::{Diagnosis, EventKind, FaultKind, JobCause, JobEvent, LogScan, ServerReport};
use crate::remote::{Progress, ScanTarget, ScannedLogs, load_shared};
use crate::store::{Run, Store};
use crate::table::RankTable;

impl ScannedLogs {
    /// Scans the logs on this machine.
    pub(crate) fn of_target(
        target: &ScanTarget,
        store: &Store,
        on_progress: &mut dyn FnMut(Progress),
    ) -> Self {
        match target {
            ScanTarget::Paths(paths) => Self::of_paths(paths, on_progress),
            ScanTarget::Run { run, server, attempt } => {
                Self::of_runs(&store.runs_of(run, *server), *attempt, on_progress)
            }
        }
    }

    /// Scans one attempt's logs, given this server's records of the run.
    fn of_runs(runs: &[Run], attempt: u32, on_progress: &mut dyn FnMut(Progress)) -> Self {
        let events = of_attempt(runs.iter().flat_map(Run::events), attempt);
        if events.is_empty()
            && let Some(run) = runs.last()
        {
            // The first release stored no event file.
            let logs = run.record.processes.iter().map(|process| PathBuf::from(&process.log));
            return Self::of_paths(&logs.collect_vec(), on_progress);
        }
        let scanned_logs = Self::of_attempt(&events, Extent::Whole, on_progress);
        Self { events, ..scanned_logs }
    }

    fn of_answers(answers: Vec<(&str, Self)>) -> Self {
        let mut all = Self::default();
        for (host, mut own) in answers {
            for log in &mut own.logs {
                log.host = Some(host.to_owned());
            }
            all.has_text |= own.has_text;
            all.logs.append(&mut own.logs);
            all.events.append(&mut own.events);
            all.faults.extend(own.faults.iter().map(|fault| format!("{host}: {fault}")));
            for (table, copies) in own.tables {
                *all.tables.entry(table).or_default() += copies;
            }
        }
        all
    }

    /// Keeps one copy of each log if all hosts saw the same logs, as they do on a shared disk.
    fn merge_shared_disk(&mut self, host_count: usize) {
        let copies = self.logs.iter().into_group_map_by(|log| &log.path);
        let log_count = copies.len();
        let is_one_disk = copies.values().all(|copies| {
            copies.len() == host_count && copies.iter().map(|log| &log.clues).all_equal()
        });
        if host_count > 1 && is_one_disk {
            self.logs.truncate(log_count);
            for log in &mut self.logs {
                log.host = None;
            }
        }
    }

    /// Takes the events of the latest run here that wrote these logs, unless events were among them.
    fn find_events(&mut self, store: &Store) {
        if !self.events.is_empty() {
            return;
        }
        let paths: Vec<PathBuf> =
            self.logs.iter().filter_map(|log| Path::new(&log.path).canonicalize().ok()).collect();
        let writers = store.runs().into_iter().filter(|run| has_all_logs_among(run, &paths));
        let Some(run) = writers.max_by_key(|run| (run.id(), run.record.processes.len())) else {
            return;
        };
        let events = of_attempt(run.events(), run.record.restarts);
        if !events.iter().any(is_start_with_lost_log) {
            self.events = events;
        }
    }

    /// Adds the files that were named together with a job. The job's own logs may be among them.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn join(mut self, mut files: Self) -> Self {
        let real =
            |log: &LogScan| Path::new(&log.path).canonicalize().unwrap_or(log.path.clone().into());
        let own: HashSet<PathBuf> = self.logs.iter().map(real).collect();
        files.logs.retain(|log| !own.contains(&real(log)));
        let ends = self.events.iter().filter_map(|event| match &event.kind {
            EventKind::Finished(outcome) => Some(&outcome.cause),
            _ => None,
        });
        let has_succeeded = ends.dedup().eq([&JobCause::Succeeded]);
        // The job's success says nothing about a failure in other logs.
        if has_succeeded && files.has_text && !files.logs.is_empty() {
            return files;
        }
        if self.logs.is_empty() {
            for event in &self.events {
                if let EventKind::Report(ServerReport::LogsScanned { logs }) = &event.kind {
                    self.logs.extend_from_slice(logs);
                }
            }
        }
        self.logs.append(&mut files.logs);
        self.faults.append(&mut files.faults);
        self.tables.append(&mut files.tables);
        self.has_text |= files.has_text;
        self
    }

    /// Diagnoses the job, and notes what could not be read. The default table is the most common
    /// table among the logs.
    pub fn into_diagnosis(mut self, table: Option<RankTable>) -> Diagnosis {
        self.name_owners();
        let commonest = self.tables.iter().max_by_key(|(_, copies)| **copies);
        let table = table.or_else(|| load_shared(commonest?.0).ok());
        let mut diagnosis = diagnose(&Evidence { logs: self.logs, table, events: self.events });
        if diagnosis.kind == FaultKind::None && !self.faults.is_empty() {
            diagnosis.reason += ", but some of the evidence could not be read";
        }
        diagnosis.notes.extend(self.faults);
        diagnosis
    }

    /// Finds the process of each log that has been moved, by the file name.
    fn name_owners(&mut self) {
        let name = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
        let started = self.events.iter().filter_map(|event| match &event.kind {
            EventKind::Started { process, log, .. } => {
                Some((name(&log.path().to_string_lossy()), (event.server?, *process)))
            }
            _ => None,
        });
        let owners = started.unique().into_group_map();
        for log in self.logs.iter_mut().filter(|log| log.owner.is_none()) {
            if let Some([owner]) = owners.get(&name(&log.path)).map(Vec::as_slice) {
                log.owner = Some(*owner);
            }
        }
    }
}

impl Jobs {
    /// Scans any job's logs. `on_reading` counts the logs that are read on this machine.
    pub(crate) fn scan_paths(
        &self,
        paths: &[PathBuf],
        listener: &mut dyn Listener,
        on_reading: &mut dyn FnMut(Progress),
    ) -> ScannedLogs {
        let Some(servers) = &self.servers else {
            let mut scanned = ScannedLogs::of_paths(paths, on_reading);
            scanned.find_events(&self.store);
            return scanned;
        };
        let paths = paths
            .iter()
            .map(|path| std::path::absolute(path).unwrap_or(path.clone()))
            .collect_vec();
        let questions =
            servers.hosts.iter().map(|host| (host.as_str(), ScanTarget::Paths(paths.clone())));
        let mut scanned = ScannedLogs::of_answers(ask_hosts(&servers.ssh, questions, listener));
        scanned.merge_shared_disk(servers.hosts.len());
        scanned
    }

    /// Scans the logs of one attempt of a run.
    pub(crate) fn scan_run(
        &self,
        run: &[Entry],
        attempt: u32,
        listener: &mut dyn Listener,
    ) -> ScannedLogs {
        let target = |run: &str, server| ScanTarget::Run { run: run.to_owned(), server, attempt };
        let remote = match self.parts(run, Machines::OfAttempt(attempt)) {
            Parts::Local { run, server } => {
                return ScannedLogs::of_target(&target(run, server), &self.store, &mut drop);
            }
            Parts::Remote(remote) => remote,
        };
        let answers = remote.ask(|part| target(part.run, part.server), listener);
        let mut scanned = ScannedLogs::of_answers(answers);
        if self.is_local() {
            // Only the coordinator's events tell which server failed first.
            let mut events = of_attempt(self.open(run).iter().flat_map(Run::events), attempt);
            events.extend(scanned.events.into_iter().filter(|event| {
                matches!(event.kind, EventKind::Report(ServerReport::LogsScanned { .. }))
            }));
            scanned.events = events;
        }
        scanned
    }
}

fn has_all_logs_among(run: &Run, paths: &[PathBuf]) -> bool {
    let mut logs =
        run.record.processes.iter().map(|process| Path::new(&process.log).canonicalize());
    !run.record.processes.is_empty() && logs.all(|log| log.is_ok_and(|log| paths.contains(&log)))
}

/// Whether the event names a log whose path is now another file's, or no file's.
fn is_start_with_lost_log(event: &JobEvent) -> bool {
    let EventKind::Started { log, .. } = &event.kind else { return false };
    !log.path().metadata().is_ok_and(|now| log.is(&now))
}

/// The events of one attempt, with the rosters and the restart that ended the attempt.
fn of_attempt(events: impl Iterator<Item = JobEvent>, attempt: u32) -> Vec<JobEvent> {
    let wanted = events.filter(|event| match event.kind {
        EventKind::Prepared(_) => event.attempt <= attempt,
        EventKind::Restarting { .. } => event.attempt == attempt + 1,
        _ => event.attempt == attempt,
    });
    wanted.collect()
}
