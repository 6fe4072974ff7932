//! The files inside the job's folder that a server's commands name, such as the script and its
//! config.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use itertools::Itertools;

use crate::event::NamedFile;
use crate::host::checksum_file;
use crate::plan::{Plan, Process};

/// With the limit on a file's size, this keeps the check quick.
const MOST_FILES: usize = 64;

/// A file that is missing here is listed too, since another server may have it.
pub(crate) fn named_files(plan: &Plan, job_folder: &Path) -> Vec<NamedFile> {
    let mut paths = BTreeSet::new();
    for process in plan.processes.iter().unique_by(|process| (&process.argv, &process.cwd)) {
        paths.extend(paths_named_by(process, job_folder));
    }
    let mut files: Vec<NamedFile> =
        paths.into_iter().filter_map(|path| Some(NamedFile::unread(path.to_str()?))).collect();
    files.sort_by_key(|file| !file.is_script());
    files.into_iter().filter_map(|file| checksum_file(&file.path)).take(MOST_FILES).collect()
}

fn paths_named_by(process: &Process, job_folder: &Path) -> Vec<PathBuf> {
    let words: Vec<&str> = process.argv.iter().filter_map(|word| word.to_str()).collect();
    // A word may be `--config=FILE`, a list, or a whole line for a shell.
    let is_separator = |letter: char| letter.is_whitespace() || "=,;&|<>()'\"".contains(letter);
    let parts: Vec<&str> = words.iter().flat_map(|word| word.split(is_separator)).collect();
    let values = words.iter().filter_map(|word| Some(word.split_once('=')?.1));
    let mut names: Vec<String> =
        words.iter().chain(&parts).copied().chain(values).map(str::to_owned).collect();
    for (flag, module) in parts.iter().tuple_windows() {
        if *flag == "-m" {
            let stem = module.replace('.', "/");
            names.extend([format!("{stem}.py"), format!("{stem}/__main__.py")]);
        }
    }
    let mut paths = Vec::new();
    for name in names {
        let path = without_dots(&process.cwd.join(&name));
        let is_inside =
            path.starts_with(job_folder) || path.starts_with(without_dots(&process.cwd));
        if is_inside && (path.is_file() || looks_like_file(&name)) {
            paths.push(path);
        }
    }
    paths
}

/// Whether the name ends as `train.py` or `model.yaml` do, and `0.5` and `1.0e-4` do not.
fn looks_like_file(name: &str) -> bool {
    let extension = Path::new(name).extension().and_then(|extension| extension.to_str());
    let is_word =
        |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_lowercase());
    extension.is_some_and(is_word) && !name.contains([' ', '=', '\n'])
}

/// `--chdir` may name a folder that is yet to be made, so `..` is resolved in the text.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(component);
        }
    }
    plain
}
