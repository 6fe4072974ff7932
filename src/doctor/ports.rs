//! The ports on which HCCL listens on the host.

use std::net::{IpAddr, SocketAddr, TcpListener};

use super::checks::PORT_FREE;
use super::{CheckTarget, Finding};
use crate::host::taken_ports;
use crate::text::{numbered, parse_ranges};

/// The first of HCCL's ports on the host, unless `HCCL_IF_BASE_PORT` is set.
pub(crate) const USUAL_BASE: u16 = 60000;
pub(crate) const PORTS_FROM_BASE: u16 = 32;

enum HostPorts {
    /// HCCL needs all of these ports. The text names the setting that gives them.
    Each(Vec<u16>, &'static str),
    AnyOf(Vec<u16>),
    /// HCCL picks a free port from 60000 on. Older releases use 60000 plus the device's id.
    Usual,
    /// The kernel picks the port.
    Automatic,
}

/// Sockets that stand in for HCCL and the master port while other servers try to connect.
pub(crate) struct Listeners(Vec<TcpListener>);

impl Listeners {
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.0.iter().filter_map(|listener| listener.local_addr().ok()).collect()
    }
}

impl CheckTarget<'_> {
    fn host_ports(&self) -> HostPorts {
        let devices = self.server().devices.iter();
        let stated = devices.filter_map(|device| {
            device.fields.get("host_port")?.json.trim_matches('"').parse().ok()
        });
        let stated: Vec<u16> = stated.collect();
        if !stated.is_empty() {
            return HostPorts::Each(stated, "host_port in the table");
        }
        if let Some(range) = self.variable("HCCL_HOST_SOCKET_PORT_RANGE") {
            let ports = parse_ranges(&range)
                .map(|ports| ports.into_iter().filter_map(|port| port.try_into().ok()));
            return ports.map_or(HostPorts::Automatic, |ports| HostPorts::AnyOf(ports.collect()));
        }
        match self.variable("HCCL_IF_BASE_PORT").and_then(|port| port.parse().ok()) {
            Some(base) => HostPorts::Each(self.ports_from(base), "HCCL_IF_BASE_PORT"),
            None => HostPorts::Usual,
        }
    }

    fn ports_from(&self, base: u16) -> Vec<u16> {
        let ids = self.server().device_ids();
        ids.filter_map(|id| base.checked_add(id.0.try_into().ok()?)).collect()
    }

    pub(super) fn ports(&self) -> Vec<Finding> {
        let (findings, ports) = match self.host_ports() {
            HostPorts::Automatic => {
                return vec![PORT_FREE.passed("the kernel picks HCCL's host port")];
            }
            HostPorts::Each(ports, setting) => {
                let help = format!("stop that process, or change {setting}");
                (in_use(&ports, |message| PORT_FREE.failed(message).with_help(&help)), ports)
            }
            HostPorts::AnyOf(ports) => (none_free(&ports), ports),
            HostPorts::Usual => {
                let own = self.ports_from(USUAL_BASE);
                let mut findings = none_free(&usual_ports());
                if findings.is_empty() {
                    let help = "recent CANN releases use the next free port; for older \
                                releases, set HCCL_IF_BASE_PORT";
                    findings = in_use(&own, |message| PORT_FREE.warning(message).with_help(help));
                }
                (findings, own)
            }
        };
        if findings.is_empty() {
            return vec![PORT_FREE.passed(format!("host {} can be used", numbered("port", ports)))];
        }
        findings
    }

    /// Listens on one of HCCL's ports, and on `master_port`. There are no listeners if the job's
    /// address for this server is not the machine's own, as behind a container's bridge.
    pub fn listen(&self, master_port: Option<u16>) -> Listeners {
        let chosen = self.variable("HCCL_IF_IP").and_then(|text| text.parse().ok());
        let mut addresses = chosen.into_iter().chain(self.server().addresses());
        let Some(address): Option<IpAddr> =
            addresses.find(|own| self.host.interface_of(*own).is_some())
        else {
            return Listeners(Vec::new());
        };
        let ports = match self.host_ports() {
            HostPorts::Each(ports, _) | HostPorts::AnyOf(ports) => ports,
            HostPorts::Usual => usual_ports(),
            HostPorts::Automatic => vec![0],
        };
        let listen = |port: u16| TcpListener::bind((address, port)).ok();
        let for_hccl = ports.into_iter().find_map(listen);
        Listeners(for_hccl.into_iter().chain(master_port.and_then(listen)).collect())
    }
}

fn usual_ports() -> Vec<u16> {
    (USUAL_BASE..USUAL_BASE + PORTS_FROM_BASE).collect()
}

fn in_use(ports: &[u16], judge: impl Fn(String) -> Finding) -> Vec<Finding> {
    let taken = taken_ports(ports.iter().copied()).into_iter();
    taken.map(|(port, holder)| judge(format!("port {port} is in use by {holder}"))).collect()
}

fn none_free(ports: &[u16]) -> Vec<Finding> {
    if ports.iter().any(|port| crate::host::is_bindable(*port)) {
        return Vec::new();
    }
    let help =
        "HCCL has no other port to use; stop that process, or set HCCL_HOST_SOCKET_PORT_RANGE=auto";
    in_use(&ports[..ports.len().min(1)], |message| PORT_FREE.failed(message).with_help(help))
}
