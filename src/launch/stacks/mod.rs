//! Reads the ranks' stacks. Under Yama only an ancestor may do that, so the supervisor does, on
//! threads that can stall or panic without harm to it.

mod process_tree;
mod python;
pub(super) mod socket;

use std::sync::Once;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

pub(super) use process_tree::{ProcessTree, Usage};

use crate::event::Sample;

const READER_THREAD: &str = "stack reader";
const TIMEOUT: Duration = Duration::from_millis(1500);
const POLL: Duration = Duration::from_millis(2);

/// Reads that are under way.
pub(crate) struct Sampler {
    /// Each rank's sample. It holds only the kernel's view until the rank's thread has read more.
    samples: Vec<Sample>,
    results: Receiver<(usize, Sample)>,
    deadline: Instant,
}

impl Sampler {
    pub(super) fn start(ranks: Vec<(Sample, ProcessTree)>) -> Self {
        park_panicking_readers();
        let (sender, results) = mpsc::channel();
        let mut samples = Vec::new();
        for (position, (sample, tree)) in ranks.into_iter().enumerate() {
            let unread = Some("reading it took too long".to_owned());
            samples.push(Sample { unread, ..tree.kernel_sample(sample.clone()) });
            let sender = sender.clone();
            let _ = std::thread::Builder::new().name(READER_THREAD.to_owned()).spawn(move || {
                let mut sample = tree.read(sample);
                sample.is_frozen =
                    sample.is_frozen && sample.who.pid.is_some_and(process_tree::stays_frozen);
                let _ = sender.send((position, sample));
            });
        }
        Self { samples, results, deadline: Instant::now() + TIMEOUT }
    }

    /// The samples, or how long to wait for them.
    pub fn poll(&mut self) -> Result<Vec<Sample>, Duration> {
        loop {
            match self.results.try_recv() {
                Ok((position, sample)) => self.samples[position] = sample,
                Err(TryRecvError::Empty) if Instant::now() < self.deadline => return Err(POLL),
                Err(_) => return Ok(std::mem::take(&mut self.samples)),
            }
        }
    }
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
