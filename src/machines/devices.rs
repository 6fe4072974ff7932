//! Lists the devices of this machine, or of others through ssh.

use crate::generate::HostEntry;
use crate::host::{DeviceStatus, Machine, VISIBLE_DEVICES, host_name};
use crate::remote::{ListDevices, Progress, Ssh, ask_all};
use crate::spec::{DeviceListing, ProcessEnv};

/// Which machines [`devices`] asks. The default is this machine.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DevicesOptions {
    /// Ask these hosts, and not this machine.
    pub hosts: Vec<HostEntry>,
    /// How the hosts are reached.
    pub ssh: Ssh,
    /// Where this machine's devices and tools are.
    pub machine: Machine,
}

/// One machine's devices.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostDevices {
    /// The host as it was named, or this machine's name.
    pub host: String,
    /// Whether the host answered. A host that did not has an `error` and no devices.
    pub answered: bool,
    /// The devices, in rising order.
    pub devices: Vec<DeviceStatus>,
    /// Why the list is incomplete: the host did not answer, or its `npu-smi` failed.
    pub error: Option<String>,
    /// What else the reader should know, such as that `npu-smi` is not installed.
    pub warnings: Vec<String>,
}

/// Lists each machine's devices, and who has them. Nothing on the machines is changed.
///
/// ```no_run
/// for server in ranktable::devices(&ranktable::DevicesOptions::default()) {
///     for device in &server.devices {
///         println!("{} {}: {:?}", server.host, device.device_id, device.state());
///     }
/// }
/// ```
pub fn devices(options: &DevicesOptions) -> Vec<HostDevices> {
    options.list(&ProcessEnv::of_process(options.machine.clone()), &mut drop)
}

impl DevicesOptions {
    pub(crate) fn list(
        &self,
        process_env: &ProcessEnv,
        on_progress: &mut dyn FnMut(Progress),
    ) -> Vec<HostDevices> {
        let hosts = self.ssh.hosts_or_own_container(&self.hosts);
        if hosts.is_empty() {
            return vec![HostDevices::of(host_name(), process_env.list_devices())];
        }
        let question = ListDevices {
            visible: process_env.variable(VISIBLE_DEVICES).cloned(),
            tool_timeout: process_env.machine.tool_timeout,
        };
        let questions = hosts.iter().map(|host| (host.name.as_str(), question.clone()));
        let answers = ask_all(&self.ssh, questions, on_progress);
        let servers = hosts.into_iter().zip(answers).map(|(host, answer)| match answer {
            Ok(listing) => HostDevices::of(host.name, listing),
            Err(error) => HostDevices {
                answered: false,
                error: Some(error.to_string()),
                ..HostDevices::of(host.name, DeviceListing::default())
            },
        });
        servers.collect()
    }
}

impl HostDevices {
    fn of(host: String, DeviceListing { devices, error, warnings }: DeviceListing) -> Self {
        Self { host, answered: true, devices, error, warnings }
    }
}
