//! Renders a diagnosis so that it fits on one screen.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;

use super::grid::{GridRow, Mark, grid};
use super::nearby;
use crate::cli::output::{BOLD, GREEN, Palette, RED, YELLOW};
use crate::event::{Diagnosis, FaultKind, Guilt, LogFinding, Participant, gist};
use crate::text::{brief, count, list, numbered, printable};

const REPORTS_SHOWN: usize = 3;
/// The most lines of each report after the first, so that all reports fit on one screen.
const LATER_LINES_SHOWN: usize = 4;
const SERVERS_SHOWN: usize = 4;

pub(in crate::cli) fn report(diagnosis: &Diagnosis, palette: Palette) -> String {
    let Diagnosis { kind, reason, .. } = diagnosis;
    let mut text = match kind {
        FaultKind::None => format!("{}: {}\n", palette.paint(GREEN, kind), printable(reason)),
        FaultKind::Undecided | FaultKind::Stopped => {
            format!("{}: {}\n", palette.paint(YELLOW, kind), printable(reason))
        }
        _ => {
            let headline = format!(
                "{}: {}\n",
                palette.paint(RED, kind),
                palette.paint(BOLD, summary(diagnosis))
            );
            headline + &locations(&diagnosis.culprits) + &row("why", reason)
        }
    };
    text += &evidence(shown_findings(diagnosis));
    text += &victims(diagnosis);
    text.extend(diagnosis.notes.iter().map(|note| row("note", note)));
    if *kind != FaultKind::None {
        text += &help_row(diagnosis);
        text += &device_grid(diagnosis, palette);
    }
    text
}

/// The text that follows `launch`'s report of the first failure. `is_shown` says which lines that
/// report already has.
pub(super) fn after_failure(
    diagnosis: &Diagnosis,
    is_shown: impl Fn(&LogFinding) -> bool,
    palette: Palette,
) -> String {
    let notes: String = diagnosis.notes.iter().map(|note| row("note", note)).collect();
    if diagnosis.kind == FaultKind::None {
        return notes;
    }
    let new = shown_findings(diagnosis).filter(|finding| !is_shown(finding));
    if diagnosis.kind == FaultKind::Undecided {
        let useful = new.filter(|own| own.path.contains("/plog") || own.kind.is_time_out());
        return evidence(useful) + &notes;
    }
    let mut text =
        format!("{} {} [{}]\n", palette.paint(RED, "cause:"), summary(diagnosis), diagnosis.kind);
    if !diagnosis.findings.first().is_some_and(&is_shown) {
        text += &(locations(&diagnosis.culprits) + &row("why", &diagnosis.reason));
    }
    text + &evidence(new) + &notes + &help_row(diagnosis)
}

fn help_row(Diagnosis { kind, help, .. }: &Diagnosis) -> String {
    if help.is_empty() {
        return String::new();
    }
    row(if *kind == FaultKind::Undecided { "next" } else { "fix" }, help)
}

fn row(label: &str, text: &str) -> String {
    format!("  {:8} {}\n", format!("{label}:"), printable(text))
}

/// Says who did what, such as `rank 3 ran out of device memory`.
fn summary(Diagnosis { kind, ranks, culprits, .. }: &Diagnosis) -> String {
    let who = if culprits.is_empty() {
        match kind {
            FaultKind::NeverStarted => return "the job did not start".to_owned(),
            _ => "the job".to_owned(),
        }
    } else if ranks.len() == culprits.len() && culprits[0].instance.is_none() {
        numbered("rank", ranks.iter().copied())
    } else {
        printable(&list(culprits, 3)).into_owned()
    };
    let have_left = !culprits.is_empty() && culprits.iter().all(|culprit| culprit.left_early);
    if *kind == FaultKind::ParameterMismatch && have_left {
        return format!("{who} left early");
    }
    let mut what = kind.description().what_happened.to_owned();
    if culprits.len() > 1 {
        what = what.replacen("was ", "were ", 1).replacen("has ", "have ", 1);
    }
    format!("{who} {what}")
}

/// One row for each server that has culprits.
fn locations(culprits: &[Participant]) -> String {
    let by_server = culprits.iter().into_group_map_by(|culprit| culprit.server.as_deref());
    let mut rows = Vec::new();
    for (server, there) in by_server.into_iter().sorted_by_key(|(server, _)| *server) {
        let mut parts = Vec::from_iter(server.map(|server| format!("server {}", brief(server))));
        let devices: Vec<_> = there.iter().filter_map(|culprit| culprit.device).collect();
        if !devices.is_empty() {
            parts.push(numbered("device", devices));
        }
        if let [Participant { pid: Some(pid), .. }] = there[..] {
            parts.push(format!("pid {pid}"));
        }
        if !parts.is_empty() {
            rows.push(row("where", &parts.join(", ")));
        }
    }
    rows.into_iter().take(SERVERS_SHOWN).collect()
}

/// The first lines that show the cause. If the cause is not known, the first lines of any kind.
fn shown_findings(diagnosis: &Diagnosis) -> impl Iterator<Item = &LogFinding> {
    let all = diagnosis.findings.iter();
    let is_undecided = diagnosis.kind == FaultKind::Undecided;
    // Another process's own error may be the one that the user is looking for.
    let is_shown = move |finding: &&LogFinding| {
        let is_own_error = !finding.kind.is_victim() && finding.kind != FaultKind::Undecided;
        is_undecided || finding.blame == Guilt::Cause || is_own_error
    };
    all.filter(is_shown).unique_by(|finding| gist(&finding.text)).take(REPORTS_SHOWN)
}

fn evidence<'a>(findings: impl Iterator<Item = &'a LogFinding>) -> String {
    let mut text = String::new();
    let mut seen = HashSet::new();
    for finding in findings {
        let lines = new_lines(finding, &mut seen);
        if lines.is_empty() {
            continue;
        }
        let line = finding.line.map_or(String::new(), |line| format!(":{line}"));
        let label = if finding.blame == Guilt::Cause || text.is_empty() { "log" } else { "also" };
        text += &row(label, &format!("{}{line}", nearby(finding.path.as_ref())));
        for line in lines {
            text += &format!("    | {}\n", printable(&line.replace('\t', " ")));
        }
        if let Some(frame) = &finding.frame {
            text += &row("in", &super::stacks::place(frame));
        }
    }
    text
}

/// The finding's lines that are not among those `seen` before.
fn new_lines<'a>(finding: &'a LogFinding, seen: &mut HashSet<String>) -> Vec<&'a String> {
    let limit = if seen.is_empty() { usize::MAX } else { LATER_LINES_SHOWN };
    let all =
        if finding.lines.is_empty() { std::slice::from_ref(&finding.text) } else { &finding.lines };
    let wanted =
        all.iter().enumerate().filter(|(index, line)| *index < limit || **line == finding.text);
    wanted.map(|(_, line)| line).filter(|line| seen.insert(gist(line))).collect()
}

fn victims(diagnosis: &Diagnosis) -> String {
    if diagnosis.victims == 0 || diagnosis.kind == FaultKind::Undecided {
        return String::new();
    }
    let has_ranks = diagnosis.findings.iter().any(|finding| finding.rank.is_some());
    let findings = diagnosis
        .findings
        .iter()
        .filter(|finding| finding.blame == Guilt::Victim && (finding.rank.is_some() || !has_ranks));
    let counts = findings.counts_by(|finding| finding.kind).into_iter();
    let counts =
        counts.sorted_by_key(|(kind, amount)| (std::cmp::Reverse(*amount), kind.to_string()));
    let kinds = list(counts.map(|(kind, amount)| format!("{amount} {kind}")), 4);
    let mut text =
        row("victims", &format!("{} ({kinds})", count(diagnosis.victims, "other process")));
    if !diagnosis.waits.is_empty() {
        text += &row("waits", &diagnosis.waits.iter().join(" → "));
    }
    text
}

fn device_grid(diagnosis: &Diagnosis, palette: Palette) -> String {
    let mut rows = BTreeMap::<&str, (Option<u32>, Vec<(u32, Mark)>)>::new();
    for (participant, guilt) in &diagnosis.everyone {
        let (Some(server), Some(device)) = (&participant.server, participant.device) else {
            continue;
        };
        let mark = match guilt {
            Some(Guilt::Cause) => Mark::Culprit,
            Some(Guilt::Victim) => Mark::Other,
            None => Mark::Blank,
        };
        let (first_rank, marks) = rows.entry(server).or_default();
        *first_rank = first_rank.iter().copied().chain(participant.rank.map(|rank| rank.0)).min();
        marks.retain(|(id, own)| *id != device.0 || *own == Mark::Culprit);
        marks.push((device.0, mark));
    }
    if rows.values().map(|(_, marks)| marks.len()).sum::<usize>() < 2 {
        return String::new();
    }
    let rows = rows.into_iter().sorted_by_key(|(_, (first_rank, _))| *first_rank);
    let rows: Vec<GridRow> =
        rows.map(|(name, (_, marks))| GridRow { name: name.to_owned(), marks }).collect();
    let legend =
        [(Mark::Culprit, "culprit"), (Mark::Other, "victim"), (Mark::Blank, "no error found")];
    format!("\n{}", grid(&rows, &legend, palette))
}
