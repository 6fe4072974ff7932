//! What the events of a job of ours tell, as clues like those of a log.

use std::collections::BTreeMap;

use super::stacks::group_stacks;
use crate::event::{
    Clue, EventKind, Fact, JobCause, JobEvent, LogScan, Member, Participant, Recap, ServerReport,
    Subject,
};
use crate::text::span;

/// Of the last attempt that the events have.
#[derive(Default)]
pub(super) struct Account {
    /// One for each process.
    pub members: Vec<LogScan>,
    /// What each server found in its logs when the attempt ended.
    pub scans: BTreeMap<usize, Vec<LogScan>>,
    /// Why it ended, if it has.
    pub cause: Option<JobCause>,
    pub notes: Vec<String>,
    /// The processes of other roles and instances, by server and position.
    pub bystanders: Vec<(usize, usize)>,
}

impl Account {
    pub fn of(events: &[JobEvent]) -> Self {
        let starts = events.iter().filter(|event| event.kind == EventKind::Starting);
        let attempt = starts.map(|event| event.attempt).max().unwrap_or(0);
        let mut account = Self::default();
        let mut recap = Recap::default();
        let mut rosters = Vec::new();
        let mut samples = BTreeMap::new();
        let mut pids = BTreeMap::new();
        let mut causes = Vec::new();
        for event in events {
            let is_current = event.attempt == attempt;
            match (&event.kind, event.server) {
                (EventKind::Prepared(_), _) if event.attempt <= attempt => rosters.push(event),
                (EventKind::Ended(_) | EventKind::Stalled { .. } | EventKind::Resumed, _)
                    if is_current =>
                {
                    recap.note(event)
                }
                (EventKind::Started { process, pid, .. }, Some(server)) if is_current => {
                    pids.insert((server, *process), *pid);
                }
                (EventKind::Report(ServerReport::Stacks { samples: own }), Some(server))
                    if is_current =>
                {
                    samples.insert(server, own.clone());
                }
                (EventKind::Report(ServerReport::LogsScanned { logs }), Some(server))
                    if is_current =>
                {
                    account.scans.insert(server, logs.clone());
                }
                (EventKind::Stopping { cause }, _) if is_current => causes.push((1, cause)),
                (EventKind::Restarting { cause, .. }, _) if event.attempt == attempt + 1 => {
                    causes.push((0, cause))
                }
                (EventKind::Finished(outcome), _) if is_current => causes.push((0, &outcome.cause)),
                _ => {}
            }
        }
        // After a failure, servers may be prepared for the next attempt under this one's number.
        let start = events
            .iter()
            .find(|event| event.kind == EventKind::Starting && event.attempt == attempt);
        let is_in_time = |roster: &&JobEvent| start.is_none_or(|start| roster.at <= start.at);
        let (in_time, late): (Vec<_>, Vec<_>) = rosters.into_iter().partition(is_in_time);
        late.into_iter().rev().chain(in_time).for_each(|roster| recap.note(roster));
        // Each server's own record ends with success if its ranks did.
        let settled = causes
            .into_iter()
            .min_by_key(|(order, cause)| (**cause == JobCause::Succeeded, *order));
        account.cause = settled.map(|(_, cause)| cause.clone());
        if matches!(account.cause, Some(JobCause::Hung { .. })) && recap.stall.is_none() {
            // The servers' own records have only their parts.
            let samples: Vec<_> = samples.into_values().flatten().collect();
            recap.stall = Some((std::time::UNIX_EPOCH, group_stacks(&samples)));
        }
        for (server, roster) in &recap.rosters {
            for (process, member) in roster.processes.iter().enumerate() {
                let owner = (*server, process);
                // Ranks count within an instance, and a service's errors are not another's.
                let is_apart = match &account.cause {
                    Some(JobCause::Failed(failure)) => failure.member.instance != member.instance,
                    Some(JobCause::Hung { .. }) => member.is_service,
                    _ => false,
                };
                if is_apart {
                    account.bystanders.push(owner);
                    continue;
                }
                let subject = Subject { rank: member.rank, pid: pids.get(&owner).copied() };
                let facts = account.facts(owner, member, &recap).into_iter();
                let clues = facts.map(|(fact, text)| Clue { text, ..Clue::bare(subject, fact) });
                let path = member.log.clone();
                account.members.push(LogScan {
                    path,
                    owner: Some(owner),
                    clues: clues.collect(),
                    ..LogScan::default()
                });
            }
        }
        let full = recap.ends.iter().filter(|(_, end)| end.is_disk_full);
        let full = full.filter_map(|(server, _)| recap.rosters.get(server));
        account.notes.extend(full.map(|roster| {
            format!(
                "the disk of the logs is full on {}, so they may lack the cause",
                roster.server_id
            )
        }));
        account
    }

    fn facts(
        &self,
        (server, process): (usize, usize),
        member: &Member,
        recap: &Recap,
    ) -> Vec<(Fact, String)> {
        let name = &member.name;
        let mut facts =
            vec![(Fact::Server(recap.rosters[&server].server_id.clone()), String::new())];
        facts
            .extend(member.physical_device_ids.iter().map(|id| (Fact::Device(*id), String::new())));
        facts.extend(
            member.instance.clone().map(|instance| (Fact::Instance(instance), String::new())),
        );
        if let Some(JobCause::Failed(failure)) = &self.cause
            && (failure.server, failure.process) == (server, process)
        {
            facts.push((Fact::FailedFirst(failure.exit()), format!("{name} {}", failure.exit())));
        }
        if let Some((_, stacks)) = &recap.stall {
            let server_id = Some(&recap.rosters[&server].server_id);
            let is_it = |suspect: &Participant| {
                (suspect.rank, &suspect.instance) == (member.rank, &member.instance)
                    && suspect.server.as_ref() == server_id
            };
            for group in stacks.suspect_groups().filter(|group| group.members.iter().any(is_it)) {
                let (reason, frame) = (stacks.reason.clone(), group.own_frame().cloned());
                let place = frame.as_ref().map_or(String::new(), |frame| format!(" in {frame}"));
                facts.push((
                    Fact::HeldUp { reason, frame },
                    format!("{name} stood{place}; {}", group.state),
                ));
            }
        }
        let Some(end) = recap.ends.get(&server) else { return facts };
        if end.stopped.contains(&process) || end.killed.contains(&process) {
            facts.push((Fact::Stopped, format!("{name} was stopped")));
        }
        if let Some(Some(millis)) = end.quiet_ms.get(process) {
            let quiet = std::time::Duration::from_millis(*millis);
            let text = format!("{name} wrote nothing in the last {}", span(quiet));
            facts.push((Fact::Quiet(quiet.as_secs_f64()), text));
        }
        facts
    }
}
