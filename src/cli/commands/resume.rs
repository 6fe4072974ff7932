//! `ranktable resume`

use crate::cli::context::Context;
use crate::cli::help::Help;
use crate::cli::runs::Reporter;
use crate::cli::{CliError, Status, output};
use crate::history::Jobs;
use crate::job::run::resume;
use crate::text::printable;

pub(in crate::cli) const HELP: Help = Help {
    description: "Use this command when `ranktable status` shows a job as lost, such as after a \
                  reboot of the launching machine. Run it on the machine that launched the job \
                  with --detach.",
    details: &[
        "The coordinator is the process that watches and restarts a job on several servers. \
         `resume` starts a new coordinator. Ranks that are still running are not touched. If the \
         job has failed in the meantime and has restarts left, the job restarts.",
    ],
    common_flags: "",
    examples: "\
# Resume the last job that was launched from this machine
ranktable resume
# Resume job 10087
ranktable resume 10087",
    exit_codes: "\
0    The job has a new coordinator
125  The job cannot be resumed, such as when it is not lost",
    manual: "long-jobs.md",
};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The job id [default: the only running job, else the job that started last]
    ///
    /// If the id was launched several times, the latest run is used.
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
