//! One `flock` for each device. The kernel drops it with its last holder, so no lock outlives its
//! job.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::files::reason;
use crate::table::PhysicalDeviceId;
use crate::text::{numbered, printable};

/// Held until dropped, here and in any child forked meanwhile.
#[derive(Default)]
pub(crate) struct Locks(Vec<File>);

/// Names the devices that are taken, and by whom.
pub(crate) struct LockError(pub String);

fn path_of(folder: &Path, device: PhysicalDeviceId) -> PathBuf {
    folder.join(format!("ranktable-davinci{device}.lock"))
}

impl Locks {
    /// Takes all of the locks or none. The warning says if some could not even be tried.
    pub fn take(
        folder: &Path,
        devices: &[PhysicalDeviceId],
        job_id: &str,
    ) -> Result<(Self, Option<String>), LockError> {
        let note = format!(
            "job {job_id} (pid {}, uid {})\n",
            std::process::id(),
            rustix::process::getuid().as_raw()
        );
        let (mut locks, mut taken, mut warning) = (Vec::new(), Vec::new(), None);
        // In one order for everyone, so that two jobs that start together cannot each win some and
        // both lose.
        let mut devices = devices.to_vec();
        devices.sort_unstable();
        for device in devices {
            let path = path_of(folder, device);
            if !taken.is_empty() {
                taken.extend(holder_of(folder, device).map(|holder| (device, holder)));
                continue;
            }
            match open(&path).and_then(|file| Ok((try_lock(&file)?, file))) {
                Ok((true, file)) => {
                    // Without write access the lock still holds. Only the note is missing.
                    let _ = file.set_len(0).and_then(|()| file.write_all_at(note.as_bytes(), 0));
                    locks.push(file);
                }
                Ok((false, file)) => taken.push((device, read_note(&file))),
                Err(error) => {
                    let (shown, why) =
                        (printable(&folder.to_string_lossy()).into_owned(), reason(&error));
                    warning = Some(format!(
                        "cannot lock devices in {shown}: {why}; a second job on them will not be refused"
                    ));
                }
            }
        }
        let Some((_, holder)) = taken.first() else { return Ok((Self(locks), warning)) };
        let devices: Vec<_> =
            taken.iter().filter(|(_, other)| other == holder).map(|(device, _)| *device).collect();
        let verb = if devices.len() == 1 { "is" } else { "are" };
        Err(LockError(format!(
            "{} {verb} in use by {holder} [device-free]; wait for it, end it with `ranktable stop`, or use other devices",
            numbered("device", devices)
        )))
    }

    /// Lets go for every process that shares the locks.
    pub fn release(&self) {
        for file in &self.0 {
            let _ = file.unlock();
        }
    }

    /// Keeps the locks through an `exec`, for as long as the new program lives.
    pub fn keep_across_exec(&self) {
        for file in &self.0 {
            let _ = rustix::io::fcntl_setfd(file, rustix::io::FdFlags::empty());
        }
    }
}

/// The job that holds a device, if one does. It creates nothing.
pub(crate) fn holder_of(folder: &Path, device: PhysicalDeviceId) -> Option<String> {
    let file = open_existing(&path_of(folder, device), false).ok()?;
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)).then(|| read_note(&file))
}

/// `holder_of` takes a shared lock for an instant, which must not pass for a job.
fn try_lock(file: &File) -> io::Result<bool> {
    for _ in 0..3 {
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::WouldBlock) => {
                std::thread::sleep(std::time::Duration::from_millis(10))
            }
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Ok(false)
}

/// The folder is everyone's, so a name in it may be another user's link to a file of ours.
fn open_existing(path: &Path, is_writable: bool) -> io::Result<File> {
    let file = File::options()
        .read(true)
        .write(is_writable)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() && metadata.nlink() == 1 {
        Ok(file)
    } else {
        Err(io::Error::other("a lock is not a plain file"))
    }
}

fn open(path: &Path) -> io::Result<File> {
    path.parent().map(fs::create_dir_all).transpose()?;
    // In a sticky folder, Linux refuses O_CREAT on another user's file, so creating and opening are
    // two steps.
    match File::options().read(true).write(true).create_new(true).open(path) {
        Ok(file) => file.set_permissions(Permissions::from_mode(0o666)).map(|()| file),
        Err(error) if fs::symlink_metadata(path).is_err() => Err(error),
        Err(_) => open_existing(path, true).or_else(|_| open_existing(path, false)),
    }
}

fn read_note(file: &File) -> String {
    let mut note = String::new();
    let _ = file.take(256).read_to_string(&mut note);
    match note.trim() {
        "" => "another job".to_owned(),
        note => printable(note).into_owned(),
    }
}
