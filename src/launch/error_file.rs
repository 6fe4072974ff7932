//! The file in which PyTorch's `@record` saves a rank's exception. Its traceback goes into the
//! rank's log, where the report of the failure, `logs` and `diagnose` all find it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::PathBuf;

use serde_json::Value;

use super::logs;
use crate::plan::Process;

const LONGEST_FILE: u64 = 1 << 20;
/// A line of the log may have been cut short, so only this many characters are compared.
const COMPARED_CHARACTERS: usize = 60;

/// Removes the file of an earlier attempt or job.
pub(super) fn clear(process: &Process) {
    if let Some(path) = path_of(process) {
        let _ = fs::remove_file(path);
    }
}

/// Appends the recorded traceback to the log, unless the log already ends with that exception.
pub(super) fn copy_to_log(process: &Process, mut log: &File) {
    let Some((exception, traceback)) = read(process) else { return };
    let first_line = exception.lines().next().unwrap_or_default();
    let start: String = first_line.trim_end().chars().take(COMPARED_CHARACTERS).collect();
    let (last_lines, _) = logs::tail(log);
    if !last_lines.iter().any(|line| line.contains(&start)) {
        let _ = write!(log, "\nranktable: @record saved this error:\n{}\n", traceback.trim_end());
    }
}

fn path_of(process: &Process) -> Option<&PathBuf> {
    process.error_file.as_ref().filter(|path| path.is_file())
}

/// The exception's line, and the whole traceback.
fn read(process: &Process) -> Option<(String, String)> {
    let mut bytes = Vec::new();
    File::open(path_of(process)?).ok()?.take(LONGEST_FILE).read_to_end(&mut bytes).ok()?;
    let file: Value = serde_json::from_slice(&bytes).ok()?;
    let message = &file["message"];
    // An error handler other than PyTorch's own may write plain text.
    let exception = message["message"].as_str().or(message.as_str())?;
    let traceback = message["extraInfo"]["py_callstack"].as_str().unwrap_or(exception);
    Some((exception.to_owned(), traceback.to_owned()))
}
