//! What `ranktable restart` asks of the coordinator.

use std::collections::BTreeSet;

use super::server::Work;
use super::{Coordinator, Phase};
use crate::event::{InstanceStatus, Refusal, between};
use crate::launch::{InstanceInput, Order};
use crate::spec::ANSWER_TIMEOUT;
use crate::table::RoleInstance;

impl Coordinator {
    pub fn instance_statuses(&self) -> Vec<(RoleInstance, InstanceStatus)> {
        let controls = self.instances.controls.iter();
        controls.map(|(name, control)| (name.clone(), control.status().clone())).collect()
    }

    /// Whether this coordinator has just taken over, and a server may be about to tell its state.
    pub fn is_catching_up(&self) -> bool {
        self.awaits_backlogs() && between(self.since, self.now) < ANSWER_TIMEOUT
    }

    /// The servers of these instances that run the job and can be asked.
    pub fn working_servers_of(&self, names: &[RoleInstance]) -> BTreeSet<usize> {
        let controls = names.iter().filter_map(|name| self.instances.controls.get(name));
        let servers = controls.flat_map(|control| &control.servers).copied();
        servers.filter(|index| self.is_working(*index)).collect()
    }

    fn is_working(&self, index: usize) -> bool {
        let server = &self.servers[&index];
        server.work == Work::Busy && server.absence.is_none() && self.is_in_contact(server)
    }

    /// Refuses a restart that could not be carried out now.
    pub fn check_restart(&self, names: &[RoleInstance]) -> Result<(), Refusal> {
        for name in names {
            let control = self.instances.controls.get(name);
            let (Some(control), Phase::Running) = (control, &self.phase) else {
                let refusal = Refusal::new("the whole job is starting, stopping or restarting");
                return Err(refusal.with_cure("try again when `ranktable status` shows it running"));
            };
            let rules = control.rules;
            if !rules.is_service && rules.max_restarts == 0 {
                let problem = format!(
                    "{name} cannot restart alone, because its role ends the job and has no \
                     max-restarts"
                );
                return Err(Refusal::new(problem).with_cure("stop the job, and launch it again"));
            }
            if rules.spans_servers && control.servers.len() == 1 {
                let problem = format!("{name} has processes that other launchers run");
                return Err(Refusal::new(problem).with_cure("launch with --ssh or --hosts"));
            }
            if let Some(index) = control.servers.iter().find(|index| !self.is_working(**index)) {
                let host = &self.servers[index].host;
                let problem = format!("{name} is on server {index} ({host}), which is unreachable");
                let cure =
                    "wait for that server, or restart the other instances with --role NAME.N";
                return Err(Refusal::new(problem).with_cure(cure));
            }
        }
        Ok(())
    }

    pub(super) fn restart_instance(&mut self, instance: RoleInstance) {
        let Some(control) = self.instances.controls.get(&instance) else { return };
        let spans_servers = control.rules.spans_servers;
        let servers = control.servers.clone();
        self.has_replanned = true;
        self.must_save = true;
        for index in &servers {
            self.server(*index).has_old_table = true;
        }
        self.send_new_plans();
        if spans_servers {
            self.step_instance(&instance, InstanceInput::RestartAsked, self.now);
        } else if let Some(index) = servers.first() {
            self.send(*index, Order::Restart { attempt: self.attempt, instance });
        }
    }
}
