//! The profiles by name. What each sets is under `profiles/`.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::PlanError;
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
    /// PyTorch, with the variables that torchrun sets.
    Torch,
    /// The MindIE server, with one process on each server.
    #[serde(rename = "mindie")]
    MindIe,
    /// No framework. It sets only `JOB_ID`, and each process's own devices in
    /// `ASCEND_RT_VISIBLE_DEVICES`.
    None,
    /// A front end that starts its own workers, such as ms-swift, with one process on each server.
    Wrapper,
}

impl Profile {
    pub(crate) const ALL: [Self; 7] = [
        Self::Ascend,
        Self::TfCm,
        Self::MindsporeDynamic,
        Self::Torch,
        Self::MindIe,
        Self::Wrapper,
        Self::None,
    ];

    /// The profile's name, as written after `--profile`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ascend => "ascend",
            Self::TfCm => "tf-cm",
            Self::MindsporeDynamic => "mindspore-dynamic",
            Self::Torch => "torch",
            Self::MindIe => "mindie",
            Self::Wrapper => "wrapper",
            Self::None => "none",
        }
    }

    /// Whether the framework's ranks need a master address and port.
    pub(crate) fn meets(self) -> bool {
        matches!(self, Self::TfCm | Self::MindsporeDynamic | Self::Torch | Self::Wrapper)
    }

    /// Whether PyTorch's store listens on the master port.
    pub(crate) fn has_torch_store(self) -> bool {
        matches!(self, Self::Torch | Self::Wrapper)
    }

    pub(crate) fn usual_port(self) -> u16 {
        match self {
            Self::TfCm => 6000,
            Self::MindsporeDynamic => 8118,
            Self::Ascend | Self::Torch | Self::MindIe | Self::Wrapper | Self::None => 29500,
        }
    }

    /// Whether ranks are given a table file.
    pub(crate) fn reads_table(self, servers: usize, table_is_named: bool) -> bool {
        match self {
            Self::Ascend => true,
            Self::Torch => table_is_named,
            Self::MindIe => servers > 1,
            Self::TfCm | Self::MindsporeDynamic | Self::Wrapper | Self::None => false,
        }
    }
}

impl Display for Profile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl FromStr for Profile {
    type Err = PlanError;

    fn from_str(name: &str) -> Result<Self, PlanError> {
        Self::ALL.into_iter().find(|profile| profile.name() == name).ok_or_else(|| {
            let all = list(Self::ALL, usize::MAX);
            PlanError::Option(format!("{} is not a profile; the profiles are {all}", quoted(name)))
        })
    }
}
