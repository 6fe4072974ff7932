//! What `doctor` found: a line for each check.

use super::grid::{GridRow, Mark, grid};
use crate::cli::output::{BOLD, DIM, GREEN, Palette, RED, YELLOW};
use crate::doctor::checks::ALL_REDUCE;
use crate::doctor::{CheckStatus, Finding, PingBlame};
use crate::machines::checkup::{Checkup, ServerFinding};
use crate::text::{brief, printable};
use crate::{PhysicalDeviceId, RankTable};

/// The findings by server. With many servers, the checks that passed are left out.
pub(in crate::cli) fn text(results: &Checkup, palette: Palette) -> String {
    let sections: Vec<&[ServerFinding]> =
        results.findings.chunk_by(|a, b| a.server_index == b.server_index).collect();
    let mut text = String::new();
    for section in &sections {
        let server = section[0].server_index.zip(section[0].server_id.as_deref());
        let title = server.map(|(index, id)| format!("server {index} ({})", brief(id)));
        let is_brief = title.is_some() && sections.len() > 3;
        let shown: Vec<_> =
            section.iter().filter(|entry| !is_brief || is_always_shown(&entry.finding)).collect();
        text += &palette.paint(BOLD, title.as_deref().unwrap_or("the whole job"));
        text += if shown.is_empty() { ": all checks passed\n" } else { "\n" };
        text.extend(shown.iter().map(|entry| line(&entry.finding, palette)));
    }
    if let Some((table, blame)) = &results.pings {
        text += &format!("{}\n{}", palette.paint(BOLD, "pings"), pings(table, blame, palette));
    }
    text + &totals(results.findings.iter().map(|entry| &entry.finding))
}

/// The all-reduce's line has the measured speeds, so it is shown even if it has passed.
fn is_always_shown(finding: &Finding) -> bool {
    finding.status != CheckStatus::Passed || finding.check == ALL_REDUCE.name
}

fn pings(table: &RankTable, blame: &PingBlame, palette: Palette) -> String {
    let rows = table.servers().iter().enumerate().map(|(index, server)| {
        let marks = server.device_ids().map(|id| (id.0, mark_of(&(index, id), blame)));
        GridRow { name: server.id().to_owned(), marks: marks.collect() }
    });
    let legend = [
        (Mark::Healthy, "healthy"),
        (Mark::Culprit, "faulty"),
        (Mark::Other, "on a path that fails"),
        (Mark::Blank, "not tested"),
    ];
    grid(&rows.collect::<Vec<_>>(), &legend, palette)
}

fn mark_of(device: &(usize, PhysicalDeviceId), blame: &PingBlame) -> Mark {
    if blame.at_fault.contains(device) {
        Mark::Culprit
    } else if blame.in_doubt.contains(device) {
        Mark::Other
    } else if blame.tested.contains(device) {
        Mark::Healthy
    } else {
        Mark::Blank
    }
}

fn line(finding: &Finding, palette: Palette) -> String {
    let verdict = match finding.status {
        CheckStatus::Passed => palette.paint(GREEN, "ok     "),
        CheckStatus::Warning => palette.paint(YELLOW, "warning"),
        CheckStatus::Failed => palette.paint(RED, "FAILED "),
        CheckStatus::Unknown => palette.paint(YELLOW, "not run"),
        CheckStatus::Waived => palette.paint(DIM, "skipped"),
    };
    let mut message = finding.subject_and_message();
    if finding.status != CheckStatus::Waived
        && let Some(help) = &finding.help
    {
        message += &format!("; {help}");
    }
    format!("  {verdict}  {:14}  {}\n", printable(&finding.check), printable(&message))
}

fn totals<'f>(findings: impl Iterator<Item = &'f Finding> + Clone) -> String {
    let kinds = [
        (CheckStatus::Passed, "passed"),
        (CheckStatus::Failed, "failed"),
        (CheckStatus::Warning, "with a warning"),
        (CheckStatus::Unknown, "could not run"),
        (CheckStatus::Waived, "skipped"),
    ];
    let mut counts = Vec::new();
    for (status, word) in kinds {
        if let amount @ 1.. = findings.clone().filter(|finding| finding.status == status).count() {
            counts.push(format!("{amount} {word}"));
        }
    }
    format!("checks: {}\n", counts.join(", "))
}
