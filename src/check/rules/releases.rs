//! Tables that only some of the CANN releases since 8.0 accept.

use itertools::Itertools;

use crate::check::cluster::{Cluster, DeviceIp};
use crate::check::example::{Example, V1_2};
use crate::check::findings::{Findings, words};
use crate::check::rule::Rule;
use crate::check::severity::Severity::Warning;
use crate::format::Span;
use crate::table::Chips;
use crate::text::count;

pub(in crate::check) const RULES: &[&Rule] = &[&NEWER_CANN];

const NEWER_CANN: Rule = Rule {
    name: "newer-cann",
    severity: Warning,
    demand: "Every CANN release since 8.0 should accept the table.",
    why: "ranktable follows the rules of CANN 9.2. Before 8.5, a table with several 910_93 servers \
          needs a device_ip or a host_ip, and the highest device_id on 310P is 15. 8.0.RC3 \
          requires super pods of equal size. The release of November 2024 requires each \
          backup_device_ip to be the address of a device in the table. Version 2.0 came with CANN \
          9.0. Before 9.2, a port in a 2.0 table can have only one address in each level.",
    cure: "use a CANN release that accepts the table, and pass --allow newer-cann",
    example: Example::swap(
        V1_2,
        r#"{"server_id": "b"}, {"server_id": "c"}]},
    {"super_pod_id": "1", "server_list": ["#,
        r#"{"server_id": "b"}]},
    {"super_pod_id": "1", "server_list": [{"server_id": "c"}, "#,
    ),
};

/// Warns that some CANN release rejects the table. `message` names the release.
pub(super) fn report(message: &str, place: impl Into<Span>, chips: Chips, findings: &mut Findings) {
    findings.at(&NEWER_CANN, place).warning_on(chips).cause(message).say(|| message);
}

pub(in crate::check) fn check(cluster: &Cluster, findings: &mut Findings) {
    if cluster.super_pods.is_none() {
        let message = "only CANN 8.5 and later accept a device_id above 15 on a 310P";
        let ids = cluster.devices.iter().filter_map(|device| device.id);
        for id in ids.filter(|id| (16..32).contains(&id.value)) {
            report(message, id.node, Chips::A310P, findings);
        }
        return;
    }
    for (server, devices) in cluster.iter() {
        if server.host_ip.is_some() || cluster.servers.len() == 1 {
            continue;
        }
        for device in devices.iter().filter(|device| matches!(device.ip, DeviceIp::Absent)) {
            let draft = findings.at(&NEWER_CANN, device.node).warning_on(Chips::A3);
            draft.missing("device_ip").cause(()).say(|| {
                words("only CANN 8.5 and later accept several servers with neither device_ip nor host_ip")
                    .help("add \"device_ip\": \"\", which every release accepts")
            });
        }
    }
    let sizes = cluster.servers.iter().filter_map(|server| server.super_pod.as_deref()).counts();
    if let Some((least, most)) = sizes.values().minmax().into_option()
        && let Some(list) = cluster.root.get("super_pod_list")
        && least != most
    {
        findings.at(&NEWER_CANN, list).warning_on(Chips::A3).say(|| {
            words(format!(
                "CANN 8.0.RC3 rejects super pods of different sizes, and these super pods have \
                 from {least} to {}",
                count(*most, "server")
            ))
            .help("use a later release, and pass --allow newer-cann")
        });
    }
}
