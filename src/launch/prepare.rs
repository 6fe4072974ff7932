//! What must be so before the first process starts.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::error::{Clue, FileTask, StartError};
use super::logs::{create_folder, is_own_stream};
use crate::files;
use crate::plan::{Plan, Process};

/// What glibc searches when `PATH` is not set.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// Refuses a command that cannot run while nothing has been started and no log has been moved.
pub(crate) fn check_programs(
    plan: &Plan,
    inherited_path: Option<&OsStr>,
) -> Result<(), StartError> {
    let mut checked = None;
    for process in &plan.processes {
        let program = process.argv.first().ok_or(StartError::NoCommand)?;
        let own_path = process.env.get("PATH").map(AsRef::as_ref);
        let path = own_path.or(inherited_path).unwrap_or(DEFAULT_PATH.as_ref());
        let search = Some((program, path, &process.cwd));
        if search != checked {
            check_program(process, Path::new(program), path)?;
        }
        checked = search;
    }
    Ok(())
}

fn check_program(process: &Process, program: &Path, search_path: &OsStr) -> Result<(), StartError> {
    let has_slash = program.as_os_str().as_bytes().contains(&b'/');
    // A path through a folder that is yet to be made cannot be followed. Starting it will tell.
    if program.starts_with("..") && has_slash && !process.cwd.exists() {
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
    let name = program.to_string_lossy().into_owned();
    if is_found {
        return Err(StartError::NotExecutable { program: name });
    }
    let clue = if has_slash && program.is_relative() {
        Clue::NotBelow(process.cwd.clone())
    } else if has_slash {
        Clue::WrongPath
    } else if process.cwd.join(program).is_file() {
        Clue::HereButNotOnPath
    } else if name.contains(' ') {
        Clue::HasSpaces
    } else {
        Clue::None
    };
    Err(StartError::NotFound { program: name, clue })
}

/// The supervisor's own streams lead nowhere, so output sent to them would be lost.
pub(crate) fn check_logs(plan: &Plan) -> Result<(), StartError> {
    match plan.processes.iter().find(|process| is_own_stream(&process.log)) {
        Some(process) => Err(StartError::LogIsStream { path: process.log.clone() }),
        None => Ok(()),
    }
}

/// Whether the folders for logs and the plan's own could be made and written to. It makes none.
pub(crate) fn check_folders(plan: &Plan) -> Result<(), StartError> {
    let of_logs = plan.processes.iter().filter_map(|process| process.log.parent());
    for folder in plan.folders.iter().map(PathBuf::as_path).chain(of_logs) {
        let nearest = folder.ancestors().find(|path| path.exists());
        rustix::fs::access(nearest.unwrap_or(folder).join("."), Access::WRITE_OK)
            .map_err(|error| FileTask::UseFolder.failed(folder, error))?;
    }
    Ok(())
}

/// Makes the plan's folders and files.
pub(crate) fn write_files(plan: &Plan) -> Result<(), StartError> {
    let of_files = plan.files.iter().filter_map(|file| file.path.parent());
    for folder in plan.folders.iter().map(PathBuf::as_path).chain(of_files) {
        create_folder(folder)?;
    }
    for file in &plan.files {
        files::replace(&file.path, file.content.as_bytes(), Some(file.mode))
            .map_err(|error| FileTask::WriteTable.failed(&file.path, error))?;
    }
    Ok(())
}
