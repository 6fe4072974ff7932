//! What a step has found, and how that becomes a [`Diagnosis`].

use itertools::Itertools;

use super::processes::{ClueRef, LoggedProcess, PeerReport, Processes};
use super::signatures::Signature;
use crate::event::{Diagnosis, Fact, FaultKind, Guilt, LogFinding, Specificity};

/// A longer chain of waits would not fit on a line.
const LONGEST_CHAIN: usize = 6;

pub(super) struct Verdict<'a> {
    pub kind: FaultKind,
    /// The index of each culprit, with a line that shows its fault.
    pub evidence: Vec<(usize, ClueRef<'a>)>,
    /// The culprits that have no such line.
    pub other_culprits: Vec<usize>,
    /// Whether every rank has the fault, so that no rank is named.
    pub is_job_wide: bool,
    pub reason: String,
    /// Replaces the cure of the signature or of the kind.
    pub help: Option<&'static str>,
    pub notes: Vec<String>,
}

impl<'a> Verdict<'a> {
    pub fn new(kind: FaultKind, evidence: impl IntoIterator<Item = (usize, ClueRef<'a>)>) -> Self {
        Self {
            kind,
            evidence: evidence.into_iter().unique_by(|(culprit, _)| *culprit).collect(),
            other_culprits: Vec::new(),
            is_job_wide: false,
            reason: String::new(),
            help: None,
            notes: Vec::new(),
        }
    }

    /// A verdict with no culprit.
    pub fn bare(kind: FaultKind) -> Self {
        Self::new(kind, [])
    }

    /// Blames `culprits`, with their own errors as the evidence.
    pub fn from_errors(processes: &Processes<'a>, kind: FaultKind, culprits: Vec<usize>) -> Self {
        let with_error = |index: usize| Some((index, processes[index].error?.source));
        Self::new(kind, culprits.into_iter().filter_map(with_error))
    }

    /// Blames the peers that `reports` name. Returns `None` if there is no report.
    pub fn from_reports(
        kind: FaultKind,
        reports: impl Iterator<Item = PeerReport<'a>>,
    ) -> Option<Self> {
        let verdict = Self::new(kind, reports.map(|report| (report.peer, report.source)));
        (!verdict.evidence.is_empty()).then_some(verdict)
    }

    pub fn because(self, reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), ..self }
    }

    pub fn with_help(self, help: &'static str) -> Self {
        Self { help: Some(help), ..self }
    }

    pub fn culprits(&self) -> Vec<usize> {
        let with_evidence = self.evidence.iter().map(|(culprit, _)| *culprit);
        with_evidence.chain(self.other_culprits.iter().copied()).unique().collect()
    }

    pub fn into_diagnosis(mut self, processes: &Processes<'a>) -> Diagnosis {
        self.evidence.sort_by_key(|(culprit, _)| processes[*culprit].rank);
        let mut culprits = self.culprits();
        culprits.sort_by_key(|index| (processes[*index].rank, *index));
        let mut guilts = vec![None; processes.all.len()];
        if self.kind != FaultKind::None {
            for index in processes.select(|process| process.has_failed() || process.was_stopped()) {
                guilts[index] = Some(Guilt::Victim);
            }
        }
        for index in &culprits {
            guilts[*index] = Some(Guilt::Cause);
        }
        let mut victims = guilts.iter().positions(|own| *own == Some(Guilt::Victim)).collect_vec();
        victims.sort_by_key(|index| (processes[*index].rank.is_none(), processes[*index].rank));
        let findings = self.findings(processes, &victims);
        if processes.rank_count() > 0 {
            victims.retain(|index| processes[*index].rank.is_some());
        }
        let participant = |index: &usize| processes[*index].participant();
        let named =
            if self.is_job_wide { Vec::new() } else { culprits.iter().map(participant).collect() };
        let known = processes.ranks_with_logs().into_iter().chain(culprits).unique();
        Diagnosis {
            kind: self.kind,
            ranks: named.iter().filter_map(|culprit| culprit.rank).dedup().collect(),
            processes: named.iter().filter_map(|culprit| culprit.process()).collect(),
            servers: named.iter().filter_map(|culprit| culprit.server.clone()).unique().collect(),
            help: self.help().to_owned(),
            culprits: named,
            victims: victims.len(),
            waits: wait_chain(processes, &guilts).iter().map(participant).collect(),
            everyone: known.map(|index| (participant(&index), guilts[index])).collect(),
            findings,
            reason: self.reason,
            notes: self.notes,
        }
    }

    fn help(&self) -> &'static str {
        let sign = self.evidence.first().and_then(|(_, source)| source.clue.sign());
        let sign = sign.filter(|sign| sign.kind == self.kind);
        let signature = sign.and_then(|sign| Signature::named(&sign.name));
        self.help.or(signature.map(Signature::cure)).unwrap_or(self.kind.description().cure)
    }

    fn findings(&self, processes: &Processes<'a>, victims: &[usize]) -> Vec<LogFinding> {
        let mut findings = Vec::new();
        for (culprit, source) in &self.evidence {
            let process = &processes[*culprit];
            findings.push(finding(self.kind, Guilt::Cause, process, *source));
            // An exception may only say that a call has failed, and CANN's first error says why.
            if self.kind == FaultKind::PythonException
                && let Some(source) = process.clue(&Fact::FirstError)
            {
                findings.push(finding(self.kind, Guilt::Cause, process, source));
            }
        }
        findings.extend(victims.iter().filter_map(|index| victim_finding(&processes[*index])));
        if findings.is_empty() && self.kind == FaultKind::Undecided {
            return processes.all.iter().filter_map(exit_noise_finding).collect();
        }
        findings
    }
}

/// The line that best shows how a victim ended.
fn victim_finding(process: &LoggedProcess) -> Option<LogFinding> {
    let (kind, source) = if let Some(error) = process.error {
        (error.sign.kind, error.source)
    } else if let Some(source) = process.clue(&Fact::Stopped) {
        (FaultKind::PeerLost, source)
    } else if let Some(source) = process.clue(&Fact::FirstError) {
        (FaultKind::Undecided, source)
    } else {
        (FaultKind::Undecided, process.first_failure()?.1)
    };
    Some(finding(kind, Guilt::Victim, process, source))
}

fn exit_noise_finding(process: &LoggedProcess) -> Option<LogFinding> {
    let (_, source) =
        process.signs().find(|(sign, _)| sign.specificity == Specificity::ExitNoise)?;
    Some(finding(FaultKind::PeerLost, Guilt::Victim, process, source))
}

fn finding(kind: FaultKind, blame: Guilt, process: &LoggedProcess, source: ClueRef) -> LogFinding {
    let ClueRef { log, clue } = source;
    let frame = match &clue.fact {
        Fact::HangSuspect { frame, .. } => frame.clone(),
        // The line that names a fault often comes after the traceback, whose sign has the frame.
        Fact::Sign(sign) => sign.frame.clone().or_else(|| {
            let in_log = process.signs().filter(|(_, other)| std::ptr::eq(other.log, log));
            in_log.filter(|(sign, _)| !sign.is_superseded).find_map(|(sign, _)| sign.frame.clone())
        }),
        _ => None,
    };
    LogFinding {
        kind,
        blame,
        rank: process.rank,
        instance: process.instance(),
        path: log.label(),
        line: clue.line,
        text: clue.text.clone(),
        frame,
    }
}

/// A chain of processes in which each waits for the next, and the last is a culprit.
fn wait_chain(processes: &Processes, guilts: &[Option<Guilt>]) -> Vec<usize> {
    let is_culprit = |index: &usize| guilts[*index] == Some(Guilt::Cause);
    let waits = processes.waits().into_values().filter(|report| !is_culprit(&report.reporter));
    let waiters = waits.map(|report| (report.peer, report.reporter)).into_grouping_map().min();
    let end = waiters.keys().copied().filter(is_culprit).min();
    let backwards = std::iter::successors(end, |awaited| waiters.get(awaited).copied());
    let mut chain: Vec<usize> = backwards.take(LONGEST_CHAIN).collect();
    chain.reverse();
    chain
}
