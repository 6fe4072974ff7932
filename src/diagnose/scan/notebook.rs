//! The clues of one log, kept within bounds however often a line repeats.

use std::mem::{Discriminant, discriminant};

use foldhash::HashMap;

use crate::event::{Clue, Fact, FaultKind, Peer, PeerFault, Specificity, Subject};

const MOST_CLUES: usize = 50_000;
/// Of each process. The first are the ones that matter: as a job ends, all lose all.
const MOST_HEARTBEATS: usize = 32;
const MOST_OTHERS: usize = 1024;

#[derive(PartialEq, Eq, Hash)]
enum Topic {
    Sign(FaultKind, Specificity),
    Group(String),
    Accusation(Peer, PeerFault),
    Other(Discriminant<Fact>),
}

#[derive(Default)]
struct Page {
    /// The position of each topic's first clue, and for a sign that of its latest too.
    topics: HashMap<Topic, (usize, Option<usize>)>,
    heartbeats: usize,
}

#[derive(Default)]
pub(super) struct Notebook {
    pub clues: Vec<Clue>,
    /// By the stream that wrote them, and their subject.
    pages: HashMap<(usize, Subject), Page>,
}

impl Notebook {
    /// Returns the clue's position, if it is kept.
    pub fn note(&mut self, stream: usize, clue: Clue) -> Option<usize> {
        let next = self.clues.len();
        let key = (stream, clue.subject);
        if next >= MOST_CLUES && !self.pages.contains_key(&key) {
            return None;
        }
        let page = self.pages.entry(key).or_default();
        let is_sign = clue.sign().is_some();
        let topic = topic_of(&clue.fact);
        match page.topics.get_mut(&topic) {
            Some(_) if !is_sign => return None,
            Some((_, Some(latest))) => {
                self.clues[*latest] = clue;
                return Some(*latest);
            }
            Some((_, latest)) => *latest = Some(next),
            None => {
                let is_heartbeat =
                    matches!(topic, Topic::Accusation(_, PeerFault::Lost | PeerFault::Stuck));
                page.heartbeats += usize::from(is_heartbeat);
                let is_full = next >= MOST_CLUES
                    || page.topics.len() >= MOST_OTHERS
                    || (is_heartbeat && page.heartbeats > MOST_HEARTBEATS);
                if is_full && !is_sign {
                    return None;
                }
                page.topics.insert(topic, (next, None));
            }
        }
        self.clues.push(clue);
        Some(next)
    }
}

fn topic_of(fact: &Fact) -> Topic {
    match fact {
        Fact::Sign(sign) => Topic::Sign(sign.kind, sign.voice),
        Fact::Member { group, .. } => Topic::Group(group.clone()),
        Fact::Accuses { peer, charge } => Topic::Accusation(peer.clone(), *charge),
        other => Topic::Other(discriminant(other)),
    }
}
