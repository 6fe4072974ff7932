//! Reads the ranks' stacks. Under Yama only an ancestor may do that, so the supervisor does, on
//! threads that can stall or panic without harm to it.

#[cfg(feature = "stacks")]
mod native;
mod process_tree;
mod python;
pub(super) mod socket;
mod workers;

use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

pub(super) use process_tree::{Measurement, ProcessTree};

use super::status_files::StatusFiles;
use crate::event::{Participant, Sample};
use crate::plan::Process;

const READER_THREAD: &str = "stack reader";
const TIMEOUT: Duration = Duration::from_millis(1500);
const POLL: Duration = Duration::from_millis(2);

/// A planned process that is to be read. If it is a wrapper, its workers are read in its place.
pub(super) struct Target {
    pub who: Participant,
    pub process: Process,
    pub tree: ProcessTree,
    pub status_files: Option<StatusFiles>,
    /// An earlier and a later measurement, if it matters which ranks work.
    pub usage: Option<[Arc<Measurement>; 2]>,
}

/// Reads that are under way.
pub(crate) struct Sampler {
    /// Each target's samples. They hold only the kernel's view until a thread has read more.
    samples: Vec<Vec<Sample>>,
    results: Receiver<Update>,
    deadline: Instant,
}

enum Update {
    /// The kernel's view of each of the target's ranks.
    Found {
        target: usize,
        samples: Vec<Sample>,
    },
    Read {
        target: usize,
        position: usize,
        sample: Sample,
    },
}

impl Sampler {
    pub(super) fn start(targets: Vec<Target>) -> Self {
        park_panicking_readers();
        let (sender, results) = mpsc::channel();
        let mut samples = Vec::new();
        for (index, target) in targets.into_iter().enumerate() {
            samples
                .push(vec![unread(&target.tree, target.blank(target.who.clone(), &target.tree))]);
            let sender = sender.clone();
            spawn_reader(move || target.read(index, &sender));
        }
        Self { samples, results, deadline: Instant::now() + TIMEOUT }
    }

    /// The samples, or how long to wait for them.
    pub fn poll(&mut self) -> Result<Vec<Sample>, Duration> {
        loop {
            match self.results.try_recv() {
                Ok(Update::Found { target, samples }) => self.samples[target] = samples,
                Ok(Update::Read { target, position, sample }) => {
                    self.samples[target][position] = sample;
                }
                Err(TryRecvError::Empty) if Instant::now() < self.deadline => return Err(POLL),
                Err(_) => return Ok(self.samples.drain(..).flatten().collect()),
            }
        }
    }
}

impl Target {
    /// Reads each rank on a thread of its own, so that one stuck rank hides no other.
    fn read(&self, target: usize, sender: &Sender<Update>) {
        let mut ranks = Vec::new();
        for worker in workers::find(&self.process, &self.tree) {
            let who =
                Participant { rank: Some(worker.rank), device: worker.device, ..self.who.clone() };
            ranks.push((self.blank(who, &worker.tree), worker.tree));
        }
        if ranks.is_empty() {
            ranks.push((self.blank(self.who.clone(), &self.tree), self.tree.clone()));
        }
        let samples = ranks.iter().map(|(sample, tree)| unread(tree, sample.clone())).collect();
        let _ = sender.send(Update::Found { target, samples });
        for (position, (sample, tree)) in ranks.into_iter().enumerate() {
            let sender = sender.clone();
            spawn_reader(move || {
                let mut sample = tree.read(sample);
                sample.is_frozen =
                    sample.is_frozen && sample.who.pid.is_some_and(process_tree::stays_frozen);
                let _ = sender.send(Update::Read { target, position, sample });
            });
        }
    }

    /// What is known of a rank without reading its process.
    fn blank(&self, who: Participant, tree: &ProcessTree) -> Sample {
        let is_busy = self.usage.as_ref().is_some_and(|[before, now]| now.shows_work(before, tree));
        let files = self.status_files.iter().flat_map(|files| files.written_by(tree.pids()));
        let own = files.filter(|file| Some(file.rank) == who.rank);
        let operations = own.flat_map(|file| file.operations()).collect();
        Sample { who, is_busy, operations, ..Sample::default() }
    }
}

/// The sample that is reported if a read does not end in time.
fn unread(tree: &ProcessTree, sample: Sample) -> Sample {
    Sample {
        unread: Some("reading the stack took too long".to_owned()),
        ..tree.kernel_sample(sample)
    }
}

fn spawn_reader(read: impl FnOnce() + Send + 'static) {
    let _ = std::thread::Builder::new().name(READER_THREAD.to_owned()).spawn(read);
}

/// A panic aborts the process once the panic hook returns, so a reader thread stays in the hook.
fn park_panicking_readers() {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            while std::thread::current().name() == Some(READER_THREAD) {
                std::thread::park();
            }
            usual(panic);
        }));
    });
}
