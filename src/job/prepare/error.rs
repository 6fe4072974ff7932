//! Why a job cannot be prepared.

use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use crate::check::{Diagnostic, Report};
use crate::doctor::Finding;
use crate::event::Refusal;
use crate::files::reason;
use crate::generate::GenerateError;
use crate::host::VISIBLE_DEVICES;
use crate::input::{TableInput, UnreadableTable};
use crate::launch::StartError;
use crate::plan::PlanError;
use crate::remote::{LinkError, NoHosts, SharedTableUnread};
use crate::spec::FolderError;
use crate::table::{Dialect, PhysicalDeviceId, RankId};
use crate::text::{brief, count, numbered, quoted, shown, span};

#[derive(Debug, thiserror::Error)]
pub(crate) enum PrepareError {
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error(transparent)]
    Generate(#[from] GenerateError),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    FolderError(#[from] FolderError),
    #[error(transparent)]
    NoHosts(#[from] NoHosts),

    #[error(transparent)]
    UnreadableTable(#[from] UnreadableTable),
    /// The file holds no table, or not one whole job.
    #[error("{}", .0.describe())]
    NoTable(Box<ValidatedFile>),
    #[error("{}", .0.describe())]
    InvalidTable(Box<ValidatedFile>),
    #[error(
        "{label} is a {dialect}, which HCCL cannot read [not-for-hccl]; use `ranktable convert`"
    )]
    NotForHccl { label: String, dialect: Dialect },
    #[error("gave up on {label} after {}: {why}; check its writer, or pass a longer --wait", span(*.waited))]
    TableNotReady { label: String, waited: Duration, why: String },
    #[error(transparent)]
    SharedTableUnread(#[from] SharedTableUnread),
    #[error("a job of the library's has no standard input to read its table from; name a file")]
    TableOnLifeline,
    #[error("{0}; leave the flag out, or pass --no-table to go by it")]
    Mismatch(Mismatch),
    #[error(
        "--ssh takes its servers from a table, and there is none; name them with --hosts A,B, or name a --table"
    )]
    SshWithoutTable,
    #[error("the job is to have {}, but {} given; make the two agree", count(*.claimed, "server"), if *.listed == 1 { "1 host is".to_owned() } else { format!("{} hosts are", .listed) })]
    HostCount { claimed: usize, listed: usize },
    #[error("--worker_num is {claimed}, but the servers give the job {}; correct it, or leave it out", count(*.listed, "worker"))]
    RankCount { claimed: usize, listed: usize },
    #[error("{}", describe_failures(.failures))]
    Unanswered { failures: Vec<(String, LinkError)> },
    #[error("{0}")]
    Survey(String),
    #[error("{host} has no NPU, and the other hosts do; leave it out, or mount its devices")]
    HostWithoutNpu { host: String },
    #[error(
        "the job has {}, and nothing says which this is; pass --node-rank N here, or start all \
         from one machine with --hosts",
        count(*.servers, "server")
    )]
    NoIndex { servers: usize },
    #[error(
        "several servers without a table need --master-addr; or start all from one machine with --hosts"
    )]
    NoMasterAddress,
    #[error("this machine has no NPU to count; pass --devices N")]
    NoDevicesToCount,
    #[error(
        "{wanted} devices are asked for, but only {} can be used here{} [device-present]; ask for fewer",
        numbered("device", .usable.iter().copied()),
        .limit.as_deref().map_or(String::new(), |value| format!(", since {VISIBLE_DEVICES}={} counts logical ids, from 0, and hides the rest", quoted(value)))
    )]
    TooFewDevices { wanted: usize, usable: Vec<PhysicalDeviceId>, limit: Option<String> },
    #[error("--pick-free needs to know how many; pass --devices N")]
    NothingToPick,
    #[error("a table names its devices, so --pick-free has none to pick; leave one of the two out")]
    PickFromTable,
    #[error(
        "{shortage} [device-free]; {}",
        .waited.map_or("pass --wait SECONDS to wait".to_owned(), |waited| format!("gave up after {}", span(waited)))
    )]
    NoneFree { shortage: Shortage, waited: Option<Duration> },

    #[error("$JOB_ID: {source}, or pass --job-id")]
    InheritedJobId { source: PlanError },
    #[error("cannot find this program: {}; name a command", reason(.source))]
    NoOwnProgram { source: io::Error },
    #[error("{}", .fault.describe(&shown(.script)))]
    Source { script: PathBuf, fault: SourceFault },

    #[error("the job has {}; pass --rank N, or start this under mpirun or srun", count(*.size, "rank"))]
    NoRank { size: usize },
    #[error("${variable} is {started}, but the job has {}; start that many", count(*.size, "rank"))]
    EngineSize { variable: &'static str, started: u32, size: usize },
    #[error("rank {rank} belongs on another server; this is server {server}, so start {} here", count(*.own, "rank"))]
    RankElsewhere { rank: RankId, server: usize, own: usize },

    #[error("{}", describe_check(*.server, .server_id, .finding, *.others))]
    Check { server: usize, server_id: String, finding: Box<Finding>, others: usize },
    #[error("MindIE would refuse the table: {} [{}]; {}", .0.message, .0.rule, .0.help)]
    NotForMindIe(Box<Diagnostic>),
    #[error(
        "the meeting point's port {port} is in use by {holder} [port-free]; move it with --master-port"
    )]
    PortInUse { port: u16, holder: String },

    #[error(
        "the servers could not agree on a restart, each with a launcher of its own; use --max-restarts \
         with --hosts or --ssh, or on one server"
    )]
    SeparateRestarts,
    #[error("ranks count within an instance, so say which is meant with --role NAME.N")]
    RankOfWhichInstance,
    #[error("no role that is to run is on server {server}; pass another --server-index, or --ssh")]
    NoRoleHere { server: usize },
    #[error("--spares needs --ssh or --hosts; under Slurm or Kubernetes, spares are the engine's")]
    SparesWithoutLink,
    #[error("a spare takes over at a restart, so --spares needs --max-restarts")]
    SparesWithoutRestarts,
    #[error("the spare {} is one of the job's servers, or is named twice; take it out of --spares", brief(.host))]
    SpareInUse { host: String },
    #[error("a 2.0 table's entries cannot be made for a spare; leave --spares out")]
    SparesIn2_0,
    #[error("a container ends with its first process, and the job with it; leave out --detach")]
    DetachedFirstProcess,
    #[error("an earlier supervisor of this job may still run there: {}; wait for it to end", reason(.source))]
    StillSupervised { source: io::Error },
}

/// A table's file, and what `validate` says of it.
#[derive(Debug)]
pub(crate) struct ValidatedFile {
    pub input: TableInput,
    pub report: Report,
}

/// A flag's claim about a table that is not so.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Mismatch {
    #[error("--servers is {claimed}, but the table has {}", count(*.listed, "server"))]
    Servers { claimed: usize, listed: usize },
    #[error("--devices is {claimed}, but the table has {} on server {}", count(*.listed, "device"), brief(.server_id))]
    Devices { claimed: usize, listed: usize, server_id: String },
    #[error(
        "--device-ids differs from the table, which gives server {} {}",
        brief(.server_id),
        numbered("device", .listed.iter().copied())
    )]
    DeviceIds { listed: Vec<PhysicalDeviceId>, server_id: String },
}

#[derive(Debug)]
pub(crate) enum SourceFault {
    Unreadable(io::Error),
    /// How it is saved.
    Misread(&'static str),
    NoBash(io::Error),
    Exits,
    Failed(u8),
}

impl SourceFault {
    fn describe(&self, script: &str) -> String {
        match self {
            Self::Unreadable(error) => {
                format!("cannot read --source {script}: {}; check the path", reason(error))
            }
            Self::Misread(how) => {
                format!("--source {script} {how}, which bash misreads; run `dos2unix` on it")
            }
            Self::NoBash(error) => {
                format!("cannot run bash for --source: {}; install it", reason(error))
            }
            Self::Exits => format!("--source {script} calls `exit`; use `return`"),
            Self::Failed(status) => {
                format!("--source {script} failed with status {status}; try it in a shell")
            }
        }
    }
}

impl ValidatedFile {
    /// In one line. The command line shows every error in its place instead.
    fn describe(&self) -> String {
        let label = &self.input.label;
        match self.report.first_error() {
            Some(error) => format!(
                "{label}:{}:{}: {} [{}]; {}",
                error.line, error.column, error.message, error.rule, error.help
            ),
            None => format!(
                "{label} is not the table of one job; take one out with `ranktable convert --part`"
            ),
        }
    }
}

fn describe_failures(failures: &[(String, LinkError)]) -> String {
    let lines = failures.iter().map(|(host, error)| format!("\n  {host}: {error}"));
    let hosts = count(failures.len(), "host");
    format!("nothing was started, since {hosts} could not take part:{}", lines.collect::<String>())
}

#[derive(Debug)]
pub(crate) struct Shortage {
    pub wanted: usize,
    pub free: Vec<PhysicalDeviceId>,
    /// By who uses them.
    pub taken: std::collections::BTreeMap<String, Vec<PhysicalDeviceId>>,
}

impl fmt::Display for Shortage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wanted = count(self.wanted, "free device");
        match self.free.len() {
            0 => write!(formatter, "the job needs {wanted}, and there is none")?,
            free => {
                let flaw = if free < self.wanted { "" } else { ", which HCCL cannot use so" };
                let free = numbered("device", self.free.iter().copied());
                write!(formatter, "the job needs {wanted}, and finds only {free}{flaw}")?;
            }
        }
        for (user, devices) in &self.taken {
            write!(formatter, "; {user} has {}", numbered("device", devices.iter().copied()))?;
        }
        Ok(())
    }
}

fn describe_check(server: usize, server_id: &str, finding: &Finding, others: usize) -> String {
    let check = &finding.check;
    let more = if others > 0 {
        format!(" (and {others} more; see `ranktable doctor`)")
    } else {
        String::new()
    };
    format!(
        "server {server} ({}), {}{more} [{check}]; {}; or pass --allow {check}",
        brief(server_id),
        finding.subject_and_message(),
        finding.help.as_deref().unwrap_or_default()
    )
}

impl From<&PrepareError> for Refusal {
    fn from(error: &PrepareError) -> Self {
        let check = match error {
            PrepareError::Start(error) => return error.into(),
            PrepareError::InvalidTable(file) => file.report.first_error().map(|error| error.rule),
            PrepareError::NotForHccl { .. } => Some("not-for-hccl"),
            PrepareError::TooFewDevices { .. } => Some("device-present"),
            PrepareError::NoneFree { .. } => Some("device-free"),
            PrepareError::Check { finding, .. } => Some(finding.check.as_str()),
            PrepareError::NotForMindIe(error) => Some(error.rule),
            PrepareError::PortInUse { .. } => Some("port-free"),
            _ => None,
        };
        Self { check: check.map(str::to_owned), ..Self::new(error) }
    }
}
