//! Reads where the ranks are. Under Yama only an ancestor may, so it is done in the supervisor, on
//! threads that can stall or panic without harm to it.

mod family;
mod python;
pub(super) mod socket;

use std::sync::Once;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

pub(super) use family::{Family, Usage};

use crate::event::Sample;

const READER: &str = "stack reader";
const TIMEOUT: Duration = Duration::from_millis(1500);
const POLL: Duration = Duration::from_millis(2);

/// Reads that are under way.
pub(crate) struct Sampler {
    /// Each is what the kernel says, until its thread has more.
    samples: Vec<Sample>,
    results: Receiver<(usize, Sample)>,
    deadline: Instant,
}

impl Sampler {
    pub(super) fn start(ranks: Vec<(Sample, Family)>) -> Self {
        outlive_panics();
        let (sender, results) = mpsc::channel();
        let mut samples = Vec::new();
        for (position, (sample, family)) in ranks.into_iter().enumerate() {
            let unread = Some("reading it took too long".to_owned());
            samples.push(Sample { unread, ..family.glance(sample.clone()) });
            let sender = sender.clone();
            let _ = std::thread::Builder::new().name(READER.to_owned()).spawn(move || {
                let mut sample = family.read(sample);
                sample.is_frozen =
                    sample.is_frozen && sample.who.pid.is_some_and(family::stays_frozen);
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

/// A panic aborts the process once its hook has returned, so a reader's never does.
fn outlive_panics() {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            while std::thread::current().name() == Some(READER) {
                std::thread::park();
            }
            usual(panic);
        }));
    });
}
