//! The main job as a new user types it, and the same with bad input.

use crate::support::{Sandbox, snapshot};

#[test]
fn tables_and_plans_read_well() {
    snapshot!(Sandbox::new().transcript(&[
        "gen --servers 2 --devices 8",
        "validate",
        "env --server-index 1",
        "env --rank 9",
        "launch --server-index 1 --dry-run -- python3 main.py --rank=@RANK_ID@",
        "gen --servers 3 --devices 8 -o bigger.json",
        "diff rank_table.json bigger.json",
    ]));
}

#[test]
fn server_1_runs_ranks_8_to_15_with_a_log_each() {
    let sandbox = Sandbox::with_example();
    sandbox.write(
        "main.sh",
        "echo $RANK_ID $ASCEND_DEVICE_ID $DEVICE_ID $RANK_SIZE $JOB_ID $RANK_TABLE_FILE",
    );
    let ran =
        sandbox.run("launch --server_index=1 --devices_num=8 --job-id 10087 -- sh main.sh").ok();
    for device in 0..8 {
        let rank = device + 8;
        let line = format!("{rank} {device} {device} 16 10087");
        assert!(
            ran.out.contains(&format!("[rank {rank}] {line} /sandbox/rank_table.json\n")),
            "{ran:?}"
        );
        assert!(sandbox.read(&format!("logs/10087/train_{rank}.log")).starts_with(&line));
    }
    assert_eq!((ran.out.lines().count(), sandbox.list("logs/10087").len()), (8, 8));
    snapshot!(ran.err);
}

#[test]
fn with_no_command_each_rank_prints_its_binding() {
    let ran = Sandbox::with_example().run("launch --server-index 1").ok().says("built-in check");
    snapshot!(ran.sorted_lines().join("\n"));
}

#[test]
fn servers_agree_on_the_job_id_whatever_the_layout_of_their_copy() {
    let sandbox = Sandbox::with_example();
    let table: serde_json::Value = serde_json::from_str(&sandbox.read("rank_table.json")).unwrap();
    sandbox.write("elsewhere/copy.json", table.to_string());
    sandbox.run("gen --servers 3 -o other.json").ok();
    let job_id = |flags: &str| {
        sandbox.run(&format!("env --format json {flags}")).ok().json()["job_id"].clone()
    };
    assert_eq!(job_id("--server-index 0"), job_id("--server-index 1 --table elsewhere/copy.json"));
    assert_ne!(job_id("--server-index 0"), job_id("--server-index 0 other.json"));
}

#[test]
fn bad_input_gets_one_message_and_starts_nothing() {
    let sandbox = Sandbox::with_example();
    let table = sandbox.read("rank_table.json");
    sandbox.write("empty.json", "");
    sandbox.write("cut.json", &table[..200]);
    sandbox.write("main.py", "");
    snapshot!(sandbox.transcript(&[
        "validate missing.json",
        "validate empty.json",
        "validate cut.json",
        "diff rank_table.json cut.json",
        "env missing.json",
        "launch empty.json -- touch started",
        "launch --server-index 2 -- touch started",
        "launch -- touch started",
        "launch --server-index 1 --job-id a/b -- touch started",
        "launch --server-index 1 -- no-such-command",
        "launch --server-index 1 -- ./main.py",
        "launch --server-index 1 -- main.py",
        "launch --server-index 1 python3 main.py",
        "launch --server-index 1 --",
        "launch --server-index 1 --devices 4 -- touch started",
        "launch --server-index 1 -- touch @RANKID@",
        "launch --server-index 1 --log-name one.log -- touch started",
        "launch --server-index 1 -e NAME -- touch started",
        "launch --server-index 1 --source missing.sh -- touch started",
        "env --rank 16",
        "gen --servers 4",
    ]));
    assert_eq!(sandbox.list(""), ["cut.json", "empty.json", "main.py", "rank_table.json"]);
    assert_eq!(sandbox.read("rank_table.json"), table);
}

#[test]
fn the_table_is_the_argument_else_the_variable_else_the_default() {
    let sandbox = Sandbox::with_example().set("RANK_TABLE_FILE", "one.json");
    sandbox.run("gen --servers 1 -o one.json").ok();
    sandbox.run("validate").ok().says("one.json, named by $RANK_TABLE_FILE").says("1 server");
    sandbox.run("validate rank_table.json").ok().says("2 servers");
    sandbox.shell("ranktable gen --servers 3 -o - | ranktable validate -").ok().says("3 servers");
    Sandbox::new().run("validate").exits(2).says("make a table with `ranktable gen`");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let ran = Sandbox::new().shell("ranktable gen --servers 2000 --device-subnet 10.0.0.0/8 --hosts n[1-2000] -o - | head -1; exit ${PIPESTATUS[0]}");
    assert_eq!((ran.status, &*ran.out, &*ran.err), (0, "{\n", ""));
}

#[test]
fn with_format_json_a_refusal_ends_standard_error_as_data() {
    let sandbox = Sandbox::with_example().with_npus(0..8);
    sandbox.write("bad.toml", "logdir = 'x'");
    let refusals = [
        ("launch --spares a", 125, "pass --ssh or --hosts, or leave --spares out", None),
        ("env --server-index 2", 2, "pass a --server-index from 0 to 1", None),
        ("launch --devices 9", 125, "ask for fewer devices", Some("device-present")),
        ("launch --table none.json", 125, "check the path and its permissions", None),
        ("launch --job bad.toml", 125, "did you mean log-dir?", None),
        ("env --devics 2", 2, "did you mean --devices?", None),
    ];
    for (line, status, cure, check) in refusals {
        let text = sandbox.run(line).exits(status).err;
        let ran = sandbox.run(&format!("{line} --format json")).exits(status);
        assert_eq!(ran.out, "");
        let last = ran.err.strip_prefix(&text).unwrap();
        let refusal = &serde_json::from_str::<serde_json::Value>(last).unwrap()["refusal"];
        assert_eq!(refusal["cure"], cure);
        assert_eq!(refusal["exit_status"], status);
        assert_eq!(refusal["check"].as_str(), check);
        assert!(refusal["message"].as_str().unwrap().ends_with(&format!("; {cure}")));
    }
}

#[test]
fn the_trace_shows_each_choice_and_no_value_of_a_variable() {
    let sandbox = Sandbox::new().set("RANKTABLE_LOG", "debug").set("TOKEN", "secret-one");
    sandbox.write("env.sh", "export KEY=secret-two");
    let ran = sandbox.run("launch --devices 1 --source env.sh -e A=secret-three -- true").ok();
    assert!(!ran.err.contains("secret-"), "{}", ran.err);
    ran.says("sourcing").says("the table is made").says("planning server 0").says("port(s) from");
}
