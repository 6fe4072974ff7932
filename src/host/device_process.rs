//! A process that `npu-smi` lists on a device.

use std::fmt::{self, Display};
use std::fs;
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};

use super::own_processes::has_device_open;
use crate::text::brief;

/// A process that uses a device.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeviceProcess {
    /// The program's name. Some drivers leave it empty in a container.
    pub name: String,
    /// The pid that `npu-smi` gives. In a container that is often the host's.
    pub pid: Option<u32>,
    /// The pid inside the process's container, which newer drivers give.
    pub container_pid: Option<u32>,
    /// The owner's name, if the process can be seen from here.
    pub user: Option<String>,
}

impl DeviceProcess {
    pub(super) fn find_user(&mut self) {
        let by_name = self.pid.filter(|pid| self.is_name_of(*pid));
        // A pid from another container may be that of an unrelated process here.
        let mut pids = self.container_pid.into_iter().chain(self.pid);
        let pid = by_name.or_else(|| pids.find(|pid| has_device_open(*pid as i32)));
        self.user = pid.and_then(owner_of);
    }

    /// The kernel and npu-smi each cut a long name short.
    fn is_name_of(&self, pid: u32) -> bool {
        let text = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        let name = text.trim();
        !name.is_empty()
            && !self.name.is_empty()
            && (name.starts_with(&self.name) || self.name.starts_with(name))
    }
}

fn owner_of(pid: u32) -> Option<String> {
    let uid = fs::metadata(format!("/proc/{pid}")).ok()?.uid();
    Some(uzers::get_user_by_uid(uid)?.name().to_string_lossy().into_owned())
}

impl Display for DeviceProcess {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&brief(if self.name.is_empty() { "a process" } else { &self.name }))?;
        match (self.pid, self.container_pid) {
            (Some(pid), Some(inner)) if pid != inner => {
                write!(formatter, " (pid {inner} in its container, {pid} on the host)")?;
            }
            (Some(pid), _) | (None, Some(pid)) => write!(formatter, " (pid {pid})")?,
            (None, None) => {}
        }
        self.user.as_ref().map_or(Ok(()), |user| write!(formatter, " of user {}", brief(user)))
    }
}
