//! Slips: syntax mistakes after which the reader can continue, and the edit that fixes each.

use super::escapes::unescape;
use super::raw::Span;
use crate::table::parse_address;
use crate::text::ascii_twins;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum SlipKind {
    ByteOrderMark,
    Comment,
    /// A comma before a closing bracket, after an opening one or after another comma.
    StrayComma,
    MissingComma,
    /// A string between curly, full-width or single quotes.
    Quotes,
    /// A tab or another control character that stands in a string unescaped.
    RawControl,
    WidePunctuation,
    OddSpace,
    BareKey,
    BareValue,
    /// `...` in place of entries.
    Ellipsis,
    TrailingData,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Slip {
    pub kind: SlipKind,
    pub span: Span,
}

/// A replacement of some bytes of a document's text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Edit {
    pub span: Span,
    pub text: String,
}

impl Edit {
    pub fn replace(span: Span, text: impl Into<String>) -> Self {
        Self { span, text: text.into() }
    }

    /// Puts `value` in the span's place as a JSON string.
    pub fn string(span: Span, value: &str) -> Self {
        Self::replace(span, serde_json::Value::from(value).to_string())
    }

    pub fn insert(offset: u32, text: impl Into<String>) -> Self {
        Self::replace(Span { start: offset, end: offset }, text)
    }
}

impl Slip {
    /// The one right edit, if there is one.
    pub fn edit(self, text: &str) -> Option<Edit> {
        let source = &text[self.span.range()];
        let edit = match self.kind {
            SlipKind::ByteOrderMark | SlipKind::StrayComma => Edit::replace(self.span, ""),
            SlipKind::Comment => Edit::replace(with_padding(self.span, text), ""),
            SlipKind::MissingComma => Edit::insert(self.span.start, ","),
            SlipKind::Quotes | SlipKind::RawControl => Edit::string(self.span, &unescape(source)),
            SlipKind::WidePunctuation => Edit::replace(self.span, ascii_twins(source)),
            SlipKind::OddSpace => {
                Edit::replace(self.span, " ".repeat(source.matches(char::is_whitespace).count()))
            }
            SlipKind::BareKey => Edit::string(self.span, source),
            // Quotes around any other word would turn a placeholder into a value.
            SlipKind::BareValue if is_real_value(source) => Edit::string(self.span, source),
            SlipKind::TrailingData if is_only_comments(source) => {
                Edit::replace(with_padding(self.span, text), "")
            }
            SlipKind::BareValue | SlipKind::Ellipsis | SlipKind::TrailingData => return None,
        };
        Some(edit)
    }
}

fn is_real_value(word: &str) -> bool {
    word == "completed"
        || word.bytes().all(|byte| byte.is_ascii_digit())
        || parse_address(word).is_some()
}

/// Whether text after the table is just comments and leftover punctuation, so that nothing is lost
/// with it.
fn is_only_comments(mut text: &str) -> bool {
    loop {
        text = text.trim_start_matches(|c: char| {
            c.is_whitespace() || ",;，；\0\u{1a}\u{200b}\u{feff}".contains(c)
        });
        let closer = match text.as_bytes() {
            [] => return true,
            [b'#', ..] | [b'/', b'/', ..] => "\n",
            [b'/', b'*', ..] => "*/",
            _ => return false,
        };
        text = text.split_once(closer).map_or("", |(_, rest)| rest);
    }
}

/// Widens a span over the blanks before it, and over its line if it is alone there.
fn with_padding(span: Span, text: &str) -> Span {
    let before = text[..span.start as usize].trim_end_matches([' ', '\t']);
    let after = text[span.end as usize..].trim_start_matches([' ', '\t']);
    let starts_line = before.is_empty() || before.ends_with('\n');
    let next_line = after.strip_prefix("\r\n").or_else(|| after.strip_prefix('\n'));
    match (starts_line, next_line) {
        (true, Some(rest)) => Span::new(before.len(), text.len() - rest.len()),
        (true, None) => Span::new(span.start as usize, text.len() - after.len()),
        (false, _) => Span::new(before.len(), span.end as usize),
    }
}
