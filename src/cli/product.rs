//! What `gen`, `merge` and `convert` share: who a new table is for, and where it goes.

use std::collections::BTreeSet;
use std::path::Path;

use super::{CliError, flags, output};
use crate::check::is_table_path;
use crate::files::is_stdio;
use crate::input::TableInput;
use crate::text::{brief, count, list, shell_word, shown};
use crate::{Chip, Dialect, Form, NewTable, RankTable, Reader, Report, Target};

const WARNINGS_SHOWN: usize = 5;

#[derive(clap::Args)]
pub(super) struct ProductArgs {
    /// The chip that the table is for: 910, 910B (A2), 910_93 (A3), 310P or 950 [default: any chip]
    ///
    /// When `gen` reads real servers, the default is the chip of those servers.
    #[arg(long)]
    pub chip: Option<Chip>,
    /// Also meet the rules of this program [default: only HCCL's rules]
    ///
    /// For MindIE, ranktable adds the container addresses and sets the mode of the file.
    #[arg(long = "for", value_name = "READER", value_parser = flags::reader())]
    pub reader: Option<Reader>,
    /// Replace the output file if it exists with other content
    #[arg(long)]
    pub force: bool,
}

impl ProductArgs {
    pub fn target(&self, form: Option<Form>) -> Target {
        Target { chip: self.chip, form, reader: self.reader }
    }

    /// Saves a new table, and prints its notes and warnings. Warnings of the `known` rule are left out.
    pub fn save(&self, new: &NewTable, path: &Path, known: Option<&str>) -> Result<(), CliError> {
        let table = &new.table;
        output::save(path, new.document.text().as_bytes(), self.force, new.mode)?;
        if !is_stdio(path) {
            let form = table.form();
            output::say(format_args!(
                "wrote {}: version {form}, {}",
                shown(path),
                table_size(table)
            ));
            if form != Form::V2_0
                && let Ok(path) = path.canonicalize()
                && path.is_file()
                && !is_table_path(&path)
            {
                output::warning(
                    "HCCL opens only a path that ends in .json and has .json nowhere else [file-path]; rename the file",
                );
            }
        }
        for note in &new.notes {
            output::note(note);
        }
        for warning in &new.warnings {
            output::warning(warning);
        }
        let mut found = new.report.diagnostics().iter().filter(|found| Some(found.rule) != known);
        for found in found.by_ref().take(WARNINGS_SHOWN) {
            output::warning(format_args!("{} [{}]; {}", found.message, found.rule, found.help));
        }
        if let more @ 1.. = found.count() {
            let validate = validate_line(path, self.chip, self.reader);
            output::warning(format_args!("and {more} more; `{validate}` shows all warnings"));
        }
        Ok(())
    }
}

/// The command line that checks this file for this chip and reader, for a user to paste.
pub(super) fn validate_line(path: &Path, chip: Option<Chip>, reader: Option<Reader>) -> String {
    let mut line = format!("ranktable validate {}", shell_word(path));
    if let Some(chip) = chip {
        line += &format!(" --chip {chip}");
    }
    if reader == Some(Reader::MindIe) {
        line += " --for mindie";
    }
    line
}

/// Shows the errors of a table that `merge` or `convert` cannot use, and says what to do.
pub(super) fn refuse_invalid(input: &TableInput, report: &Report) -> CliError {
    let is_fixable = report.diagnostics().iter().any(|found| found.fixable);
    if !is_fixable || input.resolved.is_none() {
        return input.refuse(report, "; fix the table first");
    }
    let validate = validate_line(Path::new(&input.label), None, None);
    input.refuse(report, &format!("; fix the table first, starting with `{validate} --fix`"))
}

/// `2 servers, 16 ranks`.
pub(super) fn table_size(table: &RankTable) -> String {
    format!("{}, {}", count(table.servers().len(), "server"), count(table.rank_count(), "rank"))
}

/// Names the keys of `source` that are `lost`.
pub(super) fn warn_of_losses(
    source: &TableInput,
    dialect: Option<Dialect>,
    mut lost: BTreeSet<String>,
) {
    if dialect == Some(Dialect::VllmPd) {
        lost.insert("the prefill and decode roles".to_owned());
    }
    if !lost.is_empty() {
        output::warning(format_args!(
            "not carried over from {}: {}",
            source.label,
            list(lost.iter().map(|key| brief(key)), 64)
        ));
    }
}
