//! A queue of the ranks' output from a supervisor to a follower, which keeps the streams apart.
//!
//! Records go through a pipe. While the pipe is full they go to an overflow file, so the writer
//! does not wait for the reader and needs no more memory. Each record in the pipe tells how long
//! the file was, which gives the order of the two. A reader that keeps up never touches the disk.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::Duration;

use rustix::fs::FallocateFlags;
use serde::{Deserialize, Serialize};

use super::streams::Stream;
use crate::sys::is_writable_within;

/// A pipe takes a write of up to this size whole or not at all.
const RECORD_BYTES: usize = libc::PIPE_BUF;
const HEADER_BYTES: usize = 19;
/// The overflow file begins with the reader's offset, for a later reader. Records begin here.
const FIRST_RECORD: u64 = 8;
const READ_BYTES: usize = 64 << 10;
/// The reader gives the disk's room back in steps of this size.
const FREED_BYTES: u64 = 1 << 20;
/// How long the writer waits for the reader when the disk is full too, before it drops output.
const FULL_DISK_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Spool {
    pub pipe_reader: PipeReader,
    pipe_writer: PipeWriter,
    pub overflow: File,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SpoolAddress {
    pub(super) pipe: PathBuf,
    pub(super) overflow: PathBuf,
}

/// Bytes that a process has written to one stream.
pub(super) struct Piece {
    pub attempt: u32,
    pub process: usize,
    pub stream: Stream,
    pub text: Vec<u8>,
}

struct Record {
    /// All that the overflow file has before this offset is earlier than the piece.
    overflow_end: u64,
    piece: Piece,
}

pub(super) struct SpoolWriter<'s> {
    spool: &'s Spool,
    attempt: u32,
    overflow_end: u64,
    is_dropping: bool,
    pub has_dropped: bool,
}

pub(crate) struct SpoolReader {
    pipe: OwnedFd,
    overflow: File,
    offset: u64,
    from_pipe: VecDeque<Record>,
    /// The pieces that come next, in their order.
    ready: VecDeque<Piece>,
}

impl Spool {
    pub fn new(overflow: File) -> io::Result<Self> {
        let (pipe_reader, pipe_writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&pipe_reader, true)?;
        rustix::io::ioctl_fionbio(&pipe_writer, true)?;
        Ok(Self { pipe_reader, pipe_writer, overflow })
    }

    pub fn reader(&self) -> io::Result<SpoolReader> {
        Ok(SpoolReader::new(self.pipe_reader.try_clone()?.into(), self.overflow.try_clone()?))
    }

    /// There must be only one writer at a time.
    pub fn writer(&self, attempt: u32) -> SpoolWriter<'_> {
        let overflow_end = length_of(&self.overflow).max(FIRST_RECORD);
        SpoolWriter { spool: self, attempt, overflow_end, is_dropping: false, has_dropped: false }
    }
}

fn length_of(file: &File) -> u64 {
    file.metadata().map_or(0, |metadata| metadata.len())
}

impl SpoolWriter<'_> {
    pub fn write(&mut self, process: usize, stream: Stream, text: &[u8]) {
        let mut has_overflowed = false;
        for part in text.chunks(RECORD_BYTES - HEADER_BYTES) {
            let record = self.encode(process, stream, part);
            if self.send(&record) {
                continue;
            }
            if self.spool.overflow.write_all_at(&record, self.overflow_end).is_ok() {
                self.overflow_end += record.len() as u64;
                has_overflowed = true;
                continue;
            }
            let _ = self.spool.overflow.set_len(self.overflow_end);
            if !self.is_dropping {
                is_writable_within(self.spool.pipe_writer.as_fd(), FULL_DISK_WAIT);
            }
            self.is_dropping = !self.send(&record);
            self.has_dropped |= self.is_dropping;
        }
        if has_overflowed {
            // The reader may have emptied the pipe meanwhile, and gone to sleep.
            self.send(&self.encode(process, stream, &[]));
        }
    }

    fn send(&self, record: &[u8]) -> bool {
        rustix::io::write(&self.spool.pipe_writer, record).is_ok()
    }

    fn encode(&self, process: usize, stream: Stream, text: &[u8]) -> Vec<u8> {
        let mut record = Vec::with_capacity(HEADER_BYTES + text.len());
        record.extend(self.overflow_end.to_le_bytes());
        record.extend(self.attempt.to_le_bytes());
        record.extend((process as u32).to_le_bytes());
        record.extend((text.len() as u16).to_le_bytes());
        record.push(stream as u8);
        record.extend(text);
        record
    }
}

/// Takes a record from the start of `bytes`, if a whole record is there.
fn decode(bytes: &mut &[u8]) -> Option<Record> {
    let (overflow_end, rest) = bytes.split_first_chunk()?;
    let (attempt, rest) = rest.split_first_chunk()?;
    let (process, rest) = rest.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    let (stream, rest) = rest.split_first()?;
    let (text, rest) = rest.split_at_checked(u16::from_le_bytes(*length).into())?;
    let piece = Piece {
        attempt: u32::from_le_bytes(*attempt),
        process: u32::from_le_bytes(*process) as usize,
        stream: *Stream::BOTH.get(usize::from(*stream))?,
        text: text.to_vec(),
    };
    *bytes = rest;
    Some(Record { overflow_end: u64::from_le_bytes(*overflow_end), piece })
}

impl SpoolReader {
    pub fn open(address: &SpoolAddress) -> io::Result<Self> {
        // A reader that is a writer too sees no end of file, which would keep `poll` awake.
        let mut options = File::options();
        options.read(true).write(true).custom_flags(libc::O_NONBLOCK);
        Ok(Self::new(options.open(&address.pipe)?.into(), options.open(&address.overflow)?))
    }

    fn new(pipe: OwnedFd, overflow: File) -> Self {
        let mut saved = [0; FIRST_RECORD as usize];
        let _ = overflow.read_exact_at(&mut saved, 0);
        let offset = u64::from_le_bytes(saved).max(FIRST_RECORD);
        Self { pipe, overflow, offset, from_pipe: VecDeque::new(), ready: VecDeque::new() }
    }

    /// The next piece, unless it belongs to the attempt `limit` or a later one.
    pub(super) fn next_before(&mut self, limit: u32) -> Option<Piece> {
        if self.ready.is_empty() {
            self.fill();
        }
        if self.ready.front()?.attempt >= limit {
            return None;
        }
        self.ready.pop_front()
    }

    /// The descriptor to wait on, unless a piece is held back.
    pub(super) fn source(&self) -> Option<BorrowedFd<'_>> {
        self.ready.is_empty().then(|| self.pipe.as_fd())
    }

    fn fill(&mut self) {
        while self.ready.is_empty() {
            if self.from_pipe.is_empty() {
                // If the pipe is empty after this, nothing is earlier than what the file has now.
                let length = length_of(&self.overflow);
                self.read_pipe();
                if self.from_pipe.is_empty() {
                    self.read_overflow(length);
                    return;
                }
            }
            while let Some(end) = self.from_pipe.front().map(|record| record.overflow_end) {
                if self.read_overflow(end) {
                    return;
                }
                if let Some(record) = self.from_pipe.pop_front() {
                    self.push(record.piece);
                }
            }
        }
    }

    /// Reads just as many bytes as the pipe holds, which are whole records.
    fn read_pipe(&mut self) {
        let mut bytes = vec![0; rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0) as usize];
        let length = rustix::io::read(&self.pipe, &mut bytes[..]).unwrap_or(0);
        let mut rest = &bytes[..length];
        self.from_pipe.extend(std::iter::from_fn(|| decode(&mut rest)));
    }

    /// Reads some of the records that lie before `end`. Returns whether there were any.
    fn read_overflow(&mut self, end: u64) -> bool {
        if end <= self.offset {
            return false;
        }
        let mut bytes = vec![0; (end - self.offset).min(READ_BYTES as u64) as usize];
        let length = self.overflow.read_at(&mut bytes, self.offset).unwrap_or(0);
        let mut rest = &bytes[..length];
        while let Some(record) = decode(&mut rest) {
            self.push(record.piece);
        }
        let before = self.offset;
        self.offset += (length - rest.len()) as u64;
        let _ = self.overflow.write_all_at(&self.offset.to_le_bytes(), 0);
        if self.offset / FREED_BYTES > before / FREED_BYTES {
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let read = self.offset - FIRST_RECORD;
            let _ = rustix::fs::fallocate(&self.overflow, flags, FIRST_RECORD, read);
        }
        self.offset > before
    }

    fn push(&mut self, piece: Piece) {
        let key = |piece: &Piece| (piece.attempt, piece.process, piece.stream);
        match self.ready.back_mut() {
            Some(last) if key(last) == key(&piece) && last.text.len() < READ_BYTES / 4 => {
                last.text.extend(piece.text);
            }
            _ if piece.text.is_empty() => {}
            _ => self.ready.push_back(piece),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_keep_their_order_and_stream_however_far_the_reader_falls_behind() {
        let spool = Spool::new(tempfile::tempfile().unwrap()).unwrap();
        let mut reader = spool.reader().unwrap();
        let mut writer = spool.writer(0);
        let mut random = fastrand::Rng::with_seed(1);
        let mut written = Vec::new();
        let mut pieces = Vec::new();
        for step in 0..600 {
            let stream = Stream::BOTH[random.usize(..2)];
            let text = vec![step as u8; random.usize(1..9000)];
            writer.write(0, stream, &text);
            written.extend(text.into_iter().map(|byte| (stream, byte)));
            if random.usize(..20) == 0 {
                let count = random.usize(..20);
                pieces.extend(std::iter::from_fn(|| reader.next_before(1)).take(count));
            }
        }
        spool.writer(1).write(0, Stream::Out, b"next attempt");
        pieces.extend(std::iter::from_fn(|| reader.next_before(1)));
        let read = pieces.iter().flat_map(|own| own.text.iter().map(|byte| (own.stream, *byte)));
        assert!(read.eq(written));
        assert_eq!(reader.next_before(2).unwrap().text, b"next attempt");
    }
}
