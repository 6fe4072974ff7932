//! Which of a process's signs tells how it ended.

use super::{Cited, LoggedProcess, file_names};
use crate::event::{FaultKind, Sign, Specificity, Stamp};

/// CANN's own code follows the headline within so many lines.
const REPORT_LINES: u64 = 60;
/// An exception's message may go on for so many lines.
const MESSAGE_LINES: u64 = 4;

#[derive(Clone, Copy)]
pub(in crate::diagnose) struct OwnError<'a> {
    pub sign: &'a Sign,
    pub cited: Cited<'a>,
    /// Of the first line of that kind in any of its logs.
    pub at: Option<Stamp>,
}

impl<'a> OwnError<'a> {
    /// A cause outranks a victim's line, and an exception comes last.
    pub fn of(actor: &LoggedProcess<'a>) -> Option<Self> {
        let all = actor.clues.iter().filter_map(|cited| {
            Some(Self { sign: cited.clue.sign()?, cited: *cited, at: cited.clue.at })
        });
        let all: Vec<Self> = all.filter(|plea| plea.is_admissible(actor)).collect();
        let mut signs: Vec<Self> =
            all.iter().copied().filter(|plea| !plea.sign.is_outlived).collect();
        if signs.is_empty() && actor.first_failure().is_some() {
            // What followed only looked like work.
            signs.extend(all.last().filter(|plea| plea.sign.kind == FaultKind::PythonException));
        }
        let best = |is_meant: &dyn Fn(&Self) -> bool| {
            let meant = signs.iter().copied().filter(|plea| is_meant(plea));
            meant.reduce(|best, next| if next.precedes(&best) { next } else { best })
        };
        let exception = best(&|plea| plea.sign.kind == FaultKind::PythonException);
        let is_own = |plea: &Self| {
            !plea.sign.kind.is_victim() && plea.sign.kind != FaultKind::PythonException
        };
        let lost_peer = best(&|plea| plea.sign.kind == FaultKind::PeerLost)
            .filter(|lost| exception.is_none_or(|raised| lost.is_told_by(&raised)));
        let chosen = best(&|plea| is_own(plea) && plea.sign.voice != Specificity::OfLink)
            .or_else(|| best(&is_own))
            .or_else(|| best(&|plea| plea.sign.kind.is_time_out()))
            .or(lost_peer)
            .or(exception)?;
        let alike = signs.iter().filter(|plea| plea.sign.kind == chosen.sign.kind);
        Some(Self { at: alike.filter_map(|plea| plea.at).min(), ..chosen })
    }

    /// A scheduler's traceback only tells that a worker has gone.
    fn is_admissible(&self, actor: &LoggedProcess) -> bool {
        let is_relayed = self.sign.kind == FaultKind::PythonException
            && file_names::is_schedulers(&self.cited.log.path)
            && actor.first_failure().is_none();
        self.sign.voice != Specificity::Aftermath && !is_relayed
    }

    /// How many lines this comes after `other`, in the same log.
    fn lines_after(&self, other: &Self) -> Option<i64> {
        let is_same_log = std::ptr::eq(self.cited.log, other.cited.log);
        let place = |plea: &Self| match plea.cited.clue.line {
            Some(line) => line as i64,
            None => {
                plea.cited
                    .log
                    .clues
                    .iter()
                    .position(|clue| std::ptr::eq(clue, plea.cited.clue))
                    .unwrap_or(0) as i64
                    * MESSAGE_LINES as i64
            }
        };
        is_same_log.then(|| place(self) - place(other))
    }

    /// Between reports the earlier wins, and within one the more precise.
    fn precedes(&self, other: &Self) -> bool {
        let (own, theirs) = (self.sign.voice, other.sign.voice);
        match self.lines_after(other) {
            Some(lines) if lines.unsigned_abs() < REPORT_LINES && own != theirs => own < theirs,
            Some(lines) => lines < 0,
            None if own != theirs => own < theirs,
            // The output's line is the one that the user knows.
            None if self.sign.kind == other.sign.kind => {
                file_names::plog(&other.cited.log.path).is_some()
                    && file_names::plog(&self.cited.log.path).is_none()
            }
            None => self.at.zip(other.at).is_some_and(|(own, theirs)| own < theirs),
        }
    }

    /// Whether this loss of a peer is what the exception is about. One that comes later is not.
    fn is_told_by(&self, exception: &Self) -> bool {
        let is_by_launcher =
            self.sign.name == "stopped" && self.cited.clue.text.contains("process");
        !is_by_launcher
            && self.lines_after(exception).is_some_and(|lines| lines <= MESSAGE_LINES as i64)
    }
}
