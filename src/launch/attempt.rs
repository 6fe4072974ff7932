//! One run of a plan's processes, from the first start until no descendant is left.

use std::fs::File;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::children::{self, Descendant, KILL_PATIENCE, number};
use super::error::StartError;
use super::lineage::Lineage;
use super::offspring::Offspring;
use super::progress::Lookout;
use super::stacks::Sampler;
use super::warning::Warning;
use super::watch::{Subject, Watch};
use super::{clock, logs, roster, spawn};
use crate::event::{AttemptEnd, EventKind, Exit, JobCause, JobEvent, RankFailure};
use crate::host::has_clients;
use crate::plan::{Plan, Process};

/// A grandchild is adopted without a SIGCHLD, so while stopping we look for new ones this often.
const RESCAN: Duration = Duration::from_millis(50);
/// Most of what ranks leave running, such as Python's resource tracker, is gone before this is up.
const QUIET_WAIT: Duration = Duration::from_secs(1);
/// Leftovers have had their grace period by the time that they get SIGTERM.
const LEFTOVER_GRACE: Duration = Duration::from_secs(2);
/// A hung program saves nothing, and its handler of the signal would hang as well.
const HUNG_GRACE: Duration = Duration::from_secs(1);

/// How processes are watched, and brought to an end.
#[derive(Debug, Clone)]
pub(crate) struct Manners {
    /// The time between the warning and SIGKILL.
    pub grace: Duration,
    /// Wait for what successful ranks leave running, and fail if that fails.
    pub wait_children: bool,
    pub lookout: Option<Lookout>,
}

enum Phase {
    Running,
    /// Every rank has succeeded, and something else is still running.
    Lingering {
        deadline: Instant,
        notice: Option<Instant>,
    },
    Stopping {
        warning: Warning,
        rescan: Instant,
        deadline: Instant,
    },
    Killing {
        deadline: Instant,
    },
}

struct Started {
    /// Also the id of its group.
    pid: Pid,
    log: File,
    has_ended: bool,
}

pub(super) struct Attempt<'a> {
    plan: &'a Plan,
    manners: &'a Manners,
    number: u32,
    began: Instant,
    started: Vec<Started>,
    offspring: Offspring,
    lineage: Lineage,
    watch: Watch,
    phase: Phase,
    cause: Option<JobCause>,
    end: AttemptEnd,
    pub events: Vec<JobEvent>,
}

impl<'a> Attempt<'a> {
    pub fn start(plan: &'a Plan, manners: &'a Manners, number: u32) -> Self {
        let mut attempt = Self {
            plan,
            manners,
            number,
            began: Instant::now(),
            started: Vec::new(),
            offspring: Offspring::default(),
            lineage: Lineage::default(),
            watch: Watch::new(manners.lookout.clone()),
            phase: Phase::Running,
            cause: None,
            end: AttemptEnd::default(),
            events: Vec::new(),
        };
        match attempt.spawn_all() {
            Ok(()) => attempt.report(EventKind::Running, None),
            Err(error) => attempt.fail(JobCause::NotStarted((&error).into())),
        }
        attempt
    }

    fn spawn_all(&mut self) -> Result<(), StartError> {
        let processes = &self.plan.processes;
        let logs = processes.iter().map(|process| logs::open(&process.log));
        let logs: Vec<_> = logs.collect::<Result<_, _>>()?;
        for (index, (file, log)) in logs.into_iter().enumerate() {
            let process = &processes[index];
            let pid = spawn::spawn(process, &self.counters_for(process), &file)?;
            self.started.push(Started { pid, log: file, has_ended: false });
            self.offspring.note_member(pid, index);
            self.report(EventKind::Started { process: index, pid: number(pid), log }, Some(index));
        }
        Ok(())
    }

    /// The plan has the values of the first attempt.
    fn counters_for(&self, process: &Process) -> Vec<(&'static str, String)> {
        let is_due = |name: &&str| self.number > 0 && process.env.contains_key(*name);
        let names = self.plan.restart_variables.iter().copied().filter(is_due);
        names.map(|name| (name, self.number.to_string())).collect()
    }

    /// Acts on whatever has happened. Returns `None` when it is over, and else the longest that the
    /// caller may sleep.
    pub fn advance(&mut self) -> Option<Duration> {
        if !self.reap() {
            return None;
        }
        let now = Instant::now();
        let members = self.running_pids();
        let has_ranks = self.running().any(|index| self.plan.processes[index].rank.is_some());
        let pause = match &mut self.phase {
            // Without the others no rank can go on, so this needs no order.
            Phase::Running | Phase::Lingering { .. } if self.cause.is_some() => {
                self.warn(Signal::TERM, self.manners.grace);
                Duration::ZERO
            }
            Phase::Running if has_ranks => {
                let pids = self.started.iter().map(|started| number(started.pid));
                let next_look = self.lineage.advance(self.began, pids);
                let (events, pause) =
                    self.watch.advance(self.plan, &subjects(self.plan, &self.started));
                events.into_iter().for_each(|kind| self.report(kind, None));
                pause.min(next_look)
            }
            Phase::Running => {
                let deadline = now + self.manners.grace;
                self.phase = Phase::Lingering { deadline, notice: Some(now + QUIET_WAIT) };
                Duration::ZERO
            }
            &mut Phase::Lingering { deadline, notice } => self.linger(now, deadline, notice),
            Phase::Stopping { deadline, .. } if now >= *deadline => {
                self.begin_killing();
                Duration::ZERO
            }
            Phase::Stopping { warning, rescan, deadline } => {
                if now >= *rescan {
                    warning.repeat(&members);
                    *rescan = now + RESCAN;
                }
                *rescan.min(deadline) - now
            }
            Phase::Killing { deadline } if now >= *deadline => {
                self.end.unkillable = children::list().iter().map(Descendant::stray).collect();
                return None;
            }
            Phase::Killing { .. } => {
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
        let longest =
            if matches!(cause, JobCause::Hung { .. }) { HUNG_GRACE } else { Duration::MAX };
        if matches!(self.cause, None | Some(JobCause::Succeeded)) {
            self.cause = Some(cause);
        }
        match self.phase {
            Phase::Killing { .. } => {}
            _ if signal == Signal::KILL => self.begin_killing(),
            Phase::Running | Phase::Lingering { .. } => {
                self.warn(signal, self.manners.grace.min(longest))
            }
            Phase::Stopping { .. } => {}
        }
    }

    /// It is answered by `sampled`, while ranks run.
    pub fn dump(&mut self) {
        self.watch.begin_dump(self.plan, &subjects(self.plan, &self.started));
    }

    pub fn sample(&self) -> Sampler {
        self.watch.sample(self.plan, &subjects(self.plan, &self.started))
    }

    /// Only to the ranks themselves: their helpers, such as data loaders, would die of it.
    pub fn pass_on(&self, signal: Signal) {
        for index in self.running().filter(|index| self.plan.processes[*index].rank.is_some()) {
            let _ = kill_process(self.started[index].pid, signal);
        }
    }

    /// Reports the end, and returns its cause as far as this server knows it.
    pub fn finish(&mut self) -> JobCause {
        let mut end = std::mem::take(&mut self.end);
        if let Some(JobCause::Failed(failure)) = &self.cause {
            (end.last_lines, end.error_codes) = logs::tail(&self.started[failure.process].log);
        }
        end.stopped.retain(|index| !end.killed.contains(index));
        end.descendants = self.lineage.take();
        end.is_disk_full = self.started.iter().any(|started| logs::is_disk_full(&started.log));
        end.elapsed = self.began.elapsed();
        self.report(EventKind::Ended(end), None);
        self.cause.take().unwrap_or(JobCause::Succeeded)
    }

    fn report(&mut self, kind: EventKind, process: Option<usize>) {
        let mut event =
            JobEvent::of_server(clock::now(), self.number, self.plan.server_index, kind);
        event.rank = process.and_then(|index| self.plan.processes[index].rank);
        self.events.push(event);
    }

    fn fail(&mut self, cause: JobCause) {
        if self.cause.is_none() {
            self.cause = Some(cause.clone());
            self.report(EventKind::Stopping { cause }, None);
        }
    }

    fn running(&self) -> impl Iterator<Item = usize> {
        (0..self.started.len()).filter(|index| !self.started[*index].has_ended)
    }

    fn running_pids(&self) -> Vec<Pid> {
        self.running().map(|index| self.started[index].pid).collect()
    }

    /// Reaps every child that has ended, since SIGCHLDs merge. Returns whether any child is left.
    fn reap(&mut self) -> bool {
        loop {
            let pid = match children::first_ended() {
                Ok(Some(pid)) => pid,
                Ok(None) => return true,
                Err(_) => return false,
            };
            let member = self.running().find(|index| self.started[*index].pid == pid);
            let blamed = member.or_else(|| self.leaver_of(pid));
            let Ok(Some((_, status))) = waitpid(Some(pid), WaitOptions::NOHANG) else {
                return true;
            };
            let exit = children::exit_of(status);
            if let Some(index) = member {
                self.note_exit(index, exit);
            }
            if exit != Exit::Code(0)
                && let Some(index) = blamed
            {
                self.fail(self.failure(index, pid, exit));
            }
            if self.manners.wait_children
                && self.cause.is_none()
                && let Some(index) = member
            {
                self.offspring.survey(self.plan, index);
            }
        }
    }

    /// The rank that left this unreaped child running, if its failure is to count.
    fn leaver_of(&self, child: Pid) -> Option<usize> {
        if !self.manners.wait_children {
            return None;
        }
        match children::group_of(child).and_then(|group| self.offspring.owner_of(group)) {
            Some(owner) => self.started[owner].has_ended.then_some(owner),
            // It was born after the last look. With every rank gone, it is some rank's leftover.
            None => self.running().next().is_none().then(|| self.started.len() - 1),
        }
    }

    fn note_exit(&mut self, index: usize, exit: Exit) {
        self.started[index].has_ended = true;
        let pid = number(self.started[index].pid);
        let exited = EventKind::Exited {
            process: index,
            pid,
            exit_status: exit.status(),
            signal: exit.signal(),
        };
        self.report(exited, Some(index));
    }

    fn failure(&self, index: usize, pid: Pid, exit: Exit) -> JobCause {
        let process = &self.plan.processes[index];
        JobCause::Failed(Box::new(RankFailure {
            server: self.plan.server_index,
            server_id: self.plan.server_id.clone(),
            process: index,
            member: roster::member(process),
            command: roster::words(process),
            pid: number(pid),
            exit_status: exit.status(),
            signal: exit.signal(),
            after: self.began.elapsed(),
        }))
    }

    fn linger(
        &mut self,
        now: Instant,
        mut deadline: Instant,
        mut notice: Option<Instant>,
    ) -> Duration {
        if notice.take_if(|notice| now >= *notice).is_some() {
            let strays = children::list().iter().map(Descendant::stray).collect();
            self.report(EventKind::Waiting { strays }, None);
        }
        if now >= deadline {
            let members = self.running_pids();
            let mut strays = children::list();
            strays.retain(|child| !members.contains(&child.pid));
            // A scheduler may still be serving the workers of other servers.
            let is_serving = self
                .running()
                .filter_map(|index| self.plan.processes[index].listens_on)
                .any(has_clients);
            if !is_serving && (strays.is_empty() || !self.manners.wait_children) {
                self.end.leftovers = strays.iter().map(Descendant::stray).collect();
                self.cause = Some(JobCause::Succeeded);
                self.warn(Signal::TERM, self.manners.grace.min(LEFTOVER_GRACE));
                return Duration::ZERO;
            }
            deadline = now + self.manners.grace.max(QUIET_WAIT);
        }
        self.phase = Phase::Lingering { deadline, notice };
        notice.map_or(deadline, |notice| notice.min(deadline)).saturating_duration_since(now)
    }

    fn warn(&mut self, signal: Signal, grace: Duration) {
        self.end.stopped = self.running().collect();
        let warning = Warning::give(signal, &self.running_pids());
        // After the signal, which must not wait for a disk, and before any rank has woken to it.
        self.end.quiet_ms =
            self.started.iter().map(|started| logs::quiet_ms(&started.log)).collect();
        let now = Instant::now();
        self.phase = Phase::Stopping { warning, rescan: now + RESCAN, deadline: now + grace };
    }

    fn begin_killing(&mut self) {
        self.end.killed = self.running().collect();
        self.phase = Phase::Killing { deadline: Instant::now() + KILL_PATIENCE };
    }
}

fn subjects<'s>(plan: &'s Plan, started: &'s [Started]) -> Vec<Subject<'s>> {
    let subjects = plan.processes.iter().zip(started).map(|(process, started)| Subject {
        process,
        log: &started.log,
        pid: (!started.has_ended).then(|| number(started.pid)),
    });
    subjects.collect()
}
