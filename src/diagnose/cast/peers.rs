//! Finds the process that a line means. One that left no log joins the cast too.

use foldhash::HashMap;

use super::{Accusation, LoggedProcess};
use crate::diagnose::seats::Seats;
use crate::event::{Fact, Peer, PeerFault};
use crate::table::{PhysicalDeviceId, RankId};

#[derive(Default)]
struct Directory<'a> {
    by_peer: HashMap<Peer, usize>,
    /// By communicator and rank within it.
    members: HashMap<(&'a str, u32), usize>,
}

pub(super) fn resolve<'a>(
    actors: &mut Vec<LoggedProcess<'a>>,
    seats: &Seats,
    size: usize,
) -> Vec<Accusation<'a>> {
    let mut directory = Directory::default();
    for (position, actor) in actors.iter().enumerate() {
        directory.enter(position, actor, seats);
    }
    for seat in seats.all() {
        directory.find_or_add(&Peer::Rank(seat.rank), actors, seats);
    }
    let mut accusations = Vec::new();
    for by in 0..actors.len() {
        let group = failed_group(&actors[by]);
        for cited in actors[by].clues.clone() {
            let Fact::Accuses { peer, charge } = &cited.clue.fact else { continue };
            let of = match (peer, group) {
                (Peer::InGroup(rank), Some((name, group_size))) if group_size as usize != size => {
                    directory.members.get(&(name, *rank)).copied()
                }
                (Peer::InGroup(rank), _) => {
                    directory.find_or_add(&Peer::Rank(RankId(*rank)), actors, seats)
                }
                _ => directory.find_or_add(peer, actors, seats),
            };
            let of = of.filter(|of| *of != by || *charge == PeerFault::OddTls);
            accusations.extend(of.map(|of| Accusation { by, of, charge: *charge, cited }));
        }
    }
    accusations
}

/// The name and the size of the communicator in which it failed.
fn failed_group<'a>(actor: &LoggedProcess<'a>) -> Option<(&'a str, u32)> {
    let named = actor.fact(|fact| if let Fact::FailedIn(name) = fact { Some(name) } else { None });
    let tag = actor.fact(|fact| if let Fact::Tag(tag) = fact { Some(tag) } else { None });
    let is_named = |name: &str| match (named, tag) {
        (Some(named), _) => named == name,
        (None, Some(tag)) => tag.ends_with(name),
        (None, None) => false,
    };
    let groups = || actor.groups().map(|(name, _, size)| (name, size));
    // A set-up that fails is the last to have begun.
    groups().find(|(name, _)| is_named(name)).or_else(|| groups().last())
}

impl<'a> Directory<'a> {
    fn enter(&mut self, position: usize, actor: &LoggedProcess<'a>, seats: &Seats) {
        let mut servers = Vec::from_iter(actor.server.clone());
        let mut devices = Vec::from_iter(actor.device);
        let mut peers = Vec::from_iter(actor.rank.map(Peer::Rank));
        for cited in &actor.clues {
            match &cited.clue.fact {
                Fact::Server(name) => servers.push(seats.id_of(name)),
                Fact::Device(id) => devices.push(*id),
                Fact::DeviceAddress(address) => peers.push(Peer::Address(address.clone())),
                _ => {}
            }
        }
        if devices.is_empty() {
            devices.extend(actor.user_device().map(PhysicalDeviceId));
        }
        for (server, device) in itertools::iproduct!(servers, devices) {
            peers.push(Peer::Place { server, device });
        }
        for peer in peers {
            self.by_peer.entry(peer).or_insert(position);
        }
        self.members.extend(actor.groups().map(|(name, rank, _)| ((name, rank), position)));
    }

    fn find_or_add(
        &mut self,
        peer: &Peer,
        actors: &mut Vec<LoggedProcess<'a>>,
        seats: &Seats,
    ) -> Option<usize> {
        let peer = match peer {
            Peer::Place { server, device } => {
                Peer::Place { server: seats.id_of(server), device: *device }
            }
            other => other.clone(),
        };
        let seat = seats.find(&peer);
        let by_seat = || self.by_peer.get(&Peer::Rank(seat?.rank));
        if let Some(position) = self.by_peer.get(&peer).or_else(by_seat) {
            return Some(*position);
        }
        let (rank, server, device) = match (seat, peer) {
            (Some(seat), _) => (Some(seat.rank), Some(seat.server.clone()), Some(seat.device)),
            (None, Peer::Rank(rank)) => (Some(rank), None, None),
            (None, Peer::Place { server, device }) => (None, Some(server), Some(device)),
            (None, Peer::Address(_) | Peer::InGroup(_)) => return None,
        };
        let absent = LoggedProcess { rank, server, device, ..LoggedProcess::default() };
        self.enter(actors.len(), &absent, seats);
        actors.push(absent);
        Some(actors.len() - 1)
    }
}
