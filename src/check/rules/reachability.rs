//! Which devices and hosts must have an address, so that the ranks can reach each other.

use crate::check::cluster::{Cluster, DeviceEntry, DeviceIp, ServerEntry};
use crate::check::example::{Example, V1_0};
use crate::check::fields::WRONG_TYPE;
use crate::check::findings::{Findings, words};
use crate::check::rule::Rule;
use crate::check::severity::Severity::{Error, Warning};
use crate::table::{Chip, Chips, Form};
use crate::text::{numbered, ranges};

pub(in crate::check) const RULES: &[&Rule] =
    &[&DEVICE_IP_REQUIRED, &NO_DEVICE_IP, &HOST_IP_REQUIRED, &NIC_LAYOUT];

const DEVICE_IP_REQUIRED: Rule = Rule {
    name: "device-ip-required",
    severity: Error,
    demand: "In a table with several servers, each device must have a device_ip.",
    why: "On 910B, HCCL requires an address. On 910 and 310P, HCCL requires the key unless the \
          server has a host_ip, and the value may be empty. On 910_93, HCCL does not require the \
          key. A table with one server needs no device_ip, unless HCCL_INTRA_ROCE_ENABLE=1 is set. \
          With that setting, the rule for 910 also applies to 910_93.",
    cure: "add the address that `hccn_tool -i N -ip -g` prints for device N",
    example: Example::swap(V1_0, r#""device_ip": """#, r#""device_ip": "10.1.0.4""#)
        .on(Chip::Ascend910B),
};

const NO_DEVICE_IP: Rule = Rule {
    name: "no-device-ip",
    severity: Warning,
    demand: "In a table with several servers, every device should have an address.",
    why: "On some chips HCCL accepts a device without an address, but the job times out later. The \
          job still works if the traffic goes through the servers' own network interfaces, or if \
          all servers are in one A3 super pod.",
    cure: DEVICE_IP_REQUIRED.cure,
    example: Example::swap(V1_0, r#""device_ip": """#, r#""device_ip": "10.1.0.4""#)
        .on(Chip::Ascend910),
};

const HOST_IP_REQUIRED: Rule = Rule {
    name: "host-ip-required",
    severity: Error,
    demand: "If traffic goes through the servers' own network interfaces, every server must have a \
             host_ip.",
    why: "HCCL uses those interfaces in two cases: rank 0 has a host_ip and no device_ip, or a \
          device has \"net_position\": \"host\".",
    cure: "add a host_ip to every server, or add a device_ip to every device",
    example: Example::swap(V1_0, r#""rank_id": "3", "net_position": "host""#, r#""rank_id": "3""#),
};

const NIC_LAYOUT: Rule = Rule {
    name: "nic-layout",
    severity: Error,
    demand: "On servers with 8 devices, the same devices must have an address on every server.",
    why: "HCCL can route a server's traffic through only some of its devices. The number of those \
          devices must not be 0, and must divide the number of ranks. Every server must use the \
          same device ids. On a server with a host_ip, all 8 devices count.",
    cure: "add the address of every device",
    example: Example::without_addresses(&[&[0, 1, 2, 3, 4, 5, 6, 7], &[0, 1, 2, 3, 4, 5, 6, 7]])
        .on(Chip::Ascend910),
};

pub(in crate::check) fn check(cluster: &Cluster, findings: &mut Findings) {
    let is_server_list = matches!(cluster.form, Form::V1_0 | Form::V1_2);
    let rank_zero =
        cluster.devices.iter().position(|device| device.rank.is_some_and(|rank| rank.value == 0));
    let by_rank_zero = rank_zero
        .filter(|index| is_server_list && !cluster.devices[*index].ip.is_seen_by_hccl())
        .and_then(|index| cluster.server_of(index).host_ip);
    let by_position =
        cluster.devices.iter().find_map(|device| device.setting(|settings| settings.uses_host_nic));
    let reason = if let Some(position) = by_position {
        Some((position, "this device uses its server's interface"))
    } else if let Some(host_ip) = by_rank_zero {
        Some((host_ip.node, "rank 0 has this host_ip and no device_ip"))
    } else if cluster.form == Form::V1_1 {
        // In 1.1, either every node has an address or none has.
        cluster
            .servers
            .iter()
            .find_map(|server| Some((server.host_ip?.node, "this server has an address")))
    } else {
        None
    };
    if let Some((place, label)) = reason {
        for server in cluster.servers.iter().filter(|server| server.host_ip.is_none()) {
            findings.at(&HOST_IP_REQUIRED, server.node).missing("host_ip").cause(()).say(|| {
                let name = server.name();
                words(format!(
                    "server {name} has no host_ip, but the traffic goes through the \
                     servers' own network interfaces"
                ))
                .see(place, label)
            });
        }
    } else {
        let servers = cluster.servers.iter();
        let entries = servers.map(|server| (server.node, server.host_ip.map(|ip| ip.node)));
        super::settings::check_all_or_none("host_ip", entries, findings);
    }
    if cluster.form == Form::V1_1 {
        return;
    }
    let in_one_pod = if cluster.super_pods == Some(1) { Chips::A3 } else { Chips::NONE };
    let needs_address = if reason.is_some() { Chips::NONE } else { !in_one_pod };
    for (server, devices) in cluster.iter() {
        for device in devices {
            check_device(cluster, server, device, needs_address, findings);
        }
    }
    if by_rank_zero.is_none() && cluster.is_whole && !findings.is_partial {
        check_nic_layout(cluster, !in_one_pod, findings);
    }
}

#[inline]
fn check_device(
    cluster: &Cluster,
    server: &ServerEntry,
    device: &DeviceEntry,
    needs_address: Chips,
    findings: &mut Findings,
) {
    let (place, is_string) = match device.ip {
        DeviceIp::Given(_) | DeviceIp::Unread(_) | DeviceIp::Faulty => return,
        DeviceIp::Absent => (device.node, false),
        DeviceIp::Empty(node) => (node, true),
        DeviceIp::WrongType(node) => (node, false),
    };
    let is_alone = cluster.servers.len() == 1;
    let has_key_or_host_ip = is_string || server.host_ip.is_some();
    let refusing = match cluster.form {
        Form::V1_0 | Form::V1_2 if is_alone => Chips::NONE,
        Form::V1_0 | Form::V1_2 if has_key_or_host_ip => Chips::A2,
        Form::V1_0 | Form::V1_2 => !Chips::A3,
        _ => Chips::NONE,
    };
    if let DeviceIp::WrongType(node) = device.ip {
        let refusing = if is_alone && !has_key_or_host_ip { Chips::ALL } else { refusing };
        return findings.at(&WRONG_TYPE, node).refused_on(refusing).cause("device_ip").say(|| {
            words(format!("device_ip is {}, but must be a string", node.kind().described()))
                .help("write the device's address in quotes, or leave the key out")
        });
    }
    if is_alone {
        return;
    }
    let switch_note = if refusing == !Chips::A3 {
        "; with HCCL_INTRA_ROCE_ENABLE=1, HCCL rejects this on 910_93 too"
    } else {
        ""
    };
    let fault = "has no address, in a table of several servers";
    let message = || format!("a device of server {} {fault}", server.name());
    if !refusing.is_empty() {
        let draft = findings.at(&DEVICE_IP_REQUIRED, place).limit_of(refusing);
        draft.missing_if(!is_string, "device_ip").cause(()).say(message);
    }
    let draft = findings.at(&NO_DEVICE_IP, place).warning_on(needs_address & !refusing);
    draft
        .missing_if(!is_string, "device_ip")
        .cause(())
        .say(|| words(message()).help(format!("{}{switch_note}", NO_DEVICE_IP.cure)));
}

/// A bit for the id of each device that has an address.
fn addressed(devices: &[DeviceEntry]) -> u64 {
    let with_address = devices.iter().filter(|device| device.ip.is_seen_by_hccl());
    with_address.filter_map(|device| device.id).fold(0, |bits, id| bits | 1 << id.value.min(63))
}

fn check_nic_layout(cluster: &Cluster, chips: Chips, findings: &mut Findings) {
    let total = cluster.devices.len();
    if cluster.servers.len() < 2 || total != cluster.servers.len() * 8 {
        return;
    }

    let ids_of = |bits: u64| (0..u64::BITS).filter(move |id| bits >> id & 1 == 1);
    let mut layouts = cluster
        .iter()
        .map(|(server, devices)| (server, addressed(devices)))
        .filter(|(_, bits)| *bits != 0);
    let first = layouts.next();
    let other = layouts.find(|(_, bits)| Some(*bits) != first.map(|(_, bits)| bits));
    let uses_host = |device: &DeviceEntry| device.setting(|own| own.uses_host_nic).is_some();
    let checked =
        cluster.iter().filter(|(_, devices)| devices.len() == 8 && !devices.iter().all(uses_host));
    let mut ids = checked.clone().filter_map(|(server, _)| server.id.as_ref());
    if let Some(id) =
        ids.find(|id| ![id.value.len(), 0].contains(&id.value.trim_matches(' ').len()))
    {
        return findings.at(&NIC_LAYOUT, id.node).limit_of(chips).say(|| {
            words("HCCL finds no device on this server, because the id begins or ends with a space")
                .help("remove the spaces, or run `ranktable validate --fix`")
        });
    }
    // In 1.0 and 1.2 the 910B rejects each missing address, so this report would add nothing.
    let chips =
        if matches!(cluster.form, Form::V1_0 | Form::V1_2) { chips & !Chips::A2 } else { chips };
    for (server, devices) in checked {
        let amount = devices.iter().filter(|device| device.ip.is_seen_by_hccl()).count();
        if amount == 8 || server.host_ip.is_some() {
            continue;
        }
        let own = addressed(devices);
        let name = server.name();
        let differing = [other, first].into_iter().flatten().find(|(_, bits)| *bits != own);
        let mut place = server.list;
        let message = if amount == 0 {
            format!("HCCL finds no device with an address on server {name}")
        } else if !total.is_multiple_of(amount) {
            format!(
                "server {name} has addresses on {amount} devices, but the {total} ranks are not a \
                 multiple of {amount}"
            )
        } else if let Some((peer, bits)) = differing {
            place = peer.list;
            let theirs = numbered("device", ids_of(bits));
            let ours = ranges(ids_of(own));
            format!(
                "server {} has addresses on {theirs}, but server {name} has addresses on {ours}",
                peer.name()
            )
        } else {
            continue;
        };
        return findings.at(&NIC_LAYOUT, place).limit_of(chips).say(|| message);
    }
}
