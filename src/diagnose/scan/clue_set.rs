//! The clues of one log, kept within bounds however often a line repeats.

use std::mem::{Discriminant, discriminant};

use foldhash::HashMap;

use crate::event::{Clue, Fact, FaultKind, Peer, PeerFault, Specificity, Subject};

const MOST_CLUES: usize = 50_000;
/// The limit for each process. Only the first reports matter: as a job ends, every rank is lost.
const MOST_HEARTBEATS: usize = 32;
const MOST_TOPICS: usize = 1024;

/// Clues of one process with the same topic are repeats.
#[derive(PartialEq, Eq, Hash)]
enum Topic {
    Sign(FaultKind, Specificity),
    Group(String),
    PeerReport(Peer, PeerFault),
    Other(Discriminant<Fact>),
}

#[derive(Default)]
struct SeenTopics {
    /// The topics seen so far. A sign that has repeated has the position of its latest clue.
    topics: HashMap<Topic, Option<usize>>,
    heartbeats: usize,
}

#[derive(Default)]
pub(super) struct ClueSet {
    pub clues: Vec<Clue>,
    /// What has been kept for each stream and subject.
    seen: HashMap<(usize, Subject), SeenTopics>,
}

impl ClueSet {
    /// Keeps the first clue of each topic, and for a sign also the latest. Returns the position of
    /// the clue, if it is kept.
    pub fn add(&mut self, stream: usize, clue: Clue) -> Option<usize> {
        let next = self.clues.len();
        let key = (stream, clue.subject);
        if next >= MOST_CLUES && !self.seen.contains_key(&key) {
            return None;
        }
        let seen = self.seen.entry(key).or_default();
        let is_sign = clue.sign().is_some();
        let topic = topic_of(&clue.fact);
        match seen.topics.get_mut(&topic) {
            Some(_) if !is_sign => return None,
            Some(Some(latest)) => {
                self.clues[*latest] = clue;
                return Some(*latest);
            }
            Some(latest) => *latest = Some(next),
            None => {
                let is_heartbeat =
                    matches!(topic, Topic::PeerReport(_, PeerFault::Lost | PeerFault::Stuck));
                seen.heartbeats += usize::from(is_heartbeat);
                let is_full = next >= MOST_CLUES
                    || seen.topics.len() >= MOST_TOPICS
                    || (is_heartbeat && seen.heartbeats > MOST_HEARTBEATS);
                if is_full && !is_sign {
                    return None;
                }
                seen.topics.insert(topic, None);
            }
        }
        self.clues.push(clue);
        Some(next)
    }
}

fn topic_of(fact: &Fact) -> Topic {
    match fact {
        Fact::Sign(sign) => Topic::Sign(sign.kind, sign.specificity),
        Fact::Member { group, .. } => Topic::Group(group.clone()),
        Fact::PeerReport { peer, fault } => Topic::PeerReport(peer.clone(), *fault),
        other => Topic::Other(discriminant(other)),
    }
}
