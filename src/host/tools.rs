//! Runs the driver's tools, each call within a time limit.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::Builder;
use std::time::{Duration, Instant};

use log::debug;
use rustix::process::{Pid, Signal, kill_process_group, set_parent_process_death_signal};

use super::Machine;
use super::probe::HCCN_TOOL;
use crate::files::reason;
use crate::text::printable;

const USUAL_FOLDERS: [&str; 4] =
    ["usr/local/Ascend/driver/tools", "usr/local/bin", "usr/local/sbin", "usr/bin"];
const BUSY_MESSAGES: [&str; 3] = ["is busy", "The device is occupied", "Get lock failed"];
/// npu-smi prints a line with this word before any error. The line has no information.
const HARMLESS_LINE: &str = "DrvMngGetConsoleLogLevel";
/// `hccn_tool` starts a line with these words if the command is not for this user.
const REFUSAL: &str = "permission denied";
const NO_PIDS: &str = "the limit on processes is reached (see `ulimit -u`)";
const LONGEST_QUOTE: usize = 400;
const MEANINGS: [(&str, &str); 3] = [
    ("-8020", "the device is in use by another container"),
    (
        "-8005",
        "the driver's control files in /dev cannot be used, for example in a container without \
         /dev/davinci_manager",
    ),
    (REFUSAL, "the command needs root"),
];

static ARE_TOOLS_CANCELLED: AtomicBool = AtomicBool::new(false);

/// Stops every thread from starting a tool from now on.
pub(crate) fn cancel_tools() {
    ARE_TOOLS_CANCELLED.store(true, Ordering::Relaxed);
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ToolError {
    #[error("{0} is neither on the PATH nor in the driver's folders")]
    Missing(&'static str),
    /// This user may not run `hccn_tool`. The message names the command.
    #[error("{0}")]
    Refused(String),
    /// `hccn_tool` cannot be asked, and `hccn.conf` does not have the answer.
    #[error("{0}")]
    NoSource(String),
    /// The message names the command, so that the user can run it.
    #[error("{0}")]
    Failed(String),
}

/// Only `hccn_tool` has another source, so a refusal by any other tool is a failure.
fn refusal(tool: &str, message: String) -> ToolError {
    if tool == HCCN_TOOL { ToolError::Refused(message) } else { ToolError::Failed(message) }
}

/// Says why a tool did not run to its end.
fn not_run(tool: &str, command: &str, error: &io::Error, seconds: f64) -> ToolError {
    let message = match error.kind() {
        io::ErrorKind::TimedOut => format!("`{command}` did not answer within {seconds} s"),
        io::ErrorKind::WouldBlock => format!("`{command}` cannot be started: {NO_PIDS}"),
        _ => format!("`{command}` cannot be started: {}", reason(error)),
    };
    if error.kind() == io::ErrorKind::PermissionDenied {
        return refusal(tool, message);
    }
    ToolError::Failed(message)
}

/// Says that a tool's output could not be parsed. `status` is `None` after a signal.
fn not_understood(tool: &str, command: &str, status: Option<i32>, text: &str) -> ToolError {
    let said = error_line(text);
    let message = match status {
        Some(0) => format!("`{command}` printed {said}, which ranktable does not understand"),
        Some(status) => format!("`{command}` failed with exit code {status}: {said}"),
        None => format!("`{command}` was killed by a signal"),
    };
    // In the middle of a line, the words are about some file, and the tool may have another fault.
    if text.lines().any(|line| line.trim_start().to_lowercase().starts_with(REFUSAL)) {
        return refusal(tool, message);
    }
    ToolError::Failed(message)
}

/// The quoted line that says why a tool failed, with its meaning where that is known.
pub(super) fn error_line(text: &str) -> String {
    let mut lines = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.contains(HARMLESS_LINE));
    let complaint = lines.clone().find(|line| {
        ["fail", "error", "denied", "invalid"].iter().any(|word| line.to_lowercase().contains(word))
    });
    let line = complaint.or_else(|| lines.next()).unwrap_or(text.trim());
    let meaning = MEANINGS.iter().find(|(sign, _)| line.contains(sign));
    let meaning = meaning.map_or(String::new(), |(_, meaning)| format!(" ({meaning})"));
    format!("\"{}\"{meaning}", printable(&line.chars().take(LONGEST_QUOTE).collect::<String>()))
}

impl Machine {
    fn find(&self, tool: &'static str) -> Result<PathBuf, ToolError> {
        let listed =
            std::env::split_paths(&self.tool_path).filter(|folder| !folder.as_os_str().is_empty());
        let folders = listed.chain(USUAL_FOLDERS.map(|folder| self.root.join(folder)));
        folders
            .map(|folder| folder.join(tool))
            .find(|path| path.is_file())
            .ok_or(ToolError::Missing(tool))
    }

    /// Runs a tool, and parses what it printed on both streams. `hccn_tool` refuses calls that
    /// overlap, so a busy tool is tried again until the time is up.
    pub(super) fn ask<T>(
        &self,
        tool: &'static str,
        arguments: &str,
        timeout: Duration,
        parse: fn(&str) -> Option<T>,
    ) -> Result<T, ToolError> {
        let program = self.find(tool)?;
        let command = format!("{tool} {arguments}");
        let seconds = timeout.as_secs_f64();
        let deadline = Instant::now() + timeout;
        // Callers that pause for different times do not collide again.
        let pause =
            Duration::from_millis(20 + u64::from(crc32fast::hash(command.as_bytes()) % 100));
        loop {
            let (status, text) = run(&program, arguments, deadline)
                .map_err(|error| not_run(tool, &command, &error, seconds))?;
            if !BUSY_MESSAGES.iter().any(|message| text.contains(message)) {
                // The exit code says little: the tool exits 0 for a link that is down, and 13 for
                // an
                // address that is not set.
                return parse(&text).ok_or_else(|| not_understood(tool, &command, status, &text));
            }
            if Instant::now() + 4 * pause > deadline {
                return Err(ToolError::Failed(format!("`{command}` stayed busy for {seconds} s")));
            }
            std::thread::sleep(pause);
        }
    }
}

/// A file in memory for a child's output. Unlike a pipe, it cannot fill up or be held open by a
/// daemon.
pub(crate) struct Capture(File);

impl Capture {
    pub fn new() -> io::Result<Self> {
        let file = rustix::fs::memfd_create("output", rustix::fs::MemfdFlags::CLOEXEC)?;
        rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::APPEND)?;
        Ok(Self(file.into()))
    }

    pub fn sink(&self) -> io::Result<Stdio> {
        self.0.try_clone().map(Stdio::from)
    }

    pub fn clear(&self) {
        let _ = self.0.set_len(0);
    }

    /// Reads the output so far, up to 16 MiB.
    pub fn bytes(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.0.metadata()?.len().min(16 << 20) as usize];
        self.0.read_exact_at(&mut bytes, 0).map(|()| bytes)
    }
}

/// Gives a tool its own process group, and has the kernel kill the tool if its parent dies.
fn detach() -> io::Result<()> {
    rustix::process::setsid()?;
    Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
}

fn run(program: &Path, arguments: &str, deadline: Instant) -> io::Result<(Option<i32>, String)> {
    if ARE_TOOLS_CANCELLED.load(Ordering::Relaxed) {
        return Err(io::ErrorKind::Interrupted.into());
    }
    let capture = Capture::new()?;
    let mut command = Command::new(program);
    command
        .args(arguments.split(' '))
        .stdin(Stdio::null())
        .stdout(capture.sink()?)
        .stderr(capture.sink()?);
    // SAFETY: `detach` makes two system calls and allocates nothing.
    let mut child = unsafe { command.pre_exec(detach) }.spawn()?;
    // The folder is left out of the log, since it may come from the value of `PATH`.
    let tool = program.file_name().unwrap_or_default().display();
    debug!("spawned `{tool} {arguments}` as pid {}", child.id());
    while Instant::now() < deadline {
        if let Some(status) = child.try_wait()? {
            return Ok((status.code(), String::from_utf8_lossy(&capture.bytes()?).into_owned()));
        }
        std::thread::sleep(Duration::from_millis(4));
    }
    debug!("sending SIGKILL to the group of {tool} (pid {}), which is out of time", child.id());
    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    // The wait is short, since a tool that is stuck in the driver survives even SIGKILL.
    for _ in 0..50 {
        if child.try_wait()?.is_some() {
            break;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Err(io::ErrorKind::TimedOut.into())
}

/// Runs `work` on each item in a thread of its own, or in this thread if no thread can be started.
/// All threads have ended when this returns.
pub(crate) fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let work = &work;
        let start = |item| Builder::new().spawn_scoped(scope, move || work(item));
        let threads: Vec<_> = items.iter().map(start).collect();
        let results = threads.into_iter().zip(items).map(|(thread, item)| match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => work(item),
        });
        results.collect()
    })
}
