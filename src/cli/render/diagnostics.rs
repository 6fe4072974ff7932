//! Diagnostics with their source lines, and a table's verdict in one line.

use std::collections::BTreeMap;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};

use crate::cli::input::Input;
use crate::cli::output::{GREEN, Palette, RED, YELLOW};
use crate::format::Span;
use crate::text::{count, is_unprintable, list};
use crate::{Diagnostic, Report, Severity};

/// Each rule is shown this often, and all together at least once each and then up to `SHOWN_IN_ALL`.
const SHOWN_PER_RULE: usize = 5;
const SHOWN_IN_ALL: usize = 12;
/// The characters of a long line that are shown on each side of a fault.
const MARGIN: usize = 50;

/// A screenful of a report's diagnostics of the given severities, and a count of the rest.
pub(in crate::cli) fn snippets(input: &Input, report: &Report, severities: &[Severity], palette: Palette) -> String {
    let mut text = String::new();
    let mut shown = BTreeMap::<(Severity, &str), usize>::new();
    for diagnostic in report.diagnostics().iter().filter(|diagnostic| severities.contains(&diagnostic.severity)) {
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

fn snippet(input: &Input, diagnostic: &Diagnostic, palette: Palette) -> String {
    let text = input.document.text();
    let level = if diagnostic.severity == Severity::Error { Level::ERROR } else { Level::WARNING };
    let origin = Origin::path(&input.label).line(diagnostic.line).char_column(diagnostic.column);
    let mut group = level.primary_title(&diagnostic.message).id(diagnostic.rule).element(origin);
    let mut marks: Vec<(Span, Option<&str>)> =
        diagnostic.related.iter().map(|(span, label)| (*span, Some(&**label))).collect();
    marks.push((diagnostic.span, None));
    marks.sort_by_key(|(span, _)| span.start);
    // A fault of the file as a whole has no line to show.
    let is_of_file = diagnostic.span.range().is_empty() && diagnostic.line == 1 && diagnostic.column == 1;
    let mut windows: Vec<Window> = Vec::new();
    for (span, label) in marks.into_iter().filter(|_| !is_of_file) {
        if !windows.last().is_some_and(|window| window.holds(span)) {
            windows.push(Window::around(text, span));
        }
        if let Some(window) = windows.last_mut() {
            window.marks.push((span, label));
        }
    }
    for window in windows {
        let line = line_of(text, window.range.start, diagnostic);
        group = group.element(window.to_snippet(text).line_start(line));
    }
    let renderer = if palette.is_coloured { Renderer::styled() } else { Renderer::plain() };
    renderer.term_width(4 * MARGIN).render(&[group.element(Level::HELP.message(&diagnostic.help))]) + "\n\n"
}

fn line_of(text: &str, offset: usize, anchor: &Diagnostic) -> usize {
    let known = anchor.span.start as usize;
    let between = memchr::memchr_iter(b'\n', &text.as_bytes()[offset.min(known)..offset.max(known)]).count();
    if offset < known { anchor.line - between } else { anchor.line + between }
}

/// One line, or a part of one that is too long to show.
struct Window<'l> {
    range: Range<usize>,
    is_cut: [bool; 2],
    marks: Vec<(Span, Option<&'l str>)>,
}

impl<'l> Window<'l> {
    fn around(text: &str, span: Span) -> Self {
        let at = span.start as usize;
        let is_break = |character: char| matches!(character, '\n' | '\r');
        let before = text[..at].char_indices().rev().take_while(|(_, c)| !is_break(*c)).take(2 * MARGIN);
        let starts: Vec<usize> = before.map(|(offset, _)| offset).collect();
        let start =
            starts.get(MARGIN - 1).filter(|_| starts.len() == 2 * MARGIN).or(starts.last()).copied().unwrap_or(at);
        let after = text[at..].chars().take_while(|c| !is_break(*c)).take(2 * MARGIN - starts.len().min(MARGIN));
        let end = at + after.map(char::len_utf8).sum::<usize>();
        let is_cut = [text[..start].ends_with(|c| !is_break(c)), text[end..].starts_with(|c| !is_break(c))];
        Self { range: start..end, is_cut, marks: Vec::new() }
    }

    fn holds(&self, span: Span) -> bool {
        span.start as usize <= self.range.end && (!self.is_cut[1] || span.end as usize <= self.range.end)
    }

    fn to_snippet(&self, text: &str) -> Snippet<'l, annotate_snippets::Annotation<'l>> {
        let [head, tail] = self.is_cut.map(|is_cut| if is_cut { "..." } else { "" });
        let visible = |range: Range<usize>| -> String {
            let characters = text[range].chars().filter(|character| *character != '\u{feff}');
            characters.map(|c| if is_unprintable(c) && c != '\t' { '·' } else { c }).collect()
        };
        let offset = |at: u32| head.len() + visible(self.range.start..(at as usize).min(self.range.end)).len();
        // The space gives a mark at the end of the line something to stand under.
        let source = format!("{head}{}{tail} ", visible(self.range.clone()));
        let annotations = self.marks.iter().map(|(span, label)| {
            let kind = if label.is_some() { AnnotationKind::Context } else { AnnotationKind::Primary };
            kind.span(offset(span.start)..offset(span.end)).label(*label)
        });
        Snippet::source(source).annotations(annotations.collect::<Vec<_>>())
    }
}

/// `version 1.0 table, 2 servers, 16 ranks`.
pub(in crate::cli) fn description(report: &Report) -> String {
    let sizes =
        report.servers().zip(report.ranks()).map(|(servers, ranks)| [count(servers, "server"), count(ranks, "rank")]);
    list(report.dialect().map(|dialect| dialect.to_string()).into_iter().chain(sizes.into_iter().flatten()), 3)
}

/// The verdict on one file.
pub(in crate::cli) fn summary(label: &str, report: &Report, is_strict: bool, palette: Palette) -> String {
    let counts = [Severity::Error, Severity::Warning].map(|severity| (report.count(severity), severity));
    let counts = list(
        counts.iter().filter(|(amount, _)| *amount > 0).map(|(amount, kind)| count(*amount, &kind.to_string())),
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
        (_, Some(dialect)) if !dialect.is_read_by_hccl() => "; for that reader only, not for HCCL".to_owned(),
        _ if report.chips().is_empty() => "; HCCL's defaults refuse it, for a rule that was allowed".to_owned(),
        _ => format!("; HCCL takes it on {}", list(report.chips(), usize::MAX)),
    };
    match description(report) {
        description if description.is_empty() => format!("{label}: {verdict}\n"),
        description => format!("{label}: {verdict} ({description}{readers})\n"),
    }
}
