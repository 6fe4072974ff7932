//! `ranktable gen`

use std::net::IpAddr;
use std::path::PathBuf;

use clap::ValueHint;

use crate::cli::context::Context;
use crate::cli::flags::{self, Ids};
use crate::cli::input::read_file;
use crate::cli::output;
use crate::cli::product::ProductArgs;
use crate::cli::remote::{HostArgs, SshArgs, report_failures};
use crate::cli::{Refusal, Status};
use crate::generate::{from_inventory, from_plan, from_surveys};
use crate::host::{Survey, SurveyOptions};
use crate::input::DEFAULT_TABLE;
use crate::job::link::protocol::{Reply, Request};
use crate::text::{count, shown};
use crate::{ClusterSpec, Form, HostEntry, PhysicalDeviceId, Subnet, expand_hosts};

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
    let (hosts, target) = (args.hosts.entries()?, args.product.target(args.table_version));
    let device_ids: Vec<_> =
        args.device_ids.iter().flat_map(|ids| &ids.0).copied().map(PhysicalDeviceId).collect();
    let is_planned = args.servers.or(args.devices).or(args.super_pods).is_some()
        || !args.device_subnet.is_empty()
        || !hosts.is_empty();
    let survey = SurveyOptions {
        host_ip: args.host_ip,
        interface: args.interface.clone(),
        chip: target.chip,
        device_ids,
    };
    let new = match &args.inventory {
        Some(path) => from_inventory(read_file(path, "the inventory")?, target)
            .map_err(|error| format!("{}: {error}", shown(path)))?,
        None if args.ssh.ssh => {
            from_surveys(&survey_all(args, hosts, &survey, context)?, None, target)?
        }
        None if is_planned => from_plan(&ClusterSpec {
            servers: args.servers,
            hosts,
            devices: args.devices,
            device_ids: survey.device_ids,
            device_subnets: args.device_subnet.clone(),
            super_pods: args.super_pods,
            target,
        })?,
        None => from_surveys(
            &[context.surroundings.machine.survey(&survey)?],
            args.container_ip.map(|address| address.to_string()),
            target,
        )?,
    };
    // A note says so if they are examples of ours.
    let is_example = is_planned && !args.ssh.ssh && args.device_subnet.is_empty();
    args.product.save(&new, &args.output, is_example.then_some("example-address"))?;
    Ok(0)
}

fn survey_all(
    args: &Args,
    mut hosts: Vec<HostEntry>,
    options: &SurveyOptions,
    context: &Context,
) -> Result<Vec<Survey>, Refusal> {
    if hosts.is_empty() {
        let allocation = context
            .variable("SLURM_JOB_NODELIST")
            .ok_or("--ssh needs --hosts or --hostfile, or a Slurm allocation")?;
        hosts = expand_hosts(&allocation.to_string_lossy())?;
        output::note(format_args!(
            "reading the {} of the Slurm allocation",
            count(hosts.len(), "host")
        ));
    }
    let names: Vec<String> = hosts.iter().map(|host| host.name.clone()).collect();
    let request = |index: usize| Request::Survey {
        options: options.clone(),
        host: hosts[index].host().to_owned(),
    };
    let answers = args.ssh.ask(&names, request, |reply| {
        if let Reply::Survey(survey) = reply { Some(survey) } else { None }
    })?;
    match report_failures(&names, answers) {
        (mut surveys, true) => {
            if options.device_ids.is_empty() {
                for (host, survey) in hosts.iter().zip(&mut surveys) {
                    keep_slots(host, survey)?;
                }
            }
            Ok(surveys)
        }
        (surveys, false) => Err(format!(
            "{} of {} could not be read, so no table was written",
            names.len() - surveys.len(),
            count(names.len(), "host")
        )
        .into()),
    }
}

fn keep_slots(host: &HostEntry, survey: &mut Survey) -> Result<(), Refusal> {
    let present = survey.devices.len();
    let slots = host.slots.unwrap_or(present);
    if slots > present {
        let (name, devices) = (&host.name, count(present, "device"));
        return Err(format!("the hostfile gives {name} slots={slots}, but it has {devices}").into());
    }
    survey.devices.truncate(slots);
    Ok(())
}
