//! The devices' addresses, links and TLS switches.

use super::checks::{DEVICE_ADDRESS, EXAMPLE_ADDRESS, HOST_ADDRESS, LINK_UP, TLS_SWITCH};
use super::finding::by_device;
use super::{CheckResults, CheckTarget, Finding};
use crate::host::{Addresses, HCCN_CONF, in_parallel};
use crate::table::{Chip, Device, Form, PhysicalDeviceId, is_example_address, parse_address};
use crate::text::{list, numbered};

fn has_address(device: &&Device) -> bool {
    device.addresses().next().is_some()
}

/// The devices whose answer is `state`.
fn devices_with<E>(
    state: bool,
    ids: &[PhysicalDeviceId],
    answers: &[Result<bool, E>],
) -> Vec<PhysicalDeviceId> {
    let matching =
        ids.iter().zip(answers).filter(|(_, answer)| answer.as_ref().ok() == Some(&state));
    matching.map(|(id, _)| *id).collect()
}

impl CheckTarget<'_> {
    /// Asks each device one question at a time, since `hccn_tool` copes badly with overlapping calls.
    pub(super) fn links(&self, chip: Option<Chip>, should_ping: bool) -> CheckResults {
        // A 310P has no network ports, and a 950's table does not list them.
        let has_ports = !matches!(chip, Some(Chip::Ascend310P | Chip::Ascend950));
        let mut wired = self.present();
        if !self.check_options.is_shape_only || !has_ports {
            wired.retain(has_address);
        }
        let mut results = CheckResults::of(self.addresses(&wired, chip));
        let down = self.link_states(&wired, chip, &mut results.findings);
        // A lone server with no addresses may have no network ports to ask.
        let is_networked = self.table.servers.len() > 1 || wired.iter().any(has_address);
        if is_networked && chip != Some(Chip::Ascend310P) {
            self.tls(chip, &mut results);
        }
        if should_ping {
            results.add(self.pings(chip, &down));
        }
        results
    }

    pub(super) fn example_addresses(&self, used: &[PhysicalDeviceId]) -> Vec<Finding> {
        // HCCL reads no device address from a table of one server.
        if self.table.servers.len() == 1 {
            return Vec::new();
        }
        let mut devices = self.present();
        devices.retain(|device| {
            used.contains(&device.id) && device.addresses().any(is_example_address)
        });
        let message = "the table has example addresses, and this machine has real NPUs";
        by_device(devices.iter().map(|device| (device.id, EXAMPLE_ADDRESS.failed(message))))
    }

    /// Checks the table's `container_ip`, on which MindIE listens. HCCL does not read it.
    pub fn container_address(&self) -> Option<Finding> {
        let address = parse_address(self.server().container_ip()?)?;
        let message =
            format!("the table's container_ip {address} is not an address of this machine");
        self.host.interface_of(address).is_none().then(|| HOST_ADDRESS.warning(message))
    }

    /// Checks the addresses in `hccn.conf`. HCCL asks the device, but Mooncake and others read the file.
    pub(super) fn saved_addresses(&self) -> Vec<Finding> {
        by_device(self.present().into_iter().filter(has_address).filter_map(|device| {
            let saved = self.machine.saved_address(device.id).ok()?;
            let message = format!(
                "{HCCN_CONF} has {saved} for the device, and other programs may use that address"
            );
            let cure =
                "set the address again with `hccn_tool -i N -ip -s`, which also updates the file";
            let is_stale = device.addresses().all(|own| own != saved);
            is_stale.then(|| (device.id, DEVICE_ADDRESS.warning(message).with_help(cure)))
        }))
    }

    fn addresses(&self, devices: &[&Device], chip: Option<Chip>) -> Vec<Finding> {
        let needs_roce = self.needs_roce(chip);
        by_device(in_parallel(devices, |device| {
            let finding = match self.machine.addresses(device.id) {
                Err(error) => DEVICE_ADDRESS.unknown(error),
                Ok(found) if !self.check_options.is_shape_only => {
                    self.match_address(device, &found)
                }
                Ok(found) if !found.list.is_empty() => DEVICE_ADDRESS
                    .passed(format!("an address is set, according to {}", found.source())),
                Ok(found) if needs_roce => DEVICE_ADDRESS
                    .failed(format!("no address is set, according to {}", found.source()))
                    .with_help("set an address with `hccn_tool -i N -ip -s address A netmask M`"),
                Ok(_) => DEVICE_ADDRESS.passed("no address is set, and this job needs none"),
            };
            (device.id, finding)
        }))
    }

    fn match_address(&self, device: &Device, found: &Addresses) -> Finding {
        let is_listed = |address| device.addresses().any(|own| own == address);
        let is_alike = found.list.iter().all(|own| is_listed(*own))
            || device.addresses().all(|own| found.list.contains(&own));
        let source = found.source();
        if !found.list.is_empty() && is_alike {
            return DEVICE_ADDRESS
                .passed(format!("the address matches the table, according to {source}"));
        }
        let own = if found.list.is_empty() { "none".to_owned() } else { list(&found.list, 4) };
        let expected = list(device.addresses(), 4);
        let message = format!("expected address {expected}, found {own} with {source}");
        // A 1.2 table may have the address inside the super pod, which `hccn.conf` does not store.
        if self.table.form == Form::V1_2 {
            if found.fallback_reason.is_some() {
                return DEVICE_ADDRESS
                    .unknown(format!("{message}, which has no addresses inside a super pod"));
            }
            if self.machine.vnic_address(device.id).is_ok_and(is_listed) {
                return DEVICE_ADDRESS.passed("the address inside the super pod matches the table");
            }
        }
        DEVICE_ADDRESS.failed(message)
    }

    /// Returns the devices whose links are down.
    fn link_states(
        &self,
        devices: &[&Device],
        chip: Option<Chip>,
        findings: &mut Vec<Finding>,
    ) -> Vec<PhysicalDeviceId> {
        let ids: Vec<_> = devices.iter().map(|device| device.id).collect();
        // With no table, one machine may well be meant for a job with others.
        let may_join_others = self.check_options.is_shape_only && self.table.servers.len() == 1;
        if !self.needs_roce(chip) && !may_join_others {
            let unused = LINK_UP
                .passed("not needed: HCCL does not use the devices' network ports for this job");
            findings.extend(by_device(ids.iter().map(|id| (*id, unused.clone()))));
            return Vec::new();
        }
        let states = in_parallel(&ids, |id| self.machine.is_link_up(*id));
        let is_uncabled = !self.needs_roce(chip) && !states.contains(&Ok(true));
        findings.extend(by_device(ids.iter().zip(&states).map(|(id, state)| {
            let finding = match state {
                Ok(true) => LINK_UP.passed("up"),
                Ok(false) if is_uncabled => LINK_UP
                    .warning("the link is DOWN, which matters only for a job on several servers"),
                Ok(false) => LINK_UP.failed("the link is DOWN, and must be UP"),
                Err(error) => LINK_UP.unknown(error),
            };
            (*id, finding)
        })));
        devices_with(false, &ids, &states)
    }

    fn tls(&self, chip: Option<Chip>, results: &mut CheckResults) {
        let ids: Vec<_> = self.present().iter().map(|device| device.id).collect();
        let answers = in_parallel(&ids, |id| match chip {
            Some(Chip::Ascend950) => {
                self.machine.is_tls_on_950(self.host.devices.partition_point(|known| known < id))
            }
            _ => self.machine.is_tls_on(*id),
        });
        let off = devices_with(false, &ids, &answers);
        let on = devices_with(true, &ids, &answers);
        if !off.is_empty() && !on.is_empty() {
            let message = format!(
                "the TLS switch is off for {} and on for {}",
                numbered("device", off),
                numbered("device", on)
            );
            results.findings.push(TLS_SWITCH.failed(message));
        } else if !off.is_empty() || !on.is_empty() {
            let state = if on.is_empty() { "off" } else { "on" };
            results.traits.insert(TLS_SWITCH.name.to_owned(), state.to_owned());
            results
                .findings
                .push(Finding { device_ids: [off, on].concat(), ..TLS_SWITCH.passed(state) });
        }
        let failures = ids
            .iter()
            .zip(&answers)
            .filter_map(|(id, answer)| Some((*id, TLS_SWITCH.unknown(answer.as_ref().err()?))));
        results.findings.extend(by_device(failures));
    }
}
