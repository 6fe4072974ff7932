//! Everything between strings: blanks, comments, punctuation and words.

use super::strings::is_quote;
use super::{BreakageKind, JsonReader, Step};
use crate::format::{SlipKind, Span};
use crate::text::ascii_twin;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Token {
    OpenObject,
    CloseObject,
    OpenArray,
    CloseArray,
    Comma,
    Colon,
    Quote,
    Ellipsis,
    Word,
    End,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Word {
    Key,
    Value,
}

#[inline]
fn punctuation(character: char) -> Option<Token> {
    Some(match character {
        '{' => Token::OpenObject,
        '}' => Token::CloseObject,
        '[' => Token::OpenArray,
        ']' => Token::CloseArray,
        ',' => Token::Comma,
        ':' => Token::Colon,
        '"' => Token::Quote,
        _ => return None,
    })
}

fn is_space(character: char) -> bool {
    character.is_whitespace()
        || matches!(character, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}')
}

fn starts_comment(text: &str) -> bool {
    matches!(text.as_bytes(), [b'#', ..] | [b'/', b'/' | b'*', ..])
}

/// Whether a word ends at `first`, the first character of `rest`.
fn ends_word(word: Word, first: char, rest: &str) -> bool {
    match punctuation(ascii_twin(first)) {
        // A value may be an IPv6 address, which has colons.
        Some(Token::Colon) => word == Word::Key,
        Some(_) => true,
        None => is_space(first) || is_quote(first) || starts_comment(rest),
    }
}

/// Whether `word` is a number by JSON's grammar.
pub(super) fn is_number(word: &str) -> bool {
    fn after_digits(text: &str) -> Option<&str> {
        Some(text.trim_start_matches(|c: char| c.is_ascii_digit()))
            .filter(|rest| rest.len() < text.len())
    }
    let unsigned = word.strip_prefix('-').unwrap_or(word);
    let mut rest = unsigned.strip_prefix('0').or_else(|| after_digits(unsigned));
    if let Some(fraction) = rest.and_then(|rest| rest.strip_prefix('.')) {
        rest = after_digits(fraction);
    }
    if let Some(exponent) = rest.and_then(|rest| rest.strip_prefix(['e', 'E'])) {
        rest = after_digits(exponent.strip_prefix(['+', '-']).unwrap_or(exponent));
    }
    rest == Some("")
}

impl JsonReader<'_> {
    /// Moves to the next token and says what it is.
    #[inline(always)]
    pub(super) fn peek(&mut self) -> Step<Token> {
        self.skip_blanks();
        match self.text.as_bytes().get(self.at).and_then(|byte| punctuation(char::from(*byte))) {
            Some(token) => Ok(token),
            None => self.peek_past_slips(),
        }
    }

    #[inline(always)]
    fn skip_blanks(&mut self) {
        let bytes = self.text.as_bytes();
        while let Some(b' ' | b'\n' | b'\r' | b'\t') = bytes.get(self.at) {
            self.at += 1;
            // Indentation is most of a table, so it is skipped eight bytes at a time.
            while let Some(chunk) = bytes[self.at..].first_chunk::<8>() {
                let spaces = (u64::from_le_bytes(*chunk) ^ u64::from_le_bytes([b' '; 8]))
                    .trailing_zeros()
                    / 8;
                self.at += spaces as usize;
                if spaces < 8 {
                    break;
                }
            }
        }
    }

    fn peek_past_slips(&mut self) -> Step<Token> {
        loop {
            self.skip_blanks();
            let rest = &self.text[self.at..];
            let Some(character) = self.character() else { return Ok(Token::End) };
            if character.is_ascii_alphanumeric() {
                return Ok(Token::Word);
            } else if starts_comment(rest) {
                self.take_comment()?;
            } else if is_space(character) {
                let span =
                    self.take_while(|c| is_space(c) && !matches!(c, ' ' | '\n' | '\r' | '\t'));
                self.slip(SlipKind::OddSpace, span);
            } else if is_quote(character) {
                return Ok(Token::Quote);
            } else if rest.starts_with("..") || rest.starts_with(['…', '⋯']) {
                return Ok(Token::Ellipsis);
            } else {
                return Ok(punctuation(ascii_twin(character)).unwrap_or(Token::Word));
            }
        }
    }

    fn take_comment(&mut self) -> Step {
        let rest = &self.text[self.at..];
        let length = match rest.strip_prefix("/*") {
            Some(body) => {
                body.find("*/").ok_or_else(|| self.broken_here(BreakageKind::OpenComment))? + 4
            }
            None => memchr::memchr2(b'\n', b'\r', rest.as_bytes()).unwrap_or(rest.len()),
        };
        self.slip(SlipKind::Comment, Span::new(self.at, self.at + length));
        self.at += length;
        Ok(())
    }

    /// Takes the bracket, comma or colon that `peek` found.
    #[inline(always)]
    pub(super) fn take_punctuation(&mut self) -> Span {
        let start = self.at;
        if self.text.as_bytes()[start].is_ascii() {
            self.at += 1;
        } else {
            self.at += self.character().map_or(0, char::len_utf8);
            self.slip(SlipKind::WidePunctuation, Span::new(start, self.at));
        }
        Span::new(start, self.at)
    }

    pub(super) fn take_ellipsis(&mut self) {
        let span = self.take_while(|c| matches!(c, '.' | '…' | '⋯'));
        self.slip(SlipKind::Ellipsis, span);
    }

    /// Takes a number, a literal or a bare word.
    pub(super) fn take_word(&mut self, word: Word) -> Span {
        let rest = &self.text[self.at..];
        let mut later = rest.char_indices().skip(1);
        let end =
            later.find(|(offset, c)| !c.is_ascii_digit() && ends_word(word, *c, &rest[*offset..]));
        self.advance(end.map_or(rest.len(), |(offset, _)| offset))
    }

    fn take_while(&mut self, test: impl Fn(char) -> bool) -> Span {
        let rest = &self.text[self.at..];
        self.advance(rest.len() - rest.trim_start_matches(test).len())
    }

    fn advance(&mut self, length: usize) -> Span {
        self.at += length;
        Span::new(self.at - length, self.at)
    }
}
