//! A table's servers and devices with their places in the file. Every form is read into this.

use std::borrow::Cow;
use std::net::IpAddr;
use std::ops::Range;

use foldhash::HashMap;

use super::fields::Key;
use crate::format::{Node, canonical_json, canonical_members};
use crate::table::{Device, Dialect, Fields, Form, PhysicalDeviceId, RankId, RankTable, Server};
use crate::text::{brief, count, leading_integer};

#[derive(Clone, Copy)]
pub(super) struct Located<'d, T> {
    pub value: T,
    pub node: Node<'d>,
}

pub(super) type Text<'d> = Located<'d, Cow<'d, str>>;

/// Where each name was last seen, by the kind of name and its text.
pub(super) type SeenNames<'d> = HashMap<(&'static str, Cow<'d, str>), Node<'d>>;

pub(super) struct Cluster<'d> {
    pub form: Form,
    pub root: Node<'d>,
    pub servers: Vec<ServerEntry<'d>>,
    /// The devices of all servers, in the servers' order.
    pub devices: Vec<DeviceEntry<'d>>,
    /// Whether every list could be read, so that the number of devices means something.
    pub is_whole: bool,
    /// The length of `super_pod_list`, where there is one.
    pub super_pods: Option<usize>,
    pub carried: Carried,
}

/// The keys of the table, a server and a device that the model has fields for. Other keys are
/// carried over unchanged. `None` means that the model has no such object, and drops its keys.
#[derive(Clone, Copy, Default)]
pub(super) struct Carried {
    pub table: Option<Keys>,
    pub server: Option<Keys>,
    pub device: Option<Keys>,
}

#[derive(Clone, Copy)]
pub(super) struct Keys {
    pub modelled: &'static [&'static str],
    /// The keys that HCCL acts on.
    pub read: &'static [Key],
}

pub(super) struct ServerEntry<'d> {
    pub node: Node<'d>,
    pub id: Option<Text<'d>>,
    /// The host's address, unless it is absent or `0.0.0.0`. The value is `None` if it is faulty.
    pub host_ip: Option<Located<'d, Option<IpAddr>>>,
    /// Where to point for a fault of the devices as a set.
    pub list: Node<'d>,
    pub devices: Range<usize>,
    pub super_pod: Option<Cow<'d, str>>,
    pub pod_names: Vec<Cow<'d, str>>,
}

pub(super) struct DeviceEntry<'d> {
    pub node: Node<'d>,
    pub rank: Option<Located<'d, u32>>,
    pub id: Option<Located<'d, u32>>,
    pub ip: DeviceIp<'d>,
    /// The optional keys. They are boxed, since most tables have none.
    pub settings: Option<Box<Settings<'d>>>,
}

#[derive(Clone, Copy)]
pub(super) enum DeviceIp<'d> {
    Absent,
    Empty(Node<'d>),
    Given(Node<'d>),
    /// The address is written where HCCL does not look.
    Unread(Node<'d>),
    /// The value is not a string. Where HCCL lets that through, the address counts as absent.
    WrongType(Node<'d>),
    /// The fault is reported already. The address counts as present, to avoid a second report.
    Faulty,
}

#[derive(Default)]
pub(super) struct Settings<'d> {
    pub device_port: Option<Located<'d, Option<u32>>>,
    pub host_port: Option<Located<'d, u32>>,
    pub super_device_id: Option<Located<'d, Option<u32>>>,
    pub uses_host_nic: Option<Node<'d>>,
    pub backup_ip: Option<Node<'d>>,
    pub backup_port: Option<Node<'d>>,
}

impl<'d> ServerEntry<'d> {
    pub fn new(node: Node<'d>, id: Option<Text<'d>>, list: Node<'d>) -> Self {
        Self {
            node,
            id,
            host_ip: None,
            list,
            devices: 0..0,
            super_pod: None,
            pod_names: Vec::new(),
        }
    }

    /// The server's id, fit for a message.
    pub fn name(&self) -> String {
        self.id.as_ref().map_or_else(|| "with no id".to_owned(), |id| brief(&id.value))
    }

    /// The start of a message, such as `server a has 3 devices`.
    pub fn size_text(&self) -> String {
        format!("server {} has {}", self.name(), count(self.devices.len(), "device"))
    }
}

impl<'d> DeviceEntry<'d> {
    pub fn setting<T>(&self, pick: impl FnOnce(&Settings<'d>) -> Option<T>) -> Option<T> {
        pick(self.settings.as_deref()?)
    }
}

impl<'d> Settings<'d> {
    /// The settings of a device in a form whose only optional key is its SDID.
    pub fn of_sdid(sdid: Option<Located<'d, u32>>) -> Option<Box<Self>> {
        let Located { value, node } = sdid?;
        let super_device_id = Some(Located { value: Some(value), node });
        Some(Box::new(Self { super_device_id, ..Self::default() }))
    }
}

impl DeviceIp<'_> {
    pub fn is_seen_by_hccl(self) -> bool {
        matches!(self, Self::Given(_) | Self::Faulty)
    }
}

impl<'d> Cluster<'d> {
    pub fn new(form: Form, root: Node<'d>) -> Self {
        Self {
            form,
            root,
            servers: Vec::new(),
            devices: Vec::new(),
            is_whole: true,
            super_pods: None,
            carried: Carried::default(),
        }
    }

    /// Adds a server, whose devices are those pushed since the last one.
    pub fn close_server(&mut self, server: ServerEntry<'d>) {
        let start = self.servers.last().map_or(0, |last| last.devices.end);
        self.servers.push(ServerEntry { devices: start..self.devices.len(), ..server });
    }

    /// Adds entries that each name their server, joining those with one id in order of first
    /// appearance.
    pub fn join(
        &mut self,
        entries: impl IntoIterator<Item = (ServerEntry<'d>, Vec<DeviceEntry<'d>>)>,
    ) {
        let mut positions = HashMap::default();
        let mut joined: Vec<(ServerEntry, Vec<DeviceEntry>)> = Vec::new();
        for (server, devices) in entries {
            self.is_whole &= server.id.is_some();
            let position = server
                .id
                .as_ref()
                .map(|id| *positions.entry(id.value.clone()).or_insert(joined.len()));
            match position.and_then(|position| joined.get_mut(position)) {
                Some((first, known)) => {
                    first.pod_names.extend(server.pod_names);
                    known.extend(devices);
                }
                None => joined.push((server, devices)),
            }
        }
        for (server, devices) in joined {
            self.devices.extend(devices);
            self.close_server(server);
        }
    }

    /// Each server with its devices.
    pub fn iter(&self) -> impl Iterator<Item = (&ServerEntry<'d>, &[DeviceEntry<'d>])> + Clone {
        self.servers.iter().map(|server| (server, &self.devices[server.devices.clone()]))
    }

    pub fn server_of(&self, device: usize) -> &ServerEntry<'d> {
        &self.servers[self.servers.partition_point(|server| server.devices.end <= device)]
    }

    /// The model, if every server and device could be read.
    pub fn to_table(&self) -> Option<RankTable> {
        if !self.is_whole || self.servers.is_empty() {
            return None;
        }
        let mut servers = Vec::with_capacity(self.servers.len());
        for (index, (server, devices)) in self.iter().enumerate() {
            servers.push(self.to_server(index, server, devices)?);
        }
        Some(RankTable { form: self.form, servers, fields: carry(self.root, self.carried.table) })
    }

    fn to_server(
        &self,
        index: usize,
        server: &ServerEntry,
        devices: &[DeviceEntry],
    ) -> Option<Server> {
        let id = match self.form {
            Form::V2_0 => format!("server-{index}"),
            _ => server.id.as_ref()?.value.to_string(),
        };
        let container_ip =
            self.carried.server.and_then(|_| server.node.get("container_ip")?.as_str());
        let mut fields = carry(server.node, self.carried.server);
        if container_ip.is_some() {
            fields.retain(|field| field.key != "container_ip");
        }
        // Collecting options would grow the list step by step.
        let mut converted = Vec::with_capacity(devices.len());
        for device in devices {
            converted.push(self.to_device(device)?);
        }
        Some(Server {
            id,
            host_ip: server.host_ip.map(|host_ip| host_ip.node.text().into_owned()),
            container_ip: container_ip.map(Cow::into_owned),
            super_pod_id: server.super_pod.as_deref().map(str::to_owned),
            pod_names: server.pod_names.iter().map(|name| name.to_string()).collect(),
            devices: converted,
            fields,
        })
    }

    fn to_device(&self, device: &DeviceEntry) -> Option<Device> {
        let ip = match device.ip {
            DeviceIp::Given(node) | DeviceIp::Unread(node) | DeviceIp::Empty(node) => {
                Some(node.text().into())
            }
            DeviceIp::Absent | DeviceIp::WrongType(_) | DeviceIp::Faulty => None,
        };
        Some(Device {
            rank: RankId(device.rank?.value),
            id: PhysicalDeviceId(device.id?.value),
            ip,
            super_device_id: device.setting(|settings| settings.super_device_id?.value),
            fields: carry(device.node, self.carried.device),
        })
    }
}

fn carry(object: Node<'_>, keys: Option<Keys>) -> Fields {
    let mut fields = Fields::default();
    let Some(Keys { modelled, read }) = keys else { return fields };
    if object.members().all(|(key, _)| key.position_in(modelled.iter()).is_some()) {
        return fields;
    }
    for (key, value) in canonical_members(object) {
        if modelled.contains(&&*key) {
            continue;
        }
        let is_read = read.iter().any(|known| known.name == key);
        let text = if is_read && key.ends_with("port") { value.as_str() } else { None };
        let port = text.and_then(|text| leading_integer(&text));
        let json = port.map_or_else(|| canonical_json(value), |port| format!("\"{port}\""));
        fields.push(&key, json, is_read);
    }
    fields
}

/// What a document turned out to be.
#[derive(Default)]
pub(super) struct Reading<'d> {
    pub dialect: Option<Dialect>,
    /// The form whose chips the document is judged on.
    pub form: Option<Form>,
    /// The job, if the document describes exactly one.
    pub cluster: Option<Cluster<'d>>,
    /// The numbers of servers and of devices.
    pub size: Option<(usize, usize)>,
    pub notes: Vec<String>,
}

impl<'d> Reading<'d> {
    pub fn of(dialect: Dialect, cluster: Cluster<'d>) -> Self {
        let size = Some((cluster.servers.len(), cluster.devices.len()));
        Self {
            dialect: Some(dialect),
            form: Some(cluster.form),
            cluster: Some(cluster),
            size,
            notes: Vec::new(),
        }
    }
}
