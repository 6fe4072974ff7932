//! Keeps an eye on a running attempt: its progress, and on demand where its ranks are.

use std::fmt::Write as _;
use std::fs::File;
use std::io::Write as _;
use std::time::{Duration, Instant};

use super::error::FileTask;
use super::logs;
use super::progress::{Activity, ProgressConfig, ProgressWatch};
use super::stacks::{Family, Sampler, Usage};
use crate::event::{EventKind, Participant, Sample, ServerReport};
use crate::plan::{Plan, Process};
use crate::sys::children;

/// A rank that idles uses less than one part in so many of a core, and fewer bytes a second.
const IDLE_SHARE: u32 = 50;
const IDLE_BYTES: f64 = 32e3;

/// A process that has been started.
pub(super) struct Watched<'s> {
    pub process: &'s Process,
    pub log: &'s File,
    /// Until it has ended.
    pub pid: Option<u32>,
}

pub(super) struct Watch {
    progress: Option<ProgressWatch>,
    /// Each subject's, when that was last measured.
    usage: (Instant, Vec<Usage>),
    /// For the coordinator.
    dump: Option<Sampler>,
}

impl Watch {
    pub fn new(progress_config: Option<ProgressConfig>) -> Self {
        Self {
            progress: progress_config.map(ProgressWatch::new),
            usage: (Instant::now(), Vec::new()),
            dump: None,
        }
    }

    /// Returns what there is to report, and how long until it should be called again.
    pub fn advance(&mut self, plan: &Plan, subjects: &[Watched]) -> (Vec<EventKind>, Duration) {
        let mut events = Vec::new();
        let mut pause = Duration::MAX;
        let dumped = self.dump.as_mut().map(Sampler::poll);
        let is_due = self.progress.as_ref().is_some_and(|progress| progress.pause().is_zero());
        // The coordinator must know of any output before it has the stacks.
        if is_due || matches!(dumped, Some(Ok(_))) {
            events.extend(self.look(subjects));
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

    pub fn begin_dump(&mut self, plan: &Plan, subjects: &[Watched]) {
        let families = families(subjects);
        let (then, earlier) = self.measure(&families);
        let window = then.elapsed();
        let is_busy = |position: usize| {
            let (now, before) =
                (self.usage.1[position], earlier.get(position).copied().unwrap_or_default());
            now.cpu.saturating_sub(before.cpu) * IDLE_SHARE > window
                || now.bytes.saturating_sub(before.bytes) as f64 > IDLE_BYTES * window.as_secs_f64()
        };
        let mut ranks = self.blanks(plan, subjects, families);
        ranks.retain(|(position, ..)| subjects[*position].process.is_watched());
        let ranks = ranks.into_iter().map(|(position, sample, family)| {
            (Sample { is_busy: is_busy(position), ..sample }, family)
        });
        self.dump = Some(Sampler::start(ranks.collect()));
    }

    /// For `ranktable stacks`.
    pub fn sample(&self, plan: &Plan, subjects: &[Watched]) -> Sampler {
        let ranks = self.blanks(plan, subjects, families(subjects)).into_iter();
        Sampler::start(ranks.map(|(_, sample, family)| (sample, family)).collect())
    }

    /// For each rank that runs: its position, what is known without reading it, and its processes.
    fn blanks(
        &self,
        plan: &Plan,
        subjects: &[Watched],
        families: Vec<Family>,
    ) -> Vec<(usize, Sample, Family)> {
        let running = subjects.iter().zip(families).enumerate();
        let ranks = running
            .filter(|(_, (subject, _))| subject.pid.is_some() && subject.process.rank.is_some());
        let blanks = ranks.map(|(position, (Watched { process, pid, .. }, family))| {
            let who = Participant {
                rank: process.rank,
                server: Some(plan.server_id.clone()),
                device: process.physical_device_ids.first().copied(),
                pid: *pid,
                instance: process.instance.clone(),
            };
            let collectives =
                self.progress.as_ref().map(|progress| progress.collectives_of(process));
            (
                position,
                Sample { who, collectives: collectives.unwrap_or_default(), ..Sample::default() },
                family,
            )
        });
        blanks.collect()
    }

    fn look(&mut self, subjects: &[Watched]) -> Option<EventKind> {
        let watched = subjects.iter().filter(|subject| subject.process.is_watched());
        let logs: Vec<_> = watched.map(|subject| (subject.process, subject.log)).collect();
        let Activity { quiet_for, has_begun } = self.progress.as_mut()?.look(&logs)?;
        if quiet_for.is_some() {
            self.measure(&families(subjects));
        }
        Some(EventKind::Report(ServerReport::Progress { quiet_for, has_begun }))
    }

    /// Returns the measurement before.
    fn measure(&mut self, families: &[Family]) -> (Instant, Vec<Usage>) {
        std::mem::replace(
            &mut self.usage,
            (Instant::now(), families.iter().map(Family::usage).collect()),
        )
    }
}

fn families(subjects: &[Watched]) -> Vec<Family> {
    let descendants = children::descendants();
    let family = |subject: &Watched| {
        let mut pids = Vec::from_iter(subject.pid);
        for descendant in &descendants {
            if pids.contains(&descendant.parent()) {
                pids.push(children::number(descendant.pid));
            }
        }
        Family(pids)
    };
    subjects.iter().map(family).collect()
}

/// Beside the logs. The event has them too, so a failure here loses nothing.
fn save(plan: &Plan, samples: &[Sample]) {
    let Some(log) = plan.processes.last().map(|process| &process.log).filter(|log| log.is_file())
    else {
        return;
    };
    let mut text = String::new();
    for Sample { who, state, unread, frames, .. } in samples {
        let _ = writeln!(text, "{who}: {state}");
        text.extend(unread.iter().map(|why| format!("    {why}\n")));
        text.extend(frames.iter().map(|frame| format!("    {frame}\n")));
    }
    let path = log.with_file_name(format!("stacks_server_{}.txt", plan.server_index));
    if let Ok(mut file) = logs::open_anew(&path, FileTask::OpenLog) {
        let _ = file.write_all(text.as_bytes());
    }
}
