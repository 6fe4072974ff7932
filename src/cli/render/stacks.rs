//! Ranks by where they are.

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
        text += &format!("and {}; --format json has all\n", count(rest, "more group"));
    }
    let label = if stacks.suspects.is_empty() { "no suspect" } else { "why" };
    text + &format!("{label}: {}\n", stacks.reason)
}

/// For a warning or a report.
pub(super) fn summary(stacks: &Stacks) -> String {
    let shown = if stacks.suspects.is_empty() {
        stacks.groups.len()
    } else {
        stacks.suspect_groups().count()
    };
    let groups = list(stacks.groups.iter().take(shown), 3);
    let label = if stacks.suspects.is_empty() { "no rank stands out" } else { "suspect" };
    format!("{label}: {groups}")
}

pub(super) fn place(frame: &Frame) -> String {
    format!("{} ({}:{})", printable(&frame.function), nearby(frame.file.as_ref()), frame.line)
}

fn block(group: &StackGroup, palette: Palette) -> String {
    let ranks = group.name();
    let mut text = match group {
        StackGroup { is_suspect: true, .. } => {
            format!("{} {}", palette.paint(RED, "suspect"), palette.paint(BOLD, ranks))
        }
        StackGroup { is_waiting: true, .. } => format!("{ranks}, waiting"),
        _ => ranks,
    };
    text.extend(
        group.own_frame().map(|frame| format!(" in {}", palette.paint(BOLD, place(frame)))),
    );
    text += "\n";
    if let [member] = &group.members[..] {
        let server = member.server.as_deref().map(brief).unwrap_or_default();
        let device = member.device.map_or(String::new(), |id| format!(", device {id}"));
        text += &format!("    server {server}{device}, pid {}\n", member.pid.unwrap_or(0));
    }
    if group.is_suspect || group.frames.is_empty() {
        text += &format!("    {}\n", printable(&group.state));
    }
    text.extend(group.unread.iter().map(|why| format!("    no line: {}\n", printable(why))));
    let is_own_innermost = group.own_frame() == group.frames.first();
    let depth = if group.is_suspect { SUSPECT_FRAMES } else { usize::from(!is_own_innermost) };
    text.extend(
        group
            .frames
            .iter()
            .take(depth)
            .map(|frame| format!("    {}\n", palette.paint(DIM, place(frame)))),
    );
    text
}
