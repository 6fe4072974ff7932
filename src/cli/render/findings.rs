//! What `doctor` found: a line for each check.

use super::grid::{Mark, Row, grid};
use crate::cli::output::{BOLD, DIM, GREEN, Palette, RED, YELLOW};
use crate::doctor::{Blame, Finding, Verdict};
use crate::job::checkup::{Results, ServerFinding};
use crate::text::{brief, printable};
use crate::{PhysicalDeviceId, RankTable};

/// Of many servers, each shows only what is not well.
pub(in crate::cli) fn text(results: &Results, palette: Palette) -> String {
    let sections: Vec<&[ServerFinding]> =
        results.findings.chunk_by(|a, b| a.server_index == b.server_index).collect();
    let mut text = String::new();
    for section in &sections {
        let server = section[0].server_index.zip(section[0].server_id.as_deref());
        let title = server.map(|(index, id)| format!("server {index} ({})", brief(id)));
        let is_brief = title.is_some() && sections.len() > 3;
        let shown: Vec<_> = section
            .iter()
            .filter(|entry| !is_brief || entry.finding.verdict != Verdict::Passed)
            .collect();
        text += &palette.paint(BOLD, title.as_deref().unwrap_or("the job as a whole"));
        text += if shown.is_empty() { ": all checks passed\n" } else { "\n" };
        text.extend(shown.iter().map(|entry| line(&entry.finding, palette)));
    }
    if let Some((table, blame)) = &results.pings {
        text += &format!("{}\n{}", palette.paint(BOLD, "pings"), pings(table, blame, palette));
    }
    text + &tally(results.findings.iter().map(|entry| &entry.finding))
}

fn pings(table: &RankTable, blame: &Blame, palette: Palette) -> String {
    let rows = table.servers().iter().enumerate().map(|(index, server)| {
        let marks = server.device_ids().map(|id| (id.0, mark_of(&(index, id), blame)));
        Row { name: server.id().to_owned(), marks: marks.collect() }
    });
    let legend = [
        (Mark::Sound, "sound"),
        (Mark::Culprit, "at fault"),
        (Mark::Other, "on a path that fails"),
        (Mark::Blank, "not tested"),
    ];
    grid(&rows.collect::<Vec<_>>(), &legend, palette)
}

fn mark_of(device: &(usize, PhysicalDeviceId), blame: &Blame) -> Mark {
    if blame.at_fault.contains(device) {
        Mark::Culprit
    } else if blame.in_doubt.contains(device) {
        Mark::Other
    } else if blame.tested.contains(device) {
        Mark::Sound
    } else {
        Mark::Blank
    }
}

fn line(finding: &Finding, palette: Palette) -> String {
    let verdict = match finding.verdict {
        Verdict::Passed => palette.paint(GREEN, "ok     "),
        Verdict::Warning => palette.paint(YELLOW, "warning"),
        Verdict::Failed => palette.paint(RED, "FAILED "),
        Verdict::Unknown => palette.paint(YELLOW, "not run"),
        Verdict::Waived => palette.paint(DIM, "waived "),
    };
    let help = finding
        .help
        .as_ref()
        .filter(|_| finding.verdict != Verdict::Waived)
        .map_or(String::new(), |help| format!("; {help}"));
    format!(
        "  {verdict}  {:14}  {}\n",
        printable(&finding.check),
        printable(&(finding.subject_and_message() + &help))
    )
}

fn tally<'f>(findings: impl Iterator<Item = &'f Finding> + Clone) -> String {
    let kinds = [
        (Verdict::Passed, "passed"),
        (Verdict::Failed, "failed"),
        (Verdict::Warning, "with a warning"),
        (Verdict::Unknown, "could not run"),
        (Verdict::Waived, "waived"),
    ];
    let counts = kinds.map(|(verdict, word)| {
        (findings.clone().filter(|finding| finding.verdict == verdict).count(), word)
    });
    let counts = counts
        .iter()
        .filter(|(amount, _)| *amount > 0)
        .map(|(amount, word)| format!("{amount} {word}"));
    format!("checks: {}\n", crate::text::list(counts, 5))
}
