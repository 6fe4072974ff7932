//! `ranktable stop`

use std::collections::BTreeSet;
use std::time::Duration;

use super::status::{gather, print};
use crate::cli::context::Context;
use crate::cli::flags::Format;
use crate::cli::remote::Audience;
use crate::cli::{Status, output};
use crate::cluster::protocol::Request;
use crate::jobs::{Record, State};
use crate::text::{brief, list, quoted};

pub(super) const EXAMPLES: &str = "\
Examples:
  # The one job that runs on this machine
  ranktable stop
  # That job, on every server of the table
  ranktable stop --ssh 10087

It sends SIGTERM, then SIGKILL after the job's --grace, and returns when nothing of the job is left.";

const QUIET_WAIT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The job [default: the only one that runs]
    job_id: Option<String>,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    audience: Audience,
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    let hosts = args.audience.hosts(context)?;
    let (machines, is_whole) =
        gather(&args.audience, hosts.as_deref(), || Request::Status, || context.records())?;
    let records = machines.iter().flat_map(|(_, records)| records);
    let running: BTreeSet<&str> = records
        .clone()
        .filter(|record| record.state == State::Running)
        .map(|record| &*record.job_id)
        .collect();
    let choices = list(running.iter().map(|job_id| brief(job_id)), 16);
    let job_id = match (args.job_id.as_deref(), running.first()) {
        (Some(job_id), _) if running.contains(job_id) => job_id,
        (Some(job_id), _) if !records.clone().any(|record| record.job_id == job_id) => {
            let hint = if running.is_empty() {
                "none is running".to_owned()
            } else {
                format!("these are running: {choices}")
            };
            return Err(format!("there is no job {}; {hint}", quoted(job_id)).into());
        }
        (None, Some(only)) if running.len() == 1 => only,
        (None, Some(_)) => {
            return Err(format!(
                "several jobs are running, so none was stopped; name one of: {choices}"
            )
            .into());
        }
        (Some(_), _) | (None, None) => {
            output::note(if args.job_id.is_some() {
                "that job has ended already"
            } else {
                "no job is running"
            });
            print(&[], false, args.format)?;
            return Ok(if is_whole { 0 } else { 2 });
        }
    };
    let answering: Option<Vec<String>> =
        hosts.map(|_| machines.iter().map(|(host, _)| host.clone()).collect());
    let (stopped, all_stopped) = gather(
        &args.audience,
        answering.as_deref(),
        || Request::Stop(job_id.to_owned()),
        || stop_here(job_id, context),
    )?;
    print(&stopped, false, args.format)?;
    Ok(if is_whole && all_stopped { 0 } else { 2 })
}

/// Ends every launch of the job on this machine, waits, and returns their records.
pub(super) fn stop_here(job_id: &str, context: &Context) -> Vec<Record> {
    let mut launches = context.jobs();
    launches.retain(|job| job.record.job_id == job_id && job.record.state == State::Running);
    launches.iter().for_each(|job| job.ask_to_stop());
    if !launches.iter().all(|job| job.wait(QUIET_WAIT)) {
        output::note("waiting for the ranks to end; they get SIGKILL after the job's grace period");
        while !launches.iter().all(|job| job.wait(Duration::MAX)) {}
    }
    let was_running = |record: &Record| {
        launches
            .iter()
            .any(|job| (job.record.pid, &job.record.started_at) == (record.pid, &record.started_at))
    };
    context.records().into_iter().filter(was_running).collect()
}
