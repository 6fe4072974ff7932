//! The parsers against other people's recorded output, which is read in place.

use std::collections::BTreeMap;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{hccn, machine, npu_smi};

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

/// The number of NPUs, and the last one's card, chip, logical and physical id, model and bus.
fn describe(npus: &[npu_smi::Npu]) -> String {
    let last = npus.last().unwrap();
    let ids = [Some(last.card), Some(last.chip), last.logical_id, last.physical_id]
        .map(or_dash)
        .join(" ");
    format!(
        "{} NPUs, last {ids} {} {}",
        npus.len(),
        or_dash(last.model),
        or_dash(last.bus_id.as_ref())
    )
}

/// What every parser that takes a text makes of it.
fn readings(text: &str) -> String {
    let saved = hccn::saved_addresses(text);
    let readings = [
        saved.last_key_value().map(|(id, address)| {
            format!("{} saved, last {id} {}", saved.len(), or_dash(address.as_ref().ok()))
        }),
        hccn::addresses(text).map(|list| format!("addresses {list:?}")),
        hccn::vnic_address(text).map(|address| format!("vnic {address}")),
        hccn::is_link_up(text).map(|is_up| format!("link {is_up}")),
        hccn::net_health(text).map(|health| format!("health {health}")),
        npu_smi::card_processes(text)
            .map(|processes| format!("used by {}", crate::text::list(processes, 9))),
        text.starts_with("davinci").then(|| {
            format!(
                "devices {}",
                crate::text::ranges(text.lines().filter_map(machine::device_id).map(|id| id.0))
            )
        }),
        hccn::is_tls_on(text).map(|is_on| format!("tls {is_on}")),
        hccn::ping(text).map(|(sent, answered)| format!("ping {answered}/{sent}")),
        super::root_info::parse(text).ok().map(|file| format!("{} entries", file.entries.len())),
        text.contains("ret is")
            .then(|| super::tools::error_line(text).replace('\r', ""))
            .and_then(|line| Some(line.rsplit_once('(')?.1.to_owned())),
        npu_smi::map(text).map(|npus| describe(&npus)),
        npu_smi::overview(text).map(|overview| {
            let processes = overview.npus.iter().map(|npu| npu.processes.len()).sum::<usize>();
            format!(
                "{} {} {} MB, processes {}",
                describe(&overview.npus),
                or_dash(overview.npus[0].health.as_ref()),
                or_dash(overview.npus[0].used_megabytes),
                or_dash(overview.lists_processes.then_some(processes))
            )
        }),
        npu_smi::pod_place(text).map(|place| {
            format!(
                "pod {}",
                or_dash(place.map(|place| format!("{} {}", place.super_pod_id, place.sdid)))
            )
        }),
        npu_smi::near_cpus(text).map(|rows| {
            format!(
                "cpus {}",
                rows.into_values().map(crate::text::ranges).collect::<Vec<_>>().join(" ")
            )
        }),
    ];
    readings.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// A sample with no reading is an error, or the answer to a query that we never make. No parser may
/// accept it.
#[test]
#[ignore = "needs ../shared/tool-output"]
fn every_recorded_sample_is_read_to_the_right_values() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/tool-output");
    let mut found = BTreeMap::new();
    for folder in [
        "hccn-conf",
        "hccn-tool",
        "npu-smi",
        "fabric/hccn-tool",
        "fabric/npu-smi",
        "fabric/rootinfo",
    ] {
        for entry in std::fs::read_dir(samples.join(folder)).unwrap().map(Result::unwrap) {
            let text = std::fs::read_to_string(entry.path()).unwrap();
            assert_eq!(readings(&text.replace('\n', "\r\n")), readings(&text), "{entry:?}");
            found.insert(format!("{folder}/{}", entry.file_name().display()), readings(&text));
        }
    }
    let lines =
        found.iter().map(|(name, reading)| format!("{name}: {reading}").trim_end().to_owned());
    insta::assert_snapshot!(lines.collect::<Vec<_>>().join("\n"));
}

#[test]
fn only_whole_keys_of_hccn_conf_count() {
    let saved = hccn::saved_addresses(
        "route_address_0=10.9.9.9\nIPv6address_1=fd00::1\n address_10 = 10.1.0.11\naddress_2=\naddress_3=x",
    );
    let saved: Vec<_> = saved
        .into_iter()
        .map(|(id, address)| (id.0, address.map(|address| address.to_string())))
        .collect();
    assert_eq!(
        saved,
        [(1, Ok("fd00::1".to_owned())), (3, Err("x".to_owned())), (10, Ok("10.1.0.11".to_owned()))]
    );
}

const PIECES: &[&str] = &[
    "\n",
    "|",
    "  ",
    "\t",
    ":",
    "=",
    "-",
    "0",
    "7",
    "99999999999",
    "é",
    "| Chip | Bus-Id |\n",
    "| 0 910B3 | OK |\n",
    "| Process id |\n",
    "NPU ID  Chip ID  Chip Logic ID  Chip Name\n",
    "NPU0 X 0-3",
    "address_",
    "ipaddr:",
    "tls switch[",
    " packets transmitted,",
    "SDID",
];

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_output_causes_a_panic_or_reads_differently_with_crlf(pieces in prop::collection::vec(prop::sample::select(PIECES), 0..14)) {
        prop_assert_eq!(readings(&pieces.concat()), readings(&pieces.concat().replace('\n', "\r\n")));
    }
}
