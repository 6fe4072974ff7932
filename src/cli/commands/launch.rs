//! `ranktable launch`

use std::sync::mpsc;
use std::time::Duration;

use super::rank_check;
use crate::cli::context::Context;
use crate::cli::flags::Format;
use crate::cli::job::{Job, JobArgs, RunArgs, Scope, Shown};
use crate::cli::output::{self, Palette};
use crate::cli::render::{self, outcome::log_folder, plan::membership};
use crate::cli::{Refusal, Status};
use crate::files::reason;
use crate::launch::launch_detached;
use crate::text::{brief, list};
use crate::{Event, LaunchError, LaunchOptions, Plan};

pub(super) const EXAMPLES: &str = "\
Examples:
  ranktable launch --server-index 1 -- python3 main.py         the ranks of the table's second server
  ranktable launch --devices 8 --profile torch -- python3 train.py   one server, with no table
  ranktable launch -- bash train.sh @RANK_ID@ @ASCEND_DEVICE_ID@

With no command, each rank runs a built-in check that prints its binding. The exit status is that of the first \
process that failed, 128+N for signal N, 125 for a refusal, and 126 or 127 as in a shell.";

/// How long the last words may take, if standard error is as stuck as standard output was.
const REPORT_PATIENCE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    run: RunArgs,
    /// How --dry-run prints the plan
    #[arg(long, value_enum, default_value = "text", help_heading = "Running and ending")]
    format: Format,
}

pub(super) fn refusal(error: LaunchError) -> Refusal {
    Refusal { message: error.to_string(), status: Some(error.status()) }
}

pub(super) fn run(args: Args, context: &Context) -> Status {
    let Args { job: mut job_args, run, format } = args;
    let is_built_in = job_args.command.is_empty() && context.arguments.last().is_none_or(|last| last != "--");
    if is_built_in {
        let program = std::env::current_exe()
            .map_err(|error| format!("cannot find this program: {}; name a command", reason(&error)))?;
        job_args.command = vec![program.into(), rank_check::NAME.into()];
    }
    let job = Job::prepare(&job_args, Some(&run), Scope::Server, context)?;
    if run.dry_run {
        match format {
            Format::Text => output::print(render::plan::text(&job.plan))?,
            Format::Json => output::print_json(&job.plan)?,
        }
        return Ok(0);
    }
    // The supervisor is a fork of this process, and should not keep a large table for the job's life.
    let Job { plan, host, .. } = job;
    drop((job.table, job.options));
    let options = launch_options(&plan, &job_args, &run, context);
    crate::launch::check_programs(&plan, context.variable("PATH").map(AsRef::as_ref)).map_err(refusal)?;
    if host.devices().is_empty() {
        output::note("this machine has no NPU; the ranks run anyway");
    }
    if is_built_in {
        output::note("no command was given, so each rank runs the built-in check; put yours after `--`");
    }
    if run.detach {
        let detached = launch_detached(&plan, &options).map_err(refusal)?;
        detached.warnings.iter().for_each(output::warning);
        output::print(format!("{}\n", started(&plan)))?;
        output::note(format_args!(
            "detached as pid {}; see `ranktable status` and `ranktable stop {}`",
            detached.pid, plan.job_id
        ));
        return Ok(0);
    }
    let outcome = crate::launch(&plan, &options, observer(plan.clone(), &options)).map_err(refusal)?;
    say_last(render::outcome::outcome(&plan, &outcome, Palette::stderr()));
    Ok(outcome.status())
}

fn launch_options(plan: &Plan, job: &JobArgs, run: &RunArgs, context: &Context) -> LaunchOptions {
    let is_shown = |position: &usize| match (&run.show, plan.processes[*position].rank) {
        (Shown::All, _) => true,
        (Shown::Ranks(ranks), rank) => rank.is_some_and(|rank| ranks.contains(&rank.0)),
    };
    LaunchOptions {
        grace: run.grace,
        wait_children: run.wait_children,
        max_restarts: run.max_restarts,
        follow: (0..plan.processes.len()).filter(is_shown).collect(),
        lock_dir: (!job.is_waived("device-free")).then(|| context.lock_dir()),
        state_dir: context.state_dir(),
        ..LaunchOptions::default()
    }
}

fn started(plan: &Plan) -> String {
    let (job, server) = (&plan.job_id, format!("server {} ({})", plan.server_index, brief(&plan.server_id)));
    format!("job {job}, {server}: started {}; logs in {}", membership(plan), log_folder(plan))
}

fn observer(plan: Plan, options: &LaunchOptions) -> impl FnMut(Event) + Send + 'static {
    let LaunchOptions { grace, max_restarts, wait_children, .. } = *options;
    let palette = Palette::stdout();
    let prefixes: Vec<String> =
        plan.processes.iter().map(|process| render::outcome::prefix(&process.name, palette)).collect();
    move |event| match event {
        Event::Output { process, text } => drop(output::print(render::outcome::prefixed(&prefixes[process], &text))),
        Event::Started { attempt: 0, .. } => output::say(started(&plan)),
        Event::Started { attempt, .. } => {
            output::note(format_args!("restart {attempt} of {max_restarts}; the earlier logs are kept"))
        }
        Event::Stopping(cause) => output::note(render::outcome::stopping(&plan, &cause, grace)),
        Event::Waiting(strays) => {
            let limit = if wait_children { String::new() } else { format!(" up to {}", render::duration(grace)) };
            output::note(format_args!("the ranks have succeeded; waiting{limit} for {}", list(strays, 8)));
        }
        Event::Restarting(outcome) => output::say_raw(&render::outcome::outcome(&plan, &outcome, Palette::stderr())),
        Event::Warning(warning) => output::warning(warning),
    }
}

/// A terminal that nobody reads must not keep the command from ending.
pub(super) fn say_last(report: String) {
    let (done, wait) = mpsc::channel::<()>();
    let _ = std::thread::Builder::new().spawn(move || (output::say_raw(&report), drop(done)));
    let _ = wait.recv_timeout(REPORT_PATIENCE);
}
