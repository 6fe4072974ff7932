//! `ranktable explain`

use clap::ValueEnum;

use crate::cli::Status;
use crate::cli::help::Help;
use crate::cli::output::{self, Palette};
use crate::cli::render::explanation::{index, markdown};
use crate::explain::catalogue;
use crate::text::{nearest, quoted};

pub(in crate::cli) const HELP: Help = Help {
    description: "Pass an error code of CANN, or a name that ranktable has printed, such as the \
                  name in [brackets] in an error.",
    details: &[],
    common_flags: "format",
    examples: "\
# Explain an error code of HCCL
ranktable explain EI0006
# Explain a rule of `ranktable validate`
ranktable explain rank-id-unique
# List all names
ranktable explain",
    exit_codes: "\
0  Success
2  The name is not known",
    manual: "rules.md",
};

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// An error code, a kind of fault, a check or a rule [default: list all names]
    name: Option<String>,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

pub(super) fn run(args: &Args) -> Status {
    let mut catalogue = catalogue();
    if let Some(name) = &args.name {
        for (_, entries) in &mut catalogue {
            entries.retain(|entry| entry.is_named(name));
        }
        catalogue.retain(|(_, entries)| !entries.is_empty());
        if catalogue.is_empty() {
            return Err(unknown_name(name).into());
        }
    }
    let entries: Vec<_> = catalogue.iter().flat_map(|(_, entries)| entries).collect();
    match (args.format, args.name.as_ref().and(entries.first())) {
        (Format::Text, Some(entry)) => output::print(entry.text(Palette::stdout()))?,
        (Format::Text, None) => output::print(index(&catalogue, Palette::stdout()))?,
        (Format::Json, Some(entry)) => output::print_json(entry)?,
        (Format::Json, None) => output::print_json(&entries)?,
        (Format::Markdown, _) => output::print(markdown(&catalogue))?,
    }
    Ok(0)
}

fn unknown_name(name: &str) -> String {
    let wanted = name.trim_matches(['[', ']', ':']).replace('_', "-");
    let entries: Vec<_> = catalogue().into_iter().flat_map(|(_, entries)| entries).collect();
    // No code is suggested, since codes that differ by one digit mean different things.
    let names = entries.iter().map(|entry| entry.name.as_str());
    let hint = match nearest(&wanted, names.filter(|name| name.contains(char::is_lowercase))) {
        Some(meant) => format!("did you mean {meant}?"),
        None => "`ranktable explain` lists all names".to_owned(),
    };
    format!("{} is not a rule, a check or a known error code; {hint}", quoted(name))
}
