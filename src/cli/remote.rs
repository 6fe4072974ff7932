//! The flags of `--ssh`, and what its commands share: naming the hosts, and asking them.

use std::path::PathBuf;

use clap::{Args, ValueHint};

use super::help::SERVERS;
use super::input::read_file;
use super::render::meter::Meter;
use super::{CliError, output};
use crate::generate::check_distinct;
use crate::remote::{Progress, Ssh};
use crate::text::shown;
use crate::{HostEntry, expand_hosts, parse_hostfile};

#[derive(Args)]
pub(super) struct SshArgs {
    /// Work on every server of the rank table, through ssh
    ///
    /// ranktable runs your own ssh program, with your ssh config and keys. Each login must work
    /// without a prompt.
    #[arg(long, help_heading = SERVERS)]
    pub ssh: bool,
    /// The ssh program and its options, such as 'ssh -F cfg -l admin' [default: ssh]
    #[arg(long, value_name = "COMMAND", help_heading = SERVERS)]
    ssh_command: Option<String>,
    /// The command that starts ranktable on a server [default: ranktable]
    ///
    /// Without this flag, ranktable copies itself to each server that does not have the same build.
    #[arg(long, value_name = "COMMAND", help_heading = SERVERS)]
    remote_command: Option<String>,
    /// Work inside this running container on each server, through docker or podman [default: no
    /// container]
    #[arg(long, value_name = "NAME", help_heading = SERVERS)]
    pub container: Option<String>,
}

#[derive(Args)]
pub(super) struct HostArgs {
    /// The servers, as addresses or ssh names: A,B or 'node[01-16]' [default: this machine]
    #[arg(long, value_name = "LIST", help_heading = SERVERS)]
    hosts: Vec<String>,
    /// Read the servers from this file, in place of --hosts
    ///
    /// The file has one host on each line. Add slots=N to a line to set the number of devices.
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with = "hosts", help_heading = SERVERS)]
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
                "{} is read as one host; for several hosts, write '{range}'",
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
