//! A job on every server of a table. Its driver runs here, and reaches each server through ssh.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::driver::{EventSinks, JobSummary, Transport, drive};
use super::event_file::EventFile;
use super::swaps::{ClusterLayout, Swaps};
use crate::event::{JobEvent, Recap, Refusal, between};
use crate::host::host_name;
use crate::job::coordinator::{Coordinator, Input, Policy, SpareTask};
use crate::job::prepare::ClusterPlan;
use crate::launch::{Follower, Interruption, Mailbox, Order, Output, StartError, Update};
use crate::machines::server_checker::ServerChecker;
use crate::plan::JobId;
use crate::remote::{
    ClockOffset, ConnectionEvent, Connections, Join, Preparation, Reply, Request, ServerSlot, Ssh,
};
use crate::store::{Journal, Logins, Part, Record, Store};
use crate::sys::{Signals, WakingReceiver, WakingSender, clock, wait_for, waking_channel};

/// The recorded time of the last output is moved in steps of at least this length.
const OUTPUT_STEP: Duration = Duration::from_secs(1);

pub(crate) struct ClusterJob {
    pub layout: ClusterLayout,
    pub job_id: JobId,
    pub checker: Arc<ServerChecker>,
    pub store: Store,
}

impl ClusterJob {
    pub fn new(planned: ClusterPlan, store: Store) -> Self {
        let ClusterPlan { job_id, spec, shared, hosts, .. } = planned;
        let checker = Arc::new(ServerChecker::new(&spec, &shared, &hosts));
        Self { layout: ClusterLayout { spec, table: shared, hosts }, job_id, checker, store }
    }

    /// Runs the job, and takes this process's signals until it is over. The process must have one
    /// thread.
    pub(super) fn run(
        self,
        observer: impl FnMut(Update) + Send + 'static,
    ) -> Result<JobSummary, StartError> {
        let logins = Logins {
            hosts: self.layout.hosts.clone(),
            ssh_command: self.layout.spec.ssh_command.clone(),
            remote_command: self.layout.spec.remote_command.clone(),
            cwd: self.layout.spec.cwd.clone().into(),
            is_detached: self.layout.spec.detach,
        };
        let policy = Policy::from(&self.layout.spec);
        let connections = Connections::new(Ssh::of(&logins), self.layout.spec.silence_limit());
        let record = Record::starting(self.job_id.as_str(), &host_name());
        let journal =
            Journal::new(Some(self.store.clone()), record, policy.grace, Part::Whole(logins));
        let event_files = EventFile::open_all(&self.layout.spec.event_files())?;
        let run = journal.run_id().to_owned();
        let mut sinks = EventSinks { journal, event_files, is_detached: self.layout.spec.detach };

        let signals = Signals::watch()?;
        // A suspended command sends no heartbeat, which the servers would take for a cut network.
        // SAFETY: ignoring a signal has no preconditions.
        unsafe { libc::signal(libc::SIGTSTP, libc::SIG_IGN) };
        let follower = Follower::start(|_, _| false, observer)?;
        let spares: Vec<String> =
            self.layout.spec.spares.iter().map(|spare| spare.name.clone()).collect();
        let swaps = Swaps::new(Arc::clone(&self.checker));
        let coordinator = Coordinator::new(clock::now(), policy, &self.layout.hosts, &spares);
        let links = Links::new(self.layout, run, connections, follower.mailbox.clone())?;
        let mut transport =
            SshTransport { links, swaps, signals: &signals, recap: Recap::default() };
        let outcome = drive(coordinator, &mut transport, &mut sinks);

        let SshTransport { links, recap, .. } = transport;
        let drainer = std::thread::Builder::new().spawn(move || links.drain_output());
        let is_output_cut = !follower.drain(&signals, &outcome.cause) || drainer.is_err();
        Ok(JobSummary { outcome, recap, is_output_cut })
    }
}

/// What outlives one connection to a server.
#[derive(Default)]
struct LinkState {
    /// How many machines have been this server before.
    predecessors: u32,
    offset: ClockOffset,
    /// The time of the server's last event, by the server's clock.
    last_event: Option<SystemTime>,
    /// Whether this connection has answered `Join`. Until then only the agent is known to run, and
    /// the supervisor may be frozen.
    has_joined: bool,
}

/// Goes with a piece of output. When it is dropped, its server may send another piece.
struct Receipt {
    server: usize,
    sender: WakingSender<usize>,
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.sender.send(self.server);
    }
}

struct Links {
    job: ClusterLayout,
    run: String,
    connections: Connections,
    states: BTreeMap<usize, LinkState>,
    beat: Duration,
    next_beat: Instant,
    mailbox: Mailbox,
    receipt_sender: WakingSender<usize>,
    /// The server of each piece of output that has been shown.
    receipts: WakingReceiver<usize>,
    /// Output that is held back until the events that came before it have been passed on.
    output: Vec<Output>,
    last_output: SystemTime,
    marked_output: SystemTime,
}

impl Links {
    fn new(
        job: ClusterLayout,
        run: String,
        connections: Connections,
        mailbox: Mailbox,
    ) -> io::Result<Self> {
        let (receipt_sender, receipts) = waking_channel()?;
        Ok(Self {
            beat: Policy::from(&job.spec).reach.beat().unwrap_or_default(),
            job,
            run,
            connections,
            states: BTreeMap::new(),
            next_beat: Instant::now(),
            mailbox,
            receipt_sender,
            receipts,
            output: Vec::new(),
            last_output: SystemTime::UNIX_EPOCH,
            marked_output: SystemTime::UNIX_EPOCH,
        })
    }

    fn poll(&mut self) -> Vec<Input> {
        self.receipts.clear_wakeups();
        for server in self.receipts.messages.try_iter() {
            self.connections.send(server, &Request::More);
        }
        if Instant::now() >= self.next_beat {
            self.next_beat = Instant::now() + self.beat;
            for server in self.connections.greeted() {
                self.connections.send(server, &Request::Ping(clock::now()));
            }
        }
        let events = self.connections.poll();
        events.into_iter().filter_map(|(server, event)| self.take_event(server, event)).collect()
    }

    fn take_event(&mut self, server: usize, event: ConnectionEvent) -> Option<Input> {
        let state = self.states.entry(server).or_default();
        state.has_joined |= matches!(event, ConnectionEvent::Reply(Reply::Joined | Reply::Vacant));
        match event {
            ConnectionEvent::Greeted => {
                let join = Join {
                    slot: ServerSlot {
                        run: self.run.clone(),
                        server,
                        predecessors: state.predecessors,
                    },
                    after: state.last_event,
                    lost_after: self.job.spec.silence_limit(),
                    shown: self.job.spec.shown(),
                };
                // The ping is first, so that the events which were missed are timed by a fresh
                // offset.
                self.connections.send(server, &Request::Ping(clock::now()));
                self.connections.send(server, &Request::Join(join));
                None
            }
            ConnectionEvent::Closed(error) => {
                Some(Input::Closed { server, error: Refusal::from(&error) })
            }
            ConnectionEvent::Reply(Reply::Joined) => Some(Input::Joined(server)),
            ConnectionEvent::Reply(Reply::Vacant) => Some(Input::Vacant(server)),
            ConnectionEvent::Reply(Reply::Event(mut event)) => {
                state.last_event = Some(event.at);
                event.at = state.offset.to_ours(event.at);
                event.server = Some(server);
                Some(Input::Event(event))
            }
            ConnectionEvent::Reply(Reply::Pong { asked, at, quiet_for }) => {
                let now = clock::now();
                state.offset.note(asked, at, now);
                let written = quiet_for.and_then(|quiet_for| now.checked_sub(quiet_for));
                self.last_output = written.map_or(self.last_output, |at| at.max(self.last_output));
                state.has_joined.then_some(Input::Heartbeat(server))
            }
            ConnectionEvent::Reply(Reply::Output { process, text }) => {
                let receipt = Box::new(Receipt { server, sender: self.receipt_sender.clone() });
                self.output.push(Output { server, process, text, _receipt: Some(receipt) });
                None
            }
            ConnectionEvent::Reply(Reply::Done) => {
                self.connections.disconnect(server);
                None
            }
            ConnectionEvent::Reply(_) => None,
        }
    }

    fn slot(&self, server: usize) -> ServerSlot {
        let predecessors = self.states.get(&server).map_or(0, |state| state.predecessors);
        ServerSlot { run: self.run.clone(), server, predecessors }
    }

    fn pass_on_output(&mut self) {
        for output in self.output.drain(..) {
            self.mailbox.send(Update::Output(output));
        }
    }

    fn sources(&self) -> Vec<Option<BorrowedFd<'_>>> {
        let mut sources = self.connections.sources();
        sources.push(Some(self.receipts.as_fd()));
        sources
    }

    fn pause(&mut self) -> Option<Duration> {
        let beat = self.next_beat.saturating_duration_since(Instant::now());
        self.connections.pause().into_iter().chain([beat]).min()
    }

    /// Receives the rest of the output, until all has come or this process ends.
    fn drain_output(mut self) {
        for server in self.connections.greeted() {
            self.connections.send(server, &Request::Leave);
        }
        while !self.connections.is_empty() {
            let pause = self.pause();
            wait_for(&self.sources(), pause);
            self.poll();
            self.pass_on_output();
        }
    }
}

struct SshTransport<'s> {
    links: Links,
    swaps: Swaps,
    signals: &'s Signals,
    recap: Recap,
}

impl Transport for SshTransport<'_> {
    fn connect(&mut self, server: usize) {
        self.links.states.entry(server).or_default().has_joined = false;
        self.links.connections.connect(server, &self.links.job.hosts[&server]);
    }

    fn disconnect(&mut self, server: usize) {
        self.links.connections.disconnect(server);
    }

    fn send(&mut self, server: usize, order: Order) {
        let slot = self.links.slot(server);
        let Links { job, connections, .. } = &mut self.links;
        let request = match order {
            Order::Prepare => Request::PrepareServer(Box::new(Preparation {
                spec: job.spec.clone(),
                table: job.table.clone(),
                slot,
            })),
            order => Request::Order(order),
        };
        connections.send(server, &request);
    }

    fn run_task(&mut self, task: SpareTask) {
        let slot = self.links.slot(task.server());
        self.swaps.start(task, slot, &self.links.job);
    }

    fn replace(&mut self, server: usize, spare: String) {
        let slot = self.links.slot(server);
        let state = LinkState { predecessors: slot.predecessors + 1, ..LinkState::default() };
        self.links.states.insert(server, state);
        self.swaps.commit(slot, spare, &mut self.links.job);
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
