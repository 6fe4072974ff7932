//! One run of a plan's processes, from the first start until no descendant is left.

mod instances;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions};

use self::instances::InstanceDump;
use super::descendant_pids::DescendantPids;
use super::error::StartError;
use super::grace_signal::GraceSignal;
use super::group_owners::GroupOwners;
use super::leftovers::{LEFTOVER_LIMIT, LeftoverRule, LeftoverWatch, Verdict};
use super::process_set::ProcessSet;
use super::progress::ProgressConfig;
use super::stacks::Sampler;
use super::store_helper::RunningStore;
use super::streams::JobStreams;
use super::watch::Watch;
use super::{error_file, logs, roster};
use crate::event::{AttemptEnd, EventKind, Exit, JobCause, JobEvent, RankFailure};
use crate::host::client_count;
use crate::plan::Plan;
use crate::sys::children::{Descendant, KILL_TIMEOUT, number};
use crate::sys::{Mark, children, clock};
use crate::table::RoleInstance;

/// A grandchild is adopted without a SIGCHLD, so while stopping we look for new ones this often.
pub(super) const RESCAN: Duration = Duration::from_millis(50);
/// Most of what ranks leave running, such as Python's resource tracker, is gone before this is up.
const QUIET_WAIT: Duration = Duration::from_secs(1);
/// Leftovers have had their grace period by the time that they get SIGTERM.
const LEFTOVER_GRACE: Duration = Duration::from_secs(2);
/// A hung program saves nothing, and its handler of the signal would hang as well.
const HUNG_GRACE: Duration = Duration::from_secs(1);

/// How processes are watched, and brought to an end.
#[derive(Debug, Clone)]
pub(crate) struct SupervisorConfig {
    /// The time between the signal that asks a process to end and SIGKILL.
    pub grace: Duration,
    pub leftover_rule: LeftoverRule,
    pub progress_config: Option<ProgressConfig>,
    /// The mark of the processes, once the run has an id.
    pub mark: Option<Mark>,
    /// The tables without which no attempt starts.
    pub tables: Vec<PathBuf>,
    /// Without these, the processes have no input, and write straight to their logs.
    pub streams: Option<Arc<JobStreams>>,
    /// The folder of the logs, if it is removed at the job's end. The end of an attempt that
    /// succeeds then has the last lines of every log.
    pub temporary_logs: Option<PathBuf>,
}

impl SupervisorConfig {
    pub fn remove_temporary_logs(&self) {
        if let Some(folder) = &self.temporary_logs {
            let _ = std::fs::remove_dir_all(folder);
        }
    }
}

enum AttemptPhase {
    Running,
    /// Every rank has succeeded, and something else is still running.
    Lingering {
        watch: LeftoverWatch,
        notice: Option<Instant>,
    },
    Stopping {
        grace_signal: GraceSignal,
        rescan: Instant,
        deadline: Instant,
    },
    Killing {
        deadline: Instant,
    },
}

pub(super) struct Attempt<'a> {
    plan: &'a Plan,
    config: &'a SupervisorConfig,
    number: u32,
    began: Instant,
    process_set: ProcessSet<'a>,
    store: Option<RunningStore<'a>>,
    instance_dumps: Vec<InstanceDump>,
    group_owners: GroupOwners,
    descendant_pids: DescendantPids,
    watch: Watch,
    phase: AttemptPhase,
    /// Whether the roles that end the job have succeeded. Only their leftovers then count.
    is_done: bool,
    cause: Option<JobCause>,
    end: AttemptEnd,
    pub events: Vec<JobEvent>,
}

impl<'a> Attempt<'a> {
    /// `to_run` has the instances that start with the attempt, and their counts of restarts.
    pub fn start(
        plan: &'a Plan,
        config: &'a SupervisorConfig,
        number: u32,
        to_run: &BTreeMap<RoleInstance, u32>,
    ) -> Self {
        if let Some(mark) = config.mark {
            mark.set_as_supervisor();
        }
        let mut attempt = Self {
            plan,
            config,
            number,
            began: Instant::now(),
            process_set: ProcessSet::new(plan, config, number, to_run),
            store: None,
            instance_dumps: Vec::new(),
            group_owners: GroupOwners::default(),
            descendant_pids: DescendantPids::default(),
            watch: Watch::new(config.progress_config.clone()),
            phase: AttemptPhase::Running,
            is_done: false,
            cause: None,
            end: AttemptEnd::default(),
            events: Vec::new(),
        };
        for process in &plan.processes {
            error_file::clear(process);
        }
        let started = attempt.process_set.start();
        if attempt.check_start(started).is_some() {
            attempt.start_store();
            attempt.report(EventKind::Running, None);
        }
        attempt
    }

    /// Acts on whatever has happened. Returns the longest that the caller may sleep, or `None` when
    /// the attempt is over.
    pub fn advance(&mut self) -> Option<Duration> {
        let has_children = self.reap();
        let has_pending_starts = self.cause.is_none() && self.process_set.has_pending_starts();
        if !has_children && !has_pending_starts {
            return None;
        }
        let now = Instant::now();
        let members = self.running_pids();
        let has_ranks = self.running_ranks().next().is_some();
        if !has_ranks {
            self.end_store_if_unused();
        }
        let is_lingering = matches!(self.phase, AttemptPhase::Lingering { .. });
        let leftovers = if is_lingering { self.leftovers(&members) } else { Vec::new() };
        let pause = match &mut self.phase {
            // No rank can go on without the failed rank, so the stop waits for no order.
            AttemptPhase::Running | AttemptPhase::Lingering { .. } if self.cause.is_some() => {
                self.begin_stopping(Signal::TERM, self.config.grace);
                Duration::ZERO
            }
            AttemptPhase::Running if has_ranks || has_pending_starts => self.advance_running(),
            AttemptPhase::Running => {
                self.begin_lingering();
                Duration::ZERO
            }
            AttemptPhase::Lingering { .. } if self.is_done && leftovers.is_empty() => {
                self.cause = Some(JobCause::Succeeded);
                Duration::ZERO
            }
            AttemptPhase::Lingering { watch, notice } => {
                let usage =
                    leftovers.iter().map(|leftover| (number(leftover.pid), leftover.usage()));
                let verdict = watch.judge(now, usage.collect());
                let is_notice_due = notice.take_if(|notice| now >= *notice).is_some();
                let until_notice = notice.map_or(Duration::MAX, |notice| notice - now);
                if is_notice_due {
                    let mut awaited = children::list();
                    if self.is_done {
                        awaited.retain(|child| leftovers.iter().any(|own| own.pid == child.pid));
                    }
                    awaited.retain(|child| Some(child.pid) != self.store_pid());
                    if !awaited.is_empty() {
                        let strays = awaited.iter().map(Descendant::stray).collect();
                        self.report(EventKind::Waiting { strays }, None);
                    }
                }
                self.linger(verdict, &leftovers).min(until_notice)
            }
            AttemptPhase::Stopping { deadline, .. } if now >= *deadline => {
                self.begin_killing();
                Duration::ZERO
            }
            AttemptPhase::Stopping { grace_signal, rescan, deadline } => {
                if now >= *rescan {
                    grace_signal.repeat(&members);
                    *rescan = now + RESCAN;
                }
                *rescan.min(deadline) - now
            }
            AttemptPhase::Killing { deadline } if now >= *deadline => {
                self.end.unkillable = children::list().iter().map(Descendant::stray).collect();
                return None;
            }
            AttemptPhase::Killing { .. } => {
                let adopted = children::list().into_iter().map(|child| child.pid);
                for child in members.into_iter().chain(adopted) {
                    children::signal(child, Signal::KILL);
                }
                RESCAN
            }
        };
        Some(pause)
    }

    /// Ends the attempt for a reason from outside.
    pub fn stop(&mut self, cause: JobCause, signal: Signal) {
        if cause == JobCause::Succeeded && signal != Signal::KILL && self.cause.is_none() {
            self.is_done = true;
            if matches!(self.phase, AttemptPhase::Running) {
                self.begin_lingering();
            }
            return;
        }
        let longest =
            if matches!(cause, JobCause::Hung { .. }) { HUNG_GRACE } else { Duration::MAX };
        if matches!(self.cause, None | Some(JobCause::Succeeded)) {
            self.cause = Some(cause);
        }
        if signal == Signal::KILL && !matches!(self.phase, AttemptPhase::Killing { .. }) {
            self.begin_killing();
        } else if matches!(self.phase, AttemptPhase::Running | AttemptPhase::Lingering { .. }) {
            self.begin_stopping(signal, self.config.grace.min(longest));
        }
    }

    /// Starts reading the ranks' stacks. A `Stacks` report follows, if ranks still run then.
    pub fn dump(&mut self) {
        self.watch.begin_dump(self.plan, &self.process_set.watched());
    }

    pub fn sample(&self) -> Sampler {
        self.watch.sample(self.plan, &self.process_set.watched())
    }

    /// Signals only the ranks themselves. Their helpers, such as data loaders, would die of it.
    pub fn pass_on(&self, signal: Signal) {
        for pid in self.running_ranks().filter_map(|index| self.process_set.pid(index)) {
            children::signal_process(pid, signal);
        }
    }

    /// Reports the end, and returns its cause as far as this server knows it.
    pub fn finish(&mut self) -> JobCause {
        for warning in self.process_set.finish_logs() {
            self.report(EventKind::warning(warning), None);
        }
        let mut end = std::mem::take(&mut self.end);
        if self.cause.as_ref().is_some_and(|cause| *cause != JobCause::Succeeded) {
            for (process, log) in self.plan.processes.iter().zip(self.process_set.logs()) {
                error_file::copy_to_log(process, log);
            }
        }
        if let Some(JobCause::Failed(failure)) = &self.cause
            && failure.server == self.plan.server_index
            && let Some(log) = self.process_set.logs().nth(failure.process)
        {
            let (last_lines, error_codes) = logs::tail(log);
            end = AttemptEnd { last_lines, error_codes, ..end };
        }
        let has_succeeded = self.cause.as_ref().is_none_or(|cause| *cause == JobCause::Succeeded);
        if has_succeeded && self.config.temporary_logs.is_some() {
            end.last_lines = self.process_set.logs().flat_map(|log| logs::tail(log).0).collect();
        }
        end.stopped.retain(|index| !end.killed.contains(index));
        end.descendants = self.descendant_pids.take();
        end.is_disk_full = self.process_set.logs().any(logs::is_disk_full);
        end.elapsed = self.began.elapsed();
        self.report(EventKind::Ended(end), None);
        self.cause.take().unwrap_or(JobCause::Succeeded)
    }

    fn report(&mut self, kind: EventKind, process: Option<usize>) {
        let mut event =
            JobEvent::of_server(clock::now(), self.number, self.plan.server_index, kind);
        event.rank = process.and_then(|index| self.plan.processes[index].rank);
        event.instance = process.and_then(|index| self.plan.processes[index].instance.clone());
        self.events.push(event);
    }

    fn fail(&mut self, cause: JobCause) {
        if self.cause.is_none() {
            self.cause = Some(cause.clone());
            self.report(EventKind::Stopping { cause }, None);
        }
    }

    fn start_store(&mut self) {
        let Some(helper) = &self.plan.store_helper else { return };
        match RunningStore::start(helper, self.config.mark) {
            Ok(store) => self.store = Some(store),
            Err(warning) => self.report(EventKind::warning(warning), None),
        }
    }

    fn store_pid(&self) -> Option<Pid> {
        self.store.as_ref().map(|store| store.pid)
    }

    /// After our ranks have succeeded, those of other servers may still need the store.
    fn end_store_if_unused(&self) {
        if let Some(store) = &self.store
            && (!store.serves_other_servers() || self.is_done || self.cause.is_some())
        {
            store.kill();
        }
    }

    fn running(&self) -> impl Iterator<Item = usize> {
        self.process_set.running()
    }

    fn running_ranks(&self) -> impl Iterator<Item = usize> {
        self.running().filter(|index| self.plan.processes[*index].rank.is_some())
    }

    fn running_pids(&self) -> Vec<Pid> {
        self.running().filter_map(|index| self.process_set.pid(index)).collect()
    }

    /// Reaps every child that has ended, since SIGCHLDs merge. Returns whether any child is left.
    fn reap(&mut self) -> bool {
        loop {
            let pid = match children::first_ended() {
                Ok(Some(pid)) => pid,
                Ok(None) => return true,
                Err(_) => return false,
            };
            let is_member = self.running_pids().contains(&pid);
            let owner = if is_member { None } else { self.owner_of_leftover(pid) };
            self.process_set.end_check(pid);
            let Ok(Some(exit)) = children::reap(pid, WaitOptions::NOHANG) else { return true };
            if let Some(store) = self.store.take_if(|store| store.pid == pid) {
                if self.cause.is_none() && self.running_ranks().next().is_some() {
                    self.report(EventKind::warning(store.warning(exit)), None);
                }
                continue;
            }
            let noted = self.process_set.note_exit(pid, exit, self.cause.is_none());
            let member = self.check_start(noted).flatten();
            let is_service = member.is_some_and(|index| self.plan.processes[index].is_service);
            let has_failed = exit != Exit::Code(0) || is_service;
            // A service may fail once its peers on other servers have been stopped.
            let is_expected = self.is_done && is_service;
            if has_failed
                && !is_expected
                && let Some(index) = member.or(owner)
            {
                self.note_failure(index, JobCause::Failed(self.failure(index, pid, exit)));
            }
            if self.config.leftover_rule == LeftoverRule::Wait
                && self.cause.is_none()
                && let Some(index) = member
            {
                self.group_owners.note_new_groups(self.plan, index);
            }
        }
    }

    /// The rank that left this unreaped child running, if its failure is to count.
    fn owner_of_leftover(&self, child: Pid) -> Option<usize> {
        if self.config.leftover_rule != LeftoverRule::Wait || self.process_set.has_pending_starts()
        {
            return None;
        }
        let group = children::group_of(child);
        if group.is_some_and(|group| self.process_set.is_check_group(group)) {
            return None;
        }
        match group.and_then(|group| self.group_owners.owner_of(group)) {
            Some(owner) => self.process_set.pid(owner).is_none().then_some(owner),
            // The group is newer than the last scan. With every rank gone, it is a leftover.
            None => self.running().next().is_none().then(|| self.plan.processes.len() - 1),
        }
    }

    /// Reports the events of the process set, and fails the attempt if a process could not start.
    fn check_start<T>(&mut self, outcome: Result<T, StartError>) -> Option<T> {
        self.report_process_events();
        if let Err(error) = &outcome {
            self.fail(JobCause::NotStarted(error.into()));
        }
        outcome.ok()
    }

    fn report_process_events(&mut self) {
        for (kind, index) in std::mem::take(&mut self.process_set.events) {
            if let (EventKind::Started { .. }, Some(pid)) = (&kind, self.process_set.pid(index)) {
                self.group_owners.note_member(pid, index);
            }
            self.report(kind, Some(index));
        }
    }

    /// Does what is due while ranks run or wait to start. Returns how long the caller may sleep.
    fn advance_running(&mut self) -> Duration {
        let due = self.process_set.advance();
        let Some(due) = self.check_start(due) else { return Duration::ZERO };
        let due = due.min(self.advance_instance_dumps());
        if self.cause.is_some() {
            return Duration::ZERO;
        }
        let watched = self.process_set.watched();
        let pids = watched.iter().map(|process| process.pid);
        let next_scan = self.descendant_pids.advance(self.began, pids);
        let (events, pause) = self.watch.advance(self.plan, &watched);
        for kind in events {
            self.report(kind, None);
        }
        pause.min(next_scan).min(due)
    }

    fn failure(&self, index: usize, pid: Pid, exit: Exit) -> Box<RankFailure> {
        let process = self.process_set.process(index);
        Box::new(RankFailure {
            server: self.plan.server_index,
            server_id: self.plan.server_id.clone(),
            process: index,
            member: roster::member(process),
            command: roster::words(process),
            pid: number(pid),
            exit_status: exit.status(),
            signal: exit.signal(),
            after: self.began.elapsed(),
        })
    }

    fn begin_lingering(&mut self) {
        self.process_set.stop_checks();
        let now = Instant::now();
        let watch = LeftoverWatch::new(self.config.leftover_rule, self.config.grace, now);
        self.phase = AttemptPhase::Lingering { watch, notice: Some(now + QUIET_WAIT) };
    }

    /// What the ranks have left running. The daemons of a service are stopped with that service.
    fn leftovers(&mut self, members: &[Pid]) -> Vec<Descendant> {
        let own: Vec<Pid> = members.iter().copied().chain(self.store_pid()).collect();
        let mut leftovers = leftovers_beside(&own);
        let processes = &self.plan.processes;
        if let Some(service) = processes.iter().position(|process| process.is_service) {
            self.group_owners.note_new_groups(self.plan, service);
            leftovers.retain(|leftover| {
                let group = children::group_of(leftover.pid);
                let owner = group.and_then(|group| self.group_owners.owner_of(group));
                owner.is_some_and(|owner| !processes[owner].is_service)
            });
        }
        leftovers
    }

    /// Acts on the verdict about the leftovers. Returns how long the caller may sleep.
    fn linger(&mut self, verdict: Verdict, leftovers: &[Descendant]) -> Duration {
        let children = leftovers.iter().filter(|leftover| leftover.is_child);
        let strays = children.map(Descendant::stray).collect();
        match verdict {
            Verdict::Wait(pause) => return pause,
            Verdict::Stop if !self.is_done && self.is_serving() => return QUIET_WAIT,
            Verdict::Stop => {
                self.end.leftovers = strays;
                self.cause = Some(JobCause::Succeeded);
                // Services that still run get their whole grace period.
                let has_services =
                    self.running().any(|index| self.plan.processes[index].is_service);
                let longest = if has_services { Duration::MAX } else { LEFTOVER_GRACE };
                self.begin_stopping(Signal::TERM, self.config.grace.min(longest));
            }
            Verdict::Overdue => {
                let server = self.plan.server_index;
                self.fail(JobCause::LeftoverStopped { server, strays, limit: LEFTOVER_LIMIT });
            }
        }
        Duration::ZERO
    }

    /// Whether a scheduler or the store is still serving the ranks of other servers.
    fn is_serving(&self) -> bool {
        let mut ports = self.running().filter_map(|index| self.plan.processes[index].listens_on);
        ports.any(|port| client_count(port) > 0)
            || self.store.as_ref().is_some_and(RunningStore::has_clients)
    }

    fn begin_stopping(&mut self, signal: Signal, grace: Duration) {
        self.process_set.stop_checks();
        self.end.stopped = self.running().collect();
        let grace_signal = GraceSignal::send(signal, &self.running_pids());
        // The logs are read after the signal, which must not wait for a disk, and before any rank
        // has woken to it.
        self.end.quiet_ms = self.process_set.logs().map(logs::quiet_ms).collect();
        if let Some(store) = &self.store {
            store.kill_unless_needed(&self.running_pids(), signal);
        }
        let now = Instant::now();
        self.phase =
            AttemptPhase::Stopping { grace_signal, rescan: now + RESCAN, deadline: now + grace };
    }

    fn begin_killing(&mut self) {
        self.end.killed = self.running().collect();
        self.phase = AttemptPhase::Killing { deadline: Instant::now() + KILL_TIMEOUT };
    }
}

/// All descendants but the plan's own processes and what runs below those.
fn leftovers_beside(members: &[Pid]) -> Vec<Descendant> {
    let mut planned: HashSet<u32> = members.iter().copied().map(number).collect();
    let mut leftovers = Vec::new();
    for descendant in children::descendants() {
        if members.contains(&descendant.pid) || planned.contains(&descendant.parent()) {
            planned.insert(number(descendant.pid));
        } else {
            leftovers.push(descendant);
        }
    }
    leftovers
}
