//! `ranktable doctor`

mod all_reduce;

use std::collections::HashSet;
use std::net::IpAddr;
use std::num::NonZeroUsize;

use self::all_reduce::AllReduceArgs;
use crate::cli::context::Context;
use crate::cli::flags::{self, Format};
use crate::cli::help::{Help, SERVERS, TABLE};
use crate::cli::input::TableArg;
use crate::cli::output::{self, Palette};
use crate::cli::remote::{HostArgs, SshArgs, show_progress};
use crate::cli::render::findings;
use crate::cli::{Status, job};
use crate::event::Remark;
use crate::input::Origin;
use crate::machines::checkup::ValidatedTable;
use crate::{Chip, DoctorOptions};

pub(in crate::cli) const HELP: Help = Help {
    description: "Run this command before the first job on new servers, or after a failure. Each \
                  failed check is shown with its fix.",
    details: &[
        "With a rank table, `doctor` also checks the server against its entry in the table. \
         `ranktable explain CHECK` says what a check is for.",
    ],
    common_flags: "hosts ssh ping all-reduce source allow format",
    examples: "\
# Check this machine, and its entry in the rank table if there is a table
ranktable doctor
# Check four servers, and the network between them
ranktable doctor --hosts 'node[1-4]' --ping
# Check every server in the rank table, and the network between them
ranktable doctor --ssh --ping
# Also run a real all-reduce in your own Python
ranktable doctor --hosts 'node[1-4]' --all-reduce",
    exit_codes: "\
0  No check failed. Warnings do not count
1  A check failed
2  No check failed, but a check could not run, or the command could not do its work",
    manual: "doctor.md",
};

const ALL_SERVERS: [&str; 3] = ["ssh", "hosts", "hostfile"];
const PORT_USERS: &str = "port_users";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new(PORT_USERS).args(["ping", "all_reduce"]).multiple(true))]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    table: TableArg,
    /// Ignore any rank table
    #[arg(long, conflicts_with_all = ["file", "table", "server_index", "server_id", "ssh"], help_heading = TABLE)]
    no_table: bool,
    #[command(flatten)]
    hosts: HostArgs,
    /// The position of this server in the rank table, from 0 [default: found automatically]
    ///
    /// ranktable first looks in the table for the addresses and the name of this server. Then it
    /// uses the index that MPI, Slurm or Kubernetes has set.
    #[arg(long, alias = "server_index", value_name = "N", conflicts_with_all = ALL_SERVERS, help_heading = TABLE)]
    server_index: Option<usize>,
    /// Choose this server in the rank table by its server_id [default: found automatically]
    #[arg(long, value_name = "ID", conflicts_with = "server_index", conflicts_with_all = ALL_SERVERS, help_heading = TABLE)]
    server_id: Option<String>,
    /// The address of this server [default: found automatically]
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ALL_SERVERS, help_heading = TABLE)]
    host_ip: Option<IpAddr>,
    /// Check the rank table against this chip: 910, 910B (A2), 910_93 (A3), 310P or 950 [default:
    /// found automatically]
    #[arg(long, help_heading = TABLE)]
    chip: Option<Chip>,
    /// Also test the network between the servers
    ///
    /// The test pings between the devices of the servers, and opens TCP connections between the
    /// servers.
    #[arg(long)]
    ping: bool,
    /// The master port that --ping and --all-reduce test [default: 29500]
    #[arg(long, alias = "master_port", value_name = "PORT", requires = PORT_USERS)]
    master_port: Option<u16>,
    /// Skip this check or rule. Can be repeated
    #[arg(long, value_name = "CHECK", value_delimiter = ',', value_parser = flags::rule_or_check_name)]
    allow: Vec<String>,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    ssh: SshArgs,
    /// Also forward these variables to the servers, as `launch --forward-env` does
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = SERVERS)]
    forward_env: Vec<String>,
    /// Do not forward your variables, and check the environment of each ssh login
    #[arg(long, help_heading = SERVERS)]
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
                "the all-reduce does not show where the fault is, so --ping now tests the network",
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
