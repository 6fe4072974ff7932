//! `ranktable wait`

use std::time::Duration;

use crate::cli::context::Context;
use crate::cli::flags::Format;
use crate::cli::help::Help;
use crate::cli::render::jobs::Depth;
use crate::cli::runs::{PlaceArgs, Reporter, print};
use crate::cli::{CliError, Status, output};
use crate::event::EventKind;
use crate::history::{Entry, Jobs};
use crate::store::Run;

pub(in crate::cli) const HELP: Help = Help {
    description: "The command keeps waiting through restarts. Ctrl-C ends only the waiting, not \
                  the job.",
    details: &["On the launching machine, the command finds the servers of the job by itself. On \
         another machine, pass --ssh or --hosts."],
    common_flags: "hosts ssh format",
    examples: "\
# Wait for the running job
ranktable wait
# Evaluate the model only if the job succeeds
ranktable wait && python3 evaluate.py
# Wait for job 10087 from another machine
ranktable wait --ssh 10087",
    exit_codes: "\
0      The job succeeded
125    The result of the job is not known, or there is no such job
other  The exit code of the job. See `ranktable launch --help`",
    manual: "long-jobs.md",
};

const UNKNOWN: u8 = 125;
const EVENTS_PAUSE: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The job id [default: the only running job, else the job that started last]
    ///
    /// If the id was launched several times, the latest run is used.
    job_id: Option<String>,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// For the Python package: print the job's events as they come, in place of the result
    #[arg(long, hide = true)]
    print_events: bool,
    #[command(flatten)]
    place: PlaceArgs,
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    let mut reporter = Reporter::new();
    let jobs = args.place.jobs(context)?;
    let entries = jobs.entries(&mut reporter);
    let run = reporter.choose_run(entries, args.job_id.as_deref())?;
    let ended = if args.print_events {
        wait_and_print_events(&jobs, &run, &mut reporter)?
    } else {
        let ended = jobs.wait_for(&run, &mut reporter);
        print(&ended, Depth::Lines, args.format)?;
        ended
    };
    Ok(jobs.verdict(&ended).ok().and_then(|record| record.exit_status).unwrap_or(UNKNOWN))
}

fn wait_and_print_events(
    jobs: &Jobs,
    run: &[Entry],
    reporter: &mut Reporter,
) -> Result<Vec<Entry>, CliError> {
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| jobs.wait_for(run, reporter));
        if let Some(stored) = jobs.open(run).pop() {
            print_events(&stored, || waiter.is_finished())?;
        }
        waiter.join().map_err(|_| CliError::from("the wait for the job has failed"))
    })
}

fn print_events(run: &Run, has_ended: impl Fn() -> bool) -> Result<(), CliError> {
    let mut events = run.events();
    loop {
        let is_last_reading = has_ended();
        for event in events.by_ref().filter(|event| !matches!(event.kind, EventKind::Report(_))) {
            output::print(event.to_line())?;
        }
        if is_last_reading {
            return Ok(());
        }
        std::thread::sleep(EVENTS_PAUSE);
    }
}
