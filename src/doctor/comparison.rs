//! The checks that compare servers with each other.

use std::collections::BTreeMap;

use super::checks::{CANN, CHIP, DRIVER, SAME_TABLE, SUPER_POD, TLS_SWITCH};
use super::{CheckResults, Finding};
use crate::format::Document;
use crate::table::RankTable;
use crate::text::{brief, count, list};

/// Checks that the named servers agree on each value that must be the same everywhere.
pub(crate) fn compare(servers: &[(&str, &CheckResults)]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for check in [&SAME_TABLE, &CHIP, &TLS_SWITCH, &DRIVER, &CANN] {
        let mut holders = BTreeMap::<&str, Vec<&str>>::new();
        for (name, result) in servers {
            if let Some(value) = result.traits.get(check.name) {
                holders.entry(value).or_default().push(name);
            }
        }
        let mut groups: Vec<_> = holders.into_iter().collect();
        groups.sort_by_key(|(_, names)| std::cmp::Reverse(names.len()));
        let described =
            groups.iter().map(|(value, names)| format!("{} ({})", brief(value), list(names, 4)));
        if let [(value, names)] = &groups[..] {
            let servers = count(names.len(), "server");
            findings.push(check.passed(format!("{} ({servers})", brief(value))));
        } else if !groups.is_empty() {
            let help = match check.name {
                "driver" | "cann" => "install one version on every server",
                "chip" => "use only servers with the same chip in one job",
                _ => check.cure,
            };
            let described = described.collect::<Vec<_>>().join("; ");
            findings.push(check.failed(format!("differs: {described}")).with_help(help));
        }
    }
    findings
}

/// A table's super pod may be a part of a real one, but cannot join two.
pub(crate) fn compare_pods(table: &RankTable, results: &[CheckResults]) -> Vec<Finding> {
    let mut pods = BTreeMap::<&str, BTreeMap<u32, Vec<String>>>::new();
    for (server, result) in table.servers().iter().zip(results) {
        if let Some((listed, real)) = server.super_pod_id().zip(result.super_pod) {
            pods.entry(listed).or_default().entry(real).or_default().push(brief(server.id()));
        }
    }
    pods.retain(|_, real| real.len() > 1);
    let findings = pods.into_iter().map(|(listed, real)| {
        let parts = real.iter().map(|(pod, servers)| format!("{pod} ({})", list(servers, 4)));
        SUPER_POD.failed(format!(
            "the table's super pod {} has servers from the real super pods {}",
            brief(listed),
            list(parts, 4)
        ))
    });
    findings.collect()
}

/// The value by which copies of a table are compared.
pub(crate) fn checksum_of(document: &Document) -> String {
    document.checksum().map_or("a file that HCCL cannot parse".to_owned(), |checksum| {
        format!("checksum {checksum:08x}")
    })
}
