//! One whole report of an error: a chain of exceptions, CANN's coded line with the reason below it,
//! a crash, or a run of error lines. A report is found by its shape. A signature only names its kind.

use super::codes::Coded;
use super::line::{Line, is_exit_noise};
use super::traceback::{Link, Raised, Reach};
use crate::diagnose::signatures::Signature;
use crate::event::{Clue, Fact, FaultKind, Frame, Sign, Specificity, Stamp, Subject, signal_name};

/// The lines that are kept to show a report, besides those that a signature has matched.
const MOST_QUOTES: usize = 9;
/// The lines that are shown below the first of an exception, and below CANN's `TraceBack`.
const MESSAGE_LINES: u8 = 2;
/// A signature may match many lines of a report, of which the first few say most.
const MOST_MATCHES: usize = 3;
/// These exceptions only pass on that another process has failed.
const RELAYING: [&str; 7] = [
    "ChildFailedError",
    "returned non-zero exit status",
    "Distributed job exited with exception",
    "terminated with exit code",
    "exited unexpectedly",
    "process exited with code",
    "exceed maximum number of retries",
];
/// A pipe to another process raises these when that process has ended.
const PIPE_ERRORS: [&str; 3] = ["EOFError", "BrokenPipeError", "ConnectionResetError"];

/// Where a line is in its log, and which process wrote it.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub number: Option<u64>,
    /// The line's position among those that were read. It orders lines that have no number.
    pub position: u64,
    pub subject: Subject,
    pub at: Option<Stamp>,
    /// Whether the line itself names its process.
    pub is_named: bool,
}

/// What a line can add to a report.
pub(super) enum Part<'a> {
    Exception(Raised),
    Coded(Coded<'a>),
    /// torch_npu's closing line, which names the process.
    Closing {
        code: &'a str,
    },
    Signal(i32),
    /// A line at a logger's error level. CANN's and MindSpore's lines are native.
    ErrorLine {
        is_native: bool,
    },
    /// A warning of torch_npu's, below which CANN's lines may follow.
    NpuWarning,
    /// Any other line, which counts if a signature matches it or a report is open.
    Other,
}

/// How sure it is, by its shape, that a report tells of a failure.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Weight {
    ErrorLine,
    NativeErrorLine,
    Report,
    /// An exception that came up to the top level of a script, which seldom catches it.
    Script,
    /// The report has ended its process.
    Fatal,
}

struct Quote {
    place: Place,
    text: String,
}

struct Exception {
    quote: usize,
    class: String,
    is_from_pipe: bool,
}

pub(super) struct Report {
    pub place: Place,
    quotes: Vec<Quote>,
    /// The first exception of the chain.
    exception: Option<Exception>,
    /// Whether the chain has gone on past its first exception.
    is_chained: bool,
    frame: Option<Frame>,
    reach: Reach,
    /// The best signature of each kind, and the quote that it has matched.
    signatures: Vec<(&'static Signature, usize)>,
    matches: usize,
    signal: Option<(i32, usize)>,
    /// The first of CANN's codes, and the quote that has it.
    code: Option<(String, usize)>,
    /// torch_npu's code, if its closing line is all that the report has.
    closing_code: Option<String>,
    /// How many more lines may belong to the last exception's message.
    message_lines: u8,
    weight: Weight,
    is_warning: bool,
    /// Whether the next line gives the reason that the last one has announced.
    awaits_reason: bool,
}

impl Report {
    pub fn new(place: Place) -> Self {
        Self {
            place,
            quotes: Vec::new(),
            exception: None,
            is_chained: false,
            frame: None,
            reach: Reach::Unknown,
            signatures: Vec::new(),
            matches: 0,
            signal: None,
            code: None,
            closing_code: None,
            message_lines: 0,
            weight: Weight::ErrorLine,
            is_warning: false,
            awaits_reason: false,
        }
    }

    /// Whether a part that follows this report closely belongs to it.
    pub fn takes(&self, part: &Part) -> bool {
        match part {
            Part::Exception(raised) => raised.link != Link::None && self.exception.is_some(),
            // An abort is how C++ ends after an error. Any other signal is a fault of its own.
            Part::Signal(signal) => *signal == libc::SIGABRT || self.signal.is_some(),
            Part::NpuWarning => false,
            _ => true,
        }
    }

    pub fn has_exception(&self) -> bool {
        self.exception.is_some()
    }

    pub fn awaits_reason(&self) -> bool {
        self.awaits_reason || self.message_lines > 0
    }

    pub fn mark_fatal(&mut self) {
        self.reach = Reach::Fatal;
    }

    pub fn add(&mut self, part: Part, line: &Line, place: Place) {
        let message = line.message();
        let is_text = matches!(part, Part::ErrorLine { is_native: false } | Part::Other);
        if is_text && is_exit_noise(message) {
            return;
        }
        let is_in_message = self.message_lines > 0 && is_text && may_go_on_message(message);
        self.message_lines = if is_in_message { self.message_lines - 1 } else { 0 };
        let is_awaited = std::mem::take(&mut self.awaits_reason) || is_in_message;
        match part {
            Part::Exception(raised) => self.add_exception(raised, line, place),
            Part::Coded(Coded { code, start, has_reason }) => {
                self.weight = self.weight.max(Weight::Report);
                self.awaits_reason = !has_reason;
                if has_reason || self.quotes.is_empty() {
                    let quote = self.quote(place, line.excerpt(start));
                    self.code.get_or_insert((code.to_owned(), quote));
                }
            }
            Part::Closing { code } => {
                self.weight = self.weight.max(Weight::Report);
                if self.quotes.is_empty() {
                    self.quote(place, line.excerpt(0));
                    self.closing_code = Some(code.to_owned());
                }
                // torch_npu prints this code for an exception that nothing has caught.
                if code == "ERR99999" && self.exception.is_some() {
                    self.reach = Reach::Fatal;
                }
            }
            Part::Signal(signal) => {
                let quote = self.quote(place, line.excerpt(0));
                self.signal.get_or_insert((signal, quote));
                self.awaits_reason = message.contains("terminate called");
                self.reach = Reach::Fatal;
            }
            Part::NpuWarning => {
                self.is_warning = true;
                self.quote(place, line.excerpt(0));
            }
            Part::ErrorLine { is_native } => {
                if is_native {
                    self.weight = self.weight.max(Weight::NativeErrorLine);
                }
                let is_first = self.quotes.len() < 2 && self.exception.is_none();
                // CANN's compiler logs a Python traceback line by line.
                let has_exception = is_native && message.contains("Error: ");
                self.add_text(line, place, is_awaited || is_first || has_exception);
            }
            Part::Other => self.add_text(line, place, is_awaited),
        }
    }

    fn add_exception(&mut self, raised: Raised, line: &Line, place: Place) {
        let Raised { start, class, frame, link, reach, is_from_pipe } = raised;
        let text = line.excerpt_from(start);
        self.awaits_reason = text.ends_with(':');
        let quote = self.quote(place, text);
        self.weight = self.weight.max(Weight::Report);
        self.reach = if self.exception.is_none() { reach } else { self.reach.max(reach) };
        self.is_chained = link == Link::Chained && self.exception.is_some();
        self.message_lines = if self.is_chained { 0 } else { MESSAGE_LINES };
        if !self.is_chained {
            self.exception = Some(Exception { quote, class, is_from_pipe });
        }
        if !self.is_chained || self.frame.is_none() {
            self.frame = frame.or(self.frame.take());
        }
    }

    /// Takes a line below a report's headline. Only reasons are quoted, not advice or native frames.
    fn add_text(&mut self, line: &Line, place: Place, is_wanted: bool) {
        let message = line.message().trim();
        let is_heading = message.ends_with("TraceBack (most recent call last):")
            || (message.starts_with("- ") && message.ends_with(':') && !message.contains("Stack"));
        if is_heading || !message.contains(char::is_alphabetic) {
            self.awaits_reason = is_heading || is_wanted;
            self.message_lines = if message.contains("TraceBack") { MESSAGE_LINES } else { 0 };
        } else if is_wanted || message.strip_prefix("[Error]:").is_some_and(|rest| rest.len() > 3) {
            self.quote(place, line.excerpt(0));
        }
    }

    /// Notes that the signature has matched the line that was added last.
    pub fn add_signature(&mut self, signature: &'static Signature, text: String, place: Place) {
        // Within a chain the first exception counts, and a later one may only pass it on.
        if self.is_chained && signature.kind == Some(FaultKind::PeerLost) {
            return;
        }
        let has_earlier_line = self.quotes.iter().any(|own| own.place.position != place.position);
        if signature.specificity == Specificity::ExitNoise && has_earlier_line {
            return;
        }
        let known = self.signatures.iter().position(|(own, _)| own.kind == signature.kind);
        self.matches += 1;
        if known.is_some_and(|known| self.signatures[known].0.specificity <= signature.specificity)
        {
            if self.matches <= MOST_MATCHES
                && self.quotes.last().is_some_and(|last| last.place.position != place.position)
            {
                self.quote(place, text);
            }
            return;
        }
        if self.quotes.last().is_some_and(|last| last.place.position == place.position) {
            let last = self.quotes.len() - 1;
            // A long line is cut, and the signature's words must stay in view.
            if !signature.patterns().any(|words| self.quotes[last].text.contains(words)) {
                self.quotes[last].text = text;
            }
        } else {
            self.quotes.push(Quote { place, text });
        }
        let entry = (signature, self.quotes.len() - 1);
        match known {
            Some(known) => self.signatures[known] = entry,
            None => self.signatures.push(entry),
        }
        self.weight = self.weight.max(Weight::Report);
    }

    /// Keeps a line to show, and returns its position. A repeat is not kept again.
    fn quote(&mut self, place: Place, text: String) -> usize {
        if let Some(known) = self.quotes.iter().position(|quote| quote.text == text) {
            return known;
        }
        if self.quotes.len() < MOST_QUOTES {
            self.quotes.push(Quote { place, text });
        }
        self.quotes.len() - 1
    }

    pub fn weight(&self) -> Weight {
        match self.reach {
            Reach::Fatal => Weight::Fatal,
            Reach::Script => Weight::Script,
            Reach::Aside | Reach::Unknown => self.weight,
        }
    }

    /// One clue for each kind of fault that the report shows.
    pub fn clues(&self) -> Vec<Clue> {
        let mut found = Vec::new();
        for (signature, quote) in &self.signatures {
            let Some(kind) = signature.kind else { continue };
            let is_harmless = self.reach == Reach::Aside && kind == FaultKind::PeerLost;
            let specificity =
                if is_harmless { Specificity::ExitNoise } else { signature.specificity };
            found.push(self.clue(kind, specificity, signature.name, *quote));
        }
        let is_named =
            self.signatures.iter().any(|(own, _)| own.specificity != Specificity::ExitNoise);
        if !is_named && !self.is_warning && self.reach != Reach::Aside {
            found.extend(self.clue_by_shape());
        }
        found
    }

    fn clue_by_shape(&self) -> Option<Clue> {
        let code = self.code.as_ref().map(|(code, _)| code.as_str());
        let mut texts = self.quotes.iter().map(|quote| quote.text.as_str());
        let code = code.or_else(|| texts.find_map(super::codes::returned));
        let Some(Exception { quote, class, is_from_pipe }) = &self.exception else {
            if let Some((signal, quote)) = self.signal {
                let kind = FaultKind::of_signal(signal);
                return Some(self.clue(kind, Specificity::Precise, &signal_name(signal), quote));
            }
            let is_clear = self.code.is_some() && self.signatures.is_empty();
            let specificity = if is_clear { Specificity::Precise } else { Specificity::Vague };
            let quote = self.code.as_ref().map_or(0, |(_, quote)| *quote);
            let is_shown = quote < self.quotes.len() && self.signatures.is_empty();
            let name = code.or(self.closing_code.as_deref()).unwrap_or_default();
            return is_shown.then(|| self.clue(FaultKind::UnknownError, specificity, name, quote));
        };
        let text = &self.quotes[*quote].text;
        if let Some((signal, _)) = self.signal.filter(|(_, own)| own == quote) {
            let kind = FaultKind::of_signal(signal);
            return Some(self.clue(kind, Specificity::Precise, &signal_name(signal), *quote));
        }
        if *is_from_pipe && PIPE_ERRORS.contains(&class.as_str()) {
            let is_of_user = self.frame.is_some() && self.reach >= Reach::Script;
            let specificity =
                if is_of_user { Specificity::Precise } else { Specificity::ExitNoise };
            return Some(self.clue(FaultKind::PeerLost, specificity, "", *quote));
        }
        let is_relayed = RELAYING.iter().any(|words| text.contains(words));
        let specificity = if is_relayed { Specificity::Vague } else { Specificity::Precise };
        Some(self.clue(FaultKind::PythonException, specificity, code.unwrap_or(class), *quote))
    }

    /// Notes that the exception which was added last tells of a process that a signal has killed.
    pub fn add_signal_of_exception(&mut self, signal: i32) {
        self.signal = Some((signal, self.quotes.len() - 1));
        if let Some(exception) = &mut self.exception {
            exception.quote = self.quotes.len() - 1;
        }
    }

    fn clue(&self, kind: FaultKind, specificity: Specificity, name: &str, quote: usize) -> Clue {
        let Quote { place, text } = &self.quotes[quote];
        let mut lines: Vec<String> = self.quotes.iter().map(|quote| quote.text.clone()).collect();
        if lines.len() == 1 {
            lines.clear();
        }
        let sign = Sign {
            kind,
            specificity,
            name: name.to_owned(),
            is_superseded: false,
            frame: self.frame.clone(),
            lines,
            position: Some(place.position),
            is_fatal: self.reach == Reach::Fatal,
            is_repeated: false,
        };
        Clue {
            line: place.number,
            subject: self.place.subject,
            at: place.at.or(self.place.at),
            fact: Fact::Sign(sign),
            text: text.clone(),
        }
    }
}

/// Whether a line below an exception may be more of its message, and is neither stock advice nor the
/// start of something else.
fn may_go_on_message(message: &str) -> bool {
    let others = [
        "[",
        "(",
        "<",
        "/",
        "=",
        "-",
        "Process ",
        "Since the operator",
        "Note: ",
        "ASCEND kernel errors",
        "For getting the",
        "If you want",
        "Solution",
        "Possible Cause",
        "Rectify the",
        "Exception raised from",
        "sys:",
    ];
    let text = message.trim_start();
    !text.starts_with(|first: char| first.is_ascii_digit())
        && text.contains(' ')
        && !others.iter().any(|start| text.starts_with(start))
        && !text.contains("%|")
        && !super::line::is_filler(text)
        && super::line::stamp_in(text).is_none()
}
