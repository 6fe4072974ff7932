//! Takes one job out of a file that describes several: a global table, or a cross-cluster one.

use serde_json::{Value, json};

use super::TransformError;
use crate::format::{Document, canonical_json};

/// A part's name, its servers and its super pods.
type InnerJob = (String, Vec<Value>, Value);

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A group is one part, unless its ranks start again on each server: then each server is one.
fn groups(root: &Value) -> Vec<InnerJob> {
    let parts = |group: &Value| {
        let servers: Vec<Value> = items(&group["server_list"])
            .filter(|server| items(&server["device"]).next().is_some())
            .cloned()
            .collect();
        let (name, pods) = (text(&group["group_id"]), &group["super_pod_list"]);
        match servers
            .iter()
            .filter(|server| items(&server["device"]).any(|device| device["rank_id"] == "0"))
            .count()
        {
            _ if servers.is_empty() => Vec::new(),
            ..=1 => vec![(name, servers, pods.clone())],
            _ => (0..)
                .zip(servers)
                .map(|(index, server): (u32, _)| {
                    (format!("{name}.{index}"), vec![server], pods.clone())
                })
                .collect(),
        }
    };
    items(&root["server_group_list"]).flat_map(parts).collect()
}

fn clusters(root: &Value) -> Vec<InnerJob> {
    let part = |cluster: &Value| {
        let is_member = |server: &&Value| {
            items(&cluster["server_list"]).any(|member| member["server_id"] == server["server_id"])
        };
        (
            text(&cluster["cluster_id"]),
            items(&root["server_list"]).filter(is_member).cloned().collect(),
            Value::Null,
        )
    };
    items(&root["cluster_list"]).map(part).collect()
}

/// Takes the named job, or the only one, out of a global or a cross-cluster table, as an ordinary table with ranks from 0.
pub fn extract(document: &Document, name: Option<&str>) -> Result<Document, TransformError> {
    let root: Value = document
        .root()
        .and_then(|root| serde_json::from_str(&canonical_json(root)).ok())
        .unwrap_or_default();
    let is_global = root.get("server_group_list").is_some();
    let mut parts = if is_global { groups(&root) } else { clusters(&root) };
    let position = match name {
        Some(name) => parts.iter().position(|part| part.0 == name),
        None => (parts.len() == 1).then_some(0),
    };
    let Some(position) = position else {
        let known = parts.into_iter().map(|(name, ..)| name).collect();
        return Err(TransformError::NoPart { name: name.map(str::to_owned), known });
    };
    let (_, mut servers, mut pods) = parts.swap_remove(position);
    for server in servers.iter_mut().filter_map(Value::as_object_mut).filter(|_| is_global) {
        server.remove("server_ip").map(|address| server.entry("container_ip").or_insert(address));
    }
    let devices =
        servers.iter_mut().filter_map(|server| server.get_mut("device")?.as_array_mut()).flatten();
    let mut ranks: Vec<&mut Value> =
        devices.filter_map(|device| device.get_mut("rank_id")).collect();
    ranks.sort_by_key(|rank| text(rank).parse::<u64>().ok());
    (0..).zip(ranks).for_each(|(number, rank): (u32, _)| *rank = number.to_string().into());
    for members in pods
        .as_array_mut()
        .into_iter()
        .flatten()
        .filter_map(|pod| pod.get_mut("server_list")?.as_array_mut())
    {
        members.retain(|member| {
            servers.iter().any(|server| server["server_id"] == member["server_id"])
        });
    }
    let pods: Vec<&Value> =
        items(&pods).filter(|pod| items(&pod["server_list"]).next().is_some()).collect();
    let mut table = json!({"version": if pods.is_empty() { "1.0" } else { "1.2" }, "status": "completed", "server_list": servers});
    if !pods.is_empty() {
        table["super_pod_list"] = json!(pods);
    }
    Ok(Document::parse(format!("{table:#}")))
}
