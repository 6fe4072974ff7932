//! The instances of a simulated job's roles. Above all, a fault stops no instance that it did not
//! touch.

use std::collections::BTreeMap;

use super::faults::Fault;
use super::world::{Occurrence, World};
use super::{GRACE, NEVER, SECOND, Seed, Time, policy};
use crate::event::{EventKind, InstanceNews, InstanceState, JobCause, Member};
use crate::job::coordinator::scripts::{failure_on, prepared};
use crate::launch::{ControlInput, Interruption, ServerRoles};
use crate::table::{RankId, RoleInstance};

/// By this time, a job has recovered from all faults that pass.
const SETTLED: Time = 4000 * SECOND;

/// The instances of one service, if the job has any.
#[derive(Default)]
pub(super) struct Service {
    /// Each instance's servers.
    pub instances: BTreeMap<RoleInstance, Vec<usize>>,
    max_restarts: u32,
    /// The instances that a fault has touched.
    touched: Vec<RoleInstance>,
    /// The count of restarts with which each instance last started, as the coordinator has told it.
    restarts: BTreeMap<RoleInstance, u32>,
    states: BTreeMap<RoleInstance, InstanceState>,
    is_ending: bool,
}

/// A machine's processes of one instance.
pub(super) struct Copy {
    restarts: u32,
    is_halted: bool,
}

impl Service {
    /// Server 0 has an instance of its own, which no fault touches. Each other server has one too,
    /// and shares a second instance with its neighbour.
    fn on(servers: usize, max_restarts: u32) -> Self {
        let whole = (0..servers).map(|server| vec![server]);
        let spanning = (2..servers).step_by(2).map(|server| vec![server - 1, server]);
        let names = (0..).map(|instance| RoleInstance { role: "model".to_owned(), instance });
        Self {
            instances: names.zip(whole.chain(spanning)).collect(),
            max_restarts,
            ..Self::default()
        }
    }

    fn members(&self, server: usize) -> Vec<Member> {
        let JobCause::Failed(failure) = failure_on(server) else { unreachable!() };
        let own = self.instances.iter().filter(|(_, servers)| servers.contains(&server));
        let members = own.map(|(name, servers)| Member {
            rank: Some(RankId(0)),
            instance: Some(name.clone()),
            is_service: true,
            max_restarts: self.max_restarts,
            spans_servers: servers.len() > 1,
            ..failure.member.clone()
        });
        members.collect()
    }

    pub fn prepared(&self, server: usize) -> EventKind {
        let EventKind::Prepared(mut roster) = prepared() else { unreachable!() };
        roster.processes = self.members(server);
        EventKind::Prepared(roster)
    }

    pub fn roles(&self, server: usize) -> ServerRoles {
        let members = self.members(server);
        let instances = members.iter().map(|own| (own.instance.clone().unwrap(), own.into()));
        ServerRoles { server, instances: instances.collect(), ..ServerRoles::default() }
    }

    pub fn note_event(&mut self, instance: Option<&RoleInstance>, kind: &EventKind) {
        if let (Some(instance), EventKind::InstanceChanged(status)) = (instance, kind) {
            let before = self.restarts.insert(instance.clone(), status.restarts);
            assert!(before <= Some(status.restarts), "the count of {instance} goes down");
            self.states.insert(instance.clone(), status.state);
        }
    }

    pub fn check_stop(&self, instance: &RoleInstance) {
        let is_due = self.is_ending || self.touched.contains(instance);
        assert!(is_due, "{instance} is stopped, and no fault has touched it");
    }

    fn touch(&mut self, server: usize) {
        let own = self.instances.iter().filter(|(_, servers)| servers.contains(&server));
        self.touched.extend(own.map(|(name, _)| name.clone()));
    }
}

impl World {
    pub(super) fn start_instance(&mut self, id: usize, instance: RoleInstance, restarts: u32) {
        for other in &self.current {
            let copy = self.machines[*other].copies.get(&instance);
            let is_beside_old = copy.is_some_and(|copy| copy.restarts != restarts);
            assert!(!is_beside_old || !self.current.contains(&id), "two runs of {instance} mix");
        }
        let copy = Copy { restarts, is_halted: false };
        let earlier = self.machines[id].copies.insert(instance.clone(), copy);
        assert!(earlier.is_none(), "{instance} runs twice on machine {id}");
        let at = self.now + self.rng.u64(..3 * SECOND);
        self.plan(at, Occurrence::News(id, instance, restarts, InstanceNews::Healthy));
    }

    pub(super) fn halt_instance(&mut self, id: usize, instance: RoleInstance) {
        self.service.check_stop(&instance);
        let copy = self.machines[id].copies.get_mut(&instance).unwrap();
        copy.is_halted = true;
        let stopped = Occurrence::News(id, instance, copy.restarts, InstanceNews::Stopped);
        let at = self.now + self.rng.u64(..=GRACE);
        self.plan(at, stopped);
    }

    pub(super) fn tell(
        &mut self,
        id: usize,
        name: RoleInstance,
        restarts: u32,
        news: InstanceNews,
    ) {
        let copies = &mut self.machines[id].copies;
        let Some(copy) = copies.get(&name).filter(|copy| copy.restarts == restarts) else { return };
        if news == InstanceNews::Stopped {
            copies.remove(&name);
        } else if copy.is_halted {
            return;
        }
        self.control(id, ControlInput::Instance(name, news));
    }

    pub(super) fn crash_instance(&mut self, server: usize) {
        let id = self.current[server];
        let running = self.machines[id].copies.iter().filter(|(_, copy)| !copy.is_halted);
        let names: Vec<_> = running.map(|(name, _)| name.clone()).collect();
        let Some(name) = self.rng.choice(names) else { return };
        self.service.touched.push(name.clone());
        self.halt_instance(id, name.clone());
        self.control(id, ControlInput::Instance(name, InstanceNews::Failed(failure_on(server))));
    }

    pub(super) fn note_fault(&mut self, server: usize, fault: Fault) {
        match fault {
            Fault::Freeze(_) | Fault::Mute(_) | Fault::PowerOff(_) => self.service.touch(server),
            Fault::Reset if !self.policy.reach.is_detached() => self.service.touch(server),
            Fault::Interrupt(_) if !self.service.instances.is_empty() => self.check_recovery(),
            _ => {}
        }
    }

    /// Each instance runs, unless it has used its restarts or its server is gone for good. No
    /// machine that answers has a second copy.
    fn check_recovery(&mut self) {
        self.service.is_ending = true;
        let is_dead = |id: usize| self.machines[id].frozen_until > self.now;
        for (name, servers) in &self.service.instances {
            let ids: Vec<usize> = servers.iter().map(|server| self.current[*server]).collect();
            let state = self.service.states[name];
            if ids.iter().any(|id| is_dead(*id)) {
                assert!(
                    state.is_down() && self.machines.len() == self.current.len(),
                    "{name} is {state}"
                );
                continue;
            }
            let is_spent = state == InstanceState::Down && self.service.max_restarts < 9;
            assert!(state == InstanceState::Healthy || is_spent, "{name} is {state}");
            for (id, machine) in self.machines.iter().enumerate().filter(|(id, _)| !is_dead(*id)) {
                let should_run = ids.contains(&id) && !is_spent;
                assert_eq!(machine.copies.contains_key(name), should_run, "{name} on {id}");
            }
        }
    }

    fn plan_service_faults(&mut self) {
        let mut at = 20 * SECOND;
        for _ in 0..self.rng.usize(..8) {
            let longest = [5 * SECOND, 60 * SECOND, 900 * SECOND][self.rng.usize(..3)];
            let length = self.rng.u64(..longest);
            let fault = match self.rng.u8(..13) {
                0..4 => Fault::CrashInstance,
                4..6 => Fault::Freeze(length),
                6 => Fault::Mute(length),
                7 => Fault::Reset,
                8..10 => Fault::PowerOff(length),
                10 => Fault::Freeze(NEVER),
                _ => Fault::KillCoordinator(length),
            };
            let server = self.rng.usize(1..self.current.len());
            self.plan(at, Occurrence::Fault(server, fault));
            let longest_gap = [50, 5 * SECOND, 100 * SECOND][self.rng.usize(..3)];
            at += 1 + self.rng.u64(..longest_gap);
        }
        self.plan(SETTLED, Occurrence::Fault(0, Fault::Interrupt(Interruption::StopAsked)));
    }
}

#[test]
fn a_fault_stops_no_instance_that_it_did_not_touch_and_the_others_come_back() {
    run_services_with_random_faults(72);
}

#[test]
#[ignore = "needs 10 s of CPU"]
fn the_same_holds_for_288_seeds() {
    run_services_with_random_faults(288);
}

fn run_services_with_random_faults(seeds: u64) {
    let mut swaps = 0;
    for seed in 0..seeds {
        let _seed = Seed(seed);
        let servers = [2, 3, 5][seed as usize % 3];
        let spares = [0, 9][seed as usize / 3 % 2];
        let mut world = World::new(seed, policy(seed / 6 % 3 > 0, 0), servers, spares);
        world.service = Service::on(servers, [1, 99][seed as usize / 18 % 2]);
        world.plan_service_faults();
        assert_eq!(world.run().cause, JobCause::Stopped);
        assert!(world.service.is_ending && world.attempt == 0);
        swaps += world.swaps;
    }
    assert!(swaps as u64 > seeds / 14, "{swaps}");
}
