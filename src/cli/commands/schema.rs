//! `ranktable schema`

use clap::builder::PossibleValuesParser;

use crate::Form;
use crate::cli::{Status, output};

pub(super) const EXAMPLES: &str = "\
Examples:
  ranktable schema 1.2 > rank_table.schema.json
  # For a line of `launch --events`
  ranktable schema events";

const EVENTS: &str = "events";

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// A table's version or form, or events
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
