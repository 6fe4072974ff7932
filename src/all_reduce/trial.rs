//! Runs the probe on one group of servers, as an ordinary job, and reads its events.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::time::Duration;

use serde::Deserialize;

use super::Cluster;
use super::rounds::Outcome;
use crate::doctor::checks::PORT_FREE;
use crate::event::{Diagnosis, EventKind, FaultKind, JobCause, RankFailure, Refusal, Roster};
use crate::files::reason;
use crate::job::{Job, JobError};
use crate::plan::{JobId, Profile};
use crate::spec::JobSpec;
use crate::table::{PhysicalDeviceId, RankId};
use crate::text::span;
use crate::transform::cut_to;

const PROGRAM: &str = include_str!("probe.py");
/// The program is in a variable, so that it does not fill the output of `ps`.
const ARGUMENTS: [&str; 3] =
    ["-c", "import os; exec(os.environ['RANKTABLE_PROBE_PROGRAM'])", "ranktable-probe"];
/// The exit codes of `probe.py`.
const NOT_INSTALLED: u8 = 3;
const WRONG_SUM: u8 = 4;
/// The probe has nothing to save when it is stopped.
const GRACE: Duration = Duration::from_secs(3);
/// If the master port is in use, the group tries this many ports, each this far from the last.
const PORT_TRIES: u16 = 3;
const PORT_STEP: u16 = 1009;
pub(super) const SLOW_START_CURE: &str = "if Python only starts slowly, pass a longer --timeout";
const PYTHON_CURE: &str = "activate the environment that your jobs use, or set $PYTHON_EXEC to \
    its Python, or pass its activation script and CANN's set_env.sh to --source";

/// The result of one group.
pub(super) enum Trial {
    Passed(Vec<Figures>),
    Failed(Fault),
    NotRun(Refusal),
}

/// What one rank has measured.
#[derive(Deserialize)]
pub(super) struct Figures {
    rank: RankId,
    #[serde(skip)]
    pub device: Option<PhysicalDeviceId>,
    pub has_npu: bool,
    /// Equal for servers that share their TCP ports.
    pub port_space: u32,
    pub gigabytes_per_second: f64,
    pub teraflops: f64,
}

/// Why a group has failed.
pub(super) struct Fault {
    kind: Option<FaultKind>,
    pub cause: String,
    /// The devices to blame, if the cause is of a kind that one device can have.
    pub devices: Vec<PhysicalDeviceId>,
    pub help: Option<String>,
    /// Whether the ranks were stopped with no sign of an error or a hang.
    pub is_at_time_limit: bool,
}

impl Trial {
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Passed(_) => Outcome::Passed,
            Self::Failed(_) => Outcome::Failed,
            Self::NotRun(_) => Outcome::NotRun,
        }
    }

    /// What each rank has measured. A group that has not passed has no figures.
    pub fn figures(&self) -> &[Figures] {
        match self {
            Self::Passed(figures) => figures,
            Self::Failed(_) | Self::NotRun(_) => &[],
        }
    }

    fn has_port_clash(&self) -> bool {
        match self {
            Self::Passed(_) => false,
            Self::Failed(fault) => fault.kind == Some(FaultKind::PortInUse),
            Self::NotRun(refusal) => refusal.check.as_deref() == Some(PORT_FREE.name),
        }
    }

    /// A Python that is missing or cannot run is a fault of the server. No other refusal is.
    fn of_refusal(refusal: Refusal) -> Self {
        if !matches!(refusal.exit_status, 126 | 127) {
            return Self::NotRun(refusal);
        }
        let problem = refusal.message.split("; ").next().unwrap_or_default();
        Self::Failed(Fault::new(problem).with_help(PYTHON_CURE))
    }
}

impl Cluster<'_> {
    /// Tests `group`, whose master port is `port_offset` above the usual port. `warn` gets the
    /// launcher's warnings.
    pub(super) fn try_group(
        &self,
        group: &[usize],
        port_offset: u16,
        warn: &dyn Fn(String),
    ) -> Trial {
        let mut spec = self.spec_of(group);
        // The file has no name, so that no signal can leave it behind.
        let _table_file = match self.write_table(group, &mut spec) {
            Ok(file) => file,
            Err(error) => {
                let problem = format!("cannot write a temporary file: {}", reason(&error));
                return Trial::NotRun(Refusal::new(problem).with_cure("correct $TMPDIR"));
            }
        };
        let usual_port = spec.master_port.unwrap_or(Profile::Torch.usual_port());
        let mut port = usual_port.saturating_add(port_offset);
        let mut tries = 1;
        loop {
            spec.master_port = Some(port);
            let trial = run(&spec, warn);
            if !trial.has_port_clash() || tries == PORT_TRIES {
                return trial;
            }
            port = port.saturating_add(PORT_STEP);
            tries += 1;
        }
    }

    fn spec_of(&self, group: &[usize]) -> JobSpec {
        let mut spec = self.spec.clone();
        spec.hosts = group.iter().filter_map(|index| spec.hosts.get(*index).cloned()).collect();
        spec.command = vec![self.python.clone()];
        spec.command.extend(ARGUMENTS.map(Into::into));
        spec.env.push(("RANKTABLE_PROBE_PROGRAM".to_owned(), PROGRAM.into()));
        let seconds = self.round_limit.as_secs().to_string();
        spec.env.push(("RANKTABLE_PROBE_SECONDS".to_owned(), seconds.into()));
        spec.job_id = JobId::parse(&format!("all-reduce-{}", std::process::id())).ok();
        spec.profile = Profile::Torch;
        spec.probe = Some(self.probe);
        spec.no_table = self.table.is_none();
        spec.grace = GRACE;
        spec.stop_children = true;
        spec.timeout = Some(self.round_limit);
        // Only a hang has its stacks read and diagnosed, so that limit must come first.
        spec.hang_timeout = Some(self.round_limit / 2);
        spec
    }

    /// Gives `spec` the group's part of the table, which can be read while the file is open.
    fn write_table(
        &self,
        group: &[usize],
        spec: &mut JobSpec,
    ) -> std::io::Result<Option<std::fs::File>> {
        let Some(table) = self.table else { return Ok(None) };
        let servers: Vec<usize> = group.iter().map(|index| self.servers[*index].index).collect();
        let mut file = tempfile::tempfile()?;
        file.write_all(cut_to(table, &servers, None).to_json().as_bytes())?;
        spec.table = Some(format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into());
        if spec.hosts.is_empty() {
            spec.server_index = Some(0);
        }
        Ok(Some(file))
    }
}

fn run(spec: &JobSpec, warn: &dyn Fn(String)) -> Trial {
    let job = match Job::start(spec) {
        Ok(job) => job,
        Err(JobError::Refused(refusal)) => return Trial::of_refusal(refusal),
        Err(error) => return Trial::NotRun(Refusal::new(error)),
    };
    let mut rosters = Vec::new();
    let mut last_lines = Vec::new();
    let mut diagnosis = None;
    for event in job.events() {
        match event.kind {
            EventKind::Prepared(roster) => rosters.push(roster),
            EventKind::Ended(end) => last_lines.extend(end.last_lines),
            EventKind::Diagnosed { diagnosis: found } => diagnosis = Some(*found),
            EventKind::Warning { message, .. } => warn(message),
            _ => {}
        }
    }
    match job.wait().cause {
        JobCause::Succeeded => read_figures(&rosters, &last_lines),
        JobCause::Failed(failure) => {
            Trial::Failed(Fault::of_failure(&failure, diagnosis, &last_lines))
        }
        JobCause::Hung { silent_for, .. } => {
            let otherwise = format!("no rank made progress for {}", span(silent_for));
            Trial::Failed(Fault::of_diagnosis(diagnosis, otherwise))
        }
        JobCause::TimedOut { limit } => {
            let fault = Fault::new(format!("the round reached its time limit of {}", span(limit)));
            Trial::Failed(Fault { is_at_time_limit: true, ..fault.with_help(SLOW_START_CURE) })
        }
        JobCause::NotStarted(refusal) => Trial::of_refusal(refusal),
        cause => Trial::NotRun(Refusal::new(cause)),
    }
}

/// An exit code of 0 is no proof: every rank must have printed its figures.
fn read_figures(rosters: &[Roster], lines: &[String]) -> Trial {
    let parse = |line: &String| serde_json::from_str(line.split_once("probe: ")?.1).ok();
    let mut printed: Vec<Figures> = lines.iter().filter_map(parse).collect();
    let mut all = Vec::new();
    for member in rosters.iter().flat_map(|roster| &roster.processes) {
        let Some(position) = printed.iter().position(|own| Some(own.rank) == member.rank) else {
            let fault = Fault::new("Python exited with code 0, but printed no result");
            return Trial::Failed(fault.with_help(PYTHON_CURE));
        };
        let device = member.physical_device_ids.first().copied();
        all.push(Figures { device, ..printed.swap_remove(position) });
    }
    Trial::Passed(all)
}

impl Fault {
    pub fn new(cause: impl ToString) -> Self {
        Self {
            kind: None,
            cause: cause.to_string(),
            devices: Vec::new(),
            help: None,
            is_at_time_limit: false,
        }
    }

    pub fn with_help(self, help: &str) -> Self {
        Self { help: Some(help.to_owned()), ..self }
    }

    fn of_failure(failure: &RankFailure, diagnosis: Option<Diagnosis>, lines: &[String]) -> Self {
        // Every rank gets the same wrong sum, so the first rank to see it need not be faulty.
        if failure.exit_status == WRONG_SUM {
            return Self::new("the sum is wrong").with_help("test the hardware with `ascend-dmi`");
        }
        let mut otherwise = format!("Python {}", failure.exit());
        if let Some(line) = lines.last() {
            otherwise += &format!(" after: {line}");
        }
        let fault = Self::of_diagnosis(diagnosis, otherwise);
        if failure.exit_status == NOT_INSTALLED {
            return Self { devices: Vec::new(), ..fault.with_help(PYTHON_CURE) };
        }
        fault
    }

    /// `otherwise` is the cause if the diagnosis has no evidence.
    fn of_diagnosis(diagnosis: Option<Diagnosis>, otherwise: String) -> Self {
        let Some(Diagnosis { kind, culprits, findings, help, .. }) = diagnosis else {
            return Self::new(otherwise);
        };
        let evidence = findings.into_iter().find(|finding| !finding.text.is_empty());
        let mut fault = Self::new(evidence.map_or(otherwise, |finding| finding.text));
        if matches!(kind, FaultKind::None | FaultKind::Undecided) {
            return fault;
        }
        fault.kind = Some(kind);
        fault.cause += &format!(" [{kind}]");
        if is_of_one_device(kind) {
            fault.devices = culprits.iter().filter_map(|culprit| culprit.device).collect();
        }
        // For the other kinds the advice is about the user's script and logs, and there are none.
        if kind.is_known_cause() && kind != FaultKind::Hang && !help.is_empty() {
            fault.help = Some(help);
        }
        fault
    }
}

/// Whether a fault of this kind points at the rank's own device, and not at all of its server.
fn is_of_one_device(kind: FaultKind) -> bool {
    use FaultKind::*;
    kind.is_by_signal()
        || matches!(kind, OutOfMemory | AicoreError | DeviceLost | DeviceUnavailable | DeviceBusy)
        || matches!(kind, PythonException | UnknownError | Hang)
}
