//! Leaves out earlier attempts and jobs, which share CANN's folder and often the output's file.

use foldhash::HashMap;

use super::file_names::is_run_log;
use super::{LoggedProcess, MINUTE};
use crate::event::{Specificity, Stamp};

/// The processes of one attempt start within this time of each other.
const START_SPREAD: Stamp = 10 * MINUTE;

/// Merges the processes of each rank, and keeps the last attempt. Also returns how many processes
/// were left out.
pub(super) fn keep_last(mut processes: Vec<LoggedProcess>) -> (Vec<LoggedProcess>, usize) {
    processes.sort_by_cached_key(|process| (process.server.is_none(), beginning(process)));
    let mut kept: Vec<LoggedProcess> = Vec::new();
    let mut positions = HashMap::default();
    let mut superseded = 0;
    for process in processes {
        let is_ours = process.is_launched_by_us();
        let key = match (process.rank, process.device) {
            (Some(rank), _) => (Some(rank), None),
            (None, Some(device)) if process.server.is_some() => (None, Some(device)),
            _ => {
                kept.push(process);
                continue;
            }
        };
        let same_key: &mut Vec<usize> = positions.entry((key, process.instance())).or_default();
        let same_place = same_key.iter().find(|position| {
            let other = &kept[**position];
            let are_both_ours = is_ours && other.is_launched_by_us();
            !are_both_ours && (process.server.is_none() || other.server == process.server)
        });
        match same_place {
            None => {
                same_key.push(kept.len());
                kept.push(process);
            }
            Some(&position) if follows(&process, &kept[position]) => {
                let server = process.server.clone().or(kept[position].server.take());
                kept[position] = LoggedProcess { server, ..process };
                superseded += 1;
            }
            Some(&position) if follows(&kept[position], &process) => superseded += 1,
            Some(&position) => kept[position].merge(process),
        }
    }
    let before = kept.len();
    drop_older_jobs(&mut kept);
    superseded += before - kept.len();
    (kept, superseded)
}

fn beginning(process: &LoggedProcess) -> Option<Stamp> {
    process.started.or_else(|| process.clues.iter().filter_map(|source| source.clue.at).min())
}

/// Whether the process is a part of a job, and not a helper or a short command.
fn is_job_member(process: &LoggedProcess) -> bool {
    process.is_in_communicator()
        || process.signs().any(|(sign, _)| sign.specificity != Specificity::Vague)
}

/// Whether `later` belongs to a later attempt, and is not a helper of `earlier`.
fn follows(later: &LoggedProcess, earlier: &LoggedProcess) -> bool {
    let (Some(begin), Some(end)) = (beginning(later), earlier.last_stamp()) else { return false };
    let margin = if later.is_in_communicator() { 0 } else { MINUTE };
    let is_other = later.pid != earlier.pid || later.started.is_some();
    is_other && is_job_member(later) && begin > end + margin
}

/// Drops the processes that ended before the last job on their server began. An earlier job may
/// have run on devices that the last job did not use.
fn drop_older_jobs(processes: &mut Vec<LoggedProcess>) {
    let mut starts = HashMap::<Option<String>, Vec<Stamp>>::default();
    for process in processes.iter() {
        // Without a run log, `started` is only the time of the process's first error.
        if is_job_member(process) && process.logs.iter().any(|log| is_run_log(&log.path)) {
            starts.entry(process.server.clone()).or_default().extend(process.started);
        }
    }
    let job_starts: HashMap<_, _> =
        starts.iter().map(|(server, starts)| (server, last_job_start(starts))).collect();
    processes.retain(|process| {
        if process.server.is_none() && job_starts.len() != 1 {
            return true;
        }
        let start = job_starts.get(&process.server).copied().flatten();
        start.zip(process.last_stamp()).is_none_or(|(start, ended)| ended > start - MINUTE)
    });
}

/// When the last job began, given the start of each process on a server.
fn last_job_start(starts: &[Stamp]) -> Option<Stamp> {
    let latest = *starts.iter().max()?;
    starts.iter().copied().filter(|start| latest - start < START_SPREAD).min()
}
