//! `ranktable logs`

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use clap::ValueHint;
use serde_json::json;

use crate::RankId;
use crate::cli::console::line_merger;
use crate::cli::context::Context;
use crate::cli::flags::{self, Format, Ids};
use crate::cli::output::{self, Palette};
use crate::cli::render::prefix::prefix;
use crate::cli::runs::{PlaceArgs, Reporter, check_attempt};
use crate::cli::{CliError, Status};
use crate::history::whole_lines::WholeLines;
use crate::history::{Entry, LogSelection, Overwrite};
use crate::launch::Stream;
use crate::remote::{LogForm, LogSource};
use crate::text::{brief, count, list, numbered, quoted, shown};

pub(super) const EXAMPLES: &str = "\
Examples:
  # Follow two ranks of a job, wherever they run, through its restarts
  ranktable logs -f --rank 0,8 10087
  # How each rank's first attempt ended
  ranktable logs --attempt 0 --tail 20
  # Copy every log from every server, into all/server_0 and so on
  ranktable logs --collect all";

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The job, by its latest run [default: the only one that runs, else the last]
    job_id: Option<String>,
    /// Go on printing until the job ends
    #[arg(short, long)]
    follow: bool,
    /// Only these ranks, such as 0,8-15
    #[arg(long, value_name = "RANKS", value_parser = flags::ids)]
    rank: Vec<Ids>,
    /// Only this role, or one instance of it
    #[arg(long, value_name = "NAME[.N]")]
    role: Option<String>,
    /// This attempt, counted from 0 [default: the last, and with --collect all]
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// Only the last N lines of each log
    #[arg(long, short = 'n', value_name = "N")]
    tail: Option<usize>,
    /// Copy the logs into this folder, with a folder for each server
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, conflicts_with_all = ["follow", "tail"])]
    collect: Option<PathBuf>,
    /// With --collect, replace files that have other content
    #[arg(long, requires = "collect")]
    force: bool,
    /// How to print the result. JSON is an object on each line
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
    let selection = args.selection();
    if reporter.is_complete {
        check(&selection, &run)?;
    }
    if let Some(folder) = &args.collect {
        let overwrite = if args.force { Overwrite::Allow } else { Overwrite::Refuse };
        let copies = jobs.copy_logs(&run, &selection, folder, overwrite, &mut reporter)?;
        report(&copies, folder, args.format)?;
        return Ok(reporter.status());
    }
    let palette = Palette::stdout();
    let mut merger = line_merger(Stream::Out);
    let mut whole_lines = WholeLines::default();
    let mut printed = Ok(());
    let _ = jobs.logs_of(run, selection, &mut reporter, &mut |text| {
        if args.format == Format::Text {
            if let Some((source, bytes)) = text {
                let key = (source.server, source.attempt, source.name.clone());
                merger.add(&key, &prefix(&brief(&source.name), palette), bytes);
            }
            if args.follow {
                merger.tick();
            }
            printed = output::print(merger.take_output());
        } else if let Some((source, bytes)) = text
            && let Some(lines) = whole_lines.add(source, bytes)
        {
            printed = output::print(json_lines(source, &lines));
        }
        if printed.is_ok() && output::is_read() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    });
    printed?;
    merger.end_all();
    output::print(merger.take_output())?;
    Ok(reporter.status())
}

impl Args {
    fn selection(&self) -> LogSelection {
        let ranks = self.rank.iter().flat_map(|ranks| &ranks.0).copied().map(RankId);
        let form = match self.collect {
            Some(_) => LogForm::Files,
            None => LogForm::Lines { tail: self.tail, should_follow: self.follow },
        };
        LogSelection {
            ranks: (!self.rank.is_empty()).then(|| ranks.collect()),
            role: self.role.clone(),
            attempt: self.attempt,
            form,
        }
    }
}

fn check(selection: &LogSelection, run: &[Entry]) -> Result<(), CliError> {
    check_attempt(selection.attempt, run)?;
    let processes = run.iter().flat_map(|entry| &entry.listing.record.processes);
    let of_role = processes.clone().filter(|process| process.is_of(selection.role.as_deref()));
    if let Some(role) = &selection.role
        && of_role.clone().next().is_none()
    {
        let instances: BTreeSet<_> =
            processes.filter_map(|process| process.instance.as_ref()).collect();
        let known = if instances.is_empty() { "no roles".to_owned() } else { list(instances, 12) };
        return Err(format!("there is no role {}; this run has {known}", quoted(role)).into());
    }
    let known: Vec<RankId> = of_role.filter_map(|process| process.rank).collect();
    let unknown: Vec<RankId> =
        selection.ranks.iter().flatten().copied().filter(|rank| !known.contains(rank)).collect();
    if unknown.is_empty() {
        return Ok(());
    }
    Err(format!(
        "there is no {}; this run has {}",
        numbered("rank", unknown),
        numbered("rank", known)
    )
    .into())
}

fn json_lines(source: &LogSource, bytes: &[u8]) -> String {
    let LogSource { server, attempt, name, rank, instance, .. } = source;
    let mut lines = String::new();
    for text in String::from_utf8_lossy(bytes).lines() {
        let mut object =
            json!({"server": server, "attempt": attempt, "name": name, "rank": rank, "text": text});
        if let Some(instance) = instance {
            object["role"] = json!(instance.role);
            object["instance"] = json!(instance.instance);
        }
        lines += &format!("{object}\n");
    }
    lines
}

fn report(files: &[PathBuf], folder: &Path, format: Format) -> Result<(), CliError> {
    if format == Format::Json {
        let files: Vec<_> = files.iter().map(|path| path.to_string_lossy()).collect();
        return output::print_json(&json!({"files": files}));
    }
    output::say(format_args!("copied {} to {}", count(files.len(), "log"), shown(folder)));
    Ok(())
}
