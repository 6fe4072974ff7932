//! Joins the pieces of logs, for readers that take only whole lines.

use std::collections::HashMap;

use crate::launch::LONGEST_LINE;
use crate::remote::LogSource;

#[derive(Default)]
pub(crate) struct WholeLines {
    /// The unfinished line of each log, by server, attempt and process name.
    unfinished: HashMap<(usize, u32, String), Vec<u8>>,
}

impl WholeLines {
    /// The lines that `piece` finishes, if any.
    pub fn add(&mut self, source: &LogSource, piece: &[u8]) -> Option<Vec<u8>> {
        let key = (source.server, source.attempt, source.name.clone());
        let text = self.unfinished.entry(key).or_default();
        text.extend(piece);
        if let Some(end) = memchr::memrchr(b'\n', piece) {
            let rest = text.split_off(text.len() - piece.len() + end + 1);
            return Some(std::mem::replace(text, rest));
        }
        if text.len() < LONGEST_LINE {
            return None;
        }
        text.push(b'\n');
        Some(std::mem::take(text))
    }
}
