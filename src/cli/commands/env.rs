//! `ranktable env`

use clap::ValueEnum;

use crate::cli::context::Context;
use crate::cli::job::{Job, JobArgs, RunArgs, Scope};
use crate::cli::{Status, output, render};
use crate::{Plan, Process, RankId};

pub(super) const EXAMPLES: &str = "\
Examples:
  ranktable env --server-index 1                 what `launch` would give each rank of server 1
  eval \"$(ranktable env --rank 9)\"               make this shell rank 9";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Sh,
    Json,
    Dotenv,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Only this rank
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// How to print the plan [default: sh with --rank, else text]
    #[arg(long, value_enum)]
    format: Option<Format>,
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    run: RunArgs,
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    let scope = args.rank.map_or(Scope::Server, |rank| Scope::Rank(RankId(rank)));
    let Job { plan, .. } = Job::prepare(&args.job, Some(&args.run), scope, context)?;
    let format = args.format.unwrap_or(if args.rank.is_some() { Format::Sh } else { Format::Text });
    match format {
        Format::Text => output::print(render::plan::text(&plan))?,
        Format::Json => output::print_json(&plan)?,
        Format::Sh => output::print(blocks(&plan, render::plan::shell))?,
        Format::Dotenv => output::print(blocks(&plan, render::plan::dotenv))?,
    }
    Ok(0)
}

/// One process's lines, or each one's under its name.
fn blocks(plan: &Plan, lines: fn(&Process) -> Vec<u8>) -> Vec<u8> {
    match &plan.processes[..] {
        [only] => lines(only),
        all => all
            .iter()
            .map(|process| [format!("# {}\n", process.name).into_bytes(), lines(process)].concat())
            .collect::<Vec<_>>()
            .join(&b'\n'),
    }
}
