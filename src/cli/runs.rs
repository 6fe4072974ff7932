//! What `status`, `stop`, `wait` and `logs` share: where to look, which job is meant, and printing.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use clap::{Args, ValueHint};
use serde_json::json;

use super::context::Context;
use super::flags::Format;
use super::help::SERVERS;
use super::output::{self, BOLD, Palette};
use super::remote::{HostArgs, SshArgs};
use super::render::jobs::{self, Depth};
use super::render::meter::Meter;
use super::{CliError, Status};
use crate::history::{Entry, Fault, Jobs, Listener, last_attempt, latest_run};
use crate::input::Source;
use crate::remote::{LinkError, Progress, logins_of};
use crate::text::{brief, list, numbered, printable, quoted};
use crate::{RankTable, Refusal, ValidateOptions};

// A job that was launched from this machine needs none of these flags.
#[derive(Args)]
pub(super) struct PlaceArgs {
    #[command(flatten)]
    ssh: SshArgs,
    #[command(flatten)]
    hosts: HostArgs,
    /// The rank table that lists the servers for --ssh [default: $RANK_TABLE_FILE, else
    /// ./rank_table.json]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = SERVERS)]
    table: Option<PathBuf>,
}

impl PlaceArgs {
    pub fn jobs(&self, context: &Context) -> Result<Jobs, CliError> {
        let here = Jobs::in_store(context.process_env.store());
        let mut hosts: Vec<String> =
            self.hosts.entries()?.into_iter().map(|host| host.name).collect();
        if !self.ssh.ssh && hosts.is_empty() {
            if self.table.is_some() {
                return Err("--table lists the servers to ask; pass --ssh too".into());
            }
            return Ok(here);
        }
        if hosts.is_empty() {
            hosts = logins_of(&read_table(self.table.as_deref(), context)?, &[])?;
        }
        Ok(here.asking(hosts, self.ssh.settings()?))
    }
}

/// Reads the table at `path`, or else the default table.
pub(super) fn read_table(path: Option<&Path>, context: &Context) -> Result<RankTable, CliError> {
    let source = Source::choose(path, &context.process_env.environment);
    let (table, _) = source.read()?.load(&ValidateOptions::default())?;
    source.announce();
    Ok(table)
}

/// Tells the user how the work goes, and remembers whether all of it was done.
pub(super) struct Reporter {
    meter: Meter,
    /// A command may meet one fault many times, and prints it once.
    printed: BTreeSet<String>,
    /// The faults that have kept a part of the work from being done.
    errors: Vec<String>,
}

impl Reporter {
    pub fn new() -> Self {
        Self { meter: Meter::new("answered"), printed: BTreeSet::new(), errors: Vec::new() }
    }

    pub fn is_complete(&self) -> bool {
        self.errors.is_empty()
    }

    /// How a command ends that has no finding to report.
    pub fn status(&self) -> Status {
        if self.is_complete() {
            return Ok(0);
        }
        Err(CliError::already_printed(Refusal::new(self.errors.join("\n"))))
    }

    /// The error for a job that no entry has.
    pub fn unknown_job(&self, job_id: &str, hint: &str) -> CliError {
        let scope = if self.is_complete() { "" } else { " on the servers that answered" };
        format!("there is no job {}{scope}; {hint}", quoted(job_id)).into()
    }

    /// The latest run of the named job, else of the only running job, else of the last job to start.
    pub fn choose_run(
        &self,
        entries: Vec<Entry>,
        job_id: Option<&str>,
    ) -> Result<Vec<Entry>, CliError> {
        let Some(job_id) = job_id else { return default_run(entries) };
        let run = latest_run(entries, job_id);
        if run.is_empty() {
            return Err(self.unknown_job(job_id, "`ranktable status` lists the jobs"));
        }
        Ok(run)
    }
}

impl Listener for Reporter {
    fn fault(&mut self, fault: Fault) {
        if !self.printed.insert(fault.to_string()) {
            return;
        }
        if let Fault::Unreadable(record) = fault {
            return output::warning(record);
        }
        self.errors.push(fault.to_string());
        output::error(fault);
    }

    fn progress(&mut self, progress: Progress) {
        output::say_raw(&self.meter.update(progress));
    }

    fn reconnecting(&mut self, host: &str, error: &LinkError) {
        output::note(format_args!("connecting to {} again: {error}", printable(host)));
    }

    fn stopping_is_slow(&mut self) {
        output::note("waiting for the ranks to end; they get SIGKILL after the job's grace period");
    }
}

fn default_run(mut entries: Vec<Entry>) -> Result<Vec<Entry>, CliError> {
    let running = running_ids(&entries);
    if running.len() > 1 {
        return Err(format!(
            "several jobs are running; pass one of these job ids: {}",
            choices(&running)
        )
        .into());
    }
    let latest = entries
        .iter()
        .max_by_key(|entry| (entry.listing.is_active(), &entry.listing.record.started_at));
    let latest = latest.ok_or(
        "there is no job; start one with `ranktable launch`, or pass --ssh to look for jobs on the servers of the table",
    )?;
    let job_id = latest.listing.record.job_id.clone();
    if !running.is_empty() {
        entries.retain(|entry| entry.listing.is_active() || entry.host.is_some());
    }
    Ok(latest_run(entries, &job_id))
}

pub(super) fn check_attempt(attempt: Option<u32>, run: &[Entry]) -> Result<(), CliError> {
    let last = last_attempt(run);
    let Some(attempt) = attempt.filter(|attempt| *attempt > last) else { return Ok(()) };
    let attempts = numbered("attempt", 0..=last);
    Err(format!("there is no attempt {attempt}; this run has {attempts}").into())
}

pub(super) fn running_ids(entries: &[Entry]) -> BTreeSet<String> {
    let running = entries.iter().filter(|entry| entry.listing.is_active());
    running.map(|entry| entry.listing.record.job_id.clone()).collect()
}

pub(super) fn choices(job_ids: &BTreeSet<String>) -> String {
    list(job_ids.iter().map(|job_id| brief(job_id)), 16)
}

/// Prints the entries, each server's under the server's name.
pub(super) fn print(entries: &[Entry], depth: Depth, format: Format) -> Result<(), CliError> {
    if format == Format::Json {
        let jobs: Vec<_> = entries.iter().map(|entry| jobs::json(&entry.listing)).collect();
        return output::print_json(&json!({"jobs": jobs}));
    }
    let palette = Palette::stdout();
    let mut sections = Vec::new();
    for machine in entries.chunk_by(|one, other| one.host == other.host) {
        let title = machine[0]
            .host
            .as_ref()
            .map(|host| format!("{}\n", palette.paint(BOLD, printable(host))));
        let listings: Vec<_> = machine.iter().map(|entry| &entry.listing).collect();
        sections.push(
            title.unwrap_or_default() + &jobs::jobs(&listings, depth, SystemTime::now(), palette),
        );
    }
    output::print(sections.join("\n"))
}
