//! How the launching shell's environment is forwarded to the servers. There is no I/O here.

mod kinds;
mod search_paths;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_with::{As, FromInto, Same};
use wildmatch::WildMatch;

use self::kinds::{CANN_FOLDERS, Staying, names_interface, reason_to_stay};
use self::search_paths::{Merger, SEARCH_PATHS};
use super::AnyPath;
use crate::event::Remark;
use crate::host::Host;
use crate::plan::Environment;
use crate::text::{list, printable, quoted};

/// The variables that name an active Python environment.
const ACTIVE_ENVIRONMENTS: [&str; 2] = ["VIRTUAL_ENV", "CONDA_PREFIX"];

/// A value as it is sent. serde's own form of an `OsString` takes four times the space.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum SentValue {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<OsString> for SentValue {
    fn from(value: OsString) -> Self {
        value.into_string().map_or_else(|value| Self::Bytes(value.into_vec()), Self::Text)
    }
}

impl From<SentValue> for OsString {
    fn from(value: SentValue) -> Self {
        match value {
            SentValue::Text(text) => text.into(),
            SentValue::Bytes(bytes) => Self::from_vec(bytes),
        }
    }
}

type SentEnvironment = BTreeMap<Same, FromInto<SentValue>>;

/// What the servers get of the launching shell.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Forwarded {
    /// The variables that `--forward-env` names, which replace the login's whatever they are.
    #[serde(with = "As::<SentEnvironment>")]
    named: Environment,
    /// The variables that name a network interface.
    #[serde(with = "As::<SentEnvironment>")]
    interfaces: Environment,
    #[serde(with = "As::<SentEnvironment>")]
    others: Environment,
    #[serde(with = "As::<Vec<AnyPath>>")]
    cann_folders: Vec<PathBuf>,
    /// The Python of the job's command on the launching machine, and then that of each role.
    #[serde(with = "As::<Vec<Option<AnyPath>>>")]
    pub pythons: Vec<Option<PathBuf>>,
    /// The folder of the launching binary, if torchrun is installed there too.
    #[serde(with = "As::<Option<AnyPath>>")]
    pub launcher_folder: Option<PathBuf>,
}

/// The user's settings that decide which variables are forwarded.
pub(crate) struct TravelRules<'a> {
    pub forward_env: &'a [String],
    pub clean_env: bool,
    pub is_into_container: bool,
    /// The variables of `-e`, which need not be forwarded.
    pub given: &'a [(String, OsString)],
}

impl TravelRules<'_> {
    /// Chooses among the variables of `shell`, which runs on `host`.
    pub fn choose(
        &self,
        shell: &Environment,
        host: &Host,
        remark: &mut dyn FnMut(Remark),
    ) -> Forwarded {
        let patterns = self.forward_env.iter().map(|text| WildMatch::new(text)).collect_vec();
        for (text, pattern) in self.forward_env.iter().zip(&patterns) {
            if !shell.keys().any(|name| pattern.matches(name)) {
                let text = quoted(text);
                remark(Remark::Warning(format!(
                    "--forward-env {text} matches no exported variable"
                )));
            }
        }
        let mut forwarded = Forwarded::default();
        let mut staying = Vec::new();
        for (name, value) in shell {
            let reason = reason_to_stay(name, value, host);
            let is_matched = patterns.iter().any(|pattern| pattern.matches(name));
            let group = if self.forward_env.contains(name)
                || (is_matched && reason != Some(Staying::OneMachine))
            {
                &mut forwarded.named
            } else if self.clean_env && !is_matched {
                continue;
            } else if let Some(reason) = reason {
                staying.push((reason, name.as_str()));
                continue;
            } else if self.is_into_container && is_of_installed_software(name) {
                continue;
            } else if names_interface(name, value, host) {
                &mut forwarded.interfaces
            } else {
                &mut forwarded.others
            };
            group.insert(name.clone(), value.clone());
        }
        if !self.clean_env {
            forwarded.cann_folders = folders(shell, &CANN_FOLDERS).map(Path::to_owned).collect();
        }
        staying.retain(|(reason, name)| {
            *reason != Staying::Login && self.given.iter().all(|(given, _)| given != name)
        });
        if !staying.is_empty() {
            remark(Remark::Note(staying_note(staying)));
        }
        forwarded
    }
}

/// A scheduler sets dozens of variables, so only a few of those are named, and last.
fn staying_note(mut staying: Vec<(Staying, &str)>) -> String {
    staying.sort();
    let others = staying.iter().filter(|(reason, _)| *reason != Staying::Installation).count();
    let names = list(staying.iter().map(|(_, name)| printable(name)), others + 8);
    format!(
        "these variables look like secrets or describe this machine, so they are not forwarded: \
         {names}; to forward a variable, pass --forward-env NAME"
    )
}

/// The variable that names the Python installation which the variable `name` describes.
fn installation_of(name: &str) -> Option<&str> {
    match name {
        "PYTHONHOME" | "PYENV_ROOT" => Some(name),
        "PYENV_VERSION" | "PYENV_DIR" => Some("PYENV_ROOT"),
        "VIRTUAL_ENV" | "VIRTUAL_ENV_PROMPT" => Some("VIRTUAL_ENV"),
        _ if name.starts_with("CONDA_") => Some("CONDA_PREFIX"),
        _ => None,
    }
}

/// Whether the variable says where software is. A container's image has its own answer.
fn is_of_installed_software(name: &str) -> bool {
    SEARCH_PATHS.contains(&name) || installation_of(name).is_some()
}

fn folders<'a>(environment: &'a Environment, names: &'a [&str]) -> impl Iterator<Item = &'a Path> {
    let values = names.iter().filter_map(|name| environment.get(*name));
    values.map(Path::new).filter(|folder| folder.is_absolute())
}

impl Forwarded {
    /// The names of all forwarded variables, in order.
    #[cfg(feature = "cli")]
    pub fn names(&self) -> Vec<&str> {
        let groups = [&self.named, &self.interfaces, &self.others];
        groups.into_iter().flat_map(Environment::keys).map(String::as_str).sorted().collect()
    }

    /// The environment on the server `host`, where `exists` says which paths there are.
    pub fn lay_over(
        &self,
        login: &Environment,
        host: &Host,
        exists: &dyn Fn(&Path) -> bool,
    ) -> Environment {
        let active = folders(&self.others, &ACTIVE_ENVIRONMENTS).collect();
        let merger = Merger { active, cann: &self.cann_folders, exists };
        let mut environment = login.clone();
        for (name, value) in &self.others {
            if SEARCH_PATHS.contains(&name.as_str()) {
                let own = login.get(name).map(OsString::as_os_str).unwrap_or_default();
                let merged = merger.merge(name, value, own);
                if !merged.is_empty() {
                    environment.insert(name.clone(), merged);
                }
            } else if self.is_right_on_server(name, login, exists) {
                environment.insert(name.clone(), value.clone());
            }
        }
        let fitting = self.interfaces.iter().filter(|(name, value)| fits(name, value, host));
        for (name, value) in fitting.chain(&self.named) {
            environment.insert(name.clone(), value.clone());
        }
        environment
    }

    fn is_right_on_server(
        &self,
        name: &str,
        login: &Environment,
        exists: &dyn Fn(&Path) -> bool,
    ) -> bool {
        // A function that the login exports too, such as `module`, is made for its own machine.
        if name.starts_with("BASH_FUNC_") {
            return !login.contains_key(name);
        }
        let installation = installation_of(name).and_then(|name| self.others.get(name));
        installation.is_none_or(|value| std::env::split_paths(value).all(|folder| exists(&folder)))
    }

    /// The variables that name an interface which `host` lacks.
    pub fn unfit_interfaces(&self, host: &Host) -> Vec<&str> {
        let unfit = self.interfaces.iter().filter(|(name, value)| !fits(name, value, host));
        unfit.map(|(name, _)| name.as_str()).collect()
    }
}

/// Whether `host` has the interfaces that a variable names. HCCL and NCCL take a pattern.
fn fits(name: &str, value: &OsStr, host: &Host) -> bool {
    let value = value.to_string_lossy();
    if name.ends_with("CCL_SOCKET_IFNAME") {
        host.has_interface_like(&value)
    } else {
        host.has_interfaces(&value)
    }
}

/// What one list of `--source` scripts has changed on one server. With `--hosts` the scripts run
/// when the devices are chosen, and this saves the server from running them again.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct ScriptChanges {
    #[serde(with = "As::<SentEnvironment>")]
    set: Environment,
    unset: Vec<String>,
    /// The text of the shell's `/proc/self/limits`.
    pub limits: String,
}

impl ScriptChanges {
    pub fn between(before: &Environment, mut after: Environment, limits: String) -> Self {
        let unset = before.keys().filter(|name| !after.contains_key(*name)).cloned().collect();
        after.retain(|name, value| before.get(name) != Some(value));
        Self { set: after, unset, limits }
    }

    pub fn applied_to(&self, before: &Environment) -> Environment {
        let mut after = before.clone();
        after.retain(|name, _| !self.unset.contains(name));
        after.extend(self.set.clone());
        after
    }
}
