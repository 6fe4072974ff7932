//! Log files. Ranks write straight to them, unless a [`Copier`](super::copier::Copier) must keep
//! their streams apart.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{OFlags, StatVfs, fstatvfs};

use super::error::{FileTask, StartError};
use crate::event::LogFile;
use crate::text::is_unprintable;

/// The name of the folder for logs in the temporary folder is this prefix and a uid. On every
/// server, only its owner can enter it.
pub(crate) const PRIVATE_FOLDER: &str = "ranktable-logs-";
const TAIL_BYTES: u64 = 256 << 10;
const TAIL_LINES: usize = 10;
const LINE_CHARACTERS: usize = 240;

/// Whether a path leads to a descriptor of whoever opens it, as `/dev/stdout` does.
pub(super) fn is_own_stream(path: &Path) -> bool {
    let hops = std::iter::successors(Some(path.to_owned()), |path| {
        Some(path.parent()?.join(fs::read_link(path).ok()?))
    });
    hops.take(8).any(|hop| hop.starts_with("/proc/self/fd") || hop.starts_with("/dev/fd"))
}

pub(super) fn create_folder(folder: &Path) -> Result<(), StartError> {
    if let Some(private) = folder.ancestors().find(|path| is_private_folder(path)) {
        make_private(private).map_err(|error| FileTask::UseFolder.failed(private, error))?;
    }
    fs::create_dir_all(folder).map_err(|error| FileTask::CreateFolder.failed(folder, error))
}

fn is_private_folder(path: &Path) -> bool {
    let uid = path.file_name().and_then(|name| name.to_str()?.strip_prefix(PRIVATE_FOLDER));
    uid.is_some_and(|uid| uid.parse::<u32>().is_ok())
}

/// Anyone can write to the temporary folder, so the name may be another user's folder or link.
fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let found = fs::symlink_metadata(folder)?;
    if !found.is_dir() || found.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other("the folder is a link, or belongs to another user"));
    }
    fs::set_permissions(folder, Permissions::from_mode(0o700))
}

pub(super) fn open(path: &Path) -> Result<(File, LogFile), StartError> {
    let file = open_anew(path, FileTask::OpenLog)?;
    let metadata = file.metadata().map_err(|error| FileTask::OpenLog.failed(path, error))?;
    Ok((file, LogFile::new(path, &metadata)))
}

/// Opens a new file. An earlier file is kept, with the time of its last write added to its name.
pub(crate) fn open_anew(path: &Path, task: FileTask) -> Result<File, StartError> {
    if let Some(folder) = path.parent() {
        create_folder(folder)?;
    }
    try_open(path).map_err(|error| task.failed(path, error))
}

fn try_open(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).append(true);
    match fs::metadata(path) {
        // A device or a stream, such as /dev/null, must never be renamed.
        Ok(existing) if !existing.is_file() || is_own_stream(path) => {
            let file = options.custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK).open(path)?;
            rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
            return Ok(file);
        }
        Ok(earlier) => fs::rename(path, free_name(path, &earlier))?,
        Err(_) => {}
    }
    options.create(true).open(path)
}

fn free_name(path: &Path, earlier: &Metadata) -> PathBuf {
    let written = earlier
        .modified()
        .ok()
        .filter(|time| (SystemTime::UNIX_EPOCH..=SystemTime::now()).contains(time));
    let stamp = humantime::format_rfc3339_millis(written.unwrap_or_else(SystemTime::now))
        .to_string()
        .replace(['-', ':'], "");
    let mut name = path.as_os_str().to_owned();
    name.push(format!(".{stamp}"));
    let mut candidate = name.clone();
    let mut copy = 0;
    while fs::symlink_metadata(&candidate).is_ok() {
        copy += 1;
        candidate.clone_from(&name);
        candidate.push(format!(".{copy}"));
    }
    candidate.into()
}

/// The milliseconds since the log was last written, or `None` if it is empty.
pub(super) fn quiet_ms(log: &File) -> Option<u64> {
    let written = log.metadata().ok().filter(|metadata| metadata.len() > 0)?.modified().ok()?;
    Some(written.elapsed().unwrap_or_default().as_millis() as u64)
}

pub(super) fn is_disk_full(log: &File) -> bool {
    let is_full = |disk: StatVfs| disk.f_blocks > 0 && disk.f_bavail == 0;
    log.metadata().is_ok_and(|log| log.is_file()) && fstatvfs(log).is_ok_and(is_full)
}

/// The last lines of a log, fit for a terminal, and the CANN error codes near its end.
pub(super) fn tail(log: &File) -> (Vec<String>, Vec<String>) {
    let size = log.metadata().map_or(0, |metadata| metadata.len());
    let mut bytes = vec![0; size.min(TAIL_BYTES) as usize];
    let length = log.read_at(&mut bytes, size.saturating_sub(TAIL_BYTES)).unwrap_or(0);
    let text = String::from_utf8_lossy(&bytes[..length]);
    let mut lines: Vec<String> =
        text.trim_end().lines().rev().take(TAIL_LINES).map(as_shown).collect();
    lines.reverse();
    let mut codes = Vec::new();
    for word in text.split(|character: char| !character.is_ascii_alphanumeric()) {
        if is_error_code(word) && codes.len() < 16 && !codes.iter().any(|code| code == word) {
            codes.push(word.to_owned());
        }
    }
    (lines, codes)
}

/// Whether a word has the form of CANN's error codes, such as `EI0006`.
fn is_error_code(word: &str) -> bool {
    let [b'E', b'A'..=b'Z', digits @ ..] = word.as_bytes() else { return false };
    digits.len() == 4 && digits.iter().all(u8::is_ascii_digit)
}

/// What a terminal would have left of the line: the last state of a progress bar, without colours.
fn as_shown(line: &str) -> String {
    let mut shown = String::new();
    let mut characters = line.trim_end().rsplit('\r').next().unwrap_or_default().chars();
    for _ in 0..LINE_CHARACTERS {
        match characters.next() {
            None => return shown,
            Some('\x1b') => drop(characters.find(char::is_ascii_alphabetic)),
            Some('\t') => shown.push_str("    "),
            Some(character) => shown.push(if is_unprintable(character) { '?' } else { character }),
        }
    }
    shown + "..."
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    /// Opens one server's log in each of many new folders. Returns the errors.
    fn open_logs(disk: &Path, server: usize, together: &Barrier) -> Vec<String> {
        let mut failures = Vec::new();
        for job in 0..500 {
            together.wait();
            if let Err(error) = open(&disk.join(format!("{job}/logs/{server}.log"))) {
                failures.push(error.to_string());
            }
        }
        failures
    }

    #[test]
    fn servers_that_share_a_disk_make_one_folder_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let disk = folder.path();
        let together = &Barrier::new(8);
        let failures: Vec<String> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..8)
                .map(|server| scope.spawn(move || open_logs(disk, server, together)))
                .collect();
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        assert_eq!(failures, [""; 0]);
    }
}
