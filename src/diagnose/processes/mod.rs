//! The processes of a job's last attempt, put together from the clues of all logs.

mod attempts;
mod file_names;
mod merge;
mod own_error;
mod peers;
mod ranks;

use std::ops::Index;

use foldhash::HashMap;
use itertools::Itertools;

use self::own_error::OwnError;
use super::rank_map::RankMap;
use crate::event::{Clue, Exit, Fact, FaultKind, LogScan, Participant, PeerFault, Sign, Stamp};
use crate::table::{PhysicalDeviceId, RankId, RoleInstance};

pub(super) const MINUTE: Stamp = 60_000_000;

/// A clue, and the log that has it.
#[derive(Clone, Copy)]
pub(super) struct ClueRef<'a> {
    pub log: &'a LogScan,
    pub clue: &'a Clue,
}

impl ClueRef<'_> {
    /// Orders the clues of one log.
    pub fn position(&self) -> u64 {
        self.clue.sign().and_then(|sign| sign.position).or(self.clue.line).unwrap_or(0)
    }
}

/// What the logs say about one process.
#[derive(Default)]
pub(super) struct LoggedProcess<'a> {
    pub rank: Option<RankId>,
    pub server: Option<String>,
    /// The error with which the process ended, as its own logs give it.
    pub error: Option<OwnError<'a>>,
    /// The error lines with which its logs end. They count only if nothing else explains a failure.
    pub vague_error: Option<OwnError<'a>>,
    device: Option<PhysicalDeviceId>,
    pid: Option<u32>,
    clues: Vec<ClueRef<'a>>,
    /// Empty if the process is known only from the table, or from what other processes say.
    logs: Vec<&'a LogScan>,
    /// The time in the name of the process's CANN log.
    started: Option<Stamp>,
}

/// What one process says about another. Both are indices into [`Processes`].
#[derive(Clone, Copy)]
pub(super) struct PeerReport<'a> {
    pub reporter: usize,
    pub peer: usize,
    pub fault: PeerFault,
    pub source: ClueRef<'a>,
}

/// A value that was taken from a clue of the process at `index`.
pub(super) struct Found<'a, T> {
    pub index: usize,
    pub value: T,
    pub source: ClueRef<'a>,
}

/// A process's place in one communicator.
struct Membership<'a> {
    group: &'a str,
    rank: u32,
    size: u32,
}

pub(super) struct Processes<'a> {
    pub all: Vec<LoggedProcess<'a>>,
    pub reports: Vec<PeerReport<'a>>,
    /// The number of the job's ranks, as far as a table or a communicator tells.
    pub job_size: usize,
    /// How many processes of earlier attempts were left out.
    pub superseded: usize,
    /// What each server's clock showed at one and the same instant.
    clocks: HashMap<String, Stamp>,
}

impl<'a> Index<usize> for Processes<'a> {
    type Output = LoggedProcess<'a>;

    fn index(&self, index: usize) -> &Self::Output {
        &self.all[index]
    }
}

impl<'a> Processes<'a> {
    pub fn from_logs(logs: &[&'a LogScan], rank_map: &RankMap) -> Self {
        let mut all = merge::processes_in(logs, rank_map);
        let job_size = ranks::assign(&mut all, rank_map);
        let (mut all, superseded) = attempts::keep_last(all);
        for process in &mut all {
            process.error = OwnError::of(process);
            process.vague_error = OwnError::vague(process);
        }
        let reports = peers::resolve(&mut all, rank_map, job_size);
        Self { clocks: clocks(&all), all, reports, job_size, superseded }
    }

    /// The indices of the processes for which `is_wanted` holds.
    pub fn select(&self, is_wanted: impl Fn(&LoggedProcess<'a>) -> bool) -> Vec<usize> {
        self.all.iter().positions(is_wanted).collect()
    }

    pub fn ranks_with_logs(&self) -> Vec<usize> {
        self.select(|process| process.rank.is_some() && process.has_log())
    }

    /// The number of processes whose rank is known.
    pub fn rank_count(&self) -> usize {
        self.all.iter().filter(|process| process.rank.is_some()).count()
    }

    /// For each process, the first of its facts for which `pick` returns a value.
    pub fn find_all<T>(&self, pick: impl Fn(&'a Fact) -> Option<T>) -> Vec<Found<'a, T>> {
        let found = self.all.iter().enumerate().filter_map(|(index, process)| {
            process.find(&pick).map(|(value, source)| Found { index, value, source })
        });
        found.collect()
    }

    pub fn reports_of(&self, fault: PeerFault) -> impl Iterator<Item = PeerReport<'a>> {
        self.reports.iter().copied().filter(move |report| report.fault == fault)
    }

    /// For each waiting process, its report of the process that it waits for.
    pub fn waits(&self) -> HashMap<usize, PeerReport<'a>> {
        let mut waits = HashMap::default();
        for fault in [PeerFault::Awaited, PeerFault::Unreachable] {
            for report in self.reports_of(fault) {
                waits.entry(report.reporter).or_insert(report);
            }
        }
        waits
    }

    /// Whether the times of these processes can be compared.
    pub fn have_one_clock(&self, indices: &[usize]) -> bool {
        let mut servers = indices.iter().map(|index| self[*index].server.as_ref());
        servers.clone().all_equal()
            || servers.all(|id| id.is_some_and(|id| self.clocks.contains_key(id)))
    }

    /// Converts a time in a process's log to the common clock, if there is one.
    pub fn aligned(&self, index: usize, at: Stamp) -> Stamp {
        at - self[index].server.as_ref().and_then(|id| self.clocks.get(id)).unwrap_or(&0)
    }
}

/// The pid in the name of a CANN log.
pub(crate) fn plog_pid(path: &str) -> Option<u32> {
    file_names::plog(path).map(|(pid, _)| pid)
}

/// When HCCL's first set-up ended on each server. It ends at about the same instant on all servers.
fn clocks(processes: &[LoggedProcess]) -> HashMap<String, Stamp> {
    let mut stamps = HashMap::<&String, Vec<Stamp>>::default();
    for process in processes {
        let Some(server) = &process.server else { continue };
        let set_ups = process.clues.iter().filter(|source| source.clue.fact == Fact::SetUp);
        stamps.entry(server).or_default().extend(set_ups.filter_map(|own| own.clue.at).min());
    }
    stamps.into_iter().filter_map(|(id, stamps)| Some((id.clone(), median(stamps)?))).collect()
}

pub(super) fn median(mut values: Vec<Stamp>) -> Option<Stamp> {
    values.sort_unstable();
    values.get(values.len().saturating_sub(1) / 2).copied()
}

impl<'a> LoggedProcess<'a> {
    pub fn has_log(&self) -> bool {
        !self.logs.is_empty()
    }

    /// The positions of the server, and of the process on it, if ranktable launched the job.
    pub fn owner(&self) -> Option<(usize, usize)> {
        self.logs.iter().find_map(|log| log.owner)
    }

    /// Whether ranktable launched the process. Then the order of the exits is known across servers.
    pub fn is_launched_by_us(&self) -> bool {
        self.owner().is_some()
    }

    /// The first clue for which `pick` returns a value.
    fn find<T>(&self, pick: impl Fn(&'a Fact) -> Option<T>) -> Option<(T, ClueRef<'a>)> {
        self.clues.iter().find_map(|source| Some((pick(&source.clue.fact)?, *source)))
    }

    pub fn fact<T>(&self, pick: impl Fn(&'a Fact) -> Option<T>) -> Option<T> {
        self.find(pick).map(|(value, _)| value)
    }

    pub fn clue(&self, fact: &Fact) -> Option<ClueRef<'a>> {
        self.clues.iter().copied().find(|source| source.clue.fact == *fact)
    }

    pub fn signs(&self) -> impl Iterator<Item = (&'a Sign, ClueRef<'a>)> {
        self.clues.iter().filter_map(|source| Some((source.clue.sign()?, *source)))
    }

    pub fn kind(&self) -> Option<FaultKind> {
        self.error.map(|error| error.sign.kind)
    }

    pub fn has_failed(&self) -> bool {
        self.error.is_some() || self.first_failure().is_some()
    }

    pub fn has_timed_out(&self) -> bool {
        self.signs().any(|(sign, _)| sign.kind.is_time_out() && !sign.is_superseded)
    }

    /// How the process ended, if it was the first failure that its launcher saw.
    pub fn first_failure(&self) -> Option<(Exit, ClueRef<'a>)> {
        self.find(|fact| if let Fact::FailedFirst(exit) = fact { Some(*exit) } else { None })
    }

    pub fn was_stopped(&self) -> bool {
        self.clue(&Fact::Stopped).is_some()
    }

    pub fn is_set_up(&self) -> bool {
        self.clue(&Fact::SetUp).is_some()
    }

    /// Whether the process has a log, and the log does not say why the process ended.
    pub fn is_silent(&self) -> bool {
        self.has_log() && self.error.is_none()
    }

    pub fn quiet_seconds(&self) -> Option<(f64, ClueRef<'a>)> {
        self.find(|fact| if let Fact::Quiet(seconds) = fact { Some(*seconds) } else { None })
    }

    pub fn failed_in(&self) -> Option<&'a String> {
        self.fact(|fact| if let Fact::FailedIn(group) = fact { Some(group) } else { None })
    }

    pub fn tag(&self) -> Option<&'a String> {
        self.fact(|fact| if let Fact::Tag(tag) = fact { Some(tag) } else { None })
    }

    pub fn last_stamp(&self) -> Option<Stamp> {
        let cann_logs = self.logs.iter().filter(|log| file_names::is_plog(&log.path));
        let clue_stamps = self.clues.iter().filter_map(|source| source.clue.at);
        cann_logs.filter_map(|log| log.last_stamp).chain(clue_stamps).max()
    }

    pub fn participant(&self) -> Participant {
        let host = self.fact(|fact| if let Fact::HostName(own) = fact { Some(own) } else { None });
        let login = self.logs.iter().find_map(|log| log.host.as_ref());
        let server = self.server.as_ref().or(host).or(login).cloned();
        let instance = self.instance();
        let left_early = super::recorded_exits::has_left(self);
        Participant {
            rank: self.rank,
            instance,
            server,
            device: self.device,
            pid: self.pid,
            left_early,
        }
    }

    pub fn instance(&self) -> Option<RoleInstance> {
        let own = self.fact(|fact| if let Fact::Instance(own) = fact { Some(own) } else { None });
        let mut in_paths = self.logs.iter().filter_map(|log| file_names::role_log(&log.path));
        own.cloned().or_else(|| Some(in_paths.next()?.0))
    }

    fn user_device(&self) -> Option<u32> {
        self.fact(|fact| if let Fact::UserDevice(id) = fact { Some(*id) } else { None })
    }

    fn memberships(&self) -> impl Iterator<Item = Membership<'a>> {
        self.clues.iter().filter_map(|source| match source.clue.fact {
            Fact::Member { ref group, rank, size } => Some(Membership { group, rank, size }),
            _ => None,
        })
    }

    fn is_in_communicator(&self) -> bool {
        self.memberships().next().is_some()
    }

    fn merge(&mut self, other: Self) {
        self.rank = self.rank.or(other.rank);
        self.server = self.server.take().or(other.server);
        self.device = self.device.or(other.device);
        self.pid = self.pid.or(other.pid);
        self.started = self.started.into_iter().chain(other.started).min();
        self.clues.extend(other.clues);
        self.logs.extend(other.logs);
    }
}
