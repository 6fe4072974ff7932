//! What a job's record says about how its ranks ended. The record outranks a guess from text.

use super::processes::{ClueRef, LoggedProcess, Processes};
use super::scan::signal_of;
use super::verdict::Verdict;
use crate::event::{Exit, Fact, FaultKind};

const LEFT_EARLY_HELP: &str = "make every rank run the same number of steps and collectives; look for \
                               data that is split unevenly, or a return or exit that only some ranks take";

/// Blames the ranks that exited with 0, if another rank failed because a peer was missing.
pub(super) fn left_early<'a>(processes: &Processes<'a>) -> Option<Verdict<'a>> {
    let has_waited = |process: &LoggedProcess| {
        !process.is_silent() && process.kind().is_some_and(FaultKind::is_victim)
    };
    let left = processes.select(has_left);
    if left.is_empty() || !processes.all.iter().any(has_waited) {
        return None;
    }
    Some(blame_for_leaving(processes, &left))
}

/// Corrects a verdict which guesses that a rank was killed, hung or never started, where the
/// record has that rank's exit.
pub(super) fn correct<'a>(processes: &Processes<'a>, mut verdict: Verdict<'a>) -> Verdict<'a> {
    let (wrong, right): (Vec<usize>, Vec<usize>) = verdict
        .culprits()
        .into_iter()
        .partition(|index| contradicts(&processes[*index], verdict.kind));
    let Some((exit, source)) = wrong.first().and_then(|first| own_exit(&processes[*first])) else {
        return verdict;
    };
    if !right.is_empty() {
        verdict.evidence.retain(|(index, _)| right.contains(index));
        verdict.other_culprits.retain(|index| right.contains(index));
        return verdict;
    }
    let mut alike = wrong.clone();
    alike.retain(|index| own_exit(&processes[*index]).is_some_and(|(own, _)| own == exit));
    let ended = &source.clue.text;
    let mut corrected = if exit == Exit::Code(0) {
        blame_for_leaving(processes, &alike)
    } else if let Some(signal) = signal_of(exit) {
        with_exits(processes, FaultKind::of_signal(signal), &alike)
            .because(format!("{ended}, with no error"))
    } else {
        with_exits(processes, FaultKind::Undecided, &alike)
            .because(format!("{ended}, and its log shows no known cause"))
            .with_help("read the end of that log")
    };
    // The reason from the stacks already says how the rank ended, and how sure the blame is.
    if verdict.evidence.iter().any(|(_, own)| matches!(own.clue.fact, Fact::HangSuspect { .. })) {
        corrected.reason = verdict.reason;
    }
    corrected
}

/// Whether the process is a rank that exited with 0 by itself, and wrote no error.
pub(super) fn has_left(process: &LoggedProcess) -> bool {
    process.rank.is_some()
        && process.is_silent()
        && process.first_failure().is_none()
        && process.clue(&Fact::Exited(Exit::Code(0))).is_some()
}

fn contradicts(process: &LoggedProcess, kind: FaultKind) -> bool {
    let Some((exit, _)) = own_exit(process) else { return false };
    // A shell that exits may have reported that its program was killed.
    let has_killed_child = process.first_failure().is_some_and(|(first, _)| is_signal(first));
    match kind {
        FaultKind::NeverStarted => has_left(process),
        FaultKind::Killed | FaultKind::Crashed => {
            process.is_silent() && !is_signal(exit) && !has_killed_child
        }
        FaultKind::Hang => process.is_silent(),
        _ => false,
    }
}

fn own_exit<'a>(process: &LoggedProcess<'a>) -> Option<(Exit, ClueRef<'a>)> {
    let exit = process.fact(|fact| if let Fact::Exited(own) = fact { Some(*own) } else { None })?;
    Some((exit, process.clue(&Fact::Exited(exit))?))
}

fn is_signal(exit: Exit) -> bool {
    signal_of(exit).is_some()
}

/// A rank that leaves early makes fewer collective calls than the rest. That is no fault of its
/// server, so the kind must not be `killed` or `hang`.
fn blame_for_leaving<'a>(processes: &Processes<'a>, ranks: &[usize]) -> Verdict<'a> {
    with_exits(processes, FaultKind::ParameterMismatch, ranks)
        .because("the culprit exited with code 0 while other ranks still waited for it")
        .with_help(LEFT_EARLY_HELP)
}

fn with_exits<'a>(processes: &Processes<'a>, kind: FaultKind, ranks: &[usize]) -> Verdict<'a> {
    let with_exit = |index: &usize| Some((*index, own_exit(&processes[*index])?.1));
    Verdict::new(kind, ranks.iter().filter_map(with_exit))
}
