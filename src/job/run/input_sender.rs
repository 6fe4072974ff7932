//! Sends this process's standard input to rank 0 on another machine, one piece at a time.
//!
//! A file or a pipe is only looked at, and its bytes are removed once rank 0 has read them. So a
//! job that reads nothing leaves the input to the next command.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::time::{Duration, Instant};

use rustix::pipe::{SpliceFlags, tee};

use crate::remote::Request;
use crate::sys::is_readable;

/// An order waits behind no more input than this.
const PIECE_BYTES: usize = 32 << 10;
/// How often a job in the background tries its terminal again, while that has input.
const BACKGROUND_PAUSE: Duration = Duration::from_millis(500);

#[derive(PartialEq)]
enum InputKind {
    File,
    Pipe,
    Terminal,
    Other,
}

pub(super) struct InputSender {
    input: File,
    kind: InputKind,
    /// The server of rank 0, once it has asked for input.
    server: Option<usize>,
    /// How many bytes rank 0 has read.
    offset: u64,
    /// The bytes after `offset` that have been sent. They are empty at the end of the input.
    piece: Option<Vec<u8>>,
    must_resend: bool,
    retry_at: Option<Instant>,
}

impl InputSender {
    pub fn new() -> io::Result<Self> {
        let mut input = File::from(rustix::stdio::stdin().try_clone_to_owned()?);
        let file_type = input.metadata()?.file_type();
        let kind = if input.is_terminal() {
            // A read in the background must fail, and not suspend the coordinator.
            // SAFETY: ignoring a signal has no preconditions.
            unsafe { libc::signal(libc::SIGTTIN, libc::SIG_IGN) };
            // Another reader may be first, so a read must not wait. The shell shares the flags of
            // our own descriptor, and so the terminal is opened again.
            let mut options = File::options();
            options.read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
            input = options.open("/proc/self/fd/0").unwrap_or(input);
            InputKind::Terminal
        } else if file_type.is_file() {
            InputKind::File
        } else if file_type.is_fifo() {
            InputKind::Pipe
        } else {
            InputKind::Other
        };
        Ok(Self {
            input,
            kind,
            server: None,
            offset: 0,
            piece: None,
            must_resend: false,
            retry_at: None,
        })
    }

    /// A server asks for the input, over a new connection.
    pub fn note_wanted(&mut self, server: usize) {
        self.server = Some(server);
        self.must_resend = true;
    }

    /// Rank 0 has read up to `offset`.
    pub fn note_read(&mut self, offset: u64) {
        let Some(piece) = &mut self.piece else { return };
        let count = (offset.saturating_sub(self.offset) as usize).min(piece.len());
        if count == 0 {
            return;
        }
        if self.kind == InputKind::File {
            let _ = self.input.seek(SeekFrom::Current(count as i64));
        } else if self.kind == InputKind::Pipe && is_readable(Some(self.input.as_fd())) {
            let _ = self.input.read(&mut piece[..count]);
        }
        piece.drain(..count);
        self.offset += count as u64;
        if piece.is_empty() {
            self.piece = None;
        }
    }

    /// The request that is due, and its server.
    pub fn poll(&mut self) -> Option<(usize, Request)> {
        let server = self.server?;
        let must_resend = std::mem::take(&mut self.must_resend);
        self.retry_at.take_if(|at| *at <= Instant::now());
        if is_readable(self.source()) {
            self.piece = self.next_piece();
        } else if !must_resend {
            return None;
        }
        Some((server, Request::Input { offset: self.offset, bytes: self.piece.clone()? }))
    }

    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        let is_due = self.server.is_some() && self.piece.is_none() && self.retry_at.is_none();
        is_due.then(|| self.input.as_fd())
    }

    pub fn pause(&self) -> Option<Duration> {
        self.retry_at.map(|at| at.saturating_duration_since(Instant::now()))
    }

    fn next_piece(&mut self) -> Option<Vec<u8>> {
        let mut piece = vec![0; PIECE_BYTES];
        match self.look(&mut piece) {
            Ok(length) => piece.truncate(length),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return None,
            Err(error) if error.raw_os_error() == Some(libc::EIO) && self.input.is_terminal() => {
                self.retry_at = Some(Instant::now() + BACKGROUND_PAUSE);
                return None;
            }
            // An input that cannot be read, as under `nohup`, is at its end.
            Err(_) => piece.clear(),
        }
        Some(piece)
    }

    fn look(&mut self, piece: &mut [u8]) -> io::Result<usize> {
        match self.kind {
            InputKind::File => {
                let position = self.input.stream_position()?;
                self.input.read_at(piece, position)
            }
            InputKind::Pipe => {
                let (mut reader, writer) = io::pipe()?;
                tee(&self.input, &writer, piece.len(), SpliceFlags::NONBLOCK)?;
                drop(writer);
                reader.read(piece)
            }
            InputKind::Terminal | InputKind::Other => self.input.read(piece),
        }
    }
}
