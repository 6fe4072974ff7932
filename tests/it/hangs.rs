//! Silence, stacks and spares, with shell scripts for ranks. `engines` has real Python.
//!
//! The coordinator's scripts prove the exact limits. Here every shell may be held up for two
//! seconds, which is why a rank often prints nothing at first: it then has three times the limit.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::doctor::installed;
use crate::profiles::cluster;
use crate::ssh::with_ssh;
use crate::support::{Sandbox, eventually};

/// Rank 1 stops itself in the first attempt. The others print once it has, and then wait.
const FREEZES: &str = "[ ${RANKTABLE_RESTART_COUNT:-0} = 0 ] || exit 0
    trap '' TERM
    [ $RANK_ID = 1 ] && echo $$ >frozen && kill -STOP $$
    until [ -s frozen ] && grep -q stopped /proc/$(cat frozen)/status; do sleep 0.1; done
    echo step
    sleep 100";

fn with_script(sandbox: Sandbox, script: &str) -> Sandbox {
    sandbox.write("rank.sh", script);
    sandbox
}

fn of_kind(sandbox: &Sandbox, kind: &str) -> Vec<Value> {
    sandbox.events("e.jsonl").into_iter().filter(|event| event["kind"] == kind).collect()
}

fn time_of(event: &Value) -> SystemTime {
    humantime::parse_rfc3339(event["at"].as_str().unwrap()).unwrap()
}

/// Asserts that the silence which ended the job began at least a second after the job's start.
#[track_caller]
fn assert_progress_after_a_second(sandbox: &Sandbox) {
    let stalled = &of_kind(sandbox, "stalled")[0];
    let silence = Duration::from_secs_f64(stalled["silent_for"].as_f64().unwrap());
    let start = time_of(&of_kind(sandbox, "starting")[0]);
    assert!(time_of(stalled) - silence > start + Duration::from_millis(900), "{stalled}");
}

#[test]
fn a_hang_is_named_ended_with_124_and_told_again_by_diagnose() {
    for (sandbox, flags) in [(Sandbox::new(), "--devices 3"), (with_ssh(cluster()), "--ssh")] {
        let sandbox = with_script(sandbox, FREEZES);
        let line =
            format!("launch {flags} --grace 600 --hang-timeout 1.5 --log-dir out -- sh rank.sh");
        sandbox.run(&line).exits(124).says("hung").says("suspect rank 1").says("sh is stopped");
        assert!(sandbox.read("out/stacks_server_0.txt").contains("rank 1: sh is stopped"));
        for target in ["", "out"] {
            let found = sandbox.run(&format!("diagnose --format json {target}")).exits(1).json();
            assert_eq!([&found["kind"], &found["ranks"]], [&json!("hang"), &json!([1])]);
        }
        sandbox.wait_for_no_survivors();
    }
}

#[test]
fn a_hung_job_is_restarted() {
    let sandbox = with_script(Sandbox::new(), FREEZES);
    sandbox
        .run("launch --devices 2 --hang-timeout 1.5 --max-restarts 1 -- sh rank.sh")
        .ok()
        .says("restart 1 of 1");
}

#[test]
fn one_rank_that_writes_anywhere_is_progress() {
    let script = "sleep 1; [ $RANK_ID = 3 ] && echo step; sleep 100";
    let sandbox = with_script(with_ssh(cluster()), script);
    sandbox.run("launch --ssh --hang-timeout 1.5 --events e.jsonl -- sh rank.sh").exits(124);
    assert_progress_after_a_second(&sandbox);
}

/// The seconds of silence after which a rank that runs `script` is ended, with a limit of 0.6.
fn silence_allowed_to(script: &str) -> f64 {
    let sandbox = with_script(Sandbox::new(), script);
    sandbox.run("launch --devices 1 --hang-timeout 0.6 --events e.jsonl -- sh rank.sh").exits(124);
    of_kind(&sandbox, "stalled")[0]["silent_for"].as_f64().unwrap()
}

#[test]
fn a_rank_that_works_or_has_not_yet_printed_gets_three_times_as_long() {
    assert!(silence_allowed_to("sleep 100") >= 1.8);
    // A shell that is held up does not work, so it gets more tries.
    let works = "echo step; while head -c 100000 /dev/zero >/dev/null; do sleep 0.1; done";
    assert!((0..5).any(|_| silence_allowed_to(works) >= 1.8));
}

#[test]
fn with_a_progress_file_output_does_not_count() {
    let script = "sleep 1; echo 1 >step; while echo chatter; do sleep 0.5; done";
    let sandbox = with_script(Sandbox::new(), script);
    let flags = "--devices 1 --hang-timeout 1.5 --progress-file step --events e.jsonl";
    sandbox.run(&format!("launch {flags} -- sh rank.sh")).exits(124);
    assert_progress_after_a_second(&sandbox);
}

#[test]
fn torch_npus_status_files_are_progress_and_name_the_rank_that_is_behind() {
    let script = r#"for n in 1 $((RANK_ID == 2 ? 19 : 20)); do
        echo "{\"last_comm_op\":[{\"pg_id\":\"g\",\"seq\":$n,\"status\":\"end\"}]}" >torch_hccl_status-${RANK_ID}_a_0_3_$$_1.log
        sleep 1
    done; sleep 100"#;
    let sandbox = with_script(Sandbox::new().set("TORCH_HCCL_STATUS_SAVE_ENABLE", "1"), script);
    let flags = "--devices 3 --hang-timeout 4 -e TORCH_HCCL_STATUS_SAVE_PATH=. --events e.jsonl";
    sandbox.run(&format!("launch {flags} -- sh rank.sh")).exits(124).says("suspect rank 2");
    assert_progress_after_a_second(&sandbox);
}

#[test]
fn a_launcher_that_sees_one_server_only_reports_and_stacks_shows_the_ranks() {
    let sandbox = with_script(cluster(), FREEZES);
    let line = "launch --server-index 0 --hang-timeout 3 --grace 0 --detach --events e.jsonl -- sh rank.sh";
    sandbox.run(line).ok().says("only reports");
    sandbox.wait_for_event("e.jsonl", "stalled");
    eventually("the stall in status", || sandbox.run("status").out.contains("suspect: rank 1"));
    let stacks = sandbox.run("stacks --format json").ok().json();
    assert_eq!(stacks["suspects"], json!([1]));
    assert_eq!(
        [&stacks["groups"][1]["ranks"], &stacks["groups"][1]["frames"]],
        [&json!([0]), &json!([])]
    );
    sandbox.run("stacks").ok().says("no Python stack: the process is not a Python program");
    sandbox.run("stop").ok();
    sandbox.run("stacks").exits(2).says("not running");
}

/// Hosts 1 and 2 with real addresses. Each rank notes its attempt, host and master address.
fn with_spares(script: &str) -> Sandbox {
    let sandbox = with_ssh(installed(Sandbox::new().with_npus(0..2)));
    sandbox.run("gen --ssh --hosts 10.0.0.1,10.0.0.2").ok();
    let note = "echo $RANKTABLE_RESTART_COUNT $RANK_ID $SERVER $MEET >>ran; cp $RANK_TABLE_FILE seen_$RANK_ID.json\n";
    with_script(sandbox, &format!("{note}{script}"))
}

/// The hosts are one machine, with one set of devices and ports.
const LAUNCH: &str =
    "launch --ssh --allow device-free,port-free --grace 1 --events e.jsonl -e MEET=@MASTER_ADDR@";

#[test]
fn a_server_that_is_blamed_twice_is_replaced_by_the_first_sound_spare() {
    let sandbox = with_spares(
        "[ $SERVER$RANK_ID = 01 ] && echo 'Device[1] lost heartbeat.' && exit 1; sleep 0.3",
    );
    sandbox.write("../10.0.0.3.sh", "export TLS=1");
    let table = sandbox.read("rank_table.json");
    let ran = sandbox
        .run(&format!("{LAUNCH} --max-restarts 2 --spares 10.0.0.3,10.0.0.4 -- sh rank.sh"))
        .ok();
    ran.says("the spare 10.0.0.3 is skipped").says("10.0.0.4 replaced 10.0.0.1 as server 0");
    assert_eq!(sandbox.read("rank_table.json"), table);
    for line in ["2 0 3 10.0.0.4", "2 3 1 10.0.0.4"] {
        assert!(sandbox.read("ran").contains(line), "{}", sandbox.read("ran"));
    }
    let new_table = of_kind(&sandbox, "replaced")[0]["table"].as_str().unwrap().to_owned();
    sandbox.run(&format!("diff {new_table} seen_3.json")).ok();
    assert!(sandbox.read("seen_3.json").contains("10.1.3.2"));
    sandbox.run("status").ok().says("blamed in two attempts in a row");
    sandbox.run("logs --attempt 1 --rank 1").ok().says("lost heartbeat");
    sandbox.wait_for_no_survivors();
}

#[test]
fn a_spare_takes_over_a_wrapper_and_its_meeting_point() {
    let sandbox = with_spares("");
    let script = "echo $SERVER $NODE_RANK $MASTER_ADDR >>met
        [ $SERVER = 0 ] && echo '[rank1]: Device[1] lost heartbeat.' && exit 1; sleep 0.3";
    sandbox.write("wrapper.sh", script);
    let flags = "--profile wrapper --max-restarts 2 --spares 10.0.0.3";
    let ran = sandbox.run(&format!("{LAUNCH} {flags} -- sh wrapper.sh")).ok();
    ran.says("cause: rank 1").says("10.0.0.3 replaced 10.0.0.1 as server 0");
    for line in ["2 0 10.0.0.3", "1 1 10.0.0.3"] {
        assert!(sandbox.read("met").contains(line), "{}", sandbox.read("met"));
    }
}

#[test]
fn a_fault_of_the_code_swaps_nothing() {
    let sandbox = with_spares("[ $RANK_ID = 1 ] && echo 'KeyError: x' && exit 3; sleep 100");
    let ran = sandbox.run(&format!("{LAUNCH} --max-restarts 2 --spares 10.0.0.3 -- sh rank.sh"));
    ran.exits(3).says("gives up: it has used all restarts");
    assert!(of_kind(&sandbox, "replaced").is_empty());
}

#[test]
fn a_server_that_now_fails_a_check_is_replaced_at_once() {
    let breaks =
        "[ $SERVER$RANK_ID = 12 ] && echo 'export LINK=DOWN' >../10.0.0.2.sh && exit 1; sleep 0.3";
    let sandbox = with_spares(breaks);
    let ran = sandbox.run(&format!("{LAUNCH} --max-restarts 1 --spares 10.0.0.3 -- sh rank.sh"));
    ran.ok().says("10.0.0.3 replaced 10.0.0.2 as server 1, because it now fails a check");
}

#[test]
fn a_server_out_of_reach_is_replaced_and_named_until_it_has_been_stopped() {
    let sandbox = with_spares("[ $SERVER = 1 ] && echo $$ >old_$RANK_ID; sleep 100");
    sandbox
        .run(&format!(
            "{LAUNCH} --detach --lost-after 5 --max-restarts 1 --spares 10.0.0.3 -- sh rank.sh"
        ))
        .ok();
    sandbox.wait_for("old_2");
    sandbox.write("../10.0.0.2.sh", "exit 255");
    crate::support::signal(sandbox.pid_in("../10.0.0.2.agent"), libc::SIGKILL);
    eventually("the spare's start", || sandbox.read("ran").contains("1 2 2"));
    sandbox.run("status").ok().says("10.0.0.2 may still run its old ranks");
    sandbox.write("../10.0.0.2.sh", "");
    sandbox.wait_for_event("e.jsonl", "evicted");
    assert!(!sandbox.processes().iter().any(|(pid, _)| *pid == sandbox.pid_in("old_2")));
    assert_eq!(sandbox.last_job()["state"], "running");
    sandbox.run("stop").ok();
}

#[test]
fn spares_that_could_not_serve_are_refused() {
    let sandbox = with_ssh(cluster());
    for (flags, words) in [
        ("--ssh --spares 10.0.0.3", "needs --max-restarts"),
        ("--server-index 0 --spares 10.0.0.3", "needs --ssh"),
        ("--ssh --max-restarts 1 --spares 10.0.0.2", "one of the job's servers"),
    ] {
        sandbox.run(&format!("launch {flags} -- true")).exits(125).says(words);
    }
}
