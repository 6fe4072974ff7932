//! `diagnose`, and the same engine in `launch`'s report.

use serde_json::{Value, json};

use crate::profiles::cluster;
use crate::ssh::with_ssh;
use crate::support::{Sandbox, rows, shared, snapshot};

const OUT_OF_MEMORY: &str = "RuntimeError: NPU out of memory. Tried to allocate 2.00 GiB";

fn verdict(sandbox: &Sandbox, arguments: &str) -> Value {
    let ran = sandbox.run(&format!("diagnose --format json {arguments}"));
    let found = ran.json();
    ran.exits(i32::from(found["kind"] != "none"));
    json!([found["kind"], found["ranks"], found["servers"]])
}

/// Two servers of two ranks, with the same pids on both. Each waits for the rank before it.
fn write_hang(sandbox: &Sandbox) {
    for rank in 0..4 {
        let (server, device) = (rank / 2 + 1, rank % 2);
        let head = |level| format!("[{level}] HCCL(7{device},python):2026-01-02-03:04:05.678.901");
        let path =
            |sort| format!("logs/n{server}/{sort}/plog/plog-7{device}_20260102030400000.log");
        let identity = format!(
            "{} hcclCommInitInfo:commId[g], rank[{rank}], totalRanks[4], serverId[10.0.0.{server}], logicDevId[{device}], identifier[g]\n",
            head("INFO")
        );
        sandbox.write(&path("run"), identity);
        let wait = format!(
            "{} Task run failed, [Timeout] remote rank:[{}]\n",
            head("ERROR"),
            (rank + 3) % 4
        );
        sandbox.write(&path("debug"), if rank == 2 { "" } else { &wait });
    }
}

#[test]
fn the_waits_lead_to_the_culprit_in_a_picture() {
    let sandbox = Sandbox::new();
    write_hang(&sandbox);
    sandbox
        .run("gen --hosts 10.0.0.1,10.0.0.2 --devices 2 --device-subnet 10.1.0.0/16 -o logs/t.json")
        .ok();
    snapshot!(sandbox.transcript(&[
        "diagnose logs",
        "diagnose logs/n1",
        "diagnose nothing",
        "diagnose logs/t.json"
    ]));
}

#[test]
fn each_host_scans_its_own_files() {
    let sandbox = with_ssh(Sandbox::new());
    write_hang(&sandbox);
    let expected = json!(["hang", [2], ["10.0.0.2"]]);
    assert_eq!(verdict(&sandbox, "--hosts 10.0.0.1,10.0.0.2 logs"), expected, "on a shared disk");
    sandbox.write("../10.0.0.2.sh", "exit 255");
    sandbox.run("diagnose --hosts 10.0.0.1,10.0.0.2 logs").exits(1).says("not all servers");
}

#[test]
fn a_cluster_job_is_diagnosed_at_its_end_and_later() {
    let sandbox = with_ssh(cluster());
    let script = format!(
        "case $RANK_ID/$RANKTABLE_RESTART_COUNT in
            */1) exit 0;;
            3/0) echo '{OUT_OF_MEMORY}'; touch thrown; exec sleep 60;;
            0/0) until [ -e thrown ]; do sleep 0.05; done; echo 'RuntimeError: Connection closed by peer'; exit 7;;
            *) exec sleep 60;;
        esac"
    );
    sandbox.write("rank.sh", script);
    let ran = sandbox.run("launch --ssh --max-restarts 1 -- sh rank.sh").ok();
    ran.says("rank 0 exited with code 7").says("cause: rank 3 ran out of device memory");
    assert_eq!(verdict(&sandbox, ""), json!(["none", [], []]));
    let expected = json!(["out-of-memory", [3], ["10.0.0.2"]]);
    assert_eq!(verdict(&sandbox, "--attempt 0"), expected);
    sandbox.shell("rm -r logs").ok();
    assert_eq!(verdict(&sandbox, "--attempt 0"), expected, "from what was found at the time");
}

#[test]
fn only_the_cann_logs_of_the_jobs_own_processes_are_read() {
    let sandbox = Sandbox::new();
    let plog = "mkdir -p cann/debug/plog; echo \"[ERROR] HCCL($1,p):2026-01-02-03:04:05.6 $2\" >cann/debug/plog/plog-$1_1.log";
    sandbox.write("plog.sh", plog);
    sandbox.write("program.sh", "sleep 1.5; sh plog.sh 1 EL0004; sh plog.sh $$ EJ0001; exit 1");
    sandbox.write("wrapper.sh", "[ $RANK_ID = 1 ] || exec sleep 60; sh program.sh; exit 3");
    let ran = sandbox.run("launch --devices 2 -e ASCEND_PROCESS_LOG_PATH=cann -- sh wrapper.sh");
    ran.exits(3).says("cause: rank 1 found its device in use").says("cann/debug/plog/plog-");
    assert_eq!(verdict(&sandbox, "")[0], "device-busy");
}

#[test]
fn the_report_shows_the_error_and_not_the_noise_after_it() {
    let sandbox = Sandbox::new();
    let noise = "for n in $(seq 20); do echo 'TBE Subprocess raise error[], main process disappeared!'; done";
    sandbox.write("rank.sh", format!("echo '{OUT_OF_MEMORY}'; {noise}; exit 1"));
    let ran =
        sandbox.run("launch --devices 1 --show none -- sh rank.sh").exits(1).says(OUT_OF_MEMORY);
    assert!(!ran.err.contains("TBE"), "{}", ran.err);
}

#[test]
fn a_folder_of_our_logs_is_read_with_the_jobs_events() {
    let sandbox = Sandbox::new();
    sandbox.write("rank.sh", "[ $RANK_ID = 1 ] && kill -BUS $$; exec sleep 60");
    sandbox.run("launch --devices 2 --log-dir out --events e.jsonl -- sh rank.sh").says("/dev/shm");
    assert_eq!(verdict(&sandbox, "out")[1], json!([1]));
    sandbox.shell("mv out moved; mv e.jsonl moved").ok();
    assert_eq!(verdict(&sandbox, "moved")[1], json!([1]));
}

#[test]
fn hostile_files_change_nothing() {
    let sandbox = Sandbox::new();
    let long_line = format!("{}\x1b]0;title\x07\u{202e} {OUT_OF_MEMORY}", "x".repeat(3 << 20));
    sandbox.write("logs/worker_1.log", ["\0\0\0\n", &long_line].concat());
    sandbox.write("logs/train.py", "raise SystemExit('EJ0001')");
    sandbox.write("logs/weights", "\0 EJ0001");
    sandbox.shell("cd logs; mkfifo pipe.log; ln -s . loop; ln -s gone dangling.log; ln -s /dev/zero zero.log").ok();
    assert_eq!(verdict(&sandbox, "logs logs/pipe.log"), json!(["out-of-memory", [1], []]));
    let shown = sandbox.run("diagnose logs").out;
    assert!(shown.len() < 1000 && !shown.contains(['\x1b', '\x07', '\u{202e}']), "{shown}");
    sandbox.run("diagnose /dev/zero").exits(2).says("not a regular file");
    let piped = format!("echo '{OUT_OF_MEMORY}' | iconv -t UTF-16 | ranktable diagnose -");
    sandbox.shell(&piped).exits(1).says("out-of-memory");
}

#[test]
#[ignore = "needs ../shared/failures and Python"]
fn every_made_up_job_is_diagnosed() {
    for seed in 0..4 {
        let sandbox = Sandbox::new();
        let maker = shared("failures/make_jobs.py");
        sandbox.shell(&format!("python3 {} jobs --seed {seed}", maker.display())).ok();
        assert_eq!(sandbox.list("jobs").len(), 24);
        for job in sandbox.list("jobs") {
            let expected: Value =
                serde_json::from_str(&sandbox.read(&format!("jobs/{job}/expected.json"))).unwrap();
            let found = verdict(&sandbox, &format!("jobs/{job}/job"));
            assert_eq!(
                [&found[0], &found[1]],
                [&expected["kind"], &expected["ranks"]],
                "{seed} {job}"
            );
        }
    }
}

#[test]
#[ignore = "needs ../shared/failures"]
fn every_real_excerpt_gets_its_label() {
    let (sandbox, folder) = (Sandbox::new(), shared("failures/real"));
    let labels = rows(&folder.join("labels.tsv"));
    assert!(labels.len() > 40);
    for row in labels {
        let found = sandbox
            .run(&format!("diagnose --format json {}", folder.join(&row[0]).display()))
            .json();
        let is_labelled = |finding: &Value| finding["blame"] == row[2] && finding["kind"] == row[3];
        assert!(found["findings"].as_array().unwrap().iter().any(is_labelled), "{row:?}");
        assert_eq!(found["kind"] == row[3], row[2] == "cause", "{row:?}");
    }
}

#[test]
#[ignore = "needs ../shared/failures and Python"]
fn nine_in_ten_real_logs_get_their_label_and_no_failure_is_called_none() {
    let folder = shared("failures");
    let score = format!("python3 {0}/score.py {0}/field", folder.display());
    Sandbox::new()
        .slow_shell(&score, std::time::Duration::from_secs(300))
        .ok()
        .says(" 0 called none");
}

#[test]
fn a_job_that_we_stopped_is_not_blamed_for_what_its_ranks_then_print() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "rank.sh",
        "trap 'echo RuntimeError: closed; exit 1' TERM; touch up; sleep 60 & wait",
    );
    sandbox.run("launch --devices 1 --detach -- sh rank.sh").ok();
    sandbox.wait_for("up");
    sandbox.run("stop").ok();
    assert_eq!(verdict(&sandbox, ""), json!(["stopped", [], []]));
    let ran = sandbox.run("launch --devices 1 -- sh -c 'kill -SEGV $$'");
    ran.exits(139).says("rank 0 crashed in native code [crashed]");
}

#[test]
fn a_damaged_time_of_silence_is_ignored() {
    use std::io::Write;

    let log = |rank: u32, seconds: f64, text: &str| {
        let mut scanner = ranktable::LogScanner::new(format!("worker_{rank}.log"));
        scanner.write_all(text.as_bytes()).unwrap();
        let mut stored = serde_json::to_value(scanner.finish()).unwrap();
        let clue = serde_json::json!({"subject": {}, "fact": {"Quiet": seconds}, "text": ""});
        stored["clues"].as_array_mut().unwrap().push(clue);
        serde_json::from_value(stored).unwrap()
    };
    let kind_after = |seconds: f64| {
        let timed_out = "EI0006: Getting socket times out.\n";
        let mut evidence = ranktable::Evidence::default();
        evidence.logs = vec![log(0, seconds, ""), log(1, 1.0, ""), log(2, 1.0, timed_out)];
        ranktable::diagnose(&evidence).kind
    };
    assert_eq!(kind_after(100.0), ranktable::FaultKind::Hang);
    assert_eq!(kind_after(1e300), ranktable::FaultKind::Undecided);
}
