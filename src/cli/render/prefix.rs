//! Puts a rank's name before each line of its output.

use crate::cli::output::{DIM, Palette};
use crate::event::Member;

/// What stands before each line of a running job's output.
pub(in crate::cli) enum Prefix {
    Name,
    /// A template with torchrun's placeholders, such as `${rank}`. The template may be empty.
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

/// Puts `prefix` before each line. A progress bar returns to the start of its line with a CR, so
/// the prefix is repeated there.
pub(in crate::cli) fn prefixed(prefix: &str, lines: &[u8]) -> Vec<u8> {
    if prefix.is_empty() {
        return lines.to_vec();
    }
    let mut text = Vec::with_capacity(lines.len() * 2);
    let mut start = 0;
    for end in memchr::memchr2_iter(b'\n', b'\r', lines) {
        if lines[end..].starts_with(b"\r\n") {
            continue;
        }
        if end > start || lines[end] == b'\n' {
            text.extend_from_slice(prefix.as_bytes());
            text.extend_from_slice(&lines[start..=end]);
        }
        start = end + 1;
    }
    text
}
