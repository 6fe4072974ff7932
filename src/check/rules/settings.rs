//! A device's optional keys: ports and the choice of network.

use foldhash::HashMap;

use crate::check::cluster::{Cluster, Located, Text};
use crate::check::example::{Example, ONE_SERVER};
use crate::check::fields::Field;
use crate::check::findings::{Condition, Findings, words};
use crate::check::rule::Rule;
use crate::check::severity::Severity::{Error, Warning};
use crate::format::Node;
use crate::table::Chips;
use crate::text::quoted;

pub(in crate::check) const RULES: &[&Rule] =
    &[&PORT_RANGE, &RESERVED_PORT, &HOST_PORT_DUPLICATE, &PARTIAL_FIELD, &IGNORED_VALUE];

pub(in crate::check) const PORT_RANGE: Rule = Rule {
    name: "port-range",
    severity: Error,
    demand: "A port must be from 1 to 65535.",
    why: "HCCL rejects 0, which means any port in other programs. HCCL reads device_vnic_port only \
          together with a device_port.",
    cure: "write a port from 1024 to 65535, or leave the key out",
    example: Example::swap(ONE_SERVER, r#""device_port": "0""#, r#""device_port": "16666""#),
};

const RESERVED_PORT: Rule = Rule {
    name: "reserved-port",
    severity: Warning,
    demand: "A port should not be below 1024.",
    why: "Ports below 1024 belong to system services, and only root can bind them.",
    cure: "write a port from 1024 to 65535",
    example: Example::swap(ONE_SERVER, r#""host_port": "80""#, r#""host_port": "60001""#),
};

const HOST_PORT_DUPLICATE: Rule = Rule {
    name: "host-port-duplicate",
    severity: Warning,
    demand: "Each device of a server should have a different host_port.",
    why: "Each rank listens on its host_port. A second rank with the same port fails with EI0019.",
    cure: "use a different host_port for each device of the server",
    example: Example::swap(ONE_SERVER, r#""host_port": "60000""#, r#""host_port": "60001""#),
};

pub(super) const PARTIAL_FIELD: Rule = Rule {
    name: "partial-field",
    severity: Warning,
    demand: "host_ip, device_port and super_device_id should be in all entries or in none.",
    why: "HCCL looks at one entry to turn a feature on or off for the whole job. For device_port, \
          that entry is the last device. A super_device_id also needs a super_pod_list.",
    cure: "add the key everywhere, or remove it everywhere",
    example: Example::swap(
        ONE_SERVER,
        r#""rank_id": "1""#,
        r#""rank_id": "1", "device_port": "16666""#,
    ),
};

pub(in crate::check) const IGNORED_VALUE: Rule = Rule {
    name: "ignored-value",
    severity: Warning,
    demand: "Every setting should have an effect.",
    why: "HCCL ignores a net_protocol other than \"rdma\" or \"tcp\", and a net_position other \
          than \"host\". HCCL reads super pods only in version 1.2.",
    cure: "correct the value, or remove the key",
    example: Example::at(
        ONE_SERVER,
        r#""60001""#,
        r#""60001", "net_protocol": "roce""#,
        r#""60001", "net_protocol": "rdma""#,
    ),
};

const LONE_VNIC_PORT: Condition = Condition {
    checked_on: Chips::NONE,
    remark: "HCCL reads this key only together with a device_port",
};

pub(in crate::check) fn check_port(key: &str, port: Located<u32>, findings: &mut Findings) {
    let Located { value, node } = port;
    if !(1..=65535).contains(&value) {
        findings
            .at(&PORT_RANGE, node)
            .cause(key)
            .say(|| format!("{key} {value} is not from 1 to 65535"));
    } else if value < 1024 {
        findings
            .at(&RESERVED_PORT, node)
            .cause(key)
            .say(|| format!("{key} {value} is a system port"));
    }
}

impl<'d> Field<'d> {
    pub fn port(self, findings: &mut Findings) -> Option<Located<'d, u32>> {
        let port = self.decimal(findings)?;
        check_port(self.key, port, findings);
        Some(port)
    }

    /// Reads a setting, and warns if its value is not one that HCCL knows.
    fn choice(self, known: [&str; 2], findings: &mut Findings) -> Option<Text<'d>> {
        let text = self.text(findings)?;
        if !known.contains(&&*text.value) {
            findings.at(&IGNORED_VALUE, text.node).cause(self.key).say(|| {
                words(format!("{} {} has no effect", self.key, quoted(&text.value)))
                    .help(format!("write \"{}\" or \"{}\", or remove the key", known[0], known[1]))
            });
        }
        Some(text)
    }
}

pub(in crate::check) fn check_vnic_port(port: Field, device_port: Field, findings: &mut Findings) {
    if device_port.value.is_some() {
        port.port(findings);
    } else {
        findings.within(LONE_VNIC_PORT, |findings| port.port(findings));
    }
}

/// The `net_position`, if it sends the device's traffic through its host.
pub(in crate::check) fn read_network<'d>(
    position: Field<'d>,
    protocol: Field<'d>,
    findings: &mut Findings,
) -> Option<Node<'d>> {
    protocol.choice(["rdma", "tcp"], findings);
    let position = position.choice(["host", "device"], findings)?;
    (position.value == "host").then_some(position.node)
}

/// Warns of entries that lack a key which others have. Each item is an object and that key's value
/// in it.
pub(super) fn check_all_or_none<'d>(
    key: &'static str,
    entries: impl Iterator<Item = (Node<'d>, Option<Node<'d>>)> + Clone,
    findings: &mut Findings,
) {
    let Some(first) = entries.clone().find_map(|(_, value)| value) else { return };
    for (object, _) in entries.filter(|(_, value)| value.is_none()) {
        findings.at(&PARTIAL_FIELD, object).missing(key).cause(key).say(|| {
            words(format!("this entry has no {key}, but other entries have the key"))
                .see(first, "such as this entry")
        });
    }
}

pub(in crate::check) fn check(cluster: &Cluster, findings: &mut Findings) {
    let ports = cluster
        .devices
        .iter()
        .map(|device| (device.node, device.setting(|settings| Some(settings.device_port?.node))));
    check_all_or_none("device_port", ports, findings);
    let mut seen = HashMap::default();
    for (server, devices) in cluster.iter() {
        seen.clear();
        for port in
            devices.iter().filter_map(|device| device.setting(|settings| settings.host_port))
        {
            if let Some(first) = seen.insert(port.value, port.node) {
                findings.at(&HOST_PORT_DUPLICATE, port.node).cause(port.value).say(|| {
                    let name = server.name();
                    words(format!("two devices of server {name} have host_port {}", port.value))
                        .see(first, "also used here")
                });
            }
        }
    }
}
