//! Makes the command that starts an agent on a host.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use super::binary::Binary;
use super::bootstrap::{find_agent, for_login_shell, in_container, shell};
use super::session::AGENT;
use super::ssh::{DEFAULT_REMOTE, Ssh};
use super::this_machine::{ThisMachine, set_login_environment};
use crate::sys::Signals;

pub(super) struct Dialler {
    pub ssh: Ssh,
    /// What a server is sent if it has no ranktable of this build.
    pub binary: Option<Binary>,
    /// `None` if the user has said how hosts are reached, so that all go through ssh.
    this_machine: Option<ThisMachine>,
    /// How long ssh waits for a silent server.
    silence: Duration,
}

impl Dialler {
    pub fn new(ssh: Ssh, silence: Duration) -> Self {
        let binary = if ssh.named_remote().is_some() { None } else { Binary::find() };
        let this_machine = ssh.is_default_route().then(ThisMachine::read);
        Self { ssh, binary, this_machine, silence }
    }

    pub fn command(&self, host: &str) -> Command {
        let mut command = match &self.this_machine {
            Some(machine) if machine.is(host) => self.local_command(machine, host),
            _ => self.ssh.command_to(host, &self.remote_text(), self.silence),
        };
        if let Some(folder) = self.ssh.cwd.as_ref().filter(|folder| folder.is_dir()) {
            command.current_dir(folder);
        }
        // SAFETY: the function makes only async-signal-safe calls and allocates nothing.
        unsafe { command.pre_exec(Signals::leave_terminal_but_die_with_parent) };
        command
    }

    /// A command with which the user can test the connection to a host.
    pub fn trial(&self, host: &str) -> String {
        let mut trial = match (&self.ssh.container, self.ssh.named_remote()) {
            (Some(name), _) => format!("docker exec {name} sh -c true"),
            (None, Some(remote)) => format!("{remote} --version"),
            (None, None) => "sh -c true".to_owned(),
        };
        if !self.this_machine.as_ref().is_some_and(|machine| machine.is(host)) {
            trial = format!("ssh {host} {trial}");
        }
        trial
    }

    /// What the login's shell runs.
    fn remote_text(&self) -> String {
        let named = self.ssh.named_remote().map(|remote| format!("{remote} {AGENT}"));
        let inner = match named {
            Some(text) if self.ssh.container.is_none() => return text,
            Some(text) => shell(&text),
            None => find_agent(DEFAULT_REMOTE, self.binary.as_ref()),
        };
        match &self.ssh.container {
            Some(name) => for_login_shell(&in_container(name, inner)),
            None => for_login_shell(&inner),
        }
    }

    fn local_command(&self, machine: &ThisMachine, host: &str) -> Command {
        let binary = self.binary.as_ref();
        let mut command = Command::new("/bin/sh");
        let words = if let Some(name) = &self.ssh.container {
            in_container(name, find_agent(DEFAULT_REMOTE, binary))
        } else {
            if self.ssh.is_env_clean {
                set_login_environment(&mut command);
            }
            let program = binary.and_then(|binary| binary.path.to_str());
            find_agent(program.unwrap_or(DEFAULT_REMOTE), binary)
        };
        command.args(&words[1..]);
        machine.set_dialled_address(&mut command, host);
        command
    }
}
