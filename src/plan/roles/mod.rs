//! A role is a job on a part of the table. Each instance of it gets a cut of the table and a plan.

mod deployment;
mod placement;
mod values;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::num::NonZeroU64;
use std::path::PathBuf;

pub(crate) use deployment::Deployment;
use serde::{Deserialize, Serialize};
pub(super) use values::define_values;

use super::{DevicesPerProcess, Environment, PlanError, PlanOptions, Profile};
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

    pub fn options(&self, job: &PlanOptions) -> PlanOptions {
        let mut options = PlanOptions { roles: Vec::new(), ..job.clone() };
        options.profile = self.profile.unwrap_or(job.profile);
        options.devices_per_process = self.devices_per_process.unwrap_or(job.devices_per_process);
        options.env.extend(self.env.iter().cloned());
        options.chdir = self.chdir.clone().or(options.chdir);
        options.log_dir = self.log_dir.clone().or(options.log_dir);
        options.log_name = self.log_name.clone().or(options.log_name);
        options.master_port = self.master_port.or(job.master_port);
        options.physical_ids = self.physical_ids.unwrap_or(job.physical_ids);
        options.bind_cpus = self.bind_cpus.unwrap_or(job.bind_cpus);
        options.batch_per_device = self.batch_per_device.or(job.batch_per_device);
        options.samples_per_epoch = self.samples_per_epoch.or(job.samples_per_epoch);
        options.work_path = self.work_path.clone().or(options.work_path);
        options.cache_path = self.cache_path.clone().or(options.cache_path);
        options.dump_graph = self.dump_graph.clone().or(options.dump_graph);
        options.max_restarts = self.max_restarts.max(job.max_restarts);
        if let Some((environment, limits)) = self.sourced.clone() {
            (options.sourced, options.limits) = (Some(environment), limits);
        }
        options
    }
}
