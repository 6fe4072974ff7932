#!/usr/bin/env bash
# Through real sshd, a detached PyTorch job hangs, and then rank 0's host is powered off. It finishes on the spare.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"
start_hosts 3
for n in 1 2 3; do fake_npus "$n"; done
ssh=(--ssh-command "ssh -F $PWD/ssh_config")
has_step() { (($(cat step) >= $1)); }
names_rank_3() { ranktable stacks | grep -q '^suspect rank 3 in stuck_in_data_loader '; }

ranktable gen --ssh "${ssh[@]}" --hosts '10.77.0.[1-2]'
ranktable launch --ssh "${ssh[@]}" --detach --profile torch --spares 10.77.0.3 --max-restarts 2 --hang-timeout 15 \
    --lost-after 10 --grace 2 --job-id spared --events events.jsonl -- "$PYTHON" \
    "$REPOSITORY/../shared/jobs/hang_torch.py" --kind loader --rank 3 --once --steps 60 --step-file step
await 120 has_step 3
await 10 names_rank_3
await 120 has_step 10

ip link set port1 down
ip netns pids h1 | xargs kill -KILL
timeout 200 ranktable wait spared || fail "$(cat events.jsonl)"
has_step 60
ranktable status spared >status.out
expect_lines 1 '10.77.0.3 replaced 10.77.0.1 as server 0' status.out
ranktable validate "$(jq -r 'select(.kind == "replaced").table' events.jsonl)"
ranktable logs --rank 0 >rank0.out
expect_lines 1 'starts at step [1-5][0-9]' rank0.out
echo "the job finished on the spare"
