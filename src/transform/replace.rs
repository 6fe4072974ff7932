//! A table in which another machine has one server's ranks.

use itertools::Itertools;

use crate::host::{DeviceFacts, Survey};
use crate::table::{RankTable, parse_address};
use crate::text::count;

#[derive(Debug, thiserror::Error)]
pub(crate) enum UnfitSpare {
    #[error("it has {}, but the server to replace has {needed}", count(*.found, "device"))]
    TooFewDevices { found: usize, needed: usize },
    #[error("its device {device} has no address")]
    NoAddress { device: u32 },
    #[error("it is in no super pod")]
    NoPod,
}

/// The table with the spare `name` in place of the server at `index`. A spare with no NPU takes
/// over the devices as they are.
pub(crate) fn replace_server(
    table: &RankTable,
    index: usize,
    name: &str,
    survey: &Survey,
) -> Result<RankTable, UnfitSpare> {
    let mut table = table.clone();
    let server = &mut table.servers[index];
    let address = survey.host_ip.to_string();
    let is_named = parse_address(&server.id).is_none();
    server.id = if is_named { name.to_owned() } else { address.clone() };
    if server.host_ip.is_some()
        || (is_named && server.devices.iter().all(|device| device.ip.is_some()))
    {
        server.host_ip = Some(address.clone());
    }
    server.container_ip = server.container_ip.as_ref().map(|_| address);
    if survey.devices.is_empty() {
        return Ok(table);
    }

    let same_ids = server
        .devices
        .iter()
        .map(|device| survey.devices.iter().find(|facts| facts.id == device.id));
    let chosen: Vec<&DeviceFacts> =
        same_ids.collect::<Option<_>>().unwrap_or_else(|| survey.devices.iter().collect());
    let found = chosen.len();
    let needed = server.devices.len();
    if found < needed {
        return Err(UnfitSpare::TooFewDevices { found, needed });
    }
    for (device, facts) in server.devices.iter_mut().zip(&chosen) {
        device.id = facts.id;
        // The backup address and port belonged to the old machine.
        device.fields.retain(|field| !field.key.starts_with("backup_device"));
        if device.ip.as_ref().is_some_and(|ip| !ip.is_empty()) {
            if facts.addresses.is_empty() {
                return Err(UnfitSpare::NoAddress { device: facts.id.0 });
            }
            device.ip = Some(facts.addresses.iter().join(",").into());
        }
        if device.super_device_id.is_some() {
            device.super_device_id = Some(facts.pod.ok_or(UnfitSpare::NoPod)?.sdid);
        }
    }
    if server.super_pod_id.is_some() {
        server.super_pod_id =
            Some(chosen[0].pod.ok_or(UnfitSpare::NoPod)?.super_pod_id.to_string());
    }
    Ok(table)
}
