//! Backup links, on which an A3 device borrows the network port of the other die of its NPU.

use std::net::IpAddr;

use foldhash::HashMap;

use super::addresses::device_address;
use crate::check::cluster::{Cluster, DeviceIp};
use crate::check::example::{Example, ONE_SERVER, V1_0};
use crate::check::fields::Field;
use crate::check::findings::{Condition, Findings, words};
use crate::check::rule::Rule;
use crate::check::severity::Severity::Error;
use crate::format::Node;
use crate::table::{Chips, parse_address};

pub(in crate::check) const RULES: &[&Rule] =
    &[&BACKUP_IP_UNIQUE, &BACKUP_IP_SELF, &BACKUP_IP_PAIR, &BACKUP_PORT_CLASH];

const PAIR_CURE: &str = "write the device_ip of the other die of the same NPU; devices 2n and \
                         2n+1 are the two dies of one NPU";

const BACKUP_IP_UNIQUE: Rule = Rule {
    name: "backup-ip-unique",
    severity: Error,
    demand: "A backup address must not be used twice.",
    why: "Each die is the backup of one other die. HCCL checks backup links only on 910_93, and \
          only if HCCL_OP_RETRY_ENABLE is on between super pods. That is not the default, so \
          `validate` reports mistakes in backup links as warnings.",
    cure: PAIR_CURE,
    example: Example::at(
        ONE_SERVER,
        r#""60001""#,
        r#""60001", "backup_device_ip": "10.1.0.1,10.1.0.1""#,
        r#""60001", "backup_device_ip": "10.1.0.1""#,
    ),
};

const BACKUP_IP_SELF: Rule = Rule {
    name: "backup-ip-self",
    severity: Error,
    demand: "A device's backup address must not be its own address.",
    why: "A network port cannot be its own backup. HCCL checks this only with \
          HCCL_OP_RETRY_ENABLE.",
    cure: PAIR_CURE,
    example: Example::at(
        V1_0,
        r#""rank_id": "3""#,
        r#""rank_id": "3", "backup_device_ip": "10.1.0.4""#,
        r#""rank_id": "3", "backup_device_ip": "10.1.0.3""#,
    ),
};

const BACKUP_IP_PAIR: Rule = Rule {
    name: "backup-ip-pair",
    severity: Error,
    demand: "A backup address that is in the table must belong to the other die of the same NPU.",
    why: "Only the two dies of one NPU have a backup link. HCCL checks this only with \
          HCCL_OP_RETRY_ENABLE.",
    cure: PAIR_CURE,
    example: Example::at(
        V1_0,
        r#""rank_id": "3""#,
        r#""rank_id": "3", "backup_device_ip": "10.1.0.1""#,
        r#""rank_id": "3", "backup_device_ip": "10.1.0.3""#,
    ),
};

const BACKUP_PORT_CLASH: Rule = Rule {
    name: "backup-port-clash",
    severity: Error,
    demand: "backup_device_port must differ from the other die's device_port.",
    why: "Both ports are opened on the address of the other die. HCCL checks this only with \
          HCCL_OP_RETRY_ENABLE.",
    cure: "use another port, such as 16667",
    example: Example::at(
        ONE_SERVER,
        r#""60001""#,
        r#""60001", "backup_device_ip": "10.1.0.1", "backup_device_port": "16666""#,
        r#""60001", "backup_device_ip": "10.1.0.1", "backup_device_port": "16667""#,
    ),
};

const WITH_RETRY: Condition = Condition {
    checked_on: Chips::NONE,
    remark: "HCCL checks backup links only on 910_93, if HCCL_OP_RETRY_ENABLE is on between super pods",
};

pub(in crate::check) fn check(cluster: &Cluster, findings: &mut Findings) {
    let devices = cluster.devices.iter().enumerate();
    let links = devices.filter_map(|(index, device)| Some((index, device.settings.as_deref()?)));
    let mut links = links.filter(|(_, settings)| settings.backup_ip.is_some()).peekable();
    if links.peek().is_none() {
        return;
    }
    let owners = owners(cluster);
    let mut seen = HashMap::default();
    findings.within(WITH_RETRY, |findings| {
        for (index, settings) in links {
            let ip = Field { key: "backup_device_ip", value: settings.backup_ip }.text(findings);
            let Some(ip) = ip.filter(|ip| !ip.value.is_empty()) else { continue };
            let port =
                Field { key: "backup_device_port", value: settings.backup_port }.port(findings);
            for part in ip.value.split_terminator(',') {
                let Some(address) =
                    device_address("backup_device_ip", part, ip.node, cluster.form, findings)
                else {
                    continue;
                };
                if let Some(first) = seen.insert(address, ip.node) {
                    findings.at(&BACKUP_IP_UNIQUE, ip.node).cause(()).say(|| {
                        words(format!("{address} is used twice as a backup address"))
                            .see(first, "also used here")
                    });
                }
                let Some(&owner) = owners.get(&address) else {
                    let message = "the CANN release of November 2024 rejects a backup_device_ip \
                        that belongs to no device in the table; the release of July 2025 and 8.5 \
                        accept it";
                    super::releases::report(message, ip.node, Chips::A3, findings);
                    continue;
                };
                let owner_port = cluster.devices[owner].setting(|settings| settings.device_port);
                if check_pair(cluster, index, owner, ip.node, findings)
                    && let Some((port, taken)) = port.zip(owner_port)
                    && taken.value == Some(port.value)
                {
                    findings.at(&BACKUP_PORT_CLASH, port.node).cause(()).say(|| {
                        words(format!(
                            "backup_device_port {} is already in use on {address}",
                            port.value
                        ))
                        .see(taken.node, "by this port")
                    });
                }
            }
        }
    });
}

fn owners(cluster: &Cluster) -> HashMap<IpAddr, usize> {
    let mut owners = HashMap::default();
    for (index, device) in cluster.devices.iter().enumerate() {
        if let DeviceIp::Given(node) = device.ip {
            for address in node.text().split(',').filter_map(parse_address) {
                owners.insert(address, index);
            }
        }
    }
    owners
}

/// Whether `owner` is the other die of device `index`. If not, this reports the fault.
fn check_pair(
    cluster: &Cluster,
    index: usize,
    owner: usize,
    place: Node<'_>,
    findings: &mut Findings,
) -> bool {
    let Some((id, owner_id)) = cluster.devices[index].id.zip(cluster.devices[owner].id) else {
        return false;
    };
    let server = cluster.server_of(owner);
    let is_pair = server.devices.contains(&index) && id.value ^ 1 == owner_id.value;
    if index == owner {
        findings
            .at(&BACKUP_IP_SELF, place)
            .cause(())
            .say(|| "the backup address is the device's own address");
    } else if !is_pair {
        findings.at(&BACKUP_IP_PAIR, place).cause(()).say(|| {
            let owner = format!("device {} of server {}", owner_id.value, server.name());
            format!("the backup address of device {} belongs to {owner}", id.value)
        });
    }
    is_pair
}
