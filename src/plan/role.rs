//! A role is a job on a part of the table. Each instance of it gets a cut of the table and a plan.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::settings::Overrides;
use super::{Environment, PlanFault, PlanOptions};
use crate::host::Limit;

/// The keys of `[role.NAME]`. Where a key is `None` or empty, the job's value holds.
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

    pub env: Vec<(String, OsString)>,
    pub source: Option<Vec<PathBuf>>,
    pub overrides: Overrides,

    /// `FILE:LINE` of each key, such as `on` or `values.PORT`. The role's heading is under "".
    pub places: BTreeMap<String, String>,
    /// The variables and limits that the role's own `source` gives on this server.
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
    /// The job's options, with this role's settings laid over them.
    pub fn options(&self, job: &PlanOptions) -> PlanOptions {
        let mut options = PlanOptions { roles: Vec::new(), ..job.clone() };
        self.overrides.apply_to(&mut options);
        options.env.extend(self.env.iter().cloned());
        options.max_restarts = self.max_restarts.max(job.max_restarts);
        if let Some((environment, limits)) = self.sourced.clone() {
            options.sourced = Some(environment);
            options.limits = limits;
        }
        options
    }

    /// Puts the line of `key` and the role's name before the fault's message.
    pub fn fault_at(&self, key: &str, fault: PlanFault) -> PlanFault {
        let place = self.places.get(key).or(self.places.get(""));
        let mut prefix = place.map_or(String::new(), |place| format!("{place}: "));
        if !self.name.is_empty() {
            prefix += &format!("role {}: ", self.name);
        }
        let mut fault = fault.within(prefix);
        fault.key = None;
        fault
    }

    /// Gives a fault the line of the key that it names, if it names one.
    pub(super) fn locate(&self, fault: PlanFault) -> PlanFault {
        match fault.key {
            Some(key) => self.fault_at(key, fault),
            None => fault,
        }
    }
}
