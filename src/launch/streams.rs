//! The standard streams of a job that was started under the name of another launcher, such as
//! torchrun.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::logs::create_folder;
use super::spool::{Spool, SpoolAddress, SpoolReader};
use crate::plan::{Plan, Process};
use crate::sys::WindowSize;
use crate::table::RankId;

/// An output stream. `as usize` gives its position in a pair.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Stream {
    Out,
    Err,
}

impl Stream {
    pub const BOTH: [Self; 2] = [Self::Out, Self::Err];
}

/// Where a process's stream goes, in addition to the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Route {
    Hidden,
    /// To the launcher's stream. The process sees a terminal if that stream is a terminal.
    Direct,
    /// To the launcher's stream, but the process never sees a terminal. The original launcher would
    /// have given the process a file.
    Copied,
}

/// What the launcher's own output streams lead to.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Destinations {
    /// The size of each stream that is a terminal.
    pub sizes: [Option<WindowSize>; 2],
    /// Whether both streams lead to one place, as after `2>&1`.
    pub are_same: bool,
}

/// What a server's processes read and write. It is made before the supervisor is forked.
#[derive(Debug)]
pub(crate) struct JobStreams {
    pub(super) destinations: Destinations,
    /// The routes of each process, by its position.
    pub(super) routes: Vec<[Route; 2]>,
    pub(super) spool: Spool,
    /// The launcher's own output streams, if the launcher is on this machine.
    pub(super) launcher_outputs: Option<[OwnedFd; 2]>,
    input: OwnedFd,
    /// If the input comes over ssh: the writing end of `input`, until an `InputFeeder` takes it.
    input_writer: Mutex<Option<OwnedFd>>,
}

impl JobStreams {
    /// All processes share this process's standard input, as under the original launchers. They
    /// are in another session, so reading a terminal brings them no SIGTTIN.
    pub fn of_this_process(
        plan: &Plan,
        destinations: Destinations,
        routes: Vec<[Route; 2]>,
    ) -> io::Result<Self> {
        let out = rustix::stdio::stdout().try_clone_to_owned()?;
        let err = rustix::stdio::stderr().try_clone_to_owned()?;
        Ok(Self {
            destinations,
            routes,
            spool: Spool::new(overflow_file(plan)?)?,
            launcher_outputs: Some([out, err]),
            input: rustix::stdio::stdin().try_clone_to_owned()?,
            input_writer: Mutex::new(None),
        })
    }

    /// For a launcher on another machine. Only rank 0 has input.
    pub fn over_ssh(
        plan: &Plan,
        destinations: Destinations,
        routes: Vec<[Route; 2]>,
    ) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        let has_first_rank = plan.processes.iter().any(is_first_rank);
        Ok(Self {
            destinations,
            routes,
            spool: Spool::new(overflow_file(plan)?)?,
            launcher_outputs: None,
            input: reader.into(),
            input_writer: Mutex::new(has_first_rank.then(|| writer.into())),
        })
    }

    pub fn spool_reader(&self) -> io::Result<SpoolReader> {
        self.spool.reader()
    }

    /// Where another process of this machine finds the spool, while this process lives.
    pub fn spool_address(&self) -> SpoolAddress {
        // The link gives the pid as /proc counts it, which may be in another pid namespace.
        let own = std::fs::canonicalize("/proc/self").unwrap_or_default();
        let path = |descriptor: i32| own.join(format!("fd/{descriptor}"));
        SpoolAddress {
            pipe: path(self.spool.pipe_reader.as_raw_fd()),
            overflow: path(self.spool.overflow.as_raw_fd()),
        }
    }

    pub fn take_input_writer(&self) -> Option<OwnedFd> {
        self.input_writer.lock().ok()?.take()
    }

    pub(super) fn input_of(&self, process: &Process) -> Option<&OwnedFd> {
        (self.launcher_outputs.is_some() || is_first_rank(process)).then_some(&self.input)
    }
}

fn is_first_rank(process: &Process) -> bool {
    process.rank == Some(RankId(0))
}

/// A file with no name. It lies beside the logs if it can, since the temporary folder is often
/// small, or is memory.
fn overflow_file(plan: &Plan) -> io::Result<File> {
    let logs = plan.processes.iter().map(|process| &process.log);
    let mut plain_logs = logs.filter(|log| log.is_file() || !log.exists());
    let folder = plain_logs.next().and_then(|log| log.parent()).map(PathBuf::from);
    if let Some(folder) = folder
        && create_folder(&folder).is_ok()
        && let Ok(file) = tempfile::tempfile_in(folder)
    {
        return Ok(file);
    }
    // With no room anywhere, the job runs without an overflow: this file takes no bytes.
    tempfile::tempfile().or_else(|_| File::open("/dev/null"))
}
