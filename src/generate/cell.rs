//! One cell of a sheet: its text, as a number or an address, and its place for a message.

use itertools::Itertools;

use crate::table::parse_address;
use crate::text::{ascii_twin, ascii_twins, brief, is_unprintable, quoted};

#[derive(Clone, Copy)]
pub(super) struct Cell<'r> {
    pub text: &'r str,
    pub row: u64,
    pub position: usize,
    pub name: &'r str,
}

/// A cell without blanks and quotes. Spreadsheets write `'007` and `="007"` to keep text as it is.
pub(super) fn clean(cell: &str) -> &str {
    let is_blank = |character: char| character.is_whitespace() || is_unprintable(character);
    let cell = cell.trim_matches(is_blank);
    let cell = cell.strip_prefix('=').filter(|rest| rest.starts_with('"')).unwrap_or(cell);
    cell.trim_matches(['"', '\'', '“', '”']).trim_matches(is_blank)
}

/// Whether a cell is the error of a formula: `#N/A`, `#REF!`, `#NAME?`, `#DIV/0!`.
pub(super) fn is_formula_error(cell: &str) -> bool {
    let Some(name) = cell.strip_prefix('#') else { return false };
    name == "N/A"
        || (name.ends_with(['!', '?']) && !name.contains(|c: char| c.is_lowercase() || c == ' '))
}

/// A whole number, also as a number format shows it: `3.0`, `3,00`, `4,194,304`. `1.000` could be 1
/// or 1000, and is refused.
pub(super) fn number_in(text: &str) -> Option<u32> {
    let text = ascii_twins(text);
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

/// `A` to `Z`, then `AA`.
pub(super) fn column_letters(position: usize) -> String {
    let before = (position / 26).checked_sub(1).map(column_letters).unwrap_or_default();
    format!("{before}{}", char::from(b'A' + (position % 26) as u8))
}

impl<'r> Cell<'r> {
    pub fn fault(self, fault: &str) -> String {
        let letters = column_letters(self.position);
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

    pub fn number_up_to(self, highest: u32) -> Result<u32, String> {
        self.required("write a number")?;
        number_in(self.text).filter(|number| *number <= highest).ok_or_else(|| {
            self.fault(&format!("is not a whole number from 0 to {highest}; correct it"))
        })
    }

    pub fn address(self) -> Result<String, String> {
        self.checked_address(self.text)
    }

    /// One address, or several joined by commas.
    pub fn addresses(self) -> Result<String, String> {
        let parts = self.text.split(|character| ascii_twin(character) == ',');
        parts.map(|part| self.checked_address(part)).process_results(|mut parts| parts.join(","))
    }

    fn checked_address(self, text: &str) -> Result<String, String> {
        let text = ascii_twins(text.trim());
        if parse_address(&text).is_none_or(|address| address.is_unspecified()) {
            return Err(
                self.fault("is not an IP address; correct it, and format the column as text")
            );
        }
        Ok(text)
    }
}
