#!/usr/bin/env bash
# PyTorch and MindSpore all-reduce across two `launch` commands, server 0 and server 1.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"

# across_two_servers PROFILE DEVICES COMMAND...
across_two_servers() {
    local ranks=$((2 * $2))
    ranktable gen --servers 2 --devices "$2" --force
    ranktable launch --server-index 1 --profile "$1" -- "${@:3}" >second.out &
    ranktable launch --server-index 0 --profile "$1" -- "${@:3}" >first.out || fail "$(cat first.out)"
    wait $! || fail "$(cat second.out)"
    expect_lines "$ranks" "^\[rank \([0-9]*\)\] rank=\1 size=$ranks sum=$((ranks * (ranks + 1) / 2))$" first.out second.out
    grep -h sum= first.out second.out
}

across_two_servers torch 2 "$PYTHON" "$JOBS/allreduce_torch.py" --local-rank=@LOCAL_RANK@
across_two_servers mindspore-dynamic "${MINDSPORE_DEVICES:-1}" "$PYTHON" "$JOBS/allreduce_mindspore.py"
echo "both frameworks summed"
