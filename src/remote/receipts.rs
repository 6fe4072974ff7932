//! Tells the thread that owns the connections which pieces of output have been shown.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

pub(crate) struct Receipts {
    sender: Sender<usize>,
    returned: Receiver<usize>,
    bell: Arc<UnixStream>,
    ringer: UnixStream,
}

/// It is returned by being dropped.
pub(crate) struct Receipt {
    server: usize,
    sender: Sender<usize>,
    bell: Arc<UnixStream>,
}

impl Receipts {
    pub fn new() -> io::Result<Self> {
        let (sender, returned) = mpsc::channel();
        let (bell, ringer) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        ringer.set_nonblocking(true)?;
        Ok(Self { sender, returned, bell: Arc::new(bell), ringer })
    }

    pub fn issue(&self, server: usize) -> Receipt {
        Receipt { server, sender: self.sender.clone(), bell: Arc::clone(&self.bell) }
    }

    /// The server of each that has come back.
    pub fn take(&mut self) -> Vec<usize> {
        let _ = self.ringer.read(&mut [0; 1024]);
        self.returned.try_iter().collect()
    }
}

impl AsFd for Receipts {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ringer.as_fd()
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        let _ = self.sender.send(self.server);
        let _ = (&*self.bell).write(&[0]);
    }
}
