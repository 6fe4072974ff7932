//! The paths that HCCL will use between servers, and a test of a few paths from each server.
//!
//! Inside a super pod that is HCCS. Between other servers it is RoCE, from the n-th rank of one to
//! the n-th rank of the other. Each server tests the way to the next, so that all go round a ring.

use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::checks::PING;
use super::finding::by_device;
use super::{CheckResults, CheckTarget, Finding};
use crate::files::reason;
use crate::host::{Probe, in_parallel};
use crate::table::{Chip, Device, Form, PhysicalDeviceId, Server, is_example_address};
use crate::text::{brief, quoted};

const DIAL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Fabric {
    Hccs,
    Roce,
}

/// A ping that was tried, from a device of the server that was checked.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Ping {
    pub fabric: Fabric,
    pub from: PhysicalDeviceId,
    pub to_server: usize,
    pub to: PhysicalDeviceId,
    pub has_passed: bool,
    /// For a ping that failed: whether the sending device works, if that is known.
    pub is_own_end_healthy: Option<bool>,
}

/// A TCP connection from the server that was checked.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Dial {
    pub to_server: usize,
    pub address: SocketAddr,
    pub fault: Option<String>,
}

impl Dial {
    /// Connects to each peer. A peer is an agent that listens only for this test.
    pub fn try_all(peers: &[(usize, SocketAddr)]) -> Vec<Self> {
        in_parallel(peers, |&(to_server, address)| {
            let fault = TcpStream::connect_timeout(&address, DIAL_TIMEOUT).err();
            Self { to_server, address, fault: fault.as_ref().map(reason) }
        })
    }
}

fn in_rank_order(server: &Server) -> Vec<&Device> {
    server.devices.iter().sorted_by_key(|device| device.rank).collect()
}

impl CheckTarget<'_> {
    /// The servers that HCCS joins, group by group.
    fn hccs_groups(&self) -> Vec<Vec<usize>> {
        let is_off = self
            .variable("HCCL_INTER_HCCS_DISABLE")
            .is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let pod_of = |index: usize| self.table.servers[index].super_pod_id();
        let mut hccs_groups: Vec<Vec<usize>> = Vec::new();
        for index in 0..self.table.servers.len() {
            let pod = if is_off { None } else { pod_of(index) };
            match pod.and_then(|_| hccs_groups.iter_mut().find(|group| pod_of(group[0]) == pod)) {
                Some(group) => group.push(index),
                None => hccs_groups.push(vec![index]),
            }
        }
        hccs_groups
    }

    /// Whether HCCL starts the devices' network ports.
    pub(super) fn needs_roce(&self, chip: Option<Chip>) -> bool {
        let is_a3 = chip == Some(Chip::Ascend910_93) || self.table.form == Form::V1_2;
        let devices = &self.server().devices;
        let upper = devices.iter().filter(|device| device.id.0 >= 8).count();
        let has_unequal_halves =
            !is_a3 && ![0, devices.len()].contains(&upper) && 2 * upper != devices.len();
        let is_asked_for =
            self.variable("HCCL_INTRA_ROCE_ENABLE").is_some_and(|value| value == "1");
        // The placeholder table of a launch has no super pods.
        let is_unknown = is_a3
            && self.check_options.is_shape_only
            && devices.iter().all(|device| device.ip.is_none() && device.super_device_id.is_none());
        (self.hccs_groups().len() > 1 && !is_unknown) || is_asked_for || has_unequal_halves
    }

    /// The next server on each fabric.
    fn peers(&self) -> Vec<(Fabric, usize)> {
        let hccs_groups = self.hccs_groups();
        let own = hccs_groups.iter().position(|group| group.contains(&self.index)).unwrap_or(0);
        let place = hccs_groups[own].partition_point(|index| *index < self.index);
        let mut peers = Vec::new();
        if hccs_groups[own].len() > 1 {
            peers.push((Fabric::Hccs, hccs_groups[own][(place + 1) % hccs_groups[own].len()]));
        }
        if hccs_groups.len() > 1 {
            let next = &hccs_groups[(own + 1) % hccs_groups.len()];
            peers.push((Fabric::Roce, next[place % next.len()]));
        }
        peers
    }

    pub(super) fn pings(&self, chip: Option<Chip>, down: &[PhysicalDeviceId]) -> CheckResults {
        if self.table.servers.len() == 1 {
            return CheckResults::of(vec![PING.passed("not needed: the job has one server")]);
        }
        if self.table.form == Form::V2_0 || matches!(chip, Some(Chip::Ascend950 | Chip::Ascend310P))
        {
            let finding = PING.warning("the paths between devices are not tested on this chip");
            return CheckResults::of(vec![finding.with_help("test the paths with hccl_test")]);
        }
        let mut results = CheckResults::default();
        for (fabric, server) in self.peers() {
            results.add(self.ping_server(fabric, server, down));
        }
        results
    }

    fn ping_server(
        &self,
        fabric: Fabric,
        to_server: usize,
        down: &[PhysicalDeviceId],
    ) -> CheckResults {
        let theirs = in_rank_order(&self.table.servers[to_server]);
        let own = in_rank_order(self.server()).into_iter();
        let mut pairs: Vec<_> = own.zip(theirs.iter().copied().cycle()).collect();
        pairs.retain(|(device, _)| self.host.devices.contains(&device.id));
        let name = brief(&self.table.servers[to_server].id);
        let results = in_parallel(&pairs, |(device, peer)| {
            let mut ping = Ping {
                fabric,
                from: device.id,
                to_server,
                to: peer.id,
                has_passed: false,
                is_own_end_healthy: None,
            };
            if fabric == Fabric::Roce && down.contains(&device.id) {
                ping.is_own_end_healthy = Some(false);
                return (Some(ping), PING.failed("the device's link is down"));
            }
            match self.send(fabric, device, peer) {
                Err(why) => (None, PING.unknown(why)),
                Ok((_, (sent, answered))) if sent == answered => {
                    ping.has_passed = true;
                    (Some(ping), PING.passed(format!("can reach server {name} over {fabric}")))
                }
                Ok((target, (sent, answered))) => {
                    ping.is_own_end_healthy =
                        self.reaches_a_neighbour(fabric, device).then_some(true);
                    let health = self.health_remark(fabric, device);
                    let message = format!("{target} answered {answered} of {sent} packets{health}");
                    (Some(ping), PING.failed(message))
                }
            }
        });
        let (pings, findings): (Vec<_>, Vec<Finding>) = results.into_iter().unzip();
        let ids = pairs.iter().map(|(device, _)| device.id);
        CheckResults {
            pings: pings.into_iter().flatten().collect(),
            ..CheckResults::of(by_device(ids.zip(findings)))
        }
    }

    /// Returns what the peer was called, and the packets sent and answered.
    fn send(
        &self,
        fabric: Fabric,
        device: &Device,
        peer: &Device,
    ) -> Result<(String, (u32, u32)), String> {
        let (target, answer): (String, Probe<_>) =
            match (fabric, peer.super_device_id, peer.addresses().next()) {
                (Fabric::Hccs, Some(sdid), _) => {
                    (format!("SDID {sdid}"), self.machine.ping_in_pod(device.id, sdid))
                }
                (Fabric::Roce, _, Some(address)) if !is_example_address(address) => {
                    (address.to_string(), self.machine.ping(device.id, address))
                }
                _ => return Err("the table has no real address for the device to ping".to_owned()),
            };
        Ok((target, answer.map_err(|error| error.to_string())?))
    }

    /// Whether the device can ping another device of its own server. With two servers, nothing else
    /// shows which end of a path is faulty. Separate planes may not reach each other, so only an
    /// answer proves anything.
    fn reaches_a_neighbour(&self, fabric: Fabric, device: &Device) -> bool {
        if fabric != Fabric::Roce || self.hccs_groups().len() != 2 {
            return false;
        }
        // The two chips of one A3 card cannot ping each other.
        let twin = (self.table.form == Form::V1_2).then_some(device.id.0 ^ 1);
        let mut others = self.present().into_iter();
        let neighbour = others.find(|other| other.id != device.id && Some(other.id.0) != twin);
        let answer = neighbour.and_then(|other| self.send(fabric, device, other).ok());
        answer.is_some_and(|(_, (sent, answered))| sent == answered)
    }

    fn health_remark(&self, fabric: Fabric, device: &Device) -> String {
        if fabric == Fabric::Roce
            && let Ok(health) = self.machine.net_health(device.id)
        {
            return format!("; this device's net_health is {}", quoted(&health));
        }
        String::new()
    }
}

impl std::fmt::Display for Fabric {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Hccs => "HCCS",
            Self::Roce => "RoCE",
        })
    }
}
