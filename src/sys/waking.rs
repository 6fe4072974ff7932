//! A channel between threads whose receiver can sleep in `poll`, beside other descriptors.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

/// The sending end. Each message wakes the receiver, and so does dropping the last sender.
pub(crate) struct WakingSender<T> {
    // Dropped before the socket, so that the woken receiver finds the channel closed.
    messages: Sender<T>,
    socket: Arc<UnixStream>,
}

pub(crate) struct WakingReceiver<T> {
    pub messages: Receiver<T>,
    socket: UnixStream,
}

pub(crate) fn waking_channel<T>() -> io::Result<(WakingSender<T>, WakingReceiver<T>)> {
    let (sender, receiver) = mpsc::channel();
    let (writer, reader) = UnixStream::pair()?;
    writer.set_nonblocking(true)?;
    reader.set_nonblocking(true)?;
    let sender = WakingSender { messages: sender, socket: Arc::new(writer) };
    Ok((sender, WakingReceiver { messages: receiver, socket: reader }))
}

impl<T> WakingSender<T> {
    pub fn send(&self, message: T) {
        let _ = self.messages.send(message);
        let _ = (&*self.socket).write(&[0]);
    }
}

impl<T> Clone for WakingSender<T> {
    fn clone(&self) -> Self {
        Self { messages: self.messages.clone(), socket: Arc::clone(&self.socket) }
    }
}

impl<T> WakingReceiver<T> {
    /// Lets `poll` sleep again. Call this before reading the messages, so that none is missed.
    pub fn clear_wakeups(&self) {
        let _ = (&self.socket).read(&mut [0; 1024]);
    }
}

impl<T> AsFd for WakingReceiver<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
