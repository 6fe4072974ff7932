//! A role is a job on a part of the table. Each instance of it gets a cut of the table and a plan.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::num::NonZeroU64;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{DevicesPerProcess, Environment, PlanError, Profile};
use crate::host::Limit;

/// The keys of `[role.NAME]`. What is `None` or empty is the job's.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Role {
    /// Empty for a job file that has no role, and yet some of their keys.
    pub name: String,
    /// An entry for each instance. With none, there is one on all servers.
    pub on: Vec<String>,
    pub command: Vec<Word>,
    pub worker_args: Vec<Word>,
    pub wait_for: Vec<Word>,
    pub values: BTreeMap<String, String>,
    pub ends_job: bool,
    pub max_restarts: u32,

    pub profile: Option<Profile>,
    pub devices_per_process: Option<DevicesPerProcess>,
    pub env: Vec<(String, OsString)>,
    pub source: Option<Vec<PathBuf>>,
    pub chdir: Option<PathBuf>,
    pub log_dir: Option<PathBuf>,
    pub log_name: Option<OsString>,
    pub master_addr: Option<String>,
    pub master_port: Option<u16>,
    pub physical_ids: Option<bool>,
    pub bind_cpus: Option<bool>,
    pub batch_per_device: Option<NonZeroU64>,
    pub samples_per_epoch: Option<NonZeroU64>,
    pub work_path: Option<PathBuf>,
    pub cache_path: Option<PathBuf>,
    pub dump_graph: Option<PathBuf>,

    /// `FILE:LINE` of each key, such as `on` or `values.PORT`. That of the role itself has "".
    pub places: BTreeMap<String, String>,
    /// What its own `source` gives on this server.
    #[serde(skip)]
    pub sourced: Option<(Environment, Vec<Limit>)>,
}

/// A part of a command.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Word {
    Text(String),
    /// `args` once for each process of a role, or for the first of each instance.
    Each {
        role: String,
        is_of_leaders: bool,
        args: Vec<String>,
    },
}

impl Role {
    /// A mistake, at the line of the key that has it.
    pub fn fault(&self, key: &str, message: impl std::fmt::Display) -> PlanError {
        let place = self.places.get(key).or(self.places.get(""));
        let place = place.map_or(String::new(), |place| format!("{place}: "));
        let role =
            if self.name.is_empty() { String::new() } else { format!("role {}: ", self.name) };
        PlanError::Option(format!("{place}{role}{message}"))
    }
}
