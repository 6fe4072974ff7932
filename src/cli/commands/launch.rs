//! `ranktable launch`

use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::time::Duration;

use serde::Serialize;

use crate::cli::console::{Console, Passing};
use crate::cli::context::Context;
use crate::cli::flags::Format;
use crate::cli::help::{Help, JOB};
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

pub(in crate::cli) const HELP: Help = Help {
    description: "Each process is one rank, and gets the variables that its framework needs. If \
                  a rank fails, ranktable stops the other ranks and shows the cause. No process \
                  is left running.",
    details: &[
        "The servers and devices come from a rank table, or from --devices and --hosts. With \
         --hosts or --ssh, one command starts the ranks on all servers. Without those flags, the \
         command starts only the ranks of this server, so run it on each server.",
        "If you pass no command, each rank runs a built-in check. The check prints the rank's \
         variables, and opens no device.",
        "A flag for a time takes seconds, or a time with units, such as 15m or 1h30m.",
    ],
    common_flags: "profile devices hosts table ssh source env detach max-restarts dry-run",
    examples: "\
# Run a PyTorch script on 8 devices of this server
ranktable launch --devices 8 --profile torch -- python3 train.py
# Run the script on all devices of four servers, from this terminal
ranktable launch --hosts 'node[1-4]' --profile torch -- python3 train.py
# Run the ranks of the second server in the rank table
ranktable launch --server-index 1 -- python3 main.py
# Run on every server of the table in the background, and restart on failure
ranktable launch --ssh --detach --max-restarts 10 -- python3 main.py
# Use two devices that are free
ranktable launch --devices 2 --pick-free --profile torch -- python3 train.py
# Pass the rank and the device to a script as arguments
ranktable launch -- bash train.sh @RANK_ID@ @ASCEND_DEVICE_ID@",
    exit_codes: "\
0      Every rank succeeded. For a job in the background: the ranks have started
124    The job reached --timeout or --hang-timeout
125    ranktable refused to start the job, or a server was lost
126    The program cannot be run
127    The program was not found
128+N  Signal N ended the job
other  The exit code of the first process that failed",
    manual: "launching.md",
};

/// How long the final report may take, if standard error is as stuck as standard output was.
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    run: RunArgs,
    /// The format of --dry-run and of refusals
    ///
    /// With json, a refusal is also printed as one line of JSON on standard error.
    #[arg(long, value_enum, default_value = "text", help_heading = JOB)]
    format: Format,
    /// For the Python package: the same as --events, and can be used together with --events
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
            "--forward-env has no effect without --ssh or --hosts: the ranks inherit all variables",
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
                "{flag} has no effect on services; to detect a frozen service, add a `health` command to its role"
            ));
        }
    } else if spec.hang_timeout.is_some() && !spec.is_watched() {
        output::warning(
            "--hang-timeout has no effect: a service prints nothing while it has no requests; pass --progress-file too",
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
    /// The names of the variables that are forwarded to the servers.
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
        "each server makes its own plan, so its device ids and variables can differ from this preview, and --source has not run",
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
