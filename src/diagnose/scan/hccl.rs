//! Reads HCCL's lines, which say who a process is and which peer it waits for.

use super::line::{after, field, number_after, stamp_in};
use crate::event::{Fact, Peer, PeerFault};
use crate::table::{PhysicalDeviceId, RankId};

/// Adds a line's facts to the list. A reader returns `None` at the first part that the line lacks.
type FactReader = fn(&str, &mut Vec<Fact>) -> Option<()>;

/// The readers of info lines. Each reader gets the lines that have its words.
pub(super) const INFO_READERS: &[(&str, FactReader)] = &[
    ("hcclCommInitInfo", identity),
    ("SetupAgent", identity),
    ("Entry-HcclCommInit", identity),
    ("hcom init by", identity),
    ("Inner success", set_up),
    ("TLS SWITCH", tls_switch),
    ("] status[", heartbeat),
];

pub(super) const ERROR_READERS: &[(&str, FactReader)] = &[
    ("Init failed, return", identity),
    ("hcom init failed, rankNum", identity),
    ("Cluster Exception Location", heartbeat_report),
    ("], Heartbeat Lost Occurred", heartbeat_report),
    ("remote rank", wait),
    ("Waiting peer rank", wait),
    ("Remote rank", wait),
    ("rankSize[", failed_group),
    ("tag[", tag),
    ("opData information", collective),
    ("| time out |", link_row),
    ("| no connect |", link_row),
    ("remoteUserrank[", failed_link),
    ("dstRank (server", detected_link),
    ("Failed to connect agent", unconnected_ranks),
    ("List of unconnected ranks", unconnected_ranks),
    ("cqe err", transfer),
    ("Peer information", transfer),
    ("check fail", own_value),
    ("inconsistent between ranks", own_value),
    ("rankList for enabled tls", tls_lists),
    ("is timed out. It may exit", lost_node),
];

/// The facts in a line, each with the position of the words that gave it.
pub(super) fn facts(text: &str) -> Vec<(Fact, usize)> {
    let mut found = Vec::new();
    for (words, read) in INFO_READERS.iter().chain(ERROR_READERS) {
        // `contains` is several times faster than `find`, and most lines have none of the words.
        if text.contains(words)
            && let Some(position) = text.find(words)
        {
            let mut facts = Vec::new();
            read(text, &mut facts);
            found.extend(facts.into_iter().map(|fact| (fact, position)));
        }
    }
    found
}

fn first_number(text: &str, keys: &[&str]) -> Option<u32> {
    keys.iter().find_map(|key| number_after(text, key))
}

/// A server's name or an address, without the `%eth0` that HCCL adds.
fn server(text: &str) -> String {
    text.split('%').next().unwrap_or(text).trim().to_owned()
}

/// Parses `10.0.0.1/3`.
fn place(text: &str) -> Option<Peer> {
    let (name, device) = text.rsplit_once('/')?;
    Some(Peer::Place { server: server(name), device: PhysicalDeviceId(device.parse().ok()?) })
}

/// Parses `10.0.0.1, device ID 3`.
fn worded_place(text: &str) -> Option<Peer> {
    let (name, rest) = text.split_once(',')?;
    let device = PhysicalDeviceId(number_after(rest, "device ID")?);
    Some(Peer::Place { server: server(name), device })
}

/// Parses `serverId[10.0.0.1], deviceId[3]`.
fn keyed_place(text: &str, key: &str) -> Option<Peer> {
    let device = PhysicalDeviceId(field(text, "deviceId[")?.parse().ok()?);
    Some(Peer::Place { server: server(field(text, key)?), device })
}

fn report(facts: &mut Vec<Fact>, peer: Peer, fault: PeerFault) -> Option<()> {
    facts.push(Fact::PeerReport { peer, fault });
    Some(())
}

fn identity(text: &str, facts: &mut Vec<Fact>) -> Option<()> {
    let own_server = field(text, "serverId[").or_else(|| field(text, "server["));
    facts.extend(own_server.map(server).map(Fact::Server));
    let device = first_number(text, &["phydevId[", " device["]);
    facts.extend(device.map(PhysicalDeviceId).map(Fact::Device));
    facts.extend(first_number(text, &["logicDevId[", "deviceLogicId["]).map(Fact::UserDevice));
    facts.extend(field(text, "deviceIp[").map(server).map(Fact::DeviceAddress));
    let group = field(text, "identifier[").unwrap_or("hccl_world_group").to_owned();
    let size = first_number(text, &["totalRanks[", "rankNum[", "ranks["])?;
    facts.push(Fact::Member { group, rank: first_number(text, &[" rank[", ",rank["])?, size });
    Some(())
}

fn set_up(_: &str, facts: &mut Vec<Fact>) -> Option<()> {
    facts.push(Fact::SetUp);
    Some(())
}

fn tls_switch(text: &str, facts: &mut Vec<Fact>) -> Option<()> {
    facts.push(Fact::Tls(number_after(text, "TLS SWITCH (")? != 0));
    Some(())
}

/// Reads a heartbeat event. An event about a failed transfer names its reporter, so it is skipped.
fn heartbeat(text: &str, facts: &mut Vec<Fact>) -> Option<()> {
    let (before, status) = text.split_once("] status[")?;
    let fault = match status.split_once(']')?.0 {
        "LOST" => PeerFault::Lost,
        "STUCK" => PeerFault::Stuck,
        _ => return None,
    };
    report(facts, place(before.rsplit_once('[')?.1)?, fault)
}

fn heartbeat_report(text: &str, facts: &mut Vec<Fact>) -> Option<()> {
    let faults =
        [("Heartbeat Lost Occurred", PeerFault::Lost), ("Stuck Occurred", PeerFault::Stuck)];
    let (_, fault) = faults.into_iter().find(|(words, _)| text.contains(words))?;
    let located = field(text, "Location[IP/ID]").and_then(place);
    report(facts, located.or_else(|| keyed_place(text, "serverId["))?, fault)
}

fn wait(text: &str, facts: &mut Vec<Fact>) -> Option<()> {
    // In a report of a mismatch, "remote rank 4224" is a value and not a rank.
    if text.contains("inconsistent") {
        return None;
    }
    let rank = first_number(text, &["Waiting peer rank", "remote rank", "Remote rank"])?;
    report(facts, Peer::InGroup(rank), PeerFault::Awaited)
}

fn failed_group(text: &str, facts: &mut Vec<Fact>) -> Option<()> {
    let group = field(text, "group:")?.to_owned();
    let rank = number_after(text, "rankId[")?;
    let size = number_after(text, "rankSize[")?;
    facts.extend([Fact::FailedIn(group.clone()), Fact::Member { group, rank, size }]);
    Some(())
}

fn tag(text: &str, facts: &mut Vec<Fact>) -> Option<()> {
    let failures = ["Task run failed", "Notify register", "Transport init error"];
    if failures.iter().any(|words| text.contains(words)) {
        facts.push(Fact::Tag(field(text, "tag[")?.to_owned()));
    }
    Some(())
}

fn collective(text: &str, facts: &mut Vec<Fact>) -> Option<()> {
    let began = after(text, "timeStamp").and_then(stamp_in);
    let arguments = format!("{} of {}", field(text, "count[")?, field(text, "dataType[")?);
    facts.push(Fact::Collective { began, arguments });
    Some(())
}

/// Reads `| 192.0.2.199(0) | 16666 | ...`. The address is not used: for a link inside a server, no
/// table has it.
fn link_row(text: &str, facts: &mut Vec<Fact>) -> Option<()> {
    let switches = [("DISABLE", false), ("ENABLE", true)];
    let switch = switches.into_iter().find(|(word, _)| text.contains(word));
    facts.extend(switch.map(|(_, is_on)| Fact::Tls(is_on)));
    let rank = number_after(text.split_once('|')?.1, "(")?;
    report(facts, Peer::InGroup(rank), PeerFault::Unreachable)
}

fn failed_link(text: &str, facts: &mut Vec<Fact>) -> Option<()> {
    if let Some(Peer::Place { server, device }) = field(text, "localIpAddr[").and_then(place) {
        facts.extend([Fact::Server(server), Fact::Device(device)]);
    }
    let placed = field(text, "remoteIpAddr[").and_then(place);
    let peer = placed.or_else(|| number_after(text, "remoteUserrank[").map(Peer::InGroup))?;
    report(facts, peer, PeerFault::Unreachable)
}

/// Reads a failed link, if it starts at this rank. Any rank may print the line about two others.
fn detected_link(text: &str, facts: &mut Vec<Fact>) -> Option<()> {
    let source = worded_place(after(text, "srcRank (server")?)?;
    if worded_place(after(text, "This node (server")?)? != source {
        return None;
    }
    report(facts, worded_place(after(text, "dstRank (server")?)?, PeerFault::Unreachable)
}

fn unconnected_ranks(text: &str, facts: &mut Vec<Fact>) -> Option<()> {
    let list = after(text, "connect agent").or_else(|| after(text, "unconnected ranks"))?;
    let (list, _) = list.trim_start_matches(['"', '[']).split_once(']')?;
    for rank in list.split(',').filter_map(|rank| rank.trim().parse().ok()) {
        report(facts, Peer::InGroup(rank), PeerFault::Absent);
    }
    Some(())
}

fn transfer(text: &str, facts: &mut Vec<Fact>) -> Option<()> {
    let peer = if let Some(remote) = after(text, "remoteIP{") {
        let address = || field(remote, "deviceIp[").map(server).map(Peer::Address);
        keyed_place(remote, "server[").or_else(address)?
    } else if let Some(remote) = after(text, "Peer information: server") {
        worded_place(remote)?
    } else {
        Peer::Address(server(field(text, " ip:")?))
    };
    report(facts, peer, PeerFault::TransferFailed)
}

fn own_value(text: &str, facts: &mut Vec<Fact>) -> Option<()> {
    let keys = [" local[", " local [", " local rank ", " local end "];
    let value = keys.iter().find_map(|key| after(text, key))?.split([']', ',']).next()?;
    facts.push(Fact::OwnValue(value.trim().chars().take(64).collect()));
    Some(())
}

/// Reads `enabled tls:[A/0]; rankList for disabled tls:[A/1,2];[B/0,1,2];`.
fn tls_lists(text: &str, facts: &mut Vec<Fact>) -> Option<()> {
    let lists = [tls_list(text, "for enabled tls"), tls_list(text, "for disabled tls")];
    let fewest = lists.iter().map(Vec::len).min()?;
    for peer in lists.into_iter().filter(|list| list.len() == fewest).flatten() {
        report(facts, peer, PeerFault::OddTls);
    }
    Some(())
}

fn tls_list(text: &str, key: &str) -> Vec<Peer> {
    let rest = after(text, key).unwrap_or_default();
    let entries = rest.split("rankList").next().unwrap_or_default().split(['[', ']']);
    let mut places = Vec::new();
    for (name, devices) in entries.filter_map(|entry| entry.split_once('/')) {
        places.extend(devices.split(',').filter_map(|device| place(&format!("{name}/{device}"))));
    }
    places
}

/// Reads the line in which MindSpore's scheduler reports a lost worker.
fn lost_node(text: &str, facts: &mut Vec<Fact>) -> Option<()> {
    report(facts, Peer::Rank(RankId(number_after(text, "The node")?)), PeerFault::Lost)
}
