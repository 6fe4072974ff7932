//! What a run's event file adds up to. A snapshot of that lies beside a long event file, so that a
//! reader needs only the events that came later.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::record::stamp;
use super::run::{EVENTS, EventReader, Run};
use crate::event::{Diagnosis, EventKind, FaultKind, Guilt, JobCause, JobEvent, Recap};
use crate::files;
use crate::text::list;

pub(super) const SNAPSHOT: &str = "snapshot";

/// A snapshot is only a cache. Another build may fold events in another way, so it makes its own.
const BUILD: &str = env!("RANKTABLE_SOURCE");
/// The fewest bytes of events between two snapshots.
const SNAPSHOT_INTERVAL: u64 = 64 << 10;
/// How many of the latest attempts are remembered.
const ATTEMPTS_KEPT: usize = 100;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub recap: Recap,
    /// The latest attempts that have ended.
    pub(super) ended_attempts: VecDeque<EndedAttempt>,
    /// Whether the `finished` event is about the whole job, and not only about one server.
    pub(super) is_end_of_job: bool,
    /// How many bytes of the event file are covered.
    pub(super) offset: u64,
    /// Where in the event file each of the latest attempts begins.
    attempt_offsets: VecDeque<(u32, u64)>,
    /// When the latest attempt last ended on a server.
    last_end: Option<SystemTime>,
    /// The offset that the saved snapshot covers.
    #[serde(skip)]
    saved_offset: u64,
    #[serde(skip)]
    saved_size: u64,
}

/// When and why an attempt ended. The keys are those in the JSON of `status`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct EndedAttempt {
    pub attempt: u32,
    pub ended_at: String,
    /// A server's own record has no cause if the attempt went well on that server.
    pub cause: Option<String>,
    /// The faulty server, if one is known.
    pub server_index: Option<usize>,
    /// That server's login in a cluster job, and otherwise its id.
    pub host: Option<String>,
    /// What the logs say of the failure.
    pub diagnosis: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Snapshot<S> {
    build: String,
    /// The checksum of the last events that are covered, in case the event file is another by now.
    checksum: u32,
    summary: S,
}

/// The kind of fault, the culprits, and the culprit's error or else the reason for the verdict.
fn in_one_line(diagnosis: &Diagnosis) -> String {
    let mut heading = diagnosis.kind.to_string();
    if !diagnosis.culprits.is_empty() {
        heading += &format!(" on {}", list(&diagnosis.culprits, 3));
    }
    let error = diagnosis.findings.iter().find(|finding| finding.blame == Guilt::Cause);
    match error {
        // A rank that hangs has no error of its own.
        Some(error) if diagnosis.kind != FaultKind::Hang => format!("{heading}: {}", error.text),
        _ => format!("{heading}: {}", diagnosis.reason),
    }
}

impl Summary {
    /// Adds an event whose line begins at `self.offset` and ends at `end`.
    pub(super) fn note(&mut self, event: &JobEvent, end: u64) {
        match &event.kind {
            EventKind::Starting => {
                if let Some(at) = self.last_end.take() {
                    self.end_attempt(self.recap.attempt, at, self.recap.cause.clone().as_ref());
                }
                push_bounded(&mut self.attempt_offsets, (event.attempt, self.offset));
            }
            EventKind::Ended(_) => self.last_end = Some(event.at),
            EventKind::Restarting { cause, .. } => {
                self.end_attempt(event.attempt.saturating_sub(1), event.at, Some(cause));
            }
            EventKind::Finished(outcome) => {
                self.is_end_of_job = event.server.is_none();
                self.end_attempt(self.recap.attempt, event.at, Some(&outcome.cause));
            }
            _ => {}
        }
        self.recap.note(event);
        self.offset = end;
    }

    fn end_attempt(&mut self, attempt: u32, at: SystemTime, cause: Option<&JobCause>) {
        if self.ended_attempts.back().is_some_and(|last| last.attempt >= attempt) {
            return;
        }
        let server_index = cause.and_then(|cause| self.server_at_fault(cause));
        let roster = server_index.and_then(|server| self.recap.attempt_rosters.get(&server));
        let ended = EndedAttempt {
            attempt,
            ended_at: stamp(at),
            cause: cause.map(ToString::to_string),
            server_index,
            host: roster.map(|roster| roster.server_id.clone()),
            diagnosis: self.recap.diagnosis.as_ref().map(in_one_line),
        };
        push_bounded(&mut self.ended_attempts, ended);
    }

    fn server_at_fault(&self, cause: &JobCause) -> Option<usize> {
        let recap = &self.recap;
        match cause {
            JobCause::Failed(failure) => Some(failure.server),
            JobCause::ServerLost { server, .. } => Some(*server),
            JobCause::NotStarted(refusal) => {
                let refuser = recap.refused.iter().find(|(_, own)| *own == refusal);
                refuser.map(|(server, _)| *server).or(recap.not_started_on())
            }
            JobCause::Hung { .. } => {
                let blamed = recap.diagnosis.as_ref()?.servers.first()?;
                let mut rosters = recap.attempt_rosters.iter();
                rosters.find(|(_, roster)| roster.server_id == *blamed).map(|(server, _)| *server)
            }
            _ => None,
        }
    }

    /// An offset in the event file before which the attempt has no event.
    pub fn offset_of(&self, attempt: u32) -> u64 {
        let known = self.attempt_offsets.iter().find(|(own, _)| *own == attempt);
        known.map_or(0, |(_, offset)| *offset)
    }

    /// Adds the events that the reader has not given yet.
    pub fn catch_up(&mut self, events: &mut EventReader) {
        while let Some(event) = events.next() {
            self.note(&event, events.offset());
        }
    }

    /// Saves a snapshot if enough events have come. The event file must have all that is covered.
    pub(super) fn save_if_due(&mut self, record: &Path) {
        // A large job has a large snapshot, which must not cost more than the events do.
        if self.offset - self.saved_offset < SNAPSHOT_INTERVAL.max(self.saved_size) {
            return;
        }
        self.saved_offset = self.offset;
        let Some(checksum) = checksum_before(record, self.offset) else { return };
        let snapshot = Snapshot { build: BUILD.to_owned(), checksum, summary: &*self };
        let Ok(json) = serde_json::to_vec(&snapshot) else { return };
        self.saved_size = json.len() as u64;
        // Without a snapshot, readers are only slower.
        let _ = files::replace(&record.with_extension(SNAPSHOT), &json, None);
    }

    fn load(record: &Path) -> Option<Self> {
        let json = fs::read(record.with_extension(SNAPSHOT)).ok()?;
        let Snapshot::<Self> { build, checksum, summary } = serde_json::from_slice(&json).ok()?;
        if build != BUILD || checksum_before(record, summary.offset) != Some(checksum) {
            return None;
        }
        Some(Self { saved_offset: summary.offset, saved_size: json.len() as u64, ..summary })
    }
}

impl Run {
    /// What the run's events add up to.
    pub fn summary(&self) -> Summary {
        let mut summary = Summary::load(&self.path).unwrap_or_default();
        summary.catch_up(&mut self.events_after(&summary));
        // The launcher may have been a build that saves no snapshot.
        summary.save_if_due(&self.path);
        summary
    }

    /// The events that the summary does not cover.
    pub fn events_after(&self, summary: &Summary) -> EventReader {
        self.events_from(summary.offset)
    }
}

fn checksum_before(record: &Path, offset: u64) -> Option<u32> {
    let mut bytes = [0; 1024];
    let start = offset.checked_sub(bytes.len() as u64)?;
    File::open(record.with_extension(EVENTS)).ok()?.read_exact_at(&mut bytes, start).ok()?;
    Some(crc32fast::hash(&bytes))
}

fn push_bounded<T>(latest: &mut VecDeque<T>, item: T) {
    if latest.len() >= ATTEMPTS_KEPT {
        latest.pop_front();
    }
    latest.push_back(item);
}
