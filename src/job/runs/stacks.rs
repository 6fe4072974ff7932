//! The stacks of a run, wherever its ranks are.

use super::{Entry, Fault, Listener, Place};
use crate::diagnose::group_stacks;
use crate::event::{Sample, Stacks};
use crate::job::link::protocol::{Reply, Request};
use crate::job::link::{Ssh, ask_all};
use crate::job::stack_desk::{self, NoStacks};
use crate::store::{Part, Store};

pub(in crate::job) fn samples_as_server(
    store: &Store,
    run: &str,
    server: usize,
) -> Result<Vec<Sample>, NoStacks> {
    let runs = store.runs();
    let own = runs.iter().rfind(|own| {
        let is_meant = own.id() == run && own.record.server_index == server;
        is_meant && own.is_running() && !matches!(own.part(), Part::Whole(_))
    });
    own.map_or(Ok(Vec::new()), |own| stack_desk::ask(&own.record))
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
    let request =
        |index: usize| Request::Stacks { run: parts[index].0.to_owned(), server: parts[index].1 };
    let pick = |reply| if let Reply::Samples(samples) = reply { Some(samples) } else { None };
    let answers = ask_all(ssh, &hosts, request, pick, &mut |progress| listener.progress(progress));
    let mut samples = Vec::new();
    for (host, answer) in hosts.into_iter().zip(answers) {
        match answer {
            Ok(own) => samples.extend(own),
            Err(error) => listener.fault(Fault::Server { host, error }),
        }
    }
    samples
}
