//! The processes of one attempt, waiting or running.

mod instances;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::process::Pid;

use self::instances::InstanceRun;
use super::attempt::SupervisorConfig;
use super::copier::{Copier, CopierBuilder};
use super::error::StartError;
use super::prepare::restore_files;
use super::watch::Watched;
use super::{logs, spawn};
use crate::event::{EventKind, Exit, InstanceNews, JobCause, LogFile};
use crate::plan::{Plan, Process, RESTART_VARIABLES};
use crate::sys::children::number;
use crate::sys::open_null;
use crate::table::RoleInstance;

const PROBE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum SlotState {
    /// The process's `wait_for` command is next tried at this time.
    Waiting(Instant),
    Probing(Pid),
    /// The pid is also the id of its group.
    Running(Pid),
    Ended,
}

struct ProcessSlot<'a> {
    process: &'a Process,
    log: File,
    log_file: LogFile,
    /// What the process writes its two streams to, if not straight to the log.
    outputs: Option<[OwnedFd; 2]>,
    state: SlotState,
    /// The process group of the last run or probe.
    group: Option<Pid>,
    has_succeeded: bool,
}

pub(super) struct ProcessSet<'a> {
    /// The plan for the next start of each instance. A running process may be of an earlier plan.
    pub plan: &'a Plan,
    attempt: u32,
    config: &'a SupervisorConfig,
    slots: Vec<ProcessSlot<'a>>,
    copier: Option<Copier>,
    instances: BTreeMap<&'a RoleInstance, InstanceRun>,
    /// Events to report, each with the position of the process that it is about.
    pub events: Vec<(EventKind, usize)>,
    pub news: Vec<(RoleInstance, InstanceNews)>,
    /// The processes whose health checks have failed for too long.
    pub unhealthy: Vec<(usize, JobCause)>,
}

impl<'a> ProcessSet<'a> {
    /// `to_run` has the instances that start with the attempt, and their counts of restarts.
    pub fn new(
        plan: &'a Plan,
        config: &'a SupervisorConfig,
        attempt: u32,
        to_run: &BTreeMap<RoleInstance, u32>,
    ) -> Self {
        let mut instances = BTreeMap::new();
        for process in plan.processes.iter().filter(|process| process.rank.is_some()) {
            if let Some(name) = &process.instance {
                let run = InstanceRun::new(to_run.get(name).copied(), process.max_restarts);
                instances.insert(name, run);
            }
        }
        Self {
            plan,
            attempt,
            config,
            slots: Vec::new(),
            copier: None,
            instances,
            events: Vec::new(),
            news: Vec::new(),
            unhealthy: Vec::new(),
        }
    }

    pub fn start(&mut self) -> Result<(), StartError> {
        restore_files(self.plan, &self.config.tables)?;
        for process in &self.plan.processes {
            let (log, log_file) = logs::open(&process.log)?;
            self.slots.push(ProcessSlot {
                process,
                log,
                log_file,
                outputs: None,
                state: SlotState::Ended,
                group: None,
                has_succeeded: false,
            });
        }
        self.start_copier()?;
        for index in 0..self.slots.len() {
            if !self.is_halted(index) {
                let started = self.start_or_wait(index);
                self.contain(index, started)?;
            }
        }
        Ok(())
    }

    /// Keeps a failed start to the process's instance, if that restarts alone.
    fn contain(&mut self, index: usize, started: Result<(), StartError>) -> Result<(), StartError> {
        let Err(error) = started else { return Ok(()) };
        let Some(instance) = self.failing_alone(index) else { return Err(error) };
        self.fail_instance(&instance, JobCause::NotStarted((&error).into()));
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

    /// Does what is due for probes, health checks and halts. Returns how long until the next call.
    pub fn advance(&mut self) -> Result<Duration, StartError> {
        let mut pause = Duration::MAX;
        for index in 0..self.slots.len() {
            let SlotState::Waiting(due) = self.slots[index].state else { continue };
            if due > Instant::now() {
                pause = pause.min(due.saturating_duration_since(Instant::now()));
                continue;
            }
            let started = self.start_probe(index);
            self.contain(index, started)?;
        }
        Ok(pause.min(self.advance_instances()))
    }

    fn start_probe(&mut self, index: usize) -> Result<(), StartError> {
        let pid = self.spawn_beside(index, &self.slots[index].process.wait_for)?;
        self.slots[index].state = SlotState::Probing(pid);
        self.slots[index].group = Some(pid);
        Ok(())
    }

    /// Starts a command in the folder and environment of a process, with no input or output.
    fn spawn_beside(&self, index: usize, command: &[OsString]) -> Result<Pid, StartError> {
        let beside = Process { argv: command.to_vec(), ..self.slots[index].process.clone() };
        let null = open_null()?;
        spawn::spawn(&beside, &self.counters(index), [null.as_fd(); 3], self.config.mark)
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
            self.note_check_exit(pid, exit);
            return Ok(None);
        };
        let before = std::mem::replace(&mut self.slots[index].state, SlotState::Ended);
        let is_down = self.is_halted(index);
        if before == SlotState::Running(pid) {
            let exited = EventKind::Exited {
                process: index,
                pid: number(pid),
                exit_status: exit.status(),
                signal: exit.signal(),
            };
            self.events.push((exited, index));
            if exit == Exit::Code(0) && !is_down && self.slots[index].process.is_watched() {
                self.note_success(index);
            }
            return Ok((!is_down).then_some(index));
        }
        if may_start && !is_down {
            if exit == Exit::Code(0) {
                let started = self.spawn(index);
                self.contain(index, started)?;
            } else {
                self.slots[index].state = SlotState::Waiting(Instant::now() + PROBE_INTERVAL);
            }
        }
        Ok(None)
    }

    /// Whether a process is yet to start, or may start again.
    pub fn has_pending_starts(&self) -> bool {
        self.instances.values().any(|run| run.fails_alone || run.is_halted)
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
        let slots = self.slots.iter().enumerate();
        slots
            .map(|(index, slot)| Watched {
                process: slot.process,
                log: &slot.log,
                pid: self.pid(index).map(number),
            })
            .collect()
    }

    pub fn process(&self, index: usize) -> &'a Process {
        self.slots[index].process
    }

    fn run_of(&self, index: usize) -> Option<&InstanceRun> {
        self.instances.get(self.slots[index].process.instance.as_ref()?)
    }

    fn is_halted(&self, index: usize) -> bool {
        self.run_of(index).is_some_and(|run| run.is_halted)
    }

    fn start_or_wait(&mut self, index: usize) -> Result<(), StartError> {
        let slot = &mut self.slots[index];
        let process = slot.process;
        slot.has_succeeded = false;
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

    /// The variables that count a process's restarts. The plan has the values of the first start.
    fn counters(&self, index: usize) -> Vec<(&'static str, String)> {
        let restarts = self.attempt + self.run_of(index).map_or(0, |run| run.restarts);
        let planned = &self.slots[index].process.env;
        let names = RESTART_VARIABLES.iter();
        let names = names.filter(|name| restarts > 0 && planned.contains_key(**name));
        names.map(|name| (*name, restarts.to_string())).collect()
    }

    fn spawn(&mut self, index: usize) -> Result<(), StartError> {
        let process = self.slots[index].process;
        let counters = self.counters(index);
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
        self.note_start(index);
        Ok(())
    }
}
