//! What followed each report of a log, and so whether the report tells how a process ended.

use foldhash::HashMap;

use super::report::Weight;
use super::work::WorkMeter;
use crate::event::{Clue, Fact, FaultKind, Sign, Specificity};

/// This many steps after an error show that the program has handled it.
const STEPS_AFTER_HANDLED: u64 = 1;
/// Beside a failed rank, the other ranks may take a few more steps before they wait for it.
const STEPS_BESIDE_FAILURE: u64 = 4;
/// After an error that ended its process, it takes this many steps to show a later attempt.
const STEPS_AFTER_FATAL: u64 = 12;
/// Not every program counts steps. This many ordinary lines show that it went on after each weight
/// of error. Scripts and platforms print a few closing lines whatever the outcome.
const LINES_AFTER_ERROR_LINE: u64 = 8;
const LINES_AFTER_NATIVE_LINE: u64 = 40;
const LINES_AFTER_REPORT: u64 = 60;
const LINES_AFTER_SCRIPT: u64 = 300;
const LINES_AFTER_FATAL: u64 = 2000;
/// If another error follows, this many of its own lines show that a process went on.
const LINES_BEFORE_NEXT_ERROR: u64 = 3;
/// A request to stop explains the errors within this many ordinary lines.
const LINES_OF_STOPPING: u64 = 100;
/// A program that has finished may log errors as it cleans up, within this many ordinary lines.
const LINES_OF_FINISHING: u64 = 20;

/// How far a log had come at some line.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    position: u64,
    steps: u64,
    lines: u64,
    /// The ordinary lines of the stream that has the report.
    own_lines: u64,
}

struct ClosedReport {
    stream: usize,
    weight: Weight,
    /// Where the report ended.
    mark: Mark,
}

#[derive(Default)]
pub(super) struct Aftermath {
    pub work: WorkMeter,
    /// The ordinary lines so far: those that are no error, warning or frame.
    lines: u64,
    lines_by_stream: HashMap<usize, u64>,
    /// The key is the position of the report's sign among the clues.
    reports: HashMap<usize, ClosedReport>,
    /// Ordinary lines are read until the log has come this far, in steps or in lines.
    steps_wanted: u64,
    lines_wanted: u64,
    stop_request: Option<Mark>,
    finish: Option<Mark>,
    /// The position of the last line in which a launcher reports a failure.
    launcher_failure: Option<u64>,
}

impl Aftermath {
    pub fn mark(&self, stream: usize, position: u64) -> Mark {
        let own_lines = self.lines_by_stream.get(&stream).copied().unwrap_or(0);
        Mark { position, steps: self.work.steps, lines: self.lines, own_lines }
    }

    pub fn count_line(&mut self, stream: usize) {
        self.lines += 1;
        *self.lines_by_stream.entry(stream).or_default() += 1;
    }

    /// Whether ordinary lines can still change a verdict. Most of a healthy log is skipped.
    pub fn needs_lines(&self) -> bool {
        let is_undecided = self.work.steps < self.steps_wanted && self.lines < self.lines_wanted;
        !self.shows_work() || is_undecided
    }

    /// Whether the program has got past its start.
    pub fn shows_work(&self) -> bool {
        self.work.has_seen_work || self.lines >= LINES_AFTER_REPORT
    }

    /// Asks for as many of the next lines as can show that the program went on after `mark`.
    pub fn follow(&mut self, mark: Mark, weight: Weight) {
        let steps = match weight {
            Weight::Fatal => STEPS_AFTER_FATAL,
            Weight::Script | Weight::Report => STEPS_BESIDE_FAILURE,
            // One more step, so that every rank of a shared log has been heard.
            _ => STEPS_AFTER_HANDLED + 1,
        };
        self.steps_wanted = self.steps_wanted.max(mark.steps + steps);
        self.lines_wanted = self.lines_wanted.max(mark.lines + LINES_AFTER_FATAL);
    }

    /// Returns whether this is a new request, and not a repeat of the last one.
    pub fn note_stop_request(&mut self, mark: Mark) -> bool {
        let is_new = !self.is_stopping(mark);
        if is_new {
            self.stop_request = Some(mark);
        }
        self.follow(mark, Weight::Fatal);
        is_new
    }

    pub fn note_finish(&mut self, mark: Mark) {
        self.finish = Some(mark);
        self.follow(mark, Weight::Fatal);
    }

    pub fn note_launcher_failure(&mut self, position: u64) {
        self.launcher_failure = Some(position);
    }

    pub fn is_stopping(&self, mark: Mark) -> bool {
        self.stop_request.is_some_and(|request| {
            mark.steps.saturating_sub(request.steps) < STEPS_AFTER_FATAL
                && mark.lines.saturating_sub(request.lines) < LINES_OF_STOPPING
        })
    }

    /// Whether a report that starts now is only a part of a program's end.
    pub fn excuses(&self, weight: Weight, mark: Mark) -> bool {
        let is_finishing = self.finish.is_some_and(|finish| {
            // A report that is read to its end may have started before the last words.
            let lines_since = mark.lines.checked_sub(finish.lines);
            mark.steps == finish.steps
                && lines_since.is_some_and(|lines| lines < LINES_OF_FINISHING)
        });
        is_finishing && weight < Weight::Report
    }

    pub fn note_sign(&mut self, clue: usize, stream: usize, weight: Weight, mark: Mark) {
        self.reports.insert(clue, ClosedReport { stream, weight, mark });
    }

    /// Marks the reports that the log's end shows to be past. `writers` counts the log's ranks.
    pub fn mark_superseded(&self, clues: &mut [Clue], writers: usize) {
        let mut positions: Vec<usize> = self.reports.keys().copied().collect();
        positions.sort_by_key(|clue| std::cmp::Reverse(self.reports[clue].mark.position));
        let mut last_failure = self.launcher_failure;
        let mut has_later_cause = false;
        for position in positions {
            let Fact::Sign(sign) = &mut clues[position].fact else { continue };
            let report = &self.reports[&position];
            let is_before_failure = last_failure > Some(report.mark.position);
            sign.is_superseded = self.has_worked_after(report, writers)
                || self.has_gone_on(sign, report, is_before_failure, has_later_cause);
            if !sign.is_superseded && sign.specificity < Specificity::Vague {
                last_failure = last_failure.max(Some(report.mark.position));
                has_later_cause |= !sign.kind.is_victim() && !sign.kind.is_by_signal();
            }
        }
    }

    fn has_worked_after(&self, report: &ClosedReport, writers: usize) -> bool {
        let needed = match report.weight {
            Weight::Fatal => STEPS_AFTER_FATAL,
            Weight::Script => STEPS_BESIDE_FAILURE,
            Weight::Report if writers > 1 => STEPS_BESIDE_FAILURE,
            _ => STEPS_AFTER_HANDLED,
        };
        self.work.steps - report.mark.steps >= needed
    }

    fn has_gone_on(
        &self,
        sign: &Sign,
        ClosedReport { stream, weight, mark }: &ClosedReport,
        is_before_failure: bool,
        has_later_cause: bool,
    ) -> bool {
        let now = self.mark(*stream, 0);
        let own_lines = now.own_lines - mark.own_lines;
        // Other processes go on starting beside a process that has failed.
        let lines = if is_before_failure { own_lines } else { now.lines - mark.lines };
        let has_finished = self.finish.is_some_and(|finish| finish.position > mark.position);
        if has_later_cause && *weight != Weight::Fatal && is_optional(sign) {
            return own_lines >= LINES_BEFORE_NEXT_ERROR;
        }
        match weight {
            Weight::ErrorLine => has_finished || lines >= LINES_AFTER_ERROR_LINE,
            Weight::NativeErrorLine => has_finished || lines >= LINES_AFTER_NATIVE_LINE,
            Weight::Report if can_be_survived(sign.kind) => {
                lines >= LINES_AFTER_REPORT
                    || (has_finished && !is_before_failure && lines >= LINES_AFTER_ERROR_LINE)
            }
            Weight::Script if can_be_survived(sign.kind) => lines >= LINES_AFTER_SCRIPT,
            Weight::Report | Weight::Script | Weight::Fatal => lines >= LINES_AFTER_FATAL,
        }
    }
}

/// A program does not go on after a fault of its device or of a collective, whatever it prints.
fn can_be_survived(kind: FaultKind) -> bool {
    use FaultKind::{
        BadEnvironment, PeerLost, PortInUse, PythonException, UnknownError, VersionMismatch,
    };
    matches!(
        kind,
        PythonException | UnknownError | VersionMismatch | BadEnvironment | PortInUse | PeerLost
    )
}

/// Whether the error is one that libraries log when they do without an optional part.
fn is_optional(sign: &Sign) -> bool {
    let classes = ["ImportError", "ModuleNotFoundError", "OSError", "AttributeError"];
    let signatures =
        ["undefined-symbol", "library-not-found", "address-in-use", "missing-operator"];
    classes.contains(&sign.name.as_str()) || signatures.contains(&sign.name.as_str())
}
