//! `ranktable diagnose`

use std::path::{Path, PathBuf};

use clap::ValueHint;
use itertools::Itertools;

use crate::cli::context::Context;
use crate::cli::flags::Format;
use crate::cli::help::Help;
use crate::cli::output::{self, Palette};
use crate::cli::remote::{HostArgs, SshArgs};
use crate::cli::render::diagnosis;
use crate::cli::render::meter::Meter;
use crate::cli::runs::{Reporter, check_attempt, read_table};
use crate::cli::{CliError, Status};
use crate::files::is_stdio;
use crate::history::{Jobs, last_attempt};
use crate::remote::{ScannedLogs, logins_of};
use crate::text::{brief, list, shown};
use crate::{FaultKind, RankTable};

pub(in crate::cli) const HELP: Help = Help {
    description: "When one rank fails, the other ranks fail too. This command finds the culprit \
                  among them, and shows the evidence and the fix. It also reads the logs of jobs \
                  that ranktable did not start.",
    details: &[
        "The command reads the output of the ranks and CANN's own logs. With --hosts or --ssh, \
         each server reads its own files.",
    ],
    common_flags: "attempt hosts ssh format",
    examples: "\
# Diagnose the last job that was launched from this machine
ranktable diagnose
# Diagnose any job from its output and CANN's logs
ranktable diagnose logs/ ~/ascend/log
# Diagnose the first attempt of job 10087
ranktable diagnose 10087 --attempt 0
# Read the logs in this folder on four servers
ranktable diagnose --hosts 'node[1-4]' /data/run7/logs",
    exit_codes: "\
0  The logs show no failure
1  The logs show a failure, or the job was stopped
2  No log could be read, or no failure was found but a server did not answer",
    manual: "diagnose.md",
};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// A job id, log files, folders of logs, or - for standard input [default: the last job]
    #[arg(value_name = "PATH|JOB", value_hint = ValueHint::AnyPath)]
    targets: Vec<PathBuf>,
    /// The rank table of the job [default: a table that is found among the logs]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    table: Option<PathBuf>,
    /// Diagnose this attempt of the job, counted from 0 [default: the last attempt]
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    ssh: SshArgs,
    #[command(flatten)]
    hosts: HostArgs,
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    let table = args.table(context)?;
    let jobs = args.jobs(table.as_ref(), context)?;
    let mut reporter = Reporter::new();
    let scanned_logs = args.scan(&jobs, &mut reporter)?;
    if !scanned_logs.has_text && scanned_logs.events.is_empty() {
        for fault in &scanned_logs.faults {
            output::warning(fault);
        }
        let place = list(args.targets.iter().map(shown), 3);
        let place = if place.is_empty() { "of that job".to_owned() } else { format!("in {place}") };
        return Err(format!(
            "no log {place} could be read; pass the files with the ranks' output, or ~/ascend/log"
        )
        .into());
    }
    let mut diagnosis = scanned_logs.into_diagnosis(table);
    if !reporter.is_complete() {
        diagnosis.notes.push(
            "not all servers have answered, and the cause may be on a server that did not answer"
                .to_owned(),
        );
    }
    match args.format {
        Format::Text => output::print(diagnosis::report(&diagnosis, Palette::stdout()))?,
        Format::Json => output::print_json(&diagnosis)?,
    }
    if diagnosis.kind == FaultKind::None { reporter.status() } else { Ok(1) }
}

impl Args {
    /// The job's table. The default table is read only if it must list the servers.
    fn table(&self, context: &Context) -> Result<Option<RankTable>, CliError> {
        let lists_servers = self.ssh.ssh && self.hosts.entries()?.is_empty();
        if self.table.is_none() && !lists_servers {
            return Ok(None);
        }
        read_table(self.table.as_deref(), context).map(Some)
    }

    fn jobs(&self, table: Option<&RankTable>, context: &Context) -> Result<Jobs, CliError> {
        let here = Jobs::in_store(context.process_env.store());
        let mut hosts: Vec<String> =
            self.hosts.entries()?.into_iter().map(|host| host.name).collect();
        if hosts.is_empty() {
            match table {
                Some(table) if self.ssh.ssh => hosts = logins_of(table, &[])?,
                _ => return Ok(here),
            }
        }
        Ok(here.asking(hosts, self.ssh.settings()?))
    }

    /// Scans the job and the paths that are meant. A word that is a job's id and a path means both.
    fn scan(&self, jobs: &Jobs, reporter: &mut Reporter) -> Result<ScannedLogs, CliError> {
        let words: Vec<&str> = self.targets.iter().filter_map(|target| as_word(target)).collect();
        let may_be_job = self.targets.is_empty() || !words.is_empty();
        let entries = if may_be_job { jobs.entries(reporter) } else { Vec::new() };
        let is_job = |word: &&str| entries.iter().any(|entry| entry.listing.is_named(word));
        let job_id = words.iter().copied().filter(is_job).exactly_one().ok();
        if job_id.is_none() && !self.targets.is_empty() {
            if let ([word], [_]) = (&words[..], &self.targets[..])
                && jobs.is_local()
                && !exists(word)
            {
                let hint = "there is also no such file; `ranktable status` lists the jobs";
                return Err(reporter.unknown_job(word, hint));
            }
            if self.attempt.is_some() {
                return Err("--attempt works only with a job id; leave it out, and pass the logs of that attempt".into());
            }
            return Self::scan_paths(&self.targets, jobs, reporter);
        }
        let run = reporter.choose_run(entries, job_id)?;
        check_attempt(self.attempt, &run)?;
        let attempt = self.attempt.unwrap_or(last_attempt(&run));
        let mut paths = self.targets.clone();
        match job_id {
            None => output::note(format_args!("job {}", brief(&run[0].listing.record.job_id))),
            // A folder may hold the output of any attempt.
            Some(word) if exists(word) && attempt == last_attempt(&run) => {
                let word = brief(word);
                output::note(format_args!(
                    "{word} is both a job and a path, so both are read; write ./{word} to read only the path"
                ));
            }
            Some(word) => paths.retain(|path| path != Path::new(word)),
        }
        let of_job = jobs.scan_run(&run, attempt, reporter);
        if paths.is_empty() {
            return Ok(of_job);
        }
        Ok(of_job.join(Self::scan_paths(&paths, jobs, reporter)?))
    }

    fn scan_paths(
        paths: &[PathBuf],
        jobs: &Jobs,
        reporter: &mut Reporter,
    ) -> Result<ScannedLogs, CliError> {
        if !jobs.is_local() && paths.iter().any(|path| is_stdio(path)) {
            return Err(
                "the servers cannot read this standard input; leave out - or --hosts".into()
            );
        }
        let mut meter = Meter::counting("log", "read");
        let mut show = |progress| output::say_raw(&meter.update(progress));
        let scanned_logs = jobs.scan_paths(paths, reporter, &mut show);
        output::say_raw(&meter.clear());
        Ok(scanned_logs)
    }
}

/// The argument, if it could be a job's id.
fn as_word(target: &Path) -> Option<&str> {
    target.to_str().filter(|word| !is_stdio(target) && !word.contains('/'))
}

fn exists(word: &str) -> bool {
    Path::new(word).symlink_metadata().is_ok()
}
