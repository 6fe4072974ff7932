//! The driver and CANN: whether they are installed, and in which version.

use std::fs;
use std::path::{Path, PathBuf};

use super::Machine;

const ASCEND: &str = "usr/local/Ascend";
const CANN_FOLDERS: [&str; 5] =
    ["ascend-toolkit/latest", "cann", "nnae/latest", "nnrt/latest", "latest"];
const VERSION_FILES: [&str; 7] = [
    "version.info",
    "version.cfg",
    "ascend_toolkit_install.info",
    "aarch64-linux/ascend_toolkit_install.info",
    "x86_64-linux/ascend_toolkit_install.info",
    "compiler/version.info",
    "runtime/version.info",
];

pub(crate) struct Installation {
    pub folder: PathBuf,
    pub version: Option<String>,
}

/// Reads the version in `Version=24.1.0`, or in `toolkit_running_version=[7.6.0.1.220:8.0.0]`.
fn version_in(text: &str) -> Option<String> {
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    let mut pairs = pairs.map(|(key, value)| (key.trim().to_lowercase(), value));
    let exact = pairs.clone().find(|(key, _)| key == "version");
    let (_, value) = exact.or_else(|| pairs.find(|(key, _)| key.ends_with("_version")))?;
    Some(crate::text::brief(value.trim().trim_matches(['[', ']']).rsplit(':').next()?))
}

fn installed_in(folder: PathBuf) -> Option<Installation> {
    let version = VERSION_FILES
        .iter()
        .find_map(|name| version_in(&fs::read_to_string(folder.join(name)).ok()?));
    folder.is_dir().then_some(Installation { folder, version })
}

impl Machine {
    pub(crate) fn driver(&self) -> Option<Installation> {
        let info =
            fs::read_to_string(self.root.join("etc/ascend_install.info")).unwrap_or_default();
        let chosen = info.lines().find_map(|line| line.strip_prefix("Driver_Install_Path_Param=/"));
        let mut folders = chosen.into_iter().chain([ASCEND]);
        folders.find_map(|folder| installed_in(self.root.join(folder.trim()).join("driver")))
    }

    /// Finds CANN. `named` is the folder that the environment gives, which is tried first.
    pub(crate) fn cann(&self, named: Option<&Path>) -> Option<Installation> {
        let usual = CANN_FOLDERS.map(|folder| self.root.join(ASCEND).join(folder));
        named.map(Path::to_owned).into_iter().chain(usual).find_map(installed_in)
    }
}
