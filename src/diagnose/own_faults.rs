//! The steps that find a culprit by its own error or exit.

use std::hash::Hash;

use itertools::Itertools;

use super::processes::{LoggedProcess, Processes};
use super::verdict::Verdict;
use crate::event::{Exit, Fact, FaultKind, PeerFault, Specificity, signal_name};
use crate::text::count;

/// Blames the minority when ranks disagree, since both sides print the same error.
pub(super) fn disagreement<'a>(processes: &Processes<'a>) -> Option<Verdict<'a>> {
    let odd_tls = processes.reports_of(PeerFault::OddTls);
    if let Some(verdict) = Verdict::from_reports(FaultKind::TlsMismatch, odd_tls) {
        return Some(
            verdict.because("HCCL lists the devices of each side, and this is the smaller"),
        );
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
        "only one side of the disagreement has left a log".to_owned()
    } else if fewest == most {
        "the sides are equal in number, so both are named".to_owned()
    } else {
        format!("its value differs from that of {}", count(most, "other rank"))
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

    let ranks = processes.rank_count().max(processes.job_size);
    if alike.len() > 1 && alike.len() >= ranks && first.rank.is_some() {
        let verdict = Verdict { is_job_wide: true, ..Verdict::from_errors(processes, kind, alike) };
        return Some(verdict.because("every rank has the same fault"));
    }
    let is_ordered = has_one_clock || first.is_launched_by_us();
    let culprits = if is_ordered {
        vec![suspects[0]]
    } else {
        alike.into_iter().unique_by(|index| &processes[*index].server).collect()
    };
    let reason = match suspects.len() - culprits.len() {
        0 => "no other process has an error of its own".to_owned(),
        later => format!(
            "its error is the earliest; those of {} may be consequences",
            count(later, "other")
        ),
    };
    let mut verdict = Verdict::from_errors(processes, kind, culprits).because(reason);
    if !is_ordered {
        verdict.notes.push(
            "the servers' clocks could not be aligned, so times were compared only within a server; \
             CANN's run/plog would align them"
                .to_owned(),
        );
    }
    Some(verdict)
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
    // A launcher or an engine repeats the error of a rank.
    let ranks = suspects.iter().map(|index| &processes[*index]).filter(|own| own.rank.is_some());
    let rank_kinds = ranks.filter_map(LoggedProcess::kind).unique().collect_vec();
    if !rank_kinds.is_empty() {
        let is_new = |kind| kind != FaultKind::PythonException && !rank_kinds.contains(&kind);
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
    process.kind() == Some(FaultKind::PythonException)
        && has_same_launcher
        && (fatal_signal(first).is_some() || (first.error.is_none() && process.was_stopped()))
}

fn sort_by_time(processes: &Processes, suspects: &mut [usize]) {
    let time = |index: usize| Some(processes.aligned(index, processes[index].error?.at?));
    let has_one_clock = processes.have_one_clock(suspects);
    let are_timed = suspects.iter().all(|index| time(*index).is_some());
    let is_ours = suspects.iter().any(|index| processes[*index].is_launched_by_us());
    suspects.sort_by_cached_key(|index| {
        let process = &processes[*index];
        let is_exception = process.kind() == Some(FaultKind::PythonException);
        let goes_last = is_exception && !(are_timed && has_one_clock);
        let micros = if are_timed { time(*index) } else { None };
        // torch_npu's times are whole seconds, so the order of the exits decides within a second.
        let seconds = micros.map(|micros| micros.div_euclid(1_000_000));
        let seconds = if has_one_clock || !is_ours { seconds } else { None };
        let line = process.error.and_then(|error| error.source.clue.line);
        (goes_last, seconds, process.first_failure().is_none(), micros, line)
    });
}

/// The signal that killed a launcher's first failure, if the process wrote no error. A signal with
/// which launchers begin a stop, such as SIGTERM, does not count.
fn fatal_signal(process: &LoggedProcess) -> Option<i32> {
    let signal = match process.first_failure()?.0 {
        Exit::Signal(signal) => signal,
        // A shell wrapper passes signal N on as the code 128 + N.
        Exit::Code(code) => i32::from(code) - 128,
    };
    let fatal = [libc::SIGKILL, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];
    (fatal.contains(&signal) && process.is_silent()).then_some(signal)
}

/// Blames the processes that a fatal signal ended before any other process failed.
pub(super) fn killed_first<'a>(processes: &Processes<'a>) -> Option<Verdict<'a>> {
    let culprits = processes.select(|process| fatal_signal(process).is_some());
    let signal = fatal_signal(&processes[*culprits.first()?])?;
    let with_exit = |index: usize| Some((index, processes[index].first_failure()?.1));
    let name = signal_name(signal);
    let verdict = Verdict::new(FaultKind::Killed, culprits.into_iter().filter_map(with_exit))
        .because(format!("it was its launcher's first failure, by {name}, and wrote no error"));
    let help = match signal {
        libc::SIGKILL => None,
        libc::SIGBUS => Some(
            "SIGBUS most often means that /dev/shm is full; give the container more shared memory, \
             as with --shm-size",
        ),
        _ => Some("it crashed in native code; run it with PYTHONFAULTHANDLER=1 to see where"),
    };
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
