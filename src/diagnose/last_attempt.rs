//! Reads the events of a job that ranktable launched, and turns them into clues like a log's.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, UNIX_EPOCH};

use itertools::Itertools;

use super::stacks::{exited_ranks, group_stacks};
use super::workers::Launched;
use crate::event::{
    Clue, EventKind, Exit, Fact, JobCause, JobEvent, LogScan, Member, Participant, Recap, Roster,
    ServerReport, StackGroup, Subject, between,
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
    /// How each process ended, unless it was started again.
    exits: BTreeMap<(usize, usize), Exit>,
    /// The time from the attempt's start to the first order to stop.
    ran_for: Option<Duration>,
    recap: Recap,
}

impl LastAttempt {
    pub fn from_events(events: &[JobEvent]) -> Self {
        let starts = events.iter().filter(|event| event.kind == EventKind::Starting);
        let number = starts.map(|event| event.attempt).max().unwrap_or(0);
        let mut attempt = Self { cause: cause_of(events, number).cloned(), ..Self::default() };
        let mut samples_by_server = BTreeMap::new();
        let mut start = None;
        for event in events.iter().filter(|event| event.attempt == number) {
            match (&event.kind, event.server) {
                (EventKind::Ended(_) | EventKind::Stalled { .. } | EventKind::Resumed, _) => {
                    attempt.recap.note(event)
                }
                (EventKind::Started { process, pid, .. }, Some(server)) => {
                    attempt.pids.insert((server, *process), *pid);
                    attempt.exits.remove(&(server, *process));
                    start.get_or_insert(event.at);
                }
                (EventKind::Exited { process, exit_status, signal, .. }, Some(server)) => {
                    attempt.exits.insert((server, *process), Exit::of(*exit_status, *signal));
                }
                (EventKind::Stopping { .. }, _) if attempt.ran_for.is_none() => {
                    attempt.ran_for = start.map(|start| between(start, event.at));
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
            let mut samples: Vec<_> = samples_by_server.into_values().flatten().cloned().collect();
            for server in attempt.recap.rosters.keys() {
                let own =
                    events.iter().filter(|event| event.server.is_none_or(|own| own == *server));
                samples.extend(exited_ranks(own));
            }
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
                    "the disk of the logs is full on {}, so the logs may not show the cause",
                    roster.server_id
                ));
            }
        }
        attempt
    }

    pub fn rosters(&self) -> &BTreeMap<usize, Roster> {
        &self.recap.rosters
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

    /// Takes the logs of wrappers out of `logs`, and returns their clues divided among the workers.
    pub fn divide_wrappers(&self, logs: &mut Vec<&LogScan>) -> Vec<LogScan> {
        let by_owner = logs.iter().copied().into_group_map_by(|log| log.owner);
        let mut divided = Vec::new();
        let mut wrappers = BTreeSet::new();
        let rosters = self.recap.rosters.values();
        let mut next_position = rosters.map(|roster| roster.processes.len()).max().unwrap_or(0);
        for event_scan in &self.event_scans {
            let Some(owner) = event_scan.owner else { continue };
            let member = &self.recap.rosters[&owner.0].processes[owner.1];
            let mut own_logs = by_owner.get(&Some(owner)).cloned().unwrap_or_default();
            own_logs.retain(|log| !std::ptr::eq(*log, event_scan));
            let suspects = &self.suspect_workers(owner);
            let launched = Launched { owner, member, event_scan, suspects };
            if launched.is_wrapper(&own_logs) {
                divided.extend(launched.divide(&own_logs, &mut next_position));
                wrappers.insert(owner);
            }
        }
        logs.retain(|log| log.owner.is_none_or(|owner| !wrappers.contains(&owner)));
        divided
    }

    fn suspects_on(&self, server: usize) -> Vec<Suspect<'_>> {
        let Some((_, stacks)) = &self.recap.stall else { return Vec::new() };
        let server_id = &self.recap.rosters[&server].server_id;
        let mut suspects = Vec::new();
        for group in stacks.suspect_groups() {
            let here = group.members.iter().filter(|who| who.server.as_ref() == Some(server_id));
            suspects.extend(here.map(|who| Suspect { who, group, reason: &stacks.reason }));
        }
        suspects
    }

    /// The clues about the suspects that are workers of this process.
    fn suspect_workers(&self, (server, position): (usize, usize)) -> Vec<Clue> {
        let members = &self.recap.rosters[&server].processes;
        let mut clues = Vec::new();
        for suspect in self.suspects_on(server) {
            let who = suspect.who;
            if members.iter().any(|member| is_same_process(who, member)) {
                continue;
            }
            let wrapper = members.iter().position(|member| {
                let has_device =
                    who.device.is_none_or(|id| member.physical_device_ids.contains(&id));
                member.rank.is_some() && member.instance == who.instance && has_device
            });
            if wrapper == Some(position) {
                let subject = Subject { rank: who.rank, pid: who.pid };
                clues.push(suspect.clue(&who.to_string(), subject));
                clues.extend(who.device.map(|id| Clue::bare(subject, Fact::Device(id))));
            }
        }
        clues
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
        for suspect in self.suspects_on(server) {
            if is_same_process(suspect.who, member) {
                clues.push(suspect.clue(name, subject));
            }
        }
        let end = self.recap.ends.get(&server);
        if end.is_some_and(|end| end.stopped.contains(&position) || end.killed.contains(&position))
        {
            clues.push(with_text(Fact::Stopped, format!("{name} was stopped")));
        } else if let Some(exit) = self.exits.get(&owner) {
            clues.push(with_text(Fact::Exited(*exit), format!("{name} {exit}")));
        }
        match (end.and_then(|end| end.quiet_ms.get(position)), self.ran_for) {
            (Some(Some(millis)), _) => {
                let quiet = Duration::from_millis(*millis);
                let text = format!("{name} wrote nothing in the last {}", span(quiet));
                clues.push(with_text(Fact::Quiet(quiet.as_secs_f64()), text));
            }
            (Some(None), Some(ran_for)) if subject.pid.is_some() => {
                let text = format!("{name} never printed a line in {}", span(ran_for));
                clues.push(with_text(Fact::Quiet(ran_for.as_secs_f64()), text));
            }
            _ => {}
        }
        LogScan { path: member.log.clone(), owner: Some(owner), clues, ..LogScan::default() }
    }
}

/// A rank that the stacks of a hang single out.
struct Suspect<'a> {
    who: &'a Participant,
    group: &'a StackGroup,
    reason: &'a str,
}

impl Suspect<'_> {
    fn clue(&self, name: &str, subject: Subject) -> Clue {
        let frame = self.group.own_frame().cloned();
        let place = frame.as_ref().map_or(String::new(), |own| format!(" in {own}"));
        let text = format!("{name} was stuck{place}; {}", self.group.state);
        let fact = Fact::HangSuspect { reason: self.reason.to_owned(), frame };
        Clue { text, ..Clue::bare(subject, fact) }
    }
}

/// Whether the stacks name the launched process itself, and not one of its workers.
fn is_same_process(who: &Participant, member: &Member) -> bool {
    let only_device = member.physical_device_ids.iter().copied().exactly_one().ok();
    !member.is_wrapper
        && who.rank == member.rank
        && who.instance == member.instance
        && who.device == only_device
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
