//! A thread that follows the ranks' output and calls the observer, which may block for as long as
//! it likes. The logs or the spool are the queue: a slow observer falls behind in them, and holds
//! nothing else up.

use std::collections::BTreeSet;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::TryRecvError;
use std::time::{Duration, Instant};

use rustix::fs::inotify;

use super::front::Interruption;
use super::log_reader::LogReader;
use super::spool::{Piece, SpoolReader};
use super::streams::Stream;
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
/// A line is held in memory until it is finished, or has this many bytes.
pub(crate) const LONGEST_LINE: usize = 4 << 20;
/// How long other lines may wait for the end of an unfinished line that is being shown.
pub(crate) const LONGEST_LINE_WAIT: Duration = Duration::from_secs(2);
/// For how long after the last output an observer with unfinished lines is told that time passes.
pub(crate) const TICKS_AFTER_OUTPUT: Duration = LONGEST_LINE_WAIT.saturating_mul(2);
const TICK: Duration = Duration::from_millis(100);
/// How many pieces are taken from the spool between two looks at the mailbox.
const SPOOL_PIECES: usize = 8;

/// What an observer is told.
pub(crate) enum Update {
    Event(JobEvent),
    Output(Output),
    /// Time has passed while a line is unfinished.
    Tick,
}

/// Bytes that one process has written.
pub(crate) struct Output {
    pub server: usize,
    pub process: usize,
    /// A log has both streams, and counts as standard output.
    pub stream: Stream,
    /// Empty if the process has ended in the middle of a line.
    pub text: Vec<u8>,
    /// Set for bytes from another machine. Dropping the receipt lets that machine send more.
    pub _receipt: Option<Box<dyn Send>>,
}

/// How long a job that has succeeded waits for a reader that takes nothing.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Patience {
    Limited,
    /// The output is the job's result, as in `torchrun eval.py | less`.
    Endless,
}

pub(crate) struct Follower {
    pub mailbox: Mailbox,
    delivered: Arc<AtomicU64>,
    /// A pipe that reaches its end when the thread is done.
    pub done: PipeReader,
}

/// Sends updates to the thread, which delivers what is left and ends when the last mailbox is gone.
#[derive(Clone)]
pub(crate) struct Mailbox(WakingSender<Message>);

enum Message {
    Update(Update),
    Spool(FollowedSpool),
}

impl Mailbox {
    pub fn send(&self, update: Update) {
        self.0.send(Message::Update(update));
    }

    /// Has the thread read a server's spool in place of the logs.
    pub fn follow_spool(&self, server: usize, reader: SpoolReader) {
        self.0.send(Message::Spool(FollowedSpool { server, reader, attempt_limit: 0 }));
    }
}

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
            spool: None,
            unfinished: BTreeSet::new(),
            last_output: Instant::now(),
            last_tick: Instant::now(),
        };
        std::thread::Builder::new().spawn(move || {
            thread.run(&updates);
            drop(done_writer);
        })?;
        Ok(Self { mailbox: Mailbox(mailbox), delivered, done })
    }

    /// Waits for the rest of the output of a job that ended with `cause`. Returns whether the
    /// observer took all of it.
    pub fn drain(self, signals: &Signals, cause: &JobCause, patience: Patience) -> bool {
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
            let is_awaited = delivered > delivered_before || patience == Patience::Endless;
            if is_awaited && *cause == JobCause::Succeeded {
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

struct FollowedSpool {
    server: usize,
    reader: SpoolReader,
    /// The output of this attempt and later ones waits until the observer has heard of their start.
    attempt_limit: u32,
}

struct FollowerThread {
    is_shown: Box<dyn Fn(usize, Option<RankId>) -> bool + Send>,
    observer: Box<dyn FnMut(Update) + Send>,
    delivered: Arc<AtomicU64>,
    /// Logs that are not read until the observer has had the `Running` event.
    announced: Vec<FollowedLog<LogFile>>,
    logs: Vec<FollowedLog<LogReader>>,
    watch: LogWatch,
    spool: Option<FollowedSpool>,
    /// The server, process and stream of each line that has been delivered in part.
    unfinished: BTreeSet<(usize, usize, Stream)>,
    last_output: Instant,
    last_tick: Instant,
}

impl FollowerThread {
    fn run(mut self, mail: &WakingReceiver<Message>) {
        loop {
            match mail.messages.try_recv() {
                Ok(Message::Update(Update::Event(event))) => self.take_event(event),
                Ok(Message::Update(update)) => self.deliver(update),
                Ok(Message::Spool(spool)) => self.spool = Some(spool),
                Err(TryRecvError::Disconnected) => {
                    self.drain();
                    return self.end_lines(|_| true);
                }
                Err(TryRecvError::Empty) => {
                    let pause = self.rearm();
                    if !self.read_output() {
                        self.sleep(mail, pause);
                        mail.clear_wakeups();
                    }
                }
            }
            if self.until_tick() == Some(Duration::ZERO) {
                (self.observer)(Update::Tick);
                self.last_tick = Instant::now();
            }
        }
    }

    fn sleep(&self, mail: &WakingReceiver<Message>, pause: Option<Duration>) {
        let watcher = match &self.watch {
            LogWatch::Inotify(watcher) => Some(watcher.as_fd()),
            _ => None,
        };
        let spool = self.spool.as_ref().and_then(|spool| spool.reader.source());
        let timeout = self.until_tick().into_iter().chain(pause).min();
        wait_for(&[Some(mail.as_fd()), watcher, spool], timeout);
    }

    fn until_tick(&self) -> Option<Duration> {
        let is_recent = self.last_tick < self.last_output + TICKS_AFTER_OUTPUT;
        let is_needed = is_recent && !self.unfinished.is_empty();
        is_needed.then(|| TICK.saturating_sub(self.last_tick.elapsed()))
    }

    fn deliver(&mut self, update: Update) {
        if let Update::Output(Output { server, process, stream, text, .. }) = &update {
            if text.last().is_some_and(|last| *last != b'\n') {
                self.unfinished.insert((*server, *process, *stream));
            } else {
                self.unfinished.remove(&(*server, *process, *stream));
            }
        }
        (self.observer)(update);
        self.last_output = Instant::now();
        self.delivered.fetch_add(1, Ordering::Relaxed);
    }

    fn deliver_text(&mut self, server: usize, process: usize, stream: Stream, text: Vec<u8>) {
        self.deliver(Update::Output(Output { server, process, stream, text, _receipt: None }));
    }

    /// Ends the unfinished lines of the servers that `has_ended` picks.
    fn end_lines(&mut self, has_ended: impl Fn(usize) -> bool) {
        for (server, process, stream) in self.unfinished.clone() {
            if has_ended(server) {
                self.deliver_text(server, process, stream, Vec::new());
            }
        }
    }

    fn take_event(&mut self, event: JobEvent) {
        let is_running = event.kind == EventKind::Running;
        if let Some(spool) = &mut self.spool {
            match event.kind {
                EventKind::Starting | EventKind::Restarting { .. } => {
                    spool.attempt_limit = event.attempt;
                }
                EventKind::Running | EventKind::Ended(_) => spool.attempt_limit = event.attempt + 1,
                EventKind::Finished(_) => spool.attempt_limit = u32::MAX,
                _ => {}
            }
        }
        match (&event.kind, event.server) {
            (
                EventKind::Started { process, log, .. } | EventKind::Awaiting { process, log, .. },
                Some(server),
            ) if self.spool.is_none() && (self.is_shown)(*process, event.rank) => {
                self.announce(FollowedLog { server, process: *process, source: log.clone() });
            }
            (EventKind::Starting | EventKind::Restarting { .. } | EventKind::Finished(_), _) => {
                self.drain()
            }
            (EventKind::Lost { .. }, Some(lost)) => self.end_lines(|server| server == lost),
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
            if !self.read_output() {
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

    /// Reads a little from the spool, or once from each log so that no log can starve the others.
    /// Returns whether anything was read.
    fn read_output(&mut self) -> bool {
        let mut has_read = false;
        for _ in 0..SPOOL_PIECES {
            let Some(FollowedSpool { server, reader, attempt_limit }) = &mut self.spool else {
                break;
            };
            let Some(Piece { process, stream, text, .. }) = reader.next_before(*attempt_limit)
            else {
                break;
            };
            let server = *server;
            self.deliver_text(server, process, stream, text);
            has_read = true;
        }
        for index in 0..self.logs.len() {
            let FollowedLog { server, process, ref mut source } = self.logs[index];
            if let Some(text) = source.read() {
                self.deliver_text(server, process, Stream::Out, text);
                has_read = true;
            }
        }
        has_read
    }

    /// Delivers the rest of what this machine's processes have written. They have ended.
    fn drain(&mut self) {
        self.open_logs();
        while self.read_output() {}
        let of_logs = self.logs.first().map(|log| log.server);
        let own = self.spool.as_ref().map(|spool| spool.server).or(of_logs);
        self.end_lines(|server| Some(server) == own);
        self.logs.clear();
        self.watch = LogWatch::Never;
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
