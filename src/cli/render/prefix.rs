//! Ranks' output, with the name of each before its lines.

use crate::cli::output::{DIM, Palette};

pub(in crate::cli) fn prefix(name: &str, palette: Palette) -> String {
    palette.paint(DIM, format_args!("[{name}]")) + " "
}

/// A progress bar returns to the start of its line, so it gets the prefix again there.
pub(in crate::cli) fn prefixed(prefix: &str, lines: &[u8]) -> Vec<u8> {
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
