//! The stacks of a run, wherever its ranks are.

use super::{Entry, Fault, Listener, Place};
use crate::diagnose::group_stacks;
use crate::event::{Sample, Stacks};
use crate::launch::{NoStacks, ask_for_stacks};
use crate::remote::{ReadStacks, Ssh, ask_all};
use crate::store::{Part, Store};

pub(crate) fn samples_as_server(
    store: &Store,
    run: &str,
    server: usize,
) -> Result<Vec<Sample>, NoStacks> {
    let runs = store.runs();
    let own = runs.iter().rfind(|own| {
        let is_meant = own.id() == run && own.record.server_index == server;
        is_meant && own.is_running() && !matches!(own.part(), Part::Whole(_))
    });
    own.map_or(Ok(Vec::new()), |own| ask_for_stacks(&own.record))
}

impl Place {
    /// `entries` are those of one run.
    pub fn stacks(&self, entries: &[Entry], listener: &mut dyn Listener) -> Stacks {
        let Some(Entry { listing, .. }) = entries.first() else { return Stacks::default() };
        let samples = match (self, &listing.part) {
            (Self::Servers { ssh, .. }, _) => {
                let targets = entries.iter().filter_map(|Entry { host, listing }| {
                    Some((host.clone()?, (listing.run.as_str(), listing.record.server_index)))
                });
                ask_servers(ssh, targets.unzip(), listener)
            }
            (Self::Here(_), Part::Whole(cluster)) => {
                let targets = cluster
                    .hosts
                    .iter()
                    .map(|(index, host)| (host.clone(), (listing.run.as_str(), *index)));
                ask_servers(&Ssh::of(cluster), targets.unzip(), listener)
            }
            (Self::Here(store), _) => {
                samples_as_server(store, &listing.run, listing.record.server_index).unwrap_or_else(
                    |error| {
                        listener.fault(error.into());
                        Vec::new()
                    },
                )
            }
        };
        group_stacks(&samples)
    }
}

fn ask_servers(
    ssh: &Ssh,
    (hosts, parts): (Vec<String>, Vec<(&str, usize)>),
    listener: &mut dyn Listener,
) -> Vec<Sample> {
    let questions = parts.iter().map(|&(run, server)| ReadStacks { run: run.to_owned(), server });
    let questions = hosts.iter().map(String::as_str).zip(questions);
    let answers = ask_all(ssh, questions, &mut |progress| listener.progress(progress));
    let mut samples = Vec::new();
    for (host, answer) in hosts.into_iter().zip(answers) {
        match answer {
            Ok(own) => samples.extend(own),
            Err(error) => listener.fault(Fault::Server { host, error }),
        }
    }
    samples
}
