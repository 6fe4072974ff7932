//! The Python in which torchrun would run a script: its own.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::plan::{Original, PlanOptions, WhichPython, Word};
use crate::spec::Forwarded;

const NAMES: [&str; 2] = ["python3", "python"];
const LONGEST_LINE: u64 = 4096;
const LOCAL_RANK_WORD: &str = "--local-rank=${local_rank}";
/// How PyTorch before 2.0 spells that word.
const OLD_LOCAL_RANK_WORD: &str = "--local_rank=${local_rank}";
/// Reads PyTorch's version without the seconds that importing it takes.
const PRINT_VERSION: &str = "
import importlib.util, os, runpy
folder = os.path.dirname(importlib.util.find_spec('torch').origin)
print('torch', runpy.run_path(os.path.join(folder, 'version.py'))['__version__'])
";

/// Fills in the parts of torchrun's command that depend on this server's installation.
pub(super) fn complete_command(options: &mut PlanOptions) {
    let Some(Original::Torchrun { python: which, passes_local_rank, .. }) = options.original else {
        return;
    };
    let Some(which) = which else { return };
    let python = of_ranks(which, options);
    log::debug!("the ranks' Python is {python:?}");
    if passes_local_rank
        && torch_major_version(&python, options).is_some_and(|major| major < 2)
        && let Some(word) = options.command.iter_mut().find(|word| *word == LOCAL_RANK_WORD)
    {
        *word = OLD_LOCAL_RANK_WORD.into();
    }
    options.command[0] = python.into();
}

/// A Python that torchrun is installed in: the ranks' own, if that is one.
pub(super) fn with_torchrun(options: &PlanOptions) -> Option<PathBuf> {
    let path = search_path(options);
    let named = options.variable("PYTHON_EXEC").and_then(|name| find(name, &path));
    let has_torchrun = |python: &PathBuf| python.with_file_name("torchrun").is_file();
    named.filter(has_torchrun).or_else(|| of_torchrun(&path, options))
}

/// The Python that the job's command runs on this machine, and then that of each role's command.
pub(super) fn of_commands(options: &PlanOptions) -> Vec<Option<PathBuf>> {
    let program = options.command.first().map(AsRef::as_ref);
    let mut pythons = vec![of_program(program, options)];
    for role in &options.roles {
        let own = match role.command.first() {
            Some(Word::Text(word)) => Some(word.as_ref()),
            _ => program,
        };
        pythons.push(of_program(own, &role.options(options)));
    }
    pythons
}

fn of_program(program: Option<&OsStr>, options: &PlanOptions) -> Option<PathBuf> {
    if let Some(Original::Torchrun { python: Some(which), .. }) = options.original {
        return find(of_ranks(which, options), &ranks_path(options));
    }
    let version = program?.to_str()?.strip_prefix("python")?;
    if !version.chars().all(|character| character.is_ascii_digit() || character == '.') {
        return None;
    }
    find(program?, &ranks_path(options))
}

/// The value of `PYTHON_EXEC`, if the ranks would run it and there is no such program.
pub(super) fn missing_python_exec(options: &PlanOptions) -> Option<&Path> {
    let Some(Original::Torchrun { python: Some(_), .. }) = options.original else { return None };
    let named = Path::new(options.variable("PYTHON_EXEC")?);
    let is_found = named.is_file() || find(named, &ranks_path(options)).is_some();
    (!is_found).then_some(named)
}

/// Only the folders are resolved: a virtual environment's Python is a link to another Python.
pub(super) fn is_same(one: &Path, other: &Path) -> bool {
    let folder = |python: &Path| python.parent()?.canonicalize().ok();
    folder(one) == folder(other) && one.canonicalize().ok() == other.canonicalize().ok()
}

/// The folder of the binary that the user called, if torchrun is installed there too. A server's
/// own binary counts only if the server lacks the launching machine's Python.
pub(super) fn launcher_folder(forwarded: &Forwarded) -> Option<PathBuf> {
    if forwarded.pythons.iter().flatten().any(|python| python.is_file()) {
        return forwarded.launcher_folder.clone();
    }
    // The binary may be a link in the environment, or be stored there and called through a link.
    let as_called =
        std::env::args_os().next().filter(|name| name.as_encoded_bytes().contains(&b'/'));
    let binaries = as_called.map(PathBuf::from).into_iter().chain(std::env::current_exe());
    let mut own_folders = binaries.filter_map(|binary| binary.parent()?.canonicalize().ok());
    own_folders.find(|folder| folder.join("torchrun").is_file())
}

fn of_ranks(which: WhichPython, options: &PlanOptions) -> PathBuf {
    if let Some(named) = options.variable("PYTHON_EXEC") {
        return named.into();
    }
    let path = search_path(options);
    if which == WhichPython::OfTorchrun
        && let Some(python) = of_torchrun(&path, options)
    {
        return python;
    }
    let first =
        path.chunks(1).find_map(|folder| NAMES.into_iter().find_map(|name| find(name, folder)));
    first.unwrap_or_else(|| NAMES[0].into())
}

fn of_torchrun(path: &[PathBuf], options: &PlanOptions) -> Option<PathBuf> {
    let python = interpreter(&find("torchrun", path)?, path)?;
    (python.is_file() || !options.skips_broken_torchrun).then_some(python)
}

fn ranks_path(options: &PlanOptions) -> Vec<PathBuf> {
    std::env::split_paths(options.variable("PATH").unwrap_or_default()).collect()
}

/// The ranks' `PATH`. If this binary was called from a Python environment that is not on it, that
/// environment comes first, as it would for its own torchrun.
fn search_path(options: &PlanOptions) -> Vec<PathBuf> {
    let mut folders = ranks_path(options);
    if let Some(own) = &options.launcher_folder
        && !folders.iter().any(|folder| folder.canonicalize().is_ok_and(|folder| folder == *own))
    {
        folders.insert(0, own.clone());
    }
    folders
}

fn torch_major_version(python: &Path, options: &PlanOptions) -> Option<u32> {
    let mut command = Command::new(python);
    command.args(["-c", PRINT_VERSION]).envs(options.base()).envs(options.env.iter().cloned());
    let output = command.stdin(Stdio::null()).output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let (_, version) = text.rsplit_once("torch ")?;
    version.split('.').next()?.parse().ok()
}

/// An absolute `program` is found whatever the path.
fn find(program: impl AsRef<OsStr>, path: &[PathBuf]) -> Option<PathBuf> {
    let mut files = path.iter().map(|folder| folder.join(program.as_ref()));
    std::path::absolute(files.find(|file| file.is_file())?).ok()
}

fn interpreter(script: &Path, path: &[PathBuf]) -> Option<PathBuf> {
    let mut line = String::new();
    BufReader::new(File::open(script).ok()?.take(LONGEST_LINE)).read_line(&mut line).ok()?;
    let mut words = line.strip_prefix("#!")?.split_whitespace();
    let is_python =
        |word: &&str| word.rsplit('/').next().is_some_and(|name| name.starts_with("python"));
    match words.find(is_python) {
        Some(python) if python.contains('/') => Some(python.into()),
        Some(python) => find(python, path),
        // A shell script, as pyenv and uv make them, and pip for a long path, is in its Python's
        // folder.
        None => {
            let script = script.canonicalize().ok()?;
            NAMES.into_iter().map(|name| script.with_file_name(name)).find(|file| file.is_file())
        }
    }
}
