//! What `--fix` would change, as a unified diff.

use std::time::Duration;

use similar::{ChangeTag, TextDiff};

use crate::cli::output::{BOLD, GREEN, Palette, RED};
use crate::text::printable;

const MAX_LINES: usize = 400;
const MAX_WIDTH: usize = 240;

pub(in crate::cli) fn patch(label: &str, before: &str, after: &str, palette: Palette) -> String {
    // Past the time limit the diff is still right, only longer than it need be.
    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(before, after);
    let mut lines = Vec::new();
    let mut hidden = 0;
    for hunk in diff.unified_diff().context_radius(1).iter_hunks() {
        let first_of = |tag| {
            hunk.iter_changes()
                .find(|change| change.tag() == tag)
                .map_or("", |change| change.value())
        };
        let same = first_of(ChangeTag::Delete)
            .chars()
            .zip(first_of(ChangeTag::Insert).chars())
            .take_while(|(a, b)| a == b)
            .count();
        lines.extend((lines.len() < MAX_LINES).then(|| palette.paint(BOLD, hunk.header())));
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
    lines.extend((hidden > 0).then(|| format!("... and {hidden} more lines")));
    let header = (!lines.is_empty()).then(|| format!("--- {label}\n+++ {label}"));
    header.into_iter().chain(lines).map(|line| line + "\n").collect()
}

/// A very long line is shown around its first change, which comes after `same` characters.
fn shorten(line: &str, same: usize) -> String {
    let line = line.trim_end_matches(['\r', '\n']);
    let shown = match line.chars().nth(MAX_WIDTH) {
        None => line.to_owned(),
        Some(_) => format!(
            "...{}...",
            line.chars()
                .skip(same.saturating_sub(MAX_WIDTH / 4))
                .take(MAX_WIDTH / 2)
                .collect::<String>()
        ),
    };
    shown.split('\t').map(printable).collect::<Vec<_>>().join("\t")
}
