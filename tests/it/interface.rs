//! The flags, JSON keys and rule names that programs rely on. `UPDATE=1 cargo test` adds new ones to
//! `fixtures/interface.txt`, and nothing takes one out.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Sandbox, repository};

const REPORTS: [&str; 14] = [
    "validate bad.json",
    "validate bad.json --fix --dry-run",
    "validate none.json",
    "show bad.json",
    "diff rank_table.json bad.json",
    "diff rank_table.json other.json",
    "diff other.json rank_table.json",
    "env --server-index 0",
    "doctor --server-index 0",
    "status",
    "wait",
    "logs --rank 0",
    "diagnose",
    "explain",
];

fn flags(sandbox: &Sandbox) -> Vec<String> {
    let script = sandbox.run("completions fish").ok().out;
    let of_commands = script.lines().filter_map(|line| line.split_once("_using_subcommand "));
    let flags = of_commands.flat_map(|(_, rest)| {
        let command = rest.split(['"', ';']).next().unwrap();
        let words: Vec<&str> = rest.split(" -d ").next().unwrap().split(' ').collect();
        let flag = |pair: &[&str]| match pair[0] {
            "-l" => Some(format!("{command} --{}", pair[1])),
            "-s" => Some(format!("{command} -{}", pair[1])),
            _ => None,
        };
        words.windows(2).filter_map(flag).collect::<Vec<_>>()
    });
    flags.collect()
}

fn keys(path: &str, value: &Value) -> Vec<String> {
    let member = |(key, value)| keys(&format!("{path}.{key}"), value);
    match value {
        Value::Object(members) => members.iter().flat_map(member).collect(),
        Value::Array(items) if !items.is_empty() => {
            items.iter().flat_map(|item| keys(&format!("{path}[]"), item)).collect()
        }
        Value::String(name) if path == "explain [].name" => vec![format!("explain {name}")],
        Value::String(_) => vec![format!("{path} is a string")],
        Value::Number(_) => vec![format!("{path} is a number")],
        Value::Bool(_) => vec![format!("{path} is a boolean")],
        Value::Array(_) | Value::Null => Vec::new(),
    }
}

fn interface() -> BTreeSet<String> {
    let sandbox = Sandbox::with_example();
    let table = sandbox.read("rank_table.json");
    sandbox.write("bad.json", table.replace("\"9\"", "8"));
    sandbox.run("gen --hosts 127.0.0.2,127.0.0.1,c --devices 4 -o other.json").ok();
    let job = "[ $RANK_ID = 0 ] || exec sleep 100; echo RuntimeError: NPU out of memory.; exit 1";
    sandbox.run(&format!("launch --server-index 0 -- sh -c '{job}'")).exits(1);
    let reports = REPORTS.iter().flat_map(|line| {
        let json = serde_json::from_str(&sandbox.run(&format!("{line} --format json")).out);
        keys(&format!("{} ", line.split(' ').next().unwrap()), &json.unwrap_or_default())
    });
    let machine = Sandbox::new().with_npus(0..1).set("PROCESSES", "| 0 0 | 4999999 | train |");
    let devices = keys("devices ", &machine.run("devices --format json").ok().json());
    reports.chain(devices).chain(flags(&sandbox)).collect()
}

#[test]
fn nothing_that_was_released_is_gone_and_all_that_is_new_is_listed() {
    let path = repository("fixtures/interface.txt");
    let mut listed: BTreeSet<String> =
        std::fs::read_to_string(&path).unwrap().lines().map(str::to_owned).collect();
    let current = interface();
    if std::env::var_os("UPDATE").is_some() {
        listed.extend(current.clone());
        std::fs::write(&path, listed.iter().map(|line| format!("{line}\n")).collect::<String>())
            .unwrap();
    }
    let [gone, new] =
        [(&listed, &current), (&current, &listed)].map(|(a, b)| Vec::from_iter(a.difference(b)));
    assert!(gone.is_empty(), "programs rely on {gone:#?}");
    assert!(new.is_empty(), "if these are to be kept for good, run UPDATE=1 cargo test: {new:#?}");
}
