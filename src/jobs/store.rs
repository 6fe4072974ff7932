//! The folder of job records. Beside the record of a live job lies a FIFO that its supervisor holds
//! open: that it has a reader says that the job lives, and a byte written to it asks the job to
//! stop.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{CWD, FileType, Mode, mknodat};

use super::record::{FORMAT_VERSION, Record, State};
use crate::files;

/// How many records of finished jobs each machine keeps.
const KEPT: usize = 100;
const RECORD: &str = "json";
const CONTROL: &str = "stop";

pub(crate) struct Store<'a> {
    folder: &'a Path,
}

/// The supervisor's hold on its record.
pub(crate) struct Entry {
    pub record: Record,
    name: String,
    path: PathBuf,
    control: File,
}

/// A record as another process finds it.
pub(crate) struct Job {
    pub record: Record,
    /// Open if the job lives.
    control: Option<File>,
}

/// Machines that share the folder tell their own records by this start of the name.
fn prefix_of(host: &str) -> String {
    format!("{:08x}-", crc32fast::hash(host.as_bytes()))
}

fn write(path: &Path, record: &Record) -> io::Result<()> {
    files::replace(path, &serde_json::to_vec_pretty(record)?, None)
}

/// Fails unless a supervisor on this machine has the FIFO open.
fn open_control(record: &Path) -> Option<File> {
    let control = File::options()
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(record.with_extension(CONTROL))
        .ok()?;
    control.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo()).then_some(control)
}

fn read(path: &Path) -> io::Result<Record> {
    let json: serde_json::Value = serde_json::from_slice(&fs::read(path)?)?;
    match json["format_version"].as_u64() {
        Some(version) if version > FORMAT_VERSION.into() => {
            Err(io::Error::other(format!("its format {version} is from a newer ranktable")))
        }
        _ => Ok(serde_json::from_value(json)?),
    }
}

impl<'a> Store<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self { folder }
    }

    pub fn create(&self, record: Record) -> io::Result<Entry> {
        // A command line can hold secrets.
        DirBuilder::new().recursive(true).mode(0o700).create(self.folder)?;
        self.prune(&record.host);
        let name = format!(
            "{}{}-{}",
            prefix_of(&record.host),
            record.started_at.replace(['-', ':', '.'], ""),
            record.pid
        );
        let path = self.folder.join(&name).with_extension(RECORD);
        mknodat(CWD, path.with_extension(CONTROL), FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
        // Opened for writing too, so that it never reads as closed.
        let control = File::options()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path.with_extension(CONTROL))?;
        Ok(Entry { record, name, path, control })
    }

    pub fn amend(&self, name: &str, change: impl FnOnce(&mut Record)) -> io::Result<()> {
        let path = self.folder.join(name).with_extension(RECORD);
        let mut record = read(&path)?;
        change(&mut record);
        write(&path, &record)
    }

    /// This machine's jobs from the oldest on, and the records that could not be read.
    pub fn jobs(&self, host: &str) -> (Vec<Job>, Vec<(PathBuf, io::Error)>) {
        let (mut jobs, mut unreadable) = (Vec::new(), Vec::new());
        for path in self.paths(host) {
            // In this order, since a supervisor writes its last word before it lets go of the FIFO.
            let control = open_control(&path);
            match read(&path) {
                Ok(mut record) => {
                    if record.state == State::Running && control.is_none() {
                        record.state = State::Lost;
                    }
                    jobs.push(Job {
                        control: control.filter(|_| record.state == State::Running),
                        record,
                    });
                }
                Err(error) => unreadable.push((path, error)),
            }
        }
        (jobs, unreadable)
    }

    fn paths(&self, host: &str) -> Vec<PathBuf> {
        let prefix = prefix_of(host);
        let names = fs::read_dir(self.folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok());
        let mut names: Vec<String> =
            names.filter(|name| name.starts_with(&prefix) && name.ends_with(RECORD)).collect();
        names.sort_unstable();
        names.into_iter().map(|name| self.folder.join(name)).collect()
    }

    fn prune(&self, host: &str) {
        for path in
            self.paths(host).iter().rev().skip(KEPT).filter(|path| open_control(path).is_none())
        {
            let _ = (fs::remove_file(path), fs::remove_file(path.with_extension(CONTROL)));
        }
    }
}

impl Entry {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn save(&self) -> io::Result<()> {
        write(&self.path, &self.record)
    }

    pub fn is_asked_to_stop(&self) -> bool {
        (&self.control).read(&mut [0; 64]).is_ok_and(|length| length > 0)
    }
}

impl AsFd for Entry {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.control.as_fd()
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.path.with_extension(CONTROL));
    }
}

impl Job {
    /// A supervisor that has just ended needs no asking.
    pub fn ask_to_stop(&self) {
        let _ = self.control.as_ref().map(|mut control| control.write(b"\n"));
    }

    /// Returns whether the job was over within `timeout`.
    pub fn wait(&self, timeout: Duration) -> bool {
        let Some(control) = &self.control else { return true };
        // With no events asked for, only the reader's going can end the wait.
        let mut sources = [PollFd::new(control, PollFlags::empty())];
        poll(&mut sources, Timespec::try_from(timeout).ok().as_ref()).is_ok_and(|ready| ready > 0)
    }
}
