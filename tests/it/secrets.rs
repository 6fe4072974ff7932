//! What other users of a machine can read of a job.

use crate::launch::two_ranks;
use crate::profiles::cluster;
use crate::ssh::with_ssh;
use crate::support::Sandbox;

#[test]
fn no_value_of_e_stays_in_a_command_line() {
    let flags = "-e A=s3cr3t -eB=s3cr3t=1 -e=C=s3cr3t --env D=s3cr3t --env=E=s3cr3t -e F=";
    for line in [
        format!("launch {flags} -- sh rank.sh"),
        format!("launch --ssh {flags} -- sh rank.sh"),
        format!("launch --detach {flags} -- sh rank.sh"),
        format!("torchrun {flags} --no-python sh rank.sh"),
    ] {
        let sandbox = with_ssh(if line.contains("--ssh") { cluster() } else { two_ranks() });
        sandbox.write(
            "rank.sh",
            "echo $A $B $C $D $E > got$$; mv got$$ got; until [ -e done ]; do sleep 0.05; done",
        );
        let launcher = sandbox.start(&line);
        sandbox.wait_for("got");
        let shown = sandbox.survivors().concat();
        assert!(
            !shown.contains("s3cr3t") && shown.contains("\0--env=E=******\0-e\0F=\0"),
            "{shown}"
        );
        assert_eq!(sandbox.read("got"), "s3cr3t s3cr3t=1 s3cr3t s3cr3t s3cr3t\n");
        sandbox.write("done", "");
        sandbox.finish(launcher).ok();
        sandbox.wait_for_no_survivors();
    }
}

#[test]
fn the_folder_for_logs_in_the_temporary_folder_is_private_and_no_link() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir -m 755 ranktable-logs-1 other; ln -s other ranktable-logs-2").ok();
    for folder in ["ranktable-logs-0", "ranktable-logs-1"] {
        sandbox.run(&format!("torchrun --log-dir {folder}/j --no-python true")).ok();
        assert_eq!(sandbox.mode(folder), 0o700);
    }
    sandbox.run("torchrun --log-dir ranktable-logs-2/j --no-python true").exits(125).says("a link");
    assert_eq!(sandbox.list("other"), [""; 0]);
}
