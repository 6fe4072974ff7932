//! Whether the devices are here, free, and where the table puts them in their super pod.

use super::checks::{DEVICE_FREE, DEVICE_PRESENT, SUPER_POD};
use super::finding::by_device;
use super::{Finding, Patient};
use crate::host::in_parallel;
use crate::table::PhysicalDeviceId;
use crate::text::{list, numbered};

impl Patient<'_> {
    pub(super) fn presence(&self, devices: &[PhysicalDeviceId]) -> Vec<Finding> {
        let here = match &self.host.devices[..] {
            [] => "no NPU".to_owned(),
            all => numbered("device", all.iter().copied()),
        };
        by_device(devices.iter().map(|id| match self.host.devices.contains(id) {
            true => (*id, DEVICE_PRESENT.passed("present")),
            false => (
                *id,
                DEVICE_PRESENT.failed(format!(
                    "in the table, but missing from this machine, which has {here}"
                )),
            ),
        }))
    }

    pub(super) fn users(
        &self,
        holder_of: impl Fn(PhysicalDeviceId) -> Option<String> + Sync,
    ) -> Vec<Finding> {
        let present = self.present();
        let overview = (!present.is_empty()).then(|| self.machine.overview(&self.host.devices));
        let judge = |processes: Option<&[String]>, why_unknown: &str| match processes {
            Some([]) => DEVICE_FREE.passed("free"),
            Some(processes) => DEVICE_FREE.failed(format!("in use by {}", list(processes, 3))),
            None => DEVICE_FREE.unknown(why_unknown),
        };
        let check = |id| match (holder_of(id), overview.as_ref()?) {
            (Some(holder), _) => Some(
                DEVICE_FREE
                    .failed(format!("in use by {holder}"))
                    .with_help("wait for it, or run `ranktable stop`"),
            ),
            (None, Err(error)) => Some(DEVICE_FREE.unknown(error)),
            (None, Ok((cards, false))) => Some(judge(
                self.machine.card_processes(id, cards).as_deref(),
                "this driver's `npu-smi info` lists no processes",
            )),
            (None, Ok((cards, true))) => {
                Some(judge(cards.processes_on(id), "`npu-smi info` does not list it"))
            }
        };
        by_device(
            in_parallel(&present, |device| Some((device.id, check(device.id)?)))
                .into_iter()
                .flatten(),
        )
    }

    pub(super) fn super_pod(&self) -> Vec<Finding> {
        let claims: Vec<_> = self
            .present()
            .iter()
            .filter_map(|device| Some((device.id, device.super_device_id?)))
            .collect();
        if claims.is_empty() {
            return Vec::new();
        }
        let ids: Vec<PhysicalDeviceId> = claims.iter().map(|(id, _)| *id).collect();
        let places = match self.machine.cards(&self.host.devices) {
            Ok(cards) => self.machine.pod_places(&ids, &cards),
            Err(error) => return vec![SUPER_POD.unknown(error)],
        };
        // The table's super_pod_id is often a logical one, so only the SDID is compared.
        by_device(claims.into_iter().zip(places).map(|((id, claimed), place)| {
            let finding = match place {
                Ok(Some(place)) if place.sdid == claimed => {
                    SUPER_POD.passed("the SDID is the table's")
                }
                Ok(Some(place)) => {
                    SUPER_POD.failed(format!("expected SDID {claimed}, found {}", place.sdid))
                }
                Ok(None) => SUPER_POD
                    .failed("the table has a super_device_id, but the driver knows no super pod"),
                Err(error) => SUPER_POD.unknown(error),
            };
            (id, finding)
        }))
    }
}
