//! What a command takes from its process.

use std::ffi::OsString;
use std::path::PathBuf;

use rustix::fs::Access;

use super::CliError;
use crate::files::reason;
use crate::launch::PRIVATE_FOLDER;
use crate::plan::Role;
use crate::spec::{JobFileOrigin, JobSpec, ProcessEnv};

pub(super) struct Context {
    pub process_env: ProcessEnv,
    /// `--host-root`, if it is on the command line. Only then is it used on other servers too.
    pub named_root: Option<PathBuf>,
    /// Whether the command line has `--` and nothing after it.
    pub ends_in_separator: bool,
    pub job_file: Option<PathBuf>,
    /// The job file's roles.
    pub roles: Vec<Role>,
    pub job_file_origin: Option<JobFileOrigin>,
}

impl Context {
    /// An empty variable counts as unset.
    pub fn variable(&self, name: &str) -> Option<&OsString> {
        self.process_env.variable(name)
    }

    /// A folder for logs, if the job's own is read-only. torchrun writes no log, so it can run there.
    pub fn spare_log_dir(&self, spec: &JobSpec) -> Option<PathBuf> {
        let is_read_only = rustix::fs::access(&spec.cwd, Access::WRITE_OK).is_err();
        let own = format!("{PRIVATE_FOLDER}{}/@JOB_ID@", rustix::process::getuid().as_raw());
        is_read_only.then(|| std::env::temp_dir().join(own))
    }

    pub fn cwd(&self) -> Result<PathBuf, CliError> {
        std::env::current_dir().map_err(|error| {
            CliError::new(
                format!("cannot use the current folder: {}", reason(&error)),
                "cd to another folder",
            )
        })
    }
}
