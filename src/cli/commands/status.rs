//! `ranktable status`

use serde_json::json;

use crate::cli::context::Context;
use crate::cli::flags::Format;
use crate::cli::render::jobs::{self, Depth};
use crate::cli::runs::{PlaceArgs, Reporter, print};
use crate::cli::{Status, output};
use crate::history::{Entry, Jobs, Listener, latest_run};
use crate::spec::OtherJob;
use crate::store::{JobState, Part};
use crate::text::{numbered, printable};

pub(super) const EXAMPLES: &str = "\
Examples:
  # A line for each job that was launched here, on this machine or a cluster
  ranktable status
  # Every run of one job, with its command, its attempts and each rank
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

/// Reports a job that its named servers show as succeeded or stopped, with too little evidence.
fn check_evidence(jobs: &Jobs, run: Vec<Entry>, reporter: &mut Reporter) {
    let looks_fine = run.iter().all(|Entry { host, listing }| {
        let is_fine = matches!(listing.record.state, JobState::Succeeded | JobState::Stopped);
        is_fine && host.is_some() && listing.part == Part::Server
    });
    if looks_fine
        && !run.is_empty()
        && let Err(missing) = jobs.verdict(&run)
    {
        reporter.fault(missing.into());
    }
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    let mut reporter = Reporter::new();
    let jobs = args.place.jobs(context)?;
    let (mut entries, mut others) = jobs.entries_and_others(&context.process_env, &mut reporter);
    let mut depth = Depth::Overview;
    if let Some(job_id) = &args.job_id {
        entries.retain(|entry| entry.listing.is_named(job_id));
        others.retain(|(_, other)| other.job.job_id.as_ref() == Some(job_id));
        if entries.is_empty() && others.is_empty() {
            return Err(reporter.unknown_job(job_id, "`ranktable status` lists them"));
        }
        check_evidence(&jobs, latest_run(entries.clone(), job_id), &mut reporter);
        depth = Depth::Full;
    }
    if args.format == Format::Json {
        let jobs: Vec<_> = entries.iter().map(|entry| jobs::json(&entry.listing)).collect();
        let others: Vec<_> =
            others.iter().map(|(host, other)| jobs::other_json(*host, other)).collect();
        output::print_json(&json!({"jobs": jobs, "other_jobs": others}))?;
        return Ok(reporter.status());
    }
    if entries.is_empty() && others.is_empty() {
        output::print(if reporter.is_complete {
            "no jobs\n"
        } else {
            "no jobs on the servers that answered\n"
        })?;
    }
    print(&entries, depth, args.format)?;
    for (host, OtherJob { job, devices }) in others {
        let devices = numbered("device", devices);
        let place = host.map_or(String::new(), |host| format!(" on {}", printable(host)));
        output::print(format!("{job} holds {devices}{place}, and is not among your jobs\n"))?;
    }
    Ok(reporter.status())
}
