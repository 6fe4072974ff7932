//! One run of a plan's processes, from the first start until no descendant is left.

use std::collections::HashSet;
use std::fs::File;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::children::{self, Child, number};
use super::{Cause, Event, Exit, Failure, LaunchError, LaunchOptions, Outcome, logs, spawn};
use crate::host::has_clients;
use crate::plan::Plan;

/// A grandchild is adopted without a SIGCHLD, so while stopping we look for new ones this often.
const RESCAN: Duration = Duration::from_millis(100);
/// Most of what ranks leave running, such as Python's resource tracker, is gone before this is up.
const QUIET_WAIT: Duration = Duration::from_secs(1);
/// Leftovers have had their grace period by the time that they get SIGTERM.
const LEFTOVER_GRACE: Duration = Duration::from_secs(2);
/// `pkill` and `timeout` deliver one interrupt by two routes, which is not a second Ctrl-C.
const ECHO: Duration = Duration::from_millis(50);
/// A shell's new child can miss a signal: one that comes during the fork, or while the child still
/// has the shell's trap. These bound how long before and after the signal such a child is born. A
/// later one is part of a clean-up.
const MISSED_BEFORE: Duration = Duration::from_secs(1);
const MISSED_AFTER: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
enum Phase {
    Running,
    /// Every rank has succeeded, and something else is still running.
    Lingering {
        deadline: Instant,
        notice: Option<Instant>,
    },
    Stopping {
        signal: Signal,
        since: Instant,
        deadline: Instant,
    },
    Over,
}

struct Member {
    /// Also the id of its group.
    pid: Pid,
    log: File,
    exit: Option<Exit>,
}

pub(super) struct Attempt<'a> {
    plan: &'a Plan,
    options: &'a LaunchOptions,
    members: Vec<Member>,
    started: Instant,
    phase: Phase,
    cause: Option<Cause>,
    outcome: Outcome,
    /// Each group and the signals that it has been sent, since a second one can cut a clean-up
    /// short.
    signalled: HashSet<(Pid, i32)>,
    pub events: Vec<Event>,
}

impl<'a> Attempt<'a> {
    pub fn start(plan: &'a Plan, options: &'a LaunchOptions, count: u32) -> Self {
        let mut attempt = Self {
            plan,
            options,
            members: Vec::new(),
            started: Instant::now(),
            phase: Phase::Running,
            cause: None,
            outcome: Outcome::of(Cause::Success, Duration::ZERO),
            signalled: HashSet::new(),
            events: Vec::new(),
        };
        match attempt.spawn_all(count) {
            Ok(()) => attempt.events.push(Event::Started { attempt: count, pids: attempt.pids() }),
            Err(error) => {
                attempt.cause =
                    Some(Cause::NotStarted { status: error.status(), message: error.to_string() })
            }
        }
        attempt
    }

    fn spawn_all(&mut self, count: u32) -> Result<(), LaunchError> {
        let logs: Vec<File> = self
            .plan
            .processes
            .iter()
            .map(|process| logs::open(&process.log))
            .collect::<Result<_, _>>()?;
        for (process, log) in self.plan.processes.iter().zip(logs) {
            let counters = self
                .plan
                .restart_variables
                .iter()
                .filter(|name| count > 0 && process.env.contains_key(**name));
            let counters: Vec<_> = counters.map(|name| (*name, count.to_string())).collect();
            self.members.push(Member {
                pid: spawn::spawn(process, &counters, &log)?,
                log,
                exit: None,
            });
            // Exits are ordered as they are seen, so an early one must not wait for the last start.
            self.reap();
        }
        Ok(())
    }

    pub fn pids(&self) -> Vec<u32> {
        self.members.iter().map(|member| number(member.pid)).collect()
    }

    pub fn exits(&self) -> Vec<Option<Exit>> {
        self.members.iter().map(|member| member.exit).collect()
    }

    /// Acts on whatever has happened. Returns `None` when it is over, and else the longest that the
    /// caller may sleep.
    pub fn advance(&mut self) -> Option<Duration> {
        let has_children = self.reap();
        let now = Instant::now();
        let pause = match self.phase {
            Phase::Over => return None,
            _ if !has_children => return None,
            Phase::Running | Phase::Lingering { .. } if self.cause.is_some() => {
                self.begin_stop(Signal::TERM, self.options.grace);
                Duration::ZERO
            }
            Phase::Running
                if self.running().any(|index| self.plan.processes[index].rank.is_some()) =>
            {
                Duration::MAX
            }
            Phase::Running => {
                self.phase = Phase::Lingering {
                    deadline: now + self.options.grace,
                    notice: Some(now + QUIET_WAIT),
                };
                Duration::ZERO
            }
            Phase::Lingering { deadline, notice } => self.linger(now, deadline, notice),
            Phase::Stopping { deadline, .. } if now >= deadline => {
                self.kill();
                return None;
            }
            Phase::Stopping { signal, since, deadline } => {
                self.signal_adopted(signal, since);
                RESCAN.min(deadline - now)
            }
        };
        Some(pause)
    }

    /// Ends the job for a reason from outside. An interrupt that comes while it is ending kills at
    /// once.
    pub fn stop(&mut self, cause: Cause, signal: Signal) {
        if self.cause.as_ref().is_none_or(|cause| *cause == Cause::Success) {
            self.cause = Some(cause);
        }
        match self.phase {
            _ if signal == Signal::KILL => self.kill(),
            Phase::Running | Phase::Lingering { .. } => self.begin_stop(signal, self.options.grace),
            Phase::Stopping { since, .. } if signal == Signal::INT && since.elapsed() > ECHO => {
                self.kill()
            }
            Phase::Stopping { .. } | Phase::Over => {}
        }
    }

    /// Only to the ranks themselves: their helpers, such as data loaders, would die of it.
    pub fn pass_on(&self, signal: Signal) {
        for index in self.running().filter(|index| self.plan.processes[*index].rank.is_some()) {
            let _ = kill_process(self.members[index].pid, signal);
        }
    }

    pub fn finish(mut self) -> Outcome {
        let mut cause = self.cause.unwrap_or(Cause::Success);
        if let Cause::Failed(failure) = &mut cause {
            (failure.last_lines, failure.error_codes) =
                logs::tail(&self.members[failure.process].log);
        }
        self.outcome.stopped.retain(|index| !self.outcome.killed.contains(index));
        Outcome { cause, elapsed: self.started.elapsed(), ..self.outcome }
    }

    fn running(&self) -> impl Iterator<Item = usize> {
        (0..self.members.len()).filter(|index| self.members[*index].exit.is_none())
    }

    /// Reaps every child that has ended, since SIGCHLDs merge. Returns whether any child is left.
    fn reap(&mut self) -> bool {
        loop {
            let pid = match children::first_ended() {
                Ok(Some(pid)) => pid,
                Ok(None) => return true,
                Err(_) => return false,
            };
            // Until it is reaped, a child still has its group, which tells whose it was.
            let group = children::group_of(pid);
            let Ok(Some((_, status))) = waitpid(Some(pid), WaitOptions::NOHANG) else {
                return true;
            };
            let exit = Exit::of(status);
            let own = self.running().find(|index| self.members[*index].pid == pid);
            if let Some(index) = own {
                self.members[index].exit = Some(exit);
            }
            let left_by = self
                .members
                .iter()
                .position(|member| Some(member.pid) == group && member.exit.is_some());
            let blamed = own.or(left_by.filter(|_| self.options.wait_children));
            if let Some(process) = blamed.filter(|_| exit != Exit::Code(0) && self.cause.is_none())
            {
                let (last_lines, error_codes) = Default::default();
                let failure = Failure {
                    process,
                    pid: number(pid),
                    exit,
                    after: self.started.elapsed(),
                    last_lines,
                    error_codes,
                };
                self.cause = Some(Cause::Failed(failure));
            }
        }
    }

    fn linger(
        &mut self,
        now: Instant,
        mut deadline: Instant,
        mut notice: Option<Instant>,
    ) -> Duration {
        if notice.take_if(|notice| now >= *notice).is_some() {
            self.events.push(Event::Waiting(children::list().iter().map(Child::stray).collect()));
        }
        if now >= deadline {
            let mut strays = children::list();
            strays.retain(|child| self.running().all(|index| self.members[index].pid != child.pid));
            // A scheduler may still be serving the workers of other servers.
            let is_serving = self
                .running()
                .filter_map(|index| self.plan.processes[index].listens_on)
                .any(has_clients);
            if !is_serving && (strays.is_empty() || !self.options.wait_children) {
                self.outcome.leftovers = strays.iter().map(Child::stray).collect();
                self.cause = Some(Cause::Success);
                self.begin_stop(Signal::TERM, self.options.grace.min(LEFTOVER_GRACE));
                return Duration::ZERO;
            }
            deadline = now + self.options.grace.max(QUIET_WAIT);
        }
        self.phase = Phase::Lingering { deadline, notice };
        notice.map_or(deadline, |notice| notice.min(deadline)).saturating_duration_since(now)
    }

    fn begin_stop(&mut self, signal: Signal, grace: Duration) {
        let since = Instant::now();
        self.phase = Phase::Stopping { signal, since, deadline: since + grace };
        self.outcome.stopped = self.running().collect();
        for index in self.outcome.stopped.clone() {
            self.signal_once(self.members[index].pid, signal);
        }
        self.events.extend(
            self.cause.clone().filter(|cause| *cause != Cause::Success).map(Event::Stopping),
        );
    }

    fn signal_adopted(&mut self, signal: Signal, since: Instant) {
        for child in children::list() {
            // A shell starts its background jobs with SIGINT ignored.
            let is_member = self.running().any(|index| self.members[index].pid == child.pid);
            let signal = if child.ignores(signal) && !is_member { Signal::TERM } else { signal };
            self.signal_once(child.pid, signal);
            let ages =
                since.elapsed().saturating_sub(MISSED_AFTER)..since.elapsed() + MISSED_BEFORE;
            // With no handler it would be dead, had it got its group's signal.
            if !is_member && !child.catches(signal) && ages.contains(&child.age()) {
                let _ = kill_process(child.pid, signal);
            }
        }
    }

    fn signal_once(&mut self, child: Pid, signal: Signal) {
        if self.signalled.insert((children::group_of(child).unwrap_or(child), signal.as_raw())) {
            children::signal(child, signal);
            // A suspended process would never act on it.
            children::signal(child, Signal::CONT);
        }
    }

    fn kill(&mut self) {
        self.outcome.killed = self.running().collect();
        for &index in &self.outcome.killed {
            children::signal(self.members[index].pid, Signal::KILL);
            self.members[index].exit = Some(Exit::Signal(libc::SIGKILL));
        }
        self.outcome.unkillable = children::exterminate(|_| true);
        self.phase = Phase::Over;
    }
}
