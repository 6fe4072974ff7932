//! Reads the events of a job that ranktable launched, and turns them into clues like a log's.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use super::stacks::group_stacks;
use crate::event::{
    Clue, EventKind, Fact, JobCause, JobEvent, LogScan, Member, Recap, ServerReport, Subject,
};
use crate::text::span;

/// What the events say about the job's last attempt.
#[derive(Default)]
pub(super) struct LastAttempt {
    /// For each process, the clues that come from events.
    pub event_scans: Vec<LogScan>,
    /// What each server found in its logs when the attempt ended.
    pub saved_scans: BTreeMap<usize, Vec<LogScan>>,
    /// Why the attempt ended, if it has.
    pub cause: Option<JobCause>,
    pub notes: Vec<String>,
    /// The processes of other roles and instances, by server and position.
    pub unrelated: Vec<(usize, usize)>,
    /// The pid of each process, by server and position.
    pids: BTreeMap<(usize, usize), u32>,
    recap: Recap,
}

impl LastAttempt {
    pub fn from_events(events: &[JobEvent]) -> Self {
        let starts = events.iter().filter(|event| event.kind == EventKind::Starting);
        let number = starts.map(|event| event.attempt).max().unwrap_or(0);
        let mut attempt = Self { cause: cause_of(events, number).cloned(), ..Self::default() };
        let mut samples_by_server = BTreeMap::new();
        for event in events.iter().filter(|event| event.attempt == number) {
            match (&event.kind, event.server) {
                (EventKind::Ended(_) | EventKind::Stalled { .. } | EventKind::Resumed, _) => {
                    attempt.recap.note(event)
                }
                (EventKind::Started { process, pid, .. }, Some(server)) => {
                    attempt.pids.insert((server, *process), *pid);
                }
                (EventKind::Report(ServerReport::Stacks { samples }), Some(server)) => {
                    samples_by_server.insert(server, samples);
                }
                (EventKind::Report(ServerReport::LogsScanned { logs }), Some(server)) => {
                    attempt.saved_scans.insert(server, logs.clone());
                }
                _ => {}
            }
        }
        attempt.note_rosters(events, number);
        if matches!(attempt.cause, Some(JobCause::Hung { .. })) && attempt.recap.stall.is_none() {
            // A server's own record has only the stacks of its own ranks.
            let samples: Vec<_> = samples_by_server.into_values().flatten().cloned().collect();
            attempt.recap.stall = Some((UNIX_EPOCH, group_stacks(&samples)));
        }
        for (server, roster) in &attempt.recap.rosters {
            for (position, member) in roster.processes.iter().enumerate() {
                if attempt.is_unrelated(member) {
                    attempt.unrelated.push((*server, position));
                } else {
                    attempt.event_scans.push(attempt.scan_of((*server, position), member));
                }
            }
            if attempt.recap.ends.get(server).is_some_and(|end| end.is_disk_full) {
                attempt.notes.push(format!(
                    "the disk of the logs is full on {}, so they may lack the cause",
                    roster.server_id
                ));
            }
        }
        attempt
    }

    /// After a failure, a server may be prepared for the next attempt under this attempt's number.
    /// So a roster from after the start is used only if the server has no earlier roster.
    fn note_rosters(&mut self, events: &[JobEvent], number: u32) {
        let start =
            events.iter().find(|own| own.kind == EventKind::Starting && own.attempt == number);
        let (in_time, late): (Vec<_>, Vec<_>) = events
            .iter()
            .filter(|event| matches!(event.kind, EventKind::Prepared(_)) && event.attempt <= number)
            .partition(|roster| start.is_none_or(|start| roster.at <= start.at));
        for roster in late.into_iter().rev().chain(in_time) {
            self.recap.note(roster);
        }
    }

    /// Each instance numbers its ranks from 0, and its errors say nothing about another instance.
    fn is_unrelated(&self, member: &Member) -> bool {
        match &self.cause {
            Some(JobCause::Failed(failure)) => failure.member.instance != member.instance,
            Some(JobCause::Hung { .. }) => member.is_service,
            _ => false,
        }
    }

    fn scan_of(&self, owner: (usize, usize), member: &Member) -> LogScan {
        let (server, position) = owner;
        let server_id = &self.recap.rosters[&server].server_id;
        let name = &member.name;
        let subject = Subject { rank: member.rank, pid: self.pids.get(&owner).copied() };
        let bare = |fact| Clue::bare(subject, fact);
        let with_text = |fact, text| Clue { text, ..bare(fact) };

        let mut clues = vec![bare(Fact::Server(server_id.clone()))];
        clues.extend(member.physical_device_ids.iter().copied().map(Fact::Device).map(bare));
        clues.extend(member.instance.clone().map(Fact::Instance).map(bare));
        if let Some(JobCause::Failed(failure)) = &self.cause
            && (failure.server, failure.process) == owner
        {
            let exit = failure.exit();
            clues.push(with_text(Fact::FailedFirst(exit), format!("{name} {exit}")));
        }
        if let Some((_, stacks)) = &self.recap.stall {
            for group in stacks.suspect_groups() {
                let has_member = group.members.iter().any(|suspect| {
                    suspect.rank == member.rank
                        && suspect.instance == member.instance
                        && suspect.server.as_ref() == Some(server_id)
                });
                if has_member {
                    let frame = group.own_frame().cloned();
                    let place = frame.as_ref().map_or(String::new(), |own| format!(" in {own}"));
                    let fact = Fact::HangSuspect { reason: stacks.reason.clone(), frame };
                    clues.push(with_text(fact, format!("{name} stood{place}; {}", group.state)));
                }
            }
        }
        if let Some(end) = self.recap.ends.get(&server) {
            if end.stopped.contains(&position) || end.killed.contains(&position) {
                clues.push(with_text(Fact::Stopped, format!("{name} was stopped")));
            }
            if let Some(Some(millis)) = end.quiet_ms.get(position) {
                let quiet = Duration::from_millis(*millis);
                let text = format!("{name} wrote nothing in the last {}", span(quiet));
                clues.push(with_text(Fact::Quiet(quiet.as_secs_f64()), text));
            }
        }
        LogScan { path: member.log.clone(), owner: Some(owner), clues, ..LogScan::default() }
    }
}

/// Why the attempt with this number ended.
fn cause_of(events: &[JobEvent], number: u32) -> Option<&JobCause> {
    // `Stopping` has only the first cause that was heard of, so the other two kinds come first.
    let causes = events.iter().filter_map(|event| match &event.kind {
        EventKind::Restarting { cause, .. } if event.attempt == number + 1 => Some((0, cause)),
        EventKind::Finished(outcome) if event.attempt == number => Some((0, &outcome.cause)),
        EventKind::Stopping { cause } if event.attempt == number => Some((1, cause)),
        _ => None,
    });
    // A server's own record ends with success if its ranks succeeded, even if the job failed.
    let (_, cause) =
        causes.min_by_key(|(order, cause)| (**cause == JobCause::Succeeded, *order))?;
    Some(cause)
}
