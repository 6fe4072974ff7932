//! The supervisor's loop on a server of a cluster job. The loop takes orders from the latest
//! connection, and tells a new connection what it has missed.

use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant, SystemTime};

use super::input_feeder::InputFeeder;
use crate::event::{EventKind, JobCause, JobEvent, between, remember};
use crate::history::evidence::FailureLogScanner;
use crate::job::prepare::Replanner;
use crate::launch::{
    ControlInput, FrontLine, Interruption, JobStreams, Order, StackSocket, Supervisor,
};
use crate::remote::{Preparation, Reply, Request};
use crate::store::Journal;
use crate::sys::{Channel, clock, socket, wait_for};

const LAST_EVENTS_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct ServerLoop<'a> {
    pub supervisor: Supervisor<'a>,
    pub replanner: Replanner,
    pub log_scanner: FailureLogScanner,
    pub stack_socket: StackSocket,
    pub front: FrontLine<'a>,
    pub listener: &'a UnixListener,
    pub journal: &'a mut Journal,
    pub contact: Option<Contact>,
    /// How long the coordinator may be silent before its connection is dropped.
    pub lost_after: Duration,
    /// The events since the last start. The coordinator had all earlier ones by then.
    pub recent_events: Vec<JobEvent>,
    /// Why the whole job ends, once the coordinator has said so.
    pub job_cause: Option<JobCause>,
    /// Set if the ranks use the launcher's standard streams.
    pub streams: Option<&'a JobStreams>,
    /// Set if this server has the rank that reads the launcher's input.
    pub input: Option<InputFeeder>,
}

/// The connection to the coordinator, by way of a relay.
pub(super) struct Contact {
    link: Channel,
    heard: Instant,
    /// Whether the connection has had the events that it missed, so that new ones may follow.
    has_joined: bool,
}

impl Contact {
    /// The connection over which the server was prepared.
    pub fn first(link: Channel) -> Self {
        Self { link, heard: Instant::now(), has_joined: true }
    }

    fn receive(&mut self) -> Option<serde_json::Result<Request>> {
        let request = self.link.lines.receive()?;
        self.heard = Instant::now();
        Some(request)
    }
}

impl ServerLoop<'_> {
    pub fn run(mut self) {
        self.supervisor.obey(Order::Prepare);
        // The relay passes input on only after the `prepared` event.
        self.publish();
        self.offer_streams();
        loop {
            self.take_interruptions();
            self.take_requests();
            self.check_contact();
            let pause = self.supervisor.advance();
            self.feed_input();
            self.publish();
            if self.supervisor.is_finished() {
                break;
            }
            let stacks_pause = self.stack_socket.serve(&self.supervisor);
            self.sleep(pause.min(stacks_pause));
        }
        self.journal.close();
        if let Some(contact) = &mut self.contact {
            contact.link.deliver(LAST_EVENTS_TIMEOUT);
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
            self.supervisor.step(ControlInput::Interruption(interruption));
        }
    }

    fn take_requests(&mut self) {
        if let Some(socket) = socket::accept(self.listener) {
            let link = Channel::new(socket);
            self.contact = Some(Contact { link, heard: Instant::now(), has_joined: false });
            self.supervisor.step(ControlInput::Connected);
        }
        while let Some(request) = self.contact.as_mut().and_then(Contact::receive) {
            match request {
                Ok(Request::Join(join)) => {
                    self.offer_streams();
                    self.replay(join.after);
                }
                Ok(Request::Input { offset, bytes }) => {
                    if let Some(input) = &mut self.input {
                        input.add(offset, bytes);
                    }
                }
                Ok(Request::Order(order)) => self.obey(order),
                Ok(Request::PrepareServer(preparation)) => self.plan_again(&preparation),
                Ok(Request::CheckPlan { number, preparation }) => {
                    self.check_plan(number, &preparation)
                }
                Ok(Request::Ping(asked)) => {
                    let quiet_for =
                        self.supervisor.last_output().map(|at| between(at, SystemTime::now()));
                    self.send(&Reply::Pong { asked, at: clock::now(), quiet_for });
                }
                Ok(_) | Err(_) => self.send(&Reply::unexpected_request()),
            }
        }
    }

    /// Tells a new connection where the output is, and whether input is wanted.
    fn offer_streams(&mut self) {
        if let Some(streams) = self.streams {
            self.send(&Reply::Spool(streams.spool_address()));
        }
        if let Some(input) = &self.input {
            self.send(&Reply::InputRead { offset: input.read() });
            self.send(&Reply::InputWanted);
        }
    }

    fn feed_input(&mut self) {
        if let Some(input) = &mut self.input
            && input.advance()
        {
            let offset = input.read();
            self.send(&Reply::InputRead { offset });
        }
    }

    fn obey(&mut self, order: Order) {
        // The order that ends a replaced server comes with no `Join`, and says nothing of the job.
        if let Order::Finish(cause) = &order
            && self.contact.as_ref().is_some_and(|contact| contact.has_joined)
        {
            self.job_cause = Some(cause.clone());
        }
        self.supervisor.obey(order);
    }

    fn send(&mut self, reply: &Reply) {
        if let Some(contact) = &mut self.contact {
            contact.link.send(reply);
        }
    }

    /// Takes on a table with a spare in it, or a revised role, while the devices stay locked.
    fn plan_again(&mut self, preparation: &Preparation) {
        let planned = self.replanner.plan(&preparation.spec, &preparation.table);
        if let Err(error) = planned.and_then(|plan| Ok(self.supervisor.replace_plan(plan)?)) {
            self.supervisor.report(EventKind::Refused(error.refusal()));
        }
    }

    fn check_plan(&mut self, number: u64, Preparation { spec, table, .. }: &Preparation) {
        let planned = self.replanner.plan(spec, table);
        let checked = planned.and_then(|plan| Ok(self.supervisor.check_plan(&plan)?));
        self.send(&Reply::PlanChecked {
            number,
            refusal: checked.err().map(|error| error.refusal()),
        });
    }

    fn replay(&mut self, after: Option<SystemTime>) {
        let Some(contact) = &mut self.contact else { return };
        contact.has_joined = true;
        let missed = self.recent_events.iter().filter(|event| Some(event.at) > after);
        let joined = Reply::Joined { at: clock::now() };
        contact.link.send_all(missed.cloned().map(Reply::Event).chain([joined]));
    }

    fn check_contact(&mut self) {
        let Some(Contact { link, heard, .. }) = &self.contact else { return };
        if link.lines.is_closed() || heard.elapsed() >= self.lost_after {
            self.contact = None;
            self.supervisor.step(ControlInput::Disconnected);
        }
    }

    fn publish(&mut self) {
        let mut events = self.log_scanner.take_events(&mut self.supervisor);
        if let Some(JobEvent { kind: EventKind::Finished(outcome), .. }) = events.last()
            && self.job_cause.as_ref() == Some(&outcome.cause)
        {
            self.journal.note_end_of_job();
        }
        if let Err(fault) = self.journal.write(&events) {
            self.supervisor.report(EventKind::Unrecorded { message: fault.to_string() });
            // The warning goes first, since a command that detached the job ends at its start.
            events.splice(..0, self.supervisor.take_events());
        }
        if let Some(Contact { link, has_joined: true, .. }) = &mut self.contact {
            link.send_all(events.iter().cloned().map(Reply::Event));
        }
        if events.iter().any(|event| event.kind == EventKind::Starting) {
            self.recent_events.clear();
        }
        for event in events {
            remember(&mut self.recent_events, event);
        }
    }

    fn sleep(&mut self, pause: Duration) {
        let unsent = self.contact.as_mut().and_then(|contact| contact.link.flush());
        let mut sources = self.front.sources();
        sources.extend([
            Some(self.listener.as_fd()),
            self.journal.stop_requests(),
            self.stack_socket.source(),
        ]);
        let mut silence_left = None;
        if let Some(Contact { link, heard, .. }) = &self.contact {
            sources.push(link.lines.source());
            silence_left = Some(self.lost_after.saturating_sub(heard.elapsed()));
        }
        let input = self.input.as_ref().and_then(InputFeeder::pause);
        let pauses = [Some(pause), unsent, input, silence_left, self.journal.pause()];
        wait_for(&sources, pauses.into_iter().flatten().min());
    }
}
