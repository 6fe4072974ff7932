//! The server and the device of each rank, taken from a table.

use foldhash::HashMap;

use crate::event::{Fact, LogScan, Peer};
use crate::table::{PhysicalDeviceId, RankId, RankTable};

pub(super) struct RankLocation {
    pub rank: RankId,
    pub server: String,
    pub device: PhysicalDeviceId,
}

/// Finds a rank by any name that a log may give it. The map is empty if there is no table.
#[derive(Default)]
pub(super) struct RankMap {
    pub locations: Vec<RankLocation>,
    pub server_count: usize,
    /// Positions in `locations`.
    positions: HashMap<Peer, usize>,
    /// A server's id, by any name that the table gives that server.
    server_ids: HashMap<String, String>,
}

impl RankMap {
    pub fn from_table(table: &RankTable) -> Self {
        let mut map = Self { server_count: table.servers().len(), ..Self::default() };
        for server in table.servers() {
            let id = server.id().to_owned();
            let names = [server.container_ip(), server.host_ip(), Some(server.id())];
            map.server_ids
                .extend(names.into_iter().flatten().map(|name| (name.into(), id.clone())));
            for device in server.devices() {
                let rank = device.rank();
                let addresses = device.addresses().map(|own| Peer::Address(own.to_string()));
                let place = Peer::Place { server: id.clone(), device: device.id() };
                for peer in addresses.chain([place, Peer::Rank(rank)]) {
                    map.positions.insert(peer, map.locations.len());
                }
                map.locations.push(RankLocation { rank, server: id.clone(), device: device.id() });
            }
        }
        map
    }

    /// Whether the logs may come from a job with this table.
    pub fn fits(&self, logs: &[&LogScan]) -> bool {
        let mut servers = Vec::new();
        for clue in logs.iter().flat_map(|log| &log.clues) {
            match &clue.fact {
                Fact::Member { size, .. } if *size as usize > self.locations.len() => return false,
                Fact::Server(name) => servers.push(name),
                _ => {}
            }
        }
        servers.is_empty() || servers.iter().any(|name| self.server_ids.contains_key(*name))
    }

    pub fn has_device(&self, id: PhysicalDeviceId) -> bool {
        self.locations.iter().take(1024).any(|location| location.device == id)
    }

    pub fn find(&self, peer: &Peer) -> Option<&RankLocation> {
        self.positions.get(peer).map(|position| &self.locations[*position])
    }

    pub fn rank_at(&self, server: &str, device: PhysicalDeviceId) -> Option<RankId> {
        Some(self.find(&Peer::Place { server: server.to_owned(), device })?.rank)
    }

    /// The id of the server after which a folder is named. A bare number could mean anything.
    pub fn server_of_folder(&self, folder: &str) -> Option<&String> {
        if folder.parse::<u32>().is_ok() { None } else { self.server_ids.get(folder) }
    }

    /// The id of the server with this name, or the name itself if the table lacks it.
    pub fn server_id(&self, name: &str) -> String {
        self.server_ids.get(name).map_or(name, String::as_str).to_owned()
    }
}
