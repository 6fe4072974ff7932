//! CSV as spreadsheets save it: any common separator, a title above the header, empty rows.

use std::rc::Rc;

use csv::StringRecord;

use super::cell::{Cell, clean, column_letters, is_formula_error, number_in};
use crate::format::decode;
use crate::table::MAX_RANKS;
use crate::text::{
    ascii_twin, garbled_fault, garbled_line, is_garbled, list, nearest, numbered, quoted,
};

const SEPARATORS: &[u8] = b",;\t|";
/// The header must be among this many rows.
const HEADER_WITHIN: usize = 100;
const MAX_ROW_BYTES: usize = 1 << 20;

/// The names that a column may have, in any case and spacing.
type Column = &'static [&'static str];

// The first name of each column is the table's own key.
pub(super) const SERVER_ID: Column =
    &["server_id", "server", "server_name", "host", "host_name", "node", "server_ip"];
pub(super) const HOST_IP: Column = &["host_ip"];
pub(super) const CONTAINER_IP: Column = &["container_ip"];
pub(super) const POD_ID: Column = &["super_pod_id", "super_pod"];
pub(super) const DEVICE_ID: Column = &["device_id", "device", "npu_id", "npu"];
pub(super) const DEVICE_IP: Column = &["device_ip", "npu_ip"];
pub(super) const RANK_ID: Column = &["rank_id", "rank"];
pub(super) const SDID: Column = &["super_device_id", "sdid"];
pub(super) const BACKUP_IP: Column = &["backup_device_ip"];
pub(super) const PORTS: [Column; 4] =
    [&["device_port"], &["device_vnic_port"], &["host_port"], &["backup_device_port"]];
const COLUMNS: [Column; 13] = [
    SERVER_ID,
    HOST_IP,
    CONTAINER_IP,
    POD_ID,
    DEVICE_ID,
    DEVICE_IP,
    RANK_ID,
    SDID,
    BACKUP_IP,
    PORTS[0],
    PORTS[1],
    PORTS[2],
    PORTS[3],
];

pub(super) struct Sheet {
    pub rows: Vec<Row>,
    pub notes: Vec<String>,
    /// Warnings that name the rows which are left out.
    pub warnings: Vec<String>,
}

struct SheetHeader {
    row: u64,
    separator: u8,
    names: Vec<String>,
    /// The number of columns, including those at the end that have no name.
    width: usize,
    /// The columns that are used, each with its position.
    columns: Vec<(Column, usize)>,
}

pub(super) struct Row {
    pub number: u64,
    /// One cell for each column that is used.
    cells: Vec<String>,
    header: Rc<SheetHeader>,
}

/// A name without its case, spacing and punctuation. Garbled characters stay, since they may stand
/// for words that make it the name of another column.
fn normalized(name: &str) -> String {
    name.chars()
        .map(ascii_twin)
        .filter(|character| character.is_alphanumeric() || is_garbled(*character))
        .flat_map(char::to_lowercase)
        .collect()
}

/// The place of `name` among a column's names, of which the first is the best.
fn name_index(column: Column, name: &str) -> Option<usize> {
    column.iter().position(|own| normalized(own) == normalized(name))
}

/// Each row, with the number that a spreadsheet shows beside it.
fn records(text: &str, separator: u8) -> impl Iterator<Item = (u64, StringRecord)> {
    let reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .from_reader(text.as_bytes());
    let mut breaks_in_cells = 0;
    let numbered = reader.into_records().flatten().map(move |record| {
        // A record's position is that of the empty lines before it.
        let position = record.position().cloned().unwrap_or_else(csv::Position::new);
        let empty = text.as_bytes()[position.byte() as usize..]
            .iter()
            .take_while(|byte| **byte == b'\n')
            .count();
        let number = position.line() + empty as u64 - breaks_in_cells;
        breaks_in_cells += record.as_slice().matches('\n').count() as u64;
        (number, record)
    });
    numbered.filter(|(_, record)| !clean(record.as_slice()).is_empty())
}

/// A row's cells, without the empty cells at the end. A full-width separator is text, unless the
/// row would have fewer cells than `width`.
fn cells_of(record: &StringRecord, separator: u8, width: usize) -> Vec<&str> {
    let mut lacking = width.saturating_sub(record.len());
    let is_wide_separator = |c: char| matches!((c, separator), ('，', b',') | ('；', b';'));
    let mut cells = Vec::new();
    for cell in record {
        let before = cells.len();
        cells.extend(cell.splitn(lacking.saturating_add(1), is_wide_separator).map(clean));
        lacking -= cells.len() - before - 1;
    }
    cells.truncate(cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1));
    cells
}

impl Sheet {
    pub fn read(bytes: Vec<u8>) -> Result<Self, String> {
        if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xD0\xCF\x11\xE0") {
            return Err("this is a workbook; save the sheet as CSV".to_owned());
        }
        let (text, _) = decode(bytes);
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        if let Some(index) = text.lines().position(|line| line.len() > MAX_ROW_BYTES) {
            return Err(format!(
                "line {} is longer than the limit of 1 MiB; remove the unused columns",
                index + 1
            ));
        }
        let mut header = SheetHeader::find(&text)?;
        header.drop_repeated_columns()?;
        let unused = header.unused_columns()?;
        let mut sheet = Self::read_rows(&Rc::new(header), &text)?;
        if !unused.is_empty() {
            sheet.notes.push(format!("columns that are not used: {}", list(unused, 8)));
        }
        Ok(sheet)
    }

    fn read_rows(header: &Rc<SheetHeader>, text: &str) -> Result<Self, String> {
        let key_position = header.position_of(DEVICE_ID).unwrap_or(0);
        let key_in = |cells: &[&str]| number_in(cells.get(key_position)?);
        let separator = char::from(header.separator);
        let mut rows = Vec::new();
        let mut above = Vec::new();
        let mut comments = Vec::new();
        for (number, record) in records(text, header.separator) {
            for line in record.iter().flat_map(|cell| cell.lines().skip(1)) {
                if key_in(&line.split(separator).map(clean).collect::<Vec<_>>()).is_some() {
                    return Err(format!(
                        "row {number} has a quote that is not closed, so the rows below it are \
                         read as one cell; close or remove the quote"
                    ));
                }
            }
            let cells = cells_of(&record, header.separator, header.names.len());
            if number < header.row && key_in(&cells).is_some() {
                above.push(number as u32);
            }
            if number <= header.row || cells.is_empty() || cells == header.names {
                continue;
            }
            if cells[0].starts_with('#') && !is_formula_error(cells[0]) {
                comments.push(number as u32);
            } else if rows.len() == MAX_RANKS {
                return Err(format!("there are more rows than the limit of {MAX_RANKS} ranks"));
            } else {
                rows.push(Row::new(number, &cells, header)?);
            }
        }
        let mut warnings = Vec::new();
        for (numbers, why) in
            [(above, "above the header"), (comments, "as a comment, because of the # at the start")]
        {
            if !numbers.is_empty() {
                warnings.push(format!("left out {why}: {}", numbered("row", numbers)));
            }
        }
        if rows.is_empty() {
            let lack = format!(
                "there is no row under the header on row {}; add a row for each device",
                header.row
            );
            return Err([vec![lack], warnings].concat().join("; "));
        }
        Ok(Self { rows, notes: Vec::new(), warnings })
    }
}

impl SheetHeader {
    /// The first row that has the columns, with the first separator that gives such a row.
    fn find(text: &str) -> Result<Self, String> {
        for &separator in SEPARATORS {
            for (row, record) in records(text, separator).take(HEADER_WITHIN) {
                let [whole, split] = [0, usize::MAX].map(|width| {
                    let names = cells_of(&record, separator, width);
                    Self::new(row, separator, &names, record.len())
                });
                let header = if split.columns.len() > whole.columns.len() { split } else { whole };
                let has = |column: Column| header.position_of(column).is_some();
                if has(DEVICE_ID) && (has(SERVER_ID) || has(HOST_IP)) {
                    return Ok(header);
                }
            }
        }
        let message = "no header row was found; the header needs the columns server_id and \
                       device_id, and may have device_ip, rank_id and the table's other keys";
        Err(garbled_line(text).map_or(message.to_owned(), |fault| format!("{message}; {fault}")))
    }

    fn new(row: u64, separator: u8, names: &[&str], cells: usize) -> Self {
        let spellings =
            COLUMNS.iter().flat_map(|column| column.iter().map(|name| (normalized(name), *column)));
        let spellings: foldhash::HashMap<String, Column> = spellings.collect();
        let named = names.iter().enumerate();
        let columns = named
            .filter_map(|(position, name)| Some((*spellings.get(&normalized(name))?, position)));
        let width = names.len().max(cells);
        let names = names.iter().map(|name| (*name).to_owned()).collect();
        Self { row, separator, columns: columns.collect(), names, width }
    }

    fn position_of(&self, column: Column) -> Option<usize> {
        self.columns.iter().find(|(own, _)| *own == column).map(|(_, position)| *position)
    }

    /// Where a column is there under several of its names, keeps the one with the best name.
    fn drop_repeated_columns(&mut self) -> Result<(), String> {
        let Self { row, names, columns, .. } = self;
        columns.sort_by_cached_key(|(column, position)| {
            (*column, name_index(column, &names[*position]))
        });
        for rivals in columns.chunk_by(|a, b| a.0 == b.0) {
            if let [(column, best), (_, next), ..] = rivals
                && normalized(&names[*best]) == normalized(&names[*next])
            {
                return Err(format!("row {row} has two {} columns; remove one", column[0]));
            }
        }
        columns.dedup_by_key(|(column, _)| *column);
        Ok(())
    }

    /// The columns that are not used, as a message names them.
    fn unused_columns(&self) -> Result<Vec<String>, String> {
        let absent: Vec<Column> =
            COLUMNS.iter().copied().filter(|column| self.position_of(column).is_none()).collect();
        let mut unused = Vec::new();
        for (position, name) in self.names.iter().enumerate() {
            if name.is_empty() || self.columns.iter().any(|(_, own)| *own == position) {
                continue;
            }
            self.check_not_misspelt(position, &absent)?;
            if name.contains(is_garbled) {
                unused.push(format!("column {}", column_letters(position)));
            } else {
                unused.push(quoted(name));
            }
        }
        Ok(unused)
    }

    /// Refuses a name that may mean one of the `absent` columns. To ignore such a column would
    /// silently give another table.
    fn check_not_misspelt(&self, position: usize, absent: &[Column]) -> Result<(), String> {
        let row = self.row;
        let name = &self.names[position];
        let readable = normalized(&name.replace(is_garbled, ""));
        for column in absent {
            let meant = column[0];
            let is_near = readable.len() > 6 && nearest(&readable, [&*normalized(meant)]).is_some();
            if !is_near && column.iter().all(|own| normalized(own) != readable) {
                continue;
            }
            let fault = garbled_fault(name).unwrap_or_else(|| {
                format!("looks like {meant}; rename it to {meant}, or to a clearly different name")
            });
            return Err(format!("row {row}: column {} {fault}", quoted(name)));
        }
        Ok(())
    }
}

impl Row {
    fn new(number: u64, cells: &[&str], header: &Rc<SheetHeader>) -> Result<Self, String> {
        if cells.len() > header.width {
            return Err(format!(
                "row {number} has more cells than the header; put a value that contains the separator in quotes"
            ));
        }
        let used =
            header.columns.iter().map(|(_, position)| cells.get(*position).copied().unwrap_or(""));
        let row =
            Self { number, cells: used.map(str::to_owned).collect(), header: Rc::clone(header) };
        for cell in header.columns.iter().filter_map(|(column, _)| row.cell(column)) {
            if is_formula_error(cell.text) {
                return Err(
                    cell.fault("is a formula error; correct the formula, or remove the row")
                );
            }
            if let Some(fault) = garbled_fault(cell.text) {
                return Err(cell.fault(&fault));
            }
        }
        Ok(row)
    }

    pub fn cell(&self, column: Column) -> Option<Cell<'_>> {
        let index = self.header.columns.iter().position(|(own, _)| *own == column)?;
        let (_, position) = self.header.columns[index];
        Some(Cell {
            text: &self.cells[index],
            row: self.number,
            position,
            name: &self.header.names[position],
        })
    }

    pub fn filled(&self, column: Column) -> Option<Cell<'_>> {
        self.cell(column).filter(|cell| !cell.text.is_empty())
    }
}
