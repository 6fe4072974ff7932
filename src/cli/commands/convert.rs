//! `ranktable convert`

use std::path::PathBuf;

use clap::{ValueEnum, ValueHint};

use crate::cli::context::Context;
use crate::cli::input::TableArg;
use crate::cli::product::{ProductArgs, in_form, warn_of_losses, written_form};
use crate::cli::{Refusal, Status, output};
use crate::input::Input;
use crate::transform::{Mpi, Selector, cut, extract, hostfile, keys_of};
use crate::{Dialect, Document, Form, GenerateError, RankTable, Reader, ValidateOptions};

pub(super) const EXAMPLES: &str = "\
Examples:
  ranktable convert jobstart_hccl.json --to 1.0 -o rank_table.json
  ranktable convert --drop 10.0.0.3 --drop 10.0.0.4:4-7 -o smaller.json
  ranktable convert --to hostfile -o hosts";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum To {
    #[value(name = "1.0")]
    V1_0,
    #[value(name = "1.2")]
    V1_2,
    #[value(name = "2.0")]
    V2_0,
    Mindie,
    #[value(alias = "mpi")]
    Hostfile,
    Mpich,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    table: TableArg,
    /// What to make; hostfile is for Open MPI, and mpich is MPICH's hostfile [default: the table's own version, or 1.0 for the
    /// older forms]
    #[arg(long, value_enum, value_name = "FORM")]
    to: Option<To>,
    /// Keep only this server, or these devices of it
    #[arg(long, value_name = "HOST[:IDS]")]
    keep: Vec<String>,
    /// Leave out this server, or these devices of it
    #[arg(long, value_name = "HOST[:IDS]")]
    drop: Vec<String>,
    /// Which job to take from a global or a cross-cluster table
    #[arg(long, value_name = "NAME")]
    part: Option<String>,
    /// Where to write the result [default: print it]
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath, default_value = "-", hide_default_value = true)]
    output: PathBuf,
    #[command(flatten)]
    product: ProductArgs,
}

pub(super) fn run(mut args: Args, context: &Context) -> Status {
    let input = args.table.read(context)?;
    let (table, dialect) = load(&input, &args)?;
    let form = match args.to {
        Some(To::V1_0) => Form::V1_0,
        Some(To::V1_2) => Form::V1_2,
        Some(To::V2_0) => Form::V2_0,
        Some(To::Mindie | To::Hostfile | To::Mpich) if table.form() == Form::V2_0 => Form::V1_0,
        Some(To::Mindie | To::Hostfile | To::Mpich) | None => written_form(table.form()),
    };
    if (form == Form::V2_0) != (table.form() == Form::V2_0) {
        return Err(GenerateError::no_topology("a table cannot be converted to or from 2.0").into());
    }
    let mut table = in_form(table, form);
    if let Some(to @ (To::Hostfile | To::Mpich)) = args.to {
        let mpi = if to == To::Mpich { Mpi::Mpich } else { Mpi::OpenMpi };
        cut_as_asked(&mut table, &args)?;
        output::save(&args.output, hostfile(&table, mpi)?.as_bytes(), args.product.force, None)?;
        output::note(
            "a hostfile holds only hosts and their numbers of devices: no device ids, addresses or ranks",
        );
        return Ok(0);
    }
    let uncut = keys_of(&Document::parse(table.to_json()));
    cut_as_asked(&mut table, &args)?;
    args.product.reader =
        args.product.reader.or((args.to == Some(To::Mindie)).then_some(Reader::MindIe));
    let new = args.product.target(None).finish(table)?;
    warn_of_losses(&input, dialect, &uncut);
    args.product.save(&new, &args.output, Some("example-address"))?;
    Ok(0)
}

fn cut_as_asked(table: &mut RankTable, args: &Args) -> Result<(), Refusal> {
    let selectors = |texts: &[String]| {
        texts.iter().map(|text| Selector::parse(text, table)).collect::<Result<Vec<_>, _>>()
    };
    let [keep, drop] = [selectors(&args.keep)?, selectors(&args.drop)?]
        .map(|lists| lists.into_iter().flatten().collect::<Vec<_>>());
    Ok(cut(table, &keep, &drop)?)
}

fn load(input: &Input, args: &Args) -> Result<(RankTable, Option<Dialect>), Refusal> {
    let options = ValidateOptions::default();
    let loaded = crate::load(&input.document, &options);
    let dialect = loaded.report.dialect();
    // A faulty server may be the very one that is being cut away. The result is checked in any
    // case.
    if !loaded.report.is_valid() && args.keep.is_empty() && args.drop.is_empty() {
        return Err(input.refuse(&loaded.report, "; mend it first"));
    }
    let table = match dialect {
        Some(Dialect::Global | Dialect::CrossCluster) => {
            let document = extract(&input.document, args.part.as_deref())
                .map_err(|fault| format!("{}: {fault}", input.label))?;
            Input {
                label: format!("the part of {}", input.label),
                document,
                resolved: None,
                mode: None,
            }
            .load(&options)?
            .0
        }
        _ if args.part.is_some() => {
            return Err(format!("{} describes one job; leave --part out", input.label).into());
        }
        _ => input.unpack(loaded)?.0,
    };
    Ok((table, dialect))
}
