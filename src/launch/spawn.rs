//! Turns a planned process into a real one.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{
    Pid, Signal, WaitOptions, getpid, getppid, set_parent_process_death_signal, waitpid,
};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::error::StartError;
use super::fork::fork;
use super::signals::Signals;
use crate::plan::Process;

fn command(process: &Process) -> Command {
    let mut command = Command::new(process.argv.first().cloned().unwrap_or_default());
    command.args(process.argv.iter().skip(1)).current_dir(&process.cwd).env("PWD", &process.cwd);
    for name in &process.unset {
        command.env_remove(name);
    }
    command.envs(&process.env);
    if let Some(cpus) = &process.cpus {
        let mut set = CpuSet::new();
        cpus.iter().for_each(|cpu| set.set(*cpu as usize));
        // SAFETY: the closure makes one system call and allocates nothing.
        unsafe { command.pre_exec(move || Ok(sched_setaffinity(None, &set)?)) };
    }
    command
}

/// A child that is on its way to `exec`.
pub(super) struct Spawning<'p> {
    process: &'p Process,
    pid: Pid,
    /// It closes at the `exec`, or brings the error's number.
    outcome: PipeReader,
}

/// Starts a process in a group of its own, so that a signal reaches its children too.
///
/// `Command::spawn` would wait for the `exec`, so that ranks could not start side by side. This
/// process must have one thread.
pub(super) fn spawn<'p>(
    process: &'p Process,
    extra: &[(&str, String)],
    log: &File,
) -> Result<Spawning<'p>, StartError> {
    let supervisor = getpid();
    let (outcome, mut teller) = io::pipe().map_err(|error| refusal(process, error))?;
    let child = fork(move || {
        let Err(error) = become_rank(process, extra, log, supervisor);
        let _ = teller.write_all(&error.raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes());
    });
    Ok(Spawning { process, pid: child.map_err(|error| refusal(process, error))?, outcome })
}

fn become_rank(
    process: &Process,
    extra: &[(&str, String)],
    log: &File,
    supervisor: Pid,
) -> io::Result<Infallible> {
    // The last line of defence, for when the front and the supervisor are killed at once.
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    if getppid() != Some(supervisor) {
        return Err(io::ErrorKind::BrokenPipe.into());
    }
    Signals::reset_in_child();
    let mut command = command(process);
    command.envs(extra.iter().cloned()).process_group(0);
    Err(command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?).exec())
}

impl Spawning<'_> {
    /// Waits until the program runs.
    pub fn confirm(mut self) -> Result<Pid, StartError> {
        let mut number = [0; size_of::<i32>()];
        if self.outcome.read_exact(&mut number).is_err() {
            return Ok(self.pid);
        }
        let _ = waitpid(Some(self.pid), WaitOptions::empty());
        Err(refusal(self.process, io::Error::from_raw_os_error(i32::from_ne_bytes(number))))
    }
}

/// Becomes the process. It returns only if that fails.
pub(crate) fn exec(process: &Process) -> StartError {
    refusal(process, command(process).exec())
}

fn refusal(process: &Process, source: io::Error) -> StartError {
    let program = process.argv.first().cloned().unwrap_or_default();
    let program = program.to_string_lossy().into_owned();
    StartError::Spawn { process: process.name.clone(), program, source }
}
