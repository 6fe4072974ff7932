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
    demand: "Two devices must not have the same rank.",
    why: "A rank identifies one device in the whole job. The numbering does not start again on \
          each server.",
    cure: "number the ranks 0 to N-1 across all servers",
    example: Example::swap(V1_0, r#""rank_id": "1""#, r#""rank_id": "3""#),
};

const RANK_ID_RANGE: Rule = Rule {
    name: "rank-id-range",
    severity: Error,
    demand: "The ranks of N devices must be 0 to N-1.",
    why: "HCCL sorts the devices by rank, and then requires each rank to equal its position. The \
          devices can be in any order in the file.",
    cure: "number the ranks 0 to N-1, with no gap",
    example: Example::swap(V1_0, r#""rank_id": "4""#, r#""rank_id": "3""#),
};

const RANK_INTERLEAVED: Rule = Rule {
    name: "rank-interleaved",
    severity: Warning,
    demand: "The ranks of a server should be consecutive.",
    why: "Frameworks put neighbouring ranks in the groups that communicate most. Many frameworks \
          also compute a rank's device as the rank modulo the number of devices per server.",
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
    let is_countable = cluster.is_whole && !findings.is_partial;
    let mut is_numbered = is_countable;
    for (index, device) in cluster.devices.iter().enumerate() {
        match device.rank.and_then(|rank| owners.get_mut(rank.value as usize)) {
            Some(owner) if *owner == UNUSED => *owner = index as u32,
            _ => is_numbered = false,
        }
    }
    if is_numbered {
        return check_runs(cluster, findings);
    }
    let unused: Vec<u32> =
        (0..total as u32).filter(|rank| owners[*rank as usize] == UNUSED).collect();
    let size = count(total, "device");
    let highest = total.saturating_sub(1);
    let help = if is_countable {
        let verb = if unused.len() == 1 { "is" } else { "are" };
        format!(
            "with {size}, use each rank from 0 to {highest} once; {} {verb} unused",
            ranges(unused)
        )
    } else {
        RANK_ID_UNIQUE.cure.to_owned()
    };
    for (server, devices) in cluster.iter() {
        let indexed = server.devices.clone().zip(devices);
        let ranks = indexed.filter_map(|(index, device)| Some((index, device.rank?)));
        let owner_of = |rank: Located<u32>| owners.get(rank.value as usize).map(|at| *at as usize);
        let is_on_earlier_server = |owner| owner < server.devices.start;
        let starts_again = devices.len() > 1
            && ranks.clone().all(|(_, rank)| owner_of(rank).is_some_and(is_on_earlier_server));
        for (index, rank) in ranks {
            let Located { value, node } = rank;
            if let Some(owner) = owner_of(rank).filter(|owner| *owner != index) {
                let cause = (!starts_again).then_some(value);
                findings.at(&RANK_ID_UNIQUE, node).cause(cause).say(|| {
                    let fault = if starts_again {
                        format!("again: the numbering starts again on server {}", server.name())
                    } else {
                        "by two devices".to_owned()
                    };
                    let first = cluster.devices[owner].rank.map_or(node, |first| first.node);
                    words(format!("rank {value} is used {fault}"))
                        .see(first, "first used here")
                        .help(&help)
                });
            } else if value as usize >= total && is_countable {
                findings.at(&RANK_ID_RANGE, node).cause(()).say(|| {
                    words(format!("rank {value} is out of range in a table of {size}")).help(&help)
                });
            }
        }
    }
}

fn check_runs(cluster: &Cluster, findings: &mut Findings) {
    // The ranks of pod groups and the servers of 2.0 are worked out by us, not read from the file.
    if matches!(cluster.form, Form::PodGroups | Form::V2_0) {
        return;
    }
    for (server, devices) in cluster.iter() {
        let ranks = devices.iter().filter_map(|device| Some(device.rank?.value));
        if !is_one_run(ranks.clone()) {
            findings.at(&RANK_INTERLEAVED, server.list).cause(()).say(|| {
                let ranks = numbered("rank", ranks);
                format!("server {} has {ranks}, which are not consecutive", server.name())
            });
        }
    }
}

/// Whether distinct ranks leave no gap between the lowest and the highest.
pub(super) fn is_one_run(ranks: impl Iterator<Item = u32> + Clone) -> bool {
    let ends = ranks.clone().min().zip(ranks.clone().max());
    ends.is_none_or(|(lowest, highest)| ((highest - lowest) as usize) < ranks.count())
}
