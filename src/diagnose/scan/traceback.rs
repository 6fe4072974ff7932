//! Python's tracebacks, behind whatever prefix a logger gives their lines.

use super::line::{after, number_after};
use crate::event::Frame;

const HEADER: &str = "Traceback (most recent call last)";
const FRAME: &str = "  File \"";
const CHAIN: [&str; 3] =
    ["During handling of the above", "The above exception was the direct", "Original Traceback"];
const ASIDE: [&str; 3] = ["Exception ignored in", "Exception in thread", "--- Logging error"];
pub(super) const WORDS: &[&str] =
    &[HEADER, FRAME, CHAIN[0], CHAIN[1], ASIDE[0], ASIDE[1], ASIDE[2], "Error: ", "Exception: "];

/// A traceback through one of these is a launcher's, or one of CANN's helpers'.
const FOREIGN: [&str; 6] = [
    "torch/distributed/run.py",
    "torch/distributed/launcher/",
    "mindspore/parallel/cluster/",
    "accelerate/commands/",
    "/tbe/",
    "/te_fusion/",
];
/// These only pass on the end of another process, or the user's wish.
const RELAYS: [&str; 4] =
    ["ChildFailedError", "SignalException", "KeyboardInterrupt", "CancelledError"];
/// How many lines of other writers may come between a frame and its exception.
const STRAY_LINES: u8 = 4;

pub(super) struct Raised {
    /// Where the exception's name starts in the line.
    pub start: usize,
    pub frame: Option<Frame>,
    /// Whether it goes on from the exception before.
    pub is_chained: bool,
}

#[derive(Default)]
pub(super) struct Traceback {
    /// The length of the logger's prefix, from the first frame on.
    margin: Option<usize>,
    frame: Option<Frame>,
    strays: u8,
    is_foreign: bool,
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
        self.is_foreign |= ASIDE.iter().any(|words| text.contains(words));
        if let Some((start, frame)) = frame_in(text) {
            self.margin = Some(start);
            self.strays = 0;
            self.is_foreign |= FOREIGN.iter().any(|part| frame.file.contains(part));
            if !frame.is_library() {
                self.frame = Some(frame);
            }
            return TracebackPlace::Inside;
        }
        let margin = self.margin.unwrap_or(0);
        let rest = text.get(margin..).unwrap_or(text);
        // A logger may give its prefix only to some of the lines.
        let starts = [(text.len() - rest.len(), rest), (0, text)];
        let raised = starts.into_iter().find(|(_, rest)| is_exception(rest, self.is_open()));
        let Some((start, rest)) = raised else { return self.pass_over(rest) };
        let Self { frame, is_foreign, is_chained, .. } = std::mem::take(self);
        let name = rest.split(':').next().unwrap_or(rest).trim_end();
        if is_foreign || RELAYS.iter().any(|relay| name.ends_with(relay)) {
            return TracebackPlace::Outside;
        }
        TracebackPlace::Raised(Raised { start, frame, is_chained })
    }

    fn pass_over(&mut self, rest: &str) -> TracebackPlace {
        if !self.is_open() {
            return TracebackPlace::Outside;
        }
        self.strays += 1;
        if self.strays > STRAY_LINES && !rest.starts_with("    ") || self.strays == u8::MAX {
            *self = Self::default();
        }
        if rest.starts_with("    ") && self.is_open() {
            TracebackPlace::Inside
        } else {
            TracebackPlace::Outside
        }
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

/// With no frames before it, only a name that says so is an exception's.
fn is_exception(text: &str, has_frames: bool) -> bool {
    let name = text.split_once(':').map_or(text, |(name, _)| name).trim_end();
    let is_path = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(&byte));
    let class = name.rsplit('.').next().unwrap_or(name);
    let is_class = class.starts_with(|first: char| first.is_ascii_uppercase())
        && class.contains(|letter: char| letter.is_ascii_lowercase());
    let says_so = class.ends_with("Exception") || (class.ends_with("Error") && class != "Error");
    is_path
        && if has_frames { is_class || name.ends_with(".error") } else { says_so && name != text }
}
