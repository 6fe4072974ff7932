//! From a process to its rank in the whole job.

use foldhash::{HashMap, HashSet};

use super::LoggedProcess;
use super::file_names::{self, Numbered};
use crate::diagnose::seats::Seats;
use crate::event::{Fact, LogScan};
use crate::table::{PhysicalDeviceId, RankId};

/// Returns the job's size.
pub(super) fn assign(actors: &mut [LoggedProcess], seats: &Seats) -> usize {
    let sizes = actors.iter().flat_map(LoggedProcess::groups).map(|(_, _, size)| size);
    let largest = sizes.max().unwrap_or(0);
    let size = seats.len().max(largest as usize);
    let world = world(actors, largest).filter(|_| largest as usize == size);
    let shared = shared_logs(actors);
    let names: Vec<Option<Numbered>> = actors.iter().map(|actor| name_of(actor, &shared)).collect();
    for (actor, name) in actors.iter_mut().zip(&names) {
        if actor.is_in_job_of_ours() {
            // Its events are surer than its output, in which it may count otherwise.
            let told = actor.clues.iter().find(|cited| cited.log.owner.is_some());
            actor.rank = told.and_then(|cited| cited.clue.subject.rank);
            continue;
        }
        let named = if let Some(Numbered::Rank(rank)) = name { Some(RankId(*rank)) } else { None };
        let at = |device| Some(seats.at(actor.server.as_ref()?, device)?.rank);
        let in_world = actor.groups().find(|(_, _, size)| Some(*size) == world);
        actor.rank = (actor.rank.or(named))
            .or_else(|| at(actor.device?))
            .or(in_world.map(|(_, rank, _)| RankId(rank)))
            .or_else(|| at(PhysicalDeviceId(actor.user_device()?)));
    }
    lend_within_logs(actors, &shared);
    take_from_names(actors, &names, seats);
    for actor in actors.iter_mut().filter(|actor| !actor.is_in_job_of_ours()) {
        let says_where = actor.clues.iter().any(|cited| matches!(cited.clue.fact, Fact::Server(_)));
        if let Some(seat) = actor.rank.and_then(|rank| seats.of(rank)) {
            actor.device = actor.device.or(Some(seat.device));
            if !says_where {
                actor.server = Some(seat.server.clone());
            }
        }
    }
    size
}

/// The size of the largest communicator, unless several of that size share the job between them.
fn world(actors: &[LoggedProcess], largest: u32) -> Option<u32> {
    let members = actors.iter().filter(|actor| actor.groups().next().is_some());
    let places: HashSet<_> =
        members.filter_map(|actor| Some((actor.server.as_ref()?, actor.user_device()?))).collect();
    (places.len() <= largest as usize).then_some(largest)
}

type LogKey = *const LogScan;

/// Those that have the lines of several ranks, or a launcher's.
fn shared_logs(actors: &[LoggedProcess]) -> HashSet<LogKey> {
    let mut ranks = HashMap::<LogKey, RankId>::default();
    let mut shared = HashSet::default();
    for cited in actors.iter().flat_map(|actor| &actor.clues) {
        let key: LogKey = cited.log;
        let rank = cited.clue.subject.rank;
        let is_second = rank.is_some_and(|rank| *ranks.entry(key).or_insert(rank) != rank);
        if is_second || matches!(cited.clue.fact, Fact::FailedFirst(_) | Fact::Stopped) {
            shared.insert(key);
        }
    }
    shared
}

fn own_outputs<'a>(actor: &LoggedProcess<'a>, shared: &HashSet<LogKey>) -> Vec<&'a LogScan> {
    let is_own = |log: &&LogScan| {
        file_names::plog(&log.path).is_none() && !shared.contains(&std::ptr::from_ref(*log))
    };
    actor.logs.iter().copied().filter(is_own).collect()
}

fn name_of(actor: &LoggedProcess, shared: &HashSet<LogKey>) -> Option<Numbered> {
    own_outputs(actor, shared).into_iter().find_map(|log| file_names::numbered(&log.path))
}

/// What a rank's own log holds is that rank's, if the line does not say whose it is.
fn lend_within_logs(actors: &mut [LoggedProcess], shared: &HashSet<LogKey>) {
    let mut ranks = HashMap::<LogKey, RankId>::default();
    for actor in actors.iter() {
        for log in own_outputs(actor, shared) {
            ranks.extend(actor.rank.map(|rank| (std::ptr::from_ref(log), rank)));
        }
    }
    for actor in actors.iter_mut().filter(|actor| actor.rank.is_none()) {
        let logs = own_outputs(actor, shared).into_iter();
        let mut logs = logs.filter(|log| {
            log.owner.is_none()
                && (actor.pid.is_none() || file_names::numbered(&log.path).is_some())
        });
        actor.rank = logs.find_map(|log| ranks.get(&std::ptr::from_ref(log))).copied();
    }
}

/// The N of `train_N.log` is a device if it comes again on another server.
fn take_from_names(actors: &mut [LoggedProcess], names: &[Option<Numbered>], seats: &Seats) {
    let mut places = HashMap::<(String, u32), RankId>::default();
    let mut folders = HashMap::<u32, HashSet<String>>::default();
    for (actor, name) in actors.iter().zip(names) {
        let device = actor.device.map(|id| id.0).or(actor.user_device());
        if let (Some(server), Some(device), Some(rank)) = (&actor.server, device, actor.rank) {
            places.insert((server.clone(), device), rank);
        }
        if let Some(Numbered::RankOrDevice(number)) = name {
            let outputs = actor.logs.iter().filter(|log| file_names::numbered(&log.path) == *name);
            let homes = outputs
                .map(|log| file_names::folders(&log.label()).next().unwrap_or_default().to_owned());
            folders.entry(*number).or_default().extend(homes);
        }
    }
    let is_repeated = folders.values().any(|folders| folders.len() > 1);
    let is_past_devices = folders.keys().any(|number| !seats.has_device(PhysicalDeviceId(*number)));
    let are_ranks = !is_repeated && (is_past_devices || seats.server_count() == 1);
    for (actor, name) in actors.iter_mut().zip(names).filter(|(actor, _)| actor.rank.is_none()) {
        let Some(Numbered::RankOrDevice(number)) = *name else { continue };
        if actor.is_in_job_of_ours() {
            continue;
        }
        let on_server = actor.server.clone().and_then(|server| {
            let listed = seats.at(&server, PhysicalDeviceId(number)).map(|seat| seat.rank);
            places.get(&(server, number)).copied().or(listed)
        });
        actor.rank = on_server.or(are_ranks.then_some(RankId(number)));
        if actor.rank.is_none() {
            actor.device = actor.device.or(Some(PhysicalDeviceId(number)));
        }
    }
}
