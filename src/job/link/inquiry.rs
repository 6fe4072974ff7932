//! One question to each of many servers, with a deadline on every silence.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::connection::News;
use super::error::LinkError;
use super::fleet::Fleet;
use super::protocol::{Greeting, Reply, Request};
use super::ssh::Ssh;
use crate::launch::wait_for;

const QUICK: Duration = Duration::from_secs(15);
/// For an answer that takes as long as the job, through a network that may falter.
const STEADY: Duration = Duration::from_secs(90);
/// For the driver's tools, and for an older release, which says nothing while it stops a job.
const SLOW: Duration = Duration::from_secs(600);
const TICK: Duration = Duration::from_secs(1);

/// How many of the servers have answered.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the command line shows it"))]
pub(crate) struct Progress {
    pub done: usize,
    pub total: usize,
}

pub(crate) struct Inquiry {
    fleet: Fleet,
    open: BTreeMap<usize, Question>,
    received: VecDeque<(usize, Result<Reply, LinkError>)>,
}

struct Question {
    request: Request,
    patience: Duration,
    /// `None` until the agent has greeted, for which the connection has a deadline of its own.
    heard: Option<Instant>,
}

impl Inquiry {
    /// Each question is known by its position.
    pub fn new(ssh: &Ssh, questions: Vec<(&str, Request)>) -> Self {
        let mut fleet = Fleet::new(ssh.clone(), STEADY);
        let mut open = BTreeMap::new();
        for (index, (host, request)) in questions.into_iter().enumerate() {
            fleet.connect(index, host);
            open.insert(index, Question { request, patience: QUICK, heard: None });
        }
        Self { fleet, open, received: VecDeque::new() }
    }

    pub fn is_over(&self) -> bool {
        self.open.is_empty() && self.received.is_empty()
    }

    /// The next reply, unless none comes for a second. Any but `Log` is its question's last.
    pub fn next(&mut self) -> Option<(usize, Result<Reply, LinkError>)> {
        self.collect();
        if self.received.is_empty() {
            let pause = self.fleet.pause().map_or(TICK, |pause| pause.min(TICK));
            wait_for(&self.fleet.sources(), Some(pause));
            self.collect();
        }
        self.received.pop_front()
    }

    pub fn ask_for_more(&mut self, index: usize) {
        self.fleet.send(index, &Request::More);
    }

    fn collect(&mut self) {
        for (index, news) in self.fleet.poll() {
            let Some(question) = self.open.get_mut(&index) else { continue };
            question.heard = Some(Instant::now());
            match news {
                News::Greeted(greeting) => match patience(&question.request, &greeting) {
                    Ok(patience) => {
                        question.patience = patience;
                        self.fleet.send(index, &question.request);
                    }
                    Err(error) => self.settle(index, Err(error)),
                },
                News::Reply(Reply::Pulse) => {}
                News::Reply(piece @ Reply::Log(_)) => self.received.push_back((index, Ok(piece))),
                // It listens for as long as the line is open.
                News::Reply(listening @ Reply::Listening(_)) => {
                    self.open.remove(&index);
                    self.received.push_back((index, Ok(listening)));
                }
                News::Reply(Reply::Refused { message, .. }) => {
                    self.settle(index, Err(LinkError::Refused { message }))
                }
                News::Reply(reply) => self.settle(index, Ok(reply)),
                News::Closed(error) => self.settle(index, Err(error)),
            }
        }
        let overdue = self.open.iter().filter(|(_, question)| question.is_overdue());
        let overdue: Vec<_> =
            overdue.map(|(index, question)| (*index, question.patience)).collect();
        for (index, patience) in overdue {
            self.settle(index, Err(LinkError::Silent { patience }));
        }
    }

    fn settle(&mut self, index: usize, answer: Result<Reply, LinkError>) {
        self.open.remove(&index);
        self.fleet.disconnect(index);
        self.received.push_back((index, answer));
    }
}

impl Question {
    fn is_overdue(&self) -> bool {
        self.heard.is_some_and(|heard| heard.elapsed() > self.patience)
    }
}

fn patience(request: &Request, greeting: &Greeting) -> Result<Duration, LinkError> {
    let is_current = greeting.check_for_jobs();
    match request {
        Request::Survey { .. } => Ok(SLOW),
        Request::Sketch { .. } | Request::Consult(_) => is_current.map(|()| SLOW),
        Request::Census { spec, .. } => {
            is_current.map(|()| SLOW.saturating_add(spec.wait.unwrap_or_default()))
        }
        Request::Status => Ok(QUICK),
        Request::Stop(_) => Ok(if is_current.is_ok() { QUICK } else { SLOW }),
        Request::Await { should_stop: false, .. } | Request::Scan(_) => is_current.map(|()| STEADY),
        _ => is_current.map(|()| QUICK),
    }
}

/// Puts one request to each host. `pick` takes the wanted kind of reply apart.
pub(crate) fn ask_all<T>(
    ssh: &Ssh,
    hosts: &[String],
    request: impl Fn(usize) -> Request,
    pick: fn(Reply) -> Option<T>,
    on_progress: &mut dyn FnMut(Progress),
) -> Vec<Result<T, LinkError>> {
    let questions = hosts.iter().enumerate().map(|(index, host)| (host.as_str(), request(index)));
    let mut inquiry = Inquiry::new(ssh, questions.collect());
    let mut answers = BTreeMap::new();
    loop {
        on_progress(Progress { done: answers.len(), total: hosts.len() });
        if inquiry.is_over() {
            return answers.into_values().collect();
        }
        if let Some((index, answer)) = inquiry.next() {
            answers
                .insert(index, answer.and_then(|reply| pick(reply).ok_or(LinkError::StrangeReply)));
        }
    }
}
