//! What must be so before the first process starts.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::LaunchError;
use crate::files;
use crate::plan::{Plan, Process};
use crate::text::brief;

/// What glibc searches when `PATH` is not set.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// Refuses a command that cannot run while nothing has been started and no log has been moved.
pub(crate) fn check_programs(
    plan: &Plan,
    inherited_path: Option<&OsStr>,
) -> Result<(), LaunchError> {
    let mut last = None;
    for process in &plan.processes {
        let Some(program) = process.argv.first() else {
            return Err(LaunchError::System("the plan has no command".to_owned()));
        };
        let path = process
            .env
            .get("PATH")
            .map(AsRef::as_ref)
            .or(inherited_path)
            .unwrap_or(DEFAULT_PATH.as_ref());
        if last.replace((program, path, &process.cwd)) != Some((program, path, &process.cwd)) {
            check_program(process, Path::new(program), path)?;
        }
    }
    Ok(())
}

fn check_program(
    process: &Process,
    program: &Path,
    search_path: &OsStr,
) -> Result<(), LaunchError> {
    let has_slash = program.as_os_str().as_bytes().contains(&b'/');
    // A path through a folder that is yet to be made cannot be followed. Starting the process will
    // tell.
    if has_slash && program.is_relative() && !process.cwd.exists() && program.starts_with("..") {
        return Ok(());
    }
    let folders: Vec<PathBuf> =
        if has_slash { vec![PathBuf::new()] } else { std::env::split_paths(search_path).collect() };
    let candidates = folders.iter().map(|folder| process.cwd.join(folder).join(program));
    let mut found =
        candidates.filter(|path| path.is_file() || (has_slash && path.exists())).peekable();
    let is_found = found.peek().is_some();
    if found.any(|path| path.is_file() && rustix::fs::access(&path, Access::EXEC_OK).is_ok()) {
        return Ok(());
    }
    let name = brief(&program.to_string_lossy());
    let interpreter = if name.ends_with(".py") { "python3" } else { "bash" };
    Err(match () {
        _ if is_found => LaunchError::NotExecutable(format!(
            "cannot run {name}: it is not executable; run `chmod +x` on it, or name its interpreter: -- {interpreter} {name}"
        )),
        _ if has_slash && program.is_relative() => LaunchError::NotFound(format!(
            "command not found: {name} is not in {}; check the path, which counts from any --chdir",
            brief(&process.cwd.to_string_lossy())
        )),
        _ if has_slash => {
            LaunchError::NotFound(format!("command not found: {name}; check the path"))
        }
        _ if process.cwd.join(program).is_file() => LaunchError::NotFound(format!(
            "command not found: {name} is here but not on the PATH; name its interpreter: -- {interpreter} {name}"
        )),
        _ if name.contains(' ') => LaunchError::NotFound(format!(
            "command not found: {name}; no shell is involved, so leave out the quotes or use: -- bash -c '...'"
        )),
        _ => LaunchError::NotFound(format!(
            "command not found: {name}; check its spelling, or --source the script that sets the PATH"
        )),
    })
}

/// Whether the folders for logs and the plan's own could be made and written to. It makes none.
pub(super) fn check_folders(plan: &Plan) -> Result<(), LaunchError> {
    let of_logs = plan.processes.iter().filter_map(|process| process.log.parent());
    for folder in plan.folders.iter().map(PathBuf::as_path).chain(of_logs) {
        let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(folder).join(".");
        rustix::fs::access(nearest, Access::WRITE_OK).map_err(|error| {
            LaunchError::at("write to", folder, &error.into(), "choose another folder")
        })?;
    }
    Ok(())
}

/// Makes the plan's folders and files.
pub(crate) fn write_files(plan: &Plan) -> Result<(), LaunchError> {
    for folder in plan
        .folders
        .iter()
        .map(PathBuf::as_path)
        .chain(plan.files.iter().filter_map(|file| file.path.parent()))
    {
        create_folder(folder)?;
    }
    for file in &plan.files {
        files::replace(&file.path, file.content.as_bytes(), Some(file.mode)).map_err(|error| {
            LaunchError::at("write", &file.path, &error, "pass a --log-dir that you can write to")
        })?;
    }
    Ok(())
}

pub(super) fn create_folder(folder: &Path) -> Result<(), LaunchError> {
    fs::create_dir_all(folder).map_err(|error| {
        LaunchError::at("create", folder, &error, "choose a folder that you can write to")
    })
}
