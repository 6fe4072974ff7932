//! What the records of servers that the user has named prove of the whole job.

use itertools::Itertools;

use super::{Entry, Jobs, last_attempt};
use crate::store::{Part, Record};
use crate::text::{count, printable};

#[derive(Debug, thiserror::Error)]
#[error(
    "the result of job {} is not known: {problem}; list all of the job's servers with --hosts, or \
     run this command on the launching machine",
    printable(.job_id)
)]
pub(crate) struct NoEvidence {
    job_id: String,
    problem: String,
}

impl NoEvidence {
    fn new(run: &[Entry], problem: String) -> Self {
        let job_id = run.first().map(|entry| entry.listing.record.job_id.clone());
        Self { job_id: job_id.unwrap_or_default(), problem }
    }
}

impl Jobs {
    /// The record that says how the job ended. `run` has one entry for each server.
    pub(crate) fn verdict<'r>(&self, run: &'r [Entry]) -> Result<&'r Record, NoEvidence> {
        if let Some(record) = coordinators_verdict(run) {
            return Ok(record);
        }
        self.check_all_servers_known(run)?;
        let records = run.iter().map(|entry| &entry.listing.record).collect_vec();
        Record::deciding(&records).ok_or_else(|| {
            let problem = match records.iter().find(|record| !record.has_ended()) {
                Some(record) => format!("server {} did not record an end", record.server_index),
                None => "the servers' records are from different attempts".to_owned(),
            };
            NoEvidence::new(run, problem)
        })
    }

    /// Fails unless each of the job's servers has an entry. If the records do not say how many
    /// servers the job has, every named host counts as one server.
    pub(super) fn check_all_servers_known(&self, run: &[Entry]) -> Result<(), NoEvidence> {
        let named = self.servers.as_ref().map_or(1, |servers| servers.hosts.len());
        let expected = run.iter().find_map(|entry| entry.listing.server_count).unwrap_or(named);
        if run.len() >= expected || coordinators_verdict(run).is_some() {
            return Ok(());
        }
        let problem =
            format!("there is a record from {} of {}", run.len(), count(expected, "server"));
        Err(NoEvidence::new(run, problem))
    }
}

/// A server's record of the end that the coordinator gave the whole job.
pub(super) fn coordinators_verdict(run: &[Entry]) -> Option<&Record> {
    let attempt = last_attempt(run);
    let mut listings = run.iter().map(|entry| &entry.listing);
    let told = listings.find(|own| {
        own.part == Part::Server && own.is_end_of_job && own.record.restarts == attempt
    });
    told.map(|listing| &listing.record)
}
