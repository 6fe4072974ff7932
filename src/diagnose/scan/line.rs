//! Parses one line: who wrote it, when, and what it says.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::LazyLock;
use std::time::SystemTime;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Match};

use crate::diagnose::signatures::searcher;
use crate::event::{Stamp, Subject};
use crate::table::RankId;

/// A line's own time is near its start.
const STAMP_WITHIN: usize = 200;
const LONGEST_PREFIX: usize = 120;
/// A longer line is shown by its start and its end.
const START_BYTES: usize = 340;
const END_BYTES: usize = 100;
/// The text after these words is the same in every report, and names every possible cause.
const ADVICE: [&str; 3] = ["Possible Cause:", "Solution:", "Possible Reason:"];

/// What a launcher or an engine puts before each line of one process.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Prefix {
    pub rank: Option<RankId>,
    pub pid: Option<u32>,
    /// A number that tells processes apart, but is neither a rank nor a pid.
    pub label: Option<u32>,
}

/// `[ERROR] HCCL(PID,python3):STAMP`, as CANN and MindSpore begin a line.
pub(super) struct Header {
    pub pid: u32,
    /// Where the message starts.
    pub end: usize,
}

pub(super) struct Line<'a> {
    pub prefix: Prefix,
    /// The line without its prefix, and without CANN's standard advice.
    pub body: &'a str,
    pub header: Option<Header>,
    /// Whether the line has `[rank3]:`, and not only our own prefix.
    pub has_torch_prefix: bool,
    level: OnceCell<Level>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Level {
    Error,
    Warning,
    Info,
    Unknown,
}

/// The words by which loggers name a level. The first one in a line counts.
const LEVELS: [(&str, Level); 15] = [
    ("ERROR", Level::Error),
    ("[error]", Level::Error),
    ("[EXCEPTION]", Level::Error),
    (": error: ", Level::Error),
    ("CRITICAL", Level::Error),
    ("FATAL", Level::Error),
    ("fatal error:", Level::Error),
    (": F ", Level::Error),
    ("WARN", Level::Warning),
    ("Warning: ", Level::Warning),
    ("warning: ", Level::Warning),
    ("warn(", Level::Warning),
    ("INFO", Level::Info),
    ("DEBUG", Level::Info),
    ("[EVENT]", Level::Info),
];

static LEVEL_WORDS: LazyLock<AhoCorasick> =
    LazyLock::new(|| searcher(LEVELS.map(|(word, _)| word), AhoCorasickKind::DFA));

impl<'a> Line<'a> {
    pub fn parse(text: &'a str) -> Self {
        // MindSpore shows progress with dots, and ends no line before it logs.
        let (prefix, body) = split_prefix(text.trim_start_matches('.'));
        let advice = ADVICE.iter().filter_map(|words| body.find(words)).min();
        let body = &body[..advice.unwrap_or(body.len())];
        let has_torch_prefix = prefix.rank.is_some() && torch_rank(text).is_some();
        Self { prefix, body, header: header(body), has_torch_prefix, level: OnceCell::new() }
    }

    /// The writer, if the line is a part of an error's report and names its process.
    pub fn reporter(&self) -> Option<Subject> {
        let pid = number_after(self.body, "(PID:").or_else(|| number_after(self.body, "[PID: "))?;
        Some(Subject { rank: number_after(self.body, "RankID:").map(RankId), pid: Some(pid) })
    }

    pub fn stamp(&self) -> Option<Stamp> {
        stamp_in(self.body)
    }

    pub fn level(&self) -> Level {
        *self.level.get_or_init(|| self.find_level())
    }

    fn find_level(&self) -> Level {
        let start = &self.body[..floor_boundary(self.body, 2 * LONGEST_PREFIX)];
        match self.level_letter() {
            Some(b'E' | b'F') => return Level::Error,
            Some(b'W') => return Level::Warning,
            _ => {}
        }
        if ["error: ", "Error: ", "fatal: "].iter().any(|word| start.starts_with(word)) {
            return Level::Error;
        }
        // A level is a word of its own, and not a part of `HCCL_ERROR_LOG`.
        let is_word = |hit: &Match| {
            !start[..hit.start()].ends_with('_') && !start[hit.end()..].starts_with('_')
        };
        let first = LEVEL_WORDS.find_iter(start).find(is_word);
        first.map_or(Level::Unknown, |hit| LEVELS[hit.pattern().as_usize()].1)
    }

    /// The level as glog and c10 write it: `[W socket.cpp:436]`, `[E326 10:15` or `E0302 10:15`.
    pub fn level_letter(&self) -> Option<u8> {
        let (word, rest) = self.body.trim_start_matches('[').split_once(' ')?;
        let (letter, date) = word.as_bytes().split_first()?;
        let has_place = rest.split(']').next().is_some_and(|place| place.contains(':'));
        (date.len() <= 4 && date.iter().all(u8::is_ascii_digit) && has_place && rest.contains(']'))
            .then_some(*letter)
    }

    /// torch_npu gives a failed call as a warning where it cannot raise.
    pub fn is_npu_warning(&self) -> bool {
        self.body.contains("NPU warning")
    }

    /// The line without CANN's header, or a logger's `ERROR 01-19 05:53:08 [file.py:8] `.
    pub fn message(&self) -> &'a str {
        &self.body[self.message_start()..]
    }

    fn message_start(&self) -> usize {
        if let Some(header) = &self.header {
            return header.end;
        }
        let has_logger =
            ["ERROR ", "WARNING ", "INFO "].iter().any(|word| self.body.starts_with(word));
        let end = self.body.find(']').filter(|end| has_logger && *end < LONGEST_PREFIX);
        end.map_or(0, |end| end + 1 + usize::from(self.body[end..].starts_with("] ")))
    }

    /// The part of the line that is shown as evidence. It includes the words at `focus`.
    pub fn excerpt(&self, focus: usize) -> String {
        let start = self.message_start();
        if focus > start + START_BYTES - 100 {
            return format!("...{}", self.excerpt_from(floor_boundary(self.body, focus - 80)));
        }
        self.excerpt_from(start)
    }

    pub fn excerpt_from(&self, start: usize) -> String {
        let text = &self.body[start..];
        // CANN ends a line with its place in CANN's own source.
        let text = text.split_once("[FUNC:").map_or(text, |(message, _)| message).trim();
        if text.len() <= START_BYTES + END_BYTES {
            return text.to_owned();
        }
        let end = &text[floor_boundary(text, text.len() - END_BYTES)..];
        format!("{} ... {end}", &text[..floor_boundary(text, START_BYTES)])
    }
}

/// Does what `str::floor_char_boundary` does, which the oldest supported Rust lacks.
fn floor_boundary(text: &str, index: usize) -> usize {
    (0..=index.min(text.len())).rfind(|index| text.is_char_boundary(*index)).unwrap_or(0)
}

pub(super) fn without_colours(text: &str) -> Cow<'_, str> {
    let Some((plain, rest)) = text.split_once('\x1b') else { return text.into() };
    let after_codes = rest.split('\x1b').map(|piece| {
        piece.find(|last: char| last.is_ascii_alphabetic()).map_or("", |end| &piece[end + 1..])
    });
    std::iter::once(plain).chain(after_codes).collect::<String>().into()
}

/// Splits off all prefixes. A line may have several, and the innermost names the writer.
fn split_prefix(mut text: &str) -> (Prefix, &str) {
    let mut prefix = Prefix::default();
    loop {
        if let Some((rank, rest)) = torch_rank(text).or_else(|| our_rank(text)) {
            prefix.rank = Some(RankId(rank));
            text = rest;
        } else if let Some((pid, rest)) = engine_pid(text) {
            prefix.pid = Some(pid);
            text = rest;
        } else if let Some((label, rest)) = local_label(text) {
            prefix.label = Some(label);
            text = rest;
            continue;
        } else {
            return (prefix, text);
        }
        text = text.strip_prefix(' ').unwrap_or(text);
    }
}

/// Parses `[rank3]:`, also after a host's name or the remains of a progress bar.
fn torch_rank(text: &str) -> Option<(u32, &str)> {
    let (_, rest) = text.split_once("[rank")?;
    let (rank, rest) = leading_number(rest)?;
    Some((rank, rest.strip_prefix("]:")?))
}

/// Parses our own `[rank 3]`.
fn our_rank(text: &str) -> Option<(u32, &str)> {
    let (rank, rest) = leading_number(text.strip_prefix("[rank ")?)?;
    Some((rank, rest.strip_prefix(']')?))
}

/// Parses `(Worker_TP3 pid=9)`.
fn engine_pid(text: &str) -> Option<(u32, &str)> {
    let (inside, rest) = text.strip_prefix('(')?.split_once(')')?;
    if inside.len() >= LONGEST_PREFIX {
        return None;
    }
    Some((number_after(inside, "pid=")?, rest))
}

/// Parses torchrun's `[default3]:`, and srun's `3:`.
fn local_label(text: &str) -> Option<(u32, &str)> {
    if let Some(rest) = text.strip_prefix("[default") {
        let (label, rest) = leading_number(rest)?;
        return Some((label, rest.strip_prefix("]:")?));
    }
    let (label, rest) = leading_number(text.trim_start())?;
    Some((label, rest.strip_prefix(": ")?))
}

pub(super) fn header(text: &str) -> Option<Header> {
    let (level, rest) = text.strip_prefix('[')?.split_once(']')?;
    let (module, rest) = rest.trim_start().split_once('(')?;
    let is_word = |word: &str| word.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    if !is_word(level) || !is_word(module) {
        return None;
    }
    let (pid, rest) = leading_number(rest)?;
    let (_, rest) = rest.split_once("):")?;
    let message = rest.split_once(' ').map_or(rest, |(_stamp, message)| message);
    // The place in CANN's source and the thread come next, as in `[stream.cc:63]1445 `.
    let message = match message.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((file, rest)) if file.contains('.') => {
            rest.trim_start().trim_start_matches(|next: char| next.is_ascii_digit())
        }
        _ => message,
    };
    Some(Header { pid, end: text.len() - message.len() })
}

pub(super) fn leading_number(text: &str) -> Option<(u32, &str)> {
    let end = text.find(|next: char| !next.is_ascii_digit()).unwrap_or(text.len());
    Some((text[..end].parse().ok()?, &text[end..]))
}

/// What follows `key`, less any spaces, colons and opening bracket.
pub(super) fn after<'t>(text: &'t str, key: &str) -> Option<&'t str> {
    let (_, rest) = text.split_once(key)?;
    Some(rest.trim_start_matches([' ', ':', '[']))
}

pub(super) fn number_after(text: &str, key: &str) -> Option<u32> {
    let (number, _) = leading_number(after(text, key)?)?;
    // HCCL prints `u32::MAX` for "none".
    Some(number).filter(|number| *number != u32::MAX)
}

/// What follows `key`, up to the closing bracket.
pub(super) fn field<'t>(text: &'t str, key: &str) -> Option<&'t str> {
    let (value, _) = after(text, key)?.split_once(']')?;
    Some(value).filter(|value| !value.is_empty() && value.len() < 2 * LONGEST_PREFIX)
}

/// The first `2025-10-24-11:18:29.597.044`, with any separator before the hour and any fraction.
pub(super) fn stamp_in(text: &str) -> Option<Stamp> {
    let bytes = &text.as_bytes()[..text.len().min(STAMP_WITHIN)];
    let start = bytes.windows(19).position(|window| {
        matches!(window, [b'2', _, _, _, b'-', _, _, b'-', _, _, _, _, _, b':', _, _, b':', _, _])
    })?;
    let digits = text[start..].bytes().enumerate();
    let digits = digits.take_while(|(at, byte)| *at < 19 || b".,0123456789".contains(byte));
    stamp_of(&digits.map(|(_, byte)| byte).filter(u8::is_ascii_digit).collect::<Vec<u8>>())
}

/// The time in the digits of `YYYYMMDDhhmmss` and of a fraction.
pub(in crate::diagnose) fn stamp_of(digits: &[u8]) -> Option<Stamp> {
    let (whole, fraction) = std::str::from_utf8(digits).ok()?.split_at_checked(14)?;
    let part = |from: usize, to: usize| whole.get(from..to).unwrap_or_default();
    let date = [part(0, 4), part(4, 6), part(6, 8)].join("-");
    let time = [part(8, 10), part(10, 12), part(12, 14)].join(":");
    let time = humantime::parse_rfc3339_weak(&format!("{date} {time}.{fraction:0<6.6}")).ok()?;
    Some(time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_micros() as Stamp)
}

/// Whether CANN, Python or a tracker prints this line as a process ends, whatever ended it.
pub(crate) fn is_exit_noise(line: &str) -> bool {
    let noise = [
        "main process disappeared",
        "resource_tracker",
        "semaphore_tracker",
        "Master process dead",
        "report error module_type",
        "acltdtSendTensor",
        "you can ignore the above error",
        "destroy_process_group() was not called",
        "wandb:",
        "swanlab:",
    ];
    noise.iter().any(|words| line.contains(words))
}

/// Whether the line says nothing about the program: it is blank, a rule, a native frame, or comes
/// from a platform or from the end of a process.
pub(super) fn is_filler(message: &str) -> bool {
    let platforms = ["Service Log]", "level=info", "frame #", "(function "];
    !message.contains(char::is_alphabetic)
        || is_exit_noise(message)
        || platforms.iter().any(|words| message.contains(words))
}
