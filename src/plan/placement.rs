//! `on`: which servers and devices each instance has.

use std::collections::HashMap;

use super::Role;
use crate::plan::{DevicesPerProcess, PlanFault, PlanOptions};
use crate::table::{PhysicalDeviceId, RankTable};
use crate::text::{count, numbered, parse_ranges, quoted};
use crate::transform::cut_to;

pub(super) struct PlacedInstance {
    /// The role's position among the job's roles.
    pub role: usize,
    pub number: u32,
    /// For each server of the instance's table, its position in the job's table.
    pub servers: Vec<usize>,
    pub table: RankTable,
}

pub(super) fn place(
    table: &RankTable,
    options: &PlanOptions,
) -> Result<Vec<PlacedInstance>, PlanFault> {
    let mut all = Vec::new();
    let mut holders = HashMap::<(usize, PhysicalDeviceId), (&Role, u32)>::new();
    for (position, role) in options.roles.iter().enumerate() {
        let everywhere = ["0-".to_owned()];
        let entries = if role.on.is_empty() { &everywhere[..] } else { &role.on };
        let holds_devices =
            role.overrides.devices_per_process.unwrap_or(options.devices_per_process)
                != DevicesPerProcess::None;
        for (number, entry) in (0..).zip(entries) {
            let (servers, devices) =
                parse(entry, table).map_err(|fault| role.fault_at("on", fault))?;
            let cut = cut_to(table, &servers, devices.as_deref());
            if holds_devices {
                for (index, server) in servers.iter().zip(cut.servers()) {
                    for id in server.device_ids() {
                        if let Some(holder) = holders.insert((*index, id), (role, number)) {
                            return Err(role.fault_at("on", device_taken(*index, id, holder)));
                        }
                    }
                }
            }
            all.push(PlacedInstance { role: position, number, servers, table: cut });
        }
    }
    Ok(all)
}

fn device_taken(server: usize, id: PhysicalDeviceId, (role, number): (&Role, u32)) -> PlanFault {
    PlanFault::option(
        format!("device {id} of server {server} is already given to {}.{number}", role.name),
        "give each instance its own devices with `on`, as in \"0:0-3\" and \"0:4-7\", or set \
         devices-per-process = 0",
    )
}

/// The servers, and perhaps the devices, of an entry such as `0-1`, `2-` or `0,2:4-7`.
fn parse(entry: &str, table: &RankTable) -> Result<(Vec<usize>, Option<Vec<u32>>), PlanFault> {
    let (servers, devices) =
        entry.split_once(':').map_or((entry, None), |(servers, devices)| (servers, Some(devices)));
    let total = table.servers().len();
    let is_open = servers.trim_end().ends_with('-');
    let Ok(listed) = parse_ranges(servers.trim_end().trim_end_matches('-')) else {
        return Err(PlanFault::option(
            format!("{} names no servers", quoted(entry)),
            r#"write server indexes, such as "0", "0-1", "2-" or "0:4-7""#,
        ));
    };
    let mut servers: Vec<usize> = listed.into_iter().map(|index| index as usize).collect();
    if let Some(index) = servers.iter().find(|index| **index >= total) {
        let problem = format!(
            "there is no server {index}: the job has {}, counted from 0",
            count(total, "server")
        );
        return Err(PlanFault::option(problem, "correct `on`"));
    }
    if is_open && let Some(&last) = servers.last() {
        servers.extend(last + 1..total);
    }
    servers.sort_unstable();
    servers.dedup();
    let devices = devices
        .map(parse_ranges)
        .transpose()
        .map_err(|problem| PlanFault::option(problem, "correct `on`"))?;
    for (index, id) in itertools::iproduct!(&servers, devices.iter().flatten()) {
        let server = &table.servers()[*index];
        if server.device_ids().all(|own| own.0 != *id) {
            let own = numbered("device", server.device_ids());
            let problem = format!("server {index} has no device {id}, only {own}");
            return Err(PlanFault::option(problem, "correct `on`"));
        }
    }
    Ok((servers, devices))
}
