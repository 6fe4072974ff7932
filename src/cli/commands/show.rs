//! `ranktable show`

use crate::check::sketch;
use crate::cli::Status;
use crate::cli::context::Context;
use crate::cli::flags::Format;
use crate::cli::help::Help;
use crate::cli::input::TableArg;
use crate::cli::output::{self, Palette};
use crate::cli::product::validate_line;
use crate::cli::render::diagnostics::summary;
use crate::cli::render::picture::{legend, picture};
use crate::{Chip, Diagnostic, ValidateOptions};

pub(in crate::cli) const HELP: Help = Help {
    description: "The picture shows which rank is on which device. The first mistakes are listed \
                  below the picture. `ranktable validate` shows all mistakes with their fixes.",
    details: &[],
    common_flags: "chip format",
    examples: "\
# Draw ./rank_table.json
ranktable show
# Mark what HCCL rejects on the chip of an Atlas A2
ranktable show --chip A2 rank_table.json",
    exit_codes: "\
0  The table is valid
1  The table has an error
2  The table could not be read",
    manual: "tables.md",
};

const FAULTS_SHOWN: usize = 6;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    table: TableArg,
    /// Mark what HCCL rejects on this chip: 910, 910B (A2), 910_93 (A3), 310P or 950 [default: what
    /// every chip rejects]
    #[arg(long)]
    chip: Option<Chip>,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    let input = args.table.read(context)?;
    let options = ValidateOptions {
        chip: args.chip,
        path: input.resolved.clone(),
        ..ValidateOptions::default()
    };
    let (report, servers) = sketch(&input.document, &options);
    if servers.is_empty() {
        return Err(input.has_no_job(&report));
    }
    for note in report.notes() {
        output::note(note);
    }
    let palette = Palette::stdout();
    let found = report.diagnostics();
    match args.format {
        Format::Json => output::print_json(
            &serde_json::json!({"valid": report.is_valid(), "servers": servers, "diagnostics": found}),
        )?,
        Format::Text => {
            let width = terminal_size::terminal_size().map_or(100, |(width, _)| width.0.into());
            let mut text = picture(&servers, width, palette) + "\n";
            if !found.is_empty() {
                text += &legend(&servers);
            }
            for Diagnostic { line, severity, rule, message, .. } in found.iter().take(FAULTS_SHOWN)
            {
                text += &format!("line {line}: {severity}[{rule}]: {message}\n");
            }
            if found.len() > FAULTS_SHOWN {
                let validate = validate_line(&args.table.source(context).path, args.chip, None);
                text += &format!("... `{validate}` shows the rest\n");
            }
            output::print(text + &summary(&input.label, &report, false, palette))?;
        }
    }
    Ok(u8::from(!report.is_valid()))
}
