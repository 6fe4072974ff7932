//! Joins tables.

use std::collections::HashMap;

use super::renumber;
use crate::table::{Device, Fields, Form, RankTable};

/// A value that two tables both have, and that one table may have only once.
pub(crate) struct Clash {
    pub key: &'static str,
    pub value: String,
    /// The positions of the two tables.
    pub tables: [usize; 2],
}

/// Each unique value of a device: its key, the scope in which it is unique, and its text.
fn claims(device: &Device, pod: &str) -> Vec<(&'static str, String, String)> {
    let mut claims = Vec::new();
    claims.extend(
        device
            .ip()
            .unwrap_or_default()
            .split_terminator(',')
            .map(|address| ("device_ip", String::new(), address.to_owned())),
    );
    claims.extend(
        device.super_device_id.map(|id| ("super_device_id", pod.to_owned(), id.to_string())),
    );
    let levels: serde_json::Value = device
        .fields
        .get("level_list")
        .and_then(|field| serde_json::from_str(&field.json).ok())
        .unwrap_or_default();
    claims.extend(
        device
            .fields
            .get("local_id")
            .map(|id| ("local_id", levels[0]["net_instance_id"].to_string(), id.json.clone())),
    );
    let entries = levels
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|level| level["rank_addr_list"].as_array())
        .flatten();
    let addresses = entries
        .filter_map(|entry| entry["addr"].as_str())
        .filter(|address| address.contains(|c| !matches!(c, '0' | '.' | ':')));
    claims.extend(addresses.map(|address| ("addr", String::new(), address.to_owned())));
    claims
}

/// Joins tables of one family, whose ranks follow each other in the order given. Also returns the
/// keys at the top level on which they disagree, of which the first table's value is kept.
pub(crate) fn merge(tables: Vec<RankTable>, form: Form) -> Result<(RankTable, Vec<String>), Clash> {
    let mut whole = RankTable { form, servers: Vec::new(), fields: Fields::default() };
    let (mut owners, mut disputed) = (HashMap::new(), Vec::new());
    let mut ranks = 0;
    for (position, mut table) in tables.into_iter().enumerate() {
        for server in &table.servers {
            let name =
                (form != Form::V2_0).then(|| ("server_id", String::new(), server.id.clone()));
            let of_devices = server
                .devices
                .iter()
                .flat_map(|device| claims(device, server.super_pod_id().unwrap_or_default()));
            for claim in name.into_iter().chain(of_devices) {
                let first = *owners.entry(claim.clone()).or_insert(position);
                if first != position {
                    return Err(Clash { key: claim.0, value: claim.2, tables: [first, position] });
                }
            }
        }
        for field in table.fields.iter() {
            match whole.fields.get(&field.key) {
                Some(kept) => disputed.extend(
                    (kept != field && !disputed.contains(&field.key)).then(|| field.key.clone()),
                ),
                None => whole.fields.push(&field.key, field.json.clone(), field.is_read),
            }
        }
        renumber(&mut table.servers, ranks);
        ranks += table.rank_count();
        whole.servers.append(&mut table.servers);
    }
    Ok((whole, disputed))
}
