//! `ranktable torchrun`, its two modules, and `ranktable msrun`. `engines` holds them to the real
//! tools.

use std::time::Duration;

use serde_json::{Value, json};

use crate::ssh::with_ssh;
use crate::support::{Sandbox, rows, shared, snapshot};

fn first_rank(sandbox: &Sandbox, line: &str) -> Value {
    let (command, rest) = line.split_once(' ').unwrap();
    let plan = sandbox.run(&format!("{command} --dry-run --format json {rest}")).ok().json();
    let mut processes = plan["processes"].as_array().unwrap().iter();
    processes.find(|process| !process["rank"].is_null()).unwrap().clone()
}

#[test]
fn all_that_follows_the_script_is_the_scripts() {
    let sandbox = Sandbox::with_example().set("PYTHON_EXEC", "py").set("RANK_TABLE_FILE", "gone");
    sandbox.write("ranktable.toml", "not read");
    let words = "--detach --help @RANK_ID@ -m -- '$HOME'";
    let rank = first_rank(&sandbox, &format!("torchrun --nproc 2 -m train {words}"));
    let passed = ["--detach", "--help", "@RANK_ID@", "-m", "--", "$HOME"];
    assert_eq!(rank["argv"], json!([&["py", "-u", "-m", "train"][..], &passed].concat()));
    assert_eq!((&rank["env"]["WORLD_SIZE"], &rank["unset"]), (&json!("2"), &json!([])));
    let worker = first_rank(&sandbox, &format!("msrun train.py {words}"));
    assert_eq!(worker["argv"], json!([&["python", "train.py"][..], &passed].concat()));
}

#[test]
fn only_the_launch_module_passes_the_local_rank_as_an_argument() {
    let sandbox = Sandbox::new().set("PYTHON_EXEC", "py");
    sandbox.write("job.toml", "grace = 5");
    for (line, argv) in [
        ("torch.distributed.launch x.py a", "py -u x.py --local-rank=0 a"),
        ("torch.distributed.launch --nproc 2 -m x -- a", "py -u -m x --local-rank=0 a"),
        ("torch.distributed.launch x.py --use_env", "py -u x.py --local-rank=0 --use_env"),
        ("torch.distributed.launch --job job.toml --use_env x.py a", "py -u x.py a"),
        ("torch.distributed.launch --use-env --no_python sh x", "sh x"),
        ("torch.distributed.run --job job.toml x.py a", "py -u x.py a"),
        ("torchrun --use_env x.py a", "py -u x.py a"),
    ] {
        let words: Vec<&str> = argv.split(' ').collect();
        assert_eq!(first_rank(&sandbox, line)["argv"], json!(words), "{line}");
    }
    sandbox.run("torch.distributed.launch --no_python true").exits(125).says("add --use-env");
}

#[test]
fn python_before_a_module_is_refused_with_the_line_to_write() {
    let sandbox = Sandbox::new();
    for typed in ["-m", "python -m", "/opt/bin/python3.9 -u -m"] {
        for module in ["torch.distributed.launch", "torch.distributed.run"] {
            let ran = sandbox.run(&format!("{typed} {module} --nproc_per_node 2 x.py")).exits(125);
            ran.says(&format!("`ranktable {module}`"));
        }
    }
    sandbox.run("torchrun --wrong -m torch.distributed.run").exits(125).says("--wrong");
}

#[test]
#[ignore = "needs root, ../shared/reference, and PyTorch and MindSpore from .ci/install"]
fn public_launcher_lines_are_taken_unless_the_original_refuses_them() {
    let sandbox = Sandbox::new();
    sandbox.write("train.py", "");
    let tools = std::env::var("TOOLS").unwrap();
    // The lines name made-up addresses, so they run where there is no route out.
    let isolated = "unshare --net sh -c 'ip link set lo up && exec \"$@\"' sh timeout 100";
    let mut all = 0;
    let mut taken = 0;
    for row in rows(&shared("reference/launcher-lines.tsv")) {
        let launcher = &row[0];
        let count: u32 = row[1].parse().unwrap();
        let arguments = &row[2];
        let command = launcher.trim_start_matches("python -m ");
        let ours = sandbox.shell(&format!("{isolated} ranktable {command} --dry-run {arguments}"));
        all += count;
        if ours.status == 0 {
            taken += count;
            continue;
        }
        let line = format!("{isolated} {tools}/frameworks/bin/{launcher} {arguments}");
        let theirs = sandbox.slow_shell(&line, Duration::from_secs(120));
        let is_refused =
            ["ValueError", "error: argument"].iter().any(|text| theirs.err.contains(text));
        assert!(theirs.status != 0 && is_refused, "{}{}", ours.transcript(), theirs.transcript());
        println!("{}{}", ours.transcript(), theirs.err.lines().last().unwrap());
    }
    println!("{taken} of {all} lines are taken");
    assert!(taken * 100 >= all * 97, "{taken} of {all}");
}

#[test]
fn the_python_is_the_one_that_torchrun_is_installed_in() {
    let sandbox = Sandbox::new();
    sandbox.write("../bin/python3", "");
    for (first_line, python) in [
        ("#!/opt/env/bin/python3.9 -E", "/opt/env/bin/python3.9"),
        ("#!/usr/bin/env python3", "/sandbox/bin/python3"),
        ("#!/bin/sh", "/sandbox/bin/python3"),
    ] {
        sandbox.write("../bin/torchrun", format!("{first_line}\n"));
        assert_eq!(first_rank(&sandbox, "torchrun train.py")["argv"][0], python);
    }
}

#[test]
fn the_shape_comes_from_flags_variables_or_the_scheduler() {
    let place = |sandbox: &Sandbox, flags: &str| {
        let env = &first_rank(sandbox, &format!("torchrun {flags} x.py"))["env"];
        let names = ["RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"];
        names.map(|name| env[name].as_str().unwrap()).join(" ")
    };
    let pod = Sandbox::new().with_npus(0..4).set("PET_NNODES", "2:2").set("PET_NODE_RANK", "1");
    let pod = pod.set("PET_NPROC_PER_NODE", "auto").set("PET_MASTER_ADDR", "127.0.0.9");
    assert_eq!(place(&pod, ""), "4 8 127.0.0.9 29500");
    assert_eq!(place(&pod, "--node_rank=0 --nproc_per_node 2 --master_port 7"), "0 4 127.0.0.9 7");
    pod.run("launch --nproc_per_node 2 --dry-run -- true").ok().says("`ranktable torchrun` reads");
    let slurm = Sandbox::new().set("SLURM_NODEID", "2");
    let flags = "--nnodes 3 --rdzv_backend c10d --rdzv_endpoint [::1]:400";
    assert_eq!(place(&slurm, flags), "2 3 ::1 400");
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    snapshot!(Sandbox::new().transcript(&[
        "torchrun --nnodes 2 --master-addr 127.0.0.1 x.py",
        "torchrun --nnodes 1:4 x.py",
        "torchrun --nnodes 2 --node-rank 0 --max-restarts 1 x.py",
        "torchrun --nnodes 2 --standalone x.py",
        "torchrun --rdzv-backend etcd x.py",
        "torchrun --numa-binding node x.py",
        "torchrun --nnodes 3 --hosts a,b x.py",
        "torchrun --monitor-interval 5 --nproc-per-node npu x.py",
        "msrun --worker_num 4 x.py",
        "msrun --sim_level 1 x.py",
        "msrun --bind_core '{}' x.py",
    ]));
}

#[test]
fn output_has_no_prefix_unless_asked() {
    let sandbox = Sandbox::new();
    let shown = |flags: &str| {
        let line = format!("torchrun --nproc-per-node 2 --no-python {flags} printenv RANK");
        sandbox.run(&line).ok().sorted_lines().join(" ")
    };
    assert_eq!(shown(""), "0 1");
    assert_eq!(shown("--tee 3 --role t"), "[t0]:0 [t1]:1");
    assert_eq!(shown("--redirects 3"), "");
    assert_eq!(shown("-r 0:3"), "1");
    assert_eq!(shown("--local-ranks-filter 1 -t 1 --log-line-prefix-template '${rank}>'"), "1>1");
    assert_eq!(shown("--log-line-prefix-template '${rank}>'"), "0 1");
}

#[test]
fn msrun_returns_at_once_unless_joined_and_names_its_logs_as_the_original_does() {
    let sandbox = Sandbox::new();
    sandbox.shell("ln -s /bin/sh ../bin/python").ok();
    sandbox.write(
        "x.py",
        "echo $MS_ROLE $RANK_ID $MS_TOPO_TIMEOUT; until [ -e go ]; do sleep 0.02; done",
    );
    let two = "msrun --worker_num 2 --local_worker_num 2";
    sandbox.run(&format!("{two} --cluster_time_out -1 x.py")).ok().says("detached");
    sandbox.write("go", "");
    sandbox.run("wait").ok();
    assert_eq!(
        sandbox.read("worker_1.log") + &sandbox.read("scheduler.log"),
        "MS_WORKER 1 -1\nMS_SCHED 0 -1\n"
    );
    let joined =
        sandbox.run(&format!("{two} --join=True --log_dir d --worker_log_name w x.py")).ok();
    assert_eq!(joined.sorted_lines(), ["MS_WORKER 0 600", "MS_WORKER 1 600"]);
    assert_eq!(sandbox.list("d"), ["scheduler.log", "w_0.log", "w_1.log"]);
}

#[test]
fn with_hosts_a_script_that_was_written_for_localhost_runs_on_all() {
    let sandbox = with_ssh(Sandbox::new());
    let flags = "--nproc_per_node 1 --nnodes 2 --node_rank 0 --master_addr localhost --no-python";
    let script = "sh -c 'echo $RANK $MASTER_ADDR'";
    let ran = sandbox.run(&format!("torchrun --hosts '10.0.0.[1-2]' {flags} {script}")).ok();
    assert_eq!(ran.says("cannot reach localhost").sorted_lines(), ["0 10.0.0.1", "1 10.0.0.1"]);
}
