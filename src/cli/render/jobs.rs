//! Job records, for `status`.

use super::columns;
use super::outcome::nearby;
use crate::Exit;
use crate::cli::output::{GREEN, Palette, RED, YELLOW};
use crate::jobs::{Record, State};
use crate::text::{brief, numbered, printable};

/// How many finished jobs are listed unless one is asked for.
const FINISHED_SHOWN: usize = 10;

fn headline(record: &Record, palette: Palette) -> String {
    let state = match record.state {
        State::Running => palette.paint(GREEN, "running"),
        State::Succeeded => palette.paint(GREEN, "succeeded"),
        State::Failed => palette.paint(RED, "failed"),
        State::Stopped => palette.paint(YELLOW, "stopped"),
        State::Lost => palette.paint(RED, "lost"),
    };
    let time =
        |time: &str| format!("{} UTC", brief(time.get(..19).unwrap_or(time)).replace('T', " "));
    let detail = match (record.state, &record.cause, &record.ended_at) {
        (State::Running, ..) => {
            format!("since {}, launcher pid {}", time(&record.started_at), record.pid)
        }
        (_, Some(cause), Some(end)) => {
            format!(
                "at {}, status {}: {}",
                time(end),
                record.exit_status.unwrap_or(0),
                printable(cause)
            )
        }
        _ => format!(
            "after {}: its launcher was killed, or the machine restarted",
            time(&record.started_at)
        ),
    };
    let ranks = numbered("rank", record.processes.iter().filter_map(|process| process.rank));
    let restarts =
        if record.restarts > 0 { format!(", restart {}", record.restarts) } else { String::new() };
    format!(
        "job {} (server {}, {ranks}{restarts}) {state} {detail}\n",
        printable(&record.job_id),
        record.server_index
    )
}

fn processes(record: &Record) -> String {
    let rows = record.processes.iter().map(|process| {
        let devices = process.rank.map_or(String::new(), |_| {
            numbered("device", process.physical_device_ids.iter().copied())
        });
        let state = match (process.exit_status, process.pid) {
            (Some(status @ 129..=160), _) => Exit::Signal(i32::from(status) - 128).to_string(),
            (Some(status), _) => Exit::Code(status).to_string(),
            (None, Some(_)) if record.state == State::Running => "running".to_owned(),
            (None, Some(_)) => "ended".to_owned(),
            (None, None) => "not started".to_owned(),
        };
        let pid = process.pid.map_or(String::new(), |pid| format!("pid {pid}"));
        vec![brief(&process.name), devices, pid, state, nearby(process.log.as_ref())]
    });
    columns(&rows.collect::<Vec<_>>(), "  ")
}

/// The latest finished jobs in a line each, and then the running ones in full.
pub(in crate::cli) fn jobs(records: &[Record], is_detailed: bool, palette: Palette) -> String {
    let (running, finished): (Vec<&Record>, Vec<&Record>) =
        records.iter().partition(|record| record.state == State::Running);
    let shown = finished[finished.len().saturating_sub(FINISHED_SHOWN)..].iter().chain(&running);
    let is_last = |record: &Record| {
        finished.last().is_some_and(|last| std::ptr::eq(*last, record)) && running.is_empty()
    };
    let entry =
        |record: &&Record| match is_detailed || record.state == State::Running || is_last(record) {
            true => headline(record, palette) + &processes(record),
            false => headline(record, palette),
        };
    if records.is_empty() { "no jobs\n".to_owned() } else { shown.map(entry).collect() }
}
