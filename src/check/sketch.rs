//! A table's outline with its faults in place, for drawing. Unlike the model, it can be made of a
//! broken table.

use foldhash::HashSet;
use serde::Serialize;

use super::cluster::{Cluster, DeviceIp};
use super::findings::Findings;
use super::{Purpose, Report, Severity, ValidateOptions, inspect};
use crate::format::{Document, Node};

/// A server as far as it can be made out.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ServerSketch {
    /// Its id.
    pub server_id: String,
    /// Its super pod.
    pub super_pod_id: Option<String>,
    /// The worst fault of the server's own keys, or of its devices as a set.
    pub fault: Option<Severity>,
    /// In the file's order.
    pub devices: Vec<DeviceSketch>,
}

/// A device as far as it can be made out.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct DeviceSketch {
    /// Its physical id.
    pub device_id: Option<u32>,
    /// Its rank.
    pub rank: Option<u32>,
    /// Its address, as written.
    pub device_ip: Option<String>,
    /// The worst fault of its keys.
    pub fault: Option<Severity>,
}

/// What `ranktable show` draws: a table's servers with their faults in place, even if it is broken.
/// There are none if the file describes no single job.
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
    let within = |node: Node| {
        let span = node.span();
        &places[places.partition_point(|(at, _)| *at < span.start)
            ..places.partition_point(|(at, _)| *at < span.end)]
    };
    let server = |(index, (server, devices)): (
        usize,
        (&super::cluster::ServerEntry, &[super::cluster::DeviceEntry]),
    )| {
        let of_devices: HashSet<_> =
            devices.iter().flat_map(|device| within(device.node)).map(|(at, _)| at).collect();
        let is_own = |(at, _): &&(u32, Severity)| !of_devices.contains(at);
        let devices = devices.iter().map(|device| DeviceSketch {
            device_id: device.id.map(|id| id.value),
            rank: device.rank.map(|rank| rank.value),
            device_ip: if let DeviceIp::Given(ip) | DeviceIp::Unread(ip) = device.ip {
                Some(ip.text().into_owned())
            } else {
                None
            },
            fault: within(device.node).iter().map(|(_, severity)| *severity).min(),
        });
        ServerSketch {
            server_id: server
                .id
                .as_ref()
                .map_or_else(|| format!("server-{index}"), |id| id.value.to_string()),
            super_pod_id: server.super_pod.as_deref().map(str::to_owned),
            fault: within(server.node).iter().filter(is_own).map(|(_, severity)| *severity).min(),
            devices: devices.collect(),
        }
    };
    cluster.iter().enumerate().map(server).collect()
}
