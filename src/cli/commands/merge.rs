//! `ranktable merge`

use std::path::PathBuf;

use clap::ValueHint;
use itertools::izip;

use crate::cli::Status;
use crate::cli::help::Help;
use crate::cli::product::{ProductArgs, refuse_invalid, warn_of_losses};
use crate::input::{Source, TableInput};
use crate::text::quoted;
use crate::{Document, TransformError, ValidateOptions, lost_keys, merge};

pub(in crate::cli) const HELP: Help = Help {
    description: "The ranks are numbered in the order of the files, so the first file has rank \
                  0.",
    details: &[
        "If two tables have the same server or the same address, the command refuses, and shows \
         both places. A warning lists each field that cannot be carried over.",
    ],
    common_flags: "output chip force",
    examples: "\
# Join the tables of two servers
ranktable merge node1.json node2.json -o rank_table.json
# Join all tables in a folder, and print the result
ranktable merge tables/*.json",
    exit_codes: "\
0  The table was written
2  No table was written",
    manual: "tables.md",
};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The rank tables to join
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath, required = true)]
    files: Vec<PathBuf>,
    /// Write the result to this file [default: standard output]
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath, default_value = "-", hide_default_value = true)]
    output: PathBuf,
    #[command(flatten)]
    product: ProductArgs,
}

pub(super) fn run(args: &Args) -> Status {
    let inputs: Vec<TableInput> =
        args.files.iter().map(|file| Source::named(file).read()).collect::<Result<_, _>>()?;
    let mut tables = Vec::new();
    let mut dialects = Vec::new();
    for input in &inputs {
        let (table, report) = input.load(&ValidateOptions::default())?;
        if !report.is_valid() {
            return Err(refuse_invalid(input, &report));
        }
        tables.push(table);
        dialects.push(report.dialect());
    }
    let new =
        merge(tables, args.product.target(None)).map_err(|error| describe(&error, &inputs))?;
    let sources: Vec<&Document> = inputs.iter().map(|input| &input.document).collect();
    for (input, dialect, lost) in izip!(&inputs, dialects, lost_keys(&sources, &new.document)) {
        warn_of_losses(input, dialect, lost);
    }
    args.product.save(&new, &args.output, Some("example-address"))?;
    Ok(0)
}

/// The error's message, with the files' names in place of their positions.
fn describe(error: &TransformError, inputs: &[TableInput]) -> String {
    match error {
        TransformError::Clash { key, value, tables } => {
            let [first, second] = tables.map(|position| {
                let TableInput { label, document, .. } = &inputs[position];
                document.line_of(key, value).map_or(label.clone(), |line| format!("{label}:{line}"))
            });
            format!(
                "{key} {} is in both {first} and {second}; pass each server's table only once, or correct one of the tables",
                quoted(value)
            )
        }
        TransformError::MixedVersions { tables } => {
            let [new, old] = tables.map(|position| &inputs[position].label);
            format!(
                "{new} is version 2.0 and {old} is not, so no chip could read both; merge only tables for the same chip"
            )
        }
        other => other.to_string(),
    }
}
