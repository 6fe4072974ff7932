//! `ranktable stop`

use crate::cli::context::Context;
use crate::cli::flags::Format;
use crate::cli::render::jobs::Depth;
use crate::cli::runs::{PlaceArgs, Reporter, choices, print, running_ids};
use crate::cli::{CliError, Status, output};
use crate::history::Entry;

pub(super) const EXAMPLES: &str = "\
Examples:
  # The one job that was launched here and still runs
  ranktable stop
  # From another machine: that job, on every server of the table
  ranktable stop --ssh 10087

It sends SIGTERM, then SIGKILL after the job's --grace, and returns when nothing of the job is \
left. The job does not restart.";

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
    let runs = choose(jobs.entries(&mut reporter), args.job_id.as_deref(), &reporter)?;
    let stopped = jobs.stop_runs(&runs, &mut reporter);
    if stopped.is_empty() && !runs.iter().any(|entry| entry.listing.may_run()) {
        output::note(match (&args.job_id, reporter.is_complete) {
            (Some(_), true) => "that job has ended already",
            (Some(_), false) => {
                "that job does not run on the servers that answered, but may on the others"
            }
            (None, true) => "no job is running",
            (None, false) => "no job runs on the servers that answered",
        });
    }
    print(&stopped, Depth::Lines, args.format)?;
    Ok(reporter.status())
}

/// The runs to stop: every run of the named job, or else the running or last run.
fn choose(
    mut entries: Vec<Entry>,
    job_id: Option<&str>,
    reporter: &Reporter,
) -> Result<Vec<Entry>, CliError> {
    let running = running_ids(&entries);
    let Some(job_id) = job_id else {
        if running.len() > 1 {
            let choices = choices(&running);
            return Err(format!(
                "several jobs are running, so none was stopped; name one of: {choices}"
            )
            .into());
        }
        // With no job running, only the last job is meant. An earlier job's server may be dead for good.
        let listings = entries.iter().map(|entry| &entry.listing);
        let meant = listings.max_by_key(|own| (own.is_active(), &own.record.started_at));
        let run = meant.map(|listing| listing.run.clone());
        entries.retain(|Entry { listing, .. }| {
            listing.is_active() || Some(&listing.run) == run.as_ref()
        });
        return Ok(entries);
    };
    entries.retain(|entry| entry.listing.is_named(job_id));
    if entries.is_empty() {
        let hint = if running.is_empty() {
            "none is running".to_owned()
        } else {
            format!("these are running: {}", choices(&running))
        };
        return Err(reporter.unknown_job(job_id, &hint));
    }
    Ok(entries)
}
