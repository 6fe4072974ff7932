//! Signals as something to `poll`, with no handlers.

use std::mem::{MaybeUninit, offset_of};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;
use std::{io, ptr};

use libc::{
    SIGCHLD, SIGHUP, SIGINT, SIGIO, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, c_int, signalfd_siginfo,
    sigset_t,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::event::signal_name;

const WATCHED: [c_int; 8] = [SIGCHLD, SIGHUP, SIGINT, SIGIO, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// A queue of the watched signals, which are blocked while it lives. A forked child reads its own
/// signals from its copy, so that none is lost between the fork and the child's first `poll`.
pub(crate) struct Signals {
    queue: OwnedFd,
    old_mask: sigset_t,
}

fn set_of(signals: impl Iterator<Item = c_int>) -> sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: sigemptyset initialises the set.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: with no new action, sigaction only fills in the old one, for which zeros are valid.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

impl Signals {
    /// Starts the queue. A hang-up that `nohup` ignores stays ignored. An ignored SIGINT is watched
    /// all the same, since a script's `&` ignores it without the user asking.
    pub fn watch() -> io::Result<Self> {
        let watched =
            set_of(WATCHED.into_iter().filter(|signal| *signal != SIGHUP || !is_ignored(SIGHUP)));
        let mut old_mask = set_of(std::iter::empty());
        // SAFETY: the sets are initialised, and a descriptor that signalfd returns is ours alone.
        unsafe {
            let queue = libc::signalfd(-1, &watched, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK);
            if queue < 0 {
                return Err(io::Error::last_os_error());
            }
            // An ignored SIGCHLD would have the kernel reap our children, statuses and all.
            if is_ignored(SIGCHLD) {
                libc::signal(SIGCHLD, libc::SIG_DFL);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &watched, &mut old_mask);
            Ok(Self { queue: OwnedFd::from_raw_fd(queue), old_mask })
        }
    }

    pub fn next(&self) -> Option<c_int> {
        let mut info = [0; size_of::<signalfd_siginfo>()];
        rustix::io::read(&self.queue, &mut info).ok()?;
        let bytes = info[offset_of!(signalfd_siginfo, ssi_signo)..].first_chunk()?;
        let signal = c_int::from_ne_bytes(*bytes);
        log::debug!("received {}", signal_name(signal));
        Some(signal)
    }

    /// Calls `reset_in_child` and starts a new session, so that the child cannot prompt and gets no
    /// Ctrl-C.
    pub fn leave_terminal() -> io::Result<()> {
        Self::reset_in_child();
        rustix::process::setsid()?;
        Ok(())
    }

    /// Calls `leave_terminal`, and has the child killed when the thread that started it ends.
    pub fn leave_terminal_but_die_with_parent() -> io::Result<()> {
        Self::leave_terminal()?;
        Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
    }

    /// Gives a child that is about to `exec` the signals that a program expects. Safe between fork
    /// and exec.
    pub fn reset_in_child() {
        // SAFETY: both calls are async-signal-safe, and the set is initialised.
        unsafe {
            for signal in WATCHED.into_iter().filter(|signal| *signal != SIGHUP) {
                libc::signal(signal, libc::SIG_DFL);
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &set_of(std::iter::empty()), ptr::null_mut());
        }
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        // What is still queued was meant for the job, which is over.
        while self.next().is_some() {}
        // SAFETY: the mask is the one that `watch` saved.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.old_mask, ptr::null_mut()) };
    }
}

/// Makes the usual signals end this process until `Signals::watch` is called. A container's first
/// process gets no signal for which it has no handler.
#[cfg(feature = "cli")]
pub(crate) fn end_at_signals_as_first_process() {
    extern "C" fn end(signal: c_int) {
        // SAFETY: _exit is async-signal-safe.
        unsafe { libc::_exit(128 + signal) }
    }
    if std::process::id() != 1 {
        return;
    }
    for signal in [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|signal| !is_ignored(*signal)) {
        // SAFETY: the handler makes one async-signal-safe call.
        unsafe { libc::signal(signal, end as *const () as libc::sighandler_t) };
    }
}

/// Has the kernel send SIGIO when a pipe gets a byte or loses its writer. That ends this process
/// while it prepares, and stops the job once `Signals::watch` has been called.
pub(crate) fn stop_with_input(pipe: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: none of the calls has preconditions.
    unsafe {
        libc::signal(SIGIO, libc::SIG_DFL);
        if libc::fcntl(pipe.as_raw_fd(), libc::F_SETOWN, libc::getpid()) < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    rustix::fs::fcntl_setfl(pipe, rustix::fs::OFlags::ASYNC)?;
    if is_readable(Some(pipe)) {
        return Err(io::ErrorKind::BrokenPipe.into());
    }
    Ok(())
}

/// Makes a write of this thread beyond `ulimit -f` fail, in place of ending the process.
pub(crate) fn block_file_size_signal() {
    let set = set_of(std::iter::once(libc::SIGXFSZ));
    // SAFETY: the set is initialised.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &set, ptr::null_mut()) };
}

pub(crate) fn is_writable_within(sink: BorrowedFd<'_>, timeout: Duration) -> bool {
    let mut sinks = [PollFd::from_borrowed_fd(sink, PollFlags::OUT)];
    poll(&mut sinks, Timespec::try_from(timeout).ok().as_ref()).is_ok_and(|ready| ready > 0)
}

/// Sleeps until one of `sources` can be read or the time is up. Returns whether one can.
pub(crate) fn wait_for(sources: &[Option<BorrowedFd<'_>>], timeout: Option<Duration>) -> bool {
    let mut sources: Vec<PollFd> =
        sources.iter().flatten().map(|fd| PollFd::from_borrowed_fd(*fd, PollFlags::IN)).collect();
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    poll(&mut sources, timeout.as_ref()).is_ok_and(|ready| ready > 0)
}

pub(crate) fn is_readable(source: Option<BorrowedFd<'_>>) -> bool {
    wait_for(&[source], Some(Duration::ZERO))
}

/// For each of `sources`, whether it can be read now.
pub(crate) fn readable(sources: &[Option<BorrowedFd<'_>>]) -> Vec<bool> {
    let mut polled: Vec<PollFd> =
        sources.iter().flatten().map(|fd| PollFd::from_borrowed_fd(*fd, PollFlags::IN)).collect();
    let _ = poll(&mut polled, Some(&Timespec::default()));
    let mut answers = polled.iter().map(|source| !source.revents().is_empty());
    sources.iter().map(|source| source.is_some() && answers.next() == Some(true)).collect()
}
