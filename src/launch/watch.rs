//! Watches a running attempt for progress, and reads its ranks' stacks on demand.

use std::fmt::Write as _;
use std::fs::File;
use std::io::Write as _;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use super::error::FileTask;
use super::logs;
use super::progress::{Activity, ProgressConfig, ProgressWatch};
use super::stacks::{Measurement, ProcessTree, Sampler, Target};
use crate::event::{EventKind, Participant, Sample, ServerReport};
use crate::plan::{Plan, Process};
use crate::sys::children;
use crate::table::RankId;

/// A process that has been started.
pub(super) struct Watched<'s> {
    pub process: &'s Process,
    pub log: &'s File,
    /// `None` unless the process runs.
    pub pid: Option<u32>,
}

pub(super) struct Watch {
    progress: Option<ProgressWatch>,
    usage: Arc<Measurement>,
    /// The read of the stacks that the coordinator has ordered.
    dump: Option<Sampler>,
}

impl Watch {
    pub fn new(config: Option<ProgressConfig>) -> Self {
        Self {
            progress: config.map(ProgressWatch::new),
            usage: Arc::new(Measurement::of(&[])),
            dump: None,
        }
    }

    /// Returns the events to report, and how long until the next call.
    pub fn advance(&mut self, plan: &Plan, watched: &[Watched]) -> (Vec<EventKind>, Duration) {
        let mut events = Vec::new();
        let mut pause = Duration::MAX;
        let dumped = self.dump.as_mut().map(Sampler::poll);
        let is_due = self.progress.as_ref().is_some_and(|progress| progress.pause().is_zero());
        // The coordinator must know of any output before it has the stacks.
        if is_due || matches!(dumped, Some(Ok(_))) {
            events.extend(self.check_progress(watched));
        }
        match dumped {
            Some(Ok(samples)) => {
                self.dump = None;
                save_stacks(plan, &format!("stacks_server_{}.txt", plan.server_index), &samples);
                events.push(EventKind::Report(ServerReport::Stacks { samples }));
            }
            Some(Err(rest)) => pause = rest,
            None => {}
        }
        (events, self.progress.as_ref().map_or(pause, |progress| progress.pause().min(pause)))
    }

    pub fn begin_dump(&mut self, plan: &Plan, watched: &[Watched]) {
        let trees = process_trees(watched);
        let earlier = std::mem::replace(&mut self.usage, Arc::new(Measurement::of(&trees)));
        let mut targets = Vec::new();
        for (entry, tree) in watched.iter().zip(trees) {
            if entry.process.is_watched()
                && let Some(target) = self.target(plan, entry, tree)
            {
                let usage = Some([Arc::clone(&earlier), Arc::clone(&self.usage)]);
                targets.push(Target { usage, ..target });
            }
        }
        self.dump = Some(Sampler::start(targets));
    }

    /// Starts reading the stacks for `ranktable stacks`.
    pub fn sample(&self, plan: &Plan, watched: &[Watched]) -> Sampler {
        let entries = watched.iter().zip(process_trees(watched));
        Sampler::start(entries.filter_map(|(entry, tree)| self.target(plan, entry, tree)).collect())
    }

    /// `None` unless the process is a running rank.
    fn target(&self, plan: &Plan, entry: &Watched, tree: ProcessTree) -> Option<Target> {
        let process = entry.process;
        // A wrapper with no workers stands for its first worker. Its own rank counts servers, and
        // may be that of a worker elsewhere.
        let rank =
            if process.is_wrapper { RankId(process.first_worker_rank) } else { process.rank? };
        let who = Participant {
            rank: Some(rank),
            server: Some(plan.server_id.clone()),
            device: process.physical_device_ids.iter().copied().exactly_one().ok(),
            pid: Some(entry.pid?),
            instance: process.instance.clone(),
            left_early: false,
        };
        let status_files =
            self.progress.as_ref().and_then(|progress| progress.status_files(process));
        Some(Target { who, process: process.clone(), tree, status_files, usage: None })
    }

    fn check_progress(&mut self, watched: &[Watched]) -> Option<EventKind> {
        let counted = watched.iter().filter(|entry| entry.process.is_watched());
        let logs: Vec<_> = counted.map(|entry| (entry.process, entry.log)).collect();
        let Activity { quiet_for, has_begun } = self.progress.as_mut()?.check(&logs)?;
        if quiet_for.is_some() {
            self.usage = Arc::new(Measurement::of(&process_trees(watched)));
        }
        Some(EventKind::Report(ServerReport::Progress { quiet_for, has_begun }))
    }
}

fn process_trees(watched: &[Watched]) -> Vec<ProcessTree> {
    let descendants = children::descendants();
    let processes = descendants.iter().map(|own| (children::number(own.pid), own.parent()));
    let trees = watched.iter().map(|entry| Some(ProcessTree::new(entry.pid?, processes.clone())));
    trees.map(Option::unwrap_or_default).collect()
}

/// Writes the stacks beside the logs. A failure here must not hold up the job, and is ignored.
pub(super) fn save_stacks(plan: &Plan, name: &str, samples: &[Sample]) {
    let Some(log) = plan.processes.last().map(|process| &process.log).filter(|log| log.is_file())
    else {
        return;
    };
    let mut text = String::new();
    for Sample { who, state, unread, frames, .. } in samples {
        let _ = writeln!(text, "{who}: {state}");
        if let Some(why) = unread {
            let _ = writeln!(text, "    {why}");
        }
        text.extend(frames.iter().map(|frame| format!("    {frame}\n")));
    }
    let path = log.with_file_name(name);
    if let Ok(mut file) = logs::open_anew(&path, FileTask::OpenLog) {
        let _ = file.write_all(text.as_bytes());
    }
}
