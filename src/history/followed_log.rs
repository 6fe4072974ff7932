//! Follows a log in whole lines, and knows the offset from which a later reader would go on.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

/// The most that is read at once, and the length at which an open line is cut.
const CHUNK: usize = 16 << 10;
/// How long an open line, such as a progress bar, is held back.
const LINE_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct FollowedLog {
    file: File,
    /// The first byte that has not been taken.
    pub offset: u64,
    /// Since when an open line has been held back.
    held_since: Option<Instant>,
}

impl FollowedLog {
    pub fn open(path: &Path, offset: u64) -> io::Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        }
        Ok(Self { file: File::open(path)?, offset, held_since: None })
    }

    /// Moves on to the start of the last `count` lines.
    pub fn skip_to_tail(&mut self, mut count: usize) -> io::Result<()> {
        self.offset = self.file.metadata()?.len();
        // The last byte ends the last line, if it ends any.
        let mut end = self.offset.saturating_sub(1);
        while count > 0 && self.offset > 0 {
            self.offset = end.saturating_sub(CHUNK as u64);
            let mut chunk = vec![0; (end - self.offset) as usize];
            self.file.read_exact_at(&mut chunk, self.offset)?;
            end = self.offset;
            for position in memchr::memrchr_iter(b'\n', &chunk).take(count) {
                count -= 1;
                if count == 0 {
                    self.offset += position as u64 + 1;
                }
            }
        }
        Ok(())
    }

    /// The next whole lines. A line that is very long, or open for long, is cut.
    pub fn take_lines(&mut self) -> Option<Vec<u8>> {
        let bytes = self.read()?;
        if let Some(end) = memchr::memrchr(b'\n', &bytes) {
            return self.take(&bytes[..=end]);
        }
        let held_since = self.held_since.get_or_insert_with(Instant::now);
        if bytes.len() < CHUNK && held_since.elapsed() < LINE_TIMEOUT {
            return None;
        }
        // The last bytes may be the start of a character.
        let unfinished = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        self.take(&bytes[..bytes.len() - unfinished])
    }

    /// The last line, if it has no line end.
    pub fn take_rest(&mut self) -> Option<Vec<u8>> {
        let bytes = self.read()?;
        self.take(&bytes)
    }

    fn read(&mut self) -> Option<Vec<u8>> {
        let length = self.file.metadata().ok()?.len();
        if length < self.offset {
            // Someone emptied the log to win back space.
            self.offset = 0;
        }
        let mut bytes = vec![0; (length - self.offset).min(CHUNK as u64) as usize];
        self.file.read_exact_at(&mut bytes, self.offset).ok()?;
        (!bytes.is_empty()).then_some(bytes)
    }

    fn take(&mut self, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut lines = bytes.to_vec();
        if *bytes.last()? != b'\n' {
            lines.push(b'\n');
        }
        self.offset += bytes.len() as u64;
        self.held_since = None;
        Some(lines)
    }
}
