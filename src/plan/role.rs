//! A role is a job on a part of the table. Each instance of it gets a cut of the table and a plan.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::settings::Overrides;
use super::{Environment, PlanFault, PlanOptions};
use crate::host::Limit;
use crate::table::RoleInstance;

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
    pub health: Vec<Word>,
    pub health_timeout: Option<Duration>,
    pub values: BTreeMap<String, String>,
    pub ends_job: bool,
    pub max_restarts: u32,

    pub env: Vec<(String, OsString)>,
    pub source: Option<Vec<PathBuf>>,
    pub overrides: Overrides,

    /// What `ranktable restart` has made of the role, by the number of each instance that it has
    /// restarted.
    pub revisions: BTreeMap<u32, Role>,
    /// In a revision, the job's variables that the job file had at the launch. `env` replaces them.
    pub replaced_env: Vec<String>,

    /// `FILE:LINE` of each key, such as `on` or `values.PORT`. The role's heading is under "".
    pub places: BTreeMap<String, String>,
    /// The variables and limits that the role's own `source` gives on this server.
    #[serde(skip)]
    pub sourced: Option<(Environment, Vec<Limit>)>,
}

/// A role as the job file has it now, and the instances that are to take it up.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Revision {
    pub role: Role,
    pub instances: Vec<RoleInstance>,
}

impl Revision {
    /// Gives the instances the new commands, variables and checks. They keep all other settings.
    pub fn apply_to(&self, roles: &mut [Role]) {
        let Some(role) = roles.iter_mut().find(|role| role.name == self.role.name) else { return };
        let revised = Role {
            on: role.on.clone(),
            ends_job: role.ends_job,
            max_restarts: role.max_restarts,
            source: role.source.clone(),
            overrides: role.overrides.clone(),
            ..self.role.clone()
        };
        for instance in &self.instances {
            role.revisions.insert(instance.instance, revised.clone());
        }
    }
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
    pub const DEFAULT_HEALTH_TIMEOUT: Duration = Duration::from_secs(120);

    /// The job's options, with this role's settings laid over them.
    pub fn options(&self, job: &PlanOptions) -> PlanOptions {
        let mut options = PlanOptions { roles: Vec::new(), ..job.clone() };
        self.overrides.apply_to(&mut options);
        options.env.retain(|(name, _)| !self.replaced_env.contains(name));
        options.env.extend(self.env.iter().cloned());
        options.max_restarts = self.max_restarts.max(job.max_restarts);
        // A revision uses what `source` has given the role that it revises.
        let original = job.roles.iter().find(|role| role.name == self.name).unwrap_or(self);
        if let Some((environment, limits)) = original.sourced.clone() {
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
