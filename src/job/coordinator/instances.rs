//! Roles: restarting one instance while the others serve on, and ending services with their job.
//!
//! The coordinator decides for the instances that are on several servers. Each other instance is
//! restarted by its own server, and the coordinator follows what that server reports.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use libc::SIGTERM;

use super::{Action, Coordinator, Phase, StopReason, TimedCause};
use crate::event::{EventKind, InstanceState, InstanceStatus, JobCause, JobEvent, Roster};
use crate::launch::{InstanceControl, InstanceInput, InstanceRules, Order, fatal_cause};
use crate::table::RoleInstance;

/// The state of the roles' instances in one attempt.
#[derive(Default)]
pub(super) struct Instances {
    pub controls: BTreeMap<RoleInstance, InstanceControl>,
    /// The instances that each server has a part of.
    by_server: BTreeMap<usize, BTreeSet<RoleInstance>>,
    /// What a server has last said of its own instances, while its supervisor may still run.
    reported: BTreeMap<RoleInstance, InstanceStatus>,
    /// In a job without roles, the ranks that have yet to succeed, by server and position.
    unfinished_ranks: BTreeSet<(usize, usize)>,
    /// Whether anything runs on until it is told to end.
    has_endless_processes: bool,
}

impl Instances {
    /// The instances of a new attempt. Only their counts of restarts carry on from `earlier`.
    pub fn new<'r>(rosters: impl Iterator<Item = (usize, &'r Roster)>, earlier: &Self) -> Self {
        let mut instances = Self::default();
        let mut places = BTreeMap::<_, (InstanceRules, BTreeSet<usize>)>::new();
        for (server, roster) in rosters {
            instances.has_endless_processes |= roster.hosts_store;
            for (process, member) in roster.processes.iter().enumerate() {
                instances.has_endless_processes |= member.is_service || member.max_restarts > 0;
                if member.rank.is_none() {
                    continue;
                }
                let Some(name) = &member.instance else {
                    instances.unfinished_ranks.insert((server, process));
                    continue;
                };
                let (_, servers) = places.entry(name).or_insert((member.into(), BTreeSet::new()));
                servers.insert(server);
                instances.by_server.entry(server).or_default().insert(name.clone());
            }
        }
        for (name, (rules, servers)) in places {
            let restarts = earlier.controls.get(name).map_or(0, |old| old.status().restarts);
            let status = InstanceStatus { restarts, ..InstanceStatus::default() };
            instances.controls.insert(name.clone(), InstanceControl::new(rules, servers, status));
        }
        instances
    }

    pub fn on(&self, server: usize) -> impl Iterator<Item = (&RoleInstance, &InstanceControl)> {
        let names = self.by_server.get(&server).into_iter().flatten();
        names.filter_map(|name| self.controls.get_key_value(name))
    }

    fn names_on(&self, server: usize) -> Vec<RoleInstance> {
        self.on(server).map(|(name, _)| name.clone()).collect()
    }

    /// Whether the job can go on while this server is gone.
    pub fn can_run_without(&self, server: usize) -> bool {
        let restarts_alone = |control: &InstanceControl| control.rules.max_restarts > 0;
        self.on(server).any(|(_, control)| restarts_alone(control))
            && self.on(server).all(|(_, own)| restarts_alone(own) || own.has_succeeded_on(server))
    }

    pub fn has_work_on(&self, server: usize) -> bool {
        self.on(server).any(|(_, control)| !control.has_succeeded_on(server))
    }

    pub fn has_restarted_any(&self) -> bool {
        self.controls.values().any(|control| control.status().restarts > 0)
    }

    /// What a server needs in order to start its part of the instances.
    pub fn statuses_on(&self, server: usize) -> Vec<(RoleInstance, InstanceStatus)> {
        let mut statuses = Vec::new();
        for (name, control) in self.on(server) {
            let mut status = control.status().clone();
            if control.has_succeeded_on(server) {
                status.state = InstanceState::Succeeded;
            }
            statuses.push((name.clone(), status));
        }
        statuses
    }

    /// Notes that a server's supervisor is gone, and its instances with it.
    pub fn forget_reports(&mut self, server: usize) {
        for name in self.names_on(server) {
            self.reported.remove(&name);
        }
    }

    pub fn deadline(&self) -> Option<SystemTime> {
        self.spanning().filter_map(|(_, control)| control.deadline()).min()
    }

    fn spanning(&self) -> impl Iterator<Item = (&RoleInstance, &InstanceControl)> {
        self.controls.iter().filter(|(_, control)| control.rules.spans_servers)
    }

    fn fatal_cause(&self, name: &RoleInstance) -> Option<JobCause> {
        let role = self.controls.iter().filter(|(own, _)| own.role == name.role);
        fatal_cause(self.controls.get(name)?, role.map(|(_, own)| own))
    }

    fn have_deciders_succeeded(&self) -> bool {
        let mut deciders = self.controls.values().filter(|control| !control.rules.is_service);
        self.has_endless_processes
            && self.unfinished_ranks.is_empty()
            && deciders.all(|control| control.state() == InstanceState::Succeeded)
    }
}

impl Coordinator {
    pub(super) fn note_success(&mut self, server: usize, process: usize, at: SystemTime) {
        if self.instances.unfinished_ranks.remove(&(server, process)) {
            self.end_if_done(at);
        }
    }

    fn end_if_done(&mut self, at: SystemTime) {
        if matches!(self.phase, Phase::Running) && self.instances.have_deciders_succeeded() {
            self.stop_for(StopReason::Done, TimedCause { cause: JobCause::Succeeded, at }, SIGTERM);
        }
    }

    /// Takes what a server has decided for an instance that lies wholly on it.
    pub(super) fn follow_instance(
        &mut self,
        name: &RoleInstance,
        status: InstanceStatus,
        at: SystemTime,
    ) {
        let Some(control) = self.instances.controls.get_mut(name) else { return };
        if status.restarts < control.status().restarts {
            return;
        }
        self.must_save |= status.restarts != control.status().restarts || !status.state.is_up();
        control.follow(at, status.clone());
        self.instances.reported.insert(name.clone(), status.clone());
        self.emit_of_instance(name, EventKind::InstanceChanged(status));
        self.judge_instance(name, at);
    }

    /// Goes back to what a server has said, since it was only unreachable.
    pub(super) fn restore_instances(&mut self, server: usize) {
        for name in self.instances.names_on(server) {
            if let Some(status) = self.instances.reported.get(&name)
                && status != self.instances.controls[&name].status()
            {
                self.follow_instance(&name, status.clone(), self.now);
            }
        }
    }

    pub(super) fn lose_instances(&mut self, server: usize, cause: &JobCause) {
        for name in self.instances.names_on(server) {
            let input = InstanceInput::ServerLost { server, cause: cause.clone() };
            self.step_instance(&name, input, self.now);
        }
    }

    pub(super) fn step_instance(
        &mut self,
        name: &RoleInstance,
        input: InstanceInput,
        at: SystemTime,
    ) {
        let Some(control) = self.instances.controls.get_mut(name) else { return };
        if !matches!(self.phase, Phase::Running) {
            return;
        }
        let before = control.order();
        let events = control.step(at, input);
        let order = control.order();
        if events.is_empty() {
            return;
        }
        self.must_save |= order != before || !control.state().is_up();
        let is_new_order = order != before && control.rules.spans_servers;
        let servers = if is_new_order { control.servers.clone() } else { BTreeSet::new() };
        for kind in events {
            self.emit_of_instance(name, kind);
        }
        for server in servers {
            let instance = name.clone();
            self.send(server, Order::Instance { attempt: self.attempt, instance, order });
        }
        self.judge_instance(name, at);
    }

    /// Ends the attempt if this instance was the last of its role, or the last to succeed.
    fn judge_instance(&mut self, name: &RoleInstance, at: SystemTime) {
        if let Some(cause) = self.instances.fatal_cause(name) {
            self.stop_for(StopReason::RankFailed, TimedCause { cause, at }, SIGTERM);
        } else if self.instances.controls[name].state() == InstanceState::Succeeded {
            self.end_if_done(at);
        }
    }

    pub(super) fn review_instances(&mut self) {
        let is_due =
            |control: &InstanceControl| control.deadline().is_some_and(|at| at <= self.now);
        let due = self.instances.spanning().filter(|(_, control)| is_due(control));
        for name in due.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.step_instance(&name, InstanceInput::Tick, self.now);
        }
    }

    /// Reports the state of the instances that no server reports.
    pub(super) fn announce_instances(&mut self) {
        let spanning = self.instances.spanning();
        let statuses = spanning.map(|(name, control)| (name.clone(), control.status().clone()));
        for (name, status) in statuses.collect::<Vec<_>>() {
            self.emit_of_instance(&name, EventKind::InstanceChanged(status));
        }
    }

    /// Sends a server the orders for its instances. The server may have had them before.
    pub(super) fn repeat_instance_orders(&mut self, server: usize) {
        for instance in self.instances.names_on(server) {
            let control = &self.instances.controls[&instance];
            if control.rules.spans_servers {
                let order = control.order();
                self.send(server, Order::Instance { attempt: self.attempt, instance, order });
            }
        }
    }

    fn emit_of_instance(&mut self, name: &RoleInstance, mut kind: EventKind) {
        // The last instance of a role does not stay down, since the attempt ends with it.
        if let EventKind::InstanceChanged(status) = &mut kind
            && self.instances.fatal_cause(name).is_some()
        {
            status.state = InstanceState::Failed;
        }
        let first_server = self.instances.controls[name].servers.first().copied();
        let mut event = JobEvent::of_job(self.now, self.attempt, kind);
        event.server = first_server;
        event.name_instance(name.clone());
        self.actions.push(Action::Emit(event));
    }
}
