//! `ranktable devices`

use crate::cli::context::Context;
use crate::cli::flags::Format;
use crate::cli::help::Help;
use crate::cli::input::TableArg;
use crate::cli::output::{self, Palette};
use crate::cli::remote::{HostArgs, SshArgs, show_progress};
use crate::cli::render::devices;
use crate::cli::{CliError, Status};
use crate::input::Origin;
use crate::remote::logins_of;
use crate::{DevicesOptions, HostEntry, ValidateOptions};

pub(in crate::cli) const HELP: Help = Help {
    description: "Each device is shown with its ids, chip, health, memory and state. The command \
                  changes nothing.",
    details: &[
        "The state is free, busy, broken, unavailable or unknown. The column DEVICE has the \
         physical id, which rank tables and --device-ids use.",
        "A rank table is read only to find the servers for --ssh.",
    ],
    common_flags: "hosts hostfile ssh format",
    examples: "\
# Show the devices of this machine
ranktable devices
# Show the devices of four servers
ranktable devices --hosts 'node[1-4]'
# Show the devices of every server in the rank table
ranktable devices --ssh",
    exit_codes: "\
0  All servers answered
2  A server did not answer, its npu-smi failed, or the command could not do its work",
    manual: "devices.md",
};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    table: TableArg,
    #[command(flatten)]
    hosts: HostArgs,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    ssh: SshArgs,
}

/// The hosts to ask. An empty list means this machine.
fn hosts(args: &Args, context: &Context) -> Result<Vec<HostEntry>, CliError> {
    let hosts = args.hosts.entries()?;
    let is_table_named = args.table.source(context).origin == Origin::Named;
    if is_table_named && hosts.is_empty() && !args.ssh.ssh {
        return Err("`devices` uses a table only to find the servers to ask; pass --ssh too".into());
    }
    let needs_table = is_table_named || (args.ssh.ssh && hosts.is_empty());
    if !needs_table {
        return Ok(hosts);
    }
    let (table, _) = args.table.read(context)?.load(&ValidateOptions::default())?;
    let logins = logins_of(&table, &hosts)?;
    Ok(logins.into_iter().map(|name| HostEntry { name, slots: None }).collect())
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    let options = DevicesOptions {
        hosts: hosts(args, context)?,
        ssh: args.ssh.settings()?,
        ..DevicesOptions::default()
    };
    let servers = options.list(&context.process_env, &mut show_progress());
    match args.format {
        Format::Text => output::print(devices::text(&servers, Palette::stdout()))?,
        Format::Json => output::print_json(&devices::json(&servers))?,
    }
    for error in devices::by_message(&servers, |server| server.error.as_slice()) {
        output::error(error);
    }
    for warning in devices::by_message(&servers, |server| &server.warnings) {
        output::warning(warning);
    }
    Ok(if servers.iter().any(|server| server.error.is_some()) { 2 } else { 0 })
}
