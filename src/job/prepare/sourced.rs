//! `--source`: the environment and the limits that the user's set-up scripts leave.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::PrepareError;
use super::error::shell_word;
use crate::files::reason;
use crate::host::{Capture, Limit, changed_limits};
use crate::plan::Environment;
use crate::sys::run_tethered;
use crate::text::shown;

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
/// Bash's own variables, which say nothing about the job.
const SHELL_VARIABLES: [&str; 4] = ["_", "SHLVL", "PWD", "OLDPWD"];

/// Runs the scripts in one bash, in order. Returns the variables and the changed limits they leave.
pub(super) fn run_all(
    scripts: &[PathBuf],
    cwd: &Path,
    inherited: Environment,
) -> Result<(Environment, Vec<Limit>), PrepareError> {
    let Some(last) = scripts.last() else { return Ok((inherited, Vec::new())) };
    // The paths are absolute: bash looks a bare name up on the PATH, and a script may run `cd`.
    let paths: Vec<PathBuf> = scripts.iter().map(|script| cwd.join(script)).collect();
    for (script, path) in scripts.iter().zip(&paths) {
        check_readable(path, &shown(script))?;
    }
    log::debug!("sourcing {paths:?}");
    let (output, status) = run(&paths, &inherited).map_err(|error| {
        PrepareError::new(format!("cannot run bash for --source: {}", reason(&error)), "install it")
    })?;
    let finished = output.iter().position(|byte| *byte != 0).unwrap_or(output.len());
    log::debug!("bash ended with status {status}, after {finished} of {} scripts", scripts.len());
    let script = shown(scripts.get(finished).unwrap_or(last));
    if status != 0 {
        let problem = format!("--source {script} failed with status {status}");
        return Err(PrepareError::new(problem, "try it in a shell"));
    }
    if finished < scripts.len() {
        return Err(PrepareError::new(format!("--source {script} calls `exit`"), "use `return`"));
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
fn check_readable(path: &Path, script: &str) -> Result<(), PrepareError> {
    let bytes = read_script(path).map_err(|error| {
        PrepareError::new(
            format!("cannot read --source {script}: {}", reason(&error)),
            "check the path",
        )
    })?;
    let fault = if bytes.starts_with(b"\xEF\xBB\xBF") {
        "begins with a byte order mark"
    } else if bytes.starts_with(b"\xFF\xFE") || bytes.starts_with(b"\xFE\xFF") {
        "is saved as UTF-16"
    } else if memchr::memmem::find(&bytes, b"\r\n").is_some() {
        "has CRLF line ends"
    } else {
        return Ok(());
    };
    let problem = format!("--source {script} {fault}, which bash misreads");
    Err(PrepareError::new(problem, format!("run `dos2unix {}`", shell_word(script))))
}

/// A pipe gives no bytes here. It can be read only once, and bash must be the reader.
fn read_script(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = path.metadata()?;
    if metadata.is_file() || metadata.is_dir() { std::fs::read(path) } else { Ok(Vec::new()) }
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
