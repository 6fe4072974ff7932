//! vllm-ascend's lists of prefill and decode devices.

use super::header;
use crate::check::cluster::{Cluster, DeviceEntry, DeviceIp, Located, ServerEntry, Settings};
use crate::check::example::{Example, VLLM_PD};
use crate::check::fields::{Shape, always, optional, required};
use crate::check::findings::{Findings, words};
use crate::check::rule::Rule;
use crate::check::rules::{addresses, devices};
use crate::check::severity::Severity::Error;
use crate::format::{Kind, Node};
use crate::table::{Chip, Form};

pub(in crate::check) const RULES: &[&Rule] = &[&PD_CLUSTER_ID];

const PD_CLUSTER_ID: Rule = Rule {
    name: "pd-cluster-id",
    severity: Error,
    demand: "cluster_id must be unique across both lists, and should count from 1.",
    why: "vllm-ascend's connector uses cluster_id to identify each end of a link. A duplicate is \
          an error. Any other numbering than 1 to N is a warning.",
    cure: "number the devices 1 to N: the prefill list first, then the decode list",
    example: Example::swap(VLLM_PD, r#""cluster_id": "1""#, r#""cluster_id": "2""#),
};

const TABLE: Shape<5> = Shape(
    "prefill/decode table",
    [
        optional("version"),
        always("status", "completed"),
        optional("server_count"),
        required("prefill_device_list"),
        required("decode_device_list"),
    ],
);
const ENTRY: Shape<6> = Shape(
    "device",
    [
        required("server_id"),
        required("device_id"),
        required("device_ip"),
        required("cluster_id"),
        optional("super_pod_id"),
        optional("super_device_id"),
    ],
);

/// Reads both lists as one table, with the devices ranked in the order of their `cluster_id`.
pub(super) fn read<'d>(root: Node<'d>, findings: &mut Findings) -> Cluster<'d> {
    let mut cluster = Cluster::new(Form::V1_0, root);
    let Some([version, status, server_count, prefill, decode]) = TABLE.read(root, findings) else {
        return cluster;
    };
    version.text(findings);
    server_count.decimal(findings);
    header::check_status(status.value, findings);
    let mut entries = Vec::new();
    let is_filled = |list: Node| list.items().next().is_some();
    let has_devices = prefill.value.is_some_and(is_filled) || decode.value.is_some_and(is_filled);
    for field in [prefill, decode] {
        // A node with one role is given an empty list for the other role.
        if has_devices
            && field.value.is_some_and(|list| list.kind() == Kind::Array && !is_filled(list))
        {
            continue;
        }
        let list = field.list(findings);
        for node in list.iter().flat_map(|list| list.node.items()) {
            let entry = read_entry(node, findings);
            cluster.is_whole &= entry.is_some();
            entries.extend(entry);
        }
    }
    entries.sort_by_key(|(_, device)| device.rank.map(|id| id.value));
    check_ids(&entries, findings);
    if entries.iter().any(|(server, _)| server.super_pod.is_some()) {
        cluster.form = Form::V1_2;
    }
    cluster.join((0..).zip(entries).map(|(value, (server, device))| {
        let rank = device.rank.map(|id| Located { value, ..id });
        (server, vec![DeviceEntry { rank, ..device }])
    }));
    for (server, devices) in cluster.iter() {
        devices::check_unique(server, devices, findings);
    }
    addresses::check(&cluster, findings);
    cluster
}

/// Reads one device and its server. The device's rank holds its `cluster_id` for now.
fn read_entry<'d>(
    node: Node<'d>,
    findings: &mut Findings,
) -> Option<(ServerEntry<'d>, DeviceEntry<'d>)> {
    let [server_id, device_id, device_ip, cluster_id, pod_id, sdid] = ENTRY.read(node, findings)?;
    let super_pod = pod_id.name(1..=127, findings).map(|id| id.value);
    let server =
        ServerEntry { super_pod, ..ServerEntry::new(node, server_id.server_id(findings), node) };
    let id = device_id.device_id(Chip::highest_device_id, findings);
    let ip = match device_ip.device_ip(findings) {
        DeviceIp::Empty(node) => DeviceIp::Given(node),
        other => other,
    };
    let settings = Settings::of_sdid(sdid.decimal(findings));
    Some((server, DeviceEntry { node, rank: cluster_id.decimal(findings), id, ip, settings }))
}

fn check_ids(sorted: &[(ServerEntry, DeviceEntry)], findings: &mut Findings) {
    let ids: Vec<Located<u32>> = sorted.iter().filter_map(|(_, device)| device.rank).collect();
    let mut is_complete = ids.len() == sorted.len() && !findings.is_partial;
    for pair in ids.windows(2).filter(|pair| pair[0].value == pair[1].value) {
        is_complete = false;
        findings.at(&PD_CLUSTER_ID, pair[1].node).cause(()).say(|| {
            words(format!("two devices have cluster_id {}", pair[1].value))
                .see(pair[0].node, "also used here")
        });
    }
    if is_complete
        && let Some((expected, id)) = (1..).zip(ids).find(|(expected, id)| id.value != *expected)
    {
        findings
            .at(&PD_CLUSTER_ID, id.node)
            .tolerated()
            .say(|| format!("cluster_id is {}, but {expected} is expected", id.value));
    }
}
