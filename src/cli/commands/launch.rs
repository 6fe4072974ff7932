//! `ranktable launch`

use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::time::Duration;

use serde::Serialize;

use crate::cli::console::{Console, Passing};
use crate::cli::context::Context;
use crate::cli::flags::Format;
use crate::cli::job::{JobArgs, RunArgs, say_remark};
use crate::cli::output::{self, Palette};
use crate::cli::render::ending::Setting;
use crate::cli::render::narration::{Narrator, Text};
use crate::cli::render::prefix::Prefix;
use crate::cli::{CliError, Status, error, render};
use crate::job::prepare::Preparer;
use crate::job::run::{Launch, Launched};
use crate::sys::end_at_signals_as_first_process;
use crate::{JobCause, JobId, JobSpec, Plan, Process};

pub(super) const EXAMPLES: &str = "\
Examples:
  # The ranks of the table's second server
  ranktable launch --server-index 1 -- python3 main.py
  # Four servers from this terminal, with no table
  ranktable launch --hosts 'node[1-4]' --source set_env.sh -- python3 main.py
  # Every server of the table, left alone: it restarts with nobody logged in
  ranktable launch --ssh --detach --max-restarts 10 -- python3 main.py
  # Two devices that nobody uses
  ranktable launch --devices 2 --pick-free --profile torch -- python3 train.py
  # A script that takes its rank and device as arguments
  ranktable launch -- bash train.sh @RANK_ID@ @ASCEND_DEVICE_ID@

With no command, each rank runs a built-in check that prints its binding. The exit status is that \
of the first process that failed, 128+N for signal N, 124 for --timeout or a hang, 125 for a refusal or a \
lost server, and 126 or 127 as in a shell.";

/// How long the final report may take, if standard error is as stuck as standard output was.
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    run: RunArgs,
    /// How --dry-run prints the plan. With json, a refusal is also printed as JSON
    #[arg(long, value_enum, default_value = "text", help_heading = "Running and ending")]
    format: Format,
    /// For the Python package: as --events, and beside it
    #[arg(long, hide = true)]
    callers_events: Option<std::path::PathBuf>,
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    let mut spec = args.run.add_to(args.job.spec(context)?)?;
    spec.callers_events = args.callers_events.clone();
    start(&spec, &args.run, args.format, Prefix::Name, context)
}

/// What `launch`, `torchrun` and `msrun` do with their spec.
pub(super) fn start(
    spec: &JobSpec,
    run: &RunArgs,
    format: Format,
    prefix: Prefix,
    context: &Context,
) -> Status {
    end_at_signals_as_first_process();
    warn_of_idle_flags(spec, run);
    let destinations = output::destinations();
    let shares_streams = spec.original.is_some() && !spec.detach;
    let spec = &JobSpec { destinations: shares_streams.then_some(destinations), ..spec.clone() };
    let mut preparer =
        Preparer { spec, process_env: &context.process_env, remark: &mut say_remark };
    if run.dry_run {
        return dry_run(&mut preparer, format).map(|()| 0);
    }
    let mut launch = Launch::prepare(&mut preparer).map_err(CliError::of_job)?;
    let rendezvous = launch.take_rendezvous();
    let setting = Setting::new(launch.job_id(), launch.hosts(), spec, Palette::stderr());
    let mut narrator = Narrator::new(setting.clone(), prefix, Palette::stdout());
    let is_unchanged = shares_streams && launch.hosts().len() <= 1;
    let passing = if is_unchanged { Passing::Unchanged } else { Passing::InLines };
    let mut console = Console::new(passing, destinations);
    let has_write_failed = console.has_write_failed.clone();
    let launched = launch.run(move |update| match narrator.tell(update) {
        Some(Text::Result(text)) => drop(output::print(text)),
        Some(Text::Message(text)) => console.say(&text),
        Some(Text::Output(piece, prefix)) => console.pass_on(&piece, &prefix),
        Some(Text::Tick) => console.tick(),
        None => {}
    });
    match launched.map_err(CliError::of_job)? {
        Launched::Detached { pid, is_recorded } => {
            output::note(setting.detached(pid, is_recorded));
            Ok(0)
        }
        Launched::Ended(summary) => {
            let mut report = setting.conclusion(&summary);
            if format == Format::Json
                && let JobCause::NotStarted(refusal) = &summary.outcome.cause
            {
                report += &error::json_line(refusal);
            }
            say_last(report);
            if let Some(rendezvous) = rendezvous {
                rendezvous.finish(summary.outcome.exit_status, output::note);
            }
            // Under the original launcher, the rank's own write would have failed.
            if shares_streams && has_write_failed.load(Ordering::Relaxed) {
                return Ok(summary.outcome.exit_status.max(1));
            }
            Ok(summary.outcome.exit_status)
        }
    }
}

fn warn_of_idle_flags(spec: &JobSpec, run: &RunArgs) {
    if run.lost_after.is_some() && !spec.is_cluster() {
        output::warning("--lost-after has no effect without --ssh or --hosts");
    }
    if !spec.forward_env.is_empty() && !spec.is_cluster() {
        output::warning(
            "--forward-env has no effect without --ssh or --hosts: the ranks inherit all",
        );
    }
    if spec.clean_env && !spec.is_cluster() {
        output::warning("--clean-env has no effect without --ssh or --hosts");
    }
    if spec.has_only_services() {
        let flags = [
            ("--hang-timeout", spec.hang_timeout.is_some()),
            ("--progress-file", spec.progress_file.is_some()),
        ];
        for (flag, _) in flags.into_iter().filter(|(_, is_given)| *is_given) {
            output::warning(format_args!(
                "{flag} has no effect on services; to notice a frozen one, give its role a `health` command"
            ));
        }
    } else if spec.hang_timeout.is_some() && !spec.is_watched() {
        output::warning(
            "--hang-timeout has no effect: a service that nobody calls is silent; name a --progress-file",
        );
    }
    let may_meet = spec.original.is_some() && spec.servers.is_some() && !spec.is_cluster();
    if spec.wait.is_some() && spec.no_table && !spec.pick_free && !may_meet {
        output::warning("--wait has no effect: there is no table to wait for, and no --pick-free");
    }
}

#[derive(Serialize)]
struct Preview<'a> {
    job_id: &'a JobId,
    /// The names of the variables that travel to the servers.
    forwarded_env: Vec<&'a str>,
    processes: Vec<PreviewedProcess<'a>>,
}

#[derive(Serialize)]
struct PreviewedProcess<'a> {
    #[serde(flatten)]
    process: &'a Process,
    server_index: usize,
    server_id: &'a str,
}

fn dry_run(preparer: &mut Preparer, format: Format) -> Result<(), CliError> {
    if !preparer.spec.is_cluster() {
        let planned = preparer.plan_launch().map_err(CliError::of_job)?;
        return match format {
            Format::Text => output::print(render::plan::text(&planned.plan)),
            Format::Json => output::print_json(&planned.plan),
        };
    }
    let planned = preparer.plan_cluster().map_err(CliError::of_job)?;
    let job_id = planned.job_id.clone();
    let forwarded = planned.spec.forwarded.clone();
    let plans = planned.preview().map_err(CliError::of_job)?;
    output::note(
        "each server makes its own plan, so these lack what its devices and --source would change",
    );
    match format {
        Format::Text => {
            let mut parts: Vec<String> = plans.iter().map(render::plan::text).collect();
            parts.push(render::plan::forwarded(&forwarded.names()));
            output::print(parts.join("\n"))
        }
        Format::Json => {
            let mut processes = Vec::new();
            for Plan { server_index, server_id, processes: own, .. } in &plans {
                let server_index = *server_index;
                processes.extend(own.iter().map(|process| PreviewedProcess {
                    process,
                    server_index,
                    server_id,
                }));
            }
            output::print_json(&Preview {
                job_id: &job_id,
                forwarded_env: forwarded.names(),
                processes,
            })
        }
    }
}

/// A terminal that nobody reads must not keep the command from ending.
fn say_last(report: String) {
    let (done, wait) = mpsc::channel::<()>();
    let _ = std::thread::Builder::new().spawn(move || {
        output::say_raw(&report);
        drop(done);
    });
    let _ = wait.recv_timeout(REPORT_TIMEOUT);
}
