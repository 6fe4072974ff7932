//! Checks a machine's facts against what a job needs, and changes nothing. `doctor` runs all of the
//! checks, and a launch runs some.

mod blame;
pub(crate) mod checks;
mod comparison;
mod devices;
mod finding;
pub(crate) mod launchers;
mod links;
mod paths;
mod ports;
pub(crate) mod same_files;
mod software;
mod variables;

use std::collections::BTreeMap;
use std::ffi::OsString;

pub(crate) use blame::{PingBlame, blame_devices, blame_hosts};
pub(crate) use checks::Check;
pub(crate) use comparison::{checksum_of, compare, compare_pods};
pub use finding::{CheckStatus, Finding};
pub(crate) use paths::{Dial, Fabric, Ping};
use serde::{Deserialize, Serialize};

use crate::host::{Host, Machine, Overview, Probe, ToolError, in_parallel};
use crate::table::{Chip, Device, PhysicalDeviceId, RankTable, Server};

/// One server of a job, and the machine that is meant to be it.
pub(crate) struct CheckTarget<'a> {
    pub table: &'a RankTable,
    pub index: usize,
    pub machine: &'a Machine,
    pub host: &'a Host,
    pub environment: &'a BTreeMap<String, OsString>,
    pub check_options: &'a CheckOptions,
}

/// What the user has said, besides the table.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct CheckOptions {
    /// Whether the user has no table, so that this one gives only the job's shape.
    pub is_shape_only: bool,
    pub chip: Option<Chip>,
    pub allow: Vec<String>,
}

/// One server's findings, and the facts that are compared with those of other servers.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct CheckResults {
    pub findings: Vec<Finding>,
    /// What must be alike on all servers, by the name of the check that compares it.
    pub traits: BTreeMap<String, String>,
    /// The server's super pod, as the driver numbers it.
    pub super_pod: Option<u32>,
    pub pings: Vec<Ping>,
    pub dials: Vec<Dial>,
}

impl CheckTarget<'_> {
    fn server(&self) -> &Server {
        &self.table.servers[self.index]
    }

    /// The server's devices that the machine has. `presence` reports the missing devices.
    fn present(&self) -> Vec<&Device> {
        let devices = self.server().devices.iter();
        devices.filter(|device| self.host.devices.contains(&device.id)).collect()
    }

    /// An inherited variable's value. An empty value counts as unset.
    fn variable(&self, name: &str) -> Option<String> {
        let value = self.environment.get(name).filter(|value| !value.is_empty());
        value.map(|value| value.to_string_lossy().into_owned())
    }

    /// Runs every check. `holder_of` names the job that has locked a device.
    pub fn examine(
        &self,
        holder_of: impl Fn(PhysicalDeviceId) -> Option<String> + Sync,
        should_ping: bool,
    ) -> CheckResults {
        let (overview, chip) = self.overview();
        let mut results =
            CheckResults::of(self.presence(&self.server().device_ids().collect::<Vec<_>>()));
        let parts: [&(dyn Fn() -> CheckResults + Sync); 3] = [
            &|| CheckResults::of(self.users(&overview, &holder_of, None)),
            &|| self.super_pod(chip),
            &|| self.links(chip, should_ping),
        ];
        results.findings.extend(self.health(&overview));
        results.findings.extend(self.fit_to_chip(chip));
        for part in in_parallel(&parts, |part| part()) {
            results.add(part);
        }
        results.findings.extend(self.saved_addresses());
        results.findings.extend(self.container_address());
        results.findings.extend(self.ports());
        results.add(self.software());
        results.findings.extend(self.root_info(chip));
        results.findings.extend(self.variables());
        results
    }

    /// The checks that run no tool, before a start on `devices`.
    pub fn check_before_start(&self, devices: &[PhysicalDeviceId]) -> Vec<Finding> {
        let mut findings = self.refused_values();
        if !self.host.devices.is_empty() {
            findings.extend(self.presence(devices));
            findings.extend(self.example_addresses(devices));
        }
        findings
    }

    /// The checks that run the driver's tools, for a job of this process that starts meanwhile.
    pub fn check_beside_job(&self) -> Vec<Finding> {
        let (overview, chip) = self.overview();
        let mut findings = self.users(&overview, |_| None, Some(crate::host::OwnProcesses::now()));
        findings.extend(self.health(&overview));
        findings.extend(self.fit_to_chip(chip));
        findings.extend(self.root_info(chip));
        if self.table.servers.len() > 1 {
            findings.extend(self.super_pod(chip).findings);
            findings.extend(self.links(chip, false).findings);
        }
        // Only failures are reported. Many users may not run hccn_tool, and their jobs still work.
        findings.retain(|finding| finding.status == CheckStatus::Failed);
        if let Err(error @ ToolError::Failed(_)) = overview {
            findings.push(checks::DEVICE_FREE.unknown(error));
        }
        findings
    }

    fn overview(&self) -> (Probe<Overview>, Option<Chip>) {
        if self.host.devices.is_empty() {
            return (Ok(Overview::default()), None);
        }
        let overview = self.machine.overview(&self.host.devices);
        let named = overview.as_ref().ok().and_then(|overview| overview.cards.chip());
        let chip = named.or_else(|| self.machine.short_listing(&self.host.devices).ok()?.chip());
        (overview, chip)
    }
}

impl CheckResults {
    pub fn of(findings: Vec<Finding>) -> Self {
        Self { findings, ..Self::default() }
    }

    fn add(&mut self, other: Self) {
        self.findings.extend(other.findings);
        self.traits.extend(other.traits);
        self.super_pod = self.super_pod.or(other.super_pod);
        self.pings.extend(other.pings);
    }
}
