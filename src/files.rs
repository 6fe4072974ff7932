//! Paths, and writing files so that no reader sees half of one.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

/// Replaces `path` in one step, even if it is a symlink. With no `mode`, the umask decides.
pub(crate) fn replace(path: &Path, content: &[u8], mode: Option<u32>) -> io::Result<()> {
    stage(path, content, mode)?.persist(path).map(drop).map_err(|error| error.error)
}

/// Saves a user's file durably. One that exists keeps its mode, its owner and any symlink to it.
pub(crate) fn save(path: &Path, content: &[u8], mode: Option<u32>) -> io::Result<()> {
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let old = fs::metadata(&target).ok();
    let staged = stage(&target, content, mode.or(old.as_ref().map(|old| old.mode() & 0o7777)))?;
    if let Some(old) = old {
        // Only root may give a file away, and for anyone else it is theirs already or becomes so.
        let _ = fchown(staged.as_file(), Some(old.uid()), Some(old.gid()));
    }
    staged.as_file().sync_data()?;
    staged.persist(&target).map(drop).map_err(|error| error.error)
}

fn stage(path: &Path, content: &[u8], mode: Option<u32>) -> io::Result<tempfile::NamedTempFile> {
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let initial = Permissions::from_mode(mode.unwrap_or(0o666));
    let mut staged =
        tempfile::Builder::new().prefix(".ranktable-").permissions(initial).tempfile_in(folder)?;
    if let Some(mode) = mode {
        staged.as_file().set_permissions(Permissions::from_mode(mode))?;
    }
    staged.write_all(content)?;
    Ok(staged)
}

pub(crate) fn is_stdio(path: &Path) -> bool {
    path == Path::new("-")
}

/// The deepest folder that holds all of the files.
pub(crate) fn common_folder<'p>(files: &[&'p Path]) -> &'p Path {
    let mut folders = files.iter().take(1).flat_map(|file| file.ancestors().skip(1));
    folders
        .find(|folder| files.iter().all(|file| file.starts_with(folder)))
        .unwrap_or(Path::new(""))
}

/// An I/O error in words, without the code and the temporary path that Rust and tempfile append.
pub(crate) fn reason(error: &io::Error) -> String {
    let text = error.to_string();
    let words = text.split(" (os error").next().unwrap_or_default();
    let mut characters = words.chars();
    characters.next().into_iter().flat_map(char::to_lowercase).chain(characters).collect()
}
