//! Gathers the evidence for a diagnosis: from files, from a job's record, and from servers. Each
//! machine scans its own logs, and only clues travel.

mod files;
mod own_logs;

use std::path::{Path, PathBuf};

use itertools::Itertools;

use self::files::Extent;
pub(crate) use self::own_logs::FailureLogScanner;
use super::{Entry, Fault, Listener, Place};
use crate::diagnose::Evidence;
use crate::event::{EventKind, JobEvent, ServerReport};
use crate::remote::{Progress, ScanTarget, ScannedLogs, Ssh, ask_all, load_shared};
use crate::store::{Part, Run, Store};

impl ScannedLogs {
    /// What an agent does.
    pub(crate) fn of_scope(
        scope: &ScanTarget,
        store: &Store,
        on_progress: &mut dyn FnMut(Progress),
    ) -> Self {
        match scope {
            ScanTarget::Paths(paths) => Self::of_paths(paths, on_progress),
            ScanTarget::Run { run, server, attempt } => {
                let mut runs = store.runs();
                runs.retain(|own| own.id() == *run && own.record.server_index == *server);
                runs.retain(|own| !matches!(own.part(), Part::Whole(_)));
                Self::of_runs(&runs, *attempt, on_progress)
            }
        }
    }

    /// A server that has been restarted has several records of one run.
    fn of_runs(runs: &[Run], attempt: u32, on_progress: &mut dyn FnMut(Progress)) -> Self {
        let events = of_attempt(runs.iter().flat_map(Run::events), attempt);
        if let (Some(run), []) = (runs.last(), &events[..]) {
            // A release before event files launched it.
            let logs = run.record.processes.iter().map(|process| PathBuf::from(&process.log));
            return Self::of_paths(&logs.collect_vec(), on_progress);
        }
        let scanned_logs = Self::of_attempt(&events, Extent::Whole, on_progress);
        Self { events, ..scanned_logs }
    }

    /// Of the same paths on each host.
    fn of_hosts(
        ssh: &Ssh,
        hosts: &[String],
        paths: &[PathBuf],
        listener: &mut dyn Listener,
    ) -> Self {
        let mut scanned_logs =
            Self::of_servers(ssh, hosts, |_| ScanTarget::Paths(paths.to_vec()), listener);
        // On a shared disk every host sees every log.
        let copies =
            scanned_logs.logs.iter().enumerate().into_group_map_by(|(_, log)| log.path.clone());
        let shared = copies.into_values().filter(|copies| {
            copies.len() == hosts.len() && copies.iter().map(|(_, log)| &log.clues).all_equal()
        });
        let shared: Vec<Vec<usize>> =
            shared.map(|copies| copies.iter().map(|(position, _)| *position).collect()).collect();
        let is_one_disk = hosts.len() > 1 && shared.len() * hosts.len() == scanned_logs.logs.len();
        if is_one_disk {
            scanned_logs.logs.truncate(shared.len());
            scanned_logs.logs.iter_mut().for_each(|log| log.host = None);
        }
        scanned_logs
    }

    fn of_servers(
        ssh: &Ssh,
        hosts: &[String],
        scope: impl Fn(usize) -> ScanTarget,
        listener: &mut dyn Listener,
    ) -> Self {
        let questions = hosts.iter().map(String::as_str).zip((0..).map(scope));
        let answers = ask_all(ssh, questions, &mut |progress| listener.progress(progress));
        let mut all = Self::default();
        for (host, answer) in hosts.iter().zip(answers) {
            match answer {
                Ok(scanned_logs) => all.add(scanned_logs, host),
                Err(error) => listener.fault(Fault::Server { host: host.clone(), error }),
            }
        }
        all
    }

    fn add(&mut self, mut other: Self, host: &str) {
        other.logs.iter_mut().for_each(|log| log.host = Some(host.to_owned()));
        self.logs.append(&mut other.logs);
        self.events.append(&mut other.events);
        self.faults.extend(other.faults.iter().map(|fault| format!("{host}: {fault}")));
        for (table, copies) in other.tables {
            *self.tables.entry(table).or_default() += copies;
        }
    }

    /// Takes the events of the latest run here that wrote these logs, unless it has some.
    fn find_events(&mut self, store: &Store) {
        let paths: Vec<PathBuf> =
            self.logs.iter().filter_map(|log| Path::new(&log.path).canonicalize().ok()).collect();
        let wrote_them = |run: &Run| {
            let mut logs =
                run.record.processes.iter().map(|process| Path::new(&process.log).canonicalize());
            !run.record.processes.is_empty()
                && logs.all(|log| log.is_ok_and(|log| paths.contains(&log)))
        };
        if self.events.is_empty()
            && let Some(run) = store
                .runs()
                .into_iter()
                .filter(wrote_them)
                .max_by_key(|run| (run.id(), run.record.processes.len()))
        {
            let events = of_attempt(run.events().into_iter(), run.record.restarts);
            let is_same = |event: &JobEvent| match &event.kind {
                EventKind::Started { log, .. } => {
                    log.path().metadata().is_ok_and(|now| log.is(&now))
                }
                _ => true,
            };
            if events.iter().all(is_same) {
                self.events = events;
            }
        }
    }

    /// Of the tables among the logs, it takes the commonest.
    pub fn into_evidence(mut self) -> Evidence {
        self.name_owners();
        let commonest = self.tables.iter().max_by_key(|(_, copies)| **copies);
        let table = commonest.and_then(|(text, _)| load_shared(text).ok());
        Evidence { logs: self.logs, table, events: self.events }
    }

    /// Logs that have been moved are known by their names.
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

impl Place {
    /// Of any job's logs. `on_reading` counts those of this machine.
    pub fn scan_paths(
        &self,
        paths: &[PathBuf],
        listener: &mut dyn Listener,
        on_reading: &mut dyn FnMut(Progress),
    ) -> ScannedLogs {
        match self {
            Self::Here(store) => {
                let mut scanned_logs = ScannedLogs::of_paths(paths, on_reading);
                scanned_logs.find_events(store);
                scanned_logs
            }
            Self::Servers { ssh, hosts } => {
                let absolute = |path: &PathBuf| std::path::absolute(path).unwrap_or(path.clone());
                ScannedLogs::of_hosts(
                    ssh,
                    hosts,
                    &paths.iter().map(absolute).collect_vec(),
                    listener,
                )
            }
        }
    }

    /// `entries` are those of one run.
    pub fn scanned_logs(
        &self,
        entries: &[Entry],
        attempt: u32,
        listener: &mut dyn Listener,
    ) -> ScannedLogs {
        let scope = |run: &str, server| ScanTarget::Run { run: run.to_owned(), server, attempt };
        match (self, entries) {
            (Self::Servers { ssh, .. }, _) => {
                let hosts = entries.iter().filter_map(|entry| entry.host.clone()).collect_vec();
                let of = |index: usize| &entries[index].listing;
                ScannedLogs::of_servers(
                    ssh,
                    &hosts,
                    |index| scope(&of(index).run, of(index).record.server_index),
                    listener,
                )
            }
            (Self::Here(store), [Entry { listing, .. }, ..]) => {
                let Part::Whole(cluster) = &listing.part else {
                    return ScannedLogs::of_scope(
                        &scope(&listing.run, listing.record.server_index),
                        store,
                        &mut |_| {},
                    );
                };
                let (servers, hosts): (Vec<usize>, Vec<String>) = cluster
                    .hosts
                    .iter()
                    .map(|(server, host)| {
                        (*server, listing.former_host(*server, attempt).unwrap_or(host).clone())
                    })
                    .unzip();
                let scanned_logs = ScannedLogs::of_servers(
                    &Ssh::of(cluster),
                    &hosts,
                    |index| scope(&listing.run, servers[index]),
                    listener,
                );
                // Only the coordinator knows which server failed first.
                let runs = store.runs().into_iter();
                let whole = runs
                    .filter(|run| run.id() == listing.run && matches!(run.part(), Part::Whole(_)));
                let mut events = of_attempt(whole.flat_map(|run| run.events()), attempt);
                events.extend(
                    scanned_logs
                        .events
                        .iter()
                        .filter(|event| {
                            matches!(
                                event.kind,
                                EventKind::Report(ServerReport::LogsScanned { .. })
                            )
                        })
                        .cloned(),
                );
                ScannedLogs { events, ..scanned_logs }
            }
            (Self::Here(_), []) => ScannedLogs::default(),
        }
    }
}

/// With the rosters, and the news of the restart that ended it.
fn of_attempt(events: impl Iterator<Item = JobEvent>, attempt: u32) -> Vec<JobEvent> {
    let is_wanted = |event: &JobEvent| match event.kind {
        EventKind::Prepared(_) => event.attempt <= attempt,
        EventKind::Restarting { .. } => event.attempt == attempt + 1,
        _ => event.attempt == attempt,
    };
    events.filter(is_wanted).collect()
}
