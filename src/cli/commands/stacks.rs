//! `ranktable stacks`

use crate::cli::Status;
use crate::cli::context::Context;
use crate::cli::flags::Format;
use crate::cli::help::Help;
use crate::cli::output::{self, Palette};
use crate::cli::render::stacks;
use crate::cli::runs::{PlaceArgs, Reporter};
use crate::text::printable;

pub(in crate::cli) const HELP: Help = Help {
    description: "Use this command when a job seems to hang. Ranks in the same function are \
                  grouped. The suspects come first: these are the ranks that the other ranks may \
                  be waiting for. No rank is paused.",
    details: &[
        "A healthy job can have suspects too. For example, a rank that is saving a checkpoint \
         looks like a suspect.",
        "On the launching machine, the command finds the servers of the job by itself. On \
         another machine, pass --ssh or --hosts.",
    ],
    common_flags: "hosts ssh format",
    examples: "\
# Show every rank of the running job, on all its servers
ranktable stacks
# Print the stacks as JSON
ranktable stacks --format json
# Choose the job, if several jobs are running
ranktable stacks 10087",
    exit_codes: "\
0  The stacks were read, with or without suspects
2  The job is not running, or a server did not answer",
    manual: "hangs.md",
};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The job id [default: the only running job]
    job_id: Option<String>,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    place: PlaceArgs,
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    let mut reporter = Reporter::new();
    let jobs = args.place.jobs(context)?;
    let entries = jobs.entries(&mut reporter);
    let run = reporter.choose_run(entries, args.job_id.as_deref())?;
    let job = printable(&run[0].listing.record.job_id);
    if !run.iter().any(|entry| entry.listing.may_run()) {
        return Err(format!(
            "job {job} is not running; `ranktable diagnose {job}` shows how it ended"
        )
        .into());
    }
    let found = jobs.stacks_of(&run, &mut reporter);
    match args.format {
        Format::Json => output::print_json(&found)?,
        Format::Text if found.groups.is_empty() && reporter.is_complete() => {
            output::note(format_args!("no rank of job {job} is running at this moment"));
        }
        Format::Text => output::print(stacks::text(&found, Palette::stdout()))?,
    }
    reporter.status()
}
