//! Writes the output of a running job, and the messages between it, to our two streams.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::output;
use super::render::line_merger::LineMerger;
use crate::files::reason;
use crate::launch::{Destinations, Output, Stream};

/// A server, a process there, and a stream of that process.
type Source = (usize, usize, Stream);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Passing {
    /// Output with no prefix passes byte for byte.
    Unchanged,
    InLines,
}

pub(super) struct Console {
    passing: Passing,
    are_streams_same: bool,
    /// The merger of each of our streams.
    mergers: [LineMerger<Source>; 2],
    /// Set once output has been lost, for another reason than a closed pipe.
    pub has_write_failed: Arc<AtomicBool>,
}

impl Console {
    pub fn new(passing: Passing, destinations: Destinations) -> Self {
        Self {
            passing,
            are_streams_same: destinations.are_same,
            mergers: Stream::BOTH.map(line_merger),
            has_write_failed: Arc::default(),
        }
    }

    pub fn pass_on(&mut self, piece: &Output, prefix: &str) {
        let stream = if self.are_streams_same { Stream::Out } else { piece.stream };
        let source = (piece.server, piece.process, piece.stream);
        let merger = &mut self.mergers[stream as usize];
        if piece.text.is_empty() {
            merger.end(&source);
        } else if self.passing == Passing::Unchanged && prefix.is_empty() {
            merger.interrupt();
            self.flush();
            self.write(stream, &piece.text);
        } else {
            merger.add(&source, prefix, &piece.text);
        }
        self.flush();
    }

    pub fn tick(&mut self) {
        for merger in &mut self.mergers {
            merger.tick();
        }
        self.flush();
    }

    pub fn say(&mut self, message: &str) {
        self.mergers[self.message_stream() as usize].interrupt();
        self.flush();
        output::say_raw(message);
    }

    /// The stream whose output lands among our messages.
    fn message_stream(&self) -> Stream {
        if self.are_streams_same { Stream::Out } else { Stream::Err }
    }

    fn flush(&mut self) {
        for stream in Stream::BOTH {
            let text = self.mergers[stream as usize].take_output();
            self.write(stream, &text);
        }
    }

    fn write(&mut self, stream: Stream, text: &[u8]) {
        if stream == self.message_stream() {
            output::note_line_state(text);
        }
        if let Err(error) = output::write_whole(stream, text)
            && error.kind() != io::ErrorKind::BrokenPipe
            && !self.has_write_failed.swap(true, Ordering::Relaxed)
        {
            let reason = reason(&error);
            output::warning(format_args!("cannot write the ranks' output: {reason}; see the logs"));
        }
    }
}

/// A merger for one of our own streams.
pub(super) fn line_merger<S: Ord + Clone>(stream: Stream) -> LineMerger<S> {
    if output::destinations().sizes[stream as usize].is_some() {
        LineMerger::for_terminal()
    } else {
        LineMerger::for_file()
    }
}
