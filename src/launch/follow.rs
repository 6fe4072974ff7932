//! A thread that follows the logs and calls the observer, which may block for as long as it likes.
//! The logs are the queue: a slow observer falls behind in them, and holds nothing else up.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::TryRecvError;
use std::time::{Duration, Instant};

use rustix::fs::inotify;

use super::front::Interruption;
use super::log_reader::LogReader;
use crate::event::{EventKind, JobCause, JobEvent, LogFile};
use crate::store::LogFinder;
use crate::sys::{Signals, WakingReceiver, WakingSender, is_readable, wait_for, waking_channel};
use crate::table::RankId;

/// Closing an inotify instance takes the kernel milliseconds, so a job that is over sooner than
/// this gets none.
const WATCH_DELAY: Duration = Duration::from_millis(100);
const EARLY_POLL: Duration = Duration::from_millis(20);
/// How often the logs are read where inotify is not available.
const SLOW_POLL: Duration = Duration::from_millis(250);
/// How long we wait, after the job's end, for a reader that takes nothing or that holds up the
/// report of a failure.
const STALL_TIMEOUT: Duration = Duration::from_secs(8);
/// After a signal the user wants the prompt back, more than the rest of the output.
const SIGNAL_TIMEOUT: Duration = Duration::from_secs(1);

/// What an observer is told.
pub(crate) enum Update {
    Event(JobEvent),
    Output(Output),
}

/// Whole lines from one process's log.
pub(crate) struct Output {
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the command line shows it"))]
    pub server: usize,
    pub process: usize,
    pub text: Vec<u8>,
    /// Set for lines from another machine. Dropping the receipt lets that machine send more.
    pub _receipt: Option<Box<dyn Send>>,
}

pub(crate) struct Follower {
    pub mailbox: Mailbox,
    delivered: Arc<AtomicU64>,
    /// A pipe that reaches its end when the thread is done.
    pub done: PipeReader,
}

/// Sends updates to the thread, which delivers what is left and ends when the last mailbox is gone.
pub(crate) type Mailbox = WakingSender<Update>;

impl Follower {
    /// Starts the thread. It follows the log of each process that `is_shown` picks by position and
    /// rank, once an event tells of that process's start.
    pub fn start(
        is_shown: impl Fn(usize, Option<RankId>) -> bool + Send + 'static,
        observer: impl FnMut(Update) + Send + 'static,
    ) -> io::Result<Self> {
        let (mailbox, updates) = waking_channel()?;
        let (done, done_writer) = io::pipe()?;
        let delivered = Arc::new(AtomicU64::new(0));
        let thread = FollowerThread {
            is_shown: Box::new(is_shown),
            observer: Box::new(observer),
            delivered: Arc::clone(&delivered),
            announced: Vec::new(),
            logs: Vec::new(),
            watch: LogWatch::Never,
        };
        std::thread::Builder::new().spawn(move || {
            thread.run(&updates);
            drop(done_writer);
        })?;
        Ok(Self { mailbox, delivered, done })
    }

    /// Waits for the rest of the output of a job that ended with `cause`. Returns whether the
    /// observer took all of it.
    pub fn drain(self, signals: &Signals, cause: &JobCause) -> bool {
        drop(self.mailbox);
        let is_interrupted = matches!(cause, JobCause::Signal { .. });
        let timeout = if is_interrupted { SIGNAL_TIMEOUT } else { STALL_TIMEOUT };
        let mut deadline = Instant::now() + timeout;
        let mut delivered_before = self.delivered.load(Ordering::Relaxed);

        while let Some(rest) = deadline.checked_duration_since(Instant::now()) {
            let done = Some(self.done.as_fd());
            wait_for(&[Some(signals.as_fd()), done], Some(rest.min(SIGNAL_TIMEOUT)));
            if is_readable(done) {
                return true;
            }
            let interruption = signals.next().and_then(Interruption::of_signal);
            if matches!(interruption, Some(Interruption::End(_))) {
                return false;
            }

            // A reader that is slow but not stalled gets more time, unless a report is waiting.
            let delivered = self.delivered.load(Ordering::Relaxed);
            if delivered > delivered_before && *cause == JobCause::Succeeded {
                deadline = Instant::now() + STALL_TIMEOUT;
            }
            delivered_before = delivered;
        }
        false
    }
}

enum LogWatch {
    Never,
    From(Instant),
    Inotify(OwnedFd),
    Timer,
}

struct FollowedLog<Source> {
    server: usize,
    process: usize,
    source: Source,
}

struct FollowerThread {
    is_shown: Box<dyn Fn(usize, Option<RankId>) -> bool + Send>,
    observer: Box<dyn FnMut(Update) + Send>,
    delivered: Arc<AtomicU64>,
    /// Logs that are not read until the observer has had the `Running` event.
    announced: Vec<FollowedLog<LogFile>>,
    logs: Vec<FollowedLog<LogReader>>,
    watch: LogWatch,
}

impl FollowerThread {
    fn run(mut self, updates: &WakingReceiver<Update>) {
        loop {
            match updates.messages.try_recv() {
                Ok(Update::Event(event)) => self.take_event(event),
                Ok(output) => self.deliver(output),
                Err(TryRecvError::Disconnected) => return self.drain(),
                Err(TryRecvError::Empty) => {
                    let pause = self.rearm();
                    if !self.read_logs() {
                        self.sleep(updates, pause);
                        updates.clear_wakeups();
                    }
                }
            }
        }
    }

    fn sleep(&self, updates: &WakingReceiver<Update>, pause: Option<Duration>) {
        let held = self.logs.iter().filter_map(|log| log.source.open_line_timeout());
        let watcher = match &self.watch {
            LogWatch::Inotify(watcher) => Some(watcher.as_fd()),
            _ => None,
        };
        wait_for(&[Some(updates.as_fd()), watcher], held.chain(pause).min());
    }

    fn deliver(&mut self, update: Update) {
        (self.observer)(update);
        self.delivered.fetch_add(1, Ordering::Relaxed);
    }

    fn take_event(&mut self, event: JobEvent) {
        let is_running = event.kind == EventKind::Running;
        match (&event.kind, event.server) {
            (
                EventKind::Started { process, log, .. } | EventKind::Awaiting { process, log, .. },
                Some(server),
            ) if (self.is_shown)(*process, event.rank) => {
                self.announce(FollowedLog { server, process: *process, source: log.clone() });
            }
            (EventKind::Starting | EventKind::Restarting { .. } | EventKind::Finished(_), _) => {
                self.drain()
            }
            (
                EventKind::Stopping { .. }
                | EventKind::Waiting { .. }
                | EventKind::InstanceRestarting { .. },
                _,
            ) => self.catch_up(),
            _ => {}
        }
        self.deliver(Update::Event(event));
        if is_running {
            self.open_logs();
        }
    }

    /// A process that has waited, or is restarted alone, is followed already. Its log is a new file
    /// only if the earlier log was removed.
    fn announce(&mut self, log: FollowedLog<LogFile>) {
        let is_its_own =
            |own: &FollowedLog<_>| (own.server, own.process) == (log.server, log.process);
        match self.logs.iter().position(is_its_own) {
            None => self.announced.push(log),
            Some(position) if self.logs[position].source.reads(&log.source) => {}
            Some(position) => {
                self.logs.remove(position);
                self.announced.push(log);
                self.open_logs();
            }
        }
    }

    /// What led up to an event should be seen before it, but a flood must not hold the event back.
    fn catch_up(&mut self) {
        for _ in 0..16 {
            if !self.read_logs() {
                return;
            }
        }
    }

    /// Opens the announced logs. If we have fallen behind, later attempts have renamed them.
    fn open_logs(&mut self) {
        let mut finder = LogFinder::default();
        for FollowedLog { server, process, source } in self.announced.drain(..) {
            if let Some(Ok(source)) = finder.find(&source).map(|path| LogReader::open(&path)) {
                self.logs.push(FollowedLog { server, process, source });
                self.watch = LogWatch::From(Instant::now() + WATCH_DELAY);
            }
        }
    }

    /// Makes sure that any write from now on wakes us. Returns how long we may sleep without that.
    fn rearm(&mut self) -> Option<Duration> {
        if matches!(self.watch, LogWatch::From(due) if Instant::now() >= due) {
            self.watch = watch(&self.logs).map_or(LogWatch::Timer, LogWatch::Inotify);
        }
        match &self.watch {
            LogWatch::Never => None,
            LogWatch::From(_) => Some(EARLY_POLL),
            LogWatch::Timer => Some(SLOW_POLL),
            LogWatch::Inotify(watcher) => {
                let _ = rustix::io::read(watcher, &mut [0; 4096]);
                None
            }
        }
    }

    /// Reads once from each log, so that no log can starve the others. Returns whether anything was
    /// read.
    fn read_logs(&mut self) -> bool {
        let mut has_read = false;
        for index in 0..self.logs.len() {
            has_read |= self.logs[index].source.read();
            self.pass_on(index, LogReader::take_lines);
        }
        has_read
    }

    fn drain(&mut self) {
        self.open_logs();
        while self.read_logs() {}
        for index in 0..self.logs.len() {
            self.pass_on(index, LogReader::take_rest);
        }
        self.logs.clear();
        self.watch = LogWatch::Never;
    }

    fn pass_on(&mut self, index: usize, take: fn(&mut LogReader) -> Option<Vec<u8>>) {
        let FollowedLog { server, process, source } = &mut self.logs[index];
        if let Some(text) = take(source) {
            let output = Output { server: *server, process: *process, text, _receipt: None };
            self.deliver(Update::Output(output));
        }
    }
}

fn watch(logs: &[FollowedLog<LogReader>]) -> rustix::io::Result<OwnedFd> {
    let watcher = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)?;
    for log in logs {
        let path = format!("/proc/self/fd/{}", log.source.descriptor());
        inotify::add_watch(&watcher, path, inotify::WatchFlags::MODIFY)?;
    }
    Ok(watcher)
}
