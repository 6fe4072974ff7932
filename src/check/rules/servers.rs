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
    demand: "server_count, if present, must equal the number of servers.",
    why: "HCCL compares the count with the list. In the lab form, the server_num values of the \
          groups must add up to the number of different server ids.",
    cure: "correct the count, or the list",
    example: Example::swap(V1_0, r#""server_count": "3""#, r#""server_count": "2""#),
};

const SERVER_ID_LENGTH: Rule = Rule {
    name: "server-id-length",
    severity: Error,
    demand: "A server_id must have 1 to 64 bytes.",
    why: "The id can be any text. HCCL counts bytes, and a Chinese character is three bytes.",
    cure: "use the server's address or a short name",
    example: Example::swap(V1_0, r#""server_id": """#, r#""server_id": "10.0.0.2""#),
};

const SERVER_ID_UNIQUE: Rule = Rule {
    name: "server-id-unique",
    severity: Error,
    demand: "Two servers must not have the same id.",
    why: "HCCL uses server_id to find out which devices are on the same server. In 1.1, HCCL uses \
          node_addr.",
    cure: "use a different id for each server, or put all devices of a server in one entry",
    example: Example::swap(V1_0, r#""server_id": "10.0.0.1""#, r#""server_id": "10.0.0.2""#),
};

pub(in crate::check) const PADDED_ID: Rule = Rule {
    name: "padded-id",
    severity: Warning,
    demand: "A server_id should not begin or end with white space.",
    why: "HCCL removes the white space in one part of its code, but not in another. With 8 devices \
          per server, HCCL then finds no network interface and rejects the table.",
    cure: "remove the white space",
    example: Example::swap(V1_0, r#""server_id": "10.0.0.2 ""#, r#""server_id": "10.0.0.2""#),
};

const PLACEHOLDER_ID: Rule = Rule {
    name: "placeholder-id",
    severity: Warning,
    demand: "In a table with several servers, no server_id should be a placeholder from a manual.",
    why: "HCCL accepts any text. But launchers and MindIE use the id to find their own entry and \
          the other servers. A placeholder also suggests that the other addresses were copied from \
          the manual.",
    cure: "write the server's address",
    example: Example::swap(V1_0, r#""server_id": "10.*.*.*""#, r#""server_id": "10.0.0.2""#),
};

const HOST_IP_DUPLICATE: Rule = Rule {
    name: "host-ip-duplicate",
    severity: Warning,
    demand: "Two servers should not have the same host_ip.",
    why: "Either an entry was copied, or one machine is listed as two servers. The devices of that \
          machine then communicate over the network instead of their direct links. MindCluster \
          lists two pods on one machine in this way, and ranktable does not report that case.",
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
            let message =
                || format!("server_id {} begins or ends with white space", quoted(&id.value));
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
                words("the servers' addresses mix IPv4 and IPv6")
                    .see(first, "the first address is of the other family")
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
