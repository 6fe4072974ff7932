//! `ranktable diff`

use std::path::PathBuf;

use clap::ValueHint;

use crate::cli::flags::Format;
use crate::cli::help::Help;
use crate::cli::output::{self, Palette};
use crate::cli::product::table_size;
use crate::cli::{CliError, Status, render};
use crate::files::is_stdio;
use crate::host::in_parallel;
use crate::input::{Source, TableInput, UnreadableTable};
use crate::text::count;
use crate::{Diff, Loaded, Severity, ValidateOptions};

pub(in crate::cli) const HELP: Help = Help {
    description: "Two servers can run one job only if their tables are valid, and have the same \
                  topology and the same HCCL checksum. Layout and the order of keys do not count \
                  as differences.",
    details: &[],
    common_flags: "topology-only format",
    examples: "\
# Compare two files
ranktable diff rank_table.json other.json
# Compare the table of this server with the table of another server
ssh node2 cat job/rank_table.json | ranktable diff rank_table.json -",
    exit_codes: "\
0  Both tables are valid, and they match
1  The tables differ, or a table has an error
2  A table could not be read",
    manual: "tables.md",
};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The first rank table, or - for standard input
    #[arg(value_name = "A", value_hint = ValueHint::FilePath)]
    before: PathBuf,
    /// The second rank table, or - for standard input
    #[arg(value_name = "B", value_hint = ValueHint::FilePath)]
    after: PathBuf,
    /// Ignore differences that change only the HCCL checksum
    #[arg(long)]
    topology_only: bool,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

pub(super) fn run(args: &Args) -> Status {
    if is_stdio(&args.before) && is_stdio(&args.after) {
        return Err(
            "only one table can come from standard input; pass a file for the other table".into()
        );
    }
    let options = ValidateOptions::default();
    let results = in_parallel(&[&args.before, &args.after], |path| {
        let input = Source::named(path).read()?;
        let loaded = crate::load(&input.document, &options);
        Ok::<_, UnreadableTable>((input, loaded))
    });
    let mut tables = results.into_iter().collect::<Result<Vec<_>, _>>()?;
    let (first, before) = tables.remove(0);
    let (second, after) = tables.remove(0);
    let has_several_jobs = |loaded: &Loaded| loaded.table.is_none() && loaded.report.is_valid();
    if has_several_jobs(&before)
        && has_several_jobs(&after)
        && first.document.has_checksum_of(&second.document)
    {
        return print_sameness(&first, &second, args.format).map(|()| 0);
    }
    let (before, first_report) = first.unpack(before)?;
    let (after, second_report) = second.unpack(after)?;
    let mut diff = crate::diff((&first.document, &before), (&second.document, &after));
    if args.topology_only && diff.same_topology {
        diff.changes.clear();
    }
    let mut are_valid = true;
    for (input, report) in [(&first, first_report), (&second, second_report)] {
        // `load` asks more of the pod-groups form than HCCL does, so its errors are checked again.
        let report =
            if report.is_valid() { report } else { crate::validate(&input.document, &options) };
        if let Some(error) = report.first_error() {
            let label = &input.label;
            let errors = count(report.count(Severity::Error), "error");
            output::warning(format_args!(
                "{label} has {errors}, the first on line {}: {} [{}]",
                error.line, error.message, error.rule
            ));
            are_valid = false;
        }
    }
    match args.format {
        Format::Json => output::print_json(&diff)?,
        Format::Text => {
            let verdict = verdict(&diff, args, &table_size(&before), &table_size(&after));
            output::print(format!(
                "{}{} and {} {verdict}\n",
                render::changes::changes(&diff.changes, Palette::stdout()),
                first.label,
                second.label
            ))?;
        }
    }
    Ok(u8::from(!diff.changes.is_empty() || !are_valid))
}

/// Says that two files are the same. No more can be said of files that describe several jobs.
fn print_sameness(first: &TableInput, second: &TableInput, format: Format) -> Result<(), CliError> {
    match format {
        Format::Json => output::print_json(&Diff {
            same_topology: true,
            same_checksum: true,
            changes: Vec::new(),
        }),
        Format::Text => {
            output::print(format!("{} and {} have the same content\n", first.label, second.label))
        }
    }
}

fn verdict(diff: &Diff, args: &Args, before: &str, after: &str) -> String {
    match (diff.same_topology, diff.same_checksum) {
        (false, _) if before == after => format!("differ (both have {before})"),
        (false, _) => format!("differ ({before} against {after})"),
        (true, true) => format!("have the same topology and checksum ({before})"),
        (true, false) if args.topology_only => format!("have the same topology ({before})"),
        (true, false) => "have the same topology but not the same checksum, so ranks that read \
                          them would refuse to connect; copy one over the other"
            .to_owned(),
    }
}
