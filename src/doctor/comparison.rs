//! What only shows across servers.

use std::collections::BTreeMap;

use super::checks::{CANN, DRIVER, SAME_RANKTABLE, SAME_TABLE, TLS_SWITCH};
use super::{Examination, Finding};
use crate::format::Document;
use crate::text::{brief, count, list};

/// Holds each trait of the named servers to that of the others.
pub(crate) fn compare(servers: &[(&str, &Examination)]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for check in [&SAME_TABLE, &TLS_SWITCH, &DRIVER, &CANN, &SAME_RANKTABLE] {
        let mut holders = BTreeMap::<&str, Vec<&str>>::new();
        for (name, examination) in servers {
            if let Some(value) = examination.traits.get(check.name) {
                holders.entry(value).or_default().push(name);
            }
        }
        let mut groups: Vec<_> = holders.into_iter().collect();
        groups.sort_by_key(|(_, names)| std::cmp::Reverse(names.len()));
        let described =
            groups.iter().map(|(value, names)| format!("{} ({})", brief(value), list(names, 4)));
        findings.extend(match &groups[..] {
            [] => None,
            [(value, names)] => {
                Some(check.passed(format!("{} ({})", brief(value), count(names.len(), "server"))))
            }
            _ => Some(
                check
                    .failed(format!("differs: {}", described.collect::<Vec<_>>().join("; ")))
                    .with_help(match check.name {
                        "driver" | "cann" => "install one version on every server",
                        _ => check.cure,
                    }),
            ),
        });
    }
    findings
}

/// The trait by which copies of a table are compared.
pub(crate) fn checksum_of(document: &Document) -> String {
    document.checksum().map_or("a file that HCCL cannot parse".to_owned(), |checksum| {
        format!("checksum {checksum:08x}")
    })
}
