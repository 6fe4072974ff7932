//! A run as `status` shows it: its record, and what the event file and the logs add.

use std::collections::BTreeMap;
use std::time::SystemTime;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::header::Part;
use super::logs::LogFinder;
use super::record::{JobState, ProcessRecord, Record, stamp};
use super::run::{CONTROL, LAST_OUTPUT, Run};
use crate::event::{EventKind, JobEvent, Recap, Replacement};

/// On the wire it is a record with more keys, which is what an older release sends and takes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Listing {
    /// Its logs are under the names that they have now.
    #[serde(flatten)]
    pub record: Record,
    #[serde(default)]
    pub run: String,
    #[serde(default)]
    pub part: Part,
    #[serde(default)]
    pub last_output_at: Option<String>,
    /// Of a whole cluster job, in the order of the record's processes.
    #[serde(skip)]
    pub servers: Vec<ServerFacts>,
    /// Of a silence that has been warned of and lasts: its start, and the suspects in words.
    #[serde(default)]
    pub stall: Option<(String, Vec<String>)>,
    /// Each with its server's position, and the last attempt that the old machine ran.
    #[serde(skip)]
    pub replacements: Vec<(usize, u32, Replacement)>,
}

#[derive(Debug, Clone)]
pub(crate) struct ServerFacts {
    pub index: usize,
    pub host: String,
    pub process_count: usize,
    /// Why the coordinator does not hear it, if it does not.
    pub silence: Option<String>,
    /// Whether it may still run ranks, with no coordinator to end them.
    pub is_loose: bool,
}

impl Listing {
    /// By its job's id, or by its own.
    pub fn is_named(&self, name: &str) -> bool {
        self.record.job_id == name || (self.run == name && !name.is_empty())
    }

    /// Of a whole cluster job.
    pub fn by_server(&self) -> impl Iterator<Item = (&ServerFacts, &[ProcessRecord])> {
        let mut rest = self.record.processes.as_slice();
        self.servers.iter().map(move |server| {
            let own = rest.split_off(..server.process_count);
            (server, own.unwrap_or_default())
        })
    }

    /// The servers that must themselves be asked to stop the job.
    pub fn loose_servers(&self) -> impl Iterator<Item = (usize, &String)> {
        let loose = self.servers.iter().filter(|server| server.is_loose);
        let replaced = self.replacements.iter().filter(|(.., swap)| swap.may_run);
        let replaced = replaced.map(|(server, _, swap)| (*server, &swap.host));
        loose.map(|server| (server.index, &server.host)).chain(replaced)
    }

    /// The machine that was that server of a cluster job in that attempt, if it is no longer.
    pub fn former_host(&self, server: usize, attempt: u32) -> Option<&String> {
        let mut later =
            self.replacements.iter().filter(|(own, last, _)| *own == server && *last >= attempt);
        later.next().map(|(.., swap)| &swap.host)
    }

    /// Whether ranks of it may run for good unless they are stopped.
    pub fn may_run(&self) -> bool {
        let is_detached = matches!(&self.part, Part::Whole(cluster) if cluster.is_detached);
        self.record.state == JobState::Running || (is_detached && self.loose_servers().count() > 0)
    }
}

impl Run {
    pub fn listing(&self, finder: &mut LogFinder) -> Listing {
        let mut record = self.record.clone();
        let events = self.events();
        let last_output = if matches!(self.part(), Part::Whole(_)) {
            let marked = fs::metadata(self.path.with_extension(LAST_OUTPUT));
            marked.and_then(|mark| mark.modified()).ok().filter(|at| *at > SystemTime::UNIX_EPOCH)
        } else {
            find_logs(&mut record, &events, finder);
            let logs =
                record.processes.iter().filter_map(|process| fs::metadata(&process.log).ok());
            logs.filter(|log| log.len() > 0).filter_map(|log| log.modified().ok()).max()
        };
        let mut recap = Recap::default();
        events.iter().for_each(|event| recap.note(event));
        let mut part = self.part().clone();
        if let Part::Whole(cluster) = &mut part {
            let swaps = recap.replacements.iter();
            cluster.hosts.extend(swaps.map(|(server, _, swap)| (*server, swap.spare.clone())));
        }
        let stall = recap.stall.filter(|_| self.is_running()).map(|(since, stacks)| {
            (stamp(since), stacks.suspect_groups().map(ToString::to_string).collect())
        });
        Listing {
            record,
            run: self.id(),
            part,
            stall,
            replacements: recap.replacements,
            last_output_at: last_output.map(stamp),
            servers: self.servers(&events),
        }
    }

    pub(super) fn has_loose_servers(&self) -> bool {
        self.listing(&mut LogFinder::default()).may_run()
    }

    fn servers(&self, events: &[JobEvent]) -> Vec<ServerFacts> {
        let Part::Whole(cluster) = self.part() else { return Vec::new() };
        let mut servers = BTreeMap::new();
        for (&index, host) in &cluster.hosts {
            let is_loose = self.record.state == JobState::Lost;
            let facts = ServerFacts {
                index,
                host: host.clone(),
                process_count: 0,
                silence: None,
                is_loose,
            };
            servers.insert(index, facts);
        }
        for event in events {
            let server = event.server.and_then(|index| servers.get_mut(&index));
            match (&event.kind, server) {
                (EventKind::Prepared(roster), Some(server)) => {
                    server.process_count = roster.processes.len();
                }
                (EventKind::Disconnected { detail } | EventKind::Lost { detail }, Some(server)) => {
                    server.silence = Some(detail.clone());
                }
                (EventKind::Replaced(swap), Some(server)) => {
                    server.host = swap.spare.clone();
                    server.silence = None;
                }
                (EventKind::Reconnected, Some(server)) => {
                    server.silence = None;
                    server.is_loose = self.record.state == JobState::Lost;
                }
                (EventKind::Finished(outcome), _) => {
                    for server in servers.values_mut() {
                        server.is_loose = outcome.unreached.contains(&server.index);
                    }
                }
                _ => {}
            }
        }
        servers.into_values().collect()
    }

    /// Completes the record of a cluster job from those of servers that its coordinator did not see
    /// to the end. `ends` must have all such servers that still know the job.
    pub fn settle(&mut self, servers: &[(usize, String)], ends: &[Record]) -> io::Result<()> {
        for end in ends.iter().flat_map(|end| &end.processes) {
            if let Some(own) = self.record.processes.iter_mut().find(|own| own.name == end.name) {
                own.exit_status = end.exit_status;
            }
        }
        if self.record.state == JobState::Lost {
            let deciding = Record::deciding(ends.iter()).filter(|end| end.state != JobState::Lost);
            self.record.state = deciding.map_or(JobState::Failed, |end| end.state);
            self.record.exit_status = deciding.map_or(Some(125), |end| end.exit_status);
            self.record.ended_at =
                deciding.map_or(Some(stamp(SystemTime::now())), |end| end.ended_at.clone());
            self.record.cause = deciding.map_or(Some(NO_WORD.to_owned()), |end| end.cause.clone());
        }
        for (server, host) in servers {
            for kind in [EventKind::Reconnected, EventKind::Evicted { host: host.clone() }] {
                self.append(&JobEvent::of_server(
                    SystemTime::now(),
                    self.record.restarts,
                    *server,
                    kind,
                ))?;
            }
        }
        let _ = fs::remove_file(self.path.with_extension(CONTROL));
        self.record.write(&self.path)
    }
}

const NO_WORD: &str = "its coordinator and a server's launcher were both lost";

fn find_logs(record: &mut Record, events: &[JobEvent], finder: &mut LogFinder) {
    for event in events.iter().filter(|event| event.attempt == record.restarts) {
        if let EventKind::Started { process, log, .. } = &event.kind
            && let Some(process) = record.processes.get_mut(*process)
            && let Some(path) = finder.find(log)
        {
            process.log = path.to_string_lossy().into_owned();
        }
    }
}
