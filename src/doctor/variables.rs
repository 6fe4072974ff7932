//! Inherited variables that HCCL refuses, or that take a framework away from the table.

use std::ops::RangeInclusive;

use super::checks::ENVIRONMENT;
use super::{CheckTarget, Finding};
use crate::host::VISIBLE_DEVICES;
use crate::table::parse_address;
use crate::text::{brief, list, numbered, parse_ranges};

/// `launch` removes these, but other ways of starting do not.
const RIVALS: [(&str, &str); 7] = [
    ("MS_ROLE", "puts MindSpore in a dynamic cluster"),
    ("MINDSPORE_HCCL_CONFIG_PATH", "may name a second table"),
    ("CM_CHIEF_IP", "makes TensorFlow refuse a table"),
    ("CM_WORKER_SIZE", "makes TensorFlow refuse a table"),
    ("OMPI_COMM_WORLD_RANK", "makes MindSpore overwrite RANK_ID"),
    ("OMPI_COMMAND", "puts MindSpore in MPI mode"),
    ("TORCHELASTIC_USE_AGENT_STORE", "makes PyTorch's ranks hang"),
];

/// What HCCL takes on any chip.
const VALUES: [(&str, Takes); 19] = [
    ("HCCL_BUFFSIZE", Takes::Number(1..=u32::MAX)),
    ("HCCL_CONNECT_TIMEOUT", Takes::Number(120..=7200)),
    ("HCCL_DETERMINISTIC", Takes::Word(&["true", "false", "strict"])),
    ("HCCL_HOST_SOCKET_PORT_RANGE", Takes::Ports),
    ("HCCL_IF_BASE_PORT", Takes::Number(1024..=65520)),
    ("HCCL_IF_IP", Takes::OwnAddress),
    ("HCCL_INTER_HCCS_DISABLE", Takes::Word(&["TRUE", "FALSE"])),
    ("HCCL_INTRA_PCIE_ENABLE", Takes::Number(0..=1)),
    ("HCCL_INTRA_ROCE_ENABLE", Takes::Number(0..=1)),
    ("HCCL_MULTI_QP_THRESHOLD", Takes::Number(1..=8192)),
    ("HCCL_NPU_SOCKET_PORT_RANGE", Takes::Ports),
    ("HCCL_RDMA_QPS_PER_CONNECTION", Takes::Number(1..=32)),
    ("HCCL_RDMA_RETRY_CNT", Takes::Number(1..=7)),
    ("HCCL_RDMA_SL", Takes::Number(0..=7)),
    ("HCCL_RDMA_TC", Takes::TrafficClass),
    ("HCCL_RDMA_TIMEOUT", Takes::Number(0..=31)),
    ("HCCL_SOCKET_FAMILY", Takes::Word(&["AF_INET", "AF_INET6"])),
    ("HCCL_SOCKET_IFNAME", Takes::OwnInterface),
    ("HCCL_WHITELIST_DISABLE", Takes::Number(0..=1)),
];

enum Takes {
    Number(RangeInclusive<u32>),
    Word(&'static [&'static str]),
    TrafficClass,
    Ports,
    OwnAddress,
    OwnInterface,
}

impl CheckTarget<'_> {
    pub(super) fn variables(&self) -> Vec<Finding> {
        let mut findings =
            if self.check_options.is_made { Vec::new() } else { self.conflicts_with_table() };
        findings.extend(self.refused_values());
        findings.extend(self.visibility());
        if findings.is_empty() {
            findings.push(ENVIRONMENT.passed("no variable is in the job's way"));
        }
        findings
    }

    pub(super) fn refused_values(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (name, takes) in &VALUES {
            findings.extend(self.judge(name, |value| self.fault_of(value, takes)));
        }
        if self.variable("HCCL_INTRA_PCIE_ENABLE").is_some_and(|value| value == "1") {
            let rival = "cannot stand beside HCCL_INTRA_PCIE_ENABLE=1";
            findings.extend(
                self.judge("HCCL_INTRA_ROCE_ENABLE", |value| {
                    (value == "1").then(|| rival.to_owned())
                }),
            );
        }
        findings.extend(self.judge("GLOO_SOCKET_IFNAME", |value| {
            let is_own = |name| self.host.interfaces.iter().any(|own| own.name == name);
            (!value.split(',').all(is_own)).then(|| self.no_such_interface())
        }));
        findings
    }

    fn judge(&self, name: &str, fault: impl Fn(&str) -> Option<String>) -> Option<Finding> {
        let value = self.variable(name)?;
        Some(ENVIRONMENT.failed(format!("{name}={} {}", brief(&value), fault(&value)?)))
    }

    fn fault_of(&self, value: &str, takes: &Takes) -> Option<String> {
        let number = value.parse::<u32>().ok();
        let (is_sound, fault) = match takes {
            Takes::Number(range) => (
                number.is_some_and(|number| range.contains(&number)),
                format!("is not a whole number from {} to {}", range.start(), range.end()),
            ),
            Takes::Word(words) => (
                words.iter().any(|word| word.eq_ignore_ascii_case(value)),
                format!("is none of {}", list(*words, 4)),
            ),
            Takes::TrafficClass => (
                number.is_some_and(|class| class < 256 && class % 4 == 0),
                "is not a multiple of 4 from 0 to 252".to_owned(),
            ),
            Takes::Ports => (
                value == "auto"
                    || parse_ranges(value)
                        .is_ok_and(|ports| ports.iter().all(|port| (1..65536).contains(port))),
                "is neither auto nor a list of ports such as 60000,60050-60100".to_owned(),
            ),
            Takes::OwnAddress => (
                parse_address(value)
                    .is_some_and(|address| self.host.interface_of(address).is_some()),
                "is not an address of this machine".to_owned(),
            ),
            Takes::OwnInterface => (
                self.variable("HCCL_IF_IP").is_some() || self.has_interface(value),
                self.no_such_interface(),
            ),
        };
        (!is_sound).then_some(fault)
    }

    /// `eth,enp` are prefixes, `=eth0` is exact, and `^` in front excludes.
    fn has_interface(&self, pattern: &str) -> bool {
        let rest = pattern.strip_prefix('^').unwrap_or(pattern);
        let names = rest.strip_prefix('=').unwrap_or(rest);
        self.host.interfaces.iter().any(|own| {
            let fits = |name| {
                if rest.starts_with('=') { own.name == name } else { own.name.starts_with(name) }
            };
            names.split(',').any(fits) != pattern.starts_with('^')
        })
    }

    fn no_such_interface(&self) -> String {
        let mut names: Vec<&str> = self.host.interfaces.iter().map(|own| &*own.name).collect();
        names.sort_unstable();
        names.dedup();
        format!("names no interface of this machine, which has {}", list(names, 8))
    }

    fn conflicts_with_table(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (name, harm) in RIVALS {
            findings.extend(self.judge(name, |value| (value != "False").then(|| harm.to_owned())));
        }
        let ranks = self.table.rank_count();
        findings.extend(self.judge("RANK_SIZE", |value| {
            (value != ranks.to_string()).then(|| format!("is not the table's {ranks}"))
        }));
        findings.extend(self.judge("RANK_ID", |value| {
            let is_own = self.server().ranks().any(|rank| rank.to_string() == value);
            (!is_own).then(|| "is no rank of this server".to_owned())
        }));
        findings
    }

    fn visibility(&self) -> Option<Finding> {
        let variable = self.environment.get(VISIBLE_DEVICES).map(AsRef::as_ref);
        let visible = match self.host.visible_devices(variable) {
            Ok(visible) => visible,
            Err(fault) => return Some(ENVIRONMENT.failed(fault)),
        };
        let hidden: Vec<_> = self
            .present()
            .iter()
            .map(|device| device.id)
            .filter(|id| !visible.contains(id))
            .collect();
        if !hidden.is_empty() && !self.check_options.is_made {
            return Some(
                ENVIRONMENT
                    .failed(format!("{VISIBLE_DEVICES} hides {}", numbered("device", hidden))),
            );
        }
        self.host.visibility_slip(variable).map(|slip| ENVIRONMENT.warning(slip))
    }
}
