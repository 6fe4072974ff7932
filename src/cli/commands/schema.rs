//! `ranktable schema`

use crate::Form;
use crate::cli::{Status, flags, output};

pub(super) const EXAMPLES: &str = "\
Example:
  ranktable schema 1.2 > rank_table.schema.json";

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The version or form
    #[arg(value_name = "VERSION", default_value = "1.0", value_parser = flags::form(Form::ALL))]
    form: Form,
}

pub(super) fn run(args: &Args) -> Status {
    output::print(crate::schema(args.form))?;
    Ok(0)
}
