//! `ranktable msrun`: msrun's command line as a [`JobSpec`].

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, ValueHint};

use super::launch::start;
use crate::cli::context::Context;
use crate::cli::flags::{self, Format};
use crate::cli::help::{Help, JOB};
use crate::cli::job::{CommonArgs, RunArgs};
use crate::cli::render::prefix::Prefix;
use crate::cli::{CliError, Status, output};
use crate::plan::Original;
use crate::spec::Shown;
use crate::text::count;
use crate::{JobSpec, Profile, RankId};

pub(in crate::cli) const HELP: Help = Help {
    description: "Put `ranktable` before the msrun command that you already have. Without \
                  `--join True`, the command returns when the workers have started, as msrun \
                  does.",
    details: &[
        "msrun calls a server a node, and a rank a worker. Most flags of `ranktable launch` work \
         too, and are listed below. Write all flags before the script: every word after the \
         script is passed to the script.",
        "--sim_level, --sim_rank_id and --bind_numa are not supported.",
    ],
    common_flags: "worker_num local_worker_num join hosts node_rank master_addr log_dir source \
                   dry-run",
    examples: "\
# Run 8 workers on this server, and wait for them
ranktable msrun --worker_num 8 --local_worker_num 8 --join True train.py
# Run on two servers from this terminal, with no --node_rank or --master_addr
ranktable msrun --hosts node1,node2 --worker_num 16 --join True train.py",
    exit_codes: super::launch::HELP.exit_codes,
    manual: "migrating.md",
};

const USUAL_WORKERS: NonZeroUsize = NonZeroUsize::new(8).unwrap();
/// The programs that msrun runs as they are. Any other first word is a script for `python`.
const PROGRAMS: [&str; 3] = ["python", "python3", "pytest"];
const RECOVERY_FEATURES: [&str; 6] = ["TTP:1", "UCE:1", "ARF:1", "TSP:1", "HCCE:1", "RSC:1"];

#[derive(clap::Args)]
#[command(args_override_self = true, infer_long_args = true, allow_negative_numbers = true)]
pub(in crate::cli) struct Args {
    /// The script and its arguments
    #[arg(value_name = "SCRIPT", required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    script: Vec<OsString>,
    #[command(flatten)]
    msrun: MsrunFlags,
    #[command(flatten)]
    common: CommonArgs,
    #[command(flatten)]
    run: RunArgs,
    /// The format of --dry-run and of refusals
    ///
    /// With json, a refusal is also printed as one line of JSON on standard error.
    #[arg(long, value_enum, default_value = "text", help_heading = JOB)]
    format: Format,
}

// Each flag has the id of `launch`'s flag with the same meaning, so that a job file's key finds it.
#[derive(clap::Args)]
#[command(next_help_heading = "The flags of msrun")]
struct MsrunFlags {
    /// The number of workers in the job [default: 8, or all devices of the hosts]
    #[arg(long = "worker_num", alias = "worker-num", value_name = "N")]
    worker_num: Option<NonZeroUsize>,
    /// The number of workers on this server [default: 8, or an equal share for each host]
    #[arg(long = "local_worker_num", aliases = ["local-worker-num", "devices"], value_name = "N")]
    devices: Option<NonZeroUsize>,
    /// The index of this server, from 0 [default: found automatically]
    ///
    /// The index comes from --hosts or from Slurm. Without an index, MindSpore's scheduler numbers
    /// the workers.
    #[arg(long = "node_rank", aliases = ["node-rank", "server-index"], value_name = "N")]
    server_index: Option<i64>,
    /// The address of MindSpore's scheduler [default: the first host, else 127.0.0.1]
    #[arg(long = "master_addr", alias = "master-addr", value_name = "ADDRESS")]
    master_addr: Option<String>,
    /// The port of MindSpore's scheduler [default: 8118; on one server, a free port]
    #[arg(long = "master_port", alias = "master-port", value_name = "PORT")]
    master_port: Option<u16>,
    /// Wait for the job, and show its output
    #[arg(long, value_name = "True|False", default_value = "False", action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    join: bool,
    /// The value of MS_TOPO_TIMEOUT
    #[arg(
        long = "cluster_time_out",
        alias = "cluster-time-out",
        value_name = "SECONDS",
        default_value = "600"
    )]
    cluster_time_out: i64,
    /// The folder for logs [default: the current folder]
    #[arg(long = "log_dir", alias = "log-dir", value_name = "DIR", value_hint = ValueHint::DirPath)]
    log_dir: Option<OsString>,
    /// The log of a worker is NAME_RANK.log. NAME can have {ip} and {hostname} [default: worker]
    #[arg(long = "worker_log_name", alias = "worker-log-name", value_name = "NAME")]
    worker_log_name: Option<String>,
    /// Show the output of only these workers. -1 means all workers
    #[arg(long = "tail_worker_log", alias = "tail-worker-log", value_name = "RANKS", default_value = "-1", value_parser = tailed)]
    tail_worker_log: Shown,
    /// True is the same as --bind-cpus [default: False]
    #[arg(long = "bind_core", alias = "bind-core", value_name = "True|False")]
    bind_core: Option<String>,
    /// The value of RANK_TABLE_FILE [default: not set]
    ///
    /// ranktable only passes this file to the workers. To take the servers of the job from a table,
    /// pass --table.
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
                format!("--worker_num is {all}, but this server alone would run {workers}"),
                format!("pass --local_worker_num {all}"),
            ));
        }
        spec.original = Some(Original::Msrun { workers: Some(all) });
        spec.devices = Some(local);
        spec.servers = NonZeroUsize::new(all.div_ceil(local.get()));
        if all > local.get() {
            spec.master_addr.get_or_insert_with(|| "127.0.0.1".to_owned());
        } else if spec.server_index.take().is_some_and(|index| index > 0) {
            output::warning("--node_rank has no effect, since all workers run on this server");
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
