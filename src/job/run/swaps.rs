//! Runs the coordinator's tasks for spares, each on a thread, and puts a spare in the job's table.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::doctor::CheckResults;
use crate::event::{EventKind, JobEvent, NamedFile, Recap};
use crate::files;
use crate::files::common_folder;
use crate::job::coordinator::{Input, SpareTask};
use crate::machines::server_checker::{Candidate, FilesToMatch, ServerChecker};
use crate::remote::{ServerSlot, SharedTable, load_shared};
use crate::spec::{JobSpec, ScriptChanges};
use crate::sys::clock;
use crate::table::{RankId, parse_address};
use crate::text::split_login;

const POLL: Duration = Duration::from_millis(25);
/// The servers had the same scripts at the start, so a spare is compared with only a few of them.
const PEERS_COMPARED: usize = 4;

type TaskResult = (SpareTask, Result<Option<Candidate>, String>);

/// What changes when a spare replaces a server.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ClusterLayout {
    /// The spec, as each server gets it.
    pub spec: JobSpec,
    pub table: SharedTable,
    /// Each server's login, by its position in the table.
    pub hosts: BTreeMap<usize, String>,
    /// The slots of the machines that have been replaced, by login.
    pub old_slots: HashMap<String, ServerSlot>,
    /// What each former spare was like when it joined.
    pub baselines: HashMap<String, CheckResults>,
    /// The results of `--source` on each server that is still to be prepared.
    #[serde(skip)]
    pub sourced: BTreeMap<usize, Vec<ScriptChanges>>,
}

impl ClusterLayout {
    /// The slot of the machine that is this server now.
    pub(super) fn slot(&self, run: &str, server: usize) -> ServerSlot {
        let predecessors = self.old_slots.values().filter(|old| old.server == server).count();
        ServerSlot { run: run.to_owned(), server, predecessors: predecessors as u32 }
    }
}

pub(super) struct Swaps {
    pub checker: Arc<ServerChecker>,
    sender: Sender<TaskResult>,
    results: Receiver<TaskResult>,
    running_tasks: usize,
    /// The last spare to have been found fit.
    candidate: Option<Candidate>,
}

impl Swaps {
    pub fn new(checker: Arc<ServerChecker>) -> Self {
        let (sender, results) = mpsc::channel();
        Self { checker, sender, results, running_tasks: 0, candidate: None }
    }

    pub fn start(&mut self, task: SpareTask, job: &ClusterLayout, recap: &Recap) {
        let checker = Arc::clone(&self.checker);
        let work: Box<dyn FnOnce() -> Result<Option<Candidate>, String> + Send> = match task.clone()
        {
            SpareTask::Examine(server) => {
                let host = job.hosts[&server].clone();
                let before = job.baselines.get(&host).cloned();
                let table = job.table.text.clone();
                Box::new(move || {
                    checker
                        .find_new_fault(server, &host, &table, before.as_ref())
                        .map_or(Ok(None), Err)
                })
            }
            SpareTask::CheckSpare { server, spare } => {
                let table = job.table.text.clone();
                let files = files_to_match(server, job, recap);
                Box::new(move || {
                    let mut candidate = checker.check_spare(server, &spare, &table)?;
                    candidate.warnings.extend(checker.compare_files(&spare, &files)?);
                    Ok(Some(candidate))
                })
            }
            SpareTask::Evict { host, .. } => {
                let slot = job.old_slots[&host].clone();
                Box::new(move || checker.evict(&host, &slot).map_or(Ok(None), Err))
            }
            SpareTask::Probe { spare } => Box::new(move || checker.probe(&spare).map(|()| None)),
        };
        let sender = self.sender.clone();
        let own_task = task.clone();
        self.running_tasks += 1;
        let spawned =
            std::thread::Builder::new().spawn(move || sender.send((own_task, work())).is_ok());
        if let Err(error) = spawned {
            let outcome = if matches!(task, SpareTask::Examine(_)) {
                Ok(None)
            } else {
                Err(error.to_string())
            };
            let _ = self.sender.send((task, outcome));
        }
    }

    pub fn pause(&self) -> Option<Duration> {
        (self.running_tasks > 0).then_some(POLL)
    }

    pub fn poll(&mut self, recap: &Recap) -> Vec<Input> {
        let mut inputs = Vec::new();
        while let Ok((task, outcome)) = self.results.try_recv() {
            self.running_tasks -= 1;
            let outcome = match (&task, outcome) {
                (&SpareTask::CheckSpare { server, .. }, Ok(Some(candidate))) => {
                    for warning in &candidate.warnings {
                        let kind = EventKind::warning(warning);
                        let event = JobEvent::of_server(clock::now(), recap.attempt, server, kind);
                        inputs.push(Input::Event(event));
                    }
                    let path = save(&candidate.table.to_json(), recap);
                    self.candidate = Some(candidate);
                    Ok(path)
                }
                (_, outcome) => outcome.map(|_| None),
            };
            inputs.push(Input::Done(task, outcome));
        }
        inputs
    }

    /// Puts the spare that was last found fit in the place of the machine in `slot`.
    pub fn commit(&mut self, slot: ServerSlot, spare: String, job: &mut ClusterLayout) {
        let Some(Candidate { table, check_results, .. }) = self.candidate.take() else { return };
        let server = slot.server;
        let old_host = job.hosts.insert(server, spare.clone()).unwrap_or_default();
        // By default, the master address is that of the server of rank 0.
        if let Some(address) = &job.spec.master_addr
            && (table.server_of(RankId(0)) == Some(server)
                || is_address_of(address, &old_host, server, &job.table))
        {
            job.spec.master_addr = None;
        }
        job.table.text = table.to_json();
        job.baselines.insert(spare, check_results);
        job.old_slots.insert(old_host, slot);
    }
}

fn files_to_match(server: usize, job: &ClusterLayout, recap: &Recap) -> FilesToMatch {
    let files_of = |index: &usize| recap.rosters.get(index).map_or(&[][..], |own| &own.files);
    let at_start = files_of(&server).to_vec();
    let is_shared = |file: &NamedFile| at_start.iter().any(|own| own.path == file.path);
    let others = job.hosts.iter().filter(|(index, _)| **index != server);
    let peers = others.filter(|(index, _)| files_of(index).iter().any(is_shared));
    let peers = peers.map(|(_, host)| host.clone()).take(PEERS_COMPARED).collect();
    FilesToMatch { host: job.hosts[&server].clone(), at_start, peers }
}

/// Whether `address` names the server at this position of the table, whose login is `host`.
fn is_address_of(address: &str, host: &str, server: usize, table: &SharedTable) -> bool {
    let table = load_shared(&table.text).ok();
    let mut addresses = table.iter().flat_map(|table| table.servers()[server].addresses());
    split_login(host).1 == address || addresses.any(|own| parse_address(address) == Some(own))
}

/// Saves the new table with the logs, and returns its path. Each server writes its own copy for its
/// ranks.
fn save(table: &str, recap: &Recap) -> Option<String> {
    let logs: Vec<&Path> = recap.members().map(|member| Path::new(&member.log)).collect();
    let folder = common_folder(&logs);
    let path = folder.join(format!("rank_table_attempt_{}.json", recap.attempt + 1));
    std::fs::create_dir_all(folder)
        .and_then(|()| files::replace(&path, table.as_bytes(), None))
        .ok()?;
    Some(path.to_string_lossy().into_owned())
}
