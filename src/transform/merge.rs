//! Joins tables.

use std::collections::HashMap;

use serde_json::Value;

use super::{TransformError, convert, in_form, items, renumber};
use crate::generate::{NewTable, Target};
use crate::table::{Fields, Form, RankTable, Server};
use crate::text::{brief, list};

/// A value that a table may have only once.
#[derive(Clone, PartialEq, Eq, Hash)]
struct UniqueValue {
    key: &'static str,
    /// The super pod or the network in which the value is unique, or empty for the whole table.
    scope: String,
    value: String,
}

impl UniqueValue {
    fn new(key: &'static str, scope: &str, value: &str) -> Self {
        Self { key, scope: scope.to_owned(), value: value.to_owned() }
    }
}

fn unique_values(server: &Server, form: Form) -> Vec<UniqueValue> {
    let mut values = Vec::new();
    let mut add = |key, scope: &str, value: &str| values.push(UniqueValue::new(key, scope, value));
    if form != Form::V2_0 {
        add("server_id", "", &server.id);
    }
    for device in &server.devices {
        for address in device.ip().unwrap_or_default().split_terminator(',') {
            add("device_ip", "", address);
        }
        if let Some(id) = device.super_device_id {
            add("super_device_id", server.super_pod_id().unwrap_or_default(), &id.to_string());
        }
        let levels = device.fields.get("level_list").map(|field| serde_json::from_str(&field.json));
        let levels: Value = levels.and_then(Result::ok).unwrap_or_default();
        if let Some(id) = device.fields.get("local_id") {
            add("local_id", &levels[0]["net_instance_id"].to_string(), &id.json);
        }
        for entry in items(&levels).flat_map(|level| items(&level["rank_addr_list"])) {
            let address = entry["addr"].as_str().unwrap_or_default();
            if address.contains(|c| !matches!(c, '0' | '.' | ':')) {
                add("addr", "", address);
            }
        }
    }
    values
}

/// Joins tables. The ranks of each table follow the ranks of the table before it. If the tables
/// have different values for a top-level key, the first value is kept, with a warning.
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

/// Returns the joined table, and the top-level keys on which the tables disagree.
fn join(tables: Vec<RankTable>, form: Form) -> Result<(RankTable, Vec<String>), TransformError> {
    let mut whole = RankTable { form, servers: Vec::new(), fields: Fields::default() };
    let mut first_tables = HashMap::new();
    let mut disputed = Vec::new();
    let mut ranks = 0;
    for (position, mut table) in tables.into_iter().enumerate() {
        for unique in table.servers.iter().flat_map(|server| unique_values(server, form)) {
            let first = *first_tables.entry(unique.clone()).or_insert(position);
            if first != position {
                let UniqueValue { key, value, .. } = unique;
                return Err(TransformError::Clash { key, value, tables: [first, position] });
            }
        }
        for field in table.fields.iter() {
            match whole.fields.get(&field.key) {
                Some(kept) if kept == field || disputed.contains(&field.key) => {}
                Some(_) => disputed.push(field.key.clone()),
                None => whole.fields.push(&field.key, field.json.clone(), field.is_read),
            }
        }
        renumber(&mut table.servers, ranks);
        ranks += table.rank_count();
        whole.servers.append(&mut table.servers);
    }
    Ok((whole, disputed))
}
