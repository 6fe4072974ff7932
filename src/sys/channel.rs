//! Lines of JSON between two processes. The end of file is how each learns of the other's death.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::SendFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{is_readable, wait_for};

/// Sets our lines apart from whatever a login script prints.
const MARK: &[u8] = b"@ranktable ";
/// How often a peer that takes nothing is offered the rest again.
const QUICKEST_RETRY: Duration = Duration::from_millis(1);
const SLOWEST_RETRY: Duration = Duration::from_millis(250);

pub(crate) fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut line = MARK.to_vec();
    let _ = serde_json::to_writer(&mut line, message);
    line.push(b'\n');
    line
}

/// Returns `None` for a line without our mark.
fn decode<T: DeserializeOwned>(line: &[u8]) -> Option<serde_json::Result<T>> {
    let start = memchr::memmem::find(line, MARK)? + MARK.len();
    Some(serde_json::from_slice(&line[start..]))
}

/// The reading end of a channel.
pub(crate) struct Lines {
    source: OwnedFd,
    received: Vec<u8>,
    /// How many bytes of `received` are known to hold no line end.
    scanned: usize,
    is_closed: bool,
}

impl Lines {
    pub fn new(source: impl Into<OwnedFd>) -> Self {
        Self { source: source.into(), received: Vec::new(), scanned: 0, is_closed: false }
    }

    /// The next message, if a whole message has arrived. This call never waits.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Option<serde_json::Result<T>> {
        loop {
            if let Some(message) = decode(&self.next_line()?) {
                return Some(message);
            }
        }
    }

    /// The next message, or `None` once the stream has ended or `timeout` is up.
    pub fn wait<T: DeserializeOwned>(
        &mut self,
        timeout: Option<Duration>,
    ) -> Option<serde_json::Result<T>> {
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        loop {
            if let Some(message) = self.receive() {
                return Some(message);
            }
            let rest = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if self.is_closed || rest == Some(Duration::ZERO) {
                return None;
            }
            wait_for(&[self.source()], rest);
        }
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// The descriptor to wait on, unless nothing more can come.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        (!self.is_closed).then(|| self.source.as_fd())
    }

    fn next_line(&mut self) -> Option<Vec<u8>> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.received[self.scanned..]) {
                let end = std::mem::take(&mut self.scanned) + end;
                return Some(self.received.drain(..=end).collect());
            }
            self.scanned = self.received.len();
            if !is_readable(self.source()) {
                return None;
            }
            self.received.reserve(16 << 10);
            let spare = rustix::buffer::spare_capacity(&mut self.received);
            match rustix::io::read(&self.source, spare) {
                Ok(1..) | Err(Errno::AGAIN | Errno::INTR) => {}
                Ok(0) | Err(_) => self.is_closed = true,
            }
        }
    }
}

/// Both directions. Sending never waits, so that a suspended peer stalls nothing.
pub(crate) struct Channel {
    pub lines: Lines,
    /// The pipe to write to. `None` if `lines` reads a socket, which serves for writing too.
    pipe: Option<OwnedFd>,
    unsent: Vec<u8>,
    last_sent: Instant,
}

impl Channel {
    pub fn new(socket: impl Into<OwnedFd>) -> Self {
        Self::from_lines(Lines::new(socket))
    }

    /// Makes a channel of a socket that has already been read from.
    pub fn from_lines(lines: Lines) -> Self {
        Self { lines, pipe: None, unsent: Vec::new(), last_sent: Instant::now() }
    }

    pub fn of_pipes(from: impl Into<OwnedFd>, to: impl Into<OwnedFd>) -> io::Result<Self> {
        let pipe = to.into();
        rustix::io::ioctl_fionbio(&pipe, true)?;
        Ok(Self { pipe: Some(pipe), ..Self::new(from) })
    }

    /// A second handle on the same end of the socket.
    pub fn try_clone(&self) -> io::Result<Self> {
        self.lines.source.try_clone().map(Self::new)
    }

    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = UnixStream::pair()?;
        Ok((Self::new(one), Self::new(other)))
    }

    /// Errors are ignored, since the reading end notices a peer that is gone.
    pub fn send(&mut self, message: &impl Serialize) {
        self.send_all([message]);
    }

    pub fn send_all(&mut self, messages: impl IntoIterator<Item = impl Serialize>) {
        for message in messages {
            self.unsent.extend(encode(&message));
        }
        self.flush();
    }

    /// Sends what the socket takes. If bytes are left, returns when to call this again.
    pub fn flush(&mut self) -> Option<Duration> {
        while !self.unsent.is_empty() {
            let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
            let sent = match &self.pipe {
                Some(pipe) => rustix::io::write(pipe, &self.unsent),
                None => rustix::net::send(&self.lines.source, &self.unsent, flags),
            };
            match sent {
                Ok(length) => {
                    self.unsent.drain(..length);
                    self.last_sent = Instant::now();
                }
                Err(Errno::AGAIN | Errno::INTR) => {
                    return Some(self.last_sent.elapsed().clamp(QUICKEST_RETRY, SLOWEST_RETRY));
                }
                Err(_) => self.unsent.clear(),
            }
        }
        None
    }

    /// Waits until all is sent, the peer is gone or `timeout` is up.
    pub fn deliver(&mut self, timeout: Duration) {
        let began = Instant::now();
        while let Some(pause) = self.flush()
            && began.elapsed() < timeout
        {
            std::thread::sleep(pause);
        }
    }
}
