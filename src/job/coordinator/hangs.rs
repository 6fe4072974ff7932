//! Silence: when to have the stacks read, when to warn, and when it is a hang.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::server::Work;
use super::{Coordinator, StopReason, TimedCause};
use crate::diagnose::{exited_ranks, group_stacks, is_waiting};
use crate::event::{EventKind, JobCause, Sample, between};
use crate::launch::Order;
use crate::spec::Limits;

/// The hang limit is this many times as long while ranks work, and before the first progress.
const SLOW_FACTOR: u32 = 3;
/// How long a server may take to send stacks. A supervisor needs less, whatever its ranks do.
const DUMP_TIMEOUT: Duration = Duration::from_secs(5);

/// What is known of one attempt's silence.
#[derive(Default)]
pub(super) struct HangState {
    /// The start of the silence, for each server that has reported one.
    quiet_since: BTreeMap<usize, SystemTime>,
    has_begun: bool,
    /// The length of this silence when the stacks were last read.
    silence_at_last_dump: Duration,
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
    /// The job resumed after a warning. It is not warned again in this attempt, since it may simply
    /// print rarely.
    Lifted,
}

impl HangState {
    pub fn forget(&mut self, server: usize) {
        self.quiet_since.remove(&server);
    }
}

impl Coordinator {
    pub(super) fn note_progress(
        &mut self,
        index: usize,
        quiet_since: Option<SystemTime>,
        has_begun: bool,
    ) {
        self.hang_state.has_begun |= has_begun;
        if let Some(since) = quiet_since {
            self.hang_state.quiet_since.insert(index, since);
            return;
        }
        self.hang_state.quiet_since.remove(&index);
        self.hang_state.dump = None;
        self.hang_state.silence_at_last_dump = Duration::ZERO;
        if self.hang_state.warning == StallWarning::Standing {
            self.hang_state.warning = StallWarning::Lifted;
            self.emit(None, EventKind::Resumed);
        }
    }

    pub(super) fn note_samples(&mut self, index: usize, samples: Vec<Sample>) {
        if let Some(dump) = &mut self.hang_state.dump {
            dump.samples.insert(index, samples);
        }
    }

    pub(super) fn hang_deadline(&self) -> Option<SystemTime> {
        match &self.hang_state.dump {
            Some(dump) => Some(dump.deadline),
            None => self.silent_since()?.checked_add(self.silence_at_next_dump()?),
        }
    }

    pub(super) fn review_hang(&mut self) {
        let is_due = self.hang_deadline().is_some_and(|deadline| deadline <= self.now);
        let Some(dump) = &self.hang_state.dump else {
            if is_due {
                self.hang_state.dump =
                    Some(Dump { deadline: self.now + DUMP_TIMEOUT, samples: BTreeMap::new() });
                for index in self.busy_servers() {
                    self.send(index, Order::Dump);
                }
            }
            return;
        };
        let have_all_answered =
            self.busy_servers().iter().all(|index| dump.samples.contains_key(index));
        if !have_all_answered && !is_due {
            return;
        }
        let Some(dump) = self.hang_state.dump.take() else { return };
        // A server that sent no stacks may still be working, so this is not yet a hang.
        // `review_lost_servers` decides whether that server is lost.
        if have_all_answered && let Some(since) = self.silent_since() {
            let mut samples: Vec<Sample> = dump.samples.into_values().flatten().collect();
            samples.extend(exited_ranks(&self.evidence.events));
            self.judge_silence(between(since, self.now), &samples);
        }
    }

    /// When the job fell silent. `None` unless every server that runs ranks answers and is quiet.
    fn silent_since(&self) -> Option<SystemTime> {
        let latest = *self.hang_state.quiet_since.values().max()?;
        let mut busy = self.servers.iter().filter(|(_, server)| server.work == Work::Busy);
        let is_quiet = busy.all(|(index, server)| {
            self.hang_state.quiet_since.contains_key(index) && self.is_in_contact(server)
        });
        is_quiet.then_some(latest)
    }

    /// The length of silence at which the stacks are next read.
    fn silence_at_next_dump(&self) -> Option<Duration> {
        let Limits { warn_after, fail_after } = self.policy.hang_limits?;
        let first = if self.hang_state.has_begun { 1 } else { SLOW_FACTOR };
        let limits = fail_after
            .into_iter()
            .flat_map(|limit| (first..=SLOW_FACTOR).map(move |times| limit * times));
        let warning = (self.hang_state.warning == StallWarning::NotGiven).then_some(warn_after);
        limits.chain(warning).filter(|length| *length > self.hang_state.silence_at_last_dump).min()
    }

    fn judge_silence(&mut self, silent_for: Duration, samples: &[Sample]) {
        let Some(Limits { warn_after, fail_after }) = self.policy.hang_limits else { return };
        self.hang_state.silence_at_last_dump = silent_for;
        // A rank that waits for its peers may poll, and so looks busy.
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
            let hang = TimedCause { cause: JobCause::Hung { silent_for, suspects }, at: self.now };
            self.stop_for(StopReason::Hung, hang, libc::SIGTERM);
        }
    }
}
