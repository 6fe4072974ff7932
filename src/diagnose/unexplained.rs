//! The verdicts that are left when no step has found a culprit.

use std::collections::BTreeSet;

use super::peer_faults;
use super::processes::{LoggedProcess, Processes};
use super::scan::is_request;
use super::verdict::Verdict;
use crate::event::{Exit, Fact, FaultKind, signal_name};
use crate::text::{count, list, span};

/// The job was ended on request. Ranks that only lost each other afterwards are no failure.
pub(super) fn stopped<'a>(processes: &Processes<'a>) -> Option<Verdict<'a>> {
    if processes.all.iter().any(LoggedProcess::has_timed_out) {
        return None;
    }
    let mut requests = processes.find_all(|fact| match *fact {
        Fact::StopAsked(signal @ Some(_)) => Some(signal),
        _ => None,
    });
    requests.extend(processes.find_all(|fact| (*fact == Fact::StopAsked(None)).then_some(None)));
    let (index, signal, source) = match requests.first() {
        Some(found) => {
            // An engine asks its workers to stop once it has lost one of them.
            let mut errors = processes.all.iter().filter_map(|process| process.error);
            if errors.any(|error| std::ptr::eq(error.source.log, found.source.log)) {
                return None;
            }
            (found.index, found.value, found.source)
        }
        None => processes.all.iter().enumerate().find_map(|(index, process)| {
            let (Exit::Signal(signal), source) = process.first_failure()? else { return None };
            let is_from_outside = is_request(signal) && process.error.is_none();
            (is_from_outside && !process.is_launched_by_us()).then_some((
                index,
                Some(signal),
                source,
            ))
        })?,
    };
    let by = signal.map_or(String::new(), |signal| format!(", by {}", signal_name(signal)));
    let verdict =
        Verdict { is_job_wide: true, ..Verdict::new(FaultKind::Stopped, [(index, source)]) };
    Some(verdict.because(format!("the job was ended on request{by}")))
}

/// A log ends in error lines that fit no shape of a report, or that only pass on a failure.
pub(super) fn vague_error<'a>(processes: &Processes<'a>) -> Option<Verdict<'a>> {
    let errors = processes.all.iter().enumerate().filter_map(|(index, process)| {
        let error = process.vague_error?;
        Some((index, error, process.first_failure().is_none()))
    });
    let has_first_failure = processes.all.iter().any(|process| process.first_failure().is_some());
    let (index, error, _) = errors
        .filter(|(_, error, _)| error.sign.kind == FaultKind::UnknownError || !has_first_failure)
        .min_by_key(|(_, error, is_other)| {
            (
                *is_other,
                error.sign.kind != FaultKind::UnknownError,
                error.at,
                error.source.position(),
            )
        })?;
    let verdict = Verdict::new(error.sign.kind, [(index, error.source)]);
    Some(verdict.because("the log ends with errors, but no line shows a cause"))
}

/// Says what was seen, when the job failed and no step found a culprit.
pub(super) fn undecided<'a>(processes: &Processes<'a>) -> Verdict<'a> {
    let name = |index: usize| processes[index].participant().to_string();
    let failed = processes.select(LoggedProcess::has_failed);
    let mut verdict = Verdict::bare(FaultKind::Undecided);
    if let Some(&index) = failed.iter().find(|index| processes[**index].error.is_none())
        && let Some((exit, _)) = processes[index].first_failure()
    {
        verdict.reason = format!("{} {exit} first, and its log shows no known cause", name(index));
        verdict.help = Some("read the end of that log");
    } else if failed.is_empty() {
        verdict.reason = "a launcher stopped its ranks, but no log shows why".to_owned();
    } else {
        let failed = count(failed.len(), "process");
        verdict.reason = format!(
            "{failed} failed because another process failed, but no log shows which process"
        );
    }
    let waits = processes.waits();
    let awaited = waits.values().map(|report| report.peer);
    let ends: BTreeSet<usize> = awaited.filter(|peer| !waits.contains_key(peer)).collect();
    if !ends.is_empty() {
        let ends = list(ends.into_iter().map(name), 4);
        verdict.notes.push(format!("the ranks wait for {ends}, and the logs show nothing further"));
    }
    if let Some((index, quiet)) = peer_faults::quietest(processes) {
        let name = name(index);
        let quiet = span(quiet);
        verdict
            .notes
            .push(format!("{name} wrote nothing in the last {quiet}, unlike the other ranks"));
    }
    let seen = processes.ranks_with_logs().len();
    let size = processes.job_size;
    if seen < size {
        verdict.notes.push(format!("only {seen} of the job's {size} ranks have a log here"));
    }
    verdict
}
