//! Joins tables.

use std::collections::HashMap;

use super::{TransformError, convert, in_form, renumber};
use crate::generate::{NewTable, Target};
use crate::table::{Device, Fields, Form, RankTable};
use crate::text::{brief, list};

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

/// Joins tables, whose ranks follow each other in the order given. Where they differ in a key at the
/// top level, the first value is kept, with a warning.
///
/// ```
/// use ranktable::{Target, from_inventory, merge};
///
/// let of = |row: &str| from_inventory(format!("server,device,device_ip\n{row}").into(), Target::default());
/// let pieces = vec![of("a,0,10.1.0.1")?.table, of("b,0,10.1.0.2")?.table];
/// assert_eq!(merge(pieces, Target::default())?.table.rank_count(), 2);
/// # Ok::<(), ranktable::TransformError>(())
/// ```
pub fn merge(tables: Vec<RankTable>, target: Target) -> Result<NewTable, TransformError> {
    let first_with = |test: fn(Form) -> bool| tables.iter().position(|table| test(table.form));
    let form = match (first_with(|form| form == Form::V2_0), first_with(|form| form != Form::V2_0))
    {
        (None, None) => return Err(TransformError::NothingLeft),
        (Some(new), Some(old)) => return Err(TransformError::MixedVersions { tables: [new, old] }),
        (Some(_), None) => Form::V2_0,
        (None, Some(_)) => first_with(|form| form == Form::V1_2).map_or(Form::V1_0, |_| Form::V1_2),
    };
    let tables =
        tables.into_iter().map(|table| in_form(table, Some(form))).collect::<Result<_, _>>()?;
    let (table, disputed) = join(tables, form)?;
    let mut new = convert(table, target)?;
    if !disputed.is_empty() {
        let keys = list(disputed.iter().map(|key| brief(key)), 16);
        new.warnings.push(format!("the tables differ in {keys}; the first value is kept"));
    }
    Ok(new)
}

/// Also returns the keys at the top level on which they disagree.
fn join(tables: Vec<RankTable>, form: Form) -> Result<(RankTable, Vec<String>), TransformError> {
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
                    return Err(TransformError::Clash {
                        key: claim.0,
                        value: claim.2,
                        tables: [first, position],
                    });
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
