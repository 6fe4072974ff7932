//! What `--fix` would change, as a unified diff.

use std::time::Duration;

use similar::{ChangeTag, TextDiff};

use crate::cli::output::{BOLD, GREEN, Palette, RED};
use crate::text::printable;

const MAX_LINES: usize = 400;
const MAX_WIDTH: usize = 240;

pub(in crate::cli) fn patch(label: &str, before: &str, after: &str, palette: Palette) -> String {
    // Past the time limit the diff is still right, but may be longer than needed.
    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(before, after);
    let mut lines = Vec::new();
    let mut hidden = 0;
    for hunk in diff.unified_diff().context_radius(1).iter_hunks() {
        let [old, new] = [ChangeTag::Delete, ChangeTag::Insert].map(|tag| {
            let first = hunk.iter_changes().find(|change| change.tag() == tag);
            first.map_or("", |change| change.value())
        });
        let same = old.chars().zip(new.chars()).take_while(|(a, b)| a == b).count();
        if lines.len() < MAX_LINES {
            lines.push(palette.paint(BOLD, hunk.header()));
        }
        for change in hunk.iter_changes() {
            if lines.len() >= MAX_LINES {
                hidden += 1;
                continue;
            }
            let line = format!("{}{}", change.tag(), shorten(change.value(), same));
            lines.push(match change.tag() {
                ChangeTag::Delete => palette.paint(RED, line),
                ChangeTag::Insert => palette.paint(GREEN, line),
                ChangeTag::Equal => line,
            });
        }
    }
    if lines.is_empty() {
        return String::new();
    }
    if hidden > 0 {
        lines.push(format!("... and {hidden} more lines"));
    }
    format!("--- {label}\n+++ {label}\n{}\n", lines.join("\n"))
}

/// A very long line is shown around its first change, which comes after `same` characters.
fn shorten(line: &str, same: usize) -> String {
    let mut shown = line.trim_end_matches(['\r', '\n']).to_owned();
    if shown.chars().nth(MAX_WIDTH).is_some() {
        let part = shown.chars().skip(same.saturating_sub(MAX_WIDTH / 4)).take(MAX_WIDTH / 2);
        shown = format!("...{}...", part.collect::<String>());
    }
    shown.split('\t').map(printable).collect::<Vec<_>>().join("\t")
}
