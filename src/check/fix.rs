//! Fixes each mistake that has only one possible fix, by editing the user's own text.

use std::collections::BTreeMap;

use super::fields::is_about_keys;
use super::findings::Findings;
use super::rules::servers::{PADDED_ID, trim_ids};
use super::rules::syntax::JSON_SYNTAX;
use super::{Purpose, Report, ValidateOptions, inspect};
use crate::format::{Document, Edit};

/// Fixing one mistake can uncover another, such as a number in quotes that is also a wrong count.
const MAX_ROUNDS: usize = 16;

/// A table after [`fix()`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Fixed {
    /// The new table, in UTF-8. Save its [`text`](Document::text).
    pub document: Document,
    /// The number of edits made for each rule.
    pub edits: BTreeMap<&'static str, usize>,
}

/// Fixes the mistakes that have only one possible fix. The layout and any unknown keys stay as they
/// are. This function never guesses an address, a rank or an encoding, and never changes the
/// meaning of a valid table.
///
/// Returns `None` if nothing can be fixed. Also returns `None` if the result would contain U+FFFD,
/// which marks text that could not be decoded.
///
/// ```
/// use ranktable::{Document, ValidateOptions, fix};
///
/// let document = Document::parse(
///     r#"{"status": "completed", "version": "1.0", "server_list": [
///         {"server_id": "node-0", "device": [{"device_id": 0, "rank_id": "0"},]}]}"#,
/// );
/// let fixed = fix(&document, &ValidateOptions::default()).unwrap();
/// assert!(fixed.document.text().contains(r#"[{"device_id": "0", "rank_id": "0"}]"#));
/// ```
pub fn fix(document: &Document, options: &ValidateOptions) -> Option<Fixed> {
    document.root()?;
    let mut edits = BTreeMap::new();
    let mut mended = None;
    if document.is_utf16() {
        edits.insert(JSON_SYNTAX.name, 1);
        mended = Some(Document::of_text(document.text().to_owned()));
    }
    for _ in 0..MAX_ROUNDS {
        let current = mended.as_ref().unwrap_or(document);
        let found = edits_for(current, options)?;
        if found.is_empty() {
            break;
        }
        mended = Some(Document::of_text(apply(current.text(), found, &mut edits)));
    }
    let document = mended?;
    if document.root().is_none() || document.text().contains(char::REPLACEMENT_CHARACTER) {
        return None;
    }
    Some(Fixed { document, edits })
}

/// The edits that the rules offer, or `None` if the document cannot be read to its end.
fn edits_for(document: &Document, options: &ValidateOptions) -> Option<Vec<(&'static str, Edit)>> {
    let mut findings = Findings::default();
    findings.edits = Some(Vec::new());
    let reading = inspect(document, options, Purpose::AsItIs, &mut findings);
    if findings.limit.is_some() || document.root().is_none() {
        return None;
    }
    let mut edits = findings.edits.take()?;
    let is_valid = Report::new(document, options, &reading, findings).is_valid();
    edits.retain(|(rule, _)| !(options.allows(rule) || (is_valid && is_about_keys(rule))));
    if edits.iter().any(|(rule, _)| *rule == PADDED_ID.name) {
        edits.retain(|(rule, _)| *rule != PADDED_ID.name);
        edits.extend(trim_ids(document).map(|edit| (PADDED_ID.name, edit)));
    }
    Some(edits)
}

/// Applies the edits and counts them. An edit that overlaps an earlier edit waits for the next
/// round.
fn apply(
    text: &str,
    mut edits: Vec<(&'static str, Edit)>,
    tally: &mut BTreeMap<&'static str, usize>,
) -> String {
    edits.sort_by_key(|(_, edit)| edit.span);
    let mut mended = String::with_capacity(text.len());
    let mut copied = 0;
    for (rule, edit) in edits {
        let range = edit.span.range();
        if range.start >= copied {
            mended.extend([&text[copied..range.start], &edit.text]);
            copied = range.end;
            *tally.entry(rule).or_default() += 1;
        }
    }
    mended + &text[copied..]
}
