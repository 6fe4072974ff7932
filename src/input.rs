//! Finds and reads a table's file.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::check::Report;
use crate::event::Refusal;
use crate::files::{is_stdio, reason};
use crate::format::Document;
use crate::plan::Environment;
use crate::text::{garbled_fault, quoted, shell_word, shown};

pub(crate) const DEFAULT_TABLE: &str = "rank_table.json";
/// The names under which ModelArts and MindCluster write a table into a folder.
const NAMES_IN_FOLDER: [&str; 2] = ["jobstart_hccl.json", "hccl.json"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Named,
    Variable,
    Default,
}

pub(crate) struct Source {
    pub path: PathBuf,
    pub origin: Origin,
}

#[derive(Debug)]
pub(crate) struct TableInput {
    /// The file's name in messages.
    pub label: String,
    pub document: Document,
    /// The path with symlinks resolved, if the table is a regular file.
    pub resolved: Option<PathBuf>,
    pub mode: Option<u32>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct UnreadableTable(String);

impl TableInput {
    /// Why the file cannot be used, in one line: its first error, or else that it has several jobs.
    pub fn refusal(&self, report: &Report) -> Refusal {
        let label = &self.label;
        let Some(error) = report.first_error() else {
            let cure = format!(
                "extract one job's table with `ranktable convert {} --part NAME -o FILE`",
                shell_word(label)
            );
            return Refusal::new(format!("{label} is not the table of one job")).with_cure(cure);
        };
        let place = format!("{label}:{}:{}", error.line, error.column);
        let refusal = Refusal::new(format!("{place}: {} [{}]", error.message, error.rule));
        Refusal { check: Some(error.rule.to_owned()), ..refusal.with_cure(&error.help) }
    }
}

impl Source {
    pub fn named(path: &Path) -> Self {
        Self { path: path.to_owned(), origin: Origin::Named }
    }

    pub fn choose(named: Option<&Path>, environment: &Environment) -> Self {
        match (named, environment.get("RANK_TABLE_FILE").filter(|path| !path.is_empty())) {
            (Some(path), _) => Self::named(path),
            (None, Some(path)) => Self { path: path.into(), origin: Origin::Variable },
            (None, None) => Self { path: DEFAULT_TABLE.into(), origin: Origin::Default },
        }
    }

    /// The table's file. It is looked up each time, since a platform may not have written it yet.
    fn file(&self) -> PathBuf {
        let mut inside = NAMES_IN_FOLDER.iter().map(|name| self.path.join(name));
        inside.find(|path| path.exists()).unwrap_or_else(|| self.path.clone())
    }

    /// Whether the user has no table.
    pub fn is_absent_default(&self) -> bool {
        self.origin == Origin::Default && self.path.symlink_metadata().is_err()
    }

    pub fn label(&self) -> String {
        if is_stdio(&self.path) { "<stdin>".to_owned() } else { shown(self.file()) }
    }

    /// Why this file is read, if the user did not name it.
    pub fn reason(&self) -> Option<String> {
        match self.origin {
            Origin::Named => None,
            Origin::Variable => {
                Some(format!("reading {}, named by $RANK_TABLE_FILE", self.label()))
            }
            Origin::Default => Some(format!("reading ./{DEFAULT_TABLE}, the default table")),
        }
    }

    /// The note for a table that exists, but is not used because the user passed only `--hosts`.
    pub fn passed_over(&self) -> Option<String> {
        let origin =
            if self.origin == Origin::Variable { ", named by $RANK_TABLE_FILE," } else { "" };
        let label = self.label();
        let note = format!(
            "{label}{origin} is not used, because --hosts asks each server for its devices; pass \
             --table to use the table"
        );
        (!self.is_absent_default()).then_some(note)
    }

    /// Reads a table in order to use its values. A garbled value is refused, whatever checks the
    /// user has turned off.
    pub fn read(&self) -> Result<TableInput, UnreadableTable> {
        let mut input = self.read_as_is()?;
        let document = &input.document;
        if let Some(node) = document.first_garbled_text()
            && let Some(fault) = garbled_fault(&node.text())
        {
            let (line, column) = document.locator().position(node.span().start as usize);
            let value = quoted(&node.text());
            return Err(UnreadableTable(format!(
                "{}:{line}:{column}: {value} {fault}",
                input.label
            )));
        }
        if document.has_bad_bytes() && document.root().is_some() {
            // The bad bytes are in a comment or behind the table. The ranks may get a copy of the
            // text, and no file that we write may hold U+FFFD.
            input.document =
                Document::of_text(document.text().replace(char::REPLACEMENT_CHARACTER, "?"));
        }
        Ok(input)
    }

    /// Reads a table unchanged, in order to check it as HCCL would.
    pub fn read_as_is(&self) -> Result<TableInput, UnreadableTable> {
        self.try_read().map_err(|error| UnreadableTable(self.describe(&error)))
    }

    fn describe(&self, error: &io::Error) -> String {
        let label = self.label();
        let why = reason(error);
        match self.origin {
            Origin::Default if error.kind() == io::ErrorKind::NotFound => format!(
                "there is no ./{label}, and $RANK_TABLE_FILE is not set; pass the path of a \
                 table, or make a table with `ranktable gen`"
            ),
            Origin::Variable => format!(
                "cannot read {label}, named by $RANK_TABLE_FILE: {why}; correct or unset the variable"
            ),
            _ => format!("cannot read {label}: {why}; check the path and its permissions"),
        }
    }

    pub fn try_read(&self) -> io::Result<TableInput> {
        let path = if is_stdio(&self.path) { self.path.clone() } else { self.file() };
        let metadata = if is_stdio(&path) {
            None
        } else {
            Some(fs::metadata(&path)?).filter(fs::Metadata::is_file)
        };
        let document = match &metadata {
            Some(metadata) if metadata.len() > Document::MAX_BYTES as u64 => Document::too_large(),
            _ => Document::parse(read_bounded(&path)?),
        };
        let resolved = metadata.as_ref().and_then(|_| fs::canonicalize(&path).ok());
        Ok(TableInput {
            label: self.label(),
            document,
            resolved,
            mode: metadata.map(|metadata| metadata.mode()),
        })
    }
}

/// Reads a file, and stops one byte past the size limit, so that an endless stream is refused too.
pub(crate) fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let limit = Document::MAX_BYTES as u64 + 1;
    let mut bytes = Vec::new();
    if is_stdio(path) {
        io::stdin().take(limit).read_to_end(&mut bytes)?;
    } else {
        let file = File::open(path)?;
        bytes.reserve_exact(file.metadata()?.len().min(limit) as usize);
        file.take(limit).read_to_end(&mut bytes)?;
    }
    bytes.shrink_to_fit();
    Ok(bytes)
}
