//! The devices' addresses, links and TLS switches, and pings between them.

use std::net::IpAddr;

use super::checks::{DEVICE_ADDRESS, EXAMPLE_ADDRESS, LINK_UP, PING, TLS_SWITCH};
use super::finding::by_device;
use super::{Examination, Finding, Patient};
use crate::host::in_parallel;
use crate::table::{Device, Form, PhysicalDeviceId, is_example_address};
use crate::text::{list, numbered};

pub(super) fn has_example_address(device: &Device) -> bool {
    device.addresses().any(is_example_address)
}

impl Patient<'_> {
    /// One question at a time for each device, since `hccn_tool` takes calls that overlap badly.
    pub(super) fn network(&self, should_ping: bool) -> Examination {
        let mut addressed = self.present();
        addressed.retain(|device| device.addresses().next().is_some());
        let (addresses, on_vnic) = self.addresses(&addressed, false);
        let mut examination = Examination::of(addresses);
        let wired: Vec<_> =
            addressed.iter().map(|device| device.id).filter(|id| !on_vnic.contains(id)).collect();
        examination.findings.extend(by_device(in_parallel(&wired, |id| {
            match self.machine.is_link_up(*id) {
                Ok(true) => (*id, LINK_UP.passed("up")),
                Ok(false) => (*id, LINK_UP.failed("expected the link UP, found it DOWN")),
                Err(error) => (*id, LINK_UP.unknown(error)),
            }
        })));
        // A lone server with no addresses may have no network ports to ask.
        if !addressed.is_empty() || self.table.servers.len() > 1 {
            self.tls(&mut examination);
        }
        if should_ping {
            examination.findings.extend(self.pings(&addressed, &on_vnic));
        }
        examination
    }

    pub(super) fn examples(&self, devices: &[&Device]) -> Vec<Finding> {
        let examples = devices.iter().filter(|device| has_example_address(device));
        by_device(examples.map(|device| {
            (
                device.id,
                EXAMPLE_ADDRESS
                    .failed("the table has example addresses, and this machine has real NPUs"),
            )
        }))
    }

    /// Also returns the devices that the table lists by their address inside a super pod.
    /// `is_lenient` turns to `hccn.conf` when `hccn_tool` fails, as it may for a user who is not
    /// root.
    pub(super) fn addresses(
        &self,
        devices: &[&Device],
        is_lenient: bool,
    ) -> (Vec<Finding>, Vec<PhysicalDeviceId>) {
        let listed: Vec<&Device> =
            devices.iter().copied().filter(|device| device.addresses().next().is_some()).collect();
        let results = in_parallel(&listed, |device| {
            let saved = |error| {
                self.machine.saved_address(device.id).ok().filter(|_| is_lenient).ok_or(error)
            };
            let found = match self.machine.addresses(device.id).or_else(saved) {
                Ok(found) => found,
                Err(error) => return (DEVICE_ADDRESS.unknown(error), false),
            };
            let is_listed = |address: IpAddr| device.addresses().any(|own| own == address);
            if !found.list.is_empty()
                && (found.list.iter().all(|own| is_listed(*own))
                    || device.addresses().all(|own| found.list.contains(&own)))
            {
                return (
                    DEVICE_ADDRESS.passed(format!("at the table's address, says {}", found.source)),
                    false,
                );
            } else if self.table.form == Form::V1_2
                && self.machine.vnic_address(device.id).is_ok_and(is_listed)
            {
                return (
                    DEVICE_ADDRESS.passed("at the table's address inside the super pod"),
                    true,
                );
            } else if found.list.is_empty() && is_lenient && found.source != "hccn_tool" {
                return (
                    DEVICE_ADDRESS.unknown(format!("{} has no address for it", found.source)),
                    false,
                );
            }
            let (expected, own) = (
                list(device.addresses(), 4),
                if found.list.is_empty() { "none".to_owned() } else { list(&found.list, 4) },
            );
            (
                DEVICE_ADDRESS.failed(format!(
                    "expected address {expected}, found {own} with {}",
                    found.source
                )),
                false,
            )
        });
        let on_vnic = listed
            .iter()
            .zip(&results)
            .filter(|(_, (_, is_vnic))| *is_vnic)
            .map(|(device, _)| device.id)
            .collect();
        (
            by_device(
                listed.iter().zip(results).map(|(device, (finding, _))| (device.id, finding)),
            ),
            on_vnic,
        )
    }

    fn tls(&self, examination: &mut Examination) {
        let ids: Vec<_> = self.present().iter().map(|device| device.id).collect();
        let answers = in_parallel(&ids, |id| self.machine.is_tls_on(*id));
        let with = |state: bool| {
            ids.iter()
                .zip(&answers)
                .filter(|(_, answer)| **answer == Ok(state))
                .map(|(id, _)| *id)
                .collect::<Vec<_>>()
        };
        let (off, on) = (with(false), with(true));
        if !off.is_empty() && !on.is_empty() {
            let message = format!(
                "expected one setting, found it off for {} and on for {}",
                numbered("device", off),
                numbered("device", on)
            );
            examination.findings.push(TLS_SWITCH.failed(message));
        } else if !off.is_empty() || !on.is_empty() {
            let state = if on.is_empty() { "off" } else { "on" };
            examination.traits.insert(TLS_SWITCH.name.to_owned(), state.to_owned());
            examination
                .findings
                .push(Finding { device_ids: [off, on].concat(), ..TLS_SWITCH.passed(state) });
        }
        let failures = ids
            .iter()
            .zip(&answers)
            .filter_map(|(id, answer)| Some((*id, TLS_SWITCH.unknown(answer.as_ref().err()?))));
        examination.findings.extend(by_device(failures));
    }

    /// One ping for each device, to its like on the next server, so that a run on every server goes
    /// round the ring.
    fn pings(&self, devices: &[&Device], on_vnic: &[PhysicalDeviceId]) -> Vec<Finding> {
        let next = &self.table.servers[(self.index + 1) % self.table.servers.len()];
        let peer_of = |device: &Device| {
            let position = self.server().devices.iter().position(|own| own.id == device.id)?;
            let ring = next.devices.iter().cycle().skip(position).take(next.devices.len());
            // The two chips of one A3 card cannot ping each other.
            let is_twin = |peer: &Device| {
                peer.id == device.id
                    || (self.table.form == Form::V1_2 && peer.id.0 == device.id.0 ^ 1)
            };
            ring.filter(|peer| self.table.servers.len() > 1 || !is_twin(peer))
                .find_map(|peer| peer.addresses().next())
        };
        let results = in_parallel(devices, |device| {
            let finding = match peer_of(device) {
                None => PING.unknown("the table has no other device with an address"),
                Some(peer) if is_example_address(peer) => {
                    PING.unknown("the peer has an example address")
                }
                Some(peer) => {
                    match self.machine.ping(device.id, peer, on_vnic.contains(&device.id)) {
                        Ok((sent, answered)) if sent == answered && sent > 0 => {
                            PING.passed(format!("reach server {}", crate::text::brief(&next.id)))
                        }
                        Ok((sent, answered)) => {
                            let health = self.machine.net_health(device.id).map(|health| {
                                format!(
                                    "; this device's net_health is {}",
                                    crate::text::quoted(&health)
                                )
                            });
                            PING.failed(format!(
                                "{peer} answered {answered} of {sent} packets{}",
                                health.unwrap_or_default()
                            ))
                        }
                        Err(error) => PING.unknown(error),
                    }
                }
            };
            (device.id, finding)
        });
        if results.is_empty() {
            vec![PING.unknown("no device here has an address in the table")]
        } else {
            by_device(results)
        }
    }
}
