//! Children that are copies of this process, which must have only one thread when it forks.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, ExitStatus};

use log::debug;
use rustix::process::{Pid, WaitOptions};

use super::{Channel, Signals, children, is_readable, wait_for};

/// Where a forked child's standard error leads.
pub(crate) enum Stderr {
    Nowhere,
    /// To our own standard error if tracing is on, and else nowhere.
    Trace,
    File(File),
}

pub(crate) fn open_null() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/null")
}

/// Runs `work` in a child in a session of its own, cut off from the terminal. Each side gets its
/// end of a channel to the other.
pub(crate) fn fork_session(
    stderr: Stderr,
    work: impl FnOnce(Channel),
) -> io::Result<(Pid, Channel)> {
    let null = open_null()?;
    fork(|parent| {
        let _ = rustix::process::setsid();
        let _ = rustix::stdio::dup2_stdin(&null);
        let _ = rustix::stdio::dup2_stdout(&null);
        let _ = match &stderr {
            Stderr::Trace if log::log_enabled!(log::Level::Debug) => Ok(()),
            Stderr::Trace | Stderr::Nowhere => rustix::stdio::dup2_stderr(&null),
            Stderr::File(file) => rustix::stdio::dup2_stderr(file),
        };
        work(parent);
    })
}

fn fork(work: impl FnOnce(Channel)) -> io::Result<(Pid, Channel)> {
    let (to_child, to_parent) = Channel::pair()?;
    // SAFETY: in a process of one thread, the child may do all that the parent could.
    let pid = unsafe { libc::fork() };
    if pid < 0 {
        return Err(io::Error::last_os_error());
    }
    let Some(child) = Pid::from_raw(pid) else {
        drop(to_child);
        let status =
            if catch_unwind(AssertUnwindSafe(|| work(to_parent))).is_ok() { 0 } else { 125 };
        // SAFETY: _exit has no preconditions. The call skips the parent's code and exit handlers.
        unsafe { libc::_exit(status) }
    };
    debug!("forked pid {child}");
    Ok((child, to_child))
}

/// Runs a command to its end, and returns its exit status as a shell would. If this process dies
/// first, by whatever signal, the command and all its descendants are killed.
pub(crate) fn run_tethered(command: &mut Command) -> io::Result<u8> {
    let (watcher, mut channel) = fork(|mut parent| {
        let outcome = watch(command, &mut parent).map(|status| status.code().unwrap_or(128) as u8);
        parent.send(&outcome.map_err(|error| error.raw_os_error().unwrap_or(libc::EINTR)));
    })?;
    let outcome = channel.lines.wait::<Result<u8, i32>>(None).and_then(Result::ok);
    let _ = children::reap(watcher, WaitOptions::empty());
    outcome.unwrap_or(Err(libc::EINTR)).map_err(io::Error::from_raw_os_error)
}

fn watch(command: &mut Command, parent: &mut Channel) -> io::Result<ExitStatus> {
    children::adopt_orphans();
    let mut child = command.spawn()?;
    debug!("spawned {:?} as pid {}", command.get_program(), child.id());
    let signals = Signals::watch()?;
    loop {
        let status = child.try_wait()?;
        // Ctrl-C reaches the command as it reaches the parent, and may spare the command's
        // children.
        let is_interrupted = signals.next().is_some_and(|signal| signal == libc::SIGINT);
        if is_interrupted || is_readable(parent.lines.source()) {
            children::kill_all(|_| true);
            return Err(io::ErrorKind::Interrupted.into());
        }
        if let Some(status) = status {
            debug!("reaped pid {}: {status}", child.id());
            return Ok(status);
        }
        wait_for(&[Some(signals.as_fd()), parent.lines.source()], None);
    }
}
