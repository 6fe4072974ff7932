//! Ranks' output, with the name of each before its lines.

use crate::cli::output::{DIM, Palette};
use crate::event::Member;

/// What stands before each line of a running job's output.
pub(in crate::cli) enum Prefix {
    Name,
    /// In the words of torchrun. It may be empty.
    Template(String),
}

impl Prefix {
    pub fn of(&self, member: &Member, position: usize, host: &str, palette: Palette) -> String {
        let Self::Template(template) = self else { return prefix(&member.name, palette) };
        let rank = member.rank.map_or(String::new(), |rank| rank.to_string());
        let filled = template.replace("${rank}", &rank).replace("${hostname}", host);
        filled.replace("${local_rank}", &position.to_string())
    }
}

pub(in crate::cli) fn prefix(name: &str, palette: Palette) -> String {
    palette.paint(DIM, format_args!("[{name}]")) + " "
}

/// A progress bar returns to the start of its line, so it gets the prefix again there.
pub(in crate::cli) fn prefixed(prefix: &str, lines: &[u8]) -> Vec<u8> {
    if prefix.is_empty() {
        return lines.to_vec();
    }
    let mut text = Vec::with_capacity(lines.len() * 2);
    let mut start = 0;
    for end in memchr::memchr2_iter(b'\n', b'\r', lines) {
        let is_crlf = lines[end..].starts_with(b"\r\n");
        if !is_crlf && (end > start || lines[end] == b'\n') {
            text.extend_from_slice(prefix.as_bytes());
            text.extend_from_slice(&lines[start..=end]);
        }
        start = if is_crlf { start } else { end + 1 };
    }
    text
}
