#!/usr/bin/env bash
# PyTorch's store outlives rank 0, and separate launchers need neither an index nor equal shares.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"
export PATH=$TOOLS/frameworks/bin:$PATH
cp "$REPOSITORY/tests/engines/late_rank.py" .
start_hosts 2

# expect_output FILE LINE...
expect_output() {
    [[ $(grep kept "$1" | sort) == "$(printf '%s\n' "${@:2}")" ]] || fail "$1 has: $(cat "$1")"
}

ranktable torchrun --hosts '10.77.0.[1-2]' --ssh-command "ssh -F $PWD/ssh_config" --master-port 6001 late_rank.py \
    >hosts.out 2>hosts.err || fail "$(cat hosts.err)"
expect_output hosts.out '0 2 0 1 kept' '1 2 1 1 kept'
expect_lines 0 'warning\|waiting' hosts.err

# The node that has the endpoint comes second, and is node 0 all the same.
c10d=(ranktable torchrun --nnodes 2 --rdzv-backend c10d --rdzv-endpoint 10.77.0.2:6002)
ip netns exec h1 "${c10d[@]}" --nproc-per-node 2 late_rank.py >h1.out &
ip netns exec h2 "${c10d[@]}" --nproc-per-node 1 late_rank.py >h2.out
wait $!
expect_output h1.out '1 3 1 2 kept' '2 3 1 2 kept'
expect_output h2.out '0 3 0 1 kept'

static=(ranktable torchrun --nnodes 2 --master-port 6003)
"${static[@]}" --node-rank 1 --detach --job-id first "$JOBS/allreduce_torch.py"
"${static[@]}" --node-rank 0 "$JOBS/allreduce_torch.py" >sum.out
ranktable wait first
expect_lines 1 '^rank=0 size=2 sum=3$' sum.out

"${static[@]}" --node-rank 1 late_rank.py 2>twice.1 &
if "${static[@]}" --nnodes 3 --node-rank 0 late_rank.py 2>twice.2 || wait $!; then fail "--nnodes may differ"; fi
expect_lines 2 'pass the same --nnodes' twice.1 twice.2

msrun=(ranktable msrun --worker_num 3 --master_addr 10.77.0.1 --join True)
ip netns exec h2 "${msrun[@]}" --local_worker_num 2 --log_dir two "$JOBS/allreduce_mindspore.py" >h2.out &
ip netns exec h1 "${msrun[@]}" --local_worker_num 1 --log_dir one "$JOBS/allreduce_mindspore.py" >h1.out
wait $!
expect_lines 3 '^rank=. size=3 sum=6$' h1.out h2.out
echo "the launchers met"
