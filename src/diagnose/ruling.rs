//! What a step has found, and its wording as a [`Diagnosis`].

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::cast::{Accusation, Cited, Processes, waits};
use super::signatures::Signature;
use crate::event::{Diagnosis, Fact, FaultKind, Guilt, LogFinding, Specificity};

const LONGEST_CHAIN: usize = 6;

pub(super) struct Verdict<'a> {
    pub kind: FaultKind,
    /// Each culprit, with a line that shows it.
    pub proof: Vec<(usize, Cited<'a>)>,
    /// Culprits that no line names.
    pub accomplices: Vec<usize>,
    /// Whether all have the fault, so that none is the culprit.
    pub is_of_job: bool,
    pub reason: String,
    /// In place of the signature's or the kind's.
    pub help: Option<&'static str>,
    pub notes: Vec<String>,
}

impl<'a> Verdict<'a> {
    pub fn new(kind: FaultKind, proof: Vec<(usize, Cited<'a>)>) -> Self {
        let proof = proof.into_iter().unique_by(|(culprit, _)| *culprit).collect();
        let (accomplices, notes) = (Vec::new(), Vec::new());
        Self {
            kind,
            proof,
            accomplices,
            is_of_job: false,
            reason: String::new(),
            help: None,
            notes,
        }
    }

    pub fn by_pleas(cast: &Processes<'a>, kind: FaultKind, culprits: Vec<usize>) -> Self {
        let pleas =
            culprits.into_iter().filter_map(|index| Some((index, cast.actors[index].plea?.cited)));
        Self::new(kind, pleas.collect())
    }

    /// Against the accused, if there are any.
    pub fn by_accusations<'c>(
        kind: FaultKind,
        charges: impl Iterator<Item = &'c Accusation<'a>>,
    ) -> Option<Self>
    where
        'a: 'c,
    {
        let ruling = Self::new(kind, charges.map(|charge| (charge.of, charge.cited)).collect());
        (!ruling.proof.is_empty()).then_some(ruling)
    }

    pub fn because(self, reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), ..self }
    }

    pub fn culprits(&self) -> Vec<usize> {
        let named = self.proof.iter().map(|(culprit, _)| *culprit);
        named.chain(self.accomplices.iter().copied()).unique().collect()
    }

    pub fn word(mut self, cast: &Processes<'a>) -> Diagnosis {
        self.proof.sort_by_key(|(culprit, _)| cast.actors[*culprit].rank);
        let mut culprits = self.culprits();
        culprits.sort_by_key(|index| (cast.actors[*index].rank, *index));
        let guilty: HashSet<usize> = culprits.iter().copied().collect();
        let guilt = |index: usize| {
            let actor = &cast.actors[index];
            let has_suffered =
                actor.plea.is_some() || actor.was_stopped() || actor.first_failure().is_some();
            if guilty.contains(&index) {
                Some(Guilt::Cause)
            } else {
                (has_suffered && self.kind != FaultKind::None).then_some(Guilt::Victim)
            }
        };
        let mut victims: Vec<usize> =
            (0..cast.actors.len()).filter(|index| guilt(*index) == Some(Guilt::Victim)).collect();
        victims.sort_by_key(|index| (cast.actors[*index].rank.is_none(), cast.actors[*index].rank));
        let findings = self.findings(cast, &victims);
        let has_ranks = cast.actors.iter().any(|actor| actor.rank.is_some());
        let participant = |index: &usize| cast.actors[*index].participant();
        let named: Vec<_> = culprits.iter().filter(|_| !self.is_of_job).map(participant).collect();
        let known = cast.those(|actor| actor.has_log() && actor.rank.is_some());
        let known = known.into_iter().chain(culprits.iter().copied()).unique();
        Diagnosis {
            kind: self.kind,
            ranks: named.iter().filter_map(|culprit| culprit.rank).dedup().collect(),
            processes: named.iter().filter_map(|culprit| culprit.process()).collect(),
            servers: named.iter().filter_map(|culprit| culprit.server.clone()).unique().collect(),
            help: self.help().to_owned(),
            culprits: named,
            victims: victims
                .iter()
                .filter(|index| !has_ranks || cast.actors[**index].rank.is_some())
                .count(),
            waits: chain(cast, &guilty).iter().map(participant).collect(),
            everyone: known.map(|index| (participant(&index), guilt(index))).collect(),
            findings,
            reason: self.reason,
            notes: self.notes,
        }
    }

    fn help(&self) -> &'static str {
        let sign = self
            .proof
            .first()
            .and_then(|(_, cited)| cited.clue.sign())
            .filter(|sign| sign.kind == self.kind);
        let of_signature = sign.and_then(|sign| Signature::named(&sign.name)).map(Signature::cure);
        self.help.or(of_signature).unwrap_or(self.kind.description().cure)
    }

    fn findings(&self, cast: &Processes<'a>, victims: &[usize]) -> Vec<LogFinding> {
        let mut findings = Vec::new();
        for (culprit, cited) in &self.proof {
            let actor = &cast.actors[*culprit];
            findings.push(finding(self.kind, Guilt::Cause, cast, *culprit, *cited));
            // The exception may only say that a call has failed.
            let first_error = actor.find(|fact| (*fact == Fact::FirstError).then_some(()));
            if let (FaultKind::PythonException, Some((_, cited))) = (self.kind, first_error) {
                findings.push(finding(self.kind, Guilt::Cause, cast, *culprit, cited));
            }
        }
        for victim in victims {
            let actor = &cast.actors[*victim];
            let stop =
                || actor.find(|fact| (*fact == Fact::Stopped).then_some(FaultKind::PeerLost));
            let error =
                || actor.find(|fact| (*fact == Fact::FirstError).then_some(FaultKind::Undecided));
            let end = || actor.first_failure().map(|(_, cited)| (FaultKind::Undecided, cited));
            let told = actor
                .plea
                .map(|plea| (plea.sign.kind, plea.cited))
                .or_else(stop)
                .or_else(error)
                .or_else(end);
            findings.extend(
                told.map(|(kind, cited)| finding(kind, Guilt::Victim, cast, *victim, cited)),
            );
        }
        if findings.is_empty() && self.kind == FaultKind::Undecided {
            for (index, actor) in cast.actors.iter().enumerate() {
                let orphan = actor.find(|fact| {
                    matches!(fact, Fact::Sign(sign) if sign.voice == Specificity::Aftermath)
                        .then_some(())
                });
                findings.extend(orphan.map(|(_, cited)| {
                    finding(FaultKind::PeerLost, Guilt::Victim, cast, index, cited)
                }));
            }
        }
        findings
    }
}

fn finding(
    kind: FaultKind,
    blame: Guilt,
    cast: &Processes,
    about: usize,
    Cited { log, clue }: Cited,
) -> LogFinding {
    // The line that names a fault is often below the traceback's last.
    let own = cast.actors[about].clues.iter().filter(|cited| std::ptr::eq(cited.log, log));
    let others = own.filter_map(|cited| cited.clue.sign()).filter(|sign| !sign.is_outlived);
    let frame = clue
        .sign()
        .and_then(|sign| [sign].into_iter().chain(others).find_map(|sign| sign.frame.clone()));
    let frame = if let Fact::HeldUp { frame, .. } = &clue.fact { frame.clone() } else { frame };
    let (rank, instance) = (cast.actors[about].rank, cast.actors[about].instance());
    LogFinding {
        kind,
        blame,
        rank,
        instance,
        path: log.label(),
        line: clue.line,
        text: clue.text.clone(),
        frame,
    }
}

/// One way along which the waits lead to a culprit, as long as fits a line.
fn chain(cast: &Processes, culprits: &HashSet<usize>) -> Vec<usize> {
    let mut waiters = HashMap::<usize, usize>::default();
    for (by, charge) in waits(cast).into_iter().filter(|(by, _)| !culprits.contains(by)) {
        let waiter = waiters.entry(charge.of).or_insert(by);
        *waiter = by.min(*waiter);
    }
    let Some(end) = culprits.iter().copied().filter(|culprit| waiters.contains_key(culprit)).min()
    else {
        return Vec::new();
    };
    let backwards = std::iter::successors(Some(end), |awaited| waiters.get(awaited).copied());
    let mut chain: Vec<usize> = backwards.take(LONGEST_CHAIN).collect();
    chain.reverse();
    chain
}
