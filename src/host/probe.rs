//! Facts about the devices, from the driver's tools and files. Devices are asked in parallel.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;

use itertools::Itertools;

use super::npu_smi::{self, Npu, PodPlace};
use super::tools::{ToolError, in_parallel};
use super::{DeviceProcess, Host, Machine, hccn, is_lone_virtual};
use crate::files::reason;
use crate::format::decode;
use crate::table::{Chip, PhysicalDeviceId};
use crate::text::{parse_ranges, quoted};

pub(super) const HCCN_TOOL: &str = "hccn_tool";
const NPU_SMI: &str = "npu-smi";
pub(crate) const HCCN_CONF: &str = "/etc/hccn.conf";

pub(crate) type Probe<T> = Result<T, ToolError>;

/// A device's addresses, one for each port, and where they come from.
pub(crate) struct Addresses {
    pub list: Vec<IpAddr>,
    /// Why `hccn_tool` gave no answer, if the addresses come from `hccn.conf`.
    pub fallback_reason: Option<&'static str>,
}

impl Addresses {
    /// The source, for a message.
    pub fn source(&self) -> String {
        match self.fallback_reason {
            Some(why) => format!("{HCCN_CONF} ({why})"),
            None => HCCN_TOOL.to_owned(),
        }
    }
}

/// The NPUs that `npu-smi` lists, by physical id.
#[derive(Default)]
pub(crate) struct Cards(BTreeMap<PhysicalDeviceId, Npu>);

impl Cards {
    /// Finds each NPU's physical id. If none is printed, the logical id counts the devices that
    /// this container has. If more NPUs are listed than that, the tool sees the whole host, where
    /// the two ids are equal.
    fn new(npus: Vec<Npu>, devices: &[PhysicalDeviceId]) -> Self {
        if let [npu] = &npus[..]
            && is_lone_virtual(devices)
        {
            return Self(BTreeMap::from([(devices[0], npu.clone())]));
        }
        let is_narrowed = npus.len() == devices.len()
            && npus.iter().all(|npu| npu.logical_id.is_none_or(|id| (id as usize) < devices.len()));
        // A lost card keeps its node but leaves the list, which shifts the positions after it.
        let goes_by_card = npus.len() < devices.len()
            && npus.iter().map(|npu| npu.card).all_unique()
            && npus.iter().all(|npu| devices.contains(&PhysicalDeviceId(npu.card)));
        let mut cards = BTreeMap::new();
        for npu in npus {
            let counted = match npu.logical_id {
                Some(id) if is_narrowed => devices.get(id as usize).map(|device| device.0),
                _ => goes_by_card.then_some(npu.card),
            };
            if let Some(id) = npu.physical_id.or(counted).or(npu.logical_id) {
                cards.insert(PhysicalDeviceId(id), npu);
            }
        }
        Self(cards)
    }

    pub fn chip(&self) -> Option<Chip> {
        self.0.values().find_map(|npu| npu.model)
    }

    pub(super) fn name_950_devices(&self, host: &mut Host) {
        if self.chip() != Some(Chip::Ascend950) || !host.nodes.is_empty() {
            return;
        }
        let by_position = self.0.len() == host.devices.len();
        let mut nodes = BTreeMap::new();
        for (position, node) in host.devices.iter().enumerate() {
            let mut listed = self.0.iter().filter(|(_, npu)| npu.physical_id.is_some());
            let found = if by_position {
                listed.nth(position)
            } else {
                listed.find(|(_, npu)| npu.card == node.0)
            };
            let Some((physical_id, _)) = found else { return };
            nodes.insert(*physical_id, *node);
        }
        host.devices = nodes.keys().copied().collect();
        host.nodes = nodes;
    }

    pub fn get(&self, device: PhysicalDeviceId) -> Option<&Npu> {
        self.0.get(&device)
    }
}

/// What `npu-smi info` says.
#[derive(Default)]
pub(crate) struct Overview {
    pub cards: Cards,
    /// Old drivers print no table of processes.
    lists_processes: bool,
}

impl Machine {
    fn hccn<T>(
        &self,
        device: PhysicalDeviceId,
        arguments: &str,
        parse: fn(&str) -> Option<T>,
    ) -> Probe<T> {
        self.ask(HCCN_TOOL, &format!("-i {device} {arguments}"), self.tool_timeout, parse)
    }

    fn smi<T>(&self, arguments: &str, parse: fn(&str) -> Option<T>) -> Probe<T> {
        self.ask(NPU_SMI, arguments, self.tool_timeout, parse)
    }

    /// Asks `hccn_tool`. `hccn.conf` can be stale, so it is read only if the tool is missing or
    /// refuses this user.
    pub(crate) fn addresses(&self, device: PhysicalDeviceId) -> Probe<Addresses> {
        let list = match self.hccn(device, "-ip -g", hccn::addresses) {
            Err(ToolError::Missing(_)) => return self.fall_back(device, "hccn_tool was not found"),
            Err(ToolError::Refused(_)) => {
                return self.fall_back(device, "this user has no permission to use hccn_tool");
            }
            Ok(list) if list.is_empty() => {
                self.hccn(device, "-ip -inet6 -g", hccn::addresses).unwrap_or_default()
            }
            list => list?,
        };
        Ok(Addresses { list, fallback_reason: None })
    }

    fn fall_back(&self, device: PhysicalDeviceId, why: &'static str) -> Probe<Addresses> {
        match self.saved_address(device) {
            Ok(address) => Ok(Addresses { list: vec![address], fallback_reason: Some(why) }),
            Err(ToolError::NoSource(lack)) => {
                Err(ToolError::NoSource(format!("{why}, and {lack}")))
            }
            Err(error) => Err(error),
        }
    }

    /// The device's address in `hccn.conf`. A device that the file does not list may still have an
    /// address.
    pub(crate) fn saved_address(&self, device: PhysicalDeviceId) -> Probe<IpAddr> {
        let conf = fs::read(self.root.join(&HCCN_CONF[1..])).map_err(|error| {
            ToolError::NoSource(format!("{HCCN_CONF} cannot be read: {}", reason(&error)))
        })?;
        match hccn::saved_addresses(&decode(conf).0).remove(&device) {
            Some(Ok(address)) => Ok(address),
            Some(Err(text)) => Err(ToolError::Failed(format!(
                "{HCCN_CONF} has {} for the device, which is not an address",
                quoted(&text)
            ))),
            None => Err(ToolError::NoSource(format!("{HCCN_CONF} does not list the device"))),
        }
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

    /// The 950's tool wants its mode first, and a logical id.
    pub(crate) fn is_tls_on_950(&self, logical_id: usize) -> Probe<bool> {
        self.ask(HCCN_TOOL, &format!("-g -tls -i {logical_id}"), self.tool_timeout, hccn::is_tls_on)
    }

    /// Returns the numbers of packets that were sent and answered.
    pub(crate) fn ping(&self, device: PhysicalDeviceId, peer: IpAddr) -> Probe<(u32, u32)> {
        let query =
            if peer.is_ipv6() { "-ping -inet6 -g ipv6_address" } else { "-ping -g address" };
        self.send_pings(&format!("-i {device} {query} {peer}"))
    }

    pub(crate) fn ping_in_pod(&self, device: PhysicalDeviceId, sdid: u32) -> Probe<(u32, u32)> {
        self.send_pings(&format!("-i {device} -hccs_ping -g sdid {sdid}"))
    }

    /// Each packet that is lost takes its own time-out.
    fn send_pings(&self, arguments: &str) -> Probe<(u32, u32)> {
        self.ask(HCCN_TOOL, arguments, 3 * self.tool_timeout, hccn::ping)
    }

    pub(crate) fn short_listing(&self, devices: &[PhysicalDeviceId]) -> Probe<Cards> {
        Ok(Cards::new(self.smi("info -m", npu_smi::map)?, devices))
    }

    /// The NPUs of the short listing, or of the overview if the short listing does not name the
    /// chip.
    pub(crate) fn cards(&self, devices: &[PhysicalDeviceId]) -> Probe<Cards> {
        let cards = self.short_listing(devices)?;
        if cards.chip().is_none()
            && let Ok(overview) = self.overview(devices)
            && overview.cards.chip().is_some()
        {
            return Ok(overview.cards);
        }
        Ok(cards)
    }

    /// A 950 names its nodes by logical id, and only npu-smi has the physical ones.
    pub(crate) fn name_950_devices(&self, host: &mut Host) {
        if !host.devices.is_empty()
            && let Ok(cards) = self.short_listing(&host.devices)
        {
            cards.name_950_devices(host);
        }
    }

    pub(crate) fn overview(&self, devices: &[PhysicalDeviceId]) -> Probe<Overview> {
        let listed = self.smi("info", npu_smi::overview)?;
        Ok(Overview {
            cards: Cards::new(listed.npus, devices),
            lists_processes: listed.lists_processes,
        })
    }

    /// The processes on a device. If the overview lists no processes, the card is asked, which
    /// works only for a card with one chip.
    pub(super) fn processes_on(
        &self,
        device: PhysicalDeviceId,
        overview: &Overview,
    ) -> Option<Vec<DeviceProcess>> {
        let Npu { card, processes, .. } = overview.cards.get(device)?;
        if overview.lists_processes {
            return Some(processes.clone());
        }
        if overview.cards.0.values().filter(|npu| npu.card == *card).count() > 1 {
            return None;
        }
        self.smi(&format!("info -t proc-mem -i {card}"), npu_smi::card_processes).ok()
    }

    pub(crate) fn pod_places(
        &self,
        devices: &[PhysicalDeviceId],
        cards: &Cards,
    ) -> Vec<Probe<Option<PodPlace>>> {
        in_parallel(devices, |device| {
            let listed = cards.0.get(device).map(|npu| (npu.card, npu.chip));
            // An unlisted device is guessed from the two chips of an A3 card. An SDID ends in its
            // device's physical id, which confirms the guess.
            let (card, chip) = listed.unwrap_or((device.0 / 2, device.0 % 2));
            match self.smi(&format!("info -t spod-info -i {card} -c {chip}"), npu_smi::pod_place)? {
                Some(place) if listed.is_none() && place.sdid & 0xffff != device.0 => {
                    Err(ToolError::Failed("`npu-smi info -m` does not list the device".to_owned()))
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
        host.near_cpus = if host.devices.iter().all(|device| rows.contains_key(&device.0)) {
            rows.into_iter().map(|(id, cpus)| (PhysicalDeviceId(id), cpus)).collect()
        } else if rows.len() == host.devices.len() {
            host.devices.iter().copied().zip(rows.into_values()).collect()
        } else {
            let npus = self.overview(&host.devices).unwrap_or_default().cards.0;
            npus.iter().filter_map(|(device, npu)| Some((*device, self.pci_cpus(npu)?))).collect()
        };
    }

    fn pci_cpus(&self, npu: &Npu) -> Option<Vec<u32>> {
        let folder = self.root.join("sys/bus/pci/devices").join(npu.bus_id.as_ref()?);
        parse_ranges(fs::read_to_string(folder.join("local_cpulist")).ok()?.trim()).ok()
    }
}
