//! Follows the writers of one log, and gives each line's clues to the right process.

use foldhash::HashMap;

use super::clue_set::ClueSet;
use super::hccl;
use super::launchers::{self, LauncherReport, TorchrunSummary};
use super::line::{self, Line, Prefix, is_exit_noise, number_after};
use super::traceback::{Raised, Traceback, TracebackPlace};
use crate::diagnose::signatures::Signature;
use crate::event::{Clue, Exit, Fact, FaultKind, LogScan, Sign, Specificity, Stamp, Subject};

const MOST_STREAMS: usize = 16_384;
/// One error's report spans at most this many lines, even if other processes write in between.
const REPORT_LINES: u64 = 60;
/// This many lines of work after an error show that the program has handled it.
const WORK_AFTER_HANDLED: u64 = 2;
/// After an error that ended its process, it takes this many lines to show a later attempt.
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

/// The state of the lines that share one prefix.
#[derive(Default)]
struct Stream {
    /// The last process to have named itself in this stream.
    writer: Subject,
    /// The time of the last error report, and the count of lines read by then.
    report: Option<(Stamp, u64)>,
    traceback: Traceback,
    summary: TorchrunSummary,
    /// The position of the last exception among the clues.
    exception: Option<usize>,
}

/// A sign whose process, and whether work went on after it, are decided by later lines.
struct PendingSign {
    stream: usize,
    read_at: u64,
    work_before: u64,
    is_fatal: bool,
    /// Whether the sign's line did not name its process.
    is_unassigned: bool,
}

#[derive(Default)]
pub(super) struct ClueReader {
    scan: LogScan,
    kept: ClueSet,
    streams: Vec<Stream>,
    positions: HashMap<Prefix, usize>,
    /// The key is the sign's position among the clues.
    pending_signs: HashMap<usize, PendingSign>,
    /// The positions of the latest signs whose process is not known yet.
    unassigned: Vec<usize>,
    lines_read: u64,
    lines_of_work: u64,
    /// Every line is read until `lines_of_work` reaches this number.
    read_all_until: u64,
    is_in_report: bool,
}

/// Where a line is in the log, and which process its clues belong to.
#[derive(Clone, Copy)]
struct Attribution {
    stream: usize,
    number: Option<u64>,
    subject: Subject,
    at: Option<Stamp>,
    /// Whether the line itself names the process.
    is_named: bool,
}

impl ClueReader {
    pub fn new(path: String) -> Self {
        Self { scan: LogScan { path, ..LogScan::default() }, ..Self::default() }
    }

    /// Whether every line matters: in a report, after a sign, and at the log's start.
    pub fn wants_every_line(&self) -> bool {
        self.is_in_report
            || self.lines_of_work < self.read_all_until
            || self.lines_read < REPORT_LINES
    }

    /// Keeps the time of the line, if it is in CANN's form, as the log's last time.
    pub fn note_time(&mut self, line: &[u8]) {
        let text = String::from_utf8_lossy(line);
        if line::header(&text).is_some() {
            self.scan.last_stamp = line::stamp_in(&text).or(self.scan.last_stamp);
        }
    }

    pub fn finish(mut self) -> LogScan {
        let writers = self.streams.iter().filter(|stream| stream.writer.rank.is_some()).count();
        for (position, pending) in &self.pending_signs {
            // The other ranks may take another step before they wait for the failed rank.
            let needed = if writers <= 1 && !pending.is_fatal {
                WORK_AFTER_HANDLED
            } else {
                WORK_AFTER_FATAL.max(4 * writers as u64)
            };
            if let Fact::Sign(sign) = &mut self.kept.clues[*position].fact {
                sign.is_superseded |= self.lines_of_work - pending.work_before >= needed;
            }
        }
        LogScan { clues: self.kept.clues, shows_work: self.lines_of_work > 0, ..self.scan }
    }

    /// Reads one line. `is_notable` says whether the line has a word that may give a clue.
    pub fn read(&mut self, text: &str, number: Option<u64>, is_notable: bool) {
        self.lines_read += 1;
        let line = Line::parse(text);
        let mut origin = self.attribute(&line, number);
        let stream = &mut self.streams[origin.stream];
        let place = if is_notable || stream.traceback.is_open() {
            stream.traceback.read(line.body)
        } else {
            TracebackPlace::Outside
        };
        let report = if is_notable || stream.summary.is_open() {
            stream.summary.read(line.body).or_else(|| launchers::report_in(line.body))
        } else {
            None
        };
        self.is_in_report = stream.traceback.is_open() || stream.summary.is_open();
        let raised = match place {
            TracebackPlace::Inside => return,
            TracebackPlace::Raised(raised) => Some(raised),
            TracebackPlace::Outside => None,
        };
        if let Some(report) = report {
            origin = self.read_launcher_report(report, &line, origin);
        }
        if is_notable || raised.is_some() {
            for (fact, focus) in hccl::facts(line.body) {
                let is_evidence = matches!(
                    fact,
                    Fact::PeerReport { .. } | Fact::Collective { .. } | Fact::Tls(_)
                );
                let text = if is_evidence { line.excerpt(focus) } else { String::new() };
                self.note(origin, fact, text);
            }
            if self.read_sign(&line, origin, raised) {
                return;
            }
        }
        self.read_plain(&line, origin);
    }

    fn attribute(&mut self, line: &Line, number: Option<u64>) -> Attribution {
        let stream = self.stream_of(&line.prefix);
        let reporter = line.reporter();
        let named = reporter.or_else(|| {
            line.header.as_ref().map(|header| Subject { rank: None, pid: Some(header.pid) })
        });
        let Some(mut subject) = named else {
            let Stream { writer, report, .. } = self.streams[stream];
            let report = report.filter(|(_, read_at)| self.lines_read - read_at < REPORT_LINES);
            let at = line.stamp().or(report.map(|(at, _)| at));
            return Attribution { stream, number, subject: writer, at, is_named: false };
        };
        let earlier = self.streams[stream].writer;
        let known_rank = if earlier.pid == subject.pid { earlier.rank } else { None };
        subject.rank = line.prefix.rank.or(subject.rank).or(known_rank);
        self.streams[stream].writer = subject;
        let origin = Attribution { stream, number, subject, at: line.stamp(), is_named: true };
        if subject != earlier {
            self.note(origin, Fact::Present, String::new());
        }
        if reporter.is_some() {
            self.streams[stream].report = origin.at.map(|at| (at, self.lines_read));
            self.assign_signs(origin, &line.prefix);
            if let Some(device) = number_after(line.body, ", Device:") {
                self.note(origin, Fact::UserDevice(device), String::new());
            }
        } else {
            self.date_signs(origin);
        }
        origin
    }

    fn stream_of(&mut self, prefix: &Prefix) -> usize {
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
            self.kept.add(position, Clue::bare(writer, Fact::Present));
        }
        position
    }

    /// Gives recent signs to the process that a report's line names. A traceback has neither pid
    /// nor time. The report's line that follows it has both, but may lack the traceback's prefix.
    fn assign_signs(&mut self, origin: Attribution, prefix: &Prefix) {
        let is_bare = *prefix == Prefix::default();
        let has_one_rank = self.positions.keys().filter(|key| key.rank.is_some()).nth(1).is_none();
        let Self { unassigned, pending_signs, kept, lines_read, .. } = self;
        unassigned.retain(|position| {
            let clue = &mut kept.clues[*position];
            let Some(pending) = pending_signs.get_mut(position) else { return false };
            let is_same_rank = match origin.subject.rank {
                Some(rank) => clue.subject.rank == Some(rank),
                None => has_one_rank && clue.subject.rank.is_some(),
            };
            let is_near = *lines_read - pending.read_at < REPORT_LINES;
            let is_same_process =
                (pending.stream == origin.stream && is_near) || (is_bare && is_same_rank);
            if is_same_process && pending.is_unassigned {
                let own_rank = if is_same_rank { clue.subject.rank } else { None };
                clue.subject = Subject { rank: origin.subject.rank.or(own_rank), ..origin.subject };
                clue.at = origin.at;
                pending.is_fatal = true;
            }
            !is_same_process
        });
    }

    /// Gives recent signs the time and pid of a log line. MindSpore prints no report after a
    /// traceback, but goes on logging as it ends.
    fn date_signs(&mut self, origin: Attribution) {
        for position in &self.unassigned {
            let clue = &mut self.kept.clues[*position];
            let pending = &self.pending_signs[position];
            if pending.stream == origin.stream && self.lines_read - pending.read_at < REPORT_LINES {
                clue.at = clue.at.or(origin.at);
                clue.subject.pid = clue.subject.pid.or(origin.subject.pid);
            }
        }
    }

    fn read_launcher_report(
        &mut self,
        report: LauncherReport,
        line: &Line,
        origin: Attribution,
    ) -> Attribution {
        let LauncherReport { subject, at, facts } = report;
        let origin = Attribution { subject, at, is_named: true, ..origin };
        // The summary goes on with that process's traceback.
        if self.streams[origin.stream].summary.is_open() {
            self.streams[origin.stream].writer = subject;
        }
        for fact in facts {
            if matches!(fact, Fact::FailedFirst(Exit::Code(_))) {
                self.assign_nameless_signs(subject);
            }
            self.note(origin, fact, line.excerpt(0));
        }
        origin
    }

    /// Gives the signs with no process to the process that failed. A rank's traceback has no prefix
    /// until the rank has joined the job.
    fn assign_nameless_signs(&mut self, failed: Subject) {
        for position in &self.unassigned {
            let clue = &mut self.kept.clues[*position];
            if clue.subject == Subject::default() {
                clue.subject = failed;
            }
        }
    }

    /// Notes the line if it matches a signature or ends a traceback. Returns whether it does.
    fn read_sign(&mut self, line: &Line, origin: Attribution, raised: Option<Raised>) -> bool {
        let Some((sign, focus)) = sign_in(line, raised.as_ref()) else { return false };
        let is_exception = sign.kind == FaultKind::PythonException;
        let text = match &raised {
            Some(raised) => {
                Line::parse(&line.body[raised.start..]).excerpt(focus.saturating_sub(raised.start))
            }
            None => line.excerpt(focus),
        };
        if is_exception && raised.as_ref().is_some_and(|raised| raised.is_chained) {
            self.supersede_exception(origin.stream);
        }
        // An earlier report's time is not that of a new exception.
        let at = if raised.is_some() && !origin.is_named { line.stamp() } else { origin.at };
        let Some(position) = self.note(Attribution { at, ..origin }, Fact::Sign(sign), text) else {
            return true;
        };
        if is_exception {
            self.streams[origin.stream].exception = Some(position);
        }
        let pending = PendingSign {
            stream: origin.stream,
            read_at: self.lines_read,
            work_before: self.lines_of_work,
            // Only torch's hook for uncaught exceptions writes that prefix on a traceback.
            is_fatal: origin.is_named || line.prefix.rank.is_some(),
            is_unassigned: !origin.is_named,
        };
        self.pending_signs.insert(position, pending);
        if !origin.is_named && !self.unassigned.contains(&position) {
            self.unassigned.push(position);
            self.unassigned.drain(..self.unassigned.len().saturating_sub(REPORT_LINES as usize));
        }
        self.read_all_until =
            self.lines_of_work + WORK_AFTER_FATAL.max(4 * self.streams.len() as u64);
        true
    }

    /// Marks the stream's last exception as handled. Only the last of a chain ended the program.
    fn supersede_exception(&mut self, stream: usize) {
        if let Some(position) = self.streams[stream].exception
            && let Fact::Sign(sign) = &mut self.kept.clues[position].fact
        {
            sign.is_superseded = true;
        }
    }

    fn read_plain(&mut self, line: &Line, origin: Attribution) {
        if let Some(header) = &line.header {
            if header.level == "ERROR" && !header.is_mindspore && !is_exit_noise(line.body) {
                self.note(origin, Fact::FirstError, line.excerpt(0));
            }
        } else if self.wants_every_line() && !self.is_in_report && is_work(line.body) {
            self.lines_of_work += 1;
        }
    }

    fn note(&mut self, origin: Attribution, fact: Fact, text: String) -> Option<usize> {
        let Attribution { stream, number, subject, at, .. } = origin;
        self.kept.add(stream, Clue { line: number, subject, at, fact, text })
    }
}

/// The sign in a line, and where its words start. A signature says more than a plain exception.
fn sign_in(line: &Line, raised: Option<&Raised>) -> Option<(Sign, usize)> {
    let frame = raised.and_then(|raised| raised.frame.clone());
    let kind = FaultKind::PythonException;
    let specificity = Specificity::Precise;
    let exception = Sign { kind, specificity, name: String::new(), is_superseded: false, frame };
    if let Some((signature, focus)) = Signature::find(line.body)
        && let Some(kind) = signature.kind
        && (kind.is_victim() || raised.is_some() || !line.is_warning())
    {
        let name = signature.name.to_owned();
        return Some((Sign { kind, specificity: signature.specificity, name, ..exception }, focus));
    }
    Some((exception, raised?.start))
}

/// Whether a line shows that training or serving goes on.
fn is_work(text: &str) -> bool {
    let is_report = text.starts_with("    ") || text.contains("[FUNC:") || text.contains("rror");
    let lower = text.to_ascii_lowercase();
    !is_report && !is_exit_noise(text) && WORK_WORDS.iter().any(|word| lower.contains(word))
}
