//! Keeps the job's record up to date. A record that cannot be written never stops the job.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use super::children::number;
use super::{Cause, Exit, LaunchOptions};
use crate::files::reason;
use crate::jobs::{Entry, ProcessRecord, Record, State, Store};
use crate::plan::Plan;
use crate::text::printable;

/// Ranks tend to end together, so their exits are written in one go.
const FLUSH_DELAY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Journal {
    entry: Option<Entry>,
    changed_at: Option<Instant>,
}

impl Journal {
    pub fn open(plan: &Plan, options: &LaunchOptions) -> Result<Self, String> {
        let Some(folder) = &options.state_dir else { return Ok(Self::default()) };
        let processes = plan.processes.iter().map(|process| ProcessRecord {
            name: process.name.clone(),
            rank: process.rank,
            physical_device_ids: process.physical_device_ids.clone(),
            pid: None,
            exit_status: None,
            log: process.log.to_string_lossy().into_owned(),
        });
        let command = plan
            .processes
            .iter()
            .rfind(|process| process.rank.is_some())
            .map(|process| &process.argv);
        let record = Record {
            job_id: plan.job_id.to_string(),
            server_index: plan.server_index,
            server_id: plan.server_id.clone(),
            pid: rustix::process::getppid().map_or(0, number),
            command: command
                .into_iter()
                .flatten()
                .map(|argument| argument.to_string_lossy().into_owned())
                .collect(),
            processes: processes.collect(),
            ..Record::starting_on(crate::host::host_name())
        };
        let entry = Store::new(folder).create(record).map_err(|error| {
            let folder = printable(&folder.to_string_lossy()).into_owned();
            format!(
                "cannot record the job in {folder}: {}; `status` and `stop` will not see it",
                reason(&error)
            )
        })?;
        Ok(Self { entry: Some(entry), changed_at: None })
    }

    pub fn name(&self) -> Option<&str> {
        self.entry.as_ref().map(Entry::name)
    }

    pub fn stop_requests(&self) -> Option<BorrowedFd<'_>> {
        self.entry.as_ref().map(AsFd::as_fd)
    }

    pub fn is_asked_to_stop(&self) -> bool {
        self.entry.as_ref().is_some_and(Entry::is_asked_to_stop)
    }

    pub fn note_start(&mut self, attempt: u32, pids: &[u32]) {
        let Some(entry) = &mut self.entry else { return };
        entry.record.restarts = attempt;
        for (index, process) in entry.record.processes.iter_mut().enumerate() {
            (process.pid, process.exit_status) = (pids.get(index).copied(), None);
        }
        let _ = entry.save();
    }

    pub fn note_exits(&mut self, exits: &[Option<Exit>]) {
        let Some(entry) = &mut self.entry else { return };
        for (process, exit) in entry.record.processes.iter_mut().zip(exits) {
            if process.exit_status.is_none() && exit.is_some() {
                process.exit_status = exit.map(Exit::status);
                self.changed_at.get_or_insert_with(Instant::now);
            }
        }
    }

    /// Returns how long until it should be called again.
    pub fn flush_when_due(&mut self) -> Duration {
        if let (Some(_), Some(entry)) =
            (self.changed_at.take_if(|at| at.elapsed() >= FLUSH_DELAY), &self.entry)
        {
            let _ = entry.save();
        }
        self.changed_at.map_or(Duration::MAX, |at| FLUSH_DELAY.saturating_sub(at.elapsed()))
    }

    pub fn finish(&mut self, plan: &Plan, cause: &Cause) {
        if let Some(entry) = &mut self.entry {
            close(&mut entry.record, plan, cause);
            let _ = entry.save();
        }
    }
}

/// For the front, when the supervisor did not live to do it.
pub(super) fn finish_for_supervisor(
    options: &LaunchOptions,
    name: &str,
    plan: &Plan,
    cause: &Cause,
) {
    if let Some(folder) = &options.state_dir {
        let _ = Store::new(folder).amend(name, |record| close(record, plan, cause));
    }
}

fn close(record: &mut Record, plan: &Plan, cause: &Cause) {
    let state = match cause {
        Cause::Success => State::Succeeded,
        Cause::Failed(_) | Cause::NotStarted { .. } => State::Failed,
        Cause::Signal(_) | Cause::Stopped | Cause::LauncherDied(_) => State::Stopped,
    };
    record.close(state, cause.status(), cause.summary(|index| plan.processes[index].name.clone()));
}
