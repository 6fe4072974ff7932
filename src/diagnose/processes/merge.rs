//! Merges the parts of logs that one process wrote. Containers repeat pids, so a pid is not enough.

use std::collections::BTreeMap;

use foldhash::HashMap;
use itertools::Itertools;

use super::file_names::{self, is_run_log};
use super::{ClueRef, LoggedProcess};
use crate::diagnose::rank_map::RankMap;
use crate::event::{Clue, Fact, LogScan};
use crate::table::PhysicalDeviceId;

/// For each folder, the server whose logs are in it, or `None` if it has logs of several servers.
struct FolderServers(HashMap<String, Option<String>>);

/// The processes found so far, and their positions by each key.
#[derive(Default)]
struct Merger<'a> {
    processes: Vec<LoggedProcess<'a>>,
    by_owner: HashMap<(usize, usize), usize>,
    by_pid: HashMap<u32, Vec<usize>>,
    by_server_and_pid: HashMap<(String, u32), usize>,
}

pub(super) fn processes_in<'a>(logs: &[&'a LogScan], rank_map: &RankMap) -> Vec<LoggedProcess<'a>> {
    let mut pieces: Vec<LoggedProcess> =
        logs.iter().flat_map(|log| pieces_of(log, rank_map)).collect();
    let folder_servers = FolderServers::of(&pieces);
    // The pieces that name their server and rank come first, so that the others can join them.
    pieces.sort_by_key(|piece| (piece.server.is_none(), piece.rank.is_none()));
    let mut merger = Merger::default();
    for mut piece in pieces {
        if piece.server.is_none() {
            piece.server = folder_servers.server_of(piece.logs[0], rank_map);
        }
        merger.add(piece);
    }
    merger.processes
}

/// Splits a log into one piece for each process that wrote in it, or that it mentions.
fn pieces_of<'a>(log: &'a LogScan, rank_map: &RankMap) -> Vec<LoggedProcess<'a>> {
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
            Fact::Server(name) if piece.server.is_none() => {
                piece.server = Some(rank_map.server_id(name))
            }
            Fact::Device(id) => piece.device = piece.device.or(Some(*id)),
            _ => {}
        }
        piece.clues.push(ClueRef { log, clue });
    }
    if log.owner.is_some() && !log.clues.iter().filter_map(device_in).all_equal() {
        // The process has several devices, and it is not known which of them matters.
        pieces.entry((None, None)).or_default().device = None;
    }
    if pieces.is_empty() && (plog.is_some() || file_names::numbered(&log.path).is_some()) {
        pieces.entry((None, None)).or_default().pid = plog.map(|(pid, _)| pid);
    }
    let started = plog.and_then(|(_, started)| started);
    pieces.into_values().map(|piece| LoggedProcess { logs: vec![log], started, ..piece }).collect()
}

fn device_in(clue: &Clue) -> Option<PhysicalDeviceId> {
    if let Fact::Device(id) = clue.fact { Some(id) } else { None }
}

impl FolderServers {
    fn of(pieces: &[LoggedProcess]) -> Self {
        let mut servers = HashMap::<String, Option<String>>::default();
        for piece in pieces.iter().filter(|piece| piece.logs[0].owner.is_none()) {
            let Some(server) = &piece.server else { continue };
            for folder in file_names::folders(&piece.logs[0].label()) {
                let known = servers.entry(folder.into()).or_insert_with(|| Some(server.clone()));
                if known.as_ref() != Some(server) {
                    *known = None;
                }
            }
        }
        Self(servers)
    }

    fn server_of(&self, log: &LogScan, rank_map: &RankMap) -> Option<String> {
        let label = log.label();
        let named = folder_names(&label).find_map(|name| rank_map.server_of_folder(name));
        let nearest = || file_names::folders(&label).find_map(|folder| self.0.get(folder))?.clone();
        named.cloned().or_else(nearest)
    }
}

impl<'a> Merger<'a> {
    fn add(&mut self, piece: LoggedProcess<'a>) {
        let owner = piece.logs[0].owner;
        let pid = piece.pid;
        let known = match owner {
            Some(owner) => self.by_owner.get(&owner).copied(),
            None => self.find_by_pid(&piece),
        };
        let position = known.unwrap_or(self.processes.len());
        match known {
            Some(position) => self.processes[position].merge(piece),
            None => self.processes.push(piece),
        }
        if let Some(owner) = owner {
            self.by_owner.insert(owner, position);
        }
        let Some(pid) = pid else { return };
        if known.is_none() {
            self.by_pid.entry(pid).or_default().push(position);
        }
        if let Some(server) = &self.processes[position].server {
            self.by_server_and_pid.insert((server.clone(), pid), position);
        }
    }

    /// Finds the process with the piece's pid. Among several, the most similar log path wins.
    fn find_by_pid(&self, piece: &LoggedProcess) -> Option<usize> {
        let pid = piece.pid?;
        if let Some(server) = &piece.server {
            let position = *self.by_server_and_pid.get(&(server.clone(), pid))?;
            return may_be_same(&self.processes[position], piece).then_some(position);
        }
        let label = piece.logs[0].label();
        let folders: Vec<&str> = folder_names(&label).collect();
        let same_pid = self.by_pid.get(&pid)?.iter().copied();
        let candidates = same_pid.filter(|position| may_be_same(&self.processes[*position], piece));
        let most_similar = candidates.max_set_by_key(|position| {
            let other = self.processes[*position].logs[0].label();
            folder_names(&other).filter(|name| folders.contains(name)).count()
        });
        most_similar.into_iter().exactly_one().ok()
    }
}

fn may_be_same(process: &LoggedProcess, piece: &LoggedProcess) -> bool {
    let log = piece.logs[0];
    let is_other_rank = process.rank.zip(piece.rank).is_some_and(|(one, other)| one != other);
    // A container that is started again has the same pids, and its logs begin long after.
    let is_other_time = piece.server.is_some()
        && is_run_log(&log.path)
        && process.logs.iter().any(|own| is_run_log(&own.path))
        && process.is_set_up()
        && piece.is_set_up()
        && (process.last_stamp() < piece.started || piece.last_stamp() < process.started);
    // One process writes on one host, and in one folder for each type of log.
    let is_other_folder = process.logs.iter().any(|own| {
        (own.host != log.host && own.owner.is_none())
            || (log_type(&own.path) == log_type(&log.path)
                && folder(&own.path) != folder(&log.path))
    });
    !is_other_rank && !is_other_time && !is_other_folder
}

/// The names of the folders and of the host in a log's label, the nearest first.
fn folder_names(label: &str) -> impl Iterator<Item = &str> {
    label.rsplit(['/', ':']).skip(1)
}

fn folder(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// The two folders above a CANN log, such as `run/plog`, or the file's name for any other log.
fn log_type(path: &str) -> Vec<&str> {
    let parts = path.rsplit('/');
    if file_names::is_plog(path) {
        parts.skip(1).take(2).collect()
    } else {
        parts.take(1).collect()
    }
}
