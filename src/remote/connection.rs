//! One ssh connection to an agent. No call waits.

use std::io;
use std::os::fd::BorrowedFd;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use log::debug;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, waitid};

use super::error::LinkError;
use super::session::{Reply, Request};
use super::ssh::Ssh;
use crate::host::Capture;
use crate::sys::{Channel, LargeMessage, children};
use crate::text::printable;

const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
/// How long we wait for ssh to exit after the end of its output. Its status tells what went wrong.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
const EXIT_POLL: Duration = Duration::from_millis(5);

pub(crate) enum ConnectionEvent {
    Greeted,
    Reply(Reply),
    /// The connection could not be made, or has ended. No event follows.
    Closed(LinkError),
}

pub(super) struct Connection {
    host: String,
    remote: String,
    child: Child,
    channel: Channel,
    /// What ssh and the server have written to standard error since the last reply.
    stderr: Capture,
    began: Instant,
    is_greeted: bool,
    /// When ssh's output ended.
    closed_at: Option<Instant>,
}

impl Connection {
    pub fn open(ssh: &Ssh, host: &str, silence: Duration) -> io::Result<Self> {
        let stderr = Capture::new()?;
        let mut command = ssh.to_agent(host, silence);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr.sink()?).spawn()?;
        debug!("spawned {:?} to {host} as pid {}", ssh.program(), child.id());
        let pipes = child.stdout.take().zip(child.stdin.take());
        let (from, to) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self {
            host: host.to_owned(),
            remote: ssh.remote.clone(),
            channel: Channel::of_pipes(from, to)?,
            child,
            stderr,
            began: Instant::now(),
            is_greeted: false,
            closed_at: None,
        })
    }

    pub fn is_greeted(&self) -> bool {
        self.is_greeted
    }

    pub fn send(&mut self, request: &Request, large: &mut LargeMessage) {
        self.channel.send_sharing(request, large);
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
            Some(Ok(reply)) => Some(self.take_reply(reply)),
            Some(Err(_)) => Some(ConnectionEvent::Closed(LinkError::StrangeReply)),
            None if self.channel.lines.is_closed() => {
                self.closing_error().map(ConnectionEvent::Closed)
            }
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

    fn take_reply(&mut self, reply: Reply) -> ConnectionEvent {
        // What a login or a set-up script has printed is not why the connection ends.
        if matches!(reply, Reply::Hello(_) | Reply::Pong { .. } | Reply::Event(_)) {
            self.stderr.clear();
        }
        match reply {
            Reply::Refused(refusal) => ConnectionEvent::Closed(LinkError::Refused(refusal)),
            reply if self.is_greeted => ConnectionEvent::Reply(reply),
            Reply::Hello(build) => {
                self.is_greeted = true;
                build.check().map_or_else(ConnectionEvent::Closed, |()| ConnectionEvent::Greeted)
            }
            _ => ConnectionEvent::Closed(LinkError::StrangeReply),
        }
    }

    fn closing_error(&mut self) -> Option<LinkError> {
        let closed_at = *self.closed_at.get_or_insert_with(Instant::now);
        // ssh stays unreaped, so that its group is still ours to kill.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let exit = waitid(WaitId::Pid(Pid::from_child(&self.child)), options).ok().flatten();
        if exit.is_none() && closed_at.elapsed() < EXIT_TIMEOUT {
            return None;
        }
        let status = exit.and_then(|exit| exit.exit_status());
        let stderr = self.stderr.bytes().unwrap_or_default();
        let stderr_line = error_line(&String::from_utf8_lossy(&stderr), status);
        if self.is_greeted {
            return Some(LinkError::Broken { stderr_line });
        }
        Some(LinkError::Login {
            host: self.host.clone(),
            remote: self.remote.clone(),
            stderr_line,
            status,
        })
    }
}

/// The last line that has a word. If a shell could not run the command, this is the last line of
/// the form `who: what`.
fn error_line(stderr: &str, status: Option<i32>) -> String {
    let mut lines =
        stderr.lines().map(str::trim).filter(|line| line.contains(char::is_alphanumeric));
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
        children::signal_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
        debug!("reaped pid {}, the connection to {}", self.child.id(), self.host);
    }
}
