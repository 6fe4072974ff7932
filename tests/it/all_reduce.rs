//! `doctor --all-reduce`, with a shell script in Python's place. `engines` runs the real probe.

use serde_json::Value;

use crate::doctor::installed;
use crate::ssh::with_ssh;
use crate::support::{Sandbox, eventually, signal, snapshot};

/// Runs `fault.sh`, and then prints what a rank of the probe prints.
const PYTHON: &str = r#"#!/bin/bash
echo "${SERVER:-0} $GROUP_WORLD_SIZE $RANKTABLE_PROBE_BACKEND $ASCEND_RT_VISIBLE_DEVICES $NOTE" >> ranks
speed=20 flops=300 has_npu=false
[ "$RANKTABLE_PROBE_BACKEND" = hccl ] && has_npu=true
. ./fault.sh
echo "probe: {\"rank\": $RANK, \"has_npu\": $has_npu, \"port_space\": 1, \"gigabytes_per_second\": $speed, \"teraflops\": $flops}"
"#;
const FIVE_HOSTS: &str = "doctor --hosts 10.0.0.[1-5] --all-reduce";

/// All servers share one host root, so a test of several must waive the locks.
fn cluster(fault: &str) -> Sandbox {
    with_ssh(machine(fault))
}

fn machine(fault: &str) -> Sandbox {
    let sandbox = installed(Sandbox::new().with_npus(0..2));
    sandbox.write("python.txt", PYTHON);
    sandbox.write("fault.sh", fault);
    sandbox.shell("install -m 755 python.txt ../bin/python3; rm python.txt; mkdir ../tmp").ok();
    let temporary = sandbox.path("../tmp");
    sandbox.set("TMPDIR", temporary.to_str().unwrap())
}

/// The lines of the check `all-reduce`, each with its status, server and devices.
fn findings(sandbox: &Sandbox, command: &str) -> Vec<String> {
    let json = sandbox.run(&format!("{command} --format json")).json();
    let line = |found: &Value| {
        let [status, server, message] = ["status", "server_id", "message"]
            .map(|key| found[key].as_str().unwrap_or("-").to_owned());
        format!("{status} {server} {}: {message}", found["device_ids"])
    };
    let checks = json["checks"].as_array().unwrap().iter();
    checks.filter(|found| found["check"] == "all-reduce").map(line).collect()
}

fn problems(sandbox: &Sandbox, command: &str) -> Vec<String> {
    let mut lines = findings(sandbox, command);
    lines.retain(|line| !line.starts_with("passed"));
    lines
}

fn on_five_hosts(fault: &str) -> Vec<String> {
    problems(&cluster(fault), &format!("{FIVE_HOSTS} --allow device-free"))
}

#[track_caller]
fn assert_nothing_is_left(sandbox: &Sandbox) {
    sandbox.wait_for_no_survivors();
    assert_eq!(sandbox.list("../tmp"), [""; 0]);
    assert_eq!(sandbox.list("../state"), [""; 0]);
    assert!(!sandbox.path("logs").exists());
}

#[test]
fn a_healthy_cluster_takes_three_rounds_and_outliers_get_a_warning() {
    let sandbox = cluster(
        "[ $SERVER$LOCAL_RANK = 21 ] && flops=100; [ $SERVER$GROUP_WORLD_SIZE = 31 ] && speed=5",
    );
    let ran = sandbox.run(&format!("{FIVE_HOSTS} --allow device-free")).ok();
    let rounds = ran.err.lines().filter(|line| line.contains("round"));
    let lines: Vec<&str> =
        rounds.chain(ran.out.lines().filter(|line| line.contains("all-reduce"))).collect();
    snapshot!(lines.join("\n"));
    assert_nothing_is_left(&sandbox);
}

#[test]
fn a_bad_device_is_named_with_its_cause() {
    let fault = "if [ $SERVER$LOCAL_RANK = 11 ]; then
        echo 'RuntimeError: NPU out of memory. Tried to allocate 32.00 MiB'; exit 1; fi";
    let [line] = &on_five_hosts(fault)[..] else { panic!("not one finding") };
    assert!(line.starts_with("failed 10.0.0.2 [1]") && line.ends_with("[out-of-memory]"), "{line}");
}

#[test]
fn a_server_that_fails_only_beside_others_is_named_and_its_partners_are_not() {
    let fault = "if [ $SERVER = 0 ] && [ $GROUP_WORLD_SIZE != 1 ]; then
        echo 'RuntimeError: no way from 10.0.0.1 to [10.0.0.3]:80'; exit 1; fi";
    let lines = on_five_hosts(fault);
    assert!(lines[0].contains("from 10.0.0.1 to [PARTNER]:80"), "{lines:?}");
    assert!(lines.len() == 1 && lines[0].starts_with("failed 10.0.0.1 []"), "{lines:?}");
}

#[test]
fn a_fault_that_cannot_be_placed_blames_nobody_and_starts_the_pings() {
    let lines = on_five_hosts("[ $GROUP_WORLD_SIZE = 5 ] && exit 1");
    assert!(lines.len() == 1 && lines[0].starts_with("failed - []"), "{lines:?}");
    cluster("[ $GROUP_WORLD_SIZE = 2 ] && exit 1")
        .run("doctor --hosts 10.0.0.[1-2] --all-reduce --allow device-free")
        .exits(1)
        .says("in every group: 10.0.0.1, 10.0.0.2")
        .says("pings");
}

#[test]
fn each_group_gets_its_part_of_the_table_and_only_a_named_table_is_passed_on() {
    let sandbox = cluster("grep -c rank_id ${RANK_TABLE_FILE:-/dev/null} >> sizes");
    sandbox.run("gen --ssh --hosts 10.0.0.[1-2]").ok();
    sandbox.run("doctor --ssh --all-reduce --allow device-free").ok().says("2 servers together");
    assert_eq!(sandbox.read("sizes"), "0\n".repeat(8));
    sandbox.write("sizes", "");
    sandbox.run("doctor rank_table.json --ssh --all-reduce --allow device-free").ok();
    assert_eq!(sandbox.read("sizes"), "2\n".repeat(4) + &"4\n".repeat(4));
    sandbox.write("sizes", "");
    let lines = findings(&sandbox, "doctor rank_table.json --server-index 1 --all-reduce");
    assert!(lines[0].starts_with("passed 10.0.0.2"), "{lines:?}");
    assert_eq!(sandbox.read("sizes"), "2\n2\n");
    assert_nothing_is_left(&sandbox);
}

#[test]
fn the_ranks_get_the_chosen_devices_and_the_sourced_variables() {
    let sandbox = machine("");
    sandbox.write("env.sh", "export NOTE=sourced");
    sandbox.run("doctor --all-reduce --device-ids 1 --source env.sh").ok().says("1 rank with HCCL");
    assert_eq!(sandbox.read("ranks"), "0 1 hccl 1 sourced\n");
    sandbox.run("doctor --source env.sh").exits(2).says("--all-reduce");
}

#[test]
fn gloo_is_for_machines_with_no_npu_and_never_passes_among_those_that_have_one() {
    let sandbox = cluster("");
    sandbox.write("../bare/dev/null", "");
    sandbox.write("../10.0.0.2.sh", "export RANKTABLE_HOST_ROOT=$PWD/../bare");
    let lines = problems(&sandbox, "doctor --hosts 10.0.0.[1-2] --all-reduce");
    assert!(lines.len() == 1 && lines[0].starts_with("failed 10.0.0.2"), "{lines:?}");
    let lines = findings(&sandbox, "doctor --hosts 10.0.0.2 --all-reduce");
    assert!(lines[0].starts_with("passed") && lines[0].contains("2 ranks with gloo"), "{lines:?}");
}

#[test]
fn a_fault_of_the_installation_or_of_the_sum_names_no_device() {
    for fault in ["exit 3", "exit 4", "exit 0"] {
        let lines = findings(&machine(fault), "doctor --all-reduce");
        assert!(lines[0].starts_with("failed") && lines[0].contains(" []: "), "{lines:?}");
    }
    let sandbox = machine("").set("PYTHON_EXEC", "no-such-python");
    sandbox.run("doctor --all-reduce").exits(1).says("no-such-python");
    sandbox.run("doctor --all-reduce --allow all-reduce").ok();
}

#[test]
fn busy_devices_and_unreachable_servers_are_not_tested() {
    let sandbox = cluster("").set("MEMORY", "30000");
    let lines = findings(&sandbox, "doctor --all-reduce");
    assert!(lines[0].starts_with("unknown") && lines[0].contains("device 0"), "{lines:?}");
    assert!(!sandbox.path("ranks").exists());
    assert_eq!(problems(&sandbox, "doctor --all-reduce --pick-free --devices 1"), [""; 0]);
    assert_eq!(sandbox.read("ranks"), "0 1 hccl 1 \n");
    sandbox.write("../10.0.0.2.sh", "echo 'No route to host' >&2; exit 255");
    let lines = problems(&sandbox, "doctor --hosts 10.0.0.[1-3] --all-reduce --allow device-free");
    assert!(lines.len() == 1 && lines[0].starts_with("unknown 10.0.0.2"), "{lines:?}");
}

#[test]
fn a_probe_holds_the_locks_and_ends_at_its_time_limit_or_with_doctor() {
    let sandbox = machine("touch started; sleep 600");
    let doctor = sandbox.start("doctor --all-reduce");
    sandbox.wait_for("started");
    sandbox.run("launch --devices 1 -- true").exits(125).says("all-reduce-");
    signal(doctor.id(), libc::SIGINT);
    sandbox.finish(doctor);
    eventually("the removal of the logs", || sandbox.list("../tmp").is_empty());
    assert_nothing_is_left(&sandbox);
    sandbox.run("doctor --all-reduce --timeout 2").exits(1).says("fails within this server");
    assert_nothing_is_left(&sandbox);
}

#[test]
fn a_limit_that_no_server_meets_fails_none_of_them() {
    let sandbox = cluster("while echo loading; do sleep 0.1; done");
    let command = "doctor --hosts 10.0.0.[1-2] --all-reduce --allow device-free --timeout 4";
    let lines = problems(&sandbox, command);
    assert!(lines.len() == 2 && lines.iter().all(|line| line.starts_with("unknown")), "{lines:?}");
}
