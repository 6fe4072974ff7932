//! The devices of one or many servers, as a table and as JSON.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Value, json};

use super::columns;
use crate::cli::output::{GREEN, Palette, RED, YELLOW};
use crate::text::{brief, count, list, printable, ranges};
use crate::{DeviceState, DeviceStatus, HostDevices};

/// With more devices than this, neighbours that are alike share a row, to fit on one screen.
const MOST_SINGLE_ROWS: usize = 32;
const HEADINGS: [&str; 8] =
    ["HOST", "DEVICE", "LOGICAL", "VISIBLE", "CHIP", "HEALTH", "MEMORY (MB)", "STATE"];
/// The position of the column that is shown only if it differs from the logical ids.
const VISIBLE_COLUMN: usize = 3;

pub(in crate::cli) fn text(servers: &[HostDevices], palette: Palette) -> String {
    let all: Vec<&DeviceStatus> = servers.iter().flat_map(|server| &server.devices).collect();
    let shares_rows = all.len() > MOST_SINGLE_ROWS;
    let mut rows = vec![HEADINGS.map(str::to_owned).to_vec()];
    for server in servers {
        if server.devices.is_empty() {
            rows.push(empty_row(server, palette));
        }
        for alike in server.devices.chunk_by(|one, next| shares_rows && are_alike(one, next)) {
            rows.push(row(&server.host, alike, palette));
        }
    }
    if all.iter().all(|device| device.user_device_id.map(|id| id.0) == device.logical_id) {
        for row in &mut rows {
            row.remove(VISIBLE_COLUMN);
        }
    }
    columns(&rows, "") + &totals(servers, &all)
}

fn are_alike(one: &DeviceStatus, other: &DeviceStatus) -> bool {
    one.model == other.model
        && one.health == other.health
        && one.user_device_id.is_some() == other.user_device_id.is_some()
        && one.reason() == other.reason()
}

fn empty_row(server: &HostDevices, palette: Palette) -> Vec<String> {
    let mut row = vec![printable(&server.host).to_string()];
    row.resize(HEADINGS.len() - 1, "-".to_owned());
    row.push(if server.answered { "no NPU".to_owned() } else { palette.paint(RED, "no answer") });
    row
}

fn row(host: &str, devices: &[DeviceStatus], palette: Palette) -> Vec<String> {
    let first = &devices[0];
    let cells = [
        printable(host).to_string(),
        ranges(devices.iter().map(|device| device.device_id.0)),
        ranges(devices.iter().filter_map(|device| device.logical_id)),
        ranges(devices.iter().filter_map(|device| Some(device.user_device_id?.0))),
        chip(first),
        brief(first.health.as_deref().unwrap_or_default()),
        memory(devices).unwrap_or_default(),
        state(first, palette),
    ];
    cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { cell }).to_vec()
}

/// npu-smi's name is the more exact one, except where it hides the generation, as on an A3.
fn chip(device: &DeviceStatus) -> String {
    let model = device.model.as_deref().unwrap_or_default();
    let generation = device.chip.map(|chip| chip.to_string()).unwrap_or_default();
    if model.contains(&generation) { brief(model) } else { generation }
}

fn memory(devices: &[DeviceStatus]) -> Option<String> {
    let used = devices.iter().filter_map(|device| device.memory_used_mb);
    let (least, most) = used.minmax().into_option()?;
    let used = if least == most { most.to_string() } else { format!("{least}-{most}") };
    let total = devices.iter().filter_map(|device| device.memory_total_mb).max();
    Some(total.map_or(used.clone(), |total| format!("{used} / {total}")))
}

fn state_word(state: DeviceState) -> &'static str {
    match state {
        DeviceState::Free => "free",
        DeviceState::Busy => "busy",
        DeviceState::Broken => "broken",
        DeviceState::Unavailable => "unavailable",
        DeviceState::Unknown => "unknown",
    }
}

fn state(device: &DeviceStatus, palette: Palette) -> String {
    let state = device.state();
    let colour = match state {
        DeviceState::Free => GREEN,
        DeviceState::Broken => RED,
        _ => YELLOW,
    };
    let word = palette.paint(colour, state_word(state));
    device.reason().map_or(word.clone(), |reason| format!("{word}: {reason}"))
}

fn totals(servers: &[HostDevices], devices: &[&DeviceStatus]) -> String {
    let mut text = count(devices.len(), "device");
    let states = devices.iter().map(|device| state_word(device.state())).sorted();
    if !devices.is_empty() {
        let counts = states.dedup_with_count().map(|(amount, word)| format!("{amount} {word}"));
        text += &format!(": {}", counts.format(", "));
    }
    let silent = servers.iter().filter(|server| !server.answered).count();
    if silent > 0 {
        text += &format!("; {} did not answer", count(silent, "server"));
    }
    text + "\n"
}

/// Each message once, after the servers that have it.
pub(in crate::cli) fn by_message(
    servers: &[HostDevices],
    messages_of: fn(&HostDevices) -> &[String],
) -> Vec<String> {
    let mut hosts = BTreeMap::<&str, Vec<&str>>::new();
    for server in servers {
        for message in messages_of(server) {
            hosts.entry(message).or_default().push(&server.host);
        }
    }
    hosts.into_iter().map(|(message, hosts)| format!("{}: {message}", list(hosts, 8))).collect()
}

pub(in crate::cli) fn json(servers: &[HostDevices]) -> Value {
    json!({"servers": servers.iter().map(server_json).collect_vec()})
}

fn server_json(server: &HostDevices) -> Value {
    json!({
        "host": server.host,
        "answered": server.answered,
        "error": server.error,
        "warnings": server.warnings,
        "devices": server.devices.iter().map(device_json).collect_vec(),
    })
}

fn device_json(device: &DeviceStatus) -> Value {
    let job = device.job.clone().unwrap_or_default();
    json!({
        "device_id": device.device_id,
        "logical_id": device.logical_id,
        "user_device_id": device.user_device_id,
        "chip": device.chip,
        "model": device.model,
        "health": device.health,
        "memory_used_mb": device.memory_used_mb,
        "memory_total_mb": device.memory_total_mb,
        "state": device.state(),
        "reason": device.reason(),
        "job_id": job.job_id,
        "job_pid": job.pid,
        "job_uid": job.uid,
        "user": device.user(),
        "processes": device.processes.as_deref().unwrap_or_default(),
    })
}
