//! The failures of instances, and the stacks that are saved before an unhealthy instance ends.

use std::time::Duration;

use super::Attempt;
use crate::event::{InstanceNews, JobCause};
use crate::launch::stacks::Sampler;
use crate::launch::watch::save_stacks;
use crate::plan::Plan;
use crate::table::RoleInstance;

/// A read of an instance's stacks. The instance is halted after it.
pub(super) struct InstanceDump {
    instance: RoleInstance,
    sampler: Sampler,
    /// The process whose health check has failed, and the failure, if they are on this server.
    failure: Option<(usize, JobCause)>,
}

impl<'a> Attempt<'a> {
    /// Has each instance use this plan from its next start on.
    pub fn replace_plan(&mut self, plan: &'a Plan) {
        self.process_set.plan = plan;
    }

    pub fn start_instance(&mut self, instance: &RoleInstance, restarts: u32) {
        self.instance_dumps.retain(|dump| dump.instance != *instance);
        if self.cause.is_none() {
            self.process_set.start_instance(instance, restarts);
            self.report_process_events();
        }
    }

    pub fn halt_instance(&mut self, instance: &RoleInstance) {
        self.process_set.halt(instance);
    }

    pub fn save_stacks_and_halt(&mut self, instance: RoleInstance) {
        self.begin_instance_dump(instance, None);
    }

    pub fn take_news(&mut self) -> Vec<(RoleInstance, InstanceNews)> {
        std::mem::take(&mut self.process_set.news)
    }

    /// Fails the attempt, or only the process's instance if that restarts alone.
    pub(super) fn note_failure(&mut self, index: usize, cause: JobCause) {
        match self.process_set.failing_alone(index) {
            Some(instance) if self.cause.is_none() => {
                self.process_set.fail_instance(&instance, cause);
            }
            _ => self.fail(cause),
        }
    }

    /// Returns how long until the next call.
    pub(super) fn advance_instance_dumps(&mut self) -> Duration {
        for (index, cause) in std::mem::take(&mut self.process_set.unhealthy) {
            if let Some(instance) = self.plan.processes[index].instance.clone() {
                self.begin_instance_dump(instance, Some((index, cause)));
            }
        }
        let mut pause = Duration::MAX;
        for mut dump in std::mem::take(&mut self.instance_dumps) {
            let samples = match dump.sampler.poll() {
                Ok(samples) => samples,
                Err(rest) => {
                    pause = pause.min(rest);
                    self.instance_dumps.push(dump);
                    continue;
                }
            };
            let name = format!("stacks_{}_server_{}.txt", dump.instance, self.plan.server_index);
            save_stacks(self.plan, &name, &samples);
            match dump.failure {
                Some((index, cause)) => self.note_failure(index, cause),
                None => self.process_set.halt(&dump.instance),
            }
            pause = Duration::ZERO;
        }
        pause
    }

    fn begin_instance_dump(&mut self, instance: RoleInstance, failure: Option<(usize, JobCause)>) {
        let mut watched = self.process_set.watched();
        watched.retain(|entry| entry.process.instance.as_ref() == Some(&instance));
        let sampler = self.watch.sample(self.plan, &watched);
        self.instance_dumps.push(InstanceDump { instance, sampler, failure });
    }
}
