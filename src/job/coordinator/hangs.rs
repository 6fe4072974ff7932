//! Silence: when to have the stacks read, when to warn, and when it is a hang.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::server::Work;
use super::{Blame, Coordinator, Reason};
use crate::diagnose::{group_stacks, is_waiting};
use crate::event::{EventKind, JobCause, Sample, between};
use crate::launch::Order;
use crate::spec::Limits;

/// For ranks that still work, and before the first sign of progress.
const SLOW_FACTOR: u32 = 3;
/// A supervisor takes less, whatever its ranks do.
const DUMP_TIMEOUT: Duration = Duration::from_secs(5);

/// What is known of one attempt's silence.
#[derive(Default)]
pub(super) struct HangState {
    /// Since when each server that has said so is quiet.
    quiet: BTreeMap<usize, SystemTime>,
    has_begun: bool,
    /// The length of this silence when the stacks were last read.
    examined_at: Duration,
    dump: Option<Dump>,
    warning: StallWarning,
}

struct Dump {
    deadline: SystemTime,
    samples: BTreeMap<usize, Vec<Sample>>,
}

#[derive(Default, PartialEq)]
enum StallWarning {
    #[default]
    NotGiven,
    Standing,
    /// A job that prints once an hour gets no more.
    Lifted,
}

impl Coordinator {
    pub(super) fn hear_of_progress(
        &mut self,
        index: usize,
        quiet_since: Option<SystemTime>,
        has_begun: bool,
    ) {
        self.hang_state.has_begun |= has_begun;
        if let Some(since) = quiet_since {
            self.hang_state.quiet.insert(index, since);
            return;
        }
        self.hang_state.quiet.remove(&index);
        self.hang_state.dump = None;
        self.hang_state.examined_at = Duration::ZERO;
        if self.hang_state.warning == StallWarning::Standing {
            self.hang_state.warning = StallWarning::Lifted;
            self.emit(None, EventKind::Resumed);
        }
    }

    pub(super) fn hear_samples(&mut self, index: usize, samples: Vec<Sample>) {
        if let Some(dump) = &mut self.hang_state.dump {
            dump.samples.insert(index, samples);
        }
    }

    pub(super) fn hang_deadline(&self) -> Option<SystemTime> {
        match &self.hang_state.dump {
            Some(dump) => Some(dump.deadline),
            None => self.silent_since()?.checked_add(self.next_examination()?),
        }
    }

    pub(super) fn review_silence(&mut self) {
        let busy = self.those(|server| server.work == Work::Busy);
        let is_due = self.hang_deadline().is_some_and(|deadline| deadline <= self.now);
        let Some(dump) = &self.hang_state.dump else {
            if is_due {
                self.hang_state.dump =
                    Some(Dump { deadline: self.now + DUMP_TIMEOUT, samples: BTreeMap::new() });
                busy.into_iter().for_each(|index| self.send(index, Order::Dump));
            }
            return;
        };
        let is_whole = busy.iter().all(|index| dump.samples.contains_key(index));
        if !is_whole && !is_due {
            return;
        }
        let samples =
            self.hang_state.dump.take().into_iter().flat_map(|dump| dump.samples.into_values());
        // One that does not answer may be making progress, and is a matter of contact.
        if let Some(since) = self.silent_since().filter(|_| is_whole) {
            self.judge_silence(between(since, self.now), &samples.flatten().collect::<Vec<_>>());
        }
    }

    /// Only while every server that runs ranks is heard, and quiet.
    fn silent_since(&self) -> Option<SystemTime> {
        let mut busy = self.servers.iter().filter(|(_, server)| server.work == Work::Busy);
        let is_quiet = busy.all(|(index, server)| {
            self.hang_state.quiet.contains_key(index) && self.is_in_contact(server)
        });
        self.hang_state.quiet.values().copied().max().filter(|_| is_quiet)
    }

    /// The length of silence at which the stacks are next read.
    fn next_examination(&self) -> Option<Duration> {
        let Limits { warn_after, fail_after } = self.policy.silence?;
        let first = if self.hang_state.has_begun { 1 } else { SLOW_FACTOR };
        let limits = fail_after
            .into_iter()
            .flat_map(|limit| (first..=SLOW_FACTOR).map(move |times| limit * times));
        let warning = (self.hang_state.warning == StallWarning::NotGiven).then_some(warn_after);
        limits.chain(warning).filter(|length| *length > self.hang_state.examined_at).min()
    }

    fn judge_silence(&mut self, silent_for: Duration, samples: &[Sample]) {
        let Some(Limits { warn_after, fail_after }) = self.policy.silence else { return };
        self.hang_state.examined_at = silent_for;
        // A rank that waits may poll.
        let is_working =
            samples.iter().any(|sample| sample.is_busy && !sample.is_frozen && !is_waiting(sample));
        let factor = if is_working || !self.hang_state.has_begun { SLOW_FACTOR } else { 1 };
        let is_hung = fail_after.is_some_and(|limit| silent_for >= limit * factor);
        let should_warn =
            silent_for >= warn_after && self.hang_state.warning == StallWarning::NotGiven;
        if !is_hung && !should_warn {
            return;
        }
        let stacks = Box::new(group_stacks(samples));
        let suspects = stacks.suspect_groups().map(ToString::to_string).collect();
        self.hang_state.warning = StallWarning::Standing;
        self.emit(None, EventKind::Stalled { silent_for, is_fatal: is_hung, stacks });
        if is_hung {
            let blame = Blame { cause: JobCause::Hung { silent_for, suspects }, at: self.now };
            self.stop_for(Reason::Hung, blame, libc::SIGTERM);
        }
    }
}
