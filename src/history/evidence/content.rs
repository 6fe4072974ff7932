//! Reads one file, and tells by its content whether it is a log, an event file, or neither.

use std::io::{self, BufRead, BufReader, Read, Write};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::diagnose::LogScanner;
use crate::event::{EventKind, JobEvent};

const BUFFER: usize = 128 << 10;
/// This much of a file tells what the file is.
const SAMPLE: usize = 16 << 10;
const LONGEST_EVENT: u64 = 32 << 20;
/// The marks of gzip, compress, bzip2, xz, zstd, lz4, zip, 7z, rar and tar, each with its offset.
const PACKED_MARKS: [(usize, &[u8]); 11] = [
    (0, b"\x1f\x8b"),
    (0, b"\x1f\x9d"),
    (4, b"1AY&SY"),
    (0, b"\xfd7zXZ"),
    (0, b"\x28\xb5\x2f\xfd"),
    (0, b"\x04\x22\x4d\x18"),
    (0, b"PK\x03\x04"),
    (0, b"7z\xbc\xaf"),
    (0, b"Rar!\x1a"),
    (257, b"ustar\0"),
    (257, b"ustar  \0"),
];

/// What a file's name, or the way it was found, suggests.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Expected {
    /// The file was asked for, or has a log's name.
    Log,
    /// JSON that was found in a folder. It is data, unless it holds events.
    Json,
    Anything,
}

pub(super) enum Content {
    /// The scanner has been fed the text.
    Text,
    /// The scanner has been fed the lines that are not events.
    Events(EventFile),
    /// JSON that is not events.
    Data,
    Unread(Unread),
}

#[derive(Default)]
pub(super) struct EventFile {
    /// The rosters, and the events of the last attempt of the last job.
    pub events: Vec<JobEvent>,
    /// Whether a line starts like an event and is not one.
    pub is_damaged: bool,
    /// Whether a program's output is mixed with the events.
    pub has_output: bool,
}

/// Why a file gave no line to read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unread {
    Packed,
    Utf16,
    Binary,
    /// Another program has rewritten an event file, as `jq` does.
    ChangedEvents,
    Empty,
}

impl Unread {
    /// The message about these files.
    pub fn message(self, files: &str) -> String {
        match self {
            Self::Packed => format!(
                "skipped compressed or archive files: {files}; unpack the files that contain logs"
            ),
            Self::Utf16 => format!(
                "skipped {files}: the text looks like UTF-16 with no byte order mark; save the \
                 text as UTF-8"
            ),
            Self::Binary => format!("skipped binary files: {files}"),
            Self::ChangedEvents => format!(
                "skipped changed or damaged event files: {files}; use the file exactly as \
                 --events wrote it"
            ),
            Self::Empty => format!("empty files: {files}"),
        }
    }
}

/// Feeds the source to the scanner, if the source is text.
pub(super) fn read(
    source: impl Read,
    expected: Expected,
    scanner: &mut LogScanner,
) -> io::Result<Content> {
    let mut text =
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    let mut head = Vec::with_capacity(SAMPLE);
    let mut if_blank = Unread::Empty;
    // A log that was truncated while it was open starts with any number of zeros.
    let start = loop {
        head.clear();
        if text.by_ref().take(SAMPLE as u64).read_to_end(&mut head)? == 0 {
            return Ok(Content::Unread(if_blank));
        }
        if let Some(start) = head.iter().position(|byte| *byte != 0 && !byte.is_ascii_whitespace())
        {
            break start;
        }
        if head.contains(&0) {
            if_blank = Unread::Binary;
        }
        scanner.write_all(&head)?;
    };
    text.by_ref().take(start as u64).read_to_end(&mut head)?;
    let sample = &head[start..];
    if let Some(unread) = why_not_text(sample) {
        return Ok(Content::Unread(unread));
    }
    if expected != Expected::Log && head.contains(&0) && !sample.contains(&b'\n') {
        return Ok(Content::Unread(Unread::Binary));
    }
    let has_events = sample.split(|byte| *byte == b'\n').take(8).any(is_known_event);
    if has_events {
        let lines = BufReader::new(head.as_slice().chain(text));
        let file = read_events(lines, scanner)?;
        // The other events say nothing without the list of the processes.
        let has_roster = file.events.iter().any(|own| matches!(own.kind, EventKind::Prepared(_)));
        if file.is_damaged && !has_roster {
            return Ok(Content::Unread(Unread::ChangedEvents));
        }
        return Ok(Content::Events(file));
    }
    if looks_like_event(sample) {
        return Ok(Content::Unread(Unread::ChangedEvents));
    }
    if expected == Expected::Json {
        return Ok(Content::Data);
    }
    scanner.write_all(&head)?;
    feed(text, scanner)?;
    Ok(Content::Text)
}

pub(super) fn feed(text: impl Read, scanner: &mut LogScanner) -> io::Result<()> {
    io::copy(&mut BufReader::with_capacity(BUFFER, text), scanner).map(drop)
}

fn why_not_text(sample: &[u8]) -> Option<Unread> {
    let has_mark = |(at, mark): &(usize, &[u8])| sample.get(*at..at + mark.len()) == Some(mark);
    if PACKED_MARKS.iter().any(has_mark) {
        return Some(Unread::Packed);
    }
    // Bytes 7 to 15 and the escape are what programs send to a terminal.
    let is_control = |byte: &&u8| matches!(**byte, 1..=6 | 16..=26 | 28..=31);
    let controls = sample.iter().filter(is_control).count();
    // A crash leaves zeros in a log, but in few runs.
    let mut zero_runs = 0;
    let mut length = sample.len();
    for position in memchr::memchr_iter(0, sample) {
        length -= 1;
        zero_runs += usize::from(sample.get(position + 1) != Some(&0));
    }
    if zero_runs > 2 && 2 * zero_runs > length && 20 * controls < length {
        return Some(Unread::Utf16);
    }
    let strange = controls + zero_runs;
    let is_dense = 20 * strange > length && (strange > 8 || controls > 2);
    is_dense.then_some(Unread::Binary)
}

fn is_known_event(line: &[u8]) -> bool {
    line.trim_ascii_start().starts_with(b"{")
        && serde_json::from_slice(line).is_ok_and(|own: JobEvent| own.kind != EventKind::Unknown)
}

/// Whether the text is JSON with the keys of our events, which need not be valid.
fn looks_like_event(text: &[u8]) -> bool {
    let has = |key: &str| memchr::memmem::find(text, key.as_bytes()).is_some();
    let first = text.iter().find(|byte| **byte != b'[' && !byte.is_ascii_whitespace());
    first == Some(&b'{') && ["\"at\"", "\"kind\"", "\"attempt\""].into_iter().all(has)
}

fn read_events(mut lines: impl BufRead, scanner: &mut LogScanner) -> io::Result<EventFile> {
    let mut file = EventFile::default();
    let mut line = Vec::new();
    while lines.by_ref().take(LONGEST_EVENT).read_until(b'\n', &mut line)? > 0 {
        let text = line.trim_ascii();
        if let Ok(event) = serde_json::from_slice::<JobEvent>(text) {
            match event.kind {
                EventKind::Launched { .. } => file.events.clear(),
                EventKind::Starting => {
                    file.events.retain(|earlier| matches!(earlier.kind, EventKind::Prepared(_)));
                }
                _ => {}
            }
            file.events.push(event);
            // The other lines keep their numbers.
            scanner.write_all(b"\n")?;
        } else if text.starts_with(b"{\"at\"") || looks_like_event(text) {
            file.is_damaged = true;
            scanner.write_all(b"\n")?;
        } else {
            file.has_output |= !text.is_empty();
            scanner.write_all(&line)?;
        }
        line.clear();
    }
    Ok(file)
}
