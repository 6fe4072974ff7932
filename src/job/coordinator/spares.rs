//! Which servers are unfit, and which spare takes the place of each.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, SystemTime};

use super::absences::Absence;
use super::server::{ServerState, Work};
use super::{Action, Coordinator, Phase};
use crate::event::{Diagnosis, EventKind, FaultKind, Frame, Replacement};
use crate::text::span;

const MACHINE_FAULTS: [FaultKind; 6] = [
    FaultKind::DeviceLost,
    FaultKind::AicoreError,
    FaultKind::LinkError,
    FaultKind::Killed,
    FaultKind::Crashed,
    FaultKind::Hang,
];
/// A server that has just come back may refuse for a moment.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(15);
const PROBE_PAUSE: Duration = Duration::from_secs(5);
/// How long an attempt that goes on waits until it checks the same spares again.
const RECHECK_PAUSE: Duration = Duration::from_secs(60);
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
    /// Find out whether a spare answers, while no server does.
    Probe { spare: String },
}

#[derive(Default)]
pub(super) struct SparePool {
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
    /// The replaced machines whose stop is not confirmed, by host.
    evictions: BTreeMap<String, Eviction>,
    /// The servers on which a process of this attempt could not start, and why.
    pub failed_starts: BTreeMap<usize, String>,
    /// Whether a spare has answered, while no server does.
    pub is_reachable: bool,
    /// Counts through the spares, until one answers.
    probed_spare: usize,
    next_probe: Option<SystemTime>,
    next_recheck: Option<SystemTime>,
    /// When a server was last replaced, or we were last cut off from all.
    last_disruption: Option<SystemTime>,
}

struct Eviction {
    server: usize,
    /// When the machine has stopped its ranks by itself, at the latest.
    ranks_gone_at: SystemTime,
    /// `None` while a try is under way.
    next_try: Option<SystemTime>,
}

impl SparePool {
    pub fn new(spares: &[String]) -> Self {
        Self { spares: spares.iter().cloned().collect(), ..Self::default() }
    }

    pub fn begin_attempt(&mut self) {
        self.spares.extend(self.passed_over.drain(..));
        self.kept.clear();
    }

    /// The spares that are not among the job's servers.
    pub fn unused_spares(&self) -> Vec<String> {
        let in_check = self.pending.iter().filter_map(|task| match task {
            SpareTask::CheckSpare { spare, .. } => Some(spare),
            _ => None,
        });
        in_check.chain(&self.spares).chain(&self.passed_over).cloned().collect()
    }

    pub fn unconfirmed_evictions(&self) -> Vec<(usize, String)> {
        self.evictions.iter().map(|(host, eviction)| (eviction.server, host.clone())).collect()
    }

    /// When no replaced machine can run ranks any more. No attempt may start before that.
    pub fn old_ranks_gone_at(&self) -> Option<SystemTime> {
        self.evictions.values().map(|eviction| eviction.ranks_gone_at).max()
    }

    /// A start that fails on one server only is that server's fault.
    pub fn note_failed_starts(&mut self) {
        let mut failed = std::mem::take(&mut self.failed_starts);
        if failed.len() == 1
            && let Some((index, why)) = failed.pop_first()
        {
            self.mark_unfit(index, format!("a restart could not start there: {why}"));
        }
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
            let reason =
                format!("it was blamed in two attempts in a row, the second time for {kind}");
            self.mark_unfit(*index, reason);
            if let Some(frame) = hung_at {
                self.hung_at.push(frame.clone());
            }
        }
        self.blamed = servers;
    }

    fn mark_unfit(&mut self, index: usize, reason: impl Into<String>) {
        if !self.kept.contains(&index) {
            self.unfit.entry(index).or_insert_with(|| reason.into());
        }
    }
}

impl Coordinator {
    pub(super) fn mark_lost(&mut self, index: usize, detail: &str) {
        self.spare_pool.mark_unfit(index, format!("it was lost: {detail}"));
    }

    /// Nothing may start on a server with a process that could not be killed.
    pub(super) fn mark_unkillable(&mut self, index: usize) {
        self.spare_pool.unkillable.insert(index);
        self.spare_pool.kept.remove(&index);
        self.spare_pool.mark_unfit(index, "it has a process that cannot be killed");
        if !self.policy.has_spares {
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
        if !self.policy.has_spares {
            return true;
        }
        if self.servers.len() > 1 && self.is_cut_off() {
            let SparePool { unfit, unkillable, last_disruption, .. } = &mut self.spare_pool;
            unfit.retain(|index, _| unkillable.contains(index));
            *last_disruption = Some(self.now);
        }
        self.mark_late_servers();
        let is_check =
            |task| matches!(task, &SpareTask::Examine(_) | &SpareTask::CheckSpare { .. });
        if self.spare_pool.pending.iter().any(is_check) {
            return false;
        }
        let Some(&index) = self.spare_pool.unfit.keys().next() else { return true };
        match self.spare_pool.spares.pop_front() {
            Some(spare) => self.run_task(SpareTask::CheckSpare { server: index, spare }),
            None => {
                self.keep_unfit_server(index);
                return matches!(self.phase, Phase::Pausing { .. }) && self.review_spares();
            }
        }
        false
    }

    /// Checks a spare for one of these absent servers, while the attempt goes on.
    pub(super) fn find_spare_for(&mut self, absent: &[usize]) {
        let pool = &mut self.spare_pool;
        if pool.pending.iter().any(|task| matches!(task, SpareTask::CheckSpare { .. })) {
            return;
        }
        if pool.next_recheck.take_if(|at| *at <= self.now).is_some() {
            pool.spares.extend(pool.passed_over.drain(..));
        }
        if let Some(&server) = absent.iter().find(|index| self.why_replace(**index).is_some())
            && !self.is_cut_off()
            && let Some(spare) = self.spare_pool.spares.pop_front()
        {
            self.run_task(SpareTask::CheckSpare { server, spare });
        }
    }

    /// Why an absent server is not waited for any longer.
    fn why_replace(&self, index: usize) -> Option<String> {
        let server = &self.servers[&index];
        let lost_after = self.policy.reach.lost_after()?;
        server.absence?;
        if self.listened_for(server.last_heard) > lost_after {
            return Some(format!("it was lost: it has not answered for {}", span(lost_after)));
        }
        let refusal = server.refusal.as_ref()?;
        let still_refuses = server.work != Work::Idle && self.absent_for(index) > REFUSAL_TIMEOUT;
        still_refuses.then(|| format!("it refuses the job: {refusal}"))
    }

    /// Puts a fit spare in the place of an absent server, unless that server has come back.
    fn replace_absent(&mut self, index: usize, spare: String, table: Option<String>) {
        let Some(reason) = self.why_replace(index) else {
            return self.spare_pool.spares.push_front(spare);
        };
        self.spare_pool.unfit.insert(index, reason);
        self.replace(index, spare, table);
        self.instances.forget_reports(index);
        self.server(index).absence = Some(Absence { since: self.now, start_at: self.now });
        self.has_replanned = true;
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
                self.spare_pool.mark_unfit(
                    index,
                    format!("the server has not answered for {}", span(lost_after)),
                );
            }
        }
    }

    fn keep_unfit_server(&mut self, index: usize) {
        let reason = self.spare_pool.unfit.remove(&index).unwrap_or_default();
        self.spare_pool.kept.insert(index);
        let has_unkillable = self.spare_pool.unkillable.contains(&index);
        let fate = if has_unkillable {
            "so the job ends"
        } else {
            "so the job continues with this server"
        };
        let warning = format!("{reason}; no healthy spare is left, {fate}");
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
            (SpareTask::CheckSpare { server, spare }, Ok(table)) => {
                if is_pausing && self.spare_pool.unfit.contains_key(&server) {
                    self.replace(server, spare, table);
                } else {
                    self.replace_absent(server, spare, table);
                }
            }
            (SpareTask::CheckSpare { spare, .. }, Err(fault)) => {
                let warning = format!("the spare {spare} is skipped: {fault}");
                self.emit(None, EventKind::warning(warning));
                self.spare_pool.passed_over.push(spare);
                self.spare_pool.next_recheck = Some(self.now + RECHECK_PAUSE);
            }
            (SpareTask::Evict { host, .. }, Ok(_)) => {
                self.spare_pool.evictions.remove(&host);
                self.emit(None, EventKind::Evicted { host });
            }
            (SpareTask::Evict { host, .. }, Err(_)) => {
                if let Some(eviction) = self.spare_pool.evictions.get_mut(&host) {
                    eviction.next_try = Some(self.now + EVICTION_PAUSE);
                }
            }
            (SpareTask::Probe { .. }, answer) => {
                let pool = &mut self.spare_pool;
                pool.is_reachable = answer.is_ok();
                pool.probed_spare += usize::from(answer.is_err());
            }
            (SpareTask::Examine(_), _) => {}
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
        // A server without its supervisor may still have processes that the supervisor has left.
        let is_idle = matches!(old.work, Work::Idle | Work::Replanning);
        let gone_at = if is_idle { self.now } else { self.ranks_gone_at(old.last_heard) };
        let host = old.host;
        let replacement = Replacement { host: host.clone(), spare, reason, table, may_run };
        self.emit(Some(index), EventKind::Replaced(replacement));
        self.evict(index, host, gone_at);
        self.must_save = true;
    }

    pub(super) fn evict(&mut self, server: usize, host: String, ranks_gone_at: SystemTime) {
        let eviction = Eviction { server, ranks_gone_at, next_try: Some(self.now) };
        self.spare_pool.evictions.insert(host, eviction);
    }

    pub(super) fn review_evictions(&mut self) {
        if matches!(self.phase, Phase::Over) {
            return;
        }
        let mut due = Vec::new();
        for (host, eviction) in &mut self.spare_pool.evictions {
            if eviction.next_try.take_if(|at| *at <= self.now).is_some() {
                due.push(SpareTask::Evict { server: eviction.server, host: host.clone() });
            }
        }
        for task in due {
            self.run_task(task);
        }
    }

    /// While no server answers, a spare that does shows that the fault is not at our end.
    pub(super) fn probe_spare(&mut self) {
        let is_under_way =
            matches!(self.phase, Phase::Running | Phase::Stopping { .. } | Phase::Pausing { .. });
        if self.spare_pool.spares.is_empty() || !is_under_way || self.hears_any_server() {
            self.spare_pool.is_reachable = false;
            return;
        }
        let pool = &mut self.spare_pool;
        let is_probing = pool.pending.iter().any(|task| matches!(task, SpareTask::Probe { .. }));
        if is_probing || pool.next_probe > Some(self.now) {
            return;
        }
        pool.next_probe = Some(self.now + PROBE_PAUSE);
        let spare = pool.spares[pool.probed_spare % pool.spares.len()].clone();
        self.run_task(SpareTask::Probe { spare });
    }

    /// Says why a job with spares ends, since its user would expect it to go on.
    pub(super) fn explain_giving_up(&mut self) {
        if self.policy.has_spares {
            let why = if self.spare_pool.unkillable.is_empty() {
                "it has used all restarts that --max-restarts allows"
            } else {
                "a server has a process that cannot be killed"
            };
            self.emit(None, EventKind::warning(format!("the job gives up: {why}")));
        }
    }

    fn run_task(&mut self, task: SpareTask) {
        self.spare_pool.pending.push(task.clone());
        self.actions.push(Action::Run(task));
    }
}
