//! The ssh command line, and the hosts that it is given.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use crate::doctor::checks::CONTAINER_NETWORK;
use crate::generate::HostEntry;
use crate::spec::JobSpec;
use crate::store::{Logins, NamedCommands};
use crate::table::{Form, RankTable};
use crate::text::count;

const KEEP_ALIVE_SECONDS: u64 = 10;
pub(super) const DEFAULT_REMOTE: &str = "ranktable";

/// The settings with which ranktable logs in to servers.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Ssh {
    /// The ssh program and its options. The default is `ssh`.
    pub command: Vec<String>,
    /// The shell command that runs ranktable on a server. With the default, `ranktable`, a server
    /// uses its own ranktable if that is the same build as this library. Otherwise the server is
    /// sent a copy of the `ranktable` on this machine's `PATH`, which must be the same build.
    pub remote: String,
    /// The running container in which ranktable runs on each server.
    pub container: Option<String>,
    /// The folder from which paths in `command` are resolved, if it is not the current folder.
    pub(crate) cwd: Option<PathBuf>,
    pub(crate) named_commands: NamedCommands,
    /// Whether an agent on this machine gets only the variables of a new login.
    pub(crate) is_env_clean: bool,
    /// Whether a container without the host's network is refused.
    pub(crate) needs_host_network: bool,
}

impl Default for Ssh {
    fn default() -> Self {
        Self {
            command: vec!["ssh".to_owned()],
            remote: DEFAULT_REMOTE.to_owned(),
            container: None,
            cwd: None,
            named_commands: NamedCommands::default(),
            is_env_clean: false,
            needs_host_network: false,
        }
    }
}

/// Why a table's servers cannot be reached.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NoHosts {
    /// The table is of version 2.0, and no hosts were given.
    #[error(
        "a 2.0 table has no server addresses, so --ssh cannot reach the servers; list the hosts \
         with --hosts, together with --table"
    )]
    Unnamed,
    /// The number of hosts differs from the number of servers in the table.
    #[error(
        "{} given, but the table has {}; list one host for each server, in the table's order",
        if *.given == 1 { "1 host is".to_owned() } else { format!("{} hosts are", .given) },
        count(*.listed, "server")
    )]
    #[non_exhaustive]
    OtherCount {
        /// The number of hosts that were given.
        given: usize,
        /// The number of servers in the table.
        listed: usize,
    },
    /// A server has neither an address nor a host name.
    #[error("{0}")]
    Unfit(String),
}

/// What to hand to ssh for each server: what the user has `given`, else the table's addresses.
pub(crate) fn logins_of(table: &RankTable, given: &[HostEntry]) -> Result<Vec<String>, NoHosts> {
    if given.len() == table.servers.len() {
        return Ok(given.iter().map(|host| host.name.clone()).collect());
    }
    if !given.is_empty() {
        return Err(NoHosts::OtherCount { given: given.len(), listed: table.servers.len() });
    }
    if table.form == Form::V2_0 {
        return Err(NoHosts::Unnamed);
    }
    let hosts = table.servers.iter().map(|server| server.destination().map(str::to_owned));
    hosts.collect::<Result<_, _>>().map_err(NoHosts::Unfit)
}

impl From<&JobSpec> for Ssh {
    fn from(spec: &JobSpec) -> Self {
        Self {
            command: spec.ssh_command.clone(),
            remote: spec.remote_command.clone(),
            container: spec.container.clone(),
            cwd: None,
            named_commands: spec.named_commands,
            is_env_clean: spec.clean_env,
            needs_host_network: spec.hosts.len() > 1 && !spec.is_waived(CONTAINER_NETWORK.name),
        }
    }
}

impl Ssh {
    /// The settings with which a job was launched.
    pub(crate) fn of(logins: &Logins) -> Self {
        Self {
            command: logins.ssh_command.clone(),
            remote: logins.remote_command.clone(),
            container: logins.container.clone(),
            cwd: Some(logins.cwd.clone().into()),
            named_commands: logins.named_commands,
            ..Self::default()
        }
    }

    /// These settings for a job of that many servers, with the checks in `allow` skipped.
    pub(crate) fn for_job(&self, servers: usize, allow: &[String]) -> Self {
        let is_waived = allow.iter().any(|name| name == CONTAINER_NETWORK.name);
        Self { needs_host_network: servers > 1 && !is_waived, ..self.clone() }
    }

    /// The hosts to ask. A container with no hosts is on this machine.
    pub(crate) fn hosts_or_own_container(&self, hosts: &[HostEntry]) -> Vec<HostEntry> {
        if hosts.is_empty() && self.container.is_some() {
            return vec![HostEntry::this_machine()];
        }
        hosts.to_vec()
    }

    pub(super) fn named_remote(&self) -> Option<&str> {
        (self.named_commands.remote || self.remote != DEFAULT_REMOTE).then_some(&self.remote)
    }

    /// Whether the user has named neither an ssh command nor a remote command.
    pub(super) fn is_default_route(&self) -> bool {
        !self.named_commands.ssh && self.command == ["ssh"] && self.named_remote().is_none()
    }

    /// The command that runs shell text on a host. ssh's own keep-alives give up only after `silence`, so
    /// that we decide when a server is lost.
    pub(super) fn command_to(&self, host: &str, text: &str, silence: Duration) -> Command {
        let unanswered = silence.as_secs() / KEEP_ALIVE_SECONDS + 3;
        let mut command = Command::new(self.command.first().map_or("ssh", String::as_str));
        // Our options come after the user's, since for each option ssh takes the first value.
        command.args(self.command.iter().skip(1).map(|word| without_master(word)));
        // A master would carry other jobs' connections, and end with this job. A master that runs
        // already is still used. If a wrapper script or -M makes a master all the same,
        // ControlPersist moves it to a process of its own.
        command.args(["-o", "ControlMaster=no", "-o", "ControlPersist=1"]);
        command.args(["-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10"]);
        command.arg("-o").arg(format!("ServerAliveInterval={KEEP_ALIVE_SECONDS}"));
        command.arg("-o").arg(format!("ServerAliveCountMax={unanswered}"));
        command.args(["--", host, text]);
        command.env("SSH_ASKPASS_REQUIRE", "never");
        command
    }
}

/// Whether docker and podman would take this for a name or an id, and not for an option.
pub(super) fn is_container_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

/// An argument of the user's ssh command. If it sets `ControlMaster`, the value becomes `no`.
fn without_master(word: &str) -> String {
    let option = word.strip_prefix("-o").unwrap_or(word).trim_start();
    match option.split_once(['=', ' ', '\t']) {
        Some((name, value)) if name.eq_ignore_ascii_case("ControlMaster") => {
            format!("{}no", &word[..word.len() - value.len()])
        }
        _ => word.to_owned(),
    }
}
