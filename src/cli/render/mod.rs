//! Results as text. Renderers return strings, and commands print them.

pub(super) mod changes;
pub(super) mod ci;
pub(super) mod devices;
pub(super) mod diagnosis;
pub(super) mod diagnostics;
pub(super) mod ending;
mod excerpt;
pub(super) mod explanation;
pub(super) mod findings;
pub(super) mod grid;
pub(super) mod ide;
pub(super) mod jobs;
pub(super) mod line_merger;
pub(super) mod meter;
pub(super) mod narration;
pub(super) mod patch;
pub(super) mod picture;
pub(super) mod plan;
pub(super) mod prefix;
pub(super) mod stacks;

use std::path::Path;

use unicode_width::UnicodeWidthStr;

use crate::text::shown;

/// The path relative to the current folder, if it lies below that folder.
fn nearby(path: &Path) -> String {
    let cwd = std::env::current_dir().unwrap_or_default();
    shown(path.strip_prefix(cwd).ok().filter(|path| !path.as_os_str().is_empty()).unwrap_or(path))
}

/// `text` with spaces added, to fill `width` columns of a terminal. `format!` pads by characters,
/// but a Chinese character takes two columns.
fn padded(text: &str, width: usize) -> String {
    text.to_owned() + &" ".repeat(width.saturating_sub(text.width()))
}

/// Rows with their cells padded to line up.
pub(super) fn columns(rows: &[Vec<String>], indent: &str) -> String {
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in rows {
        for (cell, width) in row.iter().zip(&mut widths) {
            *width = cell.width().max(*width);
        }
    }
    let mut text = String::new();
    for row in rows {
        let cells: Vec<_> =
            row.iter().zip(&widths).map(|(cell, width)| padded(cell, *width)).collect();
        text += &format!("{indent}{}\n", cells.join("  ").trim_end());
    }
    text
}

#[cfg(test)]
mod tests {
    use super::grid::{GridRow, Mark, grid};
    use crate::cli::output::Palette;

    #[test]
    fn wide_characters_line_up_in_columns_and_grids() {
        let names = ["计算节点", "node"].map(str::to_owned);
        let rows = names.clone().map(|name| vec![name, "0".to_owned()]);
        assert_eq!(super::columns(&rows, ""), "计算节点  0\nnode      0\n");
        let rows = names.map(|name| GridRow { name, marks: vec![(0, Mark::Healthy)] });
        let text = grid(&rows, &[], Palette { is_coloured: false });
        assert_eq!(text, "    device  0\n  计算节点  ■\n  node      ■\n\n");
    }
}
