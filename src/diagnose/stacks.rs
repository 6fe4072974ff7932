//! From each rank's stack to the ranks that hold the others up.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::own_faults::minority;
use crate::event::{Sample, StackGroup, Stacks};

const NOBODY: &str = "no rank stands out";
/// A rank whose innermost frame is in one of these waits for others.
const WAITING_FILES: [&str; 5] = [
    "torch/distributed/",
    "torch/autograd/",
    "deepspeed/comm/",
    "mindspore/communication/",
    "mindspore/mint/distributed/",
];
/// On an NPU a collective returns at once, and the host waits where it needs a result.
const WAITING_FUNCTIONS: [&str; 5] =
    ["synchronize", "_exec_pip", "asnumpy", "compile_and_run", "_run_graph"];
const WAITING_CALLS: [&str; 6] =
    [".item(", ".cpu(", ".tolist(", ".asnumpy(", "synchronize(", ".wait("];

pub(crate) fn is_waiting(sample: &Sample) -> bool {
    let Some(innermost) = sample.frames.first() else { return false };
    let is_in_wait = WAITING_FILES.iter().any(|part| innermost.file.contains(part))
        && !innermost.file.contains("distributed/checkpoint/");
    let is_in_framework = ["torch", "mindspore"].iter().any(|name| innermost.file.contains(name));
    // The standard library's waits are for threads and queues.
    let may_be_device = is_in_framework || !innermost.is_library();
    is_in_wait
        || (is_in_framework && WAITING_FUNCTIONS.contains(&innermost.function.as_str()))
        || (may_be_device && WAITING_CALLS.iter().any(|call| sample.source.contains(call)))
}

/// Stacks cannot tell whether a job hangs: a rank that saves a checkpoint looks like a culprit.
pub(crate) fn group_stacks(samples: &[Sample]) -> Stacks {
    // A rank waits only for those of its own instance.
    let instances =
        (0..samples.len()).into_group_map_by(|position| &samples[*position].who.instance);
    let (mut suspects, mut reason) = (Vec::new(), NOBODY);
    for (_, members) in instances.into_iter().sorted() {
        let (own, why) = suspects_among(
            &members.iter().map(|position| samples[*position].clone()).collect_vec(),
        );
        reason = if suspects.is_empty() { why } else { reason };
        suspects.extend(own.into_iter().map(|index| members[index]));
    }
    let place = |position: &usize| {
        let sample = &samples[*position];
        // The line of a rank that spins keeps changing.
        let functions = sample.frames.iter().map(|frame| (&frame.function, &frame.file));
        let state = (sample.is_frozen || sample.frames.is_empty()).then_some(&sample.state);
        (
            !suspects.contains(position),
            &sample.who.instance,
            functions.collect_vec(),
            state,
            &sample.unread,
        )
    };
    let mut places = BTreeMap::<_, Vec<&Sample>>::new();
    for position in (0..samples.len()).sorted_by_key(|position| samples[*position].who.rank) {
        places.entry(place(&position)).or_default().push(&samples[position]);
    }
    let groups = places.into_iter().map(|((is_sound, ..), members)| StackGroup {
        ranks: members.iter().filter_map(|sample| sample.who.rank).collect(),
        instance: members[0].who.instance.clone(),
        frames: members[0].frames.clone(),
        is_suspect: !is_sound,
        is_waiting: is_waiting(members[0]),
        state: members[0].state.clone(),
        unread: members[0].unread.clone(),
        members: members.iter().filter(|_| !is_sound).map(|sample| sample.who.clone()).collect(),
    });
    let groups = groups.sorted_by_key(|group| {
        (!group.is_suspect, group.ranks.len(), group.ranks.first().copied())
    });
    let ranks = suspects.iter().filter_map(|position| samples[*position].who.rank);
    Stacks {
        suspects: ranks.sorted().collect(),
        processes: suspects
            .iter()
            .filter_map(|position| samples[*position].who.process())
            .collect(),
        reason: reason.to_owned(),
        groups: groups.collect(),
    }
}

/// Their positions, and why. The first rule that singles some out wins.
fn suspects_among(samples: &[Sample]) -> (Vec<usize>, &'static str) {
    let those =
        |is_meant: &dyn Fn(&Sample) -> bool| samples.iter().positions(is_meant).collect_vec();
    let frozen = those(&|sample| sample.is_frozen);
    if !frozen.is_empty() {
        return (frozen, "it is stopped, or stuck in the kernel");
    }
    let behind = behind(samples);
    if !behind.is_empty() {
        return (behind, "torch_npu's status files show it behind the others");
    }
    let apart = those(&|sample| !sample.frames.is_empty() && !is_waiting(sample));
    if !apart.is_empty() && samples.iter().any(is_waiting) {
        return (apart, "the others wait for their peers, and it does not");
    }
    let innermost = samples
        .iter()
        .enumerate()
        .filter_map(|(position, sample)| Some((&sample.frames.first()?.function, position)));
    let odd = minority(innermost);
    if !odd.is_empty() && 2 * odd.len() < samples.len() {
        return (odd, "it is in another function than most, which is only a hint");
    }
    (Vec::new(), NOBODY)
}

/// Those with the lowest number in some communicator, and ahead in none: they wait for nobody.
fn behind(samples: &[Sample]) -> Vec<usize> {
    let numbers = samples
        .iter()
        .flat_map(|sample| &sample.collectives)
        .map(|(group, number)| (group, *number));
    let spans = numbers.into_grouping_map().minmax();
    let span =
        |group: &String| spans.get(group).and_then(|span| span.into_option()).unwrap_or_default();
    let is_behind = |sample: &Sample| {
        let mut own = sample.collectives.iter().map(|(group, number)| (span(group), *number));
        own.clone().any(|((_, most), number)| number < most)
            && own.all(|((least, _), number)| number == least)
    };
    samples.iter().positions(is_behind).collect()
}
