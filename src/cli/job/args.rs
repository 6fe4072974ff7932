//! The flags of `launch`. `env` takes all of them, `exec` those of `JobArgs`, and the job file has
//! them as keys.

use std::ffi::OsString;
use std::net::IpAddr;
use std::num::{NonZeroU64, NonZeroUsize};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{OsStringValueParser, PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueHint};

use crate::cli::CliError;
use crate::cli::flags::{self, Ids, Seconds};
use crate::cli::help::{
    CHECKS, DEVICES, ENDING, ENVIRONMENT, JOB, LOGS, NO_TABLE, RESTARTS, SERVERS, TABLE,
};
use crate::cli::remote::{HostArgs, SshArgs};
use crate::cli::render::plan::is_variable_name;
use crate::spec::Shown;
use crate::text::shown;
use crate::{Chip, DevicesPerProcess, JobId, JobSpec, Profile, RankId};

#[derive(Args)]
pub(in crate::cli) struct JobArgs {
    /// The rank table. This is the same as --table
    #[arg(value_name = "TABLE", value_hint = ValueHint::FilePath, conflicts_with_all = ["table", "no_table"])]
    pub positional: Vec<PathBuf>,
    /// The command that each rank runs. Write it after `--`
    ///
    /// ranktable fills in placeholders such as @RANK_ID@ and @ASCEND_DEVICE_ID@. No shell runs the
    /// command, so $NAME is not expanded.
    #[arg(last = true)]
    pub command: Vec<OsString>,
    /// The framework to set variables for [default: ascend]
    #[arg(long, value_parser = PossibleValuesParser::new(Profile::ALL.map(described)).try_map(|name| name.parse::<Profile>()), help_heading = JOB)]
    pub profile: Option<Profile>,
    /// Use only this role of the job file, or only instance N of the role [default: all roles]
    #[arg(long, value_name = "NAME[.N]", help_heading = JOB)]
    pub role: Option<String>,
    /// The position of this server in the rank table, from 0 [default: found automatically]
    ///
    /// ranktable first looks in the table for the addresses and the name of this server. Then it
    /// uses the index that MPI, Slurm or Kubernetes has set.
    #[arg(long, aliases = ["server_index", "node_rank", "node-rank"], value_name = "N", help_heading = TABLE)]
    pub server_index: Option<usize>,

    /// The number of devices to use on each server [default: all devices of the table or the
    /// server]
    ///
    /// If a rank table is used too, the number must match the table.
    #[arg(long, alias = "devices_num", value_name = "N", help_heading = DEVICES)]
    pub devices: Option<NonZeroUsize>,
    /// The same as --devices, and also makes torch the default profile
    #[arg(
        long,
        alias = "nproc_per_node",
        value_name = "N",
        conflicts_with = "devices",
        hide = true
    )]
    pub nproc_per_node: Option<NonZeroUsize>,
    /// The number of servers in the job [default: as in the rank table or --hosts, else 1]
    ///
    /// If a rank table is used too, the number must match the table.
    #[arg(long, aliases = ["servers_num", "nnodes"], value_name = "N", help_heading = NO_TABLE)]
    pub servers: Option<NonZeroUsize>,
    /// Ignore any rank table, and use only --devices and --servers
    #[arg(long, conflicts_with = "table", help_heading = TABLE)]
    pub no_table: bool,
    /// The master address, to which all ranks connect [default: the server of rank 0]
    #[arg(long, alias = "master_addr", value_name = "ADDRESS", help_heading = NO_TABLE)]
    pub master_addr: Option<String>,
    /// The master port [default: the usual port of the framework]
    ///
    /// The usual port is 29500 for torch and wrapper, 8118 for mindspore-dynamic, and 6000 for
    /// tf-cm.
    #[arg(long, alias = "master_port", value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..), help_heading = NO_TABLE)]
    pub master_port: Option<u16>,

    /// The folder for logs [default: logs/<JOB_ID>]
    #[arg(long, alias = "log_dir", value_name = "DIR", value_hint = ValueHint::DirPath, value_parser = flags::path(), help_heading = LOGS)]
    pub log_dir: Option<PathBuf>,
    #[command(flatten)]
    pub common: CommonArgs,
}

// The flags of `launch` that `torchrun` and `msrun` also take, since the originals have no such flags.
#[derive(Args)]
pub(in crate::cli) struct CommonArgs {
    /// Read flags from this job file [default for `launch`, `env` and `exec`: ./ranktable.toml]
    ///
    /// The file is in TOML, and its keys are the names of the flags of `launch`. A flag on the
    /// command line overrides the file.
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = JOB)]
    pub job: Option<PathBuf>,
    /// The name of the job, for `status`, `logs` and `stop` [default: $JOB_ID, else chosen
    /// automatically]
    ///
    /// The id must be the same on all servers. Without $JOB_ID, ranktable uses the job id of the
    /// scheduler, or computes an id from the rank table or the master address.
    #[arg(long, alias = "job_id", value_name = "ID", help_heading = JOB)]
    pub job_id: Option<JobId>,

    /// The rank table, or - for standard input [default: $RANK_TABLE_FILE, else ./rank_table.json]
    ///
    /// The default table is not used with --hosts, or by the commands that replace torchrun and
    /// msrun.
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = TABLE)]
    pub table: Option<PathBuf>,
    /// Choose this server in the rank table by its server_id [default: found automatically]
    #[arg(long, alias = "server_id", value_name = "ID", conflicts_with = "server_index", help_heading = TABLE)]
    pub server_id: Option<String>,
    /// The address of this server [default: found automatically]
    #[arg(long, value_name = "ADDRESS", help_heading = TABLE)]
    pub host_ip: Option<IpAddr>,
    /// Wait up to this long for the rank table, or with --pick-free for free devices [default: do
    /// not wait]
    ///
    /// ranktable waits for a table that is missing, half written or still initializing. Under
    /// torchrun, this flag also limits the wait for the launchers of the other servers, which is
    /// 15m by default.
    #[arg(long, value_name = "SECONDS", value_parser = flags::seconds, help_heading = TABLE)]
    pub wait: Option<Duration>,
    /// The physical ids of the devices to use, such as 0,1,4-7 [default: chosen by --devices]
    #[arg(long, value_name = "LIST", value_parser = flags::ids, help_heading = DEVICES)]
    pub device_ids: Option<Ids>,

    /// Set an environment variable for the ranks. Can be repeated
    ///
    /// The value overrides inherited variables, --source and the profile. It can have placeholders
    /// such as @RANK_ID@.
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(assignment), help_heading = ENVIRONMENT)]
    pub env: Vec<(String, OsString)>,
    /// Load the variables that this script sets, such as CANN's set_env.sh
    ///
    /// The script runs on each server, and can have arguments: 'set_env.sh --cxx_abi=1'. The flag
    /// can be repeated.
    #[arg(long, value_name = "SCRIPT", value_hint = ValueHint::FilePath, help_heading = ENVIRONMENT)]
    pub source: Vec<PathBuf>,
    /// Run each rank in this folder, such as device_@RANK_ID@ [default: the current folder]
    ///
    /// ranktable creates the folder if it is missing, and never empties it.
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, value_parser = flags::path(), help_heading = ENVIRONMENT)]
    pub chdir: Option<PathBuf>,
    /// Set GLOBAL_BATCH_SIZE to B times the number of ranks [default: not set]
    #[arg(long, value_name = "B", help_heading = ENVIRONMENT)]
    pub batch_per_device: Option<NonZeroU64>,
    /// Set NPU_LOOP_SIZE to S divided by the global batch size [default: not set]
    #[arg(long, value_name = "S", help_heading = ENVIRONMENT)]
    pub samples_per_epoch: Option<NonZeroU64>,
    /// Set ASCEND_WORK_PATH to DIR/JOB_ID/server_N on each server [default: not set]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, value_parser = flags::path(), help_heading = ENVIRONMENT)]
    pub work_path: Option<PathBuf>,
    /// Set ASCEND_CACHE_PATH to DIR/server_N on each server [default: not set]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, value_parser = flags::path(), help_heading = ENVIRONMENT)]
    pub cache_path: Option<PathBuf>,
    /// Dump the graphs of each rank into its own folder in DIR [default: no dump]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, value_parser = flags::path(), help_heading = ENVIRONMENT)]
    pub dump_graph: Option<PathBuf>,

    /// Pass the physical device ids of the table to the ranks unchanged
    ///
    /// Without this flag, each rank gets the id that its process sees. The two ids can differ in a
    /// container, and when ASCEND_RT_VISIBLE_DEVICES is set.
    #[arg(long, help_heading = DEVICES)]
    pub physical_ids: bool,
    /// The number of devices for each process [default: 1]
    ///
    /// With 0, a process gets no device. Ranks count processes, not devices.
    #[arg(long, value_name = "N|all", default_value = "1", hide_default_value = true, help_heading = DEVICES)]
    pub devices_per_process: DevicesPerProcess,
    /// Pin each rank to its own share of the CPU cores near its device
    #[arg(long, help_heading = DEVICES)]
    pub bind_cpus: bool,
    /// The file name of each rank's log [default: train_@RANK_ID@.log]
    ///
    /// Under msrun, --worker_log_name sets the default. An earlier log with the same name is
    /// renamed, not overwritten.
    #[arg(long, value_name = "NAME", help_heading = LOGS)]
    pub log_name: Option<OsString>,

    /// Check the rank table against this chip: 910, 910B (A2), 910_93 (A3), 310P or 950 [default:
    /// found automatically]
    #[arg(long, help_heading = CHECKS)]
    pub chip: Option<Chip>,
    /// Skip this rule or check. Can be repeated
    ///
    /// An error shows the name of its rule or check in [brackets]. `ranktable explain` lists all
    /// names.
    #[arg(long, value_name = "RULE", value_delimiter = ',', value_parser = flags::rule_or_check_name, help_heading = CHECKS)]
    pub allow: Vec<String>,
    /// Skip all checks before the start
    #[arg(long, help_heading = CHECKS)]
    pub no_check: bool,
}

#[derive(Args)]
pub(in crate::cli) struct RunArgs {
    /// The ranks whose output is printed: all, none, or a list such as 0,8 [default: all]
    ///
    /// The logs always have the output of every rank.
    #[arg(long, value_name = "RANKS", value_parser = shown_ranks, help_heading = LOGS)]
    pub show: Option<Shown>,
    /// Choose devices that no job and no process uses. --devices says how many
    #[arg(long, help_heading = DEVICES)]
    pub pick_free: bool,
    /// Write the events of the job to this file, as lines of JSON [default: no file]
    ///
    /// `ranktable schema events` describes the lines.
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = LOGS)]
    pub events: Option<PathBuf>,
    /// Print what would run, and start nothing
    #[arg(long, help_heading = JOB)]
    pub dry_run: bool,
    /// Run the job in the background, and return when the ranks have started
    ///
    /// The job continues after you log out. Use `status`, `logs`, `wait` and `stop` to look after
    /// it.
    #[arg(long, help_heading = JOB)]
    pub detach: bool,
    /// Do not start these ranks, so that you can start them with `ranktable exec` [default: start
    /// all ranks]
    #[arg(long, value_name = "RANKS", value_parser = flags::ids, help_heading = JOB)]
    pub skip_rank: Vec<Ids>,
    /// The grace period: the time between SIGTERM and SIGKILL when ranks are stopped
    #[arg(long, value_name = "SECONDS", default_value_t = Seconds(JobSpec::DEFAULT_GRACE), help_heading = ENDING)]
    pub grace: Seconds,
    /// Wait with no time limit for processes that the ranks leave running
    ///
    /// Use this flag for a script that ends in &. By default, ranktable waits up to 10 minutes for
    /// a leftover process, and only while that process is working.
    #[arg(long, help_heading = ENDING)]
    pub wait_children: bool,
    /// Stop processes that the ranks leave running after the grace period, even if they are still
    /// working
    #[arg(long, conflicts_with = "wait_children", help_heading = ENDING)]
    pub stop_children: bool,
    /// Restart the whole job after a failure, up to N times
    #[arg(long, alias = "max_restarts", value_name = "N", default_value = "0", help_heading = RESTARTS)]
    pub max_restarts: u32,
    /// Stop the job after this time, such as 90 or 8h [default: no limit]
    ///
    /// The time counts from the first start, through all restarts. The exit code is 124.
    #[arg(long, value_name = "TIME", value_parser = flags::time_limit, help_heading = RESTARTS)]
    pub timeout: Option<Duration>,
    /// Treat the job as failed if it makes no progress for this long, such as 15m [default: no
    /// limit]
    ///
    /// Output from any rank counts as progress. ranktable shows the Python line at which the job
    /// hangs. Then the job restarts, or ends with exit code 124.
    #[arg(long, value_name = "TIME", value_parser = flags::time_limit, help_heading = RESTARTS)]
    pub hang_timeout: Option<Duration>,
    /// Count a change of this file as progress, and do not count output [default: output counts]
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath, help_heading = RESTARTS)]
    pub progress_file: Option<PathBuf>,
    /// Run this program when the job restarts, stalls, replaces a server or ends [default: none]
    ///
    /// The program gets a summary as its last argument, and the event as JSON on standard input.
    /// See docs/notify.md.
    #[arg(long, value_name = "COMMAND", value_parser = command_words, help_heading = RESTARTS)]
    pub notify: Option<CommandWords>,
    #[command(flatten)]
    pub ssh: SshArgs,
    #[command(flatten)]
    pub hosts: HostArgs,
    /// Spare servers. At a restart, a spare replaces a server that is lost or faulty [default:
    /// none]
    ///
    /// Write the list as for --hosts. This flag needs --max-restarts, or max-restarts in a role.
    #[arg(long, value_name = "LIST", help_heading = RESTARTS)]
    pub spares: Vec<String>,
    /// Also forward these variables to the servers, such as HF_TOKEN or 'WANDB_*'
    ///
    /// By default, your variables are forwarded, except for secrets and for variables that describe
    /// this machine or your login.
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = SERVERS)]
    pub forward_env: Vec<String>,
    /// Do not forward your variables, except those of -e and --forward-env
    ///
    /// The ranks then start with the environment of the ssh login on each server.
    #[arg(long, help_heading = SERVERS)]
    pub clean_env: bool,
    #[arg(help = format!(
        "Treat a server as lost if it does not answer for this long, such as 30 or 5m [default: {}]",
        Seconds(JobSpec::DEFAULT_LOST_AFTER)
    ))]
    #[arg(long, value_name = "TIME", value_parser = flags::silence, help_heading = SERVERS)]
    pub lost_after: Option<Duration>,
}

fn described(profile: Profile) -> PossibleValue {
    PossibleValue::new(profile.name()).help(match profile {
        Profile::Ascend => "TensorFlow or MindSpore with a rank table",
        Profile::TfCm => "TensorFlow without a rank table",
        Profile::MindsporeDynamic => "MindSpore without a rank table, as under msrun",
        Profile::Torch => "PyTorch scripts that are written for torchrun",
        Profile::MindIe => "The MindIE server, with one process on each server",
        Profile::Wrapper => "A command that starts its own workers. It runs once on each server",
        Profile::None => "Programs that take arguments, such as vLLM, SGLang and Ray",
    })
}

/// A program and its arguments, from one value of a flag.
#[derive(Clone)]
pub(in crate::cli) struct CommandWords(pub Vec<String>);

fn command_words(text: &str) -> Result<CommandWords, &'static str> {
    let words = shlex::split(text).filter(|words| !words.is_empty());
    words
        .map(CommandWords)
        .ok_or("the command is empty or has an open quote; write it as './notify.sh team'")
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
    let name = name
        .ok_or("a name can have only letters, digits and `_`, and must not begin with a digit")?;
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
