//! How one log is read: how its processes ended, and which lines of their reports are shown.

use super::tests::diagnose_logs;
use crate::event::{Diagnosis, FaultKind, Guilt};

/// A traceback that reaches the top of a script.
fn uncaught(exception: &str) -> String {
    let frame = "  File \"/job/train.py\", line 9, in <module>\n    main()";
    format!("Traceback (most recent call last):\n{frame}\n{exception}\n")
}

/// A traceback that a function has caught and printed.
fn caught(exception: &str) -> String {
    uncaught(exception).replace("<module>", "load")
}

fn behind(prefix: &str, text: &str) -> String {
    text.lines().map(|line| format!("{prefix}{line}\n")).collect()
}

fn steps(count: u32) -> String {
    (1..=count).map(|step| format!("step {step}/900 loss 0.5\n")).collect()
}

fn chatter(count: usize) -> String {
    "reading the next shard\n".repeat(count)
}

fn of(text: &str) -> Diagnosis {
    diagnose_logs(&[("job.log", text)])
}

/// Asserts the kind, and that the first finding shows `words`.
#[track_caller]
fn expect(text: &str, kind: FaultKind, words: &str) -> Diagnosis {
    let diagnosis = of(text);
    assert_eq!(diagnosis.kind, kind, "{text}\n{diagnosis:#?}");
    let finding = &diagnosis.findings[0];
    let shown = finding.lines.join("\n") + &finding.text;
    assert!(shown.contains(words), "{text}\n{diagnosis:#?}");
    diagnosis
}

#[track_caller]
fn expect_none(text: &str) {
    let diagnosis = of(text);
    assert_eq!(diagnosis.kind, FaultKind::None, "{text}\n{diagnosis:#?}");
}

#[test]
fn the_first_exception_of_a_chain_counts() {
    let link = "\nThe above exception was the direct cause of the following exception:\n\n";
    let wrapped = |first| caught(first) + link + &uncaught("cache.CacheError: no cache");
    let full = wrapped("OSError: [Errno 28] No space left on device");
    assert!(expect(&full, FaultKind::PythonException, "no cache").help.contains("df -h"));
    assert_eq!(of(&wrapped("KeyError: 'x'")).findings[0].text, "KeyError: 'x'");
    let relayed = caught("KeyError: 'x'") + link + &uncaught("EngineDeadError: see above");
    expect(&relayed, FaultKind::PythonException, "KeyError");
}

#[test]
fn no_break_spaces_count_as_spaces() {
    let log = uncaught("RuntimeError: NPU out of memory. Tried to allocate 2.00 GiB");
    expect(&log.replace(' ', "\u{a0}"), FaultKind::OutOfMemory, "NPU out of memory");
}

#[test]
fn a_workers_exception_outranks_the_one_that_carries_it() {
    let loader = uncaught("KeyError: Caught KeyError in DataLoader worker process 0.")
        + "Original "
        + &caught("KeyError: 'label'");
    let spawned = uncaught("torch.multiprocessing.spawn.ProcessRaisedException: ")
        + "\n-- Process 1 terminated with the following error:\n"
        + &caught("KeyError: 'label'");
    let ray = uncaught("ray.exceptions.RayTaskError(KeyError): ray::fit() (pid=7)")
        + "  File \"/job/fit.py\", line 3, in fit\n    row['label']\nKeyError: 'label'\n";
    for text in [loader, spawned, ray] {
        assert_eq!(of(&text).findings[0].text, "KeyError: 'label'", "{text}");
    }
}

#[test]
fn the_reason_below_a_headline_is_shown() {
    let failed_call = uncaught("RuntimeError: call aclnnMm failed, error code is 161002")
        + "[ERROR] 2026-03-02-10:15:04 (PID:7, Device:0, RankID:0) ERR00100 PTA call acl api failed.\n";
    for reason in [
        "EZ1001: [PID: 7] 2026-03-02-10:15:04.120.300 The axes differ",
        "[PID: 7] 2026-03-02-10:15:04.120.300 AclNN_Parameter_Error(EZ1001): The axes differ",
        "EZ9999: Inner Error!\nEZ9999[PID: 7] 2026-03-02-10:15:04.120.300 (EZ9999):  The axes differ",
        "EZ9999: Inner Error!\n        TraceBack (most recent call last):\n        The axes differ",
    ] {
        let text = format!("{failed_call}{reason}\n        Solution: look for EL0004\n");
        for prefix in ["", "[rank0]: ", "(Worker pid=7) ERROR 03-02 10:15:04 [core.py:9] "] {
            let found = expect(&behind(prefix, &text), FaultKind::PythonException, "axes differ");
            assert!(found.notes[0].contains("operator"), "{found:?}");
        }
    }
    let two_lines =
        uncaught("RuntimeError: Error(s) in loading state_dict:\n\tsize mismatch for head");
    expect(&two_lines, FaultKind::PythonException, "size mismatch");
    let sections = uncaught(
        "RuntimeError: Compile graph failed.\n\n-----\n- Kernel select failed:\n-----\nNo kernel for Int8",
    );
    expect(&sections, FaultKind::PythonException, "No kernel for Int8");
    let quoted = format!("ERROR reply: {:?}\n", failed_call + "EL0004: Failed to allocate memory.");
    expect(&quoted, FaultKind::OutOfMemory, "Failed to allocate");
}

#[test]
fn a_fix_is_given_only_where_it_follows() {
    assert_eq!(of(&uncaught("ValueError: bad shape")).help, "");
    assert!(of(&uncaught("ModuleNotFoundError: No module named 'x'")).help.contains("Python"));
    let killed = uncaught("RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed. ");
    assert!(expect(&killed, FaultKind::Killed, "DataLoader").help.contains("dmesg"));
    let shm = uncaught("RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error.");
    assert!(expect(&shm, FaultKind::Crashed, "DataLoader").help.contains("/dev/shm"));
}

#[test]
fn work_has_gone_on_only_if_a_counter_rises() {
    let error = caught("ValueError: bad row");
    let hopeful = "training finished\nupload complete, all done\nstep 7\nstep 7\n";
    expect(&(error.clone() + hopeful), FaultKind::PythonException, "bad row");
    let loading = "Loading shards:  10%|#  | 1/9 [00:01]\rLoading shards:  20%|## | 2/9 [00:02]\n";
    expect(&(error.clone() + loading), FaultKind::PythonException, "bad row");
    let probes = "INFO: \"GET /health HTTP/1.1\" 200 OK\n".repeat(5);
    expect(&(error.clone() + &probes), FaultKind::PythonException, "bad row");
    for work in [
        steps(2),
        "{'loss': 2.1, 'epoch': 0.01}\n{'loss': 2.0, 'epoch': 0.02}\n".to_owned(),
        " iteration   5/ 100 |\n iteration   6/ 100 |\n".to_owned(),
        " 1%|  | 1/90 [00:01, 1.0it/s]\r 2%|  | 2/90 [00:02, 1.0it/s]\n".to_owned(),
        "INFO: \"POST /v1/completions HTTP/1.1\" 200 OK\n".to_owned(),
        chatter(100),
    ] {
        expect_none(&(error.clone() + &work));
    }
}

#[test]
fn only_a_later_attempt_outweighs_an_error_that_ended_its_process() {
    let fatal = behind("[rank1]: ", &uncaught("ValueError: bad row"));
    expect(&(fatal.clone() + &steps(3) + &chatter(500)), FaultKind::PythonException, "bad row");
    expect_none(&(fatal + &steps(30)));
}

#[test]
fn within_a_process_the_last_report_counts_and_between_processes_the_first() {
    let optional = caught("OSError: libextra.so: undefined symbol: fast") + &chatter(5);
    expect(&(optional + &uncaught("ValueError: heads")), FaultKind::PythonException, "heads");
    let worker = behind("(Worker pid=8) ", &caught("TypeError: no such argument"));
    let engine = behind("(Engine pid=7) ", &uncaught("RuntimeError: the step failed"));
    expect(&(worker + &engine), FaultKind::PythonException, "no such argument");
    let killed = "Exception: Server process exited with code -9.\n";
    expect(&(caught("KeyError: 'x'") + killed), FaultKind::PythonException, "KeyError");
}

#[test]
fn ranks_with_no_prefix_that_share_an_error_are_not_singled_out() {
    let rank = |pid| {
        uncaught("AssertionError: no pad token")
            + &format!(
                "[ERROR] 2026-03-02-10:15:03 (PID:{pid}, Device:-1, RankID:-1) ERR99999 UNKNOWN\n"
            )
    };
    let summary = "Root Cause (first observed failure):\n  rank      : 1 (local_rank: 1)\n  exitcode  : 1 (pid: 11)\n";
    assert_eq!(of(&(rank(11) + summary)).ranks, [crate::table::RankId(1)]);
    let shared =
        expect(&(rank(10) + &rank(11) + &rank(12) + summary), FaultKind::PythonException, "pad");
    assert_eq!(shared.ranks, []);
    let bare = uncaught("AssertionError: no pad token").repeat(3) + summary;
    assert_eq!(expect(&bare, FaultKind::PythonException, "pad").ranks, []);
}

#[test]
fn an_exception_among_other_ranks_lines_goes_to_the_process_that_the_launcher_names() {
    let line = |pid, text| format!("[WARNING] ME({pid},7f,python):2026-03-02-10:15:03.1 {text}\n");
    let log = line(11, "ready")
        + &line(12, "ready")
        + &uncaught("ValueError: corrupt sample")
        + &line(9, "Worker process 11 exit with exception. Error code: 1.");
    let diagnosis = expect(&log, FaultKind::PythonException, "corrupt sample");
    let pids: Vec<_> = diagnosis.culprits.iter().map(|culprit| culprit.pid).collect();
    assert_eq!(pids, [Some(11)]);
}

#[test]
fn a_crash_is_found_in_any_reporters_words_and_beneath_a_parents_error() {
    for line in [
        "Fatal Python error: Segmentation fault",
        "Segmentation fault (core dumped)",
        "run.sh: line 4:  7 Aborted                 (core dumped) python train.py",
        "[node:7] Signal: Bus error (7)",
        "mpirun noticed that process rank 0 with PID 7 exited on signal 11 (Segmentation fault).",
        "*** SIGSEGV received at time=1 on cpu 3 ***",
        "[launch.py:321:sigkill_handler] ['python'] exits with return code = -11",
        "failed (exitcode: -6) local_rank: 2 (pid: 7) of binary: python",
        "double free or corruption (out)",
    ] {
        assert_eq!(of(&(steps(5) + line)).kind, FaultKind::Crashed, "{line}");
    }
    let pipe = uncaught(
        "  File \"/lib/python3.9/multiprocessing/connection.py\", line 3, in _recv\nEOFError",
    );
    let dump = "Fatal Python error: Segmentation fault\n\n  File \"a.py\", line 4 in crash\n";
    expect(&format!("{dump}{pipe}"), FaultKind::Crashed, "Segmentation fault");
    let thrown = "terminate called after throwing an instance of 'c10::Error'\n  what():  ";
    expect(&format!("{thrown}bad index\nAborted\n"), FaultKind::Crashed, "bad index");
    let victim = of(&format!("{thrown}Watchdog caught collective operation timeout\nAborted\n"));
    assert_eq!(victim.findings[0].blame, Guilt::Victim);
    expect(&(steps(5) + "Killed\n"), FaultKind::Killed, "Killed");
}

#[test]
fn errors_after_a_request_to_stop_are_its_aftermath() {
    let aftermath =
        uncaught("RuntimeError: the loop is closed") + "run.sh: line 4: 7 Killed    python\n";
    for (request, signal) in [
        ("Received 15 death signal, shutting down workers\n", "SIGTERM"),
        ("Received Signals.SIGHUP death signal, shutting down workers\n", "SIGHUP"),
        ("INFO shutdown triggered\nINFO trigger received signal=SIGTERM\n", "SIGTERM"),
        ("SIGTERM received. Draining requests\n", "SIGTERM"),
        (
            "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 10:15 DUE TO TIME LIMIT ***\n",
            "SIGTERM",
        ),
        (&uncaught("KeyboardInterrupt"), "SIGINT"),
    ] {
        let stopped = of(&(steps(5) + request + &aftermath));
        assert_eq!(stopped.kind, FaultKind::Stopped, "{request}");
        assert!(stopped.reason.ends_with(signal) && stopped.help.is_empty(), "{stopped:?}");
        expect(&(uncaught("KeyError: 'x'") + request), FaultKind::PythonException, "KeyError");
        expect_none(&(request.to_owned() + &steps(30)));
    }
    let by_launcher = "Sending process 8 closing signal SIGTERM\nReceived SIGTERM, saving\n\
                       failed (exitcode: -9) local_rank: 0 (pid: 7) of binary: python\n";
    expect(by_launcher, FaultKind::Killed, "exitcode: -9");
}

#[test]
fn a_log_that_ends_in_errors_is_no_healthy_one() {
    let native =
        "[ERROR] GE(7,python):2026-03-02-10:15:05.240.900 [a.cc:6]7 PreRun: the graph failed\n";
    let logged = "2026-03-02 10:15:05 - trainer - ERROR - the graph failed\n";
    let coded = "E19999: Inner Error!\nE19999: 2026-03-02-10:15:05.240.900 the graph failed\n";
    for error in [native, logged, coded] {
        expect(&(steps(20) + error + "cleaning up\n"), FaultKind::UnknownError, "graph failed");
        expect_none(&(error.to_owned() + &steps(2)));
        expect_none(&(error.to_owned() + &chatter(100)));
    }
    assert!(of(coded).notes[0].contains("E19999"));
    expect("Training end with return code: 1\n", FaultKind::UnknownError, "return code: 1");
    expect_none(&(steps(20) + native + "Training end with return code: 0\n"));
    expect_none(&(steps(20) + "Training Over!\n" + native));
    let at_exit = "[W a.cpp:3] Warning: NPU warning, error code is 100037\n".to_owned() + coded;
    expect_none(&(steps(20) + &at_exit));
}

#[test]
fn a_launchers_own_exception_is_a_failure() {
    let frame =
        "  File \"/lib/python3.9/site-packages/torch/distributed/run.py\", line 7, in main\n";
    let text = uncaught(&format!("{frame}ValueError: Unsupported nproc_per_node value: x"));
    expect(&text, FaultKind::PythonException, "nproc_per_node");
    let relayed = uncaught("subprocess.CalledProcessError: 'a' returned non-zero exit status 1.");
    expect(&relayed, FaultKind::PythonException, "non-zero");
    expect(&(uncaught("KeyError: 'x'") + &relayed), FaultKind::PythonException, "KeyError");
}

#[test]
fn a_short_log_that_only_complains_is_a_failure() {
    for line in [
        "run.sh: line 2: torchrun: command not found",
        "train.py: error: unrecognized arguments: --lr",
        "[rank0]:[E326 08:57:33.451 op.cpp:418] set-up went wrong",
        "aclInit failed, ret = 500000",
    ] {
        expect(&format!("starting\n{line}\n"), FaultKind::UnknownError, &line[9..]);
    }
    expect_none(&(steps(5) + "run.sh: line 9: e: command not found\n"));
    expect(&uncaught(""), FaultKind::UnknownError, "cut off, in <module>");
    let diverged = steps(5) + "step 6 loss: nan\n";
    expect(&diverged, FaultKind::UnknownError, "nan");
    expect_none(&(diverged + &steps(3)));
}
