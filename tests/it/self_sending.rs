//! Servers that have no ranktable. The binary is large, so each test sends it only a few times.

use std::fs::File;

use crate::profiles::cluster;
use crate::ssh::with_ssh;
use crate::support::{BINARY, Sandbox};

const CACHE: &str = "home/.cache/ranktable";
const ASK: &str = "status --hosts 10.0.0.1";

/// Two servers with one home, and with only `tools` and the system's programs on their `PATH`.
fn bare() -> Sandbox {
    let sandbox = with_ssh(cluster());
    sandbox.shell("mkdir home tools tmp").ok();
    let login = "export HOME=$PWD/home TMPDIR=$PWD/tmp PATH=$PWD/tools:/usr/bin:/bin";
    sandbox.write("../10.0.0.1.sh", login);
    sandbox.write("../10.0.0.2.sh", login);
    sandbox
}

fn add_tool(sandbox: &Sandbox, name: &str, script: &str) {
    sandbox.write("tool.txt", format!("#!/bin/sh\n{script}\n"));
    sandbox.shell(&format!("install -m 755 tool.txt tools/{name}")).ok();
}

/// The copies and their temporary files.
fn copies(sandbox: &Sandbox) -> Vec<String> {
    let found = sandbox.shell("find home tmp -type f -name ranktable -o -name 'part.*'").ok();
    found.out.lines().map(str::to_owned).collect()
}

#[test]
fn the_binary_is_sent_once_and_a_broken_copy_is_replaced() {
    let sandbox = bare();
    add_tool(&sandbox, "ranktable", r#"echo '@ranktable {"Hello":{"version":"0.1.0"}}'"#);
    let ran = sandbox.run("launch --ssh -- sh -c 'umask'").ok();
    assert!(ran.out.contains(sandbox.shell("umask").out.trim()));
    assert_eq!(sandbox.read("../calls").lines().count(), 2);
    assert_eq!(sandbox.mode(CACHE), 0o700);
    let [copy] = copies(&sandbox).try_into().unwrap();

    add_tool(&sandbox, "head", "exit 1");
    sandbox.run(ASK).ok();
    sandbox.shell(&format!("rm tools/head {copy}; install -m 700 /dev/null {copy}")).ok();
    sandbox.run(ASK).ok();
    sandbox.shell(&format!("cmp {copy} {BINARY}")).ok();
}

#[test]
fn a_failed_transfer_leaves_no_copy() {
    let sandbox = bare();
    for (head, message) in [
        ("/usr/bin/head -c 100000", "only a part of the ranktable binary"),
        ("echo 'No space left on device' >&2; exit 1", "No space left on device; make room"),
        (
            r#"/usr/bin/head "$@" >/dev/null; printf '#!/bin/sh\necho GLIBC_9 not found >&2\nexit\n'
            truncate -s "$2" /dev/stdout"#,
            "the copy that was sent does not run: GLIBC_9 not found; install ranktable-",
        ),
    ] {
        add_tool(&sandbox, "head", head);
        sandbox.run(ASK).exits(2).says(message);
        assert_eq!(copies(&sandbox), [""; 0]);
    }
}

#[test]
fn another_architecture_needs_its_own_file() {
    let sandbox = bare();
    let other = if cfg!(target_arch = "aarch64") { "x86_64" } else { "aarch64" };
    add_tool(&sandbox, "uname", &format!("echo {other}"));
    let file = format!("install ranktable-{other}-linux.tar.gz");
    sandbox.run("launch --ssh -- true").exits(125).says(&file).says("--remote-command");
    add_tool(&sandbox, "ranktable", &format!("exec {BINARY} \"$@\""));
    sandbox.run("launch --ssh -- true").ok();
    assert_eq!(copies(&sandbox), [""; 0]);
}

#[test]
fn a_named_command_is_run_as_it_is() {
    let sandbox = bare();
    sandbox.run(&format!("{ASK} --remote-command ranktable")).exits(2).says("not found");
    assert!(sandbox.read("../calls").ends_with(" 10.0.0.1 ranktable agent\n"));
}

#[test]
fn a_linked_cache_is_not_used() {
    let sandbox = bare();
    sandbox.shell(&format!("mkdir home/.cache other; ln -s $PWD/other {CACHE}")).ok();
    sandbox.run(ASK).ok();
    assert!(sandbox.list("other").is_empty());
    assert!(copies(&sandbox)[0].starts_with("tmp/ranktable-"));
}

#[test]
fn only_copies_that_no_job_uses_are_removed() {
    let sandbox = bare();
    let old_copies = "for name in unused here elsewhere; do
        mkdir -p copy-$name; touch copy-$name/ranktable; touch -d yesterday copy-$name/on.$(uname -n)
        done; touch -d yesterday copy-unused/part.1 copy-elsewhere/on.other; ln copy-here/on.* ../lock";
    sandbox.shell(&format!("mkdir -p {CACHE}; cd {CACHE}; {old_copies}")).ok();
    let job = File::open(sandbox.path("home/.cache/lock")).unwrap();
    job.lock_shared().unwrap();
    sandbox.run(ASK).ok();
    assert_eq!(sandbox.list(CACHE)[1..], ["copy-elsewhere", "copy-here"]);
    job.unlock().unwrap();
    sandbox.run(ASK).ok();
    assert_eq!(sandbox.list(CACHE)[1..], ["copy-elsewhere"]);
}

#[test]
fn a_running_job_holds_its_copy() {
    let sandbox = bare();
    sandbox.run("launch --hosts 10.0.0.1 --nproc-per-node 1 --detach -- sleep 600").ok();
    sandbox.shell(&format!("flock --nonblock {CACHE}/*/on.* true")).exits(1);
    sandbox.run("stop").ok();
    sandbox.wait_for_no_survivors();
}
