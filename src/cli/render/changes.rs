//! A diff, in a few lines however large the tables are.

use std::mem::discriminant;

use crate::cli::output::{GREEN, Palette, RED, YELLOW};
use crate::text::{brief, count, numbered};
use crate::{Change, FieldChange, RankId};

/// Up to this many changes of one kind are all shown. Of more, only `SHOWN_OF_MANY` are.
const SHOWN_IN_FULL: usize = 8;
const SHOWN_OF_MANY: usize = 3;

pub(in crate::cli) fn changes(changes: &[Change], palette: Palette) -> String {
    let mut kinds: Vec<Vec<&Change>> = Vec::new();
    for change in changes {
        match kinds.iter_mut().find(|kind| discriminant(kind[0]) == discriminant(change)) {
            Some(kind) => kind.push(change),
            None => kinds.push(vec![change]),
        }
    }
    let mut text = String::new();
    for kind in kinds {
        let (mark, style) = match kind[0] {
            Change::ServerAdded { .. } | Change::DeviceAdded { .. } => ('+', GREEN),
            Change::ServerRemoved { .. } | Change::DeviceRemoved { .. } => ('-', RED),
            _ => ('~', YELLOW),
        };
        let mark = palette.paint(style, mark);
        let shown = if kind.len() > SHOWN_IN_FULL { SHOWN_OF_MANY } else { kind.len() };
        text.extend(kind[..shown].iter().map(|change| format!("{mark} {}\n", describe(change))));
        if shown < kind.len() {
            let rest = format!("{} more {}", kind.len() - shown, plural(kind[0]));
            text += &format!("{mark} ... and {rest}; --format json lists all changes\n");
        }
    }
    text
}

fn plural(change: &Change) -> &'static str {
    match change {
        Change::ServerAdded { .. } => "servers added",
        Change::ServerRemoved { .. } => "servers removed",
        Change::DeviceAdded { .. } => "devices added",
        Change::DeviceRemoved { .. } => "devices removed",
        Change::RanksMoved { .. } => "ranges of ranks moved",
        Change::AddressChanged(_) => "addresses changed",
        Change::SettingChanged(_) | Change::ChecksumOnly { .. } => "values changed",
    }
}

fn describe(change: &Change) -> String {
    let is_added = matches!(change, Change::ServerAdded { .. } | Change::DeviceAdded { .. });
    let verb = if is_added { "added" } else { "removed" };
    match change {
        Change::ServerAdded { server_id, device_ids, ranks }
        | Change::ServerRemoved { server_id, device_ids, ranks } => {
            let devices = numbered("device", device_ids.iter().copied());
            let ranks = numbered("rank", ranks.iter().copied());
            format!("server {} {verb}: {devices}, {ranks}", brief(server_id))
        }
        Change::DeviceAdded { server_id, device_id, rank }
        | Change::DeviceRemoved { server_id, device_id, rank } => {
            format!("server {}: device {device_id} {verb}, rank {rank}", brief(server_id))
        }
        Change::RanksMoved { from, to, count: 1, server_id, device_id, .. } => {
            format!("rank {from} moved to {to}: device {device_id} of server {}", brief(server_id))
        }
        Change::RanksMoved { from, to, count: length, server_id, servers, .. } => {
            let run = |first: &RankId| format!("{first}-{}", first.0 + (length - 1));
            let others = if *servers > 1 {
                format!(" and {}", count(servers - 1, "other server"))
            } else {
                String::new()
            };
            format!("ranks {} moved to {}: server {}{others}", run(from), run(to), brief(server_id))
        }
        Change::AddressChanged(change) | Change::SettingChanged(change) => describe_field(change),
        Change::ChecksumOnly { pointer, detail } => {
            format!("checksum only: {}", format!("{} {detail}", brief(pointer)).trim())
        }
    }
}

fn describe_field(change: &FieldChange) -> String {
    let owner = match (&change.server_id, change.device_id) {
        (Some(server), Some(device)) => format!("server {}, device {device}: ", brief(server)),
        (Some(server), None) => format!("server {}: ", brief(server)),
        (None, _) => String::new(),
    };
    let field = brief(&change.field);
    match (change.before.as_deref(), change.after.as_deref()) {
        (Some(before), Some(after)) => {
            let [before, after] = from_first_difference(before, after);
            format!("{owner}{field} changed from {before} to {after}")
        }
        (Some(before), None) => format!("{owner}{field} {} removed", brief(before)),
        (None, after) => format!("{owner}{field} {} added", brief(after.unwrap_or_default())),
    }
}

/// A long value, such as a 2.0 rank's levels, is shown from the member in which it first differs.
fn from_first_difference(before: &str, after: &str) -> [String; 2] {
    let common = before.bytes().zip(after.bytes()).take_while(|(a, b)| a == b).count();
    let start = before.as_bytes()[..common].iter().rposition(|byte| b",{".contains(byte));
    if before.starts_with(['[', '{'])
        && let Some(start) = start
    {
        let members = [before, after].map(|text| text[start + 1..].split([',', '}']).next());
        return members.map(|member| brief(member.unwrap_or_default()));
    }
    [before, after].map(|text| if text.is_empty() { "\"\"".to_owned() } else { brief(text) })
}
