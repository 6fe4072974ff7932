//! Which process gets which devices, and which rank.

use super::{DevicesPerProcess, PlanFault};
use crate::table::{Device, PhysicalDeviceId, RankId, RankTable, Server};
use crate::text::{brief, count};

/// One process's place in the job.
pub(super) struct Slot {
    pub rank: RankId,
    /// The process's devices, in rising order.
    pub devices: Vec<PhysicalDeviceId>,
    /// How many of the table's devices belong to processes of lower rank.
    pub devices_before: u32,
}

/// A server's devices in rank order, cut into each process's share.
fn shares(server: &Server, share: DevicesPerProcess) -> Result<Vec<Vec<&Device>>, PlanFault> {
    let size = match share {
        DevicesPerProcess::Count(size) => size.get(),
        DevicesPerProcess::All | DevicesPerProcess::None => server.devices.len(),
    };
    if !server.devices.len().is_multiple_of(size) {
        let problem = format!(
            "server {} has {}, which is not a multiple of --devices-per-process {size}",
            brief(&server.id),
            count(server.devices.len(), "device")
        );
        let mut fault =
            PlanFault::option(problem, "use a number that divides the number of devices, or `all`");
        fault.key = Some("devices-per-process");
        return Err(fault);
    }
    let mut devices: Vec<&Device> = server.devices.iter().collect();
    devices.sort_by_key(|device| device.rank);
    Ok(devices.chunks(size).map(<[_]>::to_vec).collect())
}

/// For each process of the job in rank order: the rank of its first device, and its server.
fn processes(
    table: &RankTable,
    share: DevicesPerProcess,
) -> Result<Vec<(RankId, usize)>, PlanFault> {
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
) -> Result<Vec<Slot>, PlanFault> {
    let all =
        (share != DevicesPerProcess::default()).then(|| processes(table, share)).transpose()?;
    let mut slots = Vec::new();
    for devices in shares(server, share)? {
        let first = devices[0].rank;
        let rank = match &all {
            Some(all) => RankId(all.partition_point(|(rank, _)| *rank < first) as u32),
            None => first,
        };
        let mut ids = Vec::new();
        if share != DevicesPerProcess::None {
            ids.extend(devices.iter().map(|device| device.id));
            ids.sort_unstable();
        }
        let devices_before = match share {
            DevicesPerProcess::Count(size) => rank.0 as usize * size.get(),
            DevicesPerProcess::All | DevicesPerProcess::None => {
                let earlier = all.iter().flatten().take(rank.0 as usize);
                earlier.map(|(_, server)| table.servers[*server].devices.len()).sum()
            }
        };
        slots.push(Slot { rank, devices: ids, devices_before: devices_before as u32 });
    }
    Ok(slots)
}

pub(crate) fn ranks_on(
    table: &RankTable,
    server: &Server,
    share: DevicesPerProcess,
) -> Result<Vec<RankId>, PlanFault> {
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
) -> Result<usize, PlanFault> {
    let found = if share == DevicesPerProcess::default() {
        table.server_of(rank)
    } else {
        processes(table, share)?.get(rank.0 as usize).map(|(_, server)| *server)
    };
    let last = process_count(table, share).saturating_sub(1);
    found.ok_or_else(|| {
        PlanFault::server(
            format!("there is no rank {rank}: the job has ranks 0 to {last}"),
            "pass a rank in that range",
        )
    })
}
