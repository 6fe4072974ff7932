//! Which evidence `diagnose` finds, and what a job's own record says.

use serde_json::{Value, json};

use crate::profiles::cluster;
use crate::ssh::with_ssh;
use crate::support::{Sandbox, eventually};

const FAILED: &str = "step 1\nRuntimeError: NPU out of memory. Tried to allocate 1.00 GiB\n";

fn diagnosis(sandbox: &Sandbox, arguments: &str) -> Value {
    sandbox.run(&format!("diagnose --format json {arguments}")).json()
}

fn verdict(sandbox: &Sandbox, arguments: &str) -> Value {
    let found = diagnosis(sandbox, arguments);
    json!([found["kind"], found["ranks"]])
}

#[test]
fn a_file_that_cannot_be_read_is_named_and_gives_no_all_clear() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<u8> = (0..2000).map(|_| random.u8(..)).collect();
    let wide: Vec<u8> = FAILED.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, why) in [
        ([b"\x1f\x8b", &noise[..]].concat(), "compressed"),
        ([b"BZh91AY&SY", &noise[..]].concat(), "compressed"),
        (noise, "binary"),
        (vec![0; 50_000], "binary"),
        (wide, "UTF-16"),
        (Vec::new(), "empty"),
        (b"\xef\xbb\xbf\r\n".to_vec(), "empty"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("logs/worker_0.log", bytes);
        for target in ["logs", "logs/worker_0.log"] {
            sandbox.run(&format!("diagnose {target}")).exits(2).says(why).says("worker_0.log");
        }
        sandbox.shell("ranktable diagnose - <logs/worker_0.log").exits(2).says(why);
        sandbox.write("logs/worker_1.log", "step 1\n");
        let found = diagnosis(&sandbox, "logs");
        assert!(found["reason"].to_string().contains("could not be read"), "{found}");
        assert!(found["notes"].to_string().contains("worker_0.log"), "{found}");
    }
}

#[test]
fn a_log_is_read_whatever_its_name_and_despite_zeros() {
    let sandbox = Sandbox::new();
    sandbox.write("a/train.gz", FAILED);
    sandbox.write("b/console", format!("start\0\nmore\0\0\n{FAILED}"));
    sandbox.write("c/truncated", "\0".repeat(300_000) + FAILED);
    for folder in ["a", "b", "c"] {
        assert_eq!(verdict(&sandbox, folder)[0], "out-of-memory", "{folder}");
    }
}

#[test]
fn an_empty_log_is_still_its_ranks_log() {
    let sandbox = Sandbox::new();
    for (rank, text) in ["EI0002: timed out", "", "EI0002: timed out"].iter().enumerate() {
        sandbox.write(&format!("logs/worker_{rank}.log"), text);
    }
    assert_eq!(verdict(&sandbox, "logs"), json!(["hang", [1]]));
}

#[test]
fn an_event_file_is_known_by_its_content() {
    let sandbox = Sandbox::new();
    sandbox.write("rank.sh", "[ $RANK_ID = 1 ] && kill -KILL $$; exec sleep 60");
    sandbox.run("launch --devices 2 --events events -- sh rank.sh").exits(137);
    let events = sandbox.read("events");
    sandbox.write("a/events.json", &events);
    sandbox.write("b/saved.txt", format!("\u{feff}\r\n{}", events.replace('\n', "\r\n\r\n")));
    for target in ["events", "a", "a/events.json", "b"] {
        assert_eq!(verdict(&sandbox, target), json!(["killed", [1]]), "{target}");
    }
    sandbox.shell("ranktable diagnose - <events").exits(1).says("rank 1");
    sandbox.write("array.json", format!("{:#}", json!(sandbox.events("events"))));
    sandbox.run("diagnose array.json").exits(2).says("as --events wrote it");
    sandbox.write("cut", &events[..events.len() - 9]);
    sandbox.run("diagnose cut").exits(1).says("damaged");
}

#[test]
fn a_word_that_is_a_job_and_a_folder_means_both() {
    let sandbox = Sandbox::new();
    sandbox.write("sft/progress.txt", "step 1\n");
    sandbox.run("launch --devices 1 --job-id sft -- sh -c 'kill -KILL $$'").exits(137);
    sandbox.run("diagnose sft").exits(1).says("killed").says("both a job and a path");
    assert_eq!(verdict(&sandbox, "./sft")[0], "none");
    sandbox.write("sft/progress.txt", FAILED);
    for program in ["false", "true"] {
        sandbox.run(&format!("launch --devices 1 --job-id sft -- {program}"));
        assert_eq!(verdict(&sandbox, "sft")[0], "out-of-memory", "{program}");
    }
}

#[test]
fn a_rank_that_exits_with_0_while_others_wait_left_early() {
    let sandbox = Sandbox::new();
    let script = "case $RANK_ID in
        0) until [ -e go ]; do sleep 0.05; done; echo 'RuntimeError: Connection closed by peer'; exit 1;;
        2) exec sleep 60;;
    esac";
    sandbox.write("rank.sh", script);
    let job = sandbox.start("launch --devices 3 --events e.jsonl -- sh rank.sh");
    sandbox.wait_for_event("e.jsonl", "exited");
    eventually("the exit is in the record", || {
        sandbox.run("stacks").out.contains("rank 1 left early")
    });
    sandbox.write("go", "");
    sandbox.finish(job).exits(1).says("rank 1 left early");
    assert_eq!(verdict(&sandbox, ""), json!(["parameter-mismatch", [1]]));
    assert_eq!(diagnosis(&sandbox, "")["culprits"][0]["left_early"], true);
}

#[test]
fn a_hang_is_put_down_to_a_server_whose_ranks_have_left() {
    let sandbox = with_ssh(cluster());
    sandbox.write("rank.sh", "echo step 1; [ $RANK_ID -ge 2 ] || exec sleep 60");
    sandbox.run("launch --ssh --hang-timeout 2s -- sh rank.sh").says("ranks 2-3 left early");
    assert_eq!(verdict(&sandbox, ""), json!(["parameter-mismatch", [2, 3]]));
}

#[test]
fn cann_logs_are_looked_for_in_the_home_of_the_user_database() {
    let sandbox = Sandbox::new().set("HOME", "/elsewhere");
    sandbox.run("launch --devices 1 --events e.jsonl -- true").ok();
    let home = sandbox.shell("getent passwd $(id -u) | cut -d: -f6").ok().out;
    let events = sandbox.events("e.jsonl");
    let roster = events.iter().find(|event| event["kind"] == "prepared").unwrap();
    let expected = std::path::Path::new(home.trim()).join("ascend/log");
    assert_eq!(roster["cann_logs"][0], json!(expected));
}

#[test]
fn a_cann_log_with_our_pid_may_be_another_servers() {
    // Rank 0 also writes what a process with its pid on the other server would write.
    let script = r#"[ $RANK_ID = 0 ] || exec sleep 60
        mkdir -p cann/run/plog cann/debug/plog
        log() { echo "[$2] HCCL($$,p):2026-01-02-03:04:50.000.000 $4" >cann/$1/plog/plog-$$_202601020304$3.log; }
        log run INFO 00000 'hcclCommInitInfo:commId[g], rank[0], totalRanks[4], serverId[10.0.0.1]'
        log run INFO 00400 'hcclCommInitInfo:commId[g], rank[2], totalRanks[4], serverId[10.0.0.2]'
        log debug ERROR $1 'Device[0] lost heartbeat'
        exit 1"#;
    for (made_at, expected) in [
        ("00002", json!(["device-lost", [0]])),
        ("00402", json!(["undecided", []])),
        ("50000", json!(["device-lost", []])),
    ] {
        let sandbox = with_ssh(cluster());
        sandbox.write("rank.sh", script);
        let flags = "--ssh -e ASCEND_PROCESS_LOG_PATH=cann";
        sandbox.run(&format!("launch {flags} -- sh rank.sh {made_at}")).exits(1);
        assert_eq!(verdict(&sandbox, ""), expected, "{made_at}");
    }
}
