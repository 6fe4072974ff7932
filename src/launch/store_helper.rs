//! The helper that hosts PyTorch's store during one attempt. It is not one of the job's processes:
//! it has no log and no events, and its end fails nothing.

use std::os::fd::AsFd;

use rustix::process::{Pid, Signal};

use super::spawn;
use crate::event::Exit;
use crate::host::client_count;
use crate::plan::{NO_TORCH, StoreHelper};
use crate::sys::{Mark, children, open_null};

pub(super) struct RunningStore<'a> {
    helper: &'a StoreHelper,
    pub pid: Pid,
}

impl<'a> RunningStore<'a> {
    /// An error is a warning for the user.
    pub fn start(helper: &'a StoreHelper, mark: Option<Mark>) -> Result<Self, String> {
        let null = open_null().map_err(warning)?;
        let pid = spawn::spawn(&helper.process, &[], [null.as_fd(); 3], mark).map_err(warning)?;
        Ok(Self { helper, pid })
    }

    pub fn serves_other_servers(&self) -> bool {
        self.helper.serves_other_servers
    }

    /// One connection is the helper's own.
    pub fn has_clients(&self) -> bool {
        client_count(self.helper.port) > 1
    }

    /// The helper ignores every other signal, and has nothing to save.
    pub fn kill(&self) {
        children::signal(self.pid, Signal::KILL);
    }

    /// Only a rank that outlives the signal can still use the store. Otherwise the helper ends
    /// together with the ranks, which makes a restart sooner.
    pub fn kill_unless_needed(&self, ranks: &[Pid], signal: Signal) {
        let mut running = children::list().into_iter().filter(|child| ranks.contains(&child.pid));
        if !running.any(|rank| rank.catches(signal) || rank.ignores(signal)) {
            self.kill();
        }
    }

    /// The warning for a helper that has ended while ranks run.
    pub fn warning(&self, exit: Exit) -> String {
        let python = self.helper.process.argv[0].to_string_lossy();
        if exit == NO_TORCH {
            return warning(format!("{python} cannot import torch"));
        }
        warning(format!(
            "the helper process that hosts the store on port {} {exit}",
            self.helper.port
        ))
    }
}

fn warning(reason: impl ToString) -> String {
    format!(
        "the job has no PyTorch store, so init_process_group cannot work: {}",
        reason.to_string()
    )
}
