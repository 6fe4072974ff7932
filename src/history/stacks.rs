//! The stacks of a run, wherever its ranks are.

use super::parts::{Machines, Parts, RunPart};
use super::{Entry, Jobs, Listener};
use crate::diagnose::{exited_ranks, group_stacks};
use crate::event::{JobEvent, Sample, Stacks};
use crate::launch::{NoStacks, ask_for_stacks};
use crate::remote::ReadStacks;
use crate::store::{Run, Store};

pub(crate) fn samples_as_server(
    store: &Store,
    run: &str,
    server: usize,
) -> Result<Vec<Sample>, NoStacks> {
    let runs = store.runs_of(run, server);
    let live = runs.iter().rfind(|own| own.is_running());
    let mut samples = live.map_or(Ok(Vec::new()), |own| ask_for_stacks(&own.record))?;
    let events: Vec<JobEvent> = runs.iter().flat_map(Run::events).collect();
    samples.extend(exited_ranks(&events));
    Ok(samples)
}

impl Jobs {
    pub(crate) fn stacks_of(&self, run: &[Entry], listener: &mut dyn Listener) -> Stacks {
        let mut samples = Vec::new();
        match self.parts(run, Machines::Current) {
            Parts::Local { run, server } => match samples_as_server(&self.store, run, server) {
                Ok(own) => samples = own,
                Err(error) => listener.fault(error.into()),
            },
            Parts::Remote(remote) => {
                let question =
                    |part: &RunPart| ReadStacks { run: part.run.to_owned(), server: part.server };
                for (_, own) in remote.ask(question, listener) {
                    samples.extend(own);
                }
            }
        }
        group_stacks(&samples)
    }
}
