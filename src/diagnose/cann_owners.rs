//! Checks that each CANN log belongs to the server that took it. A server takes the logs that have
//! its pids in their names, but containers repeat pids, and the folder may be on a shared disk.

use std::collections::{BTreeMap, BTreeSet};
use std::ptr::from_ref;

use foldhash::HashSet;
use itertools::Itertools;

use super::processes::plog_pid;
use super::scan::stamp_of;
use crate::event::{Fact, LogScan, Roster, Stamp};

/// Two files that are made within this many microseconds may be from one start of a process.
const ONE_START: Stamp = 1_000_000;
/// A position that no server has.
const NO_SERVER: usize = usize::MAX;

#[derive(Clone, Copy, PartialEq)]
enum Writer {
    Owner,
    Other,
    Unknown,
}

/// Takes the CANN logs that their owners did not write out of `logs`. Returns those whose writer
/// cannot be told, each as a process of its own, so that their errors blame no wrong rank.
pub(super) fn disown(logs: &mut Vec<&LogScan>, rosters: &BTreeMap<usize, Roster>) -> Vec<LogScan> {
    let keyed = logs.iter().filter_map(|log| Some(((log.owner?, plog_pid(&log.path)?), *log)));
    let mut removed = HashSet::default();
    let mut unowned = BTreeMap::new();
    for ((owner, _), files) in keyed.into_group_map() {
        let writers = named_writers(&files, owner, rosters);
        if !writers.contains(&Writer::Other) {
            continue;
        }
        for (log, named) in files.iter().zip(&writers) {
            let mut writer = *named;
            if writer == Writer::Unknown {
                writer = writer_by_time(log, &files, &writers);
            }
            if writer != Writer::Owner {
                removed.insert(from_ref(*log));
            }
            if writer == Writer::Unknown {
                unowned.insert(&log.path, *log);
            }
        }
    }
    logs.retain(|log| !removed.contains(&from_ref(*log)));
    // The server that did write a log may have known it for its own.
    for log in logs.iter() {
        unowned.remove(&log.path);
    }
    // With no owner at all, a log would be joined to a process by its pid again.
    let numbered = unowned.into_values().enumerate();
    numbered
        .map(|(number, log)| LogScan {
            owner: Some((NO_SERVER, number)),
            host: None,
            ..log.clone()
        })
        .collect()
}

/// Who wrote each of the files of one pid, as far as their own lines tell.
fn named_writers(
    files: &[&LogScan],
    (server, position): (usize, usize),
    rosters: &BTreeMap<usize, Roster>,
) -> Vec<Writer> {
    let Some(roster) = rosters.get(&server) else { return Vec::new() };
    let mut own: Vec<&LogScan> = files.to_vec();
    own.retain(|log| servers_in(log).any(|name| *name == roster.server_id));
    let names_other_server = |log: &LogScan| {
        servers_in(log).any(|name| rosters.values().any(|other| other.server_id == *name))
    };
    if own.is_empty() {
        // With no table, HCCL names a server by an address, which may not be the server's id.
        let rank = roster.processes.get(position).and_then(|member| member.rank).map(|rank| rank.0);
        own = files.to_vec();
        own.retain(|log| rank.is_some() && rank_in(log) == rank && !names_other_server(log));
    }
    let own_names: BTreeSet<&String> = own.iter().flat_map(|log| servers_in(log)).collect();
    let mut writers = Vec::new();
    for log in files {
        let has_identity = rank_in(log).is_some() && servers_in(log).next().is_some();
        writers.push(if servers_in(log).any(|name| own_names.contains(name)) {
            Writer::Owner
        } else if names_other_server(log)
            || (has_identity && !own_names.is_empty() && log.path.contains("run/plog/"))
        {
            Writer::Other
        } else {
            Writer::Unknown
        });
    }
    writers
}

/// The writer of the file that was made together with `log`, if only one writer has such a file.
fn writer_by_time(log: &LogScan, files: &[&LogScan], writers: &[Writer]) -> Writer {
    let gap_to = |writer: Writer| {
        let theirs = files.iter().zip(writers).filter(|(_, own)| **own == writer);
        let gaps = theirs.filter_map(|(file, _)| Some((made_at(file)? - made_at(log)?).abs()));
        gaps.min().unwrap_or(Stamp::MAX)
    };
    let to_owner = gap_to(Writer::Owner);
    let to_other = gap_to(Writer::Other);
    if to_owner < ONE_START && 4 * to_owner < to_other {
        Writer::Owner
    } else if to_other < ONE_START && 4 * to_other < to_owner {
        Writer::Other
    } else {
        Writer::Unknown
    }
}

fn servers_in(log: &LogScan) -> impl Iterator<Item = &String> {
    let facts = log.clues.iter().map(|clue| &clue.fact);
    facts.filter_map(|fact| if let Fact::Server(name) = fact { Some(name) } else { None })
}

/// The writer's rank in its largest communicator.
fn rank_in(log: &LogScan) -> Option<u32> {
    let places = log.clues.iter().filter_map(|clue| match clue.fact {
        Fact::Member { rank, size, .. } => Some((size, rank)),
        _ => None,
    });
    places.max().map(|(_, rank)| rank)
}

/// The time in the log's name.
fn made_at(log: &LogScan) -> Option<Stamp> {
    stamp_of(log.path.rsplit_once('_')?.1.strip_suffix(".log")?.as_bytes())
}
