//! Facts about one machine. `Machine` gathers them; the parsers are pure functions over text.

mod machine;
mod sockets;

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnetwork::IpNetwork;
pub use machine::Machine;
pub(crate) use machine::host_name;
use serde::{Deserialize, Serialize};
pub(crate) use sockets::{has_clients, listener_on};

use crate::table::PhysicalDeviceId;

/// What a plan needs to know of the machine that it is for. The default is a machine with no NPU and no name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Host {
    pub(crate) name: String,
    /// Rising, so that a device's position is its logical id.
    pub(crate) devices: Vec<PhysicalDeviceId>,
    pub(crate) interfaces: Vec<Interface>,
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

impl Interface {
    pub fn reaches(&self, peer: IpAddr) -> bool {
        IpNetwork::new(self.address, self.prefix).is_ok_and(|network| network.contains(peer))
    }

    /// Whether other servers could know the machine by this address. Bridges for containers repeat on every host.
    pub fn is_outward(&self) -> bool {
        let is_link_local = match self.address {
            IpAddr::V4(v4) => v4.is_link_local(),
            IpAddr::V6(v6) => v6.is_unicast_link_local(),
        };
        let is_bridge =
            ["docker", "virbr", "br-", "cni", "flannel", "kube-"].iter().any(|name| self.name.starts_with(name));
        !self.address.is_loopback() && !is_link_local && !is_bridge
    }
}

impl Host {
    /// The devices that this machine or container has, in rising order.
    pub fn devices(&self) -> &[PhysicalDeviceId] {
        &self.devices
    }

    /// The interface that has `address`. All of 127.0.0.0/8 is the loopback interface's.
    pub(crate) fn interface_of(&self, address: IpAddr) -> Option<&Interface> {
        let has_it = |interface: &&Interface| {
            interface.address == address || (address.is_loopback() && interface.reaches(address))
        };
        self.interfaces.iter().find(has_it)
    }

    /// The addresses by which other servers could know this one: the IPv4 ones, if it has any.
    pub(crate) fn outward_interfaces(&self) -> Vec<&Interface> {
        let outward = self.interfaces.iter().filter(|interface| interface.is_outward());
        let has_ipv4 = outward.clone().any(|interface| interface.address.is_ipv4());
        outward.filter(|interface| interface.address.is_ipv4() == has_ipv4).collect()
    }
}
