//! Text to and from people: counts and id ranges, typed lists and host names, and others' text made
//! safe to print.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt::{Display, Write};
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use itertools::Itertools;

const QUOTE_LIMIT: usize = 64;
const MAX_IDS: usize = 1 << 20;
pub(crate) const MAX_HOST_NAME: usize = 253;

/// The fix for a file with text that cannot be decoded.
pub(crate) const SAVE_AS_UTF8: &str = "save the file as UTF-8 (in Excel, as \"CSV UTF-8\"; for a GBK \
    file, use `iconv -f GBK -t UTF-8`), and retype any text that stays garbled";

/// `1 server`, `2 servers`, `2 addresses`.
pub(crate) fn count(amount: usize, noun: &str) -> String {
    if amount == 1 {
        return format!("1 {noun}");
    }
    let plural = if noun.ends_with('s') { "es" } else { "s" };
    format!("{amount} {noun}{plural}")
}

/// `0-3, 8, 10-11`, sorted, and cut short after a dozen runs.
pub(crate) fn ranges(ids: impl IntoIterator<Item = impl Into<u32>>) -> String {
    let ids: Vec<u32> = ids.into_iter().map(Into::into).sorted_unstable().dedup().collect();
    let runs = ids.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    list(runs, 12)
}

/// The ASCII character that a Chinese input method's character stands for, else the character
/// itself.
pub(crate) fn ascii_twin(character: char) -> char {
    match character {
        '、' => ',',
        '。' => '.',
        '【' => '[',
        '】' => ']',
        '\u{ff01}'..='\u{ff5e}' => char::from((character as u32 - 0xfee0) as u8),
        _ => character,
    }
}

/// `text` with each character replaced by its [`ascii_twin`].
pub(crate) fn ascii_twins(text: &str) -> String {
    text.chars().map(ascii_twin).collect()
}

/// `4` or `08-11`: the first and the last number, and the width to pad to.
pub(crate) fn parse_range(range: &str) -> Option<(u32, u32, usize)> {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let width = first.len();
    let first = parse_id(first.trim())?;
    let last = parse_id(last.trim())?;
    (first <= last).then_some((first, last, width))
}

fn parse_id(text: &str) -> Option<u32> {
    if text.len() > 10 || text.starts_with('+') { None } else { text.parse().ok() }
}

/// The number at the start of `text`, as C's `strtol` family finds it.
pub(crate) fn leading_integer(text: &str) -> Option<i64> {
    let signed = text.trim_start_matches([' ', '\t', '\n', '\x0b', '\x0c', '\r']);
    let unsigned = signed.strip_prefix(['+', '-']).unwrap_or(signed);
    let rest = unsigned.trim_start_matches(|c: char| c.is_ascii_digit());
    signed[..signed.len() - rest.len()].parse().ok()
}

/// Reads `0,1,4-7`, in the order given.
pub(crate) fn parse_ranges(list: &str) -> Result<Vec<u32>, String> {
    let mut ids = Vec::new();
    for range in ascii_twins(list).split(',') {
        let (first, last, _) = parse_range(range).ok_or_else(|| {
            format!("{} is not an id or a range; write a list such as 0,1,4-7", quoted(range))
        })?;
        if ids.len() + (last - first) as usize >= MAX_IDS {
            return Err(format!("the list has more ids than the limit of {MAX_IDS}"));
        }
        ids.extend(first..=last);
    }
    match ids.iter().duplicates().next() {
        Some(id) => Err(format!("{id} is given twice")),
        None => Ok(ids),
    }
}

/// `rank 3`, `ranks 0-7`.
pub(crate) fn numbered(noun: &str, ids: impl IntoIterator<Item = impl Into<u32>>) -> String {
    let ids: Vec<u32> = ids.into_iter().map(Into::into).collect();
    let plural = if ids.len() == 1 { "" } else { "s" };
    format!("{noun}{plural} {}", ranges(ids))
}

/// The first `limit` items joined by commas, then how many are left out.
pub(crate) fn list(items: impl IntoIterator<Item = impl Display>, limit: usize) -> String {
    let mut items = items.into_iter();
    let mut text = items.by_ref().take(limit).join(", ");
    if let rest @ 1.. = items.count() {
        let _ = write!(text, " and {rest} more");
    }
    text
}

/// Whether a character could move the cursor, reorder a line or hide from the reader.
pub(crate) fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{a0}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202f}' | '\u{2060}'..='\u{2069}' | '\u{feff}'
        )
}

/// Whether a character shows that its file was not UTF-8. Decoding puts U+FFFD in place of bad
/// bytes, and UTF-16 with no byte order mark is full of zero bytes.
pub(crate) fn is_garbled(character: char) -> bool {
    matches!(character, char::REPLACEMENT_CHARACTER | '\0')
}

/// The cause and the fix, if `text` has a garbled character. The words follow the name of the text.
pub(crate) fn garbled_fault(text: &str) -> Option<String> {
    let cause = match text.chars().find(|character| is_garbled(*character))? {
        '\0' => "has a zero byte, as text in UTF-16 or UTF-32 does",
        _ => "has text that could not be read as UTF-8",
    };
    Some(format!("{cause}; {SAVE_AS_UTF8}"))
}

/// As [`garbled_fault`], for a whole file. The words begin with the number of the line.
pub(crate) fn garbled_line(text: &str) -> Option<String> {
    let (index, line) = text.lines().find_position(|line| line.contains(is_garbled))?;
    Some(format!("line {} {}", index + 1, garbled_fault(line)?))
}

/// `text` with its unprintable characters written as escapes.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::new();
    for character in text.chars() {
        if is_unprintable(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    Cow::Owned(safe)
}

/// A path made printable.
pub(crate) fn shown(path: impl AsRef<Path>) -> String {
    printable(&path.as_ref().to_string_lossy()).into_owned()
}

/// A word of a command that is shown to the user, quoted if a shell needs that.
pub(crate) fn shell_word(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref().to_string_lossy();
    let is_plain =
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-+=./:,@%".contains(c));
    let word = printable(&word);
    if is_plain { word.into_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// `0.3s`, `42s`, `4m12s`, `3h05m`, `6d02h`.
pub(crate) fn span(duration: Duration) -> String {
    match duration.as_secs() {
        ..10 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86400, seconds / 3600 % 24),
    }
}

/// `text` made printable and short.
pub(crate) fn brief(text: &str) -> String {
    match text.char_indices().nth(QUOTE_LIMIT) {
        Some((end, _)) => format!("{}...", printable(&text[..end])),
        None => printable(text).into_owned(),
    }
}

/// `text` made printable and short, between quotes.
pub(crate) fn quoted(text: &str) -> String {
    format!("\"{}\"", brief(text))
}

/// Whether text could be a host's name, and so can be neither an option nor shell code. A
/// mistyped address is not a name.
pub(crate) fn is_host_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_'))
        && !text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
}

/// Splits `user@host` into the user, if there is one, and the host.
pub(crate) fn split_login(login: &str) -> (Option<&str>, &str) {
    login.rsplit_once('@').map_or((None, login), |(user, host)| (Some(user), host))
}

/// Whether text is an address or a host name, perhaps after `user@`, and so is safe to hand to ssh
/// or mpirun.
pub(crate) fn is_destination(text: &str) -> bool {
    let (user, host) = split_login(text);
    user.is_none_or(is_host_name)
        && (host.parse::<IpAddr>().is_ok() || (is_host_name(host) && host.len() <= MAX_HOST_NAME))
}

/// The candidate that `word` is most likely a misspelling of.
pub(crate) fn nearest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= 2)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_fold_runs() {
        assert_eq!(ranges([8u32, 0, 1, 2, 11, 10, u32::MAX]), "0-2, 8, 10-11, 4294967295");
    }

    #[test]
    fn escapes_cannot_reach_the_terminal() {
        assert_eq!(quoted("a\x1b[2J\n\u{202e}节点"), r#""a\u{1b}[2J\n\u{202e}节点""#);
    }
}
