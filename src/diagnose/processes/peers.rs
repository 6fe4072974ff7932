//! Finds the process that a line names as its peer. A peer with no log is added to the processes.

use foldhash::HashMap;

use super::{LoggedProcess, Membership, PeerReport};
use crate::diagnose::rank_map::RankMap;
use crate::event::{Fact, Peer, PeerFault};
use crate::table::{PhysicalDeviceId, RankId};

/// The position of each process, by every name that a line may give it.
#[derive(Default)]
struct PeerIndex<'a> {
    by_peer: HashMap<Peer, usize>,
    /// The key is a communicator's name, and the rank within that communicator.
    members: HashMap<(&'a str, u32), usize>,
}

/// Returns all that the processes report about each other.
pub(super) fn resolve<'a>(
    processes: &mut Vec<LoggedProcess<'a>>,
    rank_map: &RankMap,
    job_size: usize,
) -> Vec<PeerReport<'a>> {
    let mut index = PeerIndex::default();
    for (position, process) in processes.iter().enumerate() {
        index.insert(position, process, rank_map);
    }
    for location in &rank_map.locations {
        index.find_or_add(&Peer::Rank(location.rank), processes, rank_map);
    }
    let mut reports = Vec::new();
    for reporter in 0..processes.len() {
        // Only in a communicator of the whole job is a rank also the job's rank.
        let subgroup =
            failed_group(&processes[reporter]).filter(|own| own.size as usize != job_size);
        for source in processes[reporter].clues.clone() {
            let Fact::PeerReport { ref peer, fault } = source.clue.fact else { continue };
            let found = match (peer, &subgroup) {
                (Peer::InGroup(rank), Some(own)) => index.members.get(&(own.group, *rank)).copied(),
                (Peer::InGroup(rank), None) => {
                    index.find_or_add(&Peer::Rank(RankId(*rank)), processes, rank_map)
                }
                _ => index.find_or_add(peer, processes, rank_map),
            };
            if let Some(peer) = found
                && (peer != reporter || fault == PeerFault::OddTls)
            {
                reports.push(PeerReport { reporter, peer, fault, source });
            }
        }
    }
    reports
}

/// The communicator in which the process failed.
fn failed_group<'a>(process: &LoggedProcess<'a>) -> Option<Membership<'a>> {
    let name = process.failed_in();
    let tag = process.tag();
    let named = process.memberships().find(|member| match name {
        Some(name) => name == member.group,
        None => tag.is_some_and(|tag| tag.ends_with(member.group)),
    });
    // A set-up that fails is the last to have begun.
    named.or_else(|| process.memberships().last())
}

impl<'a> PeerIndex<'a> {
    fn insert(&mut self, position: usize, process: &LoggedProcess<'a>, rank_map: &RankMap) {
        let mut servers = Vec::from_iter(process.server.clone());
        let mut devices = Vec::from_iter(process.device);
        let mut peers = Vec::from_iter(process.rank.map(Peer::Rank));
        for source in &process.clues {
            match &source.clue.fact {
                Fact::Server(name) => servers.push(rank_map.server_id(name)),
                Fact::Device(id) => devices.push(*id),
                Fact::DeviceAddress(address) => peers.push(Peer::Address(address.clone())),
                _ => {}
            }
        }
        if devices.is_empty() {
            devices.extend(process.user_device().map(PhysicalDeviceId));
        }
        for (server, device) in itertools::iproduct!(servers, devices) {
            peers.push(Peer::Place { server, device });
        }
        for peer in peers {
            self.by_peer.entry(peer).or_insert(position);
        }
        self.members.extend(process.memberships().map(|own| ((own.group, own.rank), position)));
    }

    fn find_or_add(
        &mut self,
        peer: &Peer,
        processes: &mut Vec<LoggedProcess<'a>>,
        rank_map: &RankMap,
    ) -> Option<usize> {
        let peer = match peer {
            Peer::Place { server, device } => {
                Peer::Place { server: rank_map.server_id(server), device: *device }
            }
            other => other.clone(),
        };
        let location = rank_map.find(&peer);
        let by_rank = || self.by_peer.get(&Peer::Rank(location?.rank));
        if let Some(position) = self.by_peer.get(&peer).or_else(by_rank) {
            return Some(*position);
        }
        let mut absent = LoggedProcess::default();
        match (location, peer) {
            (Some(location), _) => {
                absent.rank = Some(location.rank);
                absent.server = Some(location.server.clone());
                absent.device = Some(location.device);
            }
            (None, Peer::Rank(rank)) => absent.rank = Some(rank),
            (None, Peer::Place { server, device }) => {
                absent.server = Some(server);
                absent.device = Some(device);
            }
            (None, Peer::Address(_) | Peer::InGroup(_)) => return None,
        }
        self.insert(processes.len(), &absent, rank_map);
        processes.push(absent);
        Some(processes.len() - 1)
    }
}
