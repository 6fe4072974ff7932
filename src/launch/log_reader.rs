//! Reads a log that may still be growing.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::event::LogFile;

/// The most that is read at once.
const CHUNK: usize = 16 << 10;

pub(crate) struct LogReader {
    file: File,
    /// The first byte that has not been taken.
    pub offset: u64,
    end: u64,
}

impl LogReader {
    /// Fails for a log that is no plain file, such as `/dev/null`, since that cannot be read back.
    pub fn open(path: &Path) -> io::Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(Self { file: File::open(path)?, offset: 0, end: u64::MAX })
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

    /// The next bytes. They end in the middle of a line only if the log does, or if the line is
    /// very long.
    pub fn read(&mut self) -> Option<Vec<u8>> {
        let mut chunk = [0; CHUNK];
        let wanted = self.end.saturating_sub(self.offset).min(CHUNK as u64) as usize;
        let mut length = self.file.read_at(&mut chunk[..wanted], self.offset).unwrap_or(0);
        if length == 0 && self.file.metadata().is_ok_and(|metadata| metadata.len() < self.offset) {
            // Someone emptied the log to win back space.
            self.offset = 0;
            return self.read();
        }
        if length == CHUNK {
            length = memchr::memrchr(b'\n', &chunk).map_or(CHUNK, |end| end + 1);
        }
        self.offset += length as u64;
        (length > 0).then(|| chunk[..length].to_vec())
    }

    /// Whether the last byte before the offset is no line end.
    pub fn is_in_line(&self) -> bool {
        let mut last = [0];
        let Some(position) = self.offset.checked_sub(1) else { return false };
        self.file.read_exact_at(&mut last, position).is_ok() && last != *b"\n"
    }

    pub(super) fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tail(text: &str, count: usize) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let mut reader = LogReader::open(file.path()).unwrap();
        reader.skip_to_tail(count).unwrap();
        String::from_utf8(std::iter::from_fn(|| reader.read()).flatten().collect()).unwrap()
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
}
