//! Puts a rank's name before each line of its output.

use crate::cli::output::{DIM, Palette};
use crate::event::Member;
use crate::launch::Stream;

/// What is printed before each line of a running job's output.
pub(in crate::cli) enum Prefix {
    Name,
    /// A template with torchrun's placeholders, such as `${rank}`. The template may be empty.
    Template(String),
    /// A template for only the streams that `is_teed` picks, by local rank.
    Tee {
        template: String,
        is_teed: Box<dyn Fn(usize, Stream) -> bool + Send>,
    },
}

impl Prefix {
    pub fn of(
        &self,
        member: &Member,
        local_rank: usize,
        stream: Stream,
        host: &str,
        palette: Palette,
    ) -> String {
        let template = match self {
            Self::Name => return prefix(&member.name, palette),
            Self::Tee { is_teed, .. } if !is_teed(local_rank, stream) => return String::new(),
            Self::Template(template) | Self::Tee { template, .. } => template,
        };
        let rank = member.rank.map_or(String::new(), |rank| rank.to_string());
        let filled = template.replace("${rank}", &rank).replace("${hostname}", host);
        filled.replace("${local_rank}", &local_rank.to_string())
    }
}

pub(in crate::cli) fn prefix(name: &str, palette: Palette) -> String {
    palette.paint(DIM, format_args!("[{name}]")) + " "
}

/// Appends `text` from the position `from` on, with `prefix` before each line. A progress bar
/// returns to the start of its line with a CR, so the prefix is repeated there.
pub(super) fn write_prefixed(output: &mut Vec<u8>, prefix: &str, text: &[u8], from: usize) {
    if prefix.is_empty() {
        return output.extend(&text[from..]);
    }
    let mut start = from;
    while start < text.len() {
        let length = memchr::memchr2(b'\n', b'\r', &text[start..]);
        let end = length.map_or(text.len(), |length| start + length + 1);
        let before = text[..start].last().copied().unwrap_or(b'\n');
        let is_first = before == b'\n' || (before == b'\r' && length != Some(0));
        // A CR before a line's first character has nothing to go back over.
        let is_idle_return = is_first && text[start] == b'\r' && text.get(end) != Some(&b'\n');
        if !is_idle_return {
            if is_first {
                output.extend(prefix.as_bytes());
            }
            output.extend(&text[start..end]);
        }
        start = end;
    }
}
