//! An instance is the unit of failure: crashes, lost servers, a lost coordinator and health checks.

use serde_json::Value;

use crate::cluster_jobs::{UNREACHABLE, break_connection, coordinator};
use crate::profiles::cluster;
use crate::ssh::with_ssh;
use crate::support::{Sandbox, eventually, signal};

/// Each start adds a line `PID RESTART_COUNT WORD` to a file of its instance.
const SERVE: &str = "echo $$ ${RANKTABLE_RESTART_COUNT:-0} $2 >>starts.$1; exec sleep 600";
pub const MODEL: &str = "[role.model]\non = ['0', '1']\ndevices-per-process = 'all'
command = ['sh', 'serve.sh', '@INSTANCE@', 'first']\n";

pub fn write_job(sandbox: &Sandbox, job: &str) {
    sandbox.write("ranktable.toml", format!("profile = 'none'\ngrace = 1\n{job}"));
}

pub fn with_service(job: &str) -> Sandbox {
    let sandbox = with_ssh(cluster());
    sandbox.write("serve.sh", SERVE);
    write_job(&sandbox, job);
    sandbox
}

pub fn launch(sandbox: &Sandbox, flags: &str) {
    sandbox.run(&format!("launch --ssh --detach --job-id j --events events {flags}")).ok();
    wait_for_starts(sandbox, [1, 1]);
}

/// The words of each start of an instance.
pub fn starts(sandbox: &Sandbox, instance: usize) -> Vec<Vec<String>> {
    let text = std::fs::read_to_string(sandbox.path(&format!("starts.{instance}")));
    let words = |line: &str| line.split(' ').map(str::to_owned).collect();
    text.unwrap_or_default().lines().map(words).collect()
}

pub fn wait_for_starts(sandbox: &Sandbox, counts: [usize; 2]) {
    eventually("the starts", || [0, 1].map(|instance| starts(sandbox, instance).len()) == counts);
}

pub fn pid(sandbox: &Sandbox, instance: usize) -> i32 {
    starts(sandbox, instance).last().unwrap()[0].parse().unwrap()
}

pub fn is_alive(sandbox: &Sandbox, pid: i32) -> bool {
    sandbox.processes().iter().any(|(own, _)| *own == pid)
}

pub fn wait_for_states(sandbox: &Sandbox, states: [&str; 2]) {
    let state = |job: &Value, process: usize| job["processes"][process]["instance_state"].clone();
    eventually(&format!("the states {states:?}"), || {
        let job = sandbox.last_job();
        [state(&job, 0), state(&job, 1)] == states
    });
}

pub fn stop(sandbox: &Sandbox) {
    sandbox.run("stop j").ok();
    sandbox.wait_for_no_survivors();
}

fn kill_supervisor_of(sandbox: &Sandbox, pid: i32) {
    sandbox.shell(&format!("read -r _ _ _ parent _ </proc/{pid}/stat; kill -9 $parent")).ok();
}

pub fn lose_coordinator(sandbox: &Sandbox) {
    signal(coordinator(sandbox), libc::SIGKILL);
    eventually("the coordinator's end", || sandbox.last_job()["state"] == "lost");
}

#[test]
fn a_lost_server_takes_down_only_its_instance_which_comes_back_with_it() {
    let sandbox = with_service(&format!("{MODEL}max-restarts = 3"));
    launch(&sandbox, "--lost-after 2");
    sandbox.write("../10.0.0.2.sh", UNREACHABLE);
    kill_supervisor_of(&sandbox, pid(&sandbox, 1));
    wait_for_states(&sandbox, ["running", "restarting"]);
    sandbox.run("status").ok().says("1 of 2 ranks up").says("model.1 is down").says("was lost");

    sandbox.write("../10.0.0.2.sh", "");
    wait_for_states(&sandbox, ["running", "running"]);
    wait_for_starts(&sandbox, [1, 2]);
    assert_eq!(starts(&sandbox, 1)[1][1], "1");
    assert!(is_alive(&sandbox, pid(&sandbox, 0)));
    stop(&sandbox);
}

#[test]
fn a_spare_takes_an_instance_and_the_old_copy_runs_until_its_server_is_back() {
    let sandbox = with_service(&format!("{MODEL}max-restarts = 3"));
    launch(&sandbox, "--no-check --lost-after 2 --spares 10.0.0.3");
    let old = pid(&sandbox, 1);
    sandbox.write("../10.0.0.2.sh", UNREACHABLE);
    break_connection(&sandbox);
    wait_for_starts(&sandbox, [1, 2]);
    assert!(is_alive(&sandbox, old));

    sandbox.write("../10.0.0.2.sh", "");
    sandbox.wait_for_event("events", "evicted");
    assert!(!is_alive(&sandbox, old) && is_alive(&sandbox, pid(&sandbox, 0)));
    stop(&sandbox);
}

#[test]
fn a_failed_start_is_a_failure_of_its_instance_alone() {
    let job = MODEL.replace("'sh', 'serve.sh'", "'./serve'") + "max-restarts = 2";
    let sandbox = with_service(&job);
    sandbox.shell("install -m 755 serve.sh serve; echo 'echo \"$1\" >>told' >tell.sh").ok();
    launch(&sandbox, "--notify 'sh tell.sh'");
    sandbox.shell("rm serve").ok();
    signal(pid(&sandbox, 1), libc::SIGKILL);
    wait_for_states(&sandbox, ["running", "down"]);
    sandbox.run("status j").ok().says("cannot start model.1.0");
    eventually("the notice", || sandbox.shell("cat told").out.contains("leaves model.1 down"));
    stop(&sandbox);
}

#[test]
fn the_count_of_restarts_does_not_go_down_when_the_whole_job_restarts() {
    let job = "max-restarts = 1\n[role.a]\nmax-restarts = 2
        command = ['sh', '-c', 'echo $RANKTABLE_RESTART_COUNT >>counts']";
    let sandbox = Sandbox::new();
    write_job(&sandbox, job);
    sandbox.run("launch --devices 1").exits(1);
    assert_eq!(sandbox.read("counts"), "0\n1\n2\n3\n4\n5\n");
}

#[test]
fn without_a_coordinator_a_server_restarts_its_instance_and_ends_when_that_stays_down() {
    let sandbox = with_service(&format!("{MODEL}max-restarts = 1"));
    launch(&sandbox, "");
    lose_coordinator(&sandbox);
    signal(pid(&sandbox, 1), libc::SIGKILL);
    wait_for_starts(&sandbox, [1, 2]);
    signal(pid(&sandbox, 1), libc::SIGKILL);
    eventually("the server's end", || {
        sandbox.run("status --hosts 10.0.0.2").out.contains("exit code 137")
    });

    sandbox.run("resume j").ok();
    wait_for_states(&sandbox, ["running", "down"]);
    wait_for_starts(&sandbox, [1, 2]);
    assert!(is_alive(&sandbox, pid(&sandbox, 0)));
    stop(&sandbox);
}

#[test]
fn without_a_coordinator_the_services_end_with_the_role_that_ends_the_job() {
    let driver = "[role.driver]\non = ['0']\ndevices-per-process = 0\nends-job = true
        command = ['sh', '-c', 'until [ -s go ]; do sleep 0.1; done; exit $(cat go)']";
    for status in [0, 3] {
        let sandbox = with_service(&format!("{MODEL}max-restarts = 1\n{driver}"));
        launch(&sandbox, "");
        lose_coordinator(&sandbox);
        sandbox.write("go", status.to_string());
        eventually("the end of the service beside it", || !is_alive(&sandbox, pid(&sandbox, 0)));
        sandbox.run("wait j").exits(status);
        sandbox.wait_for_no_survivors();
    }
}

#[test]
fn health_counts_once_it_has_succeeded_and_a_check_that_hangs_has_failed() {
    let health = "max-restarts = 1\nhealth-timeout = 3\nenv = { ME = '@INSTANCE@' }
        health = ['sh', '-c', 'test -e hang.$ME && sleep 600; test -e loaded.@INSTANCE@']";
    let sandbox = with_service(&format!("{MODEL}{health}"));
    sandbox.write("loaded.0", "");
    launch(&sandbox, "");
    wait_for_states(&sandbox, ["healthy", "starting"]);
    std::thread::sleep(std::time::Duration::from_secs(4));
    wait_for_starts(&sandbox, [1, 1]);
    sandbox.write("loaded.1", "");
    wait_for_states(&sandbox, ["healthy", "healthy"]);

    sandbox.write("hang.1", "");
    wait_for_starts(&sandbox, [1, 2]);
    let events = sandbox.events("events");
    assert!(events.iter().any(|event| event["state"] == "failing"));
    assert!(events.iter().any(|event| event["cause"]["reason"] == "unhealthy"));
    assert!(sandbox.read("logs/j/stacks_model.1_server_1.txt").contains("model.1.0"));
    stop(&sandbox);
}

#[test]
fn without_restarts_an_unhealthy_instance_fails_the_job() {
    let job =
        "[role.a]\ncommand = ['sleep', '600']\nhealth = ['mkdir', 'once']\nhealth-timeout = 1";
    let sandbox = Sandbox::new();
    write_job(&sandbox, job);
    let ran = sandbox.run("launch --devices 2 --hang-timeout 5").exits(124);
    ran.says("a.0 has not passed its health check").says("add a `health` command to its role");
    sandbox.wait_for_no_survivors();
}
