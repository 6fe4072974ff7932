//! The processes of one attempt: those that wait to start, those that run, and instances that are
//! halted for a restart of their own.

use std::collections::BTreeMap;
use std::fs::File;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use super::error::StartError;
use super::halt::{Halt, Headway};
use super::watch::Watched;
use super::{logs, spawn};
use crate::event::{EventKind, Exit, LogFile, ServerReport};
use crate::plan::{Plan, Process};
use crate::sys::children::number;
use crate::table::RoleInstance;

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const RESCAN: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq)]
enum SlotState {
    /// Its `wait_for` is next tried then.
    Waiting(Instant),
    Probing(Pid),
    /// The pid is also the id of its group.
    Running(Pid),
    Ended,
}

struct ProcessSlot {
    log: File,
    name: LogFile,
    state: SlotState,
    /// Of its last run or probe.
    group: Option<Pid>,
}

#[derive(Default)]
struct Unit {
    restarts: u32,
    halt: Option<Halt>,
    is_down: bool,
}

pub(super) struct ProcessSet<'a> {
    plan: &'a Plan,
    attempt: u32,
    hands: Vec<ProcessSlot>,
    units: BTreeMap<&'a RoleInstance, Unit>,
    /// Each with the position of the process that it is about.
    pub events: Vec<(EventKind, usize)>,
}

impl<'a> ProcessSet<'a> {
    pub fn new(plan: &'a Plan, attempt: u32) -> Self {
        let alone = plan.processes.iter().filter(|process| process.max_restarts > 0);
        let units = alone.filter_map(|process| Some((process.instance.as_ref()?, Unit::default())));
        Self { plan, attempt, hands: Vec::new(), units: units.collect(), events: Vec::new() }
    }

    pub fn start(&mut self) -> Result<(), StartError> {
        for process in &self.plan.processes {
            let (log, name) = logs::open(&process.log)?;
            self.hands.push(ProcessSlot { log, name, state: SlotState::Ended, group: None });
        }
        (0..self.hands.len()).try_for_each(|index| self.begin(index))
    }

    /// Starts what is due. Returns how long until it should be called again.
    pub fn advance(&mut self) -> Result<Duration, StartError> {
        let mut pause = Duration::MAX;
        for index in 0..self.hands.len() {
            let SlotState::Waiting(due) = self.hands[index].state else { continue };
            if due > Instant::now() {
                pause = pause.min(due - Instant::now().min(due));
                continue;
            }
            let process = &self.plan.processes[index];
            let probe = Process { argv: process.wait_for.clone(), ..process.clone() };
            let pid = spawn::spawn(&probe, &[], &File::options().write(true).open("/dev/null")?)?;
            (self.hands[index].state, self.hands[index].group) =
                (SlotState::Probing(pid), Some(pid));
        }
        Ok(if self.units.values().any(|unit| unit.halt.is_some()) {
            pause.min(RESCAN)
        } else {
            pause
        })
    }

    /// Returns the position of the process that has ended, unless that was asked of it.
    pub fn note_exit(
        &mut self,
        pid: Pid,
        exit: Exit,
        may_start: bool,
    ) -> Result<Option<usize>, StartError> {
        let is_it = |hand: &ProcessSlot| matches!(hand.state, SlotState::Running(own) | SlotState::Probing(own) if own == pid);
        let Some(index) = self.hands.iter().position(is_it) else { return Ok(None) };
        let was = std::mem::replace(&mut self.hands[index].state, SlotState::Ended);
        let is_down = self.unit_of(index).is_some_and(|unit| unit.is_down);
        match was {
            SlotState::Probing(_) if is_down || !may_start => {}
            SlotState::Probing(_) if exit == Exit::Code(0) => self.spawn(index)?,
            SlotState::Probing(_) => {
                self.hands[index].state = SlotState::Waiting(Instant::now() + PROBE_INTERVAL)
            }
            _ => {
                let (exit_status, signal) = (exit.status(), exit.signal());
                self.events.push((
                    EventKind::Exited { process: index, pid: number(pid), exit_status, signal },
                    index,
                ));
                return Ok((!is_down).then_some(index));
            }
        }
        Ok(None)
    }

    /// It is answered by `halted`. `restarts` tells one order from the next.
    pub fn halt(&mut self, instance: &RoleInstance, restarts: Option<u32>, grace: Duration) {
        let members = self.members(instance);
        let is_meant = |unit: &&mut Unit| {
            !unit.is_down && restarts.is_none_or(|restarts| restarts == unit.restarts)
        };
        let Some(unit) = self.units.get_mut(instance).filter(is_meant) else { return };
        let groups = members.iter().filter_map(|index| self.hands[*index].group);
        (unit.halt, unit.is_down) = (Some(Halt::new(groups.collect(), grace)), true);
        for index in members {
            if matches!(self.hands[index].state, SlotState::Waiting(_)) {
                self.hands[index].state = SlotState::Ended;
            }
        }
    }

    /// Returns the position of a process whose instance cannot be ended.
    pub fn advance_halts(&mut self) -> Option<usize> {
        let halting: Vec<_> = self
            .units
            .iter()
            .filter(|(_, unit)| unit.halt.is_some())
            .map(|(instance, _)| *instance)
            .collect();
        for instance in halting {
            let members = self.members(instance);
            let own: Vec<_> = members
                .iter()
                .map(|index| (&self.plan.processes[*index], &self.hands[*index].log))
                .collect();
            let others: Vec<_> = self
                .plan
                .processes
                .iter()
                .filter(|process| process.instance.as_ref() != Some(instance))
                .collect();
            let unit = self.units.get_mut(instance)?;
            let are_reaped =
                members.iter().all(|index| self.hands[*index].state == SlotState::Ended);
            match unit.halt.as_mut()?.advance(&own, &others) {
                Headway::Done if are_reaped => {
                    unit.halt = None;
                    self.events.push((
                        EventKind::Report(ServerReport::InstanceStopped {
                            restarts: unit.restarts,
                        }),
                        members[0],
                    ));
                }
                Headway::Stuck => return members.first().copied(),
                Headway::Done | Headway::Pending => {}
            }
        }
        None
    }

    pub fn resume(&mut self, instance: &RoleInstance, restarts: u32) -> Result<(), StartError> {
        let is_ready =
            |unit: &&mut Unit| unit.is_down && unit.halt.is_none() && unit.restarts + 1 == restarts;
        let Some(unit) = self.units.get_mut(instance).filter(is_ready) else { return Ok(()) };
        *unit = Unit { restarts, ..Unit::default() };
        self.members(instance).into_iter().try_for_each(|index| self.begin(index))
    }

    /// Whether it has work though no process may run: one is yet to start, or may start again.
    pub fn is_expectant(&self) -> bool {
        !self.units.is_empty()
            || self
                .hands
                .iter()
                .any(|hand| matches!(hand.state, SlotState::Waiting(_) | SlotState::Probing(_)))
    }

    pub fn pid(&self, index: usize) -> Option<Pid> {
        if let SlotState::Running(pid) = self.hands.get(index)?.state { Some(pid) } else { None }
    }

    pub fn running(&self) -> impl Iterator<Item = usize> {
        (0..self.hands.len()).filter(|index| self.pid(*index).is_some())
    }

    pub fn logs(&self) -> impl Iterator<Item = &File> {
        self.hands.iter().map(|hand| &hand.log)
    }

    pub fn subjects(&self) -> Vec<Watched<'_>> {
        let hands = self.plan.processes.iter().zip(&self.hands).enumerate();
        hands
            .map(|(index, (process, hand))| Watched {
                process,
                log: &hand.log,
                pid: self.pid(index).map(number),
            })
            .collect()
    }

    fn members(&self, instance: &RoleInstance) -> Vec<usize> {
        (0..self.hands.len())
            .filter(|index| self.plan.processes[*index].instance.as_ref() == Some(instance))
            .collect()
    }

    fn unit_of(&self, index: usize) -> Option<&Unit> {
        self.units.get(self.plan.processes[index].instance.as_ref()?)
    }

    fn begin(&mut self, index: usize) -> Result<(), StartError> {
        let (process, hand) = (&self.plan.processes[index], &mut self.hands[index]);
        if process.wait_for.is_empty() {
            return self.spawn(index);
        }
        hand.state = SlotState::Waiting(Instant::now());
        let command =
            process.wait_for.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        self.events
            .push((EventKind::Awaiting { process: index, command, log: hand.name.clone() }, index));
        Ok(())
    }

    fn spawn(&mut self, index: usize) -> Result<(), StartError> {
        let process = &self.plan.processes[index];
        // The plan has the values of the first start.
        let restarts = self.attempt + self.unit_of(index).map_or(0, |unit| unit.restarts);
        let names = self
            .plan
            .restart_variables
            .iter()
            .filter(|name| restarts > 0 && process.env.contains_key(**name));
        let counters: Vec<_> = names.map(|name| (*name, restarts.to_string())).collect();
        let hand = &mut self.hands[index];
        let pid = spawn::spawn(process, &counters, &hand.log)?;
        (hand.state, hand.group) = (SlotState::Running(pid), Some(pid));
        self.events.push((
            EventKind::Started { process: index, pid: number(pid), log: hand.name.clone() },
            index,
        ));
        Ok(())
    }
}
