//! The Python in which torchrun would run a script: its own.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use crate::plan::PlanOptions;

const NAMES: [&str; 2] = ["python3", "python"];
const LONGEST_LINE: u64 = 4096;

/// The Python of the torchrun on the ranks' `PATH`, or else the first Python there.
pub(super) fn of_torchrun(options: &PlanOptions) -> OsString {
    if let Some(named) = options.variable("PYTHON_EXEC") {
        log::debug!("the Python is the one that $PYTHON_EXEC names");
        return named.to_owned();
    }
    let path = options.variable("PATH").unwrap_or_default();
    let own = find("torchrun", path).and_then(|torchrun| interpreter(&torchrun, path));
    let source = if own.is_some() { "torchrun's own" } else { "the first on the PATH" };
    let found = own.or_else(|| NAMES.into_iter().find_map(|name| find(name, path)));
    log::debug!("the Python is {source}: {found:?}");
    found.map_or(NAMES[0].into(), PathBuf::into_os_string)
}

fn find(program: &str, path: &OsStr) -> Option<PathBuf> {
    let mut files = std::env::split_paths(path).map(|folder| folder.join(program));
    std::path::absolute(files.find(|file| file.is_file())?).ok()
}

fn interpreter(script: &Path, path: &OsStr) -> Option<PathBuf> {
    let mut line = String::new();
    BufReader::new(File::open(script).ok()?.take(LONGEST_LINE)).read_line(&mut line).ok()?;
    let mut words = line.strip_prefix("#!")?.split_whitespace();
    let is_python =
        |word: &&str| word.rsplit('/').next().is_some_and(|name| name.starts_with("python"));
    match words.find(is_python) {
        Some(python) if python.contains('/') => Some(python.into()),
        Some(python) => find(python, path),
        // A shell script, as pyenv and uv make them, and pip for a long path, lies beside its Python.
        None => {
            let script = script.canonicalize().ok()?;
            NAMES.into_iter().map(|name| script.with_file_name(name)).find(|file| file.is_file())
        }
    }
}
