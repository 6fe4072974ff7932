//! `diff`.

use serde_json::{Value, json};

use crate::support::{Sandbox, case, snapshot, table};

fn base() -> Value {
    table(&[("a", &[(0, 0), (1, 1)]), ("b", &[(0, 2), (1, 3)])])
}

fn against_base(change: impl FnOnce(&mut Value)) -> Sandbox {
    let sandbox = Sandbox::with_table(&base());
    let mut other = base();
    change(&mut other);
    sandbox.write("other.json", other.to_string());
    sandbox
}

#[test]
fn layout_and_key_order_are_no_change() {
    let sandbox = against_base(|_| ());
    let reordered = sandbox
        .read("other.json")
        .replacen('{', "\u{feff}{\"version\": \"1.\\u0030\",\r\n", 1)
        .replace(",\"version\":\"1.0\"", "");
    sandbox.write("other.json", reordered);
    let found = sandbox.run("diff rank_table.json other.json --format json").ok().json();
    assert_eq!(found, json!({"same_topology": true, "same_checksum": true, "changes": []}));
}

#[test]
fn each_kind_of_change_is_named() {
    let mut other = table(&[("b", &[(0, 1), (2, 0)]), ("c", &[(4, 2)])]);
    other["server_list"][0]["host_ip"] = "10.0.0.2".into();
    other["server_list"][0]["device"][0]["device_port"] = "16667".into();
    let sandbox = against_base(|table| *table = other);
    snapshot!(sandbox.transcript(&[
        "diff rank_table.json other.json",
        "diff rank_table.json other.json --format json"
    ]));
}

#[test]
fn what_only_the_checksum_sees_is_reported_as_that() {
    let changes: [fn(&mut Value); 4] = [
        |table| table["server_list"][1]["host_nic_ip"] = "reserve".into(),
        |table| table["server_list"][1]["device"][0]["rank_id"] = "02".into(),
        |table| table["server_list"].as_array_mut().unwrap().reverse(),
        |table| table["version"] = "1.2".into(),
    ];
    let transcripts = changes.map(|change| {
        let sandbox = against_base(change);
        sandbox.run("diff rank_table.json other.json --topology-only").ok();
        sandbox.run("diff rank_table.json other.json").exits(1).transcript()
    });
    snapshot!(transcripts.join("\n"));
}

#[test]
fn one_server_inserted_in_a_thousand_is_a_few_lines() {
    let sandbox = Sandbox::new();
    sandbox.run("gen --hosts n[1-1000] --device-subnet 10.0.0.0/16").ok();
    sandbox
        .run("gen --hosts n[1-500],new,n[501-1000] --device-subnet 10.0.0.0/16 -o other.json")
        .ok();
    snapshot!(sandbox.transcript(&["diff rank_table.json other.json"]));
}

#[test]
fn in_2_0_every_byte_counts_and_levels_are_topology() {
    let sandbox = Sandbox::new();
    let text = std::fs::read_to_string(case("v20-base.json")).unwrap();
    sandbox.write("a.json", &text);
    sandbox.write("spaced.json", format!("{text}\n"));
    sandbox.write("moved.json", text.replace("10.31.1.1", "10.31.1.9"));
    snapshot!(sandbox.transcript(&[
        "diff a.json a.json",
        "diff a.json spaced.json",
        "diff a.json moved.json"
    ]));
}

#[test]
fn one_cluster_in_three_forms_has_one_topology() {
    for other in ["group-base.json", "lab-base.json"] {
        let ran = Sandbox::new()
            .run(&format!("diff {} {} --format json", case("v10-base.json"), case(other)))
            .exits(1);
        assert_eq!(
            (&ran.json()["same_topology"], &ran.json()["same_checksum"]),
            (&json!(true), &json!(false))
        );
    }
}

#[test]
fn a_faulty_table_is_compared_but_never_passes() {
    let sandbox =
        against_base(|table| table["server_list"][1]["device"][1]["device_ip"] = "10.1.0.1".into());
    sandbox
        .run("diff rank_table.json other.json")
        .exits(1)
        .says("changed from 10.1.1.2 to 10.1.0.1")
        .says("device-ip-unique");
    sandbox.run("diff other.json other.json").exits(1);
}

#[test]
fn a_valid_table_does_not_differ_from_itself() {
    let sandbox = Sandbox::new();
    let global = r#"{"version": "1.0", "status": "completed", "server_group_list": [{"group_id": "0", "server_count": "1",
        "server_list": [{"server_id": "a", "server_ip": "10.0.0.1", "device": [{"device_id": "0", "device_ip": "10.1.0.1", "rank_id": "0"}]}]}]}"#;
    sandbox.write("global.json", global);
    for table in
        ["global.json".to_owned(), crate::support::case("group-device-ip-bad-one-pod.json")]
    {
        sandbox.run(&format!("validate {table}")).ok();
        assert!(
            sandbox.run(&format!("diff {table} {table} --format json")).ok().json()["changes"]
                == serde_json::json!([])
        );
    }
}
