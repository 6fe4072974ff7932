//! Inherited variables that HCCL rejects, or that make a framework ignore the table.

use std::ops::RangeInclusive;

use itertools::Itertools;

use super::checks::ENVIRONMENT;
use super::{CheckTarget, Finding};
use crate::host::VISIBLE_DEVICES;
use crate::table::{Server, parse_address};
use crate::text::{brief, list, numbered, parse_ranges};

/// Variables that conflict with a table, each with its effect. `launch` removes them, but other
/// ways of starting a job do not.
const CONFLICTING_VARIABLES: [(&str, &str); 7] = [
    ("MS_ROLE", "puts MindSpore in a dynamic cluster"),
    ("MINDSPORE_HCCL_CONFIG_PATH", "may point to a second table"),
    ("CM_CHIEF_IP", "makes TensorFlow reject a table"),
    ("CM_WORKER_SIZE", "makes TensorFlow reject a table"),
    ("OMPI_COMM_WORLD_RANK", "makes MindSpore overwrite RANK_ID"),
    ("OMPI_COMMAND", "puts MindSpore in MPI mode"),
    ("TORCHELASTIC_USE_AGENT_STORE", "makes PyTorch's ranks hang"),
];

/// The values that HCCL accepts for each variable, on any chip.
const VALUES: [(&str, Accepts); 19] = [
    ("HCCL_BUFFSIZE", Accepts::Number(1..=u32::MAX)),
    ("HCCL_CONNECT_TIMEOUT", Accepts::Number(120..=7200)),
    ("HCCL_DETERMINISTIC", Accepts::Word(&["true", "false", "strict"])),
    ("HCCL_HOST_SOCKET_PORT_RANGE", Accepts::Ports),
    ("HCCL_IF_BASE_PORT", Accepts::Number(1024..=65520)),
    ("HCCL_IF_IP", Accepts::OwnAddress),
    ("HCCL_INTER_HCCS_DISABLE", Accepts::Word(&["TRUE", "FALSE"])),
    ("HCCL_INTRA_PCIE_ENABLE", Accepts::Number(0..=1)),
    ("HCCL_INTRA_ROCE_ENABLE", Accepts::Number(0..=1)),
    ("HCCL_MULTI_QP_THRESHOLD", Accepts::Number(1..=8192)),
    ("HCCL_NPU_SOCKET_PORT_RANGE", Accepts::Ports),
    ("HCCL_RDMA_QPS_PER_CONNECTION", Accepts::Number(1..=32)),
    ("HCCL_RDMA_RETRY_CNT", Accepts::Number(1..=7)),
    ("HCCL_RDMA_SL", Accepts::Number(0..=7)),
    ("HCCL_RDMA_TC", Accepts::TrafficClass),
    ("HCCL_RDMA_TIMEOUT", Accepts::Number(0..=31)),
    ("HCCL_SOCKET_FAMILY", Accepts::Word(&["AF_INET", "AF_INET6"])),
    ("HCCL_SOCKET_IFNAME", Accepts::OwnInterface),
    ("HCCL_WHITELIST_DISABLE", Accepts::Number(0..=1)),
];

enum Accepts {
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
            if self.check_options.is_shape_only { Vec::new() } else { self.conflicts_with_table() };
        findings.extend(self.refused_values());
        findings.extend(self.visibility());
        if findings.is_empty() {
            findings.push(ENVIRONMENT.passed("no variable conflicts with the job"));
        }
        findings
    }

    pub(super) fn refused_values(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (name, accepts) in &VALUES {
            findings.extend(self.check_variable(name, |value| self.fault_of(value, accepts)));
        }
        let is_on = |name: &str| self.variable(name).is_some_and(|value| value == "1");
        if is_on("HCCL_INTRA_PCIE_ENABLE") && is_on("HCCL_INTRA_ROCE_ENABLE") {
            let message =
                "HCCL_INTRA_ROCE_ENABLE=1 cannot be used together with HCCL_INTRA_PCIE_ENABLE=1";
            findings.push(ENVIRONMENT.failed(message));
        }
        findings.extend(self.check_variable("GLOO_SOCKET_IFNAME", |value| {
            (!self.host.has_interfaces(value)).then(|| self.no_such_interface())
        }));
        findings.extend(self.loopback_values());
        findings
    }

    /// The variables that would keep the ranks of several machines on loopback.
    fn loopback_values(&self) -> Vec<Finding> {
        let servers = self.table.servers();
        if servers.len() < 2 || servers.iter().all(|server| self.may_be_on_loopback(server)) {
            return Vec::new();
        }
        // HCCL_IF_IP outranks HCCL_SOCKET_IFNAME.
        let of_hccl =
            if self.variable("HCCL_IF_IP").is_some() { "HCCL_IF_IP" } else { "HCCL_SOCKET_IFNAME" };
        let fault = "is the loopback interface, which the job's other servers cannot reach";
        let findings = [of_hccl, "GLOO_SOCKET_IFNAME"].into_iter().filter_map(|name| {
            self.check_variable(name, |value| {
                self.is_loopback(name, value).then(|| fault.to_owned())
            })
        });
        findings.collect()
    }

    /// A table that is made from flags has no addresses, and its servers may be one machine.
    fn may_be_on_loopback(&self, server: &Server) -> bool {
        let addresses: Vec<_> = server.addresses().collect();
        server.id() == "localhost"
            || addresses.iter().any(|address| address.is_loopback())
            || (addresses.is_empty() && self.check_options.is_shape_only)
    }

    fn is_loopback(&self, name: &str, value: &str) -> bool {
        match name {
            "HCCL_IF_IP" => parse_address(value).is_some_and(|address| address.is_loopback()),
            "HCCL_SOCKET_IFNAME" => {
                let fitting = self.host.interfaces_like(value);
                !fitting.is_empty() && fitting.iter().all(|own| self.host.is_loopback(&own.name))
            }
            _ => value.split(',').any(|interface| self.host.is_loopback(interface)),
        }
    }

    fn check_variable(
        &self,
        name: &str,
        fault: impl Fn(&str) -> Option<String>,
    ) -> Option<Finding> {
        let value = self.variable(name)?;
        Some(ENVIRONMENT.failed(format!("{name}={} {}", brief(&value), fault(&value)?)))
    }

    fn fault_of(&self, value: &str, accepts: &Accepts) -> Option<String> {
        let number = value.parse::<u32>().ok();
        let (is_valid, fault) = match accepts {
            Accepts::Number(range) => (
                number.is_some_and(|number| range.contains(&number)),
                format!("is not a whole number from {} to {}", range.start(), range.end()),
            ),
            Accepts::Word(words) => (
                words.iter().any(|word| word.eq_ignore_ascii_case(value)),
                format!("is not one of {}", list(*words, 4)),
            ),
            Accepts::TrafficClass => (
                number.is_some_and(|class| class < 256 && class % 4 == 0),
                "is not a multiple of 4 from 0 to 252".to_owned(),
            ),
            Accepts::Ports => (
                value == "auto"
                    || parse_ranges(value)
                        .is_ok_and(|ports| ports.iter().all(|port| (1..65536).contains(port))),
                "is neither auto nor a list of ports such as 60000,60050-60100".to_owned(),
            ),
            Accepts::OwnAddress => (
                parse_address(value)
                    .is_some_and(|address| self.host.interface_of(address).is_some()),
                "is not an address of this machine".to_owned(),
            ),
            Accepts::OwnInterface => (
                self.variable("HCCL_IF_IP").is_some() || self.host.has_interface_like(value),
                self.no_such_interface(),
            ),
        };
        (!is_valid).then_some(fault)
    }

    fn no_such_interface(&self) -> String {
        let names = self.host.interfaces.iter().map(|own| &own.name).sorted().dedup();
        format!("matches no interface of this machine, which has {}", list(names, 8))
    }

    fn conflicts_with_table(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (name, harm) in CONFLICTING_VARIABLES {
            findings.extend(
                self.check_variable(name, |value| (value != "False").then(|| harm.to_owned())),
            );
        }
        let ranks = self.table.rank_count();
        findings.extend(self.check_variable("RANK_SIZE", |value| {
            (value != ranks.to_string())
                .then(|| format!("does not match the table's rank count of {ranks}"))
        }));
        findings.extend(self.check_variable("RANK_ID", |value| {
            let is_own = self.server().ranks().any(|rank| rank.to_string() == value);
            (!is_own).then(|| "is not a rank of this server".to_owned())
        }));
        findings
    }

    fn visibility(&self) -> Option<Finding> {
        let variable = self.environment.get(VISIBLE_DEVICES).map(AsRef::as_ref);
        let visible = match self.host.visible_devices(variable) {
            Ok(visible) => visible,
            Err(fault) => return Some(ENVIRONMENT.failed(fault)),
        };
        let present = self.present().into_iter().map(|device| device.id);
        let hidden: Vec<_> = present.filter(|id| !visible.contains(id)).collect();
        if !hidden.is_empty() && !self.check_options.is_shape_only {
            let hidden = numbered("device", hidden);
            return Some(ENVIRONMENT.failed(format!("{VISIBLE_DEVICES} hides {hidden}")));
        }
        self.host.visibility_warning(variable).map(|mistake| ENVIRONMENT.warning(mistake))
    }
}
