//! Results to standard output or a file, and messages to standard error.

#![expect(clippy::disallowed_methods, reason = "this is the place that prints")]

use std::fmt::Display;
use std::fs;
use std::io::{self, IsTerminal, Write};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anstream::{AutoStream, ColorChoice};
use clap::builder::styling::{AnsiColor, Style};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use serde::Serialize;

use super::CliError;
use crate::files::{self, is_stdio, reason};
use crate::launch::{Destinations, Stream};
use crate::sys::{WindowSize, is_writable_within};
use crate::text::shown;

pub(super) const RED: Style = AnsiColor::Red.on_default().bold();
pub(super) const YELLOW: Style = AnsiColor::Yellow.on_default().bold();
pub(super) const GREEN: Style = AnsiColor::Green.on_default().bold();
pub(super) const BOLD: Style = Style::new().bold();
pub(super) const DIM: Style = Style::new().dimmed();
pub(super) const ERASE_LINE: &[u8] = b"\r\x1b[K";

/// Whether a rank's unfinished line is the last thing where our messages go.
static IS_LINE_OPEN: AtomicBool = AtomicBool::new(false);

/// Colour, where the stream is a terminal and `NO_COLOR` is not set.
#[derive(Clone, Copy)]
pub(super) struct Palette {
    pub is_coloured: bool,
}

impl Palette {
    pub fn stdout() -> Self {
        Self { is_coloured: AutoStream::choice(&io::stdout()) != ColorChoice::Never }
    }

    pub fn stderr() -> Self {
        Self { is_coloured: AutoStream::choice(&io::stderr()) != ColorChoice::Never }
    }

    pub fn paint(self, style: Style, text: impl Display) -> String {
        if self.is_coloured { format!("{style}{text}{style:#}") } else { text.to_string() }
    }
}

/// Whether messages go to a terminal.
pub(super) fn has_terminal() -> bool {
    io::stderr().is_terminal()
}

/// Whether standard output still has a reader, so that a command which would print for ever can
/// end.
pub(super) fn is_read() -> bool {
    let stdout = io::stdout();
    let mut sources = [PollFd::new(&stdout, PollFlags::empty())];
    !poll(&mut sources, Some(&Timespec::default())).is_ok_and(|broken| broken > 0)
}

/// A closed pipe is no error: the reader has seen enough.
pub(super) fn print(result: impl AsRef<[u8]>) -> Result<(), CliError> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(result.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write to standard output: {}", reason(&error)).into())
        }
        _ => Ok(()),
    }
}

pub(super) fn print_json(result: &impl Serialize) -> Result<(), CliError> {
    print(serde_json::to_string_pretty(result)? + "\n")
}

fn descriptor(stream: Stream) -> BorrowedFd<'static> {
    match stream {
        Stream::Out => rustix::stdio::stdout(),
        Stream::Err => rustix::stdio::stderr(),
    }
}

pub(super) fn destinations() -> Destinations {
    let streams = Stream::BOTH.map(descriptor);
    let [out, err] =
        streams.map(|stream| rustix::fs::fstat(stream).map(|file| (file.st_dev, file.st_ino)));
    Destinations { sizes: streams.map(WindowSize::of), are_same: out.is_ok() && out == err }
}

/// Writes a rank's bytes, with no buffer. A rank may have made the stream non-blocking, since a
/// terminal's input and output share their flags.
pub(super) fn write_whole(stream: Stream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(descriptor(stream), bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(Errno::AGAIN | Errno::INTR) => {
                is_writable_within(descriptor(stream), Duration::MAX);
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Notes a rank's bytes that land among our messages, so that the next message starts its own line.
pub(super) fn note_line_state(bytes: &[u8]) {
    if !bytes.is_empty() {
        let is_at_start = bytes.ends_with(b"\n") || bytes.ends_with(ERASE_LINE);
        IS_LINE_OPEN.store(!is_at_start, Ordering::Relaxed);
    }
}

pub(super) fn say_raw(text: &str) {
    if !text.is_empty() && IS_LINE_OPEN.swap(false, Ordering::Relaxed) {
        let _ = io::stderr().write_all(b"\n");
    }
    let _ = io::stderr().write_all(text.as_bytes());
}

pub(super) fn say(message: impl Display) {
    say_raw(&format!("{message}\n"));
}

pub(super) fn note(message: impl Display) {
    say(format_args!("{} {message}", Palette::stderr().paint(BOLD, "note:")));
}

pub(super) fn warning(message: impl Display) {
    say(format_args!("{} {message}", Palette::stderr().paint(YELLOW, "warning:")));
}

pub(super) fn error(message: impl Display) {
    say(format_args!("{} {message}", Palette::stderr().paint(RED, "error:")));
}

/// Refuses to lose what a file holds, unless `force`.
pub(super) fn check_replaceable(path: &Path, content: &[u8], force: bool) -> Result<(), CliError> {
    let Ok(old) = fs::metadata(path) else { return Ok(()) };
    if old.is_dir() {
        return Err(CliError::new(
            format!("{} is a folder", shown(path)),
            "pass -o with the name of a file",
        ));
    }
    if force || !old.is_file() || old.len() == 0 {
        return Ok(());
    }
    if old.len() == content.len() as u64 && fs::read(path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    let problem = format!("{} exists with other content", shown(path));
    Err(CliError::new(problem, "pass --force to replace it, or choose another file with -o FILE"))
}

/// Writes a result to a file, atomically, or for `-` prints it.
pub(super) fn save(
    path: &Path,
    content: &[u8],
    force: bool,
    mode: Option<u32>,
) -> Result<(), CliError> {
    if is_stdio(path) || path == Path::new("/dev/stdout") {
        return print(content);
    }
    check_replaceable(path, content, force)?;
    let written = match fs::metadata(path) {
        // A device or a pipe is written to, never replaced.
        Ok(old) if !old.is_file() => fs::write(path, content),
        _ => files::save(path, content, mode),
    };
    written.map_err(|error| {
        let problem = format!("cannot write {}: {}", shown(path), reason(&error));
        CliError::new(problem, "check the file and its folder")
    })
}
