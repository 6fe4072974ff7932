//! The devices of a job that has no table.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::{PrepareError, Preparer};
use crate::generate::{ClusterSpec, Target, generate};
use crate::host::{
    ALLOTTED_DEVICES, DeviceStatus, DeviceView, Health, Host, ToolError, Usage, VISIBLE_DEVICES,
    is_lone_virtual,
};
use crate::plan::{PlanFault, PlanOptions};
use crate::spec::JobSpec;
use crate::store::Locks;
use crate::table::{Chip, Form, PhysicalDeviceId};
use crate::text::{brief, count, numbered, quoted, span};

const POLL: Duration = Duration::from_millis(500);
const TOOL_TRIES: u32 = 2;
/// More than there are ways to choose among 16 devices.
const MOST_SETS: usize = 1 << 14;

/// Devices that nothing uses, and their locks, so that two launches cannot pick the same devices.
#[derive(Default)]
pub(super) struct PickedDevices {
    pub ids: Vec<PhysicalDeviceId>,
    pub locks: Locks,
}

/// Why `--pick-free` finds no devices for now.
enum Shortage {
    /// npu-smi fails, so it is not known which devices are free.
    Unknown(String),
    TooFew {
        wanted: usize,
        free: Vec<PhysicalDeviceId>,
        /// The other devices, by the words that say why they are not free.
        taken: BTreeMap<String, Vec<PhysicalDeviceId>>,
    },
}

fn visible(host: &Host, options: &PlanOptions) -> Result<Vec<PhysicalDeviceId>, PlanFault> {
    host.visible_devices(options.variable(VISIBLE_DEVICES)).map_err(PlanFault::of_visible_devices)
}

/// The visible devices, without those that a privileged container sees but was not given.
fn usable(host: &Host, options: &PlanOptions) -> Result<Vec<PhysicalDeviceId>, PlanFault> {
    let allotted = host.allotted_devices(options.variable(ALLOTTED_DEVICES));
    let mut devices = visible(host, options)?;
    devices.retain(|id| allotted.contains(id));
    Ok(devices)
}

fn too_few(
    wanted: usize,
    usable: &[PhysicalDeviceId],
    host: &Host,
    options: &PlanOptions,
) -> PrepareError {
    let devices = if usable.is_empty() {
        "none".to_owned()
    } else {
        format!("only {}", numbered("device", usable.iter().copied()))
    };
    let wanted = count(wanted, "device");
    let mut problem = format!("the job needs {wanted}, but {devices} can be used here");
    if visible(host, options).is_ok_and(|visible| visible != host.devices())
        && let Some(value) = options.variable(VISIBLE_DEVICES)
    {
        let value = quoted(&value.to_string_lossy());
        problem += &format!(
            ", because {VISIBLE_DEVICES}={value} lists logical ids, which count from 0, and hides \
             the other devices"
        );
    }
    let allotted = host.allotted_devices(options.variable(ALLOTTED_DEVICES));
    if allotted != host.devices() {
        let allotted = numbered("device", allotted);
        problem += &format!("; {ALLOTTED_DEVICES} gives this container {allotted}");
    }
    PrepareError::of_check("device-present", problem, "ask for fewer devices")
}

/// The named devices, else the first usable ones. An empty list means: count the devices from 0.
pub(super) fn first(
    spec: &JobSpec,
    host: &Host,
    options: &PlanOptions,
) -> Result<Vec<PhysicalDeviceId>, PrepareError> {
    let mut usable = usable(host, options)?;
    if let Some(ids) = &spec.device_ids {
        return Ok(ids.clone());
    }
    let wanted = spec.devices.map(|devices| devices.get());
    if usable.len() < wanted.unwrap_or(1) && spec.is_waived("device-free") {
        usable = visible(host, options)?;
    }
    match wanted {
        // Two ranks are the fewest that have anything to reduce.
        None if host.devices().is_empty() && spec.probe.is_some() => {
            Ok(vec![PhysicalDeviceId(0), PhysicalDeviceId(1)])
        }
        None if host.devices().is_empty() => Err(PrepareError::new(
            "this machine has no NPU, so the number of devices is not known",
            "pass --devices N",
        )),
        None if usable.is_empty() => Err(too_few(host.devices().len(), &usable, host, options)),
        None => Ok(usable),
        Some(wanted) if wanted <= usable.len() => Ok(usable[..wanted].to_vec()),
        Some(_) if host.devices().is_empty() || spec.is_waived("device-present") => Ok(Vec::new()),
        Some(wanted) => Err(too_few(wanted, &usable, host, options)),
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
                "--pick-free needs to know how many devices to pick",
                "pass --devices N",
            ));
        };
        if host.devices().is_empty() {
            return Ok(PickedDevices::default());
        }
        let mut candidates = usable(host, options)?;
        candidates.retain(|id| spec.device_ids.as_ref().is_none_or(|ids| ids.contains(id)));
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
                let cure = match shortage {
                    Shortage::Unknown(_) => {
                        "run `npu-smi info` to see why, pass a longer --tool-timeout, or pass \
                         --device-ids in place of --pick-free"
                    }
                    Shortage::TooFew { .. } => "pass --wait SECONDS to wait for free devices",
                };
                return Err(PrepareError::of_check("device-free", shortage, cure));
            };
            let Some(rest) = wait.checked_sub(began.elapsed()) else {
                let problem = format!("{shortage}; gave up after {}", span(wait));
                return Err(PrepareError::of_check("device-free", problem, "pass a longer --wait"));
            };
            if !has_told {
                self.note(format!("waiting, because {shortage}"));
                has_told = true;
            }
            std::thread::sleep(rest.min(POLL));
        }
    }

    /// Asks npu-smi, and asks again if it fails, as it can on a loaded server.
    fn device_view(&self, host: &Host) -> Result<DeviceView, Shortage> {
        let mut tries_left = TOOL_TRIES;
        loop {
            let view = self.process_env.machine.device_view(host);
            let Some(ToolError::Failed(error)) = view.tool_error else { return Ok(view) };
            tries_left -= 1;
            if tries_left == 0 {
                return Err(Shortage::Unknown(error));
            }
            std::thread::sleep(POLL);
        }
    }

    fn try_to_pick(
        &self,
        host: &Host,
        candidates: &[PhysicalDeviceId],
        wanted: usize,
    ) -> Result<PickedDevices, Shortage> {
        let mut view = self.device_view(host)?;
        let chip = self.spec.chip.or(view.chip());
        view.devices.retain(|device| candidates.contains(&device.device_id));
        let folder = self.process_env.lock_dir();
        let job_id = self.spec.job_id.as_ref().map_or("starting", |id| id.as_str());
        let _turn = Locks::take_turn_to_choose(&folder, job_id);
        view.set_jobs(|device| self.process_env.job_on(device));
        loop {
            let ids = choose(&view, wanted, chip)?;
            let lost = match Locks::take(&folder, &ids, job_id) {
                Ok(locks) => return Ok(PickedDevices { ids, locks }),
                Err(lost) => lost,
            };
            // Another launch was quicker.
            for device in &mut view.devices {
                if lost.devices.contains(&device.device_id) {
                    device.job = Some(lost.holder.job());
                }
            }
        }
    }
}

/// Chooses among the free devices. A device with a warning or an alarm is the last choice.
fn choose(
    view: &DeviceView,
    wanted: usize,
    chip: Option<Chip>,
) -> Result<Vec<PhysicalDeviceId>, Shortage> {
    let mut free = Vec::new();
    let mut healthy = Vec::new();
    let mut taken = BTreeMap::<_, Vec<_>>::new();
    for device in &view.devices {
        if let Some(words) = obstacle(device, view) {
            taken.entry(words).or_default().push(device.device_id);
            continue;
        }
        free.push(device.device_id);
        if device.health_level() == Some(Health::Good) {
            healthy.push(device.device_id);
        }
    }
    let ids = usable_set(&healthy, wanted, chip).or_else(|| usable_set(&free, wanted, chip));
    log::debug!("picked {ids:?} from the free devices {free:?}");
    ids.ok_or(Shortage::TooFew { wanted, free, taken })
}

/// Why a device cannot be picked, as the words before its id. With no npu-smi only the locks count.
fn obstacle(device: &DeviceStatus, view: &DeviceView) -> Option<String> {
    let usage = device.usage(None);
    if let Some(holder) = usage.holder() {
        Some(format!("{holder} uses"))
    } else if device.health_level() == Some(Health::Broken) {
        Some(format!("the health is {} on", brief(device.health.as_ref()?)))
    } else if matches!(usage, Usage::NotListed) && view.tool_error.is_none() {
        Some("npu-smi does not list".to_owned())
    } else {
        None
    }
}

impl fmt::Display for Shortage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (wanted, free, taken) = match self {
            Self::Unknown(error) => {
                return write!(formatter, "it is not known which devices are free: {error}");
            }
            Self::TooFew { wanted, free, taken } => (*wanted, free, taken),
        };
        write!(formatter, "the job needs {}, and ", count(wanted, "free device"))?;
        if free.is_empty() {
            write!(formatter, "no device is free")?;
        } else {
            let flaw = if free.len() < wanted { "" } else { ", which HCCL cannot use together" };
            write!(formatter, "finds only {}{flaw}", numbered("device", free.iter().copied()))?;
        }
        for (words, devices) in taken {
            write!(formatter, "; {words} {}", numbered("device", devices.iter().copied()))?;
        }
        Ok(())
    }
}

/// The lowest set of devices that HCCL accepts as a table. If the chip is unknown, a set that suits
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
            if is_lone_virtual(&cluster.device_ids) || generate(&cluster).is_ok() {
                return Some(cluster.device_ids);
            }
        }
    }
    None
}
