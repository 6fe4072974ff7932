//! What torchrun's agent does for its ranks, and msrun's unequal nodes. `engines` runs the store
//! with the real PyTorch.

use serde_json::Value;

use crate::support::Sandbox;

/// A Python environment whose Python is a shell script.
fn add_environment(sandbox: &Sandbox, folder: &str, python: &str) {
    sandbox.shell(&format!("mkdir -p {folder}")).ok();
    sandbox.write(&format!("{folder}/torchrun"), "#!/bin/sh\n");
    sandbox.write(&format!("{folder}/python3"), format!("#!/bin/sh\n{python}\n"));
    sandbox.chmod(&format!("{folder}/python3"), 0o755);
}

fn workers(sandbox: &Sandbox, flags: &str) -> Vec<Value> {
    let plan = sandbox.run(&format!("msrun --dry-run --format json {flags} x.py")).ok().json();
    let processes = plan["processes"].as_array().unwrap().iter();
    processes.filter(|process| !process["rank"].is_null()).map(|own| own["env"].clone()).collect()
}

#[test]
fn the_stores_helper_lives_as_long_as_the_ranks_and_starts_again_with_them() {
    let sandbox = Sandbox::new();
    let helper = "trap '' TERM; echo $TORCH_DEVICE_BACKEND_AUTOLOAD >>helpers; exec sleep 600";
    add_environment(&sandbox, "../bin", helper);
    let rank = "until [ $(cat helpers | wc -l) -gt $TORCHELASTIC_RESTART_COUNT ]; do sleep 0.02; done; \
                echo $TORCHELASTIC_USE_AGENT_STORE; [ $TORCHELASTIC_RESTART_COUNT = 1 ]";
    sandbox.write("rank.sh", rank);
    sandbox.write("helpers", "");
    let ran = sandbox.run("torchrun --max-restarts 1 --grace 600 --no-python sh rank.sh").ok();
    assert_eq!(ran.sorted_lines(), ["True", "True"]);
    assert!(!ran.err.contains("warning") && !ran.err.contains("waiting"), "{}", ran.err);
    assert_eq!(sandbox.read("helpers"), "0\n0\n");
    assert_eq!(sandbox.survivors(), [""; 0]);
}

#[test]
fn a_helper_that_cannot_import_torch_fails_no_job() {
    let sandbox = Sandbox::new();
    add_environment(&sandbox, "../bin", "exit 3");
    // The events have the rank's command too. With the brackets, the pattern does not match itself.
    let rank = "sh -c 'until grep -q [w]arning events; do sleep 0.02; done'";
    let line = format!("torchrun --events events --no-python {rank}");
    sandbox.run(&line).ok().says("python3 cannot import torch");
    let node = "torchrun --nnodes 2 --no-python";
    let rank = "printenv RANK TORCHELASTIC_USE_AGENT_STORE";
    let ran = sandbox
        .run(&format!("{node} --node-rank 1 {rank}"))
        .ok()
        .says("cannot connect to each other");
    assert_eq!(ran.out, "1\nFalse\n");
    sandbox.run(&format!("{node} {rank}")).exits(125).says("pass --node-rank");
}

#[test]
fn a_launcher_that_waits_in_vain_names_the_missing_nodes() {
    let sandbox = Sandbox::new();
    let claim = r#"{"host_name":"h0","run_id":"none","nodes":3,"ranks":8,"index":0,"is_index_fixed":true,"has_endpoint":true}"#;
    let helper = format!("echo '@ranktable {{\"Claim\":{claim}}}'; read line");
    add_environment(&sandbox, "../bin", &helper);
    let ran = sandbox.run("torchrun --nnodes 3 --node-rank 1 --wait 3 x.py").exits(125);
    ran.says("only 1 of 3 servers connected").says("servers 1-2 did not connect");
    sandbox.wait_for_no_survivors();
}

#[test]
fn what_record_saves_is_in_the_report_and_never_that_of_an_earlier_job() {
    let sandbox = Sandbox::new();
    let traceback = r#"Traceback (most recent call last):\n  File \"t.py\", line 1, in main\nValueError: bad shard\n"#;
    let saved = format!(
        r#"{{"message": {{"message": "ValueError: bad shard", "extraInfo": {{"py_callstack": "{traceback}"}}}}}}"#
    );
    sandbox.write("saved.json", saved);
    let run = |rank: &str| sandbox.run(&format!("torchrun --log-dir l --no-python sh -c '{rank}'"));
    run("cp saved.json $TORCHELASTIC_ERROR_FILE; exit 1").exits(1).says("| ValueError: bad shard");
    sandbox.run("diagnose l").exits(1).says("ValueError: bad shard");
    assert!(!run("exit 1").exits(1).err.contains("bad shard"));
    run("cp saved.json $TORCHELASTIC_ERROR_FILE; echo ValueError: bad shard; exit 1").exits(1);
    assert_eq!(sandbox.read("l/train_0.log"), "ValueError: bad shard\n");
}

#[test]
fn a_binary_in_an_environment_that_is_not_activated_uses_that_environments_python() {
    let sandbox = Sandbox::new();
    add_environment(&sandbox, "../bin", "echo on the path");
    add_environment(&sandbox, "venv", "echo beside the binary");
    sandbox.shell("ln -s \"$(command -v ranktable)\" venv/").ok();
    assert_eq!(sandbox.shell("venv/ranktable torchrun x.py").ok().out, "beside the binary\n");
    let activated_later = "PATH=$PATH:$PWD/venv venv/ranktable torchrun x.py";
    assert_eq!(sandbox.shell(activated_later).ok().out, "on the path\n");
}

#[test]
fn msrun_takes_unequal_shares_and_no_node_rank() {
    let sandbox = Sandbox::new();
    let unnumbered = workers(&sandbox, "--worker_num 12");
    assert_eq!(unnumbered.len(), 8);
    assert_eq!(unnumbered[7]["MS_WORKER_NUM"], "12");
    assert_eq!(unnumbered[7]["DEVICE_ID"], "7");
    assert!(unnumbered[7]["MS_NODE_ID"].is_null() && unnumbered[7]["RANK_ID"].is_null());
    let last = workers(&sandbox, "--worker_num 12 --local_worker_num 4 --node_rank 2");
    assert_eq!(last[0]["MS_NODE_ID"], "8");
    assert_eq!(last[0]["RANK_SIZE"], "12");
}

#[test]
fn msrun_makes_a_private_log_folder_and_tells_of_lost_recovery() {
    let sandbox = Sandbox::new().set("MS_ENABLE_TFT", "{RSC:1}");
    sandbox.shell("ln -s /bin/true ../bin/python; mkdir -m 755 old").ok();
    let line = "msrun --worker_num 1 --local_worker_num 1 --join True --log_dir";
    sandbox.run(&format!("{line} new x.py")).ok().says("taskd");
    sandbox.run(&format!("{line} old x.py")).ok();
    assert_eq!([sandbox.mode("new"), sandbox.mode("old")], [0o700, 0o755]);
}

#[test]
fn a_module_runs_in_the_first_python_and_passes_the_local_rank_as_its_pytorch_does() {
    let sandbox = Sandbox::new();
    add_environment(&sandbox, "base", "echo torch 2.1.0");
    let line = "PATH=$PWD/venv:$PWD/base:$PATH ranktable torch.distributed.launch --dry-run \
                --format json x.py";
    for (version, word) in [("1.11.0", "--local_rank=0"), ("2.0.1+cpu", "--local-rank=0")] {
        add_environment(&sandbox, "venv", &format!("echo torch {version}"));
        sandbox.shell("rm venv/torchrun").ok();
        let argv = &sandbox.shell(line).ok().json()["processes"][0]["argv"];
        assert!(argv[0].as_str().unwrap().ends_with("/venv/python3"), "{argv}");
        assert_eq!(argv[3], word);
    }
}
