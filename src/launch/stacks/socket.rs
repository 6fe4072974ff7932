//! Where `ranktable stacks` finds a supervisor, since only that may read the ranks.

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
    /// Without one the job runs all the same.
    listener: Option<UnixListener>,
    /// Whoever comes while one read is under way gets that.
    reading: Option<(Sampler, Vec<Channel>)>,
    answered: Vec<Channel>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum NoStacks {
    #[error(
        "its launcher (pid {pid}) cannot be asked: it is an older ranktable, or runs in another container; run this beside it"
    )]
    Unreachable { pid: u32 },
    #[error("its launcher (pid {pid}) does not answer; see whether that one's child is suspended")]
    Silent { pid: u32 },
}

fn name(record: &Record) -> String {
    format!("stacks/{}", record.name())
}

/// Of the ranks of a run on this machine.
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

    /// It never waits. Returns how long until it should be called again.
    pub fn serve(&mut self, supervisor: &Supervisor) -> Duration {
        if let Some(socket) = self.listener.as_ref().and_then(socket::accept) {
            let (_, askers) = self.reading.get_or_insert_with(|| (supervisor.sample(), Vec::new()));
            askers.push(Channel::new(socket));
        }
        let mut pause = Duration::MAX;
        match self.reading.as_mut().map(|(sampler, askers)| (sampler.poll(), askers)) {
            Some((Ok(samples), askers)) => {
                askers.iter_mut().for_each(|asker| asker.send(&samples));
                self.answered.append(askers);
                self.reading = None;
            }
            Some((Err(rest), _)) => pause = rest,
            None => {}
        }
        self.answered
            .retain_mut(|asker| asker.flush().inspect(|rest| pause = pause.min(*rest)).is_some());
        pause
    }
}
