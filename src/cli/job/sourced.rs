//! `--source`: the environment that the user's set-up scripts leave.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Environment;
use crate::cli::Refusal;
use crate::cli::context::Context;
use crate::cli::output::shown;
use crate::files::reason;
use crate::host::Capture;

/// Each script gets no arguments and prints to standard error. An empty record follows each that
/// succeeds, and then comes the environment. `-p` finds `env` even if a script has replaced the
/// PATH.
const PROGRAM: &str = r#"
exec 9>&1 1>&2
_ranktable_scripts=("$@")
for _ranktable_script in "${_ranktable_scripts[@]}"; do
    set --
    source "$_ranktable_script" 9>&- || exit
    builtin printf '\0' >&9
done
unset _ranktable_script _ranktable_scripts
builtin command -p env -0 >&9
"#;
/// Bash's own, which say nothing about the job.
const SHELL_VARIABLES: [&str; 4] = ["_", "SHLVL", "PWD", "OLDPWD"];

pub(super) fn environment(scripts: &[PathBuf], context: &Context) -> Result<Environment, Refusal> {
    // Absolute, since bash looks a bare name up on the PATH, and a script may change folder.
    let cwd = context.cwd()?;
    let paths: Vec<PathBuf> = scripts.iter().map(|script| cwd.join(script)).collect();
    for (script, path) in scripts.iter().zip(&paths) {
        check_readable(script, path)?;
    }
    let (output, status) = run(&paths)
        .map_err(|error| format!("cannot run bash for --source: {}; install it", reason(&error)))?;
    let finished = output.iter().take_while(|byte| **byte == 0).count();
    if let Some(script) = scripts.get(finished).or(scripts.last().filter(|_| status != 0)) {
        let fault = if status == 0 {
            "calls `exit`; use `return`".to_owned()
        } else {
            format!("failed with status {status}; try it in a shell")
        };
        return Err(format!("--source {} {fault}", shown(script)).into());
    }
    let variable = |record: &[u8]| {
        let split = record.iter().position(|byte| *byte == b'=')?;
        Some((
            String::from_utf8(record[..split].to_vec()).ok()?,
            OsString::from_vec(record[split + 1..].to_vec()),
        ))
    };
    let mut environment: Environment =
        output.split(|byte| *byte == 0).filter_map(variable).collect();
    for name in SHELL_VARIABLES {
        environment.remove(name);
        environment
            .extend(context.environment.get(name).map(|value| (name.to_owned(), value.clone())));
    }
    Ok(environment)
}

/// Bash would take a carriage return into each value, and a byte order mark into the first command,
/// without a word.
fn check_readable(script: &Path, path: &Path) -> Result<(), Refusal> {
    let unreadable = |error| {
        format!("cannot read --source {}: {}; check the path", shown(script), reason(&error))
    };
    if std::fs::metadata(path).map_err(unreadable)?.is_dir() {
        return Err(unreadable(io::ErrorKind::IsADirectory.into()).into());
    }
    // A pipe can be read only once, and that is for bash to do.
    let bytes = if path.is_file() { std::fs::read(path).map_err(unreadable)? } else { Vec::new() };
    let fault = match bytes[..] {
        [0xEF, 0xBB, 0xBF, ..] => "begins with a byte order mark",
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => "is saved as UTF-16",
        _ if memchr::memmem::find(&bytes, b"\r\n").is_some() => "has CRLF line ends",
        _ => return Ok(()),
    };
    Err(format!("--source {} {fault}, which bash misreads; run `dos2unix` on it", shown(script))
        .into())
}

fn run(scripts: &[PathBuf]) -> io::Result<(Vec<u8>, i32)> {
    let capture = Capture::new()?;
    let mut bash = Command::new("bash");
    let status = bash
        .args(["-c", PROGRAM, "ranktable"])
        .args(scripts)
        .stdin(Stdio::null())
        .stdout(capture.sink()?)
        .status()?;
    Ok((capture.into_bytes()?, status.code().unwrap_or(128)))
}
