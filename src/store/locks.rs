//! A `flock` for each device and port. The kernel drops it with the launcher, so no lock outlives its
//! job. If processes of the job outlive the launcher, the mark in the lock's note finds them.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::holder::{DevicesInUse, Holder};
use crate::event::Stray;
use crate::files::reason;
use crate::sys::{Mark, children};
use crate::table::PhysicalDeviceId;
use crate::text::shown;

const USUAL_FOLDER: &str = "run/lock";
/// systemd makes `/run/lock` root's. Every job also locks in both of these, which anyone can write
/// to: logging out may empty the first, and a job or a service may have a private copy of the
/// second.
const OPEN_FOLDERS: [&str; 2] = ["dev/shm", "tmp"];

/// Locks that hold until they are dropped, in this process and in every child forked meanwhile.
#[derive(Default)]
pub(crate) struct Locks {
    held: Vec<Lock>,
    orphan_search: OrphanSearch,
    /// The reason why some device could not be locked in any folder.
    pub fault: Option<LockError>,
}

struct Lock {
    path: PathBuf,
    file: File,
}

impl Drop for Lock {
    fn drop(&mut self) {
        log::debug!("closed the lock {}; a fork may still hold it", shown(&self.path));
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot lock devices in {}: {}; ranktable cannot refuse a second job on these devices",
    shown(.folder),
    reason(.source)
)]
pub(crate) struct LockError {
    folder: PathBuf,
    source: io::Error,
}

#[derive(Clone, Copy)]
enum Lockable {
    Device(PhysicalDeviceId),
    /// A job listens only seconds after its start. By then a second job may have found the port free.
    Port(u16),
    /// The turn to choose among the free devices.
    Choice,
}

enum Claim {
    Taken(File),
    HeldBy(Holder),
}

/// Looks for the processes of the jobs that left their mark in a lock.
#[derive(Default)]
struct OrphanSearch {
    /// The marks that no process has. A search reads all of `/proc`, and many locks have one mark.
    unused: Vec<Mark>,
    found: Vec<Stray>,
}

impl OrphanSearch {
    /// The job of a lock that no launcher holds, if processes of that job still live.
    fn holder(&mut self, file: &File) -> Option<Holder> {
        let (holder, mark) = read_note(file);
        let mark = mark.filter(|mark| !self.unused.contains(mark))?;
        self.found = mark.orphans();
        if self.found.is_empty() {
            self.unused.push(mark);
            return None;
        }
        Some(holder)
    }
}

impl Locks {
    /// Takes all of the locks or none.
    pub fn take(
        folder: &Path,
        devices: &[PhysicalDeviceId],
        job_id: &str,
    ) -> Result<Self, DevicesInUse> {
        let own = Holder::of(job_id, std::process::id());
        // All jobs lock in one order. Otherwise two jobs that start together could each take some
        // devices, and both be refused.
        let mut devices = devices.to_vec();
        devices.sort_unstable();
        if !devices.is_empty() {
            let _ = fs::create_dir_all(folder);
        }
        let mut locks = Self::default();
        for (position, &device) in devices.iter().enumerate() {
            if let Err(holder) = locks.take_one(folder, Lockable::Device(device), &own) {
                let later = devices[position + 1..].iter().copied();
                let also_held =
                    later.filter(|other| holder_of(folder, *other).as_ref() == Some(&holder));
                let devices = [device].into_iter().chain(also_held).collect();
                let orphans = locks.orphan_search.found;
                return Err(DevicesInUse { devices, holder, orphans, stoppable: None });
            }
        }
        Ok(locks)
    }

    pub fn take_port(folder: &Path, port: u16, job_id: &str) -> Result<Self, Holder> {
        let _ = fs::create_dir_all(folder);
        let mut locks = Self::default();
        locks.take_one(folder, Lockable::Port(port), &Holder::of(job_id, std::process::id()))?;
        // A port's lock only helps jobs to keep apart.
        locks.fault = None;
        Ok(locks)
    }

    /// Waits briefly until no other job is choosing devices. Jobs that choose at the same time see
    /// each other's half-taken sets, and end up with scattered devices or with none.
    pub fn take_turn_to_choose(folder: &Path, job_id: &str) -> Self {
        let _ = fs::create_dir_all(folder);
        let mut locks = Self::default();
        let _ = locks.take_one(folder, Lockable::Choice, &Holder::of(job_id, std::process::id()));
        locks
    }

    pub fn join(&mut self, other: Self) {
        self.held.extend(other.held);
        self.fault = self.fault.take().or(other.fault);
    }

    /// Names this process as the holder. It may be a fork of the process that took the locks.
    /// From now on, the locks also hold while an orphan with this mark lives.
    pub fn name_holder(&self, job_id: &str, mark: Mark) {
        let own = Holder::of(job_id, std::process::id());
        for Lock { file, .. } in &self.held {
            write_note(file, &format!("{}{}", own.note(), serde_json::json!(mark)));
        }
    }

    fn take_one(&mut self, folder: &Path, subject: Lockable, own: &Holder) -> Result<(), Holder> {
        let held_before = self.held.len();
        let mut first_error = None;
        for path in paths_of(folder, subject) {
            match claim(&path, subject, own, &mut self.orphan_search) {
                Ok(Claim::Taken(file)) => {
                    log::debug!("took the lock {}", shown(&path));
                    self.held.push(Lock { path, file });
                }
                Ok(Claim::HeldBy(holder)) => {
                    log::debug!("refused the lock {}: {holder} holds it", shown(&path));
                    return Err(holder);
                }
                Err(error) => {
                    log::debug!("cannot take the lock {}: {}", shown(&path), reason(&error));
                    first_error.get_or_insert(error);
                }
            }
        }
        if self.held.len() == held_before {
            self.fault = first_error.map(|source| LockError { folder: folder.to_owned(), source });
        }
        Ok(())
    }

    /// Releases the locks for every process that shares them. If a descendant has survived SIGKILL,
    /// the mark stays and keeps the devices for it.
    pub fn release(&self) {
        let has_survivors = !children::descendants().is_empty();
        for Lock { path, file } in &self.held {
            if !has_survivors {
                write_note(file, &read_note(file).0.note());
            }
            log::debug!("releasing the lock {}", shown(path));
            let _ = file.unlock();
        }
    }

    /// Keeps the locks through an `exec`, for as long as the new program lives.
    pub fn keep_across_exec(&self) {
        for Lock { file, .. } in &self.held {
            let _ = rustix::io::fcntl_setfd(file, rustix::io::FdFlags::empty());
        }
    }
}

/// The job that holds a device, if any does. No lock file is created.
pub(crate) fn holder_of(folder: &Path, device: PhysicalDeviceId) -> Option<Holder> {
    let mut orphan_search = OrphanSearch::default();
    for path in paths_of(folder, Lockable::Device(device)) {
        let Ok(file) = open_existing(&path, Access::Read) else { continue };
        if matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) {
            return Some(read_note(&file).0);
        }
        let _ = file.unlock();
        if let Some(holder) = orphan_search.holder(&file) {
            return Some(holder);
        }
    }
    None
}

fn paths_of(folder: &Path, subject: Lockable) -> impl Iterator<Item = PathBuf> {
    let name = match subject {
        Lockable::Device(device) => format!("ranktable-davinci{device}.lock"),
        Lockable::Choice => "ranktable-choice.lock".to_owned(),
        Lockable::Port(port) => {
            // Containers may share the folder, and each have ports of their own.
            let network = fs::metadata("/proc/self/ns/net").map_or(0, |network| network.ino());
            format!("ranktable-net{network}-port{port}.lock")
        }
    };
    let mut folders = vec![folder.to_owned()];
    if folder.ends_with(USUAL_FOLDER)
        && let Some(root) = folder.ancestors().nth(2)
    {
        folders.extend(OPEN_FOLDERS.map(|open| root.join(open)));
    }
    folders.into_iter().map(move |folder| folder.join(&name))
}

fn claim(
    path: &Path,
    subject: Lockable,
    own: &Holder,
    orphan_search: &mut OrphanSearch,
) -> io::Result<Claim> {
    let file = open(path)?;
    let tries = match subject {
        // `holder_of` takes a shared lock for an instant, which must not pass for a job.
        Lockable::Device(_) => 4,
        Lockable::Port(_) => 1,
        Lockable::Choice => 300,
    };
    for tries_left in (0..tries).rev() {
        match file.try_lock() {
            Ok(()) => {
                if let Some(holder) = orphan_search.holder(&file) {
                    return Ok(Claim::HeldBy(holder));
                }
                write_note(&file, &own.note());
                return Ok(Claim::Taken(file));
            }
            Err(TryLockError::WouldBlock) if tries_left == 0 => {}
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Ok(Claim::HeldBy(read_note(&file).0))
}

#[derive(PartialEq)]
enum Access {
    Read,
    Write,
}

/// Opens only a plain file. Anyone can write to the folder, so a name in it may be another user's
/// link to a file of ours.
fn open_existing(path: &Path, access: Access) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(access == Access::Write);
    let file = options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() && metadata.nlink() == 1 {
        Ok(file)
    } else {
        Err(io::Error::other("the lock is not a regular file"))
    }
}

fn open(path: &Path) -> io::Result<File> {
    // In a sticky folder Linux refuses O_CREAT on another user's file, so creating is a separate step.
    match File::options().read(true).write(true).create_new(true).open(path) {
        Ok(file) => file.set_permissions(Permissions::from_mode(0o666)).map(|()| file),
        Err(error) if fs::symlink_metadata(path).is_err() => Err(error),
        Err(_) => open_existing(path, Access::Write).or_else(|_| open_existing(path, Access::Read)),
    }
}

/// The holder is on the first line, and the mark of its processes on the second.
fn read_note(file: &File) -> (Holder, Option<Mark>) {
    let mut bytes = [0; 512];
    let length = file.read_at(&mut bytes, 0).unwrap_or(0);
    let note = String::from_utf8_lossy(&bytes[..length]);
    let (holder, mark) = note.split_once('\n').unwrap_or((&note, ""));
    (Holder::from_note(holder).unwrap_or(Holder::Unknown), serde_json::from_str(mark).ok())
}

/// Without write access the lock still holds. Only the note is missing.
fn write_note(file: &File, note: &str) {
    let _ = file.write_all_at(note.as_bytes(), 0).and_then(|()| file.set_len(note.len() as u64));
}
