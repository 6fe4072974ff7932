//! The relay joins a coordinator to this server's supervisor, and adds the ranks' output. The relay
//! lives only as long as its connection, and the supervisor does not depend on it.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::mpsc::{self, Sender};
use std::time::Instant;

use log::debug;
use rustix::process::{WaitOptions, wait};

use super::reply_writer::ReplyWriter;
use crate::event::EventKind;
use crate::launch::{Follower, Mailbox, Output, SpoolAddress, SpoolReader, Update};
use crate::remote::{
    AGENT, CONTAINER_VARIABLE, Join, Preparation, Reply, Request, ServerSlot, WINDOW,
};
use crate::spec::ProcessEnv;
use crate::store::Part;
use crate::sys::{Channel, Lines, Signals, clock, is_readable, socket, wait_for};

struct Relay<'a> {
    join: Join,
    requests: Lines,
    replies: &'a ReplyWriter,
    process_env: &'a ProcessEnv,
    supervisor_link: SupervisorLink,
    /// The log follower's mailbox. `None` once the coordinator has asked for the rest of the
    /// output.
    mailbox: Option<Mailbox>,
    /// A pipe that reaches its end when the follower has sent all output.
    output_end: PipeReader,
    /// Each permit lets the follower send one piece of output.
    permits: Sender<()>,
    /// The last front that we started, which we must reap.
    front: Option<Child>,
    heard: Instant,
}

/// The relay's connection to this server's part of the job.
#[derive(Default)]
enum SupervisorLink {
    #[default]
    None,
    /// The front is making its plan, and reads nothing meanwhile.
    Preparing(Channel),
    Supervising(Channel),
    /// The supervisor has sent `finished`, and is about to close the connection.
    Finished(Channel),
}

pub(super) fn run(
    join: Join,
    requests: Lines,
    replies: &ReplyWriter,
    process_env: &ProcessEnv,
) -> io::Result<()> {
    let (permits, follower) = follow(&join, replies.clone())?;
    let mut relay = Relay {
        join,
        requests,
        replies,
        process_env,
        supervisor_link: SupervisorLink::None,
        mailbox: Some(follower.mailbox),
        output_end: follower.done,
        permits,
        front: None,
        heard: Instant::now(),
    };
    if relay.find_supervisor() {
        while relay.take_requests()? && relay.take_replies() {
            if is_readable(Some(relay.output_end.as_fd())) {
                replies.send(&Reply::Done);
                break;
            }
            relay.sleep();
        }
    }
    if process_env.variable(CONTAINER_VARIABLE).is_some() {
        relay.reap_fronts();
    }
    Ok(())
}

fn follow(join: &Join, replies: ReplyWriter) -> io::Result<(Sender<()>, Follower)> {
    let (permits, granted) = mpsc::channel();
    for _ in 0..WINDOW {
        let _ = permits.send(());
    }
    let shown = join.shown.clone();
    let follower = Follower::start(
        move |position, rank| shown.includes(position, rank),
        move |update| {
            if let Update::Output(Output { process, stream, text, .. }) = update
                && granted.recv().is_ok()
            {
                replies.send(&Reply::Output { process, stream, text });
            }
        },
    )?;
    Ok((permits, follower))
}

impl Relay<'_> {
    /// Joins a running supervisor, or else replays the recorded events. Returns false after a
    /// refusal.
    fn find_supervisor(&mut self) -> bool {
        if let Some(socket) = socket::connect(&self.join.slot.socket_name()) {
            let mut channel = Channel::new(socket);
            channel.send(&Request::Join(self.join.clone()));
            self.supervisor_link = SupervisorLink::Supervising(channel);
            return true;
        }
        let ServerSlot { run: id, server, predecessors } = &self.join.slot;
        let mut runs = self.process_env.store().runs();
        // Two hosts may be one machine, which then has the records of the replaced host.
        let is_new_spare = *predecessors > 0 && self.join.after.is_none();
        runs.retain(|run| run.id() == *id && run.record.server_index == *server && !is_new_spare);
        if let Some(last) = runs.iter().rfind(|run| *run.part() == Part::Server) {
            if last.is_running() {
                self.replies.send(&Reply::refusal(
                    "the job's supervisor is running on the server, but this login is in a \
                     different network namespace and cannot reach it",
                ));
                return false;
            }
            for event in last.events().filter(|event| Some(event.at) > self.join.after) {
                self.replies.send(&Reply::Event(event));
            }
        }
        self.replies.send(&Reply::Vacant);
        true
    }

    /// Returns whether the coordinator is still there.
    fn take_requests(&mut self) -> io::Result<bool> {
        while let Some(request) = self.requests.receive() {
            self.heard = Instant::now();
            match (request, &mut self.supervisor_link) {
                (Ok(Request::More), _) => drop(self.permits.send(())),
                (Ok(Request::Leave), _) => self.mailbox = None,
                (
                    Ok(
                        request @ (Request::Ping(_)
                        | Request::Order(_)
                        | Request::Input { .. }
                        | Request::CheckPlan { .. }
                        | Request::PrepareServer(_)),
                    ),
                    SupervisorLink::Supervising(channel),
                ) => {
                    channel.send(&request);
                }
                (Ok(Request::PrepareServer(preparation)), _) => self.start_front(preparation)?,
                (Ok(Request::Ping(asked)), _) => {
                    self.replies.send(&Reply::Pong { asked, at: clock::now(), quiet_for: None });
                }
                // The request was sent before the coordinator heard of the supervisor's end.
                (Ok(Request::Order(_) | Request::Input { .. } | Request::CheckPlan { .. }), _) => {}
                (Ok(_) | Err(_), _) => self.replies.send(&Reply::unexpected_request()),
            }
        }
        Ok(!self.requests.is_closed() && self.heard.elapsed() <= self.join.lost_after)
    }

    /// Returns false if the supervisor has gone without sending `finished`, or has dropped us.
    fn take_replies(&mut self) -> bool {
        while let Some(reply) =
            self.supervisor_link.channel().and_then(|channel| channel.lines.receive())
        {
            match reply {
                Ok(Reply::Hello(_)) => {}
                Ok(Reply::Spool(address)) => self.follow_spool(&address),
                Ok(Reply::Event(event)) => {
                    self.supervisor_link =
                        std::mem::take(&mut self.supervisor_link).after(&event.kind);
                    self.replies.send(&Reply::Event(event.clone()));
                    if let Some(mailbox) = &self.mailbox {
                        mailbox.send(Update::Event(event));
                    }
                }
                Ok(reply) => self.replies.send(&reply),
                Err(_) => self.replies.send(&Reply::unexpected_request()),
            }
        }
        if !self.supervisor_link.channel().is_some_and(|channel| channel.lines.is_closed()) {
            return true;
        }
        if let SupervisorLink::Finished(_) = std::mem::take(&mut self.supervisor_link) {
            self.replies.send(&Reply::Vacant);
            return true;
        }
        self.replies.send(&Reply::refusal("the job's supervisor was killed"));
        false
    }

    /// If the spool cannot be opened, the logs are followed, with both streams in one.
    fn follow_spool(&self, address: &SpoolAddress) {
        match (SpoolReader::open(address), &self.mailbox) {
            (Ok(reader), Some(mailbox)) => mailbox.follow_spool(self.join.slot.server, reader),
            (Ok(_), None) => {}
            (Err(error), _) => debug!("cannot open the spool: {error}"),
        }
    }

    fn sleep(&mut self) {
        let unsent = self.supervisor_link.channel().and_then(Channel::flush);
        let silence_left = self.join.lost_after.saturating_sub(self.heard.elapsed());
        let replies = self.supervisor_link.channel().and_then(|channel| channel.lines.source());
        let sources = [self.requests.source(), replies, Some(self.output_end.as_fd())];
        wait_for(&sources, Some(unsent.map_or(silence_left, |unsent| unsent.min(silence_left))));
    }

    /// Leaves the supervisor, and waits for the fronts that we started. A container's first process
    /// is often `sleep`, which would leave them as zombies.
    fn reap_fronts(mut self) {
        if let (SupervisorLink::Preparing(_), Some(front)) =
            (&self.supervisor_link, &mut self.front)
        {
            let _ = front.kill();
        }
        drop(self);
        while matches!(wait(WaitOptions::empty()), Ok(_) | Err(rustix::io::Errno::INTR)) {}
    }

    /// Starts the front as a new process, since it must have one thread and outlive the relay.
    /// While the front prepares, it dies with the relay.
    fn start_front(&mut self, preparation: Box<Preparation>) -> io::Result<()> {
        if let Some(front) = &mut self.front
            && let Ok(Some(status)) = front.try_wait()
        {
            debug!("reaped pid {}: {status}", front.id());
        }
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new(std::env::current_exe()?);
        // `agent` is first, since a program that calls `serve_as_agent` looks only there.
        command.arg(AGENT).arg("--host-root").arg(&self.process_env.machine.root);
        command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        // SAFETY: the function makes only async-signal-safe calls and allocates nothing.
        unsafe { command.pre_exec(Signals::leave_terminal_but_die_with_parent) };
        let front = self.front.insert(command.spawn()?);
        debug!("spawned the server's front as pid {}", front.id());
        let mut channel = Channel::new(ours);
        channel.send(&Request::Supervise(preparation));
        self.supervisor_link = SupervisorLink::Preparing(channel);
        Ok(())
    }
}

impl SupervisorLink {
    fn channel(&mut self) -> Option<&mut Channel> {
        match self {
            Self::None => None,
            Self::Preparing(channel) | Self::Supervising(channel) | Self::Finished(channel) => {
                Some(channel)
            }
        }
    }

    fn after(self, event: &EventKind) -> Self {
        match (self, event) {
            (Self::Preparing(channel), EventKind::Prepared(_)) => Self::Supervising(channel),
            (Self::Preparing(_), EventKind::Refused(_)) => Self::None,
            (Self::Supervising(channel), EventKind::Finished(_)) => Self::Finished(channel),
            (unchanged, _) => unchanged,
        }
    }
}
