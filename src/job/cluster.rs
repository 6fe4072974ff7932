//! A job on every server of a table. Its driver runs here, and reaches each server through ssh.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::coordinator::{Coordinator, Errand, Input};
use super::driver::{Books, Conclusion, Wiring, drive};
use super::event_file::EventFile;
use super::examiner::Examiner;
use super::link::protocol::{Join, Post, Preparation, Reply, Request};
use super::link::{ClockOffset, Fleet, LinkError, News, Receipts, Ssh};
use super::swaps::{Seating, Swaps};
use crate::event::{JobEvent, Recap, between};
use crate::host::host_name;
use crate::launch::{
    Follower, Interruption, Mailbox, Order, Output, Signals, StartError, Update, clock, wait_for,
};
use crate::plan::JobId;
use crate::store::{Journal, Logins, Part, Record, Store};

/// The mark of the last output is moved in steps of at least this.
const OUTPUT_STEP: Duration = Duration::from_secs(1);

pub(crate) struct ClusterJob {
    pub seating: Seating,
    pub job_id: JobId,
    pub examiner: Arc<Examiner>,
    pub store: Store,
}

impl ClusterJob {
    /// This process must have one thread. It takes the job's signals until the job is over.
    pub(super) fn run(
        self,
        observer: impl FnMut(Update) + Send + 'static,
    ) -> Result<Conclusion, StartError> {
        let cluster = Logins {
            hosts: self.seating.hosts.clone(),
            ssh_command: self.seating.spec.ssh_command.clone(),
            remote_command: self.seating.spec.remote_command.clone(),
            cwd: self.seating.spec.cwd.clone().into(),
            is_detached: self.seating.spec.detach,
        };
        let policy = self.seating.spec.policy();
        let fleet = Fleet::new(Ssh::of(&cluster), self.seating.spec.silence_limit());
        let record = Record::starting(self.job_id.as_str(), &host_name());
        let journal =
            Journal::new(Some(self.store.clone()), record, policy.grace, Part::Whole(cluster));
        let event_files = EventFile::open_all(&self.seating.spec.event_files())?;
        let run = journal.run_id().to_owned();
        let mut books = Books { journal, event_files, is_detached: self.seating.spec.detach };

        let signals = Signals::watch()?;
        // A suspended command sends no heartbeat, which the servers would take for a cut network.
        // SAFETY: ignoring a signal has no preconditions.
        unsafe { libc::signal(libc::SIGTSTP, libc::SIG_IGN) };
        let follower = Follower::start(|_, _| false, observer)?;
        let spares: Vec<String> =
            self.seating.spec.spares.iter().map(|spare| spare.name.clone()).collect();
        let swaps = Swaps::new(Arc::clone(&self.examiner));
        let coordinator = Coordinator::new(clock::now(), policy, &self.seating.hosts, &spares);
        let links = Links::new(self.seating, run, fleet, follower.mailbox.clone())?;
        let mut wiring = Remote { links, swaps, signals: &signals, recap: Recap::default() };
        let outcome = drive(coordinator, &mut wiring, &mut books);

        let Remote { links, recap, .. } = wiring;
        let sender = std::thread::Builder::new().spawn(move || links.see_off());
        let is_output_cut = !follower.drain(&signals, &outcome.cause) || sender.is_err();
        Ok(Conclusion { outcome, recap, is_output_cut })
    }
}

/// What outlives one connection to a server.
#[derive(Default)]
struct LinkState {
    /// How many machines have been this server before.
    predecessors: u32,
    offset: ClockOffset,
    /// The time of the last event from it, by its own clock.
    last_event: Option<SystemTime>,
    /// Whether this connection has answered `Join`. Until then only the agent is known to run, and
    /// the supervisor may be frozen.
    is_met: bool,
}

struct Links {
    job: Seating,
    run: String,
    fleet: Fleet,
    peers: BTreeMap<usize, LinkState>,
    beat: Duration,
    next_beat: Instant,
    mailbox: Mailbox,
    receipts: Receipts,
    /// Held back until the events that came before it have been passed on.
    output: Vec<Output>,
    last_output: SystemTime,
    marked_output: SystemTime,
}

impl Links {
    fn new(job: Seating, run: String, fleet: Fleet, mailbox: Mailbox) -> io::Result<Self> {
        Ok(Self {
            beat: job.spec.policy().reach.beat().unwrap_or_default(),
            job,
            run,
            fleet,
            peers: BTreeMap::new(),
            next_beat: Instant::now(),
            mailbox,
            receipts: Receipts::new()?,
            output: Vec::new(),
            last_output: SystemTime::UNIX_EPOCH,
            marked_output: SystemTime::UNIX_EPOCH,
        })
    }

    fn poll(&mut self) -> Vec<Input> {
        for server in self.receipts.take() {
            self.fleet.send(server, &Request::More);
        }
        if Instant::now() >= self.next_beat {
            self.next_beat = Instant::now() + self.beat;
            for server in self.fleet.greeted() {
                self.fleet.send(server, &Request::Ping(clock::now()));
            }
        }
        let news = self.fleet.poll();
        news.into_iter().filter_map(|(server, news)| self.take(server, news)).collect()
    }

    fn take(&mut self, server: usize, news: News) -> Option<Input> {
        let peer = self.peers.entry(server).or_default();
        peer.is_met |= matches!(news, News::Reply(Reply::Joined | Reply::Vacant));
        match news {
            News::Greeted(greeting) => {
                if let Err(error) = greeting.check_for_jobs() {
                    return self.close(server, &error);
                }
                let join = Join {
                    post: Post { run: self.run.clone(), server, predecessors: peer.predecessors },
                    after: peer.last_event,
                    lost_after: self.job.spec.silence_limit(),
                    shown: self.job.spec.shown(),
                };
                // The ping is first, so that the events which were missed are timed by a fresh
                // offset.
                self.fleet.send(server, &Request::Ping(clock::now()));
                self.fleet.send(server, &Request::Join(join));
                None
            }
            News::Closed(error) => Some(Input::Closed { server, detail: error.to_string() }),
            News::Reply(Reply::Refused { message, .. }) => {
                self.close(server, &LinkError::Refused { message })
            }
            News::Reply(Reply::Joined) => Some(Input::Joined(server)),
            News::Reply(Reply::Vacant) => Some(Input::Vacant(server)),
            News::Reply(Reply::Event(mut event)) => {
                peer.last_event = Some(event.at);
                event.at = peer.offset.to_ours(event.at);
                event.server = Some(server);
                Some(Input::Event(event))
            }
            News::Reply(Reply::Pong { asked, at, quiet_for }) => {
                let now = clock::now();
                peer.offset.note(asked, at, now);
                let written = quiet_for.and_then(|quiet_for| now.checked_sub(quiet_for));
                self.last_output = written.map_or(self.last_output, |at| at.max(self.last_output));
                peer.is_met.then_some(Input::Heartbeat(server))
            }
            News::Reply(Reply::Output { process, text }) => {
                let receipt = Box::new(self.receipts.issue(server));
                self.output.push(Output { server, process, text, _receipt: Some(receipt) });
                None
            }
            News::Reply(Reply::Done) => {
                self.fleet.disconnect(server);
                None
            }
            News::Reply(_) => None,
        }
    }

    fn post(&self, server: usize) -> Post {
        let predecessors = self.peers.get(&server).map_or(0, |peer| peer.predecessors);
        Post { run: self.run.clone(), server, predecessors }
    }

    fn close(&mut self, server: usize, error: &LinkError) -> Option<Input> {
        self.fleet.disconnect(server);
        Some(Input::Closed { server, detail: error.to_string() })
    }

    fn pass_on_output(&mut self) {
        for output in self.output.drain(..) {
            self.mailbox.send(Update::Output(output));
        }
    }

    fn sources(&self) -> Vec<Option<BorrowedFd<'_>>> {
        let mut sources = self.fleet.sources();
        sources.push(Some(self.receipts.as_fd()));
        sources
    }

    fn pause(&mut self) -> Option<Duration> {
        let beat = self.next_beat.saturating_duration_since(Instant::now());
        self.fleet.pause().into_iter().chain([beat]).min()
    }

    /// Takes the rest of the output, for as long as this process lets it.
    fn see_off(mut self) {
        for server in self.fleet.greeted() {
            self.fleet.send(server, &Request::Leave);
        }
        while !self.fleet.is_empty() {
            let pause = self.pause();
            wait_for(&self.sources(), pause);
            self.poll();
            self.pass_on_output();
        }
    }
}

struct Remote<'s> {
    links: Links,
    swaps: Swaps,
    signals: &'s Signals,
    recap: Recap,
}

impl Wiring for Remote<'_> {
    fn connect(&mut self, server: usize) {
        self.links.peers.entry(server).or_default().is_met = false;
        self.links.fleet.connect(server, &self.links.job.hosts[&server]);
    }

    fn disconnect(&mut self, server: usize) {
        self.links.fleet.disconnect(server);
    }

    fn send(&mut self, server: usize, order: Order) {
        let post = self.links.post(server);
        let Links { job, fleet, .. } = &mut self.links;
        let request = match order {
            Order::Prepare => Request::PrepareServer(Box::new(Preparation {
                spec: job.spec.clone(),
                table: job.table.clone(),
                post,
            })),
            order => Request::Order(order),
        };
        fleet.send(server, &request);
    }

    fn run_errand(&mut self, errand: Errand) {
        let post = self.links.post(errand.server());
        self.swaps.start(errand, post, &self.links.job);
    }

    fn replace(&mut self, server: usize, spare: String) {
        let post = self.links.post(server);
        self.links.peers.insert(
            server,
            LinkState { predecessors: post.predecessors + 1, ..LinkState::default() },
        );
        self.swaps.commit(post, spare, &mut self.links.job);
    }

    fn poll(&mut self) -> Vec<Input> {
        let signals = std::iter::from_fn(|| self.signals.next());
        let mut inputs: Vec<_> =
            signals.filter_map(Interruption::of_signal).map(Input::Interruption).collect();
        inputs.extend(self.links.poll());
        inputs.extend(self.swaps.poll(&self.recap));
        inputs
    }

    fn publish(&mut self, events: Vec<JobEvent>) {
        for event in events {
            self.recap.note(&event);
            self.links.mailbox.send(Update::Event(event));
        }
        self.links.pass_on_output();
    }

    fn sources(&self) -> Vec<Option<BorrowedFd<'_>>> {
        let mut sources = self.links.sources();
        sources.push(Some(self.signals.as_fd()));
        sources
    }

    fn pause(&mut self) -> Option<Duration> {
        self.links.pause().into_iter().chain(self.swaps.pause()).min()
    }

    fn take_last_output(&mut self) -> Option<SystemTime> {
        let Links { last_output, marked_output, .. } = &mut self.links;
        if between(*marked_output, *last_output) < OUTPUT_STEP {
            return None;
        }
        *marked_output = *last_output;
        Some(*last_output)
    }
}
