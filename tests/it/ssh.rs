//! The `--ssh` commands, with a stand-in for ssh that runs the agent here. `engines` has them
//! against the real one.

use crate::doctor::installed;
use crate::generate::listing;
use crate::profiles::cluster;
use crate::support::{Sandbox, eventually, signal, snapshot};

/// Host 10.0.0.N is server N-1. It starts in another folder, with a noisy login and none of the
/// caller's variables.
const SSH: &str = r#"#!/bin/bash
host=${@: -2:1}; host=${host#*@}
echo "$*" >> ../calls
[ -e "../$host.sh" ] && . "../$host.sh"
printf 'Welcome'
cd /; unset LOCAL_ONLY
SERVER=$((${host##*.} - 1)) setsid bash -c "${@: -1}" <&0 &
echo $! > "$OLDPWD/../$host.agent"
wait $!
"#;

pub fn with_ssh(sandbox: Sandbox) -> Sandbox {
    sandbox.write("ssh.txt", SSH);
    // Written by a child, since a file that this process has had open for writing may not be run
    // while another test forks.
    sandbox.shell("install -m 755 ssh.txt ../bin/ssh; rm ssh.txt").ok();
    sandbox
}

#[test]
fn gen_reads_all_hosts_and_doctor_compares_them() {
    let sandbox = with_ssh(installed(Sandbox::new().with_npus(0..2)));
    sandbox.run("gen --ssh --hosts 10.0.0.2,admin@10.0.0.1").ok();
    let table = serde_json::from_str(&sandbox.read("rank_table.json")).unwrap();
    assert_eq!(
        listing(&table),
        [
            "10.0.0.2 0 10.1.1.1 0",
            "10.0.0.2 1 10.1.1.2 1",
            "10.0.0.1 0 10.1.0.1 2",
            "10.0.0.1 1 10.1.0.2 3"
        ]
    );
    sandbox.run("doctor --ssh").ok();
    sandbox.shell("ranktable convert --keep 10.0.0.1 -o old.json").ok();
    sandbox.write("../10.0.0.1.sh", "export TLS=1 RANK_TABLE_FILE=$PWD/old.json");
    let ran = sandbox.run("doctor --ssh").exits(1);
    snapshot!(ran.out.split("the whole job").nth(1).unwrap());
    sandbox.answer("hccn_tool -i 1 -ip -g", "echo 'no ip was preset there!'");
    sandbox
        .set("SLURM_JOB_NODELIST", "10.0.0.[1-2]")
        .run("gen --ssh -o -")
        .exits(2)
        .says("hccn_tool -i 1 -ip -g");
}

#[test]
fn every_server_runs_its_ranks_and_with_clean_env_only_e_variables_travel() {
    let sandbox = with_ssh(cluster()).set("LOCAL_ONLY", "x");
    sandbox.write("env.sh", "export WHERE=$SERVER");
    let ran = sandbox.run(r#"launch --ssh --clean-env --source env.sh -e 'A=$(touch pwned);' -- sh -c 'echo $WHERE $PWD $A ${LOCAL_ONLY-}; cmp $RANK_TABLE_FILE rank_table.json'"#).ok();
    assert_eq!(
        ran.sorted_lines(),
        [0, 1, 2, 3].map(|rank| format!("[rank {rank}] {} /sandbox $(touch pwned);", rank / 2))
    );
    assert!(
        sandbox
            .read("../calls")
            .lines()
            .all(|call| call.contains("BatchMode=yes") && !call.contains("pwned"))
    );
    assert!(!sandbox.path("pwned").exists());
}

#[test]
fn no_server_starts_unless_all_can() {
    let sandbox = with_ssh(cluster());
    let faults = [
        "echo 'ssh: connect to host: No route to host' >&2; exit 255",
        "echo 'Permission denied (publickey).' >&2; exit 255",
        "echo 'sh: not found' >&2; exit 127",
    ];
    let messages = faults.map(|fault| {
        sandbox.write("../10.0.0.2.sh", fault);
        sandbox.run("launch rank_table.json --ssh --job-id j -- touch started").exits(125).err
    });
    snapshot!(messages.concat());
    sandbox.write("../10.0.0.2.sh", "");
    sandbox
        .shell("echo 'touch started' > run0; chmod +x run0; ranktable launch --ssh -- ./run@SERVER_INDEX@")
        .exits(127)
        .says("10.0.0.2: command not found");
    assert!(!sandbox.path("started").exists());
    sandbox
        .shell(
            "sed s/10.0.0.2/-oProxyCommand=x/ rank_table.json | ranktable launch - --ssh -- true",
        )
        .exits(125)
        .says("neither an IP address nor a host name");
}

#[test]
fn the_first_failure_anywhere_stops_all_and_is_the_one_cause() {
    let sandbox = with_ssh(cluster());
    let ran = sandbox.run("launch --ssh -- sh -c '[ $RANK_ID = 3 ] && { echo broken; exit 7; }; trap \"exit 1\" TERM; sleep 600 & wait'").exits(7);
    assert_eq!(
        ran.says("rank 3 exited with code 7").says("| broken").err.matches("error:").count(),
        1
    );
    eventually("the end of all", || sandbox.survivors().is_empty());
    let script = "sh -c '[ $RANKTABLE_RESTART_COUNT = 1 ] && echo again && exit; [ $RANK_ID = 0 ] && exit 7; exec sleep 600'";
    assert_eq!(
        sandbox
            .run(&format!("launch --ssh --max-restarts 2 -- {script}"))
            .ok()
            .says("restart 1 of 2")
            .out
            .lines()
            .count(),
        4
    );
}

#[test]
fn ctrl_c_or_sigkill_of_the_command_leaves_no_rank() {
    for number in [libc::SIGINT, libc::SIGKILL] {
        let sandbox = with_ssh(cluster());
        let command =
            sandbox.start("launch --ssh -- sh -c 'setsid sleep 600 & touch up$RANK_ID; wait'");
        (0..4).for_each(|rank| sandbox.wait_for(&format!("up{rank}")));
        signal(command.id(), number);
        sandbox.finish(command).exits(if number == libc::SIGINT { 130 } else { -1 });
        eventually("the end of all", || sandbox.survivors().is_empty());
    }
}

#[test]
fn the_flags_have_the_defaults_of_the_library() {
    let ranktable::Ssh { command, remote, .. } = ranktable::Ssh::default();
    let help = Sandbox::new().run("doctor --help").ok().out;
    let help = help.split_whitespace().collect::<Vec<_>>().join(" ");
    for default in [command.join(" "), remote] {
        assert!(help.contains(&format!("[default: {default}]")), "{help}");
    }
}

#[test]
fn a_restart_writes_the_table_and_the_folders_anew() {
    let sandbox = with_ssh(cluster());
    let rank = r#"
[ $RANKTABLE_RESTART_COUNT = 0 ] || exec cat $RANK_TABLE_FILE
[ $RANK_ID = 0 ] || { touch ../up$RANK_ID; exec sleep 600; }
cd ..; until [ -e up1 -a -e up2 -a -e up3 ]; do sleep 0.05; done; rm -r logs in?; exit 1"#;
    sandbox.write("rank.sh", rank);
    sandbox.run("launch --ssh --max-restarts 1 --chdir in@RANK_ID@ -- sh ../rank.sh").ok();
}

#[test]
fn a_leftover_is_named_with_its_server() {
    let sandbox = with_ssh(cluster());
    sandbox
        .run("launch --ssh --grace 2 -- sh -c '[ $RANK_ID != 3 ] || { sleep 600 & }'")
        .ok()
        .says("10.0.0.2: the ranks have succeeded; waiting for sleep (pid ");
}

#[test]
fn no_connection_becomes_a_master() {
    let sandbox = with_ssh(cluster());
    let ssh = "ssh -oControlMaster=auto -o 'controlmaster yes' -o ControlPath=m";
    sandbox.run(&format!("launch --ssh --ssh-command \"{ssh}\" -- true")).ok();
    let options = "-oControlMaster=no -o controlmaster no -o ControlPath=m -o ControlMaster=no ";
    assert!(sandbox.read("../calls").lines().all(|call| call.starts_with(options)));
}

/// A sandbox whose ssh fails, as on a machine with no sshd.
fn without_sshd() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("ssh.txt", "#!/bin/sh\necho 'Connection refused' >&2; exit 255");
    sandbox.shell("install -m 755 ssh.txt ../bin/ssh").ok();
    sandbox
}

#[test]
fn this_machine_needs_no_sshd() {
    let sandbox = without_sshd();
    let launch = "launch --nproc-per-node 1 --job-id j";
    sandbox.shell(&format!("ranktable {launch} --hosts $(uname -n) -- true")).ok();
    let rank = "sh -c 'echo here; touch up; exec sleep 600'";
    sandbox.run(&format!("{launch} --hosts localhost --detach -- {rank}")).ok();
    sandbox.wait_for("up");
    assert_eq!(sandbox.last_job()["state"], "running");
    assert!(sandbox.run("logs j").ok().out.contains("here"));
    sandbox.run("stop j").ok();
    sandbox.wait_for_no_survivors();
}

#[test]
fn a_login_a_named_command_or_a_loopback_address_goes_through_ssh() {
    let sandbox = without_sshd();
    for hosts in [
        "127.0.0.1",
        "me@localhost",
        "localhost --ssh-command ssh",
        "localhost --remote-command ranktable",
    ] {
        sandbox.run(&format!("status --hosts {hosts}")).exits(2).says("Connection refused");
    }
}
