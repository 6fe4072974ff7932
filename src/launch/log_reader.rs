//! Reads a log that may still be growing, in whole lines.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::event::LogFile;

/// The most that is read at once, and the length at which an open line is cut.
const CHUNK: usize = 16 << 10;
/// How long an open line, such as a progress bar, is held back.
const LINE_TIMEOUT: Duration = Duration::from_millis(500);

pub(crate) struct LogReader {
    file: File,
    offset: u64,
    end: u64,
    open_line: Vec<u8>,
    open_since: Option<Instant>,
}

impl LogReader {
    /// Fails for a log that is no plain file, such as `/dev/null`, since that cannot be read back.
    pub fn open(path: &Path) -> io::Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        }
        Ok(Self {
            file: File::open(path)?,
            offset: 0,
            end: u64::MAX,
            open_line: Vec::new(),
            open_since: None,
        })
    }

    pub fn reads(&self, log: &LogFile) -> bool {
        self.file.metadata().is_ok_and(|metadata| log.is(&metadata))
    }

    /// Moves on to the start of the last `count` lines.
    pub fn skip_to_tail(&mut self, count: usize) -> io::Result<()> {
        self.offset = self.file.metadata()?.len();
        if count == 0 {
            return Ok(());
        }
        let mut wanted = count;
        // The last byte ends the last line, if it ends any.
        let mut end = self.offset.saturating_sub(1);
        let mut chunk = [0; CHUNK];
        while end > 0 {
            let start = end.saturating_sub(CHUNK as u64);
            let chunk = &mut chunk[..(end - start) as usize];
            self.file.read_exact_at(chunk, start)?;
            for position in memchr::memrchr_iter(b'\n', chunk) {
                wanted -= 1;
                if wanted == 0 {
                    self.offset = start + position as u64 + 1;
                    return Ok(());
                }
            }
            end = start;
        }
        self.offset = 0;
        Ok(())
    }

    /// Leaves unread whatever is written from now on.
    pub fn end_here(&mut self) {
        self.end = self.file.metadata().map_or(0, |metadata| metadata.len());
    }

    /// Reads one chunk. Returns whether there may be more.
    pub fn read(&mut self) -> bool {
        let mut chunk = [0; CHUNK];
        let wanted = self.end.saturating_sub(self.offset).min(CHUNK as u64) as usize;
        let length = self.file.read_at(&mut chunk[..wanted], self.offset).unwrap_or(0);
        self.open_line.extend(&chunk[..length]);
        self.offset += length as u64;
        if length == 0 && self.file.metadata().is_ok_and(|metadata| metadata.len() < self.offset) {
            // Someone emptied the log to win back space.
            self.offset = 0;
            return true;
        }
        length > 0
    }

    /// The whole lines that have been read. A line that is very long, or open for long, is cut.
    pub fn take_lines(&mut self) -> Option<Vec<u8>> {
        let is_overdue =
            self.open_line.len() >= CHUNK || self.open_line_timeout() == Some(Duration::ZERO);
        let text = match memchr::memrchr(b'\n', &self.open_line) {
            Some(end) => Some(self.open_line.drain(..=end).collect()),
            None if is_overdue => self.cut(whole_characters(&self.open_line)),
            None => None,
        };
        if self.open_line.is_empty() {
            self.open_since = None;
        } else if text.is_some() || is_overdue || self.open_since.is_none() {
            self.open_since = Some(Instant::now());
        }
        text
    }

    /// The last line, if it has no line end.
    pub fn take_rest(&mut self) -> Option<Vec<u8>> {
        self.cut(self.open_line.len())
    }

    /// All that has been read, as it is.
    pub fn take_bytes(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.open_line)
    }

    /// How long the open line is still held back, if there is one.
    pub(super) fn open_line_timeout(&self) -> Option<Duration> {
        self.open_since.map(|since| LINE_TIMEOUT.saturating_sub(since.elapsed()))
    }

    pub(super) fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    fn cut(&mut self, length: usize) -> Option<Vec<u8>> {
        (length > 0).then(|| self.open_line.drain(..length).chain([b'\n']).collect())
    }
}

/// The length of `text` without the start of a UTF-8 character that it may end in.
fn whole_characters(text: &[u8]) -> usize {
    let last = text.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    let is_unfinished = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
    if is_unfinished { text.len() - last.len() } else { text.len() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tail(text: &str, count: usize) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let mut reader = LogReader::open(file.path()).unwrap();
        reader.skip_to_tail(count).unwrap();
        while reader.read() {}
        String::from_utf8(reader.take_bytes()).unwrap()
    }

    #[test]
    fn a_tail_has_that_many_lines_with_a_last_line_end_or_without() {
        assert_eq!(tail("a\nb\nc\n", 2), "b\nc\n");
        assert_eq!(tail("a\nb\nc", 2), "b\nc");
        assert_eq!(tail("a\nb\n", 5), "a\nb\n");
        assert_eq!(tail("a\nb\n", 0), "");
        assert_eq!(tail("", 1), "");
        let long = format!("{}\n", "x".repeat(3 * CHUNK));
        assert_eq!(tail(&format!("a\n{long}{long}"), 2), long.repeat(2));
    }

    #[test]
    fn a_line_is_cut_between_characters() {
        assert_eq!(whole_characters(&"a节".as_bytes()[..3]), 1);
        assert_eq!(whole_characters("a节".as_bytes()), 4);
        assert_eq!(whole_characters(b"a\xff"), 2);
    }
}
