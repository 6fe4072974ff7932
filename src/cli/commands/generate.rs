//! `ranktable gen`

use std::net::IpAddr;
use std::path::PathBuf;

use clap::ValueHint;

use crate::cli::context::Context;
use crate::cli::flags::{self, Ids};
use crate::cli::help::Help;
use crate::cli::input::read_file;
use crate::cli::product::ProductArgs;
use crate::cli::remote::{HostArgs, SshArgs, show_progress};
use crate::cli::{CliError, Status, output};
use crate::generate::{from_inventory, from_plan};
use crate::input::DEFAULT_TABLE;
use crate::text::{count, shown};
use crate::{
    ClusterSpec, DiscoverError, DiscoverOptions, Form, HostEntry, NewTable, PhysicalDeviceId,
    Subnet, expand_hosts,
};

pub(in crate::cli) const HELP: Help = Help {
    description: "With no flags, the command reads the devices and addresses of this machine. \
                  With --ssh, it reads each server. With --servers, or with --hosts but no \
                  --ssh, it plans a table and reads no server.",
    details: &[
        "`gen` never writes a table that `ranktable validate` rejects. A planned table has \
         example device addresses, unless you pass --device-subnet.",
    ],
    common_flags: "output ssh hosts servers devices device-subnet chip force",
    examples: "\
# Write rank_table.json from the real devices of 16 servers
ranktable gen --ssh --hosts 'node[01-16]'
# Write an example table that runs on one machine, with no NPU
ranktable gen --servers 2 --devices 8
# Write a table from the real devices of this machine
ranktable gen
# Plan a table for four servers
ranktable gen --hosts '10.0.0.[1-4]' --device-subnet 192.168.1.0/24
# Read a spreadsheet that has a row for each device
ranktable gen --inventory devices.csv",
    exit_codes: "\
0  The table was written
2  No table was written",
    manual: "tables.md",
};

const PLANNED: &str = "A planned or example cluster";
const REAL: &str = "Reading real servers";
const PLANNING: [&str; 4] = ["servers", "devices", "device_subnet", "super_pods"];

const SSH_HELP: &str = "Read the real devices of each server through ssh. The servers are those of \
                        --hosts, else of the Slurm allocation";

#[derive(clap::Args)]
#[command(mut_arg("ssh", |arg| arg.help(SSH_HELP).long_help(None)))]
pub(in crate::cli) struct Args {
    /// Write the table to this file. - means standard output
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath, default_value = DEFAULT_TABLE)]
    output: PathBuf,
    /// The version of the table [default: 1.2 on 910_93, 2.0 on 950, else 1.0]
    #[arg(long, value_name = "VERSION", value_parser = flags::form(&[Form::V1_0, Form::V1_2, Form::V2_0]))]
    table_version: Option<Form>,
    #[command(flatten)]
    product: ProductArgs,
    #[command(flatten)]
    hosts: HostArgs,
    /// The physical ids of the devices to use on each server, such as 0,1,4-7 [default: all]
    #[arg(long, value_name = "LIST", value_parser = flags::ids)]
    device_ids: Option<Ids>,
    /// Read the devices from a spreadsheet that is saved as CSV
    ///
    /// The spreadsheet has a row for each device. Its columns have the names of the table's fields,
    /// such as server_id, device_id and device_ip.
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with_all = PLANNING)]
    #[arg(conflicts_with_all = ["hosts", "hostfile", "device_ids", "ssh", "host_ip", "interface", "container_ip"])]
    inventory: Option<PathBuf>,

    /// The number of servers to plan [default: the number of hosts, else 1]
    #[arg(long, aliases = ["servers_num", "nnodes"], value_name = "N", conflicts_with = "ssh", help_heading = PLANNED)]
    servers: Option<usize>,
    /// The number of devices to plan on each server [default: 8]
    #[arg(long, alias = "devices_num", value_name = "N", conflicts_with = "ssh", help_heading = PLANNED)]
    devices: Option<usize>,
    /// The subnet for the device addresses, such as 192.168.1.0/24 [default: example addresses]
    ///
    /// With several subnets, the devices of a server use the subnets in turn. With 10.1.0.100/24,
    /// the addresses start at 10.1.0.100.
    #[arg(long, value_name = "CIDR", value_delimiter = ',', num_args = 1.., conflicts_with = "ssh", help_heading = PLANNED)]
    device_subnet: Vec<Subnet>,
    /// The number of super pods, for version 1.2 [default: one for every 48 servers]
    #[arg(long, value_name = "N", conflicts_with = "ssh", help_heading = PLANNED)]
    super_pods: Option<usize>,

    /// The address of this machine, if it has several addresses [default: found automatically]
    #[arg(long, alias = "server_ip", value_name = "ADDRESS", conflicts_with_all = PLANNING, help_heading = REAL)]
    #[arg(conflicts_with_all = ["hosts", "hostfile", "ssh"])]
    host_ip: Option<IpAddr>,
    /// The network interface that has the address of the server [default: found automatically]
    #[arg(long, value_name = "NAME", conflicts_with = "host_ip", conflicts_with_all = PLANNING, help_heading = REAL)]
    interface: Option<String>,
    /// The address of this container, for MindIE [default: the address of the server]
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = PLANNING, help_heading = REAL)]
    #[arg(conflicts_with_all = ["hosts", "hostfile", "ssh"])]
    container_ip: Option<IpAddr>,
    #[command(flatten)]
    ssh: SshArgs,
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    let hosts = args.hosts.entries()?;
    let target = args.product.target(args.table_version);
    let device_ids: Vec<_> =
        args.device_ids.iter().flat_map(|ids| &ids.0).copied().map(PhysicalDeviceId).collect();
    let is_planned = args.servers.or(args.devices).or(args.super_pods).is_some()
        || !args.device_subnet.is_empty()
        || !hosts.is_empty();
    let reads_machines = args.inventory.is_none() && (args.ssh.ssh || !is_planned);
    if args.ssh.container.is_some() && !reads_machines {
        return Err("--container has no effect when no server is read; pass --ssh too".into());
    }
    let new = match &args.inventory {
        Some(path) => from_inventory(read_file(path, "the inventory")?, target)
            .map_err(|error| format!("{}: {error}", shown(path)))?,
        None if is_planned && !args.ssh.ssh => from_plan(&ClusterSpec {
            servers: args.servers,
            hosts,
            devices: args.devices,
            device_ids,
            device_subnets: args.device_subnet.clone(),
            super_pods: args.super_pods,
            target,
        })?,
        None => discover(&DiscoverOptions {
            hosts: if args.ssh.ssh && hosts.is_empty() { slurm_hosts(context)? } else { hosts },
            ssh: args.ssh.settings()?,
            machine: context.process_env.machine.clone(),
            host_ip: args.host_ip,
            interface: args.interface.clone(),
            container_ip: args.container_ip,
            device_ids,
            target,
        })?,
    };
    // A note already says that the addresses are examples, so the warning is left out.
    let is_example = is_planned && !args.ssh.ssh && args.device_subnet.is_empty();
    args.product.save(&new, &args.output, is_example.then_some("example-address"))?;
    Ok(0)
}

fn slurm_hosts(context: &Context) -> Result<Vec<HostEntry>, CliError> {
    let list = context.variable("SLURM_JOB_NODELIST");
    let list = list.ok_or("--ssh needs --hosts or --hostfile, or a Slurm allocation")?;
    let hosts = expand_hosts(&list.to_string_lossy())?;
    output::note(format_args!(
        "reading the {} of the Slurm allocation",
        count(hosts.len(), "host")
    ));
    Ok(hosts)
}

fn discover(options: &DiscoverOptions) -> Result<NewTable, DiscoverError> {
    let result = options.discover(&mut show_progress());
    if let Err(DiscoverError::Unanswered { failures, .. }) = &result {
        for failure in failures {
            output::error(failure);
        }
    }
    result
}
