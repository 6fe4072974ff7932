//! A table's outline with its faults in place, for drawing. A broken table has an outline too.

use foldhash::HashSet;
use serde::Serialize;

use super::cluster::{Cluster, DeviceEntry, DeviceIp};
use super::findings::Findings;
use super::{Purpose, Report, Severity, ValidateOptions, inspect};
use crate::format::{Document, Node};

/// A server, as far as it could be read.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ServerSketch {
    /// The server's id.
    pub server_id: String,
    /// The id of the server's super pod.
    pub super_pod_id: Option<String>,
    /// The highest severity of a mistake in the server's own keys, or in its set of devices.
    pub fault: Option<Severity>,
    /// The server's devices, in the file's order.
    pub devices: Vec<DeviceSketch>,
}

/// A device, as far as it could be read.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct DeviceSketch {
    /// The device's physical id.
    pub device_id: Option<u32>,
    /// The device's rank.
    pub rank: Option<u32>,
    /// The device's address, as written.
    pub device_ip: Option<String>,
    /// The highest severity of a mistake in the device's keys.
    pub fault: Option<Severity>,
}

/// Returns what `ranktable show` draws: a table's servers, marked with their mistakes. This also
/// works for an invalid table. The list of servers is empty unless the file describes exactly one
/// job.
pub fn sketch(document: &Document, options: &ValidateOptions) -> (Report, Vec<ServerSketch>) {
    let mut findings = Findings::default();
    let reading = inspect(document, options, Purpose::AsItIs, &mut findings);
    let report = Report::new(document, options, &reading, findings);
    let servers =
        reading.cluster.as_ref().map(|cluster| outline(cluster, &report)).unwrap_or_default();
    (report, servers)
}

fn outline(cluster: &Cluster, report: &Report) -> Vec<ServerSketch> {
    let places = report
        .diagnostics()
        .iter()
        .flat_map(|found| found.places.iter().map(|place| (*place, found.severity)));
    let mut places: Vec<(u32, Severity)> = places.collect();
    places.sort_unstable();
    let mut servers = Vec::new();
    for (index, (server, devices)) in cluster.iter().enumerate() {
        let of_devices = devices.iter().flat_map(|device| within(device.node, &places));
        let of_devices: HashSet<_> = of_devices.map(|(at, _)| at).collect();
        let own = within(server.node, &places).iter().filter(|(at, _)| !of_devices.contains(at));
        let id = server.id.as_ref().map(|id| id.value.to_string());
        servers.push(ServerSketch {
            server_id: id.unwrap_or_else(|| format!("server-{index}")),
            super_pod_id: server.super_pod.as_deref().map(str::to_owned),
            fault: own.map(|(_, severity)| *severity).min(),
            devices: devices.iter().map(|device| device_sketch(device, &places)).collect(),
        });
    }
    servers
}

fn device_sketch(device: &DeviceEntry, places: &[(u32, Severity)]) -> DeviceSketch {
    DeviceSketch {
        device_id: device.id.map(|id| id.value),
        rank: device.rank.map(|rank| rank.value),
        device_ip: match device.ip {
            DeviceIp::Given(ip) | DeviceIp::Unread(ip) => Some(ip.text().into_owned()),
            _ => None,
        },
        fault: within(device.node, places).iter().map(|(_, severity)| *severity).min(),
    }
}

/// The faults inside `node`. `places` is sorted by offset.
fn within<'p>(node: Node, places: &'p [(u32, Severity)]) -> &'p [(u32, Severity)] {
    let index_of = |offset: u32| places.partition_point(|(at, _)| *at < offset);
    &places[index_of(node.span().start)..index_of(node.span().end)]
}
