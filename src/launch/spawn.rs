//! Turns a planned process into a real one.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, getpid, getppid, set_parent_process_death_signal};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::error::StartError;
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

/// Starts a process in a group of its own, so that a signal reaches its children too.
pub(super) fn spawn(
    process: &Process,
    extra: &[(&str, String)],
    log: &File,
) -> Result<Pid, StartError> {
    let supervisor = getpid();
    let prepare = move || {
        Signals::reset_in_child();
        // The last line of defence, for when the front and the supervisor are killed at once.
        let _ = set_parent_process_death_signal(Some(Signal::KILL));
        if getppid() == Some(supervisor) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    };
    let start = || {
        let mut command = command(process);
        command.envs(extra.iter().cloned()).process_group(0);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
        // SAFETY: the closure makes only async-signal-safe calls and allocates nothing.
        unsafe { command.pre_exec(prepare) }.spawn()
    };
    start().map(|child| Pid::from_child(&child)).map_err(|error| refusal(process, error))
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
