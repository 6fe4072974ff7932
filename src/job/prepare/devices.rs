//! The devices of a job that has no table.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::{PrepareError, Preparer};
use crate::generate::{ClusterSpec, Target, generate};
use crate::host::{Host, ToolError, VISIBLE_DEVICES};
use crate::plan::{PlanFault, PlanOptions};
use crate::spec::JobSpec;
use crate::store::{Locks, holder_of};
use crate::table::{Chip, Form, PhysicalDeviceId};
use crate::text::{count, numbered, quoted, span};

const POLL: Duration = Duration::from_millis(500);
/// More than there are ways to choose among 16 devices.
const MOST_SETS: usize = 1 << 14;

/// Devices that nothing uses, and their locks, so that two launches cannot pick the same devices.
#[derive(Default)]
pub(super) struct PickedDevices {
    pub ids: Vec<PhysicalDeviceId>,
    pub locks: Locks,
}

/// Why `--pick-free` finds no devices for now.
struct Shortage {
    wanted: usize,
    free: Vec<PhysicalDeviceId>,
    /// The other devices, by who uses them.
    taken: BTreeMap<String, Vec<PhysicalDeviceId>>,
}

fn visible(host: &Host, options: &PlanOptions) -> Result<Vec<PhysicalDeviceId>, PlanFault> {
    host.visible_devices(options.variable(VISIBLE_DEVICES)).map_err(PlanFault::of_visible_devices)
}

fn too_few(
    wanted: usize,
    usable: &[PhysicalDeviceId],
    host: &Host,
    options: &PlanOptions,
) -> PrepareError {
    let devices = numbered("device", usable.iter().copied());
    let mut problem =
        format!("{wanted} devices are asked for, but only {devices} can be used here");
    if usable.len() < host.devices().len()
        && let Some(value) = options.variable(VISIBLE_DEVICES)
    {
        let value = quoted(&value.to_string_lossy());
        problem += &format!(
            ", since {VISIBLE_DEVICES}={value} counts logical ids, from 0, and hides the rest"
        );
    }
    PrepareError::of_check("device-present", problem, "ask for fewer")
}

/// The named devices, else the first visible ones. An empty list means: count the devices from 0.
pub(super) fn first(
    spec: &JobSpec,
    host: &Host,
    options: &PlanOptions,
) -> Result<Vec<PhysicalDeviceId>, PrepareError> {
    let visible = visible(host, options)?;
    if let Some(ids) = &spec.device_ids {
        return Ok(ids.clone());
    }
    match spec.devices.map(|devices| devices.get()) {
        None if visible.is_empty() => {
            Err(PrepareError::new("this machine has no NPU to count", "pass --devices N"))
        }
        None => Ok(visible),
        Some(wanted) if wanted <= visible.len() => Ok(visible[..wanted].to_vec()),
        Some(_) if visible.is_empty() || spec.is_waived("device-present") => Ok(Vec::new()),
        Some(wanted) => Err(too_few(wanted, &visible, host, options)),
    }
}

impl Preparer<'_> {
    pub(super) fn pick_free(
        &mut self,
        host: &Host,
        options: &PlanOptions,
    ) -> Result<PickedDevices, PrepareError> {
        let spec = self.spec;
        let Some(wanted) = spec.devices.map(|devices| devices.get()) else {
            return Err(PrepareError::new(
                "--pick-free needs to know how many",
                "pass --devices N",
            ));
        };
        if host.devices().is_empty() {
            return Ok(PickedDevices::default());
        }
        let mut candidates = visible(host, options)?;
        candidates.retain(|id| spec.device_ids.as_ref().is_none_or(|ids| ids.contains(id)));
        if let Some(allotted) = options.allotted_devices(host) {
            candidates.retain(|id| allotted.contains(id));
        }
        if candidates.len() < wanted {
            return Err(too_few(wanted, &candidates, host, options));
        }
        let began = Instant::now();
        let mut has_told = false;
        loop {
            let shortage = match self.try_to_pick(host, &candidates, wanted) {
                Ok(picked) => return Ok(picked),
                Err(shortage) => shortage,
            };
            let Some(wait) = spec.wait else {
                return Err(PrepareError::of_check(
                    "device-free",
                    shortage,
                    "pass --wait SECONDS to wait",
                ));
            };
            let Some(rest) = wait.checked_sub(began.elapsed()) else {
                let problem = format!("{shortage}; gave up after {}", span(wait));
                return Err(PrepareError::of_check("device-free", problem, "pass a longer --wait"));
            };
            if !has_told {
                self.note(format!("waiting, since {shortage}"));
                has_told = true;
            }
            std::thread::sleep(rest.min(POLL));
        }
    }

    fn try_to_pick(
        &mut self,
        host: &Host,
        candidates: &[PhysicalDeviceId],
        wanted: usize,
    ) -> Result<PickedDevices, Shortage> {
        let (chip, mut users) = match self.process_env.machine.occupancy(host.devices()) {
            Ok(occupancy) => (occupancy.chip, occupancy.users),
            Err(ToolError::Missing(_) | ToolError::NoSource(_)) => (None, BTreeMap::new()),
            Err(error) => {
                self.warn(format!("{error}; only ranktable's own jobs are seen"));
                (None, BTreeMap::new())
            }
        };
        let folder = self.process_env.lock_dir();
        let job_id = self.spec.job_id.as_ref().map_or("starting", |id| id.as_str());
        let _turn = Locks::take_turn_to_choose(&folder, job_id);
        loop {
            let holders = candidates.iter().filter_map(|id| Some((*id, holder_of(&folder, *id)?)));
            users.extend(holders.map(|(id, holder)| (id, holder.to_string())));
            let mut free = candidates.to_vec();
            free.retain(|id| !users.contains_key(id));
            let Some(ids) = usable_set(&free, wanted, self.spec.chip.or(chip)) else {
                let mut taken = BTreeMap::<_, Vec<_>>::new();
                for (id, user) in users.into_iter().filter(|(id, _)| candidates.contains(id)) {
                    taken.entry(user).or_default().push(id);
                }
                return Err(Shortage { wanted, free, taken });
            };
            log::debug!("picked {ids:?} from the free devices {free:?}");
            match Locks::take(&folder, &ids, job_id) {
                Ok(locks) => return Ok(PickedDevices { ids, locks }),
                // Another launch was quicker.
                Err(lost) => {
                    users.extend(lost.devices.iter().map(|id| (*id, lost.holder.to_string())))
                }
            }
        }
    }
}

impl fmt::Display for Shortage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the job needs {}, and ", count(self.wanted, "free device"))?;
        if self.free.is_empty() {
            write!(formatter, "there is none")?;
        } else {
            let flaw =
                if self.free.len() < self.wanted { "" } else { ", which HCCL cannot use so" };
            write!(
                formatter,
                "finds only {}{flaw}",
                numbered("device", self.free.iter().copied())
            )?;
        }
        for (user, devices) in &self.taken {
            write!(formatter, "; {user} has {}", numbered("device", devices.iter().copied()))?;
        }
        Ok(())
    }
}

/// The lowest set of devices that HCCL takes as a table. If the chip is unknown, a set that suits
/// the strictest chip is preferred.
fn usable_set(
    free: &[PhysicalDeviceId],
    size: usize,
    chip: Option<Chip>,
) -> Option<Vec<PhysicalDeviceId>> {
    let chips = match chip {
        None => vec![Some(Chip::Ascend910), None],
        // A 950's table is of version 2.0, which has no rule on sets.
        Some(Chip::Ascend950) => return free.get(..size).map(<[_]>::to_vec),
        known => vec![known],
    };
    for chip in chips {
        let target = Target { chip, form: Some(Form::V1_0), reader: None };
        for device_ids in free.iter().copied().combinations(size).take(MOST_SETS) {
            let cluster = ClusterSpec { device_ids, target, ..ClusterSpec::default() };
            if generate(&cluster).is_ok() {
                return Some(cluster.device_ids);
            }
        }
    }
    None
}
