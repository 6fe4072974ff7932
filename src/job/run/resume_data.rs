//! What a detached cluster job keeps for `ranktable resume`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::swaps::ClusterLayout;
use crate::doctor::CheckResults;
use crate::job::coordinator::Checkpoint;
use crate::machines::server_checker::ServerChecker;
use crate::remote::Build;

/// The content of a run's resume file. Only the build that wrote it reads more than `build`.
#[derive(Serialize, Deserialize)]
pub(super) struct ResumeData {
    pub build: Build,
    pub layout: ClusterLayout,
    pub baseline: BTreeMap<String, CheckResults>,
    pub checkpoint: Checkpoint,
}

impl ResumeData {
    pub fn encode(
        layout: &ClusterLayout,
        checker: &ServerChecker,
        checkpoint: Checkpoint,
    ) -> Vec<u8> {
        let data = Self {
            build: Build::own(),
            layout: layout.clone(),
            baseline: checker.baseline.clone(),
            checkpoint,
        };
        serde_json::to_vec(&data).unwrap_or_default()
    }
}
