//! `ranktable status`

use serde_json::json;

use crate::cli::context::Context;
use crate::cli::flags::Format;
use crate::cli::help::Help;
use crate::cli::render::jobs::{self, Depth};
use crate::cli::runs::{PlaceArgs, Reporter, print};
use crate::cli::{Status, output};
use crate::history::{Entry, Jobs, Listener, latest_run};
use crate::spec::OtherJob;
use crate::store::{JobState, Part};
use crate::text::{numbered, printable};

pub(in crate::cli) const HELP: Help = Help {
    description: "Without a job id, the command prints one line for each job that was launched \
                  from this machine. With a job id, it also shows the command, the attempts and \
                  each rank.",
    details: &[
        "The state of a job is running, succeeded, failed, stopped or lost.",
        "On the launching machine, the command finds the servers of the job by itself. On \
         another machine, pass --ssh or --hosts.",
    ],
    common_flags: "hosts ssh format",
    examples: "\
# List the jobs that were launched from this machine
ranktable status
# List the jobs on four servers, from any machine
ranktable status --hosts 'node[1-4]'
# Show every run of job 10087 in full
ranktable status 10087",
    exit_codes: "\
0  The jobs were listed, even if a job has failed
2  There is no such job, a server did not answer, or the result of the job is not known",
    manual: "long-jobs.md",
};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Show only this job, in full [default: list all jobs]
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
            return Err(reporter.unknown_job(job_id, "`ranktable status` lists the jobs"));
        }
        check_evidence(&jobs, latest_run(entries.clone(), job_id), &mut reporter);
        depth = Depth::Full;
    }
    if args.format == Format::Json {
        let jobs: Vec<_> = entries.iter().map(|entry| jobs::json(&entry.listing)).collect();
        let others: Vec<_> =
            others.iter().map(|(host, other)| jobs::other_json(*host, other)).collect();
        output::print_json(&json!({"jobs": jobs, "other_jobs": others}))?;
        return reporter.status();
    }
    if entries.is_empty() && others.is_empty() {
        output::print(if reporter.is_complete() {
            "no jobs\n"
        } else {
            "no jobs on the servers that answered\n"
        })?;
    }
    print(&entries, depth, args.format)?;
    for (host, OtherJob { job, devices }) in others {
        let devices = numbered("device", devices);
        let place = host.map_or(String::new(), |host| format!(" on {}", printable(host)));
        output::print(format!("{job} uses {devices}{place}, and is not among your jobs\n"))?;
    }
    reporter.status()
}
