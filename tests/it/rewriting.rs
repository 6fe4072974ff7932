//! A file that is written again is still the same file to those who use it.

use std::fs::metadata;
use std::os::unix::fs::MetadataExt;

use crate::support::Sandbox;

/// `good.json`, and a `t.json` that `--fix` makes equal to it.
fn with_slip() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("gen --servers 1 --devices 2 --device-subnet 10.1.0.0/24 -o good.json").ok();
    sandbox.write("t.json", sandbox.read("good.json").replace("\"1\"", "1      "));
    sandbox.shell("ranktable validate --fix - <t.json >good.json").ok();
    sandbox
}

fn is_mended(sandbox: &Sandbox, name: &str) -> bool {
    let has_no_copy = sandbox.list("").iter().all(|name| !name.starts_with('.'));
    sandbox.read(name) == sandbox.read("good.json") && has_no_copy
}

#[test]
fn a_plain_file_is_replaced_in_one_step_and_one_with_two_names_in_place() {
    let (plain, linked) = (with_slip(), with_slip());
    linked.shell("ln t.json other.json").ok();
    for (sandbox, stays) in [(&plain, false), (&linked, true)] {
        let inode = || metadata(sandbox.path("t.json")).unwrap().ino();
        let before = inode();
        sandbox.run("validate --fix t.json").ok();
        assert!(is_mended(sandbox, "t.json"));
        assert_eq!(inode() == before, stays);
    }
    assert!(is_mended(&linked, "other.json"));
}

#[test]
fn a_symlink_is_followed_to_a_file_that_is_not_there_yet() {
    let sandbox = Sandbox::new();
    sandbox
        .shell(
            "mkdir a; ln -s t.json a/link.json; ln -s a/link.json rank_table.json; ln -s loop loop",
        )
        .ok();
    sandbox.run("gen --servers 1").ok();
    assert!(
        sandbox.path("rank_table.json").is_symlink()
            && sandbox.read("a/t.json").contains("completed")
    );
    sandbox.run("gen --servers 1 -o loop").exits(2).says("symbolic links");
}

#[test]
#[ignore = "needs root, and setfacl from .ci/install"]
fn owner_group_acl_and_mount_stay() {
    let scripts = [
        "setfacl -m u:61001:rw t.json; before=$(getfacl t.json); ranktable validate --fix t.json
         [[ $(getfacl t.json) == \"$before\" ]]",
        "chmod 777 . ..; chown 61002:61999 t.json; chmod 660 t.json; cp $(command -v ranktable) rt
         setpriv --reuid 61001 --regid 61001 --groups 61999 ./rt validate --fix t.json
         [[ $(stat -c %u:%g:%a t.json) == 61002:61999:660 ]]",
        "touch in.json; unshare -m sh -ec 'mount --bind t.json in.json; ranktable validate --fix in.json'",
    ];
    for script in scripts {
        let sandbox = with_slip();
        sandbox.shell(&format!("set -e; {script}")).ok();
        assert!(is_mended(&sandbox, "t.json"));
    }
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_write_in_place_that_fails_names_the_whole_copy() {
    let sandbox = Sandbox::new();
    let script =
        "mkdir small; touch t.json; mount -t tmpfs -o size=8k tmpfs small; touch small/t.json
        mount --bind small/t.json t.json; ranktable gen --servers 64 -o t.json";
    let ran = sandbox.shell(&format!("unshare -m sh -ec '{script}'")).exits(2).says("no space");
    let copy = sandbox.list("").remove(0);
    ran.says(&copy);
    assert_eq!(sandbox.read(&copy), sandbox.run("gen --servers 64 -o -").out);
}
