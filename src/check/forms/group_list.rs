//! The pod-groups form and the lab form.

use foldhash::HashMap;

use super::{Reading, header};
use crate::check::Purpose;
use crate::check::cluster::{
    Cluster, DeviceEntry, DeviceIp, Located, SeenNames, ServerEntry, Text,
};
use crate::check::example::{Example, LAB, POD_GROUPS};
use crate::check::fields::{Field, Shape, always, optional, required, required_if};
use crate::check::findings::{Findings, words};
use crate::check::numbers::check_count;
use crate::check::rule::Rule;
use crate::check::rules::addresses::UNREAD;
use crate::check::rules::{self, servers};
use crate::check::severity::Severity::Error;
use crate::format::{Kind, Node};
use crate::table::{Chip, Chips, Dialect, Form};
use crate::text::{count, quoted};

pub(in crate::check) const RULES: &[&Rule] = &[
    &GROUP_COUNT,
    &INSTANCE_COUNT,
    &GROUP_DEVICE_COUNT,
    &GROUP_NAME_UNIQUE,
    &POD_NAME_UNIQUE,
    &LAB_NIC_LOCATION,
    &LAB_DEVICES_PER_SERVER,
];

const GROUP_COUNT: Rule = Rule {
    name: "group-count",
    severity: Error,
    demand: "group_count must equal the number of groups.",
    why: "HCCL compares the count with the list.",
    cure: "correct the count, or the list",
    example: Example::swap(POD_GROUPS, r#""group_count": "1""#, r#""group_count": "2""#),
};

const INSTANCE_COUNT: Rule = Rule {
    name: "instance-count",
    severity: Error,
    demand: "instance_count must equal the number of instances in the group.",
    why: "HCCL compares the count with the list. In the pod-groups form, an instance is a pod. In \
          the lab form, an instance is one rank.",
    cure: "correct the count, or the list",
    example: Example::swap(POD_GROUPS, r#""instance_count": "2""#, r#""instance_count": "1""#),
};

const GROUP_DEVICE_COUNT: Rule = Rule {
    name: "group-device-count",
    severity: Error,
    demand: "device_count (device_num in the lab form) must equal the number of devices in the \
             group.",
    why: "HCCL compares the count with the list. In the lab form, each instance must have exactly \
          one device.",
    cure: "in the lab form, put each device in its own instance",
    example: Example::swap(POD_GROUPS, r#""device_count": "8""#, r#""device_count": "1""#),
};

const GROUP_NAME_UNIQUE: Rule = Rule {
    name: "group-name-unique",
    severity: Error,
    demand: "Two groups must not have the same name.",
    why: "HCCL rejects a duplicate name, even if the name is empty.",
    cure: "use a different name for each group",
    example: Example::swap(POD_GROUPS, r#""group_name": "chief""#, r#""group_name": "worker""#),
};

const POD_NAME_UNIQUE: Rule = Rule {
    name: "pod-name-unique",
    severity: Error,
    demand: "Two instances must not have the same pod_name.",
    why: "In this form, HCCL identifies a process by the name of its pod.",
    cure: "write each pod's own name",
    example: Example::swap(POD_GROUPS, r#""pod_name": "chief-0""#, r#""pod_name": "worker-0""#),
};

const LAB_NIC_LOCATION: Rule = Rule {
    name: "lab-nic-location",
    severity: Error,
    demand: "para_plane_nic_location must be \"device\".",
    why: "In this form, HCCL no longer supports the servers' own network interfaces.",
    cure: "write \"device\", or use a 1.0 table with host_ip",
    example: Example::swap(LAB, r#""host""#, r#""device""#),
};

const LAB_DEVICES_PER_SERVER: Rule = Rule {
    name: "lab-devices-per-server",
    severity: Error,
    demand: "In the lab form, device_num divided by server_num must be 1, 2, 4, 8 or 16.",
    why: "HCCL requires this of each group, on every chip except 310P.",
    cure: "use 1, 2, 4, 8 or 16 devices per server, or run `ranktable convert --to 1.0`",
    example: Example::swap(
        LAB,
        r#""server_num": "1", "instance_list": [
      {"rank_id": "0", "server_id": "c", "devices": [{"device_id": "0", "device_ip": "10.1.0.1"}]},
      {"rank_id": "1", "server_id": "c""#,
        r#""server_num": "3", "instance_list": [
      {"rank_id": "0", "server_id": "a", "devices": [{"device_id": "0", "device_ip": "10.1.0.1"}]},
      {"rank_id": "1", "server_id": "b""#,
    )
    .on(Chip::Ascend910B),
};

const ORDER_NOTE: &str = "ranktable numbers the ranks as ModelArts does, by the number at the end \
    of each pod_name; if this file were passed directly to HCCL, HCCL would number them \
    differently: by server_id as text, and then by device_id";

type Instance<'d> = (ServerEntry<'d>, Vec<DeviceEntry<'d>>);

struct GroupReader<'d> {
    is_lab: bool,
    /// Whether ranks get a 1.0 copy, which has neither the empty groups nor the narrow ids of this
    /// form.
    is_converted: bool,
    is_whole: bool,
    instances: Vec<Instance<'d>>,
    names: SeenNames<'d>,
    server_nums: Vec<Option<Located<'d, u32>>>,
}

pub(super) fn read<'d>(
    root: Node<'d>,
    form: Form,
    purpose: Purpose,
    findings: &mut Findings,
) -> Reading<'d> {
    let is_lab = form == Form::Lab;
    let mut groups = GroupReader {
        is_lab,
        is_converted: !is_lab && purpose == Purpose::ToConvert,
        is_whole: true,
        instances: Vec::new(),
        names: HashMap::default(),
        server_nums: Vec::new(),
    };
    groups.read_table(root, form, findings);
    if !is_lab {
        let devices = groups.instances.iter_mut().flat_map(|(_, devices)| devices);
        for (rank, device) in (0..).zip(devices) {
            device.rank = Some(Located { value: rank, node: device.node });
        }
    }
    let mut cluster = Cluster { is_whole: groups.is_whole, ..Cluster::new(form, root) };
    cluster.join(groups.instances);
    if cluster.is_whole && is_lab {
        check_server_nums(&groups.server_nums, cluster.servers.len(), findings);
    }
    rules::check_cluster(&cluster, findings);
    let mut notes = Vec::new();
    if !is_lab && !is_in_hccl_order(&cluster) {
        notes.push(ORDER_NOTE.to_owned());
    }
    Reading { notes, ..Reading::of(Dialect::Hccl(form), cluster) }
}

impl<'d> GroupReader<'d> {
    fn read_table(&mut self, root: Node<'d>, form: Form, findings: &mut Findings) {
        let keys = [
            optional("version"),
            always("status", "completed"),
            required("group_count"),
            required("group_list"),
            optional("deploy_mode"),
            required_if(self.is_lab, "para_plane_nic_location"),
        ];
        let Some([version, status, group_count, group_list, _, location]) =
            Shape("table", keys).read(root, findings)
        else {
            return;
        };
        header::check_version(version, form, findings);
        header::check_status(status.value, findings);
        if self.is_lab
            && let Some(location) =
                location.text(findings).filter(|location| location.value != "device")
        {
            let message = || format!("para_plane_nic_location is {}", quoted(&location.value));
            findings.at(&LAB_NIC_LOCATION, location.node).say(message);
        }
        let stated = group_count.decimal(findings);
        let Some(list) = group_list.list(findings) else { return };
        check_count(&GROUP_COUNT, stated, list.value, "group", findings);
        let skips_empty = self.is_converted && list.node.items().any(is_filled);
        for group in list.node.items().filter(|group| !skips_empty || is_filled(*group)) {
            self.is_whole &= self.read_group(group, findings).is_some();
        }
    }

    fn read_group(&mut self, group: Node<'d>, findings: &mut Findings) -> Option<()> {
        let keys = [
            required("group_name"),
            required("instance_count"),
            required(if self.is_lab { "device_num" } else { "device_count" }),
            required("instance_list"),
            required_if(self.is_lab, "server_num"),
        ];
        let noun = if self.is_lab { "lab group" } else { "group" };
        let [name, instance_count, device_count, instance_list, server_num] =
            Shape(noun, keys).read(group, findings)?;
        self.unique_name(&GROUP_NAME_UNIQUE, name, findings);
        let stated_instances = instance_count.decimal(findings);
        let stated_devices = device_count.decimal(findings);
        let list = instance_list.list(findings)?;
        check_count(&INSTANCE_COUNT, stated_instances, list.value, "instance", findings);
        let reads_addresses = self.is_lab || list.value > 1;
        let mut instances: Vec<Instance> = list
            .node
            .items()
            .filter_map(|instance| self.read_instance(instance, reads_addresses, findings))
            .collect();
        let is_whole = instances.len() == list.value;
        let devices = instances.iter().map(|(_, devices)| devices.len()).sum();
        if is_whole {
            check_count(&GROUP_DEVICE_COUNT, stated_devices, devices, "device", findings);
        }
        if self.is_lab {
            let servers = server_num.decimal(findings);
            self.server_nums.push(servers);
            if is_whole && !findings.is_partial {
                check_devices_per_server(stated_devices, servers, devices, findings);
            }
        } else if instances.iter().all(|instance| pod_number(instance).is_some()) {
            instances.sort_by_cached_key(pod_number);
        }
        self.instances.extend(instances);
        is_whole.then_some(())
    }

    fn read_instance(
        &mut self,
        node: Node<'d>,
        reads_addresses: bool,
        findings: &mut Findings,
    ) -> Option<Instance<'d>> {
        let noun = if self.is_lab { "lab instance" } else { "instance" };
        let identity = if self.is_lab { "rank_id" } else { "pod_name" };
        let shape = Shape(noun, [required(identity), required("server_id"), required("devices")]);
        let [identity, server_id, device_list] = shape.read(node, findings)?;
        let rank = if self.is_lab { identity.decimal(findings) } else { None };
        let pod_name =
            if self.is_lab { None } else { self.unique_name(&POD_NAME_UNIQUE, identity, findings) };
        let id = server_id.server_id(findings);
        let list = device_list.list(findings)?;
        if self.is_lab && list.value > 1 {
            findings.at(&GROUP_DEVICE_COUNT, list.node).cause(()).say(|| {
                format!("this instance has {}, but only one rank_id", count(list.value, "device"))
            });
            return None;
        }
        let mut devices = Vec::new();
        for device in list.node.items() {
            if let Some(entry) = self.read_device(device, reads_addresses, findings) {
                devices.push(DeviceEntry { rank, ..entry });
            }
        }
        let pod_names = pod_name.into_iter().map(|name| name.value).collect();
        (devices.len() == list.value)
            .then(|| (ServerEntry { pod_names, ..ServerEntry::new(node, id, list.node) }, devices))
    }

    fn read_device(
        &self,
        node: Node<'d>,
        reads_address: bool,
        findings: &mut Findings,
    ) -> Option<DeviceEntry<'d>> {
        let shape =
            Shape("device", [required("device_id"), required_if(reads_address, "device_ip")]);
        let [device_id, device_ip] = shape.read(node, findings)?;
        let id = device_id.device_id(|chip| self.highest_device_id(chip), findings);
        let ip = if reads_address && device_ip.value.is_none() {
            DeviceIp::Faulty
        } else if reads_address || self.is_converted {
            device_ip.device_ip(findings)
        } else {
            match findings.within(UNREAD, |findings| device_ip.device_ip(findings)) {
                DeviceIp::Given(node) => DeviceIp::Unread(node),
                _ => DeviceIp::Absent,
            }
        };
        Some(DeviceEntry { node, rank: None, id, ip, settings: None })
    }

    fn highest_device_id(&self, chip: Chip) -> u32 {
        if self.is_converted {
            return chip.highest_device_id();
        }
        if self.is_lab && chip != Chip::Ascend910 { 31 } else { 7 }
    }

    fn unique_name(
        &mut self,
        rule: &'static Rule,
        field: Field<'d>,
        findings: &mut Findings,
    ) -> Option<Text<'d>> {
        let name = field.name(0..=127, findings)?;
        if let Some(first) = self.names.insert((field.key, name.value.clone()), name.node) {
            findings.at(rule, name.node).cause(&name.value).say(|| {
                words(format!("{} {} is used twice", field.key, quoted(&name.value)))
                    .see(first, "also used here")
            });
        }
        Some(name)
    }
}

fn is_filled(group: Node<'_>) -> bool {
    group.get("instance_list").is_none_or(|list| list.items().any(has_devices))
}

fn has_devices(instance: Node<'_>) -> bool {
    instance.get("devices").is_none_or(|list| {
        list.kind() != Kind::Null && (list.kind() != Kind::Array || list.items().next().is_some())
    })
}

/// The number after the last `-` of the pod's name, by which ModelArts orders a group.
fn pod_number((server, _): &Instance) -> Option<u64> {
    server.pod_names.first()?.rsplit('-').next()?.parse().ok()
}

fn is_in_hccl_order(cluster: &Cluster) -> bool {
    let mut ranks_by_hccl_key = Vec::new();
    for (server, devices) in cluster.iter() {
        for device in devices {
            let key = (server.id.as_ref().map(|id| &id.value), device.id.map(|id| id.value));
            ranks_by_hccl_key.push((key, device.rank.map(|rank| rank.value)));
        }
    }
    ranks_by_hccl_key.sort_unstable();
    ranks_by_hccl_key.is_sorted_by_key(|(_, rank)| *rank)
}

fn check_devices_per_server(
    stated: Option<Located<u32>>,
    servers: Option<Located<u32>>,
    devices: usize,
    findings: &mut Findings,
) {
    let Some((stated, servers)) = stated.zip(servers) else { return };
    if servers.value == 0 {
        findings.at(&servers::SERVER_COUNT, servers.node).say(|| "server_num is 0");
    } else if ![1, 2, 4, 8, 16]
        .iter()
        .any(|per_server| per_server * servers.value as usize == devices)
    {
        findings.at(&LAB_DEVICES_PER_SERVER, stated.node).limit_of(!Chips::A310P).say(|| {
            let servers = count(servers.value as usize, "server");
            format!("this group has {} on {servers}", count(devices, "device"))
        });
    }
}

fn check_server_nums(stated: &[Option<Located<u32>>], listed: usize, findings: &mut Findings) {
    match stated.iter().copied().collect::<Option<Vec<_>>>().as_deref() {
        Some([only]) if only.value > 0 => {
            check_count(&servers::SERVER_COUNT, Some(*only), listed, "server", findings)
        }
        Some(all @ [first, _, ..]) => {
            let sum: usize = all.iter().map(|count| count.value as usize).sum();
            if sum != listed && !findings.is_partial {
                findings.at(&servers::SERVER_COUNT, first.node).say(|| {
                    format!(
                        "the groups' server_num values add up to {sum}, but there are {listed} server ids"
                    )
                });
            }
        }
        _ => {}
    }
}
