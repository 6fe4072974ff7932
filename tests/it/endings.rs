//! However a job ends, no descendant survives.

use std::process::Child;

use libc::{SIGHUP, SIGINT, SIGKILL, SIGTERM, SIGUSR1, SIGUSR2};

use crate::launch::two_ranks;
use crate::support::{Sandbox, eventually, signal};

/// A child, an orphan in a session of its own, and a grandchild that ignores SIGTERM, under each
/// rank.
const FAMILY: &str = r#"
sleep 600 &
(setsid sleep 600 &)
setsid sh -c 'trap "" TERM INT HUP; sleep 600 & touch deaf$RANK_ID; wait' &
until [ -e deaf0 ] && [ -e deaf1 ]; do sleep 0.01; done
echo $PPID > supervisor; touch up$RANK_ID
"#;

fn family(flags: &str, then: &str) -> (Sandbox, Child) {
    let sandbox = two_ranks();
    sandbox.write("rank.sh", format!("{FAMILY}{then}"));
    let front = sandbox.start(&format!("launch {flags} -- sh rank.sh"));
    eventually("the ranks", || {
        ["up0", "up1"].iter().all(|name| sandbox.path(name).exists())
            && sandbox.read("supervisor").ends_with('\n')
    });
    (sandbox, front)
}

#[track_caller]
fn assert_gone(sandbox: &Sandbox) {
    assert_eq!(sandbox.survivors(), [""; 0]);
}

#[test]
fn when_a_rank_fails() {
    let (sandbox, front) = family(
        "--grace 0.3",
        "if [ $RANK_ID = 0 ]; then trap '' TERM; touch deaf; wait; fi; until [ -e deaf ]; do :; done; exit 4",
    );
    sandbox.finish(front).exits(4).says("killed rank 0");
    assert_gone(&sandbox);
}

#[test]
fn when_all_succeed_what_is_left_is_stopped_and_named() {
    let (sandbox, front) = family("--grace 0.3", "");
    sandbox
        .finish(front)
        .ok()
        .says("stopped leftover processes of the ranks: ")
        .says("sleep (pid ");
    assert_gone(&sandbox);
}

#[test]
fn a_leftover_that_works_is_waited_for_unless_the_user_says_stop() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "copy.sh",
        "for part in $(seq $1); do echo $part >> copy; sleep 0.1; done; touch copied",
    );
    sandbox
        .run("launch --devices 1 --grace 1 --stop-children -- sh -c 'sh copy.sh 6000 &'")
        .ok()
        .says("stopped leftover processes of the ranks: sh (pid ");
    assert_gone(&sandbox);
    sandbox
        .run("launch --devices 1 --grace 2 -- sh -c 'sh copy.sh 40 &'")
        .ok()
        .says("waiting for sh (pid ")
        .says("--stop-children");
    assert!(sandbox.path("copied").exists());
    sandbox.run("launch --stop-children --wait-children -- true").exits(125);
}

#[test]
fn a_restart_without_its_table_or_its_program_does_not_start() {
    for (file, status, text) in
        [("rank_table.json", 125, "cannot find the table"), ("run", 127, "cannot start rank 0")]
    {
        let sandbox = two_ranks();
        sandbox.shell("ln -s /bin/sh run").ok();
        let script = format!("[ $RANK_ID = 0 ] || rm {file}; exit $RANK_ID");
        sandbox
            .run(&format!("launch --max-restarts 1 -- ./run -c '{script}'"))
            .exits(status)
            .says(text);
    }
}

#[test]
fn a_signal_becomes_the_status_and_a_hang_up_reaches_the_ranks_as_sigterm() {
    for (number, name) in [(SIGINT, "INT"), (SIGTERM, "TERM"), (SIGHUP, "TERM")] {
        let (sandbox, front) = family(
            "--grace 1",
            &format!("trap 'echo got {name}; exit 0' {name}; touch armed$RANK_ID; wait"),
        );
        ["armed0", "armed1"].iter().for_each(|name| sandbox.wait_for(name));
        signal(front.id(), number);
        sandbox
            .finish(front)
            .exits(128 + number)
            .says(&format!("[rank 0] got {name}"))
            .says(&format!("[rank 1] got {name}"));
        assert_gone(&sandbox);
    }
}

#[test]
fn a_new_child_that_missed_the_signal_gets_another() {
    let sandbox = Sandbox::new();
    sandbox.write("child.sh", "trap 'exec sleep 600' TERM; kill $1; while :; do sleep 0.01; done");
    let mut front =
        sandbox.start("launch --devices 1 --grace 600 -- sh -c 'sh child.sh $PPID & wait'");
    eventually("the end of the launcher", || front.try_wait().unwrap().is_some());
    assert_gone(&sandbox);
}

#[test]
fn a_clean_up_gets_one_signal_and_what_it_leaves_running_gets_the_grace_period() {
    let sandbox = Sandbox::new();
    let save = "echo saving; sleep 0.3; (sleep 0.5; echo saved) & exit";
    sandbox.write("child.sh", format!("trap '{save}' TERM; kill $1; while :; do sleep 0.01; done"));
    let ran = sandbox
        .run("launch --devices 1 -- sh -c 'sh child.sh $PPID & wait'")
        .exits(143)
        .says("[rank 0] saved");
    assert_eq!(ran.out.matches("saving").count(), 1);
}

#[test]
fn when_sigkill_hits_the_front_its_group_or_the_supervisor() {
    for victim in ["front", "group", "supervisor"] {
        let (sandbox, front) = family("", "wait");
        let pid = front.id() as i32;
        signal(
            if victim == "supervisor" {
                sandbox.read("supervisor").trim().parse().unwrap()
            } else if victim == "group" {
                -pid
            } else {
                pid
            },
            SIGKILL,
        );
        let ran = sandbox.finish(front);
        if victim == "supervisor" {
            ran.exits(137).says("the supervisor was killed by SIGKILL");
            assert_gone(&sandbox);
        }
        eventually("the end of all descendants", || sandbox.survivors().is_empty());
        sandbox.run("status").ok().says("stopped").says("SIGKILL");
    }
}

#[test]
fn a_second_ctrl_c_kills_at_once() {
    let (sandbox, mut front) = family("--grace 600", "wait");
    eventually("the end of the launcher", || {
        signal(front.id(), SIGINT);
        std::thread::sleep(std::time::Duration::from_millis(200));
        front.try_wait().unwrap().is_some()
    });
    sandbox.finish(front).exits(130);
    assert_gone(&sandbox);
}

#[test]
fn a_suspended_front_stalls_nothing() {
    let (sandbox, front) =
        family("--grace 0.1", "until [ -e go ]; do sleep 0.01; done; seq 200000; exit 6");
    signal(-(front.id() as i32), libc::SIGSTOP);
    sandbox.write("go", "");
    eventually("the end of the job", || {
        sandbox.survivors().iter().all(|process| process.contains("launch"))
    });
    signal(front.id(), libc::SIGCONT);
    sandbox.finish(front).exits(6);
}

#[test]
fn under_nohup_a_hang_up_is_ignored_and_user_signals_reach_the_ranks() {
    let sandbox = two_ranks();
    sandbox.write(
        "rank.sh",
        "trap 'touch one$RANK_ID' USR1; trap 'exit 0' USR2; touch up$RANK_ID; while :; do sleep 0.05; done",
    );
    let front = sandbox
        .program("nohup")
        .args(["ranktable", "launch", "--", "sh", "rank.sh"])
        .stdout(std::process::Stdio::null())
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    for (files, signals) in
        [(["up0", "up1"], &[SIGHUP, SIGUSR1][..]), (["one0", "one1"], &[SIGUSR2])]
    {
        files.iter().for_each(|name| sandbox.wait_for(name));
        signals.iter().for_each(|number| signal(front.id(), *number));
    }
    sandbox.finish(front).ok();
}

#[test]
fn wait_children_serves_scripts_that_end_in_an_ampersand() {
    let sandbox = two_ranks();
    sandbox
        .run("launch --grace 0 --wait-children -- sh -c '(sleep 0.5; echo late) &'")
        .ok()
        .says("[rank 1] late");
    sandbox
        .run("launch --grace 0 --wait-children -- sh -c '(sleep 0.2; exit $RANK_ID) &'")
        .exits(1)
        .says("rank 1 exited with code 1");
}

#[test]
fn a_descendant_in_a_group_of_its_own_is_warned_and_its_failure_counts() {
    let sandbox = two_ranks();
    sandbox.write(
        "train.sh",
        "trap 'touch saved$RANK_ID; exit' TERM; touch up$RANK_ID; sleep 600 & wait",
    );
    let front = sandbox.start("launch -- sh -c 'timeout 600 sh train.sh; true'");
    (0..2).for_each(|rank| sandbox.wait_for(&format!("up{rank}")));
    signal(front.id(), SIGTERM);
    sandbox.finish(front).exits(143);
    assert!(sandbox.path("saved0").exists() && sandbox.path("saved1").exists());
    sandbox.write("train.sh", "sleep 0.3; exit 7");
    sandbox.run("launch --wait-children -- sh -c 'timeout 600 sh train.sh &'").exits(7);
}

#[test]
fn a_set_up_script_ends_with_the_launcher() {
    let sandbox = two_ranks();
    sandbox.write("slow.sh", "touch up; sleep 600");
    let front = sandbox.start("launch --source slow.sh -- true");
    sandbox.wait_for("up");
    signal(front.id(), SIGTERM);
    sandbox.finish(front);
    sandbox.wait_for_no_survivors();
}

#[test]
fn if_a_rank_cannot_start_the_earlier_ones_are_stopped() {
    let sandbox = Sandbox::with_example();
    sandbox.shell("for n in 0 1 2 3 4 5 6 7; do echo 'exec sleep 600' > run$n; done; printf '#!/bin/sh\\r\\n' > run5; chmod +x run?").ok();
    sandbox
        .run("launch --server-index 0 -- ./run@RANK_ID@")
        .exits(127)
        .says("stopped ranks 0-4")
        .says("cannot start rank 5")
        .says("CRLF");
    assert_gone(&sandbox);
}

#[test]
fn a_child_inherited_from_the_shell_is_not_ours_to_end() {
    let sandbox = two_ranks();
    let script = "setsid sleep 600 >/dev/null 2>&1 & echo $! > stranger; exec ranktable launch -- sh -c 'sleep 600 & sleep 0.2; kill -9 $PPID'";
    sandbox.shell(script).exits(137);
    assert_eq!(sandbox.survivors(), ["sleep\x00600\0"]);
    signal(sandbox.read("stranger").trim().parse::<i32>().unwrap(), SIGKILL);
}

#[test]
fn a_closed_or_stalled_terminal_does_not_hang_it() {
    let sandbox = two_ranks();
    sandbox
        .shell("ranktable launch -- sh -c 'seq 300000; touch done$RANK_ID' 2>&1 | head -1; exit ${PIPESTATUS[0]}")
        .ok();
    assert!(sandbox.path("done1").exists());
    let mut unread = sandbox.start("launch -- sh -c 'seq 300000; exit 3'");
    eventually("the end of the launcher", || unread.try_wait().unwrap().is_some());
    sandbox.finish(unread).exits(3).says("not all output was shown");
}

#[test]
fn binary_output_progress_bars_and_a_full_disk_do_no_harm() {
    let sandbox = two_ranks();
    let mut noise = vec![0; 300_000];
    fastrand::Rng::with_seed(7).fill(&mut noise);
    sandbox.write("noise", noise);
    let ran =
        sandbox.run("launch -- sh -c 'head -c 3000000 /dev/zero; cat noise; exit 2'").exits(2);
    // A rank's own carriage returns may come before the prefix.
    assert!(ran.out.lines().all(|line| line.trim_start_matches('\r').starts_with("[rank ")));
    assert!(!ran.err.contains(['\0', '\x1b']));
    assert_eq!(
        sandbox.run(r"launch --show 0 -- printf '10%%\r20%%\r\nend\n'").ok().out,
        "[rank 0] 10%\r[rank 0] 20%\r\n[rank 0] end\n"
    );
    sandbox.shell("mkdir full; ln -s /dev/full full/train_1.log").ok();
    sandbox
        .run("launch --log-dir full -- /bin/echo hello")
        .exits(1)
        .says("rank 1 exited with code 1");
    assert!(sandbox.path("full/train_1.log").is_symlink());
}

#[test]
#[ignore = "needs root, for a pid namespace"]
fn it_works_as_a_containers_first_process() {
    for proc in ["--mount-proc", ""] {
        let sandbox = two_ranks();
        sandbox.write("rank.sh", format!("{FAMILY}kill -TERM 1; wait"));
        let ran = sandbox
            .shell(&format!(
                "unshare --pid --fork {proc} ranktable launch --grace 0.3 -- sh rank.sh"
            ))
            .exits(143);
        assert!(!ran.err.contains("SIGKILL did not end"), "{ran:?}");
        assert_gone(&sandbox);
    }
}

#[test]
#[ignore = "needs root, for a pid namespace"]
fn it_outlives_its_supervisor_in_a_session_that_is_led_from_outside_the_container() {
    // There the ids of its session and its group read 0. The bystander shares both.
    let beside =
        "sleep 600 & ranktable launch -- sh rank.sh; status=$?; pgrep -c sleep; exit $status";
    for (first_process, sleepers) in [("exec ranktable launch -- sh rank.sh", ""), (beside, "1\n")]
    {
        let sandbox = two_ranks();
        sandbox.write("rank.sh", format!("{FAMILY}[ $RANK_ID = 0 ] && kill -KILL $PPID; wait"));
        let ran =
            sandbox.shell(&format!("unshare --pid --fork --mount-proc sh -c '{first_process}'"));
        assert_eq!(ran.exits(137).says("the supervisor was killed by SIGKILL").out, sleepers);
    }
}

#[test]
#[ignore = "needs root, to act as another user"]
fn it_needs_no_root_and_locks_hold_across_users() {
    // Debian opens /run/lock to all, and systemd keeps it for root.
    for open_folder in ["run/lock", "dev/shm", "tmp"] {
        locks_hold_across_users(open_folder);
    }
}

fn locks_hold_across_users(open_folder: &str) {
    let sandbox = two_ranks().with_npus(0..2);
    sandbox.write("rank.sh", format!("{FAMILY}wait"));
    sandbox.shell("cp \"$(command -v ranktable)\" rt; chmod 777 .. .").ok();
    sandbox.shell(&format!("cd ../host; mkdir -p run/lock {open_folder}")).ok();
    sandbox.chmod(&format!("../host/{open_folder}"), 0o1777);
    let as_user = |uid| {
        format!(
            "exec setpriv --reuid {uid} --regid {uid} --clear-groups ./rt launch --log-dir logs{uid}"
        )
    };
    let first = sandbox
        .program("sh")
        .args(["-c", &format!("{} -- sh rank.sh >/dev/null 2>&1", as_user(1001))])
        .spawn()
        .unwrap();
    sandbox.wait_for("up1");
    sandbox.shell(&format!("{} -- true", as_user(1002))).exits(125).says("uid 1001");
    signal(first.id(), SIGKILL);
    sandbox.finish(first);
    eventually("the end of all descendants", || sandbox.survivors().is_empty());
    sandbox.shell(&format!("{} -- true", as_user(1002))).ok();
}
