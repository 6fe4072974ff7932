//! Servers' ids and host addresses.

use foldhash::{HashMap, HashMapExt};
use itertools::Itertools;

use super::addresses::{IP_FAMILY, is_placeholder};
use crate::check::cluster::{Cluster, Located, Text};
use crate::check::example::{Example, V1_0, V1_2};
use crate::check::fields::Field;
use crate::check::findings::{Findings, words};
use crate::check::rule::Rule;
use crate::check::severity::Severity::{Error, Warning};
use crate::format::{Document, Edit, Node};
use crate::table::Form;
use crate::text::quoted;

pub(in crate::check) const RULES: &[&Rule] = &[
    &SERVER_COUNT,
    &SERVER_ID_LENGTH,
    &SERVER_ID_UNIQUE,
    &PADDED_ID,
    &PLACEHOLDER_ID,
    &HOST_IP_DUPLICATE,
];

pub(in crate::check) const SERVER_COUNT: Rule = Rule {
    name: "server-count",
    severity: Error,
    demand: "server_count, if present, is the number of servers.",
    why: "HCCL compares the two. In the lab form the groups' server_num must add up to the number \
          of different server ids.",
    cure: "correct the count, or the list",
    example: Example::swap(V1_0, r#""server_count": "3""#, r#""server_count": "2""#),
};

const SERVER_ID_LENGTH: Rule = Rule {
    name: "server-id-length",
    severity: Error,
    demand: "A server_id has 1 to 64 bytes.",
    why: "Any text will do, but HCCL counts bytes, and a Chinese character takes three.",
    cure: "use the host's address or a short name",
    example: Example::swap(V1_0, r#""server_id": """#, r#""server_id": "10.0.0.2""#),
};

const SERVER_ID_UNIQUE: Rule = Rule {
    name: "server-id-unique",
    severity: Error,
    demand: "No two servers have one id.",
    why: "HCCL tells by server_id, or by node_addr in 1.1, which devices share a machine.",
    cure: "give each server its own id, or put the devices of one machine in one entry",
    example: Example::swap(V1_0, r#""server_id": "10.0.0.1""#, r#""server_id": "10.0.0.2""#),
};

pub(in crate::check) const PADDED_ID: Rule = Rule {
    name: "padded-id",
    severity: Warning,
    demand: "A server_id has no white space at its ends.",
    why: "HCCL trims the id in one place and not in another. With 8 devices a server it then finds \
          no network interface and refuses the table.",
    cure: "remove the white space",
    example: Example::swap(V1_0, r#""server_id": "10.0.0.2 ""#, r#""server_id": "10.0.0.2""#),
};

const PLACEHOLDER_ID: Rule = Rule {
    name: "placeholder-id",
    severity: Warning,
    demand: "In a table of several servers, no server_id is a manual's placeholder.",
    why: "HCCL takes any text. But launchers and MindIE find their own entry and each other by it, \
          and a placeholder here suggests that the other addresses are the manual's too.",
    cure: "write the host's address",
    example: Example::swap(V1_0, r#""server_id": "10.*.*.*""#, r#""server_id": "10.0.0.2""#),
};

const HOST_IP_DUPLICATE: Rule = Rule {
    name: "host-ip-duplicate",
    severity: Warning,
    demand: "No two servers have one host_ip.",
    why: "Either an entry was copied, or one machine is described as two servers, whose devices \
          then talk over the network instead of their own links. MindCluster does that for two \
          pods on a node, which is not reported.",
    cure: "correct the address, or join the two entries",
    example: Example::swap(V1_2, r#""host_ip": "10.0.0.2""#, r#""host_ip": "10.0.0.3""#),
};

impl<'d> Field<'d> {
    pub fn server_id(self, findings: &mut Findings) -> Option<Text<'d>> {
        let id = self.text(findings)?;
        let length = id.value.len();
        if !(1..=64).contains(&length) {
            let message = || format!("server_id has {length} bytes, but must have 1 to 64");
            findings.at(&SERVER_ID_LENGTH, id.node).cause(length).say(message);
        } else if id.value.trim().len() < length {
            let message = || format!("server_id {} has white space at an end", quoted(&id.value));
            findings.at(&PADDED_ID, id.node).cause(()).fix(trim_edit(id.node)).say(message);
        }
        Some(id)
    }
}

fn trim_edit(id: Node) -> Option<Edit> {
    let text = id.as_str()?;
    (1..text.len()).contains(&text.trim().len()).then(|| Edit::string(id.span(), text.trim()))
}

/// The edits that trim server ids. Super pods and clusters refer to a server by its id, so an id is
/// trimmed everywhere or nowhere. Two ids that would become equal are not trimmed.
pub(in crate::check) fn trim_ids(document: &Document) -> impl Iterator<Item = Edit> {
    let ids = document.nodes().filter_map(|node| node.get("server_id"));
    let alike = ids.into_group_map_by(|id| id.text().trim().to_owned()).into_values();
    alike.filter(|ids| ids.iter().map(|id| id.text()).all_equal()).flatten().filter_map(trim_edit)
}

pub(in crate::check) fn check(cluster: &Cluster, findings: &mut Findings) {
    if cluster.servers.len() > 1 {
        check_ids(cluster, findings);
        check_host_addresses(cluster, findings);
    }
}

fn check_ids(cluster: &Cluster, findings: &mut Findings) {
    let mut seen = HashMap::with_capacity(cluster.servers.len());
    for id in cluster.servers.iter().filter_map(|server| server.id.as_ref()) {
        let first = *seen.entry(&id.value).or_insert(id.node);
        if first.span() != id.node.span() && !id.value.is_empty() {
            findings.at(&SERVER_ID_UNIQUE, id.node).cause(&id.value).say(|| {
                words(format!("two servers have the id {}", quoted(&id.value)))
                    .see(first, "first used here")
            });
        } else if cluster.form != Form::V1_1 && is_placeholder(&id.value) {
            let message = || format!("server_id {} looks like a placeholder", quoted(&id.value));
            findings.at(&PLACEHOLDER_ID, id.node).cause(()).say(message);
        }
    }
}

fn check_host_addresses(cluster: &Cluster, findings: &mut Findings) {
    let mut seen = HashMap::default();
    let mut first_host = None;
    for server in &cluster.servers {
        let Some(Located { value: Some(address), node }) = server.host_ip else { continue };
        let (family, first) = *first_host.get_or_insert((address.is_ipv4(), node));
        if address.is_ipv4() != family {
            findings.at(&IP_FAMILY, node).cause("host").say(|| {
                words("the hosts' addresses mix IPv4 and IPv6")
                    .see(first, "the first is of the other family")
            });
        }
        let container = server.node.get("container_ip").map(|container| container.text());
        let (first, first_container) = seen.entry(address).or_insert((node, container.clone()));
        let are_two_pods = container != *first_container;
        if first.span() != node.span() && !are_two_pods && cluster.form != Form::V1_1 {
            findings.at(&HOST_IP_DUPLICATE, node).cause(address).say(|| {
                words(format!("two servers have the host_ip {address}"))
                    .see(*first, "first used here")
            });
        }
    }
}
