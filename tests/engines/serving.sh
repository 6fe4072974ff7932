#!/usr/bin/env bash
# HTTP servers behind a proxy, through real sshd. One instance is killed, and comes back while the others answer.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"
start_hosts 2
touch root{1,2}/dev/davinci{0,1}
cat >ranktable.toml <<END
hosts = "10.77.0.[1-2]"
ssh-command = "ssh -F $PWD/ssh_config"
profile = "none"
values = { PORT = "7100 + INSTANCE" }

[role.model]
on = ["0:0", "0-1:1", "1:0"]
max-restarts = 1
wait-for = ["test", "!", "-e", "held"]
command = ["$PYTHON", "$REPOSITORY/tests/engines/stub_server.py", "@PORT@", "model.@INSTANCE@.@RANK_ID@"]

[role.proxy]
on = ["0"]
devices-per-process = 0
wait-for = ["curl", "-sf", "--fail-early", { each = "model", args = ["@HOST_IP@:@PORT@"] }]
command = ["$PYTHON", "$REPOSITORY/tests/engines/stub_server.py", "1999", "proxy", { each = "model", args = ["@HOST_IP@:@PORT@"] }]
END
answering() { curl -sf --noproxy '*' 10.77.0.1:1999 >answers && [[ $(grep -c ^model answers) == "$1" ]]; }
is_waiting() { ranktable status stub | grep -q waiting; }

ranktable launch --detach --job-id stub
await 60 answering 4
grep -v '^model.1' answers >others
touch held
kill -KILL "$(awk '$1 == "model.1.1" { print $2 }' answers)"
await 30 is_waiting
answering 2
rm held
await 30 answering 4
grep -v '^model.1' answers | diff others -
ranktable stop stub
has_only_sshd() { [[ $(ip netns pids "$1" | wc -l) == 1 ]]; }
for host in h1 h2; do await 10 has_only_sshd "$host"; done
echo "the others answered while it came back"
