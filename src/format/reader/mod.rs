//! The one JSON parser. It continues after the common syntax mistakes, called slips, so that a
//! single run can also show the later errors. It stops only where it would have to guess the
//! meaning.

mod strings;
#[cfg(test)]
mod tests;
mod tokens;

use tokens::{Token, Word};

use super::raw::{Kind, RawNode, Span};
use super::slip::{Slip, SlipKind};

const MAX_VALUES: usize = 1 << 24;
/// The bytes of text for each node in an indented table.
const USUAL_NODE_BYTES: usize = 19;
const MAX_DEPTH: usize = 64;
/// Bounds the memory that a file of nothing but slips can take. `--fix` takes the rest in its next
/// round.
const MAX_SLIPS: usize = 1 << 22;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum InputLimit {
    Size,
    Values,
    Depth,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum BreakageKind {
    Empty,
    NotJson,
    Truncated,
    Expected(&'static str),
    OpenString,
    OpenComment,
    BadEscape,
    HugeNumber,
    Limit(InputLimit),
}

/// The place where reading had to stop.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Breakage {
    pub kind: BreakageKind,
    pub span: Span,
    /// The innermost bracket that was open.
    pub opener: Option<Span>,
}

pub(super) struct Parsed {
    /// The list is empty after a breakage.
    pub nodes: Vec<RawNode>,
    pub slips: Vec<Slip>,
    pub breakage: Option<Breakage>,
}

pub(super) fn read(text: &str) -> Parsed {
    let nodes = Vec::with_capacity(text.len() / USUAL_NODE_BYTES);
    let mut reader = JsonReader { text, at: 0, nodes, slips: Vec::new(), slip_kinds: 0, values: 0 };
    let breakage = reader.document().err();
    let nodes = if breakage.is_some() { Vec::new() } else { reader.nodes };
    Parsed { nodes, slips: reader.slips, breakage }
}

type Step<T = ()> = Result<T, Breakage>;

struct JsonReader<'t> {
    text: &'t str,
    at: usize,
    nodes: Vec<RawNode>,
    slips: Vec<Slip>,
    /// A bit for each kind of slip seen, so that the first of a kind is kept even past the cap.
    slip_kinds: u32,
    values: usize,
}

/// What came last inside a list or an object.
#[derive(Clone, Copy)]
enum Last {
    Opener,
    Entry { end: usize },
    Comma(Span),
    Ellipsis,
}

impl JsonReader<'_> {
    fn document(&mut self) -> Step {
        if self.text.starts_with('\u{feff}') {
            self.at = '\u{feff}'.len_utf8();
            self.slip(SlipKind::ByteOrderMark, Span::new(0, self.at));
        }
        match self.peek()? {
            Token::End => return Err(self.broken(BreakageKind::Empty, Span::new(0, 0))),
            token => self.value(token, 0)?,
        }
        let root = self.nodes[0];
        if root.kind() == Kind::Bare {
            return Err(
                self.broken(BreakageKind::NotJson, Span { start: root.start, end: root.end() })
            );
        }
        let blank = [' ', '\t', '\r', '\n'];
        let rest = self.text[self.at..].trim_start_matches(blank);
        if !rest.is_empty() {
            let start = self.text.len() - rest.len();
            self.slip(
                SlipKind::TrailingData,
                Span::new(start, start + rest.trim_end_matches(blank).len()),
            );
        }
        Ok(())
    }

    #[inline(always)]
    fn value(&mut self, token: Token, depth: usize) -> Step {
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(self.broken_here(BreakageKind::Limit(InputLimit::Values)));
        }
        match token {
            Token::Quote => self.string(),
            Token::OpenObject => self.container(Kind::Object, depth + 1),
            Token::OpenArray => self.container(Kind::Array, depth + 1),
            Token::Word | Token::Ellipsis => self.word(),
            _ => Err(self.no_value(depth)),
        }
    }

    fn container(&mut self, kind: Kind, depth: usize) -> Step {
        if depth > MAX_DEPTH {
            return Err(self.broken_here(BreakageKind::Limit(InputLimit::Depth)));
        }
        let index = self.nodes.len();
        let opener = self.take_punctuation();
        self.push(kind, opener, false);
        self.entries(kind, depth).map_err(|breakage| Breakage {
            opener: breakage.opener.or(Some(opener)),
            ..breakage
        })?;
        self.nodes[index] = RawNode::container(opener.start, kind, self.nodes.len() - 1 - index);
        Ok(())
    }

    #[inline]
    fn entries(&mut self, kind: Kind, depth: usize) -> Step {
        let (closer, separators) = match kind {
            Kind::Object => (Token::CloseObject, "`,` or `}`"),
            _ => (Token::CloseArray, "`,` or `]`"),
        };
        let mut last = Last::Opener;
        loop {
            let token = self.peek()?;
            if token == closer {
                if let Last::Comma(span) = last {
                    self.slip(SlipKind::StrayComma, span);
                }
                let bracket = self.take_punctuation();
                self.push(Kind::Null, bracket, false);
                return Ok(());
            }
            last = match (token, last) {
                (Token::Comma, Last::Entry { .. }) => Last::Comma(self.take_punctuation()),
                (Token::Comma, _) => {
                    let span = self.take_punctuation();
                    if !matches!(last, Last::Ellipsis) {
                        self.slip(SlipKind::StrayComma, span);
                    }
                    last
                }
                (Token::Ellipsis, _) => {
                    self.take_ellipsis();
                    Last::Ellipsis
                }
                (Token::CloseObject | Token::CloseArray | Token::Colon | Token::End, _) => {
                    return Err(self.expected(separators));
                }
                _ => {
                    if let Last::Entry { end } = last {
                        // A word right after a value is more likely a broken string than a new
                        // entry.
                        if token == Token::Word && !self.text[end..self.at].contains('\n') {
                            return Err(self.expected(separators));
                        }
                        self.slip(SlipKind::MissingComma, Span::new(end, end));
                    }
                    match kind {
                        Kind::Object => self.member(token, depth)?,
                        _ => self.value(token, depth)?,
                    }
                    Last::Entry { end: self.at }
                }
            };
        }
    }

    #[inline]
    fn member(&mut self, token: Token, depth: usize) -> Step {
        match token {
            Token::Quote => self.string()?,
            Token::Word => {
                let span = self.take_word(Word::Key);
                self.slip(SlipKind::BareKey, span);
                self.push(Kind::Bare, span, false);
            }
            _ => return Err(self.expected("a key or `}`")),
        }
        if self.text.as_bytes()[self.at..].starts_with(b": \"") && self.values < MAX_VALUES {
            // Nearly every member goes on like this.
            self.at += 2;
            self.values += 1;
            return self.string();
        }
        if self.peek()? != Token::Colon {
            return Err(self.expected("`:` after the key"));
        }
        self.take_punctuation();
        let token = self.peek()?;
        self.value(token, depth)
    }

    fn word(&mut self) -> Step {
        let span = self.take_word(Word::Value);
        let kind = match &self.text[span.range()] {
            "null" => Kind::Null,
            "true" | "false" => Kind::Bool,
            word if tokens::is_number(word) => {
                let may_overflow = word.len() > 300 || word.contains(['e', 'E']);
                if may_overflow && !word.parse::<f64>().is_ok_and(f64::is_finite) {
                    return Err(self.broken(BreakageKind::HugeNumber, span));
                }
                Kind::Number
            }
            _ => {
                self.slip(SlipKind::BareValue, span);
                Kind::Bare
            }
        };
        self.push(kind, span, false);
        Ok(())
    }

    #[inline]
    fn push(&mut self, kind: Kind, span: Span, is_plain: bool) {
        self.nodes.push(RawNode::scalar(span, kind, is_plain));
    }

    #[cold]
    fn slip(&mut self, kind: SlipKind, span: Span) {
        let bit = 1 << kind as u32;
        if self.slips.len() < MAX_SLIPS || self.slip_kinds & bit == 0 {
            self.slips.push(Slip { kind, span });
        }
        self.slip_kinds |= bit;
    }

    #[cold]
    fn expected(&self, what: &'static str) -> Breakage {
        if self.at < self.text.len() {
            self.broken_here(BreakageKind::Expected(what))
        } else {
            self.truncated()
        }
    }

    #[cold]
    fn no_value(&self, depth: usize) -> Breakage {
        if depth == 0 { self.broken_here(BreakageKind::NotJson) } else { self.expected("a value") }
    }

    #[cold]
    fn truncated(&self) -> Breakage {
        let end = self.text.trim_end().len();
        self.broken(BreakageKind::Truncated, Span::new(end, end))
    }

    #[cold]
    fn broken_here(&self, kind: BreakageKind) -> Breakage {
        self.broken(kind, Span::new(self.at, self.at + self.character().map_or(0, char::len_utf8)))
    }

    #[cold]
    fn broken(&self, kind: BreakageKind, span: Span) -> Breakage {
        Breakage { kind, span, opener: None }
    }

    fn character(&self) -> Option<char> {
        self.text[self.at..].chars().next()
    }
}
