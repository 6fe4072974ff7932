//! The relative paths in a job file's commands.
//!
//! Only the program knows which of its arguments are paths. So the first word that names a file
//! decides whether a command was written for the job file's folder or for the current folder.

use std::path::{Path, PathBuf};

use crate::cli::flags::with_home;
use crate::plan::{Role, Word};

/// Whether the first file that the commands name is in `folder`, and not in the current folder.
pub(super) fn starts_in(folder: &Path, commands: &[Vec<String>]) -> bool {
    let paths = commands.iter().flat_map(|command| file_names(command)).map(PathBuf::from);
    let mut relative = paths.filter(|path| path.is_relative());
    let first = relative.find(|path| path.is_file() || folder.join(path).is_file());
    first.is_some_and(|path| !path.is_file())
}

/// As [`starts_in`], for all commands of a role. They all run in one folder.
pub(super) fn role_starts_in(folder: &Path, role: &Role) -> bool {
    let commands = [&role.command, &role.worker_args, &role.wait_for, &role.health];
    !role.command.is_empty() && starts_in(folder, &commands.map(|words| texts(words)))
}

fn texts(words: &[Word]) -> Vec<String> {
    let texts = words.iter().filter_map(|word| match word {
        Word::Text(text) => Some(text.clone()),
        Word::Each { .. } => None,
    });
    texts.collect()
}

/// The paths that a command may name, in order.
fn file_names(command: &[String]) -> Vec<String> {
    let mut names = Vec::new();
    for (position, word) in command.iter().enumerate() {
        if position > 0 && command[position - 1] == "-m" {
            let stem = word.replace('.', "/");
            names.extend([format!("{stem}.py"), format!("{stem}/__main__.py")]);
        }
        if word.starts_with('-') {
            names.extend(word.split_once('=').map(|(_, value)| value.to_owned()));
        } else if may_be_path(position, word) {
            names.push(word.clone());
        }
    }
    names
}

/// A program whose name has no slash is looked for on the `PATH`.
fn may_be_path(position: usize, word: &str) -> bool {
    position > 0 || word.contains('/')
}

/// Rewrites a command line such as that of `notify`, so that it finds the files in `folder` although
/// it runs in the current folder.
pub(super) fn with_paths_from(folder: &Path, line: &str) -> Option<String> {
    let mut words = shlex::split(line)?;
    let is_for_folder = starts_in(folder, std::slice::from_ref(&words));
    for (position, word) in words.iter_mut().enumerate() {
        let path = folder.join(&word);
        if is_for_folder && may_be_path(position, word) && path.is_file() {
            *word = path.to_str()?.to_owned();
        } else if position == 0 {
            *word = with_home(word.as_str().into()).to_str()?.to_owned();
        }
    }
    shlex::try_join(words.iter().map(String::as_str)).ok()
}
