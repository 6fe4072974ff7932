//! What a command takes from its process.

use std::ffi::OsString;
use std::path::PathBuf;

use super::Refusal;
use crate::files::reason;
use crate::job::Surroundings;

pub(super) struct Context {
    pub surroundings: Surroundings,
    /// `--host-root`, if it is on the command line. Only then does it hold on other servers too.
    pub named_root: Option<PathBuf>,
    /// Whether the command line has `--` and nothing after it.
    pub ends_in_separator: bool,
    pub job_file: Option<PathBuf>,
}

impl Context {
    /// An empty variable counts as unset.
    pub fn variable(&self, name: &str) -> Option<&OsString> {
        self.surroundings.variable(name)
    }

    pub fn cwd(&self) -> Result<PathBuf, Refusal> {
        std::env::current_dir().map_err(|error| {
            format!("cannot use the current folder: {}; cd to another", reason(&error)).into()
        })
    }
}
