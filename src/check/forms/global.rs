//! The global table of a serving deployment. The table holds several jobs, so ids may repeat.

use foldhash::HashMap;

use super::{Reading, header};
use crate::check::cluster::{Cluster, DeviceEntry, DeviceIp, ServerEntry, Settings};
use crate::check::example::{Example, GLOBAL};
use crate::check::fields::{Shape, always, optional, required, required_if};
use crate::check::findings::{Condition, Findings, words};
use crate::check::numbers::check_count;
use crate::check::rule::Rule;
use crate::check::rules::{addresses, devices, servers};
use crate::check::severity::Severity::{Error, Warning};
use crate::format::Node;
use crate::table::{Chips, Dialect, Form, parse_address};
use crate::text::count;

pub(in crate::check) const RULES: &[&Rule] = &[&GLOBAL_GROUP_ID, &MOTOR_LIMITS];

const GLOBAL_GROUP_ID: Rule = Rule {
    name: "global-group-id",
    severity: Error,
    demand: "Two server groups must not have the same group_id.",
    why: "The id decides what a group does. For MindIE Motor, group 0 is the coordinator, group 1 \
          is the controller, and groups 2 and up are inference instances.",
    cure: "use a different id for each group",
    example: Example::swap(GLOBAL, r#""group_id": "0""#, r#""group_id": "2""#),
};

const MOTOR_LIMITS: Rule = Rule {
    name: "motor-limits",
    severity: Warning,
    demand: "A global table should be within the limits of MindIE Motor.",
    why: "A group can have at most 96 servers. An inference server must have 1 to 128 devices, and \
          its id must be an IP address. MindIE Motor rejects other tables. This is only a warning, \
          because omni-infer uses the same layout without these limits.",
    cure: "keep within Motor's limits, or pass --allow motor-limits if another program reads the table",
    example: Example::swap(GLOBAL, r#""server_id": "node-1""#, r#""server_id": "10.0.0.1""#),
};

const TABLE: Shape<3> = Shape(
    "global table",
    [optional("version"), always("status", "completed"), required("server_group_list")],
);
const GROUP: Shape<4> = Shape(
    "server group",
    [
        required("group_id"),
        optional("server_count"),
        required("server_list"),
        optional("super_pod_list"),
    ],
);

const DEVICE: Shape<4> = Shape(
    "device",
    [
        required("device_id"),
        required("device_ip"),
        required("rank_id"),
        optional("super_device_id"),
    ],
);

const UNCOUNTED: Condition = Condition {
    checked_on: Chips::NONE,
    remark: "Not every program that reads a global table checks this",
};

pub(super) fn read<'d>(root: Node<'d>, findings: &mut Findings) -> Reading<'d> {
    let mut reading =
        Reading { dialect: Some(Dialect::Global), form: Some(Form::V1_0), ..Reading::default() };
    let Some([version, status, group_list]) = TABLE.read(root, findings) else { return reading };
    version.text(findings);
    header::check_status(status.value, findings);
    let Some(list) = group_list.list(findings) else { return reading };
    let mut ids = HashMap::default();
    let mut server_total = 0;
    let mut device_total = 0;
    for group in list.node.items() {
        let Some([group_id, server_count, server_list, _]) = GROUP.read(group, findings) else {
            continue;
        };
        let id = group_id.decimal(findings);
        let stated = server_count.decimal(findings);
        if let Some(id) = id
            && let Some(first) = ids.insert(id.value, id.node)
        {
            findings.at(&GLOBAL_GROUP_ID, id.node).cause(id.value).say(|| {
                words(format!("two groups have the id {}", id.value)).see(first, "also used here")
            });
        }
        let Some(list) = server_list.list(findings) else { continue };
        findings.within(UNCOUNTED, |findings| {
            check_count(&servers::SERVER_COUNT, stated, list.value, "server", findings)
        });
        if list.value > 96 {
            findings.at(&MOTOR_LIMITS, list.node).say(|| {
                format!(
                    "this group has {} servers, but MindIE Motor accepts at most 96",
                    list.value
                )
            });
        }
        let mut cluster = Cluster::new(Form::V1_0, group);
        for server in list.node.items() {
            read_server(server, id.is_some_and(|id| id.value >= 2), &mut cluster, findings);
        }
        for (server, devices) in cluster.iter() {
            devices::check_unique(server, devices, findings);
        }
        server_total += cluster.servers.len();
        device_total += cluster.devices.len();
    }
    reading.size = Some((server_total, device_total));
    reading
}

fn read_server<'d>(
    node: Node<'d>,
    is_inference: bool,
    cluster: &mut Cluster<'d>,
    findings: &mut Findings,
) {
    let shape = Shape(
        "server of a group",
        [required_if(is_inference, "server_id"), required("server_ip"), optional("device")],
    );
    let Some([server_id, server_ip, device_list]) = shape.read(node, findings) else { return };
    let id = server_id.server_id(findings);
    server_ip.host_address(findings);
    let is_filled = device_list.value.is_some_and(|list| list.items().next().is_some());
    let list = if is_filled { device_list.list(findings).map(|list| list.node) } else { None };
    let before = cluster.devices.len();
    for device in list.iter().flat_map(|list| list.items()) {
        cluster.devices.extend(read_device(device, findings));
    }
    let amount = cluster.devices.len() - before;
    if is_inference && !(1..=128).contains(&amount) {
        let message = || format!("this inference server has {}", count(amount, "device"));
        findings.at(&MOTOR_LIMITS, device_list.value.unwrap_or(node)).cause("devices").say(message);
    }
    if is_inference
        && let Some(id) = &id
        && parse_address(&id.value).is_none()
    {
        findings
            .at(&MOTOR_LIMITS, id.node)
            .cause("id")
            .say(|| "this inference server's id is not an address");
    }
    cluster.close_server(ServerEntry::new(node, id, list.unwrap_or(node)));
}

fn read_device<'d>(node: Node<'d>, findings: &mut Findings) -> Option<DeviceEntry<'d>> {
    let [device_id, device_ip, rank_id, sdid] = DEVICE.read(node, findings)?;
    let ip = device_ip.device_ip(findings);
    if let DeviceIp::Given(node) | DeviceIp::Empty(node) = ip {
        addresses::device_address(device_ip.key, &node.text(), node, Form::Lab, findings);
    }
    let settings = Settings::of_sdid(sdid.decimal(findings));
    let rank = rank_id.decimal(findings);
    Some(DeviceEntry { node, rank, id: device_id.decimal(findings), ip, settings })
}
