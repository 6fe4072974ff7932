//! What `status`, `wait`, `stop` and `logs` say after faults, and after a long history.

use std::fs;

use serde_json::json;

use crate::launch::two_ranks;
use crate::profiles::cluster;
use crate::ssh::with_ssh;
use crate::support::{Sandbox, eventually, signal};

const UNTIL_DONE: &str = "sh -c 'touch up$RANK_ID; until [ -e done ]; do sleep 0.05; done'";
const UNREACHABLE: &str = "echo 'No route to host' >&2; exit 255";

/// Two servers, of which the second has a state folder of its own.
fn two_servers() -> Sandbox {
    let sandbox = with_ssh(cluster());
    reach_second_server(&sandbox);
    sandbox
}

fn reach_second_server(sandbox: &Sandbox) {
    sandbox.write("../10.0.0.2.sh", "export XDG_STATE_HOME=$XDG_STATE_HOME-2");
}

fn kill_coordinator(sandbox: &Sandbox) {
    signal(sandbox.last_job()["pid"].as_i64().unwrap(), libc::SIGKILL);
    eventually("the news", || sandbox.last_job()["state"] == "lost");
}

fn state_file(sandbox: &Sandbox, extension: &str) -> String {
    let files = sandbox.list("../state/ranktable");
    format!("../state/ranktable/{}", files.iter().find(|name| name.ends_with(extension)).unwrap())
}

#[test]
fn a_server_without_a_record_is_no_evidence_of_success() {
    let sandbox = two_servers();
    sandbox.run(&format!("launch --ssh --detach --job-id j -- {UNTIL_DONE}")).ok();
    kill_coordinator(&sandbox);
    sandbox.write("done", "");
    sandbox.wait_for_no_survivors();
    sandbox.run("wait --ssh j").ok();
    fs::remove_dir_all(sandbox.path("../state-2")).unwrap();
    sandbox.run("wait --ssh j").exits(125).says("a record from 1 of 2 servers");
    sandbox.run("status --ssh j").exits(2).says("is not known");
    let elsewhere = r#"ssh="env XDG_STATE_HOME=$XDG_STATE_HOME ssh"
        XDG_STATE_HOME=$PWD/elsewhere ranktable stop j --ssh --ssh-command "$ssh""#;
    sandbox.shell(elsewhere).exits(2).says("a record from 1 of 2 servers");
    sandbox.run("wait j").exits(125).says("server 1 (10.0.0.2) did not record an end");
    let job = sandbox.last_job();
    assert_eq!((&job["state"], &job["exit_status"]), (&json!("failed"), &json!(125)));
}

#[test]
fn stop_waits_for_the_ranks_of_an_attached_job_that_is_lost() {
    let sandbox = two_servers();
    let rank =
        "trap 'sleep 2; touch saved$RANK_ID; exit 1' TERM; touch up$RANK_ID; sleep 600 & wait";
    sandbox.write("rank.sh", rank);
    let launcher = sandbox.start("launch --ssh --job-id j --grace 60 -- sh rank.sh");
    for rank in 0..4 {
        sandbox.wait_for(&format!("up{rank}"));
    }
    kill_coordinator(&sandbox);
    sandbox.run("stop j").ok();
    assert!((0..4).all(|rank| sandbox.path(&format!("saved{rank}")).exists()));
    sandbox.finish(launcher);
}

#[test]
fn a_server_out_of_reach_is_shown_and_asked_again_only_by_name() {
    let sandbox = two_servers();
    sandbox.run(&format!("launch --ssh --detach --job-id old -- {UNTIL_DONE}")).ok();
    assert_eq!(sandbox.last_job()["servers"][1]["no_answer"], json!(null));
    sandbox.write("../10.0.0.2.sh", UNREACHABLE);
    signal(sandbox.pid_in("../10.0.0.2.agent"), libc::SIGKILL);
    eventually("the silence", || sandbox.last_job()["servers"][1]["no_answer"].is_string());
    kill_coordinator(&sandbox);
    sandbox.run("stop old").exits(2).says("No route to host").says("exit code 125");

    sandbox.run("launch --server-index 0 --job-id new -- echo new").ok();
    sandbox.run("wait").ok().says("job new");
    sandbox.run("stop").ok().says("no job is running");
    reach_second_server(&sandbox);
    sandbox.run("stop old").ok();
    sandbox.wait_for_no_survivors();
    sandbox.run("stop old").ok().says("ended already");
}

#[test]
fn the_events_stand_in_for_the_record_and_without_them_the_job_has_failed() {
    let sandbox = two_ranks();
    sandbox.run(&format!("launch --detach -- {UNTIL_DONE}")).ok();
    let record = state_file(&sandbox, ".json");
    let events = state_file(&sandbox, ".jsonl");
    let early = [&record, &events].map(|name| sandbox.read(name));
    sandbox.write("done", "");
    sandbox.wait_for_no_survivors();
    sandbox.write(&record, &early[0]);
    sandbox.run("wait").ok().says("succeeded");
    sandbox.write(&events, &early[1]);
    sandbox.run("wait").exits(125).says("the launcher was killed");
    assert_eq!(sandbox.last_job()["state"], "failed");
}

#[test]
fn a_state_folder_that_is_removed_is_made_again() {
    let sandbox = two_ranks();
    sandbox.run(&format!("launch --detach -- {UNTIL_DONE}")).ok();
    let record = state_file(&sandbox, ".json");
    let events = state_file(&sandbox, ".jsonl");
    let before = sandbox.read(&events);
    fs::rename(sandbox.path("../state"), sandbox.path("../removed")).unwrap();
    sandbox.wait_for(&record);
    assert!(sandbox.read(&events).starts_with(&before));
    sandbox.run("stop").ok().says("stopped");
    sandbox.wait_for_no_survivors();
}

#[test]
fn a_record_from_before_the_host_was_renamed_is_found() {
    let sandbox = two_ranks();
    sandbox.run("launch -- true").ok();
    sandbox.shell("cd ../state/ranktable; for f in *; do mv $f 00000000-${f#*-}; done").ok();
    sandbox.run("wait demo").ok();
}

#[test]
fn status_names_the_program_and_each_of_the_latest_attempts() {
    let sandbox = two_ranks();
    sandbox.write("jobs/train.sh", "[ $RANK_ID.$RANKTABLE_RESTART_COUNT != 1.0 ] || exit 7");
    sandbox.run("launch --max-restarts 1 -- sh -e jobs/train.sh 'a b'").ok();
    sandbox.run("status").ok().says("sh train.sh)");
    let full = sandbox.run("status demo").ok().says("command: sh -e jobs/train.sh 'a b'");
    full.says("attempt 0 ended").says("on server 0").says("rank 1 exited with code 7");
    let attempts = &sandbox.last_job()["attempts"];
    assert_eq!(attempts[0]["server_index"], 0);
    assert_eq!(attempts[1]["cause"], "every rank succeeded");
}

#[test]
fn a_long_history_is_read_once_and_a_snapshot_of_other_events_is_ignored() {
    let sandbox = two_ranks();
    sandbox.run("launch -- true").ok();
    let name = state_file(&sandbox, ".jsonl");
    let short = sandbox.read(&name);
    let (header, events) = short.split_once('\n').unwrap();
    let attempts = (0..300).map(|n| events.replace("\"attempt\":0", &format!("\"attempt\":{n}")));
    let long = format!("{header}\n{}", attempts.collect::<String>());
    sandbox.write(&name, &long);
    let listed = sandbox.last_job()["attempts"].clone();
    assert_eq!((listed.as_array().unwrap().len(), &listed[99]["attempt"]), (100, &json!(299)));

    // Only a reader that skips the covered events still knows this attempt.
    sandbox.write(&name, long.replace("\"attempt\":250", "\"garbled\":250"));
    assert_eq!(sandbox.last_job()["attempts"], listed);
    sandbox.write(&name, &short);
    assert_eq!(sandbox.last_job()["attempts"].as_array().unwrap().len(), 1);
}

#[test]
fn status_has_the_culprit_and_the_error_of_each_attempt() {
    let sandbox = two_ranks();
    let script =
        "[ $RANK_ID = 1 ] || exec sleep 600; echo 'RuntimeError: NPU out of memory.'; exit 1";
    sandbox.write("train.sh", script);
    sandbox.run("launch --max-restarts 1 -- sh train.sh").exits(1);
    let expected = "out-of-memory on rank 1: RuntimeError: NPU out of memory.";
    assert_eq!(sandbox.run("status demo").ok().out.matches(expected).count(), 2);
    assert_eq!(sandbox.last_job()["attempts"][0]["diagnosis"], expected);
}

#[test]
fn a_server_that_does_not_answer_is_named_in_json_after_the_result() {
    let sandbox = with_ssh(cluster());
    sandbox.write("../10.0.0.2.sh", "echo 'No route to host' >&2; exit 255");
    let ran = sandbox.run("status --ssh --format json").exits(2);
    assert_eq!(ran.json()["jobs"], json!([]));
    let last: serde_json::Value = serde_json::from_str(ran.err.lines().last().unwrap()).unwrap();
    assert!(last["refusal"]["message"].as_str().unwrap().starts_with("10.0.0.2: No route"));
}
