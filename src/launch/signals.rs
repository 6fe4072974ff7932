//! Signals as something to `poll`, with no handlers.

use std::io;
use std::mem::{MaybeUninit, offset_of};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;
use std::time::Duration;

use libc::{
    SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, c_int, signalfd_siginfo, sigset_t,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

const WATCHED: [c_int; 7] = [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// While this lives, the watched signals are blocked and queue up in it. A forked child reads its
/// own from its copy, so that none is lost between the fork and the child's first `poll`.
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
    /// A hang-up that `nohup` ignores stays ignored. SIGINT does not: a script's `&` ignores it
    /// unasked.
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
        info[offset_of!(signalfd_siginfo, ssi_signo)..]
            .first_chunk()
            .map(|number| c_int::from_ne_bytes(*number))
    }

    /// Sleeps until there may be a signal.
    pub fn wait(&self) -> Option<c_int> {
        wait_for(&[Some(self.as_fd())], None);
        self.next()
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

/// Sleeps until one of `sources` can be read or the time is up. The caller looks at all of them
/// anyway.
pub(super) fn wait_for(sources: &[Option<BorrowedFd<'_>>], timeout: Option<Duration>) {
    let mut sources: Vec<PollFd> =
        sources.iter().flatten().map(|fd| PollFd::from_borrowed_fd(*fd, PollFlags::IN)).collect();
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    let _ = poll(&mut sources, timeout.as_ref());
}

pub(crate) fn signal_name(signal: c_int) -> String {
    let name = match signal {
        SIGHUP => "HUP",
        SIGINT => "INT",
        SIGQUIT => "QUIT",
        libc::SIGILL => "ILL",
        libc::SIGTRAP => "TRAP",
        libc::SIGABRT => "ABRT",
        libc::SIGBUS => "BUS",
        libc::SIGFPE => "FPE",
        libc::SIGKILL => "KILL",
        SIGUSR1 => "USR1",
        libc::SIGSEGV => "SEGV",
        SIGUSR2 => "USR2",
        libc::SIGPIPE => "PIPE",
        libc::SIGALRM => "ALRM",
        SIGTERM => "TERM",
        libc::SIGXCPU => "XCPU",
        libc::SIGXFSZ => "XFSZ",
        _ => return format!("signal {signal}"),
    };
    format!("SIG{name}")
}
