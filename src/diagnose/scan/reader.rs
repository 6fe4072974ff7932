//! Follows the writers of one log, and gives each line's clues to the right process.

use foldhash::HashMap;

use super::aftermath::{Aftermath, Mark};
use super::clue_set::ClueSet;
use super::endings::{Ending, ending_in};
use super::launchers::{self, LauncherReport, TorchrunSummary};
use super::line::{self, Level, Line, Prefix, is_exit_noise, number_after};
use super::report::{Part, Place, Report, Weight};
use super::traceback::{Raised, Reach, Traceback, TracebackPlace};
use super::{codes, hccl};
use crate::diagnose::signatures::Signature;
use crate::event::{Clue, Exit, Fact, FaultKind, LogScan, Specificity, Subject};

const MOST_STREAMS: usize = 16_384;
/// The line that names a report's process comes within this many lines of the report.
const NAMING_LINES: u64 = 60;
/// A report ends after this many ordinary lines of its stream.
const REPORT_GAP: u8 = 4;

/// The state of the lines that share one prefix.
#[derive(Default)]
struct Stream {
    /// The last process to have named itself in this stream.
    writer: Subject,
    traceback: Traceback,
    summary: TorchrunSummary,
    /// The latest report. It is closed when the next one starts, since a later line may name its
    /// process.
    report: Option<Box<OpenReport>>,
}

struct OpenReport {
    report: Report,
    /// Where the report's last line is.
    end: Mark,
    end_position: u64,
    /// The ordinary lines since then.
    gap: u8,
    /// Whether the report came after a request to stop.
    is_aftermath: bool,
}

#[derive(Default)]
pub(super) struct ClueReader {
    scan: LogScan,
    kept: ClueSet,
    streams: Vec<Stream>,
    positions: HashMap<Prefix, usize>,
    aftermath: Aftermath,
    lines_read: u64,
    is_in_report: bool,
    /// Whether a launcher has begun to stop its ranks. Their signals are then no request from outside.
    is_launcher_stopping: bool,
    /// The clue of the first uncaught exception whose process is a guess: the last one that wrote.
    guessed_exception: Option<usize>,
}

impl ClueReader {
    pub fn new(path: String) -> Self {
        Self { scan: LogScan { path, ..LogScan::default() }, ..Self::default() }
    }

    /// Whether every line matters: in a report, after one, and at the log's start.
    pub fn wants_every_line(&self) -> bool {
        self.is_in_report || self.aftermath.needs_lines()
    }

    /// Keeps the time of the line, if it is in CANN's form, as the log's last time.
    pub fn note_time(&mut self, line: &[u8]) {
        let text = String::from_utf8_lossy(line);
        if line::header(&text).is_some() {
            self.scan.last_stamp = line::stamp_in(&text).or(self.scan.last_stamp);
        }
    }

    pub fn finish(mut self) -> LogScan {
        self.close_all_reports();
        self.note_cut_traceback();
        let writers = self.streams.iter().filter(|stream| stream.writer.rank.is_some()).count();
        let mut clues = self.kept.clues;
        self.aftermath.mark_superseded(&mut clues, writers);
        if self.aftermath.is_stopping(self.aftermath.mark(0, self.lines_read)) {
            clues.extend(self.kept.stop_request);
        }
        LogScan { clues, shows_work: self.aftermath.shows_work(), ..self.scan }
    }

    /// Reads one line. `is_notable` says whether the line has a word that may give a clue.
    pub fn read(&mut self, text: &str, number: Option<u64>, is_notable: bool) {
        self.lines_read += 1;
        let line = Line::parse(text);
        let index = self.stream_of(&line.prefix);
        let place = self.attribute(&line, index, number);
        if !is_notable && !self.wants_every_line() {
            return;
        }
        let stream = &mut self.streams[index];
        let in_traceback = if is_notable || stream.traceback.is_open() {
            stream.traceback.read(line.body)
        } else {
            TracebackPlace::Outside
        };
        let of_launcher = if is_notable || stream.summary.is_open() {
            stream.summary.read(line.body).or_else(|| launchers::report_in(line.body))
        } else {
            None
        };
        let is_in_summary = stream.summary.is_open();
        self.is_in_report = stream.traceback.is_open() || is_in_summary;
        if let Some(report) = of_launcher {
            return self.read_launcher_report(report, &line, index, place);
        }
        match in_traceback {
            TracebackPlace::Inside => {}
            TracebackPlace::Raised(raised) => self.read_exception(raised, &line, index, place),
            TracebackPlace::Outside if is_in_summary && launchers::is_summary_row(line.body) => {}
            TracebackPlace::Outside if is_notable => self.read_notable(&line, index, place),
            TracebackPlace::Outside => self.read_ordinary(&line, index, place),
        }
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

    fn attribute(&mut self, line: &Line, stream: usize, number: Option<u64>) -> Place {
        let earlier = self.streams[stream].writer;
        let position = self.lines_read;
        let mut place =
            Place { number, position, subject: earlier, at: line.stamp(), is_named: false };
        let reporter = line.reporter();
        let in_header = || Some(Subject { rank: None, pid: Some(line.header.as_ref()?.pid) });
        let Some(mut subject) = reporter.or_else(in_header) else { return place };
        let known_rank = if earlier.pid == subject.pid { earlier.rank } else { None };
        subject.rank = line.prefix.rank.or(subject.rank).or(known_rank);
        self.streams[stream].writer = subject;
        place = Place { subject, is_named: true, ..place };
        if subject != earlier {
            self.note(stream, place, Fact::Present, String::new());
        }
        if reporter.is_some() {
            self.name_report(stream, place, &line.prefix);
            if let Some(device) = number_after(line.body, ", Device:") {
                self.note(stream, place, Fact::UserDevice(device), String::new());
            }
        } else if let Some(report) = self.recent_report(stream) {
            // MindSpore prints no closing line after a traceback, but goes on logging as it ends.
            report.place.at = report.place.at.or(place.at);
            report.place.subject.pid = report.place.subject.pid.or(subject.pid);
        }
        place
    }

    fn recent_report(&mut self, stream: usize) -> Option<&mut Report> {
        let open = self.streams[stream].report.as_mut()?;
        (self.lines_read - open.end_position < NAMING_LINES).then_some(&mut open.report)
    }

    /// Gives a recent report to the process that a line of torch_npu or CANN names. A traceback has
    /// neither pid nor time. The line that follows it has both, but may lack the traceback's prefix.
    fn name_report(&mut self, stream: usize, named: Place, prefix: &Prefix) {
        let mut ranked = self.positions.iter().filter(|(key, _)| key.rank.is_some());
        let of_rank = match named.subject.rank {
            _ if *prefix != Prefix::default() => None,
            Some(rank) => ranked.find(|(key, _)| key.rank == Some(rank)),
            None => itertools::Itertools::exactly_one(ranked).ok(),
        };
        let of_rank = of_rank.map(|(_, stream)| *stream);
        for stream in of_rank.into_iter().chain([stream]) {
            let Some(report) = self.recent_report(stream) else { continue };
            if !report.place.is_named {
                let own_rank =
                    if of_rank == Some(stream) { report.place.subject.rank } else { None };
                let subject = Subject { rank: named.subject.rank.or(own_rank), ..named.subject };
                report.place = Place { subject, at: named.at, is_named: true, ..report.place };
            }
        }
    }

    fn read_launcher_report(
        &mut self,
        report: LauncherReport,
        line: &Line,
        stream: usize,
        place: Place,
    ) {
        let LauncherReport { subject, at, facts } = report;
        let place = Place { subject, at, is_named: true, ..place };
        // The summary goes on with that process's traceback.
        if self.streams[stream].summary.is_open() {
            self.close_report(stream);
            self.streams[stream].writer = subject;
        }
        let is_stopping = self.aftermath.is_stopping(self.aftermath.mark(stream, place.position));
        for fact in facts {
            match fact {
                // The launcher is passing the request on, and its ranks end of that.
                Fact::FailedFirst(_) | Fact::Stopped if is_stopping => continue,
                Fact::FailedFirst(exit) => {
                    self.aftermath.note_launcher_failure(place.position);
                    self.give_nameless_reports_to(subject, exit);
                    self.correct_guess(subject, exit);
                }
                Fact::Stopped => self.is_launcher_stopping = true,
                _ => {}
            }
            self.note(stream, place, fact, line.excerpt(0));
        }
    }

    /// A rank's lines have no prefix until the rank has joined the job. An error that came more than
    /// once is that of several ranks, and goes to none of them.
    fn give_nameless_reports_to(&mut self, failed: Subject, exit: Exit) {
        self.close_all_reports();
        for position in self.kept.single_nameless_signs() {
            let clue = &mut self.kept.clues[position];
            let is_crash = clue.sign().is_some_and(|sign| sign.kind == FaultKind::Crashed);
            if is_crash || matches!(exit, Exit::Code(_) | Exit::Signal(libc::SIGABRT)) {
                clue.subject = failed;
            }
        }
    }

    /// Ranks that share a stream write between each other's lines. A launcher knows which has failed.
    fn correct_guess(&mut self, failed: Subject, exit: Exit) {
        let Some(position) = self.guessed_exception.take() else { return };
        let mut own = self.kept.clues.iter().filter(|clue| clue.subject.pid == failed.pid);
        let has_error = own.any(|clue| clue.sign().is_some_and(|sign| !sign.kind.is_victim()));
        if failed.pid.is_some() && !has_error && matches!(exit, Exit::Code(_)) {
            self.kept.clues[position].subject = failed;
        }
    }

    fn read_exception(&mut self, mut raised: Raised, line: &Line, stream: usize, place: Place) {
        self.note_facts(line, stream, place);
        let message = &line.body[raised.start..];
        let ending = match raised.class.as_str() {
            "KeyboardInterrupt" => Some(Ending::StopAsked(Some(libc::SIGINT))),
            _ => ending_in(message),
        };
        if let Some(Ending::StopAsked(signal)) = ending {
            return self.note_stop_request(signal, line, stream, place);
        }
        if line.level() == Level::Warning
            || ["CancelledError", "SystemExit"].contains(&&*raised.class)
        {
            raised.reach = Reach::Aside;
        }
        // Only torch's hook for uncaught exceptions writes that prefix on a traceback.
        if line.has_torch_prefix && raised.reach != Reach::Aside {
            raised.reach = Reach::Fatal;
        }
        // A tool that the program runs may crash, but only the kernel or a person kills one.
        let is_of_tool = raised.class == "CalledProcessError";
        let signature =
            if line.level() == Level::Warning { None } else { Signature::find(line.body) };
        let report = self.add_part(Part::Exception(raised), signature, line, stream, place);
        if let Some(Ending::Signal(signal)) = ending
            && (!is_of_tool || signal == libc::SIGKILL)
        {
            report.add_signal_of_exception(signal);
        }
    }

    fn read_notable(&mut self, line: &Line, stream: usize, place: Place) {
        self.note_facts(line, stream, place);
        let level = line.level();
        let mut signature = Signature::find(line.body);
        if level == Level::Warning && !line.is_npu_warning() {
            signature.take_if(|(found, _)| found.kind.is_none_or(|kind| !kind.is_victim()));
        }
        if signature.is_none() && is_exit_noise(line.body) {
            return;
        }
        let is_noise =
            signature.is_some_and(|(found, _)| found.specificity == Specificity::ExitNoise);
        let part = match ending_in(line.message()) {
            Some(Ending::StopAsked(signal)) => {
                return self.note_stop_request(signal, line, stream, place);
            }
            Some(Ending::Finished) => {
                return self.aftermath.note_finish(self.aftermath.mark(stream, place.position));
            }
            Some(Ending::Signal(signal)) => Part::Signal(signal),
            _ if is_noise => Part::Other,
            Some(Ending::Failed) if level != Level::Warning => Part::ErrorLine { is_native: true },
            _ => part_by_shape(line, level),
        };
        if matches!(part, Part::Other) && signature.is_none() {
            return self.read_ordinary(line, stream, place);
        }
        if let Part::Closing { code: "ERR99999" } = part {
            // This line comes at the process's very end, however much lies between.
            if let Some(report) = self.recent_report(stream).filter(|own| own.has_exception()) {
                report.mark_fatal();
                let end = self.aftermath.mark(stream, place.position);
                return self.aftermath.follow(end, Weight::Fatal);
            }
        }
        self.add_part(part, signature, line, stream, place);
    }

    /// Reads a line that shows no error: the text of an open report, or a sign that work goes on.
    fn read_ordinary(&mut self, line: &Line, stream: usize, place: Place) {
        let message = line.message();
        // A program that has not begun its work has little to say but why it cannot.
        if !self.aftermath.shows_work() && line.level() == Level::Unknown && says_failed(message) {
            self.add_part(Part::ErrorLine { is_native: false }, None, line, stream, place);
            return;
        }
        let open = self.streams[stream].report.as_mut().filter(|open| open.gap < REPORT_GAP);
        let is_text = message.starts_with([' ', '\t', '-', '['])
            || message.starts_with("TraceBack")
            || !message.contains(char::is_alphanumeric)
            || open.as_ref().is_some_and(|open| open.report.awaits_reason());
        if let Some(open) = open
            && is_text
            && !matches!(line.level(), Level::Info | Level::Warning)
        {
            open.report.add(Part::Other, line, place);
        }
        if line.header.is_some() || line.level() == Level::Warning || line::is_filler(message) {
            return;
        }
        let is_work = self.aftermath.work.read(line.body);
        if is_work || !message.starts_with([' ', '\t']) {
            self.aftermath.count_line(stream);
            if let Some(open) = &mut self.streams[stream].report {
                open.gap = if is_work { REPORT_GAP } else { open.gap.saturating_add(1) };
            }
        }
    }

    /// Adds a line to the stream's report, or starts a new report with it.
    fn add_part(
        &mut self,
        part: Part,
        signature: Option<(&'static Signature, usize)>,
        line: &Line,
        stream: usize,
        place: Place,
    ) -> &mut Report {
        let continues = self.streams[stream].report.as_ref().is_some_and(|open| {
            let own = open.report.place;
            let is_other_process =
                own.is_named && place.is_named && own.subject.pid != place.subject.pid;
            // Any number of lines may lie between an exception and the next one of its chain.
            let is_near = open.gap < REPORT_GAP || matches!(part, Part::Exception(_));
            is_near && !is_other_process && open.report.takes(&part)
        });
        if !continues {
            self.close_report(stream);
        }
        let end = self.aftermath.mark(stream, place.position);
        let is_aftermath = self.aftermath.is_stopping(end);
        let open = self.streams[stream].report.get_or_insert_with(|| {
            Box::new(OpenReport {
                report: Report::new(place),
                end,
                end_position: 0,
                gap: 0,
                is_aftermath,
            })
        });
        open.end = end;
        open.end_position = place.position;
        open.gap = 0;
        open.report.add(part, line, place);
        if let Some((signature, focus)) = signature {
            open.report.add_signature(signature, line.excerpt(focus), place);
        }
        self.aftermath.follow(end, open.report.weight());
        &mut open.report
    }

    fn close_report(&mut self, stream: usize) {
        let Some(open) = self.streams[stream].report.take() else { return };
        let weight = open.report.weight();
        if open.is_aftermath || self.aftermath.excuses(weight, open.end) {
            return;
        }
        let place = open.report.place;
        let is_guessed = !place.is_named
            && place.subject.pid.is_some()
            && weight >= Weight::Script
            && open.report.has_exception()
            && self.positions.get(&Prefix::default()) == Some(&stream);
        for clue in open.report.clues() {
            let is_cause = clue.sign().is_some_and(|sign| !sign.kind.is_victim());
            let Some(position) = self.kept.add(stream, clue) else { continue };
            self.aftermath.note_sign(position, stream, weight, open.end);
            if is_guessed && is_cause {
                self.guessed_exception.get_or_insert(position);
            }
        }
    }

    fn close_all_reports(&mut self) {
        for stream in 0..self.streams.len() {
            self.close_report(stream);
        }
    }

    /// A log may end in the middle of a traceback, as when its disk is full.
    fn note_cut_traceback(&mut self) {
        let cut = self.streams.iter().enumerate();
        let mut cut =
            cut.filter_map(|(index, own)| Some((index, own.writer, own.traceback.cut_at()?)));
        let Some((stream, subject, frame)) = cut.next() else { return };
        let text = format!("a traceback that is cut off, in {frame}");
        let place =
            Place { number: None, position: self.lines_read, subject, at: None, is_named: false };
        self.add_part(
            Part::ErrorLine { is_native: false },
            None,
            &Line::parse(&text),
            stream,
            place,
        );
        self.close_report(stream);
    }

    fn note_stop_request(&mut self, signal: Option<i32>, line: &Line, stream: usize, place: Place) {
        if self.is_launcher_stopping {
            return;
        }
        self.close_all_reports();
        let is_new = self.aftermath.note_stop_request(self.aftermath.mark(stream, place.position));
        let place = Place { subject: Subject::default(), ..place };
        let clue = clue_at(place, Fact::StopAsked(signal), line.excerpt(0));
        self.kept.add_stop_request(clue, is_new);
    }

    fn note_facts(&mut self, line: &Line, stream: usize, place: Place) {
        let of_report = self.recent_report(stream).and_then(|report| report.place.at);
        let place = Place { at: place.at.or(of_report), ..place };
        for (fact, focus) in hccl::facts(line.body) {
            let is_evidence =
                matches!(fact, Fact::PeerReport { .. } | Fact::Collective { .. } | Fact::Tls(_));
            let text = if is_evidence { line.excerpt(focus) } else { String::new() };
            self.note(stream, place, fact, text);
        }
    }

    fn note(&mut self, stream: usize, place: Place, fact: Fact, text: String) {
        self.kept.add(stream, clue_at(place, fact, text));
    }
}

fn clue_at(place: Place, fact: Fact, text: String) -> Clue {
    Clue { line: place.number, subject: place.subject, at: place.at, fact, text }
}

fn part_by_shape<'a>(line: &Line<'a>, level: Level) -> Part<'a> {
    if line.is_npu_warning() {
        return Part::NpuWarning;
    }
    if matches!(level, Level::Warning | Level::Info) {
        return Part::Other;
    }
    if let Some(coded) = codes::coded(line.body) {
        return Part::Coded(coded);
    }
    if let Some(code) = codes::torch_npu_code(line.body) {
        return Part::Closing { code };
    }
    if level == Level::Error && !is_about_clean_up(line.message()) {
        return Part::ErrorLine {
            is_native: line.header.is_some() || line.level_letter().is_some(),
        };
    }
    Part::Other
}

/// Healthy jobs log errors too as CANN is shut down.
fn is_about_clean_up(message: &str) -> bool {
    ["inalize", "Destroy", "destroy", "DeInit"].iter().any(|word| message.contains(word))
}

fn says_failed(message: &str) -> bool {
    let words = [
        "failed",
        "Failed",
        "error",
        "command not found",
        "can't open file",
        "No such file",
        "Permission denied",
    ];
    !message.starts_with([' ', '\t'])
        && !line::is_filler(message)
        && !message.contains(" 0 ")
        && words.iter().any(|word| message.contains(word))
}
