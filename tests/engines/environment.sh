#!/usr/bin/env bash
# A PyTorch job from an activated environment, on logins with a bare PATH and an empty home.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"
PATH=/usr/sbin:/usr/bin:/sbin:/bin start_hosts 2
fake_npus 1
fake_npus 2
hosts=(--hosts '10.77.0.[1-2]' --ssh-command "ssh -F $PWD/ssh_config")

# shellcheck source=/dev/null
source "$TOOLS/frameworks/bin/activate"
# Each of these is right on this machine only, and the first two would break the job elsewhere.
export GLOO_SOCKET_IFNAME=switch HCCL_IF_IP=10.77.0.254 OWN_ADDRESS=10.77.0.254
export TASK_QUEUE_ENABLE=2 HF_TOKEN=hunter2 ASCEND_RT_VISIBLE_DEVICES=1

ranktable torchrun "${hosts[@]}" --nproc_per_node auto "$JOBS/allreduce_torch.py" >torch.out 2>torch.err ||
    fail "$(cat torch.err)"
expect_lines 2 '^rank=. size=2 sum=3$' torch.out
expect_lines 1 'not forwarded: HF_TOKEN, HCCL_IF_IP, OWN_ADDRESS;' torch.err
expect_lines 0 'hunter2\|your Python' torch.err

show=(python3 -c 'import os, sys; print(sys.prefix, *map(os.getenv, ["TASK_QUEUE_ENABLE", "HF_TOKEN", "HOME"]))')
ranktable launch "${hosts[@]}" --profile torch -- "${show[@]}" >shown.out
expect_lines 2 "] $VIRTUAL_ENV 2 None $PWD/home$" shown.out

ranktable launch "${hosts[@]}" --profile torch --clean-env -- env >clean.out
expect_lines 4 '] PATH=/usr/sbin:/usr/bin:/sbin:/bin$' clean.out
expect_lines 0 'TASK_QUEUE_ENABLE\|VIRTUAL_ENV' clean.out
echo "the activated environment travelled"
