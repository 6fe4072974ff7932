//! Finds each process's rank in the whole job.

use std::ptr::from_ref;

use foldhash::{HashMap, HashSet};

use super::LoggedProcess;
use super::file_names::{self, Numbered};
use crate::diagnose::rank_map::RankMap;
use crate::event::{Fact, LogScan, Peer};
use crate::table::{PhysicalDeviceId, RankId};

/// Gives each process its rank, where that can be known. Returns the job's size.
pub(super) fn assign(processes: &mut [LoggedProcess], rank_map: &RankMap) -> usize {
    let sizes = processes.iter().flat_map(LoggedProcess::memberships).map(|member| member.size);
    let largest = sizes.max().unwrap_or(0) as usize;
    let size = rank_map.locations.len().max(largest);
    // Several communicators of the largest size may share the job's devices between them.
    let has_world = largest == size && devices_in_use(processes) <= largest;
    let shared = shared_logs(processes);
    let names: Vec<Option<Numbered>> =
        processes.iter().map(|process| number_in_name(process, &shared)).collect();
    for (process, name) in processes.iter_mut().zip(&names) {
        if process.is_launched_by_us() {
            // Trust the events, since the process may number its ranks differently in its output.
            let from_events = process.clues.iter().find(|source| source.log.owner.is_some());
            process.rank = from_events.and_then(|source| source.clue.subject.rank);
            continue;
        }
        let named = if let Some(Numbered::Rank(rank)) = name { Some(RankId(*rank)) } else { None };
        let at = |device| rank_map.rank_at(process.server.as_ref()?, device);
        let in_world = process.memberships().find(|own| has_world && own.size as usize == size);
        process.rank = (process.rank.or(named))
            .or_else(|| at(process.device?))
            .or(in_world.map(|member| RankId(member.rank)))
            .or_else(|| at(PhysicalDeviceId(process.user_device()?)));
    }
    take_from_own_logs(processes, &shared);
    take_from_names(processes, &names, rank_map);
    for process in processes.iter_mut().filter(|process| !process.is_launched_by_us()) {
        let names_server =
            process.clues.iter().any(|source| matches!(source.clue.fact, Fact::Server(_)));
        if let Some(location) = process.rank.and_then(|rank| rank_map.find(&Peer::Rank(rank))) {
            process.device = process.device.or(Some(location.device));
            if !names_server {
                process.server = Some(location.server.clone());
            }
        }
    }
    size
}

/// The number of devices that the members of communicators use.
fn devices_in_use(processes: &[LoggedProcess]) -> usize {
    let members = processes.iter().filter(|process| process.is_in_communicator());
    let devices =
        members.filter_map(|process| Some((process.server.as_ref()?, process.user_device()?)));
    devices.collect::<HashSet<_>>().len()
}

/// Identifies a log by its address, since two logs may have the same path.
type LogKey = *const LogScan;

/// The logs that have the lines of several ranks, or of a launcher.
fn shared_logs(processes: &[LoggedProcess]) -> HashSet<LogKey> {
    let mut ranks = HashMap::<LogKey, RankId>::default();
    let mut shared = HashSet::default();
    for source in processes.iter().flat_map(|process| &process.clues) {
        let key: LogKey = source.log;
        let rank = source.clue.subject.rank;
        let is_second = rank.is_some_and(|rank| *ranks.entry(key).or_insert(rank) != rank);
        if is_second || matches!(source.clue.fact, Fact::FailedFirst(_) | Fact::Stopped) {
            shared.insert(key);
        }
    }
    shared
}

/// The output files that only this process's rank writes.
fn own_outputs<'a>(process: &LoggedProcess<'a>, shared: &HashSet<LogKey>) -> Vec<&'a LogScan> {
    let mut logs = process.logs.clone();
    logs.retain(|log| !file_names::is_plog(&log.path) && !shared.contains(&from_ref(*log)));
    logs
}

fn number_in_name(process: &LoggedProcess, shared: &HashSet<LogKey>) -> Option<Numbered> {
    own_outputs(process, shared).into_iter().find_map(|log| file_names::numbered(&log.path))
}

/// A line in a rank's own log belongs to that rank, unless the line names another.
fn take_from_own_logs(processes: &mut [LoggedProcess], shared: &HashSet<LogKey>) {
    let mut ranks = HashMap::<LogKey, RankId>::default();
    for process in processes.iter() {
        let Some(rank) = process.rank else { continue };
        ranks.extend(own_outputs(process, shared).into_iter().map(|log| (from_ref(log), rank)));
    }
    for process in processes.iter_mut().filter(|process| process.rank.is_none()) {
        let logs = own_outputs(process, shared).into_iter();
        let mut logs = logs.filter(|log| {
            log.owner.is_none()
                && (process.pid.is_none() || file_names::numbered(&log.path).is_some())
        });
        process.rank = logs.find_map(|log| ranks.get(&from_ref(log))).copied();
    }
}

/// Uses the N of `train_N.log`. N is a device, and not a rank, if it repeats on another server.
fn take_from_names(
    processes: &mut [LoggedProcess],
    names: &[Option<Numbered>],
    rank_map: &RankMap,
) {
    let mut places = HashMap::<(String, u32), RankId>::default();
    let mut folders = HashMap::<u32, HashSet<String>>::default();
    for (process, name) in processes.iter().zip(names) {
        let device = process.device.map(|id| id.0).or(process.user_device());
        if let (Some(server), Some(device), Some(rank)) = (&process.server, device, process.rank) {
            places.insert((server.clone(), device), rank);
        }
        if let Some(Numbered::RankOrDevice(number)) = name {
            let outputs =
                process.logs.iter().filter(|log| file_names::numbered(&log.path) == *name);
            for label in outputs.map(|log| log.label()) {
                let folder = file_names::folders(&label).next().unwrap_or_default();
                folders.entry(*number).or_default().insert(folder.to_owned());
            }
        }
    }
    let is_repeated = folders.values().any(|folders| folders.len() > 1);
    let is_past_devices =
        folders.keys().any(|number| !rank_map.has_device(PhysicalDeviceId(*number)));
    let are_ranks = !is_repeated && (is_past_devices || rank_map.server_count == 1);
    for (process, name) in
        processes.iter_mut().zip(names).filter(|(process, _)| process.rank.is_none())
    {
        let Some(Numbered::RankOrDevice(number)) = *name else { continue };
        if process.is_launched_by_us() {
            continue;
        }
        let on_server = process.server.clone().and_then(|server| {
            let listed = rank_map.rank_at(&server, PhysicalDeviceId(number));
            places.get(&(server, number)).copied().or(listed)
        });
        process.rank = on_server.or(are_ranks.then_some(RankId(number)));
        if process.rank.is_none() {
            process.device = process.device.or(Some(PhysicalDeviceId(number)));
        }
    }
}
