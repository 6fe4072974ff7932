//! The lines by which a fault is known. Each has its pattern, meaning and cure in one place.

mod causes;
mod others;

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use crate::event::{FaultKind, Specificity};

pub(crate) struct Signature {
    /// A name in capitals or digits is one of CANN's codes, and is itself a pattern.
    pub name: &'static str,
    /// With none, the line tells nothing by itself, and only `explain` knows it.
    pub kind: Option<FaultKind>,
    pub voice: Specificity,
    /// A line matches if it has the code or one of these,
    pub phrases: &'static [&'static str],
    /// and one of these, if there are any,
    pub with: &'static [&'static str],
    /// and none of these.
    pub unless: &'static [&'static str],
    pub meaning: &'static str,
    /// Where they say more than those of its kind.
    why: Option<&'static str>,
    cure: Option<&'static str>,
    /// A test holds it to this signature.
    pub example: &'static str,
}

/// What a signature leaves unsaid.
const PLAIN: Signature = Signature {
    name: "",
    kind: None,
    voice: Specificity::Precise,
    phrases: &[],
    with: &[],
    unless: &[],
    meaning: "",
    why: None,
    cure: None,
    example: "",
};

/// A pid or a count may have the digits of a code, so a number counts only after one of these.
const BEFORE_NUMBERS: [&str; 6] = ["code is", "code", "result", "ret", "failed", "error"];

struct Index {
    searcher: AhoCorasick,
    /// For each of the searcher's patterns, its signature's position.
    owners: Vec<(usize, &'static Signature)>,
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let mut patterns = Vec::new();
    let mut owners = Vec::new();
    for (position, signature) in Signature::all().enumerate() {
        for pattern in signature.patterns() {
            patterns.push(pattern);
            owners.push((position, signature));
        }
    }
    Index { searcher: searcher(patterns, AhoCorasickKind::ContiguousNFA), owners }
});

pub(super) fn searcher<'a>(
    patterns: impl IntoIterator<Item = &'a str>,
    kind: AhoCorasickKind,
) -> AhoCorasick {
    let built = AhoCorasick::builder().kind(Some(kind)).build(patterns);
    built.expect("a few hundred short patterns are within its limits")
}

impl Signature {
    /// Of two that match a line, the earlier wins.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        causes::CAUSES.iter().chain(others::VICTIMS).chain(others::VAGUE)
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::all().find(|signature| signature.name == name)
    }

    /// The best that matches, and where.
    pub(super) fn find(line: &str) -> Option<(&'static Self, usize)> {
        let hits = INDEX.searcher.find_overlapping_iter(line).filter_map(|hit| {
            let (position, signature) = INDEX.owners[hit.pattern()];
            let is_code = line[hit.range()] == *signature.name;
            let stands_alone = !is_code || is_code_at(line, hit.start(), hit.end());
            (stands_alone && signature.fits(line)).then_some((position, signature, hit.start()))
        });
        let (_, signature, start) = hits.min_by_key(|(position, ..)| *position)?;
        Some((signature, start))
    }

    pub(super) fn patterns(&'static self) -> impl Iterator<Item = &'static str> {
        let code = self.is_code().then_some(self.name);
        code.into_iter().chain(self.phrases.iter().copied()).filter(|_| self.kind.is_some())
    }

    pub fn is_code(&self) -> bool {
        !self.name.contains(|character: char| character.is_ascii_lowercase())
    }

    pub fn why(&self) -> &'static str {
        self.why.unwrap_or(self.kind.unwrap_or(FaultKind::Undecided).description().meaning)
    }

    pub fn cure(&self) -> &'static str {
        self.cure.unwrap_or(self.kind.unwrap_or(FaultKind::Undecided).description().cure)
    }

    fn fits(&self, line: &str) -> bool {
        let has = |word: &&str| line.contains(word);
        (self.with.is_empty() || self.with.iter().any(has)) && !self.unless.iter().any(has)
    }
}

fn is_code_at(line: &str, start: usize, end: usize) -> bool {
    let (before, code, after) = (&line[..start], &line[start..end], &line[end..]);
    if after.starts_with(|next: char| next.is_ascii_alphanumeric()) {
        return false;
    }
    if !code.starts_with(|first: char| first.is_ascii_digit()) {
        // MindSpore's "Ascend Error Message:" may stand right before it.
        return !before.ends_with(|last: char| last.is_ascii_alphanumeric());
    }
    let before = before.trim_end_matches([' ', ':', '=', '[', '(']).as_bytes();
    BEFORE_NUMBERS.iter().any(|word| {
        let from = before.len().saturating_sub(word.len());
        before[from..].eq_ignore_ascii_case(word.as_bytes())
    })
}
