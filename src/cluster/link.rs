//! One ssh connection to an agent.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, set_parent_process_death_signal, setsid};

use super::protocol::{self, AGENT, HEARTBEAT, Reply, Request};
use crate::files::reason;
use crate::launch::Signals;
use crate::text::printable;

/// After the user's own words, since for each option ssh takes the first value.
const OPTIONS: [&str; 9] = [
    "-T",
    "-o",
    "BatchMode=yes",
    "-o",
    "ConnectTimeout=10",
    "-o",
    "ServerAliveInterval=10",
    "-o",
    "ServerAliveCountMax=3",
];
const HELLO_PATIENCE: Duration = Duration::from_secs(30);

/// How to reach an agent.
#[derive(Clone)]
pub(crate) struct Ssh {
    /// The program and the user's options.
    pub command: Vec<String>,
    /// Shell text that runs ranktable on a server.
    pub remote: String,
}

pub(super) struct Link {
    child: Child,
    replies: BufReader<ChildStdout>,
    /// The lines of standard error, ssh's and the agent's.
    remarks: Receiver<String>,
}

impl Link {
    /// Connects and waits for the agent's greeting. The thread that calls this must outlive the
    /// link, or ssh is killed.
    pub fn open(
        ssh: &Ssh,
        host: &str,
        on_warning: impl Fn(String) + Send + 'static,
    ) -> Result<(Self, ChildStdin), String> {
        let mut child = spawn(ssh, host).map_err(|error| {
            format!(
                "cannot run {}: {}; install OpenSSH, or correct --ssh-command",
                ssh.command[0],
                reason(&error)
            )
        })?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err("ssh has no pipes".to_owned());
        };
        let (sender, remarks) = mpsc::sync_channel(256);
        std::thread::spawn(move || {
            for line in BufReader::new(stderr).split(b'\n').map_while(Result::ok) {
                let line = printable(String::from_utf8_lossy(&line).trim()).into_owned();
                match line.strip_prefix("warning: ") {
                    Some(warning) => on_warning(warning.to_owned()),
                    None => drop(sender.try_send(line)),
                }
            }
        });
        let mut link = Self { child, replies: BufReader::new(stdout), remarks };
        let (greeted, greeting) = mpsc::channel::<()>();
        let pid = Pid::from_child(&link.child);
        // It is joined before the child is reaped, so the pid is still ours when it fires.
        let watchdog = std::thread::spawn(move || {
            greeting.recv_timeout(HELLO_PATIENCE) == Err(RecvTimeoutError::Timeout)
                && kill_process_group(pid, Signal::KILL).is_ok()
        });
        let hello = link.receive();
        drop(greeted);
        match (hello, watchdog.join().unwrap_or(false)) {
            (Some(Reply::Hello { protocol: protocol::VERSION, .. }), false) => Ok((link, stdin)),
            (Some(Reply::Hello { version, .. }), false) => Err(format!(
                "it has ranktable {}, which cannot work with this one; install one version everywhere",
                printable(&version)
            )),
            (_, true) => Err(format!(
                "no answer within {} s; see that `ssh {host} {} --version` works without a prompt",
                HELLO_PATIENCE.as_secs(),
                ssh.remote
            )),
            _ => Err(link.diagnose(ssh, host)),
        }
    }

    /// `None` once the connection has ended.
    pub fn receive(&mut self) -> Option<Reply> {
        protocol::receive(&mut self.replies)
    }

    /// The last thing that ssh or the server said.
    pub fn last_words(&mut self) -> String {
        // A master connection of the user's can keep standard error open.
        let lines: Vec<String> =
            std::iter::from_fn(|| self.remarks.recv_timeout(Duration::from_millis(200)).ok())
                .take(256)
                .collect();
        let is_telling = |line: &&String| !line.is_empty() && !line.starts_with("note: ");
        lines.iter().rfind(is_telling).map_or("ssh ended without a word".to_owned(), |line| {
            line.trim_end_matches('.').to_owned()
        })
    }

    fn diagnose(&mut self, ssh: &Ssh, host: &str) -> String {
        let said = self.last_words();
        let cure = match () {
            _ if said.contains("not found")
                || (said.contains("No such file") && !said.contains("home directory")) =>
            {
                "install ranktable there, or pass --remote-command with its path".to_owned()
            }
            _ if said.contains("Permission denied") => {
                format!("install your key with `ssh-copy-id {host}`, or pass --ssh-command")
            }
            _ if said.contains("Host key") => format!("check its key by running `ssh {host}` once"),
            _ => format!("see that `ssh {host} {} --version` works", ssh.remote),
        };
        format!("{said}; {cure}")
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

fn spawn(ssh: &Ssh, host: &str) -> io::Result<Child> {
    let mut command = Command::new(&ssh.command[0]);
    command.args(&ssh.command[1..]).args(OPTIONS).args([
        "--",
        host,
        &format!("{} {AGENT}", ssh.remote),
    ]);
    command
        .env("SSH_ASKPASS_REQUIRE", "never")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let detach = || {
        Signals::reset_in_child();
        // With no terminal, ssh can neither prompt nor be hit by the Ctrl-C that we pass on
        // ourselves.
        setsid()?;
        Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
    };
    // SAFETY: the closure makes only async-signal-safe calls and allocates nothing.
    unsafe { command.pre_exec(detach) }.spawn()
}

/// Sends requests, and a heartbeat when there is none, until their sender is dropped.
pub(super) fn feed(mut agent: ChildStdin, requests: &Receiver<Request>) {
    loop {
        let request = match requests.recv_timeout(HEARTBEAT) {
            Err(RecvTimeoutError::Disconnected) => return,
            request => request.unwrap_or(Request::Heartbeat),
        };
        if agent.write_all(protocol::encode(&request).as_bytes()).is_err() {
            return;
        }
    }
}
