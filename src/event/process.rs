//! A job's processes: which there are, where they write, and how they end.

use std::ffi::OsStr;
use std::fmt;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::table::{PhysicalDeviceId, RankId, RoleInstance};
use crate::text::printable;

/// What one server runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Roster {
    /// The server's id in the table.
    pub server_id: String,
    /// The command of the server's last rank.
    pub command: Vec<String>,
    /// The processes in rank order, after any helper such as MindSpore's scheduler.
    pub processes: Vec<Member>,
    /// The folders in which CANN keeps the logs of these processes.
    #[serde(default)]
    pub cann_logs: Vec<String>,
    /// Whether the server hosts PyTorch's store for other servers, until all ranks have ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hosts_store: bool,
    /// In a job on several machines, the files in the job's folder that appear in the commands.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<NamedFile>,
}

/// A server's copy of a file that a command names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NamedFile {
    /// The file's absolute path.
    pub path: String,
    /// Equal copies have equal checksums. The checksum is null if the file does not exist.
    pub checksum: Option<String>,
}

impl NamedFile {
    pub(crate) fn unread(path: &str) -> Self {
        Self { path: path.to_owned(), checksum: None }
    }

    /// Any other file may be an output, which is allowed to differ among servers.
    pub(crate) fn is_script(&self) -> bool {
        self.path.ends_with(".py") || self.path.ends_with(".sh")
    }
}

/// One process of a server.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Member {
    /// The name in messages, such as `rank 9` or `scheduler`.
    pub name: String,
    /// The rank of the process. A helper has no rank.
    #[schemars(with = "Option<u32>")]
    pub rank: Option<RankId>,
    /// The role and instance of the process, in a job that has roles.
    #[serde(flatten)]
    pub instance: Option<RoleInstance>,
    /// Whether the process must run until the job ends, so that any exit is a failure.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_service: bool,
    /// Whether the process is a front end that starts the workers itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_wrapper: bool,
    /// For a process that may start one worker on each of its devices: the first worker's rank.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub first_worker_rank: u32,
    /// How many times the instance of the process may be restarted alone.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub max_restarts: u32,
    /// Whether the instance of the process has processes on other servers too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spans_servers: bool,
    /// The physical ids of the process's devices.
    #[schemars(with = "Vec<u32>")]
    pub physical_device_ids: Vec<PhysicalDeviceId>,
    /// The path of the process's log, on its server.
    pub log: String,
}

/// A log file, with the facts that distinguish it from a later file of the same name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LogFile {
    /// The log's path, on its server. A later attempt or run renames the file.
    log: String,
    /// The bytes of that path, if they are not UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    log_bytes: Option<Vec<u8>>,
    /// The log's inode, by which the log is found after it has been renamed.
    inode: u64,
    /// When the log was made, in microseconds since 1970. A later file may have the same inode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    born: Option<u64>,
}

impl LogFile {
    pub(crate) fn new(path: &Path, metadata: &Metadata) -> Self {
        let is_text = path.to_str().is_some();
        Self {
            log: path.to_string_lossy().into_owned(),
            log_bytes: (!is_text).then(|| path.as_os_str().as_bytes().to_vec()),
            inode: metadata.ino(),
            born: created_micros(metadata),
        }
    }

    /// The path under which the log was written, on its server.
    pub fn path(&self) -> &Path {
        let bytes = self.log_bytes.as_deref().unwrap_or(self.log.as_bytes());
        Path::new(OsStr::from_bytes(bytes))
    }

    /// Whether `metadata` belongs to this log, under whatever name the file has now.
    pub(crate) fn is(&self, metadata: &Metadata) -> bool {
        self.inode == metadata.ino() && self.born == created_micros(metadata)
    }
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

fn created_micros(metadata: &Metadata) -> Option<u64> {
    let age = metadata.created().ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    Some(age.as_micros() as u64)
}

/// What an attempt left on one server.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AttemptEnd {
    /// The seconds from the attempt's start to its end.
    #[serde(with = "super::time::seconds")]
    #[schemars(with = "f64")]
    pub elapsed: Duration,
    /// The positions of the processes that ended when they were asked to.
    pub stopped: Vec<usize>,
    /// The positions of the processes that needed SIGKILL.
    pub killed: Vec<usize>,
    /// The processes that successful ranks left running, and that were then stopped.
    pub leftovers: Vec<Stray>,
    /// The processes that SIGKILL could not end, such as a process that is stuck in a driver.
    pub unkillable: Vec<Stray>,
    /// The end of the log of the first process to fail here.
    pub last_lines: Vec<String>,
    /// The CANN error codes near the end of that log, in order.
    pub error_codes: Vec<String>,
    /// For each process that has written anything: the milliseconds from its last output to the
    /// order to stop.
    #[serde(default)]
    pub quiet_ms: Vec<Option<u64>>,
    /// For each process, the pids of its descendants. The names of CANN's logs contain these pids.
    #[serde(default)]
    pub descendants: Vec<Vec<u32>>,
    /// Whether the disk that holds the logs has no room left.
    #[serde(default)]
    pub is_disk_full: bool,
}

/// How a process ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// The process exited with this code.
    Code(u8),
    /// This signal killed the process.
    Signal(i32),
}

/// A process of the job that ranktable did not start itself, such as a rank's child.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Stray {
    /// The pid of the process.
    pub pid: u32,
    /// The name of the program that the process runs.
    pub name: String,
}

impl Exit {
    /// Builds an exit from the two keys that events have for it.
    pub(crate) fn of(exit_status: u8, signal: Option<i32>) -> Self {
        signal.map_or(Self::Code(exit_status), Self::Signal)
    }

    /// The exit code, as a shell reports it: 128 + N for signal N.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal as u8,
        }
    }

    pub(crate) fn signal(self) -> Option<i32> {
        match self {
            Self::Code(_) => None,
            Self::Signal(signal) => Some(signal),
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(formatter, "exited with code {code}"),
            Self::Signal(signal) => write!(formatter, "was killed by {}", signal_name(*signal)),
        }
    }
}

impl fmt::Display for Stray {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} (pid {})", printable(&self.name), self.pid)
    }
}

pub(crate) fn signal_name(signal: i32) -> String {
    let name = signal_hook::low_level::signal_name(signal);
    name.map_or_else(|| format!("signal {signal}"), str::to_owned)
}
