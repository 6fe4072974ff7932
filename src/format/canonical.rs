//! JSON as HCCL writes it out again for its checksum: no white space, keys sorted, the last of
//! repeats.

use std::borrow::Cow;
use std::fmt::Write;

use super::node::Node;
use super::raw::Kind;

pub(crate) fn canonical_json(node: Node<'_>) -> String {
    let mut json = String::new();
    write(node, &mut json);
    json
}

/// An object's members sorted by key, without those that a later one replaces.
pub(crate) fn canonical_members(object: Node<'_>) -> Vec<(Cow<'_, str>, Node<'_>)> {
    let mut members: Vec<_> = object.members().map(|(key, value)| (key.text(), value)).collect();
    members.reverse();
    members.sort_by(|a, b| a.0.cmp(&b.0));
    members.dedup_by(|a, b| a.0 == b.0);
    members
}

fn write(node: Node<'_>, json: &mut String) {
    match node.kind() {
        Kind::Null | Kind::Bool => json.push_str(node.source()),
        Kind::Number => write_number(node.source(), json),
        Kind::String | Kind::Bare => write_string(&node.text(), json),
        Kind::Array => {
            json.push('[');
            for (position, item) in node.items().enumerate() {
                json.push_str(if position > 0 { "," } else { "" });
                write(item, json);
            }
            json.push(']');
        }
        Kind::Object => {
            json.push('{');
            for (position, (key, value)) in canonical_members(node).into_iter().enumerate() {
                json.push_str(if position > 0 { "," } else { "" });
                write_string(&key, json);
                json.push(':');
                write(value, json);
            }
            json.push('}');
        }
    }
}

/// `1.50` and `15e-1` are one number to HCCL, but `1` and `1.0` are two.
fn write_number(source: &str, json: &mut String) {
    if source == "-0" {
        json.push('0');
    } else if source.parse::<i64>().is_ok() || source.parse::<u64>().is_ok() {
        json.push_str(source);
    } else {
        let _ = write!(json, "{}", serde_json::Value::from(source.parse::<f64>().ok()));
    }
}

fn write_string(value: &str, json: &mut String) {
    if value.bytes().any(|byte| matches!(byte, ..0x20 | b'"' | b'\\')) {
        let _ = write!(json, "{}", serde_json::Value::from(value));
    } else {
        json.extend(["\"", value, "\""]);
    }
}
