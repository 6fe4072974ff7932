//! The clues of one log, kept within bounds however often a line repeats.

use std::mem::{Discriminant, discriminant};

use foldhash::HashMap;

use crate::event::{Clue, Fact, FaultKind, Peer, PeerFault, Specificity, Subject, gist};

const MOST_CLUES: usize = 50_000;
/// The limit for each process. Only the first reports matter: as a job ends, every rank is lost.
const MOST_HEARTBEATS: usize = 32;
const MOST_REQUEST_LINES: usize = 3;
const MOST_NAMELESS: usize = 64;
const MOST_TOPICS: usize = 1024;

/// Clues of one process with the same topic are repeats.
#[derive(PartialEq, Eq, Hash)]
enum Topic {
    /// A fatal report does not give way to a later one that is not.
    Sign(FaultKind, Specificity, bool),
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
    nameless_signs: Vec<usize>,
    pub stop_request: Vec<Clue>,
}

impl ClueSet {
    /// Keeps the first clue of each topic, and for a sign also the latest. Returns the position of
    /// the clue, if it is kept.
    pub fn add(&mut self, stream: usize, mut clue: Clue) -> Option<usize> {
        self.note_repeat(&mut clue);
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
        if is_sign
            && clue.subject == Subject::default()
            && self.nameless_signs.len() < MOST_NAMELESS
        {
            self.nameless_signs.push(next);
        }
        self.clues.push(clue);
        Some(next)
    }

    /// Keeps the first few lines of the latest request to stop.
    pub fn add_stop_request(&mut self, clue: Clue, is_new: bool) {
        if is_new {
            self.stop_request.clear();
        }
        let is_known = self.stop_request.iter().any(|known| gist(&known.text) == gist(&clue.text));
        if !is_known && self.stop_request.len() < MOST_REQUEST_LINES {
            self.stop_request.push(clue);
        }
    }

    /// The positions of the signs that name no process, and whose message has come only once.
    pub fn single_nameless_signs(&self) -> Vec<usize> {
        let is_single = |clue: &Clue| clue.sign().is_some_and(|sign| !sign.is_repeated);
        let mut positions = self.nameless_signs.clone();
        positions.retain(|position| {
            let clue = &self.clues[*position];
            clue.subject == Subject::default() && is_single(clue)
        });
        positions
    }

    fn note_repeat(&mut self, clue: &mut Clue) {
        let Fact::Sign(sign) = &mut clue.fact else { return };
        if clue.subject != Subject::default() {
            return;
        }
        let own = gist(&clue.text);
        for position in &self.nameless_signs {
            let earlier = &mut self.clues[*position];
            if gist(&earlier.text) == own
                && earlier.subject == clue.subject
                && let Fact::Sign(earlier) = &mut earlier.fact
            {
                earlier.is_repeated = true;
                sign.is_repeated = true;
            }
        }
    }
}

fn topic_of(fact: &Fact) -> Topic {
    match fact {
        Fact::Sign(sign) => Topic::Sign(sign.kind, sign.specificity, sign.is_fatal),
        Fact::Member { group, .. } => Topic::Group(group.clone()),
        Fact::PeerReport { peer, fault } => Topic::PeerReport(peer.clone(), *fault),
        other => Topic::Other(discriminant(other)),
    }
}
