//! Finds the culprit of a failure in logs and events. Nothing here does I/O.
//!
//! [`scan`] turns each log into clues: its whole reports of errors, and what followed each. Then
//! [`processes`] groups the clues by process, and says how each process ended. Last, the steps of
//! [`own_faults`] and [`peer_faults`] are tried in order, until one gives a [`Verdict`].

mod advice;
mod cann_owners;
mod kinds;
mod last_attempt;
mod own_faults;
mod peer_faults;
mod processes;
mod rank_map;
#[cfg(test)]
mod reading_tests;
mod recorded_exits;
mod scan;
mod signatures;
mod stacks;
#[cfg(test)]
mod step_tests;
#[cfg(test)]
mod tests;
mod unexplained;
mod verdict;
mod workers;

pub(crate) use kinds::KINDS;
pub(crate) use processes::plog_pid;
pub use scan::LogScanner;
#[cfg(feature = "cli")]
pub(crate) use scan::is_exit_noise;
pub(crate) use signatures::Signature;
pub(crate) use stacks::{exited_ranks, group_stacks, is_waiting};

use self::last_attempt::LastAttempt;
use self::processes::Processes;
use self::rank_map::RankMap;
use self::verdict::Verdict;
use crate::event::{Diagnosis, FaultKind, JobCause, JobEvent, LogScan, Specificity, signal_name};
use crate::table::RankTable;
use crate::text::{count, span};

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
const PEER_FAULT_STEPS: [Step; 9] = [
    peer_faults::stack_suspects,
    peer_faults::never_started,
    peer_faults::odd_tls_switch,
    peer_faults::heartbeat,
    peer_faults::broken_link,
    peer_faults::end_of_waits,
    recorded_exits::left_early,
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
    let unowned = cann_owners::disown(&mut logs, attempt.rosters());
    logs.extend(&unowned);
    let of_wrappers = attempt.divide_wrappers(&mut logs);
    logs.extend(&of_wrappers);

    let mut notes = attempt.notes.clone();
    let mut rank_map = evidence.table.as_ref().map(RankMap::from_table).unwrap_or_default();
    if evidence.table.is_some() && !rank_map.fits(&logs) {
        notes.push(
            "the table does not match the job in these logs, so the table was not used".to_owned(),
        );
        rank_map = RankMap::default();
    }
    let processes = Processes::from_logs(&logs, &rank_map);
    if processes.superseded > 0 {
        let left_out = count(processes.superseded, "process");
        notes.push(format!("skipped {left_out} of earlier attempts or jobs"));
    }
    let mut verdict =
        by_cause(&processes, attempt.cause.as_ref()).unwrap_or_else(|| by_logs(&processes, &logs));
    verdict = recorded_exits::correct(&processes, verdict);
    verdict.notes.extend(notes);
    verdict.into_diagnosis(&processes)
}

/// The verdict, if the cause in the job's events is enough to give one.
fn by_cause<'a>(processes: &Processes<'a>, cause: Option<&JobCause>) -> Option<Verdict<'a>> {
    match cause? {
        JobCause::Succeeded => Some(Verdict::bare(FaultKind::None).because("the job succeeded")),
        JobCause::NotStarted(refusal) => {
            let verdict = Verdict::bare(FaultKind::NeverStarted).because(&refusal.message);
            Some(verdict.with_help("fix the problem that the launcher reported"))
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
                "check whether that server is up and reachable; its system log shows what happened",
            ))
        }
        JobCause::Signal { signal } => {
            stopped_by(processes, format!("was ended on request, by {}", signal_name(*signal)))
        }
        JobCause::Stopped => {
            stopped_by(processes, "was ended by `ranktable stop`, with SIGTERM".into())
        }
        JobCause::TimedOut { limit } => stopped_by(
            processes,
            format!("was ended at its --timeout of {}, with SIGTERM", span(*limit)),
        ),
        _ => None,
    }
}

/// People also stop a job that has already gone wrong. A stop does not cause the faults that a
/// signature names, so those outrank it.
fn stopped_by<'a>(processes: &Processes<'a>, how: String) -> Option<Verdict<'a>> {
    let has_fault = processes.all.iter().any(|process| {
        process.kind().is_some_and(|kind| kind.is_known_cause() || kind.is_time_out())
    });
    if has_fault || peer_faults::stack_suspects(processes).is_some() {
        return None;
    }
    Some(Verdict::bare(FaultKind::Stopped).because(format!("the job {how}")))
}

fn by_logs<'a>(processes: &Processes<'a>, logs: &[&LogScan]) -> Verdict<'a> {
    let try_steps = |steps: &[Step]| steps.iter().find_map(|step| step(processes));
    if let Some(verdict) = try_steps(&OWN_FAULT_STEPS) {
        return verdict;
    }
    let has_failed = processes.all.iter().any(|own| own.has_failed() || own.was_stopped())
        || peer_faults::ends_stuck(processes)
        || peer_faults::stack_suspects(processes).is_some();
    let has_victims = processes.all.iter().any(|process| process.error.is_some());
    if let Some(verdict) = unexplained::stopped(processes) {
        return verdict;
    }
    if has_failed && let Some(verdict) = try_steps(&PEER_FAULT_STEPS) {
        return verdict;
    }
    if !has_victims && let Some(verdict) = unexplained::vague_error(processes) {
        return verdict;
    }
    if has_failed {
        return unexplained::undecided(processes);
    }
    let mut signs = logs.iter().flat_map(|log| &log.clues).filter_map(|clue| clue.sign());
    let has_exit_noise = signs.any(|sign| sign.specificity == Specificity::ExitNoise);
    if has_exit_noise && !logs.iter().any(|log| log.shows_work) {
        return Verdict::bare(FaultKind::Undecided)
            .because("helper processes report that their rank has ended, but no log shows why");
    }
    Verdict::bare(FaultKind::None).because("no log shows a failure")
}
