//! Chooses the one sign that tells how a process ended.

use super::file_names::{is_plog, is_scheduler_log};
use super::{ClueRef, LoggedProcess};
use crate::event::{FaultKind, Sign, Specificity, Stamp};

/// CANN's own code follows the headline of a report within this many lines.
const REPORT_LINES: u64 = 60;
/// An exception's message may go on for this many lines.
const MESSAGE_LINES: i64 = 4;

#[derive(Clone, Copy)]
pub(in crate::diagnose) struct OwnError<'a> {
    pub sign: &'a Sign,
    pub source: ClueRef<'a>,
    /// The time of the first sign of this kind in any of the process's logs.
    pub at: Option<Stamp>,
}

impl<'a> OwnError<'a> {
    /// Prefers a known cause, then a victim's line, and then a plain exception.
    pub fn of(process: &LoggedProcess<'a>) -> Option<Self> {
        let all = process.signs().map(|(sign, source)| Self { sign, source, at: source.clue.at });
        let all: Vec<Self> = all.filter(|error| error.is_relevant(process)).collect();
        let mut errors = all.clone();
        errors.retain(|error| !error.sign.is_superseded);
        if errors.is_empty() && process.first_failure().is_some() {
            // The process did fail, so the lines after its last exception only looked like work.
            errors.extend(all.last().filter(|error| error.sign.kind == FaultKind::PythonException));
        }
        let is_cause = |own: &Sign| !own.kind.is_victim() && own.kind != FaultKind::PythonException;
        let exception = Self::best(&errors, |sign| sign.kind == FaultKind::PythonException);
        let lost_peer = Self::best(&errors, |sign| sign.kind == FaultKind::PeerLost)
            .filter(|lost| exception.is_none_or(|raised| lost.explains(&raised)));
        let chosen =
            Self::best(&errors, |own| is_cause(own) && own.specificity != Specificity::LinkOrPeer)
                .or_else(|| Self::best(&errors, is_cause))
                .or_else(|| Self::best(&errors, |sign| sign.kind.is_time_out()))
                .or(lost_peer)
                .or(exception)?;
        let alike = errors.iter().filter(|error| error.sign.kind == chosen.sign.kind);
        Some(Self { at: alike.filter_map(|error| error.at).min(), ..chosen })
    }

    fn best(errors: &[Self], is_wanted: impl Fn(&Sign) -> bool) -> Option<Self> {
        let wanted = errors.iter().copied().filter(|error| is_wanted(error.sign));
        wanted.reduce(|best, next| if next.is_better_than(&best) { next } else { best })
    }

    fn is_relevant(&self, process: &LoggedProcess) -> bool {
        // A scheduler's traceback only says that a worker has gone.
        let is_relayed = self.sign.kind == FaultKind::PythonException
            && is_scheduler_log(&self.source.log.path)
            && process.first_failure().is_none();
        self.sign.specificity != Specificity::ExitNoise && !is_relayed
    }

    /// The line's number, or an estimate from the clue's position if a part of the log was skipped.
    fn line(&self) -> i64 {
        let ClueRef { log, clue } = self.source;
        if let Some(line) = clue.line {
            return line as i64;
        }
        let position = log.clues.iter().position(|other| std::ptr::eq(other, clue));
        position.unwrap_or(0) as i64 * MESSAGE_LINES
    }

    /// How many lines this error comes after `other`, if both are in the same log.
    fn lines_after(&self, other: &Self) -> Option<i64> {
        std::ptr::eq(self.source.log, other.source.log).then(|| self.line() - other.line())
    }

    /// Between two reports the earlier wins. Within one report the more specific line wins.
    fn is_better_than(&self, other: &Self) -> bool {
        let distance = self.lines_after(other);
        let is_far = distance.is_some_and(|lines| lines.unsigned_abs() >= REPORT_LINES);
        if !is_far && self.sign.specificity != other.sign.specificity {
            self.sign.specificity < other.sign.specificity
        } else if let Some(lines) = distance {
            lines < 0
        } else if self.sign.kind == other.sign.kind {
            // The user knows the line in the output better than the line in CANN's log.
            is_plog(&other.source.log.path) && !is_plog(&self.source.log.path)
        } else {
            self.at.zip(other.at).is_some_and(|(own, theirs)| own < theirs)
        }
    }

    /// Whether the exception is about this loss of a peer. A loss that comes later is its result.
    fn explains(&self, exception: &Self) -> bool {
        let is_by_launcher =
            self.sign.name == "stopped" && self.source.clue.text.contains("process");
        !is_by_launcher && self.lines_after(exception).is_some_and(|lines| lines <= MESSAGE_LINES)
    }
}
