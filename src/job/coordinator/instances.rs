//! Roles: restarting one instance while the others serve on, and ending services with their job.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use libc::SIGTERM;

use super::pauses::{QUICK_FAILURE, pause_after};
use super::{Blame, Coordinator, Phase, Reason};
use crate::event::{EventKind, JobCause, JobEvent, RankFailure, Roster, between};
use crate::launch::Order;
use crate::table::RoleInstance;

/// Of one attempt.
#[derive(Default)]
pub(super) struct Instances {
    /// Those with restarts of their own.
    alone: BTreeMap<RoleInstance, Restartable>,
    /// The processes whose success ends the job, by server and position, and whether they have had it.
    deciders: BTreeMap<(usize, usize), (Option<RoleInstance>, bool)>,
    /// Whether anything runs on until it is told to end.
    has_stayers: bool,
}

struct Restartable {
    servers: BTreeSet<usize>,
    max_restarts: u32,
    restarts: u32,
    started: SystemTime,
    quick_failures: u32,
    /// The servers on which it is yet to be gone, and the earliest time for its restart.
    halting: Option<(BTreeSet<usize>, SystemTime)>,
}

impl Instances {
    pub fn new<'r>(rosters: impl Iterator<Item = (usize, &'r Roster)>, now: SystemTime) -> Self {
        let mut instances = Self::default();
        for (server, roster) in rosters {
            for (process, member) in roster.processes.iter().enumerate() {
                instances.has_stayers |= member.is_service || member.max_restarts > 0;
                if member.rank.is_some() && !member.is_service {
                    instances.deciders.insert((server, process), (member.instance.clone(), false));
                }
                if let Some(name) = member.instance.clone().filter(|_| member.max_restarts > 0) {
                    let max_restarts = member.max_restarts;
                    let fresh = Restartable {
                        servers: BTreeSet::new(),
                        max_restarts,
                        restarts: 0,
                        started: now,
                        quick_failures: 0,
                        halting: None,
                    };
                    instances.alone.entry(name).or_insert(fresh).servers.insert(server);
                }
            }
        }
        instances
    }

    pub fn deadline(&self) -> Option<SystemTime> {
        let halts = self.alone.values().filter_map(|instance| instance.halting.as_ref());
        halts.filter(|(servers, _)| servers.is_empty()).map(|(_, until)| *until).min()
    }
}

impl Coordinator {
    pub(super) fn hear_success(&mut self, server: usize, process: usize, at: SystemTime) {
        let Instances { deciders, alone, has_stayers } = &mut self.instances;
        let Some((name, has_succeeded)) =
            deciders.get_mut(&(server, process)).filter(|_| *has_stayers)
        else {
            return;
        };
        // One that is being halted may exit with 0 too.
        *has_succeeded = name
            .as_ref()
            .and_then(|name| alone.get(name))
            .is_none_or(|instance| instance.halting.is_none());
        if deciders.values().all(|(_, has_succeeded)| *has_succeeded)
            && matches!(self.phase, Phase::Running)
        {
            self.stop_for(Reason::Done, Blame { cause: JobCause::Succeeded, at }, SIGTERM);
        }
    }

    pub(super) fn hear_fall(&mut self, failure: Box<RankFailure>, at: SystemTime) {
        let Some(name) = failure.member.instance.clone() else { return };
        let Some(instance) =
            self.instances.alone.get_mut(&name).filter(|instance| instance.halting.is_none())
        else {
            return;
        };
        if instance.restarts >= instance.max_restarts {
            return self.stop_for(
                Reason::RankFailed,
                Blame { cause: JobCause::Failed(failure), at },
                SIGTERM,
            );
        }
        if !matches!(self.phase, Phase::Running) {
            return;
        }
        let was_quick = between(instance.started, at) < QUICK_FAILURE;
        instance.quick_failures = if was_quick { instance.quick_failures + 1 } else { 0 };
        let pause: Duration = pause_after(instance.quick_failures);
        instance.halting = Some((instance.servers.clone(), self.now + pause));
        let (restart, max_restarts, servers) =
            (instance.restarts + 1, instance.max_restarts, instance.servers.clone());
        let own =
            self.instances.deciders.values_mut().filter(|(own, _)| own.as_ref() == Some(&name));
        own.for_each(|(_, has_succeeded)| *has_succeeded = false);

        let (server, rank) = (Some(failure.server), failure.member.rank);
        let kind = EventKind::InstanceRestarting {
            cause: JobCause::Failed(failure),
            restart,
            max_restarts,
            pause,
        };
        self.publish(JobEvent {
            server,
            rank,
            instance: Some(name),
            ..JobEvent::of_job(self.now, self.attempt, kind)
        });
        servers.into_iter().for_each(|server| self.repeat_instance_orders(server));
    }

    pub(super) fn hear_halted(
        &mut self,
        server: usize,
        name: Option<&RoleInstance>,
        restarts: u32,
    ) {
        let instance = name.and_then(|name| self.instances.alone.get_mut(name));
        if let Some((servers, _)) = instance
            .filter(|instance| instance.restarts == restarts)
            .and_then(|instance| instance.halting.as_mut())
        {
            servers.remove(&server);
        }
    }

    pub(super) fn review_instances(&mut self) {
        let mut told = BTreeSet::new();
        for instance in self.instances.alone.values_mut() {
            if instance
                .halting
                .take_if(|(servers, until)| servers.is_empty() && *until <= self.now)
                .is_some()
            {
                instance.restarts += 1;
                instance.started = self.now;
                told.extend(&instance.servers);
            }
        }
        told.into_iter().for_each(|server| self.repeat_instance_orders(server));
    }

    /// A server may have been told before.
    pub(super) fn repeat_instance_orders(&mut self, server: usize) {
        let attempt = self.attempt;
        let mut orders = Vec::new();
        for (name, Restartable { servers, restarts, halting, .. }) in &self.instances.alone {
            let (instance, restarts) = (name.clone(), *restarts);
            if servers.contains(&server) && restarts > 0 {
                orders.push(Order::Resume { attempt, instance: instance.clone(), restarts });
            }
            if halting.as_ref().is_some_and(|(servers, _)| servers.contains(&server)) {
                orders.push(Order::Halt { attempt, instance, restarts });
            }
        }
        orders.into_iter().for_each(|order| self.send(server, order));
    }
}
