//! `ranktable status`

use crate::cli::context::Context;
use crate::cli::flags::Format;
use crate::cli::render::jobs::Depth;
use crate::cli::runs::{PlaceArgs, Reporter, print};
use crate::cli::{Status, output};

pub(super) const EXAMPLES: &str = "\
Examples:
  # A line for each job that was launched here, on this machine or a cluster
  ranktable status
  # Every run of one job, with each rank
  ranktable status 10087
  # From another machine: the jobs of every server of the table
  ranktable status --ssh";

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Only this job, in full
    job_id: Option<String>,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    place: PlaceArgs,
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    let mut reporter = Reporter::new();
    let mut entries = args.place.place(context)?.list(&mut reporter);
    let mut depth = Depth::Overview;
    if let Some(job_id) = &args.job_id {
        entries.retain(|entry| entry.listing.record.job_id == *job_id);
        if entries.is_empty() {
            return Err(reporter.unknown_job(job_id, "`ranktable status` lists them"));
        }
        depth = Depth::Full;
    }
    if entries.is_empty() && args.format == Format::Text {
        output::print(if reporter.is_whole {
            "no jobs\n"
        } else {
            "no jobs on the servers that answered\n"
        })?;
    }
    print(&entries, depth, args.format)?;
    Ok(reporter.status())
}
