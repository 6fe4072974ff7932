//! Front ends that start their own workers, with shell scripts in their place. `engines` has the
//! real accelerate.

use serde_json::{Value, json};

use crate::profiles::{cluster, processes, values};
use crate::ssh::with_ssh;
use crate::support::{Sandbox, table};

/// Starts one worker on each device. `$1` is the step between the first ranks of two servers.
const WRAPPER: &str = "for local in $(seq 0 $((${NPROC_PER_NODE:-3} - 1))); do
        RANK=$((${NODE_RANK:-0} * $1 + local)) LOCAL_RANK=$local sh worker.sh &
    done
    wait";

/// Each worker has a child, as a data loader would be. The worker at `$STUCK` stops itself.
const WORKER: &str = "sleep 100 &
    [ ${NODE_RANK:-0}.$LOCAL_RANK = $STUCK ] && kill -STOP $$
    wait";

fn with_wrapper(sandbox: Sandbox) -> Sandbox {
    sandbox.write("wrapper.sh", WRAPPER);
    sandbox.write("worker.sh", WORKER);
    sandbox
}

fn unequal_servers() -> Sandbox {
    Sandbox::with_table(&table(&[("10.0.0.1", &[(4, 1), (6, 2), (7, 3)]), ("10.0.0.2", &[(0, 0)])]))
}

/// The kind of the last job's fault, and the rank, server and device of its first culprit.
fn blame(sandbox: &Sandbox) -> Value {
    let found = sandbox.run("diagnose --format json").exits(1).json();
    let culprit = &found["culprits"][0];
    json!([found["kind"], culprit["rank"], culprit["server"], culprit["device"]])
}

#[test]
fn a_wrapper_gets_its_servers_share_and_node_0_has_the_meeting_point() {
    let sandbox = unequal_servers();
    let line = "--profile wrapper --server-index 0 -- x @NNODES@ @NODE_RANK@ @NPROC_PER_NODE@ \
                @MASTER_ADDR@ @MASTER_PORT@ @WORLD_SIZE@";
    let [process] = &processes(&sandbox, line)[..] else { panic!("not one process") };
    assert_eq!(process["argv"], json!(["x", "2", "1", "3", "10.0.0.2", "29500", "4"]));
    assert_eq!(process["env"]["ASCEND_RT_VISIBLE_DEVICES"], "4,6,7");
    assert_eq!(process["env"]["WORLD_SIZE"], Value::Null);
    assert_eq!(values(&sandbox, "--profile wrapper --server-index 1", "FORCE_TORCHRUN"), "1");
}

#[test]
fn a_wrapper_sees_only_its_devices_and_no_variable_of_another_job() {
    let mut sandbox = Sandbox::new().with_npus(0..4);
    for name in ["RANK", "LOCAL_RANK", "WORLD_SIZE", "RDZV_ID", "PET_RDZV_ENDPOINT", "NNODES"] {
        sandbox = sandbox.set(name, "7");
    }
    let script = "echo $ASCEND_RT_VISIBLE_DEVICES $NNODES $NPROC_PER_NODE \
                  $RANK$LOCAL_RANK$WORLD_SIZE$RDZV_ID$PET_RDZV_ENDPOINT";
    let ran =
        sandbox.run(&format!("launch --profile wrapper --device-ids 1,3 -- sh -c '{script}'"));
    assert_eq!(ran.ok().sorted_lines(), ["[rank 0] 1,3 1 2"]);
    sandbox
        .run("env --profile wrapper --devices 4 --devices-per-process 2")
        .exits(2)
        .says("remove --devices-per-process");
}

#[test]
fn a_wrappers_meeting_port_must_be_free() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let line = format!("launch --profile wrapper --devices 2 --master-port {port} -- true");
    Sandbox::new().run(&line).exits(125).says("[port-free]");
}

#[test]
fn accelerate_on_unequal_servers_is_warned_of() {
    let sandbox = unequal_servers();
    sandbox.shell("ln -s /bin/true accelerate").ok();
    let line = "launch --profile wrapper --server-index 0 -- ./accelerate launch --num_processes";
    sandbox.run(&format!("{line} @WORLD_SIZE@")).ok().says("$((NNODES * NPROC_PER_NODE))");
}

#[test]
fn a_launcher_is_refused_only_where_each_rank_would_start_ranks() {
    let sandbox = Sandbox::new().with_npus(0..2);
    let names = "torchrun python3 accelerate deepspeed msrun swift llamafactory-cli";
    sandbox.shell(&format!("for name in {names}; do ln -s /bin/true ../bin/$name; done")).ok();
    for line in [
        "-- torchrun --nproc_per_node 2 train.py",
        "-- /opt/bin/torchrun train.py",
        "-- env -u A B=1 python3 -u -m torch.distributed.launch train.py",
        "-- python3 -W ignore -mtorch.distributed.run train.py",
        "-- sh -c 'A=1 exec deepspeed train.py'",
        "-- accelerate launch train.py",
        "-- msrun train.py",
        "-- ranktable launch -- true",
        "-- env NPROC_PER_NODE=2 swift sft",
        "-e NNODES=1 -- swift rlhf",
        "-- llamafactory-cli train a.yaml",
        "--profile none -e FORCE_TORCHRUN=1 -- llamafactory-cli train a.yaml",
    ] {
        let ran = sandbox.run(&format!("launch --devices 2 {line}"));
        ran.exits(125).says("[nested-launcher]").says("--profile wrapper");
    }
    for line in [
        "--devices 1 -- torchrun train.py",
        "--profile wrapper --allow port-free -- torchrun train.py",
        "--allow nested-launcher -- torchrun train.py",
        "-- python3 train.py -m torch.distributed.run",
        "-- accelerate env",
        "-- accelerate launch --num_processes=1 train.py",
        "-- swift sft",
        "-e NNODES=1 -- swift export",
        "-e NNODES=1 -- env -u NNODES swift sft",
        "--profile none -- llamafactory-cli train a.yaml",
        "-- llamafactory-cli version",
        "-- ranktable --version",
    ] {
        let devices = if line.starts_with("--devices") { "" } else { "--devices 2" };
        sandbox.run(&format!("launch {devices} {line}")).ok();
    }
}

#[test]
fn a_hang_names_the_worker_under_any_profile() {
    for profile in ["wrapper", "none --devices-per-process all", "torch --devices-per-process all"]
    {
        let sandbox = with_wrapper(Sandbox::new().with_npus(0..8));
        let flags = "--device-ids 2,5,6 -e STUCK=0.1 --hang-timeout 1 --events e.jsonl";
        let ran = sandbox.run(&format!("launch --profile {profile} {flags} -- sh wrapper.sh 3"));
        ran.exits(124).says("suspect rank 1").says("device 5");
        let events = sandbox.events("e.jsonl");
        let stalled = events.iter().find(|event| event["kind"] == "stalled").unwrap();
        assert_eq!(stalled["stacks"]["groups"][1]["ranks"], json!([0, 2]), "{profile}");
        let blamed = blame(&sandbox);
        assert_eq!(json!([blamed[0], blamed[1], blamed[3]]), json!(["hang", 1, 5]), "{profile}");
    }
}

#[test]
fn workers_ranks_do_not_collide_across_servers() {
    // With a step of 0, each server's workers count from 0.
    for step in [2, 0] {
        let sandbox = with_wrapper(with_ssh(cluster()));
        let flags = "--ssh --profile wrapper --allow port-free -e STUCK=1.0 --hang-timeout 1";
        let ran = sandbox.run(&format!("launch {flags} -- sh wrapper.sh {step}"));
        ran.exits(124).says("suspect rank 2").says("ranks 0-1, 3");
        assert_eq!(blame(&sandbox), json!(["hang", 2, "10.0.0.2", 0]));
    }
}

#[test]
fn a_failure_is_blamed_on_the_worker_and_on_a_device_only_if_that_is_known() {
    let no_memory = "[rank2]: RuntimeError: NPU out of memory. Tried to allocate 2.00 GiB\n";
    let summary = |code| {
        format!(
            "Root Cause (first observed failure):\n  rank      : 2 (local_rank: 2)\n  \
             exitcode  : {code} (pid: 77)\n"
        )
    };
    let plain = "none --devices-per-process all";
    for (profile, log, expected) in [
        ("wrapper", no_memory.to_owned(), json!(["out-of-memory", 2, 6])),
        ("wrapper", summary(-9), json!(["killed", 2, 6])),
        ("wrapper", no_memory.replace("[rank2]: ", ""), json!(["out-of-memory", null, null])),
        (plain, no_memory.to_owned() + &summary(1), json!(["out-of-memory", 2, 6])),
        (plain, no_memory.to_owned(), json!(["out-of-memory", 2, null])),
        (plain, no_memory.replace("[rank2]: ", ""), json!(["out-of-memory", 0, null])),
    ] {
        let sandbox = Sandbox::new().with_npus(0..8);
        sandbox.write("said", &log);
        let line =
            format!("launch --profile {profile} --device-ids 2,5,6 -- sh -c 'cat said; exit 1'");
        sandbox.run(&line).exits(1);
        let blamed = blame(&sandbox);
        assert_eq!(json!([blamed[0], blamed[1], blamed[3]]), expected, "{profile}: {log}");
    }
}
