//! `ranktable convert`

use std::path::PathBuf;

use clap::{ValueEnum, ValueHint};

use crate::cli::context::Context;
use crate::cli::help::Help;
use crate::cli::input::TableArg;
use crate::cli::product::{ProductArgs, refuse_invalid, warn_of_losses};
use crate::cli::{CliError, Status, output};
use crate::input::TableInput;
use crate::transform::{Mpi, convert, cut, extract, hostfile, in_form, lost_keys};
use crate::{Dialect, Document, Form, RankTable, Reader, ValidateOptions};

pub(in crate::cli) const HELP: Help = Help {
    description: "The command reads one table and writes a new table. With --keep or --drop, it \
                  renumbers the ranks.",
    details: &[
        "A warning lists each field that cannot be carried over. A table cannot be converted to \
         or from version 2.0, because only that version has the ports and layers of the 950.",
    ],
    common_flags: "to keep drop output force",
    examples: "\
# Convert a table of ModelArts to version 1.0
ranktable convert jobstart_hccl.json --to 1.0 -o rank_table.json
# Leave out one server of ./rank_table.json, and four devices of another
ranktable convert --drop 10.0.0.3 --drop 10.0.0.4:4-7 -o smaller.json
# Write a hostfile for DeepSpeed or Open MPI
ranktable convert --to hostfile -o hosts",
    exit_codes: "\
0  The result was written
2  Nothing was written",
    manual: "tables.md",
};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum To {
    /// A rank table of version 1.0
    #[value(name = "1.0")]
    V1_0,
    /// A rank table of version 1.2, which can have super pods
    #[value(name = "1.2")]
    V1_2,
    /// A rank table of version 2.0. The input must be of version 2.0 too
    #[value(name = "2.0")]
    V2_0,
    /// A rank table for MindIE
    Mindie,
    /// A hostfile for DeepSpeed and Open MPI
    #[value(alias = "mpi")]
    Hostfile,
    /// A hostfile for MPICH
    Mpich,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    table: TableArg,
    /// The form of the result [default: the version of the table, or 1.0 for the older forms]
    #[arg(long, value_enum, value_name = "FORM")]
    to: Option<To>,
    /// Keep only this server, or only these devices of the server. Can be repeated [default: keep
    /// all]
    #[arg(long, value_name = "HOST[:IDS]")]
    keep: Vec<String>,
    /// Leave out this server, or these devices of the server. Can be repeated
    #[arg(long, value_name = "HOST[:IDS]")]
    drop: Vec<String>,
    /// The job to take from a global or a cross-cluster table
    ///
    /// Without this flag, the command lists the names of the jobs if the table has several.
    #[arg(long, value_name = "NAME")]
    part: Option<String>,
    /// Write the result to this file [default: standard output]
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath, default_value = "-", hide_default_value = true)]
    output: PathBuf,
    #[command(flatten)]
    product: ProductArgs,
}

pub(super) fn run(mut args: Args, context: &Context) -> Status {
    let input = args.table.read(context)?;
    let (table, dialect) = load(&input, &args)?;
    let form = match args.to {
        Some(To::V1_0) => Some(Form::V1_0),
        Some(To::V1_2) => Some(Form::V1_2),
        Some(To::V2_0) => Some(Form::V2_0),
        Some(To::Mindie | To::Hostfile | To::Mpich) if table.form() == Form::V2_0 => {
            Some(Form::V1_0)
        }
        Some(To::Mindie | To::Hostfile | To::Mpich) | None => None,
    };
    let table = in_form(table, form)?;
    if let Some(to @ (To::Hostfile | To::Mpich)) = args.to {
        let mpi = if to == To::Mpich { Mpi::Mpich } else { Mpi::OpenMpi };
        let table = cut_as_asked(table, &args)?;
        output::save(&args.output, hostfile(&table, mpi)?.as_bytes(), args.product.force, None)?;
        output::note(
            "a hostfile has only the hosts and their numbers of devices; it has no device ids, device addresses or ranks",
        );
        return Ok(0);
    }
    let lost = lost_keys(&[&input.document], &Document::of_text(table.to_json())).remove(0);
    let table = cut_as_asked(table, &args)?;
    if args.to == Some(To::Mindie) {
        args.product.reader.get_or_insert(Reader::MindIe);
    }
    let new = convert(table, args.product.target(None))?;
    warn_of_losses(&input, dialect, lost);
    args.product.save(&new, &args.output, Some("example-address"))?;
    Ok(0)
}

fn cut_as_asked(table: RankTable, args: &Args) -> Result<RankTable, CliError> {
    let [keep, drop] =
        [&args.keep, &args.drop].map(|texts| Vec::from_iter(texts.iter().map(String::as_str)));
    Ok(cut(table, &keep, &drop)?)
}

fn load(input: &TableInput, args: &Args) -> Result<(RankTable, Option<Dialect>), CliError> {
    let options = ValidateOptions::default();
    let loaded = crate::load(&input.document, &options);
    let dialect = loaded.report.dialect();
    // The faulty server may be the one that is cut away. The result is checked in any case.
    if !loaded.report.is_valid() && args.keep.is_empty() && args.drop.is_empty() {
        return Err(refuse_invalid(input, &loaded.report));
    }
    let (table, _) = if matches!(dialect, Some(Dialect::Global | Dialect::CrossCluster)) {
        let document = extract(&input.document, args.part.as_deref())
            .map_err(|fault| format!("{}: {fault}", input.label))?;
        let label = format!("the part of {}", input.label);
        TableInput { label, document, resolved: None, mode: None }.load(&options)?
    } else if args.part.is_some() {
        return Err(format!("{} describes one job; leave --part out", input.label).into());
    } else {
        input.unpack(loaded)?
    };
    Ok((table, dialect))
}
