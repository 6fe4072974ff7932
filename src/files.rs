//! Paths, and writing files so that no reader sees half of one.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::buffer::spare_capacity;
use rustix::fs::{getxattr, listxattr};
use rustix::io::Errno;
use tempfile::NamedTempFile;

use crate::text::shown;

/// Linux's own limits.
const MAX_LINKS: usize = 40;
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

/// Replaces `path` in one step, even if it is a symlink. With no `mode`, the umask decides.
pub(crate) fn replace(path: &Path, content: &[u8], mode: Option<u32>) -> io::Result<()> {
    stage(path, content, mode)?.persist(path).map(drop).map_err(|error| error.error)
}

/// Saves a user's file durably, through any symlink. A file that exists keeps its owner, mode,
/// attributes and hard links. It is replaced in one step if a new file can have all of these, and is
/// otherwise written in place.
pub(crate) fn save(path: &Path, content: &[u8], mode: Option<u32>) -> io::Result<()> {
    let target = follow_links(path)?;
    let old = fs::metadata(&target).ok();
    let staged = stage(&target, content, mode.or(old.as_ref().map(|old| old.mode() & 0o7777)))?;
    staged.as_file().sync_data()?;
    if old.is_some_and(|old| !make_alike(&staged, &target, &old)) {
        return overwrite(&target, content, mode, staged);
    }
    match staged.persist(&target) {
        // The file is a mount point, which cannot be replaced.
        Err(refused) if refused.error.kind() == io::ErrorKind::ResourceBusy => {
            overwrite(&target, content, mode, refused.file)
        }
        result => result.map(drop).map_err(|refused| refused.error),
    }
}

/// The path behind any symlinks. Unlike with `canonicalize`, the file need not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = path.read_link() else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(Errno::LOOP.into())
}

/// Gives the new file the owner of the old file. Returns whether the new file can replace it.
fn make_alike(new: &NamedTempFile, path: &Path, old: &fs::Metadata) -> bool {
    old.nlink() == 1
        && attributes(new.path()) == attributes(path)
        && fchown(new.as_file(), Some(old.uid()), Some(old.gid())).is_ok()
}

/// A file's extended attributes, which include its ACLs.
fn attributes(path: &Path) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let mut names = Vec::with_capacity(MAX_ATTRIBUTE_BYTES);
    let _ = listxattr(path, spare_capacity(&mut names));
    let mut attributes = BTreeMap::new();
    for name in names.split(|byte| *byte == 0) {
        let mut value = Vec::with_capacity(MAX_ATTRIBUTE_BYTES);
        if getxattr(path, name, spare_capacity(&mut value)).is_ok() {
            attributes.insert(name.to_vec(), value);
        }
    }
    attributes
}

/// Writes a file in place. `copy` has the content already, and is kept if the write fails.
fn overwrite(
    path: &Path,
    content: &[u8],
    mode: Option<u32>,
    copy: NamedTempFile,
) -> io::Result<()> {
    let mut file = fs::File::options().write(true).open(path)?;
    let old_mode = file.metadata()?.mode() & 0o7777;
    if let Some(mode) = mode.filter(|mode| *mode != old_mode) {
        file.set_permissions(Permissions::from_mode(mode))?;
    }
    let written = file.write_all(content).and_then(|()| file.set_len(content.len() as u64));
    written.and_then(|()| file.sync_data()).or_else(|error| {
        let (_, kept) = copy.keep()?;
        let message =
            format!("{}; the complete new content is saved in {}", reason(&error), shown(kept));
        Err(io::Error::new(error.kind(), message))
    })
}

/// Writes the content to a temporary file in the folder of `path`.
fn stage(path: &Path, content: &[u8], mode: Option<u32>) -> io::Result<NamedTempFile> {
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
