//! One question to each of many servers, with a deadline on every silence.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::connection::ConnectionEvent;
use super::connections::Connections;
use super::error::LinkError;
use super::logs::LogPiece;
use super::questions::{LONG_WAIT_TIMEOUT, Question};
use super::session::{Reply, Request};
use super::ssh::Ssh;
use crate::sys::wait_for;

const TICK: Duration = Duration::from_secs(1);

/// How many of the servers have answered.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the command line shows it"))]
pub(crate) struct Progress {
    pub done: usize,
    pub total: usize,
}

/// What comes from a server that has been asked.
pub(crate) enum Response<A> {
    /// A piece of a log. Only a [`LogQuery`](super::LogQuery) gets pieces, before its answer.
    Piece(LogPiece),
    /// Nothing more comes from this server.
    Answer(Result<A, LinkError>),
}

/// Questions that are under way. A connection stays open after its answer, until the agent ends or
/// the inquiry is dropped.
pub(crate) struct Inquiry<Q: Question> {
    connections: Connections,
    unanswered: BTreeMap<usize, OpenQuestion>,
    received: VecDeque<(usize, Response<Q::Answer>)>,
}

struct OpenQuestion {
    request: Request,
    timeout: Duration,
    /// When the agent last sent anything. `None` until it has greeted, for which the connection has
    /// its own deadline.
    heard: Option<Instant>,
}

impl<Q: Question> Inquiry<Q> {
    /// Takes each host with its question. A response names its question by position.
    pub fn new<'h>(ssh: &Ssh, questions: impl IntoIterator<Item = (&'h str, Q)>) -> Self {
        let mut inquiry = Self {
            connections: Connections::new(ssh.clone(), LONG_WAIT_TIMEOUT),
            unanswered: BTreeMap::new(),
            received: VecDeque::new(),
        };
        for (index, (host, question)) in questions.into_iter().enumerate() {
            inquiry.ask(index, host, question);
        }
        inquiry
    }

    /// Asks over a new connection. An earlier question at that position must have had its answer.
    pub fn ask(&mut self, index: usize, host: &str, question: Q) {
        self.connections.connect(index, host);
        let timeout = question.timeout();
        let request = Request::Ask(Box::new(question.into()));
        self.unanswered.insert(index, OpenQuestion { request, timeout, heard: None });
    }

    pub fn is_over(&self) -> bool {
        self.unanswered.is_empty() && self.received.is_empty()
    }

    /// The next response, unless none comes for a second.
    pub fn next(&mut self) -> Option<(usize, Response<Q::Answer>)> {
        self.receive();
        if self.received.is_empty() {
            let pause = self.connections.pause().map_or(TICK, |pause| pause.min(TICK));
            wait_for(&self.connections.sources(), Some(pause));
            self.receive();
        }
        self.received.pop_front()
    }

    /// Lets a server send one more piece of a log.
    pub fn ask_for_more(&mut self, index: usize) {
        self.connections.send(index, &Request::More);
    }

    /// Waits for all answers, and returns them in the order of the questions.
    pub fn answers(
        &mut self,
        on_progress: &mut dyn FnMut(Progress),
    ) -> Vec<Result<Q::Answer, LinkError>> {
        let total = self.unanswered.len();
        let mut answers = BTreeMap::new();
        loop {
            on_progress(Progress { done: answers.len(), total });
            if self.is_over() {
                return answers.into_values().collect();
            }
            if let Some((index, Response::Answer(answer))) = self.next() {
                answers.insert(index, answer);
            }
        }
    }

    fn receive(&mut self) {
        for (index, event) in self.connections.poll() {
            self.take(index, event);
        }
        let overdue: Vec<(usize, Duration)> = self
            .unanswered
            .iter()
            .filter(|(_, open)| open.heard.is_some_and(|heard| heard.elapsed() > open.timeout))
            .map(|(index, open)| (*index, open.timeout))
            .collect();
        for (index, timeout) in overdue {
            self.connections.disconnect(index);
            self.record_answer(index, Err(LinkError::Silent { timeout }));
        }
    }

    fn take(&mut self, index: usize, event: ConnectionEvent) {
        let Some(question) = self.unanswered.get_mut(&index) else { return };
        question.heard = Some(Instant::now());
        let answer = match event {
            ConnectionEvent::Greeted => return self.connections.send(index, &question.request),
            ConnectionEvent::Reply(Reply::Pulse) => return,
            ConnectionEvent::Reply(Reply::Log(piece)) => {
                return self.received.push_back((index, Response::Piece(piece)));
            }
            ConnectionEvent::Reply(Reply::Answer(json)) => {
                serde_json::from_value(json).map_err(|_| LinkError::StrangeReply)
            }
            ConnectionEvent::Reply(_) => Err(LinkError::StrangeReply),
            ConnectionEvent::Closed(error) => Err(error),
        };
        self.record_answer(index, answer);
    }

    fn record_answer(&mut self, index: usize, answer: Result<Q::Answer, LinkError>) {
        self.unanswered.remove(&index);
        self.received.push_back((index, Response::Answer(answer)));
    }
}

/// Puts a question to each host, all at once. The answers are in the order of the questions.
pub(crate) fn ask_all<'h, Q: Question>(
    ssh: &Ssh,
    questions: impl IntoIterator<Item = (&'h str, Q)>,
    on_progress: &mut dyn FnMut(Progress),
) -> Vec<Result<Q::Answer, LinkError>> {
    Inquiry::new(ssh, questions).answers(on_progress)
}

/// Puts a question to one host.
pub(crate) fn ask<Q: Question>(ssh: &Ssh, host: &str, question: Q) -> Result<Q::Answer, LinkError> {
    ask_all(ssh, [(host, question)], &mut drop).pop().unwrap_or(Err(LinkError::StrangeReply))
}
