//! Between two attempts: which servers are unfit, and which spare takes the place of each.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, SystemTime};

use super::server::{ServerState, Work};
use super::{Action, Coordinator, Phase};
use crate::event::{Diagnosis, EventKind, FaultKind, Frame, Replacement};
use crate::text::span;

const MACHINE_FAULTS: [FaultKind; 5] = [
    FaultKind::DeviceLost,
    FaultKind::AicoreError,
    FaultKind::LinkError,
    FaultKind::Killed,
    FaultKind::Hang,
];
/// A server that has just come back may refuse for a moment.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(15);
const EVICTION_PAUSE: Duration = Duration::from_secs(5);

/// Slow work, which is answered by an [`Input::Done`](super::Input::Done).
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum SpareTask {
    /// Check a server again. The fault is a check that the server passed at the start, and now
    /// fails.
    Examine(usize),
    /// Check a spare. The fault is why the spare cannot take that server's place.
    CheckSpare { server: usize, spare: String },
    /// Stop what a replaced server still runs. The fault is why that could not be done.
    Evict { server: usize, host: String },
}

impl SpareTask {
    pub fn server(&self) -> usize {
        let (Self::Examine(server) | Self::CheckSpare { server, .. } | Self::Evict { server, .. }) =
            self;
        *server
    }
}

#[derive(Default)]
pub(super) struct SparePool {
    /// Whether the job has ever had spares.
    is_in_use: bool,
    spares: VecDeque<String>,
    /// The spares that failed their check. They get another chance after the next attempt.
    passed_over: Vec<String>,
    /// The servers that are to be replaced, and why.
    unfit: BTreeMap<usize, String>,
    /// The unfit servers for which no spare was found in this pause.
    kept: BTreeSet<usize>,
    /// The servers that hold a process that cannot be killed. Nothing may start on them.
    unkillable: BTreeSet<usize>,
    /// The servers that were blamed for a fault of the machine in the last attempt.
    blamed: BTreeSet<usize>,
    /// Where ranks hung on servers that were then replaced. Another hang at such a line is a fault
    /// of the code.
    hung_at: Vec<Frame>,
    pending: Vec<SpareTask>,
    /// Replaced servers that may still run ranks, and when to try to stop them next.
    evictions: Vec<(SpareTask, SystemTime)>,
    /// When a server was last replaced, or we were last cut off from all.
    last_disruption: Option<SystemTime>,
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

    /// Notes that an attempt has ended with no diagnosis.
    pub fn forget_blame(&mut self) {
        self.blamed.clear();
    }

    /// Notes the servers of an attempt's culprits. A server that is blamed for a fault of the
    /// machine in two attempts in a row is unfit.
    pub fn note_blame(&mut self, diagnosis: &Diagnosis, servers: BTreeSet<usize>) {
        let earlier = std::mem::take(&mut self.blamed);
        let kind = diagnosis.kind;
        let frame = diagnosis.findings.first().and_then(|finding| finding.frame.as_ref());
        let hung_at = if kind == FaultKind::Hang { frame } else { None };
        // Suspects on several servers point at the code or the storage. A link has two ends.
        let is_local = servers.len() == 1 || (kind == FaultKind::LinkError && servers.len() == 2);
        let has_hung_there = hung_at.is_some_and(|frame| self.hung_at.contains(frame));
        if !MACHINE_FAULTS.contains(&kind) || !is_local || has_hung_there {
            return;
        }
        if let Some(index) = servers.intersection(&earlier).next() {
            let reason = format!("it was blamed twice running, the second time for {kind}");
            self.mark_unfit(*index, reason);
            if let Some(frame) = hung_at {
                self.hung_at.push(frame.clone());
            }
        }
        self.blamed = servers;
    }

    fn mark_unfit(&mut self, index: usize, reason: impl Into<String>) {
        if self.is_in_use && !self.kept.contains(&index) {
            self.unfit.entry(index).or_insert_with(|| reason.into());
        }
    }
}

impl Coordinator {
    pub(super) fn mark_lost(&mut self, index: usize, detail: &str) {
        self.spare_pool.mark_unfit(index, format!("it was lost: {detail}"));
    }

    /// Nothing may start beside a process that could not be killed.
    pub(super) fn mark_unkillable(&mut self, index: usize) {
        self.spare_pool.unkillable.insert(index);
        self.spare_pool.kept.remove(&index);
        self.spare_pool.mark_unfit(index, "it holds a process that cannot be killed");
        if !self.spare_pool.is_in_use {
            self.give_up_restarts();
        }
    }

    pub(super) fn examine_servers(&mut self) {
        if self.spare_pool.spares.is_empty() {
            return;
        }
        for index in self.servers_where(ServerState::is_connected) {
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
        // If no server answers, we are probably cut off ourselves.
        if self.servers.len() > 1 && !self.servers.values().any(|server| self.is_in_contact(server))
        {
            let SparePool { unfit, unkillable, last_disruption, .. } = &mut self.spare_pool;
            unfit.retain(|index, _| unkillable.contains(index));
            *last_disruption = Some(self.now);
        }
        self.mark_late_servers();
        if self.spare_pool.pending.iter().any(|task| !matches!(task, SpareTask::Evict { .. })) {
            return false;
        }
        let Some(&index) = self.spare_pool.unfit.keys().next() else {
            self.finish_outdated_supervisors();
            return true;
        };
        // An attached job's server stops its own ranks when it loses us, and takes that long.
        let may_still_run = self.servers[&index].may_run_ranks()
            && self.listened_for(self.since) < self.policy.grace;
        if may_still_run && !self.spare_pool.spares.is_empty() {
            return false;
        }
        match self.spare_pool.spares.pop_front() {
            Some(spare) => self.run_task(SpareTask::CheckSpare { server: index, spare }),
            None => {
                self.keep_unfit_server(index);
                return matches!(self.phase, Phase::Pausing { .. }) && self.review_spares();
            }
        }
        false
    }

    /// Marks the servers that are lost, or refuse, while the job waits for them.
    fn mark_late_servers(&mut self) {
        let Some(lost_after) = self.policy.reach.lost_after() else { return };
        let waited = self.listened_for(
            self.spare_pool.last_disruption.map_or(self.since, |at| at.max(self.since)),
        );
        for index in self.all_servers() {
            let server = &self.servers[&index];
            if waited > REFUSAL_TIMEOUT
                && server.work != Work::Idle
                && let Some(refusal) = &server.refusal
            {
                self.spare_pool.mark_unfit(index, format!("it refuses the job: {refusal}"));
            } else if self.listened_for(server.last_heard).min(waited) > lost_after {
                self.spare_pool
                    .mark_unfit(index, format!("it has not answered for {}", span(lost_after)));
            }
        }
    }

    fn keep_unfit_server(&mut self, index: usize) {
        let reason = self.spare_pool.unfit.remove(&index).unwrap_or_default();
        self.spare_pool.kept.insert(index);
        let has_unkillable = self.spare_pool.unkillable.contains(&index);
        let fate = if has_unkillable { "so the job ends" } else { "so the job goes on with it" };
        let warning = format!("{reason}; no sound spare is left, {fate}");
        self.emit(Some(index), EventKind::warning(warning));
        if has_unkillable {
            self.give_up_restarts();
        }
    }

    pub(super) fn finish_task(&mut self, task: SpareTask, outcome: Result<Option<String>, String>) {
        self.spare_pool.pending.retain(|pending| *pending != task);
        let is_pausing = matches!(self.phase, Phase::Pausing { .. });
        match (task, outcome) {
            (SpareTask::Examine(index), Err(fault)) if is_pausing => {
                self.spare_pool.mark_unfit(index, format!("it now fails a check: {fault}"));
            }
            (SpareTask::CheckSpare { server, spare }, Ok(table)) if is_pausing => {
                self.replace(server, spare, table)
            }
            (SpareTask::CheckSpare { spare, .. }, Err(fault)) => {
                let warning = format!("the spare {spare} is passed over: {fault}");
                self.emit(None, EventKind::warning(warning));
                self.spare_pool.passed_over.push(spare);
            }
            (SpareTask::Evict { host, .. }, Ok(_)) => self.emit(None, EventKind::Evicted { host }),
            (task @ SpareTask::Evict { .. }, Err(_)) => {
                self.spare_pool.evictions.push((task, self.now + EVICTION_PAUSE))
            }
            (SpareTask::Examine(_) | SpareTask::CheckSpare { .. }, _) => {}
        }
    }

    fn replace(&mut self, index: usize, spare: String, table: Option<String>) {
        self.disconnect(index);
        let newcomer = ServerState::new(&spare, self.now);
        let old = std::mem::replace(self.server(index), newcomer);
        for server in self.servers.values_mut() {
            server.has_old_table = true;
        }
        self.spare_pool.unkillable.remove(&index);
        self.spare_pool.blamed.remove(&index);
        self.spare_pool.last_disruption = Some(self.now);
        self.actions.push(Action::Replace { server: index, spare: spare.clone() });

        let reason = self.spare_pool.unfit.remove(&index).unwrap_or_default();
        let may_run = old.may_run_ranks();
        let host = old.host;
        let replacement = Replacement { host: host.clone(), spare, reason, table, may_run };
        self.emit(Some(index), EventKind::Replaced(replacement));
        self.run_task(SpareTask::Evict { server: index, host });
    }

    /// A supervisor keeps its plan for life, so each supervisor with the old table must be
    /// replaced.
    fn finish_outdated_supervisors(&mut self) {
        for index in self.servers_where(|server| {
            server.has_old_table && server.work == Work::Idle && server.is_connected()
        }) {
            self.server(index).work = Work::Leaving;
            self.repeat_order(index);
        }
    }

    pub(super) fn review_evictions(&mut self) {
        if matches!(self.phase, Phase::Over) {
            return;
        }
        for (task, due) in std::mem::take(&mut self.spare_pool.evictions) {
            if due <= self.now {
                self.run_task(task);
            } else {
                self.spare_pool.evictions.push((task, due));
            }
        }
    }

    /// Says why a job with spares ends, since its user would expect it to go on.
    pub(super) fn explain_giving_up(&mut self) {
        if self.spare_pool.is_in_use {
            let why = if self.spare_pool.unkillable.is_empty() {
                format!("--max-restarts {} is used up", self.policy.max_restarts)
            } else {
                "a server holds a process that cannot be killed".to_owned()
            };
            self.emit(None, EventKind::warning(format!("the job gives up: {why}")));
        }
    }

    fn run_task(&mut self, task: SpareTask) {
        self.spare_pool.pending.push(task.clone());
        self.actions.push(Action::Run(task));
    }
}
