//! Finds why two files of one topology have different checksums.

use std::collections::BTreeMap;

use super::Change;
use crate::format::{Document, Kind, Node, canonical_json, canonical_members, pointer_step};
use crate::text::brief;

/// Such differences often repeat on every device, so a few examples are enough.
const MAX_CHANGES: usize = 5;

pub(super) fn explain(before: &Document, after: &Document) -> Vec<Change> {
    let mut changes = Vec::new();
    if let Some((before, after)) = before.root().zip(after.root()) {
        compare(before, after, "", &mut changes);
    }
    if changes.is_empty() {
        let detail = match (before.checksum(), after.checksum()) {
            (None, _) => "HCCL cannot parse the first file, so it has no checksum",
            (_, None) => "HCCL cannot parse the second file, so it has no checksum",
            _ => "the layout differs, and in version 2.0 every byte of the file counts",
        };
        changes.push(Change::ChecksumOnly { pointer: String::new(), detail: detail.to_owned() });
    }
    changes
}

fn compare(before: Node<'_>, after: Node<'_>, pointer: &str, changes: &mut Vec<Change>) {
    let old = canonical_json(before);
    let new = canonical_json(after);
    if old == new || changes.len() >= MAX_CHANGES {
        return;
    }
    let detail = match (before.kind(), after.kind()) {
        (Kind::Object, Kind::Object) => return compare_objects(before, after, pointer, changes),
        (Kind::Array, Kind::Array) if sorted_items(before) == sorted_items(after) => {
            "is in a different order".to_owned()
        }
        (Kind::Array, Kind::Array) if before.items().count() == after.items().count() => {
            for (index, (before, after)) in before.items().zip(after.items()).enumerate() {
                compare(before, after, &format!("{pointer}/{index}"), changes);
            }
            return;
        }
        _ => format!("changed from {} to {}", brief(&old), brief(&new)),
    };
    changes.push(Change::ChecksumOnly { pointer: pointer.to_owned(), detail });
}

fn compare_objects(before: Node<'_>, after: Node<'_>, pointer: &str, changes: &mut Vec<Change>) {
    let mut members = BTreeMap::<_, [Option<Node>; 2]>::new();
    for (side, object) in [before, after].into_iter().enumerate() {
        for (key, value) in canonical_members(object) {
            members.entry(key).or_default()[side] = Some(value);
        }
    }
    for (key, values) in members {
        if changes.len() >= MAX_CHANGES {
            return;
        }
        let pointer = format!("{pointer}/{}", pointer_step(&key));
        match values {
            [Some(before), Some(after)] => compare(before, after, &pointer, changes),
            [before, _] => {
                let side = if before.is_some() { "first" } else { "second" };
                changes.push(Change::ChecksumOnly {
                    pointer,
                    detail: format!("is only in the {side} file"),
                });
            }
        }
    }
}

fn sorted_items(list: Node<'_>) -> Vec<String> {
    let mut items: Vec<String> = list.items().map(canonical_json).collect();
    items.sort_unstable();
    items
}
