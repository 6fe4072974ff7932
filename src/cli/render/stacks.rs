//! Renders the stacks of a job's ranks, with the ranks that are in one place as a group.

use super::nearby;
use crate::cli::output::{BOLD, DIM, Palette, RED};
use crate::event::{Frame, StackGroup, Stacks};
use crate::text::{brief, count, list, printable};

const SUSPECT_FRAMES: usize = 8;
const GROUPS_SHOWN: usize = 12;

pub(in crate::cli) fn text(stacks: &Stacks, palette: Palette) -> String {
    if stacks.groups.is_empty() {
        return String::new();
    }
    let mut text: String =
        stacks.groups.iter().take(GROUPS_SHOWN).map(|group| block(group, palette)).collect();
    if let Some(rest @ 1..) = stacks.groups.len().checked_sub(GROUPS_SHOWN) {
        text += &format!("and {}; --format json lists all groups\n", count(rest, "more group"));
    }
    let label = if stacks.suspects.is_empty() { "no suspect" } else { "why" };
    text + &format!("{label}: {}\n", stacks.reason)
}

/// The suspects in one line, for a warning or a report.
pub(super) fn summary(stacks: &Stacks) -> String {
    if stacks.suspects.is_empty() {
        format!("no suspect: {}", list(&stacks.groups, 3))
    } else {
        format!("suspect: {}", list(stacks.suspect_groups(), 3))
    }
}

pub(super) fn place(frame: &Frame) -> String {
    format!("{} ({}:{})", printable(&frame.function), nearby(frame.file.as_ref()), frame.line)
}

fn block(group: &StackGroup, palette: Palette) -> String {
    let ranks = group.name();
    let mut text = if group.is_suspect {
        format!("{} {}", palette.paint(RED, "suspect"), palette.paint(BOLD, ranks))
    } else if group.is_waiting {
        format!("{ranks}, waiting")
    } else {
        ranks
    };
    if let Some(frame) = group.own_frame() {
        text += &format!(" in {}", palette.paint(BOLD, place(frame)));
    }
    if group.left_early() {
        text += " left early";
    }
    text += "\n";
    if let [member] = &group.members[..] {
        let server = member.server.as_deref().map(brief).unwrap_or_default();
        let device = member.device.map_or(String::new(), |id| format!(", device {id}"));
        text += &format!("    server {server}{device}, pid {}\n", member.pid.unwrap_or(0));
    }
    if group.is_suspect || group.frames.is_empty() {
        text += &format!("    {}\n", printable(&group.state));
    }
    if let Some(why) = &group.unread {
        text += &format!("    no Python stack: {}\n", printable(why));
    }
    let is_own_innermost = group.own_frame() == group.frames.first();
    let depth = if group.is_suspect { SUSPECT_FRAMES } else { usize::from(!is_own_innermost) };
    for frame in group.frames.iter().take(depth) {
        text += &format!("    {}\n", palette.paint(DIM, place(frame)));
    }
    text
}
