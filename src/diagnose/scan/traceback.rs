//! Reads Python's tracebacks, behind whatever prefix a logger gives their lines.

use super::line::{after, number_after};
use crate::event::Frame;

const HEADER: &str = "Traceback (most recent call last)";
const FRAME: &str = "  File \"";
/// These words link an exception to the one before.
const CHAIN: [&str; 3] =
    ["During handling of the above", "The above exception was the direct", "Original Traceback"];
/// These words start a traceback that does not end the program.
const NOT_FATAL: [&str; 3] = ["Exception ignored in", "Exception in thread", "--- Logging error"];
pub(super) const WORDS: &[&str] = &[
    HEADER,
    FRAME,
    CHAIN[0],
    CHAIN[1],
    NOT_FATAL[0],
    NOT_FATAL[1],
    NOT_FATAL[2],
    "Error: ",
    "Exception: ",
];

/// A traceback through one of these paths comes from a launcher, or from a helper of CANN.
const IGNORED_PATHS: [&str; 6] = [
    "torch/distributed/run.py",
    "torch/distributed/launcher/",
    "mindspore/parallel/cluster/",
    "accelerate/commands/",
    "/tbe/",
    "/te_fusion/",
];
/// These exceptions only report that another process ended, or that a stop was asked for.
const IGNORED_CLASSES: [&str; 4] =
    ["ChildFailedError", "SignalException", "KeyboardInterrupt", "CancelledError"];
/// How many lines of other writers may come between a frame and its exception.
const MOST_OTHER_LINES: u8 = 4;

pub(super) struct Raised {
    /// Where the exception's name starts in the line.
    pub start: usize,
    pub frame: Option<Frame>,
    /// Whether the exception is chained to the one before.
    pub is_chained: bool,
}

#[derive(Default)]
pub(super) struct Traceback {
    /// The length of the logger's prefix. It is `None` until the first frame.
    margin: Option<usize>,
    frame: Option<Frame>,
    other_lines: u8,
    is_ignored: bool,
    is_chained: bool,
}

pub(super) enum TracebackPlace {
    /// A frame or a line of source, which may quote any error.
    Inside,
    Raised(Raised),
    Outside,
}

impl Traceback {
    pub fn is_open(&self) -> bool {
        self.margin.is_some()
    }

    pub fn read(&mut self, text: &str) -> TracebackPlace {
        self.is_chained |= CHAIN.iter().any(|words| text.contains(words));
        self.is_ignored |= NOT_FATAL.iter().any(|words| text.contains(words));
        if let Some((start, frame)) = frame_in(text) {
            self.margin = Some(start);
            self.other_lines = 0;
            self.is_ignored |= IGNORED_PATHS.iter().any(|part| frame.file.contains(part));
            if !frame.is_library() {
                self.frame = Some(frame);
            }
            return TracebackPlace::Inside;
        }
        let margin = self.margin.unwrap_or(0);
        let rest = text.get(margin..).unwrap_or(text);
        // A logger may give its prefix only to some of the lines.
        let starts = [(text.len() - rest.len(), rest), (0, text)];
        let raised = starts.into_iter().find(|(_, rest)| self.is_exception(rest));
        let Some((start, rest)) = raised else { return self.skip_line(rest) };
        let Self { frame, is_ignored, is_chained, .. } = std::mem::take(self);
        let name = rest.split(':').next().unwrap_or(rest).trim_end();
        if is_ignored || IGNORED_CLASSES.iter().any(|class| name.ends_with(class)) {
            return TracebackPlace::Outside;
        }
        TracebackPlace::Raised(Raised { start, frame, is_chained })
    }

    /// Whether the text starts with the name of an exception.
    fn is_exception(&self, text: &str) -> bool {
        let name = text.split_once(':').map_or(text, |(name, _)| name).trim_end();
        if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(&byte)) {
            return false;
        }
        let class = name.rsplit('.').next().unwrap_or(name);
        if self.is_open() {
            let is_class = class.starts_with(|first: char| first.is_ascii_uppercase())
                && class.contains(|letter: char| letter.is_ascii_lowercase());
            return is_class || name.ends_with(".error");
        }
        // With no frames before the line, the name itself must say that it is an exception.
        let says_so =
            class.ends_with("Exception") || (class.ends_with("Error") && class != "Error");
        says_so && name != text
    }

    fn skip_line(&mut self, rest: &str) -> TracebackPlace {
        if !self.is_open() {
            return TracebackPlace::Outside;
        }
        self.other_lines += 1;
        let is_indented = rest.starts_with("    ");
        if (self.other_lines > MOST_OTHER_LINES && !is_indented) || self.other_lines == u8::MAX {
            *self = Self::default();
        }
        if is_indented && self.is_open() { TracebackPlace::Inside } else { TracebackPlace::Outside }
    }
}

fn frame_in(text: &str) -> Option<(usize, Frame)> {
    let start = text.find(FRAME)?;
    let (file, rest) = text[start + FRAME.len()..].split_once('"')?;
    let line = number_after(rest, ", line")?;
    let short = |text: &str| text.trim().chars().take(256).collect();
    let function = short(after(rest, " in ").unwrap_or("<module>"));
    Some((start, Frame { function, file: short(file), line }))
}
