//! `--events`, the event file beside a record, and the trace.

use serde_json::{Value, json};

use crate::launch::two_ranks;
use crate::profiles::cluster;
use crate::ssh::with_ssh;
use crate::support::repository;

const FAIL_ONCE: &str = "sh -c '[ $RANKTABLE_RESTART_COUNT$RANK_ID != 01 ] || exit 7'";

#[test]
fn events_follow_their_schema_and_tell_of_each_process_once() {
    let schema = std::fs::read(repository("schemas/events.schema.json")).unwrap();
    let schema: Value = serde_json::from_slice(&schema).unwrap();
    let validator = jsonschema::options().should_validate_formats(true).build(&schema).unwrap();
    for (sandbox, flag, ranks) in [(two_ranks(), "", 2), (with_ssh(cluster()), "--ssh", 4)] {
        sandbox.run(&format!("launch {flag} --events e --max-restarts 1 -- {FAIL_ONCE}")).ok();
        let events = sandbox.events("e");
        for event in &events {
            assert!(validator.is_valid(event), "{event}");
        }
        let count = |kind: &str| events.iter().filter(|event| event["kind"] == kind).count();
        assert_eq!(
            ["started", "exited", "restarting", "finished"].map(count),
            [2 * ranks, 2 * ranks, 1, 1]
        );
        let failure = events.iter().find(|event| event["exit_status"] == 7).unwrap();
        assert_eq!([&failure["attempt"], &failure["server"], &failure["rank"]], [0, 0, 1]);
        let last = events.last().unwrap();
        assert_eq!((&last["kind"], &last["exit_status"]), (&json!("finished"), &json!(0)));
        assert!(!validator.is_valid(&json!({"at": last["at"], "kind": "exited", "attempt": 0})));
        assert!(validator.is_valid(&json!({"at": last["at"], "kind": "later", "attempt": 0})));
    }
}

#[test]
fn an_event_file_that_cannot_be_made_starts_nothing_and_a_full_one_is_told() {
    let sandbox = two_ranks();
    sandbox.run("launch --events rank_table.json/e -- touch ran").exits(125);
    assert!(!sandbox.path("ran").exists());
    sandbox.run("launch --events /dev/full -- true").ok().says("the file gets no more events");
}

#[test]
fn an_event_file_of_version_1_opens() {
    let sandbox = two_ranks();
    sandbox.run("launch -- true").ok();
    for name in sandbox.list("../state/ranktable") {
        let extension = name.split_once('.').unwrap().1;
        let stored = std::fs::read(repository(&format!("fixtures/records/events-1.{extension}")));
        sandbox.write(&format!("../state/ranktable/{name}"), stored.unwrap());
    }
    let job = sandbox.last_job();
    assert_eq!((&job["restarts"], &job["processes"][3]["server_index"]), (&json!(1), &json!(1)));
    sandbox.run("status 10087").ok().says("10.0.0.2");
    sandbox.run("wait 10087").exits(7);
}

/// The files are of a job with roles on two servers: an instance restarted, and then the job hung.
#[test]
fn the_stored_files_of_a_cluster_job_with_roles_are_listed_and_diagnosed() {
    let sandbox = with_ssh(two_ranks());
    sandbox.run("launch -- true").ok();
    let own = sandbox.list("../state/ranktable").remove(0);
    let (machine, _) = own.split_once('-').unwrap();
    for file in std::fs::read_dir(repository("fixtures/records/roles-1")).unwrap() {
        let file = file.unwrap();
        let name = format!("../state/ranktable/{machine}-{}", file.file_name().display());
        sandbox.write(&name, std::fs::read(file.path()).unwrap());
    }
    for hosts in ["", "--hosts 10.0.0.1,10.0.0.2"] {
        let status = sandbox.run(&format!("status serve {hosts}")).ok();
        status.says("roles model, client").says("after 1 restart").says("client.0.1");
        sandbox.run(&format!("wait serve {hosts}")).exits(124);
        let diagnosis = sandbox.run(&format!("diagnose serve {hosts} --format json")).exits(1);
        assert_eq!(diagnosis.json()["kind"], "hang");
    }
}

#[test]
fn the_trace_tells_of_locks_and_stop_requests() {
    let sandbox = two_ranks().with_npus(0..2).set("RANKTABLE_LOG", "debug");
    let first = sandbox.start("launch --events events -- sleep 600");
    sandbox.wait_for_event("events", "running");
    sandbox.run("launch -- true").exits(125).says("refused the lock");
    sandbox.run("stop").ok().says("to stop, through its FIFO");
    sandbox
        .finish(first)
        .says("took the lock")
        .says("got a stop request")
        .says("releasing the lock");
}

#[test]
fn the_trace_is_on_standard_error_and_only_when_asked_for() {
    assert!(!two_ranks().run("launch -- true").ok().err.contains("debug:"));
    let ran = two_ranks().set("RANKTABLE_LOG", "debug").run("launch -- true").ok();
    assert!(ran.out.is_empty() && ran.err.contains("action: Send(0, Start"), "{ran:?}");
}
