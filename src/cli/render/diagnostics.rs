//! Diagnostics with their source lines, and a table's verdict in one line.

use std::collections::BTreeMap;

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};

use super::excerpt::Excerpt;
use crate::cli::output::{GREEN, Palette, RED, YELLOW};
use crate::input::TableInput;
use crate::text::{count, list};
use crate::{Diagnostic, Report, Severity};

/// Each rule is shown at least once. It is shown up to this many times, while fewer than
/// `SHOWN_IN_ALL` diagnostics have been shown.
const SHOWN_PER_RULE: usize = 5;
const SHOWN_IN_ALL: usize = 12;

/// A screenful of a report's diagnostics of the given severities, and a count of the rest.
pub(in crate::cli) fn snippets(
    input: &TableInput,
    report: &Report,
    severities: &[Severity],
    palette: Palette,
) -> String {
    let mut text = String::new();
    let mut shown = BTreeMap::<(Severity, &str), usize>::new();
    for diagnostic in
        report.diagnostics().iter().filter(|diagnostic| severities.contains(&diagnostic.severity))
    {
        let total: usize = shown.values().sum();
        let times = shown.entry((diagnostic.severity, diagnostic.rule)).or_default();
        if *times == 0 || (*times < SHOWN_PER_RULE && total < SHOWN_IN_ALL) {
            *times += 1;
            text += &snippet(input, diagnostic, palette);
        }
    }
    for (severity, rule, total) in report.totals() {
        if let Some(hidden @ 1..) = shown.get(&(severity, rule)).map(|times| total - times) {
            let hidden = count(hidden, &format!("more {rule} {severity}"));
            text += &format!("... and {hidden}; `validate --format json` lists up to 1000\n\n");
        }
    }
    text
}

fn snippet(input: &TableInput, diagnostic: &Diagnostic, palette: Palette) -> String {
    let Diagnostic { line, column, span, .. } = *diagnostic;
    let level = if diagnostic.severity == Severity::Error { Level::ERROR } else { Level::WARNING };
    let title = level.primary_title(&diagnostic.message).id(diagnostic.rule);
    let excerpt = Excerpt::of(input.document.text(), diagnostic);
    let annotations = excerpt.marks.iter().map(|(range, label)| {
        let kind = if label.is_some() { AnnotationKind::Context } else { AnnotationKind::Primary };
        kind.span(range.clone()).label(*label)
    });
    // A fault of the file as a whole has no line to show.
    let group = if span.range().is_empty() && line == 1 && column == 1 {
        title.element(Origin::path(&input.label).line(line).char_column(column))
    } else {
        let source = Snippet::source(&excerpt.text).path(&input.label);
        title.element(source.line_start(excerpt.first_line).annotations(annotations))
    };
    let renderer = if palette.is_coloured { Renderer::styled() } else { Renderer::plain() };
    let rendered =
        renderer.term_width(1000).render(&[group.element(Level::HELP.message(&diagnostic.help))]);
    // The renderer knows only the column within the excerpt.
    let place = |column: usize| format!("{}:{line}:{column}\n", input.label);
    let rendered = rendered.replacen(&place(excerpt.column), &place(column), 1);
    rendered.lines().flat_map(|line| [line.trim_end(), "\n"]).chain(["\n"]).collect()
}

/// A table's kind and size, such as `version 1.0 table, 2 servers, 16 ranks`.
pub(in crate::cli) fn description(report: &Report) -> String {
    let mut parts = Vec::from_iter(report.dialect().map(|dialect| dialect.to_string()));
    if let Some((servers, ranks)) = report.servers().zip(report.ranks()) {
        parts.extend([count(servers, "server"), count(ranks, "rank")]);
    }
    parts.join(", ")
}

/// The verdict on one file.
pub(in crate::cli) fn summary(
    label: &str,
    report: &Report,
    is_strict: bool,
    palette: Palette,
) -> String {
    let mut counts = Vec::new();
    for severity in [Severity::Error, Severity::Warning] {
        if let amount @ 1.. = report.count(severity) {
            counts.push(count(amount, &severity.to_string()));
        }
    }
    let counts = counts.join(", ");
    let verdict = if report.is_past_limit() {
        palette.paint(RED, "not checked")
    } else if !report.is_valid() {
        format!("{}, {counts}", palette.paint(RED, "invalid"))
    } else if counts.is_empty() {
        palette.paint(GREEN, "valid")
    } else if is_strict {
        format!("{}, {counts}", palette.paint(RED, "fails --strict"))
    } else {
        format!("{}, {}", palette.paint(GREEN, "valid"), palette.paint(YELLOW, counts))
    };
    let description = description(report);
    if description.is_empty() {
        return format!("{label}: {verdict}\n");
    }
    format!("{label}: {verdict} ({description}{})\n", readers(report))
}

/// Who accepts a valid table, as a clause to follow its description.
fn readers(report: &Report) -> String {
    let Some(dialect) = report.dialect() else { return String::new() };
    if !report.is_valid() {
        String::new()
    } else if !dialect.is_read_by_hccl() {
        "; HCCL does not read this form".to_owned()
    } else if report.chips().is_empty() {
        "; it breaks a rule that --allow skips, so HCCL rejects it by default".to_owned()
    } else {
        format!("; HCCL accepts it on {}", list(report.chips(), usize::MAX))
    }
}
