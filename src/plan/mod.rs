//! Makes a [`Plan`] from a table, a server, a profile, host facts and options. Nothing here touches
//! the machine.

mod binding;
mod build;
mod cpus;
mod deployment;
mod engines;
mod error;
mod habits;
mod job_id;
mod layout;
mod meeting;
mod options;
mod original;
mod outputs;
mod placeholders;
mod placement;
mod profile;
mod profiles;
mod role;
mod server;
mod settings;
mod share;
mod store;
mod values;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

pub(crate) use deployment::Deployment;
pub(crate) use engines::place as engine_place;
pub use error::PlanError;
pub(crate) use error::PlanFault;
use itertools::Itertools;
pub use job_id::JobId;
pub(crate) use layout::{process_count, ranks_on, server_of_rank};
pub use options::{PlanOptions, TableFile};
pub(crate) use original::{Original, WhichPython};
pub use profile::Profile;
pub(crate) use role::{Revision, Role, Word};
use serde::{Serialize, Serializer};
pub use server::find_server;
pub(crate) use server::{ServerChoice, identify};
#[cfg(feature = "cli")]
pub(crate) use settings::Overrides;
pub(crate) use settings::with_process_settings;
pub use share::DevicesPerProcess;
pub(crate) use store::{NO_TORCH, StoreHelper, StoreHost, store_process};

use crate::event::NamedFile;
use crate::host::{Host, Limit};
use crate::table::{PhysicalDeviceId, RankId, RankTable, RoleInstance, UserDeviceId};

/// The variables that count the restarts. Only the launcher knows their values.
pub(crate) const RESTART_VARIABLES: [&str; 2] =
    [build::RESTART_COUNT, "TORCHELASTIC_RESTART_COUNT"];

/// Environment variables by name.
pub type Environment = BTreeMap<String, OsString>;

/// Computes what the server at `server_index` runs. Ranks and devices come from the table.
///
/// ```
/// use ranktable::{ClusterSpec, Host, PlanOptions, generate, plan};
///
/// let table = generate(&ClusterSpec::example(2, 8))?;
/// let mut options = PlanOptions::default();
/// options.cwd = "/jobs/demo".into();
/// options.command = vec!["python3".into(), "main.py".into(), "--rank=@RANK_ID@".into()];
/// let plan = plan(&table, 1, &Host::default(), &options)?;
/// assert_eq!(plan.processes[0].argv[2], "--rank=8");
/// assert_eq!(plan.processes[0].env["RANK_SIZE"], "16");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn plan(
    table: &RankTable,
    server_index: usize,
    host: &Host,
    options: &PlanOptions,
) -> Result<Plan, PlanError> {
    Ok(build_plan(table, server_index, host, options)?)
}

/// [`plan`], with an error that keeps its fix apart.
pub(crate) fn build_plan(
    table: &RankTable,
    server_index: usize,
    host: &Host,
    options: &PlanOptions,
) -> Result<Plan, PlanFault> {
    if options.roles.is_empty() {
        return build::plan_part(table, server_index, host, options, None).map(|(plan, _)| plan);
    }
    Deployment::new(table, options, Some((server_index, host)))?.plan(server_index, host)
}

/// Everything that one server does for a job. `env`, `exec`, `launch` and `--dry-run` all show or
/// run this.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The job's id, which is the same on every server.
    pub job_id: JobId,
    /// The framework that the variables are for.
    pub profile: Profile,
    /// The server's position in the table.
    pub server_index: usize,
    /// The server's id in the table.
    pub server_id: String,
    /// The processes in rank order, after any helper such as MindSpore's scheduler.
    pub processes: Vec<Process>,
    /// The files to write before any process starts.
    pub files: Vec<PlannedFile>,
    /// The folders to create before any process starts.
    #[serde(serialize_with = "lossy_list")]
    pub folders: Vec<PathBuf>,
    /// The devices to lock on this machine, so that no other job uses them.
    pub locks: Vec<PhysicalDeviceId>,
    /// Notes for the user about how the plan was made.
    pub notes: Vec<String>,
    /// Warnings about likely mistakes. The job may still work.
    #[serde(skip)]
    pub(crate) warnings: Vec<String>,
    /// Whether this server listens on the job's master port.
    #[serde(skip)]
    pub(crate) hosts_meeting: bool,
    /// The helper that hosts PyTorch's store, if it starts with this server's ranks.
    #[serde(skip)]
    pub(crate) store_helper: Option<StoreHelper>,
    /// The files that are compared with other servers' copies, once the server has read them.
    #[serde(skip)]
    pub(crate) named_files: Vec<NamedFile>,
    /// A folder that only its owner may enter, if the job has to make it.
    #[serde(skip)]
    pub(crate) private_folder: Option<PathBuf>,
    /// The roles that have no process on another server.
    #[serde(skip)]
    pub(crate) whole_roles: Vec<String>,
    /// Whether the job has roles that end it, and all their processes are on this server.
    #[serde(skip)]
    pub(crate) decides_end: bool,
}

/// One process of a [`Plan`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Process {
    /// The name that messages use, such as `rank 9` or `scheduler`.
    pub name: String,
    /// The process's rank. It is `None` for a helper process, which the job does not wait for.
    pub rank: Option<RankId>,
    /// The process's role and instance, in a job that has roles.
    #[serde(flatten)]
    pub instance: Option<RoleInstance>,
    /// The physical ids of the process's devices, as in the table.
    pub physical_device_ids: Vec<PhysicalDeviceId>,
    /// The visible ids of those devices, which the process uses. CANN calls them user device ids.
    pub user_device_ids: Vec<UserDeviceId>,
    /// Variables to set on top of the inherited ones.
    #[serde(serialize_with = "lossy_map")]
    pub env: Environment,
    /// Inherited variables to remove.
    pub unset: Vec<String>,
    /// The program and its arguments. Empty if the options had no command.
    #[serde(serialize_with = "lossy_list")]
    pub argv: Vec<OsString>,
    /// The folder that the process runs in.
    #[serde(serialize_with = "lossy")]
    pub cwd: PathBuf,
    /// The CPUs that the process is pinned to, if any.
    pub cpus: Option<Vec<u32>>,
    /// The log file for the process's output.
    #[serde(serialize_with = "lossy")]
    pub log: PathBuf,
    /// The job's master port, if this process listens on that port.
    pub listens_on: Option<u16>,
    /// A command that must succeed before the process starts.
    #[serde(serialize_with = "lossy_list", skip_serializing_if = "Vec::is_empty")]
    pub wait_for: Vec<OsString>,
    /// A command that checks whether the process's instance is healthy. Only the instance's first
    /// process has this command.
    #[serde(serialize_with = "lossy_list", skip_serializing_if = "Vec::is_empty")]
    pub health: Vec<OsString>,
    /// How long `health` may go without a success.
    #[serde(skip)]
    pub(crate) health_timeout: Duration,
    /// Whether the process's instance has processes on other servers too.
    #[serde(skip)]
    pub(crate) spans_servers: bool,
    /// Whether the process is to run until the job ends, so that any exit is a failure.
    #[serde(skip)]
    pub(crate) is_service: bool,
    /// Whether the process is a front end that starts the workers itself.
    #[serde(skip)]
    pub(crate) is_wrapper: bool,
    /// The rank of the process's first worker, if every process starts one worker on each device.
    #[serde(skip)]
    pub(crate) first_worker_rank: u32,
    /// How often the process's instance may be restarted alone.
    #[serde(skip)]
    pub(crate) max_restarts: u32,
    /// The resource limits that the set-up scripts have changed.
    #[serde(skip)]
    pub(crate) limits: Vec<Limit>,
    /// Where PyTorch's `@record` saves the process's exception.
    #[serde(skip)]
    pub(crate) error_file: Option<PathBuf>,
}

impl Plan {
    fn empty(job_id: JobId, profile: Profile, server_index: usize, server_id: &str) -> Self {
        Self {
            job_id,
            profile,
            server_index,
            server_id: server_id.to_owned(),
            processes: Vec::new(),
            files: Vec::new(),
            folders: Vec::new(),
            locks: Vec::new(),
            notes: Vec::new(),
            warnings: Vec::new(),
            hosts_meeting: false,
            store_helper: None,
            named_files: Vec::new(),
            private_folder: None,
            whole_roles: Vec::new(),
            decides_end: false,
        }
    }

    fn add(&mut self, part: Self) {
        self.processes.extend(part.processes);
        self.files.extend(part.files);
        self.folders.extend(part.folders);
        self.locks.extend(part.locks);
        self.notes = self.notes.drain(..).chain(part.notes).unique().collect();
        self.warnings = self.warnings.drain(..).chain(part.warnings).unique().collect();
        self.hosts_meeting |= part.hosts_meeting;
    }
}

impl Process {
    /// Whether the process's output is a sign of the job's progress.
    pub(crate) fn is_watched(&self) -> bool {
        self.rank.is_some() && !self.is_service
    }
}

/// A file that a [`Plan`] needs, such as a copy of the table.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PlannedFile {
    /// The path at which the file is written.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// The file's permission bits.
    pub mode: u32,
    /// The file's text.
    #[serde(skip)]
    pub content: String,
}

// JSON has no room for bytes that are not UTF-8. Only the printed plan loses them.
fn lossy<S: Serializer>(
    text: &impl AsRef<std::ffi::OsStr>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&text.as_ref().to_string_lossy())
}

fn lossy_list<S: Serializer>(
    list: &[impl AsRef<std::ffi::OsStr>],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(list.iter().map(|text| text.as_ref().to_string_lossy()))
}

fn lossy_map<S: Serializer>(
    map: &BTreeMap<String, OsString>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(map.iter().map(|(name, value)| (name, value.to_string_lossy())))
}
