//! One job on all servers: none starts before all are checked, and the first failure anywhere stops
//! them all.

use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use libc::{SIGCHLD, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};

use super::fleet::{Fleet, News, Progress};
use super::link::Ssh;
use super::protocol::{Preparation, Reply, Request};
use crate::launch::{RESTART_PAUSE, Signals, signal_name};

const REFUSED: u8 = 125;
const TICK: Duration = Duration::from_millis(500);
/// After a second Ctrl-C, servers that do not answer are left to their lost connection.
const LAST_PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct JobOptions {
    pub preparation: Preparation,
    pub max_restarts: u32,
    pub is_detached: bool,
}

/// The index is a host's. The observer must not block.
pub(crate) enum Notice {
    Progress(Progress),
    Refusal(usize, String),
    Warning(usize, String),
    Started(usize, String),
    Output(String),
    /// Why the servers are being stopped.
    Stopping(String),
    /// The report of the attempt that failed, and the number of the next.
    Restarting(String, u32),
}

pub(crate) struct Verdict {
    pub status: u8,
    /// The one cause, unless all went well or the refusals have said it.
    pub report: Option<String>,
    can_restart: bool,
}

impl Verdict {
    fn of(status: u8, report: Option<String>) -> Self {
        Self { status, report, can_restart: false }
    }

    fn of_signal(signal: i32) -> Self {
        Self::of(
            128 + signal as u8,
            Some(format!("the job was ended by {} on all servers\n", signal_name(signal))),
        )
    }
}

struct Coordinator<'a, Observer> {
    fleet: Fleet,
    hosts: &'a [String],
    observer: Observer,
}

pub(crate) fn run_job(
    ssh: &Ssh,
    hosts: &[String],
    options: &JobOptions,
    observer: impl FnMut(Notice),
) -> std::io::Result<Verdict> {
    let signals = Signals::watch()?;
    // A suspended command sends no heartbeat, which the servers would take for a cut network.
    // SAFETY: ignoring a signal has no preconditions.
    unsafe { libc::signal(libc::SIGTSTP, libc::SIG_IGN) };
    let mut coordinator = Coordinator { fleet: Fleet::open(ssh, hosts), hosts, observer };
    let postbox = coordinator.fleet.postbox.clone();
    std::thread::spawn(move || {
        while signals
            .wait()
            .is_none_or(|signal| signal == SIGCHLD || postbox.send(News::Signal(signal)).is_ok())
        {
        }
    });
    if let Some(verdict) = coordinator.prepare(&options.preparation) {
        return Ok(verdict);
    }
    let mut attempt = 0;
    loop {
        let verdict = coordinator.run(attempt, options.is_detached);
        if !verdict.can_restart || attempt >= options.max_restarts {
            return Ok(verdict);
        }
        attempt += 1;
        (coordinator.observer)(Notice::Restarting(verdict.report.unwrap_or_default(), attempt));
        std::thread::sleep(RESTART_PAUSE);
    }
}

impl<Observer: FnMut(Notice)> Coordinator<'_, Observer> {
    fn next(&mut self) -> Option<News> {
        match self.fleet.inbox.recv_timeout(TICK) {
            Ok(News::Warning(index, warning)) => (self.observer)(Notice::Warning(index, warning)),
            Ok(News::Reply(_, Reply::Output(text))) => (self.observer)(Notice::Output(text)),
            Ok(news) => return Some(news),
            Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {}
        }
        None
    }

    /// Returns a verdict unless every server is ready. It hears them all out, so that one run shows
    /// every refusal.
    fn prepare(&mut self, preparation: &Preparation) -> Option<Verdict> {
        let total = self.hosts.len();
        (0..total).for_each(|index| {
            self.fleet.send(
                index,
                Request::Prepare(Box::new(Preparation { index, ..preparation.clone() })),
            )
        });
        let mut answers: Vec<Option<Result<(), (u8, String)>>> = vec![None; total];
        loop {
            let done = answers.iter().flatten().count();
            (self.observer)(Notice::Progress(Progress { done, total }));
            if done == total {
                break;
            }
            let (index, answer) = match self.next() {
                Some(News::Reply(index, Reply::Ready)) => (index, Ok(())),
                Some(News::Reply(index, Reply::Refused { status, message })) => {
                    (index, Err((status, message)))
                }
                Some(News::Closed(index, reason)) => (index, Err((REFUSED, reason))),
                Some(News::Signal(signal)) if !matches!(signal, SIGUSR1 | SIGUSR2) => {
                    return Some(Verdict::of_signal(signal));
                }
                _ => continue,
            };
            if !matches!(answers[index], Some(Err(_))) {
                answers[index] = Some(answer);
            }
        }
        let refusals = answers
            .into_iter()
            .enumerate()
            .filter_map(|(index, answer)| Some((index, answer?.err()?)));
        let mut verdict = None;
        for (index, (status, message)) in refusals {
            (self.observer)(Notice::Refusal(index, message));
            verdict.get_or_insert(Verdict::of(status, None));
        }
        verdict
    }

    fn tell_all(&self, signal: i32) {
        (0..self.hosts.len()).for_each(|index| self.fleet.send(index, Request::Signal(signal)));
    }

    fn run(&mut self, attempt: u32, is_detached: bool) -> Verdict {
        (0..self.hosts.len()).for_each(|index| self.fleet.send(index, Request::Go { attempt }));
        let mut is_over = vec![false; self.hosts.len()];
        let (mut culprit, mut verdict, mut deadline) = (None, None::<Verdict>, None::<Instant>);
        let (mut is_stopping, mut may_restart) = (false, true);
        while is_over.contains(&false) && deadline.is_none_or(|deadline| Instant::now() < deadline)
        {
            let (index, ending) = match self.next() {
                Some(News::Signal(signal @ (SIGUSR1 | SIGUSR2))) => {
                    self.tell_all(signal);
                    continue;
                }
                Some(News::Signal(signal)) => {
                    self.tell_all(signal);
                    deadline = deadline
                        .or((is_stopping && signal == SIGINT)
                            .then(|| Instant::now() + LAST_PATIENCE));
                    if !std::mem::replace(&mut is_stopping, true) {
                        verdict = Some(Verdict::of_signal(signal));
                        (self.observer)(Notice::Stopping(format!(
                            "the launcher got {}",
                            signal_name(signal)
                        )));
                    }
                    may_restart = false;
                    continue;
                }
                Some(News::Reply(index, Reply::Started(summary))) => {
                    is_over[index] |= is_detached;
                    (self.observer)(Notice::Started(index, summary));
                    continue;
                }
                Some(News::Reply(index, Reply::Failing)) => (index, None),
                Some(News::Reply(index, Reply::Finished(ending))) => {
                    ending.warnings.lines().for_each(|warning| {
                        (self.observer)(Notice::Warning(index, warning.to_owned()))
                    });
                    (
                        index,
                        Some(Verdict {
                            status: ending.status,
                            report: Some(ending.report),
                            can_restart: ending.is_failure,
                        }),
                    )
                }
                Some(News::Reply(index, Reply::Refused { status, message })) => {
                    (index, Some(self.lost(index, status, &message)))
                }
                Some(News::Closed(index, reason)) => {
                    may_restart = false;
                    if is_over[index] {
                        continue;
                    }
                    (
                        index,
                        Some(self.lost(
                            index,
                            REFUSED,
                            &format!("{reason}; that server stops its own ranks"),
                        )),
                    )
                }
                _ => continue,
            };
            is_over[index] |= ending.is_some();
            if ending.as_ref().is_none_or(|ending| ending.status != 0)
                && !std::mem::replace(&mut is_stopping, true)
            {
                culprit = Some(index);
                self.tell_all(SIGTERM);
                (self.observer)(Notice::Stopping(format!(
                    "the job failed on {}",
                    self.hosts[index]
                )));
            }
            verdict = verdict.or(ending.filter(|_| culprit == Some(index)));
        }
        let verdict = verdict.unwrap_or(Verdict::of(if is_stopping { REFUSED } else { 0 }, None));
        Verdict { can_restart: verdict.can_restart && may_restart, ..verdict }
    }

    fn lost(&self, index: usize, status: u8, reason: &str) -> Verdict {
        Verdict::of(status, Some(format!("error: {}: {reason}\n", self.hosts[index])))
    }
}
