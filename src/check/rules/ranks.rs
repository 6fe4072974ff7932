//! The numbering of ranks.

use crate::check::cluster::{Cluster, Located};
use crate::check::example::{Example, V1_0};
use crate::check::findings::{Findings, words};
use crate::check::rule::Rule;
use crate::check::severity::Severity::{Error, Warning};
use crate::table::Form;
use crate::text::{count, numbered, ranges};

pub(in crate::check) const RULES: &[&Rule] = &[&RANK_ID_UNIQUE, &RANK_ID_RANGE, &RANK_INTERLEAVED];

const RANK_ID_UNIQUE: Rule = Rule {
    name: "rank-id-unique",
    severity: Error,
    demand: "No two devices have one rank.",
    why: "A rank names one device in the whole job. Numbering does not start again on each server.",
    cure: "number the ranks 0 to N-1 across all servers",
    example: Example::swap(V1_0, r#""rank_id": "1""#, r#""rank_id": "3""#),
};

const RANK_ID_RANGE: Rule = Rule {
    name: "rank-id-range",
    severity: Error,
    demand: "The ranks of N devices are 0 to N-1.",
    why: "HCCL sorts the devices by rank and wants each at its own index. The order in the file is free.",
    cure: "number the ranks 0 to N-1, with no gap",
    example: Example::swap(V1_0, r#""rank_id": "4""#, r#""rank_id": "3""#),
};

const RANK_INTERLEAVED: Rule = Rule {
    name: "rank-interleaved",
    severity: Warning,
    demand: "The ranks of a server are consecutive.",
    why: "Frameworks put neighbouring ranks in the groups that talk most, and many work out a \
          rank's device as rank modulo devices per server.",
    cure: "number the ranks server by server",
    example: Example::swap(
        V1_0,
        r#""rank_id": "2"}]},
    {"server_id": "10.0.0.2", "container_ip": "10.0.0.2", "device": [
      {"device_id": "0", "device_ip": "10.1.0.3", "rank_id": "1""#,
        r#""rank_id": "1"}]},
    {"server_id": "10.0.0.2", "container_ip": "10.0.0.2", "device": [
      {"device_id": "0", "device_ip": "10.1.0.3", "rank_id": "2""#,
    ),
};

const UNUSED: u32 = u32::MAX;

pub(in crate::check) fn check(cluster: &Cluster, findings: &mut Findings) {
    let total = cluster.devices.len();
    // For each rank, the first device that has it.
    let mut owners = vec![UNUSED; total];
    let mut is_sound = cluster.is_whole && !findings.is_partial;
    let is_countable = is_sound;
    for (index, device) in cluster.devices.iter().enumerate() {
        match device.rank.and_then(|rank| owners.get_mut(rank.value as usize)) {
            Some(owner) if *owner == UNUSED => *owner = index as u32,
            _ => is_sound = false,
        }
    }
    if is_sound {
        return check_runs(cluster, findings);
    }
    let unused: Vec<u32> =
        (0..total as u32).filter(|rank| owners[*rank as usize] == UNUSED).collect();
    let highest = total.saturating_sub(1);
    let help = match unused[..] {
        _ if !is_countable => RANK_ID_UNIQUE.cure.to_owned(),
        [only] => format!(
            "{} need ranks 0 to {highest}, each once; {only} is unused",
            count(total, "device")
        ),
        _ => format!(
            "{} need ranks 0 to {highest}, each once; {} are unused",
            count(total, "device"),
            ranges(unused)
        ),
    };
    for (server, devices) in cluster.iter() {
        let earlier_owner = |index: usize, rank: Located<u32>| {
            owners
                .get(rank.value as usize)
                .map(|owner| *owner as usize)
                .filter(|owner| *owner != index)
        };
        let ranks = server
            .devices
            .clone()
            .zip(devices)
            .filter_map(|(index, device)| Some((index, device.rank?)));
        let is_elsewhere = |(index, rank)| {
            earlier_owner(index, rank).is_some_and(|owner| owner < server.devices.start)
        };
        let starts_again = devices.len() > 1 && ranks.clone().all(is_elsewhere);
        for (index, rank) in ranks {
            let Located { value, node } = rank;
            if let Some(owner) = earlier_owner(index, rank) {
                findings.at(&RANK_ID_UNIQUE, node).cause((!starts_again).then_some(value)).say(|| {
                    let message = match starts_again {
                        true => {
                            format!("rank {value} is given again: the numbering repeats on server {}", server.name())
                        }
                        false => format!("rank {value} is given to two devices"),
                    };
                    let first = cluster.devices[owner].rank.map_or(node, |first| first.node);
                    words(message).see(first, "first used here").help(&help)
                });
            } else if value as usize >= total && is_countable {
                findings.at(&RANK_ID_RANGE, node).cause(()).say(|| {
                    words(format!(
                        "rank {value} is out of range in a table of {}",
                        count(total, "device")
                    ))
                    .help(&help)
                });
            }
        }
    }
}

fn check_runs(cluster: &Cluster, findings: &mut Findings) {
    // These forms' ranks or servers are of our own making.
    if matches!(cluster.form, Form::PodGroups | Form::V2_0) {
        return;
    }
    for (server, devices) in cluster.iter() {
        let ranks = devices.iter().filter_map(|device| Some(device.rank?.value));
        if !is_one_run(ranks.clone()) {
            findings.at(&RANK_INTERLEAVED, server.list).cause(()).say(|| {
                words(format!(
                    "server {} has {}, which are not consecutive",
                    server.name(),
                    numbered("rank", ranks)
                ))
            });
        }
    }
}

/// Whether distinct ranks leave no gap between the lowest and the highest.
pub(super) fn is_one_run(ranks: impl Iterator<Item = u32> + Clone) -> bool {
    let ends = ranks.clone().min().zip(ranks.clone().max());
    ends.is_none_or(|(lowest, highest)| ((highest - lowest) as usize) < ranks.count())
}
