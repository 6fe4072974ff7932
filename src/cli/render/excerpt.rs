//! The lines that a diagnostic points at, cut short where a table is one line of megabytes.

use std::ops::Range;

use crate::Diagnostic;
use crate::format::Span;
use crate::text::is_unprintable;

/// The characters of a long line that are shown on each side of a fault.
const MARGIN: usize = 50;
const CUT: &str = "...";

pub(super) struct Excerpt<'d> {
    /// Lines between the marked ones are left empty, for the renderer to fold.
    pub text: String,
    pub first_line: usize,
    /// The marked ranges of `text`. The diagnostic's own range has no label.
    pub marks: Vec<(Range<usize>, Option<&'d str>)>,
    /// The column of the diagnostic's own mark, within `text`.
    pub column: usize,
}

impl<'d> Excerpt<'d> {
    pub fn of(source: &str, diagnostic: &'d Diagnostic) -> Self {
        let own = window_around(source, diagnostic.span.start as usize);
        // A second part of one long line would make the excerpt too wide to read.
        let related = diagnostic.related.iter().filter(|(span, _)| {
            let at = span.start as usize;
            own.contains(&at) || source[at.min(own.start)..at.max(own.end)].contains('\n')
        });
        let related = related.map(|(span, label)| (*span, Some(label.as_str())));
        let mut marks: Vec<(Span, Option<&str>)> =
            related.chain([(diagnostic.span, None)]).collect();
        marks.sort_by_key(|(span, _)| span.start);
        let above = &source[marks[0].0.start as usize..diagnostic.span.start as usize];
        let first_line = diagnostic.line - line_breaks(above);
        let mut excerpt = Self { text: String::new(), first_line, marks: Vec::new(), column: 1 };
        // The part of the source that was copied last, and where in the excerpt it begins.
        let mut copied: Option<(Range<usize>, usize)> = None;
        for (span, label) in marks {
            let Range { start, end } = span.range();
            if copied.as_ref().is_none_or(|(window, _)| start > window.end) {
                let mut window =
                    if own.contains(&start) { own.clone() } else { window_around(source, start) };
                if let Some((last, _)) = &copied {
                    window.start = window.start.max(last.end);
                    excerpt.skip(&source[last.end..window.start]);
                } else if source[..window.start].ends_with(|c| !is_break(c)) {
                    excerpt.text += CUT;
                }
                copied = Some((window.clone(), excerpt.text.len()));
                excerpt.text += &visible(&source[window]);
            }
            let Some((window, base)) = &copied else { continue };
            let [start, end] = [start, end]
                .map(|at| base + visible(&source[window.start..at.min(window.end)]).len());
            if label.is_none() {
                excerpt.column +=
                    excerpt.text[..start].chars().rev().take_while(|c| *c != '\n').count();
            }
            excerpt.marks.push((start..end, label));
        }
        let is_cut =
            copied.is_some_and(|(window, _)| source[window.end..].starts_with(|c| !is_break(c)));
        // The space gives a mark at the very end something to stand under.
        excerpt.text += if is_cut { CUT } else { " " };
        excerpt
    }

    fn skip(&mut self, gap: &str) {
        let lines = line_breaks(gap);
        if !gap.is_empty() {
            self.text += if gap.starts_with(is_break) && lines > 0 { " " } else { CUT };
        }
        // The renderer folds two lines or more, but shows a single one.
        if lines == 2
            && let Some(between) = gap.split('\n').nth(1)
        {
            self.text += &format!("\n{}\n", visible(&between[window_around(between, 0)]));
        } else {
            self.text += &"\n".repeat(lines);
        }
        if lines > 0 && gap.ends_with(|c| !is_break(c)) {
            self.text += CUT;
        }
    }
}

fn line_breaks(text: &str) -> usize {
    memchr::memchr_iter(b'\n', text.as_bytes()).count()
}

fn is_break(character: char) -> bool {
    matches!(character, '\n' | '\r')
}

/// The whole line if it is short, and else the part of it around `at`.
fn window_around(source: &str, at: usize) -> Range<usize> {
    let before =
        source[..at].char_indices().rev().take_while(|(_, c)| !is_break(*c)).take(2 * MARGIN);
    let starts: Vec<usize> = before.map(|(offset, _)| offset).collect();
    let start = if starts.len() == 2 * MARGIN { starts.get(MARGIN - 1) } else { starts.last() };
    let start = start.copied().unwrap_or(at);
    let room = 2 * MARGIN - starts.len().min(MARGIN);
    let after = source[at..].chars().take_while(|c| !is_break(*c)).take(room);
    start..at + after.map(char::len_utf8).sum::<usize>()
}

fn visible(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace(|c| is_unprintable(c) && c != '\t', "·")
}
