//! Cluster jobs that are left alone: restarts, lost servers and a lost coordinator.

use serde_json::json;

use crate::profiles::cluster;
use crate::ssh::with_ssh;
use crate::support::{Sandbox, eventually, signal};

/// Each rank notes its start and its SIGTERM, and runs until there is a file `done` or `failRANK`.
const RANK: &str = r#"
attempt=${RANKTABLE_RESTART_COUNT:-0}
trap 'touch term$attempt.$RANK_ID; exit 1' TERM
echo "attempt $attempt"
touch up$attempt.$RANK_ID
until [ -e done ]; do
    rm fail$RANK_ID 2>/dev/null && exit 7
    sleep 0.05
done
"#;
pub const UNREACHABLE: &str = "echo 'ssh: connect to host: No route to host' >&2; exit 255";

fn two_servers() -> Sandbox {
    let sandbox = with_ssh(cluster());
    sandbox.write("rank.sh", RANK);
    sandbox
}

fn launch(flags: &str) -> String {
    format!("launch --ssh --job-id long --events events {flags} -- sh rank.sh")
}

pub fn detached(flags: &str) -> Sandbox {
    let sandbox = two_servers();
    sandbox.run(&launch(&format!("--detach {flags}"))).ok().says("ranktable stop long");
    wait_for_attempt(&sandbox, 0);
    sandbox
}

pub fn wait_for_attempt(sandbox: &Sandbox, attempt: u32) {
    for rank in 0..4 {
        sandbox.wait_for(&format!("up{attempt}.{rank}"));
    }
}

/// As a reset would, for the second server.
pub fn break_connection(sandbox: &Sandbox) {
    signal(sandbox.pid_in("../10.0.0.2.agent"), libc::SIGKILL);
}

pub fn coordinator(sandbox: &Sandbox) -> i64 {
    sandbox.last_job()["pid"].as_i64().unwrap()
}

#[test]
fn a_detached_job_restarts_as_a_whole_and_is_one_entry_from_any_folder() {
    let sandbox = detached("--max-restarts 1");
    sandbox.write("fail3", "");
    wait_for_attempt(&sandbox, 1);
    assert!(sandbox.path("term0.0").exists());
    let status = sandbox.shell("cd /; ranktable status --format json").ok().json();
    let [job] = &status["jobs"].as_array().unwrap()[..] else { panic!("{status}") };
    assert_eq!((&job["state"], &job["restarts"]), (&json!("running"), &json!(1)));
    assert_eq!((&job["server_id"], &job["processes"][3]["rank"]), (&json!("10.0.0.1"), &json!(3)));
    let by_server = sandbox.run("status --ssh --format json").ok().json();
    assert_eq!(by_server["jobs"].as_array().unwrap().len(), 2);

    let waiter = sandbox.start("wait");
    sandbox.write("fail1", "");
    sandbox.finish(waiter).exits(7).says("rank 1 exited with code 7");
    sandbox.wait_for_no_survivors();
}

#[test]
fn a_detached_start_that_fails_on_one_server_leaves_no_rank_on_the_other() {
    let sandbox = two_servers();
    sandbox.write("scripts/0", "#!/bin/sh\nexec sleep 600\n");
    sandbox.write("scripts/1", "#!/bin/sh\r\nexec sleep 600\r\n");
    sandbox.shell("install -m 755 scripts/* .").ok();
    sandbox.run("launch --ssh --detach -- ./@SERVER_INDEX@").exits(127);
    sandbox.wait_for_no_survivors();
}

#[test]
fn a_detached_job_connects_again_and_hears_what_it_missed() {
    let sandbox = detached("--max-restarts 1");
    sandbox.write("../10.0.0.2.sh", UNREACHABLE);
    break_connection(&sandbox);
    sandbox.wait_for_event("events", "disconnected");
    sandbox.write("fail2", "");
    sandbox.wait_for("term0.3");
    assert!(!sandbox.path("term0.0").exists());
    sandbox.write("../10.0.0.2.sh", "");
    wait_for_attempt(&sandbox, 1);
    sandbox.write("done", "");
    sandbox.run("wait long").ok();
    let events = sandbox.events("events");
    let restart = events.iter().find(|event| event["kind"] == "restarting").unwrap();
    assert_eq!(restart["cause"]["rank"], 2);
    assert_eq!(events.iter().filter(|event| event["kind"] == "exited").count(), 8);
}

#[test]
fn a_silent_server_is_the_cause_and_is_stopped_before_the_restart() {
    let sandbox = detached("--max-restarts 1 --lost-after 2");
    sandbox.write("../10.0.0.2.sh", UNREACHABLE);
    break_connection(&sandbox);
    sandbox.wait_for_event("events", "restarting");
    assert!(sandbox.path("term0.0").exists() && !sandbox.path("term0.2").exists());
    sandbox.run("status long").ok().says("No route to host");
    sandbox.write("../10.0.0.2.sh", "");
    wait_for_attempt(&sandbox, 1);
    assert!(sandbox.path("term0.2").exists());
    sandbox.run("stop").ok();
    sandbox.wait_for_no_survivors();
}

#[test]
fn a_suspended_coordinator_costs_no_rank() {
    let sandbox = detached("--lost-after 2");
    signal(coordinator(&sandbox), libc::SIGSTOP);
    std::thread::sleep(std::time::Duration::from_secs(4));
    signal(coordinator(&sandbox), libc::SIGCONT);
    sandbox.write("done", "");
    sandbox.run("wait").ok();
    sandbox.wait_for_no_survivors();
}

#[test]
fn without_its_coordinator_a_job_runs_on_and_the_servers_are_asked() {
    for ending in ["stop", "wait"] {
        let sandbox = detached("--max-restarts 3");
        signal(coordinator(&sandbox), libc::SIGKILL);
        eventually("the news", || sandbox.last_job()["state"] == "lost");
        sandbox.run("status").ok().says("will not restart");
        assert_eq!(sandbox.run("logs --rank 3").ok().out, "[rank 3] attempt 0\n");
        assert!(!sandbox.path("term0.0").exists());
        if ending == "wait" {
            sandbox.write("done", "");
        }
        sandbox.run(ending).ok();
        let state = if ending == "wait" { "succeeded" } else { "stopped" };
        assert_eq!(sandbox.last_job()["state"], state);
        sandbox.wait_for_no_survivors();
    }
}

#[test]
fn in_an_attached_job_a_closed_connection_is_a_failure_like_any_other() {
    let sandbox = two_servers();
    let launcher = sandbox.start(&launch("--max-restarts 1"));
    for attempt in 0..2 {
        wait_for_attempt(&sandbox, attempt);
        break_connection(&sandbox);
        sandbox.wait_for(&format!("term{attempt}.3"));
    }
    sandbox.finish(launcher).exits(125).says("restart 1 of 1").says("server 1 is lost");
    sandbox.run("status long").ok().says("server 1 (10.0.0.2) was lost");
    sandbox.wait_for_no_survivors();
}

#[test]
fn a_stop_during_the_grace_period_is_not_undone_and_the_devices_stay_locked_until_then() {
    let sandbox = with_ssh(Sandbox::new().with_npus(0..2));
    sandbox.run("gen --ssh --hosts 10.0.0.1").ok();
    let script = "trap 'touch term' TERM; [ $RANK_ID = 0 ] && touch up; \
        until [ $RANK_ID = 1 -a -e up -o -e done ]; do sleep 0.05; done; exit 7";
    sandbox.write("rank.sh", script);
    let launcher = sandbox.start(&launch("--max-restarts 3"));
    sandbox.wait_for("term");
    sandbox.run("launch --job-id other -- true").exits(125).says("in use by job long");
    let stop = sandbox.start("stop --ssh");
    eventually("the order", || {
        sandbox.shell("grep -rqs --include '*.jsonl' '\"stopped\"' ../state").status == 0
    });
    sandbox.write("done", "");
    sandbox.finish(stop).ok();
    sandbox.finish(launcher).exits(7);
    assert!(sandbox.events("events").iter().all(|event| event["attempt"] == 0));
}

#[test]
fn a_frozen_server_holds_up_neither_the_end_nor_status() {
    let sandbox = two_servers();
    let launcher = sandbox.start(&launch("--lost-after 2"));
    wait_for_attempt(&sandbox, 0);
    let agent = sandbox.pid_in("../10.0.0.2.agent");
    signal(agent, libc::SIGSTOP);
    sandbox.wait_for_event("events", "finished");
    sandbox.wait_for("term0.3");
    signal(agent, libc::SIGKILL);
    sandbox.finish(launcher).exits(125).says("10.0.0.2: the server has not answered for 2");
    sandbox.wait_for_no_survivors();
}

#[test]
fn the_time_limit_ends_a_job_through_its_restarts() {
    let sandbox = two_servers();
    sandbox.write("fail0", "");
    sandbox.run(&launch("--max-restarts 9 --timeout 2")).exits(124).says("--timeout");
    sandbox.run("wait").exits(124);
    sandbox.run("launch --server-index 0 --timeout 0.2 -- sleep 600").exits(124);
    sandbox.wait_for_no_survivors();
}

#[test]
fn a_server_whose_ranks_are_all_skipped_is_left_out() {
    let sandbox = two_servers();
    let ran = sandbox.run("launch --ssh --skip-rank 0-2 -- printenv RANK_ID").ok();
    assert_eq!(ran.out, "[rank 3] 3\n");
    assert!(!sandbox.read("../calls").contains("10.0.0.1"));
}

#[test]
fn a_server_with_another_build_is_named() {
    let sandbox = two_servers();
    let greeting = r#"@ranktable {"Hello":{"protocol":1,"version":"0.0.9"}}"#;
    sandbox.write("../10.0.0.2.sh", format!("echo; echo '{greeting}'; exec sleep 600"));
    sandbox.run(&launch("")).exits(125).says("10.0.0.2: ").says("0.0.9");
    assert!(!sandbox.path("up0.0").exists());
}

#[test]
fn the_trace_shows_spawns_signals_and_reaps_but_no_value_of_a_variable() {
    let sandbox = two_servers().set("RANKTABLE_LOG", "debug");
    let script = "sh -c '[ $RANK_ID = 0 ] || sleep 100; exit 7'";
    let local = sandbox.run(&format!("launch --server-index 0 -e TOKEN=hunter2 -- {script}"));
    let mut local = local.exits(7);
    for words in ["forked pid", "for rank 1 as pid", "received SIGCHLD", "sent SIGTERM to group"] {
        local = local.says(words);
    }
    let local = local.says("reaped pid");
    let remote = sandbox.run("launch --ssh -e TOKEN=hunter2 -- true").ok();
    let remote = remote.says(r#"spawned "ssh" to 10.0.0.2 as pid"#);
    assert!(!local.err.contains("hunter2") && !remote.err.contains("hunter2"));
}

#[test]
fn a_refusal_has_its_cure_as_data_whether_a_server_or_the_link_makes_it() {
    let sandbox = two_servers();
    for (arguments, status, cure) in [
        ("-- /no/such/program", 127, "check the path"),
        (
            "--remote-command missing -- true",
            125,
            "install ranktable on the server, or pass --remote-command with its path",
        ),
    ] {
        sandbox.run(&format!("launch --ssh --events events {arguments}")).exits(status).says(cure);
        let events = sandbox.events("events");
        let refused = events.iter().find(|event| event["kind"] == "refused").unwrap();
        assert_eq!(refused["cure"], cure);
    }
}
