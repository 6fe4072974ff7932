//! `same-files`, before a cluster job's first start. The checksums come with the servers' rosters,
//! so the check costs no connection.

use std::collections::BTreeMap;

use super::swaps::ClusterLayout;
use crate::doctor::same_files::{copies, judge};
use crate::event::{EventKind, JobEvent, NamedFile};
use crate::host::checksum_file;
use crate::job::coordinator::Input;

#[derive(Default)]
pub(super) struct FileCheck {
    files: BTreeMap<usize, Vec<NamedFile>>,
}

impl FileCheck {
    /// Once `input` is the last server's roster: what the coordinator must hear before it.
    pub fn note(&mut self, input: &Input, job: &ClusterLayout) -> Option<Input> {
        let Input::Event(JobEvent { kind: EventKind::Prepared(roster), server, .. }) = input else {
            return None;
        };
        self.files.insert((*server)?, roster.files.clone());
        if self.files.len() < job.hosts.len() {
            return None;
        }
        let hosts: Vec<(&str, &[NamedFile])> =
            self.files.iter().map(|(index, files)| (&job.hosts[index][..], &files[..])).collect();
        // A path in a container says nothing of this machine's files.
        let own_checksum = |path: &str| match job.spec.container {
            Some(_) => None,
            None => checksum_file(path)?.checksum,
        };
        let (refusal, warnings) = judge(&copies(&hosts), own_checksum, &job.spec.ssh_command);
        Some(Input::Compared { refusal, warnings })
    }
}
