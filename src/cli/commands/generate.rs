//! `ranktable gen`

use std::path::PathBuf;

use clap::ValueHint;

use crate::cli::context::Context;
use crate::cli::flags::{self, Ids};
use crate::cli::input::{DEFAULT_TABLE, read_file};
use crate::cli::output::{self, is_stdio, shown};
use crate::cli::{Refusal, Status};
use crate::text::count;
use crate::{Chip, ClusterSpec, HostEntry, PhysicalDeviceId, Subnet, Target, expand_hosts, parse_hostfile};

pub(super) const EXAMPLES: &str = "\
Examples:
  ranktable gen --servers 2 --devices 8                              an example cluster that runs on one machine
  ranktable gen --hosts 10.0.0.[1-4] --device-subnet 192.168.1.0/24  a planned cluster";

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The number of servers [default: as many as there are hosts]
    #[arg(long, aliases = ["servers_num", "nnodes"], value_name = "N")]
    servers: Option<usize>,
    /// Devices on each server [default: 8]
    #[arg(long, alias = "devices_num", value_name = "N")]
    devices: Option<usize>,
    /// Which devices, such as 0,1,4-7
    #[arg(long, value_name = "LIST", value_parser = flags::ids)]
    device_ids: Option<Ids>,
    /// The servers' addresses or names: A,B or node[01-16]
    #[arg(long, value_name = "LIST", num_args = 1..)]
    hosts: Vec<String>,
    /// A file with a host on each line, perhaps with slots=N
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with = "hosts")]
    hostfile: Option<PathBuf>,
    /// The devices' network. Several are dealt to a server's devices in turn; 10.1.0.100/24 starts at .100
    #[arg(long, value_name = "CIDR", value_delimiter = ',', num_args = 1..)]
    device_subnet: Vec<Subnet>,
    /// The chip: 910, 910B (A2), 910_93 (A3), 310P or 950
    #[arg(long)]
    chip: Option<Chip>,
    /// Where to write it, or - to print it
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath, default_value = DEFAULT_TABLE)]
    output: PathBuf,
    /// Replace a file that has other content
    #[arg(long)]
    force: bool,
}

pub(super) fn run(args: Args, _context: &Context) -> Status {
    let spec = ClusterSpec {
        servers: args.servers,
        hosts: hosts(&args)?,
        devices: args.devices,
        device_ids: args.device_ids.iter().flat_map(|ids| &ids.0).copied().map(PhysicalDeviceId).collect(),
        device_subnets: args.device_subnet.clone(),
        target: Target { chip: args.chip, ..Target::default() },
    };
    let table = crate::generate(&spec)?;
    output::save(&args.output, table.to_json().as_bytes(), args.force, None)?;
    if !is_stdio(&args.output) {
        let (servers, ranks) = (count(table.servers().len(), "server"), count(table.rank_count(), "rank"));
        output::say(format_args!("wrote {}: version {}, {servers}, {ranks}", shown(&args.output), table.form()));
    }
    let examples = match (spec.hosts.is_empty(), spec.device_subnets.is_empty()) {
        (true, true) => {
            "this is an example cluster that runs on one machine (hosts from 127.0.0.1, devices in 198.18.0.0/15)"
        }
        (false, true) => "the device addresses are examples (198.18.0.0/15), which real devices do not have",
        (true, false) => "the hosts are examples (from 127.0.0.1), which are all this machine",
        (false, false) => return Ok(0),
    };
    output::note(examples);
    output::note("for real addresses, run `ranktable gen` on a server, or pass --hosts and --device-subnet");
    Ok(0)
}

fn hosts(args: &Args) -> Result<Vec<HostEntry>, Refusal> {
    match &args.hostfile {
        Some(path) => {
            Ok(parse_hostfile(read_file(path, "the hostfile")?).map_err(|error| format!("{}: {error}", shown(path)))?)
        }
        None if args.hosts.is_empty() => Ok(Vec::new()),
        None => Ok(expand_hosts(&args.hosts.join(","))?),
    }
}
