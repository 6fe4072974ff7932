//! What `validate` prints, and its options.

use serde_json::{Value, json};

use crate::support::{Sandbox, case, snapshot};

const FAULTY: &str = r#"{
  "status": "completed",
  "version": "1.0",
  "server_count": "3",
  "server_list": [
    {"server_id": "节点-0", "device": [
      {"device_id": "0", "device_ip": "10.1.0.1", "rank_id": "0"},
      {"device_id": "0", "device_ip": "10.1.0.300", "rank_id": "1"}]},
    {"server_id": "节点-1", "hostip": "10.0.0.2", "device": [
      {"device_id": 0, "device_ip": "10.1.0.1", "rank_id": "2"},
      {"device_id": "1", "device_ip": "10.1.0.4", "rank_id": "2"}]}]
}
"#;

fn faulty() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("t.json", FAULTY);
    sandbox
}

fn found(sandbox: &Sandbox, arguments: &str) -> Vec<String> {
    let report = sandbox.run(&format!("validate --format json {arguments}")).json();
    let entry = |found: &Value| {
        format!("{} {}", found["severity"].as_str().unwrap(), found["rule"].as_str().unwrap())
    };
    report["files"][0]["diagnostics"].as_array().unwrap().iter().map(entry).collect()
}

#[test]
fn every_fault_is_shown_in_one_run() {
    snapshot!(faulty().transcript(&["validate t.json"]));
}

#[test]
fn formats_for_machines() {
    let sandbox = Sandbox::new();
    sandbox.write("a,b%\n.json", std::fs::read(case("v10-rank-id-duplicate.json")).unwrap());
    snapshot!(
        ["json", "github", "sarif"]
            .map(|format| {
                sandbox
                    .run(&format!("validate 'a,b%\n.json' gone.json --format {format}"))
                    .exits(2)
                    .out
                    .replace(env!("CARGO_PKG_VERSION"), "VERSION")
            })
            .join("\n")
    );
}

#[test]
fn with_several_files_all_are_judged_and_the_worst_status_wins() {
    let sandbox = faulty();
    let good = case("v10-base.json");
    sandbox.run(&format!("validate {good} {good}")).ok();
    sandbox.run(&format!("validate t.json {good}")).exits(1).says("v10-base.json: valid");
    sandbox
        .run(&format!("validate gone.json t.json {good}"))
        .exits(2)
        .says("t.json: invalid")
        .says("v10-base.json: valid");
}

#[test]
fn without_a_chip_the_summary_names_those_that_take_the_table() {
    let cases = [
        "v10-shape-1x16",
        "v10-device-ip-missing",
        "v12-sdid-duplicate",
        "v12-backup-ip-self",
        "v10-shape-0-1-8",
    ];
    let mut commands =
        cases.map(|name| format!("validate {}", case(&format!("{name}.json")))).to_vec();
    commands.push(format!("validate --chip A2 {}", case("v10-shape-0-1-8.json")));
    commands.push(format!("validate --chip 950 {}", case("v10-base.json")));
    snapshot!(Sandbox::new().transcript(&commands.iter().map(String::as_str).collect::<Vec<_>>()));
}

#[test]
fn a_table_that_each_chip_refuses_for_its_own_reason_fails() {
    let mut table = crate::support::table(&[("a", &[(16, 0), (17, 1)]), ("b", &[(0, 2)])]);
    table["server_list"][0]["host_nic_ip"] = "reserve".into();
    assert_eq!(
        found(&Sandbox::with_table(&table), "--allow newer-cann"),
        ["error device-id-range", "error devices-per-server-equal"]
    );
}

#[test]
fn one_cause_is_one_diagnostic() {
    type Slip = fn(&mut Value, usize);
    let slips: [(&str, Slip); 5] = [
        ("error rank-id-unique", |device, position| {
            device["rank_id"] = position.to_string().into()
        }),
        ("error device-ip-unique", |device, position| {
            device["device_ip"] = format!("10.9.0.{position}").into()
        }),
        ("error ip-syntax", |device, position| {
            device["device_ip"] = format!("192.{position}.*.6").into()
        }),
        ("error wrong-type", |device, position| device["device_id"] = position.into()),
        ("error device-ip-required", |device, _| device["device_ip"] = "".into()),
    ];
    for (expected, slip) in slips {
        let mut table = Sandbox::new()
            .run("gen --hosts n[1-4] --devices 4 --device-subnet 29.1.0.0/24 -o -")
            .json();
        for server in table["server_list"].as_array_mut().unwrap() {
            server["device"]
                .as_array_mut()
                .unwrap()
                .iter_mut()
                .enumerate()
                .for_each(|(position, device)| slip(device, position));
        }
        assert_eq!(found(&Sandbox::with_table(&table), "--chip 910B"), [expected]);
    }
}

#[test]
fn strict_fails_on_warnings_and_allow_silences_a_rule() {
    let sandbox = Sandbox::with_example();
    sandbox.run("validate --strict").exits(1).says("fails --strict");
    sandbox.run("validate --strict --allow example-address").ok();
    sandbox.run("validate --allow exampel-address").exits(2).says("did you mean example-address?");
    sandbox
        .run(&format!(
            "validate --chip 910 --allow device-count-910 {}",
            case("v10-shape-1x6.json")
        ))
        .ok();
    sandbox
        .run(&format!("validate --allow json-syntax {}", case("v10-json-truncated.json")))
        .exits(1);
}

#[test]
fn the_path_is_judged_with_symlinks_resolved() {
    let sandbox = Sandbox::with_example();
    sandbox.write("old.json.d/t.json", sandbox.read("rank_table.json"));
    std::os::unix::fs::symlink("old.json.d/t.json", sandbox.path("bad.json")).unwrap();
    std::os::unix::fs::symlink("rank_table.json", sandbox.path("good.txt")).unwrap();
    sandbox.run("validate bad.json").exits(1).says("file-path");
    sandbox.run("validate good.txt").ok();
}

#[test]
fn tables_for_other_readers_are_named_and_fail_with_a_chip() {
    let device = json!({"device_id": "0", "device_ip": "10.1.0.1"});
    let entry = |id: u32| json!({"server_id": "a", "device_id": id.to_string(), "device_ip": format!("10.1.0.{id}"), "cluster_id": id.to_string()});
    let server = json!({"server_id": "10.0.0.1", "server_ip": "10.0.1.1", "device": [{"device_id": "0", "device_ip": "10.1.0.1", "rank_id": "0"}]});
    let tables = [
        ("hixl", json!({"server_list": [{"server_id": "a", "device": [device]}]})),
        ("vllm-pd", json!({"prefill_device_list": [entry(1)], "decode_device_list": [entry(2)]})),
        (
            "global",
            json!({"server_group_list": [{"group_id": "2", "server_list": [server, server]}]}),
        ),
        ("ge-wrapper", json!({"RankTable": crate::support::table(&[("a", &[(0, 0)])])})),
    ];
    for (dialect, mut table) in tables {
        (table["version"], table["status"]) = ("1.2".into(), "completed".into());
        let sandbox = Sandbox::with_table(&table);
        let file = &sandbox.run("validate --strict --format json").ok().json()["files"][0];
        assert_eq!((&file["dialect"], &file["chips"]), (&json!(dialect), &json!([])));
        sandbox.run("validate --chip 910B").exits(1).says("HCCL cannot read");
        sandbox.run("launch -- true").exits(125).says("ranktable convert");
    }
}

#[test]
fn mindie_adds_its_demands_only_when_asked() {
    let sandbox = Sandbox::new();
    sandbox.write("t.json", std::fs::read(case("v10-shape-uneven.json")).unwrap());
    sandbox.chmod("t.json", 0o644);
    sandbox.run("validate t.json").ok();
    assert_eq!(
        found(&sandbox, "t.json --for mindie"),
        [
            "error mindie-file-mode",
            "error mindie-container-ip",
            "error mindie-server-id",
            "error mindie-shape"
        ]
    );
}

#[test]
fn a_site_schema_adds_rules_and_fetches_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("t.json", std::fs::read(case("v10-base.json")).unwrap());
    let device = json!({"properties": {"device_ip": {"pattern": "^10\\.20\\.0\\.|1$"}}});
    let server = json!({"properties": {"device": {"items": device}}});
    sandbox.write(
        "site.json",
        json!({"required": ["owner"], "properties": {"server_list": {"items": server}}})
            .to_string(),
    );
    sandbox.write("remote.json", r#"{"$ref": "http://127.0.0.1:9/schema.json"}"#);
    sandbox.write("wrong.json", r#"{"type": "table"}"#);
    snapshot!(sandbox.transcript(&[
        "validate t.json --schema site.json",
        "validate t.json --schema remote.json"
    ]));
    sandbox.run("validate t.json --schema wrong.json").exits(2).says("not a valid JSON Schema");
}

#[test]
fn a_site_schemas_formats_count_in_every_draft() {
    let sandbox = Sandbox::new();
    sandbox.write("t.json", std::fs::read(case("v10-base.json")).unwrap());
    let drafts = [
        None,
        Some("https://json-schema.org/draft/2020-12/schema"),
        Some("https://json-schema.org/draft/2019-09/schema"),
        Some("http://json-schema.org/draft-07/schema#"),
    ];
    for draft in drafts {
        for (format, errors) in [("ipv4", 0), ("ipv6", 4), ("of-our-own", 0)] {
            let device = json!({"properties": {"device_ip": {"$ref": "#/definitions/ip"}}});
            let server = json!({"properties": {"device": {"items": device}}});
            let mut schema = json!({
                "definitions": {"ip": {"format": format}},
                "properties": {"server_list": {"items": server}},
            });
            if let Some(draft) = draft {
                schema["$schema"] = draft.into();
            }
            sandbox.write("site.json", schema.to_string());
            let ran = sandbox.run("validate t.json --schema site.json").exits(errors.min(1));
            let help = "to match /definitions/ip/format of the schema";
            assert_eq!(ran.out.matches(help).count(), errors as usize, "{draft:?}: {ran:?}");
        }
    }
}

#[test]
fn fix_makes_small_edits_and_guesses_nothing() {
    let sandbox = faulty();
    sandbox.chmod("t.json", 0o640);
    snapshot!(sandbox.transcript(&["validate t.json --fix --dry-run"]));
    assert_eq!(sandbox.read("t.json"), FAULTY);
    sandbox.run("validate t.json --fix").exits(1);
    let expected = FAULTY
        .replace(r#"count": "3""#, r#"count": "2""#)
        .replace(": 0,", ": \"0\",")
        .replace("hostip", "host_ip");
    assert_eq!((sandbox.read("t.json"), sandbox.mode("t.json")), (expected, 0o640));
}

#[test]
fn fix_trims_an_id_wherever_it_is_referred_to() {
    let (sandbox, clean) =
        (Sandbox::new(), std::fs::read_to_string(case("v12-base.json")).unwrap());
    assert_eq!(clean.matches("node-1").count(), 2);
    sandbox.write("t.json", clean.replace("node-1", "node-1 "));
    sandbox.run("validate t.json --chip A3 --fix").ok();
    assert_eq!(sandbox.read("t.json"), clean);
}

#[test]
fn fix_leaves_alone_what_it_cannot_read_or_count() {
    let sandbox = Sandbox::new();
    let unfinished = FAULTY.replace("completed", "initializing");
    let abridged = FAULTY.replace("]}]\n", "]}, ...]\n");
    for (text, kept) in
        [(&FAULTY[..FAULTY.len() - 3], ": 0,"), (&unfinished, "\"3\""), (&abridged, "\"3\"")]
    {
        sandbox.write("t.json", text);
        sandbox.run("validate t.json --fix").exits(1);
        assert!(sandbox.read("t.json").contains(kept), "{text}");
    }
}

#[test]
fn fix_is_a_filter_for_standard_input() {
    let ran = Sandbox::new()
        .shell(&format!("ranktable validate --fix - < {}", case("v10-version-missing.json")))
        .ok();
    assert!(ran.out.starts_with("{\n  \"version\": \"1.0\",\n  \"status\""), "{ran:?}");
}

#[test]
fn text_from_a_table_cannot_drive_the_terminal() {
    let table =
        crate::support::table(&[("a\x1b[2J\u{202e}", &[(0, 0)]), ("a\x1b[2J\u{202e}", &[(0, 1)])]);
    let sandbox = Sandbox::with_table(&table);
    sandbox.write("raw.json", sandbox.read("rank_table.json").replace("\\u001b", "\x1b"));
    for command in [
        "validate",
        "validate raw.json",
        "validate raw.json --fix --dry-run",
        "env --no-check --server-index 0",
    ] {
        let transcript = sandbox.run(command).transcript();
        assert!(
            transcript.contains("[2J") && !transcript.contains(['\x1b', '\u{202e}']),
            "{transcript}"
        );
    }
}

#[test]
fn explain_knows_rules_and_error_codes() {
    snapshot!(Sandbox::new().transcript(&[
        "explain rank-id-unique",
        "explain ei0006",
        "explain rank-id-uniq",
        "explain EI0099"
    ]));
}

#[test]
#[ignore = "needs the SARIF schema from the npm package @microsoft/jest-sarif, named by $SARIF_SCHEMA"]
fn sarif_meets_its_schema() {
    let published = std::fs::read_to_string(std::env::var("SARIF_SCHEMA").unwrap()).unwrap();
    // Its pattern for a language has a stray bracket, which is no valid regular expression.
    let schema: Value = serde_json::from_str(&published.replace("{2}]?$", "{2}$")).unwrap();
    let validator = jsonschema::validator_for(&schema).unwrap();
    let sandbox = faulty();
    sandbox.write("名 #1.json", FAULTY);
    for files in [
        "t.json '名 #1.json' gone.json".to_owned(),
        case("v10-base.json"),
        case("v10-json-empty.json"),
    ] {
        let log = sandbox.run(&format!("validate --format sarif {files}")).json();
        assert_eq!(
            validator.iter_errors(&log).map(|error| error.to_string()).collect::<Vec<_>>(),
            [""; 0]
        );
    }
    assert!(!validator.is_valid(&json!({"version": "2.1.0", "runs": [{}]})));
}
