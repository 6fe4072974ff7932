//! Merges a search path of the launching shell with a login's own.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;

pub(super) const SEARCH_PATHS: [&str; 4] = ["PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "LD_PRELOAD"];

pub(super) struct Merger<'a> {
    /// The folders of the launching shell's active Python environments.
    pub active: Vec<&'a Path>,
    /// The folders of the launching machine's CANN.
    pub cann: &'a [PathBuf],
    pub exists: &'a dyn Fn(&Path) -> bool,
}

impl Merger<'_> {
    /// The entries that exist here and that `own` lacks go first. An active environment's entries
    /// do so even if `own` has them. CANN's go last, so that they never hide the server's own CANN.
    pub fn merge(&self, name: &str, sent: &OsStr, own: &OsStr) -> OsString {
        let own = entries(name, own);
        let mut first = Vec::new();
        let mut last = Vec::new();
        for entry in entries(name, sent).into_iter().unique() {
            let is_active = self.active.iter().any(|folder| entry.starts_with(folder));
            if !self.may_exist(entry) || (own.contains(&entry) && !is_active) {
                continue;
            }
            if self.is_cann(entry) && !is_active {
                last.push(entry);
            } else {
                first.push(entry);
            }
        }
        let kept = own.into_iter().filter(|entry| !first.contains(entry)).collect_vec();
        let all = first.into_iter().chain(kept).chain(last).map(Path::as_os_str);
        all.collect_vec().join(OsStr::new(":"))
    }

    /// Only the rank can look for a relative entry, or for an entry with the loader's `$LIB`.
    fn may_exist(&self, entry: &Path) -> bool {
        entry.is_relative() || entry.as_os_str().as_bytes().contains(&b'$') || (self.exists)(entry)
    }

    fn is_cann(&self, entry: &Path) -> bool {
        entry.starts_with("/usr/local/Ascend")
            || entry.iter().any(|part| part == "ascend-toolkit")
            || self.cann.iter().any(|folder| entry.starts_with(folder))
    }
}

/// An empty entry is kept, since it means the current folder. `LD_PRELOAD` also splits at spaces.
fn entries<'a>(name: &str, value: &'a OsStr) -> Vec<&'a Path> {
    if value.is_empty() {
        return Vec::new();
    }
    let is_separator = |byte: &u8| *byte == b':' || (*byte == b' ' && name == "LD_PRELOAD");
    value.as_bytes().split(is_separator).map(|entry| Path::new(OsStr::from_bytes(entry))).collect()
}
