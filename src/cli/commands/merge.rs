//! `ranktable merge`

use std::path::PathBuf;

use clap::ValueHint;

use crate::cli::product::{ProductArgs, in_form, warn_of_losses, written_form};
use crate::cli::{Refusal, Status, output};
use crate::input::{Input, Source};
use crate::text::{brief, list, quoted};
use crate::transform::{Clash, keys_of, merge};
use crate::{Form, ValidateOptions};

pub(super) const EXAMPLES: &str = "\
Example:
  ranktable merge node1.json node2.json -o rank_table.json

Ranks are numbered through the tables in the order given.";

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The tables
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath, required = true)]
    files: Vec<PathBuf>,
    /// Where to write the result [default: print it]
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath, default_value = "-", hide_default_value = true)]
    output: PathBuf,
    #[command(flatten)]
    product: ProductArgs,
}

pub(super) fn run(args: &Args) -> Status {
    let inputs: Vec<Input> =
        args.files.iter().map(|file| Source::named(file).read()).collect::<Result<_, _>>()?;
    let load = |input: &Input| match input.load(&ValidateOptions::default())? {
        (table, report) if report.is_valid() => Ok((table, report.dialect())),
        (_, report) => Err(input.refuse(&report, "; mend it first")),
    };
    let (tables, dialects): (Vec<_>, Vec<_>) =
        inputs.iter().map(load).collect::<Result<_, Refusal>>()?;
    let first_with = |test: fn(Form) -> bool| tables.iter().position(|table| test(table.form()));
    if let Some((new, old)) =
        first_with(|form| form == Form::V2_0).zip(first_with(|form| form != Form::V2_0))
    {
        let (new, old) = (&inputs[new].label, &inputs[old].label);
        return Err(format!(
            "{new} is version 2.0 and {old} is not, so no chip could read both; merge tables of one chip"
        )
        .into());
    }
    let form = first_with(|form| form == Form::V1_2)
        .map_or(written_form(tables[0].form()), |_| Form::V1_2);
    let (table, disputed) =
        merge(tables.into_iter().map(|table| in_form(table, form)).collect(), form)
            .map_err(|clash| describe(&clash, &inputs))?;
    let new = args.product.target(None).finish(table)?;
    let kept = keys_of(&new.document);
    inputs.iter().zip(dialects).for_each(|(input, dialect)| warn_of_losses(input, dialect, &kept));
    if !disputed.is_empty() {
        output::warning(format_args!(
            "the tables differ in {}; the first value is kept",
            list(disputed.iter().map(|key| brief(key)), 16)
        ));
    }
    args.product.save(&new, &args.output, Some("example-address"))?;
    Ok(0)
}

fn describe(Clash { key, value, tables }: &Clash, inputs: &[Input]) -> String {
    let [first, second] = tables.map(|position| {
        let Input { label, document, .. } = &inputs[position];
        document.line_of(key, value).map_or(label.clone(), |line| format!("{label}:{line}"))
    });
    format!(
        "{key} {} is in both {first} and {second}; give each server's table once, or correct one of them",
        quoted(value)
    )
}
