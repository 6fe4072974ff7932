//! `merge` and `convert`.

use serde_json::{Value, json};

use crate::generate::listing;
use crate::profiles::cluster;
use crate::support::{Sandbox, case, rows, shared, snapshot, table};

#[test]
fn merge_joins_what_each_server_says_and_keeps_its_fields() {
    let sandbox = Sandbox::new().with_npus(0..2).set("MODEL", "Ascend910");
    sandbox.shell("for n in 1 2; do SERVER=$n ranktable gen --host-ip 10.0.0.$n -o $n.json; done; sed -i 's/\"host_ip\"/\"rack\": [7], &/' 2.json").ok();
    sandbox.run("merge 2.json 1.json -o all.json --for mindie").ok();
    sandbox.run("validate all.json --strict --chip A3 --for mindie").ok();
    let all: Value = serde_json::from_str(&sandbox.read("all.json")).unwrap();
    assert_eq!(
        listing(&all),
        [
            "10.0.0.2 0 10.1.2.1 0",
            "10.0.0.2 1 10.1.2.2 1",
            "10.0.0.1 0 10.1.1.1 2",
            "10.0.0.1 1 10.1.1.2 3"
        ]
    );
    assert_eq!(
        (
            &all["server_list"][0]["rack"],
            all["super_pod_list"][0]["server_list"].as_array().unwrap().len()
        ),
        (&json!([7]), 2)
    );
    sandbox
        .shell("sed s/10.0.0.1/10.0.0.3/ 1.json > same_ip.json; sed s/10.1.1/10.1.3/ same_ip.json > same_sdid.json")
        .ok();
    let mixed = format!("merge 1.json {}", case("v20-base.json"));
    snapshot!(sandbox.transcript(&[
        "merge 1.json 1.json",
        "merge 1.json same_ip.json",
        "merge 1.json same_sdid.json",
        &mixed
    ]));
}

#[test]
fn keep_and_drop_cut_and_renumber() {
    let sandbox = cluster();
    let cut = |flags: &str| listing(&sandbox.run(&format!("convert {flags}")).ok().json());
    assert_eq!(cut("--drop 10.0.0.1"), ["10.0.0.2 0 10.1.1.1 0", "10.0.0.2 1 10.1.1.2 1"]);
    assert_eq!(
        cut("--keep 10.0.0.1:1,10.0.0.2:0,1 --drop 10.0.0.2:0"),
        ["10.0.0.1 1 10.1.0.2 0", "10.0.0.2 1 10.1.1.2 1"]
    );
    sandbox.run("gen --hosts fd00::1,fd00::1:2 --devices 3 -o six.json").ok();
    assert_eq!(
        [cut("six.json --keep fd00::1:2").len(), cut("six.json --keep [fd00::1]:2").len()],
        [3, 1]
    );
    let commands = [
        "convert --drop 10.0.0.9",
        "convert --keep 10.0.0.1:4-7",
        "convert --drop 10.0.0.1,10.0.0.2",
        "convert --drop 10.0.0.1:1 --chip 910",
        "convert --to hostfile",
    ];
    snapshot!(sandbox.transcript(&commands));
}

#[test]
fn a_hostfile_names_only_what_mpirun_can_reach() {
    let hostfile = |table: &Value| Sandbox::with_table(table).run("convert --to hostfile");
    let [named, mut labelled] = ["node1", "rack 1"].map(|id| table(&[(id, &[(0, 0)])]));
    assert_eq!(hostfile(&named).ok().out, "node1 slots=1\n");
    hostfile(&labelled).exits(2).says("set its host_ip");
    labelled["server_list"][0]["host_ip"] = "10.0.0.1".into();
    assert_eq!(hostfile(&labelled).ok().out, "10.0.0.1 slots=1\n");
}

#[test]
fn every_1_x_form_becomes_1_0_and_names_what_it_loses() {
    let losses =
        ["group-base", "lab-base", "v11-sub-version", "v12-base", "v12-backup"].map(|name| {
            let (sandbox, source) = (Sandbox::new(), case(&format!("{name}.json")));
            let ran = sandbox.run(&format!("convert {source} --to 1.0 -o new.json")).ok();
            sandbox.run("validate new.json --strict --chip 910B").ok();
            assert!(
                !sandbox
                    .run(&format!("diff {source} new.json --format json"))
                    .out
                    .contains("ranks-moved")
            );
            ran.err
        });
    snapshot!(losses.concat());
    let sandbox = Sandbox::new();
    sandbox
        .run(&format!(
            "convert {} --to 1.2 --drop node-0 --chip A3 -o new.json",
            case("v12-labelled-10.json")
        ))
        .ok();
    sandbox.run("validate new.json --strict --chip A3 --allow newer-cann").ok();
}

#[test]
fn version_2_0_is_cut_and_merged_but_not_converted() {
    let sandbox = Sandbox::new();
    sandbox.run("gen --servers 3 --devices 2 --chip 950").ok().says("only an example");
    sandbox.run("convert --keep server-0 -o a.json").ok();
    sandbox.run("convert --drop server-0 -o b.json").ok();
    assert_eq!(sandbox.run("merge a.json b.json").ok().out, sandbox.read("rank_table.json"));
    sandbox.run("merge a.json a.json").exits(2).says("local_id");
    for command in [
        "convert --to 1.0",
        &format!("convert {} --to 2.0", case("v10-base.json")),
        "gen --hosts a --chip 950 -o -",
    ] {
        sandbox.run(command).exits(2).says("hccl_rootinfo.json");
    }
}

#[test]
fn one_job_is_taken_out_of_a_global_table() {
    let server = |host: u32| json!({"server_id": "10.0.0.1", "server_ip": format!("10.0.1.{host}"), "device": [{"device_id": host.to_string(), "device_ip": format!("10.1.0.{host}"), "rank_id": "0"}]});
    let groups = json!([{"group_id": "0", "server_list": [{"server_ip": "10.0.1.9"}]}, {"group_id": "2", "server_list": [server(1), server(2)]}]);
    let sandbox = Sandbox::with_table(
        &json!({"status": "completed", "version": "1.0", "server_group_list": groups}),
    );
    sandbox.run("convert").exits(2).says("one of: 2.0, 2.1");
    sandbox.write("it's global.json", sandbox.read("rank_table.json"));
    let refusal = sandbox.shell(r#"ranktable show "it's global.json""#).exits(2).says("--part 2.0");
    let advice = refusal.err.split('`').nth(1).unwrap();
    assert_eq!(listing(&sandbox.shell(advice).ok().json()), ["10.0.0.1 1 10.1.0.1 0"]);
    let part = sandbox.run("convert --part 2.1").ok().says("group_id").json();
    assert_eq!(
        (listing(&part), &part["server_list"][0]["container_ip"]),
        (vec!["10.0.0.1 2 10.1.0.2 0".to_owned()], &json!("10.0.1.2"))
    );
}

#[test]
#[ignore = "needs ../shared/corpus"]
fn every_sound_real_table_converts_to_one_that_hccl_takes() {
    let (sandbox, mut converted) = (Sandbox::new(), 0);
    for path in rows(&shared("corpus/verdicts.tsv"))
        .iter()
        .map(|row| shared("corpus").join(&row[0]).display().to_string())
    {
        if sandbox.run(&format!("validate {path}")).status == 0 {
            let first = sandbox.run(&format!("convert {path} -o new.json --force"));
            let part = first
                .err
                .split("one of: ")
                .nth(1)
                .map(|parts| parts.split([',', '\n']).next().unwrap().to_owned());
            part.map_or(first, |part| {
                sandbox.run(&format!("convert {path} --part {part} -o new.json --force"))
            })
            .ok();
            sandbox.run("validate new.json").ok().says("HCCL accepts it");
            converted += 1;
        }
    }
    assert!(converted > 65, "{converted}");
}
