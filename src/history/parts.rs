//! Works out on which machines a run is, and asks them.

use super::{Entry, Fault, Jobs, Listener};
use crate::remote::{Question, Ssh, ask_all};
use crate::store::{Listing, Part, ProcessRecord};

/// Which machines of a cluster job are meant.
#[derive(Clone, Copy)]
pub(super) enum Machines {
    Current,
    /// The machines that ran this attempt. Spares may have replaced some of them since.
    OfAttempt(u32),
}

/// Where a run's ranks are.
pub(super) enum Parts<'a> {
    Local { run: &'a str, server: usize },
    Remote(RemoteParts<'a>),
}

#[derive(Default)]
pub(super) struct RemoteParts<'a> {
    pub ssh: Ssh,
    pub parts: Vec<RunPart<'a>>,
}

/// One server's part of a run.
pub(super) struct RunPart<'a> {
    pub host: &'a str,
    pub run: &'a str,
    pub server: usize,
    pub processes: &'a [ProcessRecord],
}

impl Jobs {
    /// Where the run with these entries is. Servers that the user has named are taken as they are,
    /// whatever `machines` says.
    pub(super) fn parts<'a>(&self, run: &'a [Entry], machines: Machines) -> Parts<'a> {
        if let Some(servers) = &self.servers {
            let parts = run.iter().filter_map(RunPart::of_entry).collect();
            return Parts::Remote(RemoteParts { ssh: servers.ssh.clone(), parts });
        }
        let Some(Entry { listing, .. }) = run.first() else {
            return Parts::Remote(RemoteParts::default());
        };
        let Part::Whole(cluster) = &listing.part else {
            return Parts::Local { run: &listing.run, server: listing.record.server_index };
        };
        Parts::Remote(RemoteParts {
            ssh: Ssh::of(cluster),
            parts: cluster_parts(listing, machines),
        })
    }
}

fn cluster_parts(listing: &Listing, machines: Machines) -> Vec<RunPart<'_>> {
    let run = &listing.run;
    let mut parts = Vec::new();
    for (server, processes) in listing.by_server() {
        let mut host = server.host.as_str();
        if let Machines::OfAttempt(attempt) = machines {
            host = listing.former_host(server.index, attempt).unwrap_or(host);
        }
        parts.push(RunPart { host, run, server: server.index, processes });
    }
    parts
}

impl<'a> RunPart<'a> {
    fn of_entry(Entry { host, listing }: &'a Entry) -> Option<Self> {
        Some(Self {
            host: host.as_deref()?,
            run: &listing.run,
            server: listing.record.server_index,
            processes: &listing.record.processes,
        })
    }
}

impl<'a> RemoteParts<'a> {
    /// Asks each part's host about that part.
    pub fn ask<Q: Question>(
        &self,
        question: impl Fn(&RunPart) -> Q,
        listener: &mut dyn Listener,
    ) -> Vec<(&'a str, Q::Answer)> {
        ask_hosts(&self.ssh, self.parts.iter().map(|part| (part.host, question(part))), listener)
    }
}

/// Asks all hosts at once. Returns the answers in order, and tells `listener` of the other hosts.
pub(super) fn ask_hosts<'h, Q: Question>(
    ssh: &Ssh,
    questions: impl Iterator<Item = (&'h str, Q)>,
    listener: &mut dyn Listener,
) -> Vec<(&'h str, Q::Answer)> {
    let questions: Vec<_> = questions.collect();
    let hosts: Vec<&str> = questions.iter().map(|(host, _)| *host).collect();
    let replies = ask_all(ssh, questions, &mut |progress| listener.progress(progress));
    let mut answers = Vec::new();
    for (host, reply) in hosts.into_iter().zip(replies) {
        match reply {
            Ok(answer) => answers.push((host, answer)),
            Err(error) => listener.fault(Fault::Server { host: host.to_owned(), error }),
        }
    }
    answers
}
