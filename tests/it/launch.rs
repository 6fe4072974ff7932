//! What ranks are given, where their output goes, and what the exit status is.

use std::os::unix::ffi::OsStrExt;

use serde_json::json;

use crate::support::{Sandbox, case, output, snapshot, table};

const BINDING: &str = "sh -c 'echo $RANK_ID/$RANK_SIZE on $ASCEND_DEVICE_ID, local @LOCAL_RANK@ of @LOCAL_WORLD_SIZE@'";

pub fn two_ranks() -> Sandbox {
    Sandbox::with_table(&table(&[("127.0.0.1", &[(0, 0), (1, 1)])])).set("JOB_ID", "demo")
}

#[test]
fn ranks_and_devices_come_from_the_table_never_from_arithmetic() {
    let sandbox =
        Sandbox::with_table(&table(&[("a", &[(7, 3), (4, 4), (5, 1)]), ("b", &[(2, 0), (0, 2)])]));
    let ran = sandbox.run(&format!("launch --server-id a -- {BINDING}")).ok();
    assert_eq!(
        ran.sorted_lines(),
        [
            "[rank 1] 1/5 on 5, local 0 of 3",
            "[rank 3] 3/5 on 7, local 1 of 3",
            "[rank 4] 4/5 on 4, local 2 of 3"
        ]
    );
    let ran = sandbox.run(&format!("launch --server-index 1 -- {BINDING}")).ok();
    assert_eq!(
        ran.sorted_lines(),
        ["[rank 0] 0/5 on 2, local 0 of 2", "[rank 2] 2/5 on 0, local 1 of 2"]
    );
}

#[test]
fn every_form_launches() {
    for name in ["v11-base", "v12-base", "lab-base", "group-base"] {
        let ran = Sandbox::new().run(&format!(
            "launch {} --server-index 1 -- sh -c 'echo $ASCEND_DEVICE_ID'",
            case(&format!("{name}.json"))
        ));
        assert_eq!(ran.ok().sorted_lines(), ["[rank 2] 0", "[rank 3] 1"], "{name}");
    }
    let ran = Sandbox::new()
        .run(&format!("launch {} --server-index 1 -- {BINDING}", case("v20-base.json")))
        .ok();
    assert_eq!(ran.out, "[rank 1] 1/2 on 0, local 0 of 1\n");
}

#[test]
fn the_group_form_is_numbered_as_modelarts_does_and_handed_on_as_1_0() {
    let pod = |name: &str, server: &str, ip: &str| json!({"pod_name": name, "server_id": server, "devices": [{"device_id": "9", "device_ip": ip}]});
    let workers = [pod("job-10", "10.0.0.1", "10.1.0.1"), pod("job-9", "10.0.0.2", "10.1.0.2")];
    let idle = [json!({"pod_name": "ps-0", "server_id": "10.0.0.3", "devices": null})];
    let groups = json!([
        {"group_name": "ps", "instance_count": "1", "device_count": "0", "instance_list": idle},
        {"group_name": "worker", "instance_count": "2", "device_count": "2", "instance_list": workers},
    ]);
    let sandbox = Sandbox::with_table(
        &json!({"status": "completed", "group_count": "2", "group_list": groups}),
    );
    let sandbox = sandbox.set("MA_CURRENT_INSTANCE_NAME", "job-10");
    sandbox
        .run("launch -- sh -c 'cp $RANK_TABLE_FILE given.json'")
        .ok()
        .says("started rank 1 ")
        .says("HCCL would number them differently");
    sandbox.run("validate --strict --chip 910B given.json").ok();
    let given = serde_json::from_str(&sandbox.read("given.json")).unwrap();
    assert_eq!(
        crate::generate::listing(&given),
        ["10.0.0.2 9 10.1.0.2 0", "10.0.0.1 9 10.1.0.1 1"]
    );
}

#[test]
fn a_table_from_a_pipe_reaches_the_ranks_as_a_file() {
    let sandbox = two_ranks();
    sandbox.shell("cat rank_table.json | ranktable launch - -- sh -c 'cmp $RANK_TABLE_FILE rank_table.json'").ok();
}

#[test]
fn later_sources_of_a_variable_win() {
    let sandbox = two_ranks()
        .set("A", "inherited")
        .set("B", "inherited")
        .set("GONE", "x")
        .set("OMPI_COMM_WORLD_RANK", "5");
    sandbox.write(
        "one.sh",
        "echo noise; echo once >> sourced; export B=one C=\"one $#\" D=one RANK_SIZE=99; unset GONE; cd /",
    );
    sandbox.write("two.sh", "export C=\"$C\ntwo\"");
    let script = r#"sh -c 'echo "$A|$B|$C|$D|$RANK_SIZE|$DEVICE_ID|${GONE-unset}|${OMPI_COMM_WORLD_RANK-unset}|$PYTHONUNBUFFERED"'"#;
    let ran = sandbox
        .run(&format!("launch --show 1 --source one.sh --source two.sh -e D=r@RANK_ID@=x -e DEVICE_ID=7 -- {script}"))
        .ok();
    assert_eq!(ran.out, "[rank 1] inherited|one|one 0\n[rank 1] two|r1=x|2|7|unset|unset|1\n");
    assert_eq!(sandbox.read("sourced"), "once\n");
}

#[test]
fn a_set_up_script_that_fails_or_is_misread_starts_nothing() {
    let sandbox = two_ranks();
    for (script, cause) in [
        ("return 3", "failed with exit code 3"),
        ("exit 0", "calls `exit`"),
        ("export A=1\r\n", "CRLF"),
    ] {
        sandbox.write("env.sh", script);
        sandbox.run("launch --source env.sh -- touch started").exits(125).says(cause);
    }
    assert!(!sandbox.path("started").exists());
}

#[test]
fn arguments_pass_untouched_but_for_placeholders() {
    let sandbox = two_ranks();
    let mut command = sandbox
        .command("launch --show 1 -- printf '<%s>' '$HOME; *' '' @@RANK_ID@@ me@host r@RANK_ID@ @SERVER_COUNT@ --");
    let output = output(command.arg(std::ffi::OsStr::from_bytes(b"\xb5\xe7")));
    assert_eq!(output.stdout, b"[rank 1] <$HOME; *><><@RANK_ID@><me@host><r1><1><--><\xb5\xe7>\n");
}

#[test]
fn what_env_prints_is_what_a_rank_gets() {
    let sandbox = two_ranks()
        .set("MS_ROLE", "MS_SCHED")
        .set("AWKWARD", "it's \"$(touch pwned)\" `x` \\ \n!é");
    let flags = r#"-e "COPY=$AWKWARD" -e EMPTY="#;
    let dump = r#"sh -c 'env | grep -v -e ^_= -e ^SHLVL= | sort > "$0"'"#;
    sandbox.shell(&format!("ranktable launch {flags} -- {dump} launched_@RANK_ID@")).ok();
    sandbox.shell(&format!("eval \"$(ranktable env --rank 1 {flags})\"; {dump} evaluated")).ok();
    assert_eq!(sandbox.read("evaluated"), sandbox.read("launched_1"));
    assert!(!sandbox.path("pwned").exists());
    let plan = |command: &str| sandbox.run(&format!("{command} --format json -- true")).ok().json();
    assert_eq!(plan("env"), plan("launch --dry-run"));
    snapshot!(format!("{:#}", plan("env --rank 1")));
}

#[test]
fn each_rank_can_have_a_folder_that_is_never_emptied() {
    let sandbox = two_ranks();
    sandbox.write("device_0/checkpoint", "kept");
    sandbox.write("run.sh", "#!/bin/sh\npwd; test -r $RANK_TABLE_FILE");
    let ran = sandbox.run("launch --chdir device_@ASCEND_DEVICE_ID@ -- sh ../run.sh").ok();
    assert_eq!(ran.sorted_lines(), ["[rank 0] /sandbox/device_0", "[rank 1] /sandbox/device_1"]);
    assert_eq!(sandbox.read("device_0/checkpoint"), "kept");
    assert_eq!(sandbox.list("logs/demo"), ["train_0.log", "train_1.log"]);
}

#[test]
fn earlier_logs_are_kept() {
    let sandbox = two_ranks();
    for run in ["first", "second", "third"] {
        let ran = sandbox.run(&format!(
            "launch --show none --log-dir out --log-name @RANK_ID@/log -- sh -c 'echo {run} >&2'"
        ));
        assert_eq!(ran.ok().out, "");
    }
    let contents: Vec<String> =
        sandbox.list("out/1").iter().map(|name| sandbox.read(&format!("out/1/{name}"))).collect();
    assert_eq!(contents, ["third\n", "first\n", "second\n"]);
}

#[test]
fn lines_of_different_ranks_never_mix_and_none_is_lost() {
    let ran = two_ranks().run("launch -- sh -c 'seq 20000; printf open'").ok();
    for rank in 0..2 {
        let lines =
            ran.out.lines().filter_map(|line| line.strip_prefix(&format!("[rank {rank}] ")));
        assert!(lines.eq((1..=20000).map(|number| number.to_string()).chain(["open".to_owned()])));
    }
}

#[test]
fn a_long_line_is_cut_between_characters_and_a_stream_is_no_log() {
    let sandbox = two_ranks();
    sandbox.write("line", "x".to_owned() + &"损失".repeat(20_000));
    let shown = sandbox.run("launch --show 0 -- cat line").ok().out;
    assert_eq!(shown.matches(['损', '失']).count(), 40_000);
    sandbox
        .run("launch --skip-rank 1 --log-name /dev/stdout -- true")
        .exits(125)
        .says("leave --log-name out");
}

#[test]
fn the_first_failure_stops_the_rest_and_is_the_exit_status() {
    let sandbox = Sandbox::with_example();
    let script = "if [ $RANK_ID = 13 ]; then seq 12; echo '[ERROR] EI0006: timed out'; exit 7; fi\ntrap 'exit 9' TERM\nsleep 60 & wait";
    sandbox.write("train.sh", script);
    snapshot!(sandbox.transcript(&["launch --server-index 1 --show none -- sh train.sh"]));
    two_ranks().run("launch -- sh -c 'kill -SEGV $$'").exits(139).says("was killed by SIGSEGV");
}

#[test]
fn an_invalid_table_is_refused_unless_waived() {
    let sandbox = Sandbox::new();
    let launch = format!("launch {} --server-index 0", case("v10-device-ip-duplicate.json"));
    sandbox.run(&format!("{launch} -- touch started")).exits(125).says("error[device-ip-unique]");
    assert_eq!(sandbox.list(""), [""; 0]);
    sandbox.run(&format!("{launch} --allow device-ip-unique -- true")).ok();
    sandbox.run(&format!("{launch} --no-check -- true")).ok();
}
