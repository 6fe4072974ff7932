//! Makes the table of real machines: this machine, or others through ssh.

use std::net::IpAddr;

use crate::generate::{GenerateError, HostEntry, NewTable, Target, check_distinct, from_surveys};
use crate::host::{Machine, Survey, SurveyOptions};
use crate::remote::{HostError, Progress, Ssh, SurveyHost, ask_all};
use crate::table::PhysicalDeviceId;
use crate::text::count;

/// Which machines [`discover`] reads. Each field is the flag of `gen` with the same name.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DiscoverOptions {
    /// The hosts to read. If the list is empty, this machine is read.
    pub hosts: Vec<HostEntry>,
    /// How the hosts are reached.
    pub ssh: Ssh,
    /// Where this machine's devices and tools are.
    pub machine: Machine,
    /// This machine's address, where it has several.
    pub host_ip: Option<IpAddr>,
    /// The network interface that has each host's address.
    pub interface: Option<String>,
    /// This container's address, for MindIE.
    pub container_ip: Option<IpAddr>,
    /// The devices to use on each server. By default all devices are used.
    pub device_ids: Vec<PhysicalDeviceId>,
    /// Who the table is for.
    pub target: Target,
}

/// Why no table could be made of the machines.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DiscoverError {
    /// This machine has no NPU, or its driver's tools fail.
    #[error("{reason}")]
    #[non_exhaustive]
    Unreadable {
        /// What is wrong, and what to do.
        reason: String,
    },
    /// Some hosts could not be read.
    #[error("{} of {} could not be read, so no table was written", .failures.len(), count(*.asked, "host"))]
    #[non_exhaustive]
    Unanswered {
        /// The error of each such host.
        failures: Vec<HostError>,
        /// The number of all hosts.
        asked: usize,
    },
    /// A host has fewer devices than its entry says.
    #[error("the hostfile has slots={slots} for {host}, but that host has {}", count(*.present, "device"))]
    #[non_exhaustive]
    TooFewDevices {
        /// The host's name.
        host: String,
        /// The number of devices in the host's entry.
        slots: usize,
        /// The number of devices that the host has.
        present: usize,
    },
    /// The machines' devices make no valid table.
    #[error(transparent)]
    Refused(#[from] GenerateError),
}

/// Makes the table of real machines, from their devices and what the driver's tools say of them.
///
/// ```no_run
/// let mut options = ranktable::DiscoverOptions::default();
/// options.hosts = ranktable::expand_hosts("node[1-4]")?;
/// ranktable::discover(&options)?.save("rank_table.json".as_ref())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn discover(options: &DiscoverOptions) -> Result<NewTable, DiscoverError> {
    options.discover(&mut drop)
}

impl DiscoverOptions {
    pub(crate) fn discover(
        &self,
        on_progress: &mut dyn FnMut(Progress),
    ) -> Result<NewTable, DiscoverError> {
        let options = SurveyOptions {
            host_ip: if self.hosts.is_empty() { self.host_ip } else { None },
            interface: self.interface.clone(),
            chip: self.target.chip,
            device_ids: self.device_ids.clone(),
        };
        let hosts = self.ssh.hosts_or_own_container(&self.hosts);
        let surveys = if hosts.is_empty() {
            let survey = self.machine.survey(&options);
            vec![survey.map_err(|reason| DiscoverError::Unreadable { reason })?]
        } else {
            Self { hosts, ..self.clone() }.survey_hosts(&options, on_progress)?
        };
        let container_ip = self.container_ip.map(|address| address.to_string());
        Ok(from_surveys(&surveys, container_ip, self.target)?)
    }

    fn survey_hosts(
        &self,
        options: &SurveyOptions,
        on_progress: &mut dyn FnMut(Progress),
    ) -> Result<Vec<Survey>, DiscoverError> {
        check_distinct(&self.hosts)?;
        let questions = self.hosts.iter().map(|host| {
            (
                host.name.as_str(),
                SurveyHost { options: options.clone(), host: host.host().to_owned() },
            )
        });
        let answers = ask_all(&self.ssh, questions, on_progress);
        let mut surveys = Vec::new();
        let mut failures = Vec::new();
        for (host, answer) in self.hosts.iter().zip(answers) {
            match answer {
                Ok(survey) => surveys.push(survey),
                Err(source) => failures.push(HostError { host: host.name.clone(), source }),
            }
        }
        if !failures.is_empty() {
            return Err(DiscoverError::Unanswered { failures, asked: self.hosts.len() });
        }
        if !self.device_ids.is_empty() {
            return Ok(surveys);
        }
        for (host, survey) in self.hosts.iter().zip(&mut surveys) {
            let present = survey.devices.len();
            let slots = host.slots.unwrap_or(present);
            if slots > present {
                let host = host.name.clone();
                return Err(DiscoverError::TooFewDevices { host, slots, present });
            }
            survey.devices.truncate(slots);
        }
        Ok(surveys)
    }
}
