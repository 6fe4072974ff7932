//! Facts about one machine. `Machine` gathers them; the parsers are pure functions over text.

mod checksum;
mod device_process;
mod hccn;
mod limits;
mod machine;
mod npu_smi;
mod own_processes;
mod probe;
mod root_info;
mod sockets;
mod software;
mod survey;
#[cfg(test)]
mod tests;
mod tools;
mod usage;
mod visible;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

pub(crate) use checksum::checksum_file;
pub use device_process::DeviceProcess;
use ipnetwork::IpNetwork;
pub(crate) use limits::{Limit, changed_limits};
pub use machine::Machine;
pub(crate) use machine::{host_name, resolve};
pub(crate) use own_processes::OwnProcesses;
pub(crate) use probe::{Addresses, HCCN_CONF, Probe};
pub(crate) use root_info::{ROOT_INFO_FILE, RootInfo, RootInfoError};
use serde::{Deserialize, Serialize};
pub(crate) use sockets::{client_count, is_bindable, taken_ports};
pub(crate) use survey::{DeviceFacts, Survey, SurveyOptions};
pub(crate) use tools::{Capture, ToolError, cancel_tools, in_parallel};
pub use usage::{DeviceJob, DeviceState, DeviceStatus};
pub(crate) use usage::{DeviceView, Health, Usage};
pub(crate) use visible::{ALLOTTED_DEVICES, VISIBLE_DEVICES};

use crate::table::PhysicalDeviceId;
use crate::text::{list, quoted};

/// The driver numbers virtual NPUs from here on.
const FIRST_VIRTUAL_ID: u32 = 100;

/// Whether the devices are one virtual NPU. Its id is too high for HCCL, but one rank needs no HCCL.
pub(crate) fn is_lone_virtual(devices: &[PhysicalDeviceId]) -> bool {
    matches!(devices, [device] if device.0 >= FIRST_VIRTUAL_ID)
}

/// What a plan needs to know of the machine that it is for. The default is a machine with no NPU
/// and no name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Host {
    pub(crate) name: String,
    /// The devices in rising order, so that a device's position is its logical id.
    pub(crate) devices: Vec<PhysicalDeviceId>,
    /// The nodes that are listed, and that this user may not open.
    #[serde(default)]
    pub(crate) closed: Vec<PhysicalDeviceId>,
    /// The N of `/dev/davinciN`, for each device whose physical id differs from that N.
    #[serde(default)]
    pub(crate) nodes: BTreeMap<PhysicalDeviceId, PhysicalDeviceId>,
    pub(crate) interfaces: Vec<Interface>,
    #[serde(default)]
    pub(crate) routes: Vec<Route>,
    /// The CPUs that this process may use.
    pub(crate) cpus: Vec<u32>,
    /// The CPUs near each device, where they were asked for and are known.
    pub(crate) near_cpus: BTreeMap<PhysicalDeviceId, Vec<u32>>,
}

/// One address of a network interface.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Interface {
    pub name: String,
    pub address: IpAddr,
    pub prefix: u8,
}

/// An entry of the kernel's main table of IPv4 routes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Route {
    pub interface: String,
    pub destination: Ipv4Addr,
    pub mask: Ipv4Addr,
    pub metric: u32,
}

impl Interface {
    pub fn reaches(&self, peer: IpAddr) -> bool {
        IpNetwork::new(self.address, self.prefix).is_ok_and(|network| network.contains(peer))
    }

    /// Whether other servers could know the machine by this address. Bridges for containers repeat
    /// on every host.
    pub fn is_outward(&self) -> bool {
        let is_link_local = match self.address {
            IpAddr::V4(v4) => v4.is_link_local(),
            IpAddr::V6(v6) => v6.is_unicast_link_local(),
        };
        let is_bridge = ["docker", "virbr", "br-", "cni", "flannel", "kube-"]
            .iter()
            .any(|name| self.name.starts_with(name));
        !self.address.is_loopback() && !is_link_local && !is_bridge
    }
}

impl Host {
    /// Another machine, of which only the table's address is known.
    pub(crate) fn unseen(address: Option<IpAddr>) -> Self {
        let interface = address.map(|address| Interface {
            name: "<its interface>".to_owned(),
            address,
            prefix: if address.is_ipv4() { 32 } else { 128 },
        });
        Self { interfaces: interface.into_iter().collect(), ..Self::default() }
    }

    /// The devices that this machine or container has, in rising order.
    pub fn devices(&self) -> &[PhysicalDeviceId] {
        &self.devices
    }

    /// The N of the device's `/dev/davinciN`. Locks use this number, since no tool is needed to
    /// find it.
    pub(crate) fn node_of(&self, device: PhysicalDeviceId) -> PhysicalDeviceId {
        self.nodes.get(&device).copied().unwrap_or(device)
    }

    /// The ids that are missing between the lowest node and the highest. Virtual NPUs do not count.
    pub(crate) fn gaps(&self) -> Vec<PhysicalDeviceId> {
        let open = self.devices.iter().map(|device| self.node_of(*device));
        let mut ids: Vec<u32> = open.chain(self.closed.iter().copied()).map(|id| id.0).collect();
        ids.retain(|id| *id < FIRST_VIRTUAL_ID);
        ids.sort_unstable();
        ids.windows(2).flat_map(|pair| pair[0] + 1..pair[1]).map(PhysicalDeviceId).collect()
    }

    /// The address of the named interface, else the only one by which other servers could know this
    /// one.
    pub(crate) fn own_address(&self, interface: Option<&str>) -> Result<IpAddr, String> {
        let mut named: Vec<&Interface> =
            self.interfaces.iter().filter(|own| Some(&*own.name) == interface).collect();
        named.sort_by_key(|own| (own.address.is_ipv6(), !own.is_outward()));
        let outward = self.outward_interfaces();
        let choices = list(outward.iter().map(|own| format!("{} ({})", own.address, own.name)), 8);
        match (interface, named.first(), &outward[..]) {
            (_, Some(own), _) | (None, _, [own]) => Ok(own.address),
            (Some(name), ..) => Err(format!(
                "there is no interface {} with an address; choose one of: {choices}",
                quoted(name)
            )),
            (None, _, []) => {
                Err("this machine has only a loopback address; pass --host-ip".to_owned())
            }
            (None, ..) => Err(format!(
                "this machine has several addresses: {choices}; pass --host-ip or --interface"
            )),
        }
    }

    /// This machine's address in the peer's own subnet.
    pub(crate) fn address_beside(&self, peer: IpAddr) -> Option<IpAddr> {
        let neighbours = self.interfaces.iter().filter(|interface| interface.reaches(peer));
        let nearest = neighbours.max_by_key(|own| (own.address == peer, own.prefix));
        nearest.map(|interface| interface.address)
    }

    /// The address from which the kernel would send to the peer.
    pub(crate) fn address_towards(&self, peer: IpAddr) -> Option<IpAddr> {
        let IpAddr::V4(v4) = peer else { return self.address_beside(peer) };
        let fitting = self.routes.iter().filter(|route| v4 & route.mask == route.destination);
        let route = fitting.max_by_key(|route| (route.mask, Reverse(route.metric)));
        let routed = self.interfaces.iter().find(|own| {
            own.address.is_ipv4() && route.is_some_and(|route| route.interface == own.name)
        });
        self.address_beside(peer).or(routed.map(|interface| interface.address))
    }

    /// Whether the machine has each interface of a list such as `eth0,eth1`.
    pub(crate) fn has_interfaces(&self, names: &str) -> bool {
        names.split(',').all(|name| self.interfaces.iter().any(|own| own.name == name))
    }

    /// Whether the interface with this name is the loopback interface.
    pub(crate) fn is_loopback(&self, name: &str) -> bool {
        self.interfaces.iter().any(|own| own.name == name && own.address.is_loopback())
    }

    pub(crate) fn has_interface_like(&self, pattern: &str) -> bool {
        !self.interfaces_like(pattern).is_empty()
    }

    /// The interfaces that fit HCCL's pattern: `eth,enp` are prefixes, `=eth0` is exact, and a
    /// leading `^` excludes.
    pub(crate) fn interfaces_like(&self, pattern: &str) -> Vec<&Interface> {
        let rest = pattern.strip_prefix('^').unwrap_or(pattern);
        let names = rest.strip_prefix('=').unwrap_or(rest);
        let is_exact = rest.starts_with('=');
        let fits = |own: &str, name: &str| own == name || (!is_exact && own.starts_with(name));
        let fitting = self.interfaces.iter().filter(|own| {
            names.split(',').any(|name| fits(&own.name, name)) != pattern.starts_with('^')
        });
        fitting.collect()
    }

    /// The interface that has `address`. All of 127.0.0.0/8 is the loopback interface's.
    pub(crate) fn interface_of(&self, address: IpAddr) -> Option<&Interface> {
        self.interfaces
            .iter()
            .find(|own| own.address == address || (address.is_loopback() && own.reaches(address)))
    }

    /// The addresses by which other servers could know this one: the IPv4 ones, if it has any.
    fn outward_interfaces(&self) -> Vec<&Interface> {
        let outward = self.interfaces.iter().filter(|interface| interface.is_outward());
        let has_ipv4 = outward.clone().any(|interface| interface.address.is_ipv4());
        outward.filter(|interface| interface.address.is_ipv4() == has_ipv4).collect()
    }
}
