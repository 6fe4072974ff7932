#!/usr/bin/env bash
# Every --ssh command, through a real sshd on each of two hosts.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"
start_hosts 2
fake_npus 1
fake_npus 2
ssh=(--ssh --ssh-command "ssh -F $PWD/ssh_config")

sleepers() { ip netns pids "h$1" | xargs -r ps -o comm= -p | grep -c '^sleep$' || true; }
sleepers_are() { [[ $(sleepers 1) == "$1" && $(sleepers 2) == "$2" ]]; }
sleeper=(sh -c 'setsid sleep 600 & exec sleep 600')

ranktable gen "${ssh[@]}" --hosts '10.77.0.[1-2]'
ranktable doctor "${ssh[@]}" --ping >doctor.out
expect_lines 1 'ok .*3 TCP connections made' doctor.out
ip netns exec h1 nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; };
    add rule inet wall in tcp dport != 22 ct state new reject'
if ranktable doctor --hosts '10.77.0.[1-2]' "${ssh[@]:1}" --ping >wall.out; then fail "a firewall passed"; fi
expect_lines 2 'FAILED .*10.77.0.2 cannot connect to this server at 10.77.0.1' wall.out
ip netns exec h1 nft flush ruleset
ranktable launch "${ssh[@]}" --profile torch -- "$PYTHON" "$JOBS/allreduce_torch.py" >torch.out
expect_lines 4 '^\[rank \(.\)\] rank=\1 size=4 sum=10$' torch.out
grep sum= torch.out

ranktable torchrun --hosts '10.77.0.[1-2]' "${ssh[@]:1}" -e "PYTHON_EXEC=$PYTHON" --nproc_per_node auto \
    --master_addr localhost "$JOBS/allreduce_torch.py" >hosts.out
expect_lines 4 '^rank=. size=4 sum=10$' hosts.out

# The same command on every server finds its own entry.
ssh -F ssh_config 10.77.0.2 "cd $PWD && SLURM_NODEID=0 ranktable launch" >own.out
expect_lines 2 'RANK_ID=[23] ' own.out

# expect_refusal PATTERN ARGUMENT...
expect_refusal() {
    if ranktable "${@:2}" 2>refusal.err; then fail "no refusal for: ${*:2}"; fi
    grep -e "$1" refusal.err || fail "$(cat refusal.err)"
}
expect_refusal '10.77.0.2: .*not found.*--remote-command' launch "${ssh[@]}" --remote-command no-such-ranktable -- touch ran
expect_refusal '10.77.0.1: .*Permission denied' launch --ssh --ssh-command "ssh -F ssh_config -l no-such-user" -- touch ran
expect_refusal '10.77.0.1: Host key' launch --ssh --ssh-command "ssh -F /dev/null -o UserKnownHostsFile=/dev/null" -- touch ran
expect_refusal '10.77.0.9: .*connect to host' gen "${ssh[@]}" --hosts 10.77.0.1,10.77.0.9 -o -
# shellcheck disable=SC2016
expect_refusal 'rank 3 exited with code 7' launch "${ssh[@]}" -- sh -c '[ $RANK_ID = 3 ] && exit 7; exec sleep 600'
[[ ! -e ran ]] || fail "a refused job ran"
sleepers_are 0 0 || fail "a failed job left ranks"

# The end of the first job must not cut the second job's connection.
printf '%s\n' 'ControlMaster auto' "ControlPath $PWD/m-%h" "Include $PWD/ssh_config" >shared_config
for options in '-F shared_config' '-F shared_config -o ControlMaster=auto'; do
    rm -f first second
    one_host=(launch --hosts 10.77.0.1 --ssh-command "ssh $options")
    ranktable "${one_host[@]}" --device-ids 0 -- sh -c 'touch first; until [ -e second ]; do sleep 0.1; done' &
    await 30 test -e first
    ranktable "${one_host[@]}" --device-ids 1 -- sh -c 'touch second; sleep 3'
    wait $!
done

for signal in INT KILL; do
    ranktable launch "${ssh[@]}" -- "${sleeper[@]}" &
    await 30 sleepers_are 4 4
    kill -"$signal" $!
    wait $! || true
    await 10 sleepers_are 0 0
done

ranktable launch "${ssh[@]}" --detach -- "${sleeper[@]}"
await 30 sleepers_are 4 4
ranktable status "${ssh[@]}" --format json >status.json
expect_lines 2 '"state": "running"' status.json
ranktable stop "${ssh[@]}"
sleepers_are 0 0 || fail "stop left ranks"

ranktable launch "${ssh[@]}" --lost-after 5 -- "${sleeper[@]}" 2>cut.err &
await 30 sleepers_are 4 4
ip link set port2 down
cut=$SECONDS
await 60 sleepers_are 0 0
if wait $!; then fail "a job with a lost server succeeded"; fi
expect_lines 1 'error: 10.77.0.2: the server has not answered for 5' cut.err
echo "a cut network stopped both servers within $((SECONDS - cut)) s"
