//! Starts, checks and halts the processes of one instance, while the others run on.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use rustix::process::Pid;

use super::{ProcessSet, SlotState};
use crate::event::{Exit, InstanceNews, JobCause};
use crate::launch::attempt::RESCAN;
use crate::launch::error::StartError;
use crate::launch::halt::{Halt, HaltStatus};
use crate::launch::health::{Health, HealthWatch};
use crate::launch::logs;
use crate::launch::prepare::restore_files;
use crate::table::RoleInstance;

/// A process that has survived SIGKILL may stay for days.
const SLOW_RESCAN: Duration = Duration::from_secs(2);

/// One run of an instance, as far as it is on this server.
#[derive(Default)]
pub(super) struct InstanceRun {
    pub restarts: u32,
    /// Whether the run is over. No process of the run then starts, and no exit is a failure.
    pub is_halted: bool,
    /// Whether a failure is reported as news, and leaves the attempt running.
    pub fails_alone: bool,
    halt: Option<Halt>,
    health: Option<HealthWatch>,
    /// The process group of the last health check.
    check_group: Option<Pid>,
    last_news: Option<InstanceNews>,
}

impl InstanceRun {
    pub fn new(restarts: Option<u32>, max_restarts: u32) -> Self {
        Self {
            restarts: restarts.unwrap_or(0),
            is_halted: restarts.is_none(),
            fails_alone: max_restarts > 0,
            ..Self::default()
        }
    }

    fn stop_checks(&mut self) {
        if let Some(health) = self.health.take() {
            health.kill_check();
        }
    }
}

impl ProcessSet<'_> {
    /// Starts a halted instance again, by the latest plan.
    pub fn start_instance(&mut self, instance: &RoleInstance, restarts: u32) {
        let Some(run) = self.instances.get_mut(instance) else { return };
        *run = InstanceRun { restarts, fails_alone: true, ..InstanceRun::default() };
        if let Err(error) = self.start_members(instance) {
            self.fail_instance(instance, JobCause::NotStarted((&error).into()));
        }
    }

    fn start_members(&mut self, instance: &RoleInstance) -> Result<(), StartError> {
        restore_files(self.plan, &self.config.tables)?;
        for index in self.members(instance) {
            let slot = &mut self.slots[index];
            let process = &self.plan.processes[index];
            if process.log != slot.process.log || slot.log.metadata()?.nlink() == 0 {
                let (log, log_file) = logs::open(&process.log)?;
                slot.log = log;
                slot.log_file = log_file;
            }
            slot.process = process;
            self.start_or_wait(index)?;
        }
        Ok(())
    }

    /// The instance of a process, if a failure of that process is not the attempt's.
    pub fn failing_alone(&self, index: usize) -> Option<RoleInstance> {
        let instance = self.slots[index].process.instance.as_ref()?;
        self.instances.get(instance)?.fails_alone.then(|| instance.clone())
    }

    pub fn fail_instance(&mut self, instance: &RoleInstance, cause: JobCause) {
        if self.instances.get(instance).is_some_and(|run| !run.is_halted) {
            self.tell(instance, InstanceNews::Failed(cause));
            self.halt(instance);
        }
    }

    /// Begins to end an instance. The news `Stopped` follows.
    pub fn halt(&mut self, instance: &RoleInstance) {
        let members = self.members(instance);
        let Some(run) = self.instances.get_mut(instance).filter(|run| !run.is_halted) else {
            return;
        };
        run.stop_checks();
        run.is_halted = true;
        let groups = members.iter().filter_map(|index| self.slots[*index].group.take());
        run.halt = Some(Halt::new(groups.collect(), self.config.grace));
        for index in members {
            if matches!(self.slots[index].state, SlotState::Waiting(_)) {
                self.slots[index].state = SlotState::Ended;
            }
        }
    }

    /// Carries on with each halt and each health check. Returns how long until the next call.
    pub(super) fn advance_instances(&mut self) -> Duration {
        let mut pause = Duration::MAX;
        for instance in self.instances.keys().copied().collect::<Vec<_>>() {
            pause = pause.min(self.advance_halt(instance));
            pause = pause.min(self.advance_health(instance));
        }
        pause
    }

    fn advance_halt(&mut self, instance: &RoleInstance) -> Duration {
        let Some(run) = self.instances.get_mut(instance) else { return Duration::MAX };
        let Some(halt) = &mut run.halt else { return Duration::MAX };
        let (members, others): (Vec<_>, Vec<_>) =
            self.slots.iter().partition(|slot| slot.process.instance.as_ref() == Some(instance));
        let own: Vec<_> = members.iter().map(|slot| (slot.process, &slot.log)).collect();
        let others: Vec<_> = others.iter().map(|slot| slot.process).collect();
        let are_reaped = members.iter().all(|slot| slot.state == SlotState::Ended);
        match halt.advance(&own, &others) {
            HaltStatus::Done if are_reaped => {
                run.halt = None;
                self.tell(instance, InstanceNews::Stopped);
                Duration::MAX
            }
            HaltStatus::Stuck => {
                self.tell(instance, InstanceNews::Unkillable);
                SLOW_RESCAN
            }
            HaltStatus::Done | HaltStatus::Pending => RESCAN,
        }
    }

    fn advance_health(&mut self, instance: &RoleInstance) -> Duration {
        let watch = self.instances.get_mut(instance).and_then(|run| run.health.take());
        let Some(mut watch) = watch else { return Duration::MAX };
        let members = self.members(instance);
        let first = members.iter().find(|index| !self.slots[**index].process.health.is_empty());
        let Some(&first) = first else { return Duration::MAX };
        let mut started = None;
        let pause = watch.advance(|| {
            started = self.spawn_beside(first, &self.slots[first].process.health).ok();
            started
        });
        match watch.health() {
            Health::Healthy if self.have_all_started(instance) => {
                self.tell(instance, InstanceNews::Healthy);
            }
            Health::Failing => self.tell(instance, InstanceNews::Failing),
            Health::Starting | Health::Healthy => {}
        }
        let Some(run) = self.instances.get_mut(instance) else { return pause };
        let overdue = watch.overdue();
        run.check_group = started.or(run.check_group);
        run.health = Some(watch);
        if let Some(silent_for) = overdue {
            run.stop_checks();
            let cause = JobCause::Unhealthy { instance: instance.to_string(), silent_for };
            self.unhealthy.push((first, cause));
        }
        pause
    }

    /// Kills what a health check has left running. Call this before the child is reaped, while its
    /// pid cannot be used again.
    pub fn end_check(&self, child: Pid) {
        for watch in self.instances.values().filter_map(|run| run.health.as_ref()) {
            if watch.is_check(child) {
                watch.kill_check();
            }
        }
    }

    pub(super) fn note_check_exit(&mut self, child: Pid, exit: Exit) {
        for watch in self.instances.values_mut().filter_map(|run| run.health.as_mut()) {
            if watch.is_check(child) {
                watch.note_exit(exit.status());
            }
        }
    }

    pub fn is_check_group(&self, group: Pid) -> bool {
        self.instances.values().any(|run| run.check_group == Some(group))
    }

    pub fn stop_checks(&mut self) {
        for run in self.instances.values_mut() {
            run.stop_checks();
        }
    }

    pub(super) fn note_start(&mut self, index: usize) {
        let process = self.slots[index].process;
        let Some(instance) = &process.instance else { return };
        if !process.health.is_empty()
            && let Some(run) = self.instances.get_mut(instance)
        {
            run.health = Some(HealthWatch::new(process.health_timeout));
        }
        let members = self.members(instance);
        let is_checked = members.iter().any(|index| !self.slots[*index].process.health.is_empty());
        if !is_checked && self.have_all_started(instance) {
            self.tell(instance, InstanceNews::Started);
        }
    }

    /// Notes that a rank of a role that ends the job has exited with 0.
    pub(super) fn note_success(&mut self, index: usize) {
        let process = self.slots[index].process;
        let Some(instance) = &process.instance else { return };
        self.slots[index].has_succeeded = true;
        if !process.health.is_empty()
            && let Some(run) = self.instances.get_mut(instance)
        {
            run.stop_checks();
        }
        let mut slots = self.members(instance).into_iter().map(|index| &self.slots[index]);
        if slots.all(|slot| slot.has_succeeded || slot.process.rank.is_none()) {
            self.tell(instance, InstanceNews::Succeeded);
        }
    }

    fn have_all_started(&self, instance: &RoleInstance) -> bool {
        let mut members = self.members(instance).into_iter();
        members.all(|index| self.pid(index).is_some() || self.slots[index].has_succeeded)
    }

    /// Reports news of an instance, unless it repeats the last news.
    fn tell(&mut self, instance: &RoleInstance, news: InstanceNews) {
        if let Some(run) = self.instances.get_mut(instance)
            && run.last_news.as_ref() != Some(&news)
        {
            run.last_news = Some(news.clone());
            self.news.push((instance.clone(), news));
        }
    }

    fn members(&self, instance: &RoleInstance) -> Vec<usize> {
        (0..self.slots.len())
            .filter(|index| self.slots[*index].process.instance.as_ref() == Some(instance))
            .collect()
    }
}
