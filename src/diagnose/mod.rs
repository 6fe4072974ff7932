//! Logs and events give the culprit. Nothing here touches the machine.
//!
//! [`scan`] turns each log into clues, [`cast`] joins them into processes, and the steps of
//! [`own_faults`] and [`witnesses`] are tried in turn.

mod cast;
mod kinds;
mod own_faults;
mod record;
mod ruling;
mod scan;
mod seats;
mod signatures;
mod stacks;
#[cfg(test)]
mod tests;
mod witnesses;

pub(crate) use cast::plog_pid;
pub(crate) use kinds::KINDS;
pub use scan::LogScanner;
#[cfg(feature = "cli")]
pub(crate) use scan::is_exit_noise;
pub(crate) use signatures::Signature;
pub(crate) use stacks::{group_stacks, is_waiting};

use self::cast::Processes;
use self::record::Account;
use self::ruling::Verdict;
use self::seats::Seats;
use crate::event::{Diagnosis, FaultKind, JobCause, JobEvent, LogScan, Specificity};
use crate::table::RankTable;
use crate::text::{count, span};

/// All that is known of a job. Any part may be missing.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Evidence {
    /// Ranks' output, launchers' output and CANN's logs, of any servers.
    pub logs: Vec<LogScan>,
    /// It tells the ranks of processes that do not say theirs, and those that left no log.
    pub table: Option<RankTable>,
    /// If ranktable launched the job. The last attempt among them is judged.
    pub events: Vec<JobEvent>,
}

type Inference = for<'a> fn(&Processes<'a>) -> Option<Verdict<'a>>;

const OWN_FAULTS: [Inference; 3] =
    [own_faults::disagreement, own_faults::own_cause, own_faults::killed_first];
const WITNESSES: [Inference; 8] = [
    witnesses::held_up,
    witnesses::never_started,
    witnesses::odd_tls_switch,
    witnesses::heartbeat,
    witnesses::broken_link,
    witnesses::end_of_waits,
    witnesses::went_quiet,
    witnesses::odd_collective,
];

/// Names the culprit, or says that the evidence does not. [`LogScanner`] has an example.
pub fn diagnose(evidence: &Evidence) -> Diagnosis {
    let account = Account::of(&evidence.events);
    // What a server found at the time stands in for logs that are gone.
    let is_read = |server: &usize| {
        evidence.logs.iter().any(|log| log.owner.is_none_or(|(own, _)| own == *server))
    };
    let kept =
        account.scans.iter().filter(|(server, _)| !is_read(server)).flat_map(|(_, logs)| logs);
    let mut logs: Vec<&LogScan> =
        account.members.iter().chain(&evidence.logs).chain(kept).collect();
    logs.retain(|log| log.owner.is_none_or(|owner| !account.bystanders.contains(&owner)));

    let mut notes = account.notes.clone();
    let mut seats = evidence.table.as_ref().map(Seats::of_table).unwrap_or_default();
    if evidence.table.is_some() && !seats.fit(&logs) {
        notes.push("the table is not that of the job in these logs, so it was not used".to_owned());
        seats = Seats::default();
    }
    let cast = Processes::assemble(&logs, &seats);
    if cast.superseded > 0 {
        notes.push(format!(
            "{} of earlier attempts or jobs left out",
            count(cast.superseded, "process")
        ));
    }
    let mut ruling =
        by_cause(&cast, account.cause.as_ref()).unwrap_or_else(|| by_logs(&cast, &logs));
    ruling.notes.extend(notes);
    ruling.word(&cast)
}

/// Where the events leave nothing to be found out.
fn by_cause<'a>(cast: &Processes<'a>, cause: Option<&JobCause>) -> Option<Verdict<'a>> {
    let bare = |kind| Verdict::new(kind, Vec::new());
    match cause? {
        JobCause::Succeeded => Some(bare(FaultKind::None).because("the job succeeded")),
        JobCause::NotStarted(refusal) => Some(Verdict {
            help: Some("correct what the launcher refused"),
            ..bare(FaultKind::NeverStarted).because(&refusal.message)
        }),
        JobCause::Hung { silent_for, .. } => {
            let reason = format!("the job made no progress for {}", span(*silent_for));
            let ruling = witnesses::held_up(cast)
                .unwrap_or_else(|| bare(FaultKind::Hang).because("no rank stands out"));
            Some(Verdict {
                reason: format!("{reason}; {}", ruling.reason),
                help: Some(witnesses::STACKS_HELP),
                ..ruling
            })
        }
        cause @ JobCause::ServerLost { server, .. } => Some(Verdict {
            accomplices: cast.those(|actor| actor.owner().is_some_and(|(own, _)| own == *server)),
            help: Some(
                "see whether that server is up and can be reached; its system log tells what happened",
            ),
            ..bare(FaultKind::Killed).because(cause.to_string())
        }),
        _ => None,
    }
}

fn by_logs<'a>(cast: &Processes<'a>, logs: &[&LogScan]) -> Verdict<'a> {
    let rule = |steps: &[Inference]| steps.iter().find_map(|step| step(cast));
    if let Some(ruling) = rule(&OWN_FAULTS) {
        return ruling;
    }
    let failed = cast.those(|actor| actor.plea.is_some() || actor.first_failure().is_some());
    if !failed.is_empty() || witnesses::ends_stuck(cast) || witnesses::held_up(cast).is_some() {
        return rule(&WITNESSES).unwrap_or_else(|| undecided(cast, &failed));
    }
    let signs = logs.iter().flat_map(|log| &log.clues).filter_map(|clue| clue.sign());
    let has_orphans = signs.into_iter().any(|sign| sign.voice == Specificity::Aftermath);
    if has_orphans && !logs.iter().any(|log| log.shows_work) {
        return Verdict::new(FaultKind::Undecided, Vec::new())
            .because("helpers tell that their rank has ended, and nothing tells why");
    }
    Verdict::new(FaultKind::None, Vec::new()).because("no log shows a failure")
}

fn undecided<'a>(cast: &Processes<'a>, failed: &[usize]) -> Verdict<'a> {
    let name = |index: usize| cast.actors[index].participant().to_string();
    let unexplained = failed.iter().find(|index| cast.actors[**index].plea.is_none());
    let mut ruling = Verdict::new(FaultKind::Undecided, Vec::new());
    if let Some((index, (exit, _))) =
        unexplained.and_then(|index| Some((*index, cast.actors[*index].first_failure()?)))
    {
        ruling.reason = format!("{} {exit} first, and its log shows no known cause", name(index));
        ruling.help = Some("read the end of that log");
    } else {
        ruling.reason = format!(
            "{} failed for want of another, and nothing singles one out",
            count(failed.len(), "process")
        );
    }
    let waits = cast::waits(cast);
    let ends = waits.values().map(|charge| charge.of).filter(|end| !waits.contains_key(end));
    let ends: std::collections::BTreeSet<usize> = ends.collect();
    if !ends.is_empty() {
        let ends = crate::text::list(ends.into_iter().map(name), 4);
        ruling.notes.push(format!("the waits lead to {ends}, where the logs leave off"));
    }
    if let Some((index, seconds)) = witnesses::quietest(cast) {
        let quiet = span(std::time::Duration::from_secs_f64(seconds));
        ruling
            .notes
            .push(format!("{} wrote nothing in the last {quiet}, unlike the others", name(index)));
    }
    let seen = cast.those(|actor| actor.has_log() && actor.rank.is_some()).len();
    if seen < cast.size {
        ruling
            .notes
            .push(format!("only {seen} of the job's {} ranks have a log among these", cast.size));
    }
    ruling
}
