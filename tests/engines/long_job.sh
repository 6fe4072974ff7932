#!/usr/bin/env bash
# A detached PyTorch job, through a real sshd on each of two hosts, is left alone with its faults.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"
start_hosts 2

job() { ranktable status long --format json | jq -r ".jobs[-1]$1"; }
job_has() { [[ $(job "$1") == "$2" ]]; }
step() { ranktable logs --rank 3 --tail 1 | grep -oP '^\[rank 3\] step \K\d+'; }
is_past_step() { (($(step || echo 0) > $1)); }

ranktable gen --hosts '10.77.0.[1-2]' --devices 2 --device-subnet 10.1.0.0/16
ranktable launch --ssh --ssh-command "ssh -F $PWD/ssh_config" --detach --max-restarts 2 \
    --job-id long --profile torch -- "$PYTHON" "$JOBS/resume_torch.py"
await 120 is_past_step 3

kill -KILL "$(job '.processes[3].pid')"
await 60 job_has .restarts 1
await 120 is_past_step 0
ranktable logs >resumed.out
expect_lines 4 'from step [1-9]' resumed.out
pids=$(job '.processes | map(.pid) | @csv')

before=$(step)
ip link set port2 down
sleep 30
ip link set port2 up
await 120 is_past_step $((before + 10))
job_has .state running || fail "the cut ended the job: $(ranktable status long)"

kill -KILL "$(job .pid)"
await 10 job_has .state lost
await 60 is_past_step $(($(step) + 10))
ranktable resume long
job_has .state running || fail "resume did not take the job over: $(ranktable status long)"
await 60 is_past_step $(($(step) + 10))
job_has '.processes | map(.pid) | @csv' "$pids" || fail "ranks were restarted"
touch 'done'
ranktable wait long
ranktable logs --tail 1 >last.out
expect_lines 4 'every step was counted once' last.out
echo "the job lived through a killed rank, a cut and a killed coordinator"
