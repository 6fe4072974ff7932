//! `ranktable stacks`

use crate::cli::Status;
use crate::cli::context::Context;
use crate::cli::flags::Format;
use crate::cli::output::{self, Palette};
use crate::cli::render::stacks;
use crate::cli::runs::{PlaceArgs, Reporter};
use crate::text::printable;

pub(super) const EXAMPLES: &str = "\
Examples:
  # Where every rank of the running job is, on all its servers
  ranktable stacks
  ranktable stacks 10087 --format json

It pauses no rank. A healthy job may have suspects too: a rank that saves a checkpoint looks like one.";

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The job [default: the only one that runs]
    job_id: Option<String>,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    place: PlaceArgs,
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    let mut reporter = Reporter::new();
    let jobs = args.place.jobs(context)?;
    let entries = jobs.entries(&mut reporter);
    let run = reporter.choose_run(entries, args.job_id.as_deref())?;
    let job = printable(&run[0].listing.record.job_id);
    if !run.iter().any(|entry| entry.listing.may_run()) {
        return Err(format!(
            "job {job} is not running; `ranktable diagnose {job}` tells how it ended"
        )
        .into());
    }
    let found = jobs.stacks_of(&run, &mut reporter);
    match args.format {
        Format::Json => output::print_json(&found)?,
        Format::Text if found.groups.is_empty() && reporter.is_complete => {
            output::note(format_args!("no rank of job {job} is up just now"));
        }
        Format::Text => output::print(stacks::text(&found, Palette::stdout()))?,
    }
    Ok(reporter.status())
}
