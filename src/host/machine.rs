//! Looks at this machine, without changing it and without opening a device.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::net::{IpAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use itertools::Itertools;
use procfs_core::FromRead;
use procfs_core::net::{RouteEntries, RouteEntry};
use rustix::fs::{Access, access};
use rustix::io::Errno;
use smart_default::SmartDefault;

use super::{Host, Interface, Route};
use crate::table::PhysicalDeviceId;

/// The machine that this process runs on.
///
/// ```
/// let host = ranktable::Machine::default().host();
/// println!("{} NPUs", host.devices().len());
/// ```
#[derive(Debug, Clone, SmartDefault)]
#[non_exhaustive]
pub struct Machine {
    /// Where `/dev`, `/etc`, `/sys`, `/run` and the driver's folder are looked for. By default `/`.
    #[default("/")]
    pub root: PathBuf,
    /// Folders, joined as in `PATH`, in which the driver's tools are looked for before their usual
    /// ones.
    pub tool_path: OsString,
    /// How long one call of such a tool may take. By default 10 seconds.
    #[default(Duration::from_secs(10))]
    pub tool_timeout: Duration,
}

impl Machine {
    /// Reads the machine's name, devices, addresses and CPUs. This runs no tool.
    pub fn host(&self) -> Host {
        let (open, closed): (Vec<_>, Vec<_>) =
            self.devices().into_iter().partition(|id| self.may_open(&format!("davinci{id}")));
        Host {
            name: host_name(),
            // The driver numbers only the devices that a process may open. If it may open none, all
            // are listed, so that a message can name them.
            devices: if open.is_empty() { closed.clone() } else { open },
            closed,
            nodes: BTreeMap::new(),
            interfaces: interfaces(),
            routes: routes(),
            cpus: allowed_cpus(),
            near_cpus: BTreeMap::new(),
        }
    }

    /// The driver's own nodes that are here, and that this user may not open. Every process that
    /// uses a device opens them too.
    pub(crate) fn closed_driver_nodes(&self) -> Vec<&'static str> {
        let nodes = ["davinci_manager", "devmm_svm", "hisi_hdc"];
        nodes.into_iter().filter(|name| !self.may_open(name)).collect()
    }

    /// Whether this user may open the node. `access` obeys a device cgroup, and opens nothing.
    fn may_open(&self, name: &str) -> bool {
        let node = self.root.join("dev").join(name);
        !matches!(
            access(node, Access::READ_OK | Access::WRITE_OK),
            Err(Errno::ACCESS | Errno::PERM)
        )
    }

    /// Lists the device nodes. None is opened, since in a container that claims the device for
    /// good.
    pub(crate) fn devices(&self) -> Vec<PhysicalDeviceId> {
        let entries = fs::read_dir(self.root.join("dev")).into_iter().flatten().flatten();
        let ids = entries.filter_map(|entry| device_id(entry.file_name().to_str()?));
        ids.sorted_unstable().dedup().collect()
    }
}

pub(super) fn device_id(node: &str) -> Option<PhysicalDeviceId> {
    let digits = node.strip_prefix("davinci")?;
    if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    digits.parse().ok().map(PhysicalDeviceId)
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn interfaces() -> Vec<Interface> {
    let mut interfaces = Vec::new();
    for found in if_addrs::get_if_addrs().unwrap_or_default() {
        let prefix = match &found.addr {
            if_addrs::IfAddr::V4(v4) => v4.prefixlen,
            if_addrs::IfAddr::V6(v6) => v6.prefixlen,
        };
        interfaces.push(Interface { address: found.ip(), name: found.name, prefix });
    }
    interfaces
}

fn routes() -> Vec<Route> {
    let entries = RouteEntries::from_file("/proc/net/route").map_or(Vec::new(), |table| table.0);
    let mut routes = Vec::new();
    for RouteEntry { iface, destination, mask, metrics, .. } in entries {
        routes.push(Route { interface: iface, destination, mask, metric: metrics });
    }
    routes
}

/// Looks up a name with the system's resolver, and prefers an IPv4 address.
pub(crate) fn resolve(name: &str) -> Option<IpAddr> {
    (name, 0).to_socket_addrs().ok()?.map(|socket| socket.ip()).min_by_key(IpAddr::is_ipv6)
}

fn allowed_cpus() -> Vec<u32> {
    let Ok(set) = rustix::thread::sched_getaffinity(None) else { return Vec::new() };
    (0..rustix::thread::CpuSet::MAX_CPU)
        .filter(|cpu| set.is_set(*cpu))
        .map(|cpu| cpu as u32)
        .collect()
}
