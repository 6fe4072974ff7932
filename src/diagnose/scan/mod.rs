//! Turns the bytes of a log into clues.

mod aftermath;
mod clue_set;
mod codes;
mod endings;
mod hccl;
mod launchers;
mod line;
mod reader;
mod report;
mod traceback;
mod work;

use std::io;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use memchr::memmem::Finder;

pub(super) use self::endings::{is_fatal, is_request, signal_of};
#[cfg(feature = "cli")]
pub(crate) use self::line::is_exit_noise;
pub(super) use self::line::stamp_of;
use self::reader::ClueReader;
use super::signatures::{Signature, searcher};
use crate::event::LogScan;

/// A longer line is read in pieces.
const LONGEST_LINE: usize = 64 << 10;

const ERROR_WORDS: &[&str] = &[
    "ERROR",
    "CRITICAL",
    "FATAL",
    "error: ",
    "fatal: ",
    ": F ",
    "[E",
    "[F",
    "[error]",
    "NPU warning",
];

/// Finds the words that may give a clue. Nearly all lines have none, and are not parsed.
static CLUE_WORDS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let facts = hccl::INFO_READERS.iter().chain(hccl::ERROR_READERS).map(|(words, _)| *words);
    let lists = [launchers::WORDS, traceback::WORDS, ERROR_WORDS];
    let others = lists.into_iter().chain(traceback::LINK_WORDS).flatten().copied();
    let codes: Vec<String> = codes::words().collect();
    let signs = Signature::searched().flat_map(Signature::patterns);
    let mut words: Vec<&str> = facts.chain(others).chain(endings::words()).chain(signs).collect();
    words.extend(codes.iter().map(String::as_str));
    searcher(words, AhoCorasickKind::DFA)
});

/// Searches CANN's info lines, which are most of a log. A search for few words is much faster.
static INFO_WORDS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let words = hccl::INFO_READERS.iter().map(|(words, _)| *words);
    // Only this kind of match is searched for with SIMD.
    let built = AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(words);
    built.expect("a few short patterns are within its limits")
});

static NO_BREAK_SPACE: LazyLock<Finder> = LazyLock::new(|| Finder::new("\u{a0}"));

/// Scans one log, whose bytes come in pieces of any size. It reads no file, and keeps few bytes.
///
/// ```
/// use std::io::Write;
/// use ranktable::{Evidence, FaultKind, LogScanner, RankId};
///
/// let mut scanner = LogScanner::new("worker_3.log");
/// scanner.write_all(b"RuntimeError: NPU out of memory. Tried to allocate 2.00 GiB\n")?;
/// let mut evidence = Evidence::default();
/// evidence.logs.push(scanner.finish());
///
/// let diagnosis = ranktable::diagnose(&evidence);
/// assert_eq!((diagnosis.kind, diagnosis.ranks), (FaultKind::OutOfMemory, vec![RankId(3)]));
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct LogScanner {
    reader: ClueReader,
    /// The start of a line whose end has not come.
    partial: Vec<u8>,
    /// `None` once a part of the log has been left out.
    line_number: Option<u64>,
}

impl LogScanner {
    /// Starts a scan. The path may give the rank, the pid, and the server of the log.
    pub fn new(path: impl Into<String>) -> Self {
        Self { reader: ClueReader::new(path.into()), partial: Vec::new(), line_number: Some(1) }
    }

    /// Ends the scan, and returns what was found.
    pub fn finish(mut self) -> LogScan {
        self.end_partial();
        self.reader.finish()
    }

    /// Notes that a part of the log is skipped before the next bytes.
    pub(crate) fn skip(&mut self) {
        self.partial.clear();
        self.line_number = None;
    }

    fn feed(&mut self, bytes: &[u8]) {
        let mut start = 0;
        let mut last_line: &[u8] = &[];
        // A line may start after a progress bar's CR.
        for end in memchr::memchr2_iter(b'\n', b'\r', bytes) {
            let line = &bytes[start..end];
            if self.partial.is_empty() && line.len() <= LONGEST_LINE {
                self.scan_line(line);
                if !line.is_empty() {
                    last_line = line;
                }
            } else {
                self.buffer(line);
                self.end_partial();
            }
            if bytes[end] == b'\n' {
                self.line_number = self.line_number.map(|number| number + 1);
            }
            start = end + 1;
        }
        self.reader.note_time(last_line);
        self.buffer(&bytes[start..]);
    }

    fn buffer(&mut self, bytes: &[u8]) {
        for piece in bytes.chunks(LONGEST_LINE) {
            if self.partial.len() >= LONGEST_LINE {
                // The pieces overlap, so that a signature at the cut is still found.
                let overlap = self.partial[self.partial.len() - 256..].to_vec();
                self.end_partial();
                self.partial.extend(overlap);
            }
            self.partial.extend_from_slice(piece);
        }
    }

    fn end_partial(&mut self) {
        let mut line = std::mem::take(&mut self.partial);
        self.scan_line(&line);
        line.clear();
        self.partial = line;
    }

    fn scan_line(&mut self, line: &[u8]) {
        let Some(first) = line.first() else { return };
        // A log that was copied from a web page has no-break spaces.
        if !line.is_ascii() && NO_BREAK_SPACE.find(line).is_some() {
            let plain = String::from_utf8_lossy(line).replace('\u{a0}', " ");
            return self.scan_line(plain.as_bytes());
        }
        let is_wanted = if is_info_line(line) {
            INFO_WORDS.is_match(line)
        } else {
            // A line that starts so may have a prefix or a header, which names a process.
            matches!(first, b'[' | b'(' | b'\x1b')
                || self.reader.wants_every_line()
                || CLUE_WORDS.is_match(line)
        };
        if is_wanted {
            let text = String::from_utf8_lossy(line);
            let text = line::without_colours(&text);
            // A server may log a whole report as one string of JSON or Python.
            let is_quoted_report = text.contains("\\n[ERROR]") || text.contains("):\\n  File");
            let pieces = if is_quoted_report { usize::MAX } else { 1 };
            for piece in text.splitn(pieces, "\\n") {
                self.reader.read(piece, self.line_number, CLUE_WORDS.is_match(piece));
            }
        }
    }
}

/// Whether the line starts like `[INFO] HCCL(`, with a level below that of a warning.
fn is_info_line(line: &[u8]) -> bool {
    let levels: [&[u8]; 4] = [b"[INFO] ", b"[DEBUG] ", b"[EVENT] ", b"[TRACE] "];
    let Some(rest) = levels.iter().find_map(|level| line.strip_prefix(*level)) else {
        return false;
    };
    rest.iter().find(|byte| !byte.is_ascii_uppercase() && **byte != b'_') == Some(&b'(')
}

/// A write never fails.
impl io::Write for LogScanner {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.feed(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
