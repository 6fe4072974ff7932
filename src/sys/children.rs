//! Finds, signals and reaps this process's descendants.
//!
//! A child's pid cannot be reused until we reap it, so SIGKILL goes only to unreaped children and
//! their groups. Deeper descendants become our children when their parents die.

use std::collections::HashMap;
use std::time::{Duration, Instant};
use std::{fs, io};

use log::debug;
use procfs_core::FromRead;
use procfs_core::process::{Io, Stat, Status};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpid, kill_process, kill_process_group,
    waitid, waitpid,
};

use super::clock::since_boot;
use crate::event::{Exit, Stray, signal_name};

/// How long a process gets to die of SIGKILL before it is reported as unkillable. This is less than
/// the time that a server has to answer after the grace period.
pub(crate) const KILL_TIMEOUT: Duration = Duration::from_secs(8);

pub(crate) struct Descendant {
    pub pid: Pid,
    /// Whether this process is our own child, which we must reap.
    pub is_child: bool,
    stat: Stat,
}

/// What a process and its reaped children have used so far.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Usage {
    pub cpu: Duration,
    /// The bytes that were read and written, through files or pipes.
    pub bytes: u64,
    pub waits_for_disk: bool,
}

impl Descendant {
    pub fn usage(&self) -> Usage {
        let io = Io::from_file(format!("/proc/{}/io", self.stat.pid));
        Usage {
            cpu: cpu_time(&self.stat),
            bytes: io.map_or(0, |io| io.rchar + io.wchar + io.read_bytes + io.write_bytes),
            waits_for_disk: self.stat.state == 'D',
        }
    }

    pub fn ignores(&self, signal: Signal) -> bool {
        self.stat.sigignore >> (signal.as_raw() - 1) & 1 == 1
    }

    pub fn catches(&self, signal: Signal) -> bool {
        self.stat.sigcatch >> (signal.as_raw() - 1) & 1 == 1
    }

    pub fn age(&self) -> Duration {
        let born = self.stat.starttime * 1000 / rustix::param::clock_ticks_per_second();
        since_boot().saturating_sub(Duration::from_millis(born))
    }

    /// The variables at the process's start, as `NAME=VALUE` and a zero byte each. A process that
    /// has ended has none.
    pub fn environment(&self) -> Vec<u8> {
        fs::read(format!("/proc/{}/environ", self.stat.pid)).unwrap_or_default()
    }

    pub fn parent(&self) -> u32 {
        self.stat.ppid as u32
    }

    pub fn stray(&self) -> Stray {
        Stray { pid: number(self.pid), name: self.stat.comm.clone() }
    }
}

pub(crate) fn stat_of(pid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

/// The CPU time of a process and its reaped children.
pub(crate) fn cpu_time(stat: &Stat) -> Duration {
    let ticks = (stat.utime + stat.stime).saturating_add_signed(stat.cutime + stat.cstime);
    Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
}

pub(crate) fn number(pid: Pid) -> u32 {
    pid.as_raw_nonzero().get() as u32
}

/// Reaps a child, and returns how it ended. With `NOHANG`, a child that still runs gives `None`.
pub(crate) fn reap(child: Pid, options: WaitOptions) -> io::Result<Option<Exit>> {
    let Some((_, status)) = waitpid(Some(child), options)? else { return Ok(None) };
    let exit = Exit::of(status.exit_status().unwrap_or(1) as u8, status.terminating_signal());
    debug!("reaped pid {child}, which {exit}");
    Ok(Some(exit))
}

/// Makes orphaned descendants our children. The call fails under qemu-user, where the ranks' groups
/// are still stopped.
pub(crate) fn adopt_orphans() {
    let _ = rustix::process::set_child_subreaper(Some(getpid()));
}

pub(crate) fn stop_adopting() {
    let _ = rustix::process::set_child_subreaper(None);
}

fn is_unreaped(id: WaitId<'_>) -> bool {
    waitid(id, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).is_ok()
}

/// Finds a child that has ended, and leaves it unreaped. Fails if there is no child at all.
pub(crate) fn first_ended() -> io::Result<Option<Pid>> {
    // SAFETY: zeros are a valid siginfo_t, and waitid leaves its pid 0 if no child has ended.
    // rustix hides that field.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        match libc::waitid(libc::P_ALL, 0, &mut info, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT)
        {
            0 => Ok(Pid::from_raw(info.si_pid())),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// Lists all descendants, parents before their children. This reads every `/proc/*/stat`, since
/// Linux 4.19 offers nothing better.
pub(crate) fn descendants() -> Vec<Descendant> {
    if !is_unreaped(WaitId::All) {
        return Vec::new();
    }
    let Ok(own) = Stat::from_file("/proc/self/stat") else { return Vec::new() };
    // After `unshare --pid`, /proc may still number processes as the outer namespace does.
    let is_outer = own.pid != getpid().as_raw_pid();
    let depth = is_outer.then(|| namespace_pids(own.pid).len().saturating_sub(1));
    let mut by_parent = all_by_parent();
    let mut found = Vec::new();
    let mut parents = vec![own.pid];
    while let Some(parent) = parents.pop() {
        for stat in by_parent.remove(&parent).unwrap_or_default() {
            parents.push(stat.pid);
            let inner =
                depth.map_or(Some(stat.pid), |depth| namespace_pids(stat.pid).get(depth).copied());
            if let Some(pid) = inner.and_then(Pid::from_raw) {
                let is_child = parent == own.pid && is_unreaped(WaitId::Pid(pid));
                found.push(Descendant { pid, is_child, stat });
            }
        }
    }
    found
}

/// Our unreaped children.
pub(crate) fn list() -> Vec<Descendant> {
    let mut all = descendants();
    all.retain(|descendant| descendant.is_child);
    all
}

fn all_by_parent() -> HashMap<i32, Vec<Stat>> {
    let mut by_parent = HashMap::<i32, Vec<Stat>>::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let is_process = entry.file_name().as_encoded_bytes()[0].is_ascii_digit();
        if is_process && let Ok(stat) = Stat::from_file(entry.path().join("stat")) {
            by_parent.entry(stat.ppid).or_default().push(stat);
        }
    }
    by_parent
}

fn namespace_pids(listed: i32) -> Vec<i32> {
    let text = fs::read(format!("/proc/{listed}/status")).unwrap_or_default();
    // A program's name need not be UTF-8.
    let status = Status::from_read(String::from_utf8_lossy(&text).as_bytes());
    status.ok().and_then(|status| status.nspid).unwrap_or_default()
}

/// The descendant's process group, unless that is our own. The group holds only descendants, since
/// groups do not span sessions and the supervisor has its own session.
pub(crate) fn group_of(descendant: Pid) -> Option<Pid> {
    // SAFETY: getpgid has no preconditions.
    let group = unsafe { libc::getpgid(descendant.as_raw_pid()) };
    // SAFETY: nor has getpgrp.
    let own = unsafe { libc::getpgrp() };
    // A group that is led from outside our pid namespace reads 0, which `kill` takes for our own.
    if group > 0 && group != own { Pid::from_raw(group) } else { None }
}

/// A session that is led from outside our pid namespace reads 0. No descendant can start such a
/// session, so comparing the ids is still right.
pub(crate) fn is_in_our_session(child: Pid) -> bool {
    // SAFETY: getsid has no preconditions.
    unsafe { libc::getsid(child.as_raw_pid()) == libc::getsid(0) }
}

/// Signals a descendant's whole group, or only itself if the group is ours.
pub(crate) fn signal(descendant: Pid, signal: Signal) {
    let Some(group) = group_of(descendant) else { return signal_process(descendant, signal) };
    signal_group(group, signal);
}

pub(crate) fn signal_group(group: Pid, signal: Signal) {
    let _ = kill_process_group(group, signal);
    debug!("sent {} to group {group}", signal_name(signal.as_raw()));
}

pub(crate) fn signal_process(pid: Pid, signal: Signal) {
    let _ = kill_process(pid, signal);
    debug!("sent {} to pid {pid}", signal_name(signal.as_raw()));
}

/// Kills and reaps every child that `is_ours` picks, and then their children. Returns the processes
/// that would not die.
pub(crate) fn kill_all(is_ours: impl Fn(Pid) -> bool) -> Vec<Stray> {
    let deadline = Instant::now() + KILL_TIMEOUT;
    let mut pause = Duration::from_millis(1);
    loop {
        let mut children = list();
        children.retain(|child| is_ours(child.pid));
        if children.is_empty() || Instant::now() > deadline {
            return children.iter().map(Descendant::stray).collect();
        }
        for child in &children {
            signal(child.pid, Signal::KILL);
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
        for child in children {
            let _ = reap(child.pid, WaitOptions::NOHANG);
        }
    }
}
