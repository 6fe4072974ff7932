//! Results as text. Renderers return strings, and commands print them.

pub(super) mod changes;
pub(super) mod ci;
pub(super) mod diagnosis;
pub(super) mod diagnostics;
pub(super) mod ending;
mod excerpt;
pub(super) mod explanation;
pub(super) mod findings;
pub(super) mod grid;
pub(super) mod ide;
pub(super) mod jobs;
pub(super) mod meter;
pub(super) mod narration;
pub(super) mod patch;
pub(super) mod picture;
pub(super) mod plan;
pub(super) mod prefix;
pub(super) mod stacks;

use std::path::Path;

use crate::text::shown;

/// A path from the current folder, if it lies below it.
fn nearby(path: &Path) -> String {
    let cwd = std::env::current_dir().unwrap_or_default();
    shown(path.strip_prefix(cwd).ok().filter(|path| !path.as_os_str().is_empty()).unwrap_or(path))
}

/// Rows with their cells padded to line up.
pub(super) fn columns(rows: &[Vec<String>], indent: &str) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<String> =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        format!("{indent}{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}
