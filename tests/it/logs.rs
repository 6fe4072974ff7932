//! `logs`, of a job on this machine and of one on a cluster.

use serde_json::{Value, json};

use crate::launch::two_ranks;
use crate::profiles::cluster;
use crate::ssh::with_ssh;
use crate::support::{Sandbox, eventually, signal};

/// Every rank writes two lines. Then rank 1 fails the first attempt.
const RANK: &str = r#"
attempt=${RANKTABLE_RESTART_COUNT:-0}
echo "first $attempt"; echo "last $attempt"; touch up$attempt.$RANK_ID
until [ -e go$attempt ] && [ $(ls up$attempt.* | wc -l) = $RANK_SIZE ]; do sleep 0.02; done
[ $attempt.$RANK_ID != 0.1 ]
"#;

fn here_and_on_a_cluster() -> [(Sandbox, String); 2] {
    [(two_ranks(), ""), (with_ssh(cluster()), "--ssh")].map(|(sandbox, flag)| {
        sandbox.write("rank.sh", RANK);
        (sandbox, format!("launch {flag} --job-id j --max-restarts 1"))
    })
}

#[test]
fn any_attempt_of_the_latest_run_is_read_from_any_folder() {
    for (sandbox, launch) in here_and_on_a_cluster() {
        sandbox.run(&format!("{launch} -- echo earlier run")).ok();
        sandbox.shell(&format!("touch go0 go1; ranktable {launch} -- sh rank.sh")).ok();
        let logs = |flags: &str| sandbox.shell(&format!("cd /; ranktable logs {flags}"));
        assert_eq!(logs("--rank 1").ok().out, "[rank 1] first 1\n[rank 1] last 1\n");
        let tails = logs("j --attempt 0 --tail 1 --rank 0-1").ok();
        assert_eq!(tails.out, "[rank 0] last 0\n[rank 1] last 0\n");
        let line: Value = logs("--rank 0 --tail 1 --format json").ok().json();
        assert_eq!((&line["rank"], &line["text"]), (&json!(0), &json!("last 1")));
        logs("--attempt 2").exits(2).says("this run has attempts 0-1");
        logs("--rank 9").exits(2).says("has no rank 9");
        logs("other").exits(2).says("there is no job");
    }
}

#[test]
fn following_goes_through_a_restart_and_ends_with_the_job() {
    for (sandbox, launch) in here_and_on_a_cluster() {
        sandbox.run(&format!("{launch} --detach -- sh rank.sh")).ok();
        sandbox.write("seen", "");
        let follower =
            sandbox.program("sh").args(["-c", "ranktable logs -f --rank 1 >seen"]).spawn();
        for attempt in 0..2 {
            eventually("the line", || sandbox.read("seen").contains(&format!("last {attempt}")));
            sandbox.write(&format!("go{attempt}"), "");
        }
        sandbox.finish(follower.unwrap()).ok();
        let lines = ["first 0", "last 0", "first 1", "last 1"];
        assert_eq!(sandbox.read("seen"), lines.map(|line| format!("[rank 1] {line}\n")).concat());
    }
}

#[test]
fn collecting_copies_every_attempt_byte_for_byte_into_a_folder_a_server() {
    let sandbox = with_ssh(cluster());
    sandbox.write("rank.sh", format!("printf '\\377\\r'\n{RANK}"));
    sandbox.shell("touch go0 go1; ranktable launch --ssh --max-restarts 1 -- sh rank.sh").ok();
    sandbox.run("logs --collect all").ok().says("copied 8 logs");
    assert_eq!(
        sandbox.list("all/server_1"),
        ["train_2.log", "train_2.log.attempt-0", "train_3.log", "train_3.log.attempt-0"]
    );
    let copy = std::fs::read(sandbox.path("all/server_1/train_3.log")).unwrap();
    assert_eq!(copy, b"\xff\rfirst 1\nlast 1\n");
}

#[test]
fn a_log_that_is_gone_or_out_of_reach_is_named_and_the_rest_is_read() {
    let sandbox = with_ssh(cluster());
    sandbox.run("launch --ssh --job-id j -- echo line").ok();
    std::fs::remove_file(sandbox.path("logs/j/train_0.log")).unwrap();
    sandbox.write("../10.0.0.2.sh", "echo 'No route to host' >&2; exit 255");
    let ran = sandbox.run("logs").exits(2).says("rank 0's log").says("10.0.0.2: ");
    assert_eq!(ran.out, "[rank 1] line\n");
}

#[test]
fn an_earlier_runs_record_names_its_own_log() {
    let sandbox = two_ranks();
    sandbox.run("launch -- echo first").ok();
    sandbox.run("launch -- echo second").ok();
    let status = sandbox.run("status demo --format json").json();
    let log = status["jobs"][0]["processes"][0]["log"].as_str().unwrap();
    assert_eq!(sandbox.read(log.trim_start_matches("/sandbox/")), "first\n");
}

#[test]
fn following_connects_again_and_gives_each_line_once() {
    let sandbox = with_ssh(cluster());
    let rank = "echo 0; echo 1; until [ -e go ]; do sleep 0.05; done; seq 2 4";
    sandbox.run(&format!("launch --ssh --detach -- sh -c '{rank}'")).ok();
    eventually("the lines", || sandbox.run("logs --rank 3").out.contains("] 1"));
    sandbox.write("seen", "");
    let follower =
        sandbox.program("sh").args(["-c", "ranktable logs -f -n 1 --rank 3 >seen"]).spawn();
    eventually("the tail", || !sandbox.read("seen").is_empty());
    signal(sandbox.pid_in("../10.0.0.2.agent"), libc::SIGKILL);
    sandbox.write("go", "");
    sandbox.finish(follower.unwrap()).ok();
    assert_eq!(
        sandbox.read("seen"),
        [1, 2, 3, 4].map(|line| format!("[rank 3] {line}\n")).concat()
    );
}

#[test]
fn collecting_replaces_other_content_only_with_force() {
    let sandbox = two_ranks();
    sandbox.run("launch -- echo first").ok();
    sandbox.run("logs --collect all").ok();
    sandbox.run("logs --collect all").ok();
    sandbox.run("launch -- echo second").ok();
    sandbox.run("logs --collect all").exits(2).says("pass --force");
    assert_eq!(sandbox.read("all/server_0/train_0.log"), "first\n");
    sandbox.run("logs --collect all --force").ok();
    assert_eq!(sandbox.read("all/server_0/train_0.log"), "second\n");
}

#[test]
fn collecting_reaches_a_server_that_a_spare_has_replaced() {
    let sandbox = with_ssh(Sandbox::new().with_npus(0..1));
    for host in ["10.0.0.1", "10.0.0.2"] {
        sandbox.write(&format!("../{host}.sh"), "export XDG_STATE_HOME=$XDG_STATE_HOME-$host");
    }
    let launch = "launch --hosts 10.0.0.1 --spares 10.0.0.2 --max-restarts 3 --profile none";
    sandbox
        .run(&format!("{launch} -- sh -c 'echo on $SERVER; [ $SERVER = 1 ] || kill -9 $$'"))
        .ok();
    sandbox.run("logs --collect all").ok();
    assert_eq!(sandbox.read("all/server_0/train_0.log.attempt-0"), "on 0\n");
    assert_eq!(sandbox.read("all/server_0/train_0.log"), "on 1\n");
    assert_eq!(sandbox.last_job()["attempts"][0]["host"], "10.0.0.1");
}
