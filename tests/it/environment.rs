//! What travels of the launching shell to the servers, and `--source`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use proptest::prelude::*;

use crate::cluster_jobs::coordinator;
use crate::doctor::installed;
use crate::properties::seeded;
use crate::ssh::with_ssh;
use crate::support::{BINARY, Sandbox, eventually, output, signal};

const ONE: &str = "launch --hosts 10.0.0.1 --devices 1";
/// The stand-in servers are one machine, and so share their locks.
const BOTH: &str = "--hosts 10.0.0.1,10.0.0.2 --allow device-free";

/// Two servers whose logins have none of the caller's variables. `login` adds some of their own.
fn with_logins(sandbox: Sandbox, login: &str) -> Sandbox {
    let sandbox = with_ssh(sandbox);
    let folder = Path::new(BINARY).parent().unwrap().display();
    let script = format!(
        r#"exec env -i PATH="$PWD/login:{folder}:/usr/bin:/bin" HOME=/home/there SERVER=0 \
        XDG_STATE_HOME="$XDG_STATE_HOME" RANKTABLE_HOST_ROOT="$RANKTABLE_HOST_ROOT" {login} \
        bash -c "${{@: -1}}""#
    );
    for host in 1..=2 {
        sandbox.write(&format!("../10.0.0.{host}.sh"), &script);
    }
    sandbox
}

/// Makes `FOLDER/python3`, which prints its folder's name, and a torchrun that is installed in it.
fn install_python(sandbox: &Sandbox, folder: &str) {
    let script = format!(
        r#"mkdir -p {folder}; cd {folder}
        printf '#!/bin/sh\n[ "$1" = -c ] && exit 3\necho ran in {folder}\n' >python3
        echo '#!'$PWD/python3 >torchrun; chmod +x python3 torchrun"#
    );
    sandbox.shell(&script).ok();
}

#[test]
fn all_travels_but_the_logins_the_machines_and_secrets() {
    let sandbox = with_logins(Sandbox::new(), "QUEUE=login KEPT=login TERM=there");
    let travelling = "QUEUE=2 TOKENIZER_PATH=t MAX_TOKENS=9 LORA_RANK=8 URL=http://h:80/a@b \
        GLOO_SOCKET_IFNAME=lo NO_PROXY=127.0.0.1";
    let secrets = "HF_TOKEN=hidden wandb_api_key=hidden INDEX=https://me:hidden@h/simple";
    let bound = "NODE_RANK=hidden ASCEND_HOME_PATH=/hidden SLURM_CLUSTER_NAME=hidden";
    let line = format!(
        "{travelling} {secrets} {bound} TERM=hidden SSH_AUTH_SOCK=hidden TP_SOCKET_IFNAME=hidden0 \
         ME=$(uname -n) MASTER_NAME=$(uname -n) ranktable {ONE} --events events"
    );
    let ran = sandbox.shell(&format!("{line} -- env")).ok();
    for variable in travelling.split(' ').chain(["KEPT=login", "TERM=there", "HOME=/home/there"]) {
        assert!(ran.out.contains(&format!("] {variable}\n")), "{variable}: {}", ran.out);
    }
    assert!(ran.out.contains("] MASTER_NAME=") && !ran.out.contains("] ME="));
    assert!(!(ran.out.clone() + &ran.err + &sandbox.read("events")).contains("hidden"));
    ran.says(
        "HF_TOKEN, INDEX, wandb_api_key, ME, NODE_RANK, ASCEND_HOME_PATH, SLURM_CLUSTER_NAME;",
    )
    .says("without that interface: TP_SOCKET_IFNAME");

    let named = "--forward-env 'HF_*,NODE_*,SSH_AUTH_SOCK'";
    let echo = "-- sh -c 'echo $QUEUE $HF_TOKEN $SSH_AUTH_SOCK $NODE_RANK'";
    let ran = sandbox.shell(&format!("{line} {named} {echo}")).ok();
    assert_eq!(ran.out, "[rank 0] 2 hidden hidden\n");
    let ran = sandbox.shell(&format!("{line} --clean-env --forward-env HF_TOKEN {echo}")).ok();
    assert_eq!(ran.out, "[rank 0] login hidden\n");
}

#[test]
fn a_dry_run_names_what_travels_and_shows_no_value() {
    let sandbox = with_logins(Sandbox::new(), "").set("A", "hidden").set("A_KEY", "hidden");
    let text = sandbox.run(&format!("{ONE} --dry-run")).ok().says("forwarded variables: A PATH");
    let json = sandbox.run(&format!("{ONE} --dry-run --format json")).ok();
    assert_eq!(json.json()["forwarded_env"][0], "A");
    assert!(![text.out, text.err, json.out].concat().contains("hidden"));
    sandbox.write("ranktable.toml", "clean-env = true");
    sandbox.run(&format!("{ONE} --dry-run")).ok().says("forwarded variables: none");
}

#[test]
fn search_paths_are_merged_and_a_servers_cann_stays_first() {
    let login = "PYTHONPATH=$PWD/own:$PWD/both:$PWD/venv/lib LD_LIBRARY_PATH=$PWD/own";
    let sandbox = with_logins(Sandbox::new(), login);
    let ran = sandbox.shell(&format!(
        "mkdir -p both new venv/lib cann/lib64
        export VIRTUAL_ENV=$PWD/venv CONDA_PREFIX=$PWD/gone CONDA_DEFAULT_ENV=gone
        export PYTHONPATH=$PWD/venv/lib:$PWD/gone:$PWD/both:$PWD/new::src PYTHONHOME=$PWD/gone
        export ASCEND_HOME_PATH=$PWD/cann LD_LIBRARY_PATH=$PWD/cann/lib64:$PWD/new
        ranktable {ONE} -- sh -c \
            'echo $PYTHONPATH $LD_LIBRARY_PATH $VIRTUAL_ENV $CONDA_DEFAULT_ENV $PYTHONHOME'"
    ));
    assert_eq!(
        ran.ok().out.replace("/sandbox", ""),
        "[rank 0] /venv/lib:/new::src:/own:/both /new:/own:/cann/lib64 /venv\n"
    );
}

#[test]
fn the_python_of_this_shell_runs_the_ranks_or_one_warning_names_the_other() {
    let sandbox = with_logins(Sandbox::new(), "");
    // A Python on this machine's own PATH would travel too.
    let folder = Path::new(BINARY).parent().unwrap().display();
    let path = format!("{}:{folder}:/usr/bin:/bin", sandbox.path("../bin").display());
    let sandbox = sandbox.set("PATH", &path);
    install_python(&sandbox, "login");
    sandbox.write("train.py", "");
    let activate = "export VIRTUAL_ENV=$PWD/venv PATH=$PWD/venv/bin:$PATH;";
    let lines = [
        format!("{activate} ranktable torchrun {BOTH} train.py"),
        format!("{activate} ranktable torch.distributed.run {BOTH} train.py"),
        format!("{activate} ranktable launch {BOTH} --devices 1 -- python3 train.py"),
        format!("ln -sf {BINARY} venv/bin; venv/bin/ranktable torchrun {BOTH} train.py"),
    ];
    install_python(&sandbox, "venv/bin");
    for line in &lines {
        let ran = sandbox.shell(line).ok();
        assert_eq!(ran.out.matches("ran in venv/bin").count(), 2, "{line}");
        assert!(!ran.err.contains("your Python"), "{}", ran.err);
    }

    // The environment is gone by the time that a server looks for it.
    for host in ["../10.0.0.1.sh", "../10.0.0.2.sh"] {
        sandbox.write(host, format!("rm -rf venv\n{}", sandbox.read(host)));
    }
    for line in &lines {
        install_python(&sandbox, "venv/bin");
        let ran = sandbox.shell(line).ok().says("/sandbox/venv/bin/python3, is missing");
        assert_eq!(ran.out.matches("ran in login").count(), 2, "{line}");
        assert_eq!(ran.err.matches("the ranks run /sandbox/login/python3").count(), 1);
    }
    install_python(&sandbox, "venv/bin");
    let line = format!("PYTHON_EXEC=$PWD/venv/bin/python3 ranktable torchrun {BOTH} train.py");
    sandbox.shell(&line).exits(125).says("PYTHON_EXEC names /sandbox/venv/bin/python3");
}

#[test]
fn the_visible_devices_and_what_doctor_checks_are_those_of_this_shell() {
    let sandbox = with_logins(installed(Sandbox::new().with_npus(0..4)), "");
    let sandbox = sandbox.set("ASCEND_RT_VISIBLE_DEVICES", "2,3");
    let ran = sandbox.run("launch --hosts 10.0.0.1 --profile torch -- echo @PHYSICAL_DEVICE_ID@");
    assert_eq!(ran.ok().sorted_lines(), ["[rank 0] 2", "[rank 1] 3"]);
    let sandbox = sandbox.set("HCCL_CONNECT_TIMEOUT", "5");
    sandbox.run("doctor --hosts 10.0.0.1").exits(1).says("HCCL_CONNECT_TIMEOUT=5");
    sandbox.run("doctor --hosts 10.0.0.1 --clean-env").says("no variable conflicts with the job");
}

#[test]
fn source_runs_once_on_each_server_and_outranks_what_travels() {
    let sandbox = with_logins(Sandbox::new(), "").set("A", "shell").set("B", "shell").set("C", "c");
    sandbox.write("env.sh", "echo >>runs; export A=$A+script B=script; unset C; ulimit -Sn 99");
    // The rank fails in its first attempt.
    sandbox.write("rank.sh", "echo $A $B $C $(ulimit -Sn) >>got$RANK_ID; [ $(wc -l <got0) = 2 ]");
    let flags = "--devices 1 --source env.sh -e B=flag";
    sandbox.run(&format!("launch {BOTH} {flags} -- sh -c '. ./rank.sh; true'")).ok();
    assert_eq!(sandbox.read("got1"), "shell+script flag 99\n");
    assert_eq!(sandbox.read("runs"), "\n\n");
    assert_eq!(sandbox.read("../calls").lines().count(), 4);

    sandbox.shell("rm got0 runs").ok();
    sandbox.run(&format!("{ONE} --source env.sh --max-restarts 1 -- sh rank.sh")).ok();
    assert_eq!(sandbox.read("got0"), "shell+script script 99\n".repeat(2));
    assert_eq!(sandbox.read("runs"), "\n");
}

#[test]
fn source_takes_a_file_whole_and_splits_any_other_value() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir 'my job'").ok();
    for name in ["env.sh", "env.sh x", "my job/env.sh"] {
        sandbox.write(name, r#"set -u; export A="${A-}$#($*)"; set -- changed"#);
    }
    let sources = r#"--source 'env.sh --abi=1 "a b" $(id)' --source 'env.sh x' --source env.sh"#;
    let ran = sandbox.run(&format!("launch --devices 1 {sources} -- printenv A")).ok();
    assert_eq!(ran.out, "[rank 0] 3(--abi=1 a b $(id))0()0()\n");
    sandbox.write("my job/job.toml", "source = ['env.sh /a/b/']");
    let ran = sandbox.run("launch --job 'my job/job.toml' --devices 1 -- printenv A").ok();
    assert_eq!(ran.out, "[rank 0] 1(/a/b/)\n");
    sandbox
        .run(r#"launch --devices 1 --source 'env.sh "x'"#)
        .exits(125)
        .says("a quote that is not closed");
}

proptest! {
    #![proptest_config(seeded(6))]

    #[test]
    fn any_name_and_value_arrive_unchanged_and_in_no_command_line(
        variables in prop::collection::btree_map(
            "v[^=\\x00]{0,12}",
            prop::collection::vec(1..=255u8, 0..200),
            1..24,
        ),
        has_script: bool,
    ) {
        const LIST_COMMANDS: &str = "cat /proc/[0-9]*/cmdline >>commands 2>/dev/null; true";
        let sandbox = with_logins(Sandbox::new(), "");
        let marker = format!("marker-{}", fastrand::u64(..));
        sandbox.write("env.sh", LIST_COMMANDS);
        sandbox.write("rank.sh", format!("cp /proc/$$/environ got; {LIST_COMMANDS}"));
        let source = if has_script { "--source env.sh" } else { "" };
        let mut command = sandbox.command(&format!("{ONE} {source} -- sh rank.sh"));
        let mut expected = Vec::new();
        for (name, value) in &variables {
            let value = [marker.as_bytes(), value].concat();
            command.env(name, OsStr::from_bytes(&value));
            expected.push([name.as_bytes(), b"=", &value].concat());
        }
        sandbox.ran("launch", output(&mut command)).ok();
        let got = std::fs::read(sandbox.path("got")).unwrap();
        for variable in expected {
            prop_assert!(got.split(|byte| *byte == 0).any(|own| own == variable), "{variable:?}");
        }
        sandbox.write("marker", &marker);
        sandbox.shell("grep -rl -f marker commands ../calls ../state logs").exits(1);
    }
}

#[test]
fn a_spare_that_joins_after_resume_gets_the_environment_of_the_launch() {
    let sandbox = with_logins(installed(Sandbox::new().with_npus(0..1)), "");
    let rank = "echo $RATE >>seen; [ $RANKTABLE_RESTART_COUNT = 2 ] && exit 0
        until [ -e go ]; do sleep 0.05; done; echo 'Device[0] lost heartbeat.'; exit 1";
    sandbox.write("rank.sh", rank);
    let flags = "--spares 10.0.0.2 --max-restarts 2 --allow device-free,port-free --job-id j";
    sandbox.shell(&format!("RATE=old ranktable {ONE} --detach {flags} -- sh rank.sh")).ok();
    signal(coordinator(&sandbox), libc::SIGTERM);
    eventually("the coordinator's end", || sandbox.last_job()["state"] == "lost");
    sandbox.shell("RATE=new ranktable resume j").ok();
    sandbox.write("go", "");
    sandbox.run("wait j").ok();
    sandbox.run("status j").ok().says("10.0.0.2 replaced 10.0.0.1");
    assert_eq!(sandbox.read("seen"), "old\nold\nold\n");
}
