//! The flags of `--ssh`, and what its commands share: naming the hosts, and asking them.

use std::path::PathBuf;

use clap::{Args, ValueHint};

use super::input::read_file;
use super::render::meter::Meter;
use super::{CliError, output};
use crate::generate::check_distinct;
use crate::remote::{Progress, Ssh};
use crate::text::shown;
use crate::{HostEntry, expand_hosts, parse_hostfile};

const HEADING: &str = "All servers";

#[derive(Args)]
pub(super) struct SshArgs {
    /// Do this on every server, through your own ssh
    #[arg(long, help_heading = HEADING)]
    pub ssh: bool,
    /// The ssh program and its options, such as 'ssh -F cfg -l admin' [default: ssh]
    #[arg(long, value_name = "COMMAND", help_heading = HEADING)]
    ssh_command: Option<String>,
    /// How a server's shell runs ranktable. Without this flag, a server that lacks this build is
    /// sent a copy [default: ranktable]
    #[arg(long, value_name = "COMMAND", help_heading = HEADING)]
    remote_command: Option<String>,
    /// Work inside this running container on each server, through docker or podman
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    pub container: Option<String>,
}

#[derive(Args)]
pub(super) struct HostArgs {
    /// The servers, by address or by any name that ssh knows: A,B or node[01-16]
    #[arg(long, value_name = "LIST")]
    hosts: Vec<String>,
    /// A file with a host on each line, perhaps with slots=N
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with = "hosts")]
    hostfile: Option<PathBuf>,
}

impl HostArgs {
    pub fn entries(&self) -> Result<Vec<HostEntry>, CliError> {
        let hosts = match &self.hostfile {
            Some(path) => parse_hostfile(read_file(path, "the hostfile")?)
                .map_err(|error| format!("{}: {error}", shown(path)))?,
            None if self.hosts.is_empty() => Vec::new(),
            None => expand_hosts(&self.hosts.join(","))?,
        };
        check_distinct(&hosts)?;
        if let Some((host, range)) =
            hosts.iter().find_map(|host| Some((host, host.likely_range()?)))
        {
            output::warning(format_args!(
                "{} is taken for one host; for several, write '{range}'",
                host.name
            ));
        }
        Ok(hosts)
    }
}

impl SshArgs {
    pub fn settings(&self) -> Result<Ssh, CliError> {
        let mut ssh = Ssh { container: self.container.clone(), ..Ssh::default() };
        if let Some(text) = &self.ssh_command {
            let words = shlex::split(text).filter(|words| !words.is_empty());
            ssh.command = words
                .ok_or("--ssh-command is empty or has an open quote; write it as 'ssh -F cfg'")?;
            ssh.named_commands.ssh = true;
        }
        if let Some(text) = &self.remote_command {
            ssh.remote = text.clone();
            ssh.named_commands.remote = true;
        }
        Ok(ssh)
    }
}

pub(super) fn show_progress() -> impl FnMut(Progress) {
    let mut meter = Meter::new("answered");
    move |progress| output::say_raw(&meter.update(progress))
}
