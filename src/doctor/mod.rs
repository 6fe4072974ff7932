//! A table held against the facts of a machine: by `doctor`, and in part before a launch. It
//! changes nothing.

pub(crate) mod checks;
mod comparison;
mod devices;
mod finding;
mod network;
mod surroundings;

use std::collections::BTreeMap;
use std::ffi::OsString;

pub(crate) use checks::Check;
pub(crate) use comparison::{checksum_of, compare};
pub(crate) use finding::{Finding, Verdict};
use serde::{Deserialize, Serialize};

use crate::host::{Host, Machine};
use crate::table::{Device, PhysicalDeviceId, RankTable, Server};

/// One server of a table, and the machine that is meant to be it.
pub(crate) struct Patient<'a> {
    pub table: &'a RankTable,
    pub index: usize,
    pub machine: &'a Machine,
    pub host: &'a Host,
    pub environment: &'a BTreeMap<String, OsString>,
    /// Whether the user has no table, so that this one only says what the machines said.
    pub is_made: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub should_ping: bool,
    pub is_made: bool,
}

/// What an examination found, and what must be alike on all servers.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Examination {
    pub findings: Vec<Finding>,
    /// By the name of the check that compares it.
    pub traits: BTreeMap<String, String>,
}

impl Patient<'_> {
    fn server(&self) -> &Server {
        &self.table.servers[self.index]
    }

    /// Those of the server's devices that the machine has. The others have a finding of their own.
    fn present(&self) -> Vec<&Device> {
        self.server()
            .devices
            .iter()
            .filter(|device| self.host.devices.contains(&device.id))
            .collect()
    }

    /// Every check. `holder_of` names the job that has locked a device.
    pub fn examine(
        &self,
        holder_of: impl Fn(PhysicalDeviceId) -> Option<String> + Sync,
        should_ping: bool,
    ) -> Examination {
        let parts: [&(dyn Fn() -> Examination + Sync); 4] = [
            &|| {
                Examination::of(
                    [
                        self.presence(&self.server().device_ids().collect::<Vec<_>>()),
                        self.users(&holder_of),
                        self.super_pod(),
                    ]
                    .concat(),
                )
            },
            &|| self.network(should_ping),
            &|| Examination::of(self.ports()),
            &|| self.surroundings(),
        ];
        let mut whole = Examination::default();
        for part in crate::host::in_parallel(&parts, |part| part()) {
            whole.findings.extend(part.findings);
            whole.traits.extend(part.traits);
        }
        whole
    }

    /// The checks before starting on `devices`, less those that are waived. They pass on a machine
    /// with no NPU.
    pub fn preflight(
        &self,
        devices: &[PhysicalDeviceId],
        is_waived: impl Fn(&str) -> bool,
    ) -> Vec<Finding> {
        if self.host.devices.is_empty() {
            return Vec::new();
        }
        let mut findings = self.presence(devices);
        let mut used = self.present();
        used.retain(|device| devices.contains(&device.id) && self.table.servers.len() > 1);
        findings.extend(self.examples(&used));
        // An example address is not the device's either, and saying so once is enough.
        used.retain(|device| {
            !network::has_example_address(device) && !is_waived(checks::DEVICE_ADDRESS.name)
        });
        findings.extend(self.addresses(&used, true).0);
        findings.retain(|finding| finding.verdict != Verdict::Passed && !is_waived(&finding.check));
        findings
    }
}

impl Examination {
    fn of(findings: Vec<Finding>) -> Self {
        Self { findings, traits: BTreeMap::new() }
    }
}
