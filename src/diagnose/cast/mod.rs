//! The processes of a job's last attempt, put together from the clues of all logs.

mod attempts;
mod file_names;
mod gather;
mod peers;
mod plea;
mod ranks;

use foldhash::HashMap;
use itertools::Itertools;

pub(super) use self::plea::OwnError;
use super::seats::Seats;
use crate::event::{Clue, Exit, Fact, FaultKind, LogScan, Participant, PeerFault, Stamp};
use crate::table::{PhysicalDeviceId, RankId, RoleInstance};

/// A clue, and the log that has it.
#[derive(Clone, Copy)]
pub(super) struct Cited<'a> {
    pub log: &'a LogScan,
    pub clue: &'a Clue,
}

/// One process.
#[derive(Default)]
pub(super) struct LoggedProcess<'a> {
    pub rank: Option<RankId>,
    pub server: Option<String>,
    pub device: Option<PhysicalDeviceId>,
    pub pid: Option<u32>,
    pub clues: Vec<Cited<'a>>,
    /// None, if it is only known from the table or from what others say.
    logs: Vec<&'a LogScan>,
    /// Known from the name of its log of CANN's.
    started: Option<Stamp>,
    /// Its own account of how it ended.
    pub plea: Option<OwnError<'a>>,
}

/// What one process says of another. Both are positions in the cast.
#[derive(Clone, Copy)]
pub(super) struct Accusation<'a> {
    pub by: usize,
    pub of: usize,
    pub charge: PeerFault,
    pub cited: Cited<'a>,
}

pub(super) struct Processes<'a> {
    pub actors: Vec<LoggedProcess<'a>>,
    pub accusations: Vec<Accusation<'a>>,
    /// The job's ranks, as far as a table or a communicator tells.
    pub size: usize,
    /// How many processes of earlier attempts were left out.
    pub superseded: usize,
    /// Each server's clock at one and the same instant.
    clocks: HashMap<String, Stamp>,
}

impl<'a> Processes<'a> {
    pub fn assemble(logs: &[&'a LogScan], seats: &Seats) -> Self {
        let mut actors = gather::actors(logs, seats);
        let size = ranks::assign(&mut actors, seats);
        let (mut actors, superseded) = attempts::keep_last(actors);
        for actor in &mut actors {
            actor.plea = OwnError::of(actor);
        }
        let accusations = peers::resolve(&mut actors, seats, size);
        Self { clocks: clocks(&actors), actors, accusations, size, superseded }
    }

    pub fn those(&self, is_meant: impl Fn(&LoggedProcess<'a>) -> bool) -> Vec<usize> {
        (0..self.actors.len()).filter(|index| is_meant(&self.actors[*index])).collect()
    }

    pub fn charged(&self, charge: PeerFault) -> impl Iterator<Item = &Accusation<'a>> {
        self.accusations.iter().filter(move |accusation| accusation.charge == charge)
    }

    /// Whether the times of these processes can be compared.
    pub fn have_one_clock(&self, actors: &[usize]) -> bool {
        let server_of = |index: &usize| self.actors[*index].server.as_ref();
        let is_aligned = |index| server_of(index).is_some_and(|id| self.clocks.contains_key(id));
        actors.iter().all(is_aligned) || actors.iter().map(server_of).all_equal()
    }

    /// A time of this process's, by the common clock if there is one.
    pub fn aligned(&self, actor: usize, at: Stamp) -> Stamp {
        let server = self.actors[actor].server.as_ref();
        at - server.and_then(|id| self.clocks.get(id)).unwrap_or(&0)
    }
}

/// The pid in the name of one of CANN's logs.
pub(crate) fn plog_pid(path: &str) -> Option<u32> {
    file_names::plog(path).map(|(pid, _)| pid)
}

fn clocks(actors: &[LoggedProcess]) -> HashMap<String, Stamp> {
    let mut stamps = HashMap::<&String, Vec<Stamp>>::default();
    for actor in actors {
        let ends = actor.clues.iter().filter(|cited| cited.clue.fact == Fact::SetUp);
        if let (Some(server), Some(at)) = (&actor.server, ends.filter_map(|end| end.clue.at).min())
        {
            stamps.entry(server).or_default().push(at);
        }
    }
    let medians = stamps.into_iter().filter_map(|(id, stamps)| Some((id.clone(), median(stamps)?)));
    medians.collect()
}

/// From each waiting process to the one that it waits for.
pub(super) fn waits<'c, 'a>(cast: &'c Processes<'a>) -> HashMap<usize, &'c Accusation<'a>> {
    let mut waits = HashMap::default();
    for charge in cast.charged(PeerFault::Awaited).chain(cast.charged(PeerFault::Unreachable)) {
        waits.entry(charge.by).or_insert(charge);
    }
    waits
}

pub(super) fn median(mut values: Vec<Stamp>) -> Option<Stamp> {
    values.sort_unstable();
    values.get(values.len().saturating_sub(1) / 2).copied()
}

impl<'a> LoggedProcess<'a> {
    pub fn has_log(&self) -> bool {
        !self.logs.is_empty()
    }

    /// In a job of ours, the positions of its server and of itself there.
    pub fn owner(&self) -> Option<(usize, usize)> {
        self.logs.iter().find_map(|log| log.owner)
    }

    /// Then the order of the exits is known across servers.
    pub fn is_in_job_of_ours(&self) -> bool {
        self.owner().is_some()
    }

    /// The first clue of which `pick` makes something.
    pub fn find<T>(&self, pick: impl Fn(&'a Fact) -> Option<T>) -> Option<(T, Cited<'a>)> {
        self.clues.iter().find_map(|cited| Some((pick(&cited.clue.fact)?, *cited)))
    }

    pub fn fact<T>(&self, pick: impl Fn(&'a Fact) -> Option<T>) -> Option<T> {
        self.find(pick).map(|(value, _)| value)
    }

    pub fn kind(&self) -> Option<FaultKind> {
        self.plea.map(|plea| plea.sign.kind)
    }

    pub fn has_timed_out(&self) -> bool {
        let signs = self.clues.iter().filter_map(|cited| cited.clue.sign());
        signs.into_iter().any(|sign| sign.kind.is_time_out() && !sign.is_outlived)
    }

    pub fn first_failure(&self) -> Option<(Exit, Cited<'a>)> {
        self.find(|fact| if let Fact::FailedFirst(exit) = fact { Some(*exit) } else { None })
    }

    pub fn was_stopped(&self) -> bool {
        self.clues.iter().any(|cited| cited.clue.fact == Fact::Stopped)
    }

    /// Whether it has a log, and no word there of why it ended.
    pub fn is_silent(&self) -> bool {
        self.has_log() && self.plea.is_none_or(|plea| plea.sign.name == "stopped")
    }

    pub fn last_stamp(&self) -> Option<Stamp> {
        let of_logs = self.logs.iter().filter(|log| file_names::plog(&log.path).is_some());
        let of_clues = self.clues.iter().filter_map(|cited| cited.clue.at);
        of_logs.filter_map(|log| log.last_stamp).chain(of_clues).max()
    }

    pub fn participant(&self) -> Participant {
        let host =
            self.fact(|fact| if let Fact::HostName(name) = fact { Some(name) } else { None });
        let login = self.logs.iter().find_map(|log| log.host.as_ref());
        let server = self.server.as_ref().or(host).or(login).cloned();
        Participant {
            rank: self.rank,
            instance: self.instance(),
            server,
            device: self.device,
            pid: self.pid,
        }
    }

    pub fn instance(&self) -> Option<RoleInstance> {
        let told = self.fact(|fact| {
            if let Fact::Instance(instance) = fact { Some(instance.clone()) } else { None }
        });
        told.or_else(|| self.logs.iter().find_map(|log| Some(file_names::of_role(&log.path)?.0)))
    }

    fn user_device(&self) -> Option<u32> {
        self.fact(|fact| if let Fact::UserDevice(id) = fact { Some(*id) } else { None })
    }

    /// The communicators that it is a member of: name, own rank and size.
    fn groups(&self) -> impl Iterator<Item = (&'a str, u32, u32)> {
        self.clues.iter().filter_map(|cited| match &cited.clue.fact {
            Fact::Member { group, rank, size } => Some((group.as_str(), *rank, *size)),
            _ => None,
        })
    }

    fn absorb(&mut self, other: Self) {
        self.rank = self.rank.or(other.rank);
        self.server = self.server.take().or(other.server);
        self.device = self.device.or(other.device);
        self.pid = self.pid.or(other.pid);
        self.started = self.started.into_iter().chain(other.started).min();
        self.clues.extend(other.clues);
        self.logs.extend(other.logs);
    }
}
