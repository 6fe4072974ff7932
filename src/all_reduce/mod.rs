//! `doctor --all-reduce`: a real all-reduce on groups of servers, round after round.
//!
//! `rounds` chooses the groups, `trial` runs each group as a job of `probe.py`, and `report` and
//! `speeds` turn the results into findings.

mod report;
mod rounds;
mod speeds;
mod trial;

use std::ffi::OsString;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use itertools::Itertools;

use self::rounds::{FinishedRound, Outcome, Round, Stage, next_round};
use self::trial::{Fault, SLOW_START_CURE, Trial};
use crate::event::{Refusal, Remark};
use crate::machines::ServerFinding;
use crate::remote::Progress;
use crate::spec::{JobSpec, Probe};
use crate::table::RankTable;
use crate::text::count;

/// Each job holds three descriptors here, and a process often may have only 1,024.
const MOST_JOBS_AT_ONCE: usize = 250;
/// How often progress is shown while no group ends.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(15);

/// The servers to test, and how.
pub(crate) struct Cluster<'a> {
    /// The settings of a launch on all servers. With no hosts, the one server is this machine.
    pub spec: JobSpec,
    pub probe: Probe,
    pub table: Option<&'a RankTable>,
    pub servers: Vec<ServerName>,
    pub python: OsString,
    pub round_limit: Duration,
}

/// A server, as `doctor`'s other findings name it.
pub(crate) struct ServerName {
    /// The position among the hosts, or in the table.
    pub index: usize,
    pub id: String,
}

/// What is reported while the rounds run.
pub(crate) enum News {
    Remark(Remark),
    /// How many groups of the round have ended.
    Progress(Progress),
}

pub(crate) struct Report {
    pub findings: Vec<ServerFinding>,
    /// Whether servers fail together, and none of them can be blamed.
    pub has_unplaced_fault: bool,
}

/// The result of one group in one round.
struct GroupResult {
    stage: Stage,
    group: Vec<usize>,
    trial: Trial,
}

enum WorkerMessage {
    Warning(String),
    Ended { position: usize, trial: Trial },
}

impl Cluster<'_> {
    pub fn test(&self, tell: &mut dyn FnMut(News)) -> Report {
        let mut history = Vec::new();
        let mut results: Vec<GroupResult> = Vec::new();
        while let Some(round) = next_round(self.servers.len(), &history) {
            let title = format!("all-reduce, round {}: {}", history.len() + 1, describe(&round));
            tell(News::Remark(Remark::Note(title)));
            let mut trials = self.run_round(&round, ports_after(&results), tell);
            if round.stage == Stage::Alone {
                fail_servers_without_npus(&mut trials);
                excuse_time_limits(&mut trials);
            }
            let outcomes = trials.iter().map(Trial::outcome).collect();
            for (group, trial) in round.groups.iter().zip(trials) {
                results.push(GroupResult { stage: round.stage, group: group.clone(), trial });
            }
            history.push(FinishedRound { round, outcomes });
        }
        report::of_results(&self.servers, &results, &rounds::verdict(&history))
    }

    /// Runs the round's groups side by side, and returns their results in order.
    fn run_round(&self, round: &Round, ports: Ports, tell: &mut dyn FnMut(News)) -> Vec<Trial> {
        let total = round.groups.len();
        let never_started = || Trial::NotRun(Refusal::new("this machine cannot start a thread"));
        let mut trials: Vec<Trial> = std::iter::repeat_with(never_started).take(total).collect();
        let next = &AtomicUsize::new(0);
        let (sender, messages) = mpsc::channel();
        std::thread::scope(|scope| {
            for sender in std::iter::repeat_n(sender, total.min(MOST_JOBS_AT_ONCE)) {
                let work = move || self.run_groups(round, ports, next, &sender);
                // The threads that did start take all the groups.
                let _ = std::thread::Builder::new().spawn_scoped(scope, work);
            }
            let mut done = 0;
            loop {
                match messages.recv_timeout(PROGRESS_INTERVAL) {
                    Ok(WorkerMessage::Warning(text)) => tell(News::Remark(Remark::Warning(text))),
                    Ok(WorkerMessage::Ended { position, trial }) => {
                        trials[position] = trial;
                        done += 1;
                    }
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
                tell(News::Progress(Progress { done, total }));
            }
        });
        trials
    }

    /// One thread's work: takes the next group until none is left.
    fn run_groups(
        &self,
        round: &Round,
        ports: Ports,
        next: &AtomicUsize,
        sender: &mpsc::Sender<WorkerMessage>,
    ) {
        let warn = |text| drop(sender.send(WorkerMessage::Warning(text)));
        loop {
            let position = next.fetch_add(1, Ordering::Relaxed);
            let Some(group) = round.groups.get(position) else { return };
            let port_offset = match ports {
                Ports::Shared => position.try_into().unwrap_or(u16::MAX),
                Ports::Separate => 0,
            };
            let trial = self.try_group(group, port_offset, &warn);
            let _ = sender.send(WorkerMessage::Ended { position, trial });
        }
    }
}

/// Whether groups that run side by side could take each other's master port.
#[derive(Clone, Copy)]
enum Ports {
    Shared,
    /// Every group uses a launch's own port, which may be the only one that a firewall lets in.
    Separate,
}

/// The first round tells whether ports are shared. In that round no firewall is in the way.
fn ports_after(results: &[GroupResult]) -> Ports {
    let alone = results.iter().filter(|result| result.stage == Stage::Alone);
    let mut spaces = alone.filter_map(|result| Some(result.trial.figures().first()?.port_space));
    if !results.is_empty() && spaces.all_unique() { Ports::Separate } else { Ports::Shared }
}

/// Among servers with NPUs, a server that has passed with gloo has proved nothing.
fn fail_servers_without_npus(trials: &mut [Trial]) {
    if !trials.iter().flat_map(Trial::figures).any(|figures| figures.has_npu) {
        return;
    }
    for trial in trials {
        if trial.figures().iter().any(|figures| !figures.has_npu) {
            let fault = Fault::new("this server has no NPU, but other servers have NPUs");
            *trial = Trial::Failed(fault.with_help("leave this server out, or mount its devices"));
        }
    }
}

/// If none of several servers has passed in time, the limit may be too short for any of them.
fn excuse_time_limits(trials: &mut [Trial]) {
    if trials.len() == 1 || trials.iter().any(|trial| trial.outcome() == Outcome::Passed) {
        return;
    }
    for trial in trials {
        if let Trial::Failed(Fault { is_at_time_limit: true, cause, .. }) = trial {
            *trial = Trial::NotRun(Refusal::new(cause).with_cure(SLOW_START_CURE));
        }
    }
}

fn describe(Round { stage, groups }: &Round) -> String {
    let servers = count(groups.iter().map(Vec::len).sum(), "server");
    match stage {
        Stage::Alone if groups.len() == 1 => "the devices of 1 server".to_owned(),
        Stage::Alone => format!("{servers}, each alone"),
        Stage::Pairs if groups.len() > 1 => format!("{servers} in pairs"),
        Stage::Pairs | Stage::Together => format!("{servers} together"),
        Stage::BesideProven => {
            format!("{}, each with a server that has passed", count(groups.len(), "suspect"))
        }
        Stage::AmongSuspects => format!("{} in new pairs", count(2 * groups.len(), "suspect")),
    }
}
