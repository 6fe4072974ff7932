//! The log lines by which a fault is known. A signature has its patterns, meaning and fix.

mod causes;
mod others;

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use crate::event::{FaultKind, Specificity};

pub(crate) struct Signature {
    /// A name in capitals or digits is one of CANN's codes, and is itself a pattern.
    pub name: &'static str,
    /// `None` if the line says nothing by itself. Then only `explain` uses the signature.
    pub kind: Option<FaultKind>,
    pub specificity: Specificity,
    /// A matching line has the code, or one of these phrases.
    pub phrases: &'static [&'static str],
    /// A matching line also has one of these words, unless the list is empty.
    pub with: &'static [&'static str],
    /// A matching line has none of these words.
    pub unless: &'static [&'static str],
    pub meaning: &'static str,
    /// `why` and `cure` are set only where they say more than the texts of the kind.
    why: Option<&'static str>,
    cure: Option<&'static str>,
    /// A line that matches. A test checks that this signature is found in it.
    pub example: &'static str,
}

/// The values of the fields that a signature does not set.
const DEFAULTS: Signature = Signature {
    name: "",
    kind: None,
    specificity: Specificity::Precise,
    phrases: &[],
    with: &[],
    unless: &[],
    meaning: "",
    why: None,
    cure: None,
    example: "",
};

/// A pid or a count may have the digits of a code, so a number counts only after these words.
const BEFORE_NUMBERS: [&str; 6] = ["code is", "code", "result", "ret", "failed", "error"];

struct Index {
    searcher: AhoCorasick,
    /// For each of the searcher's patterns, its signature and that signature's position.
    signatures: Vec<(usize, &'static Signature)>,
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let mut patterns = Vec::new();
    let mut signatures = Vec::new();
    for (position, signature) in Signature::searched().enumerate() {
        for pattern in signature.patterns() {
            patterns.push(pattern);
            signatures.push((position, signature));
        }
    }
    Index { searcher: searcher(patterns, AhoCorasickKind::ContiguousNFA), signatures }
});

pub(super) fn searcher<'a>(
    patterns: impl IntoIterator<Item = &'a str>,
    kind: AhoCorasickKind,
) -> AhoCorasick {
    let built = AhoCorasick::builder().kind(Some(kind)).build(patterns);
    built.expect("a few hundred short patterns are within its limits")
}

impl Signature {
    const fn of(kind: FaultKind) -> Self {
        Self { kind: Some(kind), ..DEFAULTS }
    }

    /// All signatures. If two match a line, the earlier wins.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        causes::CAUSES.iter().chain(others::VICTIMS).chain(others::VAGUE)
    }

    /// The signatures that logs are searched for.
    pub(super) fn searched() -> impl Iterator<Item = &'static Self> {
        Self::all().filter(|signature| signature.kind.is_some())
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::all().find(|signature| signature.name == name)
    }

    /// The best signature that matches the line, and where the match starts.
    pub(super) fn find(line: &str) -> Option<(&'static Self, usize)> {
        let hits = INDEX.searcher.find_overlapping_iter(line).filter_map(|hit| {
            let (position, signature) = INDEX.signatures[hit.pattern()];
            let is_code = line[hit.range()] == *signature.name;
            let stands_alone = !is_code || is_code_at(line, hit.start(), hit.end());
            (stands_alone && signature.fits(line)).then_some((position, signature, hit.start()))
        });
        let (_, signature, start) = hits.min_by_key(|(position, ..)| *position)?;
        Some((signature, start))
    }

    pub(super) fn patterns(&'static self) -> impl Iterator<Item = &'static str> {
        let code = self.is_code().then_some(self.name);
        code.into_iter().chain(self.phrases.iter().copied())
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

/// Whether `line[start..end]` is an error code, and not a part of a longer word or another number.
fn is_code_at(line: &str, start: usize, end: usize) -> bool {
    let before = &line[..start];
    if line[end..].starts_with(|next: char| next.is_ascii_alphanumeric()) {
        return false;
    }
    if !line[start..end].starts_with(|first: char| first.is_ascii_digit()) {
        // MindSpore's "Ascend Error Message:" may stand right before the code.
        return !before.ends_with(|last: char| last.is_ascii_alphanumeric());
    }
    let before = before.trim_end_matches([' ', ':', '=', '[', '(']).as_bytes();
    BEFORE_NUMBERS.iter().any(|word| {
        let from = before.len().saturating_sub(word.len());
        before[from..].eq_ignore_ascii_case(word.as_bytes())
    })
}
