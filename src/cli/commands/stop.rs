//! `ranktable stop`

use crate::cli::context::Context;
use crate::cli::flags::Format;
use crate::cli::help::Help;
use crate::cli::render::jobs::Depth;
use crate::cli::runs::{PlaceArgs, Reporter, choices, print, running_ids};
use crate::cli::{CliError, Status, output};
use crate::history::Entry;

pub(in crate::cli) const HELP: Help = Help {
    description: "The processes get SIGTERM, and then SIGKILL after the grace period of the job \
                  (`launch --grace`). The job does not restart.",
    details: &["On the launching machine, the command finds the servers of the job by itself. On \
         another machine, pass --ssh or --hosts."],
    common_flags: "hosts ssh format",
    examples: "\
# Stop the running job that was launched from this machine
ranktable stop
# Stop the running job on four servers, from any machine
ranktable stop --hosts 'node[1-4]'
# Stop job 10087 on every server of the rank table
ranktable stop --ssh 10087",
    exit_codes: "\
0  No process of the job is left
2  There is no such job, or a server did not confirm that the job has ended",
    manual: "long-jobs.md",
};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The job id [default: the only running job]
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
        output::note(match (&args.job_id, reporter.is_complete()) {
            (Some(_), true) => "that job has ended already",
            (Some(_), false) => {
                "that job is not running on the servers that answered, but may be running on the other servers"
            }
            (None, true) => "no job is running",
            (None, false) => "no job runs on the servers that answered",
        });
    }
    print(&stopped, Depth::Lines, args.format)?;
    reporter.status()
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
                "several jobs are running, so none was stopped; pass one of these job ids: {choices}"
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
