#!/usr/bin/env bash
# For a range of command lines, ranks get from us the variables and arguments that the real torchrun
# and msrun give them.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"
export PATH=$TOOLS/frameworks/bin:$PATH RANK_TABLE_FILE=inherited.json
cp "$REPOSITORY/tests/engines/report_rank.py" .
printf '#!/bin/sh\nexec python report_rank.py "$@"\n' >report.sh
chmod +x report.sh

# compare NODES TOOL ARGUMENT...: NODE in an argument is the node's index.
compare() {
    for side in theirs ours; do
        rm -rf "$side" && mkdir "$side"
        local launchers=() prefix=()
        if [[ $side == ours ]]; then
            prefix=(ranktable)
        elif [[ $2 == torch.* ]]; then
            prefix=(python3 -m)
        fi
        for ((node = 0; node < $1; node++)); do
            local line=("${@:2}")
            REPORTS=$side "${prefix[@]}" "${line[@]//NODE/$node}" >"$side.$node.out" 2>&1 &
            launchers+=($!)
        done
        for pid in "${launchers[@]}"; do wait "$pid" || fail "${*:2}: $(cat "$side".*.out)"; done
    done
    [[ -n $(ls theirs) ]] || fail "no rank reported for: ${*:2}"
    diff -r theirs ours || fail "they differ for: ${*:2}"
}

# shellcheck disable=SC2016
arguments=(--nnodes 9 -m @RANK_ID@ '${local_rank}' '$local_rank.$$ $HOME' -- '' 'a b')
compare 1 torchrun --master_port 6000 report_rank.py "${arguments[@]}"
compare 1 torchrun --nproc-per-node=auto --master-addr localhost --master-port 6001 --role r --rdzv-id x -m report_rank -- a
compare 1 torchrun --nproc_per_node 2 --max_restarts 2 --master_port 6002 --no_python ./report.sh --help
compare 2 torchrun --nnodes 2 --node_rank NODE --nproc_per_node 2 report_rank.py
compare 2 torchrun --nnodes 2:2 --node-rank NODE --rdzv-endpoint 127.0.0.1:6003 report_rank.py
PET_NNODES=2 PET_NPROC_PER_NODE=2 PET_MASTER_PORT=6004 OMP_NUM_THREADS=3 compare 2 torchrun --node-rank NODE report_rank.py
ANY_MEETING_POINT=1 compare 1 torchrun --standalone --nproc-per-node 2 report_rank.py
ANY_MEETING_POINT=1 compare 1 torchrun --rdzv-backend c10d --rdzv-endpoint localhost:0 --local-addr 127.0.0.1 report_rank.py
compare 1 torch.distributed.launch --nproc_per_node 2 --master_port 6006 report_rank.py "${arguments[@]}"
compare 1 torch.distributed.launch --use_env --master_port 6007 -m report_rank a

compare 1 msrun --worker_num 2 --local_worker_num 2 --join True report_rank.py "${arguments[@]}"
compare 1 msrun --worker_num=4 --local_worker_num=2 --node_rank=0 --master_addr=localhost --master_port=6005 \
    --cluster_time_out=7 --rank_table_file=t.json --join=True --log_dir=l --worker_log_name='{hostname}' python3 report_rank.py
[[ $(echo l/*_1.log*) == "l/$(hostname)_1.log l/$(hostname)_1.log."* ]] || fail "the logs have other names: $(ls l)"

ranktable torchrun --nproc_per_node 2 "$JOBS/allreduce_torch.py" >sum.out
ranktable msrun --worker_num 2 --local_worker_num 2 --join True "$JOBS/allreduce_mindspore.py" >>sum.out
expect_lines 4 '^rank=. size=2 sum=3$' sum.out
echo "both gave what the originals give"
