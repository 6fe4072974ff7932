//! The steps that find a culprit that wrote no error, from what the other processes report.

use std::time::Duration;

use foldhash::HashSet;
use itertools::Itertools;

use super::own_faults::minority;
use super::processes::{ClueRef, LoggedProcess, MINUTE, PeerReport, Processes, median};
use super::verdict::Verdict;
use crate::event::{Fact, FaultKind, PeerFault, Specificity, Stamp};
use crate::text::{count, span};

/// A rank is a suspect if it is quiet for this many seconds, and far longer than the other ranks.
const LONG_QUIET: f64 = 8.0;
/// The operators whose arguments differ between ranks by design.
const UNEVEN_OPERATORS: [&str; 5] = ["Send", "Recv", "Receive", "AlltoAllV", "ALLTOALLV"];

pub(super) const STACKS_HELP: &str = "find out what that line waits for; stacks_server_N.txt in the log folder has every rank's stack";

/// Blames the suspects in the stacks that our launcher saved when the job hung.
pub(super) fn stack_suspects<'a>(processes: &Processes<'a>) -> Option<Verdict<'a>> {
    let found = processes.find_all(|fact| match fact {
        Fact::HangSuspect { reason, .. } => Some(reason),
        _ => None,
    });
    let evidence = found.iter().map(|found| (found.index, found.source));
    let verdict = Verdict::new(FaultKind::Hang, evidence).because(found.first()?.value);
    Some(verdict.with_help(STACKS_HELP))
}

/// Blames the ranks that never connected, or that could not be reached and have no log.
pub(super) fn never_started<'a>(processes: &Processes<'a>) -> Option<Verdict<'a>> {
    let kind = FaultKind::NeverStarted;
    if let Some(mut verdict) = Verdict::from_reports(kind, processes.reports_of(PeerFault::Absent))
    {
        // A rank that has joined other communicators did start.
        if verdict.culprits().iter().all(|index| processes[*index].is_set_up()) {
            verdict.kind = FaultKind::Hang;
        }
        return Some(verdict.because("HCCL's root rank lists the culprit as never connected"));
    }
    // If there are few logs, a missing log was more likely not collected.
    let present = processes.ranks_with_logs().len();
    if present < 2 || 2 * present < processes.job_size {
        return None;
    }
    let unreachable = processes.reports_of(PeerFault::Unreachable);
    let missing = unreachable.filter(|report| !processes[report.peer].has_log());
    let mut verdict = Verdict::from_reports(kind, missing)?;
    let server_of = |index: usize| processes[index].server.as_ref();
    let mut servers: HashSet<_> = verdict.culprits().into_iter().filter_map(server_of).collect();
    for server in processes.select(LoggedProcess::has_log).into_iter().filter_map(server_of) {
        servers.remove(server);
    }
    // If a culprit's server has no log at all, none of the server's ranks started.
    verdict.other_culprits =
        processes.select(|process| process.server.as_ref().is_some_and(|id| servers.contains(id)));
    verdict.notes.push(
        "if the culprit has a log, run `ranktable diagnose` again with that log too".to_owned(),
    );
    Some(
        verdict.because("other ranks could not connect to the culprit, and the culprit has no log"),
    )
}

/// Blames the ranks whose TLS switch differs from the majority's, if a connection timed out.
pub(super) fn odd_tls_switch<'a>(processes: &Processes<'a>) -> Option<Verdict<'a>> {
    if !processes.all.iter().any(|process| process.kind() == Some(FaultKind::ConnectTimeout)) {
        return None;
    }
    let switches =
        processes.find_all(|fact| if let Fact::Tls(is_on) = fact { Some(*is_on) } else { None });
    let odd = minority(switches.iter().map(|switch| switch.value).zip(0..));
    if odd.is_empty() {
        return None;
    }
    let evidence = odd.into_iter().map(|odd| (switches[odd].index, switches[odd].source));
    let verdict = Verdict::new(FaultKind::TlsMismatch, evidence);
    Some(verdict.because("links timed out, and the culprit's TLS switch is in the minority"))
}

/// Blames the ranks that HCCL's heartbeat first reported as lost or stuck.
pub(super) fn heartbeat<'a>(processes: &Processes<'a>) -> Option<Verdict<'a>> {
    let reports = processes.reports.iter().copied();
    let reports = reports.filter(|report| is_unexplained(report.fault, &processes[report.peer]));
    // Times are compared only within one reporter's lines, which needs no common clock.
    let by_reporter = reports.into_group_map_by(|report| report.reporter);
    let time = |report: &PeerReport| report.source.clue.at.unwrap_or(Stamp::MAX - MINUTE);
    let mut earliest = Vec::new();
    for (_, mut own) in by_reporter.into_iter().sorted_by_key(|(reporter, _)| *reporter) {
        let first = *own.iter().min_by_key(|own| (time(own), own.fault == PeerFault::Stuck))?;
        own.retain(|own| own.fault == first.fault && time(own) < time(&first) + MINUTE / 2);
        earliest.extend(own);
    }
    let (stuck, lost): (Vec<_>, Vec<_>) =
        earliest.into_iter().partition(|report| report.fault == PeerFault::Stuck);
    if stuck.len() > lost.len() {
        let verdict = Verdict::from_reports(FaultKind::Hang, stuck.into_iter())?;
        Some(verdict.because(
            "HCCL's heartbeat found the culprit alive, but the culprit began no collective",
        ))
    } else {
        let verdict = Verdict::from_reports(FaultKind::Killed, lost.into_iter())?;
        Some(verdict.because(
            "the other ranks lost the culprit's heartbeat, and the culprit wrote no error",
        ))
    }
}

/// Whether this is a heartbeat fault that the peer's own log does not explain. A rank that timed
/// out, or that its launcher stopped, is also reported as lost.
fn is_unexplained(fault: PeerFault, peer: &LoggedProcess) -> bool {
    let has_error = peer.has_timed_out() || (peer.error.is_some() && !peer.is_silent());
    match fault {
        PeerFault::Lost => !has_error && !peer.was_stopped(),
        PeerFault::Stuck => !has_error,
        _ => false,
    }
}

/// Blames a link whose two ends each report that they cannot reach the other.
pub(super) fn broken_link<'a>(processes: &Processes<'a>) -> Option<Verdict<'a>> {
    let kind = FaultKind::LinkError;
    let mut reports = processes.reports.clone();
    reports.retain(|own| matches!(own.fault, PeerFault::TransferFailed | PeerFault::Unreachable));
    let paths: HashSet<_> = reports.iter().map(|report| (report.reporter, report.peer)).collect();
    reports.retain(|report| paths.contains(&(report.peer, report.reporter)));
    if reports.is_empty() {
        return failed_transfer(processes);
    }
    let one_way = reports.iter().filter(|report| report.reporter < report.peer);
    let links: HashSet<_> = one_way.map(|report| [report.reporter, report.peer]).collect();
    let is_shared_end = |report: &PeerReport| links.iter().all(|ends| ends.contains(&report.peer));
    if links.len() > 1
        && let Some(verdict) =
            Verdict::from_reports(kind, reports.iter().copied().filter(is_shared_end))
    {
        let links = count(links.len(), "link");
        return Some(verdict.because(format!("the culprit is one end of all {links} that failed")));
    }
    let evidence = reports.iter().map(|report| (report.reporter, report.source));
    Some(
        Verdict::new(kind, evidence).because(
            "both ranks were still running, and each reports that it cannot reach the other",
        ),
    )
}

/// Judges a failed transfer that only one end reports. The other end does not merely hang, since
/// the network card of a rank that hangs still answers.
fn failed_transfer<'a>(processes: &Processes<'a>) -> Option<Verdict<'a>> {
    let transfers = || processes.reports_of(PeerFault::TransferFailed);
    let has_died = |peer: &LoggedProcess| peer.is_silent() && !peer.was_stopped();
    let to_dead_peers = transfers().filter(|report| has_died(&processes[report.peer]));
    if let Some(verdict) = Verdict::from_reports(FaultKind::Killed, to_dead_peers) {
        return Some(
            verdict.because("transfers to the culprit failed, and its log ends with no error"),
        );
    }
    let reporters = processes.select(|process| {
        process.error.is_some_and(|error| error.sign.specificity == Specificity::LinkOrPeer)
    });
    if reporters.is_empty() {
        return None;
    }
    let mut verdict = Verdict::from_errors(processes, FaultKind::LinkError, reporters);
    verdict.other_culprits = transfers().map(|report| report.peer).collect();
    if verdict.other_culprits.iter().all(|peer| !processes[*peer].has_log()) {
        verdict.notes.push(
            "the log of the other end is missing; if that process had died, the link is healthy"
                .to_owned(),
        );
    }
    Some(verdict.because("a transfer between the two ends failed"))
}

/// Blames the silent ranks that others wait for, if those ranks are all on one server.
pub(super) fn end_of_waits<'a>(processes: &Processes<'a>) -> Option<Verdict<'a>> {
    let silent = processes.select(|process| process.is_silent() && process.rank.is_some());
    // A rank that was stopped may itself have been waiting.
    let is_alone = silent.len() == 1;
    let is_end = |peer: &LoggedProcess| peer.is_silent() && (!peer.was_stopped() || is_alone);
    let ends = processes.waits().into_values().filter(|report| is_end(&processes[report.peer]));
    let ends = ends.sorted_by_key(|report| report.reporter);
    if let Some(verdict) = Verdict::from_reports(FaultKind::Hang, ends) {
        let servers = verdict.culprits().iter().map(|own| &processes[*own].server).collect_vec();
        let is_one = servers.len() == 1 || (servers[0].is_some() && servers.iter().all_equal());
        return is_one.then(|| {
            verdict.because("the other ranks wait for the culprit, and the culprit reports nothing")
        });
    }
    let [only] = silent[..] else { return None };
    only_silent_rank(processes, only)
}

/// Blames the only rank that wrote no error, if every other rank of the job wrote one.
fn only_silent_rank<'a>(processes: &Processes<'a>, only: usize) -> Option<Verdict<'a>> {
    let mut victims = processes.ranks_with_logs();
    victims.retain(|index| *index != only);
    if victims.is_empty() || victims.len() + 1 < processes.job_size.max(processes.rank_count()) {
        return None;
    }
    let were_waiting = victims.iter().all(|victim| processes[*victim].has_timed_out());
    let suspect = &processes[only];
    if (!were_waiting && suspect.was_stopped()) || suspect.first_failure().is_some() {
        return None;
    }
    let kind = if were_waiting { FaultKind::Hang } else { FaultKind::Killed };
    let source = processes[victims[0]].error?.source;
    Some(
        Verdict::new(kind, [(only, source)])
            .because("every rank except the culprit reports an error"),
    )
}

/// Blames the rank whose output stopped long before a time-out. Only our launcher records that.
pub(super) fn went_quiet<'a>(processes: &Processes<'a>) -> Option<Verdict<'a>> {
    if !processes.all.iter().any(LoggedProcess::has_timed_out) {
        return None;
    }
    let (index, quiet) = quietest(processes)?;
    let (_, source) = processes[index].quiet_seconds()?;
    let quiet = span(quiet);
    let reason = format!(
        "the culprit wrote nothing in the {quiet} before the failure, while all other ranks \
             kept writing"
    );
    Some(Verdict::new(FaultKind::Hang, [(index, source)]).because(reason))
}

/// The one rank that has been quiet far longer than all others, and for how long.
pub(super) fn quietest(processes: &Processes) -> Option<(usize, Duration)> {
    let mut spans = Vec::new();
    for index in processes.ranks_with_logs() {
        spans.push((index, processes[index].quiet_seconds()?.0));
    }
    spans.sort_by(|one, other| other.1.total_cmp(&one.1));
    let [(index, longest), (_, next), _, ..] = spans[..] else { return None };
    let stands_out = longest >= LONG_QUIET && longest > 4.0 * next && processes[index].is_silent();
    stands_out.then_some((index, Duration::try_from_secs_f64(longest).ok()?))
}

/// The collective call in which a process timed out.
struct TimedOutCall<'a> {
    index: usize,
    operator: Option<&'a str>,
    arguments: &'a str,
    /// When the process began to wait, and when it gave up, both by the common clock.
    wait: Option<(Stamp, Stamp)>,
    source: ClueRef<'a>,
}

/// When all ranks timed out, blames those that came late to the collective or made another call.
pub(super) fn odd_collective<'a>(processes: &Processes<'a>) -> Option<Verdict<'a>> {
    let found = processes.find_all(|fact| match fact {
        Fact::Collective { began, arguments } => Some((*began, arguments)),
        _ => None,
    });
    let calls = found.into_iter().map(|found| {
        let (began, arguments) = found.value;
        let aligned = |at: Option<Stamp>| Some(processes.aligned(found.index, at?));
        TimedOutCall {
            index: found.index,
            operator: processes[found.index].tag().and_then(|tag| tag.split('_').next()),
            arguments,
            wait: aligned(began).zip(aligned(found.source.clue.at)),
            source: found.source,
        }
    });
    let groups = calls.into_group_map_by(|call| processes[call.index].failed_in());
    let mut groups = groups.into_iter().sorted_by_key(|(name, _)| *name);
    groups.find_map(|(_, calls)| late_calls(processes, &calls).or_else(|| odd_calls(&calls)))
}

fn late_calls<'a>(processes: &Processes, calls: &[TimedOutCall<'a>]) -> Option<Verdict<'a>> {
    let has_one_clock =
        processes.have_one_clock(&calls.iter().map(|call| call.index).collect_vec());
    let by_clock = calls.iter().into_group_map_by(|call| {
        if has_one_clock { None } else { processes[call.index].server.as_ref() }
    });
    let mut late = Vec::new();
    for mut calls in by_clock.into_values() {
        let ends = calls.iter().filter_map(|call| call.wait).map(|(_, end)| end);
        let Some(usual_end) = median(ends.collect()) else { continue };
        calls.retain(|call| call.wait.is_some_and(|(began, _)| began > usual_end));
        late.extend(calls);
    }
    if late.is_empty() {
        return None;
    }
    late.sort_by_key(|call| call.index);
    let verdict = Verdict::new(FaultKind::Hang, late.iter().map(|call| (call.index, call.source)));
    Some(verdict.because("the culprit reached the collective after the other ranks had timed out"))
}

fn odd_calls<'a>(calls: &[TimedOutCall<'a>]) -> Option<Verdict<'a>> {
    let mut operators = calls.iter().filter_map(|call| call.operator);
    let is_uneven = operators
        .any(|name| UNEVEN_OPERATORS.iter().any(|word| name.contains(word)) || name.ends_with('V'));
    let odd = minority(calls.iter().map(|call| (call.operator, call.arguments)).zip(0..));
    if is_uneven || odd.is_empty() || odd.len() == calls.len() {
        return None;
    }
    let evidence = odd.into_iter().map(|odd| (calls[odd].index, calls[odd].source));
    let verdict = Verdict::new(FaultKind::ParameterMismatch, evidence);
    Some(verdict.because(
        "the culprit timed out with a different operator, count or data type from the other ranks",
    ))
}

/// Whether some log ends with the report of a stuck rank. That happens when a scheduler ends a job
/// before the job's own time-out.
pub(super) fn ends_stuck(processes: &Processes) -> bool {
    processes.reports_of(PeerFault::Stuck).any(|report| {
        let last = processes[report.reporter].last_stamp();
        report.source.clue.at.zip(last).is_some_and(|(at, last)| last < at + MINUTE)
    })
}
