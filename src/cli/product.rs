//! What `gen`, `merge` and `convert` share: who a new table is for, and where it goes.

use std::collections::BTreeSet;
use std::path::Path;

use super::output;
use super::{Refusal, flags};
use crate::files::is_stdio;
use crate::input::Input;
use crate::text::{brief, count, list, shown};
use crate::transform::{change_form, lost_keys};
use crate::{Chip, Dialect, Document, Form, NewTable, RankTable, Reader, Target, ValidateOptions};

const MINDIE_MODE: u32 = 0o640;
const WARNINGS_SHOWN: usize = 5;

#[derive(clap::Args)]
pub(super) struct ProductArgs {
    /// The chip that it must suit: 910, 910B (A2), 910_93 (A3), 310P or 950
    #[arg(long)]
    pub chip: Option<Chip>,
    /// Make it suit this reader too: container addresses, and the file's mode
    #[arg(long = "for", value_name = "READER", value_parser = flags::reader())]
    pub reader: Option<Reader>,
    /// Replace a file that has other content
    #[arg(long)]
    pub force: bool,
}

impl ProductArgs {
    pub fn target(&self, form: Option<Form>) -> Target {
        Target { chip: self.chip, form, reader: self.reader }
    }

    /// Then tells what its user should know, but for the `known` rule.
    pub fn save(&self, new: &NewTable, path: &Path, known: Option<&str>) -> Result<(), Refusal> {
        let (table, mode) = (&new.table, self.reader.map(|_| MINDIE_MODE));
        output::save(path, new.document.text().as_bytes(), self.force, mode)?;
        if !is_stdio(path) {
            let (servers, ranks) =
                (count(table.servers().len(), "server"), count(table.rank_count(), "rank"));
            output::say(format_args!(
                "wrote {}: version {}, {servers}, {ranks}",
                shown(path),
                table.form()
            ));
            let is_file = path
                .canonicalize()
                .ok()
                .filter(|path| path.is_file() && table.form() != Form::V2_0);
            if is_file.is_some_and(|path| !crate::check::is_table_path(&path)) {
                output::warning(
                    "HCCL opens only a path that ends in .json and holds it nowhere else [file-path]; rename it",
                );
            }
        }
        new.notes.iter().for_each(output::note);
        new.warnings.iter().for_each(output::warning);
        let mut found = new.report.diagnostics().iter().filter(|found| Some(found.rule) != known);
        for found in found.by_ref().take(WARNINGS_SHOWN) {
            output::warning(format_args!("{} [{}]; {}", found.message, found.rule, found.help));
        }
        if let more @ 1.. = found.count() {
            output::warning(format_args!("and {more} more, which `ranktable validate` shows"));
        }
        Ok(())
    }
}

/// The nearest form that we write.
pub(super) fn written_form(form: Form) -> Form {
    if matches!(form, Form::V1_2 | Form::V2_0) { form } else { Form::V1_0 }
}

/// The table in a 1.x `form`. It is read back, since 1.2 gives a meaning to keys that 1.0 only
/// carries.
pub(super) fn in_form(mut table: RankTable, form: Form) -> RankTable {
    if table.form() == form {
        return table;
    }
    change_form(&mut table, form);
    crate::load(&Document::parse(table.to_json()), &ValidateOptions::default())
        .table
        .unwrap_or(table)
}

/// Names what `source` has beyond the keys that are `kept`.
pub(super) fn warn_of_losses(source: &Input, dialect: Option<Dialect>, kept: &BTreeSet<String>) {
    let mut lost = lost_keys(&source.document, kept);
    lost.extend(
        (dialect == Some(Dialect::VllmPd)).then(|| "the prefill and decode roles".to_owned()),
    );
    if !lost.is_empty() {
        output::warning(format_args!(
            "not carried over from {}: {}",
            source.label,
            list(lost.iter().map(|key| brief(key)), 64)
        ));
    }
}
