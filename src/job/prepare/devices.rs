//! The devices of a job that has no table.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::error::{PrepareError, Shortage};
use crate::event::Remark;
use crate::generate::{ClusterSpec, Target, generate};
use crate::host::{Host, ToolError, VISIBLE_DEVICES};
use crate::plan::{PlanError, PlanOptions};
use crate::spec::{JobSpec, ProcessEnv};
use crate::store::{Locks, holder_of};
use crate::table::{Chip, Form, PhysicalDeviceId};

const POLL: Duration = Duration::from_millis(500);
/// More than there are ways to choose among 16 devices.
const MOST_SETS: usize = 1 << 14;

fn visible(host: &Host, options: &PlanOptions) -> Result<Vec<PhysicalDeviceId>, PlanError> {
    host.visible_devices(options.variable(VISIBLE_DEVICES)).map_err(PlanError::Device)
}

fn too_few(
    wanted: usize,
    usable: Vec<PhysicalDeviceId>,
    host: &Host,
    options: &PlanOptions,
) -> PrepareError {
    let limit = options.variable(VISIBLE_DEVICES).filter(|_| usable.len() < host.devices().len());
    let limit = limit.map(|value| value.to_string_lossy().into_owned());
    PrepareError::TooFewDevices { wanted, usable, limit }
}

/// The first that are visible. None, if they are only to be counted from 0.
pub(super) fn first(
    spec: &JobSpec,
    host: &Host,
    options: &PlanOptions,
) -> Result<Vec<PhysicalDeviceId>, PrepareError> {
    let visible = visible(host, options)?;
    match (&spec.device_ids, spec.devices.map(|devices| devices.get())) {
        (Some(ids), _) => Ok(ids.clone()),
        (None, None) if visible.is_empty() => Err(PrepareError::NoDevicesToCount),
        (None, None) => Ok(visible),
        (None, Some(wanted)) if wanted <= visible.len() => Ok(visible[..wanted].to_vec()),
        (None, Some(_)) if visible.is_empty() || spec.is_waived("device-present") => Ok(Vec::new()),
        (None, Some(wanted)) => Err(too_few(wanted, visible, host, options)),
    }
}

/// Devices that nothing uses, and their locks, so that two launches cannot pick the same.
pub(super) fn pick_free(
    spec: &JobSpec,
    host: &Host,
    options: &PlanOptions,
    process_env: &ProcessEnv,
    remark: &mut dyn FnMut(Remark),
) -> Result<(Vec<PhysicalDeviceId>, Locks), PrepareError> {
    let wanted = spec.devices.ok_or(PrepareError::NothingToPick)?.get();
    if host.devices().is_empty() {
        return Ok((Vec::new(), Locks::default()));
    }
    let mut candidates = visible(host, options)?;
    candidates.retain(|id| spec.device_ids.as_ref().is_none_or(|ids| ids.contains(id)));
    if let Some(allotted) = options.allotted_devices(host) {
        candidates.retain(|id| allotted.contains(id));
    }
    if candidates.len() < wanted {
        return Err(too_few(wanted, candidates, host, options));
    }
    let picker = Picker { spec, host, process_env, candidates, wanted };
    let began = Instant::now();
    let mut has_told = false;
    loop {
        let shortage = match picker.try_once(remark) {
            Ok(picked) => return Ok(picked),
            Err(shortage) => shortage,
        };
        let Some(rest) = spec.wait.and_then(|wait| wait.checked_sub(began.elapsed())) else {
            return Err(PrepareError::NoneFree { shortage, waited: spec.wait });
        };
        if !std::mem::replace(&mut has_told, true) {
            remark(Remark::Note(format!("waiting, since {shortage}")));
        }
        std::thread::sleep(rest.min(POLL));
    }
}

struct Picker<'a> {
    spec: &'a JobSpec,
    host: &'a Host,
    process_env: &'a ProcessEnv,
    candidates: Vec<PhysicalDeviceId>,
    wanted: usize,
}

impl Picker<'_> {
    fn try_once(
        &self,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<(Vec<PhysicalDeviceId>, Locks), Shortage> {
        let (chip, mut users) = match self.process_env.machine.occupancy(self.host.devices()) {
            Ok(occupancy) => (occupancy.chip, occupancy.users),
            Err(ToolError::Missing(_) | ToolError::NoSource(_)) => (None, BTreeMap::new()),
            Err(error) => {
                remark(Remark::Warning(format!("{error}; only ranktable's own jobs are seen")));
                (None, BTreeMap::new())
            }
        };
        let folder = self.process_env.lock_dir();
        let job_id = self.spec.job_id.as_ref().map_or("starting", |id| id.as_str());
        loop {
            let holders =
                self.candidates.iter().filter_map(|id| Some((*id, holder_of(&folder, *id)?)));
            users.extend(holders.map(|(id, holder)| (id, holder.to_string())));
            let mut free = self.candidates.clone();
            free.retain(|id| !users.contains_key(id));
            let Some(set) = usable_set(&free, self.wanted, self.spec.chip.or(chip)) else {
                let mut taken = BTreeMap::<_, Vec<_>>::new();
                for (id, user) in users.into_iter().filter(|(id, _)| self.candidates.contains(id)) {
                    taken.entry(user).or_default().push(id);
                }
                return Err(Shortage { wanted: self.wanted, free, taken });
            };
            match Locks::take(&folder, &set, job_id) {
                Ok(locks) => return Ok((set, locks)),
                // Another launch was quicker.
                Err(lost) => {
                    users.extend(lost.devices.iter().map(|id| (*id, lost.holder.to_string())))
                }
            }
        }
    }
}

/// The lowest that HCCL takes as a table. For an unknown chip, one that suits the strictest is
/// best.
fn usable_set(
    free: &[PhysicalDeviceId],
    size: usize,
    chip: Option<Chip>,
) -> Option<Vec<PhysicalDeviceId>> {
    let chips = match chip {
        None => vec![Some(Chip::Ascend910), None],
        // Its table is of another form, with no rule on sets.
        Some(Chip::Ascend950) => return free.get(..size).map(<[_]>::to_vec),
        known => vec![known],
    };
    chips.into_iter().find_map(|chip| {
        let mut sets = free.iter().copied().combinations(size).take(MOST_SETS);
        sets.find(|set| {
            let target = Target { chip, form: Some(Form::V1_0), reader: None };
            generate(&ClusterSpec { device_ids: set.clone(), target, ..ClusterSpec::default() })
                .is_ok()
        })
    })
}
