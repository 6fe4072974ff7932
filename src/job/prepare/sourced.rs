//! `--source`: the environment and the limits that the user's set-up scripts leave.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::error::{PrepareError, SourceFault};
use crate::host::{Capture, Limit, changed_limits};
use crate::plan::Environment;
use crate::sys::run_tethered;

/// Each script gets no arguments and prints to standard error. An empty record follows each that
/// succeeds, and then come the limits and the environment. `-p` finds the programs even if a
/// script has replaced the PATH.
const PROGRAM: &str = r#"
exec 9>&1 1>&2
_ranktable_scripts=("$@")
for _ranktable_script in "${_ranktable_scripts[@]}"; do
    set --
    source "$_ranktable_script" 9>&- || exit
    builtin printf '\0' >&9
done
unset _ranktable_script _ranktable_scripts
builtin command -p cat /proc/self/limits >&9
builtin printf '\n\0' >&9
builtin command -p env -0 >&9
"#;
/// Bash's own, which say nothing about the job.
const SHELL_VARIABLES: [&str; 4] = ["_", "SHLVL", "PWD", "OLDPWD"];

pub(super) fn run_all(
    scripts: &[PathBuf],
    cwd: &Path,
    inherited: &Environment,
) -> Result<(Environment, Vec<Limit>), PrepareError> {
    let blame =
        |position: usize, fault| PrepareError::Source { script: scripts[position].clone(), fault };
    // Absolute, since bash looks a bare name up on the PATH, and a script may change folder.
    let paths: Vec<PathBuf> = scripts.iter().map(|script| cwd.join(script)).collect();
    for (position, path) in paths.iter().enumerate() {
        check_readable(path).map_err(|fault| blame(position, fault))?;
    }
    let (output, status) =
        run(&paths, inherited).map_err(|error| blame(0, SourceFault::NoBash(error)))?;
    let finished = output.iter().take_while(|byte| **byte == 0).count();
    if status != 0 {
        return Err(blame(finished.min(scripts.len() - 1), SourceFault::Failed(status)));
    }
    if finished < scripts.len() {
        return Err(blame(finished, SourceFault::Exits));
    }
    let mut records = output[finished..].split(|byte| *byte == 0);
    let limits = changed_limits(records.next().unwrap_or_default().trim_ascii());
    let mut environment: Environment = records.filter_map(variable).collect();
    for name in SHELL_VARIABLES {
        environment.remove(name);
        if let Some(value) = inherited.get(name) {
            environment.insert(name.to_owned(), value.clone());
        }
    }
    Ok((environment, limits))
}

fn variable(record: &[u8]) -> Option<(String, OsString)> {
    let split = record.iter().position(|byte| *byte == b'=')?;
    let name = String::from_utf8(record[..split].to_vec()).ok()?;
    Some((name, OsString::from_vec(record[split + 1..].to_vec())))
}

/// Bash would take a carriage return into each value, and a byte order mark into the first command,
/// without a word.
fn check_readable(path: &Path) -> Result<(), SourceFault> {
    if path.metadata().map_err(SourceFault::Unreadable)?.is_dir() {
        return Err(SourceFault::Unreadable(io::ErrorKind::IsADirectory.into()));
    }
    // A pipe can be read only once, and that is for bash to do.
    let bytes = if path.is_file() {
        std::fs::read(path).map_err(SourceFault::Unreadable)?
    } else {
        Vec::new()
    };
    Err(SourceFault::Misread(match bytes[..] {
        [0xEF, 0xBB, 0xBF, ..] => "begins with a byte order mark",
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => "is saved as UTF-16",
        _ if memchr::memmem::find(&bytes, b"\r\n").is_some() => "has CRLF line ends",
        _ => return Ok(()),
    }))
}

fn run(scripts: &[PathBuf], environment: &Environment) -> io::Result<(Vec<u8>, u8)> {
    let capture = Capture::new()?;
    let mut bash = Command::new("bash");
    bash.args(["-c", PROGRAM, "ranktable"])
        .args(scripts)
        .envs(environment)
        .stdin(Stdio::null())
        .stdout(capture.sink()?);
    let status = run_tethered(&mut bash)?;
    Ok((capture.bytes()?, status))
}
