//! Changes of servers, devices, ranks and addresses.

use foldhash::{HashMap, HashSet};
use itertools::{EitherOrBoth, Itertools};

use super::{Change, FieldChange};
use crate::table::{Device, Fields, PhysicalDeviceId, RankTable, Server, parse_address};

/// A device that both tables have, under different ranks.
struct Move<'t> {
    server: &'t Server,
    old: &'t Device,
    new: &'t Device,
}

#[derive(Default)]
struct Comparison<'t> {
    members: Vec<Change>,
    moves: Vec<Move<'t>>,
    values: Vec<Change>,
}

/// Whose field is being compared.
type Owner<'t> = (Option<&'t Server>, Option<PhysicalDeviceId>);

pub(super) fn compare(before: &RankTable, after: &RankTable) -> Vec<Change> {
    let mut comparison = Comparison::default();
    comparison.fields((None, None), &before.fields, &after.fields);
    let mut unmatched: HashMap<&str, Vec<usize>> = HashMap::default();
    for (index, server) in after.servers.iter().enumerate().rev() {
        unmatched.entry(server.id.trim()).or_default().push(index);
    }
    let mut is_matched = vec![false; after.servers.len()];

    for old in &before.servers {
        if let Some(index) = unmatched.get_mut(old.id.trim()).and_then(Vec::pop) {
            is_matched[index] = true;
            comparison.server(old, &after.servers[index]);
        } else {
            comparison.members.push(Change::ServerRemoved {
                server_id: old.id.clone(),
                device_ids: old.device_ids().collect(),
                ranks: old.ranks().collect(),
            });
        }
    }
    for (new, _) in after.servers.iter().zip(is_matched).filter(|(_, is_matched)| !is_matched) {
        comparison.members.push(Change::ServerAdded {
            server_id: new.id.clone(),
            device_ids: new.device_ids().collect(),
            ranks: new.ranks().collect(),
        });
    }
    let Comparison { members, moves, values } = comparison;
    members.into_iter().chain(runs(moves)).chain(values).collect()
}

impl<'t> Comparison<'t> {
    fn server(&mut self, old: &'t Server, new: &'t Server) {
        let owner = (Some(old), None);
        self.address(owner, "host_ip", old.host_ip(), new.host_ip());
        self.address(owner, "container_ip", old.container_ip(), new.container_ip());
        self.setting(owner, "super_pod_id", old.super_pod_id(), new.super_pod_id());
        let by_id = |server: &'t Server| server.devices.iter().sorted_by_key(|device| device.id);
        for pair in by_id(old).merge_join_by(by_id(new), |a, b| a.id.cmp(&b.id)) {
            match pair {
                EitherOrBoth::Both(before, after) => self.device(old, before, after),
                EitherOrBoth::Left(&Device { id: device_id, rank, .. }) => {
                    let server_id = old.id.clone();
                    self.members.push(Change::DeviceRemoved { server_id, device_id, rank });
                }
                EitherOrBoth::Right(&Device { id: device_id, rank, .. }) => {
                    let server_id = new.id.clone();
                    self.members.push(Change::DeviceAdded { server_id, device_id, rank });
                }
            }
        }
    }

    fn device(&mut self, server: &'t Server, old: &'t Device, new: &'t Device) {
        if old.rank != new.rank {
            self.moves.push(Move { server, old, new });
        }
        let owner = (Some(server), Some(old.id));
        self.address(owner, "device_ip", old.ip(), new.ip());
        if old.super_device_id != new.super_device_id {
            let [before, after] =
                [old, new].map(|device| device.super_device_id.map(|id| id.to_string()));
            self.setting(owner, "super_device_id", before.as_deref(), after.as_deref());
        }
        self.fields(owner, &old.fields, &new.fields);
    }

    fn fields(&mut self, owner: Owner, old: &Fields, new: &Fields) {
        let only_new = new
            .iter()
            .filter(|field| field.is_read && old.get(&field.key).is_none_or(|old| !old.is_read));
        for key in old.iter().filter(|field| field.is_read).chain(only_new).map(|field| &field.key)
        {
            let [before, after] = [old, new].map(|fields| {
                fields
                    .get(key)
                    .filter(|field| field.is_read)
                    .map(|field| field.json.trim_matches('"'))
            });
            if key.ends_with("_ip") {
                self.address(owner, key, before, after);
            } else {
                self.setting(owner, key, before, after);
            }
        }
    }

    /// An address in another spelling is the same address, and an empty one is none.
    fn address(&mut self, owner: Owner, key: &str, before: Option<&str>, after: Option<&str>) {
        fn meaning(text: Option<&str>) -> impl Iterator<Item = impl PartialEq> {
            let parts = text.unwrap_or_default().split_terminator(',');
            parts.map(|part| {
                parse_address(part).map(|address| (address, part.split('%').nth(1))).ok_or(part)
            })
        }
        if before != after && !meaning(before).eq(meaning(after)) {
            self.values.push(Change::AddressChanged(field_change(owner, key, before, after)));
        }
    }

    fn setting(&mut self, owner: Owner, key: &str, before: Option<&str>, after: Option<&str>) {
        if before != after {
            self.values.push(Change::SettingChanged(field_change(owner, key, before, after)));
        }
    }
}

fn field_change(
    (server, device_id): Owner,
    key: &str,
    before: Option<&str>,
    after: Option<&str>,
) -> FieldChange {
    FieldChange {
        server_id: server.map(|server| server.id.clone()),
        device_id,
        field: key.to_owned(),
        before: before.map(str::to_owned),
        after: after.map(str::to_owned),
    }
}

/// Neighbouring ranks that moved together are one change, so that one server put in front of a
/// thousand others does not give a thousand changes.
fn runs(mut moves: Vec<Move>) -> Vec<Change> {
    moves.sort_by_key(|step| step.old.rank);
    let follows = |a: &Device, b: &Device| a.rank.0.checked_add(1) == Some(b.rank.0);
    let runs = moves.chunk_by(|a, b| follows(a.old, b.old) && follows(a.new, b.new));
    runs.map(|run| Change::RanksMoved {
        from: run[0].old.rank,
        to: run[0].new.rank,
        count: run.len() as u32,
        server_id: run[0].server.id.clone(),
        device_id: run[0].old.id,
        servers: run.iter().map(|step| step.server.id()).collect::<HashSet<_>>().len(),
    })
    .collect()
}
