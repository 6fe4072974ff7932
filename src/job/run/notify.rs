//! `--notify`: runs the user's program at each restart, stall and replacement of a server, and at
//! the job's end.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, WaitOptions, set_parent_process_death_signal};

use crate::event::{EventKind, Exit, InstanceState, InstanceStatus, JobCause, JobEvent};
use crate::files::reason;
use crate::host::Capture;
use crate::job::prepare::{PrepareError, Preparer};
use crate::launch::is_executable;
use crate::plan::JobId;
use crate::spec::JobSpec;
use crate::sys::{Mark, Signals, children};
use crate::text::{brief, list, printable, span};

const TIME_LIMIT: Duration = Duration::from_secs(30);
const FINISH_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a notice waits for earlier programs, so that messages arrive in order.
const ORDER_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a program's children may outlive it. A mail program may send in the background.
const CHILDREN_TIMEOUT: Duration = Duration::from_secs(2);
const MOST_AT_ONCE: usize = 16;
const POLL: Duration = Duration::from_millis(20);
const SUMMARY_CHARACTERS: usize = 500;

type WarningSink = Box<dyn FnOnce(EventKind) + Send>;

/// Runs the programs from a thread, which starts with the first notice. So a process may fork
/// until it calls `note`.
pub(crate) struct Notifier {
    program: NotifyProgram,
    job_id: JobId,
    max_restarts: u32,
    /// As in `Recap`. A coordinator that takes over sets this from the earlier events.
    pub free_restarts: u32,
    worker: Option<(Sender<Notice>, JoinHandle<()>)>,
    on_warning: Option<WarningSink>,
    /// The warning about the first program that failed.
    warning: Arc<OnceLock<EventKind>>,
    /// Whether that warning has come back as one of the job's events.
    has_warned: bool,
}

#[derive(Clone)]
struct NotifyProgram {
    words: Vec<String>,
    cwd: PathBuf,
}

struct Notice {
    summary: String,
    json: Vec<u8>,
    noted_at: Instant,
    is_last: bool,
}

struct Worker {
    program: NotifyProgram,
    waiting: VecDeque<Notice>,
    running: Vec<Call>,
    calls: usize,
    on_warning: Option<WarningSink>,
    warning: Arc<OnceLock<EventKind>>,
}

/// One run of the program.
struct Call {
    child: Child,
    mark: Mark,
    stderr: Capture,
    deadline: Instant,
    has_exited: bool,
}

impl Notifier {
    pub fn new(spec: &JobSpec, job_id: &JobId) -> Self {
        Self {
            program: NotifyProgram { words: spec.notify.clone(), cwd: spec.cwd.clone() },
            job_id: job_id.clone(),
            max_restarts: spec.max_restarts,
            free_restarts: 0,
            worker: None,
            on_warning: None,
            warning: Arc::default(),
            has_warned: false,
        }
    }

    /// Refuses a program that cannot be run.
    pub fn check(preparer: &Preparer) -> Result<(), PrepareError> {
        let Some(name) = preparer.spec.notify.first() else { return Ok(()) };
        let mut folders = vec![PathBuf::new()];
        if !name.contains('/') {
            let path = preparer.process_env.variable("PATH");
            folders = std::env::split_paths(path.unwrap_or(&"/bin:/usr/bin".into())).collect();
        }
        if folders.iter().any(|folder| is_executable(&preparer.spec.cwd.join(folder).join(name))) {
            return Ok(());
        }
        Err(PrepareError::new(
            format!("the --notify program {} is not found, or is not executable", brief(name)),
            "pass the program's path, such as ./notify.sh, and run `chmod +x` on the file",
        ))
    }

    /// Sets how the warning about a failed program joins the job's events. Call this before `note`.
    pub fn on_warning(&mut self, sink: impl FnOnce(EventKind) + Send + 'static) {
        self.on_warning = Some(Box::new(sink));
    }

    /// Takes each of the job's events. This call never waits.
    pub fn note(&mut self, event: &JobEvent) {
        if self.program.words.is_empty() {
            return;
        }
        self.has_warned |= self.warning.get() == Some(&event.kind);
        self.free_restarts += u32::from(event.kind.is_free_restart());
        let Some(news) = self.news(event) else { return };
        let summary = format!("job {} {news}", self.job_id);
        let notice = Notice {
            summary: printable(&summary).chars().take(SUMMARY_CHARACTERS).collect(),
            json: event.to_line(),
            noted_at: Instant::now(),
            is_last: matches!(event.kind, EventKind::Finished(_)),
        };
        if self.worker.is_none() {
            self.start_worker();
        }
        if let Some((sender, _)) = &self.worker {
            let _ = sender.send(notice);
        }
    }

    /// Waits for the programs, and kills those that run after ten seconds. Returns the warning
    /// about a failed program, if it came too late for the job's events.
    pub fn finish(self) -> Option<EventKind> {
        if let Some((sender, thread)) = self.worker {
            drop(sender);
            let _ = thread.join();
        }
        if self.has_warned { None } else { self.warning.get().cloned() }
    }

    fn start_worker(&mut self) {
        let worker = Worker {
            program: self.program.clone(),
            waiting: VecDeque::new(),
            running: Vec::new(),
            calls: 0,
            on_warning: self.on_warning.take(),
            warning: Arc::clone(&self.warning),
        };
        let (sender, notices) = mpsc::channel();
        match std::thread::Builder::new().spawn(move || worker.run(&notices)) {
            Ok(thread) => self.worker = Some((sender, thread)),
            Err(error) => drop(self.warning.set(self.program.warning(&not_started(&error)))),
        }
    }

    /// The summary without its subject. It has no line of a log, since that may hold a secret and
    /// the summary becomes a part of a command line.
    fn news(&self, event: &JobEvent) -> Option<String> {
        Some(match &event.kind {
            EventKind::Restarting { cause, .. } if event.kind.is_free_restart() => {
                format!("restarts: {cause}")
            }
            EventKind::Restarting { cause, .. } => {
                let counted = event.attempt.saturating_sub(self.free_restarts);
                format!("restarts ({counted} of {}): {}", self.max_restarts, placed(cause))
            }
            EventKind::InstanceRestarting { cause, restart, max_restarts, .. } => {
                let instance = event.instance.as_ref()?;
                format!("restarts {instance} ({restart} of {max_restarts}): {}", placed(cause))
            }
            EventKind::InstanceChanged(InstanceStatus {
                state: InstanceState::Down,
                cause: Some(cause),
                ..
            }) => format!("leaves {} down: {}", event.instance.as_ref()?, placed(cause)),
            EventKind::Stalled { silent_for, stacks, .. } => {
                let mut news = format!("has made no progress for {}", span(*silent_for));
                if stacks.suspect_groups().next().is_some() {
                    news += &format!("; suspect: {}", list(stacks.suspect_groups(), 3));
                }
                news
            }
            EventKind::Replaced(swap) => {
                format!("replaces {} with {}: {}", swap.host, swap.spare, swap.reason)
            }
            EventKind::Finished(outcome) if event.server.is_none() => format!(
                "ended with exit code {} after {}: {}",
                outcome.exit_status,
                span(outcome.elapsed),
                placed(&outcome.cause)
            ),
            _ => return None,
        })
    }
}

/// The cause, with the server of a failed process.
fn placed(cause: &JobCause) -> String {
    let JobCause::Failed(failure) = cause else { return cause.to_string() };
    format!("{cause} on server {} ({})", failure.server, failure.server_id)
}

fn not_started(error: &io::Error) -> String {
    format!("could not start: {}", reason(error))
}

impl NotifyProgram {
    fn warning(&self, fault: &str) -> EventKind {
        EventKind::warning(format!("the --notify program {} {fault}", brief(&self.words[0])))
    }

    fn start(&self, notice: &Notice, mark: Mark) -> io::Result<Call> {
        // Unlike a pipe, a file holds an event of any size for a program that never reads it.
        let input = File::from(memfd_create("event", MemfdFlags::CLOEXEC)?);
        input.write_all_at(&notice.json, 0)?;
        let stderr = Capture::new()?;
        let name = &self.words[0];
        let folder = if name.contains('/') { &self.cwd } else { Path::new("") };
        let mut command = Command::new(folder.join(name));
        command.args(&self.words[1..]).arg(&notice.summary).current_dir(&self.cwd);
        command.stdin(input).stdout(Stdio::null()).stderr(stderr.sink()?);
        // Its own group keeps Ctrl-C from the program. Our session keeps the front from taking the
        // program for a rank.
        command.process_group(0);
        // SAFETY: the function makes only async-signal-safe calls and allocates nothing.
        let child = unsafe { command.pre_exec(move || set_up_child(mark)) }.spawn()?;
        log::debug!("spawned the --notify program as pid {}", child.id());
        Ok(Call { child, mark, stderr, deadline: Instant::now() + TIME_LIMIT, has_exited: false })
    }
}

fn set_up_child(mark: Mark) -> io::Result<()> {
    Signals::reset_in_child();
    mark.set();
    Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
}

impl Worker {
    fn run(mut self, notices: &Receiver<Notice>) {
        loop {
            let pause = if self.is_idle() { Duration::MAX } else { POLL };
            match notices.recv_timeout(pause) {
                Ok(notice) => self.waiting.push_back(notice),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            self.advance();
        }
        let deadline = Instant::now() + FINISH_TIMEOUT;
        while !self.is_idle() && Instant::now() < deadline {
            self.advance();
            std::thread::sleep(POLL);
        }
        for call in std::mem::take(&mut self.running) {
            self.end(call);
        }
    }

    fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    fn advance(&mut self) {
        for mut call in std::mem::take(&mut self.running) {
            if let Some(fault) = call.reap() {
                self.warn(&fault);
            }
            if Instant::now() >= call.deadline {
                self.end(call);
            } else if !call.has_exited || !call.mark.orphans().is_empty() {
                self.running.push(call);
            }
        }
        while let Some(position) = self.waiting.iter().position(|notice| self.is_due(notice))
            && let Some(notice) = self.waiting.remove(position)
        {
            self.calls += 1;
            let owner = format!("notify-{}-{:?}", std::process::id(), notice.noted_at);
            match self.program.start(&notice, Mark::of(&owner, self.calls)) {
                Ok(call) => self.running.push(call),
                Err(error) => self.warn(&not_started(&error)),
            }
        }
    }

    fn is_due(&self, notice: &Notice) -> bool {
        let has_room = self.running.len() < MOST_AT_ONCE || notice.is_last;
        self.running.is_empty() || (has_room && notice.noted_at.elapsed() >= ORDER_TIMEOUT)
    }

    /// Kills the program and its descendants.
    fn end(&mut self, mut call: Call) {
        if !call.has_exited {
            self.warn("took too long, and was killed");
            children::signal_group(Pid::from_child(&call.child), Signal::KILL);
        }
        let orphans = call.mark.orphans();
        call.mark.end_orphans(Duration::ZERO);
        call.reap();
        // The front adopts orphans, and reaps only the supervisor.
        for pid in orphans.iter().filter_map(|orphan| Pid::from_raw(orphan.pid as i32)) {
            let _ = children::reap(pid, WaitOptions::NOHANG);
        }
    }

    fn warn(&mut self, fault: &str) {
        let warning = self.warning.get_or_init(|| self.program.warning(fault));
        if let Some(sink) = self.on_warning.take() {
            sink(warning.clone());
        }
    }
}

impl Call {
    /// Notes the program's exit. Returns what went wrong, if it has just failed.
    fn reap(&mut self) -> Option<String> {
        if self.has_exited {
            return None;
        }
        let reaped = children::reap(Pid::from_child(&self.child), WaitOptions::NOHANG);
        let exit = reaped.transpose()?;
        self.has_exited = true;
        self.deadline = self.deadline.min(Instant::now() + CHILDREN_TIMEOUT);
        // As a container's first process, the front may have reaped the program.
        let exit = exit.ok().filter(|exit| *exit != Exit::Code(0))?;
        let stderr = self.stderr.bytes().unwrap_or_default();
        Some(match String::from_utf8_lossy(&stderr).trim_end().lines().next_back() {
            Some(line) => format!("{exit}: {}", line.chars().take(200).collect::<String>()),
            None => exit.to_string(),
        })
    }
}
