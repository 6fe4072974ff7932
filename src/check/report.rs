//! The verdict: each finding with its severity on the chosen chip, and its place in the file.

use std::collections::BTreeMap;

use serde::Serialize;

use super::ValidateOptions;
use super::cluster::Reading;
use super::fields::is_about_keys;
use super::findings::{Class, Findings, KEPT_PER_RULE, RuleFinding};
use super::severity::Severity;
use crate::format::{Document, Locator, Span};
use crate::table::{Chip, Chips, Dialect};

/// One mistake, or several mistakes with the same cause.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Diagnostic {
    /// The rule's name. `ranktable explain NAME` describes the rule.
    pub rule: &'static str,
    /// Whether the mistake makes the table invalid.
    pub severity: Severity,
    /// What is wrong.
    pub message: String,
    /// How to fix the mistake.
    pub help: String,
    /// The JSON pointer of the value, or of the key that is missing.
    pub pointer: String,
    /// The line, from 1.
    pub line: usize,
    /// The column in characters, from 1.
    pub column: usize,
    /// How many places have this cause.
    pub occurrences: usize,
    /// Whether [`fix`](crate::fix()) can fix the mistake.
    pub fixable: bool,
    #[serde(skip)]
    pub(crate) span: Span,
    #[serde(skip)]
    pub(crate) related: Vec<(Span, String)>,
    /// The offset of each occurrence.
    #[serde(skip)]
    pub(crate) places: Vec<u32>,
}

/// What [`validate`](crate::validate) found.
#[derive(Debug, Clone)]
pub struct Report {
    diagnostics: Vec<Diagnostic>,
    /// The number of findings for each severity and rule, including those that were not kept.
    totals: BTreeMap<(Severity, &'static str), usize>,
    dialect: Option<Dialect>,
    size: Option<(usize, usize)>,
    chips: Chips,
    notes: Vec<String>,
    is_past_limit: bool,
}

impl Report {
    pub(super) fn new(
        document: &Document,
        options: &ValidateOptions,
        reading: &Reading,
        findings: Findings,
    ) -> Self {
        let Findings { mut kept, mut counts, limit, .. } = findings;
        if let Some(index) = limit {
            kept = vec![kept.swap_remove(index)];
            counts.retain(|class, _| *class == kept[0].class);
        }
        let scope = ChipScope::new(options, reading, counts.keys().copied());
        // Nothing is known about a file that was not read, so `--allow` cannot make it pass.
        let can_waive = limit.is_none() && document.root().is_some();
        let is_waived = |class: Class| can_waive && options.allows(class.rule);
        counts.retain(|class, _| !is_waived(*class));
        kept.retain(|finding| !is_waived(finding.class));

        let mut totals = BTreeMap::new();
        for (class, count) in counts {
            if let Some(severity) = scope.severity(class) {
                *totals.entry((severity, class.rule)).or_default() += count;
            }
        }
        kept.sort_by_key(|finding| finding.span.start);
        let mut locator = document.locator();
        let mut diagnostics = Vec::new();
        for finding in kept {
            if let Some(severity) = scope.severity(finding.class) {
                diagnostics.push(scope.describe(severity, finding, &mut locator));
            }
        }
        diagnostics.sort_by_key(|diagnostic| diagnostic.severity);
        if totals.keys().all(|(severity, _)| *severity != Severity::Error) {
            for diagnostic in &mut diagnostics {
                diagnostic.fixable &= !is_about_keys(diagnostic.rule);
            }
        }
        let mut seen = BTreeMap::<&str, usize>::new();
        diagnostics.retain(|diagnostic| {
            let count = seen.entry(diagnostic.rule).or_default();
            *count += 1;
            *count <= KEPT_PER_RULE
        });
        Self {
            diagnostics,
            totals,
            dialect: reading.dialect,
            size: if limit.is_none() { reading.size } else { None },
            chips: scope.accepting,
            notes: reading.notes.clone(),
            is_past_limit: limit.is_some(),
        }
    }

    /// Whether there is no error.
    pub fn is_valid(&self) -> bool {
        self.count(Severity::Error) == 0
    }

    pub(crate) fn first_error(&self) -> Option<&Diagnostic> {
        self.diagnostics.iter().find(|diagnostic| diagnostic.severity == Severity::Error)
    }

    /// The errors and then the warnings, each in the file's order. Only the first 1,000 of each
    /// rule are kept.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }

    /// How many diagnostics of a severity were found, including those that were not kept.
    pub fn count(&self, severity: Severity) -> usize {
        self.totals().filter(|(found, ..)| *found == severity).map(|(.., total)| total).sum()
    }

    /// The kind of table, if the file could be read as a table.
    pub fn dialect(&self) -> Option<Dialect> {
        self.dialect
    }

    /// The number of servers listed.
    pub fn servers(&self) -> Option<usize> {
        self.size.map(|(servers, _)| servers)
    }

    /// The number of devices listed.
    pub fn ranks(&self) -> Option<usize> {
        self.size.map(|(_, ranks)| ranks)
    }

    /// The chips on which HCCL accepts the table. The options `chip` and `allow` do not affect this
    /// list.
    pub fn chips(&self) -> Vec<Chip> {
        self.chips.iter().collect()
    }

    /// Notes on how the table was read. A note is not a mistake.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Whether the input was too large or too deeply nested to be checked.
    pub fn is_past_limit(&self) -> bool {
        self.is_past_limit
    }

    pub(crate) fn totals(&self) -> impl Iterator<Item = (Severity, &'static str, usize)> {
        self.totals.iter().map(|((severity, rule), total)| (*severity, *rule, *total))
    }
}

/// The chips that matter for one table.
struct ChipScope {
    /// The chips that read this kind of table.
    family: Chips,
    /// The chips that decide each finding's severity.
    judged: Chips,
    accepting: Chips,
}

impl ChipScope {
    fn new(
        options: &ValidateOptions,
        reading: &Reading,
        classes: impl Iterator<Item = Class>,
    ) -> Self {
        let family = reading.form.map_or(Chips::ALL, |form| form.chips());
        let mut accepting = family;
        let mut suited = family;
        for class in classes {
            accepting = accepting & !class.refused_on;
            if class.refused_on & family != family {
                suited = suited & !class.refused_on;
            }
        }
        // With no chip named, a table is judged on the chips that would accept it once the faults
        // common to all chips were fixed. If there is no such chip, any chip's refusal is an error.
        let named = options.chip.map(Chips::only).filter(|chip| chip.overlaps(family));
        let judged = named.unwrap_or(if suited.is_empty() { family } else { suited });
        let is_read = reading.dialect.is_some_and(Dialect::is_read_by_hccl);
        Self { family, judged, accepting: if is_read { accepting } else { Chips::NONE } }
    }

    fn severity(&self, class: Class) -> Option<Severity> {
        // A refusal on chips outside the family is about the family itself.
        let is_of_family = !class.refused_on.is_empty() && !class.refused_on.overlaps(self.family);
        if class.refused_on.overlaps(self.judged) || (is_of_family && class.warning_on.is_empty()) {
            Some(Severity::Error)
        } else {
            class.warning_on.overlaps(self.judged).then_some(Severity::Warning)
        }
    }

    fn describe(
        &self,
        severity: Severity,
        finding: RuleFinding,
        locator: &mut Locator,
    ) -> Diagnostic {
        let RuleFinding { class, span, missing, mut message, help, related, places, is_fixable } =
            finding;
        let repeats = places.len() - 1;
        let refusing = class.refused_on & self.family;
        if repeats > 0 {
            message = format!("{message} (and {repeats} more like it)");
        }
        if !refusing.is_empty() && refusing != self.family {
            message = format!("{message}; HCCL rejects this on {refusing}");
        }
        let (line, column) = locator.position(span.start as usize);
        let mut pointer = locator.pointer(span.start as usize);
        if let Some(key) = missing {
            pointer = format!("{pointer}/{key}");
        }
        Diagnostic {
            rule: class.rule,
            severity,
            message,
            help,
            pointer,
            line,
            column,
            occurrences: repeats + 1,
            fixable: is_fixable,
            span,
            related,
            places,
        }
    }
}
