//! `ranktable validate`

use std::path::PathBuf;

use clap::ValueHint;
use serde_json::json;

use crate::cli::context::Context;
use crate::cli::flags::{self, Format};
use crate::cli::input::Source;
use crate::cli::output::{self, Palette};
use crate::cli::{Status, render};
use crate::{Chip, Severity, ValidateOptions};

pub(super) const EXAMPLES: &str = "\
Example:
  ranktable validate";

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The tables, or - for standard input [default: $RANK_TABLE_FILE, else ./rank_table.json]
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,
    /// Judge as HCCL does on this chip: 910, 910B (A2), 910_93 (A3), 310P or 950 [default: pass if any takes it]
    #[arg(long)]
    chip: Option<Chip>,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    let _ = flags::rule_name;
    let sources: Vec<Source> = match &args.files[..] {
        [] => vec![Source::choose(None, context)],
        files => files.iter().map(|file| Source::named(file)).collect(),
    };
    let mut status = 0;
    for source in sources {
        let input = source.read()?;
        let report = crate::validate(
            &input.document,
            &ValidateOptions { chip: args.chip, path: input.resolved.clone(), ..Default::default() },
        );
        status = status.max(u8::from(!report.is_valid()));
        match args.format {
            Format::Json => output::print_json(
                &json!({"files": [{"valid": report.is_valid(), "diagnostics": report.diagnostics()}]}),
            )?,
            Format::Text => output::print(
                render::diagnostics::snippets(
                    &input,
                    &report,
                    &[Severity::Error, Severity::Warning],
                    Palette::stdout(),
                ) + &render::diagnostics::summary(&input.label, &report, false, Palette::stdout()),
            )?,
        }
    }
    Ok(status)
}
