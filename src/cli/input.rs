//! The table that a command is about: its flags, and what the user is told of it.

use std::path::{Path, PathBuf};

use clap::ValueHint;

use super::context::Context;
use super::output::{self, Palette};
use super::{CliError, render};
use crate::files::reason;
use crate::input::{Source, TableInput, read_bounded};
use crate::text::{count, shell_word, shown};
use crate::{
    Document, Loaded, RankTable, Report, Severity, TransformError, ValidateOptions, extract,
};

#[derive(clap::Args)]
pub(super) struct TableArg {
    /// The rank table, or - for standard input [default: $RANK_TABLE_FILE, else ./rank_table.json]
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// The rank table. This is the same as FILE
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with = "file")]
    table: Option<PathBuf>,
}

impl TableArg {
    pub fn source(&self, context: &Context) -> Source {
        Source::choose(
            self.file.as_deref().or(self.table.as_deref()),
            &context.process_env.environment,
        )
    }

    pub fn read(&self, context: &Context) -> Result<TableInput, CliError> {
        let source = self.source(context);
        let input = source.read()?;
        source.announce();
        Ok(input)
    }
}

impl Source {
    /// Says why this file is read, if the user did not name it.
    pub(super) fn announce(&self) {
        if let Some(reason) = self.reason() {
            output::note(reason);
        }
    }
}

/// Reads any file of the user's other than a table. `what` names it in a message.
pub(super) fn read_file(path: &Path, what: &str) -> Result<Vec<u8>, CliError> {
    match read_bounded(path) {
        Ok(bytes) if bytes.len() > Document::MAX_BYTES => {
            Err(format!("{what} {} is larger than the limit of 256 MiB", shown(path)).into())
        }
        Ok(bytes) => Ok(bytes),
        Err(error) => {
            Err(format!("cannot read {what} {}: {}; check the path", shown(path), reason(&error))
                .into())
        }
    }
}

impl TableInput {
    /// The table, with faults or without. If the file yields no table, the error shows why.
    pub(super) fn load(&self, options: &ValidateOptions) -> Result<(RankTable, Report), CliError> {
        self.unpack(crate::load(&self.document, options))
    }

    /// The rest of `load`, for a caller that looks at the report first.
    pub(super) fn unpack(
        &self,
        Loaded { report, table, .. }: Loaded,
    ) -> Result<(RankTable, Report), CliError> {
        let table = table.ok_or_else(|| self.has_no_job(&report))?;
        for note in report.notes() {
            output::note(format_args!("{}: {note}", self.label));
        }
        Ok((table, report))
    }

    /// Why the file yields no table.
    pub(super) fn has_no_job(&self, report: &Report) -> CliError {
        let dialect = match report.dialect() {
            Some(dialect) if report.is_valid() => dialect,
            _ => return self.refuse(report, ""),
        };
        let file = if self.resolved.is_some() { shell_word(&self.label) } else { "-".to_owned() };
        let part = match extract(&self.document, None) {
            Err(TransformError::NoPart { known, .. }) if !known.is_empty() => {
                format!(" --part {}", shell_word(&known[0]))
            }
            _ => String::new(),
        };
        let cure = format!("extract one job with `ranktable convert {file}{part}`");
        format!("{} is a {dialect}, not one whole job; {cure}", self.label).into()
    }

    /// Shows a table's errors, as the reason for a refusal. `remedy` is appended to its message.
    pub(super) fn refuse(&self, report: &Report, remedy: &str) -> CliError {
        let errors =
            render::diagnostics::snippets(self, report, &[Severity::Error], Palette::stderr());
        // A single fault that kept the file from being read needs no summary.
        if report.dialect().is_none() && report.count(Severity::Error) == 1 {
            output::say(errors.trim_end());
            return CliError::already_printed(self.refusal(report));
        }
        output::say_raw(&errors);
        let error_count = count(report.count(Severity::Error), "error");
        let message = format!("{} has {error_count}{remedy}", self.label);
        CliError { message, status: Some(Box::new(self.refusal(report))) }
    }
}
