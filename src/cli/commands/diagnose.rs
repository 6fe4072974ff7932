//! `ranktable diagnose`

use std::path::{Path, PathBuf};

use clap::ValueHint;

use crate::cli::context::Context;
use crate::cli::flags::Format;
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

pub(super) const EXAMPLES: &str = "\
Examples:
  # The last job launched here, on all its servers
  ranktable diagnose
  # Any job's output and CANN's logs, whoever started it
  ranktable diagnose logs/ ~/ascend/log
  # Each server scans its own files
  ranktable diagnose --hosts 'node[1-4]' /data/run7/logs

The exit status is 0 if the logs show no failure, 1 if they do, and 2 if none could be read.";

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Logs, folders of them, - for standard input, or else a job's id [default: the last job]
    #[arg(value_name = "PATH|JOB", value_hint = ValueHint::AnyPath)]
    targets: Vec<PathBuf>,
    /// The job's table [default: one that lies among the logs]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    table: Option<PathBuf>,
    /// This attempt of a job, counted from 0 [default: the last]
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
    let scanned_logs = match args.scan_job(&jobs, &mut reporter)? {
        Some(scanned_logs) => scanned_logs,
        None => args.scan_paths(&jobs, &mut reporter)?,
    };
    for fault in &scanned_logs.faults {
        output::warning(fault);
    }
    let mut evidence = scanned_logs.into_evidence();
    if evidence.logs.is_empty() && evidence.events.is_empty() {
        let place = list(args.targets.iter().map(shown), 3);
        let place = if place.is_empty() { "of that job".to_owned() } else { format!("in {place}") };
        return Err(format!(
            "no log {place} could be read; name the ranks' output or ~/ascend/log"
        )
        .into());
    }
    evidence.table = table.or(evidence.table);
    let mut diagnosis = crate::diagnose(&evidence);
    if !reporter.is_complete {
        diagnosis
            .notes
            .push("not all servers have answered, and the cause may be on those".to_owned());
    }
    match args.format {
        Format::Text => output::print(diagnosis::report(&diagnosis, Palette::stdout()))?,
        Format::Json => output::print_json(&diagnosis)?,
    }
    Ok(if diagnosis.kind == FaultKind::None { reporter.status() } else { 1 })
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

    /// Scans the logs of the job that is meant. Returns `None` if the arguments are paths.
    fn scan_job(
        &self,
        jobs: &Jobs,
        reporter: &mut Reporter,
    ) -> Result<Option<ScannedLogs>, CliError> {
        let job_id = match &self.targets[..] {
            [] => None,
            [target] if !is_path(target) => target.to_str(),
            _ => return Ok(None),
        };
        let entries = jobs.entries(reporter);
        if let Some(job_id) = job_id
            && !entries.iter().any(|entry| entry.listing.is_named(job_id))
        {
            if !jobs.is_local() {
                return Ok(None);
            }
            let hint = "nor is there such a file; `ranktable status` lists the jobs";
            return Err(reporter.unknown_job(job_id, hint));
        }
        let run = reporter.choose_run(entries, job_id)?;
        check_attempt(self.attempt, &run)?;
        if job_id.is_none() {
            output::note(format_args!("job {}", brief(&run[0].listing.record.job_id)));
        }
        Ok(Some(jobs.scan_run(&run, self.attempt.unwrap_or(last_attempt(&run)), reporter)))
    }

    fn scan_paths(&self, jobs: &Jobs, reporter: &mut Reporter) -> Result<ScannedLogs, CliError> {
        if self.attempt.is_some() {
            return Err("--attempt is for a job; name the logs of that attempt".into());
        }
        if !jobs.is_local() && self.targets.iter().any(|target| is_stdio(target)) {
            return Err(
                "the servers cannot read this standard input; leave out - or --hosts".into()
            );
        }
        let mut meter = Meter::counting("log", "read");
        let mut show = |progress| output::say_raw(&meter.update(progress));
        let scanned_logs = jobs.scan_paths(&self.targets, reporter, &mut show);
        output::say_raw(&meter.clear());
        Ok(scanned_logs)
    }
}

fn is_path(target: &Path) -> bool {
    is_stdio(target) || target.symlink_metadata().is_ok() || target.iter().count() > 1
}
