//! What `doctor` found: a line for each check.

use crate::cli::output::{DIM, GREEN, Palette, RED, YELLOW};
use crate::doctor::{Finding, Verdict};
use crate::text::printable;

pub(in crate::cli) fn line(finding: &Finding, palette: Palette) -> String {
    let verdict = match finding.verdict {
        Verdict::Passed => palette.paint(GREEN, "ok     "),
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

pub(in crate::cli) fn tally<'f>(findings: impl Iterator<Item = &'f Finding> + Clone) -> String {
    let kinds = [
        (Verdict::Passed, "passed"),
        (Verdict::Failed, "failed"),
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
    format!("checks: {}\n", crate::text::list(counts, 4))
}
