//! The flags of `launch`. `env` takes all of them, `exec` those of `JobArgs`, and the job file has
//! them as keys.

use std::ffi::OsString;
use std::net::IpAddr;
use std::num::{NonZeroU64, NonZeroUsize};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{OsStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueHint};

use crate::cli::CliError;
use crate::cli::flags::{self, Ids, Seconds};
use crate::cli::remote::{HostArgs, SshArgs};
use crate::cli::render::plan::is_variable_name;
use crate::spec::Shown;
use crate::text::shown;
use crate::{Chip, DevicesPerProcess, JobId, JobSpec, Profile, RankId};

const TABLE: &str = "The table and this server";
const NO_TABLE: &str = "Without a table";
const ENVIRONMENT: &str = "Environment";
const DEVICES: &str = "Devices and CPUs";
const LOGS: &str = "Logs";
const CHECKS: &str = "Checks";
const SERVERS: &str = "All servers";
const RUNNING: &str = "Running and ending";

#[derive(Args)]
pub(in crate::cli) struct JobArgs {
    /// The table, as with --table
    #[arg(value_name = "TABLE", value_hint = ValueHint::FilePath, conflicts_with_all = ["table", "no_table"])]
    pub positional: Vec<PathBuf>,
    /// What each rank runs. Placeholders such as @RANK_ID@ and @ASCEND_DEVICE_ID@ are filled in; no
    /// shell is involved
    #[arg(last = true)]
    pub command: Vec<OsString>,
    /// The framework to set variables for. `wrapper` runs a command that starts its own workers
    /// once on each server [default: ascend]
    #[arg(long, value_parser = PossibleValuesParser::new(Profile::ALL.map(Profile::name)).try_map(|name| name.parse::<Profile>()))]
    pub profile: Option<Profile>,
    /// Only this role of the job file, or one instance of it
    #[arg(long, value_name = "NAME[.N]", help_heading = TABLE)]
    pub role: Option<String>,
    /// This server's position in the table, from 0 [default: found by address, name or scheduler]
    #[arg(long, aliases = ["server_index", "node_rank", "node-rank"], value_name = "N")]
    pub server_index: Option<usize>,

    /// Devices on this server. Beside a table, it must match
    #[arg(long, alias = "devices_num", value_name = "N")]
    pub devices: Option<NonZeroUsize>,
    /// As --devices, and makes torch the default profile
    #[arg(
        long,
        alias = "nproc_per_node",
        value_name = "N",
        conflicts_with = "devices",
        hide = true
    )]
    pub nproc_per_node: Option<NonZeroUsize>,
    /// Servers in the job. Beside a table, it must match
    #[arg(long, aliases = ["servers_num", "nnodes"], value_name = "N", help_heading = NO_TABLE)]
    pub servers: Option<NonZeroUsize>,
    /// Ignore any table, and go by --devices and --servers
    #[arg(long, conflicts_with = "table", help_heading = NO_TABLE)]
    pub no_table: bool,
    /// Where the ranks meet [default: the server of rank 0]
    #[arg(long, alias = "master_addr", value_name = "ADDRESS", help_heading = NO_TABLE)]
    pub master_addr: Option<String>,
    /// The port at which they meet [default: the framework's usual one]
    #[arg(long, alias = "master_port", value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..), help_heading = NO_TABLE)]
    pub master_port: Option<u16>,

    /// The folder for logs [default: logs/<JOB_ID>]
    #[arg(long, alias = "log_dir", value_name = "DIR", value_hint = ValueHint::DirPath, value_parser = flags::path(), help_heading = LOGS)]
    pub log_dir: Option<PathBuf>,
    #[command(flatten)]
    pub common: CommonArgs,
}

// The flags that `torchrun` and `msrun` share with `launch`, since they have none of their own.
#[derive(Args)]
#[command(next_help_heading = None)]
pub(in crate::cli) struct CommonArgs {
    /// A file with these flags as keys [default for `launch`, `env` and `exec`: ./ranktable.toml]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub job: Option<PathBuf>,
    /// The job's label, the same on all servers [default: $JOB_ID, the scheduler's, or derived from
    /// the table]
    #[arg(long, alias = "job_id", value_name = "ID")]
    pub job_id: Option<JobId>,

    /// The table, or - for standard input [default: $RANK_TABLE_FILE, else ./rank_table.json]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = TABLE)]
    pub table: Option<PathBuf>,
    /// This server's server_id
    #[arg(long, alias = "server_id", value_name = "ID", conflicts_with = "server_index", help_heading = TABLE)]
    pub server_id: Option<String>,
    /// This server's address
    #[arg(long, value_name = "ADDRESS", help_heading = TABLE)]
    pub host_ip: Option<IpAddr>,
    /// Wait this long for a table that is missing, half written or still initializing, or with
    /// --pick-free for devices
    #[arg(long, value_name = "SECONDS", value_parser = flags::seconds, help_heading = TABLE)]
    pub wait: Option<Duration>,
    /// Which devices, such as 0,1,4-7
    #[arg(long, value_name = "LIST", value_parser = flags::ids, help_heading = NO_TABLE)]
    pub device_ids: Option<Ids>,

    /// Set a variable, over all others. Placeholders work in the value
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(assignment))]
    pub env: Vec<(String, OsString)>,
    /// Take the variables that this script sets, such as CANN's set_env.sh. It may have arguments:
    /// 'set_env.sh --cxx_abi=1'
    #[arg(long, value_name = "SCRIPT", value_hint = ValueHint::FilePath)]
    pub source: Vec<PathBuf>,
    /// Run each rank in this folder, such as device_@RANK_ID@. It is created, never emptied
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, value_parser = flags::path(), help_heading = ENVIRONMENT)]
    pub chdir: Option<PathBuf>,
    /// Set GLOBAL_BATCH_SIZE to this times the number of ranks
    #[arg(long, value_name = "B", help_heading = ENVIRONMENT)]
    pub batch_per_device: Option<NonZeroU64>,
    /// Set NPU_LOOP_SIZE to this over the global batch size
    #[arg(long, value_name = "S", help_heading = ENVIRONMENT)]
    pub samples_per_epoch: Option<NonZeroU64>,
    /// Put each server's ASCEND_WORK_PATH under this folder
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, value_parser = flags::path(), help_heading = ENVIRONMENT)]
    pub work_path: Option<PathBuf>,
    /// Put each server's ASCEND_CACHE_PATH under this folder
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, value_parser = flags::path(), help_heading = ENVIRONMENT)]
    pub cache_path: Option<PathBuf>,
    /// Dump each rank's graphs under this folder
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, value_parser = flags::path(), help_heading = ENVIRONMENT)]
    pub dump_graph: Option<PathBuf>,

    /// Give ranks the table's device ids, not the ids that the process sees
    #[arg(long, help_heading = DEVICES)]
    pub physical_ids: bool,
    /// Give each process several devices, or with 0 none; ranks then count processes
    #[arg(long, value_name = "N|all", default_value = "1", hide_default_value = true, help_heading = DEVICES)]
    pub devices_per_process: DevicesPerProcess,
    /// Pin each rank to its own share of the CPUs near its device
    #[arg(long, help_heading = DEVICES)]
    pub bind_cpus: bool,
    /// Each rank's log. An earlier one of that name is kept [default: train_@RANK_ID@.log]
    #[arg(long, value_name = "NAME", help_heading = LOGS)]
    pub log_name: Option<OsString>,

    /// Hold the table to this chip: 910, 910B (A2), 910_93 (A3), 310P or 950
    #[arg(long, help_heading = CHECKS)]
    pub chip: Option<Chip>,
    /// Waive one rule or check
    #[arg(long, value_name = "RULE", value_delimiter = ',', value_parser = flags::rule_or_check_name, help_heading = CHECKS)]
    pub allow: Vec<String>,
    /// Waive all checks before starting
    #[arg(long, help_heading = CHECKS)]
    pub no_check: bool,
}

#[derive(Args)]
pub(in crate::cli) struct RunArgs {
    /// Whose output to print: all, none, or ranks such as 0,8 [default: all]
    #[arg(long, value_name = "RANKS", value_parser = shown_ranks, help_heading = LOGS)]
    pub show: Option<Shown>,
    /// Take --devices N that no job and no process uses
    #[arg(long, help_heading = DEVICES)]
    pub pick_free: bool,
    /// Write the job's events to this file, as lines of JSON; see `ranktable schema events`
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = LOGS)]
    pub events: Option<PathBuf>,
    /// Print the plan and start nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Return once the ranks have started; see `status`, `logs`, `wait` and `stop`
    #[arg(long)]
    pub detach: bool,
    /// Leave these ranks out, to start them with `exec`
    #[arg(long, value_name = "RANKS", value_parser = flags::ids, help_heading = RUNNING)]
    pub skip_rank: Vec<Ids>,
    /// The time between SIGTERM and SIGKILL
    #[arg(long, value_name = "SECONDS", default_value_t = Seconds(JobSpec::DEFAULT_GRACE), help_heading = RUNNING)]
    pub grace: Seconds,
    /// Wait with no limit for what the ranks leave running, as scripts that end in & do
    #[arg(long, help_heading = RUNNING)]
    pub wait_children: bool,
    /// Stop what the ranks leave running after the grace period, even if it is at work
    #[arg(long, conflicts_with = "wait_children", help_heading = RUNNING)]
    pub stop_children: bool,
    /// Start the whole job again after a failure, up to N times
    #[arg(long, alias = "max_restarts", value_name = "N", default_value = "0")]
    pub max_restarts: u32,
    /// End the job with status 124 this long after its first start, such as 90 or 8h
    #[arg(long, value_name = "TIME", value_parser = flags::time_limit, help_heading = RUNNING)]
    pub timeout: Option<Duration>,
    /// Fail an attempt that makes no progress for this long, such as 15m, and name the line
    #[arg(long, value_name = "TIME", value_parser = flags::time_limit, help_heading = RUNNING)]
    pub hang_timeout: Option<Duration>,
    /// Count only a change of this file as progress, and not output
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath, help_heading = RUNNING)]
    pub progress_file: Option<PathBuf>,
    /// Run this program at each restart, stall and swap, and at the end. It gets a summary as one
    /// more argument, and the event's JSON on standard input
    #[arg(long, value_name = "COMMAND", value_parser = command_words, help_heading = RUNNING)]
    pub notify: Option<CommandWords>,
    #[command(flatten)]
    pub ssh: SshArgs,
    #[command(flatten)]
    pub hosts: HostArgs,
    /// Machines that take the place of a server that is lost or faulty, at a restart
    #[arg(long, value_name = "LIST", help_heading = SERVERS)]
    pub spares: Vec<String>,
    /// Also send these variables, which would stay behind, such as HF_TOKEN or 'WANDB_*'
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = SERVERS)]
    pub forward_env: Vec<String>,
    /// Start the ranks from each login's own environment, and send only -e and --forward-env
    #[arg(long, help_heading = SERVERS)]
    pub clean_env: bool,
    #[arg(help = format!(
        "How long a server may be silent before it is lost, such as 30 or 5m [default: {}]",
        Seconds(JobSpec::DEFAULT_LOST_AFTER)
    ))]
    #[arg(long, value_name = "TIME", value_parser = flags::silence, help_heading = SERVERS)]
    pub lost_after: Option<Duration>,
}

/// A program and its arguments, from one value of a flag.
#[derive(Clone)]
pub(in crate::cli) struct CommandWords(pub Vec<String>);

fn command_words(text: &str) -> Result<CommandWords, &'static str> {
    let words = shlex::split(text).filter(|words| !words.is_empty());
    words
        .map(CommandWords)
        .ok_or("it is empty or has an open quote; write it as './notify.sh team'")
}

fn shown_ranks(text: &str) -> Result<Shown, String> {
    match text {
        "all" => Ok(Shown::All),
        "none" => Ok(Shown::Ranks(Vec::new())),
        _ => flags::ids(text)
            .map(|ranks| Shown::Ranks(ranks.0.into_iter().map(RankId).collect()))
            .map_err(|fault| format!("{fault}; or write all or none")),
    }
}

fn assignment(text: OsString) -> Result<(String, OsString), &'static str> {
    let bytes = text.as_bytes();
    let split = bytes.iter().position(|byte| *byte == b'=').ok_or("write it as NAME=VALUE")?;
    let name = std::str::from_utf8(&bytes[..split]).ok().filter(|name| is_variable_name(name));
    let name = name.ok_or("a name has letters, digits and `_`, and does not begin with a digit")?;
    Ok((name.to_owned(), OsString::from_vec(bytes[split + 1..].to_vec())))
}

impl JobArgs {
    pub fn named_table(&self) -> Result<Option<&Path>, CliError> {
        match &self.positional[..] {
            [] => Ok(self.common.table.as_deref()),
            [table] if !is_script(table) => Ok(Some(table)),
            words => {
                let words: Vec<String> = words.iter().map(shown).collect();
                Err(CliError::new(
                    format!("`{}` is not a table", words.join(" ")),
                    "put `--` before the command",
                ))
            }
        }
    }
}

fn is_script(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "py" || extension == "sh")
}
