//! Completes the record of a run whose launcher did not see the end.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, SystemTime};

use super::listing::Listing;
use super::record::{JobState, Record, stamp};
use super::resume;
use super::run::{CONTROL, Run};
use crate::event::{EventKind, JobCause, JobEvent, JobOutcome};

const UNKNOWN_STATUS: u8 = 125;

/// What each machine that has answered knows of a run, by the server's position and the host.
pub(crate) type ServerEnds<'a> = BTreeMap<(usize, &'a str), Option<Record>>;

impl Run {
    /// Notes that nothing is left on the machines in `ends`, and gives a lost job its verdict. The caller
    /// holds the run's lock. If a write fails, a later command asks the servers again.
    pub fn complete(&mut self, listing: &Listing, ends: &ServerEnds) {
        let mut unreached = Vec::new();
        let mut records = Vec::new();
        for server in listing.servers.iter().filter(|server| server.is_orphaned) {
            match ends.get(&(server.index, server.host.as_str())) {
                Some(record) => {
                    self.append_now(Some(server.index), EventKind::Reconnected);
                    records.extend(record);
                }
                None => unreached.push(server),
            }
        }
        for old in &listing.former_servers {
            let host = old.replacement.host.clone();
            if ends.contains_key(&(old.server, host.as_str())) {
                self.append_now(Some(old.server), EventKind::Evicted { host });
            }
        }
        self.take_exit_statuses(&records);
        if self.record.state == JobState::Lost {
            if let Some(first) = unreached.first() {
                let detail = "the server did not answer `ranktable stop`".to_owned();
                let cause =
                    JobCause::ServerLost { server: first.index, host: first.host.clone(), detail };
                let mut outcome = JobOutcome::of(cause, self.age());
                outcome.unreached = unreached.iter().map(|server| server.index).collect();
                self.record.close(SystemTime::now(), &outcome);
                // The event keeps the servers that a later `stop` must ask.
                self.append_now(None, EventKind::Finished(outcome));
            } else {
                self.take_verdict(listing, &records);
            }
        }
        self.save_end();
    }

    /// Records that nobody can know how a run on this machine ended. The caller holds the run's lock.
    pub fn complete_without_launcher(&mut self) {
        self.end_unknown("the launcher was killed, or the machine restarted");
        self.save_end();
    }

    fn take_exit_statuses(&mut self, records: &[&Record]) {
        let attempt = self.record.restarts;
        let of_attempt = records.iter().filter(|record| record.restarts == attempt);
        for end in of_attempt.flat_map(|record| &record.processes) {
            if let Some(own) = self.record.processes.iter_mut().find(|own| own.name == end.name) {
                own.exit_status = end.exit_status;
            }
        }
    }

    fn take_verdict(&mut self, listing: &Listing, records: &[&Record]) {
        for server in &listing.servers {
            let record = records.iter().find(|record| record.server_index == server.index);
            if !record.is_some_and(|record| record.has_ended()) {
                let name = format!("server {} ({})", server.index, server.host);
                return self.end_unknown(&format!(
                    "the coordinator was lost, and {name} did not record an end"
                ));
            }
        }
        match Record::deciding(records) {
            Some(end) if end.restarts >= self.record.restarts => {
                self.record.state = end.state;
                self.record.exit_status = end.exit_status;
                self.record.ended_at = end.ended_at.clone();
                self.record.cause = end.cause.clone();
                self.record.restarts = end.restarts;
            }
            _ => self.end_unknown("the coordinator was lost before all servers had restarted"),
        }
    }

    fn end_unknown(&mut self, why: &str) {
        self.record.state = JobState::Failed;
        self.record.exit_status = Some(UNKNOWN_STATUS);
        self.record.ended_at = Some(stamp(SystemTime::now()));
        self.record.cause = Some(format!("the result is not known: {why}"));
    }

    fn save_end(&self) {
        let _ = fs::remove_file(self.path.with_extension(CONTROL));
        resume::remove(&self.path);
        let _ = self.record.write(&self.path).or_else(|_| self.record.overwrite(&self.path));
    }

    fn append_now(&self, server: Option<usize>, kind: EventKind) {
        let event = JobEvent::of_job(SystemTime::now(), self.record.restarts, kind);
        let _ = self.append(&JobEvent { server, ..event });
    }

    fn age(&self) -> Duration {
        let started = humantime::parse_rfc3339(&self.record.started_at).ok();
        started.and_then(|started| started.elapsed().ok()).unwrap_or_default()
    }
}
