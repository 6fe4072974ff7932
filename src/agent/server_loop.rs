//! The supervisor's loop on a server of a cluster job. The loop takes orders from the latest
//! connection. Without a coordinator it never restarts anything, and only ends.

use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant, SystemTime};

use libc::{SIGKILL, SIGTERM};

use crate::event::{EventKind, Exit, JobCause, JobEvent, between};
use crate::history::evidence::FailureLogScanner;
use crate::launch::{FrontLine, Interruption, Order, StackSocket, Supervisor};
use crate::remote::{Reply, Request};
use crate::spec::JobSpec;
use crate::store::Journal;
use crate::sys::{Channel, clock, socket, wait_for};

/// How long the devices are held, with nothing running, for a coordinator that may come back to
/// restart.
const HOLD_DEVICES: Duration = Duration::from_secs(5);
const LAST_EVENTS_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct ServerLoop<'a> {
    spec: &'a JobSpec,
    supervisor: Supervisor<'a>,
    log_scanner: FailureLogScanner,
    stack_socket: StackSocket,
    front: FrontLine<'a>,
    listener: &'a UnixListener,
    journal: &'a mut Journal,
    contact: Contact,
    /// The events since the last start was ordered. The coordinator had all earlier ones by then.
    recent_events: Vec<JobEvent>,
    /// What the last order to start said.
    start_order: Option<StartOrder>,
}

enum Contact {
    /// A new connection, which has not yet said which events it has missed.
    Joining {
        link: Channel,
        heard: Instant,
    },
    Joined {
        link: Channel,
        heard: Instant,
    },
    Alone {
        since: Instant,
    },
}

#[derive(Clone, Copy)]
struct StartOrder {
    attempt: u32,
    is_last: bool,
    time_limit: Option<Instant>,
}

impl<'a> ServerLoop<'a> {
    pub fn new(
        spec: &'a JobSpec,
        supervisor: Supervisor<'a>,
        front: FrontLine<'a>,
        listener: &'a UnixListener,
        link: Channel,
        journal: &'a mut Journal,
    ) -> Self {
        let contact = Contact::Joined { link, heard: Instant::now() };
        Self {
            spec,
            supervisor,
            log_scanner: FailureLogScanner::default(),
            stack_socket: StackSocket::open(journal.record()),
            front,
            listener,
            journal,
            contact,
            recent_events: Vec::new(),
            start_order: None,
        }
    }

    pub fn run(mut self) {
        self.supervisor.obey(Order::Prepare);
        loop {
            self.take_interruptions();
            self.take_requests();
            self.check_contact();
            let mut pause = self.supervisor.advance();
            if let Contact::Alone { since } = self.contact {
                let own_pause = self.advance_alone(since);
                pause = self.supervisor.advance().min(own_pause);
            }
            self.publish();
            if self.supervisor.is_finished() {
                break;
            }
            let stacks_pause = self.stack_socket.serve(&self.supervisor);
            self.sleep(pause.min(stacks_pause));
        }
        self.journal.close();
        if let Some(link) = self.contact.link() {
            link.deliver(LAST_EVENTS_TIMEOUT);
        }
    }

    fn take_interruptions(&mut self) {
        let mut interruptions = self.front.interruptions();
        if let Some(warnings) = self.front.take_findings() {
            self.supervisor.take_findings(warnings);
        }
        if self.journal.is_asked_to_stop() {
            interruptions.push(Interruption::StopAsked);
        }
        for interruption in interruptions {
            match interruption {
                Interruption::PassOn(signal) => self.supervisor.obey(Order::PassOn(signal)),
                Interruption::End(signal) => self.end(JobCause::Signal { signal }, SIGTERM),
                Interruption::StopAsked => self.end(JobCause::Stopped, SIGTERM),
                Interruption::FrontDied => {
                    self.end(JobCause::launcher_died(Exit::Signal(SIGKILL)), SIGKILL)
                }
            }
        }
    }

    /// Ends this server's part for good, and tells the coordinator why.
    fn end(&mut self, cause: JobCause, signal: i32) {
        self.stop(cause.clone(), signal);
        self.supervisor.obey(Order::Finish(cause));
    }

    fn stop(&mut self, cause: JobCause, signal: i32) {
        self.supervisor.report(EventKind::Stopping { cause: cause.clone() });
        self.supervisor.stop(cause, signal);
    }

    fn take_requests(&mut self) {
        if let Some(socket) = socket::accept(self.listener) {
            self.contact = Contact::Joining { link: Channel::new(socket), heard: Instant::now() };
        }
        while let Some(request) = self.contact.receive() {
            match request {
                Ok(Request::Join(join)) => self.replay(join.after),
                Ok(Request::Order(order)) => self.obey(order),
                Ok(Request::Ping(asked)) => {
                    let quiet_for =
                        self.supervisor.last_output().map(|at| between(at, SystemTime::now()));
                    self.contact.send([Reply::Pong { asked, at: clock::now(), quiet_for }]);
                }
                Ok(_) | Err(_) => self.contact.send([Reply::unexpected_request()]),
            }
        }
    }

    fn obey(&mut self, order: Order) {
        if let Order::Start { attempt, is_last, time_left } = order
            && self.start_order.is_none_or(|last| last.attempt < attempt)
        {
            let time_limit = time_left.map(|time_left| Instant::now() + time_left);
            self.start_order = Some(StartOrder { attempt, is_last, time_limit });
            self.recent_events.clear();
        }
        self.supervisor.obey(order);
    }

    fn replay(&mut self, after: Option<SystemTime>) {
        let alone = Contact::Alone { since: Instant::now() };
        self.contact = match std::mem::replace(&mut self.contact, alone) {
            Contact::Joining { link, heard } => Contact::Joined { link, heard },
            unchanged => unchanged,
        };
        let missed = self.recent_events.iter().filter(|event| Some(event.at) > after);
        self.contact.send(missed.cloned().map(Reply::Event).chain([Reply::Joined]));
    }

    fn check_contact(&mut self) {
        let (Contact::Joining { link, heard } | Contact::Joined { link, heard }) = &self.contact
        else {
            return;
        };
        if link.lines.is_closed() || heard.elapsed() >= self.spec.silence_limit() {
            self.contact = Contact::Alone { since: Instant::now() };
            // A detached job's ranks never die for want of their coordinator.
            if self.supervisor.is_busy() && !self.spec.detach {
                self.stop(JobCause::CoordinatorLost, SIGTERM);
            }
        }
    }

    /// Without a coordinator, keeps the job's time limit and finishes when nothing runs. Returns
    /// how long until the next call.
    fn advance_alone(&mut self, alone_since: Instant) -> Duration {
        if !self.supervisor.is_busy() {
            let may_restart = self.start_order.is_some_and(|order| !order.is_last);
            let rest = HOLD_DEVICES.saturating_sub(alone_since.elapsed());
            if may_restart && !rest.is_zero() {
                return rest;
            }
            let cause = self.supervisor.last_cause().cloned();
            self.supervisor.obey(Order::Finish(cause.unwrap_or(JobCause::CoordinatorLost)));
            return Duration::MAX;
        }
        let (Some(start_order), Some(limit)) = (&mut self.start_order, self.spec.timeout) else {
            return Duration::MAX;
        };
        if start_order.time_limit.take_if(|at| *at <= Instant::now()).is_some() {
            self.end(JobCause::TimedOut { limit }, SIGTERM);
            return Duration::ZERO;
        }
        start_order
            .time_limit
            .map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()))
    }

    fn publish(&mut self) {
        let mut events = self.log_scanner.take_events(&mut self.supervisor);
        if let Err(fault) = self.journal.write(&events) {
            self.supervisor.report(EventKind::Unrecorded { message: fault.to_string() });
            // The warning goes first, since a command that detached the job ends at its start.
            events.splice(..0, self.supervisor.take_events());
        }
        if matches!(self.contact, Contact::Joined { .. }) {
            self.contact.send(events.iter().cloned().map(Reply::Event));
        }
        self.recent_events.extend(events);
    }

    fn sleep(&mut self, pause: Duration) {
        let unsent = self.contact.link().and_then(Channel::flush);
        let mut sources = self.front.sources();
        sources.extend([
            Some(self.listener.as_fd()),
            self.journal.stop_requests(),
            self.stack_socket.source(),
        ]);
        let mut silence_left = None;
        if let Contact::Joining { link, heard } | Contact::Joined { link, heard } = &self.contact {
            sources.push(link.lines.source());
            silence_left = Some(self.spec.silence_limit().saturating_sub(heard.elapsed()));
        }
        let pauses = [Some(pause), unsent, silence_left, self.journal.pause()];
        wait_for(&sources, pauses.into_iter().flatten().min());
    }
}

impl Contact {
    fn link(&mut self) -> Option<&mut Channel> {
        match self {
            Self::Joining { link, .. } | Self::Joined { link, .. } => Some(link),
            Self::Alone { .. } => None,
        }
    }

    fn receive(&mut self) -> Option<serde_json::Result<Request>> {
        let (Self::Joining { link, heard } | Self::Joined { link, heard }) = self else {
            return None;
        };
        let request = link.lines.receive()?;
        *heard = Instant::now();
        Some(request)
    }

    fn send(&mut self, replies: impl IntoIterator<Item = Reply>) {
        if let Some(link) = self.link() {
            link.send_all(replies);
        }
    }
}
