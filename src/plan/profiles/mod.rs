//! What each framework reads from its environment. One file per profile.

mod ascend;
mod mindie;
mod mindspore;
mod tf_cm;
mod torch;

use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::path::Path;
use std::str::FromStr;

pub(super) use mindie::table_for as mindie_table;
pub(super) use mindspore::scheduler;
use serde::{Deserialize, Serialize};

use super::meeting::Meeting;
use super::placeholders::Placeholders;
use super::{Environment, JobId, PlanError, PlanOptions};
use crate::host::Host;
use crate::table::{RankId, RankTable, UserDeviceId};
use crate::text::{list, quoted};

/// A way of starting a job: the variables that one framework reads.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Profile {
    /// TensorFlow and MindSpore with a table.
    #[default]
    Ascend,
    /// TensorFlow with the `CM_*` variables and no table.
    TfCm,
    /// MindSpore's dynamic cluster, with a scheduler and no table.
    MindsporeDynamic,
    /// What torchrun sets.
    Torch,
    /// The MindIE server: one process a server.
    #[serde(rename = "mindie")]
    MindIe,
    /// Only `JOB_ID`, and each process's own devices in `ASCEND_RT_VISIBLE_DEVICES`.
    None,
}

impl Profile {
    pub(crate) const ALL: [Self; 6] =
        [Self::Ascend, Self::TfCm, Self::MindsporeDynamic, Self::Torch, Self::MindIe, Self::None];

    /// The name that `--profile` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ascend => "ascend",
            Self::TfCm => "tf-cm",
            Self::MindsporeDynamic => "mindspore-dynamic",
            Self::Torch => "torch",
            Self::MindIe => "mindie",
            Self::None => "none",
        }
    }

    /// Whether its ranks need a meeting point.
    pub(crate) fn meets(self) -> bool {
        matches!(self, Self::TfCm | Self::MindsporeDynamic | Self::Torch)
    }

    pub(crate) fn usual_port(self) -> u16 {
        match self {
            Self::TfCm => 6000,
            Self::MindsporeDynamic => 8118,
            Self::Ascend | Self::Torch | Self::MindIe | Self::None => 29500,
        }
    }

    /// Whether ranks are given a table file.
    pub(crate) fn reads_table(self, servers: usize, table_is_named: bool) -> bool {
        match self {
            Self::Ascend => true,
            Self::Torch => table_is_named,
            Self::MindIe => servers > 1,
            Self::TfCm | Self::MindsporeDynamic | Self::None => false,
        }
    }

    pub(super) fn set_variables(
        self,
        context: &Context,
        rank: &Rank,
        variables: &mut Variables,
    ) -> Result<(), PlanError> {
        if let Some(path) = context.table_path {
            variables.set_os("RANK_TABLE_FILE", path);
        }
        match self {
            Self::Ascend => ascend::set(context, rank, variables),
            Self::TfCm => tf_cm::set(context, rank, variables),
            Self::MindsporeDynamic => mindspore::set(context, rank, variables),
            Self::Torch => torch::set(context, rank, variables),
            Self::MindIe => mindie::set(context, variables),
            Self::None => Ok(()),
        }
    }

    /// Whether an inherited variable would send this profile's framework another way, unless the
    /// profile sets it.
    pub(super) fn is_misled_by(self, name: &str) -> bool {
        let is_tensorflow = matches!(self, Self::Ascend | Self::TfCm);
        match name {
            _ if self == Self::None => name == "RANK_TABLE_FILE",
            "RANK_TABLE_FILE" | "RANKTABLEFILE" | "MINDSPORE_HCCL_CONFIG_PATH" => true,
            "RANK_ID" | "RANK_SIZE" | "ASCEND_DEVICE_ID" | "DEVICE_ID" => true,
            // MindCluster sets these for the pod as a whole.
            "RANK" | "LOCAL_RANK" => true,
            "CM_CHIEF_IP" | "CM_CHIEF_PORT" | "CM_CHIEF_DEVICE" | "CM_WORKER_SIZE"
            | "CM_WORKER_IP" => true,
            "MS_ROLE" | "MS_SCHED_HOST" | "MS_SCHED_PORT" | "MS_WORKER_NUM" | "MS_NODE_ID"
            | "MS_WORKER_IP" => true,
            // With it, rank 0 hosts no store and every rank hangs.
            "TORCHELASTIC_USE_AGENT_STORE" | "TORCHELASTIC_ERROR_FILE" => true,
            // TensorFlow 1's estimator prefers it to RANK_ID.
            "POD_NAME" => is_tensorflow,
            _ => false,
        }
    }
}

/// Left to itself, HCCL takes the first interface by name, which may lead nowhere.
pub(super) fn set_host_interface(context: &Context, variables: &mut Variables) {
    let is_chosen = |name| context.options.variable(name).is_some();
    if !["HCCL_IF_IP", "HCCL_SOCKET_IFNAME"].into_iter().any(is_chosen)
        && context.options.profile != Profile::None
        && let Some((address, _)) = context.meeting.link(context.host)
        && !address.is_loopback()
    {
        variables.set("HCCL_IF_IP", address);
    }
}

/// Importing MindSpore overwrites the rank, the device and the size with these.
pub(super) fn is_mpi_variable(name: &str) -> bool {
    name == "OMPI_COMMAND"
        || ["OMPI_COMM_WORLD_", "PMIX_", "PMI_"].iter().any(|prefix| name.starts_with(prefix))
}

impl Display for Profile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl FromStr for Profile {
    type Err = PlanError;

    fn from_str(name: &str) -> Result<Self, PlanError> {
        let unknown = || {
            PlanError::Option(format!(
                "{} is not a profile; there are {}",
                quoted(name),
                list(Self::ALL, usize::MAX)
            ))
        };
        Self::ALL.into_iter().find(|profile| profile.name() == name).ok_or_else(unknown)
    }
}

/// What all processes of a server share.
pub(super) struct Context<'a> {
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
    /// Those that do not depend on the rank.
    pub placeholders: Placeholders,
}

/// What sets one process apart.
pub(super) struct Rank {
    pub id: RankId,
    pub local_rank: u32,
    /// Its first device.
    pub device: UserDeviceId,
}

/// What a profile makes of one process.
#[derive(Default)]
pub(super) struct Variables {
    pub values: Environment,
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
