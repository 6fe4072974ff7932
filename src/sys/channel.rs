//! Lines of JSON between two processes. The end of file is how each learns of the other's death.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};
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
/// A message of more bytes is large, and its room is given back once it has gone.
const KEPT_BYTES: usize = 16 << 10;

pub(crate) fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut line = Vec::new();
    append(&mut line, message);
    line
}

fn append(buffer: &mut Vec<u8>, message: &impl Serialize) {
    buffer.extend(MARK);
    let _ = serde_json::to_writer(&mut *buffer, message);
    buffer.push(b'\n');
}

/// Frees the room that a large message has needed. A new buffer leaves the allocator one whole
/// block, which shrinking would split.
fn free_spare_room(buffer: &mut Vec<u8>) {
    if buffer.capacity() > 2 * KEPT_BYTES && buffer.len() <= KEPT_BYTES {
        *buffer = buffer.to_vec();
    }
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
                free_spare_room(&mut self.received);
                return None;
            }
            self.received.reserve(KEPT_BYTES);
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
    unsent: VecDeque<Piece>,
    last_sent: Instant,
}

/// Bytes that wait to be sent.
struct Piece {
    bytes: Arc<Vec<u8>>,
    rest: Range<usize>,
}

/// The last large message that some channel is still sending. A coordinator sends every server the
/// whole table at once, and must not keep a copy for each.
#[derive(Default)]
pub(crate) struct LargeMessage(Weak<Vec<u8>>);

impl Channel {
    pub fn new(socket: impl Into<OwnedFd>) -> Self {
        Self::from_lines(Lines::new(socket))
    }

    /// Makes a channel of a socket that has already been read from.
    pub fn from_lines(lines: Lines) -> Self {
        Self { lines, pipe: None, unsent: VecDeque::new(), last_sent: Instant::now() }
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
        let mut lines = Vec::new();
        for message in messages {
            append(&mut lines, &message);
        }
        self.enqueue(lines.len(), Arc::new(lines));
        self.flush();
    }

    /// As `send`. If the message begins as the `large` message does, the two share that memory.
    pub fn send_sharing(&mut self, message: &impl Serialize, large: &mut LargeMessage) {
        let mut line = encode(message);
        if let Some(earlier) = large.0.upgrade() {
            let blocks = line.chunks_exact(1024).zip(earlier.chunks_exact(1024));
            let shared = 1024 * blocks.take_while(|(own, other)| own == other).count();
            self.enqueue(shared, earlier);
            line = line[shared..].to_vec();
        }
        let line = Arc::new(line);
        if line.len() > KEPT_BYTES {
            large.0 = Arc::downgrade(&line);
        }
        self.enqueue(line.len(), line);
        self.flush();
    }

    /// Sends bytes that are no message. Other channels may share them.
    pub fn send_bytes(&mut self, bytes: Arc<Vec<u8>>) {
        self.enqueue(bytes.len(), bytes);
        self.flush();
    }

    pub fn is_all_sent(&self) -> bool {
        self.unsent.is_empty()
    }

    /// The time since the peer last took any bytes, or else since the channel was made.
    pub fn idle_time(&self) -> Duration {
        self.last_sent.elapsed()
    }

    fn enqueue(&mut self, length: usize, bytes: Arc<Vec<u8>>) {
        if length > 0 {
            self.unsent.push_back(Piece { bytes, rest: 0..length });
        }
    }

    /// Sends what the socket takes. If bytes are left, returns when to call this again.
    pub fn flush(&mut self) -> Option<Duration> {
        while let Some(piece) = self.unsent.front_mut() {
            let bytes = &piece.bytes[piece.rest.clone()];
            let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
            let sent = match &self.pipe {
                Some(pipe) => rustix::io::write(pipe, bytes),
                None => rustix::net::send(&self.lines.source, bytes, flags),
            };
            match sent {
                Ok(length) => {
                    piece.rest.start += length;
                    if piece.rest.is_empty() {
                        self.unsent.pop_front();
                    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_messages_share_their_room_and_give_it_back() {
        let mut large = LargeMessage::default();
        let mut links = Vec::new();
        for server in 0..3 {
            let (mut sender, receiver) = Channel::pair().unwrap();
            let message = format!("{}{server}", "x".repeat(4 << 20));
            sender.send_sharing(&message, &mut large);
            sender.send_sharing(&"next", &mut large);
            links.push((sender, receiver, message));
        }
        assert_eq!(large.0.strong_count(), 3);
        for (sender, receiver, message) in &mut links {
            let mut received = Vec::new();
            while received.len() < 2 {
                sender.flush();
                while let Some(text) = receiver.lines.receive::<String>() {
                    received.push(text.unwrap());
                }
            }
            assert!(received == [message, "next"]);
            assert!(receiver.lines.received.capacity() <= 2 * KEPT_BYTES);
        }
        assert_eq!(large.0.strong_count(), 0);
    }
}
