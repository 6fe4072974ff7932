//! What a command takes from its surroundings.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::Refusal;
use super::output::{shown, warning};
use crate::files::reason;
use crate::host::host_name;
use crate::jobs::{Job, Record, Store};
use crate::{Environment, Machine};

pub(super) struct Context {
    pub environment: Environment,
    pub machine: Machine,
    /// The command line, with what the job file adds.
    pub arguments: Vec<OsString>,
    pub job_file: Option<PathBuf>,
}

impl Context {
    pub fn new(
        host_root: Option<PathBuf>,
        tool_timeout: Duration,
        arguments: Vec<OsString>,
        job_file: Option<PathBuf>,
    ) -> Result<Self, Refusal> {
        let environment: Environment = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value)))
            .collect();
        let root = host_root.unwrap_or_else(|| "/".into());
        if !root.is_dir() {
            return Err(format!(
                "the host root {} is not a folder; correct --host-root or $RANKTABLE_HOST_ROOT",
                shown(&root)
            )
            .into());
        }
        let machine = Machine {
            root,
            tool_timeout,
            tool_path: environment.get("PATH").cloned().unwrap_or_default(),
        };
        Ok(Self { environment, machine, arguments, job_file })
    }

    /// An empty variable counts as unset.
    pub fn variable(&self, name: &str) -> Option<&OsString> {
        self.environment.get(name).filter(|value| !value.is_empty())
    }

    pub fn cwd(&self) -> Result<PathBuf, Refusal> {
        std::env::current_dir().map_err(|error| {
            format!("cannot use the current folder: {}; cd to another", reason(&error)).into()
        })
    }

    /// Whether the command line has `--` and nothing after it.
    pub fn ends_in_separator(&self) -> bool {
        self.arguments.last().is_some_and(|last| last == "--")
    }

    /// This user's jobs on this machine, from the oldest on.
    pub fn jobs(&self) -> Vec<Job> {
        let (jobs, unreadable) = self
            .state_dir()
            .map(|folder| Store::new(&folder).jobs(&host_name()))
            .unwrap_or_default();
        for (path, error) in unreadable {
            warning(format_args!("cannot read the job record {}: {}", shown(path), reason(&error)));
        }
        jobs
    }

    pub fn records(&self) -> Vec<Record> {
        self.jobs().into_iter().map(|job| job.record).collect()
    }

    pub fn lock_dir(&self) -> PathBuf {
        self.machine.root.join("run/lock")
    }

    pub fn state_dir(&self) -> Option<PathBuf> {
        let state =
            self.variable("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        Some(state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("ranktable"))
    }
}
