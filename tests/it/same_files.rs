//! The servers' copies of the job's files, and a current folder that they lack.

use crate::doctor::installed;
use crate::ssh::with_ssh;
use crate::support::Sandbox;

const LAUNCH: &str = "launch --devices 1 --profile torch --hosts '10.0.0.[1-3]'";

/// Each host has a disk of its own: `own` leads to `../disk.N` there, and to `../disk.0` here.
fn with_disks(sandbox: Sandbox) -> Sandbox {
    let sandbox = with_ssh(sandbox);
    // The link differs by process, since it leads through the process's own descriptor.
    sandbox.shell("ln -s /proc/self/fd/7 own").ok();
    for host in 0..=4 {
        sandbox.shell(&format!("mkdir ../disk.{host}; echo true >../disk.{host}/train.sh")).ok();
        sandbox.write(&format!("../10.0.0.{host}.sh"), format!("exec 7<../disk.{host}"));
    }
    sandbox
}

#[test]
fn a_script_that_differs_is_refused_with_the_line_that_copies_it() {
    let sandbox = with_disks(Sandbox::new());
    let launch = |rest: &str| sandbox.shell(&format!("ranktable {LAUNCH} {rest} 7<../disk.0"));
    let ran = launch("-- sh own/train.sh").ok();
    assert!(!ran.err.contains("same-files"), "{}", ran.err);

    sandbox.write("../disk.2/train.sh", "touch old");
    launch("-- sh own/train.sh")
        .exits(125)
        .says("train.sh differs among the servers (one version on 10.0.0.1, 10.0.0.3; another version on 10.0.0.2) [same-files]")
        .says("`rsync -pcs /sandbox/own/train.sh 10.0.0.2:/sandbox/own/train.sh`");
    sandbox.shell("rm ../disk.3/train.sh").ok();
    launch("-- sh -c 'cd . && sh ./own/train.sh; true'")
        .exits(125)
        .says("missing on 10.0.0.3")
        .says("`for host in 10.0.0.2 10.0.0.3; do rsync");
    assert!(!sandbox.path("old").exists());
    launch("--allow same-files -- sh -c 'sh own/train.sh; true'").ok();
    assert!(sandbox.path("old").exists());
    sandbox.wait_for_no_survivors();
}

#[test]
fn other_files_and_the_launching_machines_copy_get_a_warning() {
    let sandbox = with_disks(Sandbox::new());
    sandbox.write("../disk.0/train.sh", "true # edited");
    sandbox.shell("echo a | tee ../disk.1/conf ../disk.3/conf; echo b >../disk.2/conf").ok();
    sandbox.shell("truncate -s 20M ../disk.1/data.bin; truncate -s 30M ../disk.2/data.bin").ok();
    let command = "sh own/train.sh --config=own/conf --lr 1.0e-4 --out own/none.json";
    let ran = sandbox.shell(&format!("ranktable {LAUNCH} -- {command} own/data.bin 7<../disk.0"));
    let ran = ran.ok().says("train.sh on the servers is not the same as on this machine");
    let ran = ran.says("conf differs among the servers").says("by running this on 10.0.0.1");
    assert_eq!(ran.err.matches("[same-files]").count(), 2, "{}", ran.err);
}

#[test]
fn a_spare_must_have_the_script_that_the_other_servers_have_by_then() {
    let sandbox = with_disks(installed(Sandbox::new().with_npus(0..1)));
    let first = "[ $SERVER = 0 ] && cp ../disk.4/train.sh ../disk.2/new && mv ../disk.2/new ../disk.2/train.sh \
                 && echo 'Device[0] lost heartbeat.' && exit 1; exec sleep 60";
    for host in 1..=3 {
        sandbox.write(&format!("../disk.{host}/train.sh"), first);
    }
    let flags = "--hosts 10.0.0.1,10.0.0.2 --spares 10.0.0.3,10.0.0.4 --max-restarts 3 --grace 1";
    let launch = format!("launch {flags} --allow device-free,port-free -- sh own/train.sh");
    let ran = sandbox.run(&launch).ok().says("the spare 10.0.0.3 is skipped");
    ran.says("[same-files]").says("10.0.0.4 replaced 10.0.0.1");
}

#[test]
fn the_current_folder_need_not_exist_where_the_job_uses_none_of_it() {
    let sandbox = with_ssh(Sandbox::new());
    sandbox.shell("mkdir gone").ok();
    // The stand-in for ssh runs in the launch's folder, which it moves away for the server.
    let script = "[ ! -d \"$PWD\" ] || [ \"${PWD##*/}\" != gone ] || mv \"$PWD\" ../moved";
    sandbox.write("10.0.0.1.sh", script);
    let launch = "cd gone; ranktable launch --hosts 10.0.0.1 --devices 1 --profile torch";
    let ran = sandbox.shell(&format!("{launch} --chdir $OLDPWD -- touch ran"));
    ran.exits(125).says("pass an absolute --chdir and --log-dir");
    sandbox.shell("mv moved gone").ok();
    sandbox.shell(&format!("{launch} --chdir $OLDPWD --log-dir $OLDPWD/logs -- touch ran")).ok();
    assert!(sandbox.path("ran").exists());
}
