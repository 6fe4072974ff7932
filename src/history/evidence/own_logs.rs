//! The logs of one attempt of a job of ours on this server: the output, and CANN's by its pids.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use itertools::Itertools;
use walkdir::WalkDir;

use super::files::{Extent, LogToScan};
use crate::diagnose::plog_pid;
use crate::event::{EventKind, JobCause, JobEvent, ServerReport, remember};
use crate::launch::Supervisor;
use crate::remote::{Progress, ScannedLogs};
use crate::store::LogFinder;
use crate::text::shown;

/// A restart waits for the scan, so only the two ends of each log are read.
const AT_ATTEMPT_END: Extent = Extent::Ends(512 << 10);
/// A file's times are coarser than an event's.
const SLACK: Duration = Duration::from_secs(2);

/// Reads the logs of each attempt that fails, for the coordinator to judge.
#[derive(Default)]
pub(crate) struct FailureLogScanner {
    /// The roster, and the events of this attempt.
    events: Vec<JobEvent>,
}

impl FailureLogScanner {
    /// Takes the supervisor's events, and puts a report of the logs before a failed attempt's `ended`.
    pub fn take_events(&mut self, supervisor: &mut Supervisor) -> Vec<JobEvent> {
        let events = supervisor.take_events();
        let cause = supervisor.last_cause();
        let mut annotated = Vec::new();
        for event in events {
            if matches!(event.kind, EventKind::Prepared(_)) {
                self.events.retain(|earlier| !matches!(earlier.kind, EventKind::Prepared(_)));
            }
            if event.kind == EventKind::Starting {
                self.events.retain(|earlier| matches!(earlier.kind, EventKind::Prepared(_)));
            }
            if matches!(
                event.kind,
                EventKind::Prepared(_) | EventKind::Started { .. } | EventKind::Ended(_)
            ) {
                remember(&mut self.events, event.clone());
            }
            if matches!(event.kind, EventKind::Ended(_)) && cause.is_some_and(JobCause::has_culprit)
            {
                let logs = ScannedLogs::of_attempt(&self.events, AT_ATTEMPT_END, &mut |_| {}).logs;
                // The report needs a time of its own, since missed events are sent again by their times.
                let at = event.at - Duration::from_micros(1);
                annotated.push(JobEvent {
                    kind: EventKind::Report(ServerReport::LogsScanned { logs }),
                    at,
                    ..event.clone()
                });
            }
            annotated.push(event);
        }
        annotated
    }
}

impl ScannedLogs {
    /// Scans an attempt's logs. `events` are this server's roster, and its events of that attempt.
    pub(super) fn of_attempt(
        events: &[JobEvent],
        extent: Extent,
        on_progress: &mut dyn FnMut(Progress),
    ) -> Self {
        let mut scanned_logs = Self::default();
        let mut finder = LogFinder::default();
        let mut outputs = Vec::new();
        let mut owners = HashMap::new();
        let mut folders: &[String] = &[];
        let mut start = None;
        let mut end = None;
        for (event, server) in events.iter().filter_map(|event| Some((event, event.server?))) {
            match &event.kind {
                EventKind::Prepared(roster) => folders = &roster.cann_logs,
                EventKind::Started { process, pid, log } => {
                    let owner = Some((server, *process));
                    start.get_or_insert(event.at - SLACK);
                    owners.insert(*pid, owner);
                    // An instance that is restarted alone keeps its log.
                    if outputs.iter().any(|known: &LogToScan| known.owner == owner) {
                        continue;
                    }
                    match finder.find(log) {
                        Some(path) if path.is_file() => {
                            outputs.push(LogToScan { path, is_named: true, owner })
                        }
                        _ => scanned_logs
                            .faults
                            .push(format!("the log {} was removed or moved", shown(log.path()))),
                    }
                }
                EventKind::Ended(ended) => {
                    end = Some(event.at + SLACK);
                    for (process, pids) in ended.descendants.iter().enumerate() {
                        owners.extend(pids.iter().map(|pid| (*pid, Some((server, process)))));
                    }
                }
                _ => {}
            }
        }
        scanned_logs.scan_all(&outputs, extent, on_progress);
        // The program behind a wrapper names itself in its errors.
        for log in &scanned_logs.logs {
            for pid in log.clues.iter().filter_map(|clue| clue.subject.pid) {
                owners.entry(pid).or_insert(log.owner);
            }
        }
        let Some(start) = start else { return scanned_logs };
        // Two home folders may be one, through a link.
        let folders = folders.iter().map(Path::new).unique_by(|folder| folder.canonicalize().ok());
        let plogs = folders.flat_map(cann_logs);
        let plogs = plogs.filter_map(|(pid, path)| {
            let owner = *owners.get(&pid)?;
            is_written_between(&path, start, end).then_some(LogToScan {
                path,
                is_named: false,
                owner,
            })
        });
        scanned_logs.scan_all(&plogs.collect::<Vec<_>>(), extent, on_progress);
        scanned_logs
    }
}

/// CANN's logs in the folder, of every job that has ever run, each with its pid.
fn cann_logs(folder: &Path) -> impl Iterator<Item = (u32, PathBuf)> {
    let entries = WalkDir::new(folder).max_depth(3).sort_by_file_name().into_iter().flatten();
    entries.filter_map(|entry| Some((plog_pid(entry.file_name().to_str()?)?, entry.into_path())))
}

fn is_written_between(path: &Path, start: SystemTime, end: Option<SystemTime>) -> bool {
    let Ok(metadata) = fs::metadata(path) else { return false };
    let is_later = metadata.created().ok().zip(end).is_some_and(|(created, end)| created > end);
    metadata.is_file() && metadata.modified().is_ok_and(|written| written >= start) && !is_later
}
