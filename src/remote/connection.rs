//! One ssh connection to an agent. No call waits.

use std::io;
use std::os::fd::BorrowedFd;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use log::debug;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, waitid};

use super::bootstrap::{Setup, SetupFault};
use super::dialler::Dialler;
use super::error::LinkError;
use super::session::{Reply, Request};
use super::setup_error::{FailedSetup, own_network};
use super::ssh::is_container_name;
use crate::event::Refusal;
use crate::files::reason;
use crate::host::Capture;
use crate::sys::{Channel, LargeMessage, children};
use crate::text::printable;

/// How long a server may neither greet nor take any of the binary.
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
/// The same once ssh has taken the whole binary. Its buffers hold megabytes, which we cannot watch
/// as they cross a slow link.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(180);
/// How long we wait for ssh to exit after the end of its output. Its exit code shows what went
/// wrong.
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
    child: Child,
    channel: Channel,
    /// What ssh and the server have written to standard error since the last reply.
    stderr: Capture,
    is_binary_wanted: bool,
    /// The server's `uname -m`, if its script has told it.
    machine: String,
    setup_fault: Option<SetupFault>,
    is_greeted: bool,
    /// When ssh's output ended.
    closed_at: Option<Instant>,
}

impl Connection {
    pub fn open(dialler: &Dialler, host: &str) -> Result<Self, LinkError> {
        if let Some(name) = dialler.ssh.container.as_ref().filter(|name| !is_container_name(name)) {
            let refusal = Refusal::new(format!("{name:?} is not a valid container name"));
            return Err(LinkError::Refused(refusal.with_cure("check the value of --container")));
        }
        let mut command = dialler.command(host);
        Self::spawn(&mut command, host).map_err(|source| LinkError::NoSsh {
            program: command.get_program().to_string_lossy().into_owned(),
            source,
        })
    }

    fn spawn(command: &mut Command, host: &str) -> io::Result<Self> {
        let stderr = Capture::new()?;
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr.sink()?).spawn()?;
        debug!("spawned {:?} to {host} as pid {}", command.get_program(), child.id());
        let pipes = child.stdout.take().zip(child.stdin.take());
        let (from, to) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self {
            host: host.to_owned(),
            channel: Channel::of_pipes(from, to)?,
            child,
            stderr,
            is_binary_wanted: false,
            machine: String::new(),
            setup_fault: None,
            is_greeted: false,
            closed_at: None,
        })
    }

    pub fn is_in_handshake(&self) -> bool {
        !self.is_greeted && !self.is_binary_wanted
    }

    pub fn is_greeted(&self) -> bool {
        self.is_greeted
    }

    pub fn send(&mut self, request: &Request, large: &mut LargeMessage) {
        // Before the greeting, the request would be taken for a part of the binary.
        if self.is_greeted {
            self.channel.send_sharing(request, large);
        }
    }

    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.channel.lines.source()
    }

    /// How long until `poll` should be called even if nothing comes.
    pub fn pause(&mut self) -> Option<Duration> {
        if self.closed_at.is_some() {
            return Some(EXIT_POLL);
        }
        let unsent = self.channel.flush();
        if self.is_greeted {
            return unsent;
        }
        let greeting = self.greeting_timeout().saturating_sub(self.channel.idle_time());
        Some(unsent.map_or(greeting, |unsent| unsent.min(greeting)))
    }

    fn greeting_timeout(&self) -> Duration {
        if self.is_binary_wanted && self.channel.is_all_sent() {
            ARRIVAL_TIMEOUT
        } else {
            GREETING_TIMEOUT
        }
    }

    pub fn poll(&mut self, dialler: &Dialler) -> Option<ConnectionEvent> {
        while let Some(reply) = self.channel.lines.receive() {
            let error = match reply {
                Ok(Reply::Setup(setup)) if !self.is_greeted => {
                    self.take_setup(setup, dialler).err()
                }
                Ok(reply) => return Some(self.take_reply(reply)),
                Err(_) => Some(LinkError::StrangeReply),
            };
            if let Some(error) = error {
                return Some(ConnectionEvent::Closed(error));
            }
        }
        if self.channel.lines.is_closed() || self.setup_fault.is_some() {
            return self.closing_error(dialler).map(ConnectionEvent::Closed);
        }
        let timeout = self.greeting_timeout();
        if self.is_greeted || self.channel.idle_time() < timeout {
            return None;
        }
        let trial = dialler.trial(&self.host);
        Some(ConnectionEvent::Closed(LinkError::NoGreeting { trial, timeout }))
    }

    fn take_setup(&mut self, setup: Setup, dialler: &Dialler) -> Result<(), LinkError> {
        debug!("{} reports {setup:?}", self.host);
        match setup {
            Setup::Machine(machine) => self.machine = machine,
            Setup::Send => {
                let binary = dialler.binary.as_ref().ok_or(LinkError::StrangeReply)?;
                let bytes = binary.bytes().map_err(|error| {
                    let problem = format!(
                        "cannot read the launching machine's ranktable binary to send it: {}",
                        reason(&error)
                    );
                    LinkError::Refused(Refusal::new(problem).with_cure("install ranktable again"))
                })?;
                self.is_binary_wanted = true;
                self.channel.send_bytes(bytes);
            }
            Setup::OwnNetwork if dialler.ssh.needs_host_network => {
                let container = dialler.ssh.container.as_deref().unwrap_or_default();
                return Err(LinkError::Refused(own_network(container)));
            }
            Setup::OwnNetwork => {}
            Setup::Failed(fault) => self.setup_fault = Some(fault),
        }
        Ok(())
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

    fn closing_error(&mut self, dialler: &Dialler) -> Option<LinkError> {
        let closed_at = *self.closed_at.get_or_insert_with(Instant::now);
        // ssh stays unreaped, so that its group is still ours to kill.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let exit = waitid(WaitId::Pid(Pid::from_child(&self.child)), options).ok().flatten();
        if exit.is_none() && closed_at.elapsed() < EXIT_TIMEOUT {
            return None;
        }
        let status = exit.and_then(|exit| exit.exit_status());
        let stderr = self.stderr.bytes().unwrap_or_default();
        let stderr = String::from_utf8_lossy(&stderr);
        if let Some(fault) = self.setup_fault {
            let container = dialler.ssh.container.as_deref().unwrap_or_default();
            let failed = FailedSetup { fault, machine: &self.machine, container, stderr: &stderr };
            return Some(LinkError::Refused(failed.refusal()));
        }
        let stderr_line = error_line(&stderr, status);
        if !self.is_in_handshake() {
            return Some(LinkError::Broken { stderr_line });
        }
        Some(LinkError::Login {
            host: self.host.clone(),
            trial: dialler.trial(&self.host),
            is_remote_named: dialler.ssh.named_remote().is_some(),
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
        (None, Some(status)) => format!("ssh exited with code {status} and printed no message"),
        (None, None) => "ssh ended and printed no message".to_owned(),
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        children::signal_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
        debug!("reaped pid {}, the connection to {}", self.child.id(), self.host);
    }
}
