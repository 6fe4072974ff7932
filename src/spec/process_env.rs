//! What a job takes from the process and the machine in which it is prepared.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use super::{Forwarded, JobSpec};
use crate::doctor::{CheckOptions, CheckResults, CheckTarget};
use crate::event::Refusal;
use crate::files::reason;
use crate::host::{DeviceJob, Host, Machine, host_name};
use crate::plan::Environment;
use crate::store::Store;
use crate::table::{Form, RankTable};
use crate::text::shown;

#[derive(Clone)]
pub(crate) struct ProcessEnv {
    pub environment: Environment,
    pub machine: Machine,
}

pub(crate) fn cannot_enter(folder: &Path, error: &io::Error) -> Refusal {
    Refusal::new(format!("cannot enter {}: {}", shown(folder), reason(error))).with_cure(
        "ranks start in the same folder on every server, so create the folder, or pass an absolute \
         --chdir and --log-dir",
    )
}

fn needs_own_folder(spec: &JobSpec) -> bool {
    let is_absolute = |path: &Option<PathBuf>| path.as_deref().is_some_and(Path::is_absolute);
    spec.probe.is_none() && (!is_absolute(&spec.chdir) || !is_absolute(&spec.log_dir))
}

pub(crate) fn checked_root(path: PathBuf) -> Result<PathBuf, Refusal> {
    if path.is_dir() {
        return Ok(path);
    }
    let refusal = Refusal::new(format!("the host root {} is not a folder", shown(&path)));
    Err(refusal.with_cure("correct --host-root or $RANKTABLE_HOST_ROOT"))
}

impl ProcessEnv {
    /// The driver's tools are looked for on the `PATH`, unless the machine says where.
    pub fn of_process(mut machine: Machine) -> Self {
        let variables =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        let environment: Environment = variables.collect();
        if machine.tool_path.is_empty() {
            machine.tool_path = environment.get("PATH").cloned().unwrap_or_default();
        }
        Self { environment, machine }
    }

    /// An empty variable counts as unset.
    pub fn variable(&self, name: &str) -> Option<&OsString> {
        self.environment.get(name).filter(|value| !value.is_empty())
    }

    /// Enters the folder of a spec from another process, and takes on its host root and timeout.
    pub(crate) fn for_spec(&self, spec: &JobSpec) -> Result<Self, Refusal> {
        let mut entered = std::env::set_current_dir(&spec.cwd);
        if entered.is_err() && spec.is_cluster() && !needs_own_folder(spec) {
            entered = std::env::set_current_dir("/");
        }
        entered.map_err(|error| cannot_enter(&spec.cwd, &error))?;
        let mut process_env = self.clone();
        process_env.machine.tool_timeout = spec.tool_timeout;
        if let Some(root) = &spec.host_root {
            process_env.machine.root = checked_root(root.clone())?;
        }
        Ok(process_env)
    }

    /// This login's variables, with those of the launching shell laid over them.
    pub fn environment_with(&self, forwarded: &Forwarded) -> Environment {
        forwarded.lay_over(&self.environment, &self.machine.host(), &Path::exists)
    }

    pub fn lock_dir(&self) -> PathBuf {
        self.machine.root.join("run/lock")
    }

    /// The store of job records. A user with no home gets a store that reports each write as failed.
    pub fn store(&self) -> Store {
        let named =
            self.variable("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let home = std::env::home_dir().unwrap_or_else(|| "/dev/null".into());
        let state = named.unwrap_or_else(|| home.join(".local/state"));
        Store::new(&state.join("ranktable"), host_name())
    }

    pub fn check_target<'a>(
        &'a self,
        table: &'a RankTable,
        index: usize,
        host: &'a Host,
        check_options: &'a CheckOptions,
    ) -> CheckTarget<'a> {
        CheckTarget {
            table,
            index,
            machine: &self.machine,
            host,
            environment: &self.environment,
            check_options,
        }
    }

    /// All of `doctor`'s checks of this machine, as the table's server `index`.
    pub fn examine(
        &self,
        table: &RankTable,
        index: usize,
        check_options: &CheckOptions,
        should_ping: bool,
        own_job: Option<&str>,
    ) -> CheckResults {
        let mut host = self.machine.host();
        if table.form() == Form::V2_0 || check_options.is_shape_only {
            self.machine.name_950_devices(&mut host);
        }
        let is_other = |job: &DeviceJob| own_job.is_none() || job.job_id.as_deref() != own_job;
        let target = self.check_target(table, index, &host, check_options);
        target.examine(|device| self.job_on(host.node_of(device)).filter(is_other), should_ping)
    }
}
