//! A diagnosis on one screen.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::grid::{GridRow, Mark, grid};
use super::nearby;
use crate::cli::output::{BOLD, GREEN, Palette, RED, YELLOW};
use crate::event::{Diagnosis, FaultKind, Guilt, LogFinding, Participant};
use crate::text::{brief, count, list, numbered, printable};

const LINES_SHOWN: usize = 2;
const SERVERS_SHOWN: usize = 4;

pub(in crate::cli) fn report(diagnosis: &Diagnosis, palette: Palette) -> String {
    let Diagnosis { kind, reason, help, .. } = diagnosis;
    let mut text = match kind {
        FaultKind::None => format!("{}: {}\n", palette.paint(GREEN, kind), printable(reason)),
        FaultKind::Undecided => format!("{}: {}\n", palette.paint(YELLOW, kind), printable(reason)),
        _ => {
            let headline =
                format!("{}: {}\n", palette.paint(RED, kind), palette.paint(BOLD, deed(diagnosis)));
            headline + &place(&diagnosis.culprits) + &row("why", reason)
        }
    };
    text += &evidence(diagnosis, |_| true);
    text += &victims(diagnosis);
    text.extend(diagnosis.notes.iter().map(|note| row("note", note)));
    if *kind != FaultKind::None {
        text += &row(if *kind == FaultKind::Undecided { "next" } else { "cure" }, help);
        text += &picture(diagnosis, palette);
    }
    text
}

/// What follows `launch`'s account of the first failure. `is_shown` says which lines that has.
pub(super) fn sequel(
    diagnosis: &Diagnosis,
    is_shown: impl Fn(&LogFinding) -> bool,
    palette: Palette,
) -> String {
    let notes: String = diagnosis.notes.iter().map(|note| row("note", note)).collect();
    if diagnosis.kind == FaultKind::None {
        return notes;
    }
    if diagnosis.kind == FaultKind::Undecided {
        let adds = |finding: &LogFinding| {
            (finding.path.contains("/plog") || finding.kind.is_time_out()) && !is_shown(finding)
        };
        return evidence(diagnosis, adds) + &notes;
    }
    let mut text =
        format!("{} {} [{}]\n", palette.paint(RED, "cause:"), deed(diagnosis), diagnosis.kind);
    if !diagnosis.findings.first().is_some_and(&is_shown) {
        text += &(place(&diagnosis.culprits) + &row("why", &diagnosis.reason));
    }
    text + &evidence(diagnosis, |finding| !is_shown(finding))
        + &notes
        + &row("cure", &diagnosis.help)
}

fn row(label: &str, text: &str) -> String {
    format!("  {:8} {}\n", format!("{label}:"), printable(text))
}

/// `rank 3 ran out of device memory`
fn deed(Diagnosis { kind, ranks, culprits, .. }: &Diagnosis) -> String {
    let who = match &culprits[..] {
        [] if *kind == FaultKind::NeverStarted => return "the job did not start".to_owned(),
        [] if *kind == FaultKind::Hang => "the job".to_owned(),
        [] => "every rank".to_owned(),
        _ if ranks.len() == culprits.len() && culprits[0].instance.is_none() => {
            numbered("rank", ranks.iter().copied())
        }
        _ => printable(&list(culprits, 3)).into_owned(),
    };
    let deed = kind.description().deed;
    let deed = if culprits.len() > 1 {
        deed.replacen("was ", "were ", 1).replacen("has ", "have ", 1)
    } else {
        deed.to_owned()
    };
    format!("{who} {deed}")
}

fn place(culprits: &[Participant]) -> String {
    let by_server = culprits.iter().into_group_map_by(|culprit| culprit.server.as_deref());
    let places =
        by_server.into_iter().sorted_by_key(|(server, _)| *server).map(|(server, there)| {
            let devices: Vec<_> = there.iter().filter_map(|culprit| culprit.device).collect();
            let parts = [
                server.map(|server| format!("server {}", brief(server))),
                (!devices.is_empty()).then(|| numbered("device", devices)),
                there[0].pid.filter(|_| there.len() == 1).map(|pid| format!("pid {pid}")),
            ];
            parts.into_iter().flatten().join(", ")
        });
    places
        .filter(|place| !place.is_empty())
        .take(SERVERS_SHOWN)
        .map(|place| row("where", &place))
        .collect()
}

/// That of the cause, or with none what was seen.
fn evidence(diagnosis: &Diagnosis, is_wanted: impl Fn(&LogFinding) -> bool) -> String {
    let is_open = diagnosis.kind == FaultKind::Undecided;
    let findings =
        diagnosis.findings.iter().filter(|finding| is_open || finding.blame == Guilt::Cause);
    // Victims of one kind all say the same.
    let findings = findings
        .enumerate()
        .unique_by(|(position, finding)| (finding.kind, (!is_open).then_some(*position)));
    let findings = findings.map(|(_, finding)| finding);
    let mut text = String::new();
    for finding in findings.take(LINES_SHOWN).filter(|finding| is_wanted(finding)) {
        let line = finding.line.map_or(String::new(), |line| format!(":{line}"));
        text += &row("log", &format!("{}{line}", nearby(finding.path.as_ref())));
        text += &format!("    | {}\n", printable(&finding.text.replace('\t', " ")));
        text.extend(finding.frame.iter().map(|frame| row("in", &super::stacks::place(frame))));
    }
    text
}

fn victims(diagnosis: &Diagnosis) -> String {
    if diagnosis.victims == 0 || diagnosis.kind == FaultKind::Undecided {
        return String::new();
    }
    let has_ranks = diagnosis.findings.iter().any(|finding| finding.rank.is_some());
    let theirs = diagnosis
        .findings
        .iter()
        .filter(|finding| finding.blame == Guilt::Victim && (finding.rank.is_some() || !has_ranks));
    let counts = theirs.counts_by(|finding| finding.kind).into_iter();
    let counts =
        counts.sorted_by_key(|(kind, amount)| (std::cmp::Reverse(*amount), kind.to_string()));
    let kinds = list(counts.map(|(kind, amount)| format!("{amount} {kind}")), 4);
    let mut text = row("victims", &format!("{} ({kinds})", count(diagnosis.victims, "other")));
    if !diagnosis.waits.is_empty() {
        text += &row("waits", &diagnosis.waits.iter().join(" → "));
    }
    text
}

fn picture(diagnosis: &Diagnosis, palette: Palette) -> String {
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
    let legend = [(Mark::Culprit, "culprit"), (Mark::Other, "victim"), (Mark::Blank, "silent")];
    format!("\n{}", grid(&rows, &legend, palette))
}
