//! `--container`, with stand-ins for docker and podman. `engines` has real Podman.

use crate::profiles::cluster;
use crate::ssh::with_ssh;
use crate::support::Sandbox;

/// Runs the command here, without the login's `SSH_CONNECTION`. `../ENGINE.sh` answers `inspect`.
const ENGINE: &str = r#"#!/bin/bash
[ "$1" = container ] && exec sh "${0%/*}/../${0##*/}.sh"
until [ "$1" = box ]; do shift; done; shift
unset SSH_CONNECTION
INSIDE=${0##*/} exec "$@"
"#;
const MISSING: &str = "echo 'Error: No such container: box' >&2; exit 1";

fn with_engines(sandbox: Sandbox, docker: &str, podman: &str) -> Sandbox {
    sandbox.write("engine.txt", ENGINE);
    sandbox.shell("for name in docker podman; do install engine.txt ../bin/$name; done").ok();
    sandbox.write("../docker.sh", docker);
    sandbox.write("../podman.sh", podman);
    with_ssh(sandbox)
}

#[test]
fn ranks_run_inside_and_later_commands_remember_it() {
    let sandbox = with_engines(cluster(), MISSING, "echo true host");
    sandbox.write("ranktable.toml", "container = 'box'");
    sandbox.write("../10.0.0.2.sh", "export SSH_CONNECTION='10.0.0.9 1 10.0.0.2 22'");
    let rank = "sh -c 'echo $INSIDE $SSH_CONNECTION; touch up$RANK_ID; exec sleep 600'";
    sandbox.run(&format!("launch --ssh --detach -- {rank}")).ok();
    sandbox.wait_for("up3");
    sandbox.shell("rm ranktable.toml ../calls").ok();
    assert!(sandbox.run("logs").ok().out.contains("podman 10.0.0.9 1 10.0.0.2 22"));
    assert!(sandbox.read("../calls").lines().all(|call| call.contains(" box ")));
    sandbox.run("stop").ok();
    sandbox.wait_for_no_survivors();
}

#[test]
fn with_no_hosts_the_container_is_on_this_machine() {
    let sandbox = with_engines(Sandbox::new(), "echo true bridge", MISSING);
    let ran = sandbox.run("launch --container box --nproc-per-node 1 -- printenv INSIDE").ok();
    assert_eq!(ran.sorted_lines(), ["[rank 0] docker"]);
    sandbox.run("gen --servers 1 --devices 2").ok();
    let ran = sandbox.run("launch --container box -- printenv INSIDE").ok();
    assert_eq!(ran.sorted_lines(), ["[rank 0] docker", "[rank 1] docker"]);
    assert!(!sandbox.path("../calls").exists());
}

#[test]
fn a_container_that_cannot_serve_is_refused() {
    let sandbox = with_engines(cluster(), MISSING, MISSING);
    for (docker, message) in [
        (MISSING, "there is no container box"),
        ("echo false host", "container box is not running"),
        ("echo 'dial unix: permission denied' >&2; exit 1", "may not use the container engine"),
        ("echo true bridge", "--net=host"),
    ] {
        sandbox.write("../docker.sh", docker);
        sandbox.run("launch --ssh --container box -- touch ran").exits(125).says(message);
        assert!(sandbox.run("doctor --ssh --container box").out.contains(message));
    }
    assert!(!sandbox.path("ran").exists());
    sandbox.run("launch --ssh --container box --allow container-network -- true").ok();
    sandbox
        .run("launch --ssh --container=-t -- true")
        .exits(125)
        .says("not a valid container name");
}

#[test]
fn a_remote_command_is_run_inside() {
    let sandbox = with_engines(cluster(), "echo true host", MISSING);
    sandbox.write("ranktable.toml", r"remote-command = '''WORD='a\\b!' ranktable'''");
    let ran = sandbox.run("launch --ssh --container box -- printenv WORD INSIDE").ok();
    assert!(ran.out.contains(r"[rank 0] a\\b!") && ran.out.contains("[rank 0] docker"));
}
