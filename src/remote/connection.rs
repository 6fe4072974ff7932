//! One ssh connection to an agent. No call waits.

use std::io;
use std::os::fd::BorrowedFd;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use super::error::LinkError;
use super::session::{Reply, Request};
use super::ssh::Ssh;
use crate::host::Capture;
use crate::sys::Channel;
use crate::text::printable;

const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
/// From the end of its output to ssh's exit, whose status tells what went wrong.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
const EXIT_POLL: Duration = Duration::from_millis(5);

pub(crate) enum ConnectionEvent {
    Greeted,
    Reply(Reply),
    /// It could not be made, or has ended. Nothing follows.
    Closed(LinkError),
}

pub(super) struct Connection {
    host: String,
    remote: String,
    child: Child,
    channel: Channel,
    /// Standard error, ssh's and the server's, since the last reply.
    remarks: Capture,
    began: Instant,
    is_greeted: bool,
    /// When its output ended.
    closed_at: Option<Instant>,
}

impl Connection {
    pub fn open(ssh: &Ssh, host: &str, silence: Duration) -> io::Result<Self> {
        let remarks = Capture::new()?;
        let mut command = ssh.to_agent(host, silence);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(remarks.sink()?).spawn()?;
        let pipes = child.stdout.take().zip(child.stdin.take());
        let (from, to) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self {
            host: host.to_owned(),
            remote: ssh.remote.clone(),
            channel: Channel::of_pipes(from, to)?,
            child,
            remarks,
            began: Instant::now(),
            is_greeted: false,
            closed_at: None,
        })
    }

    pub fn is_greeted(&self) -> bool {
        self.is_greeted
    }

    pub fn send(&mut self, request: &Request) {
        self.channel.send(request);
    }

    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.channel.lines.source()
    }

    /// How long until `poll` should be called even if nothing comes.
    pub fn pause(&mut self) -> Option<Duration> {
        if self.closed_at.is_some() {
            return Some(EXIT_POLL);
        }
        let greeting =
            (!self.is_greeted).then(|| GREETING_TIMEOUT.saturating_sub(self.began.elapsed()));
        self.channel.flush().into_iter().chain(greeting).min()
    }

    pub fn poll(&mut self) -> Option<ConnectionEvent> {
        match self.channel.lines.receive() {
            Some(Ok(reply)) => Some(self.take(reply)),
            Some(Err(_)) => Some(ConnectionEvent::Closed(LinkError::StrangeReply)),
            None if self.channel.lines.is_closed() => self.ending().map(ConnectionEvent::Closed),
            None if !self.is_greeted && self.began.elapsed() >= GREETING_TIMEOUT => {
                Some(ConnectionEvent::Closed(LinkError::NoGreeting {
                    host: self.host.clone(),
                    remote: self.remote.clone(),
                    timeout: GREETING_TIMEOUT,
                }))
            }
            None => None,
        }
    }

    fn take(&mut self, reply: Reply) -> ConnectionEvent {
        // What a login or a set-up script has printed is not why the connection ends.
        if matches!(reply, Reply::Hello(_) | Reply::Pong { .. } | Reply::Event(_)) {
            self.remarks.clear();
        }
        match reply {
            Reply::Refused { message } => ConnectionEvent::Closed(LinkError::Refused { message }),
            reply if self.is_greeted => ConnectionEvent::Reply(reply),
            Reply::Hello(build) => {
                self.is_greeted = true;
                build.check().map_or_else(ConnectionEvent::Closed, |()| ConnectionEvent::Greeted)
            }
            _ => ConnectionEvent::Closed(LinkError::StrangeReply),
        }
    }

    fn ending(&mut self) -> Option<LinkError> {
        let closed_at = *self.closed_at.get_or_insert_with(Instant::now);
        // It stays unreaped, so that its group is still ours to kill.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let exit = waitid(WaitId::Pid(Pid::from_child(&self.child)), options).ok().flatten();
        if exit.is_none() && closed_at.elapsed() < EXIT_TIMEOUT {
            return None;
        }
        let status = exit.and_then(|exit| exit.exit_status());
        let remarks = self.remarks.bytes().unwrap_or_default();
        let said = telling_line(&String::from_utf8_lossy(&remarks), status);
        if self.is_greeted {
            return Some(LinkError::Broken { said });
        }
        Some(LinkError::Login {
            host: self.host.clone(),
            remote: self.remote.clone(),
            said,
            status,
        })
    }
}

/// The last line that has a word, and for a shell's complaint one of the form `who: what`.
fn telling_line(remarks: &str, status: Option<i32>) -> String {
    let mut lines =
        remarks.lines().map(str::trim).filter(|line| line.contains(char::is_alphanumeric));
    let complaint = match status {
        Some(126 | 127) => lines.clone().rfind(|line| line.contains(": ")),
        _ => None,
    };
    match (complaint.or_else(|| lines.next_back()), status) {
        (Some(line), _) => printable(line.trim_end_matches('.')).into_owned(),
        (None, Some(status)) => format!("ssh ended with status {status} and without a word"),
        (None, None) => "ssh ended without a word".to_owned(),
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}
