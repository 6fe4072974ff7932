//! The front: the supervisor's parent. It never blocks on output, so signals always get through.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::process::{Pid, WaitOptions};
use serde::{Deserialize, Serialize};

use crate::event::{EventKind, Exit, JobEvent, Stray};
use crate::sys::{Channel, Signals, Stderr, children, fork_session, wait_for};

pub(crate) struct Front<'s> {
    supervisor: Pid,
    channel: Channel,
    signals: &'s Signals,
    /// A shell that ran `exec ranktable` leaves us its own children, which are not ours to end.
    inherited_children: Vec<Pid>,
}

/// The supervisor's end of the line to its front.
pub(crate) struct FrontLine<'s> {
    pub channel: Channel,
    signals: &'s Signals,
    has_reported_death: bool,
    findings: Option<Vec<EventKind>>,
}

#[derive(Serialize, Deserialize)]
enum FromFront {
    Signal(i32),
    Findings(Vec<EventKind>),
}

/// Lets another thread of the front send warnings to the supervisor.
pub(crate) struct FindingsSender(Channel);

impl FindingsSender {
    pub fn deliver(mut self, warnings: Vec<EventKind>) {
        self.0.send(&FromFront::Findings(warnings));
        self.0.deliver(Duration::from_secs(1));
    }
}

/// What comes to a launcher from outside the job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interruption {
    /// SIGINT, SIGTERM, SIGHUP or SIGQUIT.
    End(i32),
    /// SIGUSR1 or SIGUSR2.
    PassOn(i32),
    /// `ranktable stop`, or the library's caller, asks the job to end.
    StopAsked,
    FrontDied,
}

impl Interruption {
    pub fn of_signal(signal: i32) -> Option<Self> {
        match signal {
            libc::SIGCHLD => None,
            libc::SIGIO => Some(Self::StopAsked),
            libc::SIGUSR1 | libc::SIGUSR2 => Some(Self::PassOn(signal)),
            _ => Some(Self::End(signal)),
        }
    }
}

impl<'s> Front<'s> {
    /// Forks the process in which `supervise` runs.
    pub fn fork(
        signals: &'s Signals,
        stderr: Stderr,
        supervise: impl FnOnce(FrontLine<'s>),
    ) -> io::Result<Self> {
        let inherited_children = children::list().iter().map(|child| child.pid).collect();
        children::adopt_orphans();
        let (supervisor, channel) = fork_session(stderr, |channel| {
            children::adopt_orphans();
            supervise(FrontLine { channel, signals, has_reported_death: false, findings: None });
        })?;
        Ok(Self { supervisor, channel, signals, inherited_children })
    }

    /// Passes signals down and events up, until the supervisor is gone.
    pub fn relay(&mut self, mut on_event: impl FnMut(JobEvent)) -> Exit {
        loop {
            // Reaping comes first, so that all that a dead supervisor sent is in the socket when we
            // read.
            let exit = self.reap();
            while let Some(Ok(event)) = self.channel.lines.receive() {
                on_event(event);
            }
            if let Some(exit) = exit {
                return exit;
            }
            // Once the socket has closed the exit is near, and another thread may take its SIGCHLD.
            let pause = self.channel.lines.is_closed().then_some(Duration::from_millis(10));
            wait_for(&[Some(self.signals.as_fd()), self.channel.lines.source()], pause);
            while let Some(signal) = self.signals.next() {
                if signal != libc::SIGCHLD {
                    self.channel.send(&FromFront::Signal(signal));
                }
            }
        }
    }

    pub fn findings_sender(&self) -> io::Result<FindingsSender> {
        self.channel.try_clone().map(FindingsSender)
    }

    /// Kills the processes that a dead supervisor has left. Returns any that would not die.
    pub fn clean_up(&self) -> Vec<Stray> {
        children::kill_all(|pid| {
            !self.inherited_children.contains(&pid) && !children::is_in_our_session(pid)
        })
    }

    fn reap(&self) -> Option<Exit> {
        if std::process::id() == 1 {
            // As a container's first process we inherit everyone's orphans, and must reap them.
            while let Ok(Some(pid)) = children::first_ended()
                && pid != self.supervisor
            {
                let _ = children::reap(pid, WaitOptions::NOHANG);
            }
        }
        children::reap(self.supervisor, WaitOptions::NOHANG).unwrap_or(Some(Exit::Code(0)))
    }
}

impl Drop for Front<'_> {
    fn drop(&mut self) {
        children::stop_adopting();
    }
}

impl FrontLine<'_> {
    /// The interruptions since the last call, sent to this process or passed on by the front.
    pub fn interruptions(&mut self) -> Vec<Interruption> {
        let mut signals: Vec<_> = std::iter::from_fn(|| self.signals.next()).collect();
        while let Some(Ok(message)) = self.channel.lines.receive() {
            match message {
                FromFront::Signal(signal) => signals.push(signal),
                FromFront::Findings(warnings) => {
                    self.findings.get_or_insert_default().extend(warnings)
                }
            }
        }
        let mut interruptions: Vec<_> =
            signals.into_iter().filter_map(Interruption::of_signal).collect();
        if self.channel.lines.is_closed() && !self.has_reported_death {
            self.has_reported_death = true;
            interruptions.push(Interruption::FrontDied);
        }
        interruptions
    }

    /// The warnings that `interruptions` has read from the front, if they have come.
    pub fn take_findings(&mut self) -> Option<Vec<EventKind>> {
        self.findings.take()
    }

    /// The descriptors to wait on. A child's end arrives as a signal.
    pub fn sources(&self) -> Vec<Option<BorrowedFd<'_>>> {
        vec![Some(self.signals.as_fd()), self.channel.lines.source()]
    }
}
