//! A job, as data.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::IpAddr;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_with::{As, FromInto, Same};
use smart_default::SmartDefault;

use super::{Forwarded, ScriptChanges};
use crate::doctor::CheckOptions;
use crate::generate::HostEntry;
use crate::host::Machine;
use crate::launch::{
    Destinations, LeftoverRule, Patience, ProgressConfig, Route, SupervisorConfig,
};
use crate::plan::{DevicesPerProcess, JobId, Original, Plan, Profile, Role};
use crate::store::NamedCommands;
use crate::table::{Chip, PhysicalDeviceId, RankId};

/// How long a server has to answer, on top of the grace period, while the job is stopping.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// The least `lost_after`. With less, a busy machine would look like a lost one.
const SHORTEST_SILENCE: Duration = Duration::from_secs(1);
/// The cap on every time: a year is for ever to a job, and far from overflowing a clock.
const FOR_EVER: Duration = Duration::from_secs(365 * 24 * 3600);
/// The silence after which the stacks are saved.
const WARN_AFTER: Duration = Duration::from_secs(600);
/// The time between two checks for progress, with no `hang_timeout`.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// The bounds of that time, with a `hang_timeout`.
const MAX_CHECK_INTERVAL: Duration = Duration::from_millis(500);
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// Sends a path as bytes, since serde's own form refuses a path that is not UTF-8.
pub(crate) type AnyPath = FromInto<OsString>;

/// Describes a job: what to run, where to run it, and what to do when it fails. Each field matches
/// the flag of `launch` with the same name. Paths are relative to `cwd`.
#[derive(Debug, Clone, SmartDefault, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct JobSpec {
    /// What each rank runs. With no command, each rank runs the built-in check.
    pub command: Vec<OsString>,
    /// The folder in which the job runs, on every server. By default the current folder.
    #[serde(with = "As::<AnyPath>")]
    pub cwd: PathBuf,
    /// The job's id. By default it is `$JOB_ID` or the scheduler's job id. Without those, it is
    /// derived from the table.
    pub job_id: Option<JobId>,
    /// The framework to set variables for.
    pub profile: Profile,
    pub(crate) original: Option<Original>,
    pub(crate) roles: Vec<Role>,
    /// The only role or instance to run: `NAME` or `NAME.N`.
    pub(crate) only_role: Option<String>,
    /// The job file that the roles are from.
    pub(crate) job_file: Option<JobFileOrigin>,

    /// The rank table. By default `$RANK_TABLE_FILE`, or `rank_table.json` if that is not set.
    #[serde(with = "As::<Option<AnyPath>>")]
    pub table: Option<PathBuf>,
    /// Ignore any table, and use `devices` and `servers` instead.
    pub no_table: bool,
    /// How long to wait for a table that is missing or incomplete, or for free devices.
    pub wait: Option<Duration>,
    /// This server's position in the table. By default ranktable finds this machine in the table.
    pub server_index: Option<usize>,
    /// This server's id in the table.
    pub server_id: Option<String>,
    /// This server's address.
    pub host_ip: Option<IpAddr>,
    /// The number of devices on this server. If a table is given too, the two must agree.
    pub devices: Option<NonZeroUsize>,
    /// The devices to use on each server.
    pub device_ids: Option<Vec<PhysicalDeviceId>>,
    /// Choose devices that are not in use. `devices` says how many.
    pub pick_free: bool,
    /// The number of servers in the job. If a table is given too, the two must agree.
    pub servers: Option<NonZeroUsize>,
    /// The number of ranks in the job. It must match the table or the hosts.
    pub(crate) ranks: Option<NonZeroUsize>,
    /// The master address. By default the address of the server of rank 0.
    pub master_addr: Option<String>,
    /// The master port. By default the framework's usual port.
    pub master_port: Option<u16>,

    /// Variables that override all others.
    pub env: Vec<(String, OsString)>,
    /// Scripts whose variables the ranks get. A value that names no file is split into a script and
    /// its arguments.
    #[serde(with = "As::<Vec<AnyPath>>")]
    pub source: Vec<PathBuf>,
    /// The folder in which each rank runs. It is created if it is missing.
    #[serde(with = "As::<Option<AnyPath>>")]
    pub chdir: Option<PathBuf>,
    /// The batch size of one device. It sets `GLOBAL_BATCH_SIZE`.
    pub batch_per_device: Option<NonZeroU64>,
    /// The number of samples in an epoch. Together with `batch_per_device`, it sets
    /// `NPU_LOOP_SIZE`.
    pub samples_per_epoch: Option<NonZeroU64>,
    /// Each server's `ASCEND_WORK_PATH` goes under this folder.
    #[serde(with = "As::<Option<AnyPath>>")]
    pub work_path: Option<PathBuf>,
    /// Each server's `ASCEND_CACHE_PATH` goes under this folder.
    #[serde(with = "As::<Option<AnyPath>>")]
    pub cache_path: Option<PathBuf>,
    /// Each rank's `DUMP_GRAPH_PATH` goes under this folder.
    #[serde(with = "As::<Option<AnyPath>>")]
    pub dump_graph: Option<PathBuf>,

    /// Give the ranks the table's physical ids, and do not convert them to visible ids.
    pub physical_ids: bool,
    /// How many devices each process gets. With more than one device, each process is one rank.
    pub devices_per_process: DevicesPerProcess,
    /// Pin each process to its own share of the CPUs.
    pub bind_cpus: bool,
    /// Ranks to leave out, because something else starts them.
    pub skip_ranks: Vec<RankId>,

    /// The folder for the logs. By default `logs/<JOB_ID>`.
    #[serde(with = "As::<Option<AnyPath>>")]
    pub log_dir: Option<PathBuf>,
    /// The name of each rank's log. By default `train_@RANK_ID@.log`.
    pub log_name: Option<OsString>,
    /// A file for the job's events, as lines of JSON.
    #[serde(with = "As::<Option<AnyPath>>")]
    pub events: Option<PathBuf>,
    /// A second event file, for the program that has started the launcher.
    #[serde(skip)]
    pub(crate) callers_events: Option<PathBuf>,
    #[default(Shown::Ranks(Vec::new()))]
    pub(crate) show: Shown,
    /// Set if the ranks use the launcher's standard streams, as under the original launcher.
    pub(crate) destinations: Option<Destinations>,

    /// The chip that the table is checked against.
    pub chip: Option<Chip>,
    /// The names of rules and checks to skip.
    pub allow: Vec<String>,
    /// Skip all checks that are made before the job starts.
    pub no_check: bool,
    /// Where `/dev`, `/etc`, `/sys` and `/run` are looked for, on every server.
    #[serde(with = "As::<Option<AnyPath>>")]
    pub host_root: Option<PathBuf>,
    /// How long a call of the driver's tools may take. By default 10 seconds.
    #[default(Machine::default().tool_timeout)]
    pub tool_timeout: Duration,

    /// The time between SIGTERM and SIGKILL. By default 30 seconds.
    #[default(JobSpec::DEFAULT_GRACE)]
    pub grace: Duration,
    /// Wait for the leftover processes of successful ranks. The job fails if such a process fails.
    pub wait_children: bool,
    /// Stop the leftover processes of successful ranks after the grace period, even if they are
    /// busy. `wait_children` overrides this.
    pub stop_children: bool,
    /// How many times the whole job may restart after a failure.
    pub max_restarts: u32,
    /// The time limit, counted from the job's first start. At the limit, the job ends with exit
    /// code 124.
    pub timeout: Option<Duration>,
    /// Fail an attempt that makes no progress for this long.
    pub hang_timeout: Option<Duration>,
    /// Count only a change of this file as progress. The ranks' output then does not count.
    #[serde(with = "As::<Option<AnyPath>>")]
    pub progress_file: Option<PathBuf>,
    /// A program and its arguments. The program runs at each restart, when the job stalls, when a
    /// spare replaces a server, and when the job ends. It gets a summary as one more argument, and
    /// the event's JSON on standard input.
    pub notify: Vec<String>,
    pub(crate) detach: bool,
    /// Set for a job of `doctor --all-reduce`.
    pub(crate) probe: Option<Probe>,

    /// Run on every server of the table, through ssh.
    pub ssh: bool,
    /// Run on these hosts, through ssh. If `table` is set too, the hosts are the ssh logins of the
    /// table's servers, in the table's order.
    pub hosts: Vec<HostEntry>,
    /// Spare machines, which replace servers that fail. They are used in this order.
    pub spares: Vec<HostEntry>,
    /// Variables to forward that are not forwarded by default, such as secrets. A name may contain
    /// `*`.
    pub forward_env: Vec<String>,
    /// Start the ranks with the environment of each server's ssh login. Forward only the variables
    /// in `forward_env`.
    pub clean_env: bool,
    /// What is forwarded from the launching shell. The copies of the spec for all servers share it.
    #[serde(with = "As::<Arc<Same>>")]
    pub(crate) forwarded: Arc<Forwarded>,
    /// The results of `source` and then of each role's own, if the server has run them already.
    pub(crate) sourced: Vec<ScriptChanges>,
    /// The ssh program and its options. By default `ssh`.
    #[default(vec!["ssh".to_owned()])]
    pub ssh_command: Vec<String>,
    /// The shell command that runs ranktable on a server. With the default, `ranktable`, the
    /// server's own ranktable is used if it is the same build. Otherwise a copy of
    /// [`binary`](Self::binary) is sent to the server.
    #[default("ranktable")]
    pub remote_command: String,
    pub(crate) named_commands: NamedCommands,
    /// The running container in which each server's part runs. With no other servers, it is a
    /// container on this machine.
    pub container: Option<String>,
    /// How long a server may go without answering before it counts as lost. By default 90 seconds.
    #[default(JobSpec::DEFAULT_LOST_AFTER)]
    pub lost_after: Duration,

    /// The `ranktable` that [`Job::start`](crate::Job::start) runs. By default the one on the
    /// `PATH`.
    #[serde(with = "As::<Option<AnyPath>>")]
    pub binary: Option<PathBuf>,
}

/// A job that tests its servers. It keeps no record, and its logs are removed at its end.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Probe {
    /// Whether the user has named the table that the job's table is cut from.
    pub is_table_named: bool,
}

/// How long a job may make no progress.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    pub warn_after: Duration,
    pub fail_after: Option<Duration>,
}

/// Whose output is passed on while the job runs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Shown {
    All,
    Ranks(Vec<RankId>),
    /// Every process but the helpers.
    EveryRank,
    /// The routes of the two streams of each local rank.
    ByLocalRank(Vec<[Route; 2]>),
}

/// What `ranktable restart` needs in order to read a job's file again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct JobFileOrigin {
    #[serde(with = "As::<AnyPath>")]
    pub path: PathBuf,
    /// The value at the launch of each key that no restart takes up, by the key's dotted path.
    pub fixed_keys: BTreeMap<String, String>,
    /// The names of the variables that the file's top level has given the job.
    pub variables: Vec<String>,
    /// The names of the variables on the command line, which win over the file's.
    pub typed_variables: Vec<String>,
}

impl JobSpec {
    pub(crate) const DEFAULT_GRACE: Duration = Duration::from_secs(30);
    pub(crate) const DEFAULT_LOST_AFTER: Duration = Duration::from_secs(90);

    pub(crate) fn is_waived(&self, check: &str) -> bool {
        self.no_check || self.allow.iter().any(|name| name == check)
    }

    pub(crate) fn has_command(&self) -> bool {
        !self.command.is_empty()
            || (!self.roles.is_empty() && self.roles.iter().all(|role| !role.command.is_empty()))
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.ssh || !self.hosts.is_empty() || self.container.is_some()
    }

    pub(crate) fn event_files(&self) -> Vec<PathBuf> {
        self.events.iter().chain(&self.callers_events).cloned().collect()
    }

    pub(crate) fn supervisor_config(&self) -> SupervisorConfig {
        let progress_config =
            self.limits().map(|Limits { warn_after, fail_after }| ProgressConfig {
                notice: fail_after.unwrap_or(warn_after).min(warn_after) / 2,
                interval: fail_after.map_or(IDLE_CHECK_INTERVAL, |limit| {
                    (limit / 8).clamp(MIN_CHECK_INTERVAL, MAX_CHECK_INTERVAL)
                }),
                file: self.progress_file.as_ref().map(|path| self.cwd.join(path)),
            });
        SupervisorConfig {
            grace: self.grace.min(FOR_EVER),
            leftover_rule: self.leftover_rule(),
            progress_config,
            mark: None,
            tables: Vec::new(),
            streams: None,
            temporary_logs: None,
        }
    }

    pub(crate) fn leftover_rule(&self) -> LeftoverRule {
        if self.wait_children {
            LeftoverRule::Wait
        } else if self.stop_children {
            LeftoverRule::Stop
        } else {
            LeftoverRule::WaitWhileBusy
        }
    }

    /// Whether the job is watched for hangs. A service is not: it is silent while nobody calls it.
    pub(crate) fn is_watched(&self) -> bool {
        !self.has_only_services()
            && (self.profile != Profile::MindIe || self.progress_file.is_some())
    }

    pub(crate) fn has_only_services(&self) -> bool {
        !self.roles.is_empty() && self.roles.iter().all(|role| !role.ends_job)
    }

    pub(crate) fn limits(&self) -> Option<Limits> {
        let fail_after = self.hang_timeout.map(|limit| limit.min(FOR_EVER));
        self.is_watched().then_some(Limits { warn_after: WARN_AFTER, fail_after })
    }

    pub(crate) fn silence_limit(&self) -> Duration {
        self.lost_after.clamp(SHORTEST_SILENCE, FOR_EVER)
    }

    pub(crate) fn time_limit(&self) -> Option<Duration> {
        self.timeout.map(|timeout| timeout.min(FOR_EVER))
    }

    /// How the job's servers are checked. `is_shape_only` says that the table gives only the job's shape.
    pub(crate) fn check_options(&self, is_shape_only: bool) -> CheckOptions {
        CheckOptions { is_shape_only, chip: self.chip, allow: self.allow.clone() }
    }

    /// Where the two streams of each process of `plan` go.
    pub(crate) fn routes(&self, plan: &Plan) -> Vec<[Route; 2]> {
        // msrun gives its workers a file, and shows that file.
        let route = if self.original.as_ref().is_some_and(Original::is_msrun) {
            Route::Copied
        } else {
            Route::Direct
        };
        let mut routes = Vec::new();
        let mut local_rank = 0;
        for process in &plan.processes {
            let own = match &self.show {
                Shown::ByLocalRank(ranks) if process.rank.is_some() => {
                    ranks.get(local_rank).copied()
                }
                shown => shown.includes(local_rank, process.rank).then_some([route; 2]),
            };
            routes.push(own.unwrap_or([Route::Hidden; 2]));
            local_rank += usize::from(process.rank.is_some());
        }
        routes
    }

    pub(crate) fn patience(&self) -> Patience {
        if self.destinations.is_some() { Patience::Endless } else { Patience::Limited }
    }

    /// A detached job has no terminal to show anything on.
    pub(crate) fn shown(&self) -> Shown {
        if self.detach { Shown::Ranks(Vec::new()) } else { self.show.clone() }
    }
}

impl Shown {
    pub(crate) fn includes(&self, position: usize, rank: Option<RankId>) -> bool {
        match self {
            Self::All => true,
            Self::Ranks(ranks) => rank.is_some_and(|rank| ranks.contains(&rank)),
            Self::EveryRank => rank.is_some(),
            Self::ByLocalRank(ranks) => {
                rank.is_some() && ranks.get(position).is_some_and(|own| *own != [Route::Hidden; 2])
            }
        }
    }
}
