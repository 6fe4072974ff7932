//! The checks and files that come before the first process starts.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rustix::fs::Access;

use super::error::{FileTask, LookupHint, StartError};
use super::logs::{create_folder, is_own_stream};
use crate::files;
use crate::plan::{Plan, PlannedFile, Process};

/// What glibc searches when `PATH` is not set.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// Refuses a command that cannot run. This comes before any process starts or any log is renamed.
pub(crate) fn check_programs(
    plan: &Plan,
    inherited_path: Option<&OsStr>,
) -> Result<(), StartError> {
    let mut checked = None;
    for process in &plan.processes {
        let program = process.argv.first().ok_or(StartError::NoCommand)?;
        let path = process.env.get("PATH").map(AsRef::as_ref).or(inherited_path);
        let search = Some((program, path, &process.cwd));
        if search != checked {
            check_program(process, Path::new(program), path)?;
        }
        checked = search;
        for probe in process.wait_for.first().into_iter().chain(process.health.first()) {
            let probing = Process { argv: vec![probe.clone()], ..process.clone() };
            check_program(&probing, Path::new(probe), path)?;
        }
    }
    Ok(())
}

/// The file that a shell would run, else a file of that name that is not executable. The path has a
/// slash, and is relative to the process's folder.
pub(super) fn locate(process: &Process, search_path: Option<&OsStr>) -> Option<PathBuf> {
    let program = Path::new(process.argv.first()?);
    if has_slash(program) {
        return process.cwd.join(program).exists().then(|| program.to_owned());
    }
    let folders = std::env::split_paths(search_path.unwrap_or(DEFAULT_PATH.as_ref()));
    let candidates = folders.map(|folder| Path::new(".").join(folder).join(program));
    let mut found = candidates.filter(|path| process.cwd.join(path).is_file()).peekable();
    let first = found.peek().cloned();
    found.find(|path| is_executable(&process.cwd.join(path))).or(first)
}

fn has_slash(program: &Path) -> bool {
    program.as_os_str().as_bytes().contains(&b'/')
}

pub(crate) fn is_executable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}

fn check_program(
    process: &Process,
    program: &Path,
    search_path: Option<&OsStr>,
) -> Result<(), StartError> {
    let has_slash = has_slash(program);
    // A path through a folder that is yet to be made cannot be followed, so only the start can show
    // whether the program exists.
    if program.starts_with("..") && has_slash && !process.cwd.exists() {
        return Ok(());
    }
    let found = locate(process, search_path);
    if found.as_ref().is_some_and(|path| is_executable(&process.cwd.join(path))) {
        return Ok(());
    }
    let name = program.to_string_lossy().into_owned();
    if found.is_some() {
        return Err(StartError::NotExecutable { program: name });
    }
    let hint = if has_slash && program.is_relative() {
        LookupHint::NotBelow(process.cwd.clone())
    } else if has_slash {
        LookupHint::WrongPath
    } else if process.cwd.join(program).is_file() {
        LookupHint::HereButNotOnPath
    } else if name.contains(' ') {
        LookupHint::HasSpaces
    } else {
        LookupHint::None
    };
    Err(StartError::NotFound { program: name, hint })
}

/// Refuses a log such as `/dev/stdout`. The supervisor's own streams lead nowhere, so the output
/// would be lost.
pub(crate) fn check_logs(plan: &Plan) -> Result<(), StartError> {
    match plan.processes.iter().find(|process| is_own_stream(&process.log)) {
        Some(process) => Err(StartError::LogIsStream { path: process.log.clone() }),
        None => Ok(()),
    }
}

/// Checks that the plan's folders and those of the logs can be written to, without making them.
pub(crate) fn check_folders(plan: &Plan) -> Result<(), StartError> {
    let log_folders = plan.processes.iter().filter_map(|process| process.log.parent());
    // A process may run in a read-only folder.
    let is_cwd = |folder: &Path| plan.processes.iter().any(|process| process.cwd == folder);
    let folders = plan.folders.iter().filter(|folder| !(is_cwd(folder) && folder.is_dir()));
    for folder in folders.map(PathBuf::as_path).chain(log_folders) {
        let nearest = folder.ancestors().find(|path| path.exists());
        rustix::fs::access(nearest.unwrap_or(folder).join("."), Access::WRITE_OK)
            .map_err(|error| FileTask::UseFolder.failed(folder, error))?;
    }
    Ok(())
}

/// Makes the plan's folders and files.
pub(crate) fn write_files(plan: &Plan) -> Result<(), StartError> {
    create_folders(plan)?;
    plan.files.iter().try_for_each(write_file)
}

/// The tables that the plan's processes are told to read, and that exist now.
pub(crate) fn tables_of(plan: &Plan) -> Vec<PathBuf> {
    let named = plan.processes.iter().filter_map(|process| {
        process.env.get("RANK_TABLE_FILE").map(|table| process.cwd.join(table))
    });
    named.dedup().filter(|table| table.is_file()).collect()
}

/// Writes again whatever of the plan's folders and files has been removed or changed. One of the
/// `tables` may be the user's own file, which is only looked for.
pub(super) fn restore_files(plan: &Plan, tables: &[PathBuf]) -> Result<(), StartError> {
    create_folders(plan)?;
    for file in &plan.files {
        if !fs::read(&file.path).is_ok_and(|content| content == file.content.as_bytes()) {
            write_file(file)?;
        }
    }
    for table in tables {
        fs::metadata(table).map_err(|error| FileTask::FindTable.failed(table, error))?;
    }
    Ok(())
}

fn create_folders(plan: &Plan) -> Result<(), StartError> {
    if let Some(folder) = &plan.private_folder {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        created.map_err(|error| FileTask::CreateFolder.failed(folder, error))?;
    }
    let file_folders = plan.files.iter().filter_map(|file| file.path.parent());
    for folder in plan.folders.iter().map(PathBuf::as_path).chain(file_folders) {
        create_folder(folder)?;
    }
    Ok(())
}

fn write_file(file: &PlannedFile) -> Result<(), StartError> {
    files::replace(&file.path, file.content.as_bytes(), Some(file.mode))
        .map_err(|error| FileTask::WriteTable.failed(&file.path, error))
}
