//! `ranktable validate`

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::{ValueEnum, ValueHint};
use itertools::Itertools;

use crate::check::SiteSchema;
use crate::cli::context::Context;
use crate::cli::help::Help;
use crate::cli::input::read_file;
use crate::cli::output::{self, Palette};
use crate::cli::product::validate_line;
use crate::cli::render::ci::{self, FileResult};
use crate::cli::render::diagnostics::{snippets, summary};
use crate::cli::{CliError, Status, flags, render};
use crate::files::is_stdio;
use crate::format::decode;
use crate::input::{Source, TableInput};
use crate::text::{SAVE_AS_UTF8, count, garbled_line, shown};
use crate::{Chip, Fixed, Reader, Report, Severity, ValidateOptions};

pub(in crate::cli) const HELP: Help = Help {
    description: "An error means that HCCL rejects the table. A warning means that HCCL accepts \
                  the table, but the table probably has a mistake.",
    details: &[
        "Each error and warning shows the name of its rule. `ranktable explain RULE` says more \
         about a rule.",
    ],
    common_flags: "chip fix dry-run strict allow format",
    examples: "\
# Check ./rank_table.json for the chip of an Atlas A2
ranktable validate --chip A2
# Show what can be fixed automatically, and change nothing
ranktable validate --fix --dry-run
# Check several tables in CI, and fail on warnings too
ranktable validate --chip A2 --strict tables/*.json",
    exit_codes: "\
0  Every table is valid
1  A table has an error, or with --strict a warning
2  A table could not be read, or the command could not do its work",
    manual: "tables.md",
};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// For people to read
    Text,
    /// For programs to read
    Json,
    /// For code scanning tools
    Sarif,
    /// Annotations for GitHub Actions
    Github,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The rank tables, or - for standard input [default: $RANK_TABLE_FILE, else ./rank_table.json]
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,
    /// A rank table. This is the same as FILE
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    table: Vec<PathBuf>,
    /// Check the table against this chip: 910, 910B (A2), 910_93 (A3), 310P or 950 [default: pass
    /// if any chip accepts the table]
    #[arg(long)]
    chip: Option<Chip>,
    /// Also check the rules of this program [default: only HCCL's rules]
    #[arg(long = "for", value_name = "READER", value_parser = flags::reader())]
    reader: Option<Reader>,
    /// Also check the table against your own JSON Schema [default: none]
    #[arg(long, value_name = "SITE.json", value_hint = ValueHint::FilePath)]
    schema: Option<PathBuf>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Skip this rule. Can be repeated
    #[arg(long, value_name = "RULE", value_delimiter = ',', value_parser = flags::rule_name)]
    allow: Vec<String>,
    /// Fix each mistake that has only one right answer, in the file itself
    ///
    /// ranktable never guesses an address or a rank. If the table comes from standard input, the
    /// fixed table is printed.
    #[arg(long)]
    fix: bool,
    /// With --fix, show the changes and write nothing
    #[arg(long, requires = "fix")]
    dry_run: bool,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

impl Args {
    /// Whether `--fix` prints this table, so that the report must go to standard error.
    fn prints_table(&self, source: &Source) -> bool {
        self.fix && !self.dry_run && is_stdio(&source.path)
    }
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    let mut sources: Vec<Source> =
        args.table.iter().chain(&args.files).map(|file| Source::named(file)).collect();
    if sources.is_empty() {
        sources.push(Source::choose(None, &context.process_env.environment));
    }
    if sources.iter().any(|source| args.prints_table(source))
        && (sources.len() > 1 || args.format != Format::Text)
    {
        return Err(
            "--fix prints the table that it reads from standard input; leave out the other files and --format"
                .into(),
        );
    }
    let site_schema = args.schema.as_deref().map(read_schema).transpose()?;
    let options = ValidateOptions {
        chip: args.chip,
        reader: args.reader,
        allow: args.allow.clone(),
        site_schema,
        ..ValidateOptions::default()
    };
    let mut verdicts = Vec::new();
    for source in &sources {
        let mut fixed = None;
        let report =
            validate_file(source, args, &options, &mut fixed).map_err(|error| error.message);
        let verdict = FileResult { path: source.path.clone(), report, fixed };
        if let Err(error) = &verdict.report {
            output::error(error);
        }
        if args.format == Format::Github {
            output::print(ci::github(&verdict))?;
        }
        verdicts.push(verdict);
    }
    match args.format {
        Format::Json => output::print_json(&ci::json(&verdicts))?,
        Format::Sarif => output::print_json(&ci::sarif(&verdicts))?,
        Format::Text | Format::Github => {}
    }
    Ok(verdicts.iter().map(|verdict| exit_status(verdict, args)).max().unwrap_or(0))
}

fn exit_status(verdict: &FileResult, args: &Args) -> u8 {
    match &verdict.report {
        Ok(report) if !report.is_past_limit() => {
            u8::from(!report.is_valid() || (args.strict && report.count(Severity::Warning) > 0))
        }
        _ => 2,
    }
}

fn validate_file(
    source: &Source,
    args: &Args,
    options: &ValidateOptions,
    edits: &mut Option<BTreeMap<&'static str, usize>>,
) -> Result<Report, CliError> {
    let mut input = source.read_as_is()?;
    source.announce();
    let is_filter = args.prints_table(source);
    let options =
        ValidateOptions { path: input.resolved.clone(), mode: input.mode, ..options.clone() };
    if args.fix {
        let fixed = crate::fix(&input.document, &options);
        *edits = Some(fixed.as_ref().map(|fixed| fixed.edits.clone()).unwrap_or_default());
        let is_garbled = input.document.text().contains(char::REPLACEMENT_CHARACTER);
        match fixed {
            Some(fixed) => input = apply_fixes(source, input, fixed, args)?,
            None if is_filter && (is_garbled || input.document.is_utf16()) => {
                let report = crate::validate(&input.document, &options);
                output::say_raw(&snippets(&input, &report, &[Severity::Error], Palette::stderr()));
                let label = &input.label;
                return Err(format!(
                    "{label} was not printed, since some of its text is not UTF-8; {SAVE_AS_UTF8}"
                )
                .into());
            }
            None if is_filter => output::print(input.document.text())?,
            None if is_garbled => output::note(format_args!(
                "{} is left as it is, since some of its text could not be read as UTF-8",
                input.label
            )),
            None => {}
        }
    }
    let report = crate::validate(&input.document, &options);
    let palette = if is_filter { Palette::stderr() } else { Palette::stdout() };
    let verdict = summary(&input.label, &report, args.strict, palette);
    match args.format {
        Format::Text => {
            let mut text = if args.dry_run {
                String::new()
            } else {
                snippets(&input, &report, &[Severity::Error, Severity::Warning], palette)
            };
            text.extend(report.notes().iter().map(|note| format!("note: {note}\n")));
            let fixable =
                report.diagnostics().iter().filter(|diagnostic| diagnostic.fixable).count();
            if fixable > 0 && !args.fix {
                let validate = validate_line(&source.path, args.chip, args.reader);
                text += &format!("`{validate} --fix` fixes {fixable} of these\n");
            }
            if is_filter {
                output::say_raw(&(text + &verdict))
            } else {
                output::print(text + &verdict)?
            }
        }
        Format::Github => output::say_raw(&verdict),
        Format::Json | Format::Sarif => {}
    }
    Ok(report)
}

/// Returns the table as it is now: fixed, unless this is a dry run.
fn apply_fixes(
    source: &Source,
    input: TableInput,
    fixed: Fixed,
    args: &Args,
) -> Result<TableInput, CliError> {
    let text = fixed.document.text();
    let by_rule = fixed.edits.iter().map(|(rule, amount)| (rule, count(*amount, "edit")));
    let mut edits = by_rule.map(|(rule, edits)| format!("{edits} for {rule}")).join(", ");
    if input.document.is_utf16() {
        edits += "; converted from UTF-16 to UTF-8";
    }
    if args.dry_run {
        let is_result = args.format == Format::Text;
        let palette = if is_result { Palette::stdout() } else { Palette::stderr() };
        let patch = render::patch::patch(&input.label, input.document.text(), text, palette);
        if is_result {
            output::print(patch)?;
        } else {
            output::say_raw(&patch);
        }
        output::say(format_args!("would fix {}: {edits}", input.label));
        return Ok(input);
    }
    let stdout = is_stdio(&source.path).then_some(source.path.as_path());
    let target = input.resolved.as_deref().or(stdout).ok_or_else(|| {
        format!("cannot fix {}, which is not a regular file; save it as a file first", input.label)
    })?;
    output::save(target, text.as_bytes(), true, None)?;
    output::say(format_args!("fixed {}: {edits}", input.label));
    Ok(TableInput { document: fixed.document, ..input })
}

fn read_schema(path: &Path) -> Result<SiteSchema, CliError> {
    let (text, _) = decode(read_file(path, "the schema")?);
    let unusable = |fault: String| format!("cannot use the schema {}: {fault}", shown(path));
    if let Some(fault) = garbled_line(&text) {
        return Err(unusable(fault).into());
    }
    let schema = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| unusable(format!("it is not JSON: {error}; correct it")))?;
    Ok(SiteSchema::new(&schema).map_err(unusable)?)
}
