//! Strings, between whatever quotes an editor or an input method put there.

use super::{BreakageKind, JsonReader, Step};
use crate::format::escapes::escape;
use crate::format::{Kind, SlipKind, Span};
use crate::text::ascii_twin;

fn is_double_quote(character: char) -> bool {
    matches!(character, '"' | '“' | '”' | '„' | '＂')
}

fn is_single_quote(character: char) -> bool {
    matches!(character, '\'' | '‘' | '’')
}

pub(super) fn is_quote(character: char) -> bool {
    is_double_quote(character) || is_single_quote(character)
}

/// Whether a string could end before `rest`. In valid JSON that is true after every string.
fn may_follow_string(rest: &str) -> bool {
    let next = rest.trim_start_matches([' ', '\t']).chars().next();
    next.is_none_or(|c| {
        c.is_whitespace() || matches!(ascii_twin(c), ',' | ':' | '}' | ']' | '/' | '#')
    })
}

/// The length up to the first quote, backslash, control character or byte outside ASCII. Eight
/// bytes are tested at once, so the last few bytes of the text give `None`.
#[inline(always)]
fn plain_length(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    for (index, chunk) in bytes.as_chunks::<8>().0.iter().enumerate() {
        let word = u64::from_le_bytes(*chunk);
        // Each test sets the high bit of the first byte that matches.
        let equal = |byte: u8| (word ^ (ONES * u64::from(byte))).wrapping_sub(ONES);
        let below_space = word.wrapping_sub(ONES * 0x20);
        let stops = (equal(b'"') | equal(b'\\') | below_space | word) & (ONES * 0x80);
        if stops != 0 {
            return Some(index * 8 + stops.trailing_zeros() as usize / 8);
        }
    }
    None
}

impl JsonReader<'_> {
    #[inline(always)]
    pub(super) fn string(&mut self) -> Step {
        let start = self.at;
        if let [b'"', body @ ..] = &self.text.as_bytes()[start..]
            && let Some(length) = plain_length(body)
            && body[length] == b'"'
        {
            self.at = start + length + 2;
            self.push(Kind::String, Span::new(start, self.at), true);
            return Ok(());
        }
        self.uncommon_string()
    }

    /// A string with escapes, text outside ASCII, or the wrong quotes.
    fn uncommon_string(&mut self) -> Step {
        let start = self.at;
        let opener = self.character().unwrap_or('"');
        let is_closer = if is_single_quote(opener) { is_single_quote } else { is_double_quote };
        let mut has_escape = false;
        let mut has_control = false;
        // A curly quote after a straight one is text, unless the string makes no sense otherwise.
        let mut curly_end = None;
        self.at += opener.len_utf8();
        let end = loop {
            let character = self.character();
            let after = self.at + character.map_or(0, char::len_utf8);
            match character {
                None => break curly_end.ok_or_else(|| self.truncated())?,
                Some('\n' | '\r') => {
                    break curly_end.ok_or_else(|| {
                        self.broken(BreakageKind::OpenString, Span::new(start, self.at))
                    })?;
                }
                Some('\\') => {
                    let bad = || self.broken_here(BreakageKind::BadEscape);
                    let (_, length) = escape(&self.text[after..]).ok_or_else(bad)?;
                    has_escape = true;
                    self.at = after + length;
                    continue;
                }
                Some('"') if opener == '"' => {
                    if may_follow_string(&self.text[after..]) {
                        break after;
                    }
                    break curly_end.unwrap_or(after);
                }
                Some(quote) if is_closer(quote) && opener != '"' => break after,
                Some(quote) if is_closer(quote) => {
                    if curly_end.is_none() && may_follow_string(&self.text[after..]) {
                        curly_end = Some(after);
                    }
                }
                Some(other) => has_control |= other < ' ',
            }
            self.at = after;
        };
        self.at = end;
        let span = Span::new(start, end);
        let is_straight = opener == '"' && self.text[..end].ends_with('"');
        if !is_straight {
            self.slip(SlipKind::Quotes, span);
        } else if has_control {
            self.slip(SlipKind::RawControl, span);
        }
        self.push(Kind::String, span, is_straight && !has_escape);
        Ok(())
    }
}
