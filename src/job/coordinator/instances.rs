//! Roles: restarting one instance while the others serve on, and ending services with their job.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use libc::SIGTERM;

use super::pauses::{QUICK_FAILURE, pause_after};
use super::{Coordinator, Phase, StopReason, TimedCause};
use crate::event::{EventKind, JobCause, JobEvent, RankFailure, Roster, ServerReport, between};
use crate::launch::Order;
use crate::table::RoleInstance;

/// The state of the roles' instances in one attempt.
#[derive(Default)]
pub(super) struct Instances {
    /// The instances that restart alone.
    restartable: BTreeMap<RoleInstance, Restartable>,
    /// The processes whose success ends the job, by server and position.
    deciders: BTreeMap<(usize, usize), Decider>,
    /// Whether anything runs on until it is told to end.
    has_endless_processes: bool,
}

struct Decider {
    instance: Option<RoleInstance>,
    has_succeeded: bool,
}

struct Restartable {
    servers: BTreeSet<usize>,
    max_restarts: u32,
    restarts: u32,
    started: SystemTime,
    quick_failures: u32,
    /// While the instance is halted: the servers on which it still runs, and the earliest time for
    /// its restart.
    halting: Option<(BTreeSet<usize>, SystemTime)>,
}

impl Instances {
    pub fn new<'r>(rosters: impl Iterator<Item = (usize, &'r Roster)>, now: SystemTime) -> Self {
        let mut instances = Self::default();
        for (server, roster) in rosters {
            instances.has_endless_processes |= roster.hosts_store;
            for (process, member) in roster.processes.iter().enumerate() {
                instances.has_endless_processes |= member.is_service || member.max_restarts > 0;
                if member.rank.is_some() && !member.is_service {
                    let decider =
                        Decider { instance: member.instance.clone(), has_succeeded: false };
                    instances.deciders.insert((server, process), decider);
                }
                if member.max_restarts > 0
                    && let Some(name) = member.instance.clone()
                {
                    let fresh = Restartable {
                        servers: BTreeSet::new(),
                        max_restarts: member.max_restarts,
                        restarts: 0,
                        started: now,
                        quick_failures: 0,
                        halting: None,
                    };
                    instances.restartable.entry(name).or_insert(fresh).servers.insert(server);
                }
            }
        }
        instances
    }

    /// How often each instance has been restarted alone.
    pub fn restarts(&self) -> Vec<(RoleInstance, u32)> {
        self.restartable.iter().map(|(name, instance)| (name.clone(), instance.restarts)).collect()
    }

    pub fn set_restarts(&mut self, restarts: Vec<(RoleInstance, u32)>) {
        for (name, count) in restarts {
            if let Some(instance) = self.restartable.get_mut(&name) {
                instance.restarts = count;
            }
        }
    }

    /// Drops a server's events of the instances' runs that a restart has followed.
    pub fn without_earlier_runs(&self, events: Vec<JobEvent>) -> Vec<JobEvent> {
        let mut restarted = BTreeSet::new();
        let mut kept = Vec::new();
        for event in events.into_iter().rev() {
            if let Some(name) = &event.instance
                && let Some(instance) = self.restartable.get(name)
                && let EventKind::Report(ServerReport::InstanceStopped { restarts }) = event.kind
                && restarts < instance.restarts
            {
                restarted.insert(name.clone());
            }
            if event.instance.as_ref().is_none_or(|name| !restarted.contains(name)) {
                kept.push(event);
            }
        }
        kept.reverse();
        kept
    }

    pub fn deadline(&self) -> Option<SystemTime> {
        let halts = self.restartable.values().filter_map(|instance| instance.halting.as_ref());
        halts.filter(|(servers, _)| servers.is_empty()).map(|(_, until)| *until).min()
    }
}

impl Coordinator {
    pub(super) fn note_success(&mut self, server: usize, process: usize, at: SystemTime) {
        let Instances { deciders, restartable, has_endless_processes } = &mut self.instances;
        if !*has_endless_processes {
            return;
        }
        let Some(decider) = deciders.get_mut(&(server, process)) else { return };
        // A process that is being halted may exit with 0 too.
        let instance = decider.instance.as_ref().and_then(|name| restartable.get(name));
        decider.has_succeeded = instance.is_none_or(|instance| instance.halting.is_none());
        if deciders.values().all(|decider| decider.has_succeeded)
            && matches!(self.phase, Phase::Running)
        {
            self.stop_for(StopReason::Done, TimedCause { cause: JobCause::Succeeded, at }, SIGTERM);
        }
    }

    pub(super) fn note_instance_failure(&mut self, failure: Box<RankFailure>, at: SystemTime) {
        let Some(name) = failure.member.instance.clone() else { return };
        let Some(instance) =
            self.instances.restartable.get_mut(&name).filter(|instance| instance.halting.is_none())
        else {
            return;
        };
        if instance.restarts >= instance.max_restarts {
            let cause = JobCause::Failed(failure);
            return self.stop_for(StopReason::RankFailed, TimedCause { cause, at }, SIGTERM);
        }
        if !matches!(self.phase, Phase::Running) {
            return;
        }
        let was_quick = between(instance.started, at) < QUICK_FAILURE;
        instance.quick_failures = if was_quick { instance.quick_failures + 1 } else { 0 };
        let pause = pause_after(instance.quick_failures);
        instance.halting = Some((instance.servers.clone(), self.now + pause));
        for decider in self.instances.deciders.values_mut() {
            if decider.instance.as_ref() == Some(&name) {
                decider.has_succeeded = false;
            }
        }

        let servers = instance.servers.clone();
        let server = Some(failure.server);
        let rank = failure.member.rank;
        let kind = EventKind::InstanceRestarting {
            cause: JobCause::Failed(failure),
            restart: instance.restarts + 1,
            max_restarts: instance.max_restarts,
            pause,
        };
        let event = JobEvent::of_job(self.now, self.attempt, kind);
        self.publish(JobEvent { server, rank, instance: Some(name), ..event });
        for server in servers {
            self.repeat_instance_orders(server);
        }
    }

    pub(super) fn note_instance_stopped(
        &mut self,
        server: usize,
        name: Option<&RoleInstance>,
        restarts: u32,
    ) {
        if let Some(instance) = name.and_then(|name| self.instances.restartable.get_mut(name))
            && instance.restarts == restarts
        {
            // After a takeover, this may come before the failure that another server reports.
            let (servers, _) = instance.halting.get_or_insert((instance.servers.clone(), self.now));
            servers.remove(&server);
        }
    }

    pub(super) fn review_instances(&mut self) {
        let mut servers_to_resume = BTreeSet::new();
        for instance in self.instances.restartable.values_mut() {
            if let Some((servers, until)) = &instance.halting
                && servers.is_empty()
                && *until <= self.now
            {
                instance.halting = None;
                instance.restarts += 1;
                instance.started = self.now;
                self.must_save = true;
                servers_to_resume.extend(&instance.servers);
            }
        }
        for server in servers_to_resume {
            self.repeat_instance_orders(server);
        }
    }

    /// Sends a server the orders for its instances. The server may have had them before.
    pub(super) fn repeat_instance_orders(&mut self, server: usize) {
        let attempt = self.attempt;
        let mut orders = Vec::new();
        for (name, Restartable { servers, restarts, halting, .. }) in &self.instances.restartable {
            let restarts = *restarts;
            if servers.contains(&server) && restarts > 0 {
                orders.push(Order::Resume { attempt, instance: name.clone(), restarts });
            }
            if halting.as_ref().is_some_and(|(servers, _)| servers.contains(&server)) {
                orders.push(Order::Halt { attempt, instance: name.clone(), restarts });
            }
        }
        for order in orders {
            self.send(server, order);
        }
    }
}
