//! Servers in rows and devices in columns, with a mark for each.

use std::collections::BTreeSet;

use crate::cli::output::{Palette, RED, YELLOW};
use crate::text::{brief, count};

/// Of more servers, only those with a mark get a row.
const ALL_ROWS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::cli) enum Mark {
    Sound,
    Culprit,
    /// A suspect or a victim, as the legend says.
    Other,
    /// Nothing is known of it.
    Blank,
}

pub(in crate::cli) struct GridRow {
    pub name: String,
    /// By device.
    pub marks: Vec<(u32, Mark)>,
}

impl Mark {
    fn paint(self, palette: Palette) -> String {
        match self {
            Self::Sound => "■".to_owned(),
            Self::Culprit => palette.paint(RED, '✗'),
            Self::Other => palette.paint(YELLOW, '!'),
            Self::Blank => "·".to_owned(),
        }
    }
}

/// The legend names the marks that occur.
pub(in crate::cli) fn grid(rows: &[GridRow], legend: &[(Mark, &str)], palette: Palette) -> String {
    let has = |row: &GridRow, wanted: Mark| row.marks.iter().any(|(_, mark)| *mark == wanted);
    let mut shown: Vec<usize> = (0..rows.len()).collect();
    shown.sort_by_key(|index| {
        (!has(&rows[*index], Mark::Culprit), !has(&rows[*index], Mark::Other))
    });
    let marked = shown
        .iter()
        .filter(|index| has(&rows[**index], Mark::Culprit) || has(&rows[**index], Mark::Other));
    shown.truncate(if rows.len() > ALL_ROWS {
        marked.count().clamp(2, ALL_ROWS / 2)
    } else {
        ALL_ROWS
    });
    shown.sort_unstable();

    let shown: Vec<&GridRow> = shown.into_iter().map(|index| &rows[index]).collect();
    let devices: BTreeSet<u32> =
        shown.iter().flat_map(|row| &row.marks).map(|(id, _)| *id).collect();
    let width =
        shown.iter().map(|row| brief(&row.name).chars().count()).fold("device".len(), usize::max);
    let mut text = format!("  {:>width$}", "device");
    text.extend(devices.iter().map(|id| format!(" {id:>2}")));
    for row in &shown {
        text += &format!("\n  {:width$}", brief(&row.name));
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
