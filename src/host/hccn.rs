//! What `hccn_tool` prints and what `/etc/hccn.conf` holds.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::table::PhysicalDeviceId;

/// The values of the `key: value` lines with this key.
pub(super) fn values<'t>(text: &'t str, key: &'t str) -> impl Iterator<Item = &'t str> {
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .filter(move |(name, _)| name.trim() == key)
        .map(|(_, value)| value.trim())
}

/// Parses `-ip -g`, with or without `-inet6`: one address for each port that has one set.
pub(super) fn addresses(text: &str) -> Option<Vec<IpAddr>> {
    let listed: Vec<IpAddr> = values(text, "ipaddr")
        .chain(values(text, "ipv6_address"))
        .map(str::parse)
        .collect::<Result<_, _>>()
        .ok()?;
    let is_understood = !listed.is_empty() || text.contains("no ip was preset");
    is_understood.then(|| listed.into_iter().filter(|address| !address.is_unspecified()).collect())
}

/// Parses `-vnic -g`: an A3 device's address inside its super pod.
pub(super) fn vnic_address(text: &str) -> Option<IpAddr> {
    values(text, "vnic ipaddr").next()?.parse().ok()
}

pub(super) fn is_link_up(text: &str) -> Option<bool> {
    let status = values(text, "link status").next()?;
    ["UP", "DOWN"].contains(&status).then_some(status == "UP")
}

/// Parses `-net_health -g`: the result of the device's own probe of its `netdetect` address.
pub(super) fn net_health(text: &str) -> Option<String> {
    values(text, "net health status").next().map(str::to_owned)
}

/// A device with no certificate prints no switch, and cannot use TLS.
pub(super) fn is_tls_on(text: &str) -> Option<bool> {
    match text.split_once("tls switch[").and_then(|(_, rest)| rest.get(..2)) {
        Some("0]") => Some(false),
        Some("1]") => Some(true),
        _ => text.contains("No certificate found").then_some(false),
    }
}

/// The numbers of packets that were sent and answered. A ping that sent none has tested nothing.
pub(super) fn ping(text: &str) -> Option<(u32, u32)> {
    let (sent, rest) = text.lines().find_map(|line| line.split_once(" packets transmitted,"))?;
    let sent = sent.trim().parse().ok().filter(|sent| *sent > 0)?;
    Some((sent, rest.split_whitespace().next()?.parse().ok()?))
}

/// Each device's saved address, or the text that stands in its place. An IPv4 address outranks an
/// IPv6 one.
pub(super) fn saved_addresses(conf: &str) -> BTreeMap<PhysicalDeviceId, Result<IpAddr, String>> {
    let mut saved = BTreeMap::new();
    for prefix in ["IPv6address_", "address_"] {
        let lines = conf.trim_start_matches('\u{feff}').split(['\n', '\r']);
        for (key, value) in lines.filter_map(|line| line.split_once('=')) {
            let Some(Ok(id)) = key.trim().strip_prefix(prefix).map(str::parse) else { continue };
            let value = value.trim();
            let address = value.parse::<IpAddr>().map_err(|_| value.to_owned());
            if !value.is_empty() && !address.as_ref().is_ok_and(IpAddr::is_unspecified) {
                saved.insert(PhysicalDeviceId(id), address);
            }
        }
    }
    saved
}
