//! Joins the parts of logs that one process wrote. Containers repeat pids, so a pid is not enough.

use std::collections::BTreeMap;

use foldhash::HashMap;
use itertools::Itertools;

use super::{Cited, LoggedProcess, file_names};
use crate::diagnose::seats::Seats;
use crate::event::{Fact, LogScan};

/// For each folder, the server whose logs lie in it. With several, it is `None`.
struct Territories(HashMap<String, Option<String>>);

#[derive(Default)]
struct Gathering<'a> {
    actors: Vec<LoggedProcess<'a>>,
    by_owner: HashMap<(usize, usize), usize>,
    by_pid: HashMap<u32, Vec<usize>>,
    by_server_and_pid: HashMap<(String, u32), usize>,
}

pub(super) fn actors<'a>(logs: &[&'a LogScan], seats: &Seats) -> Vec<LoggedProcess<'a>> {
    let mut pieces: Vec<LoggedProcess> =
        logs.iter().flat_map(|log| pieces_of(log, seats)).collect();
    let territories = Territories::of(&pieces);
    // Those that say where they are come first, for the others to join.
    pieces.sort_by_key(|piece| (piece.server.is_none(), piece.rank.is_none()));
    let mut gathering = Gathering::default();
    for mut piece in pieces {
        if piece.server.is_none() {
            piece.server = territories.server_of(piece.logs[0], seats);
        }
        gathering.add(piece);
    }
    gathering.actors
}

/// One for each process that wrote in the log, or that it tells of.
fn pieces_of<'a>(log: &'a LogScan, seats: &Seats) -> Vec<LoggedProcess<'a>> {
    let plog = file_names::plog(&log.path);
    let mut pieces = BTreeMap::<_, LoggedProcess>::new();
    for clue in &log.clues {
        let pid = plog.map(|(pid, _)| pid).or(clue.subject.pid);
        let key = match (log.owner, pid) {
            (Some(_), _) => (None, None),
            (None, Some(pid)) => (Some(pid), None),
            (None, None) => (None, clue.subject.rank),
        };
        let piece = pieces.entry(key).or_default();
        piece.pid = piece.pid.or(pid);
        piece.rank = piece.rank.or(clue.subject.rank);
        match &clue.fact {
            Fact::Server(name) if piece.server.is_none() => piece.server = Some(seats.id_of(name)),
            Fact::Device(id) => piece.device = piece.device.or(Some(*id)),
            _ => {}
        }
        piece.clues.push(Cited { log, clue });
    }
    if pieces.is_empty() && (plog.is_some() || file_names::numbered(&log.path).is_some()) {
        pieces.entry((None, None)).or_default().pid = plog.map(|(pid, _)| pid);
    }
    let started = plog.and_then(|(_, started)| started);
    pieces.into_values().map(|piece| LoggedProcess { logs: vec![log], started, ..piece }).collect()
}

impl Territories {
    fn of(pieces: &[LoggedProcess]) -> Self {
        let mut servers = HashMap::<String, Option<String>>::default();
        for piece in pieces.iter().filter(|piece| piece.logs[0].owner.is_none()) {
            let Some(server) = &piece.server else { continue };
            for folder in file_names::folders(&piece.logs[0].label()) {
                let holder =
                    servers.entry(folder.to_owned()).or_insert_with(|| Some(server.clone()));
                holder.take_if(|holder| holder != server);
            }
        }
        Self(servers)
    }

    fn server_of(&self, log: &LogScan, seats: &Seats) -> Option<String> {
        let label = log.label();
        let named = label.rsplit(['/', ':']).skip(1).find_map(|folder| seats.server_named(folder));
        let nearest = || file_names::folders(&label).find_map(|folder| self.0.get(folder))?.clone();
        named.map(str::to_owned).or_else(nearest)
    }
}

impl<'a> Gathering<'a> {
    fn add(&mut self, piece: LoggedProcess<'a>) {
        let (owner, pid) = (piece.logs[0].owner, piece.pid);
        let known = match owner {
            Some(owner) => self.by_owner.get(&owner).copied(),
            None => self.namesake(&piece),
        };
        let position = known.unwrap_or(self.actors.len());
        match known {
            Some(position) => self.actors[position].absorb(piece),
            None => self.actors.push(piece),
        }
        self.by_owner.extend(owner.map(|owner| (owner, position)));
        let Some(pid) = pid else { return };
        if known.is_none() {
            self.by_pid.entry(pid).or_default().push(position);
        }
        if let Some(server) = &self.actors[position].server {
            self.by_server_and_pid.insert((server.clone(), pid), position);
        }
    }

    /// Of the processes with its pid, the one whose logs' paths are most like its own.
    fn namesake(&self, piece: &LoggedProcess) -> Option<usize> {
        let pid = piece.pid?;
        if let Some(server) = &piece.server {
            let position = *self.by_server_and_pid.get(&(server.clone(), pid))?;
            return Some(position).filter(|position| may_be(&self.actors[*position], piece));
        }
        let label = piece.logs[0].label();
        let folders: Vec<&str> = label.rsplit(['/', ':']).skip(1).collect();
        let likeness = |position: &usize| {
            let theirs = self.actors[*position].logs[0].label();
            theirs.rsplit(['/', ':']).skip(1).filter(|folder| folders.contains(folder)).count()
        };
        let namesakes = self.by_pid.get(&pid)?.iter().copied();
        let candidates = namesakes.filter(|position| may_be(&self.actors[*position], piece));
        match candidates.max_set_by_key(likeness)[..] {
            [only] => Some(only),
            _ => None,
        }
    }
}

fn may_be(actor: &LoggedProcess, piece: &LoggedProcess) -> bool {
    let log = piece.logs[0];
    let is_other_rank = actor.rank.zip(piece.rank).is_some_and(|(one, other)| one != other);
    // A container that is started again has the same pids, and its logs begin long after.
    let is_other_time = piece.server.is_some()
        && is_run_log(log)
        && actor.logs.iter().any(|own| is_run_log(own))
        && [actor, piece]
            .iter()
            .all(|each| each.clues.iter().any(|cited| cited.clue.fact == Fact::SetUp))
        && (actor.last_stamp() < piece.started || piece.last_stamp() < actor.started);
    // One process has one folder of each sort.
    let is_other_folder = actor.logs.iter().any(|own| {
        let (ours, theirs) = (sort_of(&own.path), sort_of(&log.path));
        own.host != log.host && own.owner.is_none()
            || (ours == theirs && folder(&own.path) != folder(&log.path))
    });
    !is_other_rank && !is_other_time && !is_other_folder
}

fn is_run_log(log: &LogScan) -> bool {
    log.path.contains("run/plog/")
}

fn folder(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// `run/plog` for a log of CANN's, and else the file's name.
fn sort_of(path: &str) -> Vec<&str> {
    let parts = path.rsplit('/');
    if file_names::plog(path).is_some() {
        parts.skip(1).take(2).collect()
    } else {
        parts.take(1).collect()
    }
}
