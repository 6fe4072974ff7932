//! Version 1.1.

use super::header;
use crate::check::cluster::{
    Carried, Cluster, DeviceEntry, DeviceIp, Keys, Located, ServerEntry, Settings,
};
use crate::check::example::{Example, V1_1};
use crate::check::fields::{Field, Shape, always, optional, required, required_if};
use crate::check::findings::{Condition, Findings};
use crate::check::rule::Rule;
use crate::check::rules::{self, devices, settings};
use crate::check::severity::Severity::Error;
use crate::format::{Kind, Node};
use crate::table::{Chips, Form};

pub(in crate::check) const RULES: &[&Rule] = &[&HETEROG_MODE, &HETEROG_SUB_VERSION, &CPU_RANK];

const HETEROG_MODE: Rule = Rule {
    name: "heterog-mode",
    severity: Error,
    demand: "mode, if present, must be \"tcp\" or \"rdma\".",
    why: "HCCL supports no other transport in version 1.1.",
    cure: "write \"tcp\" or \"rdma\", or remove the key",
    example: Example::swap(V1_1, r#""mode": "roce""#, r#""mode": "rdma""#),
};

const HETEROG_SUB_VERSION: Rule = Rule {
    name: "heterog-sub-version",
    severity: Error,
    demand: "heterog_sub_version, if present, must be \"1.2\".",
    why: "\"1.2\" is the only sub-version. With it, rank_ip, port and sdid are required.",
    cure: "write \"1.2\", or remove the key",
    example: Example::swap(
        V1_1,
        r#""heterog_sub_version": "1.1""#,
        r#""heterog_sub_version": "1.2""#,
    ),
};

const CPU_RANK: Rule = Rule {
    name: "cpu-rank",
    severity: Error,
    demand: "Every rank must be on an NPU.",
    why: "A missing device_id, or a device_id of -1, means that the rank runs on the server's CPU. \
          These rules are tested against HCCL's own start-up checks, which rejected such a table.",
    cure: "write the id of the rank's device",
    example: Example::swap(V1_1, r#""device_id": "-1""#, r#""device_id": "0""#),
};

const TABLE: Shape<6> = Shape(
    "table",
    [
        always("version", "1.1"),
        always("status", "completed"),
        required("collective_id"),
        required("node_list"),
        optional("mode"),
        optional("heterog_sub_version"),
    ],
);
const NODE: Shape<2> = Shape("node", [required("node_addr"), required("ranks")]);
const CARRIED: Carried = Carried {
    table: Some(Keys { modelled: &["version", "status", "node_list"], read: &TABLE.1 }),
    server: Some(Keys { modelled: &["node_addr", "ranks"], read: &[] }),
    device: Some(Keys {
        modelled: &["rank_id", "device_id", "rank_ip", "sdid"],
        read: &[optional("port")],
    }),
};
const UNCHECKED: Condition =
    Condition { checked_on: Chips::NONE, remark: "HCCL does not check this in version 1.1" };

pub(super) fn read<'d>(root: Node<'d>, findings: &mut Findings) -> Cluster<'d> {
    let mut cluster = Cluster { carried: CARRIED, ..Cluster::new(Form::V1_1, root) };
    let Some([version, status, collective_id, node_list, mode, sub_version]) =
        TABLE.read(root, findings)
    else {
        return cluster;
    };
    header::check_version(version, Form::V1_1, findings);
    header::check_status(status.value, findings);
    collective_id.name(0..=127, findings);
    mode.check_one_of(&["tcp", "rdma"], &HETEROG_MODE, findings);
    sub_version.check_one_of(&["1.2"], &HETEROG_SUB_VERSION, findings);
    let Some(list) = node_list.list(findings) else { return cluster };
    for node in list.node.items() {
        let Some([address, ranks]) = NODE.read(node, findings) else {
            cluster.is_whole = false;
            continue;
        };
        let host_ip = address.host_address(findings);
        let id = address
            .value
            .filter(|id| id.kind() == Kind::String)
            .map(|node| Located { value: node.text(), node });
        let ranks = ranks.list(findings).map(|ranks| ranks.node);
        cluster.is_whole &= ranks.is_some();
        for rank in ranks.iter().flat_map(|ranks| ranks.items()) {
            match read_rank(rank, sub_version.value.is_some(), findings) {
                Some(device) => cluster.devices.push(device),
                None => cluster.is_whole = false,
            }
        }
        let server = ServerEntry::new(node, id, ranks.unwrap_or(node));
        cluster.close_server(ServerEntry { host_ip, ..server });
    }
    rules::check_cluster(&cluster, findings);
    cluster
}

fn read_rank<'d>(
    node: Node<'d>,
    has_sub_version: bool,
    findings: &mut Findings,
) -> Option<DeviceEntry<'d>> {
    let extra = |key| required_if(has_sub_version, key);
    let shape = Shape(
        "rank",
        [
            required("rank_id"),
            optional("device_id"),
            extra("rank_ip"),
            extra("port"),
            extra("sdid"),
        ],
    );
    let [rank_id, device_id, rank_ip, port, sdid] = shape.read(node, findings)?;
    if let Some(Located { value, node }) = port.signed(findings).filter(|port| port.value != 0) {
        let port = Located { value: u32::try_from(value).unwrap_or(u32::MAX), node };
        findings.within(UNCHECKED, |findings| settings::check_port("port", port, findings));
    }
    let ip = match rank_ip.value {
        Some(value) if value.kind() != Kind::String && !has_sub_version => {
            findings.within(UNCHECKED, |findings| rank_ip.text(findings));
            DeviceIp::Absent
        }
        _ => rank_ip.device_ip(findings),
    };
    // HCCL reads `sdid` only with the sub-version.
    let sdid = if has_sub_version {
        sdid.signed(findings)
    } else {
        findings.within(UNCHECKED, |findings| sdid.signed(findings))
    };
    let sdid = sdid.map(|id| Located { value: id.value as u32, node: id.node });
    let rank = rank_id.decimal(findings);
    let id = read_id(node, device_id, findings);
    Some(DeviceEntry { node, rank, id, ip, settings: Settings::of_sdid(sdid) })
}

fn read_id<'d>(
    rank: Node<'d>,
    device_id: Field<'d>,
    findings: &mut Findings,
) -> Option<Located<'d, u32>> {
    let message = || "this rank has no device, which means that it runs on the server's CPU";
    if device_id.value.is_none() {
        findings.at(&CPU_RANK, rank).missing("device_id").cause(()).say(message);
    }
    let Located { value, node } = device_id.signed(findings)?;
    let Ok(value) = u32::try_from(value) else {
        findings.at(&CPU_RANK, node).cause(()).say(message);
        return None;
    };
    let id = Located { value, node };
    devices::check_id(id, |_| 31, findings);
    Some(id)
}
