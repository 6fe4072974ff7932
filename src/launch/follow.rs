//! A thread that follows the logs and calls the observer, which may block for as long as it likes.
//! The logs are the queue: a slow observer falls behind in them, and holds nothing else up.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::{Duration, Instant};

use rustix::fs::inotify;

use super::front::Interruption;
use super::log_reader::LogReader;
use crate::event::{EventKind, JobCause, JobEvent, LogFile};
use crate::store::LogFinder;
use crate::sys::{Signals, wait_for};
use crate::table::RankId;

/// Closing an inotify instance takes the kernel milliseconds, so a job that is over sooner than
/// this gets none.
const WATCH_DELAY: Duration = Duration::from_millis(100);
const EARLY_POLL: Duration = Duration::from_millis(20);
/// For where inotify is not to be had.
const SLOW_POLL: Duration = Duration::from_millis(250);
/// How long after the end of the job a reader is waited for that takes nothing, or that holds up
/// the report of a failure.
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
    /// For lines from another machine. Dropping it tells that machine that more may come.
    pub _receipt: Option<Box<dyn Send>>,
}

pub(crate) struct Follower {
    pub mailbox: Mailbox,
    delivered: Arc<AtomicU64>,
    /// Its end of file says that the thread is done.
    pub done: PipeReader,
}

/// The thread delivers what is left, and ends, when the last of these is gone.
#[derive(Clone)]
pub(crate) struct Mailbox {
    updates: Sender<Update>,
    /// A byte wakes the thread, and so does the end of file.
    bell: Arc<UnixStream>,
}

impl Mailbox {
    pub fn send(&self, update: Update) {
        let _ = self.updates.send(update);
        let _ = (&*self.bell).write(&[0]);
    }
}

impl Follower {
    /// It follows the logs of the processes that `is_shown` picks by position and rank, as events
    /// tell of their start.
    pub fn start(
        is_shown: impl Fn(usize, Option<RankId>) -> bool + Send + 'static,
        observer: impl FnMut(Update) + Send + 'static,
    ) -> io::Result<Self> {
        let (bell, ringer) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        ringer.set_nonblocking(true)?;
        let (done, doing) = io::pipe()?;
        let (updates, received) = mpsc::channel();
        let delivered = Arc::new(AtomicU64::new(0));
        let thread = Thread {
            is_shown: Box::new(is_shown),
            observer: Box::new(observer),
            delivered: Arc::clone(&delivered),
            announced: Vec::new(),
            logs: Vec::new(),
            watch: LogWatch::Never,
        };
        std::thread::Builder::new().spawn(move || {
            thread.run(&received, &ringer);
            drop(doing);
        })?;
        Ok(Self { mailbox: Mailbox { updates, bell: Arc::new(bell) }, delivered, done })
    }

    /// Waits for the rest of the output of a job that has ended so. Returns whether all was taken.
    pub fn drain(self, signals: &Signals, cause: &JobCause) -> bool {
        drop(self.mailbox);
        let is_interrupted = matches!(cause, JobCause::Signal { .. });
        let patience = if is_interrupted { SIGNAL_TIMEOUT } else { STALL_TIMEOUT };
        let mut deadline = Instant::now() + patience;
        let mut delivered_before = self.delivered.load(Ordering::Relaxed);

        while let Some(rest) = deadline.checked_duration_since(Instant::now()) {
            let done = Some(self.done.as_fd());
            wait_for(&[Some(signals.as_fd()), done], Some(rest.min(SIGNAL_TIMEOUT)));
            if wait_for(&[done], Some(Duration::ZERO)) {
                return true;
            }
            let interruption = signals.next().and_then(Interruption::of_signal);
            if matches!(interruption, Some(Interruption::End(_))) {
                return false;
            }

            // A slow reader gets more time, unless a report is waiting. A stalled one does not.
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

struct Thread {
    is_shown: Box<dyn Fn(usize, Option<RankId>) -> bool + Send>,
    observer: Box<dyn FnMut(Update) + Send>,
    delivered: Arc<AtomicU64>,
    /// Not read before the start has been told.
    announced: Vec<FollowedLog<LogFile>>,
    logs: Vec<FollowedLog<LogReader>>,
    watch: LogWatch,
}

impl Thread {
    fn run(mut self, updates: &Receiver<Update>, mut ringer: &UnixStream) {
        loop {
            match updates.try_recv() {
                Ok(Update::Event(event)) => self.take(event),
                Ok(output) => self.deliver(output),
                Err(TryRecvError::Disconnected) => return self.drain(),
                Err(TryRecvError::Empty) => {
                    let pause = self.rearm();
                    if !self.pump() {
                        self.sleep(ringer, pause);
                        let _ = ringer.read(&mut [0; 1024]);
                    }
                }
            }
        }
    }

    fn sleep(&self, ringer: &UnixStream, pause: Option<Duration>) {
        let held = self.logs.iter().filter_map(|log| log.source.patience());
        let watcher = match &self.watch {
            LogWatch::Inotify(watcher) => Some(watcher.as_fd()),
            _ => None,
        };
        wait_for(&[Some(ringer.as_fd()), watcher], held.chain(pause).min());
    }

    fn deliver(&mut self, update: Update) {
        (self.observer)(update);
        self.delivered.fetch_add(1, Ordering::Relaxed);
    }

    fn take(&mut self, event: JobEvent) {
        let is_running = event.kind == EventKind::Running;
        match (&event.kind, event.server) {
            // One that has waited, or is restarted alone, has its log already.
            (
                EventKind::Started { process, log, .. } | EventKind::Awaiting { process, log, .. },
                Some(server),
            ) if (self.is_shown)(*process, event.rank)
                && self.logs.iter().all(|log| (log.server, log.process) != (server, *process)) =>
            {
                self.announced.push(FollowedLog { server, process: *process, source: log.clone() });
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

    /// What led up to an event should be seen before it, but a flood must not hold the event back.
    fn catch_up(&mut self) {
        for _ in 0..16 {
            if !self.pump() {
                return;
            }
        }
    }

    /// If we have fallen behind, later attempts have renamed them by now.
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

    /// Reads once from each log, so that none can starve the others. Returns whether there was
    /// anything.
    fn pump(&mut self) -> bool {
        let mut has_read = false;
        for index in 0..self.logs.len() {
            has_read |= self.logs[index].source.read();
            self.pass_on(index, LogReader::take_lines);
        }
        has_read
    }

    fn drain(&mut self) {
        self.open_logs();
        while self.pump() {}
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
