//! Groups ranks by their stacks, and finds the ranks that the others wait for.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use itertools::Itertools;

use super::own_faults::minority;
use crate::event::{
    BlockedIn, JobEvent, LastOperation, Participant, Recap, Sample, StackGroup, Stacks,
};
use crate::table::RankId;

pub(super) const NO_SUSPECT: &str = "no rank stands out";
/// A rank whose innermost frame is under one of these paths is waiting for other ranks.
const WAITING_FILES: [&str; 6] = [
    "torch/distributed/",
    "torch_npu/distributed/",
    "torch/autograd/",
    "deepspeed/comm/",
    "mindspore/communication/",
    "mindspore/mint/distributed/",
];
/// The usual places of a wait for a result. They count only where the native frames show nothing:
/// the thread spins, or waits in a library that also does other work, as with gloo and MindSpore.
const WAITING_FUNCTIONS: [&str; 5] =
    ["synchronize", "_exec_pip", "asnumpy", "compile_and_run", "_run_graph"];
const WAITING_CALLS: [&str; 6] =
    [".item(", ".cpu(", ".tolist(", ".asnumpy(", "synchronize(", ".wait("];

/// Whether the stack shows a rank that waits for other ranks.
pub(crate) fn is_waiting(sample: &Sample) -> bool {
    let is_in_communication = sample.frames.first().is_some_and(|innermost| {
        WAITING_FILES.iter().any(|part| innermost.file.contains(part))
            && !innermost.file.contains("distributed/checkpoint/")
    });
    match sample.blocked_in {
        Some(BlockedIn::Device) => true,
        Some(BlockedIn::Interpreter) => is_in_communication,
        None => is_in_communication || is_at_usual_wait(sample),
    }
}

fn is_at_usual_wait(sample: &Sample) -> bool {
    let Some(innermost) = sample.frames.first() else { return false };
    let is_in_framework = ["torch", "mindspore"].iter().any(|name| innermost.file.contains(name));
    // The standard library's waits are for threads and queues.
    let may_be_device = is_in_framework || !innermost.is_library();
    (is_in_framework && WAITING_FUNCTIONS.contains(&innermost.function.as_str()))
        || (may_be_device && WAITING_CALLS.iter().any(|call| sample.source.contains(call)))
}

/// A sample for each rank that has exited with 0 in the latest attempt, before any order to stop.
/// Such a rank has no stack, and yet the others may wait for it.
pub(crate) fn exited_ranks<'a>(events: impl IntoIterator<Item = &'a JobEvent>) -> Vec<Sample> {
    let mut recap = Recap::default();
    for event in events {
        if recap.cause.is_none() || event.attempt > recap.attempt {
            recap.note(event);
        }
    }
    let mut samples = Vec::new();
    for ((server, position), state) in &recap.processes {
        let Some(roster) = recap.rosters.get(server) else { continue };
        let Some(member) = roster.processes.get(*position) else { continue };
        let was_stopped = recap.ends.get(server).is_some_and(|end| end.stopped.contains(position));
        if state.exit_status != Some(0) || was_stopped || member.rank.is_none() || member.is_service
        {
            continue;
        }
        let who = Participant {
            // A wrapper's own rank counts servers, so it stands for its first worker.
            rank: if member.is_wrapper {
                Some(RankId(member.first_worker_rank))
            } else {
                member.rank
            },
            instance: member.instance.clone(),
            server: Some(roster.server_id.clone()),
            device: member.physical_device_ids.iter().copied().exactly_one().ok(),
            pid: state.pid,
            left_early: true,
        };
        samples.push(Sample { who, state: "exited with code 0".to_owned(), ..Sample::default() });
    }
    samples
}

/// Groups the ranks that are in the same place, and marks the suspects. Stacks cannot tell whether
/// a job hangs: a rank that saves a checkpoint looks like a culprit.
pub(crate) fn group_stacks(samples: &[Sample]) -> Stacks {
    // A rank waits only for the ranks of its own instance.
    let live = samples.iter().filter(|sample| !sample.who.left_early);
    let running: BTreeSet<_> = live.map(|sample| &sample.who.instance).collect();
    let samples = samples.iter().filter(|own| running.contains(&own.who.instance)).collect_vec();
    let instances =
        (0..samples.len()).into_group_map_by(|position| &samples[*position].who.instance);
    let mut suspects = Vec::new();
    let mut reason = NO_SUSPECT;
    for (_, members) in instances.into_iter().sorted() {
        let own_samples = members.iter().map(|position| samples[*position]).collect_vec();
        let (own_suspects, own_reason) = suspects_among(&own_samples);
        if suspects.is_empty() {
            reason = own_reason;
        }
        suspects.extend(own_suspects.into_iter().map(|index| members[index]));
    }
    let mut places = BTreeMap::<_, Vec<&Sample>>::new();
    for (position, sample) in samples.iter().enumerate().sorted_by_key(|(_, own)| own.who.rank) {
        // Line numbers are left out, since the line of a rank that spins keeps changing.
        let functions = sample.frames.iter().map(|own| (&own.function, &own.file)).collect_vec();
        let state = (sample.is_frozen || sample.frames.is_empty()).then_some(&sample.state);
        let place = (&sample.who.instance, functions, state, &sample.unread, is_waiting(sample));
        places.entry((suspects.contains(&position), place)).or_default().push(sample);
    }
    let groups = places.into_iter().map(|((is_suspect, _), members)| StackGroup {
        ranks: members.iter().filter_map(|sample| sample.who.rank).collect(),
        instance: members[0].who.instance.clone(),
        frames: members[0].frames.clone(),
        is_suspect,
        is_waiting: is_waiting(members[0]),
        state: members[0].state.clone(),
        unread: members[0].unread.clone(),
        members: if is_suspect {
            members.iter().map(|sample| sample.who.clone()).collect()
        } else {
            Vec::new()
        },
    });
    let groups = groups.sorted_by_key(|group| {
        (!group.is_suspect, group.ranks.len(), group.ranks.first().copied())
    });
    let suspects = suspects.iter().map(|position| &samples[*position].who);
    Stacks {
        suspects: suspects.clone().filter_map(|suspect| suspect.rank).sorted().collect(),
        processes: suspects.filter_map(|suspect| suspect.process()).collect(),
        reason: reason.to_owned(),
        groups: groups.collect(),
    }
}

/// The positions of the suspects, and the reason. The first rule that finds a suspect wins.
fn suspects_among(samples: &[&Sample]) -> (Vec<usize>, &'static str) {
    let frozen = samples.iter().positions(|sample| sample.is_frozen).collect_vec();
    if !frozen.is_empty() {
        return (frozen, "the suspect is stopped, or stuck in the kernel");
    }
    let is_working = |sample: &&Sample| !sample.frames.is_empty() && !is_waiting(sample);
    let working = samples.iter().positions(is_working).collect_vec();
    let is_any_waiting = samples.iter().any(|sample| is_waiting(sample));
    let left = samples.iter().positions(|sample| sample.who.left_early).collect_vec();
    if !left.is_empty() && is_any_waiting && working.is_empty() {
        return (left, "the suspect exited with code 0, and the other ranks wait for their peers");
    }
    let stacks_show_suspects = !working.is_empty() && is_any_waiting;
    let mut behind = behind(samples);
    if stacks_show_suspects {
        // The status files may narrow the stacks' suspects, but never name other ranks.
        behind.retain(|position| working.contains(position));
    }
    if !behind.is_empty() {
        return (
            behind,
            "torch_npu's status files show that the suspect is behind the other ranks",
        );
    }
    if stacks_show_suspects {
        return (working, "the other ranks wait for their peers, and the suspect does not wait");
    }
    // If most ranks have ended, the rest more likely hang in their last work, such as a save.
    let running = samples.len() - left.len();
    if !left.is_empty() && (left.len() < running || (left.len() == running && working.is_empty())) {
        return (
            left,
            "the suspect exited with code 0 while the other ranks still run; this is only a hint",
        );
    }
    let innermost = samples
        .iter()
        .enumerate()
        .filter_map(|(position, sample)| Some((&sample.frames.first()?.function, position)));
    let odd = minority(innermost);
    if !odd.is_empty() && 2 * odd.len() < running {
        return (
            odd,
            "the suspect is in a different function from most ranks; this is only a hint",
        );
    }
    (Vec::new(), NO_SUSPECT)
}

/// The ranks that are behind in some communicator, and wait for no other rank in any.
fn behind(samples: &[&Sample]) -> Vec<usize> {
    let operations = samples.iter().flat_map(|sample| &sample.operations);
    let by_communicator = operations.into_group_map_by(|last| &last.communicator);
    let mut ranges = BTreeMap::new();
    for (communicator, operations) in by_communicator {
        if let Some(range) = comparable_numbers(&operations) {
            ranges.insert(communicator, range);
        }
    }
    let mut behind = Vec::new();
    for (position, sample) in samples.iter().enumerate() {
        let mut own = sample.operations.iter().map(|last| (last, ranges.get(&last.communicator)));
        let is_behind =
            own.clone().any(|(last, range)| range.is_some_and(|range| last.number < *range.end()));
        if is_behind && !own.any(|(last, range)| waits(last, range)) {
            behind.push(position);
        }
    }
    behind
}

/// The lowest and the highest number in one communicator, if its ranks count alike. torch_npu may
/// count sends and receives too, and the middle stages of a pipeline make more of those.
fn comparable_numbers(operations: &[&LastOperation]) -> Option<RangeInclusive<u64>> {
    let (lowest, highest) = operations.iter().map(|last| last.number).minmax().into_option()?;
    // No rank can get two collectives ahead of a rank that is still inside one.
    let counts_differ = operations
        .iter()
        .any(|last| last.is_point_to_point || (last.is_unfinished && highest - last.number > 1));
    (!counts_differ).then_some(lowest..=highest)
}

/// Whether the rank waits for another rank in this communicator, whose numbers are `range`.
fn waits(last: &LastOperation, range: Option<&RangeInclusive<u64>>) -> bool {
    match range {
        Some(range) if range.start() < range.end() => last.number > *range.start(),
        _ => last.is_unfinished,
    }
}
