//! `ranktable gen`

use std::net::IpAddr;
use std::path::PathBuf;

use clap::ValueHint;

use crate::cli::context::Context;
use crate::cli::flags::{self, Ids};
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

pub(super) const EXAMPLES: &str = "\
Examples:
  # This machine's real devices and addresses
  ranktable gen
  # Those of each host
  ranktable gen --ssh --hosts 'node[01-16]'
  # An example cluster that runs on one machine
  ranktable gen --servers 2 --devices 8
  # A planned cluster
  ranktable gen --hosts '10.0.0.[1-4]' --device-subnet 192.168.1.0/24
  # From a spreadsheet, a row for each device
  ranktable gen --inventory devices.csv";

const PLANNED: &str = "A planned or example cluster";
const REAL: &str = "Real machines";
const PLANNING: [&str; 4] = ["servers", "devices", "device_subnet", "super_pods"];

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Where to write it, or - to print it
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath, default_value = DEFAULT_TABLE)]
    output: PathBuf,
    /// The version [default: 1.2 on 910_93, 2.0 on 950, else 1.0]
    #[arg(long, value_name = "VERSION", value_parser = flags::form(&[Form::V1_0, Form::V1_2, Form::V2_0]))]
    table_version: Option<Form>,
    #[command(flatten)]
    product: ProductArgs,
    #[command(flatten)]
    hosts: HostArgs,
    /// Which devices of each server, such as 0,1,4-7
    #[arg(long, value_name = "LIST", value_parser = flags::ids)]
    device_ids: Option<Ids>,
    /// A spreadsheet saved as CSV, with columns named like the table's fields
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with_all = PLANNING)]
    #[arg(conflicts_with_all = ["hosts", "hostfile", "device_ids", "ssh", "host_ip", "interface", "container_ip"])]
    inventory: Option<PathBuf>,

    /// The number of servers [default: as many as there are hosts]
    #[arg(long, aliases = ["servers_num", "nnodes"], value_name = "N", conflicts_with = "ssh", help_heading = PLANNED)]
    servers: Option<usize>,
    /// Devices on each server [default: 8]
    #[arg(long, alias = "devices_num", value_name = "N", conflicts_with = "ssh", help_heading = PLANNED)]
    devices: Option<usize>,
    /// The devices' network. Several are dealt to a server's devices in turn; 10.1.0.100/24 starts
    /// at .100
    #[arg(long, value_name = "CIDR", value_delimiter = ',', num_args = 1.., conflicts_with = "ssh", help_heading = PLANNED)]
    device_subnet: Vec<Subnet>,
    /// In version 1.2, the number of super pods [default: one for every 48 servers]
    #[arg(long, value_name = "N", conflicts_with = "ssh", help_heading = PLANNED)]
    super_pods: Option<usize>,

    /// This machine's address, where it has several
    #[arg(long, alias = "server_ip", value_name = "ADDRESS", conflicts_with_all = PLANNING, help_heading = REAL)]
    #[arg(conflicts_with_all = ["hosts", "hostfile", "ssh"])]
    host_ip: Option<IpAddr>,
    /// The network interface that has the host's address
    #[arg(long, value_name = "NAME", conflicts_with = "host_ip", conflicts_with_all = PLANNING, help_heading = REAL)]
    interface: Option<String>,
    /// This container's address, for MindIE [default: the host's]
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
        return Err("--container has no effect where no machine is read; pass --ssh too".into());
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
