//! Connections to many agents, opened in parallel, with one inbox.

use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::link::{Link, Ssh, feed};
use super::protocol::{Reply, Request};

/// How many connections may be in their handshake at once. A jump host's sshd starts to refuse at
/// ten.
const OPENING: usize = 16;
const TRIES: u32 = 4;

pub(super) enum News {
    Reply(usize, Reply),
    Warning(usize, String),
    /// The connection failed or ended, for this reason.
    Closed(usize, String),
    Signal(i32),
}

/// How many of the servers have answered.
#[derive(Clone, Copy)]
pub(crate) struct Progress {
    pub done: usize,
    pub total: usize,
}

pub(super) struct Fleet {
    outboxes: Vec<Sender<Request>>,
    pub inbox: Receiver<News>,
    pub postbox: SyncSender<News>,
}

impl Fleet {
    pub fn open(ssh: &Ssh, hosts: &[String]) -> Self {
        let (postbox, inbox) = mpsc::sync_channel(256);
        let (release, permits) = mpsc::channel();
        (0..OPENING).for_each(|_| release.send(()).unwrap_or(()));
        let permits = Arc::new(Mutex::new(permits));
        let connect = |(index, host): (usize, &String)| {
            let (outbox, requests) = mpsc::channel();
            let (ssh, host, postbox, permits, release) =
                (ssh.clone(), host.clone(), postbox.clone(), Arc::clone(&permits), release.clone());
            std::thread::spawn(move || {
                let _ = permits.lock().map(|permits| permits.recv());
                let opened = open_patiently(&ssh, &host, index, &postbox);
                let _ = release.send(());
                let reason = opened.map_or_else(
                    |reason| reason,
                    |(link, agent)| {
                        std::thread::spawn(move || feed(agent, &requests));
                        listen(link, index, &postbox)
                    },
                );
                postbox.send(News::Closed(index, reason))
            });
            outbox
        };
        Self { outboxes: hosts.iter().enumerate().map(connect).collect(), inbox, postbox }
    }

    /// It waits in a queue until the connection is open.
    pub fn send(&self, index: usize, request: Request) {
        let _ = self.outboxes[index].send(request);
    }
}

/// A busy sshd drops new connections before it greets them, and takes them a moment later.
fn open_patiently(
    ssh: &Ssh,
    host: &str,
    index: usize,
    postbox: &SyncSender<News>,
) -> Result<(Link, std::process::ChildStdin), String> {
    let mut tries = 1;
    loop {
        let postbox = postbox.clone();
        match Link::open(ssh, host, move |warning| {
            drop(postbox.send(News::Warning(index, warning)))
        }) {
            Err(reason)
                if tries < TRIES
                    && ["Connection closed by", "Connection reset by"]
                        .iter()
                        .any(|sign| reason.contains(sign)) =>
            {
                std::thread::sleep(Duration::from_millis(200) * tries);
                tries += 1;
            }
            opened => return opened,
        }
    }
}

fn listen(mut link: Link, index: usize, postbox: &SyncSender<News>) -> String {
    while link.receive().is_some_and(|reply| postbox.send(News::Reply(index, reply)).is_ok()) {}
    format!("the connection was lost: {}", link.last_words())
}

/// Puts one request to each host, and returns each one's reply or why there is none.
pub(crate) fn ask_all(
    ssh: &Ssh,
    hosts: &[String],
    request: impl Fn(usize) -> Request,
    mut on_progress: impl FnMut(Progress),
) -> Vec<Result<Reply, String>> {
    let fleet = Fleet::open(ssh, hosts);
    (0..hosts.len()).for_each(|index| fleet.send(index, request(index)));
    let mut answers: Vec<Option<Result<Reply, String>>> = hosts.iter().map(|_| None).collect();
    let mut progress = Progress { done: 0, total: hosts.len() };
    while progress.done < progress.total {
        on_progress(progress);
        let (index, answer) = match fleet.inbox.recv_timeout(Duration::from_secs(1)) {
            Ok(
                News::Reply(index, Reply::Refused { message, .. }) | News::Closed(index, message),
            ) => (index, Err(message)),
            Ok(News::Reply(index, reply)) => (index, Ok(reply)),
            _ => continue,
        };
        progress.done += usize::from(answers[index].is_none());
        answers[index].get_or_insert(answer);
    }
    on_progress(progress);
    answers.into_iter().flatten().collect()
}
