//! The ssh command line, and the hosts that it is given.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use super::session::AGENT;
use crate::generate::HostEntry;
use crate::spec::JobSpec;
use crate::store::Logins;
use crate::sys::Signals;
use crate::table::{Form, RankTable};
use crate::text::count;

const KEEP_ALIVE_SECONDS: u64 = 10;

/// How servers are reached.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Ssh {
    /// The program and its options. By default `ssh`.
    pub command: Vec<String>,
    /// Shell text that runs ranktable on a server. By default `ranktable`.
    pub remote: String,
    /// The running container in which ranktable runs on each server.
    pub container: Option<String>,
    /// The folder from which paths in `command` count, if it is not the current one.
    pub(crate) cwd: Option<PathBuf>,
}

impl Default for Ssh {
    fn default() -> Self {
        Self {
            command: vec!["ssh".to_owned()],
            remote: "ranktable".to_owned(),
            container: None,
            cwd: None,
        }
    }
}

/// Why a table's servers cannot be reached.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NoHosts {
    /// The table is of version 2.0, and no hosts were given.
    #[error(
        "a 2.0 table names no servers, so --ssh cannot reach them; give their logins with --hosts, beside --table"
    )]
    Unnamed,
    /// The hosts are not as many as its servers.
    #[error(
        "{} given, but the table has {}; give a login for each, in the table's order",
        if *.given == 1 { "1 host is".to_owned() } else { format!("{} hosts are", .given) },
        count(*.listed, "server")
    )]
    #[non_exhaustive]
    OtherCount {
        /// The number of hosts.
        given: usize,
        /// The number of servers.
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
        }
    }
}

impl Ssh {
    /// The settings with which a job was launched.
    pub(crate) fn of(logins: &Logins) -> Self {
        Self {
            command: logins.ssh_command.clone(),
            remote: logins.remote_command.clone(),
            container: None,
            cwd: Some(logins.cwd.clone().into()),
        }
    }

    pub(super) fn program(&self) -> &str {
        self.command.first().map_or("ssh", String::as_str)
    }

    /// The command that starts an agent. ssh's own keep-alives give up only after `silence`, so
    /// that we decide when a server is lost.
    pub(super) fn to_agent(&self, host: &str, silence: Duration) -> Command {
        let unanswered = silence.as_secs() / KEEP_ALIVE_SECONDS + 3;
        let mut command = Command::new(self.program());
        // Our options come after the user's, since for each option ssh takes the first value.
        command.args(self.command.iter().skip(1).map(|word| without_master(word)));
        // A master would carry other jobs' connections, and end with this job. A master that runs
        // already is still used. If a wrapper script or -M makes a master all the same,
        // ControlPersist moves it to a process of its own.
        command.args(["-o", "ControlMaster=no", "-o", "ControlPersist=1"]);
        command.args(["-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10"]);
        command.arg("-o").arg(format!("ServerAliveInterval={KEEP_ALIVE_SECONDS}"));
        command.arg("-o").arg(format!("ServerAliveCountMax={unanswered}"));
        command.args(["--", host, &format!("{} {AGENT}", self.remote)]);
        command.env("SSH_ASKPASS_REQUIRE", "never");
        if let Some(folder) = self.cwd.as_ref().filter(|folder| folder.is_dir()) {
            command.current_dir(folder);
        }
        // SAFETY: the function makes only async-signal-safe calls and allocates nothing.
        unsafe { command.pre_exec(Signals::leave_terminal_but_die_with_parent) };
        command
    }
}

/// The user's word, but with `no` as the value if it sets `ControlMaster`.
fn without_master(word: &str) -> String {
    let option = word.strip_prefix("-o").unwrap_or(word).trim_start();
    match option.split_once(['=', ' ', '\t']) {
        Some((name, value)) if name.eq_ignore_ascii_case("ControlMaster") => {
            format!("{}no", &word[..word.len() - value.len()])
        }
        _ => word.to_owned(),
    }
}
