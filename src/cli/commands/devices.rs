//! `ranktable devices`

use crate::cli::context::Context;
use crate::cli::flags::Format;
use crate::cli::input::TableArg;
use crate::cli::output::{self, Palette};
use crate::cli::remote::{HostArgs, SshArgs, show_progress};
use crate::cli::render::devices;
use crate::cli::{CliError, Status};
use crate::input::Origin;
use crate::remote::logins_of;
use crate::{DevicesOptions, HostEntry, ValidateOptions};

pub(super) const EXAMPLES: &str = "\
Examples:
  # This machine
  ranktable devices
  # Four servers
  ranktable devices --hosts 'node[1-4]'
  # Every server of the table
  ranktable devices --ssh

It exits 2 if a server did not answer, or its npu-smi failed.";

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
        return Err("the table lists the servers to ask; pass --ssh too".into());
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
