//! A `flock` for each device. The kernel drops it with its last holder, so no lock outlives its
//! job.

use std::fmt;
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::folder::Store;
use crate::files::reason;
use crate::table::PhysicalDeviceId;
use crate::text::{numbered, printable, shown};

const USUAL_FOLDER: &str = "run/lock";
/// systemd makes `/run/lock` root's. Every job also locks in both of these, which anyone can write
/// to: logging out may empty the first, and a job or a service may have a private copy of the
/// second.
const OPEN_FOLDERS: [&str; 2] = ["dev/shm", "tmp"];

/// Held until dropped, here and in any child forked meanwhile.
#[derive(Default)]
pub(crate) struct Locks {
    files: Vec<File>,
    /// Set if some device could be locked in no folder.
    pub fault: Option<Unlockable>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot lock devices in {}: {}; a second job on them will not be refused",
    shown(.folder),
    reason(.source)
)]
pub(crate) struct Unlockable {
    folder: PathBuf,
    source: io::Error,
}

#[derive(Debug, Clone, thiserror::Error)]
pub(crate) struct DevicesInUse {
    pub devices: Vec<PhysicalDeviceId>,
    pub holder: Holder,
    /// The holder's job id, if `ranktable stop` with it would end the holder and no other job.
    pub stoppable: Option<String>,
}

/// The note in a lock: `job ID (pid N, uid N)`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Holder(String);

enum Claim {
    Won(File),
    HeldBy(Holder),
}

impl Locks {
    /// Takes all of the locks or none.
    pub fn take(
        folder: &Path,
        devices: &[PhysicalDeviceId],
        job_id: &str,
    ) -> Result<Self, DevicesInUse> {
        let own = Holder::of(job_id, std::process::id());
        // In one order for all, so that two jobs that start together cannot each win some and both
        // lose.
        let mut devices = devices.to_vec();
        devices.sort_unstable();
        if !devices.is_empty() {
            let _ = fs::create_dir_all(folder);
        }
        let mut locks = Self::default();
        for (position, &device) in devices.iter().enumerate() {
            if let Err(holder) = locks.take_device(folder, device, &own) {
                let later = devices[position + 1..].iter().copied();
                let also_held =
                    later.filter(|other| holder_of(folder, *other).as_ref() == Some(&holder));
                let devices = [device].into_iter().chain(also_held).collect();
                return Err(DevicesInUse { devices, holder, stoppable: None });
            }
        }
        Ok(locks)
    }

    fn take_device(
        &mut self,
        folder: &Path,
        device: PhysicalDeviceId,
        own: &Holder,
    ) -> Result<(), Holder> {
        let held_before = self.files.len();
        let mut first_error = None;
        for path in paths_of(folder, device) {
            match claim(&path, own) {
                Ok(Claim::Won(file)) => self.files.push(file),
                Ok(Claim::HeldBy(holder)) => return Err(holder),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        if self.files.len() == held_before {
            self.fault = first_error.map(|source| Unlockable { folder: folder.to_owned(), source });
        }
        Ok(())
    }

    /// Lets go for every process that shares the locks.
    pub fn release(&self) {
        for file in &self.files {
            let _ = file.unlock();
        }
    }

    /// Keeps the locks through an `exec`, for as long as the new program lives.
    pub fn keep_across_exec(&self) {
        for file in &self.files {
            let _ = rustix::io::fcntl_setfd(file, rustix::io::FdFlags::empty());
        }
    }
}

/// The job that holds a device, if one does. It creates nothing.
pub(crate) fn holder_of(folder: &Path, device: PhysicalDeviceId) -> Option<Holder> {
    let mut files =
        paths_of(folder, device).filter_map(|path| open_existing(&path, Access::Read).ok());
    let held = files.find(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)));
    held.as_ref().map(Holder::read)
}

fn paths_of(folder: &Path, device: PhysicalDeviceId) -> impl Iterator<Item = PathBuf> {
    let mut folders = vec![folder.to_owned()];
    if folder.ends_with(USUAL_FOLDER)
        && let Some(root) = folder.ancestors().nth(2)
    {
        folders.extend(OPEN_FOLDERS.map(|open| root.join(open)));
    }
    folders.into_iter().map(move |folder| folder.join(format!("ranktable-davinci{device}.lock")))
}

fn claim(path: &Path, own: &Holder) -> io::Result<Claim> {
    let file = open(path)?;
    // `holder_of` takes a shared lock for an instant, which must not pass for a job.
    for _ in 0..3 {
        match file.try_lock() {
            Ok(()) => {
                // Without write access the lock still holds. Only the note is missing.
                let _ = own.write(&file);
                return Ok(Claim::Won(file));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Ok(Claim::HeldBy(Holder::read(&file)))
}

#[derive(PartialEq)]
enum Access {
    Read,
    Write,
}

/// The folder is everyone's, so a name in it may be another user's link to a file of ours.
fn open_existing(path: &Path, access: Access) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(access == Access::Write);
    let file = options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() && metadata.nlink() == 1 {
        Ok(file)
    } else {
        Err(io::Error::other("a lock is not a plain file"))
    }
}

fn open(path: &Path) -> io::Result<File> {
    // In a sticky folder Linux refuses O_CREAT on another user's file, so creating is a step apart.
    match File::options().read(true).write(true).create_new(true).open(path) {
        Ok(file) => file.set_permissions(Permissions::from_mode(0o666)).map(|()| file),
        Err(error) if fs::symlink_metadata(path).is_err() => Err(error),
        Err(_) => open_existing(path, Access::Write).or_else(|_| open_existing(path, Access::Read)),
    }
}

impl Holder {
    fn of(job_id: &str, pid: u32) -> Self {
        Self(format!("job {job_id} (pid {pid}, uid {})", rustix::process::getuid().as_raw()))
    }

    fn read(file: &File) -> Self {
        let mut note = String::new();
        let _ = file.take(256).read_to_string(&mut note);
        Self(note.trim().to_owned())
    }

    fn write(&self, file: &File) -> io::Result<()> {
        let note = format!("{}\n", self.0);
        file.write_all_at(note.as_bytes(), 0)?;
        file.set_len(note.len() as u64)
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&printable(if self.0.is_empty() { "another job" } else { &self.0 }))
    }
}

impl DevicesInUse {
    /// Looks for the holder among the user's own jobs.
    pub fn seen_from(mut self, store: Option<&Store>) -> Self {
        let mut running = store.map(Store::runs).unwrap_or_default();
        running.retain(|run| run.is_running());
        let holding = running
            .iter()
            .find(|run| Holder::of(&run.record.job_id, run.record.pid) == self.holder);
        if let Some(holding) = holding {
            let mut namesakes =
                running.iter().filter(|run| run.record.job_id == holding.record.job_id);
            if namesakes.all(|run| run.id() == holding.id()) {
                self.stoppable = Some(holding.record.job_id.clone());
            }
        }
        self
    }
}

impl fmt::Display for DevicesInUse {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let devices = numbered("device", self.devices.iter().copied());
        let verb = if self.devices.len() == 1 { "is" } else { "are" };
        let ending = match &self.stoppable {
            Some(job_id) => format!("end it with `ranktable stop {}`", printable(job_id)),
            None => "ask its owner to end it".to_owned(),
        };
        write!(
            formatter,
            "{devices} {verb} in use by {} [device-free]; wait for it, {ending}, or use other devices",
            self.holder
        )
    }
}
