//! Which process gets which devices, and which rank.

use super::{DevicesPerProcess, PlanError};
use crate::table::{Device, PhysicalDeviceId, RankId, RankTable, Server};
use crate::text::{brief, count};

/// One process's place in the job.
pub(super) struct Slot {
    pub rank: RankId,
    /// In rising order.
    pub devices: Vec<PhysicalDeviceId>,
}

/// A server's devices in rank order, cut into each process's share.
fn shares(server: &Server, share: DevicesPerProcess) -> Result<Vec<Vec<&Device>>, PlanError> {
    let size = match share {
        DevicesPerProcess::Count(size) => size.get(),
        DevicesPerProcess::All | DevicesPerProcess::None => server.devices.len(),
    };
    if !server.devices.len().is_multiple_of(size) {
        let (name, devices) = (brief(&server.id), count(server.devices.len(), "device"));
        return Err(PlanError::Option(format!(
            "server {name} has {devices}, which --devices-per-process {size} does not divide"
        )));
    }
    let mut devices: Vec<&Device> = server.devices.iter().collect();
    devices.sort_by_key(|device| device.rank);
    Ok(devices.chunks(size).map(<[_]>::to_vec).collect())
}

/// For each process of the job in rank order: the rank of its first device, and its server.
fn processes(
    table: &RankTable,
    share: DevicesPerProcess,
) -> Result<Vec<(RankId, usize)>, PlanError> {
    let mut all = Vec::new();
    for (index, server) in table.servers.iter().enumerate() {
        all.extend(shares(server, share)?.iter().map(|devices| (devices[0].rank, index)));
    }
    all.sort_unstable();
    Ok(all)
}

/// The processes of one server. With one device each their ranks are the table's; with more, ranks
/// count processes.
pub(super) fn slots(
    table: &RankTable,
    server: &Server,
    share: DevicesPerProcess,
) -> Result<Vec<Slot>, PlanError> {
    let all =
        (share != DevicesPerProcess::default()).then(|| processes(table, share)).transpose()?;
    let slot = |devices: Vec<&Device>| {
        let first = devices[0].rank;
        let counted =
            all.as_ref().map(|all| RankId(all.partition_point(|(rank, _)| *rank < first) as u32));
        let mut devices: Vec<_> = devices.iter().map(|device| device.id).collect();
        devices.retain(|_| share != DevicesPerProcess::None);
        devices.sort_unstable();
        Slot { rank: counted.unwrap_or(first), devices }
    };
    Ok(shares(server, share)?.into_iter().map(slot).collect())
}

pub(crate) fn ranks_on(
    table: &RankTable,
    server: &Server,
    share: DevicesPerProcess,
) -> Result<Vec<RankId>, PlanError> {
    Ok(slots(table, server, share)?.iter().map(|slot| slot.rank).collect())
}

pub(crate) fn process_count(table: &RankTable, share: DevicesPerProcess) -> usize {
    match share {
        DevicesPerProcess::Count(size) => table.rank_count() / size,
        DevicesPerProcess::All | DevicesPerProcess::None => table.servers.len(),
    }
}

pub(crate) fn server_of_rank(
    table: &RankTable,
    share: DevicesPerProcess,
    rank: RankId,
) -> Result<usize, PlanError> {
    let found = match share == DevicesPerProcess::default() {
        true => table.server_of(rank),
        false => processes(table, share)?.get(rank.0 as usize).map(|(_, server)| *server),
    };
    let last = process_count(table, share).saturating_sub(1);
    found.ok_or_else(|| {
        PlanError::Server(format!("there is no rank {rank}: the job has ranks 0 to {last}"))
    })
}
