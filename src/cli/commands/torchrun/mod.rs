//! `ranktable torchrun`: torchrun's command line as a [`JobSpec`].

mod meeting;
pub(in crate::cli) mod modules;
mod streams;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueHint;
use clap::builder::BoolishValueParser;

use self::meeting::STATIC;
use self::streams::{Streams, streams};
use super::launch::start;
use crate::cli::context::Context;
use crate::cli::flags::{self, Format, Ids};
use crate::cli::help::{Help, JOB};
use crate::cli::job::{CommonArgs, RunArgs};
use crate::cli::{CliError, Status, output};
use crate::plan::{Original, WhichPython};
use crate::{JobSpec, Profile};

pub(in crate::cli) const HELP: Help = Help {
    description: "Put `ranktable` before the torchrun command that you already have. The script \
                  runs as under torchrun. ranktable also keeps a log for each rank, and shows \
                  the cause of a failure.",
    details: &[
        "torchrun calls a server a node. ranktable reads the PET_* variables as torchrun does. \
         Most flags of `ranktable launch` work too, and are listed below. Write all flags before \
         the script: every word after the script is passed to the script.",
        "The flags that tune torchrun's agent, such as --monitor-interval and --rdzv-conf, have \
         no effect and print a warning. --numa-binding and --virtual-local-rank are refused.",
    ],
    common_flags: "nproc-per-node hosts nnodes node-rank master-addr master-port source detach \
                   max-restarts dry-run",
    examples: "\
# Run 8 ranks on this server
ranktable torchrun --nproc_per_node 8 train.py --lr 1e-4
# Run on four servers from this terminal, with no --node_rank or --master_addr
ranktable torchrun --hosts 'node[1-4]' --nproc_per_node 8 train.py
# Run in the background, and restart after a failure
ranktable torchrun --detach --max-restarts 3 --nproc_per_node 8 train.py",
    exit_codes: super::launch::HELP.exit_codes,
    manual: "migrating.md",
};

#[derive(clap::Args)]
#[command(args_override_self = true, infer_long_args = true)]
#[command(mut_arg("max_restarts", |arg| arg.env("PET_MAX_RESTARTS").hide_env(true)))]
pub(in crate::cli) struct Args {
    /// The script and its arguments
    #[arg(value_name = "SCRIPT", required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    script: Vec<OsString>,
    #[command(flatten)]
    torchrun: TorchrunFlags,
    #[command(flatten)]
    ignored: IgnoredFlags,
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
#[command(next_help_heading = "The flags of torchrun")]
struct TorchrunFlags {
    /// The number of servers [default: 1, or the number of hosts]
    #[arg(long = "nnodes", alias = "servers", env = "PET_NNODES", value_name = "N", value_parser = node_count)]
    servers: Option<NonZeroUsize>,
    /// The number of ranks on each server, or auto, npu or cpu [default: 1]
    ///
    /// npu starts a rank for each NPU, and cpu a rank for each CPU core. auto means npu if the
    /// server has NPUs, and else cpu.
    #[arg(long = "nproc-per-node", aliases = ["nproc_per_node", "devices"], env = "PET_NPROC_PER_NODE", value_name = "N", value_parser = rank_count)]
    devices: Option<RankCount>,
    /// The index of this server, from 0 [default: found automatically]
    #[arg(long = "node-rank", aliases = ["node_rank", "server-index"], env = "PET_NODE_RANK", value_name = "N")]
    server_index: Option<usize>,
    /// The address of server 0 [default: the first host, else 127.0.0.1]
    #[arg(long, alias = "master_addr", env = "PET_MASTER_ADDR", value_name = "ADDRESS")]
    master_addr: Option<String>,
    /// The master port [default: 29500; on one server, a free port]
    #[arg(long, alias = "master_port", env = "PET_MASTER_PORT", value_name = "PORT")]
    master_port: Option<u16>,
    /// The address of this server [default: found automatically]
    #[arg(long, alias = "local_addr", env = "PET_LOCAL_ADDR", value_name = "ADDRESS")]
    local_addr: Option<String>,
    /// Run on one server, with a free master port
    #[arg(long, env = "PET_STANDALONE", value_parser = BoolishValueParser::new())]
    standalone: bool,
    /// The rendezvous backend: static or c10d. With both, the number of servers is fixed
    #[arg(long, alias = "rdzv_backend", env = "PET_RDZV_BACKEND", value_name = "NAME", default_value = STATIC)]
    rdzv_backend: String,
    /// The master address and port [default: from --master-addr and --master-port]
    ///
    /// This flag overrides those two flags. If you write only HOST, the port is 29400.
    #[arg(long, alias = "rdzv_endpoint", env = "PET_RDZV_ENDPOINT", value_name = "HOST:PORT")]
    rdzv_endpoint: Option<String>,
    /// The value of TORCHELASTIC_RUN_ID [default: as under torchrun]
    #[arg(long, alias = "rdzv_id", env = "PET_RDZV_ID", value_name = "ID")]
    rdzv_id: Option<String>,
    /// The value of ROLE_NAME
    #[arg(long = "role", env = "PET_ROLE", value_name = "NAME", default_value = "default")]
    role_name: String,
    /// Run the script as a module, as `python -m` does
    #[arg(short, long, env = "PET_MODULE", value_parser = BoolishValueParser::new())]
    module: bool,
    /// Run the script as a program, without Python
    #[arg(long, alias = "no_python", env = "PET_NO_PYTHON", value_parser = BoolishValueParser::new())]
    no_python: bool,
    /// Run the script in Python, and ignore --no-python and --module
    #[arg(long, alias = "run_path", env = "PET_RUN_PATH", value_parser = BoolishValueParser::new())]
    run_path: bool,
    /// Do not pass --local-rank to the script. The script reads $LOCAL_RANK
    // torchrun never passes it, and has no such flag. A command line with the flag is accepted.
    #[arg(long, alias = "use_env", hide = true)]
    use_env: bool,
    /// The folder for logs [default: logs/<JOB_ID>]
    #[arg(long, alias = "log_dir", env = "PET_LOG_DIR", value_name = "DIR", value_hint = ValueHint::DirPath)]
    log_dir: Option<PathBuf>,
    /// The streams that go only to the logs [default: 0]
    ///
    /// 0 is no stream, 1 is standard output, 2 is standard error, and 3 is both. To choose for each
    /// local rank, write a list such as 0:3,1:2.
    #[arg(short, long, env = "PET_REDIRECTS", value_name = "STREAMS", value_parser = streams)]
    redirects: Option<Streams>,
    /// The streams that are shown with a prefix for each rank. Write them as for --redirects
    /// [default: 0]
    #[arg(short, long, env = "PET_TEE", value_name = "STREAMS", value_parser = streams)]
    tee: Option<Streams>,
    /// The prefix for --tee [default: `[${role_name}${local_rank}]:`]
    ///
    /// The prefix can have ${rank}, ${local_rank}, ${role_name} and ${hostname}.
    #[arg(
        long,
        alias = "log_line_prefix_template",
        env = "PET_LOG_LINE_PREFIX_TEMPLATE",
        value_name = "TEXT"
    )]
    log_line_prefix_template: Option<String>,
    /// Show the output of only these local ranks [default: all]
    #[arg(long, alias = "local_ranks_filter", env = "PET_LOCAL_RANKS_FILTER", value_name = "RANKS", value_parser = flags::ids)]
    local_ranks_filter: Option<Ids>,
    /// The same as --grace [default: the value of --grace]
    #[arg(long, alias = "shutdown_timeout", env = "PET_SHUTDOWN_TIMEOUT", value_name = "SECONDS", value_parser = flags::seconds)]
    shutdown_timeout: Option<Duration>,
}

// These flags tune torchrun's agent, and ranktable has no such agent.
#[derive(clap::Args)]
struct IgnoredFlags {
    #[arg(long, alias = "rdzv_conf", env = "PET_RDZV_CONF", hide = true)]
    rdzv_conf: Option<String>,
    #[arg(long, alias = "monitor_interval", env = "PET_MONITOR_INTERVAL", hide = true)]
    monitor_interval: Option<String>,
    #[arg(long, alias = "start_method", env = "PET_START_METHOD", hide = true)]
    start_method: Option<String>,
    #[arg(long, alias = "event_log_handler", env = "PET_EVENT_LOG_HANDLER", hide = true)]
    event_log_handler: Option<String>,
    #[arg(long, alias = "exit_barrier_timeout", env = "PET_EXIT_BARRIER_TIMEOUT", hide = true)]
    exit_barrier_timeout: Option<String>,
    #[arg(long, alias = "signals_to_handle", env = "PET_SIGNALS_TO_HANDLE", hide = true)]
    signals_to_handle: Option<String>,
    #[arg(long, alias = "logs_specs", hide = true)]
    logs_specs: Option<String>,
    #[arg(
        long,
        alias = "duplicate_stdout_filters",
        env = "PET_DUPLICATE_STDOUT_FILTERS",
        hide = true
    )]
    duplicate_stdout_filters: Option<String>,
    #[arg(
        long,
        alias = "duplicate_stderr_filters",
        env = "PET_DUPLICATE_STDERR_FILTERS",
        hide = true
    )]
    duplicate_stderr_filters: Option<String>,
    #[arg(long, alias = "numa_binding", hide = true)]
    numa_binding: Option<String>,
    #[arg(long, alias = "virtual_local_rank", env = "PET_VIRTUAL_LOCAL_RANK", value_parser = BoolishValueParser::new(), hide = true)]
    virtual_local_rank: bool,
}

#[derive(Clone, Copy)]
enum RankCount {
    Fixed(NonZeroUsize),
    Npus,
    Cpus,
    /// One rank for each NPU, or for each CPU if there is no NPU.
    Auto,
}

/// How a rank learns its index on its node.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LocalRank {
    Variable,
    /// From the script's first argument, and from the variable too.
    Argument,
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    launch(args, WhichPython::OfTorchrun, LocalRank::Variable, context)
}

fn launch(args: &Args, python: WhichPython, local_rank: LocalRank, context: &Context) -> Status {
    args.ignored.check()?;
    let torchrun = &args.torchrun;
    let mut spec = args.run.add_to(args.common.spec(context)?)?;
    spec.profile = Profile::Torch;
    spec.no_table = spec.table.is_none();
    spec.servers = torchrun.servers;
    spec.server_index = torchrun.server_index;
    spec.log_dir = torchrun.log_dir.clone().or_else(|| context.spare_log_dir(&spec));
    spec.grace = torchrun.shutdown_timeout.unwrap_or(spec.grace);
    torchrun.set_ranks(&mut spec, context);
    torchrun.set_master(&mut spec)?;
    torchrun.set_command(&mut spec, &args.script, python, local_rank)?;
    if args.run.show.is_none() {
        spec.show = torchrun.shown(spec.devices);
    }
    start(&spec, &args.run, args.format, torchrun.prefix(context), context)
}

impl TorchrunFlags {
    fn set_ranks(&self, spec: &mut JobSpec, context: &Context) {
        let host = || context.process_env.machine.host();
        let has_slots = spec.hosts.iter().any(|host| host.slots.is_some());
        spec.devices = match self.devices {
            Some(RankCount::Fixed(count)) => Some(count),
            Some(RankCount::Auto) if spec.is_cluster() || !host().devices().is_empty() => None,
            Some(RankCount::Npus) => None,
            Some(RankCount::Cpus | RankCount::Auto) => {
                spec.allow.push("device-present".to_owned());
                NonZeroUsize::new(host().cpus.len())
            }
            None if has_slots || spec.table.is_some() || spec.device_ids.is_some() => None,
            None => Some(NonZeroUsize::MIN),
        };
    }

    fn set_command(
        &self,
        spec: &mut JobSpec,
        script: &[OsString],
        python: WhichPython,
        local_rank: LocalRank,
    ) -> Result<(), CliError> {
        let interpreter: &[&str] = match (self.run_path, self.no_python, self.module) {
            (false, true, true) => {
                return Err(CliError::new("--module needs Python", "leave out --no-python"));
            }
            (false, true, false) => &[],
            (false, false, true) => &["python3", "-u", "-m"],
            _ => &["python3", "-u"],
        };
        spec.command = interpreter.iter().map(OsString::from).collect();
        spec.command.extend(flags::as_argparse_passes(script));
        let passes_local_rank = local_rank == LocalRank::Argument;
        if passes_local_rank {
            spec.command.insert(interpreter.len() + 1, "--local-rank=${local_rank}".into());
        }
        // torchrun makes an id up where it picks the port.
        let is_unnamed =
            spec.master_port.is_some() || spec.servers.is_some_and(|count| count.get() > 1);
        let run_id = self.rdzv_id.clone().or(is_unnamed.then(|| "none".to_owned()));
        spec.original = Some(Original::Torchrun {
            role: self.role_name.clone(),
            run_id,
            python: (!interpreter.is_empty()).then_some(python),
            passes_local_rank,
            is_c10d: self.rdzv_backend != STATIC,
        });
        Ok(())
    }
}

impl IgnoredFlags {
    fn check(&self) -> Result<(), CliError> {
        if self.numa_binding.is_some() {
            return Err(CliError::new(
                "--numa-binding works only with GPUs",
                "pass --bind-cpus, which pins each rank near its NPU",
            ));
        }
        if self.virtual_local_rank {
            return Err(CliError::new(
                "--virtual-local-rank works only with GPUs",
                "pass -e LOCAL_RANK=0 -e ASCEND_RT_VISIBLE_DEVICES=@LOCAL_RANK@",
            ));
        }
        let flags = [
            ("--rdzv-conf", &self.rdzv_conf),
            ("--monitor-interval", &self.monitor_interval),
            ("--start-method", &self.start_method),
            ("--event-log-handler", &self.event_log_handler),
            ("--exit-barrier-timeout", &self.exit_barrier_timeout),
            ("--signals-to-handle", &self.signals_to_handle),
            ("--logs-specs", &self.logs_specs),
            ("--duplicate-stdout-filters", &self.duplicate_stdout_filters),
            ("--duplicate-stderr-filters", &self.duplicate_stderr_filters),
        ];
        for (flag, _) in flags.into_iter().filter(|(_, value)| value.is_some()) {
            output::warning(format_args!(
                "{flag} has no effect: it is for torchrun's agent, which ranktable does not use"
            ));
        }
        Ok(())
    }
}

fn node_count(text: &str) -> Result<NonZeroUsize, String> {
    let (least, most) = text.split_once(':').unwrap_or((text, text));
    match (least.trim().parse::<NonZeroUsize>(), most.trim().parse::<NonZeroUsize>()) {
        (Ok(least), Ok(most)) if least == most => Ok(most),
        (Ok(_), Ok(most)) => Err(format!(
            "an elastic range of nodes is not supported; write a fixed number, such as --nnodes {most}"
        )),
        _ => Err("write a number from 1 up".to_owned()),
    }
}

fn rank_count(text: &str) -> Result<RankCount, &'static str> {
    match text.trim() {
        "auto" => Ok(RankCount::Auto),
        "npu" => Ok(RankCount::Npus),
        "cpu" => Ok(RankCount::Cpus),
        number => number
            .parse()
            .map(RankCount::Fixed)
            .map_err(|_| "write a number from 1 up, auto, npu or cpu"),
    }
}
