//! Which servers are tested together, and who is to blame. Both follow from the results so far,
//! with no I/O. A server is its position in the cluster.

use std::collections::{BTreeSet, HashSet};

/// A server is blamed once it has failed this often beside servers that work. One failure may come
/// from the path between two healthy servers.
const FAILURES_TO_BLAME: usize = 2;
/// A group that cannot start proves nothing, so a suspect is given up after this many partners.
const MOST_PARTNERS: usize = 3;
/// Enough rounds to try every pair among four suspects. Each round may cost its whole time limit.
const MOST_SUSPECT_ROUNDS: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Passed,
    Failed,
    /// The job was refused, or a server was lost.
    NotRun,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Alone,
    /// With an odd number of servers, the last group has three.
    Pairs,
    /// Each suspect beside a server that has passed in a group.
    BesideProven,
    /// Suspects beside each other. Two that pass are healthy, and only cut off from the rest.
    AmongSuspects,
    /// All servers that have passed in a group.
    Together,
}

/// Groups that share no server, and so can run side by side. Each group is sorted.
pub(super) struct Round {
    pub stage: Stage,
    pub groups: Vec<Vec<usize>>,
}

/// A round that has run, with an outcome for each of its groups.
pub(super) struct FinishedRound {
    pub round: Round,
    pub outcomes: Vec<Outcome>,
}

/// What the rounds say of the servers that have passed alone.
#[derive(Debug, Default)]
pub(super) struct Verdict {
    /// The servers that have passed in a group.
    pub proven: Vec<usize>,
    /// The servers that fail beside servers which work together.
    pub blamed: Vec<usize>,
    /// The servers that have passed in no group, though the fault may not be theirs.
    pub undecided: Vec<usize>,
}

/// The next round for a cluster of `servers`, or `None` if all has been tried.
pub(super) fn next_round(servers: usize, history: &[FinishedRound]) -> Option<Round> {
    if history.is_empty() {
        let groups = (0..servers).map(|server| vec![server]).collect();
        return Some(Round { stage: Stage::Alone, groups });
    }
    let known = Knowledge::of(history);
    let stages = [Stage::Pairs, Stage::BesideProven, Stage::AmongSuspects, Stage::Together];
    let mut rounds = stages.into_iter().map(|stage| Round { stage, groups: known.groups(stage) });
    rounds.find(|round| !round.groups.is_empty())
}

pub(super) fn verdict(history: &[FinishedRound]) -> Verdict {
    let known = Knowledge::of(history);
    let proven = Vec::from_iter(known.proven.iter().copied());
    // If the proven servers fail together, the network is divided. A suspect may then have met only
    // partners on the other side.
    let is_network_whole = known.shared.contains(&(&proven, Outcome::Passed));
    let (blamed, undecided) = known.suspects.iter().partition(|suspect| {
        is_network_whole && known.beside_proven(**suspect).failures >= FAILURES_TO_BLAME
    });
    Verdict { proven, blamed, undecided }
}

struct Knowledge<'a> {
    history: &'a [FinishedRound],
    /// The groups of several servers that have run.
    shared: Vec<(&'a [usize], Outcome)>,
    tried: HashSet<&'a [usize]>,
    proven: BTreeSet<usize>,
    /// The servers that have passed alone, and in no group.
    suspects: Vec<usize>,
}

/// How a suspect has done in groups whose other servers are all proven.
#[derive(Default)]
struct Record {
    tries: usize,
    /// The failed groups that share no partner, since one bad path could fail two that do.
    failures: usize,
}

impl<'a> Knowledge<'a> {
    fn of(history: &'a [FinishedRound]) -> Self {
        let mut shared = Vec::new();
        let mut proven = BTreeSet::new();
        let mut suspects = Vec::new();
        for FinishedRound { round, outcomes } in history {
            for (group, &outcome) in round.groups.iter().zip(outcomes) {
                if group.len() > 1 {
                    shared.push((group.as_slice(), outcome));
                }
                match (outcome, &group[..]) {
                    (Outcome::Passed, [server]) => suspects.push(*server),
                    (Outcome::Passed, servers) => proven.extend(servers),
                    _ => {}
                }
            }
        }
        suspects.retain(|server| !proven.contains(server));
        let tried = shared.iter().map(|(group, _)| *group).collect();
        Self { history, shared, tried, proven, suspects }
    }

    /// The groups that `stage` still has to run.
    fn groups(&self, stage: Stage) -> Vec<Vec<usize>> {
        let runs = self.history.iter().filter(|finished| finished.round.stage == stage).count();
        match stage {
            Stage::Pairs if runs == 0 => self.first_pairs(),
            Stage::BesideProven => self.pairs_with_proven(),
            Stage::AmongSuspects if runs < MOST_SUSPECT_ROUNDS => self.pairs_of_suspects(),
            Stage::Together => self.all_proven().into_iter().collect(),
            Stage::Alone | Stage::Pairs | Stage::AmongSuspects => Vec::new(),
        }
    }

    fn first_pairs(&self) -> Vec<Vec<usize>> {
        let pairs = self.suspects.chunks_exact(2);
        let odd_server = pairs.remainder();
        let mut groups: Vec<Vec<usize>> = pairs.map(<[usize]>::to_vec).collect();
        if let Some(last) = groups.last_mut() {
            last.extend(odd_server);
        }
        groups
    }

    fn pairs_with_proven(&self) -> Vec<Vec<usize>> {
        let mut partners = Vec::from_iter(self.proven.iter().copied());
        let mut groups = Vec::new();
        for &suspect in &self.suspects {
            let Record { tries, failures } = self.beside_proven(suspect);
            if failures < FAILURES_TO_BLAME && tries < MOST_PARTNERS {
                groups.extend(self.take_new_partner(suspect, &mut partners));
            }
        }
        groups
    }

    fn pairs_of_suspects(&self) -> Vec<Vec<usize>> {
        let mut unpaired = self.suspects.clone();
        let mut groups = Vec::new();
        while !unpaired.is_empty() {
            let suspect = unpaired.remove(0);
            groups.extend(self.take_new_partner(suspect, &mut unpaired));
        }
        groups
    }

    /// Takes the first of `partners` that `server` has not been paired with, and returns the pair.
    fn take_new_partner(&self, server: usize, partners: &mut Vec<usize>) -> Option<Vec<usize>> {
        let pair = |partner: usize| vec![server.min(partner), server.max(partner)];
        let position = partners.iter().position(|other| !self.tried.contains(&pair(*other)[..]))?;
        Some(pair(partners.remove(position)))
    }

    fn all_proven(&self) -> Option<Vec<usize>> {
        let group = Vec::from_iter(self.proven.iter().copied());
        (!group.is_empty() && !self.tried.contains(&group[..])).then_some(group)
    }

    fn beside_proven(&self, suspect: usize) -> Record {
        let mut record = Record::default();
        let mut failed_with: BTreeSet<usize> = BTreeSet::new();
        // The group of three ran first. It comes last here, so that it hides no pair.
        for (group, outcome) in self.shared.iter().rev() {
            let partners = group.iter().filter(|server| **server != suspect);
            if !group.contains(&suspect) || !partners.clone().all(|own| self.proven.contains(own)) {
                continue;
            }
            record.tries += 1;
            if *outcome == Outcome::Failed && !partners.clone().any(|own| failed_with.contains(own))
            {
                record.failures += 1;
                failed_with.extend(partners);
            }
        }
        record
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use itertools::Itertools;

    use super::*;

    const SIZES: [usize; 12] = [1, 2, 3, 4, 5, 6, 7, 8, 16, 33, 100, 1000];

    /// Runs all rounds against an oracle that knows the outcome of any group.
    fn run(servers: usize, oracle: impl Fn(&[usize]) -> Outcome) -> Vec<FinishedRound> {
        let mut history = Vec::new();
        while let Some(round) = next_round(servers, &history) {
            assert!(round.groups.iter().flatten().all_unique(), "{:?}", round.groups);
            assert!(history.len() < 20, "the rounds do not end for {servers} servers");
            let outcomes = round.groups.iter().map(|group| oracle(group)).collect();
            history.push(FinishedRound { round, outcomes });
        }
        history
    }

    fn fails_if(has_fault: bool) -> Outcome {
        if has_fault { Outcome::Failed } else { Outcome::Passed }
    }

    fn has_any(group: &[usize], servers: &[usize]) -> bool {
        group.iter().any(|server| servers.contains(server))
    }

    /// Calls `check` with many seeded generators, for each size from `least` on.
    fn for_all_sizes(least: usize, check: impl Fn(usize, &mut Rng)) {
        for servers in SIZES.into_iter().filter(|servers| *servers >= least) {
            for seed in 0..(2000 / servers).clamp(4, 100) {
                check(servers, &mut Rng::with_seed(seed as u64));
            }
        }
    }

    fn choose(rng: &mut Rng, servers: usize, amount: usize) -> Vec<usize> {
        let mut chosen = rng.choose_multiple(0..servers, amount);
        chosen.sort_unstable();
        chosen
    }

    #[test]
    fn a_healthy_cluster_takes_three_rounds_and_ends_with_all_servers() {
        for servers in (1..=64).chain([999, 1000]) {
            let history = run(servers, |_| Outcome::Passed);
            // Up to three servers, an earlier round has had them all.
            let expected = if servers > 3 { 3 } else { servers.min(2) };
            assert_eq!(history.len(), expected, "{servers}");
            assert_eq!(history[expected - 1].round.groups, [Vec::from_iter(0..servers)]);
            let Verdict { blamed, .. } = verdict(&history);
            assert_eq!(blamed, [0; 0]);
        }
    }

    #[test]
    fn a_server_that_fails_alone_is_left_out_and_costs_no_round() {
        for_all_sizes(4, |servers, rng| {
            let broken = choose(rng, servers, 2);
            let history = run(servers, |group| fails_if(has_any(group, &broken)));
            assert!(history.len() <= 3);
            let Verdict { proven, blamed, undecided } = verdict(&history);
            assert_eq!(proven.len(), servers - 2);
            assert!(blamed.is_empty() && undecided.is_empty());
        });
    }

    #[test]
    fn one_bad_port_is_placed_among_three_servers_or_more() {
        for_all_sizes(3, |servers, rng| {
            let bad = choose(rng, servers, 1);
            let history = run(servers, |group| fails_if(group.len() > 1 && has_any(group, &bad)));
            assert_eq!(verdict(&history).blamed, bad, "{servers}");
            assert!(history.len() <= if servers > 5 { 4 } else { 5 }, "{servers}");
        });
    }

    #[test]
    fn two_servers_that_fail_together_are_both_undecided() {
        let verdict = verdict(&run(2, |group| fails_if(group.len() > 1)));
        assert!(verdict.blamed.is_empty());
        assert_eq!(verdict.undecided, [0, 1]);
    }

    #[test]
    fn three_bad_ports_are_placed() {
        for_all_sizes(8, |servers, rng| {
            let bad = choose(rng, servers, 3);
            let history = run(servers, |group| fails_if(group.len() > 1 && has_any(group, &bad)));
            assert_eq!(verdict(&history).blamed, bad, "{servers}");
        });
    }

    #[test]
    fn a_cut_network_is_seen_and_no_server_is_blamed() {
        for_all_sizes(4, |servers, rng| {
            let size = rng.usize(2..=servers / 2);
            let side = if rng.bool() { choose(rng, servers, size) } else { (0..size).collect() };
            let history = run(servers, |group| {
                fails_if(!group.iter().map(|server| side.contains(server)).all_equal())
            });
            assert_eq!(verdict(&history).blamed, [0; 0], "{servers}: {side:?}");
            assert_eq!(history.last().unwrap().outcomes, [Outcome::Failed]);
        });
    }

    #[test]
    fn no_mix_of_faults_gets_a_healthy_server_blamed() {
        for_all_sizes(2, |servers, rng| {
            let [broken, bad_ports, busy] = [(); 3].map(|()| {
                let amount = rng.usize(0..=(servers / 3).min(40));
                choose(rng, servers, amount)
            });
            let bad_path = choose(rng, servers, 2);
            let history = run(servers, |group| {
                if group.len() == 1 {
                    fails_if(has_any(group, &broken))
                } else if has_any(group, &busy) {
                    Outcome::NotRun
                } else {
                    let has_path = bad_path.iter().all(|end| group.contains(end));
                    fails_if(has_path || has_any(group, &bad_ports))
                }
            });
            let Verdict { proven, blamed, .. } = verdict(&history);
            assert!(blamed.iter().all(|server| bad_ports.contains(server)), "{servers}");
            assert!(!has_any(&proven, &bad_ports) && !has_any(&proven, &broken));
        });
    }
}
