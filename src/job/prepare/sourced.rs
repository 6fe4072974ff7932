//! `--source`: the environment and the limits that the user's set-up scripts leave.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::PrepareError;
use crate::files::reason;
use crate::host::Capture;
use crate::plan::Environment;
use crate::spec::ScriptChanges;
use crate::sys::run_tethered;
use crate::text::{shell_word, shown};

/// For each script, the program takes the number of arguments, the path and the arguments. Scripts
/// print to standard error. An empty record follows each that succeeds, and then come the limits
/// and the environment. `-p` finds the programs even if a script has replaced the PATH.
const PROGRAM: &str = r#"
exec 9>&1 1>&2
_ranktable_words=("$@")
while ((${#_ranktable_words[@]})); do
    _ranktable_script=${_ranktable_words[1]}
    set -- "${_ranktable_words[@]:2:_ranktable_words[0]}"
    _ranktable_words=("${_ranktable_words[@]:2+$#}")
    source "$_ranktable_script" 9>&- || exit
    builtin printf '\0' >&9
done
unset _ranktable_script _ranktable_words
builtin command -p cat /proc/self/limits >&9
builtin printf '\n\0' >&9
builtin command -p env -0 >&9
"#;
/// Bash's own variables, which say nothing about the job.
const SHELL_VARIABLES: [&str; 4] = ["_", "SHLVL", "PWD", "OLDPWD"];

/// One value of `--source`.
struct Script {
    /// The script's name, for messages.
    label: String,
    /// The path is absolute: bash looks a bare name up on the PATH, and a script may run `cd`.
    path: PathBuf,
    arguments: Vec<OsString>,
}

impl Script {
    /// A value that names a file is taken whole. Any other is split into words.
    fn of(value: &Path, cwd: &Path) -> Result<Self, PrepareError> {
        let whole = Self { label: shown(value), path: cwd.join(value), arguments: Vec::new() };
        if whole.path.exists() {
            return Ok(whole);
        }
        let (folder, rest) = split_after_folder(value.as_os_str().as_bytes(), cwd);
        let words = shlex::bytes::split(rest).ok_or_else(|| {
            let problem = format!(
                "--source {} is not a file, and has a quote that is not closed",
                whole.label
            );
            PrepareError::new(problem, "write a script with arguments as 'set_env.sh --cxx_abi=1'")
        })?;
        let mut words = words.into_iter().map(OsString::from_vec);
        let Some(name) = words.next().map(|word| folder.join(word)) else { return Ok(whole) };
        Ok(Self { label: shown(&name), path: cwd.join(name), arguments: words.collect() })
    }
}

/// Splits off the longest folder that exists. A job file puts its own folder before each value, and
/// that folder's name may have spaces or quotes.
fn split_after_folder<'v>(value: &'v [u8], cwd: &Path) -> (&'v Path, &'v [u8]) {
    for slash in memchr::memrchr_iter(b'/', value) {
        let (folder, rest) = value.split_at(slash + 1);
        let folder = Path::new(OsStr::from_bytes(folder));
        if cwd.join(folder).is_dir() {
            return (folder, rest);
        }
    }
    (Path::new(""), value)
}

/// Runs the scripts of these `--source` values in one bash, in order.
pub(super) fn run_all(
    values: &[PathBuf],
    cwd: &Path,
    inherited: &Environment,
) -> Result<ScriptChanges, PrepareError> {
    let scripts: Vec<Script> =
        values.iter().map(|value| Script::of(value, cwd)).collect::<Result<_, _>>()?;
    let Some(last) = scripts.last() else { return Ok(ScriptChanges::default()) };
    for script in &scripts {
        check_readable(&script.path, &script.label)?;
        log::debug!("sourcing {:?}", script.path);
    }
    let (output, status) = run(&scripts, inherited).map_err(|error| {
        PrepareError::new(
            format!("cannot run bash for --source: {}", reason(&error)),
            "install bash",
        )
    })?;
    let finished = output.iter().position(|byte| *byte != 0).unwrap_or(output.len());
    log::debug!("bash ended with status {status}, after {finished} of {} scripts", scripts.len());
    let script = &scripts.get(finished).unwrap_or(last).label;
    if status != 0 {
        let problem = format!("--source {script} failed with exit code {status}");
        return Err(PrepareError::new(problem, "source the script in a shell to see why"));
    }
    if finished < scripts.len() {
        return Err(PrepareError::new(
            format!("--source {script} calls `exit`"),
            "use `return` in the script instead",
        ));
    }
    let mut records = output[finished..].split(|byte| *byte == 0);
    let limits = String::from_utf8_lossy(records.next().unwrap_or_default().trim_ascii());
    let mut environment: Environment = records.filter_map(variable).collect();
    for name in SHELL_VARIABLES {
        environment.remove(name);
        if let Some(value) = inherited.get(name) {
            environment.insert(name.to_owned(), value.clone());
        }
    }
    Ok(ScriptChanges::between(inherited, environment, limits.into_owned()))
}

fn variable(record: &[u8]) -> Option<(String, OsString)> {
    let split = record.iter().position(|byte| *byte == b'=')?;
    let name = String::from_utf8(record[..split].to_vec()).ok()?;
    Some((name, OsString::from_vec(record[split + 1..].to_vec())))
}

/// Bash would take a carriage return into each value, and a byte order mark into the first command,
/// and would report no error.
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

fn run(scripts: &[Script], environment: &Environment) -> io::Result<(Vec<u8>, u8)> {
    let capture = Capture::new()?;
    let mut bash = Command::new("bash");
    bash.args(["-c", PROGRAM, "ranktable"]);
    for Script { path, arguments, .. } in scripts {
        bash.arg(arguments.len().to_string()).arg(path).args(arguments);
    }
    bash.envs(environment).stdin(Stdio::null()).stdout(capture.sink()?);
    let status = run_tethered(&mut bash)?;
    Ok((capture.bytes()?, status))
}
