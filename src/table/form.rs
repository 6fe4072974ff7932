//! The layouts that a table can have, and the readers that it can be meant for.

use std::fmt;

use super::Chips;

/// A layout that HCCL reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Form {
    /// A `server_list`.
    V1_0,
    /// A `node_list`.
    V1_1,
    /// A `server_list`, with super pods.
    V1_2,
    /// A `rank_list`, for the 950.
    V2_0,
    /// A `group_list` of pods with no rank ids, as ModelArts writes it.
    PodGroups,
    /// A `group_list` with `deploy_mode`, from 2020.
    Lab,
}

impl Form {
    /// Every form.
    pub const ALL: &[Form] =
        &[Self::V1_0, Self::V1_1, Self::V1_2, Self::V2_0, Self::PodGroups, Self::Lab];

    /// The name in flags and JSON output.
    pub fn name(self) -> &'static str {
        match self {
            Self::V1_0 => "1.0",
            Self::V1_1 => "1.1",
            Self::V1_2 => "1.2",
            Self::V2_0 => "2.0",
            Self::PodGroups => "pod-groups",
            Self::Lab => "lab",
        }
    }

    /// The chips on which HCCL reads this form.
    pub(crate) fn chips(self) -> Chips {
        if self == Self::V2_0 { Chips::A950 } else { !Chips::A950 }
    }
}

impl fmt::Display for Form {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// What kind of table a file is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dialect {
    /// One of HCCL's own forms, with no keys that are meant for another program.
    Hccl(Form),
    /// 1.0 or 1.2 with `container_ip`.
    MindIe,
    /// 1.0 or 1.2 as MindCluster's operator writes it.
    MindCluster,
    /// 1.0 with MindSpore's `cluster_list`.
    CrossCluster,
    /// vllm-ascend's prefill and decode lists.
    VllmPd,
    /// The `server_group_list` of a whole serving deployment.
    Global,
    /// HIXL's description of the caller's own device.
    Hixl,
    /// A table nested under `RankTable` in GE's cluster configuration.
    GeWrapper,
    /// An early layout of 2.0 that no release reads.
    Draft2_0,
    /// A file that is still being written.
    Unfinished,
}

impl Dialect {
    /// The name in JSON output.
    pub fn name(self) -> &'static str {
        match self {
            Self::Hccl(form) => form.name(),
            Self::MindIe => "mindie",
            Self::MindCluster => "mindcluster",
            Self::CrossCluster => "cross-cluster",
            Self::VllmPd => "vllm-pd",
            Self::Global => "global",
            Self::Hixl => "hixl",
            Self::GeWrapper => "ge-wrapper",
            Self::Draft2_0 => "2.0-draft",
            Self::Unfinished => "unfinished",
        }
    }

    /// Whether HCCL can read such a file as it is.
    pub fn is_read_by_hccl(self) -> bool {
        matches!(self, Self::Hccl(_) | Self::MindIe | Self::MindCluster | Self::CrossCluster)
    }
}

/// A noun phrase, such as "version 1.0 table".
impl fmt::Display for Dialect {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Hccl(Form::PodGroups) => "pod-groups table",
            Self::Hccl(Form::Lab) => "lab-form table",
            Self::Hccl(version) => return write!(formatter, "version {version} table"),
            Self::MindIe => "MindIE-style table",
            Self::MindCluster => "MindCluster table",
            Self::CrossCluster => "MindSpore cross-cluster table",
            Self::VllmPd => "vllm-ascend prefill/decode table",
            Self::Global => "global table of a serving deployment",
            Self::Hixl => "HIXL local description",
            Self::GeWrapper => "GE cluster configuration",
            Self::Draft2_0 => "draft of version 2.0",
            Self::Unfinished => "table that is still being written",
        })
    }
}
