//! Reads Python's tracebacks, behind whatever prefix a logger gives their lines.

use super::line::{after, number_after};
use crate::event::Frame;

const HEADER: &str = "Traceback (most recent call last)";
const FRAME: &str = "File \"";
/// After these words comes an exception that the one before has led to.
const CHAIN: [&str; 2] = ["During handling of the above", "The above exception was the direct"];
/// After these words comes the exception of a worker, which the one before has only passed on.
const NESTED: [&str; 2] = ["Original Traceback", "terminated with the following error"];
/// These words start a traceback that does not end the program.
const ASIDE: [&str; 3] = ["Exception ignored", "Exception in thread", "--- Logging error"];
pub(super) const WORDS: &[&str] = &[HEADER, FRAME, "Exception", "Error", "KeyboardInterrupt"];
pub(super) const LINK_WORDS: [&[&str]; 3] = [&CHAIN, &NESTED, &ASIDE];

/// The outermost functions of a process. An exception that has got so far ends the process.
const OUTERMOST: [&str; 2] = ["_run_module_as_main", "_bootstrap"];
/// The paths of CANN's compiler, whose helper processes raise as their rank ends.
const COMPILER_PATHS: [&str; 2] = ["/tbe/", "/te_fusion/"];
/// How many lines of other writers may come between a frame and its exception.
const MOST_OTHER_LINES: u8 = 4;
/// A logger's prefix ends in one of these, within this many bytes.
const PREFIX_ENDS: [&str; 4] = ["] ", "| ", " - ", "]:"];
const LONGEST_PREFIX: usize = 200;

/// How an exception relates to the one before it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Link {
    #[default]
    None,
    Chained,
    Nested,
}

/// How far up an exception has come. A later variant is surer to have ended its process.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    /// The exception ended only a thread, a finalizer or a helper of CANN's.
    Aside,
    /// The program may have caught the exception and logged it.
    #[default]
    Unknown,
    /// The exception came up to the top level of the user's script.
    Script,
    Fatal,
}

pub(super) struct Raised {
    /// Where the exception's name starts in the line.
    pub start: usize,
    /// The name of the exception's class, without its module.
    pub class: String,
    pub frame: Option<Frame>,
    pub link: Link,
    pub reach: Reach,
    /// Whether the exception came from a pipe to another process.
    pub is_from_pipe: bool,
}

#[derive(Default)]
pub(super) struct Traceback {
    /// The length of the logger's prefix. It is `None` until the first frame.
    margin: Option<usize>,
    has_header: bool,
    /// The innermost frame of the user's own code, and the innermost of all.
    frame: Option<Frame>,
    last_frame: Option<Frame>,
    other_lines: u8,
    link: Link,
    reach: Reach,
    is_from_pipe: bool,
}

pub(super) enum TracebackPlace {
    /// A header, a frame or a line of source, which may quote any error.
    Inside,
    Raised(Raised),
    Outside,
}

impl Traceback {
    pub fn is_open(&self) -> bool {
        self.margin.is_some() || self.has_header || self.link != Link::None
    }

    /// The last frame, if the exception that would have ended the program has not come.
    pub fn cut_at(&self) -> Option<&Frame> {
        if self.has_header && self.reach != Reach::Aside { self.last_frame.as_ref() } else { None }
    }

    pub fn read(&mut self, text: &str) -> TracebackPlace {
        let has = |words: &[&str]| words.iter().any(|words| text.contains(words));
        if has(&ASIDE) {
            self.reach = Reach::Aside;
        } else if has(&CHAIN) {
            self.link = Link::Chained;
        } else if has(&NESTED) {
            self.link = Link::Nested;
        } else if let Some((start, frame)) = frame_in(text) {
            self.note_frame(start, frame);
        } else if let Some(start) = self.exception_in(text) {
            return TracebackPlace::Raised(self.end(text, start));
        } else if text.contains(HEADER) {
            self.has_header = true;
        } else {
            return self.skip_line(text);
        }
        self.other_lines = 0;
        TracebackPlace::Inside
    }

    fn note_frame(&mut self, start: usize, frame: Frame) {
        if self.margin.is_none() && self.reach != Reach::Aside {
            if OUTERMOST.contains(&frame.function.as_str()) && !frame.file.contains("threading") {
                self.reach = Reach::Fatal;
            } else if frame.function == "<module>" && !frame.is_library() {
                self.reach = Reach::Script;
            }
        }
        // Ray prints a task's frames right below its own exception.
        if self.margin.is_none() && !self.has_header && self.link == Link::None {
            self.link = Link::Nested;
        }
        let is_in_helper = self.frame.is_none() && self.reach == Reach::Fatal;
        if is_in_helper && COMPILER_PATHS.iter().any(|part| frame.file.contains(part)) {
            self.reach = Reach::Aside;
        }
        self.margin = Some(start);
        self.is_from_pipe = frame.file.contains("multiprocessing/");
        if !frame.is_library() {
            self.frame = Some(frame.clone());
        }
        self.last_frame = Some(frame);
    }

    fn end(&mut self, text: &str, start: usize) -> Raised {
        let Self { frame, link, reach, is_from_pipe, .. } = std::mem::take(self);
        let name = name_at(&text[start..]).unwrap_or_default();
        let class = name.rsplit('.').next().unwrap_or(name).to_owned();
        Raised { start, class, frame, link, reach, is_from_pipe }
    }

    /// Where an exception's name starts. A logger may give its prefix only to some of the lines.
    fn exception_in(&self, text: &str) -> Option<usize> {
        let after_prefixes = PREFIX_ENDS.iter().flat_map(|end| {
            let ends = text.match_indices(end).map(|(at, end)| at + end.len());
            ends.take_while(|at| *at < LONGEST_PREFIX)
        });
        [0].into_iter().chain(self.margin).chain(after_prefixes).find_map(|start| {
            let rest = text.get(start..)?;
            let unindented = rest.trim_start_matches([' ', '|']);
            let name = name_at(unindented)?;
            let has_message = name.len() < unindented.trim_end().len();
            let follows_frame = self.margin.is_some() && self.other_lines <= 2;
            let is_exception = if says_it_is_an_exception(name) {
                has_message || self.margin.is_some() || name == "KeyboardInterrupt"
            } else {
                follows_frame && unindented.len() == rest.len() && looks_like_class(name)
            };
            is_exception.then_some(text.len() - unindented.len())
        })
    }

    fn skip_line(&mut self, text: &str) -> TracebackPlace {
        if !self.is_open() && self.reach != Reach::Aside {
            return TracebackPlace::Outside;
        }
        let rest = text.get(self.margin.unwrap_or(0)..).unwrap_or(text);
        let is_source = self.margin.is_some() && rest.starts_with("    ");
        if is_source && rest.trim().bytes().all(|byte| b"^~".contains(&byte)) {
            return TracebackPlace::Inside;
        }
        self.other_lines += 1;
        if (self.other_lines > MOST_OTHER_LINES && !is_source) || self.other_lines == u8::MAX {
            *self = Self::default();
        }
        if is_source { TracebackPlace::Inside } else { TracebackPlace::Outside }
    }
}

/// The dotted name with which the text starts, if a colon or nothing follows it. Ray's
/// `RayTaskError(ValueError):` has a second name.
fn name_at(text: &str) -> Option<&str> {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "._".contains(letter);
    let (name, mut rest) = text.split_at(text.find(|next| !is_in_name(next)).unwrap_or(text.len()));
    if name.ends_with("TaskError") {
        rest = rest.trim_start_matches(|next| is_in_name(next) || "()".contains(next));
    }
    (!name.is_empty() && (rest.starts_with(':') || rest.trim_end().is_empty())).then_some(name)
}

fn says_it_is_an_exception(name: &str) -> bool {
    let class = name.rsplit('.').next().unwrap_or(name);
    class.starts_with(|first: char| first.is_ascii_uppercase())
        && class != "Error"
        && ["Error", "Exception", "Interrupt"].iter().any(|end| class.ends_with(end))
}

/// Whether the name is like `StopIteration` or `queue.Empty`, and not a word such as `Loading`.
fn looks_like_class(name: &str) -> bool {
    let class = name.rsplit('.').next().unwrap_or(name);
    let capitals = class.bytes().filter(u8::is_ascii_uppercase).count();
    let is_capitalised = class.starts_with(|first: char| first.is_ascii_uppercase());
    let has_words = capitals < class.len() && (capitals > 1 || class != name);
    (is_capitalised && has_words && !class.ends_with("Warning")) || name.ends_with(".error")
}

/// The frame in a line, and the length of the prefix before its indentation.
fn frame_in(text: &str) -> Option<(usize, Frame)> {
    let start = text.find(FRAME)?;
    let (file, rest) = text[start + FRAME.len()..].split_once('"')?;
    let line = number_after(rest, ", line")?;
    // faulthandler prints the stacks of live threads with no comma before `in`.
    if rest.contains(" in ") && !rest.contains(", in ") {
        return None;
    }
    let short = |text: &str| text.trim().chars().take(256).collect();
    let function = short(after(rest, " in ").unwrap_or("<module>"));
    let margin = text[..start].strip_suffix("  ").map_or(start, str::len);
    Some((margin, Frame { function, file: short(file), line }))
}
