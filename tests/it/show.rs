//! `show`.

use crate::support::{Sandbox, snapshot};

/// A device of the middle server is given the address of the very first.
fn shown(flags: &str) -> String {
    let sandbox = Sandbox::new();
    let mut table =
        sandbox.run(&format!("gen {flags} --device-subnet 10.1.0.0/16 -o -")).ok().json();
    let servers = table["server_list"].as_array_mut().unwrap();
    let middle = servers.len() / 2;
    servers[middle]["device"][1]["device_ip"] = "10.1.0.1".into();
    sandbox.write("t.json", format!("{table:#}"));
    sandbox.run("show t.json").exits(1).out
}

#[test]
fn a_few_servers_are_boxes_and_many_fold_with_their_faults_marked() {
    let pictures = [
        "--hosts n[1-2] --devices 4",
        "--hosts n[1-6] --chip A3 --super-pods 2",
        "--hosts n[1-4096]",
        "--hosts n[1-4096] --chip A3",
    ]
    .map(shown);
    assert!(pictures.iter().all(|picture| picture.lines().count() < 50));
    let mut rows =
        pictures.iter().flat_map(|picture| picture.lines()).filter(|line| line.contains('■'));
    assert!(rows.all(|row| row.chars().count() <= 100));
    snapshot!(pictures.join("\n"));
}

#[test]
fn a_table_too_broken_for_a_model_is_still_drawn() {
    let sandbox = Sandbox::with_example();
    sandbox.write(
        "t.json",
        sandbox.read("rank_table.json").replace("\"rank_id\": \"3\"", "\"rank_id\": \"x\""),
    );
    sandbox.run("show t.json").exits(1).says("device 3 ✗").says("rank ?");
    assert_eq!(
        sandbox.run("show t.json --format json").json()["servers"][0]["devices"][3]["fault"],
        "error"
    );
}
