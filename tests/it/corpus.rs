//! Other people's real tables.

use ranktable::{Document, ValidateOptions, fix, validate};
use serde_json::Value;

use crate::conformance::judge;
use crate::support::{Sandbox, rows, shared};

fn corpus() -> Vec<(std::path::PathBuf, Vec<String>)> {
    rows(&shared("corpus/verdicts.tsv"))
        .into_iter()
        .map(|row| (shared("corpus").join(&row[0]), row))
        .collect()
}

#[test]
#[ignore = "needs ../shared/corpus"]
fn each_verdict_is_hccls_and_a_healthy_table_gets_no_noise() {
    for (path, row) in corpus() {
        for chip in ["910", "910B", "910_93", "310P", "950"] {
            let report = judge(&path, Some(chip));
            assert_eq!(
                report.is_valid(),
                row[1].split(',').any(|taken| taken == chip),
                "{path:?} on {chip}: {report:#?}"
            );
            let is_a_manuals_blank =
                |rule| rule == "placeholder-id" && row[0].contains("placeholders");
            assert!(
                !report.is_valid()
                    || report.diagnostics().iter().all(|found| is_a_manuals_blank(found.rule)),
                "{path:?}"
            );
        }
    }
}

#[test]
#[ignore = "needs ../shared/corpus"]
fn fix_mends_exactly_the_tables_that_hccl_takes_once_their_syntax_is_right() {
    let options = ValidateOptions::default();
    let mut mended = 0;
    for (path, row) in corpus().into_iter().filter(|(_, row)| row[2].contains("once that is fixed"))
    {
        let fixed = fix(&Document::parse(std::fs::read(&path).unwrap()), &options).unwrap();
        let is_taken = !validate(&fixed.document, &options).chips().is_empty();
        assert_eq!(is_taken, row[2].contains("accepted once"), "{path:?}");
        mended += usize::from(is_taken);
    }
    assert_eq!(mended, 8);
}

#[test]
#[ignore = "needs ../shared/corpus"]
fn dialects_are_recognised() {
    for row in rows(&shared("corpus/sources.tsv")) {
        let Some(found) = judge(&shared("corpus").join(&row[0]), None).dialect() else { continue };
        let is_fair = match (found.name(), row[4].as_str()) {
            // These are plain tables with extra keys, and cannot be told apart for certain.
            ("1.0" | "1.2" | "2.0" | "mindie" | "mindcluster", "mindie" | "mindcluster")
            | ("mindie", "1.2") => true,
            ("ge-wrapper", "1.2-wrapped") | ("unfinished", "global") | ("1.0", "1.1") => true,
            (found, meant) => found == meant || row[0].contains("mixed-templates"),
        };
        assert!(is_fair, "{} is {found}, not {}", row[0], row[4]);
    }
}

/// Each server's ranks and devices, as the file gives them.
fn members(table: &Value) -> Option<Vec<Vec<String>>> {
    let device = |device: &Value| {
        format!("{} {}", device["rank_id"].as_str().unwrap(), device["device_id"].as_str().unwrap())
    };
    let servers = table.get("server_list")?.as_array()?.iter();
    Some(
        servers
            .map(|server| server["device"].as_array().unwrap().iter().map(device).collect())
            .collect(),
    )
}

#[test]
#[ignore = "needs ../shared/corpus"]
fn every_server_of_every_accepted_table_launches_with_its_own_ranks() {
    let (mut listed, mut others) = (0, 0);
    for (path, _) in corpus().into_iter().filter(|(_, row)| row[1] != "none") {
        let (sandbox, report) = (Sandbox::new(), judge(&path, None));
        let expected = members(&serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap());
        let mut ranks = Vec::new();
        for index in 0..report.servers().unwrap() {
            let script = "sh -c 'test -r \"$RANK_TABLE_FILE\" && echo $RANK_ID $ASCEND_DEVICE_ID $RANK_SIZE'";
            let ran = sandbox
                .run(&format!("launch {} --server-index {index} -- {script}", path.display()))
                .ok();
            let size = format!(" {}", report.ranks().unwrap());
            let mut seen: Vec<&str> = ran
                .out
                .lines()
                .map(|line| line.split_once("] ").unwrap().1.strip_suffix(&size).unwrap())
                .collect();
            if let Some(mut expected) = expected.as_ref().map(|servers| servers[index].clone()) {
                seen.sort_unstable();
                expected.sort_unstable();
                assert_eq!(seen, expected, "{path:?}");
            }
            ranks.extend(
                seen.iter().map(|line| line.split(' ').next().unwrap().parse::<usize>().unwrap()),
            );
        }
        ranks.sort_unstable();
        assert!(ranks.into_iter().eq(0..report.ranks().unwrap()), "{path:?}");
        *(if expected.is_some() { &mut listed } else { &mut others }) += 1;
    }
    println!("{listed} tables with a server_list, {others} others");
    assert!(listed > 30 && others > 20);
}
