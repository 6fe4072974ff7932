//! Connections to many agents, a few opened at a time. No call waits.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use log::debug;

use super::connection::{Connection, ConnectionEvent};
use super::dialler::Dialler;
use super::error::LinkError;
use super::session::Request;
use super::ssh::Ssh;
use crate::sys::{LargeMessage, readable};

/// How many connections may be in their handshake at once. A jump host's sshd refuses some above
/// ten, and those are tried again. A lower limit would slow every launch that has no jump host.
const MOST_HANDSHAKES: usize = 16;
/// A handshake that takes longer is with a server that is down, and must not keep others waiting.
const SLOW_HANDSHAKE: Duration = Duration::from_secs(3);
const TRIES: u32 = 4;
const RETRY_STEP: Duration = Duration::from_millis(200);

pub(crate) struct Connections {
    dialler: Dialler,
    queue: VecDeque<Dial>,
    open: BTreeMap<usize, (Dial, Connection)>,
    large_message: LargeMessage,
}

#[derive(Clone)]
struct Dial {
    server: usize,
    host: String,
    tries: u32,
    /// When the connection may be opened, and afterwards when it was opened.
    at: Instant,
}

impl Connections {
    pub fn new(ssh: Ssh, silence: Duration) -> Self {
        Self {
            dialler: Dialler::new(ssh, silence),
            queue: VecDeque::new(),
            open: BTreeMap::new(),
            large_message: LargeMessage::default(),
        }
    }

    /// Opens a connection, in place of any that the server has.
    pub fn connect(&mut self, server: usize, host: &str) {
        self.disconnect(server);
        self.queue.push_back(Dial { server, host: host.to_owned(), tries: 1, at: Instant::now() });
    }

    pub fn disconnect(&mut self, server: usize) {
        self.queue.retain(|dial| dial.server != server);
        self.open.remove(&server);
    }

    /// The request is dropped if the server has no connection.
    pub fn send(&mut self, server: usize, request: &Request) {
        if let Some((_, connection)) = self.open.get_mut(&server) {
            connection.send(request, &mut self.large_message);
        }
    }

    pub fn greeted(&self) -> Vec<usize> {
        let greeted = self.open.iter().filter(|(_, (_, connection))| connection.is_greeted());
        greeted.map(|(server, _)| *server).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.queue.is_empty()
    }

    pub fn sources(&self) -> Vec<Option<BorrowedFd<'_>>> {
        self.open.values().map(|(_, connection)| connection.source()).collect()
    }

    /// How long until `poll` should be called even if nothing comes.
    pub fn pause(&mut self) -> Option<Duration> {
        let next_dial = (!self.queue.is_empty()).then_some(RETRY_STEP);
        self.open
            .values_mut()
            .filter_map(|(_, connection)| connection.pause())
            .chain(next_dial)
            .min()
    }

    pub fn poll(&mut self) -> Vec<(usize, ConnectionEvent)> {
        let has_input = readable(&self.sources());
        let mut events = Vec::new();
        for ((server, (_, connection)), has_input) in self.open.iter_mut().zip(has_input) {
            if !has_input && connection.is_greeted() && connection.source().is_some() {
                continue;
            }
            while let Some(event) = connection.poll(&self.dialler) {
                let is_last = matches!(event, ConnectionEvent::Closed(_));
                events.push((*server, event));
                if is_last {
                    break;
                }
            }
        }
        let mut reported = Vec::new();
        for (server, event) in events {
            if let ConnectionEvent::Closed(error) = &event
                && self.close_and_retry(server, error)
            {
                continue;
            }
            reported.push((server, event));
        }
        self.open_due(&mut reported);
        reported
    }

    /// Closes a connection, and returns whether it will be tried again. A busy sshd drops new
    /// connections before it greets them, and takes them a moment later.
    fn close_and_retry(&mut self, server: usize, error: &LinkError) -> bool {
        let Some((mut dial, _)) = self.open.remove(&server) else { return false };
        let LinkError::Login { stderr_line, .. } = error else { return false };
        let was_dropped = stderr_line.contains("Connection closed by")
            || stderr_line.contains("Connection reset by");
        if !was_dropped || dial.tries >= TRIES {
            return false;
        }
        dial.at = Instant::now() + RETRY_STEP * dial.tries;
        dial.tries += 1;
        self.queue.push_back(dial);
        true
    }

    fn open_due(&mut self, events: &mut Vec<(usize, ConnectionEvent)>) {
        while self.handshakes() < MOST_HANDSHAKES
            && let Some(position) = self.queue.iter().position(|dial| dial.at <= Instant::now())
            && let Some(mut dial) = self.queue.remove(position)
        {
            debug!("connecting to {}, try {}", dial.host, dial.tries);
            dial.at = Instant::now();
            match Connection::open(&self.dialler, &dial.host) {
                Ok(connection) => drop(self.open.insert(dial.server, (dial, connection))),
                Err(error) => events.push((dial.server, ConnectionEvent::Closed(error))),
            }
        }
    }

    fn handshakes(&self) -> usize {
        let silent = self.open.values().filter(|(_, connection)| connection.is_in_handshake());
        silent.filter(|(dial, _)| dial.at.elapsed() < SLOW_HANDSHAKE).count()
    }
}
