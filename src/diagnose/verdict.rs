//! What a step has found, and how that becomes a [`Diagnosis`].

use itertools::Itertools;

use super::advice::Advice;
use super::processes::{ClueRef, LoggedProcess, PeerReport, Processes};
use super::signatures::Signature;
use crate::event::{Diagnosis, Exit, Fact, FaultKind, Guilt, LogFinding, Sign, Specificity, gist};

/// A longer chain of waits would not fit on a line.
const LONGEST_CHAIN: usize = 6;
const OTHER_REPORTS: usize = 2;
const NEARBY_LINES: u64 = 100;

pub(super) struct Verdict<'a> {
    pub kind: FaultKind,
    /// The index of each culprit, with a line that shows its fault.
    pub evidence: Vec<(usize, ClueRef<'a>)>,
    /// The culprits that have no such line.
    pub other_culprits: Vec<usize>,
    /// Whether every rank has the fault, so that no rank is named.
    pub is_job_wide: bool,
    pub reason: String,
    /// Replaces the fix of the signature or of the kind.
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
        if !self.is_job_wide {
            self.evidence.sort_by_key(|(culprit, _)| processes[*culprit].rank);
        }
        let mut culprits = self.culprits();
        culprits.sort_by_key(|index| (processes[*index].rank, *index));
        let mut guilts = vec![None; processes.all.len()];
        if self.kind != FaultKind::None && !self.is_stop_of_ours() {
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
            help: self.help().unwrap_or_default().to_owned(),
            culprits: named,
            victims: victims.len(),
            waits: wait_chain(processes, &guilts).iter().map(participant).collect(),
            everyone: known.map(|index| (participant(&index), guilts[index])).collect(),
            findings,
            notes: self.family_note().into_iter().chain(self.notes).collect(),
            reason: self.reason,
        }
    }

    /// Our own record tells of a stop with no line of evidence, and a stop has no victims.
    fn is_stop_of_ours(&self) -> bool {
        self.kind == FaultKind::Stopped && self.evidence.is_empty()
    }

    fn first_sign(&self) -> Option<&'a Sign> {
        let (_, source) = self.evidence.first()?;
        source.clue.sign().filter(|sign| sign.kind == self.kind)
    }

    /// An exception or an unknown error says nothing of its fix, unless its name does.
    fn help(&self) -> Option<&'static str> {
        let name = self.first_sign().map_or("", |sign| &sign.name);
        let signature = Signature::named(name).filter(|signature| signature.kind.is_some());
        let of_name = signature.map(Signature::cure).or_else(|| Advice::of(name)?.fix);
        let has_no_fix = matches!(
            self.kind,
            FaultKind::PythonException | FaultKind::UnknownError | FaultKind::Stopped
        );
        let of_kind = (!has_no_fix).then(|| self.kind.description().cure);
        self.help.or(of_name).or(of_kind)
    }

    fn family_note(&self) -> Option<String> {
        let code = &self.first_sign()?.name;
        if Signature::named(code).is_some_and(|signature| signature.kind.is_some()) {
            return None;
        }
        Some(format!("by its code {code}, {}", Advice::of(code)?.meaning?))
    }

    fn findings(&self, processes: &Processes<'a>, victims: &[usize]) -> Vec<LogFinding> {
        let mut findings = Vec::new();
        for (culprit, source) in &self.evidence {
            let process = &processes[*culprit];
            findings.push(finding(self.kind, Guilt::Cause, process, *source));
            if findings.len() == 1 {
                let others = match source.clue.fact {
                    Fact::StopAsked(_) => other_requests(*source),
                    _ => other_reports(process, *source),
                };
                let others = others.into_iter();
                findings
                    .extend(others.map(|other| finding(self.kind, Guilt::Cause, process, other)));
            }
        }
        findings.extend(victims.iter().filter_map(|index| victim_finding(&processes[*index])));
        if findings.is_empty() && self.kind == FaultKind::Undecided {
            return processes.all.iter().filter_map(exit_noise_finding).collect();
        }
        findings
    }
}

fn other_requests(chosen: ClueRef) -> Vec<ClueRef> {
    let mut clues = chosen.log.clues.iter().collect_vec();
    clues.retain(|clue| matches!(clue.fact, Fact::StopAsked(_)) && *clue != chosen.clue);
    clues.into_iter().map(|clue| ClueRef { log: chosen.log, clue }).collect()
}

/// The culprit's other reports around the one that was chosen. An exception may only say that a call
/// has failed, while the lines before it, or CANN's log, say why.
fn other_reports<'a>(process: &LoggedProcess<'a>, chosen: ClueRef<'a>) -> Vec<ClueRef<'a>> {
    let own = chosen.clue.sign();
    // A library below Python writes with no prefix, so its lines may have gone to no process.
    let in_log = chosen.log.clues.iter().map(|clue| ClueRef { log: chosen.log, clue });
    let just_before = in_log.filter(|other| {
        let distance = chosen.position().checked_sub(other.position());
        distance.is_some_and(|lines| lines < NEARBY_LINES) && other.clue.subject.rank.is_none()
    });
    let mut others = process.signs().map(|(_, source)| source).chain(just_before).collect_vec();
    others.retain(|other| own.is_some() && other.clue.sign().is_some_and(says_something));
    // The nearest report before the chosen one says most.
    others.sort_by_key(|other| {
        let is_after = std::ptr::eq(other.log, chosen.log) && other.position() > chosen.position();
        (is_after, other.position().abs_diff(chosen.position()))
    });
    others.retain(|other| {
        let is_quoted = own.is_some_and(|sign| sign.lines.contains(&other.clue.text));
        !is_quoted && gist(&other.clue.text) != gist(&chosen.clue.text)
    });
    let exit = process.first_failure().filter(|(exit, _)| matches!(exit, Exit::Signal(_)));
    let exit =
        exit.map(|(_, source)| source).filter(|source| own.is_some() && source.clue.line.is_some());
    let others = exit.into_iter().chain(others).chain(process.clue(&Fact::FirstError));
    others.unique_by(|other| gist(&other.clue.text)).take(OTHER_REPORTS).collect()
}

/// Whether a report has more to tell than that some process has failed.
fn says_something(sign: &Sign) -> bool {
    let is_empty = match sign.specificity {
        Specificity::ExitNoise => true,
        Specificity::Vague => {
            sign.kind == FaultKind::PythonException || sign.name.starts_with("ERR")
        }
        _ => sign.kind.is_victim(),
    };
    !is_empty && !sign.is_superseded
}

/// The line that best shows how a victim ended.
fn victim_finding(process: &LoggedProcess) -> Option<LogFinding> {
    let (kind, source) = if let Some(error) = process.error {
        (error.sign.kind, error.source)
    } else if let Some(source) = process.clue(&Fact::Stopped) {
        (FaultKind::PeerLost, source)
    } else if let Some(error) = process.vague_error {
        (FaultKind::Undecided, error.source)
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
        lines: clue.sign().map(|sign| sign.lines.clone()).unwrap_or_default(),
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
