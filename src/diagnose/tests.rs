use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Evidence, KINDS, LogScanner, Signature, diagnose};
use crate::event::{Diagnosis, FaultKind, Guilt, LogScan};

fn scan(path: &str, text: &str) -> LogScan {
    let mut scanner = LogScanner::new(path);
    scanner.write_all(text.as_bytes()).unwrap();
    scanner.finish()
}

pub(super) fn diagnose_logs(logs: &[(&str, &str)]) -> Diagnosis {
    let logs = logs.iter().map(|(path, text)| scan(path, text)).collect();
    diagnose(&Evidence { logs, ..Evidence::default() })
}

fn verdict(logs: &[(&str, &str)]) -> String {
    let Diagnosis { kind, ranks, .. } = diagnose_logs(logs);
    format!("{kind} {:?}", ranks.iter().map(|rank| rank.0).collect::<Vec<_>>())
}

const RAISED: &str = "Traceback (most recent call last):\n  File \"t.py\", line 9, in main\n    go()\nKeyError: 'x'\n";

#[test]
fn each_signature_is_known_by_its_example_and_gives_its_kind() {
    for signature in Signature::all() {
        let found = Signature::find(signature.example).map(|(found, _)| found.name);
        assert_eq!(found, signature.kind.map(|_| signature.name));
        let Some(kind) = signature.kind else { continue };
        let diagnosis = diagnose_logs(&[("a.log", signature.example)]);
        let finding = &diagnosis.findings[0];
        assert_eq!(finding.kind, kind, "{}", signature.name);
        assert_eq!(finding.blame == Guilt::Victim, kind.is_victim(), "{}", signature.name);
        assert_eq!(diagnosis.kind, if kind.is_victim() { FaultKind::Undecided } else { kind });
    }
}

#[test]
fn every_kind_is_described_once() {
    let schema = schemars::schema_for!(FaultKind);
    let described: Vec<String> = KINDS.iter().map(|fault| fault.kind.to_string()).collect();
    assert_eq!(schema.get("enum").unwrap(), &serde_json::json!(described));
}

#[test]
fn what_healthy_jobs_print_is_no_failure() {
    for text in [
        "pid 507015 has read 207001 samples",
        "        Solution: see whether the log has NPU out of memory, or EI0002",
        "image.py:13: UserWarning: Failed to load image extension: undefined symbol: _ZN3c10",
        "Could not load 'libcudart.so': cannot open shared object file",
        "[W socket.cpp:436] [c10d] failed to bind (errno: 98 - Address already in use).",
        "step 1\n[ERROR] TBE Subprocess[task_distribute] raise error[], main process disappeared!",
        &format!("Exception ignored in: <function A.__del__>\n{RAISED}"),
        &format!("{RAISED}step 5 loss 0.3\nstep 6 loss 0.2\n"),
        "NPU out of memory, halving the batch\nstep 5 loss 0.3\nstep 6 loss 0.2\n",
    ] {
        assert_eq!(verdict(&[("worker_0.log", text)]), "none []", "{text}");
    }
}

#[test]
fn an_exception_is_found_behind_any_prefix_and_before_any_noise() {
    for prefix in [
        "[rank3]: ",
        "node-1: [rank3]: ",
        "[rank 3] ",
        "\x1b[1;36m(Worker pid=9)\x1b[0m ERROR 01-19 [f.py:8] ",
        "2026-01-01T00:00:00Z ",
        "[default3]:",
    ] {
        let lines = RAISED.lines().map(|line| format!("50%|##  |\r{prefix}{line}\r\n"));
        let text = lines.collect::<String>() + "wandb: loss 0.3\nwandb: epoch 2\nwandb: step 9\n";
        let diagnosis = diagnose_logs(&[("worker_3.log", &text)]);
        let finding = &diagnosis.findings[0];
        assert_eq!((&*finding.text, finding.line), ("KeyError: 'x'", Some(4)), "{prefix}");
        assert_eq!(finding.frame.as_ref().unwrap().to_string(), "main (t.py:9)");
        assert_eq!(diagnosis.ranks, [crate::table::RankId(3)]);
    }
}

#[test]
fn a_fault_that_all_share_is_the_jobs() {
    assert_eq!(
        verdict(&[("worker_0.log", RAISED), ("worker_1.log", RAISED)]),
        "python-exception []"
    );
}

#[test]
fn a_silent_rank_is_blamed_only_if_it_alone_is() {
    let waited = "EI0002: timed out";
    let closed = "RuntimeError: Connection closed by peer";
    let paths = ["worker_0.log", "worker_1.log", "worker_2.log"];
    let of = |texts: [&str; 3]| verdict(&paths.into_iter().zip(texts).collect::<Vec<_>>());
    assert_eq!(of([waited, "step 1", waited]), "hang [1]");
    assert_eq!(of([closed, closed, "step 1"]), "killed [2]");
    assert_eq!(of([waited, "step 1", "step 1"]), "undecided []");
}

#[test]
fn a_number_that_comes_again_on_another_server_is_no_rank() {
    assert_eq!(
        verdict(&[("a/train_0.log", ""), ("b/train_8.log", RAISED)]),
        "python-exception [8]"
    );
    assert_eq!(verdict(&[("a/train_0.log", ""), ("b/train_0.log", RAISED)]), "python-exception []");
}

#[test]
fn launchers_and_shells_tell_of_a_kill() {
    for text in [
        "failed (exitcode: -9) local_rank: 2 (pid: 7) of binary: python",
        "Worker process 7 exit with exception. Error code: -9.",
        "run.sh: line 4:  7 Killed                  python train.py",
        "error: rank 1 was killed by SIGKILL after 22s (first failure on this server)",
    ] {
        assert_eq!(diagnose_logs(&[("a.log", text)]).kind, FaultKind::Killed, "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(13), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn scraps_of_logs_cause_no_panic_and_give_one_scan_however_they_are_cut(
        picks in prop::collection::vec((any::<prop::sample::Index>(), 0..120usize, "[\n\r\x1b\\[\\]节 :0-9]{0,4}"), 0..40),
        piece in 1..300usize,
    ) {
        let mut scraps: Vec<&str> = Signature::all().map(|signature| signature.example).collect();
        scraps.extend(RAISED.lines());
        scraps.extend(["[rank1]: ", "(PID:4, Device:0, RankID:1) 2026-13-45-99:00:00", "[ERROR] HCCL(4,p):2026-01-01-00:00:00.1 remote rank:[0]", "Root Cause (first\n  exitcode  : -255 (pid: 4)"]);
        let text: String = picks.iter().map(|(index, length, glue)| index.get(&scraps).chars().take(*length).collect::<String>() + glue).collect();
        let mut scanner = LogScanner::new("worker_1.log");
        for bytes in text.as_bytes().chunks(piece) {
            scanner.write_all(bytes).unwrap();
        }
        prop_assert_eq!(scanner.finish().clues, scan("worker_1.log", &text).clues);
        diagnose_logs(&[("worker_1.log", &text), ("run/plog/plog-4_20260101000000000.log", &text)]);
    }
}
