//! CSV as spreadsheets save it: any common separator and encoding, a title above the header, empty
//! rows.

use std::rc::Rc;

use crate::format::{Encoding, decode};
use crate::table::{MAX_RANKS, parse_address};
use crate::text::{ascii_twin, brief, is_unprintable, nearest, quoted};

const SEPARATORS: &[u8] = b",;\t|";
const HEADER_WITHIN: usize = 100;

/// The names that a column may have, in any case and spacing.
pub(super) type Column = &'static [&'static str];

pub(super) struct Sheet {
    pub rows: Vec<Row>,
    /// The headers that name no known column.
    pub unknown: Vec<String>,
    /// A note on the encoding, if it is a guess.
    pub guess: Option<String>,
}

struct Header {
    names: Vec<String>,
    columns: Vec<Option<Column>>,
}

pub(super) struct Row {
    pub number: u64,
    cells: Vec<String>,
    header: Rc<Header>,
}

#[derive(Clone, Copy)]
pub(super) struct Cell<'r> {
    pub text: &'r str,
    pub row: u64,
    position: usize,
    name: &'r str,
}

/// Spreadsheets write `'007` and `="007"` to keep text as it is.
fn clean(cell: &str) -> String {
    let is_blank = |character: char| character.is_whitespace() || is_unprintable(character);
    let cell = cell.trim_matches(is_blank);
    let cell = cell.strip_prefix('=').filter(|rest| rest.starts_with('"')).unwrap_or(cell);
    cell.trim_matches(['"', '\'', '“', '”']).trim_matches(is_blank).to_owned()
}

fn squeezed(name: &str) -> String {
    name.chars()
        .map(ascii_twin)
        .filter(|character| character.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

/// Each row that is not empty, with the number that a spreadsheet shows beside it.
fn records(text: &str, separator: u8) -> impl Iterator<Item = (u64, Vec<String>)> {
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
        (number, record.iter().map(clean).collect::<Vec<_>>())
    });
    numbered.filter(|(_, cells)| cells.iter().any(|cell| !cell.is_empty()))
}

impl Sheet {
    /// The header is the first row of which `is_header` holds, given a test of whether it has a
    /// column.
    pub fn read(
        bytes: Vec<u8>,
        known: &[Column],
        is_header: impl Fn(&dyn Fn(Column) -> bool) -> bool,
    ) -> Result<Self, String> {
        if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xD0\xCF\x11\xE0") {
            return Err("this is a workbook; save the sheet as CSV".to_owned());
        }
        let (text, encoding) = decode(bytes);
        let text = text
            .trim_start_matches('\u{feff}')
            .replace("\r\n", "\n")
            .replace('\r', "\n")
            .replace('，', ",")
            .replace('；', ";");
        let column_of = |name: &String| {
            known
                .iter()
                .copied()
                .find(|column| column.iter().any(|own| squeezed(own) == squeezed(name)))
        };
        let header_with = |separator: &u8| {
            let mut rows = records(&text, *separator).take(HEADER_WITHIN).map(|(number, names)| {
                (number, Header { columns: names.iter().map(column_of).collect(), names })
            });
            rows.find(|(_, header)| is_header(&|column| header.columns.contains(&Some(column))))
                .map(|found| (*separator, found))
        };
        let (separator, (start, mut header)) = SEPARATORS.iter().find_map(header_with).ok_or(
            "no header row was found; it needs the columns server_id and device_id, and may have device_ip, rank_id and the table's other fields",
        )?;
        let unknown = header.settle(start, known)?;
        let header = Rc::new(header);
        let is_data = |(number, cells): &(u64, Vec<String>)| {
            *number > start && *cells != header.names && !cells[0].starts_with('#')
        };
        let rows = records(&text, separator).filter(is_data).map(|(number, cells)| Row {
            number,
            cells,
            header: Rc::clone(&header),
        });
        let rows: Vec<Row> = rows.take(MAX_RANKS + 1).collect();
        if let Some(row) = rows
            .iter()
            .find(|row| row.cells.iter().skip(header.names.len()).any(|cell| !cell.is_empty()))
        {
            return Err(format!(
                "row {} has more cells than the header; put a value that holds the separator in quotes",
                row.number
            ));
        }
        let guess = matches!(encoding, Encoding::Gbk | Encoding::Windows1252 | Encoding::Damaged);
        match rows.len() {
            0 => Err(format!(
                "there is no row under the header on row {start}; add one for each device"
            )),
            1..=MAX_RANKS => Ok(Self {
                rows,
                unknown,
                guess: guess
                    .then(|| format!("the inventory is not UTF-8, and was read as {encoding}")),
            }),
            _ => Err(format!("there are more rows than the limit of {MAX_RANKS} ranks")),
        }
    }
}

impl Header {
    /// Leaves each column to the header with its best name, and returns the names of those that are
    /// not used.
    fn settle(&mut self, row: u64, known: &[Column]) -> Result<Vec<String>, String> {
        for column in known {
            let fit = |position: &usize| {
                column.iter().position(|own| squeezed(own) == squeezed(&self.names[*position]))
            };
            let mut rivals: Vec<usize> = (0..self.names.len())
                .filter(|position| self.columns[*position] == Some(column))
                .collect();
            rivals.sort_by_key(fit);
            if rivals.len() > 1 && fit(&rivals[0]) == fit(&rivals[1]) {
                return Err(format!("row {row} has two {} columns; remove one", column[0]));
            }
            rivals.iter().skip(1).for_each(|position| self.columns[*position] = None);
        }
        let unused = self
            .names
            .iter()
            .zip(&self.columns)
            .filter(|(name, column)| column.is_none() && !name.is_empty());
        let absent: Vec<(String, &str)> = known
            .iter()
            .filter(|column| !self.columns.contains(&Some(column)))
            .map(|column| (squeezed(column[0]), column[0]))
            .collect();
        for (name, _) in unused.clone().filter(|(name, _)| squeezed(name).len() > 6) {
            // A misspelt column that was ignored would silently give another table.
            if let Some(meant) =
                nearest(&squeezed(name), absent.iter().map(|(squeezed, _)| squeezed.as_str()))
            {
                let meant = absent
                    .iter()
                    .find(|(squeezed, _)| squeezed == meant)
                    .map_or(meant, |(_, name)| name);
                return Err(format!(
                    "row {row}: column {} looks like {meant}; rename it, to that or to something else",
                    quoted(name)
                ));
            }
        }
        Ok(unused.map(|(name, _)| name.clone()).collect())
    }
}

impl Row {
    pub fn cell(&self, column: Column) -> Option<Cell<'_>> {
        let position = self.header.columns.iter().position(|own| *own == Some(column))?;
        let text = self.cells.get(position).map_or("", String::as_str);
        Some(Cell { text, row: self.number, position, name: &self.header.names[position] })
    }

    pub fn filled(&self, column: Column) -> Option<Cell<'_>> {
        self.cell(column).filter(|cell| !cell.text.is_empty())
    }
}

impl<'r> Cell<'r> {
    pub fn fault(self, fault: &str) -> String {
        let letter = |position: usize| char::from(b'A' + (position % 26) as u8);
        let letters: String = (self.position >= 26)
            .then(|| letter(self.position / 26 - 1))
            .into_iter()
            .chain([letter(self.position)])
            .collect();
        let value = if self.text.is_empty() { "the cell".to_owned() } else { quoted(self.text) };
        format!("row {}, column {letters} ({}): {value} {fault}", self.row, brief(self.name))
    }

    pub fn required(self, cure: &str) -> Result<&'r str, String> {
        if self.text.is_empty() {
            Err(self.fault(&format!("is empty; {cure}")))
        } else {
            Ok(self.text)
        }
    }

    /// Also as a number format shows it: `3.0`, `3,00`, `4,194,304`. `1.000` could be either, and
    /// is refused.
    pub fn number(self) -> Option<u32> {
        let text: String = self.text.chars().map(ascii_twin).collect();
        let groups: Vec<&str> = text.split([',', '.', ' ', '\u{a0}', '\u{202f}', '\'']).collect();
        match groups[..] {
            [whole] | [whole, "0" | "00"] => whole.parse().ok(),
            [_, "000"] => None,
            [_, ref rest @ ..] if rest.iter().all(|group| group.len() == 3) => {
                groups.concat().parse().ok()
            }
            _ => None,
        }
    }

    pub fn number_up_to(self, highest: u32) -> Result<u32, String> {
        self.required("write a number")?;
        self.number().filter(|number| *number <= highest).ok_or_else(|| {
            self.fault(&format!("is not a whole number from 0 to {highest}; correct it"))
        })
    }

    pub fn addresses(self, may_be_list: bool) -> Result<String, String> {
        let text: String = self.text.chars().map(ascii_twin).collect();
        let parts: Vec<&str> =
            text.split(|character| may_be_list && character == ',').map(str::trim).collect();
        match parts
            .iter()
            .all(|part| parse_address(part).is_some_and(|address| !address.is_unspecified()))
        {
            true => Ok(parts.join(",")),
            false => {
                Err(self.fault("is not an IP address; correct it, and format the column as text"))
            }
        }
    }
}
