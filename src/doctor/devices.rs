//! Whether the devices are present, healthy, free, of a chip that fits the table, and in their
//! place in the super pod.

use itertools::Itertools;

use super::checks::{CHIP, DEVICE_FREE, DEVICE_HEALTH, DEVICE_PRESENT, SUPER_POD};
use super::finding::by_device;
use super::{CheckResults, CheckTarget, Finding};
use crate::check::{Diagnostic, Rule, Severity, ValidateOptions, validate};
use crate::format::Document;
use crate::host::{
    ALLOTTED_DEVICES, DeviceStatus, DeviceView, Health, OwnProcesses, Usage, VISIBLE_DEVICES,
    is_lone_virtual,
};
use crate::table::{Chip, PhysicalDeviceId};
use crate::text::{brief, numbered};

const PERMISSION_CURE: &str = "join the group that owns /dev/davinciN (usually HwHiAiUser), or use \
    the devices that your scheduler has given you";

const LOST_DEVICE_CURE: &str =
    "look for a missing device with `npu-smi info`, or pass the device to the container";

/// A failure, if a server has fewer devices than `claim`, such as `slots=8`, asks for.
pub(crate) fn too_few_devices(
    results: &CheckResults,
    wanted: usize,
    claim: &str,
) -> Option<Finding> {
    let usable = results.usable_devices.as_ref().filter(|usable| usable.len() < wanted)?;
    let found = if usable.is_empty() {
        "no device".to_owned()
    } else {
        format!("only {}", numbered("device", usable.iter().copied()))
    };
    let message = format!("{claim} asks for {wanted} devices, but {found} can be used here");
    Some(DEVICE_PRESENT.failed(message).with_help(format!("{LOST_DEVICE_CURE}, or ask for fewer")))
}

impl CheckTarget<'_> {
    pub(super) fn presence(&self, devices: &[PhysicalDeviceId]) -> Vec<Finding> {
        let here = match &self.host.devices[..] {
            [] => "no NPU".to_owned(),
            all => numbered("device", all.iter().copied()),
        };
        let mut findings = by_device(devices.iter().map(|id| {
            let finding = if self.host.closed.contains(&self.host.node_of(*id)) {
                let finding = DEVICE_PRESENT
                    .failed("present, but this user has no permission to open the device");
                finding.with_help(PERMISSION_CURE)
            } else if self.host.devices.contains(id) {
                DEVICE_PRESENT.passed("present")
            } else {
                DEVICE_PRESENT.failed(format!(
                    "in the table, but missing from this machine, which has {here}"
                ))
            };
            (*id, finding)
        }));
        let closed = self.machine.closed_driver_nodes();
        if !closed.is_empty() && !devices.is_empty() {
            let nodes = closed.iter().map(|name| format!("/dev/{name}")).join(", ");
            let message =
                format!("this user has no permission to open {nodes}, which every rank needs");
            let help = "join the group that owns these files (usually HwHiAiUser)";
            findings.push(DEVICE_PRESENT.failed(message).with_help(help));
        }
        findings
    }

    pub(super) fn usable_devices(&self) -> Vec<PhysicalDeviceId> {
        let variable = self.environment.get(VISIBLE_DEVICES).map(AsRef::as_ref);
        let mut usable = self.allotted();
        // `visibility` reports a value that the runtime refuses.
        if let Ok(visible) = self.host.visible_devices(variable) {
            usable.retain(|id| visible.contains(id));
        }
        usable
    }

    /// A gap is only a warning, since a container may have been given just these devices.
    pub(super) fn gap(&self) -> Option<Finding> {
        let mut missing = self.host.gaps();
        // `presence` reports the table's own devices.
        missing.retain(|id| self.server().device_ids().all(|listed| listed != *id));
        if missing.is_empty() {
            return None;
        }
        let message =
            format!("the ids have a gap: this machine lacks {}", numbered("device", missing));
        Some(DEVICE_PRESENT.warning(message).with_help(LOST_DEVICE_CURE))
    }

    fn present_in<'v>(&self, view: &'v DeviceView) -> Vec<&'v DeviceStatus> {
        self.present().into_iter().filter_map(|device| view.get(device.id)).collect()
    }

    pub(super) fn health(&self, view: &DeviceView) -> Vec<Finding> {
        by_device(self.present_in(view).into_iter().filter_map(|device| {
            let message =
                format!("npu-smi reports the health as {}", brief(device.health.as_ref()?));
            let finding = match device.health_level()? {
                Health::Good => DEVICE_HEALTH.passed("OK"),
                Health::Doubtful => DEVICE_HEALTH.warning(message),
                Health::Broken => DEVICE_HEALTH.failed(message),
            };
            Some((device.device_id, finding))
        }))
    }

    /// A failure, if the device is here but was given to another container.
    pub(super) fn withheld(&self, id: PhysicalDeviceId) -> Option<Finding> {
        let allotted = self.allotted();
        if allotted.contains(&id) || !self.host.devices.contains(&id) {
            return None;
        }
        let own = numbered("device", allotted);
        let message = format!(
            "meant for another container, because {ALLOTTED_DEVICES} gives this container {own}"
        );
        let help = format!("use {own}, or unset {ALLOTTED_DEVICES} if it is wrong");
        Some(DEVICE_FREE.failed(message).with_help(help))
    }

    /// Checks that no other job uses the devices. The processes of `own` do not count.
    pub(super) fn users(&self, view: &DeviceView, own: Option<&OwnProcesses>) -> Vec<Finding> {
        by_device(self.present_in(view).into_iter().map(|device| {
            let id = device.device_id;
            (id, self.withheld(id).unwrap_or_else(|| judge_usage(&device.usage(own), view)))
        }))
    }

    pub(super) fn mixed_chips(&self, view: &DeviceView) -> Option<Finding> {
        let chips = self.present_in(view).into_iter().filter_map(|device| device.chip);
        let chips: Vec<Chip> = chips.unique().collect();
        if chips.len() < 2 {
            return None;
        }
        let message = format!("this server has mixed chips: {}", chips.iter().join(", "));
        Some(CHIP.failed(message).with_help("use only devices with the same chip in one job"))
    }

    pub(super) fn fit_to_chip(&self, chip: Option<Chip>) -> Option<Finding> {
        let chip = chip?;
        if let Some(claimed) = self.check_options.chip.filter(|claimed| *claimed != chip) {
            let finding = CHIP.failed(format!("--chip is {claimed}, but npu-smi says {chip}"));
            return Some(finding.with_help("leave --chip out"));
        }
        let ids: Vec<_> =
            self.table.servers.iter().flat_map(|server| server.device_ids()).collect();
        if is_lone_virtual(&ids) {
            return Some(CHIP.passed(format!("{chip}, as a virtual NPU")));
        }
        let document = Document::parse(self.table.to_json());
        let allow = self.check_options.allow.clone();
        let options = ValidateOptions { chip: Some(chip), allow, ..ValidateOptions::default() };
        let report = validate(&document, &options);
        let mut errors =
            report.diagnostics().iter().filter(|found| found.severity == Severity::Error);
        // With no table, only the rules about which devices take part apply. The rest of the table
        // is a placeholder.
        let is_about_devices = |rule: &str| Rule::family("Devices").any(|known| known.name == rule);
        let error =
            errors.find(|error| !self.check_options.is_shape_only || is_about_devices(error.rule));
        let Some(Diagnostic { message, rule, help, .. }) = error else {
            return Some(CHIP.passed(chip));
        };
        let message = format!(
            "this machine has the chip {chip}, on which HCCL rejects the job: {message} \
                 [{rule}]"
        );
        Some(CHIP.failed(message).with_help(help))
    }

    pub(super) fn super_pod(&self, chip: Option<Chip>) -> CheckResults {
        let devices = self.present().into_iter();
        let claims = devices.filter_map(|device| Some((device.id, device.super_device_id?)));
        let (ids, claims): (Vec<_>, Vec<_>) = claims.unzip();
        // On another chip, the whole table is wrong.
        if ids.is_empty() || chip.is_some_and(|chip| chip != Chip::Ascend910_93) {
            return CheckResults::default();
        }
        let places = match self.machine.cards(&self.host.devices) {
            Ok(cards) => self.machine.pod_places(&ids, &cards),
            Err(error) => return CheckResults::of(vec![SUPER_POD.unknown(error)]),
        };
        let super_pod = places.iter().flatten().flatten().map(|place| place.super_pod_id).next();
        let findings = claims.into_iter().zip(places).map(|(claimed, place)| match place {
            Ok(Some(place)) if place.sdid == claimed => {
                SUPER_POD.passed("the SDID matches the table")
            }
            Ok(Some(place)) => {
                SUPER_POD.failed(format!("expected SDID {claimed}, found {}", place.sdid))
            }
            Ok(None) if self.table.servers.len() == 1 => {
                SUPER_POD.passed("not in a super pod, and a job on one server needs none")
            }
            Ok(None) => SUPER_POD
                .failed("the table has a super_device_id, but the driver reports no super pod"),
            Err(error) => SUPER_POD.unknown(error),
        });
        CheckResults { super_pod, ..CheckResults::of(by_device(ids.into_iter().zip(findings))) }
    }
}

fn judge_usage(usage: &Usage, view: &DeviceView) -> Finding {
    match usage {
        Usage::Free => DEVICE_FREE.passed("free"),
        Usage::Job(_) | Usage::Processes(_) => {
            DEVICE_FREE.failed(format!("in use by {}", usage.holder().unwrap_or_default()))
        }
        Usage::Memory(used) => DEVICE_FREE
            .failed(format!(
                "{used} MB of device memory are in use by a process that is not listed here"
            ))
            .with_help("look for another container's job with `npu-smi info` on the host"),
        Usage::ProcessesUnknown => {
            DEVICE_FREE.unknown("this driver's `npu-smi info` lists no processes")
        }
        Usage::NotListed => match &view.tool_error {
            Some(error) => DEVICE_FREE.unknown(error),
            None => DEVICE_FREE.unknown("`npu-smi info` does not list the device"),
        },
    }
}
