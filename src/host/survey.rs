//! All that a table needs to know of one server.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::Machine;
use super::npu_smi::PodPlace;
use super::probe::Probe;
use super::tools::{ToolError, in_parallel};
use crate::table::{Chip, PhysicalDeviceId};
use crate::text::numbered;

/// What the user has said about the server.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct SurveyOptions {
    pub host_ip: Option<IpAddr>,
    pub interface: Option<String>,
    pub chip: Option<Chip>,
    /// Empty for all that it has.
    pub device_ids: Vec<PhysicalDeviceId>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Survey {
    pub host_ip: IpAddr,
    pub chip: Option<Chip>,
    pub devices: Vec<DeviceFacts>,
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct DeviceFacts {
    pub id: PhysicalDeviceId,
    pub addresses: Vec<IpAddr>,
    pub pod: Option<PodPlace>,
}

impl Machine {
    /// The error says what to do. It never stands in a value for one that it could not read.
    pub(crate) fn survey(&self, options: &SurveyOptions) -> Result<Survey, String> {
        let host = self.host();
        if host.devices.is_empty() {
            return Err(
                "there is no NPU here (no /dev/davinciN); pass --servers 2 --devices 8 for an \
                        example cluster, --hosts and --device-subnet for a planned one, or --ssh \
                        --hosts to read other machines"
                    .to_owned(),
            );
        }
        let ids = if options.device_ids.is_empty() { &host.devices } else { &options.device_ids };
        let absent: Vec<_> = ids.iter().copied().filter(|id| !host.devices.contains(id)).collect();
        if !absent.is_empty() {
            let (absent, present) =
                (numbered("device", absent), numbered("device", host.devices.iter().copied()));
            return Err(format!(
                "--device-ids names {absent}, but this machine has only {present}; correct the list"
            ));
        }
        let host_ip =
            options.host_ip.map_or_else(|| host.own_address(options.interface.as_deref()), Ok)?;
        let (cards, addresses) = std::thread::scope(|scope| {
            let cards = scope.spawn(|| self.cards(&host.devices));
            let addresses = in_parallel(ids, |id| self.addresses(*id));
            (cards.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), addresses)
        });
        let mut notes = Vec::new();
        let cards = match (cards, options.chip) {
            (Ok(cards), _) => Some(cards),
            (Err(error), Some(Chip::Ascend910_93)) => {
                return Err(format!("cannot read the super pod: {error}; run it by hand"));
            }
            (Err(_), Some(_)) | (Err(ToolError::Missing(_)), None) => None,
            (Err(error), None) => {
                return Err(format!(
                    "cannot tell the chip: {error}; run it by hand, or pass --chip"
                ));
            }
        };
        let chip = match (cards.as_ref().and_then(|cards| cards.chip()), options.chip) {
            (Some(found), Some(claimed)) if found != claimed => {
                return Err(format!(
                    "--chip is {claimed}, but npu-smi says {found}; leave --chip out"
                ));
            }
            (found, claimed) => found.or(claimed),
        };
        notes.extend(chip.is_none().then(|| {
            "the chip is not known, since npu-smi does not name it; pass --chip to check for it"
                .to_owned()
        }));
        notes.extend(addresses.iter().flatten().find(|found| found.source != "hccn_tool").map(
            |found| {
                format!(
                    "there is no hccn_tool, so addresses come from {}, which can be stale",
                    found.source
                )
            },
        ));
        let pods = match cards.filter(|_| chip == Some(Chip::Ascend910_93)) {
            Some(cards) => all(ids, self.pod_places(ids, &cards), "super pod")?,
            None => vec![None; ids.len()],
        };
        let addresses = addresses.into_iter().map(|found| match found {
            // With neither tool nor file there is no address to be had, and these chips' tools
            // answer otherwise.
            Err(ToolError::Missing(_)) => Ok(Vec::new()),
            Err(_) if matches!(chip, Some(Chip::Ascend310P | Chip::Ascend950)) => Ok(Vec::new()),
            found => found.map(|found| found.list),
        });
        let addresses = all(ids, addresses.collect(), "address")?;
        let devices = ids
            .iter()
            .zip(addresses)
            .zip(pods)
            .map(|((id, addresses), pod)| DeviceFacts { id: *id, addresses, pod });
        Ok(Survey { host_ip, chip, devices: devices.collect(), notes })
    }
}

fn all<T>(ids: &[PhysicalDeviceId], answers: Vec<Probe<T>>, what: &str) -> Result<Vec<T>, String> {
    let failed: Vec<_> =
        ids.iter().zip(&answers).filter(|(_, answer)| answer.is_err()).map(|(id, _)| *id).collect();
    let answers: Probe<Vec<T>> = answers.into_iter().collect();
    answers.map_err(|error| {
        format!(
            "cannot read the {what} of {}: {error}; run it by hand, as root if need be",
            numbered("device", failed)
        )
    })
}
