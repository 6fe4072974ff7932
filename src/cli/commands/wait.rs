//! `ranktable wait`

use crate::cli::Status;
use crate::cli::context::Context;
use crate::cli::flags::Format;
use crate::cli::render::jobs::Depth;
use crate::cli::runs::{PlaceArgs, Reporter, print};

pub(super) const EXAMPLES: &str = "\
Examples:
  # Evaluate the model once the detached job has succeeded
  ranktable wait 10087 && python3 evaluate.py

It waits through restarts, and exits with the job's status, or with 125 if that cannot be known. \
Ctrl-C ends only the waiting.";

const UNKNOWN: u8 = 125;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The job, by its latest run [default: the only one that runs, else the last]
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
    let ended = jobs.wait_for(&run, &mut reporter);
    print(&ended, Depth::Lines, args.format)?;
    Ok(jobs.verdict(&ended).ok().and_then(|record| record.exit_status).unwrap_or(UNKNOWN))
}
