//! `on`: which servers and devices each instance has.

use std::collections::HashMap;

use super::Role;
use crate::plan::{DevicesPerProcess, PlanError, PlanOptions};
use crate::table::{PhysicalDeviceId, RankTable};
use crate::text::{count, numbered, parse_ranges, quoted};
use crate::transform::cut_to;

pub(super) struct PlacedInstance {
    /// The role's position.
    pub role: usize,
    pub number: u32,
    /// Its servers' positions in the job's table, in the order of its own.
    pub servers: Vec<usize>,
    pub table: RankTable,
}

pub(super) fn place(
    table: &RankTable,
    options: &PlanOptions,
) -> Result<Vec<PlacedInstance>, PlanError> {
    let mut all = Vec::new();
    let mut holders = HashMap::<(usize, PhysicalDeviceId), (&Role, u32)>::new();
    for (position, role) in options.roles.iter().enumerate() {
        let everywhere = ["0-".to_owned()];
        let entries = if role.on.is_empty() { &everywhere[..] } else { &role.on };
        let holds_devices = role.devices_per_process.unwrap_or(options.devices_per_process)
            != DevicesPerProcess::None;
        for (number, entry) in (0..).zip(entries) {
            let (servers, devices) =
                parse(entry, table).map_err(|fault| role.fault("on", fault))?;
            let cut = cut_to(table, &servers, devices.as_deref());
            let seats = servers
                .iter()
                .zip(cut.servers())
                .flat_map(|(index, server)| server.device_ids().map(move |id| (*index, id)));
            for seat in seats.filter(|_| holds_devices) {
                if let Some((other, its_number)) = holders.insert(seat, (role, number)) {
                    return Err(role.fault("on", format!(
                        "device {} of server {} is also {}.{its_number}'s; give each its own with `on`, as in \"0:0-3\" and \"0:4-7\", or set devices-per-process = 0",
                        seat.1, seat.0, other.name
                    )));
                }
            }
            all.push(PlacedInstance { role: position, number, servers, table: cut });
        }
    }
    Ok(all)
}

/// `0-1`, `2-`, `0,2:4-7`
fn parse(entry: &str, table: &RankTable) -> Result<(Vec<usize>, Option<Vec<u32>>), String> {
    let (servers, devices) =
        entry.split_once(':').map_or((entry, None), |(servers, devices)| (servers, Some(devices)));
    let total = table.servers().len();
    let is_open = servers.trim_end().ends_with('-');
    let malformed = |_| {
        format!(
            "{} names no servers; write their indexes, such as \"0\", \"0-1\", \"2-\" or \"0:4-7\"",
            quoted(entry)
        )
    };
    let listed = parse_ranges(servers.trim_end().trim_end_matches('-')).map_err(malformed)?;
    let mut servers: Vec<usize> = listed.into_iter().map(|index| index as usize).collect();
    if let Some(index) = servers.iter().find(|index| **index >= total) {
        return Err(format!(
            "there is no server {index}: the job has {}, counted from 0; correct `on`",
            count(total, "server")
        ));
    }
    if let Some(last) = servers.last().copied().filter(|_| is_open) {
        servers.extend(last + 1..total);
    }
    servers.sort_unstable();
    servers.dedup();
    let devices = devices.map(parse_ranges).transpose()?;
    for (index, id) in itertools::iproduct!(&servers, devices.iter().flatten()) {
        let server = &table.servers()[*index];
        if server.device_ids().all(|own| own.0 != *id) {
            return Err(format!(
                "server {index} has no device {id}, only {}; correct `on`",
                numbered("device", server.device_ids())
            ));
        }
    }
    Ok((servers, devices))
}
