//! Runs the coordinator's errands, each on a thread, and gives the job the table with a spare.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use crate::doctor::CheckResults;
use crate::event::{EventKind, JobEvent, Recap};
use crate::files;
use crate::files::common_folder;
use crate::job::coordinator::{Input, SpareTask};
use crate::machines::server_checker::{Candidate, ServerChecker};
use crate::remote::{ServerSlot, SharedTable, load_shared};
use crate::spec::JobSpec;
use crate::sys::clock;
use crate::table::{RankId, parse_address};

const POLL: Duration = Duration::from_millis(25);

type ErrandResult = (SpareTask, Result<Option<Candidate>, String>);

/// What a swap changes.
pub(crate) struct ClusterLayout {
    /// As each server gets it.
    pub spec: JobSpec,
    pub table: SharedTable,
    /// By the server's position in the table.
    pub hosts: BTreeMap<usize, String>,
}

pub(super) struct Swaps {
    checker: Arc<ServerChecker>,
    sender: Sender<ErrandResult>,
    reports: Receiver<ErrandResult>,
    under_way: usize,
    /// The last spare to have been found fit.
    candidate: Option<Candidate>,
    /// What each former spare was like when it joined.
    baselines: HashMap<String, CheckResults>,
    /// Of the machines that have been replaced.
    old_slots: HashMap<String, ServerSlot>,
}

impl Swaps {
    pub fn new(checker: Arc<ServerChecker>) -> Self {
        let (sender, reports) = mpsc::channel();
        let (baselines, old_slots) = (HashMap::new(), HashMap::new());
        Self { checker, sender, reports, under_way: 0, candidate: None, baselines, old_slots }
    }

    pub fn start(&mut self, task: SpareTask, slot: ServerSlot, job: &ClusterLayout) {
        let host = match &task {
            SpareTask::Evict { host, .. } => host.clone(),
            SpareTask::Examine(server) | SpareTask::Vet { server, .. } => job.hosts[server].clone(),
        };
        let slot = self.old_slots.get(&host).cloned().unwrap_or(slot);
        let before = self.baselines.get(&host).cloned();
        let (checker, table) = (Arc::clone(&self.checker), job.table.text.clone());
        let sender = self.sender.clone();
        let own_task = task.clone();
        let work = move || {
            let outcome = match &own_task {
                SpareTask::Examine(server) => {
                    checker.examine(*server, &host, &table, before.as_ref()).map_or(Ok(None), Err)
                }
                SpareTask::Vet { server, spare } => checker.vet(*server, spare, &table).map(Some),
                SpareTask::Evict { .. } => checker.evict(&host, &slot).map_or(Ok(None), Err),
            };
            let _ = sender.send((own_task, outcome));
        };
        self.under_way += 1;
        if let Err(error) = std::thread::Builder::new().spawn(work) {
            let outcome = if matches!(task, SpareTask::Examine(_)) {
                Ok(None)
            } else {
                Err(error.to_string())
            };
            let _ = self.sender.send((task, outcome));
        }
    }

    pub fn pause(&self) -> Option<Duration> {
        (self.under_way > 0).then_some(POLL)
    }

    pub fn poll(&mut self, recap: &Recap) -> Vec<Input> {
        let mut inputs = Vec::new();
        while let Ok((task, outcome)) = self.reports.try_recv() {
            self.under_way -= 1;
            let outcome = outcome.map(|candidate| {
                let candidate = self.candidate.insert(candidate?);
                let warnings = candidate.warnings.iter().map(EventKind::warning);
                let events = warnings.map(|kind| {
                    JobEvent::of_server(clock::now(), recap.attempt, task.server(), kind)
                });
                inputs.extend(events.map(Input::Event));
                save(&candidate.table.to_json(), recap)
            });
            inputs.push(Input::Done(task, outcome));
        }
        inputs
    }

    /// `post` is that of the machine which is replaced.
    pub fn commit(&mut self, slot: ServerSlot, spare: String, job: &mut ClusterLayout) {
        let Some(Candidate { table, examination, .. }) = self.candidate.take() else { return };
        let server = slot.server;
        let old_host = job.hosts.insert(server, spare.clone()).unwrap_or_default();
        let old_table = load_shared(&job.table.text).ok();
        let is_on_it = |meeting: &mut String| {
            let mut addresses = old_table.iter().flat_map(|old| old.servers()[server].addresses());
            old_host.rsplit('@').next() == Some(meeting)
                || addresses.any(|own| parse_address(meeting) == Some(own))
        };
        // With none, the ranks meet on the server of rank 0.
        let has_rank_0 = table.server_of(RankId(0)) == Some(server);
        job.spec.master_addr.take_if(|meeting| is_on_it(meeting) || has_rank_0);
        job.table.text = table.to_json();
        self.baselines.insert(spare, examination);
        self.old_slots.insert(old_host, slot);
    }
}

/// With the logs. Each server writes its own copy for its ranks.
fn save(table: &str, recap: &Recap) -> Option<String> {
    let logs: Vec<&Path> = recap.members().map(|member| Path::new(&member.log)).collect();
    let folder = common_folder(&logs);
    let path = folder.join(format!("rank_table_attempt_{}.json", recap.attempt + 1));
    std::fs::create_dir_all(folder)
        .and_then(|()| files::replace(&path, table.as_bytes(), None))
        .ok()?;
    Some(path.to_string_lossy().into_owned())
}
