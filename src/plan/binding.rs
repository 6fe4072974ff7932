//! From a table's physical device ids to the ids that a process sees.
//!
//! A device's *logical* id is its position among those that the machine or container has. Its
//! *visible* id (`UserDeviceId`) is its position in `ASCEND_RT_VISIBLE_DEVICES`, a list of logical
//! ids.

use itertools::Itertools;

use super::layout::Slot;
use super::{DevicesPerProcess, PlanFault, PlanOptions, Profile};
use crate::host::{Host, VISIBLE_DEVICES};
use crate::table::{PhysicalDeviceId, UserDeviceId};
use crate::text::{numbered, quoted};

/// How one process sees its devices.
pub(super) struct Binding {
    pub user_ids: Vec<UserDeviceId>,
    /// A new value for `ASCEND_RT_VISIBLE_DEVICES`.
    pub visible: Option<String>,
}

/// `slots` are all of the server's, so that a rank is bound alike whether it is started alone or
/// with the others.
pub(super) fn bind(
    slots: &[Slot],
    wanted: &[usize],
    host: &Host,
    options: &PlanOptions,
) -> Result<Vec<Binding>, PlanFault> {
    let is_translated = !options.physical_ids && !host.devices.is_empty();
    let visible = if is_translated {
        host.visible_devices(options.variable(VISIBLE_DEVICES))
            .map_err(PlanFault::of_visible_devices)?
    } else {
        Vec::new()
    };
    let present = if is_translated { host.devices() } else { &[] };
    let in_use = wanted.iter().flat_map(|index| &slots[*index].devices).copied();
    let hidden: Vec<_> =
        in_use.filter(|id| present.contains(id) && !visible.contains(id)).collect();
    if !hidden.is_empty() {
        let value = options.variable(VISIBLE_DEVICES).unwrap_or_default().to_string_lossy();
        let problem = format!(
            "the table gives this server {}, but {VISIBLE_DEVICES}={} leaves only {} visible",
            numbered("device", hidden),
            quoted(&value),
            numbered("device", visible)
        );
        return Err(PlanFault::device(problem, "correct or unset that variable"));
    }
    let mut all: Vec<PhysicalDeviceId> =
        slots.iter().flat_map(|slot| slot.devices.iter().copied()).collect();
    all.sort_unstable();
    // PyTorch scripts use LOCAL_RANK both as an index and as a device. Hiding the other devices
    // makes the two agree.
    let is_dense = (0..).zip(&all).all(|(index, id)| position_in(&visible, *id) == index);
    let is_all_here = !is_translated || all.iter().all(|id| visible.contains(id));
    let narrows_server =
        options.profile == Profile::Torch && !options.physical_ids && !is_dense && is_all_here;
    let narrows_each = options.devices_per_process != DevicesPerProcess::default()
        || matches!(options.profile, Profile::None | Profile::Wrapper);
    let mut bindings = Vec::new();
    for slot in wanted.iter().map(|index| &slots[*index]) {
        bindings.push(if slot.devices.is_empty() {
            Binding { user_ids: Vec::new(), visible: None }
        } else if narrows_each {
            narrowed_to(&slot.devices, slot, present)
        } else if narrows_server {
            narrowed_to(&all, slot, present)
        } else {
            let user_ids = slot.devices.iter().map(|id| UserDeviceId(position_in(&visible, *id)));
            Binding { user_ids: user_ids.collect(), visible: None }
        });
    }
    Ok(bindings)
}

/// The binding of a process that is to see only the devices in `list`.
fn narrowed_to(list: &[PhysicalDeviceId], slot: &Slot, present: &[PhysicalDeviceId]) -> Binding {
    let user_id = |id| UserDeviceId(list.partition_point(|known| known < id) as u32);
    let logical_ids = list.iter().map(|id| position_in(present, *id)).join(",");
    Binding { user_ids: slot.devices.iter().map(user_id).collect(), visible: Some(logical_ids) }
}

/// A device that is not in the list keeps its id. The checks before starting report such a device.
fn position_in(list: &[PhysicalDeviceId], id: PhysicalDeviceId) -> u32 {
    list.iter().position(|known| *known == id).map_or(id.0, |position| position as u32)
}
