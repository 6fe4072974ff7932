//! Collects what the rules find, with the chips on which each finding counts.

use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::rule::Rule;
use super::severity::Severity;
use crate::format::{Edit, Node, Span};
use crate::table::Chips;

/// How many diagnostics are kept for each rule. The rest are only counted.
pub(super) const KEPT_PER_RULE: usize = 1000;
/// How many further places a finding with one cause points at.
const REPEATS_SHOWN: usize = 2;

/// A rule, the chips on which HCCL rejects a table for the finding, and the chips on which the
/// finding is only a warning.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Class {
    pub rule: &'static str,
    pub refused_on: Chips,
    pub warning_on: Chips,
}

pub(super) struct RuleFinding {
    pub class: Class,
    pub span: Span,
    /// A key that the object at `span` lacks.
    pub missing: Option<&'static str>,
    pub message: String,
    pub help: String,
    pub related: Vec<(Span, String)>,
    /// The offset of each place that has this cause.
    pub places: Vec<u32>,
    pub is_fixable: bool,
}

/// What a finding says.
pub(super) struct FindingText {
    message: String,
    help: Option<String>,
    related: Option<(Span, String)>,
}

pub(super) fn words(message: impl Into<String>) -> FindingText {
    FindingText { message: message.into(), help: None, related: None }
}

impl<T: Into<String>> From<T> for FindingText {
    fn from(message: T) -> Self {
        words(message)
    }
}

impl FindingText {
    /// Replaces the rule's general fix.
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub fn see(self, place: impl Into<Span>, label: impl Into<String>) -> Self {
        Self { related: Some((place.into(), label.into())), ..self }
    }
}

impl From<Node<'_>> for Span {
    fn from(node: Node<'_>) -> Span {
        node.span()
    }
}

/// A part of the table that HCCL checks only on some chips or with some switch.
#[derive(Clone, Copy)]
pub(super) struct Condition {
    pub checked_on: Chips,
    /// A sentence that is added to the help of each finding.
    pub remark: &'static str,
}

#[derive(Default)]
pub(super) struct Findings {
    pub kept: Vec<RuleFinding>,
    pub counts: HashMap<Class, usize>,
    /// The fixes, by rule. They are gathered only for `fix`, since every value can have one.
    pub edits: Option<Vec<(&'static str, Edit)>>,
    /// The index of the finding that the input is past a limit. No other finding is then reported.
    pub limit: Option<usize>,
    /// Entries are known to be left out, so counts and gaps mean nothing.
    pub is_partial: bool,
    /// The entries so far of the lists under each key, for the limit on ranks.
    pub entries: HashMap<&'static str, usize>,
    /// For each kind of object and unknown key: a bit for each known key that it is nearest to.
    pub spellings: HashMap<u64, u32>,
    causes: HashMap<(Class, u64), usize>,
    scope: Option<Condition>,
}

pub(super) fn fingerprint(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

impl Findings {
    pub fn at(&mut self, rule: &'static Rule, place: impl Into<Span>) -> Draft<'_> {
        let refused_on = if rule.severity == Severity::Error { Chips::ALL } else { Chips::NONE };
        let class = Class { rule: rule.name, refused_on, warning_on: Chips::ALL };
        Draft {
            findings: self,
            cure: rule.cure,
            class,
            span: place.into(),
            missing: None,
            cause: None,
            edit: None,
        }
    }

    /// Runs `check`, whose findings are refusals only on the chips of `scope`.
    pub fn within<T>(&mut self, scope: Condition, check: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.scope.replace(scope);
        let result = check(self);
        self.scope = outer;
        result
    }

    /// Refuses the input as past one of our limits.
    pub fn past_limit(&mut self, rule: &'static Rule, place: impl Into<Span>, message: String) {
        if self.limit.is_none() {
            self.limit = Some(self.kept.len());
            let scope = self.scope.take();
            self.at(rule, place).say(|| message);
            self.scope = scope;
        }
    }
}

#[must_use = "a draft is dropped unless `say` is called"]
pub(super) struct Draft<'f> {
    findings: &'f mut Findings,
    cure: &'static str,
    class: Class,
    span: Span,
    missing: Option<&'static str>,
    cause: Option<u64>,
    edit: Option<Edit>,
}

impl Draft<'_> {
    /// HCCL rejects the table on these chips. On other chips the finding is a warning.
    pub fn refused_on(mut self, chips: Chips) -> Self {
        self.class.refused_on = chips;
        self
    }

    /// HCCL accepts the table on every chip.
    pub fn tolerated(self) -> Self {
        self.refused_on(Chips::NONE)
    }

    pub fn tolerated_if(self, condition: bool) -> Self {
        if condition { self.tolerated() } else { self }
    }

    /// The fault is a limit of these chips' hardware, and is not reported for other chips.
    pub fn limit_of(self, chips: Chips) -> Self {
        self.refused_on(chips).warning_on(Chips::NONE)
    }

    pub fn warning_on(mut self, chips: Chips) -> Self {
        self.class.warning_on = chips;
        self
    }

    pub fn missing(self, key: &'static str) -> Self {
        self.missing_if(true, key)
    }

    pub fn missing_if(self, condition: bool, key: &'static str) -> Self {
        Self { missing: condition.then_some(key), ..self }
    }

    /// Findings of one rule with an equal cause become one diagnostic.
    pub fn cause(self, cause: impl Hash) -> Self {
        Self { cause: Some(fingerprint(cause)), ..self }
    }

    pub fn fix(self, edit: impl Into<Option<Edit>>) -> Self {
        Self { edit: edit.into(), ..self }
    }

    /// Records the finding. `compose` is called only if the finding is kept.
    pub fn say<W: Into<FindingText>>(self, compose: impl FnOnce() -> W) {
        let Self { findings, cure, mut class, span, missing, cause, edit } = self;
        let scope = if class.refused_on.is_empty() { None } else { findings.scope };
        if let Some(scope) = scope {
            class.refused_on = class.refused_on & scope.checked_on;
        }
        let is_fixable = edit.is_some();
        if let Some((edits, edit)) = findings.edits.as_mut().zip(edit) {
            edits.push((class.rule, edit));
        }
        if let Some(&index) = cause.and_then(|cause| findings.causes.get(&(class, cause))) {
            let first = &mut findings.kept[index];
            first.places.push(span.start);
            first.is_fixable &= is_fixable;
            if first.places.len() - 1 <= REPEATS_SHOWN {
                first.related.push((span, "and here".to_owned()));
            }
            return;
        }
        let count = findings.counts.entry(class).or_default();
        *count += 1;
        if *count > KEPT_PER_RULE {
            return;
        }
        if let Some(cause) = cause {
            findings.causes.insert((class, cause), findings.kept.len());
        }
        let FindingText { message, help, related } = compose().into();
        let mut help = help.unwrap_or_else(|| cure.to_owned());
        if let Some(scope) = scope {
            help = format!("{}. {}", help.trim_end_matches('.'), scope.remark);
        }
        let related = related.into_iter().collect();
        findings.kept.push(RuleFinding {
            class,
            span,
            missing,
            message,
            help,
            related,
            places: vec![span.start],
            is_fixable,
        });
    }
}
