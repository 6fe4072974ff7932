//! A host that is this machine, whose agent is started with no ssh.

use std::net::IpAddr;
use std::process::Command;

use crate::host::{host_name, resolve};

/// What a login has of the launching shell's variables. A final `_` stands for any ending.
const LOGIN_VARIABLES: [&str; 10] =
    ["HOME", "USER", "LOGNAME", "SHELL", "LANG", "TZ", "TMPDIR", "LC_", "XDG_", "RANKTABLE_"];
const LOGIN_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The names and addresses of this machine.
pub(super) struct ThisMachine {
    name: String,
    addresses: Vec<IpAddr>,
}

impl ThisMachine {
    pub fn read() -> Self {
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        Self { name: host_name(), addresses: interfaces.iter().map(|own| own.ip()).collect() }
    }

    /// A host with a login is never this machine. Nor is 127.x, where a tunnel or a test may have
    /// another server.
    pub fn is(&self, host: &str) -> bool {
        match host.parse::<IpAddr>() {
            Ok(IpAddr::V4(address)) if address.is_loopback() => false,
            Ok(address) => self.addresses.contains(&address),
            Err(_) => {
                let short_name = self.name.split('.').next().unwrap_or_default();
                let names = ["localhost", &self.name, short_name];
                names.iter().any(|name| name.eq_ignore_ascii_case(host))
            }
        }
    }

    /// Tells the agent at which address `host` is, as sshd would. The inherited value is that of
    /// the user's own login, and may be of another network.
    pub fn set_dialled_address(&self, command: &mut Command, host: &str) {
        match resolve(host).filter(|address| self.addresses.contains(address)) {
            Some(address) => command.env("SSH_CONNECTION", format!("{address} 0 {address} 0")),
            None => command.env_remove("SSH_CONNECTION"),
        };
    }
}

/// Gives the command only the variables that a new login would have.
pub(super) fn set_login_environment(command: &mut Command) {
    command.env_clear().env("PATH", LOGIN_PATH);
    command.envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_of_login)));
}

fn is_of_login(name: &str) -> bool {
    LOGIN_VARIABLES.iter().any(|own| name == *own || (own.ends_with('_') && name.starts_with(own)))
}
