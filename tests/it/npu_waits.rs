//! Which rank `stacks` names on an NPU, with a made-up library and made-up status files.
//! `engines` has the real torch_npu.

use serde_json::{Value, json};

use crate::support::{Sandbox, eventually};

/// Begins each script. The status file is named and filled as torch_npu does it.
const PRELUDE: &str = r#"
import json, os, time
rank = int(os.environ["RANK_ID"])
def write_status(operations, pid=os.getpid()):
    keys = ["pg_id", "op_type", "seq", "status"]
    with open(f"torch_hccl_status-{rank}_node_a_0_4_{pid}_17.log", "w") as file:
        json.dump({"last_comm_op": [dict(zip(keys, own)) for own in operations]}, file)
def ready():
    open(f"ready.{rank}", "w").close()
"#;

/// Any number but 0 turns the files on.
fn with_script(script: &str) -> Sandbox {
    let sandbox = Sandbox::new()
        .set("TORCH_HCCL_STATUS_SAVE_ENABLE", "2")
        .set("TORCH_HCCL_STATUS_SAVE_PATH", ".");
    sandbox.write("rank.py", format!("{PRELUDE}{script}"));
    sandbox
}

/// Runs four ranks until `stacks` names these suspects, and for this reason.
fn expect_suspects(sandbox: &Sandbox, suspects: &Value, reason: &str) {
    sandbox.run("launch --devices 4 --detach --timeout 60 -- python3 rank.py").ok();
    for rank in 0..4 {
        sandbox.wait_for(&format!("ready.{rank}"));
    }
    eventually("the right suspects", || {
        let stacks = sandbox.run("stacks --format json").ok().json();
        stacks["suspects"] == *suspects && stacks["reason"].as_str().unwrap().contains(reason)
    });
    sandbox.run("stop").ok();
}

#[test]
#[cfg(feature = "stacks")]
fn a_rank_waits_if_it_is_blocked_in_a_device_library_whatever_its_line() {
    let library = "#include <unistd.h>
        void block(void) { for (;;) pause(); }
        void system_wait(void);
        void block_in_system(void) { system_wait(); }
        void ask_often(void) { for (;;) usleep(200); }
        void leave_addresses(void) {
            void *volatile words[8192];
            for (int i = 0; i < 8192; i++) words[i] = (char *)block + 9;
        }";
    let sandbox = with_script(
        "import ctypes
device = ctypes.CDLL('./libascendcl.so')
def load(depth):
    # Each call through `map` goes deeper into the part of the stack that has old addresses.
    return list(map(load, [depth - 1])) if depth else time.sleep(60) or total.item()
device.leave_addresses()
ready()
[device.block, lambda: load(8), device.ask_often, device.block_in_system][rank]()",
    );
    sandbox.write("device.c", library);
    // A system library that is not optimised cannot be unwound without the frame pointer.
    sandbox.write("system.c", "#include <unistd.h>\nvoid system_wait(void) { for (;;) pause(); }");
    sandbox.shell("cc -shared -fPIC system.c -o libc-wait.so").ok();
    sandbox.shell("cc -shared -fPIC device.c ./libc-wait.so -o libascendcl.so").ok();
    expect_suspects(&sandbox, &json!([1]), "the other ranks wait");
}

#[test]
#[cfg(feature = "stacks")]
fn a_rank_in_torch_npus_own_distributed_code_waits() {
    let sandbox = with_script(
        "from torch_npu.distributed import pipeline
ready()
time.sleep(60) if rank == 3 else pipeline.exchange()",
    );
    sandbox.shell("mkdir -p torch_npu/distributed").ok();
    sandbox
        .write("torch_npu/distributed/pipeline.py", "import time\ndef exchange(): time.sleep(60)");
    expect_suspects(&sandbox, &json!([3]), "the other ranks wait");
}

#[test]
#[cfg(feature = "stacks")]
fn status_files_do_not_outrank_the_stacks() {
    let sandbox = with_script(
        "def step():
    time.sleep(60) or loss.item()
write_status([['stages', 'ALLREDUCE', [31, 62, 60, 31][rank], 'end']])
ready()
time.sleep(60) if rank == 1 else step()",
    );
    expect_suspects(&sandbox, &json!([1]), "the other ranks wait");
}

#[test]
fn status_files_blame_no_stage_for_its_count_of_sends_or_for_waiting_on_one() {
    // Ranks 0 and 1 are one pipeline's stages. Rank 0 is behind only because it waits for rank 1.
    let sandbox = with_script(
        "stages = [f'stages{rank // 2}', 'UNKNOWN', [31, 60, 32, 64][rank], 'end' if rank else 'start']
replicas = [f'replicas{rank % 2}', 'ALLREDUCE', 7 + rank // 2, 'start' if rank > 1 else 'end']
write_status([stages, replicas])
ready()
time.sleep(60)",
    );
    expect_suspects(&sandbox, &json!([1]), "status files");
}

#[test]
fn the_status_file_of_another_process_is_not_progress() {
    let sandbox = with_script(
        "print('started', flush=True)
for number in range(600):
    write_status([['all', 'ALLREDUCE', number, 'end']], pid=1)
    time.sleep(0.1)",
    );
    sandbox.run("launch --devices 1 --hang-timeout 1 -- python3 rank.py").exits(124);
}
