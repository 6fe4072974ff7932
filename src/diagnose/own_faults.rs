//! The steps that find a process with a fault of its own.

use foldhash::HashMap;
use itertools::Itertools;

use super::cast::{LoggedProcess, Processes};
use super::ruling::Verdict;
use crate::event::{Exit, Fact, FaultKind, PeerFault, Specificity};
use crate::text::count;

/// Both ends of a disagreement print it, so the minority is blamed.
pub(super) fn disagreement<'a>(cast: &Processes<'a>) -> Option<Verdict<'a>> {
    if let Some(ruling) =
        Verdict::by_accusations(FaultKind::TlsMismatch, cast.charged(PeerFault::OddTls))
    {
        return Some(
            ruling.because("HCCL lists the devices of each side, and this is the smaller"),
        );
    }
    [FaultKind::TableMismatch, FaultKind::ParameterMismatch].into_iter().find_map(|kind| {
        let reporters = cast.those(|actor| actor.kind() == Some(kind));
        let values = reporters.iter().filter_map(|index| {
            let pick =
                |fact: &'a Fact| if let Fact::OwnValue(value) = fact { Some(value) } else { None };
            Some((cast.actors[*index].fact(pick)?, *index))
        });
        let sides = values.into_group_map();
        let fewest = sides.values().map(Vec::len).min()?;
        let most = sides.values().map(Vec::len).max()?;
        let reason = match sides.len() {
            1 => "only one side of the disagreement has left a log".to_owned(),
            _ if fewest == most => "the sides are equal in number, so both are named".to_owned(),
            _ => format!("its value differs from that of {}", count(most, "other rank")),
        };
        let culprits = sides.into_values().filter(|side| side.len() == fewest).flatten();
        Some(Verdict::by_pleas(cast, kind, culprits.collect()).because(reason))
    })
}

/// Of those with a cause, the earliest. The later ones may be its consequences.
pub(super) fn own_cause<'a>(cast: &Processes<'a>) -> Option<Verdict<'a>> {
    let firsts = cast.those(|actor| actor.first_failure().is_some());
    // What a process raises as it is stopped, or as a killed peer's connection breaks, is no cause.
    let is_consequence = |actor: &LoggedProcess| {
        actor.kind() == Some(FaultKind::PythonException)
            && firsts.iter().map(|first| &cast.actors[*first]).any(|first| {
                let is_near = first.server == actor.server || first.is_in_job_of_ours();
                is_near
                    && (fatal_signal(first).is_some()
                        || (first.plea.is_none() && actor.was_stopped()))
            })
    };
    let mut suspects = cast.those(|actor| {
        let has_cause = actor.plea.is_some_and(|plea| {
            !plea.sign.kind.is_victim() && plea.sign.voice != Specificity::OfLink
        });
        has_cause && !is_consequence(actor)
    });
    // A launcher or an engine repeats the error of a rank.
    if suspects.iter().any(|index| cast.actors[*index].rank.is_some()) {
        let kinds: Vec<_> = suspects
            .iter()
            .map(|index| &cast.actors[*index])
            .filter(|actor| actor.rank.is_some())
            .filter_map(LoggedProcess::kind)
            .unique()
            .collect();
        suspects.retain(|index| {
            let actor = &cast.actors[*index];
            actor.rank.is_some()
                || actor.kind().is_some_and(|kind| {
                    kind != FaultKind::PythonException && !kinds.contains(&kind)
                })
        });
    }
    let has_one_clock = cast.have_one_clock(&suspects);
    sort_by_time(cast, &mut suspects, has_one_clock);
    let first = *suspects.first()?;
    let kind = cast.actors[first].kind()?;
    let alike: Vec<usize> =
        suspects.iter().copied().filter(|index| cast.actors[*index].kind() == Some(kind)).collect();

    let ranks = cast.those(|actor| actor.rank.is_some()).len().max(cast.size);
    if alike.len() > 1 && alike.len() >= ranks && cast.actors[first].rank.is_some() {
        let ruling = Verdict::by_pleas(cast, kind, alike).because("every rank has the same fault");
        return Some(Verdict { is_of_job: true, ..ruling });
    }
    let is_ordered = has_one_clock || cast.actors[first].is_in_job_of_ours();
    let culprits: Vec<usize> = if is_ordered {
        vec![first]
    } else {
        alike.into_iter().unique_by(|index| &cast.actors[*index].server).collect()
    };
    let later = suspects.len() - culprits.len();
    let reason = match later {
        0 => "no other process has an error of its own".to_owned(),
        _ => format!(
            "its error is the earliest; those of {} may be consequences",
            count(later, "other")
        ),
    };
    let mut ruling = Verdict::by_pleas(cast, kind, culprits).because(reason);
    if !is_ordered {
        ruling.notes.push(
            "the servers' clocks could not be aligned, so times were compared only within a server; \
             CANN's run/plog would align them"
                .to_owned(),
        );
    }
    Some(ruling)
}

fn sort_by_time(cast: &Processes, suspects: &mut [usize], has_one_clock: bool) {
    let time = |index: usize| Some(cast.aligned(index, cast.actors[index].plea?.at?));
    let are_timed = suspects.iter().all(|index| time(*index).is_some());
    let is_ours = suspects.iter().any(|index| cast.actors[*index].is_in_job_of_ours());
    suspects.sort_by_cached_key(|index| {
        let actor = &cast.actors[*index];
        let is_exception = actor.kind() == Some(FaultKind::PythonException);
        // torch_npu's stamps are whole seconds.
        let seconds = time(*index).map(|micros| micros.div_euclid(1_000_000));
        let line = actor.plea.and_then(|plea| plea.cited.clue.line);
        let seconds = seconds.filter(|_| are_timed && (has_one_clock || !is_ours));
        (
            is_exception && !(are_timed && has_one_clock),
            seconds,
            actor.first_failure().is_none(),
            time(*index).filter(|_| are_timed),
            line,
        )
    });
}

/// The signal that ended a launcher's first failure, if it is one that no launcher begins with.
fn fatal_signal(actor: &LoggedProcess) -> Option<i32> {
    let signal = match actor.first_failure()?.0 {
        Exit::Signal(signal) => signal,
        // As a shell wrapper passes it on.
        Exit::Code(code) => i32::from(code) - 128,
    };
    let fatal = [libc::SIGKILL, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];
    (fatal.contains(&signal) && actor.is_silent()).then_some(signal)
}

pub(super) fn killed_first<'a>(cast: &Processes<'a>) -> Option<Verdict<'a>> {
    let culprits = cast.those(|actor| fatal_signal(actor).is_some());
    let signal = fatal_signal(&cast.actors[*culprits.first()?])?;
    let proof =
        culprits.iter().filter_map(|index| Some((*index, cast.actors[*index].first_failure()?.1)));
    let name = crate::event::signal_name(signal);
    let ruling = Verdict::new(FaultKind::Killed, proof.collect())
        .because(format!("it was its launcher's first failure, by {name}, and wrote no error"));
    let help = match signal {
        libc::SIGKILL => None,
        libc::SIGBUS => Some(
            "SIGBUS most often means that /dev/shm is full; give the container more shared memory, \
             as with --shm-size",
        ),
        _ => Some("it crashed in native code; run it with PYTHONFAULTHANDLER=1 to see where"),
    };
    Some(Verdict { help, ..ruling })
}

/// Those on the smaller side, or on both if they are equal. With one side there are none.
pub(super) fn minority<T: Eq + std::hash::Hash>(
    members: impl Iterator<Item = (T, usize)>,
) -> Vec<usize> {
    let mut sides = HashMap::<T, Vec<usize>>::default();
    for (value, member) in members {
        sides.entry(value).or_default().push(member);
    }
    let fewest = sides.values().map(Vec::len).min().filter(|_| sides.len() > 1);
    sides.into_values().filter(|side| Some(side.len()) == fewest).flatten().sorted().collect()
}
