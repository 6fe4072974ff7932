//! Watches a running attempt for progress, and reads its ranks' stacks on demand.

use std::fmt::Write as _;
use std::fs::File;
use std::io::Write as _;
use std::time::{Duration, Instant};

use super::error::FileTask;
use super::logs;
use super::progress::{Activity, ProgressConfig, ProgressWatch};
use super::stacks::{ProcessTree, Sampler, Usage};
use crate::event::{EventKind, Participant, Sample, ServerReport};
use crate::plan::{Plan, Process};
use crate::sys::children;

/// An idle rank uses less than one part in `IDLE_SHARE` of a core, and `IDLE_BYTES` a second.
const IDLE_SHARE: u32 = 50;
const IDLE_BYTES: f64 = 32e3;

/// A process that has been started.
pub(super) struct Watched<'s> {
    pub process: &'s Process,
    pub log: &'s File,
    /// `None` unless the process runs.
    pub pid: Option<u32>,
}

pub(super) struct Watch {
    progress: Option<ProgressWatch>,
    /// What each process had used at `measured_at`.
    usage: Vec<Usage>,
    measured_at: Instant,
    /// The read of the stacks that the coordinator has ordered.
    dump: Option<Sampler>,
}

impl Watch {
    pub fn new(config: Option<ProgressConfig>) -> Self {
        Self {
            progress: config.map(ProgressWatch::new),
            usage: Vec::new(),
            measured_at: Instant::now(),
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
                save(plan, &samples);
                events.push(EventKind::Report(ServerReport::Stacks { samples }));
            }
            Some(Err(rest)) => pause = rest,
            None => {}
        }
        (events, self.progress.as_ref().map_or(pause, |progress| progress.pause().min(pause)))
    }

    pub fn begin_dump(&mut self, plan: &Plan, watched: &[Watched]) {
        let trees = process_trees(watched);
        let window = self.measured_at.elapsed();
        let earlier = self.measure(&trees);
        let mut ranks = Vec::new();
        for (position, (entry, tree)) in watched.iter().zip(trees).enumerate() {
            if entry.process.is_watched()
                && let Some(sample) = self.blank_sample(plan, entry)
            {
                let before = earlier.get(position).copied().unwrap_or_default();
                let is_busy = is_busy(before, self.usage[position], window);
                ranks.push((Sample { is_busy, ..sample }, tree));
            }
        }
        self.dump = Some(Sampler::start(ranks));
    }

    /// Starts reading the stacks for `ranktable stacks`.
    pub fn sample(&self, plan: &Plan, watched: &[Watched]) -> Sampler {
        let entries = watched.iter().zip(process_trees(watched));
        let ranks =
            entries.filter_map(|(entry, tree)| Some((self.blank_sample(plan, entry)?, tree)));
        Sampler::start(ranks.collect())
    }

    /// What is known of a rank without reading it. `None` unless the process is a running rank.
    fn blank_sample(&self, plan: &Plan, Watched { process, pid, .. }: &Watched) -> Option<Sample> {
        let who = Participant {
            rank: Some(process.rank?),
            server: Some(plan.server_id.clone()),
            device: process.physical_device_ids.first().copied(),
            pid: Some((*pid)?),
            instance: process.instance.clone(),
        };
        let collectives = self.progress.as_ref().map(|progress| progress.collectives_of(process));
        Some(Sample { who, collectives: collectives.unwrap_or_default(), ..Sample::default() })
    }

    fn check_progress(&mut self, watched: &[Watched]) -> Option<EventKind> {
        let counted = watched.iter().filter(|entry| entry.process.is_watched());
        let logs: Vec<_> = counted.map(|entry| (entry.process, entry.log)).collect();
        let Activity { quiet_for, has_begun } = self.progress.as_mut()?.check(&logs)?;
        if quiet_for.is_some() {
            self.measure(&process_trees(watched));
        }
        Some(EventKind::Report(ServerReport::Progress { quiet_for, has_begun }))
    }

    /// Measures what each process has used. Returns the previous measurement.
    fn measure(&mut self, trees: &[ProcessTree]) -> Vec<Usage> {
        self.measured_at = Instant::now();
        std::mem::replace(&mut self.usage, trees.iter().map(ProcessTree::usage).collect())
    }
}

fn is_busy(before: Usage, now: Usage, window: Duration) -> bool {
    now.cpu.saturating_sub(before.cpu) * IDLE_SHARE > window
        || now.bytes.saturating_sub(before.bytes) as f64 > IDLE_BYTES * window.as_secs_f64()
}

fn process_trees(watched: &[Watched]) -> Vec<ProcessTree> {
    let descendants = children::descendants();
    let mut trees = Vec::new();
    for entry in watched {
        let mut pids = Vec::from_iter(entry.pid);
        for descendant in &descendants {
            if pids.contains(&descendant.parent()) {
                pids.push(children::number(descendant.pid));
            }
        }
        trees.push(ProcessTree(pids));
    }
    trees
}

/// Writes the stacks beside the logs. The report has them too, so a failure here loses nothing.
fn save(plan: &Plan, samples: &[Sample]) {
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
    let path = log.with_file_name(format!("stacks_server_{}.txt", plan.server_index));
    if let Ok(mut file) = logs::open_anew(&path, FileTask::OpenLog) {
        let _ = file.write_all(text.as_bytes());
    }
}
