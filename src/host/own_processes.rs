//! Tells this process and its descendants apart from the other users of a device.

use std::fs;

use procfs_core::{FromRead, LoadAverage};

use crate::sys::children::stat_of;

pub(crate) struct OwnProcesses {
    /// The last pid that the kernel has given out.
    last_pid: i32,
    /// Whether any descendant has opened the driver's nodes.
    pub uses_devices: bool,
}

impl OwnProcesses {
    pub fn now() -> Self {
        let pids = fs::read_dir("/proc").into_iter().flatten().flatten();
        let mut pids = pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        Self {
            last_pid: LoadAverage::from_file("/proc/loadavg")
                .map_or(0, |load| load.latest_pid as i32),
            uses_devices: pids.any(|pid| is_descendant(pid) == Some(true) && has_device_open(pid)),
        }
    }

    /// Whether a process that npu-smi has listed could be a descendant.
    pub fn may_have(&self, pid: Option<u32>) -> bool {
        let Some(pid) = pid.and_then(|pid| i32::try_from(pid).ok()) else {
            return self.uses_devices;
        };
        // A pid that is not found has ended since, or is from the host of this container.
        is_descendant(pid).unwrap_or(self.uses_devices || self.is_younger(pid))
    }

    /// Whether `pid` was given out after this process's own. Pids wrap around at the highest.
    fn is_younger(&self, pid: i32) -> bool {
        let own = std::process::id() as i32;
        if own <= self.last_pid {
            (own..=self.last_pid).contains(&pid)
        } else {
            pid <= self.last_pid
        }
    }
}

/// Whether `pid` descends from this process, or `None` if there is no such process.
fn is_descendant(pid: i32) -> Option<bool> {
    let parent_of = |pid: &i32| Some(stat_of(*pid as u32)?.ppid);
    let mut ancestors = std::iter::successors(Some(parent_of(&pid)?), parent_of);
    Some(ancestors.any(|ancestor| ancestor as u32 == std::process::id()))
}

pub(super) fn has_device_open(pid: i32) -> bool {
    let files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let mut targets = files.filter_map(|file| fs::read_link(file.path()).ok());
    targets.any(|target| target.to_string_lossy().contains("/dev/davinci"))
}
