//! The variables that say which of a machine's devices a process has.

use std::ffi::OsStr;

use super::Host;
use crate::table::PhysicalDeviceId;
use crate::text::{numbered, parse_ranges, quoted};

pub(crate) const VISIBLE_DEVICES: &str = "ASCEND_RT_VISIBLE_DEVICES";
/// The container runtime's variable. It has physical ids, and hides nothing in a privileged container.
pub(crate) const ALLOTTED_DEVICES: &str = "ASCEND_VISIBLE_DEVICES";

impl Host {
    /// The devices that the container was given, by this value of `ASCEND_VISIBLE_DEVICES`. A value
    /// that does not name devices of this machine leaves all of them.
    pub(crate) fn allotted_devices(&self, variable: Option<&OsStr>) -> Vec<PhysicalDeviceId> {
        let text = variable.unwrap_or_default().to_string_lossy();
        let entries: Vec<&str> = text.split(',').map(without_chip_name).collect();
        let ids = parse_ranges(&entries.join(",")).unwrap_or_default();
        let mut allotted = self.devices.clone();
        if !ids.is_empty() && ids.iter().all(|id| allotted.contains(&PhysicalDeviceId(*id))) {
            allotted.retain(|device| ids.contains(&device.0));
        }
        allotted
    }

    /// The devices that a process with this value of the variable can use, by visible id.
    pub(crate) fn visible_devices(
        &self,
        variable: Option<&OsStr>,
    ) -> Result<Vec<PhysicalDeviceId>, String> {
        let text = match variable {
            Some(text) if !self.devices.is_empty() => text.to_string_lossy(),
            _ => return Ok(self.devices.clone()),
        };
        let visible = self.read_list(&text);
        let fault = if visible.is_empty() {
            format!("selects no device; {}", self.logical_ids())
        } else if !visible.is_sorted_by(|a, b| a < b) {
            "is not in rising order, so CANN's runtime rejects it".to_owned()
        } else {
            return Ok(visible);
        };
        Err(format!("{VISIBLE_DEVICES}={} {fault}; correct or unset it", quoted(&text)))
    }

    /// A warning, if the runtime will silently drop a part of the value.
    pub(crate) fn visibility_warning(&self, variable: Option<&OsStr>) -> Option<String> {
        let text = variable?.to_string_lossy();
        let visible = self.read_list(&text);
        let numbers = text.split(|character: char| !character.is_ascii_digit());
        if visible.is_empty() || numbers.filter(|word| !word.is_empty()).count() == visible.len() {
            return None;
        }
        Some(format!(
            "{VISIBLE_DEVICES}={} leaves only {} visible: {}, separated only by commas",
            quoted(&text),
            numbered("device", visible),
            self.logical_ids()
        ))
    }

    /// Reads the list as the runtime does, up to the first character or id that it cannot use.
    fn read_list(&self, text: &str) -> Vec<PhysicalDeviceId> {
        let mut parts = text.split(|character| !matches!(character, '0'..='9' | ','));
        let entries = parts.next().unwrap_or_default().split(',');
        entries.map_while(|entry| self.devices.get(entry.parse::<usize>().ok()?).copied()).collect()
    }

    fn logical_ids(&self) -> String {
        format!("the variable must list logical ids, here 0 to {}", self.devices.len() - 1)
    }
}

/// Kubernetes writes a device as `Ascend910-2`.
fn without_chip_name(entry: &str) -> &str {
    let named = entry.trim().strip_prefix("Ascend").and_then(|rest| rest.split_once('-'));
    named.map_or(entry, |(_, id)| id)
}
