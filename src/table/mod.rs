//! The model: which rank runs on which device of which server, whatever form the file had.

mod chip;
mod fields;
mod form;
mod ids;

use std::net::IpAddr;

pub(crate) use chip::Chips;
pub use chip::{Chip, UnknownChip};
use compact_str::CompactString;
pub(crate) use fields::Fields;
pub use form::{Dialect, Form};
pub use ids::{PhysicalDeviceId, RankId, RoleInstance, UserDeviceId};

use crate::text::{brief, is_destination, quoted};

/// The most ranks that a table may have here.
pub(crate) const MAX_RANKS: usize = 1 << 20;

/// The servers of one job, and the rank of each of their devices.
///
/// [`generate`](crate::generate()) makes a table, and [`load`](crate::load) reads a table from a
/// file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RankTable {
    pub(crate) form: Form,
    pub(crate) servers: Vec<Server>,
    pub(crate) fields: Fields,
}

impl RankTable {
    /// The form that the table was read from or made for.
    pub fn form(&self) -> Form {
        self.form
    }

    /// The servers, in the order that `--server-index` counts.
    pub fn servers(&self) -> &[Server] {
        &self.servers
    }

    /// The number of devices in the whole job.
    pub fn rank_count(&self) -> usize {
        self.servers.iter().map(|server| server.devices.len()).sum()
    }

    /// The index of the server that runs `rank`.
    pub fn server_of(&self, rank: RankId) -> Option<usize> {
        self.servers
            .iter()
            .position(|server| server.devices.iter().any(|device| device.rank == rank))
    }

    /// MindIE needs an address as `container_ip` and as `server_id`. If either has none, this uses
    /// the first of [`Server::addresses`], which assumes host networking.
    pub(crate) fn fit_for_mindie(&mut self) {
        for server in &mut self.servers {
            let Some(address) = server.addresses().next() else { continue };
            server.container_ip.get_or_insert_with(|| address.to_string());
            if server.id.parse::<IpAddr>().is_err() {
                server.id = address.to_string();
            }
        }
    }
}

/// One machine, or one container that a table treats as a machine.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Server {
    pub(crate) id: String,
    pub(crate) host_ip: Option<String>,
    pub(crate) container_ip: Option<String>,
    pub(crate) super_pod_id: Option<String>,
    /// In the pod-groups form, the pods that run on this server.
    pub(crate) pod_names: Vec<String>,
    pub(crate) devices: Vec<Device>,
    pub(crate) fields: Fields,
}

impl Server {
    /// The `server_id`. It can be any text, and is usually the server's address. A 2.0 table has no
    /// server ids, so its servers are called `server-0`, `server-1` and so on.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The `host_ip`, as written.
    pub fn host_ip(&self) -> Option<&str> {
        self.host_ip.as_deref()
    }

    /// The `container_ip`, as written.
    pub fn container_ip(&self) -> Option<&str> {
        self.container_ip.as_deref()
    }

    /// The super pod that the server belongs to.
    pub fn super_pod_id(&self) -> Option<&str> {
        self.super_pod_id.as_deref()
    }

    /// The devices, in the file's order.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// The name by which ssh or mpirun reaches the server: its `host_ip`, else its `server_id`.
    pub(crate) fn destination(&self) -> Result<&str, String> {
        let host = self.host_ip().unwrap_or(&self.id).trim();
        if is_destination(host) {
            return Ok(host);
        }
        let id = brief(&self.id);
        let host = quoted(host);
        Err(format!(
            "server {id} cannot be reached by {host}, which is neither an IP address nor a host \
             name; set its host_ip"
        ))
    }

    /// The addresses that the table gives this server, the nearest to its processes first.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        [self.container_ip(), self.host_ip(), Some(self.id())]
            .into_iter()
            .filter_map(|text| parse_address(text?.trim()))
            .filter(|address| !address.is_unspecified())
    }

    pub(crate) fn ranks(&self) -> impl Iterator<Item = RankId> {
        self.devices.iter().map(|device| device.rank)
    }

    pub(crate) fn device_ids(&self) -> impl Iterator<Item = PhysicalDeviceId> {
        self.devices.iter().map(|device| device.id)
    }
}

/// One NPU and its rank.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Device {
    pub(crate) rank: RankId,
    pub(crate) id: PhysicalDeviceId,
    pub(crate) ip: Option<CompactString>,
    pub(crate) super_device_id: Option<u32>,
    pub(crate) fields: Fields,
}

impl Device {
    pub(crate) fn new(rank: RankId, id: PhysicalDeviceId, ip: Option<String>) -> Self {
        Self { rank, id, ip: ip.map(Into::into), super_device_id: None, fields: Fields::default() }
    }

    /// The device's rank in the whole job.
    pub fn rank(&self) -> RankId {
        self.rank
    }

    /// The `device_id`.
    pub fn id(&self) -> PhysicalDeviceId {
        self.id
    }

    /// The `device_ip`, as written: one address, or several joined by commas.
    pub fn ip(&self) -> Option<&str> {
        self.ip.as_deref()
    }

    /// The device's id within its super pod, which the driver calls SDID.
    pub fn super_device_id(&self) -> Option<u32> {
        self.super_device_id
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.ip().unwrap_or_default().split(',').filter_map(parse_address)
    }
}

/// An address as text. For IPv4, `to_string` takes several times as long.
pub(crate) fn address_text(address: IpAddr) -> CompactString {
    let IpAddr::V4(v4) = address else { return address.to_string().into() };
    let mut text = [b'.'; 16];
    let mut length = 0;
    for octet in v4.octets() {
        for digit in itoa::Buffer::new().format(octet).bytes() {
            text[length] = digit;
            length += 1;
        }
        length += 1;
    }
    CompactString::from_utf8(&text[..length - 1]).unwrap_or_default()
}

/// An address as HCCL parses it: what `inet_pton` accepts, with an optional `%interface`.
#[inline]
pub(crate) fn parse_address(text: &str) -> Option<IpAddr> {
    if let Ok(v4) = text.parse() {
        return Some(IpAddr::V4(v4));
    }
    let with_interface = text.split_once('%').filter(|(_, interface)| !interface.is_empty());
    with_interface.map_or(text, |(address, _)| address).parse().ok()
}

/// Whether an address is in a range that is reserved for benchmarks or documentation.
pub(crate) fn is_example_address(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => matches!(v4.octets(), [198, 18 | 19, ..]) || v4.is_documentation(),
        IpAddr::V6(v6) => matches!(v6.segments(), [0x2001, 0xdb8, ..]),
    }
}
