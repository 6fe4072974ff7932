//! The steps that find a culprit by its own error or exit.

use std::cmp::Reverse;
use std::hash::Hash;

use itertools::Itertools;

use super::advice::Advice;
use super::processes::{LoggedProcess, Processes};
use super::scan::{is_fatal, signal_of};
use super::verdict::Verdict;
use crate::event::{Fact, FaultKind, PeerFault, Specificity, gist, signal_name};
use crate::text::count;

/// Blames the minority when ranks disagree, since both sides print the same error.
pub(super) fn disagreement<'a>(processes: &Processes<'a>) -> Option<Verdict<'a>> {
    let odd_tls = processes.reports_of(PeerFault::OddTls);
    if let Some(verdict) = Verdict::from_reports(FaultKind::TlsMismatch, odd_tls) {
        return Some(verdict.because(
            "HCCL lists the devices with TLS on and with TLS off, and the culprit is in the \
                 smaller group",
        ));
    }
    mismatch(processes, FaultKind::TableMismatch)
        .or_else(|| mismatch(processes, FaultKind::ParameterMismatch))
}

fn mismatch<'a>(processes: &Processes<'a>, kind: FaultKind) -> Option<Verdict<'a>> {
    let value = |fact: &'a Fact| if let Fact::OwnValue(value) = fact { Some(value) } else { None };
    let reporters = processes.select(|process| process.kind() == Some(kind)).into_iter();
    let values = reporters.filter_map(|index| Some((processes[index].fact(value)?, index)));
    let sides = values.into_group_map();
    let (fewest, most) = sides.values().map(Vec::len).minmax().into_option()?;
    let reason = if sides.len() == 1 {
        "the ranks disagree, and only one side has a log".to_owned()
    } else if fewest == most {
        "the ranks disagree, and the sides are equal in number, so all sides are listed".to_owned()
    } else {
        format!("the culprit's value differs from that of {}", count(most, "other rank"))
    };
    let culprits = sides.into_values().filter(|side| side.len() == fewest).flatten();
    Some(Verdict::from_errors(processes, kind, culprits.collect()).because(reason))
}

/// Blames the process whose own error came first. The later errors may be its consequences.
pub(super) fn earliest_error<'a>(processes: &Processes<'a>) -> Option<Verdict<'a>> {
    let mut suspects = with_own_errors(processes);
    let has_one_clock = processes.have_one_clock(&suspects);
    sort_by_time(processes, &mut suspects);
    let first = &processes[*suspects.first()?];
    let kind = first.kind()?;
    let mut alike = suspects.clone();
    alike.retain(|index| processes[*index].kind() == Some(kind));

    let message = |index: &usize| processes[*index].error.map(|own| gist(&own.source.clue.text));
    let mut equal = alike.clone();
    equal.retain(|index| message(index) == message(&suspects[0]));

    let ranks = processes.rank_count().max(processes.job_size);
    if alike.len() > 1 && alike.len() >= ranks && first.rank.is_some() {
        let verdict = Verdict { is_job_wide: true, ..Verdict::from_errors(processes, kind, alike) };
        return Some(verdict.because("every rank has the same fault"));
    }
    let shared = shared_without_ranks(processes, suspects[0]);
    if !shared.is_empty() {
        let verdict =
            Verdict { is_job_wide: true, ..Verdict::from_errors(processes, kind, shared) };
        return Some(verdict.because("several processes have the same error"));
    }
    let has_nameless = equal.iter().any(|index| processes[*index].rank.is_none());
    let is_ordered = has_one_clock || first.is_launched_by_us();
    let culprits = if kind == FaultKind::PythonException && equal.len() > 1 && !has_nameless {
        // One rank's exception does not cause the same one on another.
        equal
    } else if is_ordered {
        vec![suspects[0]]
    } else {
        alike.into_iter().unique_by(|index| &processes[*index].server).collect()
    };
    let reason = match suspects.len() - culprits.len() {
        0 => "no other process has an error of its own".to_owned(),
        later => format!(
            "the culprit's error is the earliest; the errors of {} may be consequences",
            count(later, "other process")
        ),
    };
    let mut verdict = Verdict::from_errors(processes, kind, culprits).because(reason);
    if !is_ordered {
        verdict.notes.push(
            "the servers' clocks could not be aligned, so times were compared only within a \
             server; add CANN's run/plog logs to align the clocks"
                .to_owned(),
        );
    }
    Some(verdict)
}

/// The processes that ended of the same error as `first`, if those are several and their lines name
/// no rank. Such ranks write into each other's lines, so the most common wording comes first.
fn shared_without_ranks(processes: &Processes, first: usize) -> Vec<usize> {
    let Some(error) = processes[first].error else { return Vec::new() };
    let message = gist(&error.source.clue.text);
    let shared = processes.all.iter().enumerate().filter_map(|(index, process)| {
        let own = process.error?;
        let own_message = gist(&own.source.clue.text);
        let is_same = own_message == message
            || (!own.sign.name.is_empty() && own.sign.name == error.sign.name);
        let is_rank =
            own.sign.is_fatal && own.sign.kind == error.sign.kind && process.rank.is_none();
        (index == first || (is_same && is_rank)).then_some((own_message, index))
    });
    let by_message = shared.into_group_map();
    let groups = by_message.into_values().sorted_by_key(|group| (Reverse(group.len()), group[0]));
    let shared = groups.flatten().collect_vec();
    let is_repeated = error.sign.is_repeated && processes.rank_count() > 0;
    if shared.len() > 2 || is_repeated { shared } else { Vec::new() }
}

/// The processes whose errors may be the cause.
fn with_own_errors(processes: &Processes) -> Vec<usize> {
    let first_failures = processes.select(|process| process.first_failure().is_some());
    let mut suspects = processes.select(|process| {
        let Some(error) = process.error else { return false };
        !error.sign.kind.is_victim()
            && error.sign.specificity != Specificity::LinkOrPeer
            && !first_failures.iter().any(|first| is_consequence(process, &processes[*first]))
    });
    // A parent kills its other children, or itself, once one child has raised.
    let errors = suspects.iter().filter_map(|index| processes[*index].error).collect_vec();
    let exceptions = errors.iter().filter(|error| error.sign.kind == FaultKind::PythonException);
    if let Some(raised) = exceptions.min_by_key(|error| error.source.position()) {
        suspects.retain(|index| {
            processes[*index]
                .error
                .is_none_or(|own| !own.sign.kind.is_by_signal() || !raised.is_before(&own))
        });
    }
    // A launcher or an engine repeats the error of a rank.
    let ranks = suspects.iter().map(|index| &processes[*index]).filter(|own| own.rank.is_some());
    let rank_kinds = ranks.filter_map(LoggedProcess::kind).unique().collect_vec();
    if !rank_kinds.is_empty() {
        let is_new = |kind: FaultKind| !is_unnamed(kind) && !rank_kinds.contains(&kind);
        suspects.retain(|&own| {
            processes[own].rank.is_some() || processes[own].kind().is_some_and(is_new)
        });
    }
    suspects
}

/// Whether `process` raised its exception only because `first` had failed. That happens when a
/// process is stopped, or when its connection to a killed peer breaks.
fn is_consequence(process: &LoggedProcess, first: &LoggedProcess) -> bool {
    let has_same_launcher = first.server == process.server || first.is_launched_by_us();
    process.kind().is_some_and(is_unnamed)
        && has_same_launcher
        && (fatal_signal(first).is_some_and(|signal| signal != libc::SIGABRT)
            || (first.error.is_none() && process.was_stopped() && process.is_launched_by_us()))
}

/// Whether the kind says only that there was an error.
fn is_unnamed(kind: FaultKind) -> bool {
    matches!(kind, FaultKind::PythonException | FaultKind::UnknownError)
}

fn sort_by_time(processes: &Processes, suspects: &mut [usize]) {
    let time = |index: usize| Some(processes.aligned(index, processes[index].error?.at?));
    let has_one_clock = processes.have_one_clock(suspects);
    let are_timed = suspects.iter().all(|index| time(*index).is_some());
    let is_ours = suspects.iter().any(|index| processes[*index].is_launched_by_us());
    suspects.sort_by_cached_key(|index| {
        let process = &processes[*index];
        let is_exception = process.kind() == Some(FaultKind::PythonException);
        let is_unknown = process.kind() == Some(FaultKind::UnknownError);
        let goes_last = (is_unknown, is_exception && !(are_timed && has_one_clock));
        let micros = if are_timed { time(*index) } else { None };
        // torch_npu's times are whole seconds, so the order of the exits decides within a second.
        let seconds = micros.map(|micros| micros.div_euclid(1_000_000));
        let seconds = if has_one_clock || !is_ours { seconds } else { None };
        let line = process.error.map(|error| error.source.position());
        (goes_last, seconds, process.first_failure().is_none(), micros, line)
    });
}

/// The signal that killed a launcher's first failure, if the process wrote no error. A signal with
/// which launchers begin a stop, such as SIGTERM, does not count.
fn fatal_signal(process: &LoggedProcess) -> Option<i32> {
    let signal = signal_of(process.first_failure()?.0)?;
    (is_fatal(signal) && process.is_silent()).then_some(signal)
}

/// Blames the processes that a fatal signal ended before any other process failed.
pub(super) fn killed_first<'a>(processes: &Processes<'a>) -> Option<Verdict<'a>> {
    let culprits = processes.select(|process| fatal_signal(process).is_some());
    let signal = fatal_signal(&processes[*culprits.first()?])?;
    let with_exit = |index: usize| Some((index, processes[index].first_failure()?.1));
    let name = signal_name(signal);
    let evidence = culprits.into_iter().filter_map(with_exit);
    let verdict = Verdict::new(FaultKind::of_signal(signal), evidence).because(format!(
        "the culprit was the first failure that its launcher saw; it ended by {name}, and \
             wrote no error"
    ));
    let help = Advice::of(&name).and_then(|advice| advice.fix);
    Some(Verdict { help, ..verdict })
}

/// The members with the rarest value, or values, in rising order. It is empty if all members agree.
pub(super) fn minority<T: Eq + Hash>(members: impl Iterator<Item = (T, usize)>) -> Vec<usize> {
    let sides = members.into_group_map();
    if sides.len() < 2 {
        return Vec::new();
    }
    sides.into_values().min_set_by_key(Vec::len).into_iter().flatten().sorted().collect()
}
