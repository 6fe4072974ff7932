//! The flags of `--ssh`, and what its commands share: finding the hosts, asking them, showing
//! progress.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{Args, ValueHint};

use super::Refusal;
use super::context::Context;
use super::input::{Source, read_file};
use super::output::{self, shown};
use crate::cluster::protocol::{Reply, Request};
use crate::cluster::{Progress, Ssh, ask_all, hosts_of};
use crate::generate::check_distinct;
use crate::text::{count, printable};
use crate::{HostEntry, ValidateOptions, expand_hosts, parse_hostfile};

const HEADING: &str = "All servers";

#[derive(Args)]
pub(super) struct SshArgs {
    /// Do this on every server, through your own ssh
    #[arg(long, help_heading = HEADING)]
    pub ssh: bool,
    /// The ssh program and its options, such as 'ssh -F cfg -l admin'
    #[arg(long, value_name = "COMMAND", default_value = "ssh", help_heading = HEADING)]
    ssh_command: String,
    /// How a server's shell runs ranktable, such as 'docker exec -i box ranktable'
    #[arg(long, value_name = "COMMAND", default_value = "ranktable", help_heading = HEADING)]
    remote_command: String,
}

#[derive(Args)]
pub(super) struct HostArgs {
    /// The servers' addresses or names: A,B or node[01-16]
    #[arg(long, value_name = "LIST")]
    hosts: Vec<String>,
    /// A file with a host on each line, perhaps with slots=N
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with = "hosts")]
    hostfile: Option<PathBuf>,
}

/// The servers that `status` and `stop` turn to.
#[derive(Args)]
pub(super) struct Audience {
    #[command(flatten)]
    pub ssh: SshArgs,
    #[command(flatten)]
    hosts: HostArgs,
    /// With --ssh and no hosts, the table that lists them [default: $RANK_TABLE_FILE, else
    /// ./rank_table.json]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "ssh")]
    table: Option<PathBuf>,
}

impl HostArgs {
    pub fn entries(&self) -> Result<Vec<HostEntry>, Refusal> {
        let hosts = match &self.hostfile {
            Some(path) => parse_hostfile(read_file(path, "the hostfile")?)
                .map_err(|error| format!("{}: {error}", shown(path)))?,
            None if self.hosts.is_empty() => Vec::new(),
            None => expand_hosts(&self.hosts.join(","))?,
        };
        check_distinct(&hosts)?;
        Ok(hosts)
    }
}

impl Audience {
    /// `None` for this machine alone.
    pub fn hosts(&self, context: &Context) -> Result<Option<Vec<String>>, Refusal> {
        let named: Vec<String> = self.hosts.entries()?.into_iter().map(|host| host.name).collect();
        match (self.ssh.ssh, named.is_empty()) {
            (false, true) => Ok(None),
            (false, false) => Err("hosts are reached through ssh; pass --ssh too".into()),
            (true, false) => Ok(Some(named)),
            (true, true) => {
                let source = Source::choose(self.table.as_deref(), context);
                let (table, _) = source.read()?.load(&ValidateOptions::default())?;
                source.announce();
                Ok(Some(hosts_of(&table)?))
            }
        }
    }
}

impl SshArgs {
    pub fn settings(&self) -> Result<Ssh, Refusal> {
        let command = shlex::split(&self.ssh_command).filter(|words| !words.is_empty());
        let command = command
            .ok_or("--ssh-command is empty or has an open quote; write it as 'ssh -F cfg'")?;
        Ok(Ssh { command, remote: self.remote_command.clone() })
    }

    /// `pick` takes the wanted kind of reply apart.
    pub fn ask<T>(
        &self,
        hosts: &[String],
        request: impl Fn(usize) -> Request,
        pick: fn(Reply) -> Option<T>,
    ) -> Result<Vec<Result<T, String>>, Refusal> {
        let mut meter = Meter::new("answered");
        let replies = ask_all(&self.settings()?, hosts, request, |progress| {
            output::say_raw(&meter.update(progress))
        });
        let picked = |reply: Result<Reply, String>| {
            pick(reply?).ok_or_else(|| {
                "its reply is not understood; install one version everywhere".to_owned()
            })
        };
        Ok(replies.into_iter().map(picked).collect())
    }
}

/// Names each host that did not answer. Returns the answers of the others, and whether that is all
/// of them.
pub(super) fn report_failures<T>(
    hosts: &[String],
    answers: Vec<Result<T, String>>,
) -> (Vec<T>, bool) {
    for (host, answer) in hosts.iter().zip(&answers) {
        if let Err(reason) = answer {
            output::error(format_args!("{host}: {}", printable(reason)));
        }
    }
    let answers: Vec<T> = answers.into_iter().flatten().collect();
    let is_whole = answers.len() == hosts.len();
    (answers, is_whole)
}

/// One line that rewrites itself on a terminal, and a line now and then in a job's log.
pub(super) struct Meter {
    verb: &'static str,
    is_terminal: bool,
    last_line: Instant,
}

impl Meter {
    pub fn new(verb: &'static str) -> Self {
        Self { verb, is_terminal: std::io::stderr().is_terminal(), last_line: Instant::now() }
    }

    /// What to write to standard error.
    pub fn update(&mut self, Progress { done, total }: Progress) -> String {
        let line = format!("{done} of {} {}", count(total, "server"), self.verb);
        match (self.is_terminal, done == total) {
            (true, false) => format!("\r{line}"),
            (true, true) => format!("\r{:1$}\r", "", line.len()),
            (false, false) if self.last_line.elapsed() > Duration::from_secs(3) => {
                self.last_line = Instant::now();
                line + "\n"
            }
            (false, _) => String::new(),
        }
    }
}
