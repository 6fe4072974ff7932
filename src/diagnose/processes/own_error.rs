//! Chooses the one report that tells how a process ended.

use super::file_names::{is_plog, is_scheduler_log};
use super::{ClueRef, LoggedProcess};
use crate::event::{FaultKind, Sign, Specificity, Stamp};

/// CANN's own code follows the headline of a report within this many lines.
const REPORT_LINES: u64 = 60;

#[derive(Clone, Copy)]
pub(in crate::diagnose) struct OwnError<'a> {
    pub sign: &'a Sign,
    pub source: ClueRef<'a>,
    /// The time of the first sign of this kind in any of the process's logs.
    pub at: Option<Stamp>,
}

impl<'a> OwnError<'a> {
    /// Prefers a known cause, then a time-out, then whatever ended the process first, and last a
    /// code that no signature knows.
    pub fn of(process: &LoggedProcess<'a>) -> Option<Self> {
        let mut all = Self::all_of(process);
        all.retain(|error| {
            error.sign.specificity < Specificity::Vague && !error.is_relayed(process)
        });
        let mut errors = all.clone();
        errors.retain(|error| !error.sign.is_superseded);
        if errors.is_empty() && process.first_failure().is_some() {
            // The process did fail, so the lines after its last exception only looked like work.
            errors.extend(all.iter().rfind(|error| error.sign.kind == FaultKind::PythonException));
        }
        let is_cause = |own: &Sign| own.kind.is_known_cause();
        let chosen =
            Self::best(&errors, |own| is_cause(own) && own.specificity != Specificity::LinkOrPeer)
                .or_else(|| Self::best(&errors, is_cause))
                .or_else(|| Self::best(&errors, |sign| sign.kind.is_time_out()))
                .or_else(|| Self::ending(&errors))
                .or_else(|| errors.first().copied())?;
        let alike = errors.iter().filter(|error| error.sign.kind == chosen.sign.kind);
        Some(Self { at: alike.filter_map(|error| error.at).min(), ..chosen })
    }

    /// The first of the error lines with which the process's log ends, if it does.
    pub fn vague(process: &LoggedProcess<'a>) -> Option<Self> {
        let is_vague = |sign: &Sign| sign.specificity == Specificity::Vague && !sign.is_superseded;
        let mut errors = Self::all_of(process);
        errors.retain(|error| is_vague(error.sign));
        errors.into_iter().min_by_key(|error| error.sign.kind != FaultKind::UnknownError)
    }

    /// In the order of each log's lines.
    fn all_of(process: &LoggedProcess<'a>) -> Vec<Self> {
        let all = process.signs().map(|(sign, source)| Self { sign, source, at: source.clue.at });
        let mut all: Vec<Self> = all.collect();
        all.sort_by_key(|error| (is_plog(&error.source.log.path), error.source.position()));
        all
    }

    fn best(errors: &[Self], is_wanted: impl Fn(&Sign) -> bool) -> Option<Self> {
        let wanted = errors.iter().copied().filter(|error| is_wanted(error.sign));
        wanted.reduce(|best, next| if next.is_better_than(&best) { next } else { best })
    }

    /// Of an exception, a signal and the loss of a peer, the first is the cause of the others.
    fn ending(errors: &[Self]) -> Option<Self> {
        let first = |is_wanted: fn(&Sign) -> bool| errors.iter().find(|own| is_wanted(own.sign));
        // Within a process the last exception counts. After a fatal one, any other is another
        // process's, in a log that does not tell them apart.
        let exception = first(|sign| sign.kind == FaultKind::PythonException && sign.is_fatal)
            .or_else(|| errors.iter().rfind(|own| own.sign.kind == FaultKind::PythonException));
        let signal = first(|sign| sign.kind.is_by_signal());
        let lost_peer = first(|sign| sign.kind == FaultKind::PeerLost);
        // A shell reports a signal only after the other processes have noticed the loss.
        let other = signal.filter(|own| own.sign.name != "SIGABRT").or(lost_peer).or(signal);
        match (exception, other) {
            (Some(exception), Some(other)) if other.is_before(exception) => Some(*other),
            _ => exception.or(other).copied(),
        }
    }

    /// A scheduler's traceback only says that a worker has gone.
    fn is_relayed(&self, process: &LoggedProcess) -> bool {
        self.sign.kind == FaultKind::PythonException
            && is_scheduler_log(&self.source.log.path)
            && process.first_failure().is_none()
    }

    /// How many lines this error comes after `other`, if both are in the same log.
    fn lines_after(&self, other: &Self) -> Option<i64> {
        let distance = self.source.position() as i64 - other.source.position() as i64;
        std::ptr::eq(self.source.log, other.source.log).then_some(distance)
    }

    pub fn is_before(&self, other: &Self) -> bool {
        self.lines_after(other).is_some_and(|lines| lines < 0)
    }

    /// Between two faults the earlier wins. Within one report the more specific line wins.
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
}
