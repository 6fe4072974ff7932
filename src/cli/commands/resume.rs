//! `ranktable resume`

use crate::cli::context::Context;
use crate::cli::runs::Reporter;
use crate::cli::{CliError, Status, output};
use crate::history::Jobs;
use crate::job::run::resume;
use crate::text::printable;

pub(super) const EXAMPLES: &str = "\
Examples:
  # After this machine has rebooted, and `status` calls the job lost
  ranktable resume 10087

Run it on the machine that launched the job with --detach. Ranks that still run are not touched. If \
the job has failed meanwhile and has restarts left, it starts again.";

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The job, by its latest run [default: the only one that runs, else the last]
    job_id: Option<String>,
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    let store = context.process_env.store();
    let jobs = Jobs::in_store(store.clone());
    let mut reporter = Reporter::new();
    let entries = jobs.entries(&mut reporter);
    let chosen = reporter.choose_run(entries, args.job_id.as_deref())?;
    let run = jobs.open(&chosen).pop().ok_or("the job's record is gone; launch it again")?;
    let job = printable(&run.record.job_id).into_owned();
    let pid = resume(store, run).map_err(CliError::of_job)?;
    output::note(format!(
        "job {job} has a new coordinator, pid {pid}; follow it with `ranktable logs -f {job}`"
    ));
    Ok(0)
}
