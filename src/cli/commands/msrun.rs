//! `ranktable msrun`: msrun's command line as a [`JobSpec`].

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, ValueHint};

use super::launch::start;
use crate::cli::context::Context;
use crate::cli::flags::{self, Format};
use crate::cli::job::{CommonArgs, RunArgs};
use crate::cli::render::prefix::Prefix;
use crate::cli::{CliError, Status, output};
use crate::plan::Original;
use crate::spec::Shown;
use crate::text::count;
use crate::{JobSpec, Profile, RankId};

pub(super) const EXAMPLES: &str = "\
Examples:
  # As with msrun
  ranktable msrun --worker_num 8 --local_worker_num 8 --join True train.py
  # Two nodes from this terminal, with no --node_rank and no --master_addr
  ranktable msrun --hosts node1,node2 --worker_num 16 --join True train.py

Without `--join True` it returns once the workers have started, as msrun does. The flags of \
`launch` work too.";

const USUAL_WORKERS: NonZeroUsize = NonZeroUsize::new(8).unwrap();
/// The programs that msrun runs as they are. Any other first word is a script for `python`.
const PROGRAMS: [&str; 3] = ["python", "python3", "pytest"];
const RECOVERY_FEATURES: [&str; 6] = ["TTP:1", "UCE:1", "ARF:1", "TSP:1", "HCCE:1", "RSC:1"];

#[derive(clap::Args)]
#[command(args_override_self = true, infer_long_args = true, allow_negative_numbers = true)]
pub(in crate::cli) struct Args {
    /// The script, and its arguments
    #[arg(value_name = "SCRIPT", required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    script: Vec<OsString>,
    #[command(flatten)]
    msrun: MsrunFlags,
    #[command(flatten)]
    common: CommonArgs,
    #[command(flatten)]
    run: RunArgs,
    /// How --dry-run prints the plan
    #[arg(long, value_enum, default_value = "text", help_heading = "Running and ending")]
    format: Format,
}

// Each flag has the id of `launch`'s flag with the same meaning, so that a job file's key finds it.
#[derive(clap::Args)]
#[command(next_help_heading = "msrun's own")]
struct MsrunFlags {
    /// Workers in the whole job [default: 8, or all that the hosts have]
    #[arg(long = "worker_num", alias = "worker-num", value_name = "N")]
    worker_num: Option<NonZeroUsize>,
    /// Workers on this node [default: 8, or an equal share for each host]
    #[arg(long = "local_worker_num", aliases = ["local-worker-num", "devices"], value_name = "N")]
    devices: Option<NonZeroUsize>,
    /// This node's index [default: from --hosts or Slurm; else the scheduler numbers the workers]
    #[arg(long = "node_rank", aliases = ["node-rank", "server-index"], value_name = "N")]
    server_index: Option<i64>,
    /// Where the scheduler runs [default: the first host, else 127.0.0.1]
    #[arg(long = "master_addr", alias = "master-addr", value_name = "ADDRESS")]
    master_addr: Option<String>,
    /// The scheduler's port [default: 8118, or on one node a free one]
    #[arg(long = "master_port", alias = "master-port", value_name = "PORT")]
    master_port: Option<u16>,
    /// Wait for the job, and show its output
    #[arg(long, value_name = "True|False", default_value = "False", action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    join: bool,
    /// Sets MS_TOPO_TIMEOUT
    #[arg(
        long = "cluster_time_out",
        alias = "cluster-time-out",
        value_name = "SECONDS",
        default_value = "600"
    )]
    cluster_time_out: i64,
    /// The folder for logs [default: the current one]
    #[arg(long = "log_dir", alias = "log-dir", value_name = "DIR", value_hint = ValueHint::DirPath)]
    log_dir: Option<OsString>,
    /// A worker's log is NAME_RANK.log. {ip} and {hostname} are filled in [default: worker]
    #[arg(long = "worker_log_name", alias = "worker-log-name", value_name = "NAME")]
    worker_log_name: Option<String>,
    /// Show only these workers' output, or with -1 that of all
    #[arg(long = "tail_worker_log", alias = "tail-worker-log", value_name = "RANKS", default_value = "-1", value_parser = tailed)]
    tail_worker_log: Shown,
    /// As --bind-cpus
    #[arg(long = "bind_core", alias = "bind-core", value_name = "True|False")]
    bind_core: Option<String>,
    /// Sets RANK_TABLE_FILE. To take the job's servers from a table, pass --table
    #[arg(long = "rank_table_file", alias = "rank-table-file", value_name = "FILE", value_hint = ValueHint::FilePath)]
    rank_table_file: Option<OsString>,
    #[arg(long = "bind_numa", alias = "bind-numa", hide = true)]
    bind_numa: Option<String>,
    #[arg(long = "sim_level", alias = "sim-level", hide = true)]
    sim_level: Option<i64>,
    #[arg(long = "sim_rank_id", alias = "sim-rank-id", hide = true)]
    sim_rank_id: Option<i64>,
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    let msrun = &args.msrun;
    msrun.refuse_simulation(context)?;
    warn_of_recovery(context);
    let mut spec = args.run.add_to(args.common.spec(context)?)?;
    spec.profile = Profile::MindsporeDynamic;
    spec.original = Some(Original::Msrun { workers: None });
    spec.no_table = spec.table.is_none();
    spec.detach |= !msrun.join;
    spec.bind_cpus |= msrun.binds_cores()?;
    spec.command = flags::as_argparse_passes(&args.script);
    if !PROGRAMS.iter().any(|program| spec.command[0] == *program) {
        spec.command.insert(0, "python".into());
    }
    msrun.set_shape(&mut spec)?;
    msrun.set_variables(&mut spec);
    msrun.set_logs(&mut spec);
    if args.run.show.is_none() {
        spec.show = msrun.tail_worker_log.clone();
    }
    start(&spec, &args.run, args.format, Prefix::Template(String::new()), context)
}

/// With one of these features, msrun hands its workers to MindCluster's taskd.
fn warn_of_recovery(context: &Context) {
    let Some(features) = context.variable("MS_ENABLE_TFT") else { return };
    let features = features.to_string_lossy();
    if let Some(feature) = RECOVERY_FEATURES.iter().find(|feature| features.contains(**feature)) {
        output::warning(format_args!(
            "$MS_ENABLE_TFT has {feature}, but MindCluster's taskd cannot restart these workers; run \
             msrun itself for that, or pass --max-restarts"
        ));
    }
}

impl MsrunFlags {
    fn refuse_simulation(&self, context: &Context) -> Result<(), CliError> {
        let name = if self.sim_level.is_some() {
            "--sim_level"
        } else if self.sim_rank_id.is_some_and(|rank| rank >= 0) {
            "--sim_rank_id"
        } else if context.variable("MS_SIMULATION_LEVEL").is_some() {
            "$MS_SIMULATION_LEVEL"
        } else {
            return Ok(());
        };
        Err(CliError::new(
            format!("{name} simulates a job, which is not supported"),
            "run msrun itself for that",
        ))
    }

    fn binds_cores(&self) -> Result<bool, CliError> {
        if self.bind_numa.as_ref().is_some_and(|value| !value.eq_ignore_ascii_case("false")) {
            return Err(CliError::new(
                "--bind_numa is not supported",
                "--bind_core True pins each worker near its NPU",
            ));
        }
        match self.bind_core.as_deref().map(str::to_ascii_lowercase).as_deref() {
            None | Some("false") => Ok(false),
            Some("true") => Ok(true),
            Some(_) => Err(CliError::new(
                "--bind_core takes only True or False here",
                "True pins each worker near its NPU",
            )),
        }
    }

    fn set_shape(&self, spec: &mut JobSpec) -> Result<(), CliError> {
        spec.master_addr = self.master_addr.clone();
        spec.master_port = self.master_port;
        spec.server_index = self.server_index.and_then(|index| index.try_into().ok());
        spec.devices = self.devices;
        if spec.table.is_some() || spec.is_cluster() {
            spec.ranks = self.worker_num;
            let has_slots = spec.hosts.iter().any(|host| host.slots.is_some());
            if self.devices.is_none() && !has_slots {
                let is_own_container =
                    spec.container.is_some() && !spec.ssh && spec.hosts.is_empty();
                let hosts = if is_own_container { 1 } else { spec.hosts.len() };
                let share = self.worker_num.and_then(|all| all.get().checked_div(hosts));
                spec.devices = share.and_then(NonZeroUsize::new);
            }
            return Ok(());
        }
        let all = self.worker_num.unwrap_or(USUAL_WORKERS).get();
        let local = self.devices.unwrap_or(USUAL_WORKERS);
        if all < local.get() {
            let workers = count(local.get(), "worker");
            return Err(CliError::new(
                format!("--worker_num is {all}, but this node alone is to have {workers}"),
                format!("pass --local_worker_num {all}"),
            ));
        }
        spec.original = Some(Original::Msrun { workers: Some(all) });
        spec.devices = Some(local);
        spec.servers = NonZeroUsize::new(all.div_ceil(local.get()));
        if all > local.get() {
            spec.master_addr.get_or_insert_with(|| "127.0.0.1".to_owned());
        } else if spec.server_index.take().is_some_and(|index| index > 0) {
            output::warning("--node_rank has no effect, since all workers run on this node");
        }
        Ok(())
    }

    /// Puts msrun's variables before the user's own, so that the user's win.
    fn set_variables(&self, spec: &mut JobSpec) {
        spec.env
            .insert(0, ("MS_TOPO_TIMEOUT".to_owned(), self.cluster_time_out.to_string().into()));
        if let Some(path) = self.rank_table_file.clone().filter(|path| !path.is_empty()) {
            spec.env.insert(0, ("RANK_TABLE_FILE".to_owned(), path));
        }
    }

    fn set_logs(&self, spec: &mut JobSpec) {
        let folder = self.log_dir.clone().filter(|folder| !folder.is_empty());
        spec.log_dir = Some(folder.map_or(".".into(), PathBuf::from));
        let name = self.worker_log_name.as_deref().filter(|name| !name.is_empty());
        let name = name
            .unwrap_or("worker")
            .replace("{ip}", "@HOST_IP@")
            .replace("{hostname}", "@HOST_NAME@");
        spec.log_name.get_or_insert_with(|| format!("{name}_@RANK_ID@.log").into());
    }
}

fn tailed(text: &str) -> Result<Shown, String> {
    if text == "-1" {
        return Ok(Shown::EveryRank);
    }
    Ok(Shown::Ranks(flags::ids(text)?.0.into_iter().map(RankId).collect()))
}
