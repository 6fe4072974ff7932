//! Starts a planned process.
//!
//! `Command` would fork, since a rank needs set-up calls, and forking is a third of a launch's
//! time. Here the child borrows our memory until its `exec`, as in `posix_spawn`, and so must not
//! allocate or log.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString, c_char, c_int, c_void};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::{io, ptr};

use rustix::process::{
    Pid, Signal, WaitOptions, getpid, getppid, set_parent_process_death_signal, setrlimit,
};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::error::StartError;
use super::prepare::locate;
use crate::plan::Process;
use crate::sys::{Mark, Signals, children};

/// `execvpe` copies the arguments' pointers to the stack, for a script with no `#!` line.
const STACK_BYTES: usize = 64 << 10;

/// A process in the form that the kernel takes, so that its `exec` allocates nothing.
struct ExecImage<'p> {
    process: &'p Process,
    program: CString,
    argv: CStringArray,
    env: CStringArray,
    cwd: CString,
    cpus: Option<CpuSet>,
}

struct CStringArray {
    _owned: Vec<CString>,
    /// A pointer to each string, and then a null pointer.
    pointers: Vec<*const c_char>,
}

/// A process's standard input, output and error.
pub(super) type Stdio<'a> = [BorrowedFd<'a>; 3];

/// What the child is to do, and the error if it fails.
struct ChildTask<'a> {
    image: ExecImage<'a>,
    stdio: Stdio<'a>,
    supervisor: Pid,
    mark: Option<Mark>,
    error: Option<io::Error>,
}

/// Starts a process in a group of its own, so that a signal reaches its children too.
pub(super) fn spawn(
    process: &Process,
    extra: &[(&str, String)],
    stdio: Stdio<'_>,
    mark: Option<Mark>,
) -> Result<Pid, StartError> {
    try_spawn(process, extra, stdio, mark).map_err(|error| spawn_error(process, error))
}

/// A variable's value as the process will have it. An empty value counts as unset.
pub(super) fn variable(process: &Process, name: &str) -> Option<OsString> {
    let is_inherited = !process.unset.iter().any(|unset| unset == name);
    let inherited = || if is_inherited { std::env::var_os(name) } else { None };
    process.env.get(name).cloned().or_else(inherited).filter(|value| !value.is_empty())
}

/// Replaces this process with `process`. Returns only if that fails.
pub(crate) fn exec(process: &Process) -> StartError {
    let Err(error) = ExecImage::of(process, &[]).and_then(|image| image.exec());
    spawn_error(process, error)
}

fn try_spawn(
    process: &Process,
    extra: &[(&str, String)],
    stdio: Stdio<'_>,
    mark: Option<Mark>,
) -> io::Result<Pid> {
    let mut task = ChildTask {
        image: ExecImage::of(process, extra)?,
        stdio,
        supervisor: getpid(),
        mark,
        error: None,
    };
    let length = STACK_BYTES / size_of::<u128>() + process.argv.len();
    let mut stack = Vec::<u128>::with_capacity(length);
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: this thread sleeps until the child has left our memory, so the task and the stack are
    // the child's alone meanwhile. The child makes only system calls.
    let pid = unsafe {
        let top = stack.as_mut_ptr().add(length);
        libc::clone(run_task, top.cast(), flags, (&raw mut task).cast())
    };
    let child = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
    log::debug!("spawned {:?} for {} as pid {child}", task.image.program, process.name);
    let Some(error) = task.error else { return Ok(child) };
    let _ = children::reap(child, WaitOptions::empty());
    Err(error)
}

extern "C" fn run_task(task: *mut c_void) -> c_int {
    // SAFETY: `try_spawn` passes its task, and does not run while we do.
    let task = unsafe { &mut *task.cast::<ChildTask>() };
    let Err(error) = task.become_rank();
    task.error = Some(error);
    127
}

impl ChildTask<'_> {
    fn become_rank(&self) -> io::Result<Infallible> {
        // The rank must die even if the front and the supervisor are killed at once.
        let _ = set_parent_process_death_signal(Some(Signal::KILL));
        if getppid() != Some(self.supervisor) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        rustix::process::setpgid(None, None)?;
        let [input, out, err] = self.stdio;
        rustix::stdio::dup2_stdin(input)?;
        rustix::stdio::dup2_stdout(out)?;
        rustix::stdio::dup2_stderr(err)?;
        Signals::reset_in_child();
        if let Some(mark) = self.mark {
            mark.set();
        }
        self.image.exec()
    }
}

impl<'p> ExecImage<'p> {
    fn of(process: &'p Process, extra: &[(&str, String)]) -> io::Result<Self> {
        let mut env: BTreeMap<OsString, OsString> = std::env::vars_os().collect();
        env.insert("PWD".into(), process.cwd.clone().into());
        for name in &process.unset {
            env.remove(OsStr::new(name));
        }
        env.extend(process.env.iter().map(|(name, value)| (name.into(), value.clone())));
        env.extend(extra.iter().map(|(name, value)| (name.into(), value.into())));
        let search_path = env.get(OsStr::new("PATH")).map(AsRef::as_ref);
        let program = locate(process, search_path).ok_or(rustix::io::Errno::NOENT)?;
        let assignments =
            env.iter().map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
        Ok(Self {
            process,
            program: CString::new(program.as_os_str().as_bytes())?,
            argv: CStringArray::of(process.argv.iter().map(|word| word.as_bytes().to_vec()))?,
            env: CStringArray::of(assignments)?,
            cwd: CString::new(process.cwd.as_os_str().as_bytes())?,
            cpus: process.cpus.as_deref().map(cpu_set),
        })
    }

    fn exec(&self) -> io::Result<Infallible> {
        rustix::process::chdir(&self.cwd)?;
        if let Some(cpus) = &self.cpus {
            sched_setaffinity(None, cpus)?;
        }
        for limit in &self.process.limits {
            setrlimit(limit.resource, limit.bounds)?;
        }
        // SAFETY: all pointers are to strings and lists that end in a null.
        unsafe {
            // Rust ignores SIGPIPE, and programs expect otherwise.
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            let argv = self.argv.pointers.as_ptr();
            libc::execvpe(self.program.as_ptr(), argv, self.env.pointers.as_ptr());
        }
        Err(io::Error::last_os_error())
    }
}

impl CStringArray {
    fn of(texts: impl Iterator<Item = Vec<u8>>) -> io::Result<Self> {
        let owned: Vec<CString> = texts.map(CString::new).collect::<Result<_, _>>()?;
        let pointers = owned.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect();
        Ok(Self { _owned: owned, pointers })
    }
}

fn cpu_set(cpus: &[u32]) -> CpuSet {
    let mut set = CpuSet::new();
    for cpu in cpus {
        set.set(*cpu as usize);
    }
    set
}

fn spawn_error(process: &Process, source: io::Error) -> StartError {
    let program = process.argv.first().cloned().unwrap_or_default();
    let program = program.to_string_lossy().into_owned();
    StartError::Spawn { process: process.name.clone(), program, source }
}
