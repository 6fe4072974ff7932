//! Takes one job out of a file that describes several: a global table, or a cross-cluster one.

use serde_json::{Value, json};

use super::{TransformError, items};
use crate::format::{Document, canonical_json};

/// One job of a file that describes several.
struct Part {
    name: String,
    servers: Vec<Value>,
    super_pods: Value,
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A group is one part, unless its ranks start again on each server: then each server is one.
fn groups(root: &Value) -> Vec<Part> {
    let has_devices = |server: &&Value| items(&server["device"]).next().is_some();
    let has_rank_0 = |server: &&Value| items(&server["device"]).any(|own| own["rank_id"] == "0");
    let mut parts = Vec::new();
    for group in items(&root["server_group_list"]) {
        let servers: Vec<Value> =
            items(&group["server_list"]).filter(has_devices).cloned().collect();
        let name = text(&group["group_id"]);
        let pods = &group["super_pod_list"];
        let part = |name, servers| Part { name, servers, super_pods: pods.clone() };
        if servers.iter().filter(has_rank_0).count() > 1 {
            for (index, server) in servers.into_iter().enumerate() {
                parts.push(part(format!("{name}.{index}"), vec![server]));
            }
        } else if !servers.is_empty() {
            parts.push(part(name, servers));
        }
    }
    parts
}

fn clusters(root: &Value) -> Vec<Part> {
    let mut parts = Vec::new();
    for cluster in items(&root["cluster_list"]) {
        let ids: Vec<&Value> =
            items(&cluster["server_list"]).map(|own| &own["server_id"]).collect();
        let members =
            items(&root["server_list"]).filter(|server| ids.contains(&&server["server_id"]));
        let name = text(&cluster["cluster_id"]);
        parts.push(Part { name, servers: members.cloned().collect(), super_pods: Value::Null });
    }
    parts
}

/// Extracts the named job, or the only job, from a global or a cross-cluster table. The result is
/// an ordinary table with ranks from 0.
pub fn extract(document: &Document, name: Option<&str>) -> Result<Document, TransformError> {
    let root: Value = document
        .root()
        .and_then(|root| serde_json::from_str(&canonical_json(root)).ok())
        .unwrap_or_default();
    let is_global = root.get("server_group_list").is_some();
    let mut parts = if is_global { groups(&root) } else { clusters(&root) };
    let position = match name {
        Some(name) => parts.iter().position(|part| part.name == name),
        None => (parts.len() == 1).then_some(0),
    };
    let Some(position) = position else {
        let known = parts.into_iter().map(|part| part.name).collect();
        return Err(TransformError::NoPart { name: name.map(str::to_owned), known });
    };
    let Part { mut servers, super_pods: mut pods, .. } = parts.swap_remove(position);
    for server in servers.iter_mut().filter_map(Value::as_object_mut) {
        if is_global && let Some(address) = server.remove("server_ip") {
            server.entry("container_ip").or_insert(address);
        }
    }
    let devices =
        servers.iter_mut().filter_map(|server| server.get_mut("device")?.as_array_mut()).flatten();
    let mut ranks: Vec<&mut Value> =
        devices.filter_map(|device| device.get_mut("rank_id")).collect();
    ranks.sort_by_key(|rank| text(rank).parse::<u64>().ok());
    for (number, rank) in ranks.into_iter().enumerate() {
        *rank = number.to_string().into();
    }
    for pod in pods.as_array_mut().into_iter().flatten() {
        if let Some(Value::Array(members)) = pod.get_mut("server_list") {
            members
                .retain(|member| servers.iter().any(|own| own["server_id"] == member["server_id"]));
        }
    }
    let pods: Vec<&Value> =
        items(&pods).filter(|pod| items(&pod["server_list"]).next().is_some()).collect();
    let mut table = json!({"version": "1.0", "status": "completed", "server_list": servers});
    if !pods.is_empty() {
        table["version"] = "1.2".into();
        table["super_pod_list"] = json!(pods);
    }
    Ok(Document::parse(format!("{table:#}")))
}
