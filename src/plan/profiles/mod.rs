//! What each framework reads from its environment. One file per profile.

mod ascend;
mod mindie;
mod mindspore;
mod tf_cm;
mod torch;
mod wrapper;

use std::ffi::OsStr;
use std::fmt::Display;
use std::path::Path;

pub(super) use mindie::table_for as mindie_table;
pub(super) use mindspore::scheduler;

use super::meeting::Meeting;
use super::placeholders::Placeholders;
use super::{Environment, JobId, PlanFault, PlanOptions, Profile};
use crate::host::Host;
use crate::table::{RankId, RankTable, UserDeviceId};

impl Profile {
    pub(super) fn set_variables(
        self,
        view: &ServerView,
        rank: &Rank,
        variables: &mut Variables,
    ) -> Result<(), PlanFault> {
        if let Some(path) = view.table_path {
            variables.set_os("RANK_TABLE_FILE", path);
        }
        match self {
            Self::Ascend => ascend::set(view, rank, variables),
            Self::TfCm => tf_cm::set(view, rank, variables),
            Self::MindsporeDynamic => mindspore::set(view, rank, variables),
            Self::Torch => torch::set(view, rank, variables),
            Self::MindIe => mindie::set(view, variables),
            Self::Wrapper => wrapper::set(view, rank, variables),
            Self::None => Ok(()),
        }
    }

    /// Whether an inherited variable would send this profile's framework another way, unless the
    /// profile sets it.
    pub(super) fn is_misled_by(self, name: &str) -> bool {
        if self == Self::None {
            return name == "RANK_TABLE_FILE";
        }
        match name {
            "RANK_TABLE_FILE" | "RANKTABLEFILE" | "MINDSPORE_HCCL_CONFIG_PATH" => true,
            "RANK_ID" | "RANK_SIZE" | "ASCEND_DEVICE_ID" | "DEVICE_ID" => true,
            // MindCluster sets these for the pod as a whole.
            "RANK" | "LOCAL_RANK" => true,
            "CM_CHIEF_IP" | "CM_CHIEF_PORT" | "CM_CHIEF_DEVICE" | "CM_WORKER_SIZE"
            | "CM_WORKER_IP" => true,
            "MS_ROLE" | "MS_SCHED_HOST" | "MS_SCHED_PORT" | "MS_WORKER_NUM" | "MS_NODE_ID"
            | "MS_WORKER_IP" => true,
            // With the first of these, rank 0 hosts no store and every rank hangs.
            "TORCHELASTIC_USE_AGENT_STORE" | "TORCHELASTIC_ERROR_FILE" => true,
            // TensorFlow 1's estimator prefers POD_NAME to RANK_ID.
            "POD_NAME" => matches!(self, Self::Ascend | Self::TfCm),
            _ => self == Self::Wrapper && wrapper::MISLEADING.contains(&name),
        }
    }
}

/// Left to itself, HCCL takes the first interface by name, which may lead nowhere.
pub(super) fn set_host_interface(view: &ServerView, variables: &mut Variables) {
    let is_chosen = |name| view.options.variable(name).is_some();
    if !["HCCL_IF_IP", "HCCL_SOCKET_IFNAME"].into_iter().any(is_chosen)
        && view.options.profile != Profile::None
        && let Some((address, _)) = view.meeting.link(view.host)
        && !address.is_loopback()
    {
        variables.set("HCCL_IF_IP", address);
    }
}

/// Left to itself, gloo may advertise the loopback address to other servers.
fn set_gloo_interface(view: &ServerView, variables: &mut Variables) {
    if view.options.variable("GLOO_SOCKET_IFNAME").is_none()
        && let Some((_, interface)) = view.meeting.link(view.host)
    {
        variables.set("GLOO_SOCKET_IFNAME", interface);
    }
}

/// Whether MPI sets the variable. Importing MindSpore overwrites the rank, the device and the size
/// with MPI's values.
pub(super) fn is_mpi_variable(name: &str) -> bool {
    name == "OMPI_COMMAND"
        || ["OMPI_COMM_WORLD_", "PMIX_", "PMI_"].iter().any(|prefix| name.starts_with(prefix))
}

/// What all processes of a server share.
pub(super) struct ServerView<'a> {
    pub table: &'a RankTable,
    pub host: &'a Host,
    pub options: &'a PlanOptions,
    pub server_index: usize,
    /// The server's position in the job's table, of which a role may have a cut.
    pub job_index: usize,
    pub job_id: &'a JobId,
    pub meeting: &'a Meeting,
    pub table_path: Option<&'a Path>,
    pub world_size: usize,
    pub local_size: usize,
    /// The placeholders that do not depend on the rank.
    pub placeholders: Placeholders,
}

/// What sets one process apart.
pub(super) struct Rank {
    pub id: RankId,
    pub local_rank: u32,
    /// The process's first device.
    pub device: UserDeviceId,
}

/// What a profile makes of one process.
#[derive(Default)]
pub(super) struct Variables {
    pub values: Environment,
    /// Inherited variables that the process must not get.
    pub unset: Vec<String>,
    pub listens_on: Option<u16>,
}

impl Variables {
    pub fn set(&mut self, name: &str, value: impl Display) {
        self.set_os(name, value.to_string());
    }

    pub fn set_os(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.values.insert(name.to_owned(), value.as_ref().to_owned());
    }

    /// TensorFlow 2 reads only the first name, and MindSpore and parts of TensorFlow 1 only the
    /// second.
    fn set_device(&mut self, device: UserDeviceId) {
        self.set("ASCEND_DEVICE_ID", device);
        self.set("DEVICE_ID", device);
    }
}
