#!/usr/bin/env bash
# Steps 3 to 7 of docs/hardware.md and `doctor --all-reduce`, through the real torch_npu on a stand-in for CANN.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"
cp "$REPOSITORY/tests/engines/npu_job.py" .
"$REPOSITORY/tests/engines/cann/build.sh" "$TOOLS"/torch-npu/lib/python*/site-packages/torch_npu cann
mkdir exchange status
mount -t tmpfs tmpfs exchange
export PATH=$TOOLS/torch-npu/bin:$PATH LD_LIBRARY_PATH=$PWD/cann/lib64 STAND_IN_FOLDER=$PWD/exchange
export ASCEND_HOME_PATH=$PWD/cann ASCEND_OPP_PATH=$PWD/cann/opp

# Step 3: torch_npu gives our table and each rank's number to HCCL.
ranktable gen --devices 2
ranktable launch --table rank_table.json --profile torch -- python3 npu_job.py sum >out 2>&1 || fail "$(cat out)"
expect_lines 2 "^\[rank \([01]\)\] stand-in: rank \1 of $PWD/rank_table.json$" out
expect_lines 2 'sum=2.0$' out
rm rank_table.json

# Step 4: the ranks take the devices that were asked for.
ways=(item print format synchronize barrier save float if to-cpu to-npu)
mkfifo "${ways[@]/#/release.}"
ranktable launch --device-ids 2,3 --profile torch --detach --job-id stuck --timeout 300 --log-dir stuck \
    -e TORCH_HCCL_STATUS_SAVE_ENABLE=1 -e TORCH_HCCL_STATUS_SAVE_PATH="$PWD/status" -- python3 npu_job.py hang "${ways[@]}"
trap 'ranktable stop stuck >/dev/null 2>&1 || true' EXIT
await 120 test -e reached.item.0
ranktable logs stuck >out
expect_lines 2 '^\[rank \([01]\)\] stand-in: device \1 of 2,3$' out

# stacks_show FILTER: whether the job's stacks pass a filter of jq's.
stacks_show() {
    ranktable stacks --format json stuck >stacks.json
    jq -e "$1" stacks.json >/dev/null
}

# Step 5: rank 0 waits in each way in turn. The status files have no part in `is_waiting`.
for way in "${ways[@]}"; do
    await 60 test -e "reached.$way.0" -a -e "reached.$way.1"
    await 20 stacks_show '.suspects == [1] and [.groups[].is_waiting] == [false, true]
        and any(.groups[0].frames[]; .function == "load_batch") and all(.groups[1].frames[]; .function != "all_reduce")'
    echo "rank 0 was seen to wait at: $way"
    if [[ $way != "${ways[-1]}" ]]; then echo >"release.$way"; fi
done
await 30 stacks_show '.suspects == [1] and (.reason | contains("status files"))'

# Step 6: a rank that waits for a collective can be ended.
ranktable stop stuck
[[ -z $(pgrep --ns $$ --nslist net -f npu_job.py) ]] || fail "a rank has outlived the stop"

# Step 7: torch_npu's own message is recognised.
if ranktable torchrun --nproc_per_node 2 npu_job.py oom >out 2>&1; then fail "$(cat out)"; fi
ranktable diagnose --format json >diagnosis.json || true
jq -e '.kind == "out-of-memory" and .ranks == [1]' diagnosis.json >/dev/null || fail "$(cat out diagnosis.json)"

# The probe takes HCCL on a machine with devices. The other checks fail here, for want of a driver.
touch "$RANKTABLE_HOST_ROOT"/dev/davinci{0,1,_manager}
PATH=$REPOSITORY/fixtures/tools:$PATH ranktable doctor --all-reduce --format json >doctor.json || true
jq -e '.checks | map(select(.check == "all-reduce")) | any(.message | contains("HCCL")) and all(.status != "failed")
    and any(.status == "passed")' doctor.json >/dev/null || fail "$(cat doctor.json)"
echo "torch_npu passed the checklist"
