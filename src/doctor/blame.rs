//! Finds the device or server that is faulty, from the pings and connections that failed. A
//! device that passes any other ping is taken to be healthy.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use super::checks::{HOSTS_CONNECT, PING};
use super::finding::by_device;
use super::{CheckResults, Fabric, Finding};
use crate::table::{PhysicalDeviceId, RankTable};
use crate::text::{brief, count, list, numbered};

/// A device at one end of a path: its server's position, and its id.
type End = (usize, PhysicalDeviceId);

#[derive(Debug, Default)]
pub(crate) struct PingBlame {
    /// The findings, each with its server's position, or with `None` if it is about the whole job.
    pub findings: Vec<(Option<usize>, Finding)>,
    pub at_fault: BTreeSet<End>,
    /// The devices on a path that fails, where nothing shows which end is faulty.
    pub in_doubt: BTreeSet<End>,
    /// The devices that any ping was sent from or to.
    pub tested: BTreeSet<End>,
}

struct Path {
    fabric: Fabric,
    ends: [End; 2],
}

/// Finds the devices that make pings fail. `results` are in the order of the table's servers.
pub(crate) fn blame_devices(table: &RankTable, results: &[CheckResults]) -> PingBlame {
    let mut blame = PingBlame::default();
    let mut healthy = BTreeSet::new();
    let mut broken = BTreeSet::new();
    let mut failed = Vec::new();
    for (server, result) in results.iter().enumerate() {
        for ping in &result.pings {
            let ends = [(server, ping.from), (ping.to_server, ping.to)];
            blame.tested.extend(ends);
            match (ping.has_passed, ping.is_own_end_healthy) {
                (true, _) => healthy.extend(ends.map(|end| (ping.fabric, end))),
                (false, Some(true)) => healthy.extend([(ping.fabric, ends[0])]),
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
        suspects.retain(|end| !healthy.contains(&(path.fabric, *end)));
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
        let findings = report_devices(table, server, &devices);
        blame.findings.extend(findings.map(|finding| (Some(server), finding)));
    }
    blame.in_doubt.extend(unexplained.iter().flat_map(|path| path.ends));
    blame.findings.extend(report_paths(table, &unexplained).map(|finding| (None, finding)));
    blame
}

fn report_devices(
    table: &RankTable,
    server: usize,
    devices: &BTreeSet<(Fabric, PhysicalDeviceId)>,
) -> impl Iterator<Item = Finding> {
    let all = table.servers[server].devices.len();
    let findings = devices.iter().map(|(fabric, device)| {
        let is_whole = all > 1 && devices.iter().filter(|(own, _)| own == fabric).count() == all;
        let finding = if is_whole {
            PING.failed(format!(
                "this server is faulty: every ping to or from it fails over {fabric}"
            ))
            .with_help("check the server's switch, and the netmask and gateway of its devices")
        } else {
            PING.failed(format!("faulty: every ping to or from the device fails over {fabric}"))
                .with_help("check the device's cable, switch port, netmask and gateway")
        };
        (*device, finding)
    });
    by_device(findings).into_iter()
}

fn report_paths(table: &RankTable, paths: &[Path]) -> impl Iterator<Item = Finding> {
    let mut by_servers = BTreeMap::<_, [BTreeSet<PhysicalDeviceId>; 2]>::new();
    for Path { fabric, ends } in paths {
        let [one, other] = if ends[0] < ends[1] { *ends } else { [ends[1], ends[0]] };
        let [ones, others] = by_servers.entry((*fabric, one.0, other.0)).or_default();
        ones.insert(one.1);
        others.insert(other.1);
    }
    by_servers.into_iter().map(|((fabric, one, other), [ones, others])| {
        let [one, other] = [(one, ones), (other, others)].map(|(server, devices)| {
            format!("{} of {}", numbered("device", devices), brief(&table.servers[server].id))
        });
        PING.failed(format!("pings are lost over {fabric} between {one} and {other}"))
    })
}

/// Finds the servers that make connections fail. A port that any server has reached is taken to be
/// open. A failure at `optional_port` is only a warning.
pub(crate) fn blame_hosts(
    table: &RankTable,
    results: &[CheckResults],
    optional_port: Option<u16>,
) -> Vec<(Option<usize>, Finding)> {
    let by_server = results.iter().enumerate();
    let dials =
        by_server.flat_map(|(from, result)| result.dials.iter().map(move |dial| (from, dial)));
    let connected = dials.clone().filter(|(_, dial)| dial.fault.is_none());
    let reached: BTreeSet<_> = connected.map(|(_, dial)| dial.address).collect();
    let mut findings = Vec::new();
    let mut unreached = BTreeMap::<_, (Vec<String>, &str)>::new();
    for (from, dial) in dials.clone() {
        let Some(fault) = &dial.fault else { continue };
        if reached.contains(&dial.address) {
            let message = format!(
                "this server cannot connect to {}, but other servers can: {fault}",
                dial.address
            );
            findings.push((Some(from), dial_finding(dial.address, optional_port, message)));
        } else {
            let entry = unreached.entry((dial.to_server, dial.address));
            let (callers, _) = entry.or_insert((Vec::new(), fault));
            callers.push(brief(&table.servers[from].id));
        }
    }
    for ((server, address), (callers, fault)) in unreached {
        let message =
            format!("{} cannot connect to this server at {address}: {fault}", list(callers, 4));
        findings.push((Some(server), dial_finding(address, optional_port, message)));
    }
    if findings.is_empty() && !reached.is_empty() {
        let made = count(dials.count(), "TCP connection");
        findings.push((None, HOSTS_CONNECT.passed(format!("{made} made"))));
    }
    findings
}

fn dial_finding(address: SocketAddr, optional_port: Option<u16>, message: String) -> Finding {
    if optional_port == Some(address.port()) {
        return HOSTS_CONNECT.warning(message);
    }
    HOSTS_CONNECT.failed(message)
}
