//! The socket on which `ranktable stacks` asks a supervisor, which alone may read the ranks.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::time::Duration;

use super::Sampler;
use crate::event::Sample;
use crate::launch::Supervisor;
use crate::store::Record;
use crate::sys::{Channel, Lines, socket};

const TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct StackSocket {
    /// `None` if the socket could not be bound. The job runs all the same.
    listener: Option<UnixListener>,
    /// The read that is under way, and every client that has come since it began.
    reading: Option<(Sampler, Vec<Channel>)>,
    answered: Vec<Channel>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum NoStacks {
    #[error(
        "the job's launcher (pid {pid}) is unreachable: it is an older ranktable, or it runs in \
         another container; run this command in the launcher's container"
    )]
    Unreachable { pid: u32 },
    #[error(
        "the job's launcher (pid {pid}) does not answer; check whether the launcher's child \
         process is suspended"
    )]
    Silent { pid: u32 },
}

fn name(record: &Record) -> String {
    format!("stacks/{}", record.name())
}

/// Asks for the stacks of a run on this machine.
pub(crate) fn ask_for_stacks(record: &Record) -> Result<Vec<Sample>, NoStacks> {
    let pid = record.pid;
    let socket = socket::connect(&name(record)).ok_or(NoStacks::Unreachable { pid })?;
    Lines::new(socket).wait(Some(TIMEOUT)).and_then(Result::ok).ok_or(NoStacks::Silent { pid })
}

impl StackSocket {
    pub fn open(record: &Record) -> Self {
        Self { listener: socket::listen(&name(record)).ok(), reading: None, answered: Vec::new() }
    }

    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.listener.as_ref().map(AsFd::as_fd)
    }

    /// Accepts and answers clients without waiting. Returns how long until the next call.
    pub fn serve(&mut self, supervisor: &Supervisor) -> Duration {
        if let Some(socket) = self.listener.as_ref().and_then(socket::accept) {
            let (_, clients) =
                self.reading.get_or_insert_with(|| (supervisor.sample(), Vec::new()));
            clients.push(Channel::new(socket));
        }
        let mut pause = Duration::MAX;
        if let Some((sampler, clients)) = &mut self.reading {
            match sampler.poll() {
                Ok(samples) => {
                    for client in clients.iter_mut() {
                        client.send(&samples);
                    }
                    self.answered.append(clients);
                    self.reading = None;
                }
                Err(rest) => pause = rest,
            }
        }
        for mut client in std::mem::take(&mut self.answered) {
            if let Some(rest) = client.flush() {
                pause = pause.min(rest);
                self.answered.push(client);
            }
        }
        pause
    }
}
