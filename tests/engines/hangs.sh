#!/usr/bin/env bash
# Real PyTorch and MindSpore jobs that hang are named by rank and function, and resume. Others are left alone.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"
cp "$REPOSITORY/../shared/jobs/hang_torch.py" "$REPOSITORY/tests/engines/failing_job.py" .
launch=(ranktable launch --devices 3 --max-restarts 1 --events events.jsonl)
torch=(--hang-timeout 6 --profile torch -- "$PYTHON" hang_torch.py --rank 1 --once)

# names FUNCTION: the last launch blamed rank 1 there, and no other.
names() {
    jq -e --arg name "$1" -s 'map(select(.kind == "stalled").stacks) | length == 1 and .[0].suspects == [1]
        and any(.[0].groups[0].frames[]; .function == $name)' events.jsonl >/dev/null || fail "$1: $(cat out)"
    grep -q "^suspect rank 1 in $1 " out || fail "the report does not name $1: $(cat out)"
}

for pair in loader:stuck_in_data_loader worker:stuck_in_data_loader spin:stuck_in_busy_loop gil:stuck_holding_the_gil \
    stop:stuck_by_sigstop fifo:stuck_reading_fifo skip:reduce_gradients absent:stuck_before_rendezvous; do
    rm -f step
    "${launch[@]}" "${torch[@]}" --kind "${pair%:*}" --step-file step >out 2>&1 || fail "$pair: $(cat out)"
    names "${pair#*:}"
    if [[ $pair != absent:* ]]; then expect_lines 3 'starts at step 3' out; fi
done

for kind in none quiet compile checkpoint; do
    "${launch[@]}" "${torch[@]}" --kind "$kind" --seconds 10 >out 2>&1 || fail "$kind: $(cat out)"
    expect_lines 0 '"stalled"' events.jsonl
done

"${launch[@]}" --hang-timeout 15 --profile mindspore-dynamic -- "$PYTHON" failing_job.py mindspore hangs >out 2>&1 ||
    fail "$(cat out)"
names load_batch

# As an ordinary user, and behind a wrapper. The tools may lie in root's home.
mount -t tmpfs tmpfs /mnt
mkdir /mnt/{python,site-packages,work}
mount --bind "$("$PYTHON" -c 'import sys; print(sys.base_prefix)')" /mnt/python
mount --bind "$("$PYTHON" -c 'import site; print(site.getsitepackages()[0])')" /mnt/site-packages
cp hang_torch.py "$(command -v ranktable)" /mnt/work
chown nobody /mnt/work
(
    cd /mnt/work
    setpriv --reuid nobody --regid nogroup --clear-groups env -i PATH=.:/usr/bin:/bin HOME=/mnt/work \
        PYTHONPATH=/mnt/site-packages LD_LIBRARY_PATH=/mnt/python/lib \
        "${launch[@]}" --hang-timeout 6 --profile torch -- sh -c '/mnt/python/bin/python3 hang_torch.py --rank 1 --once --kind loader; exit $?' \
        >out 2>&1 || fail "$(cat out)"
    names stuck_in_data_loader
)
echo "each hang was named"
