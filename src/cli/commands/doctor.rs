//! `ranktable doctor`

mod all_reduce;

use std::collections::HashSet;
use std::net::IpAddr;
use std::num::NonZeroUsize;

use self::all_reduce::AllReduceArgs;
use crate::cli::context::Context;
use crate::cli::flags::{self, Format};
use crate::cli::input::TableArg;
use crate::cli::output::{self, Palette};
use crate::cli::remote::{HostArgs, SshArgs, show_progress};
use crate::cli::render::findings;
use crate::cli::{Status, job};
use crate::event::Remark;
use crate::input::Origin;
use crate::machines::checkup::ValidatedTable;
use crate::{Chip, DoctorOptions};

pub(super) const EXAMPLES: &str = "\
Examples:
  # This machine, and its entry in the table if there is one
  ranktable doctor
  # Four servers, and the paths between them
  ranktable doctor --hosts 'node[1-4]' --ping
  # Every server of the table
  ranktable doctor --ssh --ping
  # A real all-reduce in your own Python: on each server, in pairs, and on all
  ranktable doctor --hosts 'node[1-4]' --all-reduce

It exits 1 if a check failed, else 2 if one could not run.";

const ALL_SERVERS: [&str; 3] = ["ssh", "hosts", "hostfile"];
const MEETINGS: &str = "meetings";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new(MEETINGS).args(["ping", "all_reduce"]).multiple(true))]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    table: TableArg,
    /// Ignore any table
    #[arg(long, conflicts_with_all = ["file", "table", "server_index", "server_id", "ssh"])]
    no_table: bool,
    #[command(flatten)]
    hosts: HostArgs,
    /// This server's position in the table, from 0 [default: found by address, name or scheduler]
    #[arg(long, alias = "server_index", value_name = "N", conflicts_with_all = ALL_SERVERS)]
    server_index: Option<usize>,
    /// This server's server_id
    #[arg(long, value_name = "ID", conflicts_with = "server_index", conflicts_with_all = ALL_SERVERS)]
    server_id: Option<String>,
    /// This server's address
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ALL_SERVERS)]
    host_ip: Option<IpAddr>,
    /// Hold the table to this chip: 910, 910B (A2), 910_93 (A3), 310P or 950
    #[arg(long)]
    chip: Option<Chip>,
    /// Also test the paths between the servers: those of the devices, and TCP between the hosts
    #[arg(long)]
    ping: bool,
    /// With --ping or --all-reduce, the port at which the ranks will meet [default: 29500]
    #[arg(long, alias = "master_port", value_name = "PORT", requires = MEETINGS)]
    master_port: Option<u16>,
    /// Waive one check or rule
    #[arg(long, value_name = "CHECK", value_delimiter = ',', value_parser = flags::rule_or_check_name)]
    allow: Vec<String>,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    ssh: SshArgs,
    /// Also send these variables to the servers, as `launch` would
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    forward_env: Vec<String>,
    /// Check each login's own environment, without your variables
    #[arg(long)]
    clean_env: bool,
    #[command(flatten)]
    all_reduce: AllReduceArgs,
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    let ssh = args.ssh.settings()?;
    let mut hosts = args.hosts.entries()?;
    if !args.ssh.ssh {
        hosts = ssh.hosts_or_own_container(&hosts);
    }
    let source = args.table.source(context);
    let picks_server = args.server_index.is_some() || args.server_id.is_some() || args.ssh.ssh;
    let has_table = if matches!(source.origin, Origin::Named) {
        true
    } else if args.no_table {
        false
    } else if hosts.is_empty() {
        picks_server || !source.is_absent_default()
    } else {
        if let Some(note) = source.passed_over() {
            output::note(note);
        }
        false
    };
    if hosts.is_empty() && !args.ssh.ssh {
        if !args.forward_env.is_empty() {
            output::warning("--forward-env has no effect without --ssh or --hosts");
        }
        if args.clean_env {
            output::warning("--clean-env has no effect without --ssh or --hosts");
        }
    }
    let mut options = DoctorOptions {
        forward_env: args.forward_env.clone(),
        clean_env: args.clean_env,
        all_servers: args.ssh.ssh,
        hosts,
        ssh,
        server_index: args.server_index,
        server_id: args.server_id.clone(),
        host_ip: args.host_ip,
        chip: args.chip,
        devices: args.all_reduce.devices.map(NonZeroUsize::get),
        ping: args.ping,
        master_port: args.master_port,
        allow: args.allow.clone(),
        ..DoctorOptions::default()
    };
    let input;
    let loaded;
    let mut validated = None;
    if has_table {
        input = args.table.read(context)?;
        loaded = input.load(&options.validate_options(&input))?;
        let (table, report) = &loaded;
        validated = Some(ValidatedTable { input: &input, table, report });
    }
    let env = &context.process_env;
    let mut remarks = Remarks::default();
    let mut remark = |remark| remarks.say_once(remark);
    let mut results =
        options.examine(validated.as_ref(), env, &mut show_progress(), &mut remark)?;
    if args.all_reduce.all_reduce {
        let table = validated.as_ref().map(|validated| validated.table);
        let cluster = all_reduce::cluster(args, &options, table, &results, context)?;
        let report = all_reduce::test(&cluster, &mut remark);
        if report.has_unplaced_fault && !options.ping {
            output::note(
                "the all-reduce cannot tell where the fault is, so --ping tests the paths",
            );
            options.ping = true;
            results =
                options.examine(validated.as_ref(), env, &mut show_progress(), &mut remark)?;
        }
        all_reduce::add_findings(report, &args.allow, &mut results);
    }
    let status = results.exit_status();
    match args.format {
        Format::Text => output::print(findings::text(&results, Palette::stdout()))?,
        Format::Json => output::print_json(
            &serde_json::json!({"healthy": results.is_healthy(), "checks": results.findings}),
        )?,
    }
    Ok(status)
}

/// The remarks that have been printed. Each job of an all-reduce would repeat them.
#[derive(Default)]
struct Remarks(HashSet<String>);

impl Remarks {
    fn say_once(&mut self, remark: Remark) {
        let (Remark::Note(text) | Remark::Warning(text)) = &remark;
        if self.0.insert(text.clone()) {
            job::say_remark(remark);
        }
    }
}
