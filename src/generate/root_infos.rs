//! A 2.0 table from each Ascend 950 server's own entries.

use serde_json::{Map, Value, json};

use super::{GenerateError, NewTable, Target};
use crate::check::{ValidateOptions, load};
use crate::format::Document;
use crate::host::{ROOT_INFO_FILE, Survey};
use crate::text::{garbled_fault, numbered};

/// The ids that the file has for a server outside a super pod. All such servers would share these
/// ids.
const NO_POD_SERVER: &str = "sp-1_";
const NO_POD: &str = "superpod_-1";

pub(super) fn from_root_infos(
    surveys: &[Survey],
    target: Target,
) -> Result<NewTable, GenerateError> {
    let mut ranks = Vec::new();
    for survey in surveys {
        for mut entry in entries_of(survey)? {
            if let Some(fault) = entry.values().find_map(garbled_fault_in) {
                return Err(GenerateError::Input(format!(
                    "{ROOT_INFO_FILE} of server {}: the entry of device {} {fault}",
                    survey.host_ip, entry["device_id"]
                )));
            }
            entry.insert("rank_id".to_owned(), ranks.len().into());
            fix_levels(&mut entry, &survey.host_ip.to_string());
            ranks.push(entry);
        }
    }
    let mut table = json!({"version": "2.0", "status": "completed", "rank_count": ranks.len(), "rank_list": ranks});
    let mut detours =
        surveys.iter().filter_map(|survey| survey.root_info.as_ref()?.detour.as_ref());
    if detours.any(|detour| detour == "true") {
        table["detour"] = "true".into();
    }
    let options =
        ValidateOptions { chip: target.chip, reader: target.reader, ..ValidateOptions::default() };
    let loaded = load(&Document::parse(table.to_string()), &options);
    match (loaded.report.first_error(), loaded.table) {
        (None, Some(table)) => target.finish(table),
        (error, _) => Err(GenerateError::Input(format!(
            "HCCL would reject the table made from the servers' {ROOT_INFO_FILE} files{}; \
             generate the files again",
            error.map_or(String::new(), |error| format!(": {} [{}]", error.message, error.rule))
        ))),
    }
}

fn garbled_fault_in(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => garbled_fault(text),
        Value::Array(items) => items.iter().find_map(garbled_fault_in),
        Value::Object(members) => members.values().find_map(garbled_fault_in),
        _ => None,
    }
}

/// The entries of a server's devices. Each is kept whole, since a `local_id` and the order of
/// addresses cannot be worked out again.
fn entries_of(survey: &Survey) -> Result<Vec<Map<String, Value>>, GenerateError> {
    let listed = survey.root_info.iter().flat_map(|file| &file.entries);
    let entry_of = |id: u32| listed.clone().find(|entry| entry["device_id"] == id).cloned();
    let ids = survey.devices.iter().map(|device| device.id.0);
    let missing: Vec<u32> = ids.clone().filter(|id| entry_of(*id).is_none()).collect();
    if !missing.is_empty() {
        return Err(GenerateError::Input(format!(
            "{ROOT_INFO_FILE} of server {} has no entry for {}; generate the file again, or pass --device-ids",
            survey.host_ip,
            numbered("device", missing)
        )));
    }
    Ok(ids.filter_map(entry_of).collect())
}

/// Rewrites an entry's levels as HCCL's own tool and MindCluster write them.
fn fix_levels(entry: &mut Map<String, Value>, server: &str) {
    let Some(Value::Array(levels)) = entry.get_mut("level_list") else { return };
    levels.retain(|level| level["net_instance_id"] != NO_POD);
    for level in levels.iter_mut().filter(|level| level["net_layer"] == 0) {
        if level["net_type"] == "MESH" {
            level["net_type"] = "TOPO_FILE_DESC".into();
        }
        if level["net_instance_id"].as_str().is_some_and(|id| id.starts_with(NO_POD_SERVER)) {
            level["net_instance_id"] = server.into();
        }
    }
}
