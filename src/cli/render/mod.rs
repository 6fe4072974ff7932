//! Results as text. Renderers return strings, and commands print them.

pub(super) mod changes;
pub(super) mod ci;
pub(super) mod diagnostics;
mod excerpt;
pub(super) mod explanation;
pub(super) mod findings;
pub(super) mod ide;
pub(super) mod jobs;
pub(super) mod outcome;
pub(super) mod patch;
pub(super) mod picture;
pub(super) mod plan;

use std::time::Duration;

/// `0.3s`, `42s`, `4m12s`, `3h05m`.
pub(super) fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        ..10 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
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
