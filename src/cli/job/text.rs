//! The text of a job file: its encoding, its TOML, and the line of each key.

use std::collections::BTreeMap;
use std::path::Path;

use toml::Table;
use toml::de::{DeTable, DeValue};

use super::keys::prefixed;
use crate::cli::input::read_file;
use crate::event::Refusal;
use crate::text::{printable, quoted, shown};

pub(super) struct JobFile {
    label: String,
    text: String,
    pub entries: Table,
    /// The offset of each key in the text, by the key's dotted path.
    pub offsets: BTreeMap<String, usize>,
}

impl JobFile {
    pub fn read(path: &Path) -> Result<Self, Refusal> {
        let bytes = read_file(path, "the job file").map_err(|error| Refusal::new(error.message))?;
        // This honours a byte order mark, and turns undecodable bytes into U+FFFD.
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let mut file = Self {
            label: shown(path),
            text: text.into_owned(),
            entries: Table::new(),
            offsets: BTreeMap::new(),
        };
        file.entries = toml::from_str(&file.text).map_err(|error| file.syntax_refusal(&error))?;
        file.offsets = key_offsets(&file.text);
        Ok(file)
    }

    /// Refuses undecodable bytes under each top-level key that `is_used`. They do no harm in a
    /// comment, but in a value they would name another file than the user meant.
    pub fn check_encoding(&self, is_used: impl Fn(&str) -> bool) -> Result<(), Refusal> {
        let Ok(top) = DeTable::parse(&self.text) else { return Ok(()) };
        let mut spans = Vec::new();
        let mut values = Vec::new();
        for (key, value) in top.get_ref().iter().filter(|(key, _)| is_used(key.get_ref())) {
            spans.push(key.span());
            values.push(value);
        }
        while let Some(value) = values.pop() {
            match value.get_ref() {
                DeValue::Table(table) => {
                    spans.extend(table.keys().map(|key| key.span()));
                    values.extend(table.values());
                }
                DeValue::Array(items) => values.extend(items.iter()),
                _ => spans.push(value.span()),
            }
        }
        let offsets = spans.into_iter().filter_map(|span| {
            Some(span.start + self.text.get(span)?.find(char::REPLACEMENT_CHARACTER)?)
        });
        offsets.min().map_or(Ok(()), |offset| Err(self.not_utf8(offset)))
    }

    /// `FILE:LINE` of an offset in the text.
    pub fn place(&self, offset: usize) -> String {
        format!("{}:{}", self.label, self.line_index(offset) + 1)
    }

    /// Puts the place of the key with this dotted path before the refusal's message.
    pub fn at(&self, path: &str, refusal: Refusal) -> Refusal {
        match self.offsets.get(path) {
            Some(offset) => prefixed(&self.place(*offset), refusal),
            None => refusal,
        }
    }

    fn line_index(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
    }

    fn syntax_refusal(&self, error: &toml::de::Error) -> Refusal {
        // UTF-16 without a byte order mark decodes to text that is full of NULs.
        if let Some(offset) = self.text.find('\0') {
            return self.not_utf8(offset);
        }
        let offset = error.span().map_or(0, |span| span.start);
        let line = self.text.lines().nth(self.line_index(offset)).unwrap_or_default();
        let before_comment = line.split('#').next().unwrap_or_default();
        if before_comment.contains(char::REPLACEMENT_CHARACTER) {
            return self.not_utf8(offset);
        }
        let cure = match line.chars().find(|character| looks_like_ascii(*character)) {
            Some(odd) => format!("retype {} in ASCII", quoted(&odd.to_string())),
            None => "the job file must be valid TOML".to_owned(),
        };
        let refusal = Refusal::new(printable(error.message().trim())).with_cure(cure);
        prefixed(&self.place(offset), refusal)
    }

    fn not_utf8(&self, offset: usize) -> Refusal {
        let refusal = Refusal::new("this line cannot be decoded, because the file is not UTF-8")
            .with_cure(
                "save it as UTF-8 in your editor, or convert it with `iconv -f ENCODING -t UTF-8`",
            );
        prefixed(&self.place(offset), refusal)
    }
}

/// Curly quotes, odd spaces and full-width forms, which word processors and input methods put in.
fn looks_like_ascii(character: char) -> bool {
    matches!(character, '“' | '”' | '‘' | '’' | '\u{a0}' | '\u{3000}' | '\u{ff01}'..='\u{ff5e}')
}

fn key_offsets(text: &str) -> BTreeMap<String, usize> {
    let mut offsets = BTreeMap::new();
    let Ok(top) = DeTable::parse(text) else { return offsets };
    let mut tables = vec![(String::new(), top.get_ref())];
    while let Some((parent, table)) = tables.pop() {
        for (key, value) in table {
            let path = format!("{parent}{}", key.get_ref());
            if let Some(inner) = value.get_ref().as_table() {
                tables.push((format!("{path}."), inner));
            }
            offsets.insert(path, key.span().start);
        }
    }
    offsets
}
