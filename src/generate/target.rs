//! The chip and the reader that a new table is for, and the check that they will accept the table.

use super::{GenerateError, NewTable, request};
use crate::check::{Reader, ValidateOptions, validate};
use crate::format::Document;
use crate::table::{Chip, Form, RankTable};
use crate::text::{brief, garbled_fault, is_garbled};

const MINDIE_MODE: u32 = 0o640;

/// The chip, the version and the program that a table is made for.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Target {
    /// The chip. With `None`, the table is valid on at least one chip.
    pub chip: Option<Chip>,
    /// 1.0, 1.2 or 2.0. With `None`, the version depends on the chip: 1.2 on 910_93, 2.0 on 950,
    /// and 1.0 otherwise.
    pub form: Option<Form>,
    /// A program whose requirements the table must also meet.
    pub reader: Option<Reader>,
}

impl Target {
    pub(crate) fn resolved_form(self) -> Result<Form, GenerateError> {
        match (self.form, self.chip) {
            (Some(form @ (Form::V1_0 | Form::V1_2 | Form::V2_0)), _) => Ok(form),
            (Some(form), _) => Err(request(format!(
                "ranktable can read the {form} form, but cannot write it; use version 1.0, 1.2 or 2.0"
            ))),
            (None, Some(Chip::Ascend950)) => Ok(Form::V2_0),
            (None, Some(Chip::Ascend910_93)) => Ok(Form::V1_2),
            (None, _) => Ok(Form::V1_0),
        }
    }

    /// Adds what the reader needs, and refuses a table that `validate` would.
    pub(crate) fn finish(self, mut table: RankTable) -> Result<NewTable, GenerateError> {
        if self.reader == Some(Reader::MindIe) {
            table.fit_for_mindie();
        }
        let options =
            ValidateOptions { chip: self.chip, reader: self.reader, ..ValidateOptions::default() };
        let document = Document::of_text(table.to_json());
        check_not_garbled(document.text())?;
        let report = validate(&document, &options);
        if let Some(error) = report.first_error() {
            return Err(GenerateError::Refused(Box::new(error.clone())));
        }
        let mode = self.reader.map(|_| MINDIE_MODE);
        Ok(NewTable { table, document, report, notes: Vec::new(), warnings: Vec::new(), mode })
    }
}

/// Refuses a new table that holds U+FFFD, even in a field that is only carried along.
fn check_not_garbled(json: &str) -> Result<(), GenerateError> {
    if memchr::memmem::find(json.as_bytes(), "\u{fffd}".as_bytes()).is_none() {
        return Ok(());
    }
    let line = json.lines().find(|line| line.contains(is_garbled)).unwrap_or_default();
    let entry = brief(line.trim_matches([' ', ',']));
    Err(GenerateError::Input(format!("{entry} {}", garbled_fault(line).unwrap_or_default())))
}
