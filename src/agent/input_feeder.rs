//! Writes the launcher's standard input to rank 0's pipe, and tells how much rank 0 has read.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

/// No event tells that a pipe has been read, so the pipe is checked, ever less often.
const QUICKEST_CHECK: Duration = Duration::from_millis(1);
const SLOWEST_CHECK: Duration = Duration::from_millis(500);

/// All offsets count from the start of the launcher's input.
pub(super) struct InputFeeder {
    /// `None` after the end of the input.
    pipe: Option<OwnedFd>,
    unwritten: Vec<u8>,
    received: u64,
    read: u64,
    last_change: Instant,
}

impl InputFeeder {
    pub fn new(pipe: OwnedFd) -> Self {
        Self {
            pipe: Some(pipe),
            unwritten: Vec::new(),
            received: 0,
            read: 0,
            last_change: Instant::now(),
        }
    }

    /// Takes a piece, which is empty at the end of the input. A piece comes only when all earlier
    /// pieces have been read, but comes again over a new connection.
    pub fn add(&mut self, offset: u64, bytes: Vec<u8>) {
        if offset < self.received {
            return;
        }
        if bytes.is_empty() {
            self.pipe = None;
        }
        self.read = offset;
        self.received = offset + bytes.len() as u64;
        self.unwritten = bytes;
        self.last_change = Instant::now();
    }

    /// Writes what the pipe takes. Returns whether rank 0 has read more since the last call.
    pub fn advance(&mut self) -> bool {
        let Some(pipe) = &self.pipe else { return false };
        if self.read == self.received {
            return false;
        }
        if let Ok(length) = rustix::io::write(pipe, &self.unwritten) {
            self.unwritten.drain(..length);
        }
        let unread = rustix::io::ioctl_fionread(pipe).unwrap_or(0) + self.unwritten.len() as u64;
        let read = self.received.saturating_sub(unread);
        if read <= self.read {
            return false;
        }
        self.read = read;
        self.last_change = Instant::now();
        true
    }

    /// The offset up to which rank 0 has read.
    pub fn read(&self) -> u64 {
        self.read
    }

    /// How long until `advance` should be called again.
    pub fn pause(&self) -> Option<Duration> {
        let pause = self.last_change.elapsed().clamp(QUICKEST_CHECK, SLOWEST_CHECK);
        (self.read < self.received).then_some(pause)
    }
}
