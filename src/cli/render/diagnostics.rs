//! Diagnostics with their source lines, and a table's verdict in one line.

use std::collections::BTreeMap;

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};

use super::excerpt::Excerpt;
use crate::cli::output::{GREEN, Palette, RED, YELLOW};
use crate::input::TableInput;
use crate::text::{count, list};
use crate::{Diagnostic, Report, Severity};

/// Each rule is shown this often, and all together at least once each and then up to
/// `SHOWN_IN_ALL`.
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
    let group = match span.range().is_empty() && (line, column) == (1, 1) {
        true => title.element(Origin::path(&input.label).line(line).char_column(column)),
        false => title.element(
            Snippet::source(&excerpt.text)
                .path(&input.label)
                .line_start(excerpt.first_line)
                .annotations(annotations),
        ),
    };
    let renderer = if palette.is_coloured { Renderer::styled() } else { Renderer::plain() };
    let rendered =
        renderer.term_width(1000).render(&[group.element(Level::HELP.message(&diagnostic.help))]);
    // The renderer knows only the column within the excerpt.
    let place = |column: usize| format!("{}:{line}:{column}\n", input.label);
    let rendered = rendered.replacen(&place(excerpt.column), &place(column), 1);
    rendered.lines().flat_map(|line| [line.trim_end(), "\n"]).chain(["\n"]).collect()
}

/// `version 1.0 table, 2 servers, 16 ranks`.
pub(in crate::cli) fn description(report: &Report) -> String {
    let sizes = report
        .servers()
        .zip(report.ranks())
        .map(|(servers, ranks)| [count(servers, "server"), count(ranks, "rank")]);
    list(
        report
            .dialect()
            .map(|dialect| dialect.to_string())
            .into_iter()
            .chain(sizes.into_iter().flatten()),
        3,
    )
}

/// The verdict on one file.
pub(in crate::cli) fn summary(
    label: &str,
    report: &Report,
    is_strict: bool,
    palette: Palette,
) -> String {
    let counts =
        [Severity::Error, Severity::Warning].map(|severity| (report.count(severity), severity));
    let counts = list(
        counts
            .iter()
            .filter(|(amount, _)| *amount > 0)
            .map(|(amount, kind)| count(*amount, &kind.to_string())),
        2,
    );
    let verdict = match () {
        _ if report.is_past_limit() => palette.paint(RED, "not judged"),
        _ if !report.is_valid() => format!("{}, {counts}", palette.paint(RED, "invalid")),
        _ if counts.is_empty() => palette.paint(GREEN, "valid"),
        _ if is_strict => format!("{}, {counts}", palette.paint(RED, "fails --strict")),
        _ => format!("{}, {}", palette.paint(GREEN, "valid"), palette.paint(YELLOW, counts)),
    };
    let readers = match (report.is_valid(), report.dialect()) {
        (false, _) | (_, None) => String::new(),
        (_, Some(dialect)) if !dialect.is_read_by_hccl() => {
            "; for that reader only, not for HCCL".to_owned()
        }
        _ if report.chips().is_empty() => {
            "; HCCL's defaults refuse it, for a rule that was allowed".to_owned()
        }
        _ => format!("; HCCL takes it on {}", list(report.chips(), usize::MAX)),
    };
    match description(report) {
        description if description.is_empty() => format!("{label}: {verdict}\n"),
        description => format!("{label}: {verdict} ({description}{readers})\n"),
    }
}
