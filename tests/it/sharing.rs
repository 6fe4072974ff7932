//! Several jobs on one server: free devices, ports, and other users' jobs.

use std::collections::BTreeSet;
use std::net::TcpListener;

use serde_json::json;

use crate::support::Sandbox;

/// It leaves its variables in a file named by its physical device.
const HOLD: &str = "-- sh -c 'env > e@PHYSICAL_DEVICE_ID@.new; mv e@PHYSICAL_DEVICE_ID@.new \
    e@PHYSICAL_DEVICE_ID@; until [ -e done ]; do sleep 0.05; done'";

fn variable(sandbox: &Sandbox, device: u32, name: &str) -> Option<String> {
    sandbox.wait_for(&format!("e{device}"));
    let text = sandbox.read(&format!("e{device}"));
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
}

fn finish(sandbox: &Sandbox) {
    sandbox.write("done", "");
    sandbox.wait_for_no_survivors();
}

#[test]
fn launches_that_race_get_devices_and_ports_of_their_own() {
    let sandbox = Sandbox::new().with_npus(0..8);
    let launch = format!("launch --devices 2 --pick-free --profile torch {HOLD}");
    let jobs = [0; 4].map(|_| sandbox.start(&launch));
    for name in ["MASTER_PORT", "HCCL_IF_BASE_PORT"] {
        let ports: BTreeSet<_> = (0..8).map(|device| variable(&sandbox, device, name)).collect();
        assert_eq!(ports.len(), 4, "{ports:?}");
    }
    sandbox.run(&launch).exits(125).says("no device is free").says("uses devices 6-7");
    let waiter = sandbox.start("launch --devices 8 --pick-free --wait 60 -- true");
    sandbox.write("done", "");
    for job in jobs.into_iter().chain([waiter]) {
        sandbox.finish(job).ok();
    }
}

#[test]
fn a_pick_avoids_other_processes_and_sets_that_hccl_refuses() {
    let sandbox = Sandbox::new().with_npus(0..8).set("PROCESSES", "| 0 0 | 77 | python3 |");
    sandbox.run("launch --devices 4 --pick-free -- true").ok().says("on devices 1-4;");
    let first_generation = sandbox.set("MODEL", "910ProB");
    first_generation
        .run("launch --devices 4 --pick-free -- true")
        .ok()
        .says("on devices 1-2, 5-6;");
    let ran = first_generation.run("launch --devices 6 --pick-free --wait 0.1 -- true");
    ran.exits(125).says("which HCCL cannot use together").says("python3 (pid 77) uses device 0");
}

#[test]
fn a_port_that_was_named_or_that_others_expect_stays_and_its_holder_is_told() {
    let sandbox = Sandbox::new().with_npus(0..4);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let holder = format!("port {port} is in use by it-");
    let launch = |flags: &str| sandbox.run(&format!("launch --device-ids 0,1 {flags}"));
    launch(&format!("--profile torch --master-port {port} -- true")).exits(125).says(&holder);
    launch(&format!("--master-port {port} -- true @MASTER_PORT@")).ok().says(&holder);
    launch(&format!("-e HCCL_IF_BASE_PORT={port} -- true")).ok().says(&holder);

    sandbox.run(&format!("launch --detach --job-id first --device-ids 2 {HOLD}")).ok();
    let base = variable(&sandbox, 2, "HCCL_IF_BASE_PORT").unwrap_or("60000".to_owned());
    launch(&format!("-e HCCL_IF_BASE_PORT={base} -- true")).ok().says("reserved by job first");
    let partial = launch("--skip-rank 1 -- sh -c 'echo ${HCCL_IF_BASE_PORT-usual}'");
    assert_eq!(partial.ok().out, "[rank 0] usual\n");
    let shared = "launch --device-ids 2 --allow device-free -- printenv HCCL_NPU_SOCKET_PORT_RANGE";
    assert_eq!(sandbox.run(shared).ok().out, "[rank 0] auto\n");
    finish(&sandbox);
}

#[test]
fn another_users_job_is_named_by_a_refusal_and_by_status() {
    let sandbox = Sandbox::new().with_npus(0..2);
    let theirs = format!(
        "XDG_STATE_HOME=$PWD/theirs ranktable launch --job-id theirs --device-ids 1 {HOLD}"
    );
    let job = sandbox.program("sh").args(["-c", &format!("{theirs} 2>/dev/null")]).spawn().unwrap();
    sandbox.wait_for("e1");
    let user = sandbox.shell("id -un || true").out.trim().to_owned();
    sandbox.run("launch --devices 2 -- true").exits(125).says("job theirs").says(&user);
    sandbox.run("status").ok().says("uses device 1, and is not among your jobs");
    let status = sandbox.run("status --format json").ok().json();
    let other = &status["other_jobs"][0];
    assert_eq!((&other["job_id"], &other["physical_device_ids"]), (&json!("theirs"), &json!([1])));
    assert_eq!(status["jobs"], json!([]));
    sandbox.write("done", "");
    sandbox.finish(job).ok();
}

#[test]
fn habits_get_a_word() {
    let sandbox = Sandbox::new().with_npus([0, 1, 3, 4]);
    let says =
        |prefix: &str, flags: &str| sandbox.shell(&format!("{prefix} ranktable launch {flags}"));
    let physical = "ASCEND_RT_VISIBLE_DEVICES=0,1,3,4";
    says(physical, "--no-table -- true").ok().says("leaves only devices 0-1, 4 visible");
    says(physical, "--devices 4 -- true").exits(125).says("because ASCEND_RT_VISIBLE_DEVICES");
    says("CUDA_VISIBLE_DEVICES=1", "--devices 1 -- true").ok().says("does not select NPUs");
    says("", "--devices 1 -e 'A=/x:$A' -- true").ok().says("A gets the literal text $A");
    says("", "--devices 1 -- true '--rank=${RANK_ID}'").ok().says("gets the literal text $RANK_ID");
    let sound = says(
        "ASCEND_RT_VISIBLE_DEVICES='2,3 '",
        "--devices 2 -e 'A=$ORIGIN' -- sh -ec ': $RANK_ID'",
    );
    assert!(!sound.ok().says("devices 3-4").err.contains("warning"));
}

#[test]
fn limits_of_a_set_up_script_reach_the_ranks() {
    let sandbox = Sandbox::new();
    sandbox.write("env.sh", "ulimit -Sn 321");
    for command in ["launch", "exec"] {
        let ran =
            sandbox.run(&format!("{command} --devices 1 --source env.sh -- sh -c 'ulimit -Sn'"));
        assert!(ran.ok().out.ends_with("321\n"));
    }
}
