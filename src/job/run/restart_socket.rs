//! The socket on which `ranktable restart` asks a job's coordinator.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::driver::Transport;
use crate::event::{EventKind, InstanceStatus, JobEvent, Refusal};
use crate::job::coordinator::Coordinator;
use crate::plan::Revision;
use crate::spec::{ANSWER_TIMEOUT, JobFileOrigin};
use crate::store::Record;
use crate::sys::{Channel, socket};
use crate::table::RoleInstance;

#[derive(Serialize, Deserialize)]
pub(crate) enum RestartRequest {
    Describe,
    /// Find out whether the instances could start in this way. Nothing changes.
    Check(Box<Revision>),
    /// Restart the instances in this way, and send each new state that they have.
    Restart(Box<Revision>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum RestartReply {
    Described { job_file: JobFileOrigin, instances: Vec<(RoleInstance, InstanceStatus)> },
    Accepted,
    Refused(Refusal),
    Changed(InstanceStatus),
}

/// One server's answer to the check with this number.
pub(super) struct PlanCheck {
    pub number: u64,
    pub server: usize,
    pub refusal: Option<Refusal>,
}

#[derive(Default)]
pub(super) struct RestartSocket {
    /// `None` in a job without roles, and if the socket could not be bound.
    listener: Option<(UnixListener, JobFileOrigin)>,
    clients: Vec<Client>,
    checks_made: u64,
    /// New clients wait just after `resume`, or a server that is connecting would count as lost.
    is_paused: bool,
}

struct Client {
    channel: Channel,
    check: Option<PendingCheck>,
    watched: Vec<RoleInstance>,
}

struct PendingCheck {
    number: u64,
    servers: BTreeSet<usize>,
    deadline: Instant,
}

fn name(record: &Record) -> String {
    format!("restart/{}", record.name())
}

/// Connects to the coordinator of a run that was launched on this machine.
#[cfg(feature = "cli")]
pub(crate) fn connect_for_restart(record: &Record) -> Option<Channel> {
    socket::connect(&name(record)).map(Channel::new)
}

impl RestartSocket {
    pub fn open(record: &Record, job_file: Option<&JobFileOrigin>) -> Self {
        let Some(job_file) = job_file else { return Self::default() };
        let listener = socket::listen(&name(record)).ok().map(|own| (own, job_file.clone()));
        Self { listener, ..Self::default() }
    }

    /// Answers without waiting. Returns the instances to restart, whose roles have been revised.
    pub fn serve(
        &mut self,
        coordinator: &Coordinator,
        transport: &mut impl Transport,
    ) -> Vec<RoleInstance> {
        let mut restarts = Vec::new();
        let Some((listener, job_file)) = &self.listener else { return restarts };
        self.is_paused = coordinator.is_catching_up();
        while !self.is_paused
            && let Some(socket) = socket::accept(listener)
        {
            let channel = Channel::new(socket);
            self.clients.push(Client { channel, check: None, watched: Vec::new() });
        }
        for client in &mut self.clients {
            match client.channel.lines.receive() {
                Some(Ok(RestartRequest::Describe)) => {
                    let instances = coordinator.instance_statuses();
                    let job_file = job_file.clone();
                    client.channel.send(&RestartReply::Described { job_file, instances });
                }
                Some(Ok(RestartRequest::Check(revision))) => {
                    self.checks_made += 1;
                    let number = self.checks_made;
                    let servers = coordinator.working_servers_of(&revision.instances);
                    for server in &servers {
                        transport.check_plan(number, *server, &revision);
                    }
                    let deadline = Instant::now() + ANSWER_TIMEOUT;
                    client.check = Some(PendingCheck { number, servers, deadline });
                }
                Some(Ok(RestartRequest::Restart(revision))) => {
                    let checked = coordinator.check_restart(&revision.instances);
                    if let Err(refusal) = checked.and_then(|()| transport.revise(&revision)) {
                        client.channel.send(&RestartReply::Refused(refusal));
                        continue;
                    }
                    client.channel.send(&RestartReply::Accepted);
                    client.watched.clone_from(&revision.instances);
                    restarts.extend(revision.instances);
                }
                Some(Err(_)) => {
                    let refusal = Refusal::new("another build of ranktable runs the job");
                    client.channel.send(&RestartReply::Refused(
                        refusal.with_cure("run `ranktable restart` with that build"),
                    ));
                }
                None => {}
            }
        }
        let answers = transport.take_plan_checks();
        for client in &mut self.clients {
            client.review_check(&answers);
        }
        self.clients.retain(|client| !client.channel.lines.is_closed());
        restarts
    }

    /// Tells each client what has become of its instances.
    pub fn note(&mut self, event: &JobEvent) {
        for client in self.clients.iter_mut().filter(|client| !client.watched.is_empty()) {
            let is_watched =
                event.instance.as_ref().is_some_and(|own| client.watched.contains(own));
            match &event.kind {
                EventKind::InstanceChanged(status) if is_watched => {
                    client.channel.send(&RestartReply::Changed(status.clone()));
                }
                EventKind::Stopping { cause } => {
                    let refusal = Refusal::new(format!("the whole job is stopping: {cause}"));
                    client.channel.send(&RestartReply::Refused(refusal));
                }
                _ => {}
            }
        }
    }

    pub fn sources(&self) -> Vec<Option<BorrowedFd<'_>>> {
        let mut sources = Vec::new();
        sources.extend(self.clients.iter().map(|client| client.channel.lines.source()));
        if !self.is_paused {
            sources.push(self.listener.as_ref().map(|(listener, _)| listener.as_fd()));
        }
        sources
    }

    /// How long until `serve` should be called in any case.
    pub fn pause(&mut self) -> Option<Duration> {
        let mut pauses = Vec::new();
        for Client { channel, check, .. } in &mut self.clients {
            pauses.push(channel.flush());
            pauses.push(
                check.as_ref().map(|own| own.deadline.saturating_duration_since(Instant::now())),
            );
        }
        pauses.into_iter().flatten().min()
    }
}

impl Client {
    fn review_check(&mut self, answers: &[PlanCheck]) {
        let Some(check) = &mut self.check else { return };
        let mut refusal = None;
        for answer in answers.iter().filter(|answer| answer.number == check.number) {
            check.servers.remove(&answer.server);
            if let Some(own) = answer.refusal.clone() {
                let message = format!("server {}: {own}", answer.server);
                refusal = Some(Refusal { message, ..own });
            }
        }
        let reply = match (refusal, check.servers.first()) {
            (Some(refusal), _) => RestartReply::Refused(refusal),
            (None, None) => RestartReply::Accepted,
            (None, Some(_)) if Instant::now() < check.deadline => return,
            (None, Some(server)) => RestartReply::Refused(
                Refusal::new(format!("server {server} does not answer")).with_cure("try again"),
            ),
        };
        self.check = None;
        self.channel.send(&reply);
    }
}
