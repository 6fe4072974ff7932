//! The one view of a machine's devices: what each is, and who has it. `devices`, `doctor`,
//! `--pick-free` and `status` all use this view.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::probe::Overview;
use super::{DeviceProcess, Host, Machine, OwnProcesses, ToolError, in_parallel};
use crate::table::{Chip, PhysicalDeviceId, UserDeviceId};
use crate::text::{brief, list, printable};

/// Up to this much memory of an idle device is the driver's own. An idle A2 shows about 3,400 MB.
const IDLE_MEGABYTES: u64 = 6000;
/// The same for a 950. An idle 950PR has shown 5,903 MB.
const IDLE_MEGABYTES_950: u64 = 8500;

/// One device, and who has it. What `npu-smi` does not say is `None`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeviceStatus {
    /// The physical id, which a table has.
    pub device_id: PhysicalDeviceId,
    /// The device's position among those that this user may open, if the user may open it.
    pub logical_id: Option<u32>,
    /// The id that a process sees under `ASCEND_RT_VISIBLE_DEVICES`, unless that hides the device.
    pub user_device_id: Option<UserDeviceId>,
    /// The generation of the chip.
    pub chip: Option<Chip>,
    /// The chip's name in `npu-smi`, such as `910B3`.
    pub model: Option<String>,
    /// The health in `npu-smi`, such as `OK`.
    pub health: Option<String>,
    /// The memory in use, with the driver's own share.
    pub memory_used_mb: Option<u64>,
    /// All of the device's memory.
    pub memory_total_mb: Option<u64>,
    /// The ranktable job, of any user, that has locked the device.
    pub job: Option<DeviceJob>,
    /// The processes on the device. `npu-smi` does not list those of another container.
    pub processes: Option<Vec<DeviceProcess>>,
    /// Whether `ASCEND_VISIBLE_DEVICES` gives this container only other devices.
    pub(crate) is_withheld: bool,
    /// Whether `npu-smi` lists the device.
    pub(crate) is_listed: bool,
}

/// A ranktable job that has locked devices. A job that could not write its lock has no details.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeviceJob {
    /// The job's id.
    pub job_id: Option<String>,
    /// The pid of the job's launcher.
    pub pid: Option<u32>,
    /// The owner's uid.
    pub uid: Option<u32>,
    /// The owner's name, if the job's machine knows it.
    pub user: Option<String>,
}

/// Whether a new job can have a device.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DeviceState {
    /// Nothing uses the device.
    Free,
    /// A job or a process has the device.
    Busy,
    /// The device's health is Critical or unknown to the driver.
    Broken,
    /// This user may not open the device, or the container was not given it.
    Unavailable,
    /// No job has locked the device, but `npu-smi` does not say whether a process uses it.
    Unknown,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Health {
    Good,
    /// Warning or Alarm. Jobs often run with these.
    Doubtful,
    Broken,
}

/// Who has a device.
pub(crate) enum Usage<'a> {
    Job(&'a DeviceJob),
    Processes(Vec<&'a DeviceProcess>),
    /// No process is listed, but more megabytes are in use than the driver's own share.
    Memory(u64),
    Free,
    /// An old driver lists no processes, and the memory shows none.
    ProcessesUnknown,
    NotListed,
}

/// A machine's devices, in rising order.
pub(crate) struct DeviceView {
    pub devices: Vec<DeviceStatus>,
    /// Why `npu-smi` said nothing of them.
    pub tool_error: Option<ToolError>,
}

impl Machine {
    /// Asks `npu-smi` about the host's devices. The view has no jobs yet.
    pub(crate) fn device_view(&self, host: &Host) -> DeviceView {
        if host.devices.is_empty() {
            return DeviceView { devices: Vec::new(), tool_error: None };
        }
        let (overview, tool_error) = match self.overview(&host.devices) {
            Ok(overview) => (overview, None),
            Err(error) => (Overview::default(), Some(error)),
        };
        let ids: BTreeSet<_> = host.devices.iter().chain(&host.closed).copied().collect();
        let devices = in_parallel(&Vec::from_iter(ids), |id| self.status_of(*id, host, &overview));
        DeviceView { devices, tool_error }
    }

    fn status_of(&self, id: PhysicalDeviceId, host: &Host, overview: &Overview) -> DeviceStatus {
        let listed = overview.cards.get(id);
        let npu = listed.cloned().unwrap_or_default();
        let position = host.devices.iter().position(|known| *known == id);
        let is_closed = host.closed.contains(&host.node_of(id));
        let logical_id = if is_closed { None } else { position.map(|position| position as u32) };
        let mut processes = self.processes_on(id, overview);
        for process in processes.iter_mut().flatten() {
            process.find_user();
        }
        DeviceStatus {
            device_id: id,
            logical_id,
            user_device_id: logical_id.map(UserDeviceId),
            chip: npu.model,
            model: npu.name,
            health: npu.health,
            memory_used_mb: npu.used_megabytes,
            memory_total_mb: npu.total_megabytes,
            job: None,
            processes,
            is_withheld: false,
            is_listed: listed.is_some(),
        }
    }
}

impl DeviceView {
    /// Sets the job that has locked each device.
    pub fn set_jobs(&mut self, job_of: impl Fn(PhysicalDeviceId) -> Option<DeviceJob>) {
        for device in &mut self.devices {
            device.job = job_of(device.device_id);
        }
    }

    pub fn get(&self, id: PhysicalDeviceId) -> Option<&DeviceStatus> {
        self.devices.iter().find(|device| device.device_id == id)
    }

    pub fn chip(&self) -> Option<Chip> {
        self.devices.iter().find_map(|device| device.chip)
    }
}

impl DeviceStatus {
    /// Whether a new job can have the device.
    pub fn state(&self) -> DeviceState {
        self.verdict().0
    }

    /// Why the device is not free, in words.
    pub fn reason(&self) -> Option<String> {
        self.verdict().1
    }

    /// The name of the user whose job or process has the device, if that is known.
    pub fn user(&self) -> Option<&str> {
        let of_job = self.job.as_ref().and_then(|job| job.user.as_deref());
        of_job.or(self.processes.iter().flatten().find_map(|process| process.user.as_deref()))
    }

    fn verdict(&self) -> (DeviceState, Option<String>) {
        let usage = self.usage(None);
        let (state, reason) = if let Some(holder) = usage.holder() {
            (DeviceState::Busy, holder)
        } else if self.health_level() == Some(Health::Broken) {
            let health = brief(self.health.as_deref().unwrap_or_default());
            (DeviceState::Broken, format!("npu-smi reports the health as {health}"))
        } else if self.logical_id.is_none() {
            (DeviceState::Unavailable, "this user has no permission to open the device".to_owned())
        } else if self.is_withheld {
            let reason = "ASCEND_VISIBLE_DEVICES gives this container other devices";
            (DeviceState::Unavailable, reason.to_owned())
        } else if matches!(usage, Usage::Free) {
            return (DeviceState::Free, None);
        } else {
            (
                DeviceState::Unknown,
                "no ranktable job uses the device, but other processes cannot be seen".to_owned(),
            )
        };
        (state, Some(reason))
    }

    pub(crate) fn health_level(&self) -> Option<Health> {
        Some(match self.health.as_ref()?.to_lowercase().as_str() {
            "ok" => Health::Good,
            "critical" | "unknown" => Health::Broken,
            _ => Health::Doubtful,
        })
    }

    /// Who has the device. The processes of `own`, and their memory, do not count.
    pub(crate) fn usage(&self, own: Option<&OwnProcesses>) -> Usage<'_> {
        if let Some(job) = &self.job {
            return Usage::Job(job);
        }
        if !self.is_listed {
            return Usage::NotListed;
        }
        let listed = self.processes.as_deref().unwrap_or_default();
        let others: Vec<_> = listed
            .iter()
            .filter(|process| !own.is_some_and(|own| own.may_have(process.pid)))
            .collect();
        let is_explained = !listed.is_empty() || own.is_some_and(|own| own.uses_devices);
        let is_950 = self.chip == Some(Chip::Ascend950);
        let idle = if is_950 { IDLE_MEGABYTES_950 } else { IDLE_MEGABYTES };
        let used = self.memory_used_mb.unwrap_or(0);
        if !others.is_empty() {
            Usage::Processes(others)
        } else if !is_explained && used > idle {
            Usage::Memory(used)
        } else if self.processes.is_some() {
            Usage::Free
        } else {
            Usage::ProcessesUnknown
        }
    }
}

impl Usage<'_> {
    /// Who has the device, in words, if anyone is known to.
    pub fn holder(&self) -> Option<String> {
        match self {
            Self::Job(job) => Some(job.to_string()),
            Self::Processes(processes) => Some(list(processes, 3)),
            Self::Memory(_) => Some("a process of another container".to_owned()),
            Self::Free | Self::ProcessesUnknown | Self::NotListed => None,
        }
    }
}

impl Display for DeviceJob {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { job_id: Some(job_id), pid: Some(pid), uid: Some(uid), user } = self else {
            return formatter.write_str("another job");
        };
        write!(formatter, "job {} (pid {pid}, uid {uid})", printable(job_id))?;
        user.as_ref().map_or(Ok(()), |user| write!(formatter, " of user {}", printable(user)))
    }
}
