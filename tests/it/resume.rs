//! A detached job that outlives its coordinator: `resume`, and leases.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::cluster_jobs::{UNREACHABLE, break_connection, coordinator, detached, wait_for_attempt};
use crate::support::{Sandbox, eventually, signal};

fn lose_coordinator(sandbox: &Sandbox, number: i32) {
    signal(coordinator(sandbox), number);
    eventually("the coordinator's end", || sandbox.last_job()["state"] == "lost");
}

fn resume_files(sandbox: &Sandbox) -> Vec<PathBuf> {
    let files = std::fs::read_dir(sandbox.path("../state/ranktable")).unwrap();
    let paths = files.map(|file| file.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "resume")).collect()
}

fn count(sandbox: &Sandbox, kind: &str) -> usize {
    sandbox.events("events").iter().filter(|event| event["kind"] == kind).count()
}

#[test]
fn a_new_coordinator_takes_over_the_running_ranks_and_restarts_them_with_their_variables() {
    let sandbox = detached("--max-restarts 1 -e TOKEN=hunter2");
    let [file] = &resume_files(&sandbox)[..] else { panic!("one resume file") };
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let holders = sandbox.shell("grep -rl TOKEN ../state events").out;
    assert_eq!(holders.lines().count(), 1, "{holders}");
    sandbox.run("resume long").exits(125).says("needs no new coordinator");

    let before = sandbox.last_job();
    lose_coordinator(&sandbox, libc::SIGTERM);
    sandbox.shell("cd /; ranktable resume long").ok().says("has a new coordinator");
    let after = sandbox.last_job();
    assert_eq!((&after["state"], &after["processes"]), (&before["state"], &before["processes"]));
    assert_ne!(after["pid"], before["pid"]);
    assert!(!sandbox.path("term0.0").exists() && !sandbox.path("term0.3").exists());

    // The second server has no supervisor left, so it is prepared from the stored job.
    sandbox.write("next.sh", sandbox.read("rank.sh").replace("touch up", "echo $TOKEN >up"));
    sandbox.shell("mv next.sh rank.sh").ok();
    let rank = after["processes"][3]["pid"].as_i64().unwrap();
    sandbox.shell(&format!("read -r _ _ _ parent _ </proc/{rank}/stat; kill $parent")).ok();
    wait_for_attempt(&sandbox, 1);
    sandbox.write("fail0", "");
    sandbox.run("wait long").exits(7);
    assert_eq!(sandbox.read("up1.3"), "hunter2\n");
    assert_eq!((count(&sandbox, "taken_over"), count(&sandbox, "started")), (1, 8));
    assert!(resume_files(&sandbox).is_empty());
    sandbox.run("resume long").exits(125).says("has ended");
    sandbox.wait_for_no_survivors();
}

#[test]
fn a_job_that_failed_meanwhile_is_restarted_by_one_coordinator_only() {
    let sandbox = detached("--max-restarts 1");
    lose_coordinator(&sandbox, libc::SIGKILL);
    sandbox.write("fail2", "");
    sandbox.wait_for("term0.3");
    let rivals = [(); 4].map(|()| sandbox.start("resume long"));
    let mut statuses = rivals.map(|rival| sandbox.finish(rival).status);
    statuses.sort_unstable();
    assert_eq!(statuses, [0, 125, 125, 125]);
    wait_for_attempt(&sandbox, 1);
    sandbox.write("done", "");
    sandbox.run("wait long").ok();
    let events = sandbox.events("events");
    let restart = events.iter().find(|event| event["kind"] == "restarting").unwrap();
    assert_eq!(restart["cause"]["rank"], 2);
}

#[test]
fn the_job_of_another_build_is_not_resumed_and_stop_deletes_its_variables() {
    let sandbox = detached("");
    lose_coordinator(&sandbox, libc::SIGKILL);
    std::fs::write(&resume_files(&sandbox)[0], r#"{"build": {"version": "0.3.0"}}"#).unwrap();
    sandbox.run("resume").exits(125).says("another build, ranktable 0.3.0");
    sandbox.run("stop long").ok();
    assert!(resume_files(&sandbox).is_empty());
    sandbox.wait_for_no_survivors();
}

#[test]
fn with_spares_the_ranks_stop_without_their_coordinator_and_that_uses_no_restart() {
    let flags = "--no-check --max-restarts 1 --spares 10.0.0.3 --lost-after 5 \
        --notify \"sh -c 'echo $0 >>told'\"";
    let sandbox = detached(flags);
    lose_coordinator(&sandbox, libc::SIGKILL);
    sandbox.wait_for("term0.0");
    sandbox.wait_for("term0.3");
    sandbox.run("resume").ok();
    wait_for_attempt(&sandbox, 1);
    sandbox.write("fail1", "");
    wait_for_attempt(&sandbox, 2);
    sandbox.write("done", "");
    sandbox.run("wait long").ok();
    assert_eq!(count(&sandbox, "replaced"), 0);
    eventually("the notification", || sandbox.read("told").contains("restarts (1 of 1): rank"));
}

#[test]
fn a_server_that_is_out_of_reach_has_stopped_its_ranks_before_its_spare_starts() {
    let flags = "--no-check --max-restarts 1 --spares 10.0.0.3 --lost-after 5 --grace 1 \
        --notify \"sh -c 'cat >>told'\"";
    let sandbox = detached(flags);
    sandbox.write("../10.0.0.2.sh", UNREACHABLE);
    break_connection(&sandbox);
    sandbox.wait_for("up1.3");
    let time = |name: &str| sandbox.path(name).metadata().unwrap().modified().unwrap();
    assert!(time("term0.3") < time("up1.3"));
    let parts = sandbox.run("status --hosts 10.0.0.1 --format json").ok().json();
    let of_first = parts["jobs"].as_array().unwrap().iter().filter(|job| job["server_index"] == 0);
    assert_eq!(of_first.count(), 1, "a healthy server keeps its supervisor, and so its locks");
    eventually("the notification", || sandbox.read("told").contains("\"replaced\""));
    sandbox.write("done", "");
    sandbox.run("wait long").ok();
}
