//! Keeps the cached copy that this agent runs from, and removes the copies that no job uses.
//!
//! A copy's folder has a file `on.HOST` for each server that has run it. A server's agents hold a
//! shared lock on that file. Each server removes only its own file, since a lock may not be seen
//! from another server of a shared home. The copy goes with the last such file.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use log::debug;

use crate::host::host_name;
use crate::remote::copy_prefix;

/// The time between a script's test of a copy and the start of its agent, with a wide margin.
const START_TIME: Duration = Duration::from_secs(10);
/// A temporary file that has not grown for this long is left from a transfer that was killed.
const TRANSFER_SILENCE: Duration = Duration::from_secs(600);
/// After this long, a server that holds no visible lock is taken to have left the cluster.
const SERVER_ABSENCE: Duration = Duration::from_secs(90 * 24 * 3600);

/// Returns the lock that keeps this program, if it is a cached copy.
pub(super) fn claim_own_and_remove_unused() -> Option<File> {
    let program = std::env::current_exe().ok()?;
    let own_folder = program.parent()?;
    if !has_prefix(own_folder, &copy_prefix()) {
        return None;
    }
    let own_claim = format!("on.{}", host_name().replace('/', "_"));
    let lock = claim(&own_folder.join(&own_claim)).ok();
    for entry in fs::read_dir(own_folder.parent()?).into_iter().flatten().flatten() {
        let folder = entry.path();
        if !has_prefix(&folder, "copy-") || !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            continue;
        }
        let is_in_use = remove_stale_files(&folder, &own_claim).unwrap_or(true);
        if !is_in_use && folder != own_folder {
            debug!("removing the unused copy in {}", folder.display());
            let _ = fs::remove_file(folder.join("ranktable"));
            let _ = fs::remove_dir(folder);
        }
    }
    lock
}

fn claim(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).append(true).create(true).open(path)?;
    file.set_modified(SystemTime::now())?;
    file.lock_shared()?;
    Ok(file)
}

/// Removes the claims and temporary files that are over. Returns whether the copy is in use.
fn remove_stale_files(folder: &Path, own_claim: &str) -> io::Result<bool> {
    // A new folder is empty until its transfer begins.
    let mut is_in_use = !folder.join("ranktable").exists() && !is_older(folder, START_TIME);
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let is_stale = if has_prefix(&path, "part.") {
            is_older(&path, TRANSFER_SILENCE)
        } else if has_prefix(&path, "on.") {
            let age = if path.ends_with(own_claim) { START_TIME } else { SERVER_ABSENCE };
            is_older(&path, age) && is_unlocked(&path)
        } else {
            continue;
        };
        if is_stale {
            fs::remove_file(path)?;
        } else {
            is_in_use = true;
        }
    }
    Ok(is_in_use)
}

fn is_unlocked(path: &Path) -> bool {
    File::options().append(true).open(path).is_ok_and(|file| file.try_lock().is_ok())
}

fn is_older(path: &Path, age: Duration) -> bool {
    let modified = path.symlink_metadata().and_then(|metadata| metadata.modified());
    modified.is_ok_and(|modified| modified.elapsed().is_ok_and(|elapsed| elapsed > age))
}

fn has_prefix(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}
