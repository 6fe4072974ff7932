//! `ranktable launch`

use std::sync::mpsc;
use std::time::Duration;

use super::rank_check;
use crate::cli::context::Context;
use crate::cli::flags::Format;
use crate::cli::job::{Job, JobArgs, JobTable, RunArgs, Scope, Shown};
use crate::cli::output::{self, Palette};
use crate::cli::render::{self, outcome::started};
use crate::cli::{Refusal, Status};
use crate::files::reason;
use crate::launch::launch_detached;
use crate::text::list;
use crate::{Event, LaunchOptions, Plan};

pub(super) const EXAMPLES: &str = "\
Examples:
  # The ranks of the table's second server
  ranktable launch --server-index 1 -- python3 main.py
  # Every server, from this terminal
  ranktable launch --ssh --source set_env.sh -- python3 main.py
  # One server, with no table
  ranktable launch --devices 8 --profile torch -- python3 train.py
  # A script that takes its rank and device as arguments
  ranktable launch -- bash train.sh @RANK_ID@ @ASCEND_DEVICE_ID@

With no command, each rank runs a built-in check that prints its binding. The exit status is that of the first \
process that failed, 128+N for signal N, 125 for a refusal, and 126 or 127 as in a shell.";

pub(super) const BUILT_IN_NOTE: &str =
    "no command was given, so each rank runs the built-in check; put yours after `--`";
/// How long the last words may take, if standard error is as stuck as standard output was.
const REPORT_PATIENCE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    pub job: JobArgs,
    #[command(flatten)]
    pub run: RunArgs,
    /// How --dry-run prints the plan
    #[arg(long, value_enum, default_value = "text", help_heading = "Running and ending")]
    pub format: Format,
}

pub(super) fn run(mut args: Args, context: &Context) -> Status {
    let is_built_in = args.job.command.is_empty();
    let job = prepare(&mut args, None, context)?;
    if args.run.max_restarts > 0 && job.table.servers().len() > 1 {
        return Err("the servers could not agree on a restart, each with a launcher of its own; use --max-restarts with --ssh, or on one server".into());
    } else if args.run.dry_run {
        match args.format {
            Format::Text => output::print(render::plan::text(&job.plan))?,
            Format::Json => output::print_json(&job.plan)?,
        }
        return Ok(0);
    }
    let Ready { plan, options } = Ready::new(job, &args, context)?;
    if is_built_in {
        output::note(BUILT_IN_NOTE);
    }
    if args.run.detach {
        let detached = launch_detached(&plan, &options).map_err(Refusal::of_launch)?;
        detached.warnings.iter().for_each(output::warning);
        output::print(format!("{}\n", started(&plan)))?;
        output::note(format_args!(
            "detached as pid {}; see `ranktable status` and `ranktable stop {}`",
            detached.pid, plan.job_id
        ));
        return Ok(0);
    }
    let outcome = crate::launch(&plan, &options, observer(plan.clone(), &options))
        .map_err(Refusal::of_launch)?;
    say_last(render::outcome::outcome(&plan, &outcome, Palette::stderr()));
    Ok(outcome.status())
}

/// `table` stands in for the one that the flags name.
pub(super) fn prepare(
    args: &mut Args,
    table: Option<JobTable>,
    context: &Context,
) -> Result<Job, Refusal> {
    if args.job.command.is_empty() && !context.ends_in_separator() {
        let program = std::env::current_exe().map_err(|error| {
            format!("cannot find this program: {}; name a command", reason(&error))
        })?;
        args.job.command = vec![program.into(), rank_check::NAME.into()];
    }
    Job::with_table(table, &args.job, Some(&args.run), Scope::Server, context)
}

/// A job that has passed its checks. The table is left behind, since the supervisor is a fork and
/// would keep it.
pub(super) struct Ready {
    pub plan: Plan,
    pub options: LaunchOptions,
}

impl Ready {
    pub fn new(job: Job, args: &Args, context: &Context) -> Result<Self, Refusal> {
        job.preflight(&args.job, context)?;
        Ok(Self {
            options: launch_options(&job.plan, &args.job, &args.run, context),
            plan: job.plan,
        })
    }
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

fn observer(plan: Plan, options: &LaunchOptions) -> impl FnMut(Event) + Send + 'static {
    let LaunchOptions { grace, max_restarts, wait_children, .. } = *options;
    let palette = Palette::stdout();
    let prefixes: Vec<String> = plan
        .processes
        .iter()
        .map(|process| render::outcome::prefix(&process.name, palette))
        .collect();
    let mut members = Vec::new();
    move |event| match event {
        Event::Output { process, text } => {
            drop(output::print(render::outcome::prefixed(&prefixes[process], &text)))
        }
        Event::Started { attempt, pids } => {
            members = pids;
            match attempt {
                0 => output::say(started(&plan)),
                _ => output::note(format_args!(
                    "restart {attempt} of {max_restarts}; the earlier logs are kept"
                )),
            }
        }
        Event::Stopping(cause) => output::note(render::outcome::stopping(&plan, &cause, grace)),
        Event::Waiting(mut strays) => {
            for stray in &mut strays {
                if let Some(position) = members.iter().position(|pid| *pid == stray.pid) {
                    stray.name = format!("the {}", plan.processes[position].name);
                }
            }
            let limit = if wait_children {
                String::new()
            } else {
                format!(" up to {}", render::duration(grace))
            };
            output::note(format_args!(
                "the ranks have succeeded; waiting{limit} for {}",
                list(strays, 8)
            ));
        }
        Event::Restarting(outcome) => {
            output::say_raw(&render::outcome::outcome(&plan, &outcome, Palette::stderr()))
        }
        Event::Warning(warning) => output::warning(warning),
    }
}

/// A terminal that nobody reads must not keep the command from ending.
pub(super) fn say_last(report: String) {
    let (done, wait) = mpsc::channel::<()>();
    let _ = std::thread::Builder::new().spawn(move || (output::say_raw(&report), drop(done)));
    let _ = wait.recv_timeout(REPORT_PATIENCE);
}
