//! The flags of `doctor --all-reduce`, and the cluster that they describe.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueHint;

use super::Args;
use crate::all_reduce::{Cluster, News, Report, ServerName};
use crate::cli::context::Context;
use crate::cli::flags::{self, Ids};
use crate::cli::render::meter::Meter;
use crate::cli::{CliError, output};
use crate::event::Remark;
use crate::files::reason;
use crate::host::host_name;
use crate::input::Origin;
use crate::remote::logins_of;
use crate::spec::Probe;
use crate::{CheckStatus, Checkup, DoctorOptions, HostEntry, JobSpec, PhysicalDeviceId, RankTable};

const ROUND_LIMIT: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
#[command(next_help_heading = "A real all-reduce")]
pub(super) struct AllReduceArgs {
    /// Also run a real all-reduce in your own Python
    ///
    /// The all-reduce runs in rounds: on each server alone, then on pairs of servers, then on all
    /// servers. The Python is $PYTHON_EXEC, else python3.
    #[arg(long)]
    pub all_reduce: bool,
    /// For --all-reduce, load the variables that this script sets, such as CANN's set_env.sh
    #[arg(long, value_name = "SCRIPT", value_hint = ValueHint::FilePath, requires = "all_reduce")]
    source: Vec<PathBuf>,
    /// The number of devices that each server must have, and that --all-reduce uses [default: all]
    #[arg(long, value_name = "N")]
    pub devices: Option<NonZeroUsize>,
    /// The physical ids of the devices to use on each server, such as 0,1,4-7 [default: chosen by
    /// --devices]
    #[arg(long, value_name = "LIST", value_parser = flags::ids, requires = "all_reduce")]
    device_ids: Option<Ids>,
    /// Choose devices that no job and no process uses. --devices says how many
    #[arg(long, requires_all = ["all_reduce", "devices"], conflicts_with_all = ["file", "table"])]
    pick_free: bool,
    /// The time limit of each round, such as 90 or 10m [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = flags::time_limit, requires = "all_reduce")]
    timeout: Option<Duration>,
}

/// The servers that the other checks, with their results in `checkup`, have looked at.
pub(super) fn cluster<'a>(
    args: &Args,
    options: &DoctorOptions,
    mut table: Option<&'a RankTable>,
    checkup: &Checkup,
    context: &Context,
) -> Result<Cluster<'a>, CliError> {
    let own = &args.all_reduce;
    let mut spec = launch_spec(own, options, context)?;
    let is_table_named = args.table.source(context).origin == Origin::Named;
    let mut servers = Vec::new();
    if let Some(table) = table
        && (options.all_servers || !options.hosts.is_empty())
    {
        let logins = logins_of(table, &options.hosts)?;
        spec.hosts = logins.into_iter().map(|name| HostEntry { name, slots: None }).collect();
        for (index, server) in table.servers().iter().enumerate() {
            servers.push(ServerName { index, id: server.id().to_owned() });
        }
    } else if !options.hosts.is_empty() {
        for (index, host) in options.hosts.iter().enumerate() {
            servers.push(ServerName { index, id: host.host().to_owned() });
        }
    } else {
        let first = checkup.findings.first();
        let index = first.and_then(|first| first.server_index).unwrap_or(0);
        let id = first.and_then(|first| first.server_id.clone()).unwrap_or_else(host_name);
        servers.push(ServerName { index, id });
        spec.host_ip = options.host_ip;
        // As for `launch`, a choice of devices overrides a table that the user has not named.
        let picks_server = options.server_index.is_some() || options.server_id.is_some();
        let picks_devices = own.devices.is_some() || own.device_ids.is_some();
        if picks_devices && !is_table_named && !picks_server {
            table = None;
        }
    }
    Ok(Cluster {
        spec,
        probe: Probe { is_table_named },
        table,
        servers,
        python: context.variable("PYTHON_EXEC").cloned().unwrap_or_else(|| "python3".into()),
        round_limit: own.timeout.unwrap_or(ROUND_LIMIT),
    })
}

/// What `launch` would make of the same flags.
fn launch_spec(
    own: &AllReduceArgs,
    options: &DoctorOptions,
    context: &Context,
) -> Result<JobSpec, CliError> {
    let binary = std::env::current_exe().map_err(|error| {
        CliError::new(format!("cannot find this program: {}", reason(&error)), "mount /proc")
    })?;
    let device_ids = own.device_ids.as_ref().map(|ids| ids.0.iter().copied().map(PhysicalDeviceId));
    Ok(JobSpec {
        cwd: context.cwd()?,
        binary: Some(binary),
        source: own.source.clone(),
        devices: own.devices,
        device_ids: device_ids.map(Iterator::collect),
        pick_free: own.pick_free,
        master_port: options.master_port,
        chip: options.chip,
        allow: options.allow.clone(),
        host_root: context.named_root.clone(),
        tool_timeout: context.process_env.machine.tool_timeout,
        hosts: options.hosts.clone(),
        forward_env: options.forward_env.clone(),
        clean_env: options.clean_env,
        ssh_command: options.ssh.command.clone(),
        remote_command: options.ssh.remote.clone(),
        named_commands: options.ssh.named_commands,
        container: options.ssh.container.clone(),
        ..JobSpec::default()
    })
}

/// Runs the rounds, and shows their progress.
pub(super) fn test(cluster: &Cluster, say: &mut dyn FnMut(Remark)) -> Report {
    let mut meter = Meter::counting("group", "finished");
    cluster.test(&mut |news| match news {
        News::Remark(remark) => {
            output::say_raw(&meter.clear());
            say(remark);
        }
        News::Progress(progress) => output::say_raw(&meter.update(progress)),
    })
}

/// Puts each finding after the other findings of its server.
pub(super) fn add_findings(report: Report, allow: &[String], checkup: &mut Checkup) {
    for mut entry in report.findings {
        if entry.finding.status != CheckStatus::Passed && allow.contains(&entry.finding.check) {
            entry.finding.status = CheckStatus::Waived;
        }
        checkup.findings.push(entry);
    }
    checkup.findings.sort_by_key(|entry| entry.server_index.unwrap_or(usize::MAX));
}
