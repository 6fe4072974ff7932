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
pub(crate) use devices::too_few_devices;
use finding::by_device;
pub use finding::{CheckStatus, Finding};
pub(crate) use paths::{Dial, Fabric, Ping};
pub(crate) use ports::{PORTS_FROM_BASE, USUAL_BASE};
use serde::{Deserialize, Serialize};

use crate::host::{
    ALLOTTED_DEVICES, DeviceJob, DeviceView, Host, Machine, OwnProcesses, ToolError, in_parallel,
};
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
    /// What must be the same on all servers, by the name of the check that compares it.
    pub traits: BTreeMap<String, String>,
    /// The server's super pod, as the driver numbers it.
    pub super_pod: Option<u32>,
    /// The devices that a launch with no table can choose from, if the server answered.
    pub usable_devices: Option<Vec<PhysicalDeviceId>>,
    pub pings: Vec<Ping>,
    pub dials: Vec<Dial>,
}

impl CheckTarget<'_> {
    fn server(&self) -> &Server {
        &self.table.servers[self.index]
    }

    /// The server's devices that the machine has. `presence` reports the missing devices. With no
    /// table, a job takes only the devices that its container was given.
    fn present(&self) -> Vec<&Device> {
        let ids =
            if self.check_options.is_shape_only { &self.allotted() } else { &self.host.devices };
        self.server().devices.iter().filter(|device| ids.contains(&device.id)).collect()
    }

    fn allotted(&self) -> Vec<PhysicalDeviceId> {
        self.host.allotted_devices(self.environment.get(ALLOTTED_DEVICES).map(AsRef::as_ref))
    }

    /// An inherited variable's value. An empty value counts as unset.
    fn variable(&self, name: &str) -> Option<String> {
        let value = self.environment.get(name).filter(|value| !value.is_empty());
        value.map(|value| value.to_string_lossy().into_owned())
    }

    /// Runs every check. `job_of` gives the job that has locked a device.
    pub fn examine(
        &self,
        job_of: impl Fn(PhysicalDeviceId) -> Option<DeviceJob>,
        should_ping: bool,
    ) -> CheckResults {
        let (mut view, chip) = self.view();
        view.set_jobs(job_of);
        let mut results =
            CheckResults::of(self.presence(&self.server().device_ids().collect::<Vec<_>>()));
        results.usable_devices = Some(self.usable_devices());
        if let Some(chip) = chip {
            results.traits.insert(checks::CHIP.name.to_owned(), chip.to_string());
        }
        results.findings.extend(self.gap());
        results.findings.extend(self.health(&view));
        results.findings.extend(self.mixed_chips(&view).or_else(|| self.fit_to_chip(chip)));
        results.findings.extend(self.users(&view, None));
        let parts: [&(dyn Fn() -> CheckResults + Sync); 2] =
            [&|| self.super_pod(chip), &|| self.links(chip, should_ping)];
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
            findings.extend(by_device(
                devices.iter().filter_map(|id| Some((*id, self.withheld(*id)?))),
            ));
            findings.extend(self.example_addresses(devices));
        }
        findings
    }

    /// The checks that run the driver's tools, for a job of this process that starts meanwhile.
    pub fn check_beside_job(&self) -> Vec<Finding> {
        let (view, chip) = self.view();
        let mut findings = self.users(&view, Some(&OwnProcesses::now()));
        findings.extend(self.health(&view));
        findings.extend(self.fit_to_chip(chip));
        findings.extend(self.root_info(chip));
        if self.table.servers.len() > 1 {
            findings.extend(self.super_pod(chip).findings);
            findings.extend(self.links(chip, false).findings);
        }
        // Only failures are reported. Many users may not run hccn_tool, and their jobs still work.
        findings.retain(|finding| finding.status == CheckStatus::Failed);
        if let Some(error @ ToolError::Failed(_)) = view.tool_error {
            findings.push(checks::DEVICE_FREE.unknown(error));
        }
        findings
    }

    fn view(&self) -> (DeviceView, Option<Chip>) {
        let view = self.machine.device_view(self.host);
        let mut chip = view.chip();
        if chip.is_none() && !self.host.devices.is_empty() {
            chip =
                self.machine.short_listing(&self.host.devices).ok().and_then(|cards| cards.chip());
        }
        (view, chip)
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
