//! Versions 1.0 and 1.2, and the dialects that only add keys to them.

use super::header;
use crate::check::cluster::{
    Carried, Cluster, DeviceEntry, DeviceIp, Keys, Located, ServerEntry, Settings,
};
use crate::check::fields::{Field, Key, Shape, always, optional, required, required_if};
use crate::check::findings::{Findings, words};
use crate::check::numbers::check_count;
use crate::check::rules::settings::{self, IGNORED_VALUE};
use crate::check::rules::{self, backup, servers, super_pods};
use crate::format::{Kind, Node};
use crate::table::{Chip, Dialect, Form, MAX_RANKS};

const SERVER: Shape<3> =
    Shape("server", [required("server_id"), required("device"), optional("host_ip")]);

const fn device_shape(has_rank: bool) -> Shape<11> {
    Shape(
        "device",
        [
            required("device_id"),
            optional("device_ip"),
            required_if(has_rank, "rank_id"),
            optional("super_device_id"),
            optional("device_port"),
            optional("device_vnic_port"),
            optional("host_port"),
            optional("net_position"),
            optional("net_protocol"),
            optional("backup_device_ip"),
            optional("backup_device_port"),
        ],
    )
}

const DEVICE_KEYS: &[Key] = &device_shape(true).1;

pub(super) fn carried(form: Form) -> Carried {
    let table: &[&str] = &["version", "status", "server_count", "server_list", "super_pod_list"];
    let device: &[&str] = &["device_id", "device_ip", "rank_id", "super_device_id"];
    // Version 1.0 ignores the last key of both lists, so that key is carried like any other.
    let unread = usize::from(form == Form::V1_0);
    let settings = &DEVICE_KEYS[device.len()..];
    Carried {
        table: Some(Keys { modelled: &table[..table.len() - unread], read: &[] }),
        server: Some(Keys { modelled: &["server_id", "host_ip", "device"], read: &[] }),
        device: Some(Keys { modelled: &device[..device.len() - unread], read: settings }),
    }
}

/// Reads a 1.0 or 1.2 table. The one device of HIXL's local description has no rank, and gets 0.
pub(super) fn read<'d>(
    root: Node<'d>,
    form: Form,
    dialect: Dialect,
    findings: &mut Findings,
) -> Cluster<'d> {
    let mut cluster = Cluster { carried: carried(form), ..Cluster::new(form, root) };
    let keys = [
        always("version", form.name()),
        always("status", "completed"),
        required("server_list"),
        optional("server_count"),
        optional("super_pod_list"),
    ];
    let Some([version, status, server_list, server_count, pod_list]) =
        Shape("table", keys).read(root, findings)
    else {
        return cluster;
    };
    header::check_version(version, form, findings);
    header::check_status(status.value, findings);
    let stated = server_count.decimal(findings);
    let Some(list) = server_list.list(findings) else { return cluster };
    check_count(&servers::SERVER_COUNT, stated, list.value, "server", findings);
    let first_devices = list.node.items().next().and_then(|server| server.get("device"));
    let first_size = first_devices.map_or(0, |list| list.items().count());
    cluster.servers.reserve(list.value);
    cluster.devices.reserve((list.value * first_size).min(MAX_RANKS));
    for server in list.node.items() {
        read_server(server, dialect, &mut cluster, findings);
        if findings.limit.is_some() {
            return cluster;
        }
    }
    if form == Form::V1_2 {
        super_pods::read(pod_list, &mut cluster, findings);
    } else if let Some(ignored) =
        pod_list.value.or_else(|| cluster.devices.first()?.node.get("super_device_id"))
    {
        findings.at(&IGNORED_VALUE, ignored.key()).say(|| {
            words("HCCL does not read super pods in a version 1.0 table")
                .help("write \"version\": \"1.2\", or remove these keys")
        });
    }
    rules::check_cluster(&cluster, findings);
    settings::check(&cluster, findings);
    backup::check(&cluster, findings);
    rules::releases::check(&cluster, findings);
    cluster
}

fn read_server<'d>(
    node: Node<'d>,
    dialect: Dialect,
    cluster: &mut Cluster<'d>,
    findings: &mut Findings,
) {
    let Some([server_id, device_list, host_ip]) = SERVER.read(node, findings) else {
        cluster.is_whole = false;
        return;
    };
    let id = server_id.server_id(findings);
    let host_ip = host_ip.host_address(findings);
    let list = device_list.list(findings).map(|list| list.node);
    cluster.is_whole &= list.is_some();
    let shape = device_shape(dialect != Dialect::Hixl);
    for device in list.iter().flat_map(|list| list.items()) {
        let Some(fields) = shape.read(device, findings) else {
            cluster.is_whole = false;
            continue;
        };
        let mut entry = read_device(device, fields, cluster.form, findings);
        if dialect == Dialect::Hixl {
            entry.rank.get_or_insert(Located { value: 0, node: device });
        }
        cluster.devices.push(entry);
    }
    let server = ServerEntry::new(node, id, list.unwrap_or(node));
    cluster.close_server(ServerEntry { host_ip, ..server });
}

#[inline]
fn read_device<'d>(
    node: Node<'d>,
    fields: [Field<'d>; 11],
    form: Form,
    findings: &mut Findings,
) -> DeviceEntry<'d> {
    let [device_id, device_ip, rank_id, optional @ ..] = fields;
    let id = device_id.device_id(Chip::highest_device_id, findings);
    let ip = match device_ip.value {
        // Whether HCCL lets this through depends on the rest of the table.
        Some(value) if !matches!(value.kind(), Kind::String | Kind::Bare) => {
            DeviceIp::WrongType(value)
        }
        _ => device_ip.device_ip(findings),
    };
    let has_settings = optional.iter().any(|field| field.value.is_some());
    let settings = has_settings.then(|| Box::new(read_settings(optional, form, findings)));
    DeviceEntry { node, rank: rank_id.decimal(findings), id, ip, settings }
}

fn read_settings<'d>(fields: [Field<'d>; 8], form: Form, findings: &mut Findings) -> Settings<'d> {
    let [sdid, device_port, vnic_port, host_port, position, protocol, backup_ip, backup_port] =
        fields;
    settings::check_vnic_port(vnic_port, device_port, findings);
    let sdid_node = if form == Form::V1_2 { sdid.value } else { None };
    Settings {
        super_device_id: sdid_node
            .map(|node| Located { value: sdid.decimal(findings).map(|id| id.value), node }),
        device_port: device_port
            .value
            .map(|node| Located { value: device_port.port(findings).map(|port| port.value), node }),
        host_port: host_port.port(findings),
        uses_host_nic: settings::read_network(position, protocol, findings),
        backup_ip: backup_ip.value,
        backup_port: backup_port.value,
    }
}
