//! Follows the writers of one log, and gives each line's clues to the right process.

use foldhash::HashMap;

use super::hccl;
use super::launchers::{self, Hearsay, Summary};
use super::line::{self, Line, Writer, is_exit_noise, number_after};
use super::notebook::Notebook;
use super::traceback::{Raised, Traceback, TracebackPlace};
use crate::diagnose::signatures::Signature;
use crate::event::{Clue, Exit, Fact, FaultKind, LogScan, Sign, Specificity, Stamp, Subject};

const MOST_STREAMS: usize = 16_384;
/// The lines of one error's report are this near to each other, even among other writers'.
const REPORT_LINES: u64 = 60;
/// So many lines of work after an error show that the program has handled it.
const WORK_AFTER_HANDLED: u64 = 2;
/// For an error that ended its process, they must be enough to be another attempt's.
const WORK_AFTER_FATAL: u64 = 20;
const WORK_WORDS: [&str; 11] = [
    "loss",
    "step",
    "epoch",
    "iter",
    "it/s",
    "s/it",
    "finished",
    "done",
    "complete",
    "200 ok",
    "throughput",
];

/// The lines with one prefix.
#[derive(Default)]
struct Stream {
    /// The last process to have named itself in it.
    writer: Subject,
    /// The time of its last report, and the count of lines read by then.
    report: Option<(Stamp, u64)>,
    traceback: Traceback,
    summary: Summary,
    /// The position of its last exception.
    exception: Option<usize>,
}

/// What is still to be settled about a sign.
struct Standing {
    stream: usize,
    read_at: u64,
    work_before: u64,
    is_fatal: bool,
    /// Whether its line did not name its process.
    is_unclaimed: bool,
}

#[derive(Default)]
pub(super) struct ClueReader {
    scan: LogScan,
    notebook: Notebook,
    streams: Vec<Stream>,
    positions: HashMap<Writer, usize>,
    /// By the sign's position.
    standings: HashMap<usize, Standing>,
    /// The positions of the latest signs that no process has claimed.
    unclaimed: Vec<usize>,
    lines_read: u64,
    lines_of_work: u64,
    /// Until there has been so much work, every line is looked at.
    watch_until: u64,
    is_in_report: bool,
}

/// Where a line's clues go.
#[derive(Clone, Copy)]
struct Attribution {
    stream: usize,
    number: Option<u64>,
    subject: Subject,
    at: Option<Stamp>,
    is_named: bool,
}

impl ClueReader {
    pub fn new(path: String) -> Self {
        Self { scan: LogScan { path, ..LogScan::default() }, ..Self::default() }
    }

    /// Whether every line matters: in a report, after a sign, and at the log's start.
    pub fn is_watchful(&self) -> bool {
        self.is_in_report || self.lines_of_work < self.watch_until || self.lines_read < REPORT_LINES
    }

    pub fn note_time(&mut self, line: &[u8]) {
        let text = String::from_utf8_lossy(line);
        if line::head(&text).is_some() {
            self.scan.last_stamp = line::stamp_in(&text).or(self.scan.last_stamp);
        }
    }

    pub fn finish(mut self) -> LogScan {
        let writers = self.streams.iter().filter(|stream| stream.writer.rank.is_some()).count();
        for (position, standing) in &self.standings {
            // The others may take another step before they wait for the one that has failed.
            let needed = match writers as u64 {
                ..=1 if !standing.is_fatal => WORK_AFTER_HANDLED,
                writers => WORK_AFTER_FATAL.max(4 * writers),
            };
            if let Fact::Sign(sign) = &mut self.notebook.clues[*position].fact {
                sign.is_outlived |= self.lines_of_work - standing.work_before >= needed;
            }
        }
        LogScan { clues: self.notebook.clues, shows_work: self.lines_of_work > 0, ..self.scan }
    }

    pub fn read(&mut self, text: &str, number: Option<u64>, is_notable: bool) {
        self.lines_read += 1;
        let line = Line::parse(text);
        let origin = self.origin_of(&line, number);
        let stream = &mut self.streams[origin.stream];
        let reading = if is_notable || stream.traceback.is_open() {
            stream.traceback.read(line.body)
        } else {
            TracebackPlace::Outside
        };
        let hearsay = if is_notable || stream.summary.is_open() {
            stream.summary.read(line.body).or_else(|| launchers::hearsay(line.body))
        } else {
            None
        };
        self.is_in_report = stream.traceback.is_open() || stream.summary.is_open();
        let raised = match reading {
            TracebackPlace::Inside => return,
            TracebackPlace::Raised(raised) => Some(raised),
            TracebackPlace::Outside => None,
        };
        let origin = hearsay.map_or(origin, |hearsay| self.take_hearsay(hearsay, &line, origin));
        if is_notable || raised.is_some() {
            for (fact, focus) in hccl::facts(line.body) {
                let is_evidence =
                    matches!(fact, Fact::Accuses { .. } | Fact::Collective { .. } | Fact::Tls(_));
                self.note(
                    origin,
                    fact,
                    if is_evidence { line.excerpt(focus) } else { String::new() },
                );
            }
            if self.take_sign(&line, origin, raised) {
                return;
            }
        }
        self.take_plain(&line, origin);
    }

    fn origin_of(&mut self, line: &Line, number: Option<u64>) -> Attribution {
        let stream = self.stream_of(&line.prefix);
        let reporter = line.reporter();
        let named = reporter
            .or_else(|| line.head.as_ref().map(|head| Subject { rank: None, pid: Some(head.pid) }));
        let Some(mut subject) = named else {
            let Stream { writer, report, .. } = self.streams[stream];
            let report = report.filter(|(_, read_at)| self.lines_read - read_at < REPORT_LINES);
            let at = line.stamp().or(report.map(|(at, _)| at));
            return Attribution { stream, number, subject: writer, at, is_named: false };
        };
        let earlier = self.streams[stream].writer;
        let known_rank = earlier.rank.filter(|_| earlier.pid == subject.pid);
        subject.rank = line.prefix.rank.or(subject.rank).or(known_rank);
        self.streams[stream].writer = subject;
        let origin = Attribution { stream, number, subject, at: line.stamp(), is_named: true };
        if subject != earlier {
            self.note(origin, Fact::Present, String::new());
        }
        if reporter.is_some() {
            self.streams[stream].report = origin.at.map(|at| (at, self.lines_read));
            self.claim(origin, line.prefix == Writer::default());
            if let Some(device) = number_after(line.body, ", Device:") {
                self.note(origin, Fact::UserDevice(device), String::new());
            }
        } else {
            self.date_unclaimed(origin);
        }
        origin
    }

    fn stream_of(&mut self, prefix: &Writer) -> usize {
        if let Some(position) = self.positions.get(prefix) {
            return *position;
        }
        if self.streams.len() >= MOST_STREAMS {
            return MOST_STREAMS - 1;
        }
        let position = self.streams.len();
        let writer = Subject { rank: prefix.rank, pid: prefix.pid };
        self.streams.push(Stream { writer, ..Stream::default() });
        self.positions.insert(prefix.clone(), position);
        if writer != Subject::default() {
            self.notebook.note(position, Clue::bare(writer, Fact::Present));
        }
        position
    }

    /// A traceback has neither pid nor time. The report's line that follows it has both, and may
    /// lack its prefix.
    fn claim(&mut self, origin: Attribution, is_bare: bool) {
        let has_one_rank = self.positions.keys().filter(|key| key.rank.is_some()).nth(1).is_none();
        let Self { unclaimed, standings, notebook, lines_read, .. } = self;
        unclaimed.retain(|position| {
            let clue = &mut notebook.clues[*position];
            let Some(standing) = standings.get_mut(position) else { return false };
            let is_its_rank = match origin.subject.rank {
                Some(rank) => clue.subject.rank == Some(rank),
                None => has_one_rank && clue.subject.rank.is_some(),
            };
            let is_near = *lines_read - standing.read_at < REPORT_LINES;
            let is_its = (standing.stream == origin.stream && is_near) || (is_bare && is_its_rank);
            if is_its && standing.is_unclaimed {
                let rank = origin.subject.rank.or(clue.subject.rank.filter(|_| is_its_rank));
                clue.subject = Subject { rank, pid: origin.subject.pid };
                clue.at = origin.at;
                standing.is_fatal = true;
            }
            !is_its
        });
    }

    /// MindSpore prints no such line, but goes on logging as it ends.
    fn date_unclaimed(&mut self, origin: Attribution) {
        for position in &self.unclaimed {
            let clue = &mut self.notebook.clues[*position];
            let standing = &self.standings[position];
            if standing.stream == origin.stream && self.lines_read - standing.read_at < REPORT_LINES
            {
                clue.at = clue.at.or(origin.at);
                clue.subject.pid = clue.subject.pid.or(origin.subject.pid);
            }
        }
    }

    fn take_hearsay(&mut self, hearsay: Hearsay, line: &Line, origin: Attribution) -> Attribution {
        let Hearsay { subject, at, facts } = hearsay;
        let origin = Attribution { subject, at, is_named: true, ..origin };
        // The summary goes on with that process's traceback.
        if self.streams[origin.stream].summary.is_open() {
            self.streams[origin.stream].writer = subject;
        }
        for fact in facts {
            if matches!(fact, Fact::FailedFirst(Exit::Code(_))) {
                self.claim_nameless(subject);
            }
            self.note(origin, fact, line.excerpt(0));
        }
        origin
    }

    /// Before it has joined the job, a rank's traceback has no prefix.
    fn claim_nameless(&mut self, failed: Subject) {
        for position in &self.unclaimed {
            let clue = &mut self.notebook.clues[*position];
            if clue.subject == Subject::default() {
                clue.subject = failed;
            }
        }
    }

    /// Returns whether the line is one.
    fn take_sign(&mut self, line: &Line, origin: Attribution, raised: Option<Raised>) -> bool {
        let found = Signature::find(line.body).and_then(|(signature, focus)| {
            let kind = signature.kind?;
            let is_only_warned = !kind.is_victim() && raised.is_none() && line.is_warning();
            (!is_only_warned).then_some((kind, signature.voice, signature.name, focus))
        });
        let exception = raised
            .as_ref()
            .map(|raised| (FaultKind::PythonException, Specificity::Precise, "", raised.start));
        let Some((kind, voice, name, focus)) = found.or(exception) else { return false };
        let text = match &raised {
            Some(raised) => {
                Line::parse(&line.body[raised.start..]).excerpt(focus.saturating_sub(raised.start))
            }
            None => line.excerpt(focus),
        };
        let frame = raised.as_ref().and_then(|raised| raised.frame.clone());
        if kind == FaultKind::PythonException
            && raised.as_ref().is_some_and(|raised| raised.is_chained)
        {
            self.retire_exception(origin.stream);
        }
        let sign = Sign { kind, voice, name: name.to_owned(), is_outlived: false, frame };
        // An earlier report's time is not that of a new exception.
        let at = if raised.is_some() && !origin.is_named { line.stamp() } else { origin.at };
        let Some(position) = self.note(Attribution { at, ..origin }, Fact::Sign(sign), text) else {
            return true;
        };
        if kind == FaultKind::PythonException {
            self.streams[origin.stream].exception = Some(position);
        }
        let standing = Standing {
            stream: origin.stream,
            read_at: self.lines_read,
            work_before: self.lines_of_work,
            // Only torch's hook for uncaught exceptions writes that prefix on a traceback.
            is_fatal: origin.is_named || line.prefix.rank.is_some(),
            is_unclaimed: !origin.is_named,
        };
        self.standings.insert(position, standing);
        if !origin.is_named && !self.unclaimed.contains(&position) {
            self.unclaimed.push(position);
            self.unclaimed.drain(..self.unclaimed.len().saturating_sub(REPORT_LINES as usize));
        }
        self.watch_until = self.lines_of_work + WORK_AFTER_FATAL.max(4 * self.streams.len() as u64);
        true
    }

    /// Of a chain of exceptions, the last is the one that ended the program.
    fn retire_exception(&mut self, stream: usize) {
        if let Some(position) = self.streams[stream].exception
            && let Fact::Sign(sign) = &mut self.notebook.clues[position].fact
        {
            sign.is_outlived = true;
        }
    }

    fn take_plain(&mut self, line: &Line, origin: Attribution) {
        match &line.head {
            Some(head)
                if head.level == "ERROR" && !head.is_mindspore && !is_exit_noise(line.body) =>
            {
                self.note(origin, Fact::FirstError, line.excerpt(0));
            }
            None if self.is_watchful() && !self.is_in_report && is_work(line.body) => {
                self.lines_of_work += 1;
            }
            _ => {}
        }
    }

    fn note(&mut self, origin: Attribution, fact: Fact, text: String) -> Option<usize> {
        let Attribution { stream, number, subject, at, .. } = origin;
        self.notebook.note(stream, Clue { line: number, subject, at, fact, text })
    }
}

/// Whether a line tells of training or serving that goes on.
fn is_work(text: &str) -> bool {
    let is_report = text.starts_with("    ") || text.contains("[FUNC:") || text.contains("rror");
    let lower = text.to_ascii_lowercase();
    !is_report && !is_exit_noise(text) && WORK_WORDS.iter().any(|word| lower.contains(word))
}
