#!/usr/bin/env bash
# doctor --all-reduce with real gloo through real sshd. One of four servers drops what the others send.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"
start_hosts 4
mkdir work
# PyTorch's store would try to connect until its time is up, so its packets pass. Gloo gives up when
# the kernel does, which is after 3 s here.
for n in 1 2 3 4; do ip netns exec "h$n" sh -c 'echo 1 >/proc/sys/net/ipv4/tcp_syn_retries'; done
ip netns exec h4 nft -f - <<'RULES'
table inet cut {
    chain input {
        type filter hook input priority 0
        tcp sport 29500 accept
        ip saddr 10.77.0.1-10.77.0.3 drop
    }
}
RULES

status=0
(cd work && PYTHON_EXEC=$PYTHON ranktable doctor --ssh-command "ssh -F $OLDPWD/ssh_config" --hosts '10.77.0.[1-4]' \
    --all-reduce --devices 1 --allow device-present --format json) >out.json || status=$?
jq -r '.checks[] | select(.check == "all-reduce") | "\(.status) \(.server_id) \(.message)"' out.json | tee found
((status == 1)) || fail "the status is $status"
expect_lines 1 '^failed' found
expect_lines 1 '^failed 10.77.0.4 works alone' found
expect_lines 3 '^passed 10.77.0.[1-3] .*gloo.*TFLOPS.*GB/s' found
expect_lines 1 '^passed null 3 of 4 servers together' found
[[ -z $(find work "$XDG_STATE_HOME" -mindepth 1 2>/dev/null) ]] || fail "files were left"
echo "only the cut server was named"
