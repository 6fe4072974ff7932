//! Between two attempts: which servers are unfit, and which spare takes the place of each.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, SystemTime};

use super::server::{ServerState, Work};
use super::{Action, Coordinator, Phase};
use crate::event::{Diagnosis, EventKind, FaultKind, Frame, Replacement};
use crate::text::span;

const OF_THE_MACHINE: [FaultKind; 5] = [
    FaultKind::DeviceLost,
    FaultKind::AicoreError,
    FaultKind::LinkError,
    FaultKind::Killed,
    FaultKind::Hang,
];
/// A server that has just come back may refuse for a moment.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(15);
const EVICTION_PAUSE: Duration = Duration::from_secs(5);

/// Work that takes its time, and is answered by an [`Input::Done`](super::Input::Done).
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum SpareTask {
    /// Its fault is a check that the server passed at the start, and now fails.
    Examine(usize),
    /// Its fault is why the spare cannot take that server's place.
    Vet { server: usize, spare: String },
    /// Stop what a replaced server still runs. Its fault is why that could not be done.
    Evict { server: usize, host: String },
}

impl SpareTask {
    pub fn server(&self) -> usize {
        let (Self::Examine(server) | Self::Vet { server, .. } | Self::Evict { server, .. }) = self;
        *server
    }
}

#[derive(Default)]
pub(super) struct SparePool {
    /// Whether the job has ever had spares.
    is_in_use: bool,
    spares: VecDeque<String>,
    /// They get another chance after the next attempt.
    passed_over: Vec<String>,
    /// The servers that are to be replaced, and why.
    unfit: BTreeMap<usize, String>,
    /// Those for which no spare was found in this pause.
    kept: BTreeSet<usize>,
    /// Nothing may start on these.
    wedged: BTreeSet<usize>,
    /// For a fault of the machine, in the last attempt.
    blamed: BTreeSet<usize>,
    /// Where ranks hung on servers that were then replaced. Another hang there is the code's.
    hung_at: Vec<Frame>,
    pending: Vec<SpareTask>,
    /// Replaced servers that may still run ranks, and when to try to stop them next.
    castoffs: Vec<(SpareTask, SystemTime)>,
    /// When a server was last replaced, or we were last cut off from all.
    unsettled_at: Option<SystemTime>,
}

impl SparePool {
    pub fn new(spares: &[String]) -> Self {
        Self {
            is_in_use: !spares.is_empty(),
            spares: spares.iter().cloned().collect(),
            ..Self::default()
        }
    }

    pub fn begin_attempt(&mut self) {
        self.spares.extend(self.passed_over.drain(..));
        self.kept.clear();
    }

    fn condemn(&mut self, index: usize, reason: impl Into<String>) {
        if self.is_in_use && !self.kept.contains(&index) {
            self.unfit.entry(index).or_insert_with(|| reason.into());
        }
    }
}

impl Coordinator {
    pub(super) fn condemn_lost(&mut self, index: usize, detail: &str) {
        self.spare_pool.condemn(index, format!("it was lost: {detail}"));
    }

    /// Nothing may start beside a process that could not be killed.
    pub(super) fn condemn_wedged(&mut self, index: usize) {
        self.spare_pool.wedged.insert(index);
        self.spare_pool.kept.remove(&index);
        self.spare_pool.condemn(index, "it holds a process that cannot be killed");
        if !self.spare_pool.is_in_use {
            self.give_up_restarts();
        }
    }

    /// `servers` are the culprits', if the attempt had a diagnosis.
    pub(super) fn note_blame(&mut self, verdict: Option<(&Diagnosis, BTreeSet<usize>)>) {
        let earlier = std::mem::take(&mut self.spare_pool.blamed);
        let Some((diagnosis, servers)) = verdict else { return };
        let kind = diagnosis.kind;
        let frame = diagnosis
            .findings
            .first()
            .and_then(|finding| finding.frame.as_ref())
            .filter(|_| kind == FaultKind::Hang);
        // Suspects on several servers point at the code or the storage. A link has two ends.
        let is_local = servers.len() == 1 || (kind == FaultKind::LinkError && servers.len() == 2);
        if !OF_THE_MACHINE.contains(&kind)
            || !is_local
            || frame.is_some_and(|frame| self.spare_pool.hung_at.contains(frame))
        {
            return;
        }
        if let Some(index) = servers.intersection(&earlier).next() {
            self.spare_pool.condemn(
                *index,
                format!("it was blamed twice running, the second time for {kind}"),
            );
            self.spare_pool.hung_at.extend(frame.cloned());
        }
        self.spare_pool.blamed = servers;
    }

    pub(super) fn examine_servers(&mut self) {
        if self.spare_pool.spares.is_empty() {
            return;
        }
        for index in self.those(ServerState::is_connected) {
            if !self.spare_pool.unfit.contains_key(&index) {
                self.run_task(SpareTask::Examine(index));
            }
        }
    }

    /// Returns whether the servers are those with which the next attempt is to run.
    pub(super) fn review_spares(&mut self) -> bool {
        if !self.spare_pool.is_in_use {
            return true;
        }
        // Then it is far likelier that the fault is ours.
        if self.servers.len() > 1 && !self.servers.values().any(|server| self.is_in_contact(server))
        {
            let SparePool { unfit, wedged, unsettled_at, .. } = &mut self.spare_pool;
            unfit.retain(|index, _| wedged.contains(index));
            *unsettled_at = Some(self.now);
        }
        self.condemn_latecomers();
        if self.spare_pool.pending.iter().any(|task| !matches!(task, SpareTask::Evict { .. })) {
            return false;
        }
        let Some(&index) = self.spare_pool.unfit.keys().next() else {
            self.dismiss_outdated();
            return true;
        };
        // An attached job's server stops its own ranks when it loses us, and takes that long.
        let may_still_run = self.servers[&index].may_run_ranks()
            && self.attentive_for(self.since) < self.policy.grace;
        if may_still_run && !self.spare_pool.spares.is_empty() {
            return false;
        }
        match self.spare_pool.spares.pop_front() {
            Some(spare) => self.run_task(SpareTask::Vet { server: index, spare }),
            None => {
                self.keep(index);
                return matches!(self.phase, Phase::Pausing { .. }) && self.review_spares();
            }
        }
        false
    }

    /// Those that are lost, or refuse, while the job waits for them.
    fn condemn_latecomers(&mut self) {
        let Some(lost_after) = self.policy.reach.lost_after() else { return };
        let waited = self.attentive_for(
            self.spare_pool.unsettled_at.map_or(self.since, |at| at.max(self.since)),
        );
        for index in self.those(|_| true) {
            let server = &self.servers[&index];
            if let Some(refusal) = server
                .refusal
                .as_ref()
                .filter(|_| waited > REFUSAL_TIMEOUT && server.work != Work::Idle)
            {
                self.spare_pool.condemn(index, format!("it refuses the job: {refusal}"));
            } else if self.attentive_for(server.heard).min(waited) > lost_after {
                self.spare_pool
                    .condemn(index, format!("it has not answered for {}", span(lost_after)));
            }
        }
    }

    fn keep(&mut self, index: usize) {
        let reason = self.spare_pool.unfit.remove(&index).unwrap_or_default();
        self.spare_pool.kept.insert(index);
        let is_wedged = self.spare_pool.wedged.contains(&index);
        let fate = if is_wedged { "so the job ends" } else { "so the job goes on with it" };
        self.emit(
            Some(index),
            EventKind::warning(format!("{reason}; no sound spare is left, {fate}")),
        );
        if is_wedged {
            self.give_up_restarts();
        }
    }

    pub(super) fn finish_task(&mut self, task: SpareTask, outcome: Result<Option<String>, String>) {
        self.spare_pool.pending.retain(|pending| *pending != task);
        let is_pausing = matches!(self.phase, Phase::Pausing { .. });
        match (task, outcome) {
            (SpareTask::Examine(index), Err(fault)) if is_pausing => {
                self.spare_pool.condemn(index, format!("it now fails a check: {fault}"));
            }
            (SpareTask::Vet { server, spare }, Ok(table)) if is_pausing => {
                self.replace(server, spare, table)
            }
            (SpareTask::Vet { spare, .. }, Err(fault)) => {
                self.emit(
                    None,
                    EventKind::warning(format!("the spare {spare} is passed over: {fault}")),
                );
                self.spare_pool.passed_over.push(spare);
            }
            (SpareTask::Evict { host, .. }, Ok(_)) => self.emit(None, EventKind::Evicted { host }),
            (task @ SpareTask::Evict { .. }, Err(_)) => {
                self.spare_pool.castoffs.push((task, self.now + EVICTION_PAUSE))
            }
            (SpareTask::Examine(_) | SpareTask::Vet { .. }, _) => {}
        }
    }

    fn replace(&mut self, index: usize, spare: String, table: Option<String>) {
        self.hang_up(index);
        let newcomer = ServerState::new(&spare, self.now);
        let old = std::mem::replace(self.server(index), newcomer);
        self.servers.values_mut().for_each(|server| server.has_old_table = true);
        self.spare_pool.wedged.remove(&index);
        self.spare_pool.blamed.remove(&index);
        self.spare_pool.unsettled_at = Some(self.now);
        self.actions.push(Action::Replace { server: index, spare: spare.clone() });

        let reason = self.spare_pool.unfit.remove(&index).unwrap_or_default();
        let (may_run, host) = (old.may_run_ranks(), old.host);
        let replacement = Replacement { host: host.clone(), spare, reason, table, may_run };
        self.emit(Some(index), EventKind::Replaced(replacement));
        self.run_task(SpareTask::Evict { server: index, host });
    }

    /// A supervisor keeps its plan for life, so those with the old table make way for new ones.
    fn dismiss_outdated(&mut self) {
        for index in self.those(|server| {
            server.has_old_table && server.work == Work::Idle && server.is_connected()
        }) {
            self.server(index).work = Work::Leaving;
            self.repeat_order(index);
        }
    }

    pub(super) fn review_castoffs(&mut self) {
        if matches!(self.phase, Phase::Over) {
            return;
        }
        let (due, later) = std::mem::take(&mut self.spare_pool.castoffs)
            .into_iter()
            .partition(|(_, at)| *at <= self.now);
        self.spare_pool.castoffs = later;
        for (task, _) in due {
            self.run_task(task);
        }
    }

    /// Says why, where spares suggest that the job would go on.
    pub(super) fn explain_giving_up(&mut self) {
        if self.spare_pool.is_in_use {
            let why = match self.spare_pool.wedged.is_empty() {
                true => format!("--max-restarts {} is used up", self.policy.max_restarts),
                false => "a server holds a process that cannot be killed".to_owned(),
            };
            self.emit(None, EventKind::warning(format!("the job gives up: {why}")));
        }
    }

    fn run_task(&mut self, task: SpareTask) {
        self.spare_pool.pending.push(task.clone());
        self.actions.push(Action::Run(task));
    }
}
