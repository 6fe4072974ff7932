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
use crate::cli::help::Help;
use crate::cli::output::{self, Palette};
use crate::cli::render::prefix::prefix;
use crate::cli::runs::{PlaceArgs, Reporter, check_attempt};
use crate::cli::{CliError, Status};
use crate::history::whole_lines::WholeLines;
use crate::history::{Entry, LogSelection, Overwrite};
use crate::launch::Stream;
use crate::remote::{LogForm, LogSource};
use crate::text::{brief, count, list, numbered, quoted, shown};

pub(in crate::cli) const HELP: Help = Help {
    description: "Each line is printed with the name of its rank. The command works for a \
                  running job and for a job that has ended.",
    details: &["On the launching machine, the command finds the servers of the job by itself. On \
         another machine, pass --ssh or --hosts."],
    common_flags: "follow rank tail attempt collect",
    examples: "\
# Follow the output of rank 0 of the running job, also through restarts
ranktable logs -f --rank 0
# Show the last 20 lines of each rank
ranktable logs --tail 20
# Show the first attempt of ranks 0 and 8 of job 10087
ranktable logs 10087 --attempt 0 --rank 0,8
# Copy all logs from all servers into all/server_0, all/server_1 and so on
ranktable logs --collect all",
    exit_codes: "\
0  Success
2  There is no such job, a server did not answer, or the command could not do its work",
    manual: "long-jobs.md",
};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The job id [default: the only running job, else the job that started last]
    ///
    /// If the id was launched several times, the latest run is used.
    job_id: Option<String>,
    /// Keep printing new lines until the job ends
    #[arg(short, long)]
    follow: bool,
    /// Show only these ranks, such as 0,8-15 [default: all]
    #[arg(long, value_name = "RANKS", value_parser = flags::ids)]
    rank: Vec<Ids>,
    /// Show only this role, or only instance N of the role [default: all]
    #[arg(long, value_name = "NAME[.N]")]
    role: Option<String>,
    /// Show this attempt, counted from 0 [default: the last attempt]
    ///
    /// Each restart begins a new attempt. Without this flag, --collect copies all attempts.
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// Show only the last N lines of each log [default: all lines]
    #[arg(long, short = 'n', value_name = "N")]
    tail: Option<usize>,
    /// Do not print the logs, but copy them into DIR, with a folder for each server
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, conflicts_with_all = ["follow", "tail"])]
    collect: Option<PathBuf>,
    /// With --collect, replace files that exist with other content
    #[arg(long, requires = "collect")]
    force: bool,
    /// How to print the result. With json, each line is one object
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
    if reporter.is_complete() {
        check(&selection, &run)?;
    }
    if let Some(folder) = &args.collect {
        let overwrite = if args.force { Overwrite::Allow } else { Overwrite::Refuse };
        let copies = jobs.copy_logs(&run, &selection, folder, overwrite, &mut reporter)?;
        report(&copies, folder, args.format)?;
        return reporter.status();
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
    reporter.status()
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
        "this run has no {}; it has {}",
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
