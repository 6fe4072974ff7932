//! Who holds a lock, and the refusal that names them.

use std::fmt;

use super::folder::Store;
use super::record::JobState;
use super::run::Run;
use crate::event::{Refusal, Stray};
use crate::host::DeviceJob;
use crate::table::PhysicalDeviceId;
use crate::text::{list, numbered, printable};

/// The job that holds a lock. The lock has a note of it, which reads `job ID (pid N, uid N)`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Holder {
    Job {
        job_id: String,
        pid: u32,
        uid: u32,
    },
    /// The holder could not write its note.
    Unknown,
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{}", self.refusal())]
pub(crate) struct DevicesInUse {
    pub devices: Vec<PhysicalDeviceId>,
    pub holder: Holder,
    /// The holder's processes, if its launcher is gone.
    pub orphans: Vec<Stray>,
    /// The holder's job id, if `ranktable stop` with it would end the holder and no other job.
    pub stoppable: Option<String>,
}

impl Holder {
    /// A job of this user's.
    pub(super) fn of(job_id: &str, pid: u32) -> Self {
        Self::Job { job_id: job_id.to_owned(), pid, uid: rustix::process::getuid().as_raw() }
    }

    pub(super) fn from_note(note: &str) -> Option<Self> {
        let (job_id, rest) = note.trim().strip_prefix("job ")?.split_once(" (pid ")?;
        let (pid, uid) = rest.strip_suffix(')')?.split_once(", uid ")?;
        Some(Self::Job {
            job_id: job_id.to_owned(),
            pid: pid.parse().ok()?,
            uid: uid.parse().ok()?,
        })
    }

    pub(super) fn note(&self) -> String {
        match self {
            Self::Job { job_id, pid, uid } => format!("job {job_id} (pid {pid}, uid {uid})\n"),
            Self::Unknown => String::new(),
        }
    }

    pub fn is_job(&self, id: &str) -> bool {
        matches!(self, Self::Job { job_id, .. } if job_id == id)
    }

    /// The holder as the view of devices shows it, with its owner's name.
    pub fn job(&self) -> DeviceJob {
        let Self::Job { job_id, pid, uid } = self else { return DeviceJob::default() };
        let user = uzers::get_user_by_uid(*uid);
        DeviceJob {
            job_id: Some(job_id.clone()),
            pid: Some(*pid),
            uid: Some(*uid),
            user: user.map(|user| user.name().to_string_lossy().into_owned()),
        }
    }
}

impl Store {
    /// Whether the job is one of the running jobs in the user's own records.
    pub fn is_running(&self, job: &DeviceJob) -> bool {
        let mut running = self.runs().into_iter().filter(|run| run.is_running());
        running.any(|run| Holder::of(&run.record.job_id, run.record.pid).job() == *job)
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.job().fmt(formatter)
    }
}

impl DevicesInUse {
    /// Looks for the holder among the user's own jobs.
    pub fn seen_from(mut self, store: Option<&Store>) -> Self {
        let mut running = store.map(Store::runs).unwrap_or_default();
        let is_holder = |run: &Run| Holder::of(&run.record.job_id, run.record.pid) == self.holder;
        running.retain(|run| {
            run.is_running() || (run.record.state == JobState::Lost && is_holder(run))
        });
        if let Some(holding) = running.iter().find(|run| is_holder(run)) {
            let mut same_id =
                running.iter().filter(|run| run.record.job_id == holding.record.job_id);
            if same_id.all(|run| run.id() == holding.id()) {
                self.stoppable = Some(holding.record.job_id.clone());
            }
        }
        self
    }

    pub fn refusal(&self) -> Refusal {
        let devices = numbered("device", self.devices.iter().copied());
        let verb = if self.devices.len() == 1 { "is" } else { "are" };
        let mut problem = format!("{devices} {verb} in use by {}", self.holder);
        if !self.orphans.is_empty() {
            problem += &format!(", whose launcher has left {} running", list(&self.orphans, 4));
        }
        problem += " [device-free]";
        let ending = match &self.stoppable {
            Some(job_id) => format!("stop it with `ranktable stop {}`", printable(job_id)),
            None => "ask its owner to stop it".to_owned(),
        };
        let fix = format!(
            "wait for that job, {ending}, or use other devices (--pick-free chooses free \
             devices); to share the devices, pass --allow device-free"
        );
        Refusal {
            check: Some("device-free".to_owned()),
            physical_device_ids: self.devices.clone(),
            ..Refusal::new(problem).with_cure(fix)
        }
    }
}
