//! Divides the clues of a wrapper among the workers that it started, so that each worker is judged
//! as a rank of its own.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::processes::plog_pid;
use crate::event::{Clue, Exit, Fact, LogScan, Member, Subject};
use crate::table::{PhysicalDeviceId, RankId};

/// The positions of a server, and of a process on it.
type Owner = (usize, usize);

/// A process that ranktable launched, and that may have started workers.
pub(super) struct Launched<'a> {
    pub owner: Owner,
    pub member: &'a Member,
    /// What the events say about the process itself.
    pub event_scan: &'a LogScan,
    /// The clues about workers that the stacks of a hang gave.
    pub suspects: &'a [Clue],
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum WorkerKey {
    Rank(RankId),
    Pid(u32),
}

impl Launched<'_> {
    /// Whether the process is a wrapper. `logs` are its own. An engine in a role numbers its
    /// workers within itself, and so stays one rank.
    pub fn is_wrapper(&self, logs: &[&LogScan]) -> bool {
        let member = self.member;
        if member.is_wrapper || !self.suspects.is_empty() {
            return true;
        }
        if member.rank.is_none() || member.physical_device_ids.len() == 1 {
            return false;
        }
        logs.iter().flat_map(|log| &log.clues).any(|clue| {
            let is_other_rank = clue.subject.rank.is_some_and(|own| Some(own) != member.rank);
            (is_other_rank && member.instance.is_none()) || matches!(clue.fact, Fact::LocalRank(_))
        })
    }

    /// The scans that replace the wrapper's. Each worker becomes an owner, at a position that is
    /// counted on from `next_position`. The wrapper keeps the other clues, and has no rank.
    pub fn divide(&self, logs: &[&LogScan], next_position: &mut usize) -> Vec<LogScan> {
        let suspects = LogScan { clues: self.suspects.to_vec(), ..without_clues(self.event_scan) };
        let logs = logs.iter().copied().chain([&suspects]).collect_vec();
        let ranks = self.ranks_by_pid(&logs);
        let mut own_scans = Vec::new();
        let mut workers = BTreeMap::<WorkerKey, Vec<LogScan>>::new();
        for log in logs {
            let mut parts = BTreeMap::<_, Vec<Clue>>::new();
            for clue in &log.clues {
                parts.entry(self.key_of(log, clue, &ranks)).or_default().push(clue.clone());
            }
            for (key, clues) in parts {
                let scan = LogScan { clues, ..without_clues(log) };
                match key {
                    Some(key) => workers.entry(key).or_default().push(scan),
                    None => own_scans.push(scan),
                }
            }
        }
        let is_as_planned = workers.keys().all(|key| match key {
            WorkerKey::Rank(rank) => self.planned_device(*rank).is_some(),
            WorkerKey::Pid(_) => true,
        });
        if self.member.is_wrapper && is_as_planned {
            for position in 0..self.member.physical_device_ids.len() {
                workers.entry(WorkerKey::Rank(self.rank_at(position))).or_default();
            }
        }
        let mut scans = vec![self.own_event_scan(workers.values().flatten().any(shows_failure))];
        scans.append(&mut own_scans);
        for (key, logs) in workers {
            let owner = Some((self.owner.0, *next_position));
            *next_position += 1;
            scans.push(LogScan { owner, ..self.worker_event_scan(key, &logs, is_as_planned) });
            scans.extend(logs.into_iter().map(|log| LogScan { owner, ..log }));
        }
        scans
    }

    /// The rank of each pid, from a line that has both, or else from the process's device.
    fn ranks_by_pid(&self, logs: &[&LogScan]) -> BTreeMap<u32, RankId> {
        let mut ranks = BTreeMap::new();
        for log in logs {
            for clue in &log.clues {
                let Some(pid) = pid_of(log, clue) else { continue };
                if let Some(rank) = clue.subject.rank {
                    ranks.insert(pid, rank);
                } else if let Some(position) = self.device_position(&clue.fact) {
                    ranks.entry(pid).or_insert(self.rank_at(position));
                }
            }
        }
        ranks
    }

    /// The worker that a clue is about. `None` for the wrapper itself.
    fn key_of(
        &self,
        log: &LogScan,
        clue: &Clue,
        ranks: &BTreeMap<u32, RankId>,
    ) -> Option<WorkerKey> {
        let pid = pid_of(log, clue);
        if let Some(rank) = clue.subject.rank.or_else(|| ranks.get(&pid?).copied()) {
            return Some(WorkerKey::Rank(rank));
        }
        pid.filter(|pid| Some(*pid) != self.pid()).map(WorkerKey::Pid)
    }

    fn pid(&self) -> Option<u32> {
        self.event_scan.clues.first()?.subject.pid
    }

    /// The position among the wrapper's devices of the device that a fact names.
    fn device_position(&self, fact: &Fact) -> Option<usize> {
        let devices = &self.member.physical_device_ids;
        match *fact {
            Fact::Device(id) => devices.iter().position(|own| *own == id),
            Fact::LocalRank(id) | Fact::UserDevice(id) => {
                Some(id as usize).filter(|position| *position < devices.len())
            }
            _ => None,
        }
    }

    fn rank_at(&self, position: usize) -> RankId {
        RankId(self.member.first_worker_rank.saturating_add(position as u32))
    }

    /// A rank's device, if every wrapper of the job has started one worker on each device.
    fn planned_device(&self, rank: RankId) -> Option<PhysicalDeviceId> {
        let position = rank.0.checked_sub(self.member.first_worker_rank)?;
        self.member.physical_device_ids.get(position as usize).copied()
    }

    fn own_event_scan(&self, has_failed_worker: bool) -> LogScan {
        let mut scan = self.event_scan.clone();
        scan.clues.retain(|clue| match clue.fact {
            Fact::Device(_) => false,
            // The wrapper has only passed on its worker's failure.
            Fact::FailedFirst(Exit::Code(_)) => !has_failed_worker,
            _ => true,
        });
        for clue in &mut scan.clues {
            clue.subject.rank = None;
        }
        scan
    }

    /// What the events say about a worker: its server, its device, and how it ended.
    fn worker_event_scan(&self, key: WorkerKey, logs: &[LogScan], is_as_planned: bool) -> LogScan {
        let clues = || logs.iter().flat_map(|log| &log.clues);
        let subject = match key {
            WorkerKey::Rank(rank) => {
                // A launcher's line names the worker itself. Other lines may be from its children.
                let reported = clues().filter(|clue| matches!(clue.fact, Fact::LocalRank(_)));
                let pid = reported.chain(clues()).find_map(|clue| clue.subject.pid);
                Subject { rank: Some(rank), pid }
            }
            WorkerKey::Pid(pid) => Subject { rank: None, pid: Some(pid) },
        };
        let physical = clues().filter(|clue| matches!(clue.fact, Fact::Device(_)));
        let position = physical.chain(clues()).find_map(|clue| self.device_position(&clue.fact));
        let mut device = position.map(|position| self.member.physical_device_ids[position]);
        // If the stacks could not tell a worker's device, the plan cannot either.
        let has_stack = clues().any(|clue| matches!(clue.fact, Fact::HangSuspect { .. }));
        if self.member.is_wrapper && is_as_planned && !has_stack {
            device = device.or_else(|| self.planned_device(subject.rank?));
        }
        let mut scan = without_clues(self.event_scan);
        for clue in &self.event_scan.clues {
            match (&clue.fact, subject.rank) {
                (Fact::Server(_) | Fact::Instance(_), _) => {
                    scan.clues.push(Clue::bare(subject, clue.fact.clone()));
                }
                (Fact::Stopped, Some(rank)) => {
                    let text = format!("rank {rank} was stopped");
                    scan.clues.push(Clue { text, ..Clue::bare(subject, Fact::Stopped) });
                }
                // A wrapper succeeds only if all its workers have.
                (Fact::Exited(exit @ Exit::Code(0)), Some(rank)) => {
                    let text = format!("rank {rank} {exit}");
                    scan.clues.push(Clue { text, ..Clue::bare(subject, clue.fact.clone()) });
                }
                _ => {}
            }
        }
        scan.clues.extend(device.map(|id| Clue::bare(subject, Fact::Device(id))));
        scan
    }
}

fn pid_of(log: &LogScan, clue: &Clue) -> Option<u32> {
    plog_pid(&log.path).or(clue.subject.pid)
}

fn without_clues(log: &LogScan) -> LogScan {
    LogScan { path: log.path.clone(), host: log.host.clone(), clues: Vec::new(), ..*log }
}

fn shows_failure(log: &LogScan) -> bool {
    log.clues.iter().any(|clue| match &clue.fact {
        Fact::FailedFirst(_) => true,
        Fact::Sign(sign) => !sign.kind.is_victim() && !sign.is_superseded,
        _ => false,
    })
}
