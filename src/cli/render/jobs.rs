//! Runs, for `status`, `stop` and `wait`.

use std::time::SystemTime;

use itertools::Itertools;
use serde_json::{Value, json};

use super::plan::command_line;
use super::{columns, nearby};
use crate::Exit;
use crate::cli::output::{GREEN, Palette, RED, YELLOW};
use crate::event::{InstanceState, Replacement, between};
use crate::spec::OtherJob;
use crate::store::{JobState, Listing, Part, ProcessRecord, Record};
use crate::text::{brief, count, list, numbered, printable, span};

/// How many finished jobs are listed unless a job is named.
const FINISHED_SHOWN: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::cli) enum Depth {
    /// A line for each running job, and for the last few to finish.
    Overview,
    /// A line for each job.
    Lines,
    /// A line for each job, and a row for each process.
    Full,
}

/// The finished jobs in the order in which they ended, and then the running jobs.
pub(in crate::cli) fn jobs(
    listings: &[&Listing],
    depth: Depth,
    now: SystemTime,
    palette: Palette,
) -> String {
    let (running, mut finished): (Vec<&Listing>, Vec<&Listing>) =
        listings.iter().partition(|listing| listing.is_active());
    finished.sort_by_key(|listing| {
        listing.record.ended_at.as_ref().unwrap_or(&listing.record.started_at)
    });
    if depth == Depth::Overview {
        finished.drain(..finished.len().saturating_sub(FINISHED_SHOWN));
    }
    let mut text = String::new();
    for listing in finished.into_iter().chain(running) {
        text += &headline(listing, now, palette);
        if depth == Depth::Full {
            text += &detail(listing);
        }
    }
    text
}

/// A job that is known only by its locks.
pub(in crate::cli) fn other_json(host: Option<&str>, other: &OtherJob) -> Value {
    let mut job = json!(other.job);
    job["host"] = json!(host);
    job["physical_device_ids"] = json!(other.devices);
    job
}

/// The record's keys, and some keys that the record lacks.
pub(in crate::cli) fn json(listing: &Listing) -> Value {
    let mut job = json!(listing.record);
    job["run"] = json!(listing.run);
    job["last_output_at"] = json!(listing.last_output_at);
    job["stalled_since"] = json!(listing.stall.as_ref().map(|stall| &stall.since));
    job["program"] = json!(program(&listing.record));
    job["attempts"] = json!(listing.attempts);
    job["is_resumable"] = json!(listing.is_resumable);
    let mut servers = Vec::new();
    for server in &listing.servers {
        servers.push(json!({
            "server_index": server.index,
            "host": server.host,
            "no_answer": server.silence,
            "may_run": server.is_orphaned,
        }));
    }
    job["servers"] = servers.into();
    let mut replaced = Vec::new();
    for old in &listing.former_servers {
        let mut replacement = json!(old.replacement);
        replacement["server_index"] = json!(old.server);
        replaced.push(replacement);
    }
    job["replaced"] = replaced.into();
    let servers = listing.by_server().flat_map(|(server, own)| own.iter().map(|_| server.index));
    let servers = servers.chain(std::iter::repeat(listing.record.server_index));
    for (process, server) in job["processes"].as_array_mut().into_iter().flatten().zip(servers) {
        process["server_index"] = server.into();
    }
    job
}

/// The program and its script, without their folders. A job with roles has no single program.
fn program(record: &Record) -> Option<String> {
    if has_roles(record) {
        return None;
    }
    let (program, arguments) = record.command.split_first()?;
    let is_name = |word: &&String| !word.starts_with('-') && !word.contains(char::is_whitespace);
    let mut names = arguments.iter().filter(is_name);
    let script = names.clone().find(|name| name.ends_with(".py") || name.ends_with(".sh"));
    let words = std::iter::once(program).chain(script.or_else(|| names.next()));
    Some(words.map(|word| word.trim_end_matches('/').rsplit('/').next().unwrap_or(word)).join(" "))
}

fn has_roles(record: &Record) -> bool {
    record.processes.iter().any(|process| process.instance.is_some())
}

fn headline(listing: &Listing, now: SystemTime, palette: Palette) -> String {
    let record = &listing.record;
    let place = match &listing.part {
        Part::Whole(cluster) => count(cluster.hosts.len(), "server"),
        Part::Alone | Part::Server => format!("server {}", record.server_index),
    };
    let roles =
        record.processes.iter().filter_map(|process| Some(&process.instance.as_ref()?.role));
    let ranks = match roles.unique().collect_vec() {
        roles if roles.is_empty() => {
            numbered("rank", record.processes.iter().filter_map(|process| process.rank))
        }
        roles => format!("{} {}", if roles.len() == 1 { "role" } else { "roles" }, list(roles, 8)),
    };
    let state = match record.state {
        JobState::Running => palette.paint(GREEN, "running"),
        JobState::Succeeded => palette.paint(GREEN, "succeeded"),
        JobState::Failed => palette.paint(RED, "failed"),
        JobState::Stopped => palette.paint(YELLOW, "stopped"),
        JobState::Lost => palette.paint(RED, "lost"),
    };
    let summary = match (record.state, &record.ended_at) {
        (JobState::Running, _) => progress(listing, now),
        (_, Some(end)) => ending(listing, end, now),
        (_, None) => loss(listing),
    };
    let program = program(record).map_or(String::new(), |name| format!(", {}", brief(&name)));
    let mut text = format!(
        "job {} ({place}, {ranks}{program}) {state} {summary}\n",
        printable(&record.job_id)
    );
    if let Some(stall) = &listing.stall {
        let stalled = palette.paint(YELLOW, "stalled:");
        text += &format!("  {stalled} no progress for {}", age(&stall.since, now));
        if !stall.suspects.is_empty() {
            text += &format!("; suspect: {}", printable(&list(&stall.suspects, 3)));
        }
        text += "\n";
    }
    if record.state == JobState::Running {
        text += &troubled_instances(record, palette);
    }
    for old in &listing.former_servers {
        text += &format!("  {}\n", replacement(old.server, &old.replacement));
    }
    text
}

/// A line for each instance that is down or fails its health check.
fn troubled_instances(record: &Record, palette: Palette) -> String {
    let mut text = String::new();
    for process in record.processes.iter().unique_by(|process| &process.instance) {
        let Some(instance) = &process.instance else { continue };
        let state = match process.instance_state {
            Some(InstanceState::Failing) => "fails its health check",
            Some(InstanceState::Restarting) => "is down, and will restart",
            Some(InstanceState::Down) => "is down, with no restart left",
            _ => continue,
        };
        text += &format!("  {} {}", brief(&instance.to_string()), palette.paint(YELLOW, state));
        if let Some(cause) = &process.instance_cause {
            text += &format!(": {}", printable(cause));
        }
        text += "\n";
    }
    text
}

pub(super) fn replacement(
    server: usize,
    Replacement { host, spare, reason, may_run, .. }: &Replacement,
) -> String {
    let rest =
        if *may_run { format!("; {host} may still run its old ranks") } else { String::new() };
    printable(&format!("{spare} replaced {host} as server {server}, because {reason}{rest}"))
        .into_owned()
}

fn progress(listing: &Listing, now: SystemTime) -> String {
    let record = &listing.record;
    let ranks = record.processes.iter().filter(|process| process.rank.is_some());
    let up = ranks
        .clone()
        .filter(|process| process.pid.is_some() && process.exit_status.is_none())
        .filter(|process| !process.instance_state.is_some_and(InstanceState::is_down))
        .count();
    let output = listing
        .last_output_at
        .as_ref()
        .map_or("no output yet".to_owned(), |at| format!("last output {} ago", age(at, now)));
    let mut text = format!(
        "for {}: {up} of {} up, {}, {output}",
        age(&record.started_at, now),
        count(ranks.count(), "rank"),
        count(record.restarts as usize, "restart")
    );
    let waiting = record.processes.iter().filter(|process| process.waits_for.is_some());
    if waiting.clone().count() > 0 {
        text += &format!("; waiting: {}", list(waiting.map(|process| &process.name), 4));
    }
    let silent = listing.servers.iter().filter(|server| server.silence.is_some());
    if silent.clone().count() > 0 {
        text += &format!("; no answer from {}", list(silent.map(|server| &server.host), 4));
    }
    text
}

fn ending(listing: &Listing, end: &str, now: SystemTime) -> String {
    let record = &listing.record;
    let mut text = format!(
        "{} ago after {}",
        age(end, now),
        age(&record.started_at, parse(end).unwrap_or(now))
    );
    if record.restarts > 0 {
        text += &format!(" and {}", count(record.restarts as usize, "restart"));
    }
    let cause = printable(record.cause.as_deref().unwrap_or_default());
    text += &format!(", exit code {}: {cause}", record.exit_status.unwrap_or(0));
    if listing.may_run() {
        let hosts = list(listing.orphaned_servers().map(|(_, host)| host), 4);
        text += &format!(
            "; ranks may still be running on {hosts}; stop them with `ranktable stop {}`",
            printable(&record.job_id)
        );
    }
    text
}

fn loss(listing: &Listing) -> String {
    let since = date(&listing.record.started_at);
    let job = printable(&listing.record.job_id);
    if listing.may_run() {
        let mut text = format!(
            "after {since}: its coordinator is gone, so the job will not restart; its ranks may still \
             be running; `ranktable wait {job}`, `logs` and `stop` still work"
        );
        if has_roles(&listing.record) {
            text += "; a server still restarts the instances that run only on that server";
        }
        if listing.is_resumable {
            text += &format!("; `ranktable resume {job}` starts a new coordinator");
        }
        text
    } else {
        format!("after {since}: the launcher was killed, or the machine restarted")
    }
}

fn detail(listing: &Listing) -> String {
    let record = &listing.record;
    let launcher = if matches!(listing.part, Part::Whole(_)) { "coordinator" } else { "launcher" };
    let mut text =
        format!("  started {}, {launcher} pid {}\n", date(&record.started_at), record.pid);
    if !record.command.is_empty() && !has_roles(record) {
        text += &format!("  command: {}\n", command_line(&record.command));
    }
    text += &attempts(listing);
    if listing.servers.is_empty() {
        return text + &rows(record, &record.processes, "  ");
    }
    for (server, processes) in listing.by_server() {
        let silence =
            server.silence.as_ref().map_or(String::new(), |why| format!(": {}", printable(why)));
        text += &format!("  server {} ({}){silence}\n", server.index, printable(&server.host));
        text += &rows(record, processes, "    ");
    }
    text
}

/// A line for each attempt that has ended, and what the logs say of its failure.
fn attempts(listing: &Listing) -> String {
    let mut text = String::new();
    if let Some(first) = listing.attempts.first()
        && first.attempt > 0
    {
        text += &format!("  not listed: {}\n", count(first.attempt as usize, "earlier attempt"));
    }
    for ended in &listing.attempts {
        text += &format!("  attempt {} ended {}", ended.attempt, date(&ended.ended_at));
        if let Some(server) = ended.server_index {
            text += &format!(" on server {server}");
        }
        if let Some(host) = &ended.host {
            text += &format!(" ({})", printable(host));
        }
        if let Some(cause) = &ended.cause {
            text += &format!(": {}", printable(cause));
        }
        text += "\n";
        if let Some(diagnosis) = &ended.diagnosis {
            text += &format!("    {}\n", printable(diagnosis));
        }
    }
    text
}

fn rows(record: &Record, processes: &[ProcessRecord], indent: &str) -> String {
    let rows: Vec<_> = processes.iter().map(|process| row(process, record.state)).collect();
    columns(&rows, indent)
}

fn row(process: &ProcessRecord, job: JobState) -> Vec<String> {
    let mut devices = String::new();
    if !process.physical_device_ids.is_empty() {
        devices = numbered("device", process.physical_device_ids.iter().copied());
    }
    let mut state = process_state(process, job);
    if let Some(restarts) = process.restarts {
        state += &format!(", after {}", count(restarts as usize, "restart"));
    }
    let pid = process.pid.map_or(String::new(), |pid| format!("pid {pid}"));
    vec![brief(&process.name), devices, pid, state, nearby(process.log.as_ref())]
}

fn process_state(process: &ProcessRecord, job: JobState) -> String {
    if job == JobState::Running
        && let Some(command) = &process.waits_for
    {
        return format!("waiting for {}", brief(&command.join(" ")));
    }
    match (process.exit_status, process.pid) {
        (Some(status @ 129..=160), _) => Exit::Signal(i32::from(status) - 128).to_string(),
        (Some(status), _) => Exit::Code(status).to_string(),
        (None, Some(_)) if job == JobState::Running => {
            process.instance_state.unwrap_or(InstanceState::Running).to_string()
        }
        (None, Some(_)) => "no exit recorded".to_owned(),
        (None, None) => "not started".to_owned(),
    }
}

fn parse(time: &str) -> Option<SystemTime> {
    humantime::parse_rfc3339(time).ok()
}

fn age(time: &str, now: SystemTime) -> String {
    span(between(parse(time).unwrap_or(now), now))
}

fn date(time: &str) -> String {
    format!("{} UTC", brief(time.get(..19).unwrap_or(time)).replace('T', " "))
}
