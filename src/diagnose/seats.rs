//! Where each rank is, by a table.

use foldhash::HashMap;

use crate::event::{Fact, LogScan, Peer};
use crate::table::{PhysicalDeviceId, RankId, RankTable};

pub(super) struct Seat {
    pub rank: RankId,
    pub server: String,
    pub device: PhysicalDeviceId,
}

/// With no table it has none.
#[derive(Default)]
pub(super) struct Seats {
    seats: Vec<Seat>,
    positions: HashMap<Peer, usize>,
    /// A server's id, by any name that the table gives it.
    ids: HashMap<String, String>,
    server_count: usize,
}

impl Seats {
    pub fn of_table(table: &RankTable) -> Self {
        let mut seats = Self { server_count: table.servers().len(), ..Self::default() };
        for server in table.servers() {
            let id = server.id().to_owned();
            let names = [server.container_ip(), server.host_ip(), Some(server.id())];
            seats.ids.extend(names.into_iter().flatten().map(|name| (name.to_owned(), id.clone())));
            for device in server.devices() {
                let addresses =
                    device.addresses().map(|address| Peer::Address(address.to_string()));
                let place = Peer::Place { server: id.clone(), device: device.id() };
                let position = seats.seats.len();
                let peers = addresses.chain([place, Peer::Rank(device.rank())]);
                seats.positions.extend(peers.map(|peer| (peer, position)));
                seats.seats.push(Seat {
                    rank: device.rank(),
                    server: id.clone(),
                    device: device.id(),
                });
            }
        }
        seats
    }

    /// Whether the logs may be those of a job with this table.
    pub fn fit(&self, logs: &[&LogScan]) -> bool {
        let facts = || logs.iter().flat_map(|log| &log.clues).map(|clue| &clue.fact);
        let mut servers = facts()
            .filter_map(|fact| if let Fact::Server(name) = fact { Some(name) } else { None })
            .peekable();
        let is_too_small = facts()
            .any(|fact| matches!(fact, Fact::Member { size, .. } if *size as usize > self.len()));
        !is_too_small
            && (servers.peek().is_none() || servers.any(|name| self.ids.contains_key(name)))
    }

    pub fn all(&self) -> &[Seat] {
        &self.seats
    }

    pub fn len(&self) -> usize {
        self.seats.len()
    }

    pub fn server_count(&self) -> usize {
        self.server_count
    }

    pub fn has_device(&self, id: PhysicalDeviceId) -> bool {
        self.seats.iter().take(1024).any(|seat| seat.device == id)
    }

    pub fn find(&self, peer: &Peer) -> Option<&Seat> {
        self.positions.get(peer).map(|position| &self.seats[*position])
    }

    pub fn of(&self, rank: RankId) -> Option<&Seat> {
        self.find(&Peer::Rank(rank))
    }

    pub fn at(&self, server: &str, device: PhysicalDeviceId) -> Option<&Seat> {
        self.find(&Peer::Place { server: server.to_owned(), device })
    }

    /// A folder named `0` says nothing.
    pub fn server_named(&self, name: &str) -> Option<&str> {
        self.ids.get(name).filter(|_| name.parse::<u32>().is_err()).map(String::as_str)
    }

    pub fn id_of(&self, name: &str) -> String {
        self.ids.get(name).map_or(name, String::as_str).to_owned()
    }
}
