//! The host's ports, software and inherited variables.

use std::path::Path;

use super::checks::{CANN, DRIVER, ENVIRONMENT, PORT_FREE};
use super::{Examination, Finding, Patient};
use crate::host::taken_ports;
use crate::text::{brief, list, numbered, printable};

const BASE_PORT: u16 = 60000;
const PORTS_FROM_BASE: u16 = 32;
/// Variables that take a framework away from the table. `launch` removes them, but other ways of
/// starting do not.
const RIVALS: [(&str, &str); 7] = [
    ("MS_ROLE", "puts MindSpore in a dynamic cluster"),
    ("MINDSPORE_HCCL_CONFIG_PATH", "may name a second table"),
    ("CM_CHIEF_IP", "makes TensorFlow refuse a table"),
    ("CM_WORKER_SIZE", "makes TensorFlow refuse a table"),
    ("OMPI_COMM_WORLD_RANK", "makes MindSpore overwrite RANK_ID"),
    ("OMPI_COMMAND", "puts MindSpore in MPI mode"),
    ("TORCHELASTIC_USE_AGENT_STORE", "makes PyTorch's ranks hang"),
];

impl Patient<'_> {
    fn variable(&self, name: &str) -> Option<String> {
        self.environment.get(name).map(|value| value.to_string_lossy().into_owned())
    }

    pub(super) fn ports(&self) -> Vec<Finding> {
        let stated = self.server().devices.iter().filter_map(|device| {
            device.fields.get("host_port")?.json.trim_matches('"').parse().ok()
        });
        let mut ports: Vec<u16> = stated.collect();
        let mut help = "end the holder, or change host_port in the table";
        if ports.is_empty() {
            let base = self
                .variable("HCCL_IF_BASE_PORT")
                .and_then(|port| port.parse().ok())
                .unwrap_or(BASE_PORT);
            (ports, help) = (
                (base..base.saturating_add(PORTS_FROM_BASE)).collect(),
                "end the holder, or move HCCL_IF_BASE_PORT",
            );
        }
        let taken = taken_ports(ports.iter().copied());
        if taken.is_empty() {
            return vec![PORT_FREE.passed(format!("host {} free", numbered("port", ports)))];
        }
        let failures = taken.iter().map(|(port, holder)| {
            PORT_FREE.failed(format!("port {port} is in use by {holder}")).with_help(help)
        });
        failures.collect()
    }

    pub(super) fn surroundings(&self) -> Examination {
        let named = ["ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME"]
            .iter()
            .find_map(|name| self.environment.get(*name));
        let mut examination = Examination::default();
        for (check, installed) in
            [(&DRIVER, self.machine.driver()), (&CANN, self.machine.cann(named.map(Path::new)))]
        {
            let Some(installed) = installed else {
                examination.findings.push(check.failed("not found under /usr/local/Ascend"));
                continue;
            };
            let (version, folder) = (
                installed.version.as_deref().unwrap_or("of unknown version"),
                installed.folder.to_string_lossy(),
            );
            examination.findings.push(check.passed(format!("{version} in {}", printable(&folder))));
            examination
                .traits
                .extend(installed.version.map(|version| (check.name.to_owned(), version)));
        }
        let conflicts: Vec<Finding> =
            self.conflicts().into_iter().map(|conflict| ENVIRONMENT.failed(conflict)).collect();
        examination.findings.extend(if conflicts.is_empty() {
            vec![ENVIRONMENT.passed("no variable conflicts with the table")]
        } else {
            conflicts
        });
        examination
    }

    fn conflicts(&self) -> Vec<String> {
        let mut conflicts = Vec::new();
        let mut check = |name: &str, fault: &dyn Fn(&str) -> Option<String>| {
            conflicts
                .extend(self.variable(name).and_then(|value| {
                    Some(format!("{name}={} {}", brief(&value), fault(&value)?))
                }));
        };
        if !self.is_made {
            for (name, harm) in RIVALS {
                check(name, &|_| Some(harm.to_owned()));
            }
            let ranks = self.table.rank_count();
            check("RANK_SIZE", &|value| {
                (value != ranks.to_string()).then(|| format!("is not the table's {ranks}"))
            });
            check("RANK_ID", &|value| {
                self.server()
                    .ranks()
                    .all(|rank| rank.to_string() != value)
                    .then(|| "is no rank of this server".to_owned())
            });
        }
        for (name, range) in
            [("HCCL_CONNECT_TIMEOUT", 120..=7200), ("HCCL_IF_BASE_PORT", 1024..=65520)]
        {
            let is_sound =
                |value: &str| value.parse().is_ok_and(|number: u32| range.contains(&number));
            check(name, &|value| {
                (!is_sound(value))
                    .then(|| format!("is not from {} to {}", range.start(), range.end()))
            });
        }
        let is_own = |value: &str| {
            value.parse().is_ok_and(|address| self.host.interface_of(address).is_some())
        };
        check("HCCL_IF_IP", &|value| {
            (!is_own(value)).then(|| "is not an address of this machine".to_owned())
        });
        match self
            .host
            .visible_devices(self.environment.get("ASCEND_RT_VISIBLE_DEVICES").map(AsRef::as_ref))
        {
            Ok(visible) => {
                let hidden: Vec<_> = self
                    .present()
                    .iter()
                    .map(|device| device.id)
                    .filter(|id| !self.is_made && !visible.contains(id))
                    .collect();
                conflicts.extend((!hidden.is_empty()).then(|| {
                    format!("ASCEND_RT_VISIBLE_DEVICES hides device {}", list(hidden, 16))
                }));
            }
            Err(fault) => conflicts.push(fault),
        }
        conflicts
    }
}
