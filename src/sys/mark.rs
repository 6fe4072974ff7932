//! Finds a job's processes after their launcher has died.
//!
//! The mark is the soft limit on file locks, which Linux no longer enforces. Every descendant
//! inherits a limit, whatever it does to its session, descriptors or variables. Unlike the
//! variables, the limits of a process can be read by every user.

use std::fs::{self, File};
use std::time::{Duration, Instant};

use log::debug;
use rustix::io::Errno;
use rustix::process::{
    Pid, Resource, Rlimit, Signal, getrlimit, kill_process, pidfd_send_signal, setrlimit,
};
use serde::{Deserialize, Serialize};

use super::children::{KILL_TIMEOUT, stat_of};
use crate::event::{Stray, signal_name};

const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// An even number for the processes of one server's part of a run. Their supervisor has the next
/// number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark(u64);

impl Mark {
    /// The hash is FNV-1a, since every build must work out the same number.
    pub fn of(run: &str, server: usize) -> Self {
        let mut hash: u64 = 0xcbf2_9ce4_8422_2325;
        for byte in format!("{run}/{server}").bytes() {
            hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
        // The number is far above any real limit, and fits the signed integer of a shell.
        Self(1 << 62 | hash << 3 >> 2)
    }

    /// Marks this process and its later descendants. Safe between fork and exec.
    pub fn set(self) {
        set_limit(self.0);
    }

    /// Marks this process as the supervisor, so that its marked descendants do not count as
    /// orphans.
    pub fn set_as_supervisor(self) {
        set_limit(self.0 | 1);
    }

    /// The live processes that have this mark and no supervisor. The caller is left out.
    pub fn orphans(self) -> Vec<Stray> {
        let own = listed_pid();
        let mut orphans = Vec::new();
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            if let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok())
                && Some(pid) != own
                && limit_of(pid) == Some(self.0)
                && let Some(stat) = stat_of(pid)
                // A process whose first thread has ended is listed as a zombie.
                && (stat.state != 'Z' || stat.num_threads > 1)
                && !self.is_supervised(pid)
            {
                orphans.push(Stray { pid, name: stat.comm });
            }
        }
        orphans
    }

    /// Sends the orphans SIGTERM, and SIGKILL after `grace`. Returns those that would not die.
    pub fn end_orphans(self, grace: Duration) -> Vec<Stray> {
        let began = Instant::now();
        let mut orphans = self.orphans();
        // A later process may be a part of the clean-up, so only these processes get SIGTERM.
        for orphan in &orphans {
            self.signal(orphan.pid, Signal::TERM);
            self.signal(orphan.pid, Signal::CONT);
        }
        let mut pause = Duration::from_millis(2);
        while !orphans.is_empty() && began.elapsed() < grace.saturating_add(KILL_TIMEOUT) {
            if began.elapsed() >= grace {
                for orphan in &orphans {
                    self.signal(orphan.pid, Signal::KILL);
                }
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(LONGEST_PAUSE);
            orphans = self.orphans();
            if orphans.is_empty() {
                // A scan misses the child of a process that forks and ends during the scan.
                orphans = self.orphans();
            }
        }
        orphans
    }

    /// Signals a process, if it still has this mark.
    fn signal(self, pid: u32, signal: Signal) {
        // The open folder stands for this process alone, even if its pid is used again.
        let Ok(process) = File::open(format!("/proc/{pid}")) else { return };
        if limit_of(pid) != Some(self.0) {
            return;
        }
        debug!("sending {} to the orphan {pid}", signal_name(signal.as_raw()));
        // Linux before 5.1 lacks the call, and a container may forbid it.
        if let Err(Errno::NOSYS | Errno::PERM) = pidfd_send_signal(&process, signal)
            && listed_pid() == Some(std::process::id())
            && let Some(pid) = Pid::from_raw(pid as i32)
        {
            let _ = kill_process(pid, signal);
        }
    }

    fn is_supervised(self, pid: u32) -> bool {
        // If an ancestor ends during the walk, the process gets another parent.
        (0..3).find_map(|_| self.has_supervisor_above(pid)).unwrap_or(false)
    }

    /// Returns `None` if an ancestor cannot be read.
    fn has_supervisor_above(self, mut pid: u32) -> Option<bool> {
        while pid != 0 {
            if limit_of(pid) == Some(self.0 | 1) {
                return Some(true);
            }
            pid = stat_of(pid)?.ppid as u32;
        }
        Some(false)
    }
}

/// Fails if the administrator has set a hard limit. The processes then have no mark.
fn set_limit(value: u64) {
    let _ =
        setrlimit(Resource::Locks, Rlimit { current: Some(value), ..getrlimit(Resource::Locks) });
}

fn limit_of(pid: u32) -> Option<u64> {
    let limits = fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
    limits.split_once("Max file locks")?.1.split_whitespace().next()?.parse().ok()
}

/// This process's pid in `/proc`, which may number processes as an outer namespace does.
fn listed_pid() -> Option<u32> {
    fs::read_link("/proc/self").ok()?.to_str()?.parse().ok()
}
