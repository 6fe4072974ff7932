//! The coordinator's end of its sessions with the servers.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant, SystemTime};

use super::input_sender::InputSender;
use super::restart_socket::PlanCheck;
use super::swaps::ClusterLayout;
use crate::event::{Refusal, between};
use crate::job::coordinator::{Input, Policy};
use crate::launch::{Mailbox, Order, Output, Update};
use crate::plan::Revision;
use crate::remote::{
    ClockOffset, ConnectionEvent, Connections, Join, Preparation, Reply, Request, ServerSlot,
};
use crate::sys::{WakingReceiver, WakingSender, clock, wait_for, waking_channel};

/// The recorded time of the last output is moved in steps of at least this length.
const OUTPUT_STEP: Duration = Duration::from_secs(1);

/// What outlives one connection to a server.
#[derive(Default)]
struct LinkState {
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

/// The connections to a job's servers, and what comes over them as the coordinator's inputs.
pub(super) struct Links {
    pub job: ClusterLayout,
    run: String,
    connections: Connections,
    states: BTreeMap<usize, LinkState>,
    beat: Duration,
    next_beat: Instant,
    pub mailbox: Mailbox,
    receipt_sender: WakingSender<usize>,
    /// The server of each piece of output that has been shown.
    receipts: WakingReceiver<usize>,
    /// Output that is held back until the events that came before it have been passed on.
    output: Vec<Output>,
    /// Set if rank 0 gets our standard input.
    input: Option<InputSender>,
    last_output: SystemTime,
    marked_output: SystemTime,
    /// The answers that have come to `check_plan`.
    pub plan_checks: Vec<PlanCheck>,
}

impl Links {
    pub fn new(
        job: ClusterLayout,
        run: String,
        connections: Connections,
        mailbox: Mailbox,
    ) -> io::Result<Self> {
        let (receipt_sender, receipts) = waking_channel()?;
        let input = if job.spec.destinations.is_some() { Some(InputSender::new()?) } else { None };
        Ok(Self {
            input,
            beat: Policy::from(&job.spec).reach.beat().unwrap_or_default(),
            job,
            run,
            connections,
            states: BTreeMap::new(),
            next_beat: Instant::now(),
            mailbox,
            receipt_sender,
            receipts,
            plan_checks: Vec::new(),
            output: Vec::new(),
            last_output: SystemTime::UNIX_EPOCH,
            marked_output: SystemTime::UNIX_EPOCH,
        })
    }

    pub fn poll(&mut self) -> Vec<Input> {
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
        let inputs = events
            .into_iter()
            .filter_map(|(server, event)| self.take_event(server, event))
            .collect();
        if let Some((server, request)) = self.input.as_mut().and_then(InputSender::poll) {
            self.connections.send(server, &request);
        }
        inputs
    }

    fn take_event(&mut self, server: usize, event: ConnectionEvent) -> Option<Input> {
        let state = self.states.entry(server).or_default();
        state.has_joined |=
            matches!(event, ConnectionEvent::Reply(Reply::Joined { .. } | Reply::Vacant));
        match event {
            ConnectionEvent::Greeted => {
                let join = Join {
                    slot: self.job.slot(&self.run, server),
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
            ConnectionEvent::Reply(Reply::Joined { at }) => Some(Input::Joined(server, at)),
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
                state.has_joined.then_some(Input::Heartbeat(server, at))
            }
            ConnectionEvent::Reply(Reply::Output { process, stream, text }) => {
                let receipt = Box::new(Receipt { server, sender: self.receipt_sender.clone() });
                self.output.push(Output { server, process, stream, text, _receipt: Some(receipt) });
                None
            }
            ConnectionEvent::Reply(Reply::InputWanted) => {
                self.input.as_mut()?.note_wanted(server);
                None
            }
            ConnectionEvent::Reply(Reply::InputRead { offset }) => {
                self.input.as_mut()?.note_read(offset);
                None
            }
            ConnectionEvent::Reply(Reply::PlanChecked { number, refusal }) => {
                self.plan_checks.push(PlanCheck { number, server, refusal });
                None
            }
            ConnectionEvent::Reply(Reply::Done) => {
                self.connections.disconnect(server);
                None
            }
            ConnectionEvent::Reply(_) => None,
        }
    }

    pub fn slot(&self, server: usize) -> ServerSlot {
        self.job.slot(&self.run, server)
    }

    /// Has every server send all its events again, for a coordinator that takes over.
    pub fn ask_for_backlogs(&mut self) {
        for server in self.job.hosts.keys() {
            self.states.entry(*server).or_default().last_event = Some(SystemTime::UNIX_EPOCH);
        }
    }

    pub fn connect(&mut self, server: usize) {
        self.states.entry(server).or_default().has_joined = false;
        self.connections.connect(server, &self.job.hosts[&server]);
    }

    pub fn disconnect(&mut self, server: usize) {
        self.connections.disconnect(server);
    }

    /// Forgets what was known of a server that is now another machine.
    pub fn forget(&mut self, server: usize) {
        self.states.remove(&server);
        self.job.sourced.remove(&server);
    }

    pub fn send(&mut self, server: usize, order: Order) {
        let request = match order {
            Order::Prepare => {
                let mut preparation = self.preparation(server);
                // A server that is prepared again may have rebooted, so it runs the scripts again.
                preparation.spec.sourced = self.job.sourced.remove(&server).unwrap_or_default();
                Request::PrepareServer(preparation)
            }
            order => Request::Order(order),
        };
        self.connections.send(server, &request);
    }

    pub fn check_plan(&mut self, number: u64, server: usize, revision: &Revision) {
        let mut preparation = self.preparation(server);
        revision.apply_to(&mut preparation.spec.roles);
        self.connections.send(server, &Request::CheckPlan { number, preparation });
    }

    fn preparation(&self, server: usize) -> Box<Preparation> {
        Box::new(Preparation {
            spec: self.job.spec.clone(),
            table: self.job.table.clone(),
            server_count: self.job.hosts.len(),
            slot: self.slot(server),
        })
    }

    /// The time of the last output on any server, when that has moved on.
    pub fn take_last_output(&mut self) -> Option<SystemTime> {
        if between(self.marked_output, self.last_output) < OUTPUT_STEP {
            return None;
        }
        self.marked_output = self.last_output;
        Some(self.last_output)
    }

    pub fn pass_on_output(&mut self) {
        for output in self.output.drain(..) {
            self.mailbox.send(Update::Output(output));
        }
    }

    pub fn sources(&self) -> Vec<Option<BorrowedFd<'_>>> {
        let mut sources = self.connections.sources();
        sources.push(Some(self.receipts.as_fd()));
        sources.push(self.input.as_ref().and_then(InputSender::source));
        sources
    }

    pub fn pause(&mut self) -> Option<Duration> {
        let beat = self.next_beat.saturating_duration_since(Instant::now());
        let input = self.input.as_ref().and_then(InputSender::pause);
        [self.connections.pause(), Some(beat), input].into_iter().flatten().min()
    }

    /// Receives the rest of the output, until all has come or this process ends.
    pub fn drain_output(mut self) {
        self.input = None;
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
