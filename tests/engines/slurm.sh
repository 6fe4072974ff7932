#!/usr/bin/env bash
# A real Slurm with a node on each of two hosts.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"
start_hosts 2
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(10.77.0.254)
AuthInfo=socket=$PWD/munge.sock,cred_expire=10
StateSaveLocation=$PWD
SlurmdSpoolDir=$PWD/%n
SlurmctldPidFile=$PWD/controller.pid
SlurmdPidFile=$PWD/%n.pid
ProctrackType=proctrack/linuxproc
SchedulerParameters=sched_interval=2
SlurmdParameters=config_overrides
NodeName=n[1-2] NodeAddr=10.77.0.[1-2] CPUs=8
PartitionName=all Nodes=ALL Default=YES
END
export SLURM_CONF=$PWD/slurm.conf
mkdir n1 n2
mungekey --create --keyfile "$PWD/munge.key"
munged -Ff --key-file="$PWD/munge.key" --socket="$PWD/munge.sock" --pid-file="$PWD/munge.pid" \
    --seed-file="$PWD/munge.seed" 2>munge.log &
daemons+=($!)
await 30 test -S munge.sock
slurmctld -D 2>controller.log &
daemons+=($!)
for n in 1 2; do
    nsenter --net="/run/netns/h$n" slurmd -D -N "n$n" 2>"n$n.log" &
    daemons+=($!)
done
is_idle() { [[ $(sinfo -h -o %t) == idle ]]; }
await 60 is_idle

# The example table has no address of these hosts, so Slurm's index decides.
ranktable gen --servers 2 --devices 8
# shellcheck disable=SC2016
report=(sh -c 'echo $SLURMD_NODENAME $RANK_ID $ASCEND_DEVICE_ID $((JOB_ID == SLURM_JOB_ID))')
expected=$(for rank in {0..15}; do echo "n$((rank / 8 + 1)) $rank $((rank % 8)) 1"; done | sort)
[[ $(srun -N2 ranktable launch -- "${report[@]}" | cut -d' ' -f3- | sort) == "$expected" ]] || fail "srun launch"
[[ $(srun -n16 ranktable exec -- "${report[@]}" | sort) == "$expected" ]] || fail "srun exec"

# This one lists the hosts in the other order, and the address wins.
ranktable gen --hosts 10.77.0.2,10.77.0.1 --devices 2 --force
srun -N2 ranktable exec --dry-run -- true 2>/dev/null && fail "two tasks passed for four ranks"
srun -N2 -n4 --ntasks-per-node=2 ranktable exec -- "${report[@]}" >reversed.out
expect_lines 2 '^n2 [01] ' reversed.out
srun -N2 ranktable launch --profile torch -- "$PYTHON" "$JOBS/allreduce_torch.py" >torch.out
expect_lines 4 '^\[rank \(.\)\] rank=\1 size=4 sum=10$' torch.out
grep sum= torch.out

# The manual's recipe. Rank 1 hangs in the first run, and the second resumes.
awk '/^#!/, /^```/' "$REPOSITORY/docs/hangs.md" | sed '$d; s/15m/6/; s/python3 train.py/sh train.sh/' >job.sh
cat >train.sh <<'END'
[ "$RANK_ID" = 0 ] && echo "${SLURM_RESTART_COUNT:-0}" >>step.txt
[ "${SLURM_RESTART_COUNT:-0}" = 0 ] && exec sleep 600
touch "resumed_$RANK_ID"
END
sbatch --quiet -N2 -o batch.out job.sh
await 90 grep -q 'exit code 124' batch.out
# Slurm holds a requeued job back for `cred_expire`. Started sooner, it may be killed as revoked.
await 240 test -e resumed_0 -a -e resumed_3

fake_npus 1
fake_npus 2
printf 'Host n%s\n HostName 10.77.0.%s\n' 1 1 2 2 >>ssh_config
salloc -N2 ranktable gen --ssh --ssh-command "ssh -F $PWD/ssh_config" -o allocated.json
expect_lines 2 '"server_id": "10.77.0.[12]"' allocated.json
echo "gen took its hosts from Slurm"
