//! `ranktable launch`

use std::sync::mpsc;
use std::time::Duration;

use crate::JobSpec;
use crate::cli::context::Context;
use crate::cli::flags::Format;
use crate::cli::job::{JobArgs, RunArgs, say_remark};
use crate::cli::output::{self, Palette};
use crate::cli::render::ending::Setting;
use crate::cli::render::narration::{Line, Narrator};
use crate::cli::{Refusal, Status, render};
use crate::job::prepare::{ClusterPlan, ServerPlan};
use crate::job::{Launch, Launched};
use crate::launch::end_at_signals_as_first_process;

pub(super) const EXAMPLES: &str = "\
Examples:
  # The ranks of the table's second server
  ranktable launch --server-index 1 -- python3 main.py
  # Every server, from this terminal
  ranktable launch --ssh --source set_env.sh -- python3 main.py
  # The same, left alone: it restarts with nobody logged in
  ranktable launch --ssh --detach --max-restarts 10 -- python3 main.py
  # One server, with no table
  ranktable launch --devices 8 --profile torch -- python3 train.py
  # A script that takes its rank and device as arguments
  ranktable launch -- bash train.sh @RANK_ID@ @ASCEND_DEVICE_ID@

With no command, each rank runs a built-in check that prints its binding. The exit status is that \
of the first process that failed, 128+N for signal N, 124 for --timeout, 125 for a refusal or a \
lost server, and 126 or 127 as in a shell.";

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

pub(super) fn run(args: &Args, context: &Context) -> Status {
    end_at_signals_as_first_process();
    let spec = args.run.add_to(args.job.spec(context)?)?;
    if args.run.lost_after.is_some() && !spec.ssh {
        output::warning("--lost-after has no effect without --ssh");
    }
    if args.run.dry_run {
        return dry_run(&spec, args.format, context).map(|()| 0);
    }
    let launch =
        Launch::prepare(&spec, &context.surroundings, &mut say_remark).map_err(Refusal::of_job)?;
    let setting = Setting::new(launch.job_id(), launch.hosts(), &spec, Palette::stderr());
    let mut narrator = Narrator::new(setting.clone(), Palette::stdout());
    let launched = launch.run(move |update| match narrator.tell(update) {
        Some(Line::Result(text)) => drop(output::print(text)),
        Some(Line::Message(text)) => output::say_raw(&text),
        None => {}
    });
    match launched.map_err(Refusal::of_job)? {
        Launched::Detached { pid, is_recorded } => {
            output::note(setting.detached(pid, is_recorded));
            Ok(0)
        }
        Launched::Ended(conclusion) => {
            say_last(setting.conclusion(&conclusion));
            Ok(conclusion.outcome.exit_status)
        }
    }
}

fn dry_run(spec: &JobSpec, format: Format, context: &Context) -> Result<(), Refusal> {
    if !spec.ssh {
        let planned = ServerPlan::for_launch(spec, &context.surroundings, &mut say_remark)
            .map_err(Refusal::of_job)?;
        return match format {
            Format::Text => output::print(render::plan::text(&planned.plan)),
            Format::Json => output::print_json(&planned.plan),
        };
    }
    let planned =
        ClusterPlan::new(spec, &context.surroundings, &mut say_remark).map_err(Refusal::of_job)?;
    let job_id = planned.job_id.clone();
    let plans = planned.preview()?;
    output::note(
        "no server was asked, so these plans lack what each one's devices and --source would change",
    );
    match format {
        Format::Text => {
            output::print(plans.iter().map(render::plan::text).collect::<Vec<_>>().join("\n"))
        }
        Format::Json => {
            let processes: Vec<_> = plans.iter().flat_map(|plan| &plan.processes).collect();
            output::print_json(&serde_json::json!({"job_id": job_id, "processes": processes}))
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
    let _ = wait.recv_timeout(REPORT_PATIENCE);
}
