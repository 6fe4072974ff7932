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
const MOST_LINKS: usize = 40;
const LONGEST_ATTRIBUTE: usize = 64 << 10;

/// Replaces `path` in one step, even if it is a symlink. With no `mode`, the umask decides.
pub(crate) fn replace(path: &Path, content: &[u8], mode: Option<u32>) -> io::Result<()> {
    stage(path, content, mode)?.persist(path).map(drop).map_err(|error| error.error)
}

/// Saves a user's file durably, through any symlink. One that exists stays the same file to those
/// who use it: it is replaced in one step where a new one can be like it, and else written in place.
pub(crate) fn save(path: &Path, content: &[u8], mode: Option<u32>) -> io::Result<()> {
    let target = behind_links(path)?;
    let old = fs::metadata(&target).ok();
    let staged = stage(&target, content, mode.or(old.as_ref().map(|old| old.mode() & 0o7777)))?;
    staged.as_file().sync_data()?;
    if old.is_some_and(|old| !make_alike(&staged, &target, &old)) {
        return overwrite(&target, content, mode, staged);
    }
    match staged.persist(&target) {
        // The file is a mount.
        Err(refused) if refused.error.kind() == io::ErrorKind::ResourceBusy => {
            overwrite(&target, content, mode, refused.file)
        }
        result => result.map(drop).map_err(|refused| refused.error),
    }
}

/// Unlike `canonicalize`, it follows a link to a file that does not exist yet.
fn behind_links(path: &Path) -> io::Result<PathBuf> {
    let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let last = std::iter::successors(Some(path.to_owned()), follow).take(MOST_LINKS).last();
    last.filter(|last| !last.is_symlink()).ok_or_else(|| Errno::LOOP.into())
}

/// Returns whether the new file can stand for the old.
fn make_alike(new: &NamedTempFile, path: &Path, old: &fs::Metadata) -> bool {
    old.nlink() == 1
        && attributes(new.path()) == attributes(path)
        && fchown(new.as_file(), Some(old.uid()), Some(old.gid())).is_ok()
}

/// The extended ones, among which are ACLs.
fn attributes(path: &Path) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let mut names = Vec::with_capacity(LONGEST_ATTRIBUTE);
    let _ = listxattr(path, spare_capacity(&mut names));
    let with_value = |name: &[u8]| {
        let mut value = Vec::with_capacity(LONGEST_ATTRIBUTE);
        getxattr(path, name, spare_capacity(&mut value)).ok().map(|_| (name.to_vec(), value))
    };
    names.split(|byte| *byte == 0).filter_map(with_value).collect()
}

/// `copy` has the content already, and stays if the file may be half written.
fn overwrite(
    path: &Path,
    content: &[u8],
    mode: Option<u32>,
    copy: NamedTempFile,
) -> io::Result<()> {
    let mut file = fs::File::options().write(true).open(path)?;
    let held = file.metadata()?.mode() & 0o7777;
    if let Some(mode) = mode.filter(|mode| *mode != held) {
        file.set_permissions(Permissions::from_mode(mode))?;
    }
    let written = file.write_all(content).and_then(|()| file.set_len(content.len() as u64));
    written.and_then(|()| file.sync_data()).or_else(|error| {
        let (_, kept) = copy.keep()?;
        let message = format!("{}; the whole new content is in {}", reason(&error), shown(kept));
        Err(io::Error::new(error.kind(), message))
    })
}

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
