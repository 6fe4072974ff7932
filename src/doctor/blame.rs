//! From the pings and connections that failed on many servers to the one end that is at fault.
//! An end that works on any other path is cleared.

use std::collections::{BTreeMap, BTreeSet};

use super::checks::{HOSTS_CONNECT, PING};
use super::finding::by_device;
use super::{CheckResults, Fabric, Finding};
use crate::table::{PhysicalDeviceId, RankTable};
use crate::text::{brief, count, list, numbered};

/// A device, by its server's position.
type End = (usize, PhysicalDeviceId);

#[derive(Debug, Default)]
pub(crate) struct PingBlame {
    /// Each with its server, or for the job as a whole with none.
    pub findings: Vec<(Option<usize>, Finding)>,
    pub at_fault: BTreeSet<End>,
    /// On a path that fails, with nothing to tell which end is why.
    pub in_doubt: BTreeSet<End>,
    /// Those that any ping has started or ended at.
    pub tested: BTreeSet<End>,
}

struct Path {
    fabric: Fabric,
    ends: [End; 2],
}

/// `examinations` are in the table's order.
pub(crate) fn blame_devices(table: &RankTable, examinations: &[CheckResults]) -> PingBlame {
    let mut blame = PingBlame::default();
    let mut sound = BTreeSet::new();
    let mut broken = BTreeSet::new();
    let mut failed = Vec::new();
    for (server, examination) in examinations.iter().enumerate() {
        for ping in &examination.pings {
            let ends = [(server, ping.from), (ping.to_server, ping.to)];
            blame.tested.extend(ends);
            match (ping.has_passed, ping.is_own_end_sound) {
                (true, _) => sound.extend(ends.map(|end| (ping.fabric, end))),
                (false, Some(true)) => sound.extend([(ping.fabric, ends[0])]),
                (false, Some(false)) => broken.extend([(ping.fabric, ends[0])]),
                (false, None) => {}
            }
            if !ping.has_passed {
                failed.push(Path { fabric: ping.fabric, ends });
            }
        }
    }
    let mut culprits = BTreeMap::<usize, BTreeSet<(Fabric, PhysicalDeviceId)>>::new();
    let mut unexplained = Vec::new();
    for path in failed {
        let mut suspects = path.ends.to_vec();
        suspects.retain(|end| !sound.contains(&(path.fabric, *end)));
        let is_proven = |end: &End| broken.contains(&(path.fabric, *end));
        if suspects.iter().any(is_proven) {
            suspects.retain(is_proven);
        } else if suspects.len() != 1 {
            unexplained.push(path);
            continue;
        }
        for (server, device) in suspects {
            blame.at_fault.insert((server, device));
            culprits.entry(server).or_default().insert((path.fabric, device));
        }
    }
    for (server, devices) in culprits {
        blame
            .findings
            .extend(name_culprits(table, server, &devices).map(|finding| (Some(server), finding)));
    }
    blame.in_doubt.extend(unexplained.iter().flat_map(|path| path.ends));
    blame.findings.extend(name_paths(table, &unexplained).map(|finding| (None, finding)));
    blame
}

fn name_culprits(
    table: &RankTable,
    server: usize,
    devices: &BTreeSet<(Fabric, PhysicalDeviceId)>,
) -> impl Iterator<Item = Finding> {
    let all = table.servers[server].devices.len();
    let findings = devices.iter().map(|(fabric, device)| {
        let is_whole = all > 1 && devices.iter().filter(|(own, _)| own == fabric).count() == all;
        let finding = if is_whole {
            PING.failed(format!(
                "this server is at fault: no ping passes to or from it over {fabric}"
            ))
            .with_help("check the switch that it hangs on, and its devices' netmask and gateway")
        } else {
            PING.failed(format!("at fault: no ping passes to or from it over {fabric}"))
                .with_help("check its cable, its switch port, and its netmask and gateway")
        };
        (*device, finding)
    });
    by_device(findings).into_iter()
}

fn name_paths(table: &RankTable, paths: &[Path]) -> impl Iterator<Item = Finding> {
    let mut by_servers = BTreeMap::<_, [BTreeSet<PhysicalDeviceId>; 2]>::new();
    for Path { fabric, ends } in paths {
        let [one, other] = if ends[0] < ends[1] { *ends } else { [ends[1], ends[0]] };
        let [ones, others] = by_servers.entry((*fabric, one.0, other.0)).or_default();
        ones.insert(one.1);
        others.insert(other.1);
    }
    by_servers.into_iter().map(|((fabric, one, other), [ones, others])| {
        let side = |server: usize, devices| {
            format!("{} of {}", numbered("device", devices), brief(&table.servers[server].id))
        };
        PING.failed(format!(
            "pings are lost over {fabric} between {} and {}",
            side(one, ones),
            side(other, others)
        ))
    })
}

/// A server that any other has reached at a port is cleared of that port's failures. One at
/// `optional_port` is only a warning.
pub(crate) fn blame_hosts(
    table: &RankTable,
    examinations: &[CheckResults],
    optional_port: Option<u16>,
) -> Vec<(Option<usize>, Finding)> {
    let dials = examinations
        .iter()
        .enumerate()
        .flat_map(|(from, examination)| examination.dials.iter().map(move |dial| (from, dial)));
    let reached: BTreeSet<_> = dials
        .clone()
        .filter(|(_, dial)| dial.fault.is_none())
        .map(|(_, dial)| dial.address)
        .collect();
    let name = |server: usize| brief(&table.servers[server].id);
    let judge = |port: u16, message: String| {
        if optional_port == Some(port) {
            HOSTS_CONNECT.warning(message)
        } else {
            HOSTS_CONNECT.failed(message)
        }
    };
    let mut findings = Vec::new();
    let mut unreached = BTreeMap::<_, (Vec<String>, &str)>::new();
    for (from, dial) in dials.clone() {
        let Some(fault) = &dial.fault else { continue };
        if reached.contains(&dial.address) {
            let message =
                format!("it cannot connect to {}, which others can: {fault}", dial.address);
            findings.push((Some(from), judge(dial.address.port(), message)));
        } else {
            unreached
                .entry((dial.to_server, dial.address))
                .or_insert((Vec::new(), fault))
                .0
                .push(name(from));
        }
    }
    for ((server, address), (callers, fault)) in unreached {
        let message = format!("{} cannot connect to it at {address}: {fault}", list(callers, 4));
        findings.push((Some(server), judge(address.port(), message)));
    }
    if findings.is_empty() && !reached.is_empty() {
        findings.push((
            None,
            HOSTS_CONNECT.passed(format!("{} made", count(dials.count(), "TCP connection"))),
        ));
    }
    findings
}
