//! What a user can ask of a plan.

use std::ffi::{OsStr, OsString};
use std::net::IpAddr;
use std::num::NonZeroU64;
use std::path::PathBuf;

use super::{DevicesPerProcess, Environment, JobId, Original, Profile, Role, StoreHost};
use crate::host::{Limit, VISIBLE_DEVICES};
use crate::table::RankId;

/// The file that ranks are given as their table.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub enum TableFile {
    /// A file that the plan writes from the table.
    #[default]
    Written,
    /// The user's own file, by its absolute path.
    At(PathBuf),
    /// A private copy of this text. Use it for a table that came through a pipe, or whose file may
    /// change.
    CopyOf(String),
    /// No file. The table only says how many servers and devices the job has, and has no real
    /// addresses.
    Absent,
}

/// The options of [`plan`](crate::plan()). Each field matches the flag of `launch` with the same
/// name.
///
/// Placeholders such as `@RANK_ID@` work in `command`, in the values of `env`, and in `chdir` and
/// `log_name`.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct PlanOptions {
    /// The folder in which processes start, as an absolute path. Other paths are relative to this
    /// folder.
    pub cwd: PathBuf,
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// The framework to set variables for.
    pub profile: Profile,
    /// What ranks get as `RANK_TABLE_FILE`.
    pub table_file: TableFile,
    /// Whether the user named the table. The `torch` profile gives the ranks only a table that the
    /// user named.
    pub table_is_named: bool,
    /// The job's id. By default it is derived from the table, or from the master address and port
    /// if there is no table file.
    pub job_id: Option<JobId>,
    /// The environment that processes inherit.
    pub inherited: Environment,
    /// The whole environment after the user's set-up scripts, if there are any.
    pub sourced: Option<Environment>,
    /// Variables that override all others.
    pub env: Vec<(String, OsString)>,
    /// The folder in which each process runs. It is created if it is missing.
    pub chdir: Option<PathBuf>,
    /// The folder for the logs. By default `logs/<JOB_ID>`.
    pub log_dir: Option<PathBuf>,
    /// The name of each rank's log. By default `train_@RANK_ID@.log`.
    pub log_name: Option<OsString>,
    /// The master address. By default the address of the server of rank 0.
    pub master_addr: Option<String>,
    /// The master port. By default the framework's usual port.
    pub master_port: Option<u16>,
    /// This server's address, if the table does not have it.
    pub host_ip: Option<IpAddr>,
    /// Give the processes the table's physical ids, and do not convert them to visible ids.
    pub physical_ids: bool,
    /// How many devices each process gets. With more than one device, each process is one rank.
    pub devices_per_process: DevicesPerProcess,
    /// Pin each process to its own share of the CPUs.
    pub bind_cpus: bool,
    /// Ranks to leave out, because something else starts them.
    pub skip_ranks: Vec<RankId>,
    /// Plan for this rank alone, without helpers.
    pub only_rank: Option<RankId>,
    /// Keep MPI's variables. Set this for a process that MPI started.
    pub keep_mpi: bool,
    /// The batch size of one device. It sets `GLOBAL_BATCH_SIZE`.
    pub batch_per_device: Option<NonZeroU64>,
    /// The number of samples in an epoch. Together with `batch_per_device`, it sets
    /// `NPU_LOOP_SIZE`.
    pub samples_per_epoch: Option<NonZeroU64>,
    /// Each server's `ASCEND_WORK_PATH` goes under this folder.
    pub work_path: Option<PathBuf>,
    /// Each server's `ASCEND_CACHE_PATH` goes under this folder.
    pub cache_path: Option<PathBuf>,
    /// Each rank's `DUMP_GRAPH_PATH` goes under this folder.
    pub dump_graph: Option<PathBuf>,
    /// How many times the job may restart. The `torch` profile passes this number to the ranks.
    pub max_restarts: u32,
    /// What `master_addr` resolves to, if it is a name.
    pub(crate) master_ip: Option<IpAddr>,
    /// The resource limits that the set-up scripts have changed.
    pub(crate) limits: Vec<Limit>,
    pub(crate) original: Option<Original>,
    /// The folder of the `ranktable` that the user called, if torchrun is installed there too.
    pub(crate) launcher_folder: Option<PathBuf>,
    /// Whether to skip a torchrun whose Python is missing, as on a server that shares only the
    /// disk of an environment. A warning then names the Python that is used.
    pub(crate) skips_broken_torchrun: bool,
    pub(crate) store_host: StoreHost,
    /// Whether nothing says which server this is. The plan is then made as that of the first.
    pub(crate) is_index_open: bool,
    /// Whether another launcher on this machine has already started MindSpore's scheduler.
    pub(crate) has_scheduler: bool,
    pub(crate) roles: Vec<Role>,
    /// The only role or instance to run: `NAME` or `NAME.N`.
    pub(crate) only_role: Option<String>,
}

impl PlanOptions {
    /// The environment on which the profile builds.
    pub(crate) fn base(&self) -> &Environment {
        self.sourced.as_ref().unwrap_or(&self.inherited)
    }

    /// A variable as the user has it, by any means.
    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        let given = self.env.iter().rev().find(|(given, _)| given == name).map(|(_, value)| value);
        // A value with a placeholder differs by process, and says nothing of the job's devices.
        let given = given
            .filter(|value| name != VISIBLE_DEVICES || !value.as_encoded_bytes().contains(&b'@'));
        given.or_else(|| self.base().get(name)).map(OsString::as_os_str)
    }

    /// How the profile shares out a server's devices.
    pub(crate) fn share(&self) -> DevicesPerProcess {
        match (self.profile, self.devices_per_process) {
            (Profile::MindIe, _) | (Profile::Wrapper, DevicesPerProcess::Count(_)) => {
                DevicesPerProcess::All
            }
            (_, share) => share,
        }
    }
}
