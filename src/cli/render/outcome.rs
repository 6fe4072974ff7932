//! How a job is going, and how it ended. The cause comes last, where the eye lands.

use std::path::Path;
use std::time::Duration;

use super::duration;
use super::plan::{command_line, membership};
use crate::check::ErrorCode;
use crate::cli::output::{DIM, GREEN, Palette, RED, YELLOW, shown};
use crate::launch::signal_name;
use crate::text::{brief, count, list, numbered};
use crate::{Cause, Exit, Failure, Outcome, Plan, Stray};

/// A path from the current folder, if it lies below it.
pub(in crate::cli) fn nearby(path: &Path) -> String {
    let cwd = std::env::current_dir().unwrap_or_default();
    shown(path.strip_prefix(cwd).ok().filter(|path| !path.as_os_str().is_empty()).unwrap_or(path))
}

fn log_folder(plan: &Plan) -> String {
    let mut folders =
        plan.processes.iter().take(1).flat_map(|process| process.log.ancestors().skip(1));
    folders
        .find(|folder| plan.processes.iter().all(|process| process.log.starts_with(folder)))
        .map(nearby)
        .unwrap_or_default()
}

/// `ranks 8-12, 14 and the scheduler`.
fn names(plan: &Plan, positions: &[usize]) -> String {
    let processes = positions.iter().map(|position| &plan.processes[*position]);
    let ranks: Vec<_> = processes.clone().filter_map(|process| process.rank).collect();
    let helpers = processes
        .filter(|process| process.rank.is_none())
        .map(|helper| format!("the {}", helper.name));
    let names: Vec<String> =
        (!ranks.is_empty()).then(|| numbered("rank", ranks)).into_iter().chain(helpers).collect();
    names.join(" and ")
}

pub(in crate::cli) fn stopping(plan: &Plan, cause: &Cause, grace: Duration) -> String {
    let cause = match cause {
        Cause::NotStarted { .. } => "a process could not start".to_owned(),
        _ => cause.summary(|position| plan.processes[position].name.clone()),
    };
    format!("{cause}; stopping the job (SIGKILL in {}, or at Ctrl-C)", duration(grace))
}

pub(in crate::cli) fn started(plan: &Plan) -> String {
    let (job, server) =
        (&plan.job_id, format!("server {} ({})", plan.server_index, brief(&plan.server_id)));
    format!("job {job}, {server}: started {}; logs in {}", membership(plan), log_folder(plan))
}

pub(in crate::cli) fn outcome(plan: &Plan, outcome: &Outcome, palette: Palette) -> String {
    let mut text = String::new();
    for (verb, positions) in [("stopped", &outcome.stopped), ("killed", &outcome.killed)] {
        text.extend(
            (!positions.is_empty()).then(|| format!("{verb} {}\n", names(plan, positions))),
        );
    }
    text.extend(
        warnings(plan, outcome)
            .iter()
            .map(|warning| format!("{} {warning}\n", palette.paint(YELLOW, "warning:"))),
    );
    text + &ending(plan, outcome, "on this server", palette)
}

pub(in crate::cli) fn warnings(plan: &Plan, outcome: &Outcome) -> Vec<String> {
    let named = |strays: &[Stray]| (!strays.is_empty()).then(|| list(strays, 8));
    let warnings = [
        named(&outcome.leftovers).map(|strays| {
            format!("stopped what the ranks left running: {strays}; pass --wait-children to wait for it")
        }),
        named(&outcome.unkillable).map(|strays| {
            format!("SIGKILL did not end {strays}, which may be stuck in the driver; check `npu-smi info`")
        }),
        outcome.is_output_cut.then(|| format!("not all output was shown; the logs in {} have it", log_folder(plan))),
    ];
    warnings.into_iter().flatten().collect()
}

/// `scope` says where the failure is known to be the first: the cause may lie on a server that we
/// cannot see.
pub(in crate::cli) fn ending(
    plan: &Plan,
    outcome: &Outcome,
    scope: &str,
    palette: Palette,
) -> String {
    let (job, elapsed, error) =
        (&plan.job_id, duration(outcome.elapsed), palette.paint(RED, "error:"));
    match &outcome.cause {
        Cause::Success => {
            let ranks = count(
                plan.processes.iter().filter(|process| process.rank.is_some()).count(),
                "rank",
            );
            format!("job {job}: {ranks} {} in {elapsed}\n", palette.paint(GREEN, "succeeded"))
        }
        Cause::Failed(failure) => format!("\n{error} {}", first_failure(plan, failure, scope)),
        Cause::NotStarted { message, .. } => format!("{error} {message}\n"),
        Cause::LauncherDied(exit) => {
            format!("{error} the supervisor {exit}, so job {job} was killed\n")
        }
        Cause::Signal(signal) => {
            format!("job {job} was ended by {} after {elapsed}\n", signal_name(*signal))
        }
        Cause::Stopped => format!("job {job} was ended by `ranktable stop` after {elapsed}\n"),
    }
}

fn first_failure(plan: &Plan, failure: &Failure, scope: &str) -> String {
    let process = &plan.processes[failure.process];
    let mut place = vec![format!("server {} ({})", plan.server_index, brief(&plan.server_id))];
    place.extend(
        process.rank.map(|_| numbered("device", process.physical_device_ids.iter().copied())),
    );
    let mut text = format!(
        "{} {} after {} (first failure {scope})\n",
        process.name,
        failure.exit,
        duration(failure.after)
    );
    text += &format!("  where:   {}, pid {}\n", place.join(", "), failure.pid);
    let command = command_line(&process.argv);
    let command = command
        .char_indices()
        .nth(300)
        .map_or(command.clone(), |(end, _)| format!("{} ...", &command[..end]));
    text += &format!("  command: {command}\n");
    text += &format!(
        "  log:     {}{}\n",
        nearby(&process.log),
        if failure.last_lines.is_empty() { " (empty)" } else { ", ending:" }
    );
    text.extend(
        failure.last_lines.iter().map(|line| format!("    | {line}").trim_end().to_owned() + "\n"),
    );
    for known in failure.error_codes.iter().filter_map(|code| ErrorCode::named(code)).take(2) {
        text += &format!(
            "  hint:    {0}: {1} See `ranktable explain {0}`\n",
            known.code, known.complaint
        );
    }
    if failure.exit == Exit::Signal(libc::SIGKILL) {
        text += "  hint:    ranktable did not send that signal; `dmesg` shows if the kernel ran out of memory\n";
    }
    text
}

pub(in crate::cli) fn prefix(name: &str, palette: Palette) -> String {
    palette.paint(DIM, format_args!("[{name}]")) + " "
}

/// A progress bar returns to the start of its line, so it gets the prefix again there.
pub(in crate::cli) fn prefixed(prefix: &str, lines: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(lines.len() * 2);
    let mut start = 0;
    for end in memchr::memchr2_iter(b'\n', b'\r', lines) {
        let is_crlf = lines[end..].starts_with(b"\r\n");
        if !is_crlf && (end > start || lines[end] == b'\n') {
            text.extend_from_slice(prefix.as_bytes());
            text.extend_from_slice(&lines[start..=end]);
        }
        start = if is_crlf { start } else { end + 1 };
    }
    text
}
