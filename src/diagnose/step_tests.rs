//! One small job for each step that decides between ranks.

use std::io::Write;

use serde_json::{Value, json};

use super::{Evidence, LogScanner, diagnose};
use crate::event::{Diagnosis, JobEvent, LogScan};

const TIMED_OUT: &str = "EI0002: the wait is over";
const NO_LINK: &str = "EI0006: no socket in time";
const CLOSED: &str = "RuntimeError: Connection closed by peer";

/// A job with one rank on each server. Rank N runs on `10.0.0.N`, and its device has `10.1.0.N`.
struct Job {
    /// The text of each rank's CANN log.
    logs: Vec<Option<String>>,
}

impl Job {
    fn of(size: usize) -> Self {
        let mut job = Self { logs: vec![Some(String::new()); size] };
        for rank in 0..size {
            let identity = format!(
                "SetupAgent rankNum[{size}], rank[{rank}], rootInfo identifier[all], \
                 server[10.0.0.{rank}%eth0], phydevId[0], deviceIp[10.1.0.{rank}]"
            );
            job = job.line(rank, "INFO", 0, &identity);
        }
        job
    }

    fn line(mut self, rank: usize, level: &str, minute: u32, text: &str) -> Self {
        let line = format!("[{level}] HCCL(9{rank},python):{} [a.cc:1] {text}\n", stamp(minute));
        self.logs[rank].as_mut().unwrap().push_str(&line);
        self
    }

    fn info(self, ranks: &[usize], text: &str) -> Self {
        ranks.iter().fold(self, |job, rank| job.line(*rank, "INFO", 1, text))
    }

    fn error(self, ranks: &[usize], text: &str) -> Self {
        ranks.iter().fold(self, |job, rank| job.line(*rank, "ERROR", 30, text))
    }

    fn without_log(mut self, rank: usize) -> Self {
        self.logs[rank] = None;
        self
    }

    fn diagnosis(&self) -> Diagnosis {
        let mut evidence = Evidence::default();
        for (rank, text) in self.logs.iter().enumerate() {
            let path = format!("n{rank}/run/plog/plog-9{rank}_20260304050000000.log");
            evidence.logs.extend(text.as_ref().map(|text| scan(&path, text)));
        }
        diagnose(&evidence)
    }
}

fn stamp(minute: u32) -> String {
    format!("2026-03-04-05:{minute:02}:00.000.000")
}

fn scan(path: &str, text: &str) -> LogScan {
    let mut scanner = LogScanner::new(path);
    scanner.write_all(text.as_bytes()).unwrap();
    scanner.finish()
}

/// `reason` tells which step has answered.
#[track_caller]
fn check(diagnosis: &Diagnosis, verdict: &str, reason: &str) {
    let ranks: Vec<u32> = diagnosis.ranks.iter().map(|rank| rank.0).collect();
    assert_eq!(format!("{} {ranks:?}", diagnosis.kind), verdict, "{diagnosis:#?}");
    assert!(diagnosis.reason.contains(reason), "{diagnosis:#?}");
}

fn waits_for(rank: usize) -> String {
    format!("Task run failed, [Timeout] remote rank:[{rank}]")
}

fn cannot_reach(rank: usize) -> String {
    format!("| 10.1.0.{rank}({rank}) | 16666 | client | time out |")
}

fn transfer_fails_to(rank: usize) -> String {
    format!("cqe err status[12], ip:[10.1.0.{rank}]")
}

fn heartbeat(rank: usize, status: &str) -> String {
    format!("crimer rank [10.0.0.{rank}/0] status[{status}] by informer rank [10.0.0.0/0]")
}

fn call(minute: u32, count: u32) -> String {
    format!(
        "opData information is timeStamp:[{}], count[{count}], dataType[float16]",
        stamp(minute)
    )
}

#[test]
fn a_rank_that_the_root_misses_never_started() {
    let job = Job::of(3).without_log(2).error(&[0], "Failed to connect agent[2,]");
    check(&job.diagnosis(), "never-started [2]", "never connected");
}

#[test]
fn an_unreachable_rank_with_no_log_never_started() {
    let job = Job::of(3).without_log(1).error(&[0, 2], NO_LINK).error(&[0], &cannot_reach(1));
    check(&job.diagnosis(), "never-started [1]", "has no log");
}

#[test]
fn the_minority_of_tls_switches_matters_only_after_a_time_out() {
    let job = Job::of(3).info(&[0, 2], "TLS SWITCH (1)").info(&[1], "TLS SWITCH (0)");
    check(&job.diagnosis(), "none []", "");
    check(&job.error(&[0, 1, 2], NO_LINK).diagnosis(), "tls-mismatch [1]", "minority");
}

#[test]
fn the_heartbeat_tells_a_dead_rank_from_a_stuck_rank() {
    let job = |status| Job::of(4).info(&[0, 1], &heartbeat(3, status)).error(&[0, 1], TIMED_OUT);
    check(&job("LOST").diagnosis(), "killed [3]", "lost the culprit's heartbeat");
    check(&job("STUCK").diagnosis(), "hang [3]", "found the culprit alive");
    check(&job("LOST").error(&[2, 3], TIMED_OUT).diagnosis(), "undecided []", "");
}

#[test]
fn a_link_is_broken_if_its_ends_name_each_other() {
    let job = Job::of(4).error(&[0], &transfer_fails_to(2)).error(&[2], &transfer_fails_to(0));
    check(&job.diagnosis(), "link-error [0, 2]", "cannot reach the other");
    let job = job.error(&[1], &transfer_fails_to(2)).error(&[2], &transfer_fails_to(1));
    check(&job.diagnosis(), "link-error [2]", "one end of all 2 links");
}

#[test]
fn a_failed_transfer_means_a_dead_peer_or_else_a_bad_link() {
    let job = Job::of(3).error(&[0], &transfer_fails_to(1));
    check(&job.diagnosis(), "killed [1]", "transfers to the culprit failed");
    check(&job.error(&[1], TIMED_OUT).diagnosis(), "link-error [0, 1]", "between the two ends");
}

#[test]
fn the_waits_are_followed_to_their_end() {
    let diagnosis = Job::of(4).error(&[0], &waits_for(1)).error(&[1], &waits_for(3)).diagnosis();
    check(&diagnosis, "hang [3]", "wait for the culprit");
    assert_eq!(diagnosis.waits.len(), 3);
}

#[test]
fn the_only_silent_rank_is_blamed() {
    check(&Job::of(3).error(&[0, 1], TIMED_OUT).diagnosis(), "hang [2]", "except the culprit");
    check(&Job::of(3).error(&[1, 2], CLOSED).diagnosis(), "killed [0]", "except the culprit");
    check(&Job::of(3).error(&[0], TIMED_OUT).diagnosis(), "undecided []", "");
}

#[test]
fn a_rank_that_calls_after_the_others_gave_up_was_late() {
    let job = Job::of(3).info(&[0, 1, 2], "HcclCommInitRootInfoInner success");
    let job = job.error(&[0, 2], TIMED_OUT).error(&[0, 2], &call(2, 64));
    let job = job.line(1, "ERROR", 59, TIMED_OUT).line(1, "ERROR", 59, &call(31, 64));
    check(&job.diagnosis(), "hang [1]", "had timed out");
}

#[test]
fn a_rank_that_timed_out_in_another_call_is_blamed() {
    let job = |count| {
        let job = Job::of(3).error(&[0, 1, 2], TIMED_OUT);
        job.error(&[0, 1], &call(2, 64)).error(&[2], &call(2, count))
    };
    check(&job(32).diagnosis(), "parameter-mismatch [2]", "different operator, count");
    check(&job(64).diagnosis(), "undecided []", "");
}

#[test]
fn the_smaller_side_of_a_disagreement_is_blamed() {
    for (what, kind) in
        [("CRC check ranktable", "table-mismatch"), ("CMD information count", "parameter-mismatch")]
    {
        let job = Job::of(3).error(&[0], &format!("{what} check fail. local[5], remote[6]"));
        let job = job.error(&[1], &format!("{what} check fail. local[6], remote[5]"));
        check(&job.diagnosis(), &format!("{kind} [0, 1]"), "equal in number");
        let job = job.error(&[2], &format!("{what} check fail. local[5], remote[6]"));
        check(&job.diagnosis(), &format!("{kind} [1]"), "differs from that of 2");
    }
}

#[test]
fn the_shorter_of_the_tls_lists_is_blamed() {
    let lists = "rankList for enabled tls:[10.0.0.1/0]; \
                 rankList for disabled tls:[10.0.0.0/0];[10.0.0.2/0];";
    check(&Job::of(3).error(&[0], lists).diagnosis(), "tls-mismatch [1]", "the smaller");
}

/// A job of ours with four ranks, in which rank 0 wrote `error` and failed after a minute. A rank
/// with no entry in `exits` was stopped.
fn launched(error: &str, exits: &[(usize, u8)], quiet_ms: &Value) -> Diagnosis {
    let member = |rank: usize| {
        json!({"name": format!("rank {rank}"), "rank": rank, "physical_device_ids": [rank],
               "log": format!("{rank}.log")})
    };
    let members: Vec<Value> = (0..4).map(member).collect();
    let mut early = vec![
        json!({"kind": "prepared", "server_id": "10.0.0.0", "command": [], "processes": members}),
        json!({"kind": "starting"}),
    ];
    let mut late = Vec::new();
    let mut evidence = Evidence::default();
    for rank in 0..4 {
        early.push(
            json!({"kind": "started", "process": rank, "pid": 90 + rank, "log": "", "inode": 0}),
        );
        let log = scan(&format!("{rank}.log"), if rank == 0 { error } else { "" });
        evidence.logs.push(LogScan { owner: Some((0, rank)), ..log });
    }
    for (rank, status) in exits.iter().chain(&[(0, 1)]) {
        late.push(
            json!({"kind": "exited", "process": rank, "pid": 90 + rank, "exit_status": status}),
        );
    }
    let stopped: Vec<usize> =
        (1..4).filter(|rank| exits.iter().all(|own| own.0 != *rank)).collect();
    late.push(json!({"kind": "stopping", "cause": crate::event::JobCause::CoordinatorLost}));
    late.push(
        json!({"kind": "ended", "elapsed": 60, "stopped": stopped, "killed": [], "leftovers": [],
                     "unkillable": [], "last_lines": [], "error_codes": [], "quiet_ms": quiet_ms}),
    );
    for (minute, events) in [early, late].into_iter().enumerate() {
        for mut event in events {
            event["at"] = json!(format!("2026-03-04T05:0{minute}:00Z"));
            event["attempt"] = json!(0);
            event["server"] = json!(0);
            evidence.events.push(serde_json::from_value::<JobEvent>(event).unwrap());
        }
    }
    diagnose(&evidence)
}

#[test]
fn a_rank_that_went_quiet_or_never_printed_is_blamed() {
    let with = |quiet_ms| launched(TIMED_OUT, &[], &quiet_ms);
    check(&with(json!([0, 200, 50_000, 300])), "hang [2]", "kept writing");
    check(&with(json!([0, 200, null, 300])), "hang [2]", "kept writing");
    check(&with(json!([0, null, null, null])), "undecided []", "");
}

#[test]
fn a_rank_that_exited_with_0_left_early_whatever_the_others_say() {
    let lost =
        format!("{TIMED_OUT}\n[INFO] HCCL(90,p):{} {}", stamp(1), "rank [10.0.0.0/2] status[LOST]");
    let absent = "Failed to connect agent[2,]";
    for error in [CLOSED, TIMED_OUT, &waits_for(2), &lost, absent] {
        let diagnosis = launched(error, &[(2, 0)], &json!([]));
        check(&diagnosis, "parameter-mismatch [2]", "exited with code 0");
        assert!(diagnosis.culprits[0].left_early);
    }
}

#[test]
fn a_rank_with_a_recorded_exit_did_not_hang() {
    let with = |status| launched(&waits_for(2), &[(2, status)], &json!([]));
    check(&with(3), "undecided [2]", "rank 2 exited with code 3");
    check(&with(137), "killed [2]", "code 137");
}
