//! Whether the devices are present, healthy, free, of a chip that takes the table, and in their
//! place in the super pod.

use super::checks::{CHIP, DEVICE_FREE, DEVICE_HEALTH, DEVICE_PRESENT, SUPER_POD};
use super::finding::by_device;
use super::{CheckResults, CheckTarget, Finding};
use crate::check::{Diagnostic, Rule, Severity, ValidateOptions, validate};
use crate::format::Document;
use crate::host::{Overview, OwnProcesses, Probe, in_parallel};
use crate::table::{Chip, PhysicalDeviceId};
use crate::text::{brief, list, numbered};

const PERMISSION_CURE: &str = "join the group that owns /dev/davinciN (usually HwHiAiUser), or use \
    the devices that your scheduler has given you";

impl CheckTarget<'_> {
    pub(super) fn presence(&self, devices: &[PhysicalDeviceId]) -> Vec<Finding> {
        let here = match &self.host.devices[..] {
            [] => "no NPU".to_owned(),
            all => numbered("device", all.iter().copied()),
        };
        by_device(devices.iter().map(|id| {
            let finding = if self.host.closed.contains(&self.host.node_of(*id)) {
                let finding =
                    DEVICE_PRESENT.failed("here, but this user has no permission to open it");
                finding.with_help(PERMISSION_CURE)
            } else if self.host.devices.contains(id) {
                DEVICE_PRESENT.passed("present")
            } else {
                DEVICE_PRESENT.failed(format!(
                    "in the table, but missing from this machine, which has {here}"
                ))
            };
            (*id, finding)
        }))
    }

    pub(super) fn health(&self, overview: &Probe<Overview>) -> Vec<Finding> {
        let Ok(overview) = overview else { return Vec::new() };
        by_device(self.present().into_iter().filter_map(|device| {
            let health = overview.cards.get(device.id)?.health.as_deref()?;
            let message = format!("npu-smi gives the health as {}", brief(health));
            let finding = match health.to_lowercase().as_str() {
                "ok" => DEVICE_HEALTH.passed("OK"),
                "critical" | "unknown" => DEVICE_HEALTH.failed(message),
                _ => DEVICE_HEALTH.warning(message),
            };
            Some((device.id, finding))
        }))
    }

    /// Checks that no other job uses the devices. The processes of `own` do not count.
    pub(super) fn users(
        &self,
        overview: &Probe<Overview>,
        holder_of: impl Fn(PhysicalDeviceId) -> Option<String> + Sync,
        own: Option<OwnProcesses>,
    ) -> Vec<Finding> {
        by_device(in_parallel(&self.present(), |device| {
            let finding = match (holder_of(device.id), overview) {
                (Some(holder), _) => DEVICE_FREE.failed(format!("in use by {holder}")),
                (None, Err(error)) => DEVICE_FREE.unknown(error),
                (None, Ok(overview)) => self.use_of(device.id, overview, own.as_ref()),
            };
            (device.id, finding)
        }))
    }

    fn use_of(
        &self,
        id: PhysicalDeviceId,
        overview: &Overview,
        own: Option<&OwnProcesses>,
    ) -> Finding {
        let Some(npu) = overview.cards.get(id) else {
            return DEVICE_FREE.unknown("`npu-smi info` does not list it");
        };
        let processes = self.machine.processes_on(id, overview);
        let listed = processes.iter().flatten();
        let others: Vec<_> = listed
            .clone()
            .filter(|process| !own.is_some_and(|own| own.may_have(process.pid)))
            .collect();
        let is_explained = listed.count() > 0 || own.is_some_and(|own| own.uses_devices);
        if !others.is_empty() {
            DEVICE_FREE.failed(format!("in use by {}", list(others, 3)))
        } else if !is_explained && let Some(used) = npu.foreign_megabytes() {
            let user = "a process that is not listed here";
            DEVICE_FREE
                .failed(format!("{used} MB of its memory are in use by {user}"))
                .with_help("look for another container's job with `npu-smi info` on the host")
        } else if processes.is_some() {
            DEVICE_FREE.passed("free")
        } else {
            DEVICE_FREE.unknown("this driver's `npu-smi info` lists no processes")
        }
    }

    pub(super) fn fit_to_chip(&self, chip: Option<Chip>) -> Option<Finding> {
        let chip = chip?;
        if let Some(claimed) = self.check_options.chip.filter(|claimed| *claimed != chip) {
            let finding = CHIP.failed(format!("--chip is {claimed}, but npu-smi says {chip}"));
            return Some(finding.with_help("leave --chip out"));
        }
        let document = Document::parse(self.table.to_json());
        let allow = self.check_options.allow.clone();
        let options = ValidateOptions { chip: Some(chip), allow, ..ValidateOptions::default() };
        let report = validate(&document, &options);
        let mut errors =
            report.diagnostics().iter().filter(|found| found.severity == Severity::Error);
        // With no table, only the rules about which devices take part apply. The rest of the table
        // is made up.
        let is_about_devices = |rule: &str| Rule::family("Devices").any(|known| known.name == rule);
        let error =
            errors.find(|error| !self.check_options.is_shape_only || is_about_devices(error.rule));
        let Some(Diagnostic { message, rule, help, .. }) = error else {
            return Some(CHIP.passed(chip));
        };
        let message =
            format!("this is a {chip}, on which HCCL refuses the job: {message} [{rule}]");
        Some(CHIP.failed(message).with_help(help))
    }

    pub(super) fn super_pod(&self, chip: Option<Chip>) -> CheckResults {
        let devices = self.present().into_iter();
        let claims = devices.filter_map(|device| Some((device.id, device.super_device_id?)));
        let (ids, claims): (Vec<_>, Vec<_>) = claims.unzip();
        // On another chip, the table is at fault as a whole.
        if ids.is_empty() || chip.is_some_and(|chip| chip != Chip::Ascend910_93) {
            return CheckResults::default();
        }
        let places = match self.machine.cards(&self.host.devices) {
            Ok(cards) => self.machine.pod_places(&ids, &cards),
            Err(error) => return CheckResults::of(vec![SUPER_POD.unknown(error)]),
        };
        let super_pod = places.iter().flatten().flatten().map(|place| place.super_pod_id).next();
        let findings = claims.into_iter().zip(places).map(|(claimed, place)| match place {
            Ok(Some(place)) if place.sdid == claimed => SUPER_POD.passed("the SDID is the table's"),
            Ok(Some(place)) => {
                SUPER_POD.failed(format!("expected SDID {claimed}, found {}", place.sdid))
            }
            Ok(None) if self.table.servers.len() == 1 => {
                SUPER_POD.passed("in none, and alone in the job")
            }
            Ok(None) => SUPER_POD
                .failed("the table has a super_device_id, but the driver knows no super pod"),
            Err(error) => SUPER_POD.unknown(error),
        });
        CheckResults { super_pod, ..CheckResults::of(by_device(ids.into_iter().zip(findings))) }
    }
}
