//! `ranktable schema`

use clap::builder::PossibleValuesParser;

use crate::Form;
use crate::cli::help::Help;
use crate::cli::{Status, output};

pub(in crate::cli) const HELP: Help = Help {
    description: "An editor can use the schema to complete and check a rank table while you \
                  type.",
    details: &[],
    common_flags: "",
    examples: "\
# Save the schema of a table of version 1.2
ranktable schema 1.2 > rank_table.schema.json
# Print the schema of one line of `ranktable launch --events`
ranktable schema events",
    exit_codes: "\
0  Success
2  The command could not do its work",
    manual: "ci.md",
};

const EVENTS: &str = "events";

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The version or form of a rank table, or `events`
    #[arg(value_name = "VERSION", default_value = "1.0")]
    #[arg(value_parser = PossibleValuesParser::new(Form::ALL.iter().map(|form| form.name()).chain([EVENTS])))]
    subject: String,
}

pub(super) fn run(args: &Args) -> Status {
    match Form::ALL.iter().find(|form| form.name() == args.subject) {
        Some(form) => output::print(crate::schema(*form))?,
        None => output::print_json(&crate::event::schema())?,
    }
    Ok(0)
}
