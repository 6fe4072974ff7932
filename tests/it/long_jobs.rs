//! `--detach`, `status`, `stop`, `--max-restarts` and `--wait`.

use serde_json::json;

use crate::launch::two_ranks;
use crate::support::{Sandbox, eventually, repository, signal, snapshot};

#[test]
fn a_detached_job_is_listed_and_stopped() {
    let sandbox = two_ranks();
    sandbox.run("launch --detach -- no-such-command").exits(127);
    sandbox
        .run("launch --detach --job-id unborn --log-dir rank_table.json/logs -- true")
        .exits(125)
        .says("cannot create");
    sandbox
        .run("launch --detach -- sh -c 'setsid sleep 600 & exec sleep 600'")
        .ok()
        .says("started ranks 0-1");
    sandbox.run("launch --detach --job-id other -- sleep 600").ok();
    let job = &sandbox.run("status demo --format json").ok().json()["jobs"][0];
    assert_eq!((&job["state"], &job["format_version"]), (&json!("running"), &json!(1)));
    assert!(std::path::Path::new(&format!("/proc/{}", job["processes"][1]["pid"])).exists());
    let transcript = sandbox.transcript(&[
        "stop",
        "stop dome",
        "stop demo",
        "status",
        "status other",
        "stop",
        "stop",
    ]);
    insta::with_settings!({filters => vec![(r"\d{4}-[\d-]+ [\d:]+", "DATE"), (r"\b\d+(\.\d)?s\b", "TIME"), (r"pid \d+ *", "pid PID  ")], omit_expression => true, snapshot_path => "snapshots/long_jobs", prepend_module_to_snapshot => false}, {
        insta::assert_snapshot!(transcript);
    });
    eventually("the end of both jobs", || sandbox.survivors().is_empty());
}

#[test]
fn a_detached_job_keeps_both_of_its_guards() {
    let sandbox = two_ranks();
    sandbox
        .run("launch --detach -- sh -c 'setsid sleep 600 & echo $PPID > pid$RANK_ID; mv pid$RANK_ID supervisor; wait'")
        .ok();
    sandbox.wait_for("supervisor");
    signal(sandbox.read("supervisor").trim().parse::<i32>().unwrap(), libc::SIGKILL);
    eventually("the end of all descendants", || sandbox.survivors().is_empty());
}

#[test]
fn a_job_that_cannot_be_recorded_says_so_and_does_not_offer_stop() {
    let sandbox = two_ranks();
    sandbox.write("../state", "a file");
    let ran = sandbox.run("launch --detach -- true").ok().says("cannot record the job");
    assert!(!ran.err.contains("ranktable stop demo"), "{ran:?}");
    sandbox.wait_for_no_survivors();
}

#[test]
fn stop_ends_every_launch_with_the_id() {
    let sandbox = Sandbox::with_example();
    let fronts =
        [0, 1].map(|index| sandbox.start(&format!("launch --server-index {index} -- sleep 600")));
    eventually("both records", || {
        sandbox.run("status --format json").json()["jobs"].as_array().unwrap().len() == 2
    });
    sandbox.run("stop").ok();
    for front in fronts {
        sandbox.finish(front).exits(143).says("`ranktable stop`");
    }
}

#[test]
fn a_record_of_format_1_opens_and_its_pid_is_never_signalled() {
    let sandbox = two_ranks();
    sandbox.run("launch -- true").ok();
    let name = format!("../state/ranktable/{}", sandbox.list("../state/ranktable")[0]);
    // The first release stored no event file.
    std::fs::remove_file(sandbox.path(&name).with_extension("jsonl")).unwrap();
    let mut bystander = sandbox.program("sleep").arg("600").spawn().unwrap();
    let record = std::fs::read_to_string(repository("fixtures/records/format-1.json")).unwrap();
    sandbox.write(&name, record.replace("4242", &bystander.id().to_string()));
    snapshot!(sandbox.transcript(&["status 10087", "stop 10087"]));
    assert!(bystander.try_wait().unwrap().is_none());
    bystander.kill().unwrap();
    sandbox.finish(bystander);
    sandbox.write(&name, r#"{"format_version": 2}"#);
    sandbox.run("status").ok().says("from a newer ranktable");
}

#[test]
fn old_records_are_pruned() {
    let sandbox = two_ranks();
    sandbox.shell("for n in $(seq 105); do ranktable launch -- true; done").ok();
    let files = sandbox.list("../state/ranktable");
    assert_eq!(files.iter().filter(|name| name.ends_with(".json")).count(), 101);
    assert_eq!(files.len(), 202);
}

#[test]
fn a_restart_keeps_each_attempts_logs_and_tells_the_ranks() {
    let sandbox = two_ranks();
    let script = "sh -c 'echo $RANKTABLE_RESTART_COUNT; [ $RANK_ID = 0 ] || [ $RANKTABLE_RESTART_COUNT = 2 ] || exit 9'";
    sandbox.run(&format!("launch --max-restarts 5 -- {script}")).ok().says("restart 2 of 5");
    let logs = sandbox.list("logs/demo").into_iter().filter(|name| name.starts_with("train_1"));
    assert_eq!(
        logs.map(|name| sandbox.read(&format!("logs/demo/{name}"))).collect::<String>(),
        "2\n0\n1\n"
    );
    sandbox.run(&format!("launch --max-restarts 1 -- {script}")).exits(9);
    Sandbox::with_example()
        .run("launch --server-index 0 --max-restarts 1 -- true")
        .exits(125)
        .says("cannot restart a job together");
}

#[test]
fn wait_follows_a_config_map_until_its_table_is_whole() {
    let sandbox = two_ranks().set("RANK_TABLE_FILE", "config");
    let table = sandbox.read("rank_table.json");
    sandbox.write("messages", "");
    let script = "exec ranktable launch --wait 60 -- sh -c 'rm -rf config; test ! -L $RANK_TABLE_FILE && cmp $RANK_TABLE_FILE rank_table.json' 2>messages";
    let front = sandbox.program("sh").args(["-c", script]).spawn().unwrap();
    let stages = [
        ("does not exist", r#"{"status": "initializing"}"#),
        ("\"initializing\"", &table[..50]),
        ("half written", &table),
    ];
    for (version, (reason, next)) in stages.into_iter().enumerate() {
        eventually(reason, || sandbox.read("messages").contains(reason));
        sandbox.write(&format!("config/..{version}/jobstart_hccl.json"), next);
        sandbox.shell(&format!(
            "cd config; ln -sf ..data/jobstart_hccl.json . 2>/dev/null; ln -s ..{version} ..new; mv -T ..new ..data"
        ));
    }
    assert_eq!(sandbox.finish(front).status, 0, "{}", sandbox.read("messages"));
    sandbox.run("launch --wait 0.3 -- true").exits(125).says("gave up");
}
