//! The steps that find a culprit who has said nothing, by what the victims say.

use foldhash::HashSet;
use itertools::Itertools;

use super::cast::{Accusation, LoggedProcess, Processes, median, waits};
use super::own_faults::minority;
use super::ruling::Verdict;
use crate::event::{Fact, FaultKind, PeerFault, Specificity, Stamp};
use crate::text::{count, span};

const MINUTE: Stamp = 60_000_000;
/// In seconds. A rank is out of step if it is quiet for this long, and far longer than the rest.
const LONG_QUIET: f64 = 8.0;
/// Their arguments differ between ranks by design.
const UNEVEN: [&str; 5] = ["Send", "Recv", "Receive", "AlltoAllV", "ALLTOALLV"];

pub(super) const STACKS_HELP: &str =
    "see what that line waits for; stacks_server_N.txt, beside the logs, has every rank's stack";

/// By the stacks that a launcher of ours has saved in a silence that did not end.
pub(super) fn held_up<'a>(cast: &Processes<'a>) -> Option<Verdict<'a>> {
    let pick =
        |fact: &'a Fact| if let Fact::HeldUp { reason, .. } = fact { Some(reason) } else { None };
    let found = cast
        .actors
        .iter()
        .enumerate()
        .filter_map(|(index, actor)| Some((index, actor.find(pick)?)));
    let (_, (reason, _)) = found.clone().next()?;
    let proof = found.map(|(index, (_, cited))| (index, cited)).collect();
    Some(Verdict {
        help: Some(STACKS_HELP),
        ..Verdict::new(FaultKind::Hang, proof).because(reason)
    })
}

pub(super) fn never_started<'a>(cast: &Processes<'a>) -> Option<Verdict<'a>> {
    let kind = FaultKind::NeverStarted;
    if let Some(ruling) = Verdict::by_accusations(kind, cast.charged(PeerFault::Absent)) {
        // One that has joined other communicators did start.
        let has_joined = |index: &usize| {
            cast.actors[*index].clues.iter().any(|cited| cited.clue.fact == Fact::SetUp)
        };
        let kind = if ruling.culprits().iter().all(has_joined) { FaultKind::Hang } else { kind };
        return Some(Verdict { kind, ..ruling }.because("HCCL's root lists it as never connected"));
    }
    // With few logs, a missing one has more likely not been collected.
    let present = cast.those(|actor| actor.has_log() && actor.rank.is_some()).len();
    if present < 2 || 2 * present < cast.size {
        return None;
    }
    let missing =
        cast.charged(PeerFault::Unreachable).filter(|charge| !cast.actors[charge.of].has_log());
    let mut ruling = Verdict::by_accusations(kind, missing)?;
    let with_logs: HashSet<_> =
        cast.actors.iter().filter(|actor| actor.has_log()).map(|actor| &actor.server).collect();
    let servers: HashSet<_> =
        ruling.culprits().iter().map(|index| &cast.actors[*index].server).collect();
    ruling.accomplices = cast.those(|actor| {
        actor.server.is_some()
            && servers.contains(&actor.server)
            && !with_logs.contains(&actor.server)
    });
    ruling.notes.push("if it has a log that is not among these, add that".to_owned());
    Some(ruling.because("others could not connect to it, and it has no log"))
}

pub(super) fn odd_tls_switch<'a>(cast: &Processes<'a>) -> Option<Verdict<'a>> {
    cast.actors.iter().find(|actor| actor.kind() == Some(FaultKind::ConnectTimeout))?;
    let switch = |index: usize| {
        cast.actors[index]
            .find(|fact| if let Fact::Tls(is_on) = fact { Some(*is_on) } else { None })
    };
    let odd = minority((0..cast.actors.len()).filter_map(|index| Some((switch(index)?.0, index))));
    let proof: Vec<_> =
        odd.into_iter().filter_map(|index| Some((index, switch(index)?.1))).collect();
    proof.first()?;
    Some(
        Verdict::new(FaultKind::TlsMismatch, proof)
            .because("links timed out, and its switch is the minority's"),
    )
}

/// A rank that timed out, or that its launcher stopped, is lost to the others too.
pub(super) fn heartbeat<'a>(cast: &Processes<'a>) -> Option<Verdict<'a>> {
    let is_telling = |charge: &&Accusation| {
        let accused = &cast.actors[charge.of];
        let is_excused = accused.has_timed_out() || accused.plea.is_some() && !accused.is_silent();
        match charge.charge {
            PeerFault::Lost => !is_excused && !accused.was_stopped(),
            PeerFault::Stuck => !is_excused,
            _ => false,
        }
    };
    let events: Vec<&Accusation> = cast.accusations.iter().filter(is_telling).collect();
    // Each witness's own order needs no common clock.
    let time = |charge: &Accusation| charge.cited.clue.at.unwrap_or(Stamp::MAX - MINUTE);
    let by_witness = events.into_iter().into_group_map_by(|charge| charge.by);
    let mut earliest: Vec<&Accusation> = Vec::new();
    for heard in by_witness.into_iter().sorted_by_key(|(by, _)| *by).map(|(_, heard)| heard) {
        let first =
            *heard.iter().min_by_key(|charge| (time(charge), charge.charge == PeerFault::Stuck))?;
        let is_with_first = |charge: &&Accusation| {
            charge.charge == first.charge && time(charge) < time(first) + MINUTE / 2
        };
        earliest.extend(heard.into_iter().filter(is_with_first));
    }
    let stuck = earliest.iter().filter(|charge| charge.charge == PeerFault::Stuck).count();
    let (charge, kind, reason) = if 2 * stuck > earliest.len() {
        (
            PeerFault::Stuck,
            FaultKind::Hang,
            "the others' heartbeat found it alive, and beginning no collective",
        )
    } else {
        (PeerFault::Lost, FaultKind::Killed, "the others lost its heartbeat, and it wrote no error")
    };
    let ruling =
        Verdict::by_accusations(kind, earliest.into_iter().filter(|event| event.charge == charge))?;
    Some(ruling.because(reason))
}

pub(super) fn broken_link<'a>(cast: &Processes<'a>) -> Option<Verdict<'a>> {
    let is_of_link = |charge: &&Accusation| {
        matches!(charge.charge, PeerFault::TransferFailed | PeerFault::Unreachable)
    };
    let charges: Vec<&Accusation> = cast.accusations.iter().filter(is_of_link).collect();
    let ways: HashSet<(usize, usize)> =
        charges.iter().map(|charge| (charge.by, charge.of)).collect();
    let mutual: Vec<&Accusation> =
        charges.iter().copied().filter(|charge| ways.contains(&(charge.of, charge.by))).collect();
    let pairs: HashSet<_> = mutual
        .iter()
        .filter(|charge| charge.by < charge.of)
        .map(|charge| (charge.by, charge.of))
        .collect();
    let is_in_all = |end: usize| pairs.iter().all(|(one, other)| end == *one || end == *other);
    if pairs.len() > 1
        && let Some(ruling) = Verdict::by_accusations(
            FaultKind::LinkError,
            mutual.iter().copied().filter(|charge| is_in_all(charge.of)),
        )
    {
        return Some(
            ruling.because(format!(
                "it is one end of all {} that failed",
                count(pairs.len(), "link")
            )),
        );
    }
    if !mutual.is_empty() {
        let proof = mutual.iter().map(|charge| (charge.by, charge.cited)).collect();
        return Some(
            Verdict::new(FaultKind::LinkError, proof)
                .because("both ends lived, and each names the other"),
        );
    }
    failed_transfer(cast)
}

/// Only one end tells of it. The card of a rank that hangs would still answer.
fn failed_transfer<'a>(cast: &Processes<'a>) -> Option<Verdict<'a>> {
    let transfers = || cast.charged(PeerFault::TransferFailed);
    let dead = transfers().filter(|charge| {
        cast.actors[charge.of].is_silent() && !cast.actors[charge.of].was_stopped()
    });
    if let Some(ruling) = Verdict::by_accusations(FaultKind::Killed, dead) {
        return Some(ruling.because("transfers to it failed, and its log ends with no error"));
    }
    let reporters =
        cast.those(|actor| actor.plea.is_some_and(|plea| plea.sign.voice == Specificity::OfLink));
    reporters.first()?;
    let mut ruling = Verdict::by_pleas(cast, FaultKind::LinkError, reporters)
        .because("a transfer between the two ends failed");
    ruling.accomplices = transfers().map(|charge| charge.of).collect();
    if ruling.accomplices.iter().all(|peer| !cast.actors[*peer].has_log()) {
        ruling.notes.push(
            "the other end's log is not among these; if that process had died, the link is sound"
                .to_owned(),
        );
    }
    Some(ruling)
}

pub(super) fn end_of_waits<'a>(cast: &Processes<'a>) -> Option<Verdict<'a>> {
    let silent = cast.those(|actor| actor.is_silent() && actor.rank.is_some());
    // One that was stopped may itself have been waiting.
    let is_end =
        |actor: &LoggedProcess| actor.is_silent() && (!actor.was_stopped() || silent.len() == 1);
    let ends = waits(cast).into_values().filter(|charge| is_end(&cast.actors[charge.of]));
    if let Some(ruling) =
        Verdict::by_accusations(FaultKind::Hang, ends.sorted_by_key(|charge| charge.by))
    {
        let servers =
            ruling.culprits().into_iter().map(|index| &cast.actors[index].server).collect_vec();
        let is_one = servers.len() == 1 || (servers[0].is_some() && servers.iter().all_equal());
        return is_one.then(|| ruling.because("the waits end at it, and it reports nothing"));
    }
    let [only] = silent[..] else { return None };
    let victims = cast.those(|actor| actor.rank.is_some() && actor.has_log() && !actor.is_silent());
    if victims.is_empty()
        || victims.len() + 1 < cast.size.max(cast.those(|actor| actor.rank.is_some()).len())
    {
        return None;
    }
    let were_waiting = victims.iter().all(|victim| cast.actors[*victim].has_timed_out());
    if !were_waiting && cast.actors[only].was_stopped()
        || cast.actors[only].first_failure().is_some()
    {
        return None;
    }
    let kind = if were_waiting { FaultKind::Hang } else { FaultKind::Killed };
    let witness = cast.actors[victims[0]].plea?.cited;
    Some(Verdict::new(kind, vec![(only, witness)]).because("it alone reports nothing"))
}

/// In a job of ours, which knows when each rank last wrote.
pub(super) fn went_quiet<'a>(cast: &Processes<'a>) -> Option<Verdict<'a>> {
    cast.actors.iter().find(|actor| actor.has_timed_out())?;
    let (index, seconds) = quietest(cast)?;
    let (_, cited) =
        cast.actors[index].find(|fact| matches!(fact, Fact::Quiet(_)).then_some(()))?;
    let quiet = span(std::time::Duration::from_secs_f64(seconds));
    let reason =
        format!("its output stopped {quiet} before the failure, while all others wrote on");
    Some(Verdict::new(FaultKind::Hang, vec![(index, cited)]).because(reason))
}

/// The one rank that has been quiet far longer than all others, and for how long.
pub(super) fn quietest(cast: &Processes) -> Option<(usize, f64)> {
    let ranks = cast.those(|actor| actor.rank.is_some() && actor.has_log());
    let quiet = |index: &usize| {
        cast.actors[*index].fact(|fact| {
            if let Fact::Quiet(seconds) = fact { Some((*index, *seconds)) } else { None }
        })
    };
    let mut spans: Vec<(usize, f64)> = ranks.iter().map(quiet).collect::<Option<_>>()?;
    spans.sort_by(|one, other| other.1.total_cmp(&one.1));
    let [(index, longest), (_, next), _, ..] = spans[..] else { return None };
    (longest >= LONG_QUIET && longest > 4.0 * next && cast.actors[index].is_silent())
        .then_some((index, longest))
}

/// All timed out, so it compares what each was doing.
pub(super) fn odd_collective<'a>(cast: &Processes<'a>) -> Option<Verdict<'a>> {
    let collective = |index: usize| {
        cast.actors[index].find(|fact| match fact {
            Fact::Collective { began, arguments } => Some((*began, arguments)),
            _ => None,
        })
    };
    let text =
        |index: usize, pick: fn(&'a Fact) -> Option<&'a String>| cast.actors[index].fact(pick);
    let group = |index: &usize| {
        text(*index, |fact| if let Fact::FailedIn(name) = fact { Some(name) } else { None })
    };
    let operator = |index: usize| {
        text(index, |fact| if let Fact::Tag(tag) = fact { Some(tag) } else { None })?
            .split('_')
            .next()
    };
    let waiting = (0..cast.actors.len()).filter(|index| collective(*index).is_some());
    let groups = waiting.into_group_map_by(group).into_iter().sorted_by_key(|(name, _)| *name);
    groups.map(|(_, members)| members).find_map(|members| {
        let proof = |odd: Vec<usize>| {
            odd.into_iter().filter_map(|index| Some((index, collective(index)?.1))).collect()
        };
        let late = latecomers(cast, &members, |index| {
            let ((began, _), cited) = collective(index)?;
            Some((began?, cited.clue.at?))
        });
        if !late.is_empty() {
            return Some(
                Verdict::new(FaultKind::Hang, proof(late))
                    .because("it came to the collective after the others had given up"),
            );
        }
        let is_uneven = |index: &usize| {
            operator(*index).is_some_and(|name| {
                UNEVEN.iter().any(|word| name.contains(word)) || name.ends_with('V')
            })
        };
        let calls = members
            .iter()
            .filter_map(|index| Some(((operator(*index), collective(*index)?.0.1), *index)));
        let odd = minority(calls);
        let is_clear =
            !odd.is_empty() && odd.len() < members.len() && !members.iter().any(is_uneven);
        is_clear.then(|| {
            Verdict::new(FaultKind::ParameterMismatch, proof(odd))
                .because("it timed out in another operator, count or data type than the others")
        })
    })
}

/// `times` gives when a member began to wait, and when it gave up.
fn latecomers(
    cast: &Processes,
    members: &[usize],
    times: impl Fn(usize) -> Option<(Stamp, Stamp)>,
) -> Vec<usize> {
    let has_one_clock = cast.have_one_clock(members);
    let by_clock = members
        .iter()
        .copied()
        .into_group_map_by(|index| cast.actors[*index].server.as_ref().filter(|_| !has_one_clock));
    let mut late = Vec::new();
    for members in by_clock.into_values() {
        let ends = members.iter().filter_map(|index| Some(cast.aligned(*index, times(*index)?.1)));
        let Some(usual_end) = median(ends.collect()) else { continue };
        late.extend(members.into_iter().filter(|index| {
            times(*index).is_some_and(|(began, _)| cast.aligned(*index, began) > usual_end)
        }));
    }
    late.sort_unstable();
    late
}

/// Whether a stuck rank is the last thing that a witness tells of, as when a scheduler ends a job
/// before its time-out.
pub(super) fn ends_stuck(cast: &Processes) -> bool {
    cast.charged(PeerFault::Stuck).any(|charge| {
        let last = cast.actors[charge.by].last_stamp();
        charge.cited.clue.at.zip(last).is_some_and(|(at, last)| last < at + MINUTE)
    })
}
