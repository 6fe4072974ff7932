//! A run as `status` shows it: its record, and what the event file and the logs add.

use std::fs;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::header::Part;
use super::logs::LogFinder;
use super::record::{JobState, ProcessRecord, Record, stamp};
use super::run::{LAST_OUTPUT, Run};
use super::summary::{EndedAttempt, Summary};
use crate::event::{Recap, ReplacedServer};
use crate::sys::Mark;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Listing {
    /// The record, with the logs under the names that they have now.
    pub record: Record,
    /// The name of the record's file.
    pub name: String,
    pub run: String,
    pub part: Part,
    pub last_output_at: Option<String>,
    /// The servers of a whole cluster job, in the order of the record's processes.
    pub servers: Vec<ListedServer>,
    pub stall: Option<Stall>,
    pub former_servers: Vec<ReplacedServer>,
    /// The latest attempts that have ended.
    pub attempts: Vec<EndedAttempt>,
    /// In a server's part of a cluster job: how many servers the job has, if that was stored.
    pub server_count: Option<usize>,
    /// Whether the record's end is that of the whole job, as the coordinator decided it.
    pub is_end_of_job: bool,
    /// Whether `ranktable resume` can take the job over.
    pub is_resumable: bool,
    /// Whether processes on this machine have outlived the run's launcher.
    pub has_orphans: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ListedServer {
    pub index: usize,
    pub host: String,
    pub process_count: usize,
    /// Why the coordinator does not hear the server, if it does not.
    pub silence: Option<String>,
    /// Whether the server may still run ranks, with no coordinator to end them.
    pub is_orphaned: bool,
}

/// A lack of progress that the user has been warned of, and that still lasts.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Stall {
    pub since: String,
    /// The suspects, in words.
    pub suspects: Vec<String>,
}

impl Listing {
    /// Whether `name` is the job's id or the run's id.
    pub fn is_named(&self, name: &str) -> bool {
        self.record.job_id == name || self.run == name
    }

    /// The servers of a whole cluster job, each with its processes.
    pub fn by_server(&self) -> impl Iterator<Item = (&ListedServer, &[ProcessRecord])> {
        let mut rest = self.record.processes.as_slice();
        self.servers.iter().map(move |server| {
            let own = rest.split_off(..server.process_count);
            (server, own.unwrap_or_default())
        })
    }

    /// The position and host of each machine that may run ranks with no coordinator to end them.
    pub fn orphaned_servers(&self) -> impl Iterator<Item = (usize, &str)> {
        let current = self.servers.iter().filter(|server| server.is_orphaned);
        let current = current.map(|server| (server.index, server.host.as_str()));
        let former = self.former_servers.iter().filter(|old| old.replacement.may_run);
        current.chain(former.map(|old| (old.server, old.replacement.host.as_str())))
    }

    /// The machine that was `server` in that attempt, if a spare has replaced it since.
    pub fn former_host(&self, server: usize, attempt: u32) -> Option<&str> {
        let mut former = self.former_servers.iter();
        let old = former.find(|old| {
            old.server == server && old.last_attempt >= attempt + u32::from(old.is_within_attempt)
        })?;
        Some(&old.replacement.host)
    }

    /// Whether ranks of the run may go on for ever unless they are stopped.
    pub fn may_run(&self) -> bool {
        let is_detached = matches!(&self.part, Part::Whole(cluster) if cluster.is_detached);
        self.record.state == JobState::Running
            || self.has_orphans
            || (is_detached && self.orphaned_servers().count() > 0)
    }

    /// Whether the job runs, with or without a coordinator. A job that has ended is not active, even
    /// if a server never answered: that server may be dead for good.
    #[cfg(feature = "cli")]
    pub fn is_active(&self) -> bool {
        !self.record.has_ended() && self.may_run()
    }

    /// Whether some machine has not shown yet that nothing of the run is left.
    pub fn needs_stop(&self) -> bool {
        !self.record.has_ended() || self.orphaned_servers().count() > 0
    }

    /// Completes the list of attempts, and names each server by its login at that time.
    fn complete_attempts(&mut self) {
        let record = &self.record;
        // The events have no end if a command has completed the record.
        if let Some(ended_at) = &record.ended_at
            && self.attempts.last().is_none_or(|last| last.attempt < record.restarts)
        {
            self.attempts.push(EndedAttempt {
                attempt: record.restarts,
                ended_at: ended_at.clone(),
                cause: record.cause.clone(),
                server_index: None,
                host: None,
                diagnosis: None,
            });
        }
        let Part::Whole(cluster) = &self.part else { return };
        let mut attempts = std::mem::take(&mut self.attempts);
        for ended in &mut attempts {
            let Some(server) = ended.server_index else { continue };
            let former = self.former_host(server, ended.attempt).map(str::to_owned);
            ended.host = former.or_else(|| cluster.hosts.get(&server).cloned());
        }
        self.attempts = attempts;
    }
}

impl Run {
    pub fn listing(&self, finder: &mut LogFinder) -> Listing {
        let Summary { recap, ended_attempts, is_end_of_job, .. } = self.summary();
        let mut record = self.record.clone();
        record.catch_up(&recap);
        let mut part = self.part().clone();
        let mut servers = Vec::new();
        let last_output = if let Part::Whole(cluster) = &mut part {
            if record.has_ended() && self.has_resume_data() {
                // The coordinator was killed between its last event and this step.
                super::resume::remove(&self.path);
            }
            for old in &recap.replacements {
                cluster.hosts.insert(old.server, old.replacement.spare.clone());
            }
            servers.extend(
                cluster.hosts.iter().map(|(index, host)| self.server(*index, host, &recap)),
            );
            let marked = fs::metadata(self.path.with_extension(LAST_OUTPUT));
            marked.and_then(|mark| mark.modified()).ok().filter(|at| *at > SystemTime::UNIX_EPOCH)
        } else {
            find_logs(&mut record, &recap, finder);
            let logs =
                record.processes.iter().filter_map(|process| fs::metadata(&process.log).ok());
            logs.filter(|log| log.len() > 0).filter_map(|log| log.modified().ok()).max()
        };
        let mut stall = None;
        if self.is_running()
            && let Some((since, stacks)) = recap.stall
        {
            let suspects = stacks.suspect_groups().map(ToString::to_string).collect();
            stall = Some(Stall { since: stamp(since), suspects });
        }
        let has_orphans = record.state == JobState::Lost
            && !Mark::of(&self.id(), record.server_index).orphans().is_empty();
        let mut listing = Listing {
            has_orphans,
            is_resumable: record.state == JobState::Lost && self.has_resume_data(),
            record,
            name: self.name(),
            run: self.id(),
            part,
            last_output_at: last_output.map(stamp),
            servers,
            stall,
            former_servers: recap.replacements,
            attempts: ended_attempts.into(),
            server_count: self.header.as_ref().and_then(|header| header.server_count),
            is_end_of_job,
        };
        listing.complete_attempts();
        listing
    }

    fn server(&self, index: usize, host: &str, recap: &Recap) -> ListedServer {
        ListedServer {
            index,
            host: host.to_owned(),
            process_count: recap.rosters.get(&index).map_or(0, |roster| roster.processes.len()),
            silence: recap.silences.get(&index).cloned(),
            is_orphaned: match &recap.finished {
                Some((_, outcome)) => outcome.unreached.contains(&index),
                None => self.record.state == JobState::Lost,
            },
        }
    }
}

/// Gives the record's logs the names that they have now.
fn find_logs(record: &mut Record, recap: &Recap, finder: &mut LogFinder) {
    // The job may have restarted since the record was read.
    if recap.attempt != record.restarts {
        return;
    }
    for ((_, position), state) in &recap.processes {
        if let Some(process) = record.processes.get_mut(*position)
            && let Some(path) = state.log.as_ref().and_then(|log| finder.find(log))
        {
            process.log = path.to_string_lossy().into_owned();
        }
    }
}
