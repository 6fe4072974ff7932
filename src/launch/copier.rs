//! A thread of the supervisor that copies each process's streams to its log and to the spool.
//!
//! The thread waits for no reader, and the supervisor's own loop does not wait for the thread.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::JoinHandle;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;

use super::spool::SpoolWriter;
use super::streams::{JobStreams, Route, Stream};
use crate::files::reason;
use crate::sys::{WindowSize, block_file_size_signal, open_terminal};

const READ_BYTES: usize = 64 << 10;
/// At the end, a stream is read at most this often. That empties the largest pipe, and still ends
/// if a process outside the job keeps writing.
const LAST_READS: usize = 32;
/// A one-shot watch reports streams in the order in which they got their bytes, so the log keeps
/// the order of a process's two streams as far as that can be known.
const ONCE: EventFlags = EventFlags::IN.union(EventFlags::ONESHOT);
/// The keys of the watch, other than the positions of the sources.
const STOP: u64 = u64::MAX;
const LAUNCHER_OUTPUTS: [u64; 2] = [u64::MAX - 1, u64::MAX - 2];

pub(super) struct Copier {
    stop: PipeWriter,
    thread: JoinHandle<Vec<String>>,
}

/// Collects the streams to copy.
pub(super) struct CopierBuilder {
    streams: Arc<JobStreams>,
    sources: Vec<Source>,
}

/// The reading end of a process's stream.
struct Source {
    /// `None` once the stream is closed.
    reader: Option<OwnedFd>,
    log: File,
    process: usize,
    stream: Stream,
    route: Route,
    is_terminal: bool,
}

struct CopierThread<'s> {
    streams: &'s JobStreams,
    sources: Vec<Source>,
    spool: SpoolWriter<'s>,
    buffer: Vec<u8>,
    log_error: Option<io::Error>,
}

impl CopierBuilder {
    pub fn new(streams: Arc<JobStreams>) -> Self {
        Self { streams, sources: Vec::new() }
    }

    /// What the process is to write its two streams to, or `None` if it writes straight to its log.
    pub fn add(&mut self, process: usize, log: &File) -> io::Result<Option<[OwnedFd; 2]>> {
        let Some(&[out_route, err_route]) = self.streams.routes.get(process) else {
            return Ok(None);
        };
        if out_route == Route::Hidden && err_route == Route::Hidden {
            return Ok(None);
        }
        let out = self.add_source(process, Stream::Out, out_route, log)?;
        // One channel for both streams keeps their order exactly.
        let err = if self.streams.destinations.are_same && out_route == err_route {
            out.try_clone()?
        } else {
            self.add_source(process, Stream::Err, err_route, log)?
        };
        Ok(Some([out, err]))
    }

    fn add_source(
        &mut self,
        process: usize,
        stream: Stream,
        route: Route,
        log: &File,
    ) -> io::Result<OwnedFd> {
        let terminal = match (route, self.streams.destinations.sizes[stream as usize]) {
            // A container may have no /dev/pts, and a pipe then has to do.
            (Route::Direct, Some(size)) => open_terminal(size).ok(),
            _ => None,
        };
        let is_terminal = terminal.is_some();
        let (reader, writer) = match terminal {
            Some(ends) => ends,
            None => rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?,
        };
        rustix::io::ioctl_fionbio(&reader, true)?;
        let log = log.try_clone()?;
        self.sources.push(Source {
            reader: Some(reader),
            log,
            process,
            stream,
            route,
            is_terminal,
        });
        Ok(writer)
    }

    pub fn start(self, attempt: u32) -> io::Result<Copier> {
        let (stop_reader, stop) = io::pipe()?;
        let watch = self.watch(&stop_reader)?;
        let Self { streams, sources } = self;
        let thread = std::thread::Builder::new().spawn(move || {
            let _stop_reader = stop_reader;
            block_file_size_signal();
            let thread = CopierThread {
                streams: &streams,
                sources,
                spool: streams.spool.writer(attempt),
                buffer: vec![0; READ_BYTES],
                log_error: None,
            };
            thread.run(&watch)
        })?;
        Ok(Copier { stop, thread })
    }

    fn watch(&self, stop: &PipeReader) -> io::Result<OwnedFd> {
        let watch = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&watch, stop, EventData::new_u64(STOP), ONCE)?;
        for (key, source) in (0..).zip(&self.sources) {
            if let Some(reader) = &source.reader {
                epoll::add(&watch, reader, EventData::new_u64(key), ONCE)?;
            }
        }
        let outputs = self.streams.launcher_outputs.iter().flatten();
        for (key, output) in LAUNCHER_OUTPUTS.into_iter().zip(outputs) {
            // This reports only the loss of the reader. A file has none, and cannot be watched.
            let _ = epoll::add(&watch, output, EventData::new_u64(key), EventFlags::ONESHOT);
        }
        Ok(watch)
    }
}

impl Copier {
    /// Copies what the streams still hold, with no wait for their ends. Returns any warnings.
    pub fn finish(self) -> Vec<String> {
        drop(self.stop);
        self.thread.join().unwrap_or_default()
    }
}

impl CopierThread<'_> {
    fn run(mut self, watch: &OwnedFd) -> Vec<String> {
        loop {
            let mut room = [MaybeUninit::uninit(); 1];
            let key = match epoll::wait(watch, &mut room, None) {
                Ok(([event], _)) => event.data.u64(),
                Ok(_) | Err(Errno::INTR) => continue,
                Err(_) => STOP,
            };
            if key == STOP {
                return self.finish();
            }
            if let Some(position) = LAUNCHER_OUTPUTS.iter().position(|own| *own == key) {
                self.close_pipes_to(Stream::BOTH[position]);
                continue;
            }
            self.copy(key as usize);
            if let Some(reader) = &self.sources[key as usize].reader {
                let _ = epoll::modify(watch, reader, EventData::new_u64(key), ONCE);
            }
        }
    }

    /// The launcher's stream has lost its reader, as after `| head`. The processes learn that at
    /// their next write, as they would if they had the launcher's pipe itself.
    fn close_pipes_to(&mut self, stream: Stream) {
        for index in 0..self.sources.len() {
            let source = &self.sources[index];
            if source.stream == stream && source.route == Route::Direct && !source.is_terminal {
                self.close(index);
            }
        }
    }

    fn close(&mut self, index: usize) {
        for _ in 0..LAST_READS {
            if !self.copy(index) {
                break;
            }
        }
        self.sources[index].reader = None;
    }

    /// Copies one buffer's worth. Returns whether the stream may have more.
    fn copy(&mut self, index: usize) -> bool {
        let source = &mut self.sources[index];
        let Some(reader) = &source.reader else { return false };
        if source.is_terminal
            && let Some(outputs) = &self.streams.launcher_outputs
            && let Some(size) = WindowSize::of(&outputs[source.stream as usize])
        {
            size.apply(reader);
        }
        // A terminal gives a few kilobytes at a time, which may end in the middle of a line.
        let mut length = 0;
        while length < READ_BYTES
            && let Ok(count @ 1..) = rustix::io::read(reader.as_fd(), &mut self.buffer[length..])
        {
            length += count;
        }
        let text = &self.buffer[..length];
        if let Err(error) = source.log.write_all(text) {
            self.log_error = Some(error);
        }
        if source.route != Route::Hidden {
            self.spool.write(source.process, source.stream, text);
        }
        length == READ_BYTES
    }

    fn finish(mut self) -> Vec<String> {
        for index in 0..self.sources.len() {
            self.close(index);
        }
        let mut warnings = Vec::new();
        if let Some(error) = &self.log_error {
            warnings.push(format!("some output is missing from the logs: {}", reason(error)));
        }
        if self.spool.has_dropped {
            warnings.push(
                "some output was not shown: no program was reading ranktable's output, and the \
                 disk was too full to store it"
                    .into(),
            );
        }
        warnings
    }
}
