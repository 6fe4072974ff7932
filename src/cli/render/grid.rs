//! Servers in rows and devices in columns, with a mark for each.

use std::collections::BTreeSet;

use unicode_width::UnicodeWidthStr;

use super::padded;
use crate::cli::output::{Palette, RED, YELLOW};
use crate::text::{brief, count};

/// Up to this many servers all get a row. With more, only servers with a fault do.
const ALL_ROWS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::cli) enum Mark {
    Healthy,
    Culprit,
    /// A suspect or a victim, as the legend says.
    Other,
    /// Nothing is known about the device.
    Blank,
}

pub(in crate::cli) struct GridRow {
    pub name: String,
    /// Each device's id and mark.
    pub marks: Vec<(u32, Mark)>,
}

impl Mark {
    fn paint(self, palette: Palette) -> String {
        match self {
            Self::Healthy => "■".to_owned(),
            Self::Culprit => palette.paint(RED, '✗'),
            Self::Other => palette.paint(YELLOW, '!'),
            Self::Blank => "·".to_owned(),
        }
    }
}

/// Draws the grid, and the entries of `legend` whose marks occur in it.
pub(in crate::cli) fn grid(rows: &[GridRow], legend: &[(Mark, &str)], palette: Palette) -> String {
    let has = |row: &GridRow, wanted: Mark| row.marks.iter().any(|(_, mark)| *mark == wanted);
    let mut shown: Vec<usize> = (0..rows.len()).collect();
    if rows.len() > ALL_ROWS {
        let is_faulty = |row: &&GridRow| has(row, Mark::Culprit) || has(row, Mark::Other);
        shown.sort_by_key(|&at| (!has(&rows[at], Mark::Culprit), !has(&rows[at], Mark::Other)));
        shown.truncate(rows.iter().filter(is_faulty).count().clamp(2, ALL_ROWS / 2));
    }
    shown.sort_unstable();

    let shown: Vec<&GridRow> = shown.into_iter().map(|index| &rows[index]).collect();
    let devices: BTreeSet<u32> =
        shown.iter().flat_map(|row| &row.marks).map(|(id, _)| *id).collect();
    let width = shown.iter().map(|row| brief(&row.name).width()).fold("device".len(), usize::max);
    let mut text = format!("  {:>width$}", "device");
    text.extend(devices.iter().map(|id| format!(" {id:>2}")));
    for row in &shown {
        text += &format!("\n  {}", padded(&brief(&row.name), width));
        for device in &devices {
            let mark = row.marks.iter().find(|(id, _)| id == device);
            text += &format!("  {}", mark.map_or(" ".to_owned(), |(_, mark)| mark.paint(palette)));
        }
        text.truncate(text.trim_end().len());
    }
    if shown.len() < rows.len() {
        text += &format!("\n  and {}", count(rows.len() - shown.len(), "more server"));
    }
    text += "\n";
    for (mark, meaning) in legend.iter().filter(|(mark, _)| shown.iter().any(|row| has(row, *mark)))
    {
        text += &format!("  {} {meaning}", mark.paint(palette));
    }
    text + "\n"
}
