//! Finds the culprit of a failure in logs and events. Nothing here does I/O.
//!
//! [`scan`] turns each log into clues, and [`processes`] groups the clues by process. Then the
//! steps of [`own_faults`] and [`peer_faults`] are tried in order, until one gives a [`Verdict`].

mod kinds;
mod last_attempt;
mod own_faults;
mod peer_faults;
mod processes;
mod rank_map;
mod scan;
mod signatures;
mod stacks;
#[cfg(test)]
mod tests;
mod verdict;
mod workers;

use std::collections::BTreeSet;

pub(crate) use kinds::KINDS;
pub(crate) use processes::plog_pid;
pub use scan::LogScanner;
#[cfg(feature = "cli")]
pub(crate) use scan::is_exit_noise;
pub(crate) use signatures::Signature;
pub(crate) use stacks::{group_stacks, is_waiting};

use self::last_attempt::LastAttempt;
use self::processes::{LoggedProcess, Processes};
use self::rank_map::RankMap;
use self::verdict::Verdict;
use crate::event::{Diagnosis, FaultKind, JobCause, JobEvent, LogScan, Specificity};
use crate::table::RankTable;
use crate::text::{count, list, span};

/// All that is known of a job. Any part may be missing.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Evidence {
    /// Ranks' output, launchers' output and CANN's logs, of any servers.
    pub logs: Vec<LogScan>,
    /// The job's table. It gives the ranks that the logs do not name, and the ranks with no log.
    pub table: Option<RankTable>,
    /// The job's events, if ranktable launched it. Only the last attempt is diagnosed.
    pub events: Vec<JobEvent>,
}

type Step = for<'a> fn(&Processes<'a>) -> Option<Verdict<'a>>;

const OWN_FAULT_STEPS: [Step; 3] =
    [own_faults::disagreement, own_faults::earliest_error, own_faults::killed_first];
const PEER_FAULT_STEPS: [Step; 8] = [
    peer_faults::stack_suspects,
    peer_faults::never_started,
    peer_faults::odd_tls_switch,
    peer_faults::heartbeat,
    peer_faults::broken_link,
    peer_faults::end_of_waits,
    peer_faults::went_quiet,
    peer_faults::odd_collective,
];

/// Names the culprit, or says that the evidence does not. [`LogScanner`] has an example.
pub fn diagnose(evidence: &Evidence) -> Diagnosis {
    let attempt = LastAttempt::from_events(&evidence.events);
    let mut logs: Vec<&LogScan> = attempt.event_scans.iter().chain(&evidence.logs).collect();
    // If a server's logs are gone, use the scans that the server made when the attempt ended.
    for (server, scans) in &attempt.saved_scans {
        if !evidence.logs.iter().any(|log| log.owner.is_none_or(|(own, _)| own == *server)) {
            logs.extend(scans);
        }
    }
    logs.retain(|log| log.owner.is_none_or(|owner| !attempt.unrelated.contains(&owner)));
    let of_wrappers = attempt.divide_wrappers(&mut logs);
    logs.extend(&of_wrappers);

    let mut notes = attempt.notes.clone();
    let mut rank_map = evidence.table.as_ref().map(RankMap::from_table).unwrap_or_default();
    if evidence.table.is_some() && !rank_map.fits(&logs) {
        notes.push("the table is not that of the job in these logs, so it was not used".to_owned());
        rank_map = RankMap::default();
    }
    let processes = Processes::from_logs(&logs, &rank_map);
    if processes.superseded > 0 {
        let left_out = count(processes.superseded, "process");
        notes.push(format!("{left_out} of earlier attempts or jobs left out"));
    }
    let mut verdict =
        by_cause(&processes, attempt.cause.as_ref()).unwrap_or_else(|| by_logs(&processes, &logs));
    verdict.notes.extend(notes);
    verdict.into_diagnosis(&processes)
}

/// The verdict, if the cause in the job's events is enough to give one.
fn by_cause<'a>(processes: &Processes<'a>, cause: Option<&JobCause>) -> Option<Verdict<'a>> {
    match cause? {
        JobCause::Succeeded => Some(Verdict::bare(FaultKind::None).because("the job succeeded")),
        JobCause::NotStarted(refusal) => {
            let verdict = Verdict::bare(FaultKind::NeverStarted).because(&refusal.message);
            Some(verdict.with_help("correct what the launcher refused"))
        }
        JobCause::Hung { silent_for, .. } => {
            let verdict = peer_faults::stack_suspects(processes)
                .unwrap_or_else(|| Verdict::bare(FaultKind::Hang).because(stacks::NO_SUSPECT));
            let reason =
                format!("the job made no progress for {}; {}", span(*silent_for), verdict.reason);
            Some(verdict.because(reason).with_help(peer_faults::STACKS_HELP))
        }
        cause @ JobCause::ServerLost { server, .. } => {
            let mut verdict = Verdict::bare(FaultKind::Killed).because(cause.to_string());
            verdict.other_culprits =
                processes.select(|process| process.owner().is_some_and(|(own, _)| own == *server));
            Some(verdict.with_help(
                "see whether that server is up and can be reached; its system log tells what happened",
            ))
        }
        _ => None,
    }
}

fn by_logs<'a>(processes: &Processes<'a>, logs: &[&LogScan]) -> Verdict<'a> {
    let try_steps = |steps: &[Step]| steps.iter().find_map(|step| step(processes));
    if let Some(verdict) = try_steps(&OWN_FAULT_STEPS) {
        return verdict;
    }
    let failed = processes.select(LoggedProcess::has_failed);
    if !failed.is_empty()
        || peer_faults::ends_stuck(processes)
        || peer_faults::stack_suspects(processes).is_some()
    {
        return try_steps(&PEER_FAULT_STEPS).unwrap_or_else(|| undecided(processes, &failed));
    }
    let mut signs = logs.iter().flat_map(|log| &log.clues).filter_map(|clue| clue.sign());
    let has_exit_noise = signs.any(|sign| sign.specificity == Specificity::ExitNoise);
    if has_exit_noise && !logs.iter().any(|log| log.shows_work) {
        return Verdict::bare(FaultKind::Undecided)
            .because("helpers tell that their rank has ended, and nothing tells why");
    }
    Verdict::bare(FaultKind::None).because("no log shows a failure")
}

/// Says what was seen, when the job failed and no step found a culprit.
fn undecided<'a>(processes: &Processes<'a>, failed: &[usize]) -> Verdict<'a> {
    let name = |index: usize| processes[index].participant().to_string();
    let mut verdict = Verdict::bare(FaultKind::Undecided);
    if let Some(&index) = failed.iter().find(|index| processes[**index].error.is_none())
        && let Some((exit, _)) = processes[index].first_failure()
    {
        verdict.reason = format!("{} {exit} first, and its log shows no known cause", name(index));
        verdict.help = Some("read the end of that log");
    } else {
        let failed = count(failed.len(), "process");
        verdict.reason =
            format!("{failed} failed for want of another, and nothing singles one out");
    }
    let waits = processes.waits();
    let awaited = waits.values().map(|report| report.peer);
    let ends: BTreeSet<usize> = awaited.filter(|peer| !waits.contains_key(peer)).collect();
    if !ends.is_empty() {
        let ends = list(ends.into_iter().map(name), 4);
        verdict.notes.push(format!("the waits lead to {ends}, where the logs leave off"));
    }
    if let Some((index, quiet)) = peer_faults::quietest(processes) {
        let name = name(index);
        let quiet = span(quiet);
        verdict.notes.push(format!("{name} wrote nothing in the last {quiet}, unlike the others"));
    }
    let seen = processes.ranks_with_logs().len();
    let size = processes.job_size;
    if seen < size {
        verdict.notes.push(format!("only {seen} of the job's {size} ranks have a log among these"));
    }
    verdict
}
