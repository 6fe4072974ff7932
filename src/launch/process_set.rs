//! The processes of one attempt, waiting or running, and the instances that are halted to be
//! restarted alone.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use super::attempt::SupervisorConfig;
use super::copier::{Copier, CopierBuilder};
use super::error::StartError;
use super::halt::{Halt, HaltStatus};
use super::prepare::restore_files;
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
    /// The process's `wait_for` command is next tried at this time.
    Waiting(Instant),
    Probing(Pid),
    /// The pid is also the id of its group.
    Running(Pid),
    Ended,
}

struct ProcessSlot {
    log: File,
    log_file: LogFile,
    /// What the process writes its two streams to, if not straight to the log.
    outputs: Option<[OwnedFd; 2]>,
    state: SlotState,
    /// The process group of the last run or probe.
    group: Option<Pid>,
}

/// An instance that restarts alone.
#[derive(Default)]
struct InstanceState {
    restarts: u32,
    halt: Option<Halt>,
    is_down: bool,
}

pub(super) struct ProcessSet<'a> {
    plan: &'a Plan,
    attempt: u32,
    config: &'a SupervisorConfig,
    slots: Vec<ProcessSlot>,
    copier: Option<Copier>,
    instances: BTreeMap<&'a RoleInstance, InstanceState>,
    /// Events to report, each with the position of the process that it is about.
    pub events: Vec<(EventKind, usize)>,
}

impl<'a> ProcessSet<'a> {
    pub fn new(plan: &'a Plan, config: &'a SupervisorConfig, attempt: u32) -> Self {
        let alone = plan.processes.iter().filter(|process| process.max_restarts > 0);
        let instances = alone
            .filter_map(|process| Some((process.instance.as_ref()?, InstanceState::default())));
        Self {
            plan,
            attempt,
            config,
            slots: Vec::new(),
            copier: None,
            instances: instances.collect(),
            events: Vec::new(),
        }
    }

    pub fn start(&mut self) -> Result<(), StartError> {
        restore_files(self.plan, &self.config.tables)?;
        for process in &self.plan.processes {
            let (log, log_file) = logs::open(&process.log)?;
            self.slots.push(ProcessSlot {
                log,
                log_file,
                outputs: None,
                state: SlotState::Ended,
                group: None,
            });
        }
        self.start_copier()?;
        for index in 0..self.slots.len() {
            self.start_or_wait(index)?;
        }
        Ok(())
    }

    fn start_copier(&mut self) -> Result<(), StartError> {
        let Some(streams) = &self.config.streams else { return Ok(()) };
        let mut builder = CopierBuilder::new(streams.clone());
        for (index, slot) in self.slots.iter_mut().enumerate() {
            slot.outputs = builder.add(index, &slot.log)?;
        }
        self.copier = Some(builder.start(self.attempt)?);
        Ok(())
    }

    /// Brings the last output to the logs, once the processes have ended. Returns any warnings.
    pub fn finish_logs(&mut self) -> Vec<String> {
        self.copier.take().map(Copier::finish).unwrap_or_default()
    }

    /// Starts the probes that are due. Returns how long until the next call.
    pub fn advance(&mut self) -> Result<Duration, StartError> {
        let mut pause = Duration::MAX;
        for index in 0..self.slots.len() {
            let SlotState::Waiting(due) = self.slots[index].state else { continue };
            if due > Instant::now() {
                pause = pause.min(due.saturating_duration_since(Instant::now()));
                continue;
            }
            let process = &self.plan.processes[index];
            let probe = Process { argv: process.wait_for.clone(), ..process.clone() };
            let null = File::options().read(true).write(true).open("/dev/null")?;
            let pid = spawn::spawn(&probe, &[], [null.as_fd(); 3], self.config.mark)?;
            self.slots[index].state = SlotState::Probing(pid);
            self.slots[index].group = Some(pid);
        }
        if self.instances.values().any(|state| state.halt.is_some()) {
            pause = pause.min(RESCAN);
        }
        Ok(pause)
    }

    /// Notes that a child has ended. Returns its position if it is a process of the plan, unless
    /// its instance is being halted.
    pub fn note_exit(
        &mut self,
        pid: Pid,
        exit: Exit,
        may_start: bool,
    ) -> Result<Option<usize>, StartError> {
        let states = [SlotState::Running(pid), SlotState::Probing(pid)];
        let Some(index) = self.slots.iter().position(|slot| states.contains(&slot.state)) else {
            return Ok(None);
        };
        let before = std::mem::replace(&mut self.slots[index].state, SlotState::Ended);
        let is_down = self.instance_state(index).is_some_and(|state| state.is_down);
        if before == SlotState::Running(pid) {
            let exited = EventKind::Exited {
                process: index,
                pid: number(pid),
                exit_status: exit.status(),
                signal: exit.signal(),
            };
            self.events.push((exited, index));
            return Ok((!is_down).then_some(index));
        }
        if may_start && !is_down {
            if exit == Exit::Code(0) {
                self.spawn(index)?;
            } else {
                self.slots[index].state = SlotState::Waiting(Instant::now() + PROBE_INTERVAL);
            }
        }
        Ok(None)
    }

    /// Begins to end an instance. An `InstanceStopped` report follows. `restarts` tells a repeated
    /// order from a new order.
    pub fn halt(&mut self, instance: &RoleInstance, restarts: Option<u32>, grace: Duration) {
        let members = self.members(instance);
        let Some(state) = self.instances.get_mut(instance) else { return };
        if state.is_down || restarts.is_some_and(|restarts| restarts != state.restarts) {
            return;
        }
        let groups = members.iter().filter_map(|index| self.slots[*index].group);
        state.halt = Some(Halt::new(groups.collect(), grace));
        state.is_down = true;
        for index in members {
            if matches!(self.slots[index].state, SlotState::Waiting(_)) {
                self.slots[index].state = SlotState::Ended;
            }
        }
    }

    /// Carries on with each halt. Breaks if an instance cannot be killed.
    pub fn advance_halts(&mut self) -> ControlFlow<()> {
        let processes = &self.plan.processes;
        for (instance, state) in &mut self.instances {
            let Some(halt) = &mut state.halt else { continue };
            let (members, others): (Vec<usize>, Vec<usize>) = (0..self.slots.len())
                .partition(|index| processes[*index].instance.as_ref() == Some(instance));
            let own: Vec<_> =
                members.iter().map(|index| (&processes[*index], &self.slots[*index].log)).collect();
            let others: Vec<_> = others.iter().map(|index| &processes[*index]).collect();
            let are_reaped =
                members.iter().all(|index| self.slots[*index].state == SlotState::Ended);
            match halt.advance(&own, &others) {
                HaltStatus::Done if are_reaped => {
                    state.halt = None;
                    let report = ServerReport::InstanceStopped { restarts: state.restarts };
                    self.events.push((EventKind::Report(report), members[0]));
                }
                HaltStatus::Stuck => return ControlFlow::Break(()),
                HaltStatus::Done | HaltStatus::Pending => {}
            }
        }
        ControlFlow::Continue(())
    }

    pub fn resume(&mut self, instance: &RoleInstance, restarts: u32) -> Result<(), StartError> {
        let Some(state) = self.instances.get_mut(instance) else { return Ok(()) };
        if !state.is_down || state.halt.is_some() || state.restarts + 1 != restarts {
            return Ok(());
        }
        *state = InstanceState { restarts, ..InstanceState::default() };
        restore_files(self.plan, &self.config.tables)?;
        for index in self.members(instance) {
            let slot = &mut self.slots[index];
            if slot.log.metadata().is_ok_and(|log| log.nlink() == 0) {
                let (log, log_file) = logs::open(&self.plan.processes[index].log)?;
                slot.log = log;
                slot.log_file = log_file;
            }
            self.start_or_wait(index)?;
        }
        Ok(())
    }

    /// Whether a process is yet to start, or may start again.
    pub fn has_pending_starts(&self) -> bool {
        !self.instances.is_empty()
            || self
                .slots
                .iter()
                .any(|slot| matches!(slot.state, SlotState::Waiting(_) | SlotState::Probing(_)))
    }

    pub fn pid(&self, index: usize) -> Option<Pid> {
        if let SlotState::Running(pid) = self.slots.get(index)?.state { Some(pid) } else { None }
    }

    pub fn running(&self) -> impl Iterator<Item = usize> {
        (0..self.slots.len()).filter(|index| self.pid(*index).is_some())
    }

    pub fn logs(&self) -> impl Iterator<Item = &File> {
        self.slots.iter().map(|slot| &slot.log)
    }

    pub fn watched(&self) -> Vec<Watched<'_>> {
        let slots = self.plan.processes.iter().zip(&self.slots).enumerate();
        slots
            .map(|(index, (process, slot))| Watched {
                process,
                log: &slot.log,
                pid: self.pid(index).map(number),
            })
            .collect()
    }

    fn members(&self, instance: &RoleInstance) -> Vec<usize> {
        (0..self.slots.len())
            .filter(|index| self.plan.processes[*index].instance.as_ref() == Some(instance))
            .collect()
    }

    fn instance_state(&self, index: usize) -> Option<&InstanceState> {
        self.instances.get(self.plan.processes[index].instance.as_ref()?)
    }

    fn start_or_wait(&mut self, index: usize) -> Result<(), StartError> {
        let process = &self.plan.processes[index];
        let slot = &mut self.slots[index];
        if process.wait_for.is_empty() {
            return self.spawn(index);
        }
        slot.state = SlotState::Waiting(Instant::now());
        let command =
            process.wait_for.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let awaiting = EventKind::Awaiting { process: index, command, log: slot.log_file.clone() };
        self.events.push((awaiting, index));
        Ok(())
    }

    fn spawn(&mut self, index: usize) -> Result<(), StartError> {
        let process = &self.plan.processes[index];
        // The plan has the values of the first start.
        let restarts = self.attempt + self.instance_state(index).map_or(0, |state| state.restarts);
        let names = self
            .plan
            .restart_variables
            .iter()
            .filter(|name| restarts > 0 && process.env.contains_key(**name));
        let counters: Vec<_> = names.map(|name| (*name, restarts.to_string())).collect();
        let slot = &mut self.slots[index];
        let null = File::open("/dev/null")?;
        let input = self.config.streams.as_ref().and_then(|streams| streams.input_of(process));
        let input = input.map_or(null.as_fd(), AsFd::as_fd);
        let stdio = match &slot.outputs {
            Some([out, err]) => [input, out.as_fd(), err.as_fd()],
            None => [input, slot.log.as_fd(), slot.log.as_fd()],
        };
        let pid = spawn::spawn(process, &counters, stdio, self.config.mark)?;
        slot.state = SlotState::Running(pid);
        slot.group = Some(pid);
        let log = slot.log_file.clone();
        self.events.push((EventKind::Started { process: index, pid: number(pid), log }, index));
        Ok(())
    }
}
