//! Processes that outlive both processes of their launcher.

use libc::{SIGKILL, SIGSTOP};

use crate::profiles::cluster;
use crate::ssh::with_ssh;
use crate::support::{Sandbox, eventually, signal};

/// The first attempt's rank 0 starts a trainer that has its own session, no descriptor and no
/// variable of the job's, and that survives SIGTERM.
const RANK: &str = r#"
[ ${RANKTABLE_RESTART_COUNT-0} = 0 ] || exec flock -n seat$RANK_ID true
[ $RANK_ID = 0 ] || exec sleep 600
echo $PPID $(cut -d' ' -f4 /proc/$PPID/stat) > launcher
env -i XDG_STATE_HOME=$XDG_STATE_HOME setsid flock -F seat0 \
    sh -c 'trap "touch warned" TERM; touch up; while :; do sleep 0.05; done' <&- >&- 2>&- &
wait
"#;

fn kill_launcher(sandbox: &Sandbox) {
    sandbox.wait_for("up");
    let launcher = sandbox.read("launcher");
    for number in [SIGSTOP, SIGKILL] {
        for pid in launcher.split_whitespace() {
            signal(pid.parse::<i32>().unwrap(), number);
        }
    }
}

#[test]
fn the_device_stays_locked_until_stop_has_ended_them() {
    let sandbox = Sandbox::new().with_npus(0..1);
    sandbox.write("rank.sh", RANK);
    sandbox.run("launch --devices 1 --detach --job-id j --grace 2 -- sh rank.sh").ok();
    kill_launcher(&sandbox);
    eventually("the launcher's end", || {
        sandbox.survivors().iter().all(|process| !process.contains("launch"))
    });
    sandbox
        .run("launch --devices 1 -- true")
        .exits(125)
        .says("whose launcher has left ")
        .says("`ranktable stop j`");
    sandbox.run("launch --devices 1 --pick-free -- true").exits(125).says("job j");
    sandbox.run("stop j");
    assert!(sandbox.path("warned").exists());
    assert_eq!(sandbox.survivors(), [""; 0]);
    sandbox.run("launch --devices 1 -- true").ok();
}

#[test]
fn a_restart_ends_them_first() {
    let sandbox = with_ssh(cluster());
    sandbox.write("rank.sh", RANK);
    let launcher = sandbox.start("launch --ssh --max-restarts 1 --grace 2 -- sh rank.sh");
    kill_launcher(&sandbox);
    sandbox.finish(launcher).ok();
    assert!(sandbox.path("warned").exists());
    sandbox.wait_for_no_survivors();
}

#[test]
fn a_daemon_of_a_set_up_script_keeps_no_device() {
    let sandbox = Sandbox::new().with_npus(0..1);
    sandbox.write("env.sh", "setsid sleep 600 <&- >&- 2>&- & echo $! > daemon");
    sandbox.run("launch --devices 1 --source env.sh -- true").ok();
    sandbox.run("launch --devices 1 -- true").ok();
    signal(sandbox.pid_in("daemon"), SIGKILL);
}

#[test]
#[ignore = "needs root, to act as another user"]
fn another_user_is_refused_too() {
    let sandbox = Sandbox::new().with_npus(0..1);
    sandbox.write("rank.sh", RANK);
    sandbox.shell("cp \"$(command -v ranktable)\" rt; chmod 777 .. .").ok();
    sandbox.run("launch --devices 1 --detach --job-id j --grace 0 -- sh rank.sh").ok();
    kill_launcher(&sandbox);
    let rival = "setpriv --reuid 1002 --regid 1002 --clear-groups ./rt launch --devices 1 --log-dir own -- true";
    eventually("the refusal", || sandbox.shell(rival).exits(125).err.contains("has left "));
    sandbox.run("stop j");
    sandbox.shell(rival).ok();
}
