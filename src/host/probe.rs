//! Facts about the devices, from the driver's tools and files. Devices are asked in parallel.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;

use super::npu_smi::{self, Npu, PodPlace};
use super::tools::{ToolError, in_parallel};
use super::{Host, Machine, hccn};
use crate::format::decode;
use crate::table::{Chip, PhysicalDeviceId};
use crate::text::{list, parse_ranges, quoted};

const HCCN_TOOL: &str = "hccn_tool";
const NPU_SMI: &str = "npu-smi";
pub(crate) const HCCN_CONF: &str = "/etc/hccn.conf";

pub(crate) type Probe<T> = Result<T, ToolError>;

/// A device's addresses, one for each port, and where they come from.
pub(crate) struct Addresses {
    pub list: Vec<IpAddr>,
    pub source: &'static str,
}

pub(crate) struct Occupancy {
    pub chip: Option<Chip>,
    /// Of the devices that are known to be in use.
    pub users: BTreeMap<PhysicalDeviceId, String>,
}

/// The NPUs that `npu-smi` lists, by physical id.
pub(crate) struct Cards(BTreeMap<PhysicalDeviceId, Npu>);

impl Cards {
    /// Where no physical id is printed, a logical id counts the devices that this container has. If
    /// more are listed than that, the tool sees the whole host, where the two are equal.
    fn new(npus: Vec<Npu>, devices: &[PhysicalDeviceId]) -> Self {
        let is_narrowed = npus.len() == devices.len();
        let place = |npu: Npu| {
            let counted = npu
                .logical_id
                .and_then(|id| devices.get(id as usize))
                .filter(|_| is_narrowed)
                .map(|id| id.0);
            Some((PhysicalDeviceId(npu.physical_id.or(counted).or(npu.logical_id)?), npu))
        };
        Self(npus.into_iter().filter_map(place).collect())
    }

    pub fn chip(&self) -> Option<Chip> {
        self.0.values().find_map(|npu| npu.model)
    }

    pub fn processes_on(&self, device: PhysicalDeviceId) -> Option<&[String]> {
        self.0.get(&device).map(|npu| &*npu.processes)
    }
}

impl Machine {
    fn hccn<T>(
        &self,
        device: PhysicalDeviceId,
        arguments: &str,
        parse: fn(&str) -> Option<T>,
    ) -> Probe<T> {
        self.ask(HCCN_TOOL, &format!("-i {device} {arguments}"), self.tool_timeout)?.read(parse)
    }

    fn smi<T>(&self, arguments: &str, parse: fn(&str) -> Option<T>) -> Probe<T> {
        self.ask(NPU_SMI, arguments, self.tool_timeout)?.read(parse)
    }

    /// From `hccn_tool`, and only where there is none from `hccn.conf`, which can be stale.
    pub(crate) fn addresses(&self, device: PhysicalDeviceId) -> Probe<Addresses> {
        let list = match self.hccn(device, "-ip -g", hccn::addresses) {
            Err(ToolError::Missing(_)) => return self.saved_address(device),
            Ok(list) if list.is_empty() => {
                self.hccn(device, "-ip -inet6 -g", hccn::addresses).unwrap_or_default()
            }
            list => list?,
        };
        Ok(Addresses { list, source: HCCN_TOOL })
    }

    pub(crate) fn saved_address(&self, device: PhysicalDeviceId) -> Probe<Addresses> {
        let conf =
            fs::read(self.root.join(&HCCN_CONF[1..])).map_err(|_| ToolError::Missing(HCCN_TOOL))?;
        let saved = hccn::saved_addresses(&decode(conf).0).remove(&device).transpose();
        let faulty = |text: String| {
            ToolError::Failed(format!(
                "{HCCN_CONF} gives it {}, which is not an address",
                quoted(&text)
            ))
        };
        Ok(Addresses { list: saved.map_err(faulty)?.into_iter().collect(), source: HCCN_CONF })
    }

    pub(crate) fn vnic_address(&self, device: PhysicalDeviceId) -> Probe<IpAddr> {
        self.hccn(device, "-vnic -g", hccn::vnic_address)
    }

    pub(crate) fn is_link_up(&self, device: PhysicalDeviceId) -> Probe<bool> {
        self.hccn(device, "-link -g", hccn::is_link_up)
    }

    pub(crate) fn net_health(&self, device: PhysicalDeviceId) -> Probe<String> {
        self.hccn(device, "-net_health -g", hccn::net_health)
    }

    pub(crate) fn is_tls_on(&self, device: PhysicalDeviceId) -> Probe<bool> {
        self.hccn(device, "-tls -g", hccn::is_tls_on)
    }

    /// The packets sent and answered. Each one that is lost takes its own time-out.
    pub(crate) fn ping(
        &self,
        device: PhysicalDeviceId,
        peer: IpAddr,
        is_vnic: bool,
    ) -> Probe<(u32, u32)> {
        let mode = if is_vnic {
            "-hccs_ping"
        } else if peer.is_ipv6() {
            "-ping -inet6"
        } else {
            "-ping"
        };
        let key = if peer.is_ipv6() { "ipv6_address" } else { "address" };
        self.ask(HCCN_TOOL, &format!("-i {device} {mode} -g {key} {peer}"), 3 * self.tool_timeout)?
            .read(hccn::ping)
    }

    /// From the short listing, or from the overview if that does not name the chip.
    pub(crate) fn cards(&self, devices: &[PhysicalDeviceId]) -> Probe<Cards> {
        let cards = Cards::new(self.smi("info -m", npu_smi::map)?, devices);
        let named = cards.chip().is_none().then(|| self.overview(devices).ok()).flatten();
        Ok(named.map(|(cards, _)| cards).filter(|cards| cards.chip().is_some()).unwrap_or(cards))
    }

    /// The cards with their processes, and whether this driver lists any.
    pub(crate) fn overview(&self, devices: &[PhysicalDeviceId]) -> Probe<(Cards, bool)> {
        let overview = self.smi("info", npu_smi::overview)?;
        Ok((Cards::new(overview.npus, devices), overview.lists_processes))
    }

    /// For drivers whose overview lists no processes. The answer is by card, so it serves only a
    /// card of one chip.
    pub(crate) fn card_processes(
        &self,
        device: PhysicalDeviceId,
        cards: &Cards,
    ) -> Option<Vec<String>> {
        let card = cards.0.get(&device)?.card;
        let is_alone = cards.0.values().filter(|npu| npu.card == card).count() == 1;
        is_alone.then(|| {
            self.smi(&format!("info -t proc-mem -i {card}"), npu_smi::card_processes).ok()
        })?
    }

    pub(crate) fn occupancy(&self, devices: &[PhysicalDeviceId]) -> Probe<Occupancy> {
        let (cards, lists_processes) = self.overview(devices)?;
        let processes = in_parallel(devices, |device| {
            if lists_processes {
                cards.processes_on(*device).map(<[_]>::to_vec)
            } else {
                self.card_processes(*device, &cards)
            }
        });
        let users = devices.iter().zip(processes).filter_map(|(device, processes)| {
            Some((*device, list(processes.filter(|processes| !processes.is_empty())?, 3)))
        });
        Ok(Occupancy { chip: cards.chip(), users: users.collect() })
    }

    pub(crate) fn pod_places(
        &self,
        devices: &[PhysicalDeviceId],
        cards: &Cards,
    ) -> Vec<Probe<Option<PodPlace>>> {
        in_parallel(devices, |device| {
            let listed = cards.0.get(device).map(|npu| (npu.card, npu.chip));
            // An A3 card has two chips. An SDID ends in its device's physical id, which shows if
            // that holds here.
            let (card, chip) = listed.unwrap_or((device.0 / 2, device.0 % 2));
            match self.smi(&format!("info -t spod-info -i {card} -c {chip}"), npu_smi::pod_place)? {
                Some(place) if listed.is_none() && place.sdid & 0xffff != device.0 => {
                    Err(ToolError::Failed("`npu-smi info -m` does not list it".to_owned()))
                }
                place => Ok(place),
            }
        })
    }

    /// Adds the CPUs near each device: from `npu-smi info -t topo`, else from the PCI device.
    pub fn locate_cpus(&self, host: &mut Host) {
        if host.devices.is_empty() {
            return;
        }
        let rows = self.smi("info -t topo", npu_smi::near_cpus).unwrap_or_default();
        let is_physical = host.devices.iter().all(|device| rows.contains_key(&device.0));
        host.near_cpus = if is_physical || rows.len() == host.devices.len() {
            let rows = rows.into_iter().enumerate();
            rows.map(|(position, (id, cpus))| {
                (if is_physical { PhysicalDeviceId(id) } else { host.devices[position] }, cpus)
            })
            .collect()
        } else {
            let local_cpus = |(device, npu): (PhysicalDeviceId, Npu)| {
                let list = fs::read_to_string(
                    self.root.join("sys/bus/pci/devices").join(npu.bus_id?).join("local_cpulist"),
                )
                .ok()?;
                Some((device, parse_ranges(list.trim()).ok()?))
            };
            self.overview(&host.devices)
                .into_iter()
                .flat_map(|(cards, _)| cards.0)
                .filter_map(local_cpus)
                .collect()
        };
    }
}
