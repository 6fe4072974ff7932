//! The socket between the front and the supervisor. Its end of file is how each learns of the
//! other's death.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Event, Outcome};

/// From the supervisor. The front answers with bare signal numbers.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    Event(Event),
    /// The job's record has this name, should the front have to finish it.
    Recorded(String),
    Finished(Outcome),
}

/// Lines of JSON.
pub(super) struct Channel {
    socket: UnixStream,
    received: Vec<u8>,
    is_closed: bool,
}

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        let end = |socket| Self { socket, received: Vec::new(), is_closed: false };
        UnixStream::pair().map(|(a, b)| (end(a), end(b)))
    }

    /// A peer that is gone is noticed by `receive`.
    pub fn send(&mut self, message: &impl Serialize) {
        let mut line = serde_json::to_vec(message).unwrap_or_default();
        line.push(b'\n');
        let _ = self.write_all(&line);
    }

    /// The next message, if one has arrived. It never waits.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        let mut buffer = [0; 4096];
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.received) {
                let line: Vec<u8> = self.received.drain(..=end).collect();
                return serde_json::from_slice(&line).ok();
            }
            match rustix::net::recv(&self.socket, &mut buffer, RecvFlags::DONTWAIT) {
                Ok((length @ 1.., _)) => self.received.extend(&buffer[..length]),
                Err(Errno::AGAIN | Errno::INTR) => return None,
                Ok(_) | Err(_) => {
                    self.is_closed = true;
                    return None;
                }
            }
        }
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// What to wait on, unless nothing more can come.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        (!self.is_closed).then(|| self.socket.as_fd())
    }
}

impl Write for Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::net::send(&self.socket, bytes, SendFlags::NOSIGNAL)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
