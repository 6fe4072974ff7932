//! The front's second thread: it follows the logs and calls the observer, which may block for as
//! long as it likes.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::{Duration, Instant};

use rustix::fs::inotify;

use super::Event;
use super::signals::wait_for;
use crate::plan::Plan;

/// The most that is read at once, and the length at which an open line is cut.
const CHUNK: usize = 16 << 10;
/// How long an open line, such as a progress bar, is held back.
const LINE_PATIENCE: Duration = Duration::from_millis(500);
/// Closing an inotify instance takes the kernel milliseconds, so a job that is over sooner than
/// this gets none.
const WATCH_DELAY: Duration = Duration::from_millis(100);
const EARLY_POLL: Duration = Duration::from_millis(20);
/// For where inotify is not to be had.
const SLOW_POLL: Duration = Duration::from_millis(250);

pub(super) struct Follower {
    events: Option<Sender<Event>>,
    /// A byte wakes the thread, and its end of file says that the thread is done.
    bell: UnixStream,
    delivered: Arc<AtomicU64>,
}

impl Follower {
    pub fn start(
        plan: &Plan,
        followed: &[usize],
        mut observer: impl FnMut(Event) + Send + 'static,
    ) -> io::Result<Self> {
        let (bell, ringer) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        ringer.set_nonblocking(true)?;
        let (events, received) = mpsc::channel();
        let delivered = Arc::new(AtomicU64::new(0));
        let counter = Arc::clone(&delivered);
        let deliver = move |event| {
            observer(event);
            counter.fetch_add(1, Ordering::Relaxed);
        };
        let paths = followed
            .iter()
            .filter_map(|index| Some((*index, plan.processes.get(*index)?.log.clone())))
            .collect();
        let thread =
            Thread { paths, logs: Vec::new(), watch: Watch::Never, deliver: Box::new(deliver) };
        std::thread::Builder::new().spawn(move || thread.run(&received, &ringer))?;
        Ok(Self { events: Some(events), bell, delivered })
    }

    pub fn send(&self, event: Event) {
        if let Some(events) = &self.events {
            let _ = (events.send(event), (&self.bell).write(&[0]));
        }
    }

    /// Has the thread deliver what is left and end.
    pub fn finish(&mut self) {
        self.events = None;
        let _ = self.bell.shutdown(Shutdown::Write);
    }

    pub fn delivered(&self) -> u64 {
        self.delivered.load(Ordering::Relaxed)
    }

    pub fn is_done(&self) -> bool {
        !(&self.bell).read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }
}

impl AsFd for Follower {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

enum Watch {
    Never,
    From(Instant),
    Inotify(OwnedFd),
    Timer,
}

struct Thread {
    paths: Vec<(usize, PathBuf)>,
    logs: Vec<Log>,
    watch: Watch,
    deliver: Box<dyn FnMut(Event) + Send>,
}

struct Log {
    process: usize,
    file: File,
    offset: u64,
    open_line: Vec<u8>,
    open_since: Option<Instant>,
}

impl Thread {
    fn run(mut self, events: &Receiver<Event>, mut ringer: &UnixStream) {
        loop {
            while ringer.read(&mut [0; 64]).is_ok_and(|length| length > 0) {}
            match events.try_recv() {
                Ok(event) => self.take(event),
                Err(TryRecvError::Disconnected) => return self.drain(),
                Err(TryRecvError::Empty) => {
                    let pause = self.rearm();
                    if !self.pump() {
                        let held = self.logs.iter().filter_map(|log| log.open_since).min();
                        let due = held.map(|since| LINE_PATIENCE.saturating_sub(since.elapsed()));
                        let watcher = if let Watch::Inotify(watcher) = &self.watch {
                            Some(watcher.as_fd())
                        } else {
                            None
                        };
                        wait_for(
                            &[Some(ringer.as_fd()), watcher],
                            pause.into_iter().chain(due).min(),
                        );
                    }
                }
            }
        }
    }

    fn take(&mut self, event: Event) {
        // What led up to an event should be seen before it, but a flood must not hold the event
        // back.
        (0..16).take_while(|_| self.pump()).count();
        match event {
            Event::Restarting(_) => self.drain(),
            Event::Started { .. } => self.open_logs(),
            _ => {}
        }
        (self.deliver)(event);
    }

    fn open_logs(&mut self) {
        let open = |(process, path): &(usize, PathBuf)| {
            let file = path.is_file().then(|| File::open(path).ok())??;
            Some(Log {
                process: *process,
                file,
                offset: 0,
                open_line: Vec::new(),
                open_since: None,
            })
        };
        self.logs = self.paths.iter().filter_map(open).collect();
        self.watch = if self.logs.is_empty() {
            Watch::Never
        } else {
            Watch::From(Instant::now() + WATCH_DELAY)
        };
    }

    /// Makes sure that any write from now on wakes us. Returns how long we may sleep without that.
    fn rearm(&mut self) -> Option<Duration> {
        if matches!(self.watch, Watch::From(due) if Instant::now() >= due) {
            self.watch = watch(&self.logs).map_or(Watch::Timer, Watch::Inotify);
        }
        match &self.watch {
            Watch::Never => None,
            Watch::From(_) => Some(EARLY_POLL),
            Watch::Timer => Some(SLOW_POLL),
            Watch::Inotify(watcher) => {
                let _ = rustix::io::read(watcher, &mut [0; 4096]);
                None
            }
        }
    }

    /// Reads once from each log, so that none can starve the others. Returns whether there was
    /// anything.
    fn pump(&mut self) -> bool {
        let mut has_read = false;
        for log in &mut self.logs {
            has_read |= log.read();
            if let Some(text) = log.take_lines(false) {
                (self.deliver)(Event::Output { process: log.process, text });
            }
        }
        has_read
    }

    fn drain(&mut self) {
        while self.pump() {}
        for mut log in std::mem::take(&mut self.logs) {
            if let Some(text) = log.take_lines(true) {
                (self.deliver)(Event::Output { process: log.process, text });
            }
        }
    }
}

fn watch(logs: &[Log]) -> rustix::io::Result<OwnedFd> {
    let watcher = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)?;
    for log in logs {
        inotify::add_watch(
            &watcher,
            format!("/proc/self/fd/{}", log.file.as_raw_fd()),
            inotify::WatchFlags::MODIFY,
        )?;
    }
    Ok(watcher)
}

impl Log {
    fn read(&mut self) -> bool {
        let mut chunk = [0; CHUNK];
        let length = self.file.read_at(&mut chunk, self.offset).unwrap_or(0);
        self.open_line.extend(&chunk[..length]);
        self.offset += length as u64;
        if length == 0 && self.file.metadata().is_ok_and(|metadata| metadata.len() < self.offset) {
            // Someone emptied the log to win back space.
            self.offset = 0;
            return true;
        }
        length > 0
    }

    fn take_lines(&mut self, is_last: bool) -> Option<Vec<u8>> {
        let is_overdue = is_last
            || self.open_line.len() >= CHUNK
            || self.open_since.is_some_and(|since| since.elapsed() >= LINE_PATIENCE);
        let text = match memchr::memrchr(b'\n', &self.open_line) {
            Some(end) => Some(self.open_line.drain(..=end).collect()),
            None if is_overdue && !self.open_line.is_empty() => {
                Some(self.open_line.drain(..).chain([b'\n']).collect())
            }
            None => None,
        };
        let since = self.open_since.filter(|_| text.is_none()).unwrap_or_else(Instant::now);
        self.open_since = (!self.open_line.is_empty()).then_some(since);
        text
    }
}
