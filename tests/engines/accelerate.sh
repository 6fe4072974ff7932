#!/usr/bin/env bash
# A job trains through `accelerate launch` on two hosts, with a real sshd on each, and loses a worker.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"
start_hosts 2
fake_npus 1
fake_npus 2

has_restarted() { [[ $(ranktable status fit --format json | jq '.jobs[-1].restarts') == 1 ]]; }
is_training() { ranktable logs fit | grep 'step 3$' >/dev/null; }
is_rank_2_suspect() {
    ranktable stacks fit --format json >stacks.json
    jq -e '.suspects == [2] and ([.groups[].ranks[]] | sort) == [0, 1, 2, 3]
        and (.groups[0] | .frames[0].function == "read_shard" and .members[0].device == 0)' stacks.json
}

ranktable launch --hosts '10.77.0.[1-2]' --ssh-command "ssh -F $PWD/ssh_config" --detach --job-id fit \
    --max-restarts 1 --events events.jsonl --profile wrapper -- \
    "$TOOLS/frameworks/bin/accelerate" launch --multi_gpu --num_machines @NNODES@ --machine_rank @NODE_RANK@ \
    --num_processes @WORLD_SIZE@ --main_process_ip @MASTER_ADDR@ --main_process_port @MASTER_PORT@ \
    "$JOBS/train_accelerate.py"
await 240 is_training

touch stall.2
await 60 is_rank_2_suspect
ranktable stacks fit
rm stall.2

kill -KILL "$(cat pid.3)"
await 120 has_restarted
jq -c 'select(.kind == "diagnosed").diagnosis | [.kind, .ranks, .servers, .culprits[0].device]' events.jsonl >blamed.out
expect_lines 1 '^\["killed",\[3\],\["10.77.0.2"\],1\]$' blamed.out

touch 'done'
ranktable wait fit
ranktable logs fit >last.out
expect_lines 4 'rank . of 4 starts from step [1-9]' last.out
expect_lines 4 'rank . learned 3.00' last.out
echo "accelerate trained on after a killed worker"
