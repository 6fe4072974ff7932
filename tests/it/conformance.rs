//! The verdicts of HCCL's own parser, on tables written to probe each rule.

use std::path::Path;

use ranktable::{Document, Report, Severity, ValidateOptions, fix, validate};

use crate::support::{case, repository, rows};

pub fn judge(path: &Path, chip: Option<&str>) -> Report {
    let mut options = ValidateOptions::default();
    options.chip = chip.map(|chip| chip.parse().unwrap());
    options.path = path.file_name().map(|name| Path::new("/tables").join(name));
    // The verdicts are those of one release.
    options.allow = vec!["newer-cann".to_owned()];
    validate(&Document::parse(std::fs::read(path).unwrap()), &options)
}

fn verdicts() -> Vec<[String; 6]> {
    rows(&repository("fixtures/conformance/verdicts.tsv"))
        .into_iter()
        .map(|row| row.try_into().unwrap())
        .collect()
}

#[test]
fn each_verdict_is_hccls_and_points_at_the_fault() {
    let mut checked = 0;
    for [file, chip, verdict, pointer, rule, note] in verdicts() {
        if chip.contains('+') || note.starts_with("hccl-bug:") {
            continue;
        }
        let report = judge(case(&file).as_ref(), Some(&chip));
        let context = format!("{file} on {chip}: {:#?}", report.diagnostics());
        assert_eq!(report.is_valid(), verdict == "accept", "{context}");
        assert_eq!(
            report.chips().iter().any(|taken| taken.name() == chip),
            verdict == "accept",
            "{context}"
        );
        if verdict == "accept" {
            assert_eq!(
                report.count(Severity::Warning) > 0,
                note.starts_with("suspect:"),
                "{context}"
            );
        } else if !pointer.is_empty() && report.dialect().is_some() {
            let mut errors =
                report.diagnostics().iter().filter(|found| found.severity == Severity::Error);
            assert!(
                errors.any(|found| found.rule == rule && found.pointer == pointer),
                "{context}"
            );
        }
        checked += 1;
    }
    assert!(checked > 1500, "{checked}");
}

#[test]
fn a_switch_that_changes_the_verdict_on_a_slip_or_cures_a_refusal_is_named() {
    let mut checked = 0;
    for [file, chip, verdict, ..] in verdicts() {
        let Some((chip, switch)) = chip.split_once('+') else { continue };
        let report = judge(case(&file).as_ref(), Some(chip));
        let name = match switch {
            "intra-roce" => "HCCL_INTRA_ROCE_ENABLE",
            "retry" => "HCCL_OP_RETRY_ENABLE",
            "pcie-card" => "PCIe",
            _ => "super pod server id",
        };
        // HCCL's own miscount of super pods aside, a table with no diagnostic has no slip.
        if report.is_valid() != (verdict == "accept") && !report.diagnostics().is_empty() {
            assert!(
                report.diagnostics().iter().any(|found| found.help.contains(name)),
                "{file}: {report:#?}"
            );
            checked += 1;
        }
    }
    assert!(checked > 20, "{checked}");
}

#[test]
fn without_a_chip_a_table_passes_exactly_if_some_chip_takes_it() {
    for entry in std::fs::read_dir(case("")).unwrap() {
        let path = entry.unwrap().path();
        let report = judge(&path, None);
        assert_eq!(report.is_valid(), !report.chips().is_empty(), "{path:?}");
    }
}

#[test]
fn fixing_twice_changes_nothing_more_and_never_breaks_a_table() {
    let options = ValidateOptions::default();
    for entry in std::fs::read_dir(case("")).unwrap() {
        let path = entry.unwrap().path();
        let document = Document::parse(std::fs::read(&path).unwrap());
        let Some(fixed) = fix(&document, &options) else { continue };
        assert!(fix(&fixed.document, &options).is_none(), "{path:?}");
        let errors = |document| validate(document, &options).count(Severity::Error);
        assert!(errors(&fixed.document) <= errors(&document), "{path:?}");
    }
}

/// HCCL's own parser gives these verdicts too.
#[test]
fn what_hccl_leaves_unread_or_fills_in_is_judged_as_it_does() {
    let rules_at = |severity: Severity, chip: &str, text: String| {
        let mut options = ValidateOptions::default();
        options.chip = Some(chip.parse().unwrap());
        let report = validate(&Document::parse(text), &options);
        assert_eq!(report.is_valid(), severity == Severity::Warning, "{report:#?}");
        report
            .diagnostics()
            .iter()
            .filter(|found| found.severity == severity)
            .map(|found| found.rule)
            .collect::<Vec<_>>()
    };
    let nodes = |first: &str, second: &str| {
        let head = r#""version": "1.1", "status": "completed", "collective_id": "j""#;
        let node = |index: u32, fields: &str| {
            format!(
                r#"{{"node_addr": "10.0.0.{}", "ranks": [{{"rank_id": "{index}", "device_id": "0", {fields}}}]}}"#,
                index + 1
            )
        };
        format!(r#"{{{head}, "node_list": [{}, {}]}}"#, node(0, first), node(1, second))
    };
    assert_eq!(
        rules_at(Severity::Warning, "910B", nodes(r#""sdid": "x""#, r#""sdid": "1""#)),
        ["bad-number"]
    );
    assert_eq!(
        rules_at(Severity::Error, "910B", nodes(r#""rank_ip": "fd00::1""#, r#""rank_ip": """#)),
        ["ip-family"]
    );
    let unspecified = nodes(r#""rank_ip": "fd00::1""#, r#""rank_ip": "0.0.0.0""#);
    assert_eq!(rules_at(Severity::Warning, "910B", unspecified), ["special-ip"]);
    let padded = std::fs::read_to_string(case("v20-base.json")).unwrap() + "\0\0";
    assert_eq!(rules_at(Severity::Warning, "950", padded), ["trailing-data"]);
    let spaced = std::fs::read_to_string(case("v10-server-id-padded-8-devices.json")).unwrap();
    assert_eq!(rules_at(Severity::Error, "910B", spaced), ["nic-layout"]);
}
