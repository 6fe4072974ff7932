//! The view of this machine's devices, with the jobs that have locked them.

use serde::{Deserialize, Serialize};

use super::ProcessEnv;
use crate::host::{ALLOTTED_DEVICES, DeviceJob, DeviceStatus, ToolError, VISIBLE_DEVICES};
use crate::store::holder_of;
use crate::table::{Chip, PhysicalDeviceId, UserDeviceId};

/// What `devices` shows of one machine.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct DeviceListing {
    pub devices: Vec<DeviceStatus>,
    pub error: Option<String>,
    pub warnings: Vec<String>,
}

/// A job that has locked devices, and that this user's records do not show.
#[derive(Serialize, Deserialize)]
pub(crate) struct OtherJob {
    pub job: DeviceJob,
    pub devices: Vec<PhysicalDeviceId>,
}

impl ProcessEnv {
    /// The job, of any user, that has locked `/dev/davinciN`.
    pub fn job_on(&self, node: PhysicalDeviceId) -> Option<DeviceJob> {
        holder_of(&self.lock_dir(), node).map(|holder| holder.job())
    }

    pub fn list_devices(&self) -> DeviceListing {
        let mut host = self.machine.host();
        let mut view = self.machine.device_view(&host);
        if view.chip() == Some(Chip::Ascend950) {
            self.machine.name_950_devices(&mut host);
            view = self.machine.device_view(&host);
        }
        view.set_jobs(|device| self.job_on(host.node_of(device)));
        let mut listing = DeviceListing { devices: view.devices, ..DeviceListing::default() };
        match view.tool_error {
            Some(ToolError::Failed(error)) => listing.error = Some(error),
            Some(missing) => {
                listing.warnings.push(format!("{missing}, so only ranktable's own jobs are shown"));
            }
            None => {}
        }
        let variable = |name| self.environment.get(name).map(AsRef::as_ref);
        listing.warnings.extend(host.visibility_warning(variable(VISIBLE_DEVICES)));
        let visible = host.visible_devices(variable(VISIBLE_DEVICES)).unwrap_or_else(|fault| {
            listing.warnings.push(fault);
            Vec::new()
        });
        let allotted = host.allotted_devices(variable(ALLOTTED_DEVICES));
        for device in &mut listing.devices {
            let position = visible.iter().position(|id| *id == device.device_id);
            device.user_device_id =
                device.logical_id.and(position).map(|id| UserDeviceId(id as u32));
            device.is_withheld = !allotted.contains(&device.device_id);
        }
        listing
    }

    /// The other jobs on this machine. Only the locks are read, so `status` waits for no tool.
    pub fn other_jobs(&self) -> Vec<OtherJob> {
        let mut jobs: Vec<OtherJob> = Vec::new();
        for device in self.machine.devices() {
            let Some(job) = self.job_on(device) else { continue };
            match jobs.iter_mut().find(|known| known.job == job) {
                Some(known) => known.devices.push(device),
                None => jobs.push(OtherJob { job, devices: vec![device] }),
            }
        }
        jobs.retain(|other| !self.store().is_running(&other.job));
        jobs
    }
}
