//! From a table's physical device ids to the ids that a process sees.
//!
//! A device's *logical* id is its position among those that the machine or container has. Its
//! *user* id is its position in `ASCEND_RT_VISIBLE_DEVICES`, a list of logical ids.

use super::layout::Slot;
use super::{DevicesPerProcess, PlanError, PlanOptions, Profile};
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
) -> Result<Vec<Binding>, PlanError> {
    let is_translated = !options.physical_ids && !host.devices.is_empty();
    let visible = if is_translated {
        host.visible_devices(options.variable(VISIBLE_DEVICES)).map_err(PlanError::Device)?
    } else {
        Vec::new()
    };
    let position = |list: &[PhysicalDeviceId], id: PhysicalDeviceId| {
        list.iter()
            .position(|known| *known == id)
            .filter(|_| is_translated)
            .map_or(id.0, |position| position as u32)
    };
    let in_use = wanted.iter().flat_map(|index| &slots[*index].devices).copied();
    let hidden: Vec<_> = in_use
        .filter(|id| is_translated && host.devices.contains(id) && !visible.contains(id))
        .collect();
    if !hidden.is_empty() {
        return Err(PlanError::Device(format!(
            "the table gives this server {}, but {VISIBLE_DEVICES}={} leaves only {} visible; correct or unset it",
            numbered("device", hidden),
            quoted(&options.variable(VISIBLE_DEVICES).unwrap_or_default().to_string_lossy()),
            numbered("device", visible)
        )));
    }
    // A device that the machine lacks is the business of the checks before starting.
    let narrowed_to = |list: &[PhysicalDeviceId], slot: &Slot| Binding {
        user_ids: slot
            .devices
            .iter()
            .map(|id| UserDeviceId(list.partition_point(|known| known < id) as u32))
            .collect(),
        visible: Some(
            list.iter()
                .map(|id| position(&host.devices, *id).to_string())
                .collect::<Vec<_>>()
                .join(","),
        ),
    };
    let mut all: Vec<PhysicalDeviceId> =
        slots.iter().flat_map(|slot| slot.devices.iter().copied()).collect();
    all.sort_unstable();
    // PyTorch scripts use LOCAL_RANK both as an index and as a device. Hiding the other devices
    // makes the two agree.
    let is_dense = (0..).zip(&all).all(|(index, id)| position(&visible, *id) == index);
    let is_all_here = !is_translated || all.iter().all(|id| visible.contains(id));
    let narrows_server =
        options.profile == Profile::Torch && !options.physical_ids && !is_dense && is_all_here;
    let bind = |index: &usize| match &slots[*index] {
        slot if slot.devices.is_empty() => Binding { user_ids: Vec::new(), visible: None },
        slot if options.devices_per_process != DevicesPerProcess::default()
            || options.profile == Profile::None =>
        {
            narrowed_to(&slot.devices, slot)
        }
        slot if narrows_server => narrowed_to(&all, slot),
        slot => Binding {
            user_ids: slot.devices.iter().map(|id| UserDeviceId(position(&visible, *id))).collect(),
            visible: None,
        },
    };
    Ok(wanted.iter().map(bind).collect())
}
