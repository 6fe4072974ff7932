//! Finds and signals this process's own children.
//!
//! A child's pid cannot be reused until we reap it, so only unreaped children and their groups are
//! ever signalled. Deeper descendants become our children when their parents die, and are found on
//! a later pass.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpid, kill_process, kill_process_group,
    waitid, waitpid,
};
use rustix::time::{ClockId, clock_gettime};

use super::Stray;

/// How long a process gets to die of SIGKILL before it is named and given up on.
const KILL_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Child {
    pub pid: Pid,
    name: String,
    /// In clock ticks since boot.
    born: u64,
    /// A bit for each of the signals 1 to 31 that it ignores.
    ignored: u64,
    /// The same for those that it has a handler for.
    caught: u64,
}

impl Child {
    pub fn ignores(&self, signal: Signal) -> bool {
        self.ignored >> (signal.as_raw() - 1) & 1 == 1
    }

    pub fn catches(&self, signal: Signal) -> bool {
        self.caught >> (signal.as_raw() - 1) & 1 == 1
    }

    pub fn age(&self) -> Duration {
        let now = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
        now.saturating_sub(Duration::from_millis(
            self.born * 1000 / rustix::param::clock_ticks_per_second(),
        ))
    }

    pub fn stray(&self) -> Stray {
        Stray { pid: number(self.pid), name: self.name.clone() }
    }
}

pub(super) fn number(pid: Pid) -> u32 {
    pid.as_raw_nonzero().get() as u32
}

/// Makes orphaned descendants our children. It fails under qemu-user, where the ranks' groups are
/// still stopped.
pub(super) fn adopt_orphans(is_wanted: bool) {
    let _ = rustix::process::set_child_subreaper(is_wanted.then(getpid));
}

fn is_unreaped(id: WaitId<'_>) -> bool {
    waitid(id, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).is_ok()
}

/// A child that has ended, left unreaped. It is an error if there is no child at all.
pub(super) fn first_ended() -> std::io::Result<Option<Pid>> {
    // SAFETY: zeros are a valid siginfo_t, and waitid leaves its pid 0 if no child has ended.
    // rustix hides that field.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        match libc::waitid(libc::P_ALL, 0, &mut info, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT)
        {
            0 => Ok(Pid::from_raw(info.si_pid())),
            _ => Err(std::io::Error::last_os_error()),
        }
    }
}

/// Our unreaped children. It reads every `/proc/*/stat`, because Linux 4.19 offers nothing better.
pub(super) fn list() -> Vec<Child> {
    let Some(own) = fs::read_link("/proc/self").ok().filter(|_| is_unreaped(WaitId::All)) else {
        return Vec::new();
    };
    let own = own.to_string_lossy();
    // After `unshare --pid`, /proc may still number processes as the outer namespace does.
    let depth = (own != number(getpid()).to_string())
        .then(|| namespace_pids("self").len().saturating_sub(1));
    let child = |entry: fs::DirEntry| {
        let listed = entry
            .file_name()
            .into_string()
            .ok()
            .filter(|name| name.starts_with(|c: char| c.is_ascii_digit()))?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let (head, tail) = stat.rsplit_once(") ")?;
        let mut columns = tail.split(' ');
        columns.nth(1).filter(|parent| *parent == own)?;
        let raw = depth.map_or_else(
            || listed.parse().ok(),
            |depth| namespace_pids(&listed).get(depth).copied(),
        )?;
        let pid = Pid::from_raw(raw).filter(|pid| is_unreaped(WaitId::Pid(*pid)))?;
        let mut column = |skipped| columns.nth(skipped)?.parse().ok();
        let [born, ignored, caught] = [17, 10, 0].map(|skipped| column(skipped).unwrap_or(0));
        Some(Child { pid, name: head.split_once('(')?.1.to_owned(), born, ignored, caught })
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}

fn namespace_pids(process: &str) -> Vec<i32> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("NSpid:")).unwrap_or_default();
    line.split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}

/// A descendant's group holds only descendants: groups do not span sessions, and the supervisor has
/// its own.
pub(super) fn group_of(child: Pid) -> Option<Pid> {
    // SAFETY: neither call has preconditions.
    let (group, own) = unsafe { (libc::getpgid(child.as_raw_pid()), libc::getpgrp()) };
    // A group that is led from outside our pid namespace reads 0, which `kill` would take for our
    // own.
    if group > 0 && group != own { Pid::from_raw(group) } else { None }
}

/// A session that is led from outside our pid namespace reads 0, and no descendant can start one of
/// those.
pub(super) fn is_in_our_session(child: Pid) -> bool {
    // SAFETY: getsid has no preconditions.
    unsafe { libc::getsid(child.as_raw_pid()) == libc::getsid(0) }
}

/// Signals an unreaped child's whole group.
pub(super) fn signal(child: Pid, signal: Signal) {
    let _ = match group_of(child) {
        Some(group) => kill_process_group(group, signal),
        None => kill_process(child, signal),
    };
}

/// Kills and reaps every child that `is_ours` picks, and then theirs. Returns those that would not
/// die.
pub(super) fn exterminate(is_ours: impl Fn(Pid) -> bool) -> Vec<Stray> {
    let deadline = Instant::now() + KILL_PATIENCE;
    let mut pause = Duration::from_millis(1);
    loop {
        let children: Vec<Child> = list().into_iter().filter(|child| is_ours(child.pid)).collect();
        if children.is_empty() || Instant::now() > deadline {
            return children.iter().map(Child::stray).collect();
        }
        children.iter().for_each(|child| signal(child.pid, Signal::KILL));
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
        for child in children {
            let _ = waitpid(Some(child.pid), WaitOptions::NOHANG);
        }
    }
}
